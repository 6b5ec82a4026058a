//! The commands around `run`, and the files that ship with the project.

use std::fs;

use crate::support::{Sandbox, repository};

const ANY_CONTAINER: &str = "--allow-container=*";

#[test]
fn the_demo_breaks_the_naive_shop_and_not_the_resilient_one() {
    let sandbox = Sandbox::new();
    let results = sandbox.squall(&["demo", "--output", "json"]).exits(0).json();
    assert_eq!(
        (&results["naive"]["verdict"], &results["resilient"]["verdict"]),
        (&"violated".into(), &"held".into())
    );
    assert!(sandbox.read("squall-demo/naive.html").contains("checkout-survives-slow-payments"));
}

#[test]
fn the_demo_runs_the_scenario_that_is_among_the_examples() {
    let read = |path| fs::read_to_string(repository().join(path)).unwrap();
    let built_in = read("crates/squall/src/commands/demo/checkout.chaos.yaml");
    assert!(built_in.starts_with("apiVersion") && read("examples/checkout.chaos.yaml").ends_with(&built_in));
}

#[test]
fn every_example_is_valid_under_strict() {
    for folder in ["examples", "examples/compose"].map(|folder| repository().join(folder)) {
        let checked = Sandbox::new()
            .squall(&[
                "validate",
                "--strict",
                "--yes",
                ANY_CONTAINER,
                "--output",
                "json",
                folder.to_str().unwrap(),
            ])
            .exits(0)
            .json();
        let names =
            fs::read_dir(folder).unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
        let scenarios = names.filter(|name| name.ends_with(".yaml") && name != "compose.yaml");
        assert_eq!(checked["scenarios"].as_array().unwrap().len(), scenarios.count());
    }
}

#[test]
fn every_scenario_in_the_docs_is_valid_under_strict() {
    let docs = fs::read_dir(repository().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = docs
        .filter(|path| path.extension().is_some_and(|ending| ending == "md"))
        .chain([repository().join("README.md")]);
    let text: String = pages.map(|page| fs::read_to_string(page).unwrap()).collect();
    let scenarios: Vec<&str> = text
        .split("```")
        .filter_map(|block| block.strip_prefix("yaml\n"))
        .filter(|yaml| yaml.starts_with("apiVersion"))
        .collect();
    assert!(!scenarios.is_empty());
    for yaml in scenarios {
        Sandbox::new().validate(yaml, &["--strict", "--yes", ANY_CONTAINER]).exits(0);
    }
}

#[test]
fn new_writes_a_valid_scenario_for_every_kind_and_never_overwrites() {
    let sandbox = Sandbox::new();
    for kind in sandbox.squall(&["faults", "--output", "json"]).exits(0).json().as_array().unwrap() {
        let made =
            sandbox.squall(&["new", "--kind", kind["kind"].as_str().unwrap(), "--beside", "chaos"]).exits(0);
        sandbox
            .squall(&[
                "validate",
                "--strict",
                "--yes",
                ANY_CONTAINER,
                "--allow-namespace=shop",
                "--allow-node=*",
                made.stdout.trim(),
            ])
            .exits(0);
    }
    sandbox.write("mine.chaos.yaml", "kept");
    sandbox.squall(&["new", "--name", "mine"]).exits(1).says("already exists");
    assert_eq!(sandbox.read("mine.chaos.yaml"), "kept");
    sandbox.squall(&["new", "--name", "../out"]).exits(1);
    sandbox.squall(&["new", "a: #b"]).exits(0);
    assert_eq!(
        sandbox.squall(&["validate", "a: #b.chaos.yaml", "--output", "json"]).exits(0).json()["name"],
        "a: #b"
    );
}

#[test]
fn the_fault_reference_is_current() {
    let generated = Sandbox::new().squall(&["faults", "--markdown"]).exits(0).stdout;
    let page = fs::read_to_string(repository().join("docs/reference/faults.md")).unwrap();
    assert!(page == generated, "run: cargo run -- faults --markdown > docs/reference/faults.md");
}

#[test]
fn a_kind_is_described_and_a_misspelt_one_corrected() {
    let sandbox = Sandbox::new();
    sandbox
        .squall(&["faults", "http.latency"])
        .exits(0)
        .says("delay (duration; required)")
        .says("match.path");
    sandbox.squall(&["faults", "http.latncy"]).exits(1).says("did you mean `http.latency`?");
}

#[test]
fn the_schema_ties_each_kind_to_its_parameters() {
    let schema = Sandbox::new().squall(&["schema"]).exits(0).json();
    let latency = &schema["properties"]["faults"]["items"]["allOf"][0];
    assert_eq!(latency["if"]["properties"]["kind"]["const"], "http.latency");
    let params = &latency["then"]["properties"]["params"];
    assert_eq!((&params["required"][0], &params["additionalProperties"]), (&"delay".into(), &false.into()));
    assert!(params["properties"]["percent"].is_object() && !schema.to_string().contains("\".."));
}

#[test]
fn version_completions_and_usage() {
    let sandbox = Sandbox::new();
    for spelling in ["--version", "-version", "version"] {
        sandbox.squall(&[spelling]).exits(0).says(env!("CARGO_PKG_VERSION"));
    }
    for shell in ["bash", "zsh", "fish"] {
        sandbox.squall(&["completions", shell]).exits(0).says("allow-target");
    }
    sandbox.squall(&[]).exits(2);
    sandbox.squall(&["valdate"]).exits(2).says("validate");
}
