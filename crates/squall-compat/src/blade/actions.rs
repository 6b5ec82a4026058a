//! Each of ChaosBlade's actions on a machine, as the flags of one of our kinds.

use super::words::Words;
use super::{Machine, Refusal, file, network, process};

const MB: f64 = (1 << 20) as f64;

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

pub(super) static ACTIONS: [Action; 20] = [
    action("cpu", &["fullload", "fl", "load"], "cpu.hog", cpu),
    action("mem", &["load"], "memory.hog", memory),
    action("disk", &["fill"], "disk.fill", fill),
    action("disk", &["burn"], "disk.burn", burn),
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
    action("network", &["occupy"], "port.occupy", |draft| draft.need("port", "port").map(drop)),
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

    /// The share of `total` bytes that leaves `megabytes` free.
    fn put_reserve(&mut self, megabytes: u32, total: Option<u64>) -> Result<(), Refusal> {
        let unknown =
            || Refusal::unsupported("`--reserve` of a size that is not known here", "give a percentage");
        let share = 100.0 - f64::from(megabytes) * MB * 100.0 / total.ok_or_else(unknown)? as f64;
        if share <= 0.0 {
            return Err(Refusal::malformed("reserve", &megabytes.to_string(), "less than there is"));
        }
        self.put("up-to", (share * 1e4).floor() / 1e4);
        Ok(())
    }
}

fn cpu(draft: &mut Draft) -> Result<(), Refusal> {
    let percent = draft.given.number("cpu-percent")?.unwrap_or(100);
    let count = draft.given.number("cpu-count")?.filter(|count| *count > 0);
    let count = count.map(|count| draft.machine.map_or(count, |machine| count.min(machine.cpus())));
    match (draft.given.take("cpu-list"), count) {
        (Some(list), _) => draft.put("cpus", list).put("up-to", percent),
        // A few cores flat out never bring the total to 100%.
        (None, Some(count)) if percent == 100 => draft.put("workers", count).put("percent", percent),
        (None, Some(count)) => draft.put("workers", count).put("up-to", percent),
        (None, None) => draft.put("up-to", percent),
    };
    if let Some(seconds) = draft.given.number("climb-time")?.filter(|seconds| *seconds > 0) {
        draft.put("ramp-from", 0).put("ramp-over", format!("{seconds}s"));
    }
    Ok(())
}

fn memory(draft: &mut Draft) -> Result<(), Refusal> {
    draft.given.only("mode", "ram")?;
    match (draft.given.number("mem-percent")?, draft.given.number("reserve")?) {
        (None, Some(reserve)) => draft.put_reserve(reserve, draft.machine.and_then(Machine::memory))?,
        (percent, _) => _ = draft.put("up-to", percent.unwrap_or(100)),
    }
    let rate = draft.given.number("rate")?.filter(|rate| *rate > 0).unwrap_or(100);
    draft.put("rate", format!("{rate}MB/s"));
    Ok(())
}

fn fill(draft: &mut Draft) -> Result<(), Refusal> {
    let path = draft.given.take("path").unwrap_or_else(|| "/".to_owned());
    // The file is always held open.
    draft.given.switch("retain-handle")?;
    draft.put("path", &path);
    match (draft.given.number("percent")?, draft.given.number("reserve")?, draft.given.number("size")?) {
        (Some(percent), ..) => _ = draft.put("up-to", percent),
        (_, Some(reserve), _) => {
            draft.put_reserve(reserve, draft.machine.and_then(|machine| machine.disk(&path)))?
        }
        (.., Some(size)) => _ = draft.put("size", format!("{size}MB")),
        _ => return Err(Refusal::missing("size|percent|reserve")),
    }
    Ok(())
}

fn burn(draft: &mut Draft) -> Result<(), Refusal> {
    if !draft
        .switch("read", "read")?
        .switch("write", "write")?
        .native
        .iter()
        .any(|flag| flag == "--read" || flag == "--write")
    {
        return Err(Refusal::missing("read|write"));
    }
    let path = draft.given.take("path").unwrap_or_else(|| "/".to_owned());
    draft.put("path", path);
    Ok(())
}
