//! Bad parameters, consent, and litmus-lite's spelling of the same kinds.

use super::one_fault;
use crate::support::{Sandbox, number, transcript};

#[test]
fn a_bad_parameter_is_an_error_with_its_place() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    for (kind, params) in [
        ("cpu.hog", "workers: 0"),
        ("cpu.hog", "workers: 1025"),
        ("cpu.hog", "percent: 0"),
        ("cpu.hog", "percent: 5, upTo: 50"),
        ("cpu.hog", "cpus: 3-1"),
        ("memory.hog", "size: 1024"),
        ("memory.hog", "size: 0MB"),
        ("memory.hog", "size: 5TB"),
        ("memory.hog", "rate: 1TB/s"),
        ("disk.fill", "size: 1MB, upTo: 50"),
        ("disk.fill", "upTo: 0"),
        ("disk.fill", "path: ''"),
        ("disk.fill", "path: ~other/data"),
        ("disk.burn", "read: false, write: false"),
        ("disk.burn", "size: 1KB"),
        ("disk.burn", "blockSize: 5KB"),
        ("disk.fill", "upTo: 50, reserve: 1MB"),
        ("memory.hog", "size: 1MB, includeCache: true"),
        ("process.hog", "count: 0"),
        ("script.delay", "path: a.sh, function: 'go()', delay: 0s"),
        ("script.exit", "path: a.sh, function: go, code: 256"),
        ("systemd.stop", "unit: 'web*'"),
        ("port.occupy", "port: 0"),
        ("port.occupy", "port: 65536"),
        ("port.occupy", "port: 80, address: '127.0.0.1:80'"),
    ] {
        sandbox.validate(one_fault(kind, params), &["--yes"]).exits(1).record(&transcript);
    }
}

#[test]
fn only_small_hogs_and_loopback_ports_need_no_flag() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    for (kind, params) in
        [("cpu.hog", "workers: 16"), ("memory.hog", "size: 256MB"), ("port.occupy", "port: 8080")]
    {
        sandbox.validate(one_fault(kind, params), &[]).exits(0);
    }
    for (kind, params, flag) in [
        ("cpu.hog", "workers: 17", "--yes"),
        ("cpu.hog", "cpus: 0-16", "--yes"),
        ("cpu.hog", "upTo: 10", "--yes"),
        ("memory.hog", "size: 257MB", "--yes"),
        ("memory.hog", "upTo: 10", "--yes"),
        ("memory.hog", "reserve: 1GB", "--yes"),
        ("process.hog", "count: 1", "--yes"),
        ("script.exit", "path: a.sh, function: go", "--yes"),
        ("systemd.stop", "unit: web", "--yes"),
        ("disk.fill", "size: 1KB", "--yes"),
        ("disk.burn", "read: true", "--yes"),
        ("port.occupy", "port: 8080, address: 0.0.0.0", "--allow-target 0.0.0.0"),
        ("port.occupy", "port: 8080, address: '::'", "--allow-target ::"),
    ] {
        sandbox.validate(one_fault(kind, params), &[]).exits(2).record(&transcript);
        sandbox.validate(one_fault(kind, params), &flag.split(' ').collect::<Vec<_>>()).exits(0);
    }
}

#[test]
fn a_litmus_lite_file_has_its_defaults_and_bare_sizes() {
    let sandbox = Sandbox::new();
    let sandbox_folder = sandbox.path("").to_str().unwrap().to_owned();
    let sandbox = sandbox.with_env("HOME", &sandbox_folder).with_env("TMPDIR", &sandbox_folder);
    let file = |faults: &str| {
        format!(
            "metadata: {{name: old}}\nbaseline: 300ms\nrecover: 300ms\nfaults:\n{faults}\n\
             probes: [{{name: idle, type: cmd, command: 'true', timeout: 30s}}]"
        )
    };
    let defaults = "- {name: a, kind: cpu.hog, duration: 1s}\n- {name: b, kind: disk.fill, duration: 1s}\n\
                    - {name: c, kind: cpu.hog, duration: 1s, params: {workers: 2.7}}";
    sandbox
        .run(&file(defaults), &["-yes", "--dry-run"])
        .exits(0)
        .says("1 worker at 100%")
        .says("2 workers at 100%")
        .says("16MB in an unlinked file");

    let faults = "- {name: a, kind: memory.hog, duration: 2s}\n\
                  - {name: b, kind: memory.hog, duration: 2s, params: {size: 1000}}\n\
                  - {name: c, kind: disk.fill, duration: 2s, params: {size: '1048576', path: ~/fill.bin}}";
    sandbox.run(&file(faults), &["-yes"]).exits(0);
    let report = sandbox.report();
    let sizes = report["faultLog"].as_array().unwrap().iter().map(|fault| number(&fault["intensity"]));
    assert_eq!(sizes.collect::<Vec<_>>(), [33_554_432.0, 1000.0, 1_048_576.0]);
    assert!(super::says(&report["faultLog"][2]["targets"][0], "fill.bin") && !sandbox.has("fill.bin"));
}
