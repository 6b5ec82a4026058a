//! The payments service that the demo's shop calls. It keeps its charges in memory.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use hyper::StatusCode;
use hyper::http::request::Parts;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::server::{Answer, IDEMPOTENCY_KEY, order_in, serve};
use crate::output::CommandResult;

const CHARGE_TIME: Duration = Duration::from_millis(15);

#[derive(Default)]
struct Payments(Mutex<Charges>);

#[derive(Default)]
struct Charges {
    /// The order of each charge that named one.
    orders: Vec<String>,
    keys: HashSet<Vec<u8>>,
}

pub(super) async fn serve_payments(listen: SocketAddr) -> CommandResult {
    let payments = Arc::new(Payments::default());
    serve(listen, move |request| Arc::clone(&payments).answer(request)).await
}

impl Payments {
    fn lock(&self) -> MutexGuard<'_, Charges> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn answer(self: Arc<Self>, request: Parts) -> Option<Answer> {
        match request.uri.path() {
            "/charge" => {
                self.charge(&request);
                sleep(CHARGE_TIME).await;
                Some((StatusCode::OK, r#"{"charged":true}"#.to_owned()))
            }
            "/charges" => {
                let charges: Value =
                    self.lock().orders.iter().map(|order| json!({ "order": order })).collect();
                Some((StatusCode::OK, charges.to_string()))
            }
            _ => None,
        }
    }

    /// Takes the money, unless the request repeats the idempotency key of an earlier one.
    fn charge(&self, request: &Parts) {
        let mut charges = self.lock();
        if request.headers.get(IDEMPOTENCY_KEY).is_none_or(|key| charges.keys.insert(key.as_bytes().to_vec()))
        {
            charges.orders.extend(order_in(request).map(str::to_owned));
        }
    }
}
