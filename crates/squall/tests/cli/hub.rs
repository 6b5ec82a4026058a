//! `squall hub`: the built-in items, and teams' hubs in local git repositories.

use std::collections::BTreeMap;
use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};
use serde_json::{Value, json};

use crate::support::{
    BINARY, Finished, Reply, Sandbox, Server, Signal, free_address, signal, transcript, wait_until,
};

fn list(sandbox: &Sandbox) -> Vec<Value> {
    sandbox.squall(&["hub", "list", "--output", "json"]).exits(0).json().as_array().unwrap().clone()
}

#[test]
fn every_item_is_valid_under_strict_with_the_grants_that_import_names() {
    let sandbox = Sandbox::new();
    let items = list(&sandbox);
    for kind in sandbox.squall(&["faults", "--output", "json"]).exits(0).json().as_array().unwrap() {
        assert!(items.iter().any(|item| item["id"] == kind["kind"]), "{} has no template", kind["kind"]);
    }
    for item in &items {
        let id = item["id"].as_str().unwrap();
        let kind = item["kind"].as_str().unwrap();
        let made = sandbox.squall(&["hub", "import", id, "--untrusted", "--output", "json"]).exits(0).json();
        let path = made["path"].as_str().unwrap();
        let grants = made["grants"].as_array().unwrap();
        let mut args = vec!["validate", "--strict", "--untrusted", path];
        args.extend(grants.iter().flat_map(|grant| grant.as_str().unwrap().split(' ')));
        sandbox.squall(&args).exits(0);
        let yaml = sandbox.read(path);
        assert!(yaml.contains(&format!("kind: {kind}\n")), "{id}");
        assert_eq!(
            yaml.contains("python"),
            ["process.pause", "process.kill", "process.signal"].contains(&kind),
            "{id}"
        );
    }
}

#[test]
fn items_are_listed_found_shown_and_never_overwrite() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let listed = sandbox.squall(&["hub", "list"]).exits(0).stdout;
    assert!(listed.starts_with("slow-database\ttcp.latency\tThe database is slow\tembedded\n"));
    assert_eq!(sandbox.squall(&["hub", "search", "REDIS"]).exits(0).stdout, "cache-down\n");
    assert_eq!(sandbox.squall(&["hub", "search", "zzz", "-output", "json"]).exits(0).json(), json!([]));
    sandbox.squall(&["hub", "show", "rolling-restart"]).exits(0).record(&transcript);
    sandbox.squall(&["hub", "show", "docker.stop"]).exits(0).record(&transcript);
    sandbox.squall(&["hub", "show", "cache-dwon"]).exits(1).record(&transcript);

    let import = ["hub", "import", "cache-down", "-beside", "a/b", "-name", "x: y.chaos.yaml"];
    sandbox.squall(&import).exits(0).record(&transcript);
    assert_eq!(sandbox.squall(&["validate", "a/b", "--output", "json"]).exits(0).json()["name"], "x: y");
    sandbox.write("a/b/x: y.chaos.yaml", "kept");
    sandbox.squall(&import).exits(1).record(&transcript);
    assert_eq!(sandbox.read("a/b/x: y.chaos.yaml"), "kept");
    sandbox.squall(&["hub", "import", "cache-down", "--name", "../x"]).exits(1);

    sandbox.squall(&["new", "--untrusted", "--kind", "tcp.reset", "--beside", "new"]).exits(0);
    sandbox.squall(&["hub", "import", "tcp.reset"]).exits(0);
    assert_eq!(sandbox.read("new/tcp-reset.chaos.yaml"), sandbox.read("tcp-reset.chaos.yaml"));
}

/// Runs the `double-charge` recipe against a shop that retries, and a payments service that is idempotent or not.
fn run_double_charge(is_idempotent: bool) -> (Finished, Value) {
    let ledger = Mutex::new(BTreeMap::<String, u32>::new());
    let payments = Server::new(move |request| {
        let mut ledger = ledger.lock().unwrap();
        if request.path == "/charge" {
            let charges = ledger.entry(request.body.clone()).or_default();
            *charges = if is_idempotent { 1 } else { *charges + 1 };
            return Reply::ok();
        }
        let orders: Vec<_> = ledger.iter().map(|(id, count)| json!({"id": id, "charges": count})).collect();
        Reply::Status(200, json!({ "orders": orders }).to_string())
    });
    let proxy = free_address();
    let orders = AtomicU32::new(0);
    let through = proxy.clone();
    let shop = Server::new(move |_| {
        let order = orders.fetch_add(1, Ordering::Relaxed);
        let request = format!("POST /charge HTTP/1.1\r\nHost: test\r\nContent-Length: 6\r\n\r\n{order:06}");
        let charge = || {
            let mut stream = TcpStream::connect(&through)?;
            stream.write_all(request.as_bytes())?;
            stream.read_exact(&mut [0; 12])
        };
        if (0..30).any(|_| charge().is_ok()) { Reply::ok() } else { Reply::Status(502, String::new()) }
    });
    let sandbox = Sandbox::new();
    sandbox.squall(&["hub", "import", "double-charge"]).exits(0);
    let yaml = sandbox
        .read("double-charge.chaos.yaml")
        .replace("127.0.0.1:19001", &proxy)
        .replace("127.0.0.1:9000", &payments.address)
        .replace("127.0.0.1:8080", &shop.address)
        .replace(": 3s", ": 300ms");
    (sandbox.run(&yaml, &["--set", "lost.duration=1500ms", "--set", "lost.percent=50"]), sandbox.report())
}

