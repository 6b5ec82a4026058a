//! ChaosBlade's packet faults.

use super::Refusal;
use super::actions::Draft;
use super::places::DELIVERY_FLAGS;
use super::record::Spelling;

/// The actions that ChaosBlade carries out with `tc`. An interface has only one of them at a time.
const TC_ACTIONS: [&str; 5] = ["delay", "loss", "duplicate", "corrupt", "reorder"];
/// Their flags that say what happens to which packets. Any other flag says where.
const TC_FLAGS: [&str; 13] = [
    "correlation",
    "destination-ip",
    "exclude-ip",
    "exclude-port",
    "force",
    "gap",
    "ignore-peer-port",
    "local-port",
    "offset",
    "percent",
    "protocol",
    "remote-port",
    "time",
];

/// An interface of a machine, a container or some pods, as a command line names it.
#[derive(PartialEq)]
pub(super) struct Link {
    scope: Vec<String>,
    flags: Vec<(String, String)>,
}

impl Link {
    /// The interface that a command shapes. `None` for any other action.
    pub(super) fn of(spelling: &Spelling) -> Option<Self> {
        let (action, scope) = spelling.words.split_last()?;
        let mut flags = spelling.flags.clone();
        let is_of_the_place = |name: &str| !TC_FLAGS.contains(&name) && !DELIVERY_FLAGS.contains(&name);
        flags.retain(|(name, _)| is_of_the_place(name) && name != "waiting-time");
        flags.sort();
        (scope.last()?.ends_with("network") && TC_ACTIONS.contains(&action.as_str()))
            .then(|| Self { scope: scope.to_vec(), flags })
    }

    /// The interface whose earlier faults a command replaces, if it has `--force`.
    pub(super) fn forced_by(spelling: &Spelling) -> Option<Self> {
        let (_, force) = spelling.flags.iter().rfind(|(name, _)| name == "force")?;
        Self::of(spelling).filter(|_| ["true", "1"].contains(&force.as_str()))
    }
}

/// Copies a list without its empty entries, and returns whether it had any other.
fn list(draft: &mut Draft, theirs: &str, ours: &str) -> bool {
    let text = draft.given.take(theirs).unwrap_or_default();
    // iptables writes a range of ports with a colon.
    let text = if theirs.ends_with("port") { text.replace(':', "-") } else { text };
    let entries: Vec<&str> = text.split(',').map(str::trim).filter(|entry| !entry.is_empty()).collect();
    // A list of nothing but commas is left for the kind to refuse, since to drop it would widen the fault.
    let list = if entries.is_empty() { text.clone() } else { entries.join(",") };
    if !list.is_empty() {
        draft.put(ours, &list);
    }
    !list.is_empty()
}

/// The flags of every action that shapes outgoing traffic.
fn outgoing(draft: &mut Draft) -> Result<(), Refusal> {
    // No port is spared here unless it is named.
    draft.given.switch("ignore-peer-port")?;
    // It changes no parameter. `Link::forced_by` says which faults it ends.
    draft.given.switch("force")?;
    draft.need("interface", "interface")?.put("direction", "out").copy("protocol", "protocol");
    // Each list of ports becomes `tc` filters of its own, so a packet need match only one of them.
    if list(draft, "local-port", "source-ports") & list(draft, "remote-port", "destination-ports") {
        draft.native.push("--either-port".to_owned());
    }
    for (theirs, ours) in
        [("destination-ip", "peers"), ("exclude-port", "exclude"), ("exclude-ip", "exclude")]
    {
        list(draft, theirs, ours);
    }
    Ok(())
}

pub(super) fn delay(draft: &mut Draft) -> Result<(), Refusal> {
    let time = u64::from(draft.given.number("time")?.ok_or_else(|| Refusal::missing("time"))?);
    // Their offset goes both ways, and our jitter only adds.
    let offset = u64::from(draft.given.number("offset")?.unwrap_or(0));
    let least = time.saturating_sub(offset);
    draft.put("delay", format!("{least}ms"));
    if offset > 0 {
        draft.put("jitter", format!("{}ms", time + offset - least));
    }
    outgoing(draft)
}

pub(super) fn share(draft: &mut Draft) -> Result<(), Refusal> {
    outgoing(draft.need("percent", "percent")?)
}

pub(super) fn reorder(draft: &mut Draft) -> Result<(), Refusal> {
    let time = draft.given.number("time")?.unwrap_or(10);
    // To `tc`, a gap of 0 is the same as none.
    if let Some(gap) = draft.given.number("gap")?.filter(|gap| *gap > 0) {
        draft.put("gap", gap);
    }
    share(draft.copy("correlation", "correlation").put("delay", format!("{time}ms")))
}

/// ChaosBlade adds the same iptables rule for TCP and for UDP, to the chain of either direction or to both.
pub(super) fn drop(draft: &mut Draft) -> Result<(), Refusal> {
    let traffic = draft.given.take("network-traffic");
    if let Some(other) = traffic.as_deref().filter(|traffic| !["in", "out"].contains(traffic)) {
        return Err(Refusal::malformed("network-traffic", other, "`in` or `out`"));
    }
    let before = draft.native.len();
    for (theirs, ours) in [
        ("source-ip", "sources"),
        ("destination-ip", "destinations"),
        ("source-port", "source-ports"),
        ("destination-port", "destination-ports"),
    ] {
        list(draft, theirs, ours);
    }
    if draft.copy("string-pattern", "contains").native.len() == before {
        return Err(Refusal::missing("source-ip|destination-ip|source-port|destination-port|string-pattern"));
    }
    draft.put("protocol", "tcp,udp").put("direction", traffic.as_deref().unwrap_or("both"));
    Ok(())
}

pub(super) fn occupy(draft: &mut Draft) -> Result<(), Refusal> {
    if draft.need("port", "port")?.given.switch("force")? {
        draft.native.push("--force".to_owned());
    }
    Ok(())
}
