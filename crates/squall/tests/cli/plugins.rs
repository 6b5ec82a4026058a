//! Kinds that a spec and an executable in `SQUALL_HOME/plugins` add.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::support::{
    BINARY, Sandbox, Server, Signal, is_running, repository, scenario, signal, transcript, wait_until,
};

const OK: &str = r#"echo '{"code":200,"success":true}'"#;
const CLUTTER: [&str; 6] = ["folder", "clutter", "--path", "spool", "--count", "7"];

/// Writes a file in the plugins folder, with modes that do not depend on the umask.
fn install(sandbox: &Sandbox, name: &str, content: &str) {
    sandbox.write(&format!("home/plugins/{name}"), content);
    for path in sandbox.path(&format!("home/plugins/{name}")).ancestors() {
        if path.starts_with(sandbox.path("home")) {
            fs::set_permissions(path, Permissions::from_mode(0o700)).unwrap();
        }
    }
}

pub(crate) fn with_example() -> Sandbox {
    let sandbox = Sandbox::new();
    for name in ["clutter/clutter", "clutter/clutter.yaml"] {
        install(
            &sandbox,
            name,
            &fs::read_to_string(repository().join("examples/plugins").join(name)).unwrap(),
        );
    }
    sandbox.write("spool/theirs", "");
    sandbox
}

fn spec(target: &str, keys: &str) -> String {
    format!("items: [{{target: {target}, actions: [{{action: act, programs: [run], {keys}}}]}}]")
}

/// A sandbox with the plugin kind `toy.act`, whose executor saves its arguments in a file named `create` or `destroy`.
fn with_toy(keys: &str, create: &str, destroy: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    install(&sandbox, "toy.yaml", &spec("toy", keys));
    let script = format!(
        "#!/bin/sh\nprintf '%s\\n' \"$@\" >\"$1\"\nif [ $1 = create ]; then\n{create}\nelse\n{destroy}\nfi\n"
    );
    install(&sandbox, "bin/run", &script);
    sandbox
}

fn clutter(sandbox: &Sandbox) -> usize {
    assert!(sandbox.has("spool/theirs"));
    fs::read_dir(sandbox.path("spool")).unwrap().count() - 1
}

fn around(server: &Server, kind: &str, params: &str) -> String {
    scenario(&format!(
        "faults: [{{name: fault, kind: {kind}, duration: 1s, params: {{{params}}}}}]\n\
         probes: [{{url: 'http://{}/', interval: 25ms}}]\nhypotheses: [error_rate < 50%]",
        server.address
    ))
}

#[test]
fn a_plugin_is_listed_wherever_kinds_are() {
    let transcript = transcript!();
    let sandbox = with_example();
    sandbox.squall(&["faults"]).exits(0).says("folder.clutter").never_says("warning");
    sandbox.squall(&["faults", "--markdown"]).exits(0).never_says("folder.clutter");
    let help = sandbox.squall(&["create", "folder", "clutter", "--help"]).exits(0);
    help.record(&transcript);
    sandbox.squall(&["schema"]).exits(0).says("folder.clutter").says("The folder, which must exist.");
    sandbox.squall(&["hub", "list"]).exits(0).says("folder.clutter");
    sandbox.squall(&["new", "--kind", "folder.clutter"]).exits(0);
    sandbox.squall(&["validate", "--strict", "folder-clutter.chaos.yaml"]).exits(0);
}

#[test]
fn a_scenario_gets_the_measured_effect_and_is_held_to_the_spec_and_to_policy() {
    let transcript = transcript!();
    let sandbox = with_example();
    let server = Server::healthy();
    let yaml = |params| around(&server, "folder.clutter", params);
    sandbox.validate(yaml("path: spool, cuont: 1"), &[]).exits(1).record(&transcript);
    sandbox.validate(yaml("count: 1"), &[]).exits(1).record(&transcript);
    sandbox.validate(yaml("path: ''"), &[]).exits(1).record(&transcript);
    sandbox.run(&yaml("path: spool"), &["--untrusted"]).exits(2).record(&transcript);
    sandbox.run(&yaml("path: spool"), &["--untrusted", "--allow-commands"]).exits(0);
    let effect = &sandbox.report()["faultLog"][0]["effect"];
    assert_eq!(
        (&effect["evidence"], effect["measured"].as_f64()),
        (&json!("measured"), Some(100.0)),
        "{effect}"
    );
    assert_eq!(clutter(&sandbox), 0);
}

#[test]
fn a_timeout_undoes_it() {
    let sandbox = with_example();
    let id = sandbox.create(&[&CLUTTER[..], &["--timeout", "500ms"]].concat());
    assert_eq!(sandbox.wait_for_status(&id, "undone")["effect"]["measured"].as_f64(), Some(7.0));
    assert_eq!(clutter(&sandbox), 0);
}

