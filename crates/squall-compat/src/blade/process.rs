//! ChaosBlade's faults that signal processes.

use super::Refusal;
use super::actions::Draft;

/// The signals that are meant to end a process, by number and name.
const ENDING: [&str; 12] = ["2", "3", "6", "9", "11", "15", "INT", "QUIT", "ABRT", "KILL", "SEGV", "TERM"];
const STOP: [&str; 2] = ["19", "STOP"];

/// Translates the flags that choose processes.
pub(super) fn select(draft: &mut Draft) -> Result<(), Refusal> {
    let choices = [("process", "match"), ("process-cmd", "command"), ("local-port", "port"), ("pid", "pid")];
    // All are taken, and the first that is given counts.
    let given = choices.map(|(theirs, ours)| Some((ours, draft.given.take(theirs)?)));
    let first = given.into_iter().flatten().next();
    let (ours, value) = first.ok_or_else(|| Refusal::missing("process|process-cmd|local-port|pid"))?;
    draft.put(ours, value);
    draft.given.flags.retain(|(name, value)| (name.as_str(), value.as_str()) != ("count", "all"));
    match draft.given.number("count")?.filter(|count| *count > 0) {
        Some(count) => _ = draft.put("count", count),
        None if ours != "pid" => _ = draft.put("count", "all"),
        None => {}
    }
    if let Some(excluded) = draft.given.list("exclude-process") {
        draft.put("exclude", excluded.join(","));
    }
    draft.switch("ignore-not-found", "allow-no-effect").map(drop)
}

pub(super) fn kill(draft: &mut Draft) -> Result<(), Refusal> {
    select(draft)?;
    let Some(signal) = draft.given.take("signal") else { return Ok(()) };
    let upper = signal.trim().to_uppercase();
    match upper.trim_start_matches("SIG") {
        name if ENDING.contains(&name) => _ = draft.put("signal", signal),
        // A pause has an undo, so the process is not left stopped.
        name if STOP.contains(&name) => draft.other_kind = Some("process.pause"),
        // SIGKILL follows the signal of `process.kill`, which is not what someone who asks for a reload means.
        _ => draft.put("signal", signal).other_kind = Some("process.signal"),
    }
    Ok(())
}
