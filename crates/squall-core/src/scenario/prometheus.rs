//! What a scenario asks of Prometheus: the `prometheus` probe, and `observability`.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use url::Url;

use super::folders::Folder;
use crate::address::WebUrl;
use crate::diagnostic::{Invalid, Problem};
use crate::document::OneOrMany;
use crate::secrets::Text;
use crate::web::Headers;
use crate::words::quote;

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
    pub(super) operator: Comparison,
    pub(super) limit: Threshold,
}

impl PrometheusCheck {
    /// Whether a value meets the expectation. NaN never does, not even for `!=`.
    pub fn holds(&self, value: f64) -> bool {
        value.partial_cmp(&self.limit.value).is_some_and(self.operator.accepts)
    }

    /// The expectation as text, such as `< 0.05`.
    pub fn expectation(&self) -> String {
        format!("{} {}", self.operator.symbol, self.limit.written)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Comparison {
    symbol: &'static str,
    accepts: fn(std::cmp::Ordering) -> bool,
}

impl Comparison {
    const ALL: [Self; 6] = [
        Self { symbol: "<", accepts: |order| order.is_lt() },
        Self { symbol: "<=", accepts: |order| order.is_le() },
        Self { symbol: ">", accepts: |order| order.is_gt() },
        Self { symbol: ">=", accepts: |order| order.is_ge() },
        Self { symbol: "==", accepts: |order| order.is_eq() },
        Self { symbol: "!=", accepts: |order| order.is_ne() },
    ];
}

crate::parsed_from_text!(Comparison, { "enum": Comparison::ALL.map(|each| each.symbol) });

impl FromStr for Comparison {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Self::ALL.into_iter().find(|each| each.symbol == text.trim()).ok_or_else(|| {
            let help = r#"write "<", "<=", ">", ">=", "==" or "!=", in quotes"#;
            Invalid::new(format!("{} is not an operator", quote(text)), help)
        })
    }
}

#[derive(Clone)]
pub(super) struct Threshold {
    value: f64,
    written: String,
}

crate::schema_of!(Threshold, { "type": ["number", "string"] });

impl<'de> Deserialize<'de> for Threshold {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let text = Text::deserialize(from)?;
        let value = text.expose().trim().parse().ok().filter(|value: &f64| value.is_finite());
        value.map(|value| Self { value, written: text.written().trim().to_owned() }).ok_or_else(|| {
            let help = "write a plain number in the query's own unit, such as `0.05`";
            serde::de::Error::custom(Invalid::new(format!("{} is not a number", quote(text.written())), help))
        })
    }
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
