//! A client of Prometheus's HTTP API, for the `prometheus` probe and for `observability`.

use std::collections::BTreeMap;

use http::header::AUTHORIZATION;
use reqwest::{Client, RequestBuilder};
use serde::Deserialize;
use squall_core::scenario::{Prometheus, PrometheusCheck};
use squall_core::secrets::{MASK, Redactor};
use squall_core::words::printable;
use squall_core::{Error, failed};

use super::{SampleError, sampling_client};
use crate::context::RunContext;

const MOST_MEBIBYTES: usize = 4;
/// The most characters that are quoted of a series' labels or of the server's error message.
const LONGEST_QUOTE: usize = 200;

/// One point of a series: its Unix time in seconds, and its value as text.
type Value = (f64, String);

#[derive(Deserialize)]
struct Answer {
    status: String,
    error: Option<String>,
}

#[derive(Deserialize)]
struct Success {
    data: Data,
}

#[derive(Deserialize)]
#[serde(tag = "resultType", content = "result", rename_all = "lowercase")]
pub(crate) enum Data {
    Scalar(Value),
    Vector(Vec<Series>),
    Matrix(Vec<Series>),
    String(serde::de::IgnoredAny),
}

#[derive(Deserialize)]
pub(crate) struct Series {
    #[serde(default)]
    metric: BTreeMap<String, String>,
    /// The value of an instant query. A native histogram has none.
    value: Option<Value>,
    #[serde(default)]
    pub(crate) values: Vec<Value>,
}

pub(crate) struct Api {
    client: Client,
    server: Prometheus,
    redactor: Redactor,
}

impl Api {
    pub(crate) fn new(server: &Prometheus, context: &RunContext) -> Result<Self, Error> {
        let redactor = &context.redactor;
        let ca_file = server.ca_file.as_ref().map(|file| context.folder.join(file.expose()));
        let client = sampling_client(squall_http::client(ca_file.as_deref())?)?;
        let mut api = Self { client, server: server.clone(), redactor: redactor.clone() };
        // Basic auth sends the password in Base64, a form that the scenario's redactor does not know.
        let request =
            api.request("query", &[]).build().map_err(|error| Error::failed(error.without_url()))?;
        let credentials = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        api.redactor.hide(credentials.and_then(|text| text.rsplit(' ').next()).unwrap_or_default(), MASK);
        Ok(api)
    }

    fn request(&self, call: &str, parameters: &[(&str, &str)]) -> RequestBuilder {
        let mut url = self.server.endpoint(call);
        let access = &self.server.access;
        url.query_pairs_mut().extend_pairs(parameters);
        let request = self.client.get(url).headers(self.server.headers.0.clone());
        match (&access.token, &access.username) {
            (Some(token), _) => request.bearer_auth(token.expose().trim()),
            (_, Some(user)) => {
                request.basic_auth(user.expose(), access.password.as_ref().map(|it| it.expose()))
            }
            (None, None) => request,
        }
    }

    pub(crate) async fn ask(
        &self,
        call: &str,
        parameters: &[(&str, &str)],
        status: &mut Option<u16>,
    ) -> Result<Data, SampleError> {
        let mut response = self.request(call, parameters).send().await?;
        let code = *status.insert(response.status().as_u16());
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            if body.len() + chunk.len() > MOST_MEBIBYTES << 20 {
                let why =
                    format!("the answer is over {MOST_MEBIBYTES} MiB; narrow the query, or aggregate it");
                return Err(SampleError::Unhealthy(why));
            }
            body.extend_from_slice(&chunk);
        }
        self.read(code, &body).map_err(SampleError::from)
    }

    fn read(&self, status: u16, body: &[u8]) -> Result<Data, Error> {
        let not_prometheus = || "the answer is not a Prometheus result; check `url`".to_owned();
        match (status, serde_json::from_slice::<Answer>(body)) {
            (401 | 403, _) => Err(failed!("status {status}; check `token`, or `username` and `password`")),
            (300..=399, _) => {
                Err(failed!("status {status}; redirects are not followed, so give the final `url`"))
            }
            (_, Ok(Answer { error: Some(error), .. })) => {
                Err(failed!("the query failed: {}", self.shown(&error)))
            }
            (200, Ok(answer)) if answer.status == "success" => serde_json::from_slice(body)
                .map(|Success { data }| data)
                .map_err(|_| not_prometheus())
                .map_err(Error::failed),
            (200, _) => Err(Error::failed(not_prometheus())),
            (404, _) if self.server.access.datasource.is_some() => {
                Err(Error::failed("status 404; check `datasource`, and that `url` is Grafana's"))
            }
            (404, _) => Err(Error::failed("status 404; `url` must end before `/api/v1`")),
            _ => Err(failed!("status {status}")),
        }
    }

    /// A series' name and labels for display, such as `up{job="shop"}`. Empty if it has neither.
    pub(crate) fn labels(&self, series: &Series) -> String {
        let name = series.metric.get("__name__").map_or("", String::as_str);
        let labels = series.metric.iter().filter(|(label, _)| *label != "__name__");
        let labels: Vec<_> = labels.map(|(label, value)| format!("{label}=\"{value}\"")).collect();
        self.shown(&if labels.is_empty() {
            name.to_owned()
        } else {
            format!("{name}{{{}}}", labels.join(", "))
        })
    }

    /// Makes the server's text safe to show. It is redacted before it is cut, because half a secret would not be
    /// recognised.
    fn shown(&self, text: &str) -> String {
        let text = printable(&self.redactor.redact(text));
        match text.char_indices().nth(LONGEST_QUOTE) {
            Some((end, _)) => format!("{}…", &text[..end]),
            None => text,
        }
    }
}

pub(super) struct PrometheusProbe {
    pub(super) api: Api,
    pub(super) check: PrometheusCheck,
}

impl PrometheusProbe {
    pub(super) async fn attempt(&self, status: &mut Option<u16>) -> Result<(), SampleError> {
        let data = self.api.ask("query", &[("query", self.check.query.expose())], status).await?;
        self.examine(data).map_err(SampleError::from)
    }

    fn examine(&self, data: Data) -> Result<(), Error> {
        let all = match data {
            Data::Scalar(value) => {
                vec![Series { metric: BTreeMap::new(), value: Some(value), values: Vec::new() }]
            }
            Data::Vector(all) if all.is_empty() => return Err(Error::failed("the query returned no series")),
            Data::Vector(all) => all,
            Data::Matrix(_) => {
                return Err(Error::failed("the query returned a range; reduce it, as with `max_over_time`"));
            }
            Data::String(_) => return Err(Error::failed("the query returned a string, not a number")),
        };
        let number = |series: &Series| series.value.as_ref()?.1.parse::<f64>().ok();
        let mut failing =
            all.iter().filter(|series| !number(series).is_some_and(|it| self.check.expected.holds(it)));
        let Some(first) = failing.next() else { return Ok(()) };
        let name = Some(self.api.labels(first)).filter(|labels| !labels.is_empty());
        let value = number(first).map_or("not a number".to_owned(), |value| value.to_string());
        let share = match all.len() {
            1 => String::new(),
            all => format!(" ({} of {all} series failed)", failing.count() + 1),
        };
        let name = name.as_deref().unwrap_or("the result");
        Err(failed!("{name} is {value}, expected {}{share}", self.check.expected))
    }
}
