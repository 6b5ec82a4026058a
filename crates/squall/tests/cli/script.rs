//! `script.delay` and `script.exit`, on scripts that real shells run.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::support::{Sandbox, scenario, wait_until};

const JOB: &str = "#!/bin/sh\nset -e\ngo() {\n  echo \"went after $?\"\n}\nfalse || go\necho end\n";

fn with_script(text: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("it's here/job.sh", text);
    sandbox.sh("chmod 750 it*/job.sh");
    sandbox
}

const PATH: &str = "it's here/job.sh";

fn create(sandbox: &Sandbox, action: &str, flags: &[&str]) -> String {
    sandbox.create(&[&["script", action, "--path", PATH, "--function", "go"], flags].concat())
}

fn destroy(sandbox: &Sandbox, id: &str) -> Value {
    sandbox.squall(&["destroy", id]).exits(0);
    sandbox.status(id)["effect"].clone()
}

#[test]
fn a_delay_lands_only_once_the_function_has_slept_and_the_same_file_comes_back() {
    let sandbox = with_script(JOB);
    let facts =
        || fs::metadata(sandbox.path(PATH)).map(|it| (it.ino(), it.mode(), it.nlink(), it.modified().ok()));
    let before = facts().unwrap();
    let id = create(&sandbox, "delay", &["--delay", "300ms"]);
    assert_eq!(destroy(&sandbox, &id)["landed"], false);

    let id = create(&sandbox, "delay", &["--delay", "300ms"]);
    assert_eq!(sandbox.sh("PATH=/nowhere ./it*/job.sh"), "went after 1\nend");
    assert_eq!(destroy(&sandbox, &id)["landed"], false, "there was no `sleep` to run");

    let id = create(&sandbox, "delay", &["--delay", "300ms"]);
    assert_eq!(facts().unwrap().1, before.1);
    for shell in ["sh", "bash"] {
        let began = Instant::now();
        assert_eq!(sandbox.sh(&format!("{shell} it*/job.sh")), "went after 1\nend");
        assert!(began.elapsed() >= Duration::from_millis(300));
    }
    let effect = destroy(&sandbox, &id);
    assert_eq!((&effect["landed"], &effect["touched"]), (&true.into(), &2.into()));
    assert_eq!((sandbox.read(PATH).as_str(), facts().unwrap()), (JOB, before));
    assert_eq!(sandbox.sh("ls -A it*"), "job.sh");
}

#[test]
fn an_exit_prints_its_message_as_text() {
    let sandbox = with_script(JOB);
    let message = "it's \"$HOME\" `touch ran`; $(touch ran) %s \\n\n}";
    let id = create(&sandbox, "exit", &["--code", "7", "--message", message]);
    assert_eq!(sandbox.shell("./it*/job.sh").exits(7).stdout, format!("{message}\n"));
    assert!(!sandbox.has("ran"));
    assert_eq!(destroy(&sandbox, &id)["touched"], 1);
}

#[test]
fn a_running_shell_is_not_disturbed_and_one_that_read_the_fault_loses_it_with_the_undo() {
    let sandbox = with_script("go() { echo went; }\n: >$1\nuntil [ -e undone ]; do sleep 0.05; done\ngo\n");
    let start = |name: &str| {
        let started = sandbox.start_command(sandbox.command("bash").args([PATH, name]));
        wait_until("it has read the function", || sandbox.has(name));
        started
    };
    let early = start("early");
    let id = create(&sandbox, "exit", &[]);
    let late = start("late");
    destroy(&sandbox, &id);
    sandbox.write("undone", "");
    for shell in [early, late] {
        let finished = shell.finish().exits(0);
        assert_eq!((finished.stdout.as_str(), finished.stderr.as_str()), ("went\n", ""));
    }
    assert_eq!(sandbox.sh("ls -A it*"), "job.sh");
}

#[test]
fn the_undo_keeps_what_someone_else_did_meanwhile() {
    for (edit, name, text, mode) in [
        ("echo '# mine' >>job.sh", "job.sh", format!("{JOB}# mine\n"), "750"),
        ("sed -i '1a # mine' job.sh", "job.sh", JOB.replacen('\n', "\n# mine\n", 1), "750"),
        ("chmod 700 job.sh", "job.sh", JOB.to_owned(), "700"),
        ("echo new >job.sh", "job.sh", "new\n".to_owned(), "750"),
        ("mv job.sh old.sh", "old.sh", JOB.to_owned(), "750"),
    ] {
        let sandbox = with_script(JOB);
        let id = create(&sandbox, "exit", &[]);
        sandbox.sh(&format!("cd it*; {edit}"));
        destroy(&sandbox, &id);
        assert_eq!(sandbox.read(&format!("it's here/{name}")), text, "{edit}");
        assert_eq!(sandbox.sh("cd it*; stat -c '%n %a' $(ls -A)"), format!("{name} {mode}"), "{edit}");
    }
}

