//! Asks running faults for their effects as they are now, between their regular measurements.

use std::convert::Infallible;

use tokio::sync::{broadcast, mpsc};

/// Reaches every fault that is in place.
#[derive(Clone)]
pub struct Queries(broadcast::Sender<Query>);

/// One request for a measurement. Dropping it tells the asker that the measurement has been passed on.
#[derive(Clone, Debug)]
pub struct Query {
    _waiting: mpsc::Sender<Infallible>,
}

pub(crate) struct Listener(Option<broadcast::Receiver<Query>>);

impl Default for Queries {
    fn default() -> Self {
        Self(broadcast::Sender::new(1))
    }
}

impl Queries {
    /// Returns once each fault that is in place has reported a new measurement. One call must end before the next.
    pub async fn ask(&self) {
        let (waiting, mut answered) = mpsc::channel(1);
        drop(self.0.send(Query { _waiting: waiting }));
        answered.recv().await;
    }
}

impl Listener {
    pub(crate) fn to(queries: Option<&Queries>) -> Self {
        Self(queries.map(|queries| queries.0.subscribe()))
    }

    pub(crate) async fn next(&mut self) -> Query {
        while let Some(queries) = &mut self.0 {
            match queries.recv().await {
                Ok(query) => return query,
                Err(broadcast::error::RecvError::Lagged(_)) => {}
                Err(broadcast::error::RecvError::Closed) => break,
            }
        }
        std::future::pending().await
    }
}
