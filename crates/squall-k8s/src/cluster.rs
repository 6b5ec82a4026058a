//! Calls to the API server, each with a time limit.
//!
//! A call is repeated only if its credentials had expired, or if the server says when to try again.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use http::header::{CONTENT_TYPE, RETRY_AFTER, USER_AGENT};
use http::response::Parts;
use http::{Method, Request};
use http_body_util::BodyExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{DeleteOptions, ListMeta, ObjectMeta, Status};
use kube::api::{AttachParams, AttachedProcess};
use kube::{Api, Client};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use squall_core::{Error, failed};
use tokio::time::{sleep, timeout};
use tracing::debug;
use url::form_urlencoded::Serializer;

use crate::credentials::{self, Credential};
use crate::managed_fields::MANAGER;
use crate::patch::Patch;
use crate::route::Route;

const CALL_LIMIT: Duration = Duration::from_secs(15);
const EXEC_LIMIT: Duration = Duration::from_secs(30);
/// How often a call is repeated for a busy server, which is as often as kubectl does.
const MAX_RETRIES: usize = 10;
const LONGEST_RETRY_WAIT: Duration = Duration::from_secs(30);
const PAGE: &str = "500";
const MAX_PAGES: usize = 400;
/// The pause before an object is read again while Squall waits for it to change.
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// How often a write is tried. Controllers write to the same objects, so it can lose the race a few times.
pub(crate) const CONFLICT_TRIES: usize = 20;
const JSON: &str = "application/json";

#[derive(Clone)]
pub(crate) struct Cluster {
    pub(crate) address: ClusterAddress,
    connection: Arc<Mutex<Connection>>,
}

#[derive(Clone)]
struct Connection {
    client: Client,
    /// The credential from the user's credential plugin, if there is one.
    credential: Option<Credential>,
    renew_at: Option<Timestamp>,
}

/// What an undo record keeps in order to reach the same cluster again.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ClusterAddress {
    pub(crate) route: Route,
    pub(crate) server: String,
}

#[derive(Debug)]
pub(crate) struct ApiError {
    /// The HTTP status, if the server answered.
    pub(crate) status: Option<u16>,
    /// How soon a server that is too busy asks to be called again.
    pub(crate) retry_after: Option<Duration>,
    /// Whether an object could not be created because its name is taken.
    pub(crate) already_exists: bool,
    cause: Error,
}

impl ApiError {
    fn answered(status: u16, message: &str, retry_after: Option<u64>) -> Self {
        let retry_after = retry_after.filter(|_| status == 429 || status >= 500).map(Duration::from_secs);
        Self {
            status: Some(status),
            retry_after,
            ..Self::unanswered(failed!("the cluster answered {status}: {message}"))
        }
    }

    /// The error for an answer that is no success. `body` is usually a `Status`.
    fn refusal(head: &Parts, body: &[u8]) -> Self {
        let status = serde_json::from_slice(body).ok().and_then(|body| Answer(body).read::<Status>().ok());
        let status = status.unwrap_or_default();
        let mut causes = status.details.iter().flat_map(|details| &details.causes).flatten();
        // A disruption budget also says when to try again, but the fault decides how long it waits for one.
        let is_budget = causes.any(|cause| cause.reason.as_deref() == Some("DisruptionBudget"));
        let wait = head.headers.get(RETRY_AFTER).and_then(|wait| wait.to_str().ok()?.parse().ok());
        let message = status.message.as_deref().or(head.status.canonical_reason()).unwrap_or_default();
        Self {
            already_exists: status.reason.as_deref() == Some("AlreadyExists"),
            ..Self::answered(head.status.as_u16(), message, wait.filter(|_| !is_budget))
        }
    }

    fn unanswered(cause: Error) -> Self {
        Self { status: None, retry_after: None, already_exists: false, cause }
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cause.fmt(f)
    }
}

impl From<ApiError> for Error {
    fn from(error: ApiError) -> Self {
        error.cause
    }
}

/// The body of a successful call. It can be read as several types, each of which ignores the fields it does not know.
pub(crate) struct Answer(Value);

impl Answer {
    pub(crate) fn read<T: DeserializeOwned>(&self) -> Result<T, ApiError> {
        // The parser's own message may quote a value, and so a secret.
        let unexpected =
            |_| ApiError::unanswered(failed!("the cluster's answer is not the object that was asked for"));
        T::deserialize(&self.0).map_err(unexpected)
    }
}

impl From<Value> for Answer {
    fn from(body: Value) -> Self {
        Self(body)
    }
}

/// An object of any kind, of which only the metadata is needed.
#[derive(Deserialize)]
pub(crate) struct AnyObject {
    #[serde(default)]
    pub(crate) metadata: ObjectMeta,
}

pub(crate) fn uid_of(metadata: &ObjectMeta) -> &str {
    metadata.uid.as_deref().unwrap_or_default()
}

#[derive(Deserialize)]
struct Page<K> {
    items: Option<Vec<K>>,
    #[serde(default)]
    metadata: ListMeta,
}

