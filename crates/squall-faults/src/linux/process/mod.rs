//! Finds the processes that a selector means.

pub(crate) mod delivery;
mod inside;

use std::io;

use squall_core::Cause;
use squall_core::fault::{Plan, Site};
use squall_core::policy::Need;
use squall_core::{Error, failed};
use squall_os::{Callers, Group, ProcessId, ProcessInfo, ServiceGroups, error_text};

use super::container::Container;
use crate::params::address::Ports;
use crate::params::count::Count;
use crate::params::pids::Pids;
use crate::params::processes::Selector;

impl Targets {
    pub(crate) fn claims(&self) -> Vec<String> {
        self.processes
            .iter()
            .map(|process| format!("process:{}:{}", process.pid, process.start_time))
            .collect()
    }

    pub(crate) fn pids(&self) -> String {
        self.processes.iter().map(|process| process.pid.to_string()).collect::<Vec<_>>().join(" ")
    }

    /// The processes that were chosen, and any that their service has started since.
    pub(crate) fn current(&self) -> io::Result<Vec<ProcessId>> {
        self.group.as_ref().map_or_else(|| Ok(self.processes.clone()), Group::members)
    }
}

impl Selector {
    pub(crate) async fn plan(&self, site: &Site) -> Result<Plan<Targets>, Error> {
        let mut plan = match &self.service {
            Some(_) if site.scope.container.is_some() => {
                let why = "a `service` runs on this machine; remove `in`, or choose by `pid`, `command`, `match` or `port`";
                return Err(Error::failed(why));
            }
            Some(name) => self.plan_service(name, site)?,
            None => self.plan_processes(site, Container::unpaused(site).await?)?,
        };
        plan.claims = plan.target.claims();
        Ok(plan)
    }

    fn plan_service(&self, name: &str, site: &Site) -> Result<Plan<Targets>, Error> {
        let description = self.describe();
        // Ahead of the run, no service has been started.
        let Some(services) = site.resources.services.get::<ServiceGroups>() else {
            return Ok(Plan::new(Targets::default(), description));
        };
        let group = services.get(name);
        let processes =
            group.as_ref().map(Group::members).transpose().map_err(cannot_look)?.unwrap_or_default();
        if processes.is_empty() {
            return Err(
                Error::no_match(format!("{description} is not running")).because(Cause::NoSuchProcess)
            );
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
            return Err(failed!("{} belongs to another user; run Squall as that user", name(forbidden)));
        }
        let mut description =
            if names.len() == 1 { names[0].clone() } else { format!("{} processes", names.len()) };
        if let Some(container) = &container {
            description += &format!(" in {}", container.describe());
        }
        let need = |process: &ProcessInfo| Need::Process { pid: process.id.pid, name: process.name.clone() };
        let confirmation = self.confirmation(&chosen);
        let plan = Plan {
            needs: chosen.iter().filter(|_| container.is_none()).map(need).chain(confirmation).collect(),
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

    /// One wrong digit in a range would take many processes, so taking several needs a `count` or a confirmation.
    fn confirmation(&self, chosen: &[ProcessInfo]) -> Option<Need> {
        let is_named = |process: &&ProcessInfo| self.pids().any(|pids| pids.single() == Some(process.pid));
        let in_ranges = chosen.iter().filter(|process| !is_named(process)).count();
        (self.pid.is_some() && self.count.is_none() && in_ranges > 1).then(|| {
            Need::Confirmation(format!("signal the {in_ranges} processes that a range of PIDs holds"))
        })
    }

    fn choose(&self, site: &Site, container: Option<&Container>) -> Result<Vec<ProcessInfo>, Error> {
        let callers = site.resources.callers.get::<Callers>().cloned().unwrap_or_default();
        let beside = container.map(|container| &container.init);
        let on_port = self.port.as_ref().map(|ports| {
            let is_wanted =
                |port| ports.0.iter().any(|Ports([first, last])| (*first..=*last).contains(&port));
            squall_os::pids_on_ports(is_wanted, beside)
        });
        let on_port = on_port.transpose().map_err(cannot_look)?;
        let fits = |process: &ProcessInfo| {
            self.pids().any(|pids| pids.contains(process.pid))
                || self.command.as_ref().is_some_and(|text| process.name.contains(text.expose()))
                || self.text.as_ref().is_some_and(|text| process.command_line.contains(text.expose()))
                || on_port.as_ref().is_some_and(|pids| pids.contains(&process.id.pid))
        };
        let mut all = squall_os::list_processes(&callers).map_err(cannot_look)?;
        if let Some(container) = container {
            all = inside::only(container, all)?;
        }
        // A range may have gaps, but a PID that is named by itself must be there.
        let named: Vec<i32> = self.pids().filter_map(Pids::single).collect();
        let missing = named.iter().find(|pid| all.iter().all(|process| process.pid != **pid));
        if let Some(pid) = missing.filter(|_| !site.allows_no_effect) {
            return Err(
                Error::no_match(format!("found no match for process {pid}")).because(Cause::NoSuchProcess)
            );
        }
        let is_excluded = |process: &ProcessInfo| {
            self.excluded().any(|text| process.name.contains(text) || process.command_line.contains(text))
        };
        let matches = all.into_iter().filter(|process| fits(process) && !is_excluded(process));
        let (spared, mut chosen): (Vec<_>, Vec<_>) = matches.partition(|process| process.spared.is_some());
        if let Some(process) = spared.iter().find(|process| named.contains(&process.pid)) {
            return Err(Error::refused(format!(
                "{} is {}, and is never a target",
                name(process),
                process.spared.unwrap_or_default()
            )));
        }
        tracing::debug!(
            matches = chosen.len(),
            spared = spared.len(),
            "matched processes against a selector"
        );
        let most = self.count.unwrap_or(if self.pid.is_some() { Count::ALL } else { Count::ONE });
        // A person who has named PIDs has thereby said which of several is meant.
        if container.is_none()
            && chosen.len() > most.0
            && chosen.iter().any(|process| site.allowed_pids.contains(&process.id.pid))
        {
            chosen.retain(|process| site.allowed_pids.contains(&process.id.pid));
        }
        match chosen.len() {
            0 => Err(Error::no_match(format!("found no match for {}", self.describe()))
                .because(Cause::NoSuchProcess)),
            found if found > most.0 => Err(most.exceeded(&self.describe(), chosen.iter().map(name))),
            _ => Ok(chosen),
        }
    }
}

/// A process's name in messages. It leaves out the arguments, which may hold secrets.
fn name(process: &ProcessInfo) -> String {
    format!("process {} ({})", process.pid, process.name)
}

fn cannot_look(error: io::Error) -> Error {
    failed!("cannot list processes: {}", error_text(&error))
}

pub(crate) fn cannot_signal(targets: &Targets, error: &io::Error) -> Error {
    failed!("cannot signal {}: {}", targets.description, error_text(error))
}

/// The processes that were chosen.
#[derive(Default)]
pub(crate) struct Targets {
    pub(crate) processes: Vec<ProcessId>,
    /// The process group, if the target is a service, whose processes may change.
    pub(crate) group: Option<Group>,
    pub(crate) container: Option<Container>,
    /// The targets in words, such as `process 4242 (nginx)`.
    pub(crate) description: String,
}
