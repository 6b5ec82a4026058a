//! `squall ci github`.

use squall_core::diagnostic::Diagnostics;

use crate::input::GOOD;
use crate::support::{BINARY, Finished, Sandbox, Server, proxied, repository, transcript};

const WORKFLOW: &str = ".github/workflows/squall.yml";

fn bash(sandbox: &Sandbox, script: &str) -> Finished {
    let mut bash = sandbox.command("bash");
    bash.envs([("SQUALL_VERSION", "v1.2.3"), ("SQUALL_REPOSITORY", "us/squall")]);
    bash.env("GITHUB_SERVER_URL", format!("file://{}", sandbox.path("hub").display()));
    bash.envs(["RUNNER_TEMP", "GITHUB_PATH", "GITHUB_STEP_SUMMARY"].map(|name| (name, sandbox.path(name))));
    bash.env("PATH", format!("{}:{}", sandbox.read("GITHUB_PATH").trim(), std::env::var("PATH").unwrap()));
    sandbox.start_command(bash.args(["-ec", script])).finish()
}

#[test]
fn a_workflow_is_never_replaced_unasked_and_takes_only_a_real_version() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    sandbox.squall(&["ci", "github", "-version", "main"]).exits(2);
    sandbox.squall(&["ci", "github", "${{ secrets.X }}"]).exits(2);
    assert!(!sandbox.has(".github"));
    sandbox.squall(&["ci", "github", "-version", "1.2.3"]).exits(0).record(&transcript);
    sandbox.squall(&["ci", "github"]).exits(1).record(&transcript);
    assert!(sandbox.read(WORKFLOW).contains("SQUALL_VERSION: v1.2.3\n"));
    sandbox.squall(&["ci", "github", "-force", "-version", "v2.0.0-rc.1"]).exits(0);
    assert!(sandbox.read(WORKFLOW).contains("SQUALL_VERSION: v2.0.0-rc.1\n"));
}

#[test]
#[ignore = "needs actionlint in target/clients, git and curl"]
fn the_workflow_passes_actionlint_and_its_steps_work() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    sandbox.write("a b.yaml", GOOD);
    let actionlint = repository().join("target/clients/actionlint/bin/actionlint");
    for flags in [
        &["chaos/it's here", "--allow-container", "shop-*", "--yes"][..],
        &["a b.yaml", "--setup", "make", "--vary", "slow.delay=1s..2s", "--require", "1s"],
        &["--repository", "us/squall"],
    ] {
        sandbox.squall(&[&["ci", "github", "--force", "--version", "1.2.3"], flags].concat()).exits(0);
        sandbox.start_command(sandbox.command(actionlint.to_str().unwrap()).arg(WORKFLOW)).finish().exits(0);
    }
    sandbox.write(
        "my chaos/a.chaos.yaml",
        proxied(&server.address, "http.latency", "delay: 50ms", "hypotheses: [p50 < 1ms]"),
    );
    sandbox.write("squall-v1.2.3-x86_64-linux/squall", format!("#!/bin/sh\nexec '{BINARY}' \"$@\"\n"));
    let release = "git init -q && git add my* && to=hub/us/squall/releases/download/v1.2.3 && mkdir -p $to RUNNER_TEMP
        n=squall-v1.2.3-x86_64-linux; chmod +x $n/squall; tar -czf $to/$n.tar.gz $n; cd $to; sha256sum $n.tar.gz > checksums.txt";
    bash(&sandbox, release).exits(0);

    let workflow =
        squall_core::document::parse(&sandbox.read(WORKFLOW), &mut Diagnostics::default())[0].to_json();
    let steps = workflow["jobs"]["chaos"]["steps"].as_array().unwrap();
    let script = |step: usize| steps[step]["run"].as_str().unwrap();
    assert!(steps[3..].iter().all(|step| step["if"] == "always()") && script(3).contains("squall recover"));
    let exits = [1, 2, 3, 4].map(|step| bash(&sandbox, script(step)).code.unwrap());
    assert_eq!(exits, [0, 3, 0, 0]);
    assert!(
        sandbox.has("reports/test.html")
            && sandbox.read("GITHUB_STEP_SUMMARY").to_lowercase().contains("violated")
    );
    bash(&sandbox, "for archive in hub/*/*/*/*/*/*.gz; do echo >> $archive; done").exits(0);
    bash(&sandbox, script(1)).exits(1).says("FAILED");
}

