//! Holds each crate to what it must not know. `docs/internals/architecture.md` gives the reasons.

use std::fs;
use std::path::Path;

use crate::support::{Sandbox, repository};

/// Each library crate, with the only ones of ours that it may depend on.
const MAY_USE: &[(&str, &[&str])] = &[
    ("squall-core", &[]),
    ("squall-os", &[]),
    ("squall-proxy", &["squall-os"]),
    ("squall-failpoint", &[]),
    ("squall-compat", &["squall-core", "squall-proxy"]),
    ("squall-http", &["squall-core", "squall-os"]),
    ("squall-journal", &["squall-core", "squall-os"]),
    ("squall-agent", &["squall-core", "squall-lifecycle", "squall-os"]),
    ("squall-k8s", &["squall-agent", "squall-core", "squall-http", "squall-os"]),
    ("squall-ssh", &["squall-agent", "squall-core", "squall-os"]),
    ("squall-lifecycle", &["squall-core"]),
    ("squall-report", &["squall-core"]),
    ("squall-stream", &["squall-compat", "squall-core", "squall-http", "squall-os", "squall-report"]),
    (
        "squall-web",
        &[
            "squall-compat",
            "squall-core",
            "squall-http",
            "squall-journal",
            "squall-os",
            "squall-report",
            "squall-stream",
        ],
    ),
    ("squall-intercept", &["squall-core", "squall-http", "squall-os", "squall-proxy"]),
    (
        "squall-redirect",
        &[
            "squall-agent",
            "squall-core",
            "squall-faults",
            "squall-intercept",
            "squall-k8s",
            "squall-os",
            "squall-proxy",
        ],
    ),
    (
        "squall-engine",
        &["squall-core", "squall-http", "squall-intercept", "squall-lifecycle", "squall-os", "squall-proxy"],
    ),
    ("squall-faults", &["squall-core", "squall-http", "squall-os", "squall-proxy"]),
    (
        "squall-runner",
        &[
            "squall-compat",
            "squall-core",
            "squall-engine",
            "squall-journal",
            "squall-k8s",
            "squall-os",
            "squall-proxy",
            "squall-redirect",
        ],
    ),
    (
        "squall-daemon",
        &["squall-compat", "squall-core", "squall-http", "squall-k8s", "squall-os", "squall-runner"],
    ),
    ("squall-hub", &["squall-compat", "squall-core", "squall-os", "squall-runner"]),
    ("squall-mcp", &["squall-compat", "squall-core", "squall-os", "squall-runner"]),
];

/// The only mentions of another tool outside `squall-compat`: names that the failpoint protocol fixes.
const WIRE_NAMES: [(&str, &str); 4] = [
    ("squall-failpoint", "\"X-Litmus-Lite-Token\""),
    ("squall-failpoint", "\"LITMUS_LITE_FAILPOINT\""),
    ("squall-failpoint", "\"LITMUS_LITE_FAILPOINT_TOKEN\""),
    ("squall-faults", "\"X-Litmus-Lite-Token\""),
];

fn dependencies(name: &str) -> Vec<String> {
    let manifest = fs::read_to_string(repository().join("crates").join(name).join("Cargo.toml")).unwrap();
    let sections =
        manifest.split("\n[").filter(|section| section.lines().next().unwrap().ends_with("dependencies]"));
    let lines =
        sections.filter(|section| !section.starts_with("dev-")).flat_map(|section| section.lines().skip(1));
    lines.filter_map(|line| line.split(['.', ' ']).next().map(str::to_owned)).collect()
}

/// A crate's source without its comments.
fn code(name: &str) -> String {
    code_except(name, &[])
}

