//! The client of a service's failpoint endpoint.
//!
//! No message quotes a reply, because a service may repeat the token in one.

use std::time::Duration;
use std::{fmt, io};

use reqwest::header::{CONTENT_TYPE, HeaderValue};
use reqwest::{Client, RequestBuilder};
use serde_json::{Value, json};
use squall_core::{Error, failed};
use squall_os::error_text;
use tokio::time::sleep;

pub(super) const TOKEN_HEADER: &str = "X-Litmus-Lite-Token";
pub(super) const REQUEST_LIMIT: Duration = Duration::from_secs(2);
pub(super) const DISARM_EVERY: Duration = Duration::from_millis(100);
const LARGEST_REPLY: usize = 2 << 20;

/// One hook at one endpoint. Each request returns whether the hook is armed, if the reply says so.
pub(super) struct Hook {
    client: Client,
    url: String,
    name: String,
    token: HeaderValue,
}

impl Hook {
    pub(super) fn new(url: &str, name: &str, token: &str) -> Result<Self, Error> {
        let client = if url.starts_with("https:") {
            squall_http::client(None)
        } else {
            squall_http::client_without_tls()
        };
        // Only a new connection tells a service that is gone from one that closed an idle connection.
        let client = client
            .map_err(|error| Error::failed(error.message))?
            .timeout(REQUEST_LIMIT)
            .pool_max_idle_per_host(0)
            .build();
        let client = client.map_err(|error| Error::failed(RequestError::from(error)))?;
        let mut token =
            HeaderValue::from_bytes(token.as_bytes()).map_err(|_| failed!("the token cannot be sent"))?;
        token.set_sensitive(true);
        Ok(Self { client, url: url.to_owned(), name: name.to_owned(), token })
    }

    pub(super) async fn read(&self) -> Result<Option<bool>, RequestError> {
        self.send(self.client.get(&self.url)).await
    }

    pub(super) async fn set(&self, armed: bool) -> Result<Option<bool>, RequestError> {
        let request = self.client.post(&self.url).header(CONTENT_TYPE, "application/json");
        self.send(request.body(body(&self.name, armed))).await
    }

    pub(super) async fn disarm(&self) -> Result<(), Error> {
        let mut answer = self.set(false).await;
        if matches!(answer, Err(RequestError::Broken(_))) {
            // A service that is exiting drops the connection, and refuses the next.
            sleep(DISARM_EVERY).await;
            answer = self.set(false).await;
        }
        let listed = match answer {
            Ok(None) => self.read().await.unwrap_or_default(),
            Ok(listed) => listed,
            // What is armed lives in the service's memory.
            Err(RequestError::NothingListens) => None,
            Err(error) => return Err(Error::failed(error)),
        };
        match listed {
            Some(true) => Err(failed!("the service accepted the request, but still lists it as armed")),
            _ => Ok(()),
        }
    }

    async fn send(&self, request: RequestBuilder) -> Result<Option<bool>, RequestError> {
        let mut response = request.header(TOKEN_HEADER, self.token.clone()).send().await?;
        if !response.status().is_success() {
            return Err(RequestError::Status(response.status().as_u16()));
        }
        let mut reply = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            if reply.len() + chunk.len() > LARGEST_REPLY {
                return Ok(None);
            }
            reply.extend_from_slice(&chunk);
        }
        let state: Value = serde_json::from_slice(&reply).unwrap_or_default();
        Ok(match state.get("armed") {
            Some(Value::Array(names)) => Some(names.iter().any(|name| *name == self.name)),
            // Go writes an empty list like this.
            Some(Value::Null) => Some(false),
            _ => None,
        })
    }
}

/// The body of a request that arms or disarms a hook. The protocol refuses any other field.
pub(super) fn body(name: &str, armed: bool) -> String {
    json!({ "name": name, "armed": armed }).to_string()
}

pub(super) enum RequestError {
    NothingListens,
    CannotConnect(String),
    TimedOut,
    Broken(String),
    Status(u16),
}

impl RequestError {
    /// Whether the request certainly had no effect. A 5xx other than 501 may come from a gateway that passed it on.
    pub(super) fn changed_nothing(&self) -> bool {
        matches!(self, Self::NothingListens | Self::CannotConnect(_) | Self::Status(..=499 | 501))
    }
}

impl From<reqwest::Error> for RequestError {
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        let outer: &(dyn std::error::Error + 'static) = &error;
        let cause = std::iter::successors(Some(outer), |error| (*error).source()).last().unwrap_or(outer);
        let system = cause.downcast_ref::<io::Error>();
        let why = system.map_or_else(|| cause.to_string(), error_text);
        match system.map(io::Error::kind) {
            Some(io::ErrorKind::ConnectionRefused) => Self::NothingListens,
            _ if error.is_timeout() => Self::TimedOut,
            _ if error.is_connect() => Self::CannotConnect(why),
            _ => Self::Broken(why),
        }
    }
}

impl fmt::Display for RequestError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NothingListens => {
                f.write_str("nothing listens there; is the service running, with `SQUALL_FAILPOINT` set?")
            }
            Self::CannotConnect(why) => write!(f, "the service cannot be reached: {why}"),
            Self::TimedOut => write!(f, "the service did not answer within {}s", REQUEST_LIMIT.as_secs()),
            Self::Broken(why) => write!(f, "the request broke off: {why}"),
            Self::Status(401) => {
                f.write_str("the service refused the token (401); it must equal its `SQUALL_FAILPOINT_TOKEN`")
            }
            Self::Status(403) => {
                f.write_str("the service does not allow it (403); its `SQUALL_FAILPOINT` must list the name")
            }
            Self::Status(status @ 300..=399) => {
                write!(f, "the service answered with a redirect ({status}), which is not followed")
            }
            Self::Status(status) => {
                write!(f, "the service answered {status}; is `url` its control endpoint?")
            }
        }
    }
}