#[test]
fn it_is_undone_after_kill_9_even_without_its_spec() {
    let sandbox = with_example();
    let id = sandbox.create(&CLUTTER);
    assert_eq!(clutter(&sandbox), 7);
    signal(sandbox.runner_of(&id), Signal::KILL);
    wait_until("the watchdog has undone it", || clutter(&sandbox) == 0);

    let id = sandbox.create(&CLUTTER);
    sandbox.kill_with_watchdog(sandbox.runner_of(&id));
    fs::remove_file(sandbox.path("home/plugins/clutter/clutter.yaml")).unwrap();
    assert_eq!(clutter(&sandbox), 7);
    sandbox.squall(&["recover"]).exits(0);
    assert_eq!(clutter(&sandbox), 0);
}

#[test]
fn an_agent_needs_the_owners_grant() {
    use std::io::{BufRead, BufReader, Write, pipe};

    let sandbox = with_example();
    install(&sandbox, "broken.yaml", "items: [");
    let (stdin, mut input) = pipe().unwrap();
    let (output, stdout) = pipe().unwrap();
    let mut command = sandbox.command("timeout");
    command.args(["90", BINARY, "mcp", "serve"]).env("SQUALL_MCP_ALLOW", "allow-commands");
    let _server = crate::support::Owned::spawn(command.stdin(stdin).stdout(stdout));
    drop(command);
    let mut lines = BufReader::new(output).lines();
    let mut ask = |method: &str, params: Value| {
        writeln!(input, "{}", json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))
            .unwrap();
        let mut messages = lines.by_ref().map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
        messages.find(|message| message["id"] == 1).unwrap()["result"].to_string()
    };
    ask(
        "initialize",
        json!({"protocolVersion": "2024-11-05", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}),
    );
    assert!(ask("tools/call", json!({"name": "list_faults", "arguments": {}})).contains("folder.clutter"));
    let mut fault = json!({"kind": "folder.clutter", "params": {"path": "spool", "count": 3}});
    let refused = ask("tools/call", json!({"name": "create", "arguments": fault}));
    assert!(refused.contains("--allow-commands") && clutter(&sandbox) == 0, "{refused}");
    fault["allow-commands"] = true.into();
    let created = ask("tools/call", json!({"name": "create", "arguments": fault}));
    assert_eq!(clutter(&sandbox), 3, "{created}");
}

#[test]
fn values_arrive_as_they_are_and_secrets_stay_masked() {
    let transcript = transcript!();
    let flags =
        "flags: [{name: text}, {name: api-token}, {name: loud, noArgs: true}, {name: quiet, noArgs: true}]";
    let destroy = format!("if [ -e mended ]; then {OK}; else echo \"bad ${{6#*=}}\"; exit 1; fi");
    let sandbox = with_toy(flags, OK, &destroy);
    let typed =
        ["toy", "act", "--text", "a b; $(touch x)", "--api-token", "hunter22", "--loud", "--quiet=false"];
    sandbox.squall(&[&["create", "--dry-run"], &typed[..]].concat()).exits(0).never_says("hunter22");
    assert!(!sandbox.has("create"));
    let id = sandbox.create(&typed);
    let created = sandbox.read("create");
    let words: Vec<&str> = created.lines().filter(|word| !word.starts_with("--uid=")).collect();
    assert_eq!(
        words,
        ["create", "toy", "act", "--text=a b; $(touch x)", "--api-token=hunter22", "--loud=true"]
    );
    assert_eq!(sandbox.status(&id)["effect"]["evidence"], "confirmed");
    let failed = sandbox.squall(&["destroy", &id]).record(&transcript).never_says("hunter22");
    assert_ne!(failed.code, Some(0));
    sandbox.write("mended", "");
    sandbox.squall(&["destroy", &id]).exits(0);
    assert_eq!(sandbox.read("destroy"), created.replacen("create", "destroy", 1));
    assert!(
        !sandbox.has("x")
            && !(sandbox.status(&id).to_string() + &sandbox.read("home/audit.log")).contains("hunter22")
    );
}

