//! `explore` and `find` with a command in place of a file.

use serde_json::Value;

use super::{dependency, one_fault, port_of, squall, with_caller};
use crate::support::{Server, free_address};

fn name_of(server: &Server) -> String {
    format!("http-{}", port_of(&server.address))
}

/// Each finding as its faults and its symptom.
fn findings(result: &Value) -> Vec<String> {
    let describe = |finding: &Value| {
        let faults: Vec<_> = finding["faults"].as_array().unwrap().iter().filter_map(Value::as_str).collect();
        format!("{} {}", faults.join("+"), finding["symptom"].as_str().unwrap())
    };
    let mut all: Vec<_> = result["findings"].as_array().unwrap().iter().map(describe).collect();
    all.sort();
    all
}

#[test]
fn an_error_a_hang_and_a_crash_are_told_apart_and_each_finding_runs() {
    let sandbox = with_caller();
    let [a, b] = [(); 2].map(|()| Server::healthy());
    let line = format!(
        "explore --depth 1 --timeout 5s --output json -- ./caller patient={} fragile={}",
        a.address, b.address
    );
    let result = squall(&sandbox, &line).exits(3).json();
    let (a, b) = (name_of(&a), name_of(&b));
    assert_eq!(
        findings(&result),
        [
            format!("{a}-down fails"),
            format!("{a}-once fails"),
            format!("{a}-slow hangs"),
            format!("{b}-down crashes")
        ]
    );
    assert!(sandbox.read("reports/explore.html").contains("hangs, so this call has no timeout"));
    assert_eq!(dependency(&result, "proxy", &a)["grade"], "hard");
    for finding in result["findings"].as_array().unwrap() {
        squall(&sandbox, &format!("run {}", finding["scenario"].as_str().unwrap())).exits(3);
        assert_eq!(sandbox.report()["command"]["symptom"], finding["symptom"]);
    }
}

#[test]
fn a_fallback_that_first_appears_under_a_fault_joins_the_search() {
    let sandbox = with_caller();
    let [primary, fallback] = [(); 2].map(|()| Server::healthy());
    let line =
        format!("explore --budget 7 --output json -- ./caller get={},{}", primary.address, fallback.address);
    let result = squall(&sandbox, &line).exits(3).says("joins the search").json();
    assert_eq!(findings(&result), [format!("{}-down+{}-down fails", name_of(&primary), name_of(&fallback))]);
    assert_eq!(dependency(&result["map"], "address", &fallback.address)["name"], name_of(&fallback));
}

#[test]
fn finding_nothing_is_a_pass_only_on_a_whole_map() {
    let (sandbox, server) = (with_caller(), Server::healthy());
    let line = format!("explore -- ./caller optional={}", server.address);
    squall(&sandbox, &line).exits(0).says("no failure found in 5 trials");
    squall(&sandbox, &line.replace("explore", "explore --budget 4")).exits(4).says("the budget was spent");
    let _socket = std::os::unix::net::UnixListener::bind(sandbox.path("db.sock")).unwrap();
    squall(&sandbox, &format!("{line} unix=db.sock"))
        .exits(4)
        .says("not tested: caller uses the Unix socket db.sock");
    squall(&sandbox, "explore -- ./caller").exits(4).says("made no TCP connection");
    squall(&sandbox, &format!("explore -- ./caller get={}", free_address()))
        .exits(1)
        .says("FAILED get: ConnectionRefused");
}

#[test]
fn a_dependency_that_only_the_clean_run_calls_is_not_called_unused() {
    let sandbox = with_caller();
    let [once, always] = [(); 2].map(|()| Server::healthy());
    sandbox.write(
        "t.sh",
        format!(
            "test -e seen || ./caller patient={} pid=seen; ./caller optional={}",
            once.address, always.address
        ),
    );
    let result = squall(&sandbox, "explore --depth 1 --output json -- sh t.sh").exits(4).json();
    assert_eq!(dependency(&result, "proxy", &name_of(&once))["grade"], "unknown");
}

