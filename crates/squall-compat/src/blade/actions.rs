//! Each of ChaosBlade's actions on a machine, as the flags of one of our kinds.

use super::words::Words;
use super::{Machine, Refusal, file, network, process, resources, script};

/// A translation in progress, with the Squall flags that it has produced so far.
pub(super) struct Draft<'a> {
    pub(super) given: &'a mut Words,
    pub(super) native: Vec<String>,
    /// The machine that the fault acts on, or `None` in a container, whose limits are not known here.
    pub(super) machine: Option<&'a dyn Machine>,
    /// The kind that the flags call for, if it is not the action's usual one.
    pub(super) other_kind: Option<&'static str>,
    /// The environment variables that the Squall command needs.
    pub(super) env: Vec<(&'static str, String)>,
}

type Translate = fn(&mut Draft) -> Result<(), Refusal>;

pub(super) struct Action {
    pub(super) target: &'static str,
    /// The action's own name, then its aliases.
    pub(super) names: &'static [&'static str],
    pub(super) kind: &'static str,
    pub(super) translate: Translate,
}

const fn action(
    target: &'static str,
    names: &'static [&'static str],
    kind: &'static str,
    translate: Translate,
) -> Action {
    Action { target, names, kind, translate }
}

pub(super) static ACTIONS: [Action; 24] = [
    action("cpu", &["fullload", "fl", "load"], "cpu.hog", resources::cpu),
    action("mem", &["load"], "memory.hog", resources::memory),
    action("disk", &["fill"], "disk.fill", resources::fill),
    action("disk", &["burn"], "disk.burn", resources::burn),
    action("process", &["load", "l"], "process.hog", resources::processes),
    action("script", &["delay"], "script.delay", script::delay),
    action("script", &["exit"], "script.exit", script::exit),
    action("systemd", &["stop", "s"], "systemd.stop", |draft| draft.need("service", "unit").map(drop)),
    action("network", &["delay"], "net.delay", network::delay),
    action("network", &["loss"], "net.loss", network::share),
    action("network", &["duplicate"], "net.duplicate", network::share),
    action("network", &["corrupt"], "net.corrupt", network::share),
    action("network", &["reorder"], "net.reorder", network::reorder),
    action("network", &["drop"], "net.partition", network::drop),
    action("network", &["dns"], "dns.override", |draft| {
        draft.need("domain", "domains")?.need("ip", "address").map(drop)
    }),
    action("network", &["dns_down"], "dns.block", |draft| Ok(_ = draft.copy("allow_domain", "except"))),
    action("network", &["occupy"], "port.occupy", network::occupy),
    action("process", &["kill", "k"], "process.kill", process::kill),
    action("process", &["stop", "f"], "process.pause", process::select),
    action("file", &["add"], "file.add", file::add),
    action("file", &["append"], "file.append", file::append),
    action("file", &["chmod"], "file.chmod", file::chmod),
    action("file", &["delete"], "file.delete", file::delete),
    action("file", &["move"], "file.move", file::relocate),
];

impl Draft<'_> {
    pub(super) fn put(&mut self, ours: &str, value: impl std::fmt::Display) -> &mut Self {
        self.native.push(format!("--{ours}={value}"));
        self
    }

    pub(super) fn copy(&mut self, theirs: &str, ours: &str) -> &mut Self {
        match self.given.take(theirs) {
            Some(value) => self.put(ours, value),
            None => self,
        }
    }

    pub(super) fn need(&mut self, theirs: &str, ours: &str) -> Result<&mut Self, Refusal> {
        let value = self.given.needed(theirs)?;
        Ok(self.put(ours, value))
    }

    pub(super) fn switch(&mut self, theirs: &str, ours: &str) -> Result<&mut Self, Refusal> {
        let is_on = self.given.switch(theirs)?;
        self.native.extend(is_on.then(|| format!("--{ours}")));
        Ok(self)
    }
}