#[test]
fn what_is_broken_is_reported_once_and_skipped() {
    let transcript = transcript!();
    let sandbox = with_toy("flags: [{name: allowCommands, noArgs: true}]", OK, OK);
    let cases = [
        ("a.yaml", "items: [".to_owned(), "a.yaml: it is skipped: line"),
        ("b.yaml", spec("exec", ""), "`exec` is a built-in kind"),
        ("c.yaml", spec("cpu", "").replace("action: act", "action: hog"), "`cpu.hog` is a built-in kind"),
        ("d.yaml", spec("dashes", "flags: [{name: '--x'}]"), "`--x` cannot be a name"),
        ("e/e.yaml", spec("lonely", ""), "there is no executor `run`"),
        ("f/f.yaml", spec("open", ""), "others can write to"),
        ("z.yaml", spec("toy", ""), "toy.yaml has it already"),
    ];
    cases.iter().for_each(|(name, text, _)| install(&sandbox, name, text));
    install(&sandbox, "f/run", "#!/bin/sh\n");
    fs::set_permissions(sandbox.path("home/plugins/f/run"), Permissions::from_mode(0o757)).unwrap();
    let listed = sandbox.squall(&["--output", "json", "faults"]).exits(0);
    for (_, _, problem) in &cases {
        assert_eq!(listed.stderr.matches(problem).count(), 1, "{problem}: {}", listed.stderr);
    }
    let kinds = listed.json();
    let added: Vec<_> = kinds.as_array().unwrap().iter().filter(|kind| kind["plugin"] == true).collect();
    assert_eq!((added.len(), &added[0]["kind"], &added[0]["params"]), (1, &json!("toy.act"), &json!([])));
    listed.says("`--allow-commands` belongs to `squall create`");
    sandbox.squall(&["create", "lonely", "act"]).exits(2).record(&transcript);
    assert_eq!(sandbox.squall(&["schema"]).exits(0).stderr, "");
}

#[test]
fn no_flag_of_create_can_be_taken() {
    let help = Sandbox::new().squall(&["create", "--help"]).exits(0).stdout;
    let own = help.lines().filter_map(|line| line.trim_start().trim_start_matches("-h, ").strip_prefix("--"));
    let own: Vec<_> = own.map(|line| format!("{{name: {}}}", line.split(' ').next().unwrap())).collect();
    assert!(own.len() > 15, "{help}");
    let sandbox = with_toy(&format!("flags: [{}]", own.join(", ")), OK, OK);
    assert_eq!(
        sandbox.squall(&["faults", "toy.act", "--output", "json"]).exits(0).json()["params"],
        json!([])
    );
}

#[test]
fn an_executor_that_misbehaves_fails_its_fault_and_is_cleaned_up_after() {
    for (keys, create, problem) in [
        ("commandTimeout: 2s", "wait", "gave no answer within 2s"),
        ("", "echo oops >&2; kill -9 $$", "was killed by signal 9 its last output: | oops"),
        ("", "yes rubbish | head -c 3000000", "did not print one response"),
        ("", r#"echo '{"success":true,"effect":{"measured":"lots"}}'"#, "malformed response"),
        ("actionProcessHang: true", "sleep 0.2; exit 3", "exited with status 3, but must run"),
        ("actionProcessHang: true, confirms: true, commandTimeout: 2s", "wait", "gave no answer"),
    ] {
        let sandbox = with_toy(keys, &format!("sleep 600 >/dev/null 2>&1 & echo $! >child\n{create}"), OK);
        sandbox.squall(&["create", "toy", "act"]).exits(1).says(problem);
        assert!(sandbox.has("destroy") && !is_running(sandbox.pid_in("child")), "{create}");
    }
}

#[test]
fn a_refusal_is_passed_on_and_nothing_is_destroyed() {
    let transcript = transcript!();
    let sandbox = with_toy("", r#"echo '{"code":45000,"success":false,"error":"it is there already"}'"#, OK);
    sandbox.squall(&["create", "toy", "act"]).exits(1).record(&transcript);
    assert!(!sandbox.has("destroy"));
}

#[test]
fn a_resident_executor_is_watched_and_ended_with_its_group() {
    let create = format!(
        r#"echo $$ >leader; sleep 600 & echo $! >child; echo a log line; {OK}; sleep 0.1
        echo '{{"success":true,"effect":{{"measured":5,"unit":"locks"}}}}'; wait"#
    );
    let sandbox = with_toy("actionProcessHang: true, confirms: true", &create, OK);
    let are_gone = || ["leader", "child"].iter().all(|name| !is_running(sandbox.pid_in(name)));

    sandbox.run(&around(&Server::healthy(), "toy.act", ""), &[]).exits(0);
    assert_eq!(sandbox.report()["faultLog"][0]["effect"]["measured"].as_f64(), Some(5.0));
    assert!(are_gone());

    let id = sandbox.create(&["toy", "act"]);
    assert!(!are_gone());
    signal(sandbox.runner_of(&id), Signal::KILL);
    wait_until("the watchdog has ended them", are_gone);

    let id = sandbox.create(&["toy", "act"]);
    signal(sandbox.pid_in("leader"), Signal::KILL);
    assert!(sandbox.wait_for_status(&id, "failed").to_string().contains("was killed by signal 9"));
    wait_until("its child is ended", are_gone);
}
