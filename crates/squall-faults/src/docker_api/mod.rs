//! A client for the few routes of the Docker Engine API that faults use.

pub(crate) mod endpoint;

use std::io::{self, ErrorKind};
use std::time::Duration;

use reqwest::{Client, Method, StatusCode};
use serde_json::Value;
use squall_core::Cause;
use squall_core::fault::SHORT_ID;
use squall_core::words::{printable, quote};
use squall_core::{Error, failed};
use squall_os::error_text;

use self::endpoint::Endpoint;

/// The first API in which a connect applies the MAC address that it is given, and the newest that we use.
pub(crate) const SETS_MAC: Version = (1, 54);
/// The API used with engines older than `SETS_MAC`. From 1.52 on, they would not show which MAC address was configured.
const USUAL_VERSION: Version = (1, 48);
/// The oldest usable API. Before it, the engine did not know which containers are removed on exit.
const OLDEST_VERSION: Version = (1, 25);
const ANSWER_LIMIT: Duration = Duration::from_secs(5);
const LARGEST_ANSWER: usize = 16 << 20;

pub(crate) type Version = (u32, u32);

#[derive(Clone)]
pub(crate) struct Engine {
    pub(crate) endpoint: Endpoint,
    /// The newest API that the engine speaks, and the one that we speak to it.
    pub(crate) newest: Version,
    pub(crate) spoken: Version,
    client: Client,
    /// The start of each URL, including the API version.
    base: String,
}

pub(crate) struct Answer {
    pub(crate) status: StatusCode,
    body: Value,
}

impl Answer {
    /// The body of a success, or else the engine's complaint.
    pub(crate) fn accepted(self) -> Result<Value, Error> {
        if self.status.is_success() {
            return Ok(self.body);
        }
        let message = self.body["message"]
            .as_str()
            .map(|message| format!(": {}", printable(&message.trim().chars().take(400).collect::<String>())));
        Err(failed!("Docker answered {}{}", self.status, message.unwrap_or_default()))
    }
}

/// Whether Docker allows it as a container's name. It is then safe in a URL.
pub(crate) fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
}

impl Engine {
    /// The engine that the `docker` command would use.
    pub(crate) async fn connect() -> Result<Self, Error> {
        Self::at(Endpoint::current()?).await
    }

    pub(crate) async fn at(endpoint: Endpoint) -> Result<Self, Error> {
        let (client, base) = endpoint.client()?;
        let client = client.build().map_err(Error::failed)?;
        let mut engine = Self { endpoint, newest: OLDEST_VERSION, spoken: OLDEST_VERSION, client, base };
        let about = engine.get("/version").await?;
        let host = &engine.endpoint.host;
        let about =
            about.accepted().map_err(|why| why.context(format!("cannot use the engine at {host}")))?;
        let version = |key: &str| {
            let (major, minor) = about[key].as_str()?.split_once('.')?;
            Some((major.parse::<u32>().ok()?, minor.parse::<u32>().ok()?))
        };
        let newest = version("ApiVersion").ok_or_else(|| failed!("what answers at {host} is not Docker"))?;
        if newest < OLDEST_VERSION {
            return Err(failed!("Docker at {host} is too old").with_help("Squall needs Docker 1.13 or newer"));
        }
        let ours = if newest >= SETS_MAC { SETS_MAC } else { USUAL_VERSION };
        let (major, minor) = newest.min(ours).max(version("MinAPIVersion").unwrap_or_default());
        (engine.newest, engine.spoken) = (newest, (major, minor));
        tracing::debug!(?newest, spoken = ?engine.spoken, "chose a version of Docker's API");
        engine.base += &format!("/v{major}.{minor}");
        Ok(engine)
    }

    /// What `docker inspect` shows for a name, or an id of at least 12 digits. If there is none, `NoMatch`.
    pub(crate) async fn inspect(&self, name: &str) -> Result<Value, Error> {
        let found = self.find(name).await?;
        found.ok_or_else(|| {
            Error::no_match(format!("there is no container {}", quote(name))).because(Cause::NoSuchContainer)
        })
    }

    pub(crate) async fn find(&self, name: &str) -> Result<Option<Value>, Error> {
        if !is_name(name) {
            return Ok(None);
        }
        // Failing a name, the engine tries the start of an id, and `db` starts one id in 256.
        let answer = self.get(&format!("/containers/{name}/json")).await?;
        let starts_several = answer.body["message"]
            .as_str()
            .is_some_and(|message| message.to_ascii_lowercase().contains("multiple ids found"));
        if answer.status == StatusCode::NOT_FOUND || starts_several {
            return Ok(None);
        }
        let container = answer.accepted()?;
        let (Some(real), Some(id)) = (container["Name"].as_str(), container["Id"].as_str()) else {
            return Err(failed!("cannot understand what Docker says of {}", quote(name)));
        };
        let is_meant =
            real.trim_start_matches('/') == name || (name.len() >= SHORT_ID && id.starts_with(name));
        Ok(is_meant.then_some(container))
    }

    pub(crate) async fn get(&self, path: &str) -> Result<Answer, Error> {
        self.call(Method::GET, path, &Value::Null, ANSWER_LIMIT).await
    }

    /// Sends a POST, with no body if `body` is null. After an error, the engine may or may not have acted.
    pub(crate) async fn post(&self, path: &str, body: &Value, limit: Duration) -> Result<Answer, Error> {
        self.call(Method::POST, path, body, limit).await
    }

    pub(crate) async fn delete(&self, path: &str, limit: Duration) -> Result<Answer, Error> {
        self.call(Method::DELETE, path, &Value::Null, limit).await
    }

    async fn call(&self, method: Method, path: &str, body: &Value, limit: Duration) -> Result<Answer, Error> {
        let explain = |error: reqwest::Error| self.explain(&error, limit);
        let mut request = self.client.request(method, format!("{}{path}", self.base)).timeout(limit);
        if !body.is_null() {
            request = request.header("content-type", "application/json").body(body.to_string());
        }
        let mut response = request.send().await.map_err(explain)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(explain)? {
            body.extend_from_slice(&chunk);
            if body.len() > LARGEST_ANSWER {
                return Err(failed!("Docker's answer is too large"));
            }
        }
        Ok(Answer { status: response.status(), body: serde_json::from_slice(&body).unwrap_or_default() })
    }

    fn explain(&self, error: &reqwest::Error, limit: Duration) -> Error {
        let host = &self.endpoint.host;
        let causes =
            std::iter::successors(Some(error as &(dyn std::error::Error + 'static)), |&cause| cause.source());
        let root = causes.last().unwrap_or(error);
        let system = root.downcast_ref::<io::Error>();
        match system.map(io::Error::kind) {
            _ if error.is_timeout() => failed!("Docker at {host} did not answer within {}s", limit.as_secs()),
            Some(ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
                failed!("no Docker engine listens at {host}")
                    .with_help("start Docker, or name another with `DOCKER_HOST` or `DOCKER_CONTEXT`")
            }
            Some(ErrorKind::PermissionDenied) => failed!("this user may not use Docker at {host}")
                .with_help("join the group that owns the socket, usually `docker`, or run Squall as root"),
            _ => failed!(
                "cannot reach Docker at {host}: {}",
                system.map_or_else(|| root.to_string(), error_text)
            ),
        }
    }
}