/// A request's content type and content.
type Body = (&'static str, Vec<u8>);

fn body(content_type: &'static str, content: &impl Serialize) -> Result<Option<Body>, ApiError> {
    let bytes = serde_json::to_vec(content).map_err(|error| ApiError::unanswered(Error::failed(error)))?;
    Ok(Some((content_type, bytes)))
}

/// Returns the connection, and its server's URL without credentials. `refused` is a credential that no longer works.
async fn open(route: &Route, refused: Option<&Credential>) -> Result<(Connection, String), Error> {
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
            return Err(failed!("cannot get credentials for {server}; try them with kubectl"));
        }
        Ok(Ok(Err(error))) => return Err(failed!("cannot set up a client for {server}: {error}")),
        _ => return Err(failed!("got no credentials for {server} within {}s", CALL_LIMIT.as_secs())),
    };
    let renew_at = credential.as_ref().and_then(Credential::renewal_time);
    Ok((Connection { client, credential, renew_at }, server.trim_end_matches('/').to_owned()))
}

impl ClusterAddress {
    /// Refuses a context that has come to mean another cluster.
    async fn open(&self, refused: Option<&Credential>) -> Result<Connection, Error> {
        let (connection, server) = open(&self.route, refused).await?;
        if server != self.server {
            return Err(failed!("{} is no longer the cluster at {}", self.route.describe(), self.server));
        }
        Ok(connection)
    }
}

impl Cluster {
    pub(crate) async fn connect(route: Route) -> Result<Self, Error> {
        let (connection, server) = open(&route, None).await?;
        Ok(Self { address: ClusterAddress { route, server }, connection: Arc::new(Mutex::new(connection)) })
    }

    /// Connects for an undo, which does not inherit an earlier failure to log in.
    pub(crate) async fn reconnect(address: &ClusterAddress) -> Result<Self, Error> {
        credentials::forget_failures();
        Ok(Self { connection: Arc::new(Mutex::new(address.open(None).await?)), address: address.clone() })
    }

    /// Names the cluster in a plan or an error.
    pub(crate) fn describe(&self) -> String {
        format!("the cluster at {} ({})", self.address.server, self.address.route.describe())
    }

    async fn renew(&self, old: &Connection) -> Result<Connection, Error> {
        let fresh = self.address.open(old.credential.as_ref()).await?;
        *self.connection.lock().unwrap_or_else(PoisonError::into_inner) = fresh.clone();
        Ok(fresh)
    }

