//! A client for the few routes of the Docker Engine API that faults use.

use std::time::Duration;

use reqwest::{Client, Method, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use squall_core::fault::FaultError;
use squall_core::words::quote;

const DEFAULT_HOST: &str = "unix:///var/run/docker.sock";
const ANSWER_LIMIT: Duration = Duration::from_secs(5);
const LARGEST_ANSWER: usize = 16 << 20;

/// Where an engine is. An undo keeps it, so that it reaches the same one.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Endpoint {
    host: String,
}

#[derive(Clone)]
pub(crate) struct Engine {
    pub(crate) endpoint: Endpoint,
    client: Client,
    /// With the API version.
    base: String,
}

impl Engine {
    /// The engine that the `docker` command would use.
    pub(crate) async fn connect() -> Result<Self, String> {
        let host = std::env::var("DOCKER_HOST").ok().filter(|host| !host.is_empty());
        Self::at(Endpoint { host: host.unwrap_or_else(|| DEFAULT_HOST.to_owned()) }).await
    }

    pub(crate) async fn at(endpoint: Endpoint) -> Result<Self, String> {
        let socket = endpoint.host.strip_prefix("unix://").ok_or("DOCKER_HOST is not a Unix socket")?;
        let client = squall_os::http::client_without_tls()?.unix_socket(socket).build();
        let client = client.map_err(|error| error.to_string())?;
        let mut engine = Self { endpoint, client, base: "http://docker".to_owned() };
        let (_, version) = engine.call(Method::GET, "/version", ANSWER_LIMIT).await?;
        engine.base += &format!("/v{}", version["ApiVersion"].as_str().ok_or("Docker names no API version")?);
        Ok(engine)
    }

    /// What `docker inspect` shows. A name that no container has is `NoMatch`.
    pub(crate) async fn inspect(&self, name: &str) -> Result<Value, FaultError> {
        let missing = || FaultError::NoMatch(format!("there is no container {}", quote(name)));
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c)) {
            return Err(missing());
        }
        let path = format!("/containers/{name}/json");
        match self.call(Method::GET, &path, ANSWER_LIMIT).await.map_err(FaultError::Failed)? {
            (StatusCode::OK, container) => Ok(container),
            (StatusCode::NOT_FOUND, _) => Err(missing()),
            (status, answer) => {
                Err(FaultError::Failed(format!("Docker answered {status}: {}", answer["message"])))
            }
        }
    }

    async fn call(&self, method: Method, path: &str, limit: Duration) -> Result<(StatusCode, Value), String> {
        let unreachable = |error: reqwest::Error| {
            format!("cannot reach Docker at {}: {}", self.endpoint.host, error.without_url())
        };
        let request = self.client.request(method, format!("{}{path}", self.base)).timeout(limit);
        let (mut response, mut body) = (request.send().await.map_err(unreachable)?, Vec::new());
        while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
            body.extend_from_slice(&chunk);
            if body.len() > LARGEST_ANSWER {
                return Err("Docker's answer is too large".to_owned());
            }
        }
        Ok((response.status(), serde_json::from_slice(&body).unwrap_or_default()))
    }
}