#[test]
fn a_dependency_that_is_never_called_again_after_a_fault_is_not_soft() {
    let (sandbox, server) = (with_caller(), Server::healthy());
    sandbox.write("t.sh", format!("test -e dead || ./caller get={} || touch dead", server.address));
    let result = squall(&sandbox, "explore --depth 1 --output json -- sh t.sh").exits(4).json();
    assert_eq!(dependency(&result, "proxy", &name_of(&server))["grade"], "unknown");
    assert!(result["gaps"][0].as_str().unwrap().contains("its caller may have died"));
}

#[test]
fn a_caller_that_dies_of_the_last_fault_gives_no_pass() {
    let (sandbox, server) = (with_caller(), Server::healthy());
    let call = format!("./caller get={} || echo >>failures", server.address);
    sandbox.write("t.sh", format!("touch failures; test $(wc -l <failures) = 4 || {call}"));
    let result = squall(&sandbox, "explore --depth 1 --output json -- sh t.sh").exits(4).json();
    assert_eq!(dependency(&result, "proxy", &name_of(&server))["grade"], "unknown");
    assert!(result["gaps"][0].as_str().unwrap().contains("-lost-response`, so its caller may have died"));
}

#[test]
fn a_server_is_probed_at_its_pages_and_is_told_of_url_without_them() {
    let (sandbox, server, front) = (with_caller(), Server::healthy(), free_address());
    let command = format!("-- ./caller serve {front} fragile={}", server.address);
    squall(&sandbox, &format!("explore {command}")).exits(4).says("pass `--url`");
    let line =
        format!("explore --budget 2 --output json --url http://{front}/ --url http://{front}/work {command}");
    let result = squall(&sandbox, &line).exits(3).json();
    assert_eq!(findings(&result), [format!("{}-down crashes", name_of(&server))]);
    assert!(result["findings"][0]["output"].to_string().contains("FAILED fragile"));
}

#[test]
fn a_command_that_retries_for_ever_is_not_said_to_lack_a_timeout() {
    let (sandbox, server) = (with_caller(), Server::healthy());
    let command = format!(
        "command: until ./caller get={}; do sleep 0.1; done\ncommandTimeout: 10s\ncommandSilence: 60s\n",
        server.address
    );
    sandbox.write("a.yaml", one_fault(&server.address, "tcp.blackhole", "") + &command);
    squall(&sandbox, "explore a.yaml --budget 1")
        .exits(3)
        .says("does not end within 10s")
        .never_says("no timeout");
    sandbox.write("a.yaml", sandbox.read("a.yaml").replace("get=", "patient="));
    squall(&sandbox, "explore a.yaml --budget 1").exits(3).says("no timeout, or one over 10s");
}

#[test]
fn a_page_that_squall_chose_and_that_is_missing_gives_no_pass() {
    let (sandbox, server, front) = (with_caller(), Server::healthy(), free_address());
    let line = format!("explore --timeout 3s -- ./caller serve-404 {front} redis={}", server.address);
    squall(&sandbox, &line).exits(4).says("answers with status 404; pass `--url`");
}

#[test]
fn find_varies_the_delay_of_a_mapped_dependency_or_of_a_file() {
    let (sandbox, server) = (with_caller(), Server::healthy());
    sandbox.write("chaos/a.yaml", one_fault(&server.address, "tcp.latency", "delay: 1ms"));
    for start in [format!("--vary {}", name_of(&server)), "chaos/a.yaml --vary fault".to_owned()] {
        let line = format!(
            "find {start}.delay=1ms..3s --precision 100% --output json -- ./caller get={}",
            server.address
        );
        let result = squall(&sandbox, &line).exits(0).json();
        assert_eq!(result["shape"], "boundary", "{result:#}");
        assert!(result["summary"].as_str().unwrap().ends_with(": the command"));
    }
    let misspelt = format!("find --vary htp.delay=1ms..3s -- ./caller get={}", server.address);
    squall(&sandbox, &misspelt).exits(1).says("there is no dependency `htp`");

    let line = format!("explore chaos/a.yaml --auto --budget 2 -- ./caller get={}", server.address);
    squall(&sandbox, &line).exits(3);
    squall(&sandbox, "run reports/dep-down.chaos.yaml").exits(3).says("FAILED get");
}
