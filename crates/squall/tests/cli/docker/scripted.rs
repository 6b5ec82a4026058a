//! Finding an engine, and engines that misbehave. These need no Docker.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixListener;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};

use super::{crash, with_fault, words};
use crate::support::{BINARY, Finished, Sandbox, free_address, transcript, wait_until};

const PLAN: &str = "create docker pause --name db --dry-run";

fn container(name: &str, is_paused: bool) -> Value {
    json!({"Id": "db".repeat(32), "Name": format!("/{name}"), "State": {"Running": true, "Paused": is_paused, "StartedAt": "then"}})
}

/// Starts a mock engine, and returns the log of its requests. `answer` gets a request such as `GET /version`, and
/// returns a status and a body, or `None` to leave the request unanswered.
fn serve(
    sandbox: &Sandbox,
    socket: &str,
    answer: impl Fn(&str) -> Option<(u16, Value)> + Send + 'static,
) -> Arc<Mutex<Vec<String>>> {
    let listener = UnixListener::bind(sandbox.path(socket)).unwrap();
    let requests = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&requests);
    std::thread::spawn(move || {
        let mut waiting = Vec::new();
        for mut stream in listener.incoming().flatten() {
            let head: Vec<String> = BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let Some(request) = head.first().map(|line| line.trim_end_matches(" HTTP/1.1")) else { continue };
            log.lock().unwrap().push(request.to_owned());
            match answer(request) {
                Some((status, body)) => {
                    _ = write!(stream, "HTTP/1.1 {status} X\r\nConnection: close\r\n\r\n{body}")
                }
                None => waiting.push(stream),
            }
        }
    });
    requests
}

/// Answers as an engine with one container, which has this name and an id that starts with `db`.
fn usual(request: &str, name: &str, is_paused: bool) -> Option<(u16, Value)> {
    Some((
        200,
        if request == "GET /version" { json!({"ApiVersion": "1.41"}) } else { container(name, is_paused) },
    ))
}

/// A sandbox that looks for Docker at `engine.sock`, and inherits none of the caller's Docker settings.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    let config = sandbox.path("config");
    let unset = ["DOCKER_CONTEXT", "DOCKER_TLS", "DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH"];
    (unset.into_iter().fold(sandbox, |sandbox, name| sandbox.with_env(name, "")))
        .with_env("DOCKER_HOST", "unix://engine.sock")
        .with_env("DOCKER_CONFIG", config.to_str().unwrap())
}

fn plan_with(sandbox: &Sandbox, variables: &str) -> Finished {
    sandbox.shell(&format!("{variables} {BINARY} {PLAN}"))
}

#[test]
fn the_api_version_is_the_newest_that_both_sides_know() {
    for (newest, oldest, agreed) in [
        ("1.41", "1.12", "1.41"),
        ("1.53", "1.44", "1.48"),
        ("1.100", "1.9", "1.54"),
        ("1.60", "1.56", "1.56"),
    ] {
        let sandbox = sandbox();
        let requests = serve(&sandbox, "engine.sock", move |request| match request {
            "GET /version" => Some((200, json!({"ApiVersion": newest, "MinAPIVersion": oldest}))),
            _ => usual(request, "db", false),
        });
        sandbox.squall(&words(PLAN)).exits(0);
        assert_eq!(requests.lock().unwrap()[1], format!("GET /v{agreed}/containers/db/json"));
    }
}

