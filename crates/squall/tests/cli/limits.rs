//! What is past a stated limit is refused, without first taking much memory or CPU time.

use std::fs::File;

use crate::support::{BINARY, Finished, Sandbox, scenario};

const FAULT: &str = "faults: [{name: f, kind: exec, duration: 1s, params: {inject: 'true', undo: 'true'}}]\n";
const PROBE: &str = "probes: [{url: 'http://127.0.0.1:1/'}]\n";

/// The kernel kills it past 20 s of CPU time, and gives it no more than `megabytes`.
fn capped(sandbox: &Sandbox, megabytes: u32, words: &str) -> Finished {
    let script = format!("ulimit -d {} && ulimit -t 20 && exec \"$0\" {words}", megabytes << 10);
    sandbox.start_command(sandbox.command("sh").args(["-c", &script, BINARY])).finish()
}

/// A sparse file, which takes no room.
fn huge(sandbox: &Sandbox, name: &str) {
    sandbox.write(name, "");
    File::options().write(true).open(sandbox.path(name)).unwrap().set_len(8 << 30).unwrap();
}

#[test]
fn no_command_reads_a_huge_or_endless_file_whole() {
    let sandbox = Sandbox::new();
    huge(&sandbox, "huge");
    for file in ["huge", "/dev/zero"] {
        for command in ["validate", "run", "explore", "find --vary f.x=1..2", "export job --image a:1"] {
            capped(&sandbox, 128, &format!("{command} {file}")).exits(1).says("1 MiB");
        }
        capped(&sandbox, 128, &format!("stream validate {file}")).exits(1).says("8 MiB");
        for command in ["diagnose", "report --file", "stream from-report", "compare huge"] {
            capped(&sandbox, 640, &format!("{command} {file}")).exits(1).says("256 MiB");
        }
    }
    capped(&sandbox, 128, "daemon huge").exits(1).says("1 MiB");
    huge(&sandbox, ".squall/hub.lock");
    capped(&sandbox, 128, "hub list").exits(0).says("hub.lock");
    huge(&sandbox, "home/plugins/huge.yaml");
    capped(&sandbox, 128, "faults").exits(0).says("1 MiB");
}

#[test]
fn a_scenario_that_is_small_but_asks_for_too_much_is_refused() {
    let sandbox = Sandbox::new();
    let expecting = |what: &str| format!("{FAULT}probes: [{{url: 'http://127.0.0.1:1/', expect: {what}}}]\n");
    let path = |path: String| expecting(&format!("{{json: [{{path: '{path}'}}]}}"));
    let quadrupling =
        (1..60).map(|level| format!("k{level}: &a{level} [{}]\n", format!("*a{}, ", level - 1).repeat(4)));
    let cases = [
        (format!("a: {}", "[".repeat(100_000)), "nesting is too deep"),
        (format!("a: {}{}", "{a: ".repeat(40), "}".repeat(40)), "nesting is too deep"),
        (format!("a:\n{}", "- ".repeat(5_000)), "nesting is too deep"),
        (format!("k0: &a0 x\n{}", quadrupling.collect::<String>()), "aliases are expanded"),
        (format!("a: &a {}\nb: [{}]", "x".repeat(500_000), "*a, ".repeat(1_000)), "aliases are expanded"),
        (
            format!("{FAULT}probes:\n{}", "- {url: 'http://127.0.0.1:1/'}\n".repeat(20_000)),
            "too many entries",
        ),
        (FAULT.replace("1s", "2400h") + "probes: [{url: 'http://127.0.0.1:1/', interval: 10ms}]", "samples"),
        (FAULT.replace("1s", "9999h") + PROBE, "year"),
        ((0..5_000).map(|key| format!("key{key}: 1\n")).collect(), "key99"),
        (expecting("{body: {matches: '((a{1000}){1000}){1000}'}}"), "regular expression"),
        (path(format!("$[?{}@.a{}]", "(".repeat(50_000), ")".repeat(50_000))), "JSONPath"),
        (path(format!("$[?{}@.a", "(".repeat(40))), "JSONPath"),
        (path(format!("${}", "[?@".repeat(40))), "JSONPath"),
    ];
    for (yaml, message) in cases {
        sandbox.write("a.yaml", scenario(&yaml));
        capped(&sandbox, 128, "validate a.yaml").exits(1).says(message).never_says("key100");
    }

    let faults = (0..200)
        .map(|n| format!("- {{name: f{n}, kind: exec, duration: 1s, params: {{inject: a, undo: b}}}}\n"));
    sandbox.write("a.yaml", scenario(&format!("{PROBE}faults:\n{}", faults.collect::<String>())));
    capped(&sandbox, 128, "explore a.yaml --depth 200").exits(2).says("combinations");
}
