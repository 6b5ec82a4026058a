//! A call that fails leaves no earlier pass where its reports were to go.

use crate::support::{Sandbox, Server, Signal, proxied, signal, transcript};

const SUMMARIES: [&str; 4] = ["--junit", "junit.xml", "--markdown", "summary.md"];
const REPORTS: [&str; 4] = ["report.json", "report.html", "junit.xml", "summary.md"];

fn passing(server: &Server) -> String {
    proxied(&server.address, "http.latency", "delay: 1ms", "hypotheses: [error_rate < 5%]")
}

#[test]
fn earlier_reports_go_however_the_next_call_fails() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let yaml = passing(&server);
    sandbox.run(&yaml, &SUMMARIES).exits(0);
    let earlier = REPORTS.map(|name| sandbox.read(name));
    let restore = || REPORTS.iter().zip(&earlier).for_each(|(name, text)| sandbox.write(name, text));

    sandbox.run(&yaml, &[&SUMMARIES[..], &["--dry-run"]].concat()).exits(0);
    assert_eq!(REPORTS.map(|name| sandbox.read(name)), earlier);
    for (broken, exit) in [
        (format!("{yaml}faults: ["), 1),
        (yaml.replace(&server.address, "shop.example:80"), 2),
        (yaml.replace("timeout: 10s", "expect: {status: 204}"), 1),
    ] {
        restore();
        sandbox.run(&broken, &SUMMARIES).exits(exit);
        assert!(REPORTS.iter().zip(&earlier).all(|(name, text)| sandbox.read(name) != *text), "{broken}");
    }

    restore();
    sandbox.write("reports/test.json", &earlier[0]);
    for elsewhere in [&["--otu", "other.json"][..], &["--out-dir", ""], &["--out"], &["--repeat", "3"]] {
        sandbox.run(&yaml, &[&SUMMARIES[..], &["--seed", ""], elsewhere].concat()).exits(2);
        assert_eq!(REPORTS.map(|name| sandbox.has(name)), [true, true, false, false], "{elsewhere:?}");
    }
    sandbox.run(&yaml, &["--yes", "--allow-process", "test.chaos.yaml", "--seed", ""]).exits(2);
    assert_eq!(REPORTS.map(|name| sandbox.has(name)), [false; 4]);
    assert!(sandbox.has("reports/test.json"));

    restore();
    let mut run = sandbox.start_run(&yaml.replace("duration: 1s", "duration: 50s"), &SUMMARIES);
    run.wait_for_notice("`fault` started");
    signal(run.process.pid(), Signal::KILL);
    run.finish();
    assert_eq!(REPORTS.map(|name| sandbox.has(name)), [false; 4]);
}

#[test]
fn a_bad_file_takes_only_its_own_reports_from_a_folder_and_nothing_that_is_no_report() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let yaml = passing(&server);
    sandbox.run(&yaml, &["--out-dir", "out"]).exits(0);
    sandbox.write("out/other.json", sandbox.read("out/test.json"));
    sandbox.write("notes.md", "## My notes\n");
    sandbox.squall(&["run", "absent.yaml", "--out-dir", "out", "--tag", "other"]).exits(2);
    sandbox.run(&format!("{yaml}faults: ["), &["--out-dir", "out", "--markdown", "notes.md"]).exits(1);
    let left = ["out/test.json", "out/test.html", "out/other.json", "notes.md"].map(|name| sandbox.has(name));
    assert_eq!(left, [false, false, true, true]);

    sandbox.write("report.json", sandbox.read("out/other.json"));
    for command in ["run", "report"] {
        sandbox.squall(&[command, "report.json"]).exits(1);
        assert!(sandbox.has("report.json"), "{command}");
    }
    sandbox.write("report.json", r#"{"tool": "pytest", "summary": {"passed": 3}}"#);
    sandbox.squall(&["run", "missing.yaml"]).exits(1);
    assert!(sandbox.has("report.json"));
}

#[test]
fn a_search_that_fails_leaves_no_earlier_report() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    sandbox.write("test.chaos.yaml", passing(&server));
    sandbox.squall(&["explore", "test.chaos.yaml"]).exits(0);
    sandbox.write("test.chaos.yaml", "faults: [");
    sandbox.squall(&["explore", "test.chaos.yaml"]).exits(1);
    assert!(!sandbox.has("reports/explore.json") && !sandbox.has("reports/explore.html"));
}

#[cfg(target_os = "linux")]
#[test]
fn output_that_cannot_be_written_is_an_error() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    for words in ["schema", "faults", "faults --output json", "--help", "completions bash"] {
        let mut command = sandbox.command("sh");
        command.args(["-c", &format!("exec \"$0\" {words} >/dev/full"), crate::support::BINARY]);
        sandbox.start_command(&mut command).finish().exits(1).record(&transcript);
    }
}
