//! The tutorial's commands, as they stand in the manual.

use std::fs;
use std::path::Path;

use squall_core::diagnostic::Diagnostics;
use squall_core::document::parse;

use crate::support::{BINARY, Sandbox, free_address, repository};

/// Copies the example, with addresses that no other test has.
fn copy_example(sandbox: &Sandbox) {
    let addresses = ["18080", "18081", "18082", "18083"].map(|port| (port, free_address()));
    for name in ["app.py", "nginx.conf", "visits.chaos.yaml"] {
        let mut text = fs::read_to_string(repository().join("examples/tutorial").join(name)).unwrap();
        for (port, address) in &addresses {
            text = text
                .replace(&format!("127.0.0.1:{port}"), address)
                .replace(&format!("127.0.0.1 --port {port}"), &address.replace(':', " --port "));
        }
        assert!(!text.contains("127.0.0.1"), "{name} still has a fixed address:\n{text}");
        sandbox.write(name, text);
    }
}

#[test]
#[ignore = "needs nginx, Redis and Python"]
fn the_tutorial_leads_from_a_first_run_to_a_breaking_point_and_a_workflow() {
    let page = fs::read_to_string(repository().join("docs/guides/tutorial.md")).unwrap();
    let scenario = fs::read_to_string(repository().join("examples/tutorial/visits.chaos.yaml")).unwrap();
    assert!(page.contains(&scenario), "the tutorial shows another scenario than the example's");
    let blocks: Vec<&str> = page.split("```").filter_map(|block| block.strip_prefix("sh\n")).collect();
    let [gentle, harsh, find, require, explore, ci] = blocks[..] else {
        panic!("expected six blocks of commands: {blocks:?}");
    };

    let folder = Path::new(BINARY).parent().unwrap();
    let path = format!("{}:{}", folder.display(), std::env::var("PATH").unwrap());
    let sandbox = Sandbox::new().with_env("PATH", &path);
    copy_example(&sandbox);
    let follow = |block: &str| sandbox.start_command(sandbox.command("sh").args(["-ec", block])).finish();

    follow(gentle).exits(0).says("HELD");
    follow(harsh).exits(3).says("VIOLATED").says("of home failed: status 504");
    assert!(sandbox.read("report.html").contains("status 504"));

    follow(find).exits(0);
    let found = sandbox.json("reports/find.json");
    let millis = |key: &str| found[key].as_str()?.strip_suffix("ms")?.parse::<u32>().ok();
    // nginx waits for 300ms. A busy machine can only bring the break forward.
    assert!(matches!(millis("holdsAt"), Some(100..=300)), "{found}");
    assert!(matches!(millis("breaksAt"), Some(101..=400)), "{found}");

    follow(require).exits(0).says("required 100ms: held");
    follow(explore).exits(3).says("No timeout: redis-slow");

    follow(ci).exits(0);
    let workflow =
        parse(&sandbox.read(".github/workflows/squall.yml"), &mut Diagnostics::default())[0].to_json();
    let script = |name: &str| {
        let mut steps = workflow["jobs"]["chaos"]["steps"].as_array().unwrap().iter();
        steps.find(|step| step["name"] == name).expect(name)["run"].as_str().unwrap()
    };
    assert!(script("Set up the services").contains("apt-get install -y nginx-light redis-server"));
    follow(script("Check the breaking point")).exits(0).says("required 100ms: held");
    follow(&format!("GITHUB_STEP_SUMMARY=summary\n{}", script("Summarise"))).exits(0);
    assert!(sandbox.read("summary").contains("100ms: held"));
}

#[test]
#[ignore = "needs nginx, Redis and Python"]
fn an_nginx_that_puts_itself_in_the_background_is_ended_too() {
    let sandbox = Sandbox::new();
    copy_example(&sandbox);
    let settings = sandbox.read("nginx.conf");
    assert!(settings.contains("daemon off;"));
    sandbox.write("nginx.conf", settings.replace("daemon off;", ""));
    sandbox.squall(&["run", "visits.chaos.yaml"]).exits(0).never_says("exited");
    let address = settings.split("listen ").nth(1).unwrap().split(';').next().unwrap();
    assert!(std::net::TcpStream::connect(address).is_err(), "nginx still listens");
}
