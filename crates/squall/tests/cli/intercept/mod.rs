//! Programs that are tested unchanged, with their connections intercepted.

mod explore;
mod map;
mod real;
mod rewriting;
mod run;
mod transparency;

use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

use crate::support::{Finished, Sandbox};

/// A sandbox that has `tests/programs/caller.rs` as `./caller`.
pub(crate) fn with_caller() -> Sandbox {
    static BUILT: LazyLock<String> = LazyLock::new(|| {
        let built = format!("{}/caller", env!("CARGO_TARGET_TMPDIR"));
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs/caller.rs");
        let mut rustc = Command::new(std::env::var("RUSTC").unwrap_or("rustc".into()));
        assert!(
            rustc
                .arg("--edition=2024")
                .arg("--out-dir")
                .arg(folder.path())
                .arg(source)
                .status()
                .unwrap()
                .success()
        );
        // Another test process may be running the earlier build.
        std::fs::rename(folder.path().join("caller"), &built).unwrap();
        built
    });
    let sandbox = Sandbox::new();
    std::os::unix::fs::symlink(&*BUILT, sandbox.path("caller")).unwrap();
    sandbox
}

/// Runs Squall with the words of `line`.
pub(crate) fn squall(sandbox: &Sandbox, line: &str) -> Finished {
    sandbox.squall(&line.split_whitespace().collect::<Vec<_>>())
}

/// A scenario with one fault on a proxy `dep` that intercepts `upstream`, and with nothing else.
fn one_fault(upstream: &str, kind: &str, params: &str) -> String {
    format!(
        "metadata: {{name: test}}\napiVersion: squall/v1\nproxies: [{{name: dep, upstream: '{upstream}'}}]\n\
         faults: [{{name: fault, kind: {kind}, params: {{proxy: dep, {params}}}}}]\n"
    )
}

fn port_of(address: &str) -> &str {
    address.rsplit(':').next().unwrap()
}

/// The entry of `dependencies` whose `key` has this value.
#[track_caller]
fn dependency<'a>(result: &'a Value, key: &str, value: &str) -> &'a Value {
    let found = result["dependencies"].as_array().unwrap().iter().find(|each| each[key] == value);
    found.unwrap_or_else(|| panic!("no dependency has the {key} {value}: {result:#}"))
}
