//! The `http` probe.

use reqwest::Client;
use squall_core::Error;
use squall_core::address::WebUrl;
use squall_core::scenario::{HttpCheck, Variables};

use super::{SampleError, inspected_body, sampling_client};
use crate::context::RunContext;
use crate::redirect::RedirectRule;
use crate::writes::Ticket;

pub(super) struct HttpProbe {
    client: Client,
    redirects: RedirectRule,
    check: HttpCheck,
}

impl HttpProbe {
    pub(super) fn new(check: &HttpCheck, context: &RunContext) -> Result<Self, Error> {
        let ca_file = check.ca_file.as_ref().map(|file| context.folder.join(file.expose()));
        let redirects = RedirectRule { redirects: check.redirects, grants: context.grants.clone() };
        let client = sampling_client(squall_http::client(ca_file.as_deref())?)?;
        Ok(Self { client, redirects, check: check.clone() })
    }

    pub(super) async fn attempt(
        &self,
        ticket: &Ticket<'_>,
        status: &mut Option<u16>,
    ) -> Result<(), SampleError> {
        let check = &self.check;
        let request = check.fill(ticket.id(), &Variables::new())?;
        let sending = self.redirects.send(&self.client, request, |status| ticket.note_status(status));
        let (response, unfollowed) = sending.await?;
        let code = *status.insert(response.status().as_u16());
        if let Some(why) = unfollowed {
            return Err(SampleError::Unhealthy(why.to_string()));
        }
        let body = inspected_body(response).await?;
        check.check_status(code).and_then(|()| check.check_body(&body)).map_err(SampleError::from)
    }
}

pub(super) async fn answers(url: &WebUrl) -> Result<(), SampleError> {
    let client = squall_http::client(None).map_err(|error| SampleError::CannotRun(error.message))?.build()?;
    match client.get(url.expose().clone()).send().await?.status().as_u16() {
        ..400 => Ok(()),
        status => Err(SampleError::Unhealthy(format!("status {status}"))),
    }
}
