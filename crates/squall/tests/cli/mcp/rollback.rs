//! However an agent leaves, its faults end. Each would otherwise outlast the test's patience.

use serde_json::json;

use super::client::Client;
use crate::support::{Sandbox, Server, Signal, Victim, signal, transcript, wait_until};

/// Starts a run that pauses the victim, and returns the request's id.
fn pause(sandbox: &Sandbox, client: &mut Client, server: &Server, victim: &Victim) -> u64 {
    let file = format!("{}.yaml", victim.pid);
    sandbox.write(&file, victim.pause_scenario(server, "10m"));
    let id = client.begin("run_test", json!({"file": file, "allow-pid": victim.pid, "yes": true}));
    wait_until("the victim is paused", || victim.is_stopped());
    id
}

fn leaving_rolls_back(leave: impl FnOnce(&mut Client)) {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let in_run = Victim::new();
    let created = Victim::new();
    let mut client = Client::start(&sandbox, "allow-pid, yes");
    let fault = json!({
        "kind": "process.pause", "params": {"pid": created.pid}, "timeout": "10m", "allow-pid": created.pid, "yes": true,
    });
    client.call("create", fault).succeeds();
    pause(&sandbox, &mut client, &server, &in_run);
    assert!(created.is_stopped());
    leave(&mut client);
    client.server.wait();
    wait_until("both run again", || !in_run.is_stopped() && !created.is_stopped());
    wait_until("no record is open", || sandbox.statuses(&["--status", "starting,active,stuck"]).is_empty());
}

#[test]
fn closing_the_connection_rolls_back() {
    leaving_rolls_back(Client::close);
}

#[test]
fn ending_the_server_rolls_back() {
    leaving_rolls_back(|client| signal(client.server.pid(), Signal::TERM));
}

#[test]
fn killing_the_server_rolls_back() {
    leaving_rolls_back(|client| signal(client.server.pid(), Signal::KILL));
}

#[test]
fn runs_are_concurrent_and_bounded_and_cancelling_rolls_back_only_one() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let victims = [(); 4].map(|()| Victim::new());
    let mut client = Client::start(&sandbox, "allow-pid,yes");
    let ids = victims.each_ref().map(|victim| pause(&sandbox, &mut client, &server, victim));
    client.call("run_test", json!({"file": "."})).fails("under way already");
    assert_eq!(client.call("status", json!({})).succeeds().json().as_array().unwrap().len(), 4);
    client.notify("notifications/cancelled", json!({"requestId": ids[0]}));
    wait_until("the first runs again", || !victims[0].is_stopped());
    assert!(victims[1..].iter().all(Victim::is_stopped) && !sandbox.has("report.json"));
    client.close();
    assert!(client.server.wait().success());
    assert!(!victims.iter().any(Victim::is_stopped), "the server waits for its rollbacks");
}

#[test]
fn a_created_fault_has_a_deadline_and_is_destroyed() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let victim = Victim::new();
    let mut client = Client::start(&sandbox, "allow-pid,yes");
    let mut fault =
        json!({"kind": "process.pause", "params": {"pid": victim.process.pid()}, "allow-pid": victim.pid});
    let created = client.call("create", fault.clone()).succeeds().json();
    assert!(victim.is_stopped() && created["deadline"].is_string());
    let id = &created["id"];
    assert_eq!(client.call("status", json!({"id": id})).succeeds().json()["status"], "active");
    client.call("destroy", json!({"id": id, "forget": true})).fails("has no argument `forget`");
    sandbox
        .squall(&["destroy", id.as_str().unwrap(), "--forget", "--untrusted"])
        .exits(2)
        .record(&transcript);
    assert!(victim.is_stopped());
    client.call("destroy", json!({"id": id})).succeeds();
    (fault["timeout"], fault["yes"]) = ("None".into(), true.into());
    client.call("create", fault).fails("needs a deadline");
    assert!(!victim.is_stopped());
}
