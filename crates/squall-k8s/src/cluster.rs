//! Calls to the API server, as JSON. Each has a time limit.
//!
//! One is repeated only if its credentials had expired, or if the server says when to try again.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use http::header::{CONTENT_TYPE, RETRY_AFTER, USER_AGENT};
use http::{Method, Request};
use http_body_util::BodyExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{AttachParams, AttachedProcess};
use kube::{Api, Client};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::{sleep, timeout};
use url::form_urlencoded::Serializer;

use crate::credentials::{self, Credential};
use crate::managers::MANAGER;
use crate::route::Route;
use squall_core::Error;

const CALL_LIMIT: Duration = Duration::from_secs(15);
const EXEC_LIMIT: Duration = Duration::from_secs(30);
/// As many as kubectl makes.
const MOST_RETRIES: usize = 10;
const LONGEST_RETRY_WAIT: Duration = Duration::from_secs(30);
const PAGE: &str = "500";
const MOST_PAGES: usize = 400;

#[derive(Clone)]
pub(crate) struct Cluster {
    pub(crate) address: Address,
    connection: Arc<Mutex<Connection>>,
}

#[derive(Clone)]
struct Connection {
    client: Client,
    /// What a plugin gave for it, if the user has one.
    credential: Option<Credential>,
    renew_at: Option<Timestamp>,
}

/// What an undo keeps of its cluster.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Address {
    pub(crate) route: Route,
    server: String,
}

#[derive(Debug)]
pub(crate) struct ApiError {
    /// The HTTP status, if the server answered.
    pub(crate) status: Option<u16>,
    /// How soon a server that is too busy asks to be called again.
    pub(crate) retry_after: Option<Duration>,
    message: String,
}

impl ApiError {
    fn answered(status: u16, message: &str, retry_after: Option<u64>) -> Self {
        let retry_after = retry_after.filter(|_| status == 429 || status >= 500).map(Duration::from_secs);
        Self {
            status: Some(status),
            retry_after,
            message: format!("the cluster answered {status}: {message}"),
        }
    }

    fn unanswered(message: String) -> Self {
        Self { status: None, retry_after: None, message }
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.message.fmt(f)
    }
}

impl From<ApiError> for Error {
    fn from(error: ApiError) -> Self {
        Self::failed(error.message)
    }
}

impl From<ApiError> for String {
    fn from(error: ApiError) -> Self {
        error.message
    }
}

/// The connection, and its server's URL without credentials. `refused` is a credential that no longer works.
async fn open(route: &Route, refused: Option<&Credential>) -> Result<(Connection, String), String> {
    squall_http::tls::install_provider();
    let mut config = route.config()?;
    // The library would also repeat an eviction that a disruption budget has refused.
    config.default_retry = false;
    let server = squall_core::secrets::public_url(&config.cluster_url.to_string());
    let credential = credentials::log_in(&mut config.auth_info, refused).await?;
    // An `auth-provider` may run a command here, and block.
    let made = timeout(CALL_LIMIT, tokio::task::spawn_blocking(|| Client::try_from(config))).await;
    let client = match made {
        Ok(Ok(Ok(client))) => client,
        // Its output may hold a token.
        Ok(Ok(Err(kube::Error::Auth(_)))) => {
            return Err(format!("cannot get credentials for {server}; try them with kubectl"));
        }
        Ok(Ok(Err(error))) => return Err(format!("cannot set up a client for {server}: {error}")),
        _ => return Err(format!("got no credentials for {server} within {}s", CALL_LIMIT.as_secs())),
    };
    let renew_at = credential.as_ref().and_then(Credential::renewal_time);
    Ok((Connection { client, credential, renew_at }, server.trim_end_matches('/').to_owned()))
}

impl Address {
    /// Refuses a context that has come to mean another cluster.
    async fn open(&self, refused: Option<&Credential>) -> Result<Connection, String> {
        let (connection, server) = open(&self.route, refused).await?;
        if server != self.server {
            return Err(format!("{} is no longer the cluster at {}", self.route.describe(), self.server));
        }
        Ok(connection)
    }
}

