//! Calls to the API server, as JSON. Each has a time limit, and none is repeated unless its credentials had expired.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{Method, Request};
use kube::Client;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use squall_core::fault::FaultError;
use tokio::time::timeout;
use url::form_urlencoded::Serializer;

use crate::route::Route;

const CALL_LIMIT: Duration = Duration::from_secs(15);
const PAGE: &str = "500";
const MOST_PAGES: usize = 400;

#[derive(Clone)]
pub(crate) struct Cluster {
    pub(crate) address: Address,
    client: Arc<Mutex<Client>>,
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
    message: String,
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.message.fmt(f)
    }
}

impl From<ApiError> for FaultError {
    fn from(error: ApiError) -> Self {
        Self::Failed(error.message)
    }
}

impl From<ApiError> for String {
    fn from(error: ApiError) -> Self {
        error.message
    }
}

/// The client, and its server's URL without credentials.
async fn open(route: &Route) -> Result<(Client, String), String> {
    squall_os::tls::install_provider();
    let mut config = route.config().await?;
    // A disruption budget refuses with 429, which must be seen and not tried again.
    config.default_retry = false;
    let server = squall_core::secrets::public_url(&config.cluster_url.to_string());
    // A credential plugin runs here, and may block.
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
    Ok((client, server.trim_end_matches('/').to_owned()))
}

impl Cluster {
    pub(crate) async fn connect(route: Route) -> Result<Self, String> {
        let (client, server) = open(&route).await?;
        Ok(Self { address: Address { route, server }, client: Arc::new(Mutex::new(client)) })
    }

    /// Refuses a context that has come to mean another cluster.
    pub(crate) async fn at(address: &Address) -> Result<Self, String> {
        let cluster = Self::connect(address.route.clone()).await?;
        if cluster.address.server != address.server {
            return Err(format!(
                "{} is no longer the cluster at {}",
                address.route.describe(),
                address.server
            ));
        }
        Ok(cluster)
    }

    /// For a plan.
    pub(crate) fn describe(&self) -> String {
        format!("the cluster at {} ({})", self.address.server, self.address.route.describe())
    }

    /// For streams, which `call` cannot carry.
    pub(crate) fn client(&self) -> Client {
        self.client.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// `body` is a content type and a value.
    pub(crate) async fn call(
        &self,
        method: Method,
        path: &str,
        body: Option<(&str, &Value)>,
    ) -> Result<Value, ApiError> {
        let answer = self.call_once(&method, path, body).await;
        if answer.as_ref().is_err_and(|error| error.status == Some(401))
            && let Ok(fresh) = Self::at(&self.address).await
        {
            *self.client.lock().unwrap_or_else(PoisonError::into_inner) = fresh.client();
            return self.call_once(&method, path, body).await;
        }
        answer
    }

    async fn call_once(
        &self,
        method: &Method,
        path: &str,
        body: Option<(&str, &Value)>,
    ) -> Result<Value, ApiError> {
        let server = &self.address.server;
        let unanswered = |why: String| ApiError {
            status: None,
            message: format!("cannot reach the cluster at {server}: {why}"),
        };
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(CONTENT_TYPE, body.map_or("application/json", |body| body.0));
        let request = request.body(body.map(|body| body.1.to_string().into_bytes()).unwrap_or_default());
        let request = request.map_err(|error| unanswered(error.to_string()))?;
        match timeout(CALL_LIMIT, self.client().request_text(request)).await {
            Ok(Ok(text)) => {
                serde_json::from_str(&text).map_err(|_| unanswered("its answer is not JSON".to_owned()))
            }
            Ok(Err(kube::Error::Api(status))) => Err(ApiError {
                status: Some(status.code),
                message: format!("the cluster answered {}: {}", status.code, status.message),
            }),
            Ok(Err(kube::Error::Auth(_))) => {
                Err(unanswered("its credentials could not be renewed".to_owned()))
            }
            Ok(Err(error)) => {
                let causes =
                    std::iter::successors(Some(&error as &dyn std::error::Error), |error| (*error).source());
                Err(unanswered(causes.last().map(ToString::to_string).unwrap_or_default()))
            }
            Err(_) => Err(unanswered(format!("no answer within {}s", CALL_LIMIT.as_secs()))),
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
        let (mut kept, mut next) = (Vec::new(), String::new());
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
        Err(ApiError {
            status: None,
            message: format!("the list has over {MOST_PAGES} pages; narrow the selector"),
        })
    }
}
