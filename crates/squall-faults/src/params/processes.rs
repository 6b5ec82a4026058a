//! The parameters that choose processes.

use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::diagnostic::Problem;
use squall_core::document::OneOrMany;
use squall_core::fault::Declaration;
use squall_core::policy::Need;
use squall_core::secrets::Text;
use squall_core::words::quote;

use super::address::Ports;
use super::count::Count;
use super::pids::Pids;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Selector {
    /// Choose the processes with these PIDs, such as `4242` or `4200-4210`. Give exactly one of `pid`, `command`, `match`, `port` and, in a scenario file, `service`.
    #[schemars(extend("x-usually-one" = true))]
    pub(crate) pid: Option<OneOrMany<Pids>>,
    /// Choose the processes that have this text in their name.
    pub(crate) command: Option<Text>,
    /// Choose the processes that have this text anywhere in their command line.
    #[serde(rename = "match")]
    pub(crate) text: Option<Text>,
    /// Choose the processes that listen on these TCP or UDP ports, such as `80` or `8000-8100`.
    #[schemars(extend("x-usually-one" = true))]
    pub(crate) port: Option<OneOrMany<Ports>>,
    /// Choose all the processes of the scenario's service with this name.
    #[schemars(extend("x-file-only" = true))]
    pub(crate) service: Option<String>,
    /// Leave out the processes that have one of these texts in their name or command line.
    pub(crate) exclude: Option<OneOrMany<Text>>,
    /// The largest number of targets that may match, or `all` (up to 256). If more match, the fault fails. Default: 1, or `all` with `pid`, where a range that holds several processes then needs `--yes`.
    pub(crate) count: Option<Count>,
}

fn listed<T: ToString>(items: &OneOrMany<T>) -> String {
    items.0.iter().map(T::to_string).collect::<Vec<_>>().join(", ")
}

impl Selector {
    pub(crate) fn pids(&self) -> impl Iterator<Item = &Pids> {
        self.pid.iter().flat_map(|pids| &pids.0)
    }

    pub(crate) fn excluded(&self) -> impl Iterator<Item = &str> {
        self.exclude.iter().flat_map(|texts| &texts.0).map(Text::expose)
    }

    pub(crate) fn check(&self) -> Vec<Problem> {
        let given = [
            self.pid.is_some(),
            self.command.is_some(),
            self.text.is_some(),
            self.port.is_some(),
            self.service.is_some(),
        ];
        let help = "give one of `pid`, `command`, `match`, `port` and `service`";
        let is_blank =
            |text: &Option<Text>| text.as_ref().is_some_and(|text| text.expose().trim().is_empty());
        let blank =
            |key| Problem::new(key, "an empty selector would match every process", "name the process");
        let problem = match given.iter().filter(|is_given| **is_given).count() {
            0 => Problem::new("pid", "no process is chosen", help),
            2.. => Problem::new("pid", "the process is chosen in several ways", help),
            _ if is_blank(&self.command) => blank("command"),
            _ if is_blank(&self.text) => blank("match"),
            _ if self.pid.as_ref().is_some_and(|pids| pids.0.is_empty()) => {
                Problem::new("pid", "no process is chosen", "list at least one PID")
            }
            _ if self.port.as_ref().is_some_and(|ports| ports.0.is_empty()) => {
                Problem::new("port", "no process is chosen", "list at least one port")
            }
            _ if self.excluded().any(|text| text.trim().is_empty()) => {
                Problem::new("exclude", "an empty text would leave out every process", "remove it")
            }
            _ if self.exclude.is_some() && self.service.is_some() => {
                Problem::new("exclude", "a `service` is chosen whole", "choose by `command` or `match`")
            }
            _ => return Vec::new(),
        };
        vec![problem]
    }

    pub(crate) fn describe(&self) -> String {
        let text = |key: &str, text: &Option<Text>| {
            text.as_ref().map(|text| format!("the process with {} in its {key}", quote(text.written())))
        };
        (self.pid.as_ref().map(|pids| format!("process {}", listed(pids))))
            .or_else(|| text("name", &self.command))
            .or_else(|| text("command line", &self.text))
            .or_else(|| self.port.as_ref().map(|ports| format!("the process on port {}", listed(ports))))
            .or_else(|| self.service.as_deref().map(|name| format!("service {}", quote(name))))
            .unwrap_or_default()
    }

    pub(crate) fn declare(&self, verb: &str) -> Declaration {
        Declaration {
            summary: format!("{verb} {}", self.describe()),
            intensity: 100.0,
            needs_on_host: match (&self.service, &self.pid) {
                (Some(_), _) => Vec::new(),
                (None, Some(_)) => self.pids().map(|pids| Need::SomeProcess(pids.single())).collect(),
                (None, None) => vec![Need::SomeProcess(None)],
            },
            service: self.service.clone(),
            ..Declaration::default()
        }
    }
}
