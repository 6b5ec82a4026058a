//! Posts a stream in batches, one at a time, and each until it is taken or refused.

use std::error::Error as _;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rand::TryRng;
use rand::rngs::SysRng;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue, RETRY_AFTER};
use reqwest::{Client, RequestBuilder, Response, StatusCode};
use squall_compat::stream::{DOCTOR_HEADER, RUN_ID_HEADER, SEQ_FROM_HEADER, SEQ_TO_HEADER};
use squall_core::address::{HostPort, WebUrl};
use squall_core::{Error, failed};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::StreamSink;
use super::queue::{BATCH_EVENTS, Batch, Queue};
use crate::envelope::Envelope;

const BATCH_WAIT: Duration = Duration::from_millis(500);
const ATTEMPT_LIMIT: Duration = Duration::from_secs(10);
const CHECK_LIMIT: Duration = Duration::from_secs(5);
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(30);

/// A URL that may be pushed to, with its token.
#[derive(Clone)]
pub struct Destination {
    url: WebUrl,
    headers: HeaderMap,
}

impl Destination {
    /// Checks that a stream may be sent to `url`. The error never holds the token, or the URL's path or query.
    pub fn new(url: &str, token: Option<&str>, insecure: bool) -> Result<Self, Error> {
        let url = WebUrl::parse(&url.into()).map_err(|invalid| {
            let help = "write it in full, as in `https://example.com/v1/ingest`";
            Error::refused(format!("cannot push: {}", invalid.message)).with_help(help)
        })?;
        let refuse = |why: &str, help: &str| {
            Error::refused(format!("cannot push to {}: {why}", url.address().authority())).with_help(help)
        };
        if !url.expose().username().is_empty() || url.expose().password().is_some() {
            return Err(refuse("its URL holds credentials", "put the token in SQUALL_STREAM_TOKEN"));
        }
        if url.expose().scheme() == "http" && !url.address().is_loopback() && !insecure {
            return Err(refuse(
                "it is neither HTTPS nor loopback",
                "use `https://`, or pass `--stream-insecure`",
            ));
        }
        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/x-ndjson"));
        if let Some(token) = token {
            let mut value = HeaderValue::from_str(&format!("Bearer {}", token.trim())).map_err(|_| {
                refuse("the token has a control character", "keep SQUALL_STREAM_TOKEN on one line")
            })?;
            value.set_sensitive(true);
            headers.insert(AUTHORIZATION, value);
        }
        Ok(Self { url, headers })
    }

    pub fn address(&self) -> &HostPort {
        self.url.address()
    }

    /// Sends an empty push to see whether the destination accepts pushes, and describes the answer.
    pub async fn check(&self) -> Result<String, Error> {
        let request = self.post(&self.client()?).header(DOCTOR_HEADER, "1").header("content-length", 0);
        let name = self.address().authority();
        match request.timeout(CHECK_LIMIT).send().await {
            Ok(answer) if answer.status().is_success() => Ok(format!("{name} takes pushes")),
            Ok(answer) => Err(failed!("{name} takes no pushes: {}", refusal(&answer))),
            Err(error) => Err(failed!("{name} takes no pushes: {}", cause(&error))),
        }
    }

    fn client(&self) -> Result<Client, Error> {
        let is_plain = self.url.expose().scheme() == "http";
        let builder = if is_plain { squall_http::client_without_tls() } else { squall_http::client(None) };
        builder?.timeout(ATTEMPT_LIMIT).build().map_err(|error| cause(&error))
    }

    fn post(&self, client: &Client) -> RequestBuilder {
        client.post(self.url.expose().clone()).headers(self.headers.clone())
    }
}

/// A sink that posts a stream to a [`Destination`].
pub struct PushSink {
    name: String,
    queue: Arc<Queue>,
    task: JoinHandle<()>,
}

impl PushSink {
    /// Starts the sink, which needs a Tokio runtime.
    pub fn new(destination: Destination) -> Self {
        let name = destination.address().authority();
        let queue = Arc::new(Queue::default());
        Self { name, task: tokio::spawn(push(destination, queue.clone())), queue }
    }

    /// Waits until one more event can be offered without another being dropped. Returns false if `limit` passes first.
    pub async fn wait_for_room(&self, limit: Duration) -> bool {
        timeout(limit, self.queue.room()).await.is_ok()
    }

    /// Sends the queued events for up to `limit`, and returns a warning for each way in which events were lost.
    pub async fn finish(&self, limit: Duration) -> Vec<String> {
        let warnings = self.queue.finish(&self.name, limit).await;
        self.task.abort();
        warnings
    }
}