#[test]
fn the_double_charge_recipe_tells_a_naive_service_from_an_idempotent_one() {
    let (naive, report) = run_double_charge(false);
    naive.exits(3).says("each-order-charged-once");
    assert_eq!(report["faultLog"][0]["effect"]["landed"], true);
    let (idempotent, report) = run_double_charge(true);
    idempotent.exits(0);
    assert_eq!(report["verdict"], "held");
}

const OURS: &str = "apiVersion: squall/v1\nmetadata: {name: ours}\n\
    faults: [{name: f, kind: docker.pause, duration: 1s, params: {name: db}}]\n\
    probes: [{url: 'http://127.0.0.1:1/'}]\nhypotheses: [error_rate < 5%]\n";

/// Returns a sandbox whose Git repository `repo` has a catalog under `chaos`, and the commit that its lock pins.
fn team_hub(more_items: &str) -> (Sandbox, String) {
    let sandbox = Sandbox::new().with_env("GIT_CONFIG_GLOBAL", "/dev/null").with_env("no_proxy", "*");
    let item =
        "{id: ours, title: Our own, kind: docker.pause, os: [linux], summary: Ledger, file: ours.yaml}";
    sandbox.write("repo/chaos/catalog.yaml", format!("items:\n- {item}\n{more_items}"));
    sandbox.write("repo/chaos/ours.yaml", OURS);
    sandbox.sh("git init -q -b main repo");
    let id = commit(&sandbox);
    pin(&sandbox, "repo", &id);
    (sandbox, id)
}

fn commit(sandbox: &Sandbox) -> String {
    sandbox.sh("cd repo; git add -A; git -c user.name=t -c user.email=t@t commit -qm x; git rev-parse HEAD")
}

fn pin(sandbox: &Sandbox, repo: &str, id: &str) {
    sandbox.write(".squall/hub.lock", json!({"repo": repo, "ref": id, "path": "chaos"}).to_string());
}

fn cached(sandbox: &Sandbox) -> usize {
    fs::read_dir(sandbox.path("home/hub")).map_or(0, Iterator::count)
}

#[track_caller]
fn warns(sandbox: &Sandbox, text: &str) -> Finished {
    let listed = sandbox.squall(&["hub", "list"]).exits(0);
    listed.says("warning: your team's hub is left out").says(text).says("slow-database").never_says("Our own")
}

#[test]
fn a_teams_hub_is_read_at_its_pinned_commit_and_then_from_the_cache() {
    let transcript = transcript!();
    let (sandbox, id) =
        team_hub("- {id: inline, template: 'not: a scenario'}\n- {id: cache-down, template: x}");
    sandbox.write("repo/chaos/ours.yaml", "changed later");
    commit(&sandbox);
    sandbox.squall(&["hub", "show", "cache-down"]).exits(0).record(&transcript);
    sandbox.squall(&["hub", "list", "--untrusted"]).exits(0).says("not in the cache").never_says("Our own");
    assert_eq!(cached(&sandbox), 0);

    let item = json!({"id": "ours", "title": "Our own", "kind": "docker.pause", "os": ["linux"],
        "summary": "Ledger", "source": "git"});
    assert!(list(&sandbox).contains(&item) && sandbox.has(&format!("home/hub/{id}")));
    fs::remove_dir_all(sandbox.path("repo")).unwrap();
    sandbox.squall(&["hub", "--untrusted", "import", "ours"]).exits(0).record(&transcript);
    assert_eq!(sandbox.read("ours.chaos.yaml"), OURS);
    sandbox.squall(&["hub", "show", "inline"]).exits(0).record(&transcript);
    sandbox.squall(&["hub", "list"]).exits(0).says("`cache-down` is left out");

    // litmus-lite's place for the lock, seen from a folder below, and from inside a git hook.
    sandbox.sh("mv .squall .litmus-lite; mkdir -p a/b");
    let mut below = sandbox.command(BINARY);
    below
        .args(["hub", "search", "ledger"])
        .current_dir(sandbox.path("a/b"))
        .env("GIT_OBJECT_DIRECTORY", "none");
    assert_eq!(sandbox.start_command(&mut below).finish().exits(0).stdout, "ours\n");
}

