//! The `k8s` probe, and the `http` probe that reaches a Service through the API server.

use std::sync::{Arc, OnceLock};

use squall_core::cluster::ClusterView;
use squall_core::fault::Resources;
use squall_core::scenario::{Check, HttpCheck, ReadyCheck, ServicePort};
use squall_core::words::count;
use squall_core::writes::SampleId;
use squall_core::{Error, ErrorKind};
use url::Position;

use super::{INSPECTED_BYTES, SampleError};

pub(crate) fn view(resources: &Resources) -> Result<Arc<dyn ClusterView>, Error> {
    resources.cluster.clone().ok_or(Error::failed("it was given no cluster"))
}

/// Finds out ahead of the run whether a probe may do what it takes. Changes nothing.
pub(crate) async fn try_access(check: &Check, resources: &Resources) -> Result<(), Error> {
    let view = || view(resources);
    match check {
        Check::Ready(check) => view()?.may_count(&check.pods).await,
        Check::Service(service, check) => view()?.may_call(service, &check.method.0).await,
        _ => Ok(()),
    }
}

/// A failure of the API server says nothing about the system under test.
pub(super) fn api_failure(error: &Error) -> SampleError {
    SampleError::CannotRun(format!("the API server failed: {}", error.one_line()))
}

/// Keeps the first number wanted, or a fault that scales down would lower the bar that it is judged by.
pub(super) async fn count_ready(
    view: &dyn ClusterView,
    check: &ReadyCheck,
    first_wanted: &OnceLock<u64>,
) -> Result<(), SampleError> {
    let (ready, wanted) = view.readiness(&check.pods).await.map_err(|error| match error.kind {
        ErrorKind::NoMatch => SampleError::from(error),
        _ => api_failure(&error),
    })?;
    let least = check.at_least.map_or(*first_wanted.get_or_init(|| wanted.max(1)), u64::from);
    if ready >= least {
        Ok(())
    } else {
        Err(SampleError::Unhealthy(format!("{} Ready, expected {least}", count(ready, "pod"))))
    }
}

/// A check's request as a `ClusterView` takes it, with only a path and a query for its URI.
pub(crate) fn request_of(check: &HttpCheck, id: SampleId) -> Result<http::Request<Vec<u8>>, SampleError> {
    let filled = check.fill(id, &Default::default())?;
    let mut request = http::Request::new(filled.body.map(Into::into).unwrap_or_default());
    let target = filled.url[Position::BeforePath..Position::AfterQuery].parse();
    *request.uri_mut() = target.map_err(|_| SampleError::CannotRun("its path is not valid".to_owned()))?;
    (*request.method_mut(), *request.headers_mut()) = (filled.method, filled.headers);
    Ok(request)
}

pub(super) async fn call_service(
    view: &dyn ClusterView,
    service: &ServicePort,
    check: &HttpCheck,
    id: SampleId,
    status: &mut Option<u16>,
) -> Result<(), SampleError> {
    let answer = view.call(service, request_of(check, id)?, INSPECTED_BYTES).await;
    let answer = answer.map_err(|error| api_failure(&error))?;
    let (code, body) = answer.ok_or(SampleError::Unhealthy("the answer's body is cut short".to_owned()))?;
    check.check_status(*status.insert(code)).and_then(|()| check.check_body(&body)).map_err(SampleError::from)
}
