//! The `http` probe.

use reqwest::Client;
use squall_core::address::WebUrl;
use squall_core::scenario::HttpCheck;

use super::{Failure, INSPECTED_BYTES, sampling_client};
use crate::Setting;
use crate::redirect::RedirectRule;

pub(super) struct HttpProbe {
    client: Client,
    redirects: RedirectRule,
    check: HttpCheck,
}

impl HttpProbe {
    pub(super) fn new(check: &HttpCheck, setting: &Setting) -> Result<Self, String> {
        let ca_file = check.ca_file.as_ref().map(|file| setting.folder.join(file.expose()));
        let redirects = RedirectRule { redirects: check.redirects, grants: setting.grants.clone() };
        let client = sampling_client(
            squall_http::client(ca_file.as_deref())
                .map_err(|error| error.message)?
                .redirect(redirects.policy()),
        )?;
        Ok(Self { client, redirects, check: check.clone() })
    }

    pub(super) async fn attempt(&self, status: &mut Option<u16>) -> Result<(), Failure> {
        let check = &self.check;
        let mut request = self
            .client
            .request(check.method.0.clone(), check.url.expose().clone())
            .headers(check.headers.0.clone());
        if let Some(body) = &check.body {
            request = request.body(body.expose().to_owned());
        }
        let mut response = request.send().await?;
        let code = *status.insert(response.status().as_u16());
        self.redirects.check_last(&response).map_err(|why| Failure::Unhealthy(why.to_string()))?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            body.extend_from_slice(&chunk[..chunk.len().min(INSPECTED_BYTES - body.len())]);
        }
        check.check_status(code).and_then(|()| check.check_body(&body)).map_err(Failure::Unhealthy)
    }
}

pub(super) async fn answers(url: &WebUrl) -> Result<(), Failure> {
    let client = squall_http::client(None).map_err(|error| Failure::CannotRun(error.message))?.build()?;
    match client.get(url.expose().clone()).send().await?.status().as_u16() {
        ..400 => Ok(()),
        status => Err(Failure::Unhealthy(format!("status {status}"))),
    }
}
