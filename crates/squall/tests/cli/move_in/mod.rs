//! Proxies that move into containers and pods that are already running.

mod compose;
mod files;
mod pods;

use crate::support::{Sandbox, repository};

/// Copies the shop into the sandbox as `stack`, and makes the folder `root` for its image.
fn copy_the_shop(sandbox: &Sandbox) {
    let stack = repository().join("crates/squall/tests/programs/stack");
    sandbox.sh(&format!("cp -r '{}' stack; chmod -R a+rX stack; sh stack/rootfs.sh root", stack.display()));
}

/// The status of a page, which is `000` if there is no answer within two seconds.
fn status_of(sandbox: &Sandbox, url: &str) -> String {
    sandbox.shell(&format!("curl -s -m 2 -o /dev/null -w '%{{http_code}}' {url}")).stdout
}

/// The process that holds a fault which was created by hand.
fn holder(sandbox: &Sandbox) -> i32 {
    sandbox.processes("\0hold\0")[0]
}
