//! What the `process.*` kinds share: choosing processes.

mod inside;
pub(crate) mod kill;
pub(crate) mod pause;

use std::io;

use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::Error;
use squall_core::diagnostic::Problem;
use squall_core::fault::{Declaration, Plan, Site};
use squall_core::policy::Need;
use squall_core::secrets::Text;
use squall_core::words::quote;
use squall_os::{Callers, Group, ProcessId, ServiceGroups, Surveyed, error_text};

use crate::count::Count;
use crate::linux::container::Container;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Selector {
    /// The process with this PID. Give one of `pid`, `command`, `match` and `port`, or in a file `service`.
    pid: Option<u32>,
    /// Processes with this text in their name.
    command: Option<Text>,
    /// Processes with this text anywhere in their command line.
    #[serde(rename = "match")]
    text: Option<Text>,
    /// Processes that listen on this TCP or UDP port.
    port: Option<u16>,
    /// One of the scenario's `services`, with all its processes.
    #[schemars(extend("x-file-only" = true))]
    service: Option<String>,
    /// How many may match, or `all` (up to 256). More is an error. Default: 1.
    count: Option<Count>,
}

/// The processes that were chosen.
#[derive(Default)]
pub(crate) struct Targets {
    processes: Vec<ProcessId>,
    /// For a service, whose processes may change.
    group: Option<Group>,
    container: Option<Container>,
    /// Such as `process 4242 (nginx)`.
    description: String,
}

impl Targets {
    fn claims(&self) -> Vec<String> {
        self.processes
            .iter()
            .map(|process| format!("process:{}:{}", process.pid, process.start_time))
            .collect()
    }

    fn pids(&self) -> String {
        self.processes.iter().map(|process| process.pid.to_string()).collect::<Vec<_>>().join(" ")
    }

    /// Those that were chosen, and those that their service has started since.
    fn current(&self) -> io::Result<Vec<ProcessId>> {
        self.group.as_ref().map_or_else(|| Ok(self.processes.clone()), Group::members)
    }
}

impl Selector {
    fn check(&self) -> Vec<Problem> {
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

    fn describe(&self) -> String {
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

    fn declare(&self, verb: &str) -> Declaration {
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

    async fn plan(&self, site: &Site) -> Result<Plan<Targets>, Error> {
        let mut plan = match &self.service {
            Some(_) if site.scope.container.is_some() => {
                let why = "a `service` runs on this machine; remove `in`, or choose by `pid`, `command`, `match` or `port`";
                return Err(Error::failed(why.to_owned()));
            }
            Some(name) => self.plan_service(name, site)?,
            None => self.plan_processes(site, Container::awake(site).await?)?,
        };
        plan.claims = plan.target.claims();
        Ok(plan)
    }

    fn plan_service(&self, name: &str, site: &Site) -> Result<Plan<Targets>, Error> {
        let description = self.describe();
        // Ahead of the run, no service has been started.
        let Some(services) = site.resources.get::<ServiceGroups>() else {
            return Ok(Plan::new(Targets::default(), description));
        };
        let group = services.get(name);
        let processes =
            group.as_ref().map(Group::members).transpose().map_err(cannot_look)?.unwrap_or_default();
        if processes.is_empty() {
            return Err(Error::no_match(format!("{description} is not running")));
        }
        Ok(Plan::new(
            Targets { processes, group, container: None, description: description.clone() },
            description,
        ))
    }

    fn plan_processes(&self, site: &Site, container: Option<Container>) -> Result<Plan<Targets>, Error> {
        let chosen = self.choose(site, container.as_ref())?;
        let names: Vec<String> = chosen.iter().map(name).collect();
        if let Some(forbidden) = chosen.iter().find(|process| !process.id.may_be_signalled()) {
            return Err(Error::failed(format!(
                "{} belongs to another user; run Squall as that user",
                name(forbidden)
            )));
        }
        let mut description =
            if names.len() == 1 { names[0].clone() } else { format!("{} processes", names.len()) };
        if let Some(container) = &container {
            description += &format!(" in {}", container.describe());
        }
        let need = |process: &Surveyed| Need::Process { pid: process.id.pid, name: process.name.clone() };
        let plan = Plan {
            needs: chosen.iter().filter(|_| container.is_none()).map(need).collect(),
            target: Targets {
                processes: chosen.into_iter().map(|process| process.id).collect(),
                group: None,
                container: container.clone(),
                description,
            },
            targets: names,
            claims: Vec::new(),
        };
        Ok(Container::around(container.as_ref(), plan))
    }

    fn choose(&self, site: &Site, container: Option<&Container>) -> Result<Vec<Surveyed>, Error> {
        let callers = site.resources.get::<Callers>().cloned().unwrap_or_default();
        let beside = container.map(|container| &container.init);
        let on_port =
            self.port.map(|port| squall_os::pids_on_port(port, beside)).transpose().map_err(cannot_look)?;
        let fits = |process: &Surveyed| {
            self.pid == Some(process.pid as u32)
                || self.command.as_ref().is_some_and(|text| process.name.contains(text.expose()))
                || self.text.as_ref().is_some_and(|text| process.command_line.contains(text.expose()))
                || on_port.as_ref().is_some_and(|pids| pids.contains(&process.id.pid))
        };
        let mut all = squall_os::survey(&callers).map_err(cannot_look)?;
        if let Some(container) = container {
            all = inside::only(container, all).map_err(Error::failed)?;
        }
        let matches = all.into_iter().filter(fits);
        let (spared, mut chosen): (Vec<_>, Vec<_>) = matches.partition(|process| process.spared.is_some());
        if let Some(process) = spared.first().filter(|_| self.pid.is_some()) {
            return Err(Error::refused(format!(
                "{} is {}, and is never a target",
                name(process),
                process.spared.unwrap_or_default()
            )));
        }
        let most = self.count.unwrap_or(Count::ONE);
        // A person who has named PIDs has thereby said which of several is meant.
        if container.is_none()
            && chosen.len() > most.0
            && chosen.iter().any(|process| site.allowed_pids.contains(&process.id.pid))
        {
            chosen.retain(|process| site.allowed_pids.contains(&process.id.pid));
        }
        match chosen.len() {
            0 => Err(Error::no_match(format!("found no match for {}", self.describe()))),
            found if found > most.0 => Err(most.exceeded(&self.describe(), chosen.iter().map(name))),
            _ => Ok(chosen),
        }
    }
}

/// Without its arguments, which may hold secrets.
fn name(process: &Surveyed) -> String {
    format!("process {} ({})", process.pid, process.name)
}

fn cannot_look(error: io::Error) -> Error {
    Error::failed(format!("cannot list processes: {}", error_text(&error)))
}

fn cannot_signal(targets: &Targets, error: &io::Error) -> Error {
    Error::failed(format!("cannot signal {}: {}", targets.description, error_text(error)))
}