#[test]
fn the_host_comes_before_the_named_context_and_that_before_the_current_one() {
    let transcript = transcript!();
    let sandbox = sandbox();
    for name in ["engine", "named", "current"] {
        serve(&sandbox, &format!("{name}.sock"), move |_| {
            Some((403, json!({"message": format!("I am {name}")})))
        });
        let host = format!("unix://{}.sock", sandbox.path(name).display());
        let context = json!({"Name": name, "Endpoints": {"docker": {"Host": host}}});
        sandbox.write(&format!("config/contexts/meta/hash-of-{name}/meta.json"), context.to_string());
    }
    sandbox.write("config/config.json", r#"{"currentContext": "current"}"#);
    for variables in [
        "DOCKER_CONTEXT=named",
        "DOCKER_HOST= DOCKER_CONTEXT=named",
        "DOCKER_HOST=",
        "DOCKER_HOST= DOCKER_CONTEXT=gone",
        "DOCKER_HOST=unix://absent.sock",
        &format!("DOCKER_HOST=tcp://{}", free_address()),
        "DOCKER_HOST=ssh://me:hunter2@127.0.0.1",
        "DOCKER_HOST=tcp://me:hunter2@127.0.0.1",
    ] {
        plan_with(&sandbox, variables).exits(1).record(&transcript).never_says("hunter2");
    }
}

#[test]
fn an_engine_that_cannot_be_used_says_why() {
    let transcript = transcript!();
    for version in [None, Some((200, json!("<html>"))), Some((200, json!({"ApiVersion": "1.9"})))] {
        let sandbox = sandbox();
        serve(&sandbox, "engine.sock", move |_| version.clone());
        sandbox.squall(&words(PLAN)).exits(1).record(&transcript);
    }
    let sandbox = sandbox();
    serve(&sandbox, "engine.sock", |request| usual(request, "db", false));
    let as_user = "chmod 0 engine.sock; $([ $(id -u) != 0 ] || echo setpriv --bounding-set -dac_override)";
    plan_with(&sandbox, as_user).exits(1).record(&transcript);
}

#[test]
fn a_name_is_not_the_start_of_another_containers_id() {
    let transcript = transcript!();
    let sandbox = sandbox();
    serve(&sandbox, "engine.sock", |request| usual(request, "payroll", false));
    sandbox.squall(&words(PLAN)).exits(1).record(&transcript);
    sandbox.squall(&words("create docker pause --name dbdbdbdbdbdb --dry-run")).exits(0).record(&transcript);
}

#[test]
fn a_pause_that_the_engine_does_not_show_is_no_pass_and_one_that_it_declines_is_not_undone() {
    for (status, message) in [(204, "did not hold"), (409, "is already paused")] {
        let sandbox = sandbox();
        let by_another = AtomicBool::new(false);
        let requests = serve(&sandbox, "engine.sock", move |request| {
            if request.ends_with("/pause") {
                by_another.store(status == 409, SeqCst);
                return Some((status, json!({"message": "it is already paused"})));
            }
            usual(request, "db", by_another.load(SeqCst))
        });
        let yaml = with_fault("kind: docker.pause, duration: 1s, params: {name: db}");
        sandbox.run(&yaml, &["--allow-container=db"]).exits(1).says(message);
        assert!(!requests.lock().unwrap().iter().any(|request| request.ends_with("/unpause")));
    }
}

#[test]
fn a_pause_that_lands_after_its_runner_has_died_is_undone() {
    let sandbox = sandbox();
    let paused = Arc::new(AtomicBool::new(false));
    let shown = Arc::clone(&paused);
    let requests = serve(&sandbox, "engine.sock", move |request| {
        if request.ends_with("/unpause") {
            shown.store(false, SeqCst);
        }
        usual(request, "db", shown.load(SeqCst)).filter(|_| !request.ends_with("/pause"))
    });
    let since_pause =
        || requests.lock().unwrap().iter().skip_while(|request| !request.ends_with("/pause")).count();
    let yaml = with_fault("kind: docker.pause, duration: 30s, params: {name: db}");
    let _run = sandbox.start_run(&yaml, &["--allow-container=db"]);
    wait_until("the pause is asked for", || since_pause() > 0);
    crash(&sandbox, "run", true);
    wait_until("the undo has found it running, and looks again", || since_pause() > 3);
    paused.store(true, SeqCst);
    wait_until("it is resumed", || !paused.load(SeqCst));
}

#[test]
#[ignore = "needs openssl"]
fn an_engine_behind_tls_is_verified_and_shown_our_certificate() {
    let sandbox = sandbox();
    let address = free_address();
    let host = address.split(':').next().unwrap();
    sandbox.write("version", r#"{"ApiVersion": "1.41"}"#);
    sandbox.write("v1.41/containers/db/json", container("db", false).to_string());
    sandbox.sh(&format!(
        "new() {{ openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=$1 -out $1.pem -keyout $1.key $2; }}
         signed='-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE'
         new ca; new other; new server \"$signed -addext subjectAltName=IP:{host}\"; new cert \"$signed\"; mv cert.key key.pem
         mkdir anonymous stranger; cp ca.pem anonymous; cp cert.pem key.pem stranger; cp other.pem stranger/ca.pem"
    ));
    let server =
        format!("s_server -WWW -accept {address} -cert server.pem -key server.key -CAfile ca.pem -Verify 1");
    let _server = sandbox.start_command(sandbox.command("openssl").args(words(&server)));
    let socket = address.parse().unwrap();
    wait_until("it listens", || {
        std::net::TcpStream::connect_timeout(&socket, Duration::from_secs(1)).is_ok()
    });
    let with = |folder: &str| {
        plan_with(
            &sandbox,
            &format!("DOCKER_HOST=tcp://{address} DOCKER_TLS_VERIFY=1 DOCKER_CERT_PATH={folder}"),
        )
    };
    with(".").exits(0).says("container `db`");
    with("anonymous").exits(1).says("cannot reach Docker");
    with("stranger").exits(1).says("invalid peer certificate");
}

#[test]
fn a_mac_address_that_the_engine_cannot_set_again_is_refused_and_one_that_it_did_not_is_reported() {
    const MAC: &str = "02:00:00:00:00:07";
    for (version, exit, message) in
        [("1.51", 2, "could not set the MAC address"), ("1.54", 5, "but with the MAC address")]
    {
        let sandbox = sandbox();
        let mac = Mutex::new(Some(MAC));
        let requests = serve(&sandbox, "engine.sock", move |request| {
            let mut mac = mac.lock().unwrap();
            match request.rsplit('/').next().unwrap() {
                "version" => return Some((200, json!({"ApiVersion": version}))),
                "n1" => return Some((200, json!({"Name": "back"}))),
                "disconnect" => *mac = None,
                "connect" => *mac = Some("02:00:00:00:00:08"),
                _ => {}
            }
            let mut shown = container("db", false);
            shown["Config"]["MacAddress"] = MAC.into();
            if let Some(mac) = *mac {
                shown["NetworkSettings"]["Networks"]["back"] =
                    json!({"NetworkID": "n1", "EndpointID": "e", "MacAddress": mac});
            }
            Some((200, shown))
        });
        let yaml = with_fault("kind: docker.disconnect, duration: 10ms, params: {name: db}");
        sandbox.run(&yaml, &["--allow-container=db", "--yes"]).exits(exit).says(message);
        assert_eq!(requests.lock().unwrap().iter().any(|request| request.starts_with("POST")), exit == 5);
    }
}
