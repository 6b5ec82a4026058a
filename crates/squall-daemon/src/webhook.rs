//! Notifies a URL of runs that did not hold. The URL may be a secret, so it is never shown.

use std::time::Duration;

use reqwest::Client;
use reqwest::header::CONTENT_TYPE;
use serde_json::{Value, json};
use squall_core::address::WebUrl;
use squall_core::result::RunResult;
use squall_core::secrets::{MASK, Text};
use squall_core::{Error, failed};
use squall_runner::{Failure, Result};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::job::Job;
use super::log::Log;

const BACKLOG: usize = 64;
const POST_LIMIT: Duration = Duration::from_secs(5);
const FINISH_LIMIT: Duration = Duration::from_secs(2);

pub(crate) fn parse(url: &str) -> Result<WebUrl> {
    WebUrl::parse(&Text::new(url, MASK))
        .map_err(|invalid| Failure::refused(format!("--webhook: {}", invalid.message)).help(invalid.help))
}

pub(crate) struct Webhook {
    queue: mpsc::Sender<Value>,
    sender: JoinHandle<()>,
    log: Log,
}

impl Webhook {
    pub(crate) fn start(url: WebUrl, log: Log) -> Result<Self> {
        let client = squall_http::client(None)?.timeout(POST_LIMIT).build();
        let client = client.map_err(|error| Failure::error(error.to_string()))?;
        let (queue, mut bodies) = mpsc::channel::<Value>(BACKLOG);
        let failures = log.clone();
        let sender = tokio::spawn(async move {
            while let Some(body) = bodies.recv().await {
                if let Err(why) = post(&client, &url, &body).await {
                    log_failure(&failures, &body, &why.message);
                }
            }
        });
        Ok(Self { queue, sender, log })
    }

    pub(crate) fn send(&self, job: &Job, result: &RunResult) {
        let reason = job.loaded.scenario.redactor.redact(&result.reason);
        let body = job.fields(json!({
            "runId": result.run_id,
            "verdict": result.verdict,
            "reason": reason,
            "startedAt": result.started_at,
        }));
        if let Err(refused) = self.queue.try_send(body) {
            log_failure(&self.log, &refused.into_inner(), "too many verdicts are waiting to be sent");
        }
    }

    pub(crate) async fn finish(self) {
        drop(self.queue);
        let _ = tokio::time::timeout(FINISH_LIMIT, self.sender).await;
    }
}

async fn post(client: &Client, url: &WebUrl, body: &Value) -> Result<(), Error> {
    let request = client.post(url.expose().clone()).header(CONTENT_TYPE, "application/json");
    match request.body(body.to_string()).send().await {
        Ok(response) if response.status().is_success() => Ok(()),
        Ok(response) => Err(failed!("status {}", response.status().as_u16())),
        Err(error) if error.is_timeout() => Err(Error::failed("it did not answer in time")),
        Err(error) if error.is_connect() => Err(Error::failed("cannot connect")),
        Err(error) => Err(Error::failed(error.without_url().to_string())),
    }
}

fn log_failure(log: &Log, body: &Value, why: &str) {
    log.error("webhookFailed", json!({ "name": body["name"], "runId": body["runId"], "reason": why }));
}