impl Cluster {
    pub(crate) async fn connect(route: Route) -> Result<Self, String> {
        let (connection, server) = open(&route, None).await?;
        Ok(Self { address: Address { route, server }, connection: Arc::new(Mutex::new(connection)) })
    }

    /// For an undo.
    pub(crate) async fn at(address: &Address) -> Result<Self, String> {
        credentials::forget_failures();
        Ok(Self { connection: Arc::new(Mutex::new(address.open(None).await?)), address: address.clone() })
    }

    /// For a plan.
    pub(crate) fn describe(&self) -> String {
        format!("the cluster at {} ({})", self.address.server, self.address.route.describe())
    }

    async fn renew(&self, old: &Connection) -> Result<Connection, String> {
        let fresh = self.address.open(old.credential.as_ref()).await?;
        *self.connection.lock().unwrap_or_else(PoisonError::into_inner) = fresh.clone();
        Ok(fresh)
    }

    async fn connection(&self) -> Result<Connection, String> {
        let (known, is_due) = {
            let mut known = self.connection.lock().unwrap_or_else(PoisonError::into_inner);
            let is_due = known.renew_at.take_if(|time| *time <= Timestamp::now()).is_some();
            (known.clone(), is_due)
        };
        if known.credential.as_ref().is_some_and(Credential::has_expired) {
            return self.renew(&known).await;
        }
        if is_due {
            let cluster = self.clone();
            let old = known.clone();
            tokio::spawn(async move { cluster.renew(&old).await.map(drop) });
        }
        Ok(known)
    }

    /// For a request whose answer is not the API server's own, and so is never repeated.
    pub(crate) async fn client(&self) -> Result<Client, String> {
        Ok(self.connection().await?.client)
    }

    async fn persist<T, F>(&self, attempt: impl Fn(Client) -> F) -> Result<T, ApiError>
    where
        F: Future<Output = Result<T, ApiError>>,
    {
        let mut retries = 0;
        let mut has_renewed = false;
        loop {
            let connection = self.connection().await.map_err(ApiError::unanswered)?;
            match attempt(connection.client.clone()).await {
                Err(ApiError { retry_after: Some(wait), .. }) if retries < MOST_RETRIES => {
                    retries += 1;
                    sleep(wait.min(LONGEST_RETRY_WAIT)).await;
                }
                Err(error @ ApiError { status: Some(401), .. }) if !has_renewed => {
                    has_renewed = true;
                    self.renew(&connection).await.map_err(|_| error)?;
                }
                answer => return answer,
            }
        }
    }

    /// `body` is a content type and a value.
    pub(crate) async fn call(
        &self,
        method: Method,
        path: &str,
        body: Option<(&str, &Value)>,
    ) -> Result<Value, ApiError> {
        let path =
            if method == Method::PATCH { format!("{path}?fieldManager={MANAGER}") } else { path.to_owned() };
        self.persist(|client| self.limited(CALL_LIMIT, self.call_once(client, &method, &path, body))).await
    }

    async fn call_once(
        &self,
        client: Client,
        method: &Method,
        path: &str,
        body: Option<(&str, &Value)>,
    ) -> Result<Value, ApiError> {
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(USER_AGENT, format!("{MANAGER}/{}", env!("CARGO_PKG_VERSION")))
            .header(CONTENT_TYPE, body.map_or("application/json", |body| body.0));
        let request =
            request.body(body.map(|body| body.1.to_string().into_bytes()).unwrap_or_default().into());
        let request = request.map_err(|error| self.unreachable(&error.to_string()))?;
        let (head, body) = client.send(request).await.map_err(|error| self.explain(&error))?.into_parts();
        let bytes = body.collect().await.map_err(|error| self.explain(&error))?.to_bytes();
        let answer = serde_json::from_slice::<Value>(&bytes);
        if head.status.is_success() {
            return answer.map_err(|_| self.unreachable("its answer is not JSON"));
        }
        let status = answer.unwrap_or_default();
        let mut causes = status["details"]["causes"].as_array().into_iter().flatten();
        let is_budget = causes.any(|cause| cause["reason"] == "DisruptionBudget");
        let wait = head.headers.get(RETRY_AFTER).and_then(|wait| wait.to_str().ok()?.parse().ok());
        let message = status["message"].as_str().or(head.status.canonical_reason()).unwrap_or_default();
        Err(ApiError::answered(head.status.as_u16(), message, wait.filter(|_| !is_budget)))
    }

