//! The load's requests that go through the API server of a cluster.

use std::sync::Arc;

use squall_core::cluster::{ClusterView, Relayed, ServicePort};
use squall_core::scenario::{HttpCheck, Traffic};
use squall_core::{Error, failed};
use tokio::runtime::Handle;
use tokio::task::JoinSet;

use super::builtin::{Builtin, Schedule};
use super::call::Made;
use super::errand::Errand;
use super::vigil::Vigil;
use crate::context::RunContext;
use crate::probe::cluster::{request_of, view};
use crate::writes::Book;

/// The API server, as the generator's thread reaches it.
#[derive(Clone)]
pub(super) struct ApiServer {
    view: Arc<dyn ClusterView>,
    /// The runtime that makes the calls. Their connections are shared with the faults and their undos, and so must not
    /// end with the generator's thread.
    runtime: Handle,
}

impl ApiServer {
    /// Waits for a call, and cancels it if it is dropped.
    async fn run<T: Send + 'static>(
        &self,
        call: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Result<T, Error> {
        let mut task = JoinSet::new();
        task.spawn_on(call, &self.runtime);
        task.join_next().await.and_then(Result::ok).unwrap_or_else(|| Err(failed!("the call crashed")))
    }

    pub(super) async fn ping(&self) -> Result<(), Error> {
        let view = self.view.clone();
        self.run(async move { view.ping().await }).await
    }

    /// Words the API server's failure so that it completes the sentence "Squall itself…".
    pub(super) fn trouble(error: &Error) -> String {
        format!("could not send the load through the API server ({})", error.message)
    }
}

pub(super) struct RelayedCall {
    server: ApiServer,
    service: ServicePort,
    check: HttpCheck,
    book: Book,
}

pub(super) fn prepare(traffic: &Traffic, schedule: Schedule, context: &RunContext) -> Result<Builtin, Error> {
    let server = ApiServer { view: view(&context.resources)?, runtime: Handle::current() };
    let checks = traffic.requests.iter().flat_map(|request| request.action.checks());
    let mut errands = Vec::new();
    for (service, check) in traffic.services().into_iter().zip(checks) {
        let (server, service, check) = (server.clone(), service.clone(), check.clone());
        errands.push(Errand::Relayed(Box::new(RelayedCall {
            server,
            service,
            check,
            book: Book::unkept()?,
        })));
    }
    Ok(Builtin::new(schedule, errands, Vec::new(), Some(Vigil::ApiServer(server))))
}

impl RelayedCall {
    pub(super) async fn make(&self) -> Made {
        let request = match request_of(&self.check, self.book.open().id()) {
            Ok(request) => request,
            Err(error) => return Made::Trouble(ApiServer::trouble(&Error::failed(error))),
        };
        let (view, service) = (self.server.view.clone(), self.service.clone());
        match self.server.run(async move { view.relay(&service, request).await }).await {
            Ok(Relayed::Answered(status)) => Made::judged(&self.check, status),
            Ok(Relayed::Failed(why)) => Made::failed(None, why),
            Err(error) => Made::Trouble(ApiServer::trouble(&error)),
        }
    }
}