#[test]
fn a_search_is_checked_before_it_is_written_into_the_workflow() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let ci = |flags: &str| sandbox.squall(&format!("ci github {flags}").split(' ').collect::<Vec<_>>());
    ci("a.yaml --vary slow.delay=1s..2s").exits(2).record(&transcript);
    ci("a.yaml --vary slow.delay=1s --require 1s").exits(2).record(&transcript);
    ci("a.yaml --vary slow.delay=1s..2s --require 3s").exits(2).record(&transcript);
    ci("a.yaml b.yaml --vary slow.delay=1s..2s --require 1s").exits(2).record(&transcript);
    ci("a.yaml --vary slow.delay=1s..2s --require 1s").exits(1).record(&transcript);
    sandbox.write("a.yaml", GOOD);
    ci("a.yaml --vary slwo.delay=1s..2s --require 1s").exits(1).record(&transcript);
    ci("a.yaml --vary slow.delay=1s..2s --require 1s --precision 0").exits(2).record(&transcript);
    ci("a\u{2028}b").exits(2).record(&transcript);
    for start in ["https://example.test/x?", "https://example.test/x#", "ssh://git@example.test/x?"] {
        ci(&format!("--git {start}token=hunter2")).exits(2).record(&transcript).never_says("hunter2");
    }
    for start in [
        "https://me:hunter2",
        "HTTPS://hunter2",
        "ssh://me:hunter2",
        "https://me:a/hunter2",
        "me:hunter2",
        "ssh://me@corp:hunter2",
        "https://a/hunter2",
    ] {
        ci(&format!("--git {start}@example.test/x")).exits(2).record(&transcript).never_says("hunter2");
    }
    ci("--repository a/b --untrusted").exits(2).record(&transcript);
    ci("--setup ${{x}}").exits(2).record(&transcript);
    ci("--setup make --untrusted").exits(2).record(&transcript);
    assert!(!sandbox.has(".github"));

    ci("a.yaml --vary slow.dealy=1s..2s --require 1s").exits(0).record(&transcript);
    ci("a.yaml --force --vary slow.delay=1s..2s --require 1s").exits(0).never_says("would fail");
    sandbox.write("b.yaml", GOOD.replace("300ms", "banana"));
    ci("b.yaml --force --vary slow.delay=1s..2s --require 1s").exits(0).record(&transcript);
    ci("a.yaml --force --git ssh://git@example.test/squall").exits(0);
    ci("a.yaml --force --git https://example.test/squall --setup make --setup ./start").exits(0);
    let workflow = sandbox.read(WORKFLOW);
    assert!(
        workflow.contains("cargo install --locked --git=https://example.test/squall squall"),
        "{workflow}"
    );
    assert!(
        workflow.matches("Set up the services").count() == 2 && !workflow.contains("SQUALL_REPOSITORY"),
        "{workflow}"
    );
}

#[test]
fn a_scenario_without_faults_is_only_explored_and_one_with_faults_is_also_run() {
    let sandbox = Sandbox::new();
    let proxies = "proxies: [{name: db, listen: '127.0.0.1:1', upstream: '127.0.0.1:2'}]\n";
    let explore = "squall explore --budget=20m --junit=reports/explore.xml --markdown=reports/explore.md";
    sandbox.write("a.yaml", crate::support::scenario(proxies));
    sandbox.squall(&["ci", "github", "a.yaml", "--explore", "--yes"]).exits(0).never_says("would fail");
    let workflow = sandbox.read(WORKFLOW);
    assert!(
        workflow.contains(&format!("{explore} --yes -- a.yaml\n")) && !workflow.contains("squall run"),
        "{workflow}"
    );

    sandbox.write("a.yaml", crate::support::scenario(&format!("{proxies}faults: [{{name: f}}]")));
    sandbox.squall(&["ci", "github", "a.yaml", "--explore", "--force"]).exits(0);
    let workflow = sandbox.read(WORKFLOW);
    assert!(
        workflow.contains(&format!("{explore} --auto -- a.yaml\n")) && workflow.contains("squall run"),
        "{workflow}"
    );
    sandbox.squall(&["ci", "github", "--explore", "--force"]).exits(2).says("--explore is for one scenario");
}