    /// Starts a command in a pod's container. Dropping the result hangs up.
    pub(crate) async fn exec(
        &self,
        (namespace, pod): (&str, &str),
        command: &[&str],
        streams: &AttachParams,
    ) -> Result<AttachedProcess, ApiError> {
        let once = |client: Client| async move {
            let started =
                Api::<Pod>::namespaced(client, namespace).exec(pod, command.to_vec(), streams).await;
            started.map_err(|error| self.explain(&error))
        };
        self.persist(|client| self.limited(EXEC_LIMIT, once(client))).await
    }

    async fn limited<T>(
        &self,
        limit: Duration,
        call: impl Future<Output = Result<T, ApiError>>,
    ) -> Result<T, ApiError> {
        let silence = |_| self.unreachable(&format!("no answer within {}s", limit.as_secs()));
        timeout(limit, call).await.map_err(silence)?
    }

    fn unreachable(&self, why: &str) -> ApiError {
        ApiError::unanswered(format!("cannot reach the cluster at {}: {why}", self.address.server))
    }

    fn explain(&self, error: &kube::Error) -> ApiError {
        match error {
            // Only an exec ends here. The library keeps its headers back, so every 429 counts as throttling.
            kube::Error::Api(status) => {
                ApiError::answered(status.code, &status.message, (status.code == 429).then_some(1))
            }
            // Its text may hold a token.
            kube::Error::Auth(_) => self.unreachable("its credentials could not be renewed"),
            error => {
                let causes =
                    std::iter::successors(Some(error as &dyn std::error::Error), |error| (*error).source());
                self.unreachable(&causes.last().map(ToString::to_string).unwrap_or_default())
            }
        }
    }

    /// `None` only if the server says that there is no such object.
    pub(crate) async fn get(&self, path: &str) -> Result<Option<Value>, ApiError> {
        match self.call(Method::GET, path, None).await {
            Err(ApiError { status: Some(404), .. }) => Ok(None),
            answer => answer.map(Some),
        }
    }

    pub(crate) async fn post(&self, path: &str, body: &Value) -> Result<Value, ApiError> {
        self.call(Method::POST, path, Some(("application/json", body))).await
    }

    /// A JSON merge patch.
    pub(crate) async fn merge(&self, path: &str, patch: &Value) -> Result<Value, ApiError> {
        self.call(Method::PATCH, path, Some(("application/merge-patch+json", patch))).await
    }

    /// Reads every page, and keeps of each item only what `keep` makes of it. `query` holds selectors.
    pub(crate) async fn list<T>(
        &self,
        path: &str,
        query: &[(&str, &str)],
        keep: impl Fn(&Value) -> Option<T>,
    ) -> Result<Vec<T>, ApiError> {
        let mut kept = Vec::new();
        let mut next = String::new();
        for _ in 0..MOST_PAGES {
            let paging =
                [("limit", PAGE), ("continue", &next)].into_iter().filter(|(_, value)| !value.is_empty());
            let query = Serializer::new(String::new()).extend_pairs(query).extend_pairs(paging).finish();
            let page = self.call(Method::GET, &format!("{path}?{query}"), None).await?;
            kept.extend(page["items"].as_array().into_iter().flatten().filter_map(&keep));
            page["metadata"]["continue"].as_str().unwrap_or_default().clone_into(&mut next);
            if next.is_empty() {
                return Ok(kept);
            }
        }
        Err(ApiError::unanswered(format!("the list has over {MOST_PAGES} pages; narrow the selector")))
    }
}
