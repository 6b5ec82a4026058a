use std::time::Duration;

use serde_json::{Value, json};

use super::{answers, reply};
use crate::support::{Finished, Sandbox, Server, free_address};

const NAMES: [&str; 5] = ["extras", "primary", "never", "essential", "fallback"];

/// Returns a service with five dependencies, the upstream that they share, and a scenario without faults.
fn five_dependencies(protocol: &str) -> (Server, Server, String) {
    let upstream = Server::healthy();
    let listens = NAMES.map(|_| free_address());
    let proxies = NAMES.iter().zip(&listens).map(|(name, listen)| {
        format!(
            "  - {{name: {name}, listen: '{listen}', upstream: '{}', protocol: {protocol}}}\n",
            upstream.address
        )
    });
    let proxies: String = proxies.collect();
    let front = Server::new(move |_| {
        let calls = |place: usize| answers(&listens[place], Duration::from_millis(250));
        // At once, so that no dependency's delay keeps a call from another until its fault is over.
        std::thread::scope(|calling| {
            calling.spawn(|| calls(0));
            let essential = calling.spawn(|| calls(3));
            reply((calls(1) || calls(4)) & essential.join().unwrap())
        })
    });
    let yaml = format!(
        "apiVersion: squall/v1\nmetadata: {{name: shop}}\nbaseline: 0s\nrecover: 0s\nproxies:\n{proxies}\
         services: [{{name: s, command: 'test -f here && exec sleep 600'}}]\n\
         probes: [{{name: checkout, url: 'http://{}/', interval: 40ms}}]\nhypotheses: [error_rate < 25%]\n",
        front.address
    );
    (front, upstream, yaml)
}

fn explore(sandbox: &Sandbox, yaml: &str, flags: &str) -> Finished {
    sandbox.write("app/here", "");
    sandbox.write("app/a.yaml", yaml);
    sandbox.squall(&format!("explore app/a.yaml {flags}").split(' ').collect::<Vec<_>>())
}

fn column(list: &Value, key: &str) -> Value {
    list.as_array().unwrap().iter().map(|each| each[key].clone()).collect()
}

#[test]
fn of_five_dependencies_it_finds_the_essential_one_and_the_pair_and_their_files_reproduce_them() {
    let sandbox = Sandbox::new();
    let (_front, _upstream, yaml) = five_dependencies("http");
    let result =
        explore(&sandbox, &yaml, "--duration 500ms --out-dir out/found --output json").exits(3).json();
    let expected = json!([["essential-once"], ["essential-down"], ["primary-down", "fallback-down"]]);
    assert_eq!(column(&result["findings"], "faults"), expected, "{result:#}");
    assert_eq!(result["findings"][1]["alike"].as_array().unwrap().len(), 3);
    assert_eq!(
        column(&result["dependencies"], "grade"),
        json!(["soft", "soft", "unused", "hard", "fallback"])
    );
    assert_eq!((&result["untriedCount"], &result["stopped"]), (&json!(0), &Value::Null));
    for finding in result["findings"].as_array().unwrap() {
        sandbox.squall(&["run", finding["scenario"].as_str().unwrap()]).exits(3);
        assert_eq!(column(&sandbox.report()["faultLog"], "name"), finding["faults"]);
    }
    assert!(sandbox.read("out/found/explore.html").contains("<h2>Outage: primary-down + fallback-down</h2>"));
}

#[test]
fn each_way_of_failing_lands_on_a_tcp_proxy_too() {
    let sandbox = Sandbox::new().with_env("SPOKEN", "tcp");
    let (_front, _upstream, yaml) = five_dependencies("'${env:SPOKEN}'");
    let yaml = yaml + "faults: [{name: own, kind: tcp.refuse, duration: 1s, params: {proxy: never}}]\n";
    let explored =
        explore(&sandbox, &yaml, "--auto --duration 400ms --depth 1").exits(3).says("1 finding in");
    explored.says("The same happens under essential-slow, essential-failing, essential-lost-response");
}

#[test]
fn a_files_own_faults_are_the_candidates_and_a_budget_says_what_it_left() {
    let sandbox = Sandbox::new();
    let (_front, _upstream, yaml) = five_dependencies("http");
    let fault = |name: &str, proxy: &str| {
        format!("  - {{name: {name}, kind: http.reset, duration: 300ms, params: {{proxy: {proxy}}}}}\n")
    };
    let own =
        format!("{yaml}faults:\n{}{}{}", fault("a", "primary"), fault("b", "fallback"), fault("c", "extras"));
    sandbox.write("reports/a-and-b.chaos.yaml", "mine");
    let result = explore(&sandbox, &own, "--depth 3 --output json").exits(3).json();
    assert_eq!(column(&result["findings"], "faults"), json!([["a", "b"]]));
    assert!(
        result["trials"].as_array().unwrap().iter().all(|trial| trial["faults"] != json!(["a", "b", "c"]))
    );
    assert_eq!(
        (sandbox.read("reports/a-and-b.chaos.yaml").as_str(), sandbox.has("reports/a-and-b-2.chaos.yaml")),
        ("mine", true)
    );

    explore(&sandbox, &own, "--budget 1")
        .exits(4)
        .says("the budget was spent")
        .says("not tried: 2 combinations, such as b, c");
    explore(&sandbox, &format!("{yaml}faults:\n{}", fault("a", "never")), "--depth 1")
        .exits(4)
        .says("inconclusive");
    let narrow = format!("{yaml}faults:\n{}", fault("a", "essential, match: {path: /nowhere}"));
    assert_eq!(
        explore(&sandbox, &narrow, "--output json").exits(4).json()["dependencies"][3]["grade"],
        "unknown"
    );
    explore(&sandbox, &own.replace("name: c,", "name: a,"), "--depth 1")
        .exits(1)
        .says("several faults are named `a`");
    explore(&sandbox, &own, "--untrusted").exits(2).says("--allow-commands");
}

#[test]
fn the_demo_finds_the_shops_weaknesses() {
    let result = Sandbox::new().squall(&["demo", "explore", "--output", "json"]).exits(0).json();
    assert_eq!(
        column(&result["findings"], "faults"),
        json!([["payments-once"], ["payments-down"], ["cache-down", "database-down"]])
    );
    assert_eq!(column(&result["dependencies"], "grade"), json!(["hard", "soft", "fallback", "unused"]));
}

#[test]
fn a_slow_primary_does_not_hide_its_fallback() {
    let sandbox = Sandbox::new();
    let upstream = Server::healthy();
    let primary = free_address();
    let replica = free_address();
    let both = [primary.clone(), replica.clone()];
    // It waits for each without a limit, so a slow primary breaks it and never brings the replica into play.
    let front =
        Server::new(move |_| reply(both.iter().any(|each| crate::support::get(each, "/") == Some(200))));
    let yaml = crate::support::scenario(&format!(
        "proxies:\n- {{name: primary, listen: '{primary}', upstream: '{0}', calledFromOutside: true}}\n\
         - {{name: replica, listen: '{replica}', upstream: '{0}', calledFromOutside: true}}\n\
         probes: [{{url: 'http://{1}/', interval: 50ms, timeout: 1s}}]\nhypotheses: [error_rate < 50%]",
        upstream.address, front.address
    ));
    let result = explore(&sandbox, &yaml, "--duration 500ms --output json").exits(3).json();
    assert_eq!(
        column(&result["findings"], "faults"),
        json!([["primary-slow"], ["primary-down", "replica-slow"], ["primary-down", "replica-down"]])
    );
    assert_eq!(result["dependencies"][1]["grade"], "fallback");
}