impl Drop for PushSink {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl StreamSink for PushSink {
    fn offer(&self, envelope: &Envelope) {
        self.queue.offer(envelope);
    }
}

async fn push(destination: Destination, queue: Arc<Queue>) {
    let mut client = destination.client();
    loop {
        queue.until(|state| state.waiting() > 0).await;
        let _ = timeout(BATCH_WAIT, queue.until(|state| state.is_closed || state.waiting() >= BATCH_EVENTS))
            .await;
        let Some(batch) = queue.take() else { continue };
        let delivered = match &client {
            Ok(client) => deliver(&destination, client, &batch, &queue).await,
            Err(why) => {
                queue.complete(Err(why.clone()));
                continue;
            }
        };
        // The destination has another run with this id, and the rest of this run must not be added to it.
        if let Err(answer) = &delivered
            && answer.status() == StatusCode::CONFLICT
        {
            client = Err(refusal(answer));
        }
        queue.complete(delivered.map_err(|answer| refusal(&answer)));
    }
}

/// Posts a batch until it is accepted. The error is an answer that trying again would not change.
async fn deliver(
    destination: &Destination,
    client: &Client,
    batch: &Batch,
    queue: &Queue,
) -> Result<(), Response> {
    let mut backoff = FIRST_BACKOFF;
    loop {
        let request = (destination.post(client))
            .header(RUN_ID_HEADER, &batch.run_id)
            .header(SEQ_FROM_HEADER, batch.from)
            .header(SEQ_TO_HEADER, batch.to);
        let (why, asked) = match request.body(batch.text.clone()).send().await {
            Ok(answer) => match answer.status().as_u16() {
                200..300 => return Ok(()),
                408 | 429 | 500.. => (refusal(&answer), retry_after(&answer)),
                _ => return Err(answer),
            },
            Err(error) => (cause(&error), None),
        };
        tracing::debug!(from = batch.from, to = batch.to, %why, "a push failed, and will be tried again");
        queue.note_delay(why);
        let jitter = 0.8 + 0.4 * f64::from(SysRng.try_next_u32().unwrap_or_default()) / f64::from(u32::MAX);
        let wait = backoff.mul_f64(jitter);
        backoff = (backoff * 2).min(LONGEST_BACKOFF);
        if asked.is_some() || queue.is_closed() {
            sleep(asked.map_or(wait, |asked| asked.clamp(FIRST_BACKOFF, LONGEST_RETRY_AFTER))).await;
        } else if timeout(wait, queue.until(|state| state.is_closed)).await.is_ok() {
            // The final flush is short, and must not be spent waiting.
            backoff = FIRST_BACKOFF;
        }
    }
}

fn retry_after(answer: &Response) -> Option<Duration> {
    let text = answer.headers().get(RETRY_AFTER)?.to_str().ok()?.trim();
    text.parse().ok().map(Duration::from_secs).or_else(|| {
        let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
        date.duration_since(Timestamp::now()).try_into().ok()
    })
}

fn refusal(answer: &Response) -> Error {
    let status = answer.status().as_u16();
    let hint = match status {
        300..=399 => ", and redirects are not followed",
        401 | 403 => "; check SQUALL_STREAM_TOKEN",
        409 => "; it has another run with this id, or no room",
        _ => "",
    };
    failed!("it answered {status}{hint}")
}

/// The innermost cause of a failed request. The outer ones quote the URL, which may hold a secret.
fn cause(error: &reqwest::Error) -> Error {
    let innermost = std::iter::successors(error.source(), |error| (*error).source()).last();
    match innermost.filter(|_| !error.is_timeout()) {
        Some(cause) => {
            Error::failed(cause.downcast_ref().map_or_else(|| cause.to_string(), squall_os::error_text))
        }
        None => failed!("it gave no answer"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_destination_is_https_or_loopback_and_its_refusal_holds_no_secret() {
        for (url, insecure) in
            [("https://sink.invalid/", false), ("http://127.0.0.1:9/", false), ("http://sink.invalid/", true)]
        {
            assert!(Destination::new(url, Some("hush"), insecure).is_ok(), "{url}");
        }
        for (url, token) in [
            ("http://sink.invalid/hush", "a"),
            ("https://me:hush@sink.invalid/", "a"),
            ("https://sink.invalid/", "hush\nx"),
        ] {
            let error = Destination::new(url, Some(token), false).err().unwrap();
            assert!(
                error.is_refusal() && error.help.is_some() && !error.to_string().contains("hush"),
                "{error}"
            );
        }
    }
}
