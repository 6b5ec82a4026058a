//! Fetches one listing of the ids that the system holds. A listing that may be incomplete is an error, since the part
//! that is missing could hold a second copy.

use std::time::Duration;

use reqwest::header::LINK;
use reqwest::{Client, StatusCode};
use squall_core::address::WebUrl;
use squall_core::output::{Capture, Position, Source};
use squall_core::scenario::{Listing, ReadBack};
use squall_core::units::format_duration;
use squall_core::web::{Headers, Redirects};
use squall_core::{Error, failed};
use squall_os::{Keep, Mark, Shell, describe_exit, error_text};

use crate::context::RunContext;
use crate::outputs::{Outputs, tap_into};
use crate::probe::{SampleError, sampling_client};
use crate::redirect::RedirectRule;

const LARGEST_LISTING: usize = 128 << 20;

pub(super) struct Lister {
    means: Means,
    timeout: Duration,
}

enum Means {
    Command { shell: Shell, mark: Mark, errors: Capture },
    Url { client: Client, url: Box<WebUrl>, headers: Headers },
}

impl Lister {
    pub(super) fn new(plan: &ReadBack, context: &RunContext, outputs: &Outputs) -> Result<Self, Error> {
        let means = match &plan.listing {
            Listing::Command(command) => Means::Command {
                shell: Shell {
                    command: command.expose().to_owned(),
                    folder: Some(context.folder.clone()),
                    env: context.env.clone(),
                    inherits_env: true,
                    keep: Keep::First(LARGEST_LISTING + 1),
                },
                mark: Mark::new().map_err(|error| Error::failed(error_text(&error)))?,
                errors: Capture::new(Source::Probe, &plan.outline.name, outputs.redactor()),
            },
            Listing::Url { url, headers, ca_file } => {
                let ca_file = ca_file.as_ref().map(|file| context.folder.join(file.expose()));
                let redirects =
                    RedirectRule { redirects: Redirects::ToTheSamePath, grants: context.grants.clone() };
                let client =
                    sampling_client(squall_http::client(ca_file.as_deref())?.redirect(redirects.policy()))?;
                Means::Url { client, url: url.clone(), headers: headers.clone() }
            }
        };
        Ok(Self { means, timeout: plan.timeout })
    }

    /// The environment marker of the processes that listing starts, if it starts any.
    pub(super) fn mark(&self) -> Option<&Mark> {
        match &self.means {
            Means::Command { mark, .. } => Some(mark),
            Means::Url { .. } => None,
        }
    }

    /// The whole listing. The error never quotes it.
    pub(super) async fn list(&self) -> Result<Vec<u8>, Error> {
        let listing = async {
            match &self.means {
                Means::Command { shell, mark, errors } => run(shell, mark, &errors.fresh()).await,
                Means::Url { client, url, headers } => {
                    fetch(client, url, headers).await.map_err(Error::failed)
                }
            }
        };
        let listing = tokio::time::timeout(self.timeout, listing)
            .await
            .map_err(|_| failed!("it timed out after {}", format_duration(self.timeout)))??;
        if listing.len() > LARGEST_LISTING {
            return Err(failed!(
                "its listing is larger than 128 MiB; list only the ids, or only the recent ones"
            ));
        }
        Ok(listing)
    }
}

async fn run(shell: &Shell, mark: &Mark, errors: &Capture) -> Result<Vec<u8>, Error> {
    let cannot_run = |error| failed!("its command cannot run: {}", error_text(&error));
    let mut running = shell.start_apart(mark).map_err(cannot_run)?;
    running.tap(tap_into(errors));
    let listing = running.whole_stdout().await;
    let status = running.wait().await.map_err(cannot_run)?;
    running.kill_group();
    if status.success() {
        return Ok(listing);
    }
    // This waits for the last of stderr to reach `errors`.
    running.output().await;
    let excerpt = errors.tail(Position::default()).excerpt("");
    let first = excerpt.as_ref().and_then(|excerpt| excerpt.lines.first());
    Err(failed!(
        "its command {}{}",
        describe_exit(status),
        first.map(|line| format!(": {}", line.trim())).unwrap_or_default()
    ))
}

async fn fetch(client: &Client, url: &WebUrl, headers: &Headers) -> Result<Vec<u8>, SampleError> {
    let mut response = client.get(url.expose().clone()).headers(headers.0.clone()).send().await?;
    if response.status() != StatusCode::OK {
        return Err(failed!("status {}, expected 200", response.status().as_u16()).into());
    }
    let links = response.headers().get_all(LINK).into_iter();
    let mut links = links.map(|link| String::from_utf8_lossy(link.as_bytes()).replace('"', ""));
    if links.any(|link| link.contains("rel=next")) {
        return Err(failed!("its answer has a next page; ask for all the ids at once").into());
    }
    let mut listing = Vec::new();
    while listing.len() <= LARGEST_LISTING
        && let Some(chunk) = response.chunk().await?
    {
        listing.extend_from_slice(&chunk);
    }
    Ok(listing)
}
