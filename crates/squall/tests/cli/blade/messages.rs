//! Under ChaosBlade's spelling, messages speak only of the flags that were typed.

use serde_json::Value;

use super::{blade, without_runtimes};

/// Names of Squall's own that none of the commands below has typed.
const NATIVE: [&str; 12] = [
    "path",
    "to",
    "parents",
    "replace",
    "mode",
    "port",
    "match",
    "permanent",
    "upTo",
    "cpus",
    "ports",
    "peers",
];

#[track_caller]
fn assert_in_own_words(line: &str, message: &str, expected: &str) {
    assert!(message.contains(expected), "{line}: {expected:?} is not in:\n{message}");
    for flag in message.split([' ', '`', '\'', ':', ',', '\n']).filter(|word| word.starts_with("--")) {
        assert!(line.split(' ').any(|typed| typed == flag), "{line}: {flag} was not typed:\n{message}");
    }
    for name in NATIVE {
        assert!(!message.contains(&format!("`{name}`")), "{line}: `{name}` was not typed:\n{message}");
    }
}

#[test]
fn errors_and_their_help_name_only_flags_that_were_typed() {
    let sandbox = without_runtimes();
    sandbox.sh("mkdir -p full old; touch conf old/conf full/x");
    for (fault, expected) in [
        ("process kill --local-port 9-3", "--local-port: `9-3` is not a port"),
        ("process stop --process-cmd x --count 999", "--count: `999` is not a count"),
        ("file chmod --filepath conf --mark 999", "--mark: "),
        ("file chmod --filepath gone --mark 444", "correct `--filepath`"),
        ("file add --filepath a/b", "there is no folder"),
        ("file delete --filepath full --force", "remove `--force`"),
        ("file move --filepath conf --target old", "already exists"),
        ("file move --filepath full --target full", "choose another `--target`"),
        ("cpu load --cpu-percent 101", "--cpu-percent: "),
        ("cpu load --cpu-list 4000", "--cpu-list"),
        ("network dns --domain a..b --ip 10.0.0.1", "--domain: "),
        ("network loss --percent 5 --interface eth0 --destination-ip 10.0.0.0/99", "--destination-ip: "),
        ("k8s pod-cpu load --namespace Shop --names a", "--namespace"),
        ("cri cpu load --container-id a --cri-endpoint /nonexistent/d.sock", "another with `--cri-endpoint`"),
    ] {
        let line = format!("create {fault} --dry-run");
        let words: Vec<&str> = line.split(' ').collect();
        assert_in_own_words(&line, &sandbox.squall(&words).stderr, expected);
        let json = sandbox.squall(&[&words[..], &["--output", "json"]].concat()).json();
        assert_in_own_words(&line, json["error"].as_str().unwrap(), expected);
        let response: Value = serde_json::from_str(&blade(&sandbox, &line).exits(1).stderr).unwrap();
        assert_in_own_words(&line, response["error"].as_str().unwrap(), expected);
    }
}

#[test]
fn a_value_that_looks_like_a_parameter_is_left_alone() {
    let failed = blade(&without_runtimes(), "create process stop --process-cmd exclude --dry-run").exits(1);
    failed.says("with `exclude` in its name");
}
