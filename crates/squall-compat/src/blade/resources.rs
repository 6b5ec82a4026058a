//! ChaosBlade's actions on CPU, memory, disks and the number of processes.

use super::actions::Draft;
use super::{Code, Refusal};

/// The blocks in the file that ChaosBlade's `disk burn` writes.
const BLOCKS_IN_A_BURN: u64 = 100;
/// The largest file that `disk.burn` takes, in megabytes.
const LARGEST_BURN: u64 = 16 << 10;

pub(super) fn cpu(draft: &mut Draft) -> Result<(), Refusal> {
    let percent = draft.given.number("cpu-percent")?.unwrap_or(100);
    let count = draft.given.number("cpu-count")?.filter(|count| *count > 0);
    let count = count.map(|count| draft.machine.map_or(count, |machine| count.min(machine.cpus())));
    match (draft.given.take("cpu-list"), count) {
        (Some(list), _) => draft.put("cpus", list).put("up-to", percent),
        // The percentage is of the counted cores, whereas `upTo` would be a share of all of them.
        (None, Some(count)) => draft.put("workers", count).put("percent", percent),
        (None, None) => draft.put("up-to", percent),
    };
    if let Some(seconds) = draft.given.number("climb-time")?.filter(|seconds| *seconds > 0) {
        draft.put("ramp-from", 0).put("ramp-over", format!("{seconds}s"));
    }
    Ok(())
}

pub(super) fn memory(draft: &mut Draft) -> Result<(), Refusal> {
    if draft.given.switch("avoid-being-killed")? {
        let message = "`--avoid-being-killed` is unsafe: when memory runs out, the kernel would kill other processes \
                       in place of the hog, and no undo brings them back; leave it out";
        return Err(Refusal { code: Code::Unsupported, message: message.to_owned() });
    }
    match (draft.given.number("mem-percent")?, draft.given.number("reserve")?) {
        (None, Some(reserve)) => draft.put("reserve", format!("{reserve}MB")),
        (percent, _) => draft.put("up-to", percent.unwrap_or(100)),
    };
    match draft.given.take("mode").as_deref() {
        None | Some("ram") => {}
        Some("cache") => _ = draft.put("mode", "cache"),
        Some(other) => return Err(Refusal::malformed("mode", other, "`ram` or `cache`")),
    }
    let rate = draft.given.number("rate")?.filter(|rate| *rate > 0).unwrap_or(100);
    draft.switch("include-buffer-cache", "include-cache")?.put("rate", format!("{rate}MB/s"));
    Ok(())
}

pub(super) fn fill(draft: &mut Draft) -> Result<(), Refusal> {
    // The file is always held open.
    draft.given.switch("retain-handle")?;
    put_path(draft);
    match (draft.given.number("percent")?, draft.given.number("reserve")?, draft.given.number("size")?) {
        (Some(percent), ..) => draft.put("up-to", percent),
        (_, Some(reserve), _) => draft.put("reserve", format!("{reserve}MB")),
        (.., Some(size)) => draft.put("size", format!("{size}MB")),
        _ => return Err(Refusal::missing("size|percent|reserve")),
    };
    Ok(())
}

pub(super) fn burn(draft: &mut Draft) -> Result<(), Refusal> {
    draft.switch("read", "read")?.switch("write", "write")?;
    if !draft.native.iter().any(|flag| flag == "--read" || flag == "--write") {
        return Err(Refusal::missing("read|write"));
    }
    put_path(draft);
    if let Some(block) = draft.given.number("size")? {
        let file = (u64::from(block) * BLOCKS_IN_A_BURN).min(LARGEST_BURN);
        draft.put("block-size", format!("{block}MB")).put("size", format!("{file}MB"));
    }
    Ok(())
}

pub(super) fn processes(draft: &mut Draft) -> Result<(), Refusal> {
    if let Some(count) = draft.given.number("count")?.filter(|count| *count > 0) {
        draft.put("count", count);
    }
    draft.copy("user", "user");
    Ok(())
}

fn put_path(draft: &mut Draft) {
    let path = draft.given.take("path").unwrap_or_else(|| "/".to_owned());
    draft.put("path", path);
}
