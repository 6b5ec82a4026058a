//! The commands around `run`: the demo, `new`, `faults`, `schema` and the like.

use crate::docs::GRANTS;
use crate::support::{Sandbox, transcript};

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
fn new_writes_a_valid_scenario_for_every_kind_and_never_overwrites() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let kinds = sandbox.squall(&["faults", "--output", "json"]).exits(0).json();
    let kinds = kinds.as_array().unwrap();
    for kind in kinds {
        let made = sandbox.squall(&["new", "--kind", kind["kind"].as_str().unwrap(), "--beside", "chaos"]);
        assert!(sandbox.path(made.exits(0).stdout.trim()).is_file());
    }
    let checked = sandbox.squall(&[&["validate", "chaos", "--output", "json"], &GRANTS[..]].concat());
    assert_eq!(checked.exits(0).json()["scenarios"].as_array().unwrap().len(), kinds.len());
    sandbox.write("mine.chaos.yaml", "kept");
    sandbox.squall(&["new", "--name", "mine"]).exits(1).record(&transcript);
    assert_eq!(sandbox.read("mine.chaos.yaml"), "kept");
    sandbox.squall(&["new", "--name", "../out"]).exits(1);
    sandbox.squall(&["new", "a: #b"]).exits(0);
    assert_eq!(
        sandbox.squall(&["validate", "a: #b.chaos.yaml", "--output", "json"]).exits(0).json()["name"],
        "a: #b"
    );
}

#[test]
fn a_kind_is_described_and_a_misspelt_one_corrected() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    sandbox.squall(&["faults", "http.latency"]).exits(0).record(&transcript);
    sandbox.squall(&["faults", "http.latncy"]).exits(1).record(&transcript);
}

#[test]
fn the_schema_ties_each_kind_to_its_parameters() {
    let schema = Sandbox::new().squall(&["schema"]).exits(0).json();
    assert!(!schema.to_string().contains("[`"), "a comment for developers is in the schema");
    let latency = &schema["properties"]["faults"]["items"]["allOf"][0];
    assert_eq!(latency["if"]["properties"]["kind"]["const"], "http.latency");
    let params = &latency["then"]["properties"]["params"];
    assert_eq!((&params["required"][0], &params["additionalProperties"]), (&"delay".into(), &false.into()));
    assert!(params["properties"]["percent"].is_object() && !schema.to_string().contains("\".."));
}

#[test]
fn version_completions_and_usage() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    for spelling in ["--version", "-version", "version"] {
        sandbox.squall(&[spelling]).exits(0).says(env!("CARGO_PKG_VERSION"));
    }
    for shell in ["bash", "zsh", "fish"] {
        sandbox.squall(&["completions", shell]).exits(0).says("allow-target");
    }
    sandbox.squall(&[]).exits(2);
    sandbox.squall(&["valdate"]).exits(2).record(&transcript);
}