#[test]
fn a_run_in_which_the_function_is_never_called_is_inconclusive() {
    let sandbox = with_script(JOB);
    for (command, exit) in [("true", 4), ("./it*/job.sh", 0)] {
        let yaml = scenario(&format!(
            "faults: [{{name: f, kind: script.delay, duration: 2s, params: {{path: \"{PATH}\", function: go, delay: 1ms}}}}]\n\
             probes: [{{type: cmd, command: '{command}', interval: 100ms, timeout: 30s}}]\nhypotheses: [error_rate < 50%]"
        ));
        sandbox.run(&yaml, &["--yes"]).exits(exit);
    }
}

#[test]
fn a_function_that_is_missing_or_defined_twice_is_an_error() {
    for (text, error) in
        [("gone() { :; }\n", "defines no function `go`"), ("go() { :; }\ngo() { :; }\n", "more than once")]
    {
        let sandbox = with_script(text);
        sandbox
            .squall(&["create", "script", "exit", "--path", PATH, "--function", "go"])
            .exits(1)
            .says(error);
        assert_eq!((sandbox.read(PATH).as_str(), sandbox.sh("ls -A it*").as_str()), (text, "job.sh"));
    }
}

#[test]
fn neither_the_message_nor_the_path_is_in_the_code() {
    let sandbox = Sandbox::new();
    let path = "$(touch ran)'; touch ran; '%s\\é\n/job.sh";
    sandbox.write(path, "IFS=:\ngo() { echo went; }\ngo\n");
    let message = "x; touch ran; $(touch ran)";
    let id = sandbox.create(&["script", "exit", "--path", path, "--function", "go", "--message", message]);
    assert!(!sandbox.read(path).contains("touch"));
    for shell in ["sh", "bash"] {
        let finished = sandbox.start_command(sandbox.command(shell).args(["-eu", path])).finish().exits(1);
        assert_eq!((finished.stdout, finished.stderr), (format!("{message}\n"), String::new()));
    }
    assert_eq!(destroy(&sandbox, &id)["touched"], 2);
    assert!(!sandbox.has("ran"));
}

#[test]
fn a_definition_in_quotes_or_in_a_here_document_is_only_text() {
    for text in
        ["cat >out.sh <<EOF\ngo() { :; }\nEOF\n", "sh -c '\ngo() { :; }\ngo'\n", "x=\"\ngo() { :; }\"\n"]
    {
        let sandbox = with_script(text);
        sandbox
            .squall(&["create", "script", "exit", "--path", PATH, "--function", "go"])
            .exits(1)
            .says("defines no function `go`");
        sandbox.write(PATH, format!("{text}go() {{ :; }}\ngo\n"));
        create(&sandbox, "exit", &["--code", "7"]);
        assert!(sandbox.read(PATH).starts_with(text));
        sandbox.shell("sh it*/job.sh").exits(7);
    }
}

#[test]
fn an_undo_that_cannot_take_the_code_out_ends_the_fault_and_fails_until_it_can() {
    for away in ["it's here/old.sh", "old.sh"] {
        let sandbox = with_script(JOB);
        let id = create(&sandbox, "exit", &[]);
        fs::rename(sandbox.path(PATH), sandbox.path(away)).unwrap();
        let writer = fs::File::options().append(true).open(sandbox.path(away)).unwrap();
        sandbox.squall(&["destroy", &id]).says("someone else");
        sandbox.squall(&["recover"]).says("someone else");
        assert_eq!(sandbox.sh(&format!("sh \"{away}\"")), "went after 1\nend");
        drop(writer);
        fs::rename(sandbox.path(away), sandbox.path("it's here/old.sh")).unwrap();
        wait_until("the undo has succeeded", || {
            sandbox.squall(&["recover"]);
            sandbox.sh("ls -A it*") == "old.sh"
        });
        assert_eq!(sandbox.read("it's here/old.sh"), JOB);
    }
}

#[test]
fn the_undo_does_not_mind_how_large_the_script_has_become() {
    let largest = format!("{JOB}{}", "#".repeat((4 << 20) - JOB.len()));
    let sandbox = with_script(&largest);
    destroy(&sandbox, &create(&sandbox, "exit", &[]));
    assert!(sandbox.read(PATH) == largest);

    let too_large = format!("{largest}#");
    sandbox.write(PATH, JOB);
    let id = create(&sandbox, "exit", &[]);
    sandbox.write(PATH, &too_large);
    assert_eq!(destroy(&sandbox, &id)["landed"], false);
    assert!(sandbox.read(PATH) == too_large);
    assert_eq!(sandbox.sh("ls -A it*"), "job.sh");
    sandbox.squall(&["create", "script", "exit", "--path", PATH, "--function", "go"]).says("larger than 4MB");
}