    async fn connection(&self) -> Result<Connection, Error> {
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

    /// The bare client, for a request that the API server only passes on, and that is therefore never repeated.
    pub(crate) async fn client(&self) -> Result<Client, Error> {
        Ok(self.connection().await?.client)
    }

    async fn with_retries<T, F>(&self, attempt: impl Fn(Client) -> F) -> Result<T, ApiError>
    where
        F: Future<Output = Result<T, ApiError>>,
    {
        let mut retries = 0;
        let mut has_renewed = false;
        loop {
            let connection = self.connection().await.map_err(ApiError::unanswered)?;
            match attempt(connection.client.clone()).await {
                Err(ApiError { retry_after: Some(wait), .. }) if retries < MAX_RETRIES => {
                    retries += 1;
                    debug!(?wait, retries, "the cluster is busy, so the call is repeated");
                    sleep(wait.min(LONGEST_RETRY_WAIT)).await;
                }
                Err(error @ ApiError { status: Some(401), .. }) if !has_renewed => {
                    has_renewed = true;
                    debug!("the cluster refused the credentials, so they are read again");
                    self.renew(&connection).await.map_err(|_| error)?;
                }
                answer => return answer,
            }
        }
    }

    async fn call(&self, method: Method, path: &str, body: Option<Body>) -> Result<Answer, ApiError> {
        self.with_retries(|client| {
            self.limited(CALL_LIMIT, self.call_once(client, &method, path, body.clone()))
        })
        .await
    }

    async fn call_once(
        &self,
        client: Client,
        method: &Method,
        path: &str,
        body: Option<Body>,
    ) -> Result<Answer, ApiError> {
        let (content_type, content) = body.unwrap_or((JSON, Vec::new()));
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(USER_AGENT, format!("{MANAGER}/{}", env!("CARGO_PKG_VERSION")))
            .header(CONTENT_TYPE, content_type)
            .body(content.into())
            .map_err(|error| self.unreachable(&error.to_string()))?;
        let (head, body) = client.send(request).await.map_err(|error| self.explain(&error))?.into_parts();
        let bytes = body.collect().await.map_err(|error| self.explain(&error))?.to_bytes();
        if !head.status.is_success() {
            return Err(ApiError::refusal(&head, &bytes));
        }
        serde_json::from_slice(&bytes).map(Answer).map_err(|_| self.unreachable("its answer is not JSON"))
    }

    /// Starts a command in a pod's container. Dropping the result hangs up.
    pub(crate) async fn exec(
        &self,
        namespace: &str,
        pod: &str,
        command: &[String],
        streams: &AttachParams,
    ) -> Result<AttachedProcess, ApiError> {
        let once = |client: Client| async move {
            let started =
                Api::<Pod>::namespaced(client, namespace).exec(pod, command.to_vec(), streams).await;
            started.map_err(|error| self.explain(&error))
        };
        self.with_retries(|client| self.limited(EXEC_LIMIT, once(client))).await
    }

    /// Connects to the stdin and stdout of a container's own process. Dropping the result hangs up.
    pub(crate) async fn attach(
        &self,
        namespace: &str,
        pod: &str,
        streams: &AttachParams,
    ) -> Result<AttachedProcess, ApiError> {
        let once = |client: Client| async move {
            let attached = Api::<Pod>::namespaced(client, namespace).attach(pod, streams).await;
            attached.map_err(|error| self.explain(&error))
        };
        self.with_retries(|client| self.limited(EXEC_LIMIT, once(client))).await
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
        ApiError::unanswered(failed!("cannot reach the cluster at {}: {why}", self.address.server))
    }

    fn explain(&self, error: &kube::Error) -> ApiError {
        match error {
            // Only an exec or an attach ends here. The library keeps its headers back, so every 429 counts as throttling.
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

    /// Reads an object that must exist.
    pub(crate) async fn fetch_existing(&self, path: &str) -> Result<Answer, ApiError> {
        self.call(Method::GET, path, None).await
    }

    /// Reads an object. The result is `None` only if the server says that there is no such object.
    pub(crate) async fn fetch(&self, path: &str) -> Result<Option<Answer>, ApiError> {
        match self.fetch_existing(path).await {
            Err(ApiError { status: Some(404), .. }) => Ok(None),
            answer => answer.map(Some),
        }
    }

    /// Does what [`Self::fetch`] does, for an object that is read as one type.
    pub(crate) async fn get<K: DeserializeOwned>(&self, path: &str) -> Result<Option<K>, ApiError> {
        self.fetch(path).await?.map(|answer| answer.read()).transpose()
    }

    pub(crate) async fn post(&self, path: &str, object: &impl Serialize) -> Result<Answer, ApiError> {
        self.call(Method::POST, path, body(JSON, object)?).await
    }

    /// Replaces an object, so `object` must have kept the fields that Squall does not know.
    pub(crate) async fn put(&self, path: &str, object: &impl Serialize) -> Result<Answer, ApiError> {
        self.call(Method::PUT, path, body(JSON, object)?).await
    }

    pub(crate) async fn patch(&self, path: &str, patch: &Patch) -> Result<Answer, ApiError> {
        self.call(
            Method::PATCH,
            &format!("{path}?fieldManager={MANAGER}"),
            body(patch.content_type(), patch)?,
        )
        .await
    }

    pub(crate) async fn delete(
        &self,
        path: &str,
        options: Option<&DeleteOptions>,
    ) -> Result<Answer, ApiError> {
        self.call(Method::DELETE, path, options.map_or(Ok(None), |options| body(JSON, options))?).await
    }

    /// Reads every page, and keeps of each item only what `keep` makes of it. `query` holds selectors.
    pub(crate) async fn list<K: DeserializeOwned, T>(
        &self,
        path: &str,
        query: &[(&str, &str)],
        keep: impl Fn(K) -> Option<T>,
    ) -> Result<Vec<T>, ApiError> {
        let mut kept = Vec::new();
        let mut next = String::new();
        for _ in 0..MAX_PAGES {
            let paging =
                [("limit", PAGE), ("continue", &next)].into_iter().filter(|(_, value)| !value.is_empty());
            let query = Serializer::new(String::new()).extend_pairs(query).extend_pairs(paging).finish();
            let page: Page<K> = self.fetch_existing(&format!("{path}?{query}")).await?.read()?;
            kept.extend(page.items.into_iter().flatten().filter_map(&keep));
            next = page.metadata.continue_.unwrap_or_default();
            if next.is_empty() {
                return Ok(kept);
            }
        }
        Err(ApiError::unanswered(failed!("the list has over {MAX_PAGES} pages; narrow the selector")))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn refusal(code: u16, body: &Value) -> ApiError {
        let response = http::Response::builder().status(code).header(RETRY_AFTER, "2").body(()).unwrap();
        ApiError::refusal(&response.into_parts().0, body.to_string().as_bytes())
    }

    #[test]
    fn a_throttled_call_is_repeated_but_not_one_that_a_budget_refused() {
        assert_eq!(refusal(429, &json!("slow down")).retry_after, Some(Duration::from_secs(2)));
        assert_eq!(
            refusal(429, &json!({"details": {"causes": [{"reason": "DisruptionBudget"}]}})).retry_after,
            None
        );
        assert_eq!(refusal(403, &json!({})).retry_after, None);
    }

    #[test]
    fn a_name_that_is_taken_is_told_by_the_reason_and_not_by_the_message() {
        assert!(refusal(409, &json!({"reason": "AlreadyExists", "message": "taken"})).already_exists);
        let conflict = refusal(409, &json!({"reason": "Conflict", "message": "it already exists"}));
        assert!(!conflict.already_exists);
        assert_eq!(conflict.to_string(), "the cluster answered 409: it already exists");
    }
}
