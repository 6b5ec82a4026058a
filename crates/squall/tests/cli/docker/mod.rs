//! The `docker.*` kinds, against a real engine and a scripted one.

mod kinds;
mod neighbours;
mod podman;
mod scripted;
mod story;

use crate::support::{Sandbox, Signal, scenario, transcript, try_signal, wait_until};

fn words(line: &str) -> Vec<&str> {
    line.split_terminator(' ').collect()
}

/// A scenario with one fault, whose probe always passes.
fn with_fault(fault: &str) -> String {
    scenario(&format!(
        "faults: [{{name: f, {fault}}}]\nprobes: [{{type: cmd, command: 'true'}}]\nhypotheses: [error_rate < 1%]"
    ))
}

/// Every container's state and networks, without the ids that change whenever a network is connected.
fn containers(lab: &Sandbox) -> String {
    lab.sh("docker inspect --format '{{.Name}} {{.State.Status}} {{range $name, $_ := .NetworkSettings.Networks}}\
            {{$name}} {{.IPAddress}} {{.GlobalIPv6Address}} {{.MacAddress}} {{json .IPAMConfig}} {{.Aliases}} {{.Links}} \
            {{.DriverOpts}}; {{end}}' $(docker ps -aq)")
}

/// Sends SIGKILL to the process that has `word` as an argument. Without `spare_watchdog`, `recover` has to clean up.
fn crash(lab: &Sandbox, word: &str, spare_watchdog: bool) {
    let runners = || lab.processes(&format!("squall\0{word}\0"));
    // What entered the lab has the runner's arguments among its own.
    let is_squall =
        |pid: &i32| std::fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name == "squall\n");
    let runner = runners().into_iter().find(is_squall).unwrap();
    if spare_watchdog {
        try_signal(runner, Signal::KILL);
    } else {
        lab.kill_with_watchdog(runner);
    }
    wait_until("the runner is dead", || !runners().contains(&runner));
}

#[test]
fn a_selector_is_checked_without_an_engine() {
    let transcript = transcript!();
    for (params, flags, exit) in [
        ("name: db", "", 2),
        ("name: db", "--allow-container=d*", 0),
        ("labels: {com.example.tier: 1}", "", 0),
        ("count: all", "", 1),
        ("name: db, id: ab", "", 1),
        ("name: ../images", "", 1),
        ("id: web", "", 1),
        ("labels: {}", "", 1),
        ("composeService: shop/", "", 1),
        ("composeService: db, count: 0", "", 1),
    ] {
        let yaml = with_fault(&format!("kind: docker.pause, duration: 1s, params: {{{params}}}"));
        Sandbox::new().validate(yaml, &words(flags)).exits(exit).record(&transcript);
    }
}
