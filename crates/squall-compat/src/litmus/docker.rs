//! litmus-lite hands `name`, or else `id`, to the `docker` command, which takes a name under either.

use squall_core::document::Node;

pub(super) fn translate(fault: &mut Node) {
    let is_pause = fault.get_str("kind") == Some("docker.pause");
    let Some(params) = fault.get_mut("params").filter(|_| is_pause) else { return };
    if params.get_str("name").is_some_and(|name| !name.trim().is_empty()) {
        params.remove("id");
        return;
    }
    params.remove("name");
    if params.get_str("id").is_some_and(|id| !id.chars().all(|c| c.is_ascii_hexdigit()))
        && let Some(id) = params.remove("id")
    {
        params.set("name", id.node);
    }
}
