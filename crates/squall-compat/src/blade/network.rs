//! ChaosBlade's packet faults.

use super::Refusal;
use super::actions::Draft;

/// The flags of every action that shapes outgoing traffic.
fn outgoing(draft: &mut Draft) -> Result<(), Refusal> {
    // No port is spared here unless it is named.
    draft.given.switch("ignore-peer-port")?;
    draft.need("interface", "interface")?.put("direction", "out");
    draft.copy("local-port", "ports").copy("remote-port", "ports").copy("destination-ip", "peers");
    draft.copy("exclude-port", "exclude").copy("exclude-ip", "exclude");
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
    draft.given.only("correlation", "0")?;
    let time = draft.given.number("time")?.unwrap_or(10);
    share(draft.put("delay", format!("{time}ms")))
}

pub(super) fn drop(draft: &mut Draft) -> Result<(), Refusal> {
    let traffic = draft.given.take("network-traffic");
    if let Some(other) = traffic.as_deref().filter(|traffic| !["in", "out"].contains(traffic)) {
        return Err(Refusal::malformed("network-traffic", other, "`in` or `out`"));
    }
    let far_end =
        match (draft.given.take("source-ip"), draft.given.take("destination-ip"), traffic.as_deref()) {
            (None, None, _) => None,
            (Some(source), None, None | Some("in")) => Some((source, "in")),
            (None, Some(destination), None | Some("out")) => Some((destination, "out")),
            _ => {
                let help = "give `--source-ip` for what comes in, or `--destination-ip` for what goes out";
                return Err(Refusal::unsupported("a filter on this machine's own address", help));
            }
        };
    if draft.given.has("source-port") && draft.given.has("destination-port") {
        return Err(Refusal::unsupported("`--source-port` with `--destination-port`", "give one of them"));
    }
    let before = draft.native.len();
    draft.copy("source-port", "ports").copy("destination-port", "ports");
    match far_end {
        Some((peers, direction)) => draft.put("peers", peers).put("direction", direction),
        None if draft.native.len() == before && !draft.given.has("string-pattern") => {
            return Err(Refusal::missing("source-ip|destination-ip|source-port|destination-port"));
        }
        None => draft.put("direction", traffic.as_deref().unwrap_or("both")),
    };
    Ok(())
}
