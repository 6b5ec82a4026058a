//! The parameters that choose processes.

use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::diagnostic::Problem;
use squall_core::fault::Declaration;
use squall_core::policy::Need;
use squall_core::secrets::Text;
use squall_core::words::quote;

use super::count::Count;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Selector {
    /// Choose the process with this PID. Give exactly one of `pid`, `command`, `match`, `port` and, in a scenario file, `service`.
    pub(crate) pid: Option<u32>,
    /// Choose the processes that have this text in their name.
    pub(crate) command: Option<Text>,
    /// Choose the processes that have this text anywhere in their command line.
    #[serde(rename = "match")]
    pub(crate) text: Option<Text>,
    /// Choose the processes that listen on this TCP or UDP port.
    pub(crate) port: Option<u16>,
    /// Choose all the processes of the scenario's service with this name.
    #[schemars(extend("x-file-only" = true))]
    pub(crate) service: Option<String>,
    /// The largest number of targets that may match, or `all` (up to 256). If more match, the fault fails. Default: 1.
    pub(crate) count: Option<Count>,
}

impl Selector {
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
            _ if self.pid.is_some_and(|pid| pid == 0 || i32::try_from(pid).is_err()) => {
                Problem::new("pid", "this is not a PID", "a PID is 1 or more")
            }
            _ if self.port == Some(0) => {
                Problem::new("port", "nothing listens on port 0", "write a port from 1 to 65535")
            }
            _ => return Vec::new(),
        };
        vec![problem]
    }

    pub(crate) fn describe(&self) -> String {
        let text = |key: &str, text: &Option<Text>| {
            text.as_ref().map(|text| format!("the process with {} in its {key}", quote(text.written())))
        };
        (self.pid.map(|pid| format!("process {pid}")))
            .or_else(|| text("name", &self.command))
            .or_else(|| text("command line", &self.text))
            .or_else(|| self.port.map(|port| format!("the process on port {port}")))
            .or_else(|| self.service.as_deref().map(|name| format!("service {}", quote(name))))
            .unwrap_or_default()
    }

    pub(crate) fn declare(&self, verb: &str) -> Declaration {
        Declaration {
            summary: format!("{verb} {}", self.describe()),
            intensity: 100.0,
            needs_on_host: self
                .service
                .is_none()
                .then(|| Need::SomeProcess(self.pid.map(|pid| pid as i32)))
                .into_iter()
                .collect(),
            service: self.service.clone(),
            ..Declaration::default()
        }
    }
}