/// A crate's source without its comments, and without the files whose paths end in one of `skipped`.
fn code_except(name: &str, skipped: &[&str]) -> String {
    fn read(path: &Path, skipped: &[&str]) -> String {
        match path.read_dir() {
            Ok(entries) => entries.map(|entry| read(&entry.unwrap().path(), skipped)).collect(),
            Err(_) if skipped.iter().any(|ending| path.ends_with(ending)) => String::new(),
            Err(_) => fs::read_to_string(path).unwrap(),
        }
    }
    let source = read(&repository().join("crates").join(name).join("src"), skipped);
    source.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n")
}

#[test]
fn crates_depend_only_on_what_they_may_know() {
    assert_eq!(
        fs::read_dir(repository().join("crates")).unwrap().count(),
        MAY_USE.len() + 1,
        "list every library crate"
    );
    for (name, allowed) in MAY_USE.iter().copied() {
        for ours in dependencies(name).iter().filter(|dependency| dependency.starts_with("squall")) {
            assert!(allowed.contains(&ours.as_str()), "{name} must not know {ours}");
        }
    }
    assert!(
        dependencies("squall-engine").contains(&"squall-core".to_owned()),
        "the manifests were not understood"
    );
}

#[test]
fn the_core_does_no_io() {
    let code = code("squall-core");
    let dependencies = dependencies("squall-core");
    for io in [
        "std::fs",
        "std::io",
        "std::env",
        "std::process",
        "std::thread",
        "TcpStream",
        "ToSocketAddrs",
        "::now(",
        "println!",
    ] {
        assert!(!code.contains(io), "squall-core uses {io}");
    }
    for io in ["tokio", "hyper", "reqwest", "rusqlite", "rustix"] {
        assert!(!dependencies.contains(&io.to_owned()), "squall-core depends on {io}");
    }
}

#[test]
fn only_the_kinds_know_their_names() {
    // These write scenarios, and choose kinds for them as a user would. The last has kinds in its unit tests.
    let choosers =
        ["candidates.rs", "survey/document.rs", "built_in.rs", "commands/new.rs", "tools.rs", "exposure.rs"];
    let kinds = Sandbox::new().squall(&["faults", "--output", "json"]).exits(0).json();
    let crates = MAY_USE.iter().map(|(name, _)| *name).chain(["squall"]);
    for name in crates.filter(|name| !["squall-faults", "squall-compat"].contains(name)) {
        let code = code_except(name, &choosers);
        for kind in kinds.as_array().unwrap().iter().map(|kind| kind["kind"].as_str().unwrap()) {
            let family = kind.split_inclusive('.').next().unwrap();
            let is_named = [kind, family].iter().any(|word| code.contains(&format!("\"{word}\"")));
            assert!(!is_named || (name, family) == ("squall-k8s", "k8s."), "{name} knows {kind}");
        }
    }
}

#[test]
fn only_compat_knows_other_tools() {
    for name in
        MAY_USE.iter().map(|(name, _)| *name).filter(|name| *name != "squall-compat").chain(["squall"])
    {
        let exempt = WIRE_NAMES.iter().filter(|(owner, _)| *owner == name);
        let code = exempt.fold(code(name), |code, (_, wire_name)| code.replacen(wire_name, "", 1));
        assert!(!code.to_lowercase().contains("litmus"), "{name} knows litmus-lite");
        // The binary names the command, and carries its requests.
        assert!(name == "squall" || !code.to_lowercase().contains("toxi"), "{name} knows Toxiproxy");
    }
}

#[test]
fn no_error_is_only_text() {
    for name in MAY_USE.iter().map(|(name, _)| *name).chain(["squall"]) {
        let code = code_except(name, &["error.rs"]);
        let is_text_error =
            |line: &&str| line.contains("Result<") && line.contains(", String>") && !line.contains("Map<");
        assert_eq!(code.lines().find(is_text_error), None, "{name} has an error that is a String");
        assert!(!code.contains("\\nhelp: "), "{name} writes help into a message");
    }
}

#[test]
fn only_the_binary_knows_the_command_line() {
    for (name, _) in MAY_USE {
        assert!(!dependencies(name).iter().any(|dependency| dependency == "clap"), "{name} depends on clap");
    }
}
