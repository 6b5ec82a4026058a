//! What a scenario asks of Prometheus: the `prometheus` probe, and `observability`.

use std::fmt;

use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::expectation::Expectation;
use super::folders::Folder;
use crate::address::WebUrl;
use crate::diagnostic::Problem;
use crate::document::OneOrMany;
use crate::secrets::Text;
use crate::web::Headers;

/// A Prometheus server, with the credentials to query it.
#[derive(Clone)]
pub struct Prometheus {
    /// The URL of Prometheus itself, or of Grafana if there is a `datasource`.
    pub url: WebUrl,
    pub headers: Headers,
    pub ca_file: Option<Text>,
    pub access: PrometheusAccess,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
pub struct PrometheusAccess {
    /// prometheus: the UID of a Grafana datasource to ask through. `url` is then Grafana's.
    pub datasource: Option<Text>,
    /// prometheus: a bearer token.
    pub token: Option<Text>,
    /// prometheus: the user for basic auth.
    pub username: Option<Text>,
    /// prometheus: the password for basic auth.
    pub password: Option<Text>,
}

impl Prometheus {
    /// The URL of an API call such as `query`. It may contain credentials, so never print it.
    pub fn endpoint(&self, call: &str) -> Url {
        let mut url = self.url.expose().clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty();
            if let Some(uid) = &self.access.datasource {
                path.extend(["api", "datasources", "proxy", "uid", uid.expose()]);
            }
            path.extend(["api", "v1", call]);
        }
        url
    }

    pub(super) fn problem(&self) -> Option<Problem> {
        let PrometheusAccess { datasource, token, username, password } = &self.access;
        let url = self.url.expose();
        let is_made_of =
            |text: &str, allowed: fn(char) -> bool| !text.is_empty() && text.chars().all(allowed);
        let is_uid = |uid: &Text| is_made_of(uid.expose(), |c| c.is_ascii_alphanumeric() || "-_".contains(c));
        let is_token = |token: &Text| is_made_of(token.expose().trim(), |c| c.is_ascii_graphic());
        let ways = [
            token.is_some(),
            username.is_some(),
            self.headers.0.contains_key(http::header::AUTHORIZATION),
            !url.username().is_empty() || url.password().is_some(),
        ];
        let (key, message, help) = if ways.into_iter().filter(|is_given| *is_given).count() > 1 {
            let help = "keep one of `token`, `username`, an `Authorization` header and those in the URL";
            ("url", "the credentials are given in two ways", help)
        } else if password.is_some() && username.is_none() {
            ("password", "`password` needs a `username`", "add it, or use `token`")
        } else if username.as_ref().is_some_and(|name| name.expose().contains(':')) {
            ("username", "a `username` cannot hold a colon", "put the password under `password`")
        } else if !token.iter().all(is_token) {
            ("token", "the token is not one word of ASCII", "give the token alone, without `Bearer`")
        } else if !datasource.iter().all(is_uid) {
            let help = "a UID has letters, digits, `-` and `_`; it ends the URL of the datasource's settings";
            ("datasource", "this is not the UID of a datasource", help)
        } else {
            return None;
        };
        Some(Problem::new(key, message, help))
    }
}

impl fmt::Display for Prometheus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.access.datasource {
            Some(uid) => write!(f, "datasource {uid} of {}", self.url),
            None => self.url.fmt(f),
        }
    }
}

#[derive(Clone)]
pub struct PrometheusCheck {
    pub server: Prometheus,
    pub query: Text,
    pub expected: Expectation,
}

/// Queries whose series are fetched after the run, and never judged.
#[derive(Clone)]
pub struct Observability {
    pub server: Prometheus,
    pub queries: Vec<Text>,
    pub folder: Folder,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct ObservabilityEntry {
    /// A Prometheus server, and what to ask it.
    pub(super) prometheus: Option<QueriesEntry>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct QueriesEntry {
    /// The server's URL, without `/api/v1`.
    pub(super) url: WebUrl,
    /// The PromQL queries to draw.
    pub(super) queries: OneOrMany<Text>,
    /// Request headers.
    pub(super) headers: Option<Headers>,
    /// A PEM file of certificates to trust as well, relative to the scenario's folder.
    pub(super) ca_file: Option<Text>,
    #[serde(rename = "..access")]
    #[schemars(flatten)]
    pub(super) access: PrometheusAccess,
}