#[test]
fn an_item_that_extends_a_file_of_the_hub_is_imported_whole() {
    let transcript = transcript!();
    let (sandbox, _) = team_hub(
        "- {id: child, file: more/child.yaml}\n- {id: outside, template: 'extends: ../base.yaml'}\n- {id: own, file: own.yaml}",
    );
    let base = crate::support::proxied("127.0.0.1:1", "http.reset", "", "");
    sandbox.write("repo/base.yaml", &base);
    sandbox.write("repo/chaos/base.yaml", &base);
    sandbox.write("repo/chaos/more/child.yaml", "extends: ../base.yaml\nmetadata: {name: child}");
    sandbox.write("repo/chaos/own.yaml", "extends: ./own.yaml");
    pin(&sandbox, "repo", &commit(&sandbox));
    sandbox.squall(&["hub", "import", "child"]).exits(0).record(&transcript);
    assert_eq!(
        sandbox.squall(&["validate", "child.chaos.yaml", "--output=json"]).exits(0).json()["name"],
        "child"
    );
    sandbox.squall(&["hub", "show", "outside"]).exits(1).record(&transcript);
    sandbox.squall(&["hub", "show", "own"]).exits(1).record(&transcript);
}

#[test]
fn a_bad_lock_is_a_warning_and_fetches_nothing() {
    let (sandbox, id) = team_hub("");
    for unpinned in ["main", "", &id[..12]] {
        pin(&sandbox, "repo", unpinned);
        warns(&sandbox, "git rev-parse");
    }
    for repo in ["ext::touch ran", "--upload-pack=touch ran", "other://repo"] {
        pin(&sandbox, repo, &id);
        warns(&sandbox, "not an address that Squall fetches");
    }
    pin(&sandbox, "repo", &"a".repeat(40));
    warns(&sandbox, "cannot fetch");
    pin(&sandbox, "repo", &sandbox.sh("git -C repo rev-parse HEAD^{tree}"));
    warns(&sandbox, "cannot fetch");
    sandbox.write(".squall/hub.lock", format!("{{repo: repo, ref: '{id}', path: ../x}}"));
    warns(&sandbox, "not a path inside the hub");
    sandbox.write(".squall/hub.lock", "repo: [");
    warns(&sandbox, "hub.lock:");
    assert!(cached(&sandbox) == 0 && !sandbox.has("ran"));
}

#[test]
fn a_catalog_reaches_only_regular_files_of_its_commit() {
    let transcript = transcript!();
    let (sandbox, _) = team_hub(
        "- {id: up, file: ../../private}\n- {id: link, file: link.yaml}\n- {id: big, file: big.yaml}\n\
         - {id: ../x, template: x}\n- {id: loud, title: \"a\\e[2J\\tb\", template: x}",
    );
    sandbox.write("private", "hunter2");
    sandbox.write("repo/chaos/big.yaml", "#".repeat((1 << 20) + 1));
    sandbox.sh("ln -s \"$PWD/private\" repo/chaos/link.yaml");
    pin(&sandbox, "repo", &commit(&sandbox));
    let listed = sandbox.squall(&["hub", "list"]).exits(0).says("Our own");
    listed.says("`../x` cannot be an `id`").says(r"a\u{1b}[2J\tb");
    for id in ["up", "link", "big"] {
        sandbox.squall(&["hub", "import", id]).exits(1).record(&transcript).never_says("hunter2");
        assert!(!sandbox.has(&format!("{id}.chaos.yaml")));
    }
}

#[test]
fn a_commit_that_is_too_large_is_not_kept() {
    let (sandbox, _) = team_hub("");
    let mut noise = vec![0; 33 << 20];
    ChaCha8Rng::seed_from_u64(1).fill_bytes(&mut noise);
    sandbox.write("repo/noise", noise);
    sandbox.sh("git -C repo config core.compression 0");
    pin(&sandbox, "repo", &commit(&sandbox));
    warns(&sandbox, "larger than 32 MiB");
    assert_eq!(cached(&sandbox), 0);
}

#[test]
fn credentials_in_the_url_are_never_shown() {
    let (sandbox, id) = team_hub("");
    let server = Server::new(|_| Reply::Status(401, String::new()));
    for user in ["me:hunter2", "hunter2"] {
        pin(&sandbox, &format!("http://{user}@{}/hub.git", server.address), &id);
        warns(&sandbox, &format!("from http://{}/hub.git", server.address)).never_says("hunter2");
    }
    assert!(!server.requests().is_empty());
}

#[test]
fn an_interrupted_fetch_leaves_nothing() {
    let (sandbox, id) = team_hub("");
    let server = Server::new(|_| Reply::Silence);
    pin(&sandbox, &format!("http://{}/hub.git", server.address), &id);
    let started = sandbox.start(&["hub", "list"]);
    wait_until("git asks", || !server.requests().is_empty());
    signal(started.process.pid(), Signal::INT);
    started.finish().exits(130);
    wait_until("git is gone", || sandbox.processes("git").is_empty());
    assert_eq!(cached(&sandbox), 0);
}
