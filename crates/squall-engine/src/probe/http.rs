//! The `http` probe.

use reqwest::Client;
use reqwest::redirect::{Attempt, Policy};
use squall_core::address::WebUrl;
use squall_core::policy::{Grants, Need};
use squall_core::scenario::HttpCheck;
use squall_os::http;

use super::{Failure, INSPECTED_BYTES};
use crate::Setting;

const MOST_REDIRECTS: usize = 10;

pub(super) struct HttpProbe {
    client: Client,
    check: HttpCheck,
}

impl HttpProbe {
    pub(super) fn new(check: &HttpCheck, setting: &Setting) -> Result<Self, String> {
        let ca_file = check.ca_file.as_ref().map(|file| setting.folder.join(file.expose()));
        let grants = setting.grants.clone();
        let redirects = if check.follows_redirects() {
            Policy::custom(move |attempt| match may_follow(&attempt, &grants) {
                Ok(()) => attempt.follow(),
                Err(why) => attempt.error(why),
            })
        } else {
            Policy::none()
        };
        let client = http::client(ca_file.as_deref())?.redirect(redirects).build();
        Ok(Self { client: client.map_err(|error| error.to_string())?, check: check.clone() })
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
        let mut response = request.send().await.map_err(failure)?;
        let code = *status.insert(response.status().as_u16());
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(failure)? {
            body.extend_from_slice(&chunk[..chunk.len().min(INSPECTED_BYTES - body.len())]);
        }
        check.check_status(code).and_then(|()| check.check_body(&body)).map_err(Failure::Unhealthy)
    }
}

fn may_follow(attempt: &Attempt, grants: &Grants) -> Result<(), String> {
    if attempt.previous().len() > MOST_REDIRECTS {
        return Err(format!("more than {MOST_REDIRECTS} redirects"));
    }
    let next = WebUrl::from_url(attempt.url().clone(), String::new())
        .ok_or("redirected to a URL that is not HTTP")?;
    grants.check(&Need::for_address(next.address())).map_err(|why| format!("redirected, but {why}"))
}

pub(super) fn failure(error: reqwest::Error) -> Failure {
    Failure::from_error(&error.without_url())
}

pub(super) async fn answers(url: &WebUrl) -> Result<(), Failure> {
    let client = http::client(None).map_err(Failure::CannotRun)?.build().map_err(failure)?;
    match client.get(url.expose().clone()).send().await.map_err(failure)?.status().as_u16() {
        ..400 => Ok(()),
        status => Err(Failure::Unhealthy(format!("status {status}"))),
    }
}
