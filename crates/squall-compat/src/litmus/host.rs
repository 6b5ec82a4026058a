//! litmus-lite's hogs and its disk fill are ours, but it reads their numbers more loosely.

use squall_core::document::Node;

pub(super) fn translate(fault: &mut Node) {
    let kind = fault.get_str("kind").map(str::to_owned);
    let Some(params) = fault.get_mut("params") else { return };
    match kind.as_deref() {
        Some("cpu.hog") => rewrite_number(params, "workers", |workers| workers.trunc().to_string()),
        Some("memory.hog" | "disk.fill") => rewrite_number(params, "size", |bytes| format!("{bytes}B")),
        _ => {}
    }
}

/// Replaces a bare number. Anything else is left for the kind to judge.
fn rewrite_number(params: &mut Node, key: &str, rewrite: fn(f64) -> String) {
    let is_bare = |text: &&str| text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    if let Some(Ok(number)) = params.get_str(key).map(str::trim).filter(is_bare).map(str::parse) {
        params.set(key, Node::scalar(&rewrite(number), params.origin_of(key)));
    }
}
