//! What is past a stated limit is refused, without first taking much memory or CPU time.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};

use crate::support::{
    BINARY, Finished, PATIENCE, Sandbox, Server, Started, free_address, get, scenario, transcript,
};

const FAULT: &str = "faults: [{name: f, kind: exec, duration: 1s, params: {inject: 'true', undo: 'true'}}]\n";
const PROBE: &str = "probes: [{url: 'http://127.0.0.1:1/'}]\n";
/// The memory that a process may use while it is flooded with input, in megabytes.
const FLOODED_CAP: u32 = 256;

/// Starts Squall with limits of 20 seconds of CPU time and `megabytes` of memory.
fn start_capped(sandbox: &Sandbox, megabytes: u32, words: &str) -> Started {
    let script = format!("ulimit -d {} && ulimit -t 20 && exec \"$0\" {words}", megabytes << 10);
    sandbox.start_command(sandbox.command("sh").args(["-c", &script, BINARY]))
}

fn capped(sandbox: &Sandbox, megabytes: u32, words: &str) -> Finished {
    start_capped(sandbox, megabytes, words).finish()
}

/// Sends `start`, and then twice [`FLOODED_CAP`] of data. Returns whether the peer hung up before the end.
fn flood(mut stream: &TcpStream, start: &str) -> bool {
    stream.set_write_timeout(Some(PATIENCE)).unwrap();
    let megabyte = vec![b'a'; 1 << 20];
    let sent = (stream.write_all(start.as_bytes()))
        .and_then(|()| (0..2 * FLOODED_CAP).try_for_each(|_| stream.write_all(&megabyte)));
    sent.is_err_and(|error| matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset))
}

/// Starts a server that floods each caller, and returns its address.
fn flooding(start: &'static str) -> String {
    let listener = TcpListener::bind(free_address()).unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            std::thread::spawn(move || stream.read(&mut [0; 4096]).is_ok() && flood(&stream, start));
        }
    });
    address
}

/// Makes a sparse file of 8 GiB, which takes no room on the disk.
fn huge(sandbox: &Sandbox, name: &str) {
    sandbox.write(name, "");
    File::options().write(true).open(sandbox.path(name)).unwrap().set_len(8 << 30).unwrap();
}

#[test]
fn no_command_reads_a_huge_or_endless_file_whole() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    huge(&sandbox, "huge");
    for file in ["huge", "/dev/zero"] {
        for command in ["validate", "run", "explore", "find --vary f.x=1..2", "export job --image a:1"] {
            capped(&sandbox, 128, &format!("{command} {file}")).exits(1).record(&transcript);
        }
        capped(&sandbox, 128, &format!("stream validate {file}")).exits(1).record(&transcript);
        for command in ["diagnose", "report --file", "stream from-report", "compare huge"] {
            capped(&sandbox, 640, &format!("{command} {file}")).exits(1).record(&transcript);
        }
    }
    capped(&sandbox, 128, "daemon huge").exits(1).record(&transcript);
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
}

#[test]
fn a_server_hangs_up_on_an_endless_request_and_answers_the_next() {
    let sandbox = Sandbox::new();
    let api = free_address();
    let page = free_address();
    let toxiproxy = format!("toxiproxy -host {}", api.replace(':', " -port "));
    for (command, notice, address, target, next) in [
        (toxiproxy, "listens on", api, "/populate", 200),
        // It does not know the `Host` that `get` sends.
        (format!("serve --listen {page}"), "serving on", page, "/v1/ingest", 403),
    ] {
        let mut server = start_capped(&sandbox, FLOODED_CAP, &command);
        server.wait_for_notice(notice);
        for rest in
            ["X: ", "Content-Length: 9999999999\r\n\r\n", "Transfer-Encoding: chunked\r\n\r\nffffffff\r\n"]
        {
            let start = format!("POST {target} HTTP/1.1\r\nHost: {address}\r\n{rest}");
            assert!(flood(&TcpStream::connect(&address).unwrap(), &start), "{start}");
            assert_eq!(get(&address, "/version"), Some(next), "{start}");
        }
    }
}

#[test]
fn a_proxy_refuses_an_endless_head_from_either_side() {
    let sandbox = Sandbox::new();
    let listen = free_address();
    let healthy = Server::healthy();
    let yaml = format!(
        "proxies: [{{name: dep, listen: '{listen}', upstream: '{}', calledFromOutside: true}}]\n\
         faults: [{{name: f, kind: http.latency, duration: 2m, params: {{proxy: dep, delay: 1ms}}}}]\n\
         probes: [{{url: 'http://{}/'}}]\nhypotheses: [error_rate < 5%]",
        flooding("HTTP/1.1 200 OK\r\nX: "),
        healthy.address
    );
    sandbox.write("a.yaml", scenario(&yaml));
    let mut run = start_capped(&sandbox, FLOODED_CAP, "run a.yaml --yes");
    run.wait_for_notice("`f` started");
    let mut client = TcpStream::connect(&listen).unwrap();
    let mut answer = [0; 12];
    // The proxy discards what follows for a while, so that its answer is not lost in a reset.
    flood(&client, "GET / HTTP/1.1\r\nX: ");
    client.set_read_timeout(Some(PATIENCE)).unwrap();
    client.read_exact(&mut answer).unwrap();
    assert_eq!(&answer, b"HTTP/1.1 431");
    assert_eq!(get(&listen, "/"), Some(502));
}

#[test]
fn a_probe_does_not_keep_an_endless_answer() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let address = flooding("HTTP/1.1 200 OK\r\n\r\n");
    for keys in [
        "type: prometheus, query: up, expect: {operator: '>', value: 0}",
        "expect: {body: {contains: needle}}",
    ] {
        let probe = format!("probes: [{{url: 'http://{address}', timeout: 60s, maxInFlight: 1, {keys}}}]\n");
        sandbox.write("a.yaml", scenario(&format!("{FAULT}{probe}hypotheses: [error_rate < 5%]")));
        capped(&sandbox, FLOODED_CAP, "run a.yaml").exits(1).record(&transcript);
    }
}

#[test]
fn the_mcp_server_does_not_keep_an_endless_message() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    capped(&sandbox, FLOODED_CAP, "mcp serve </dev/zero").exits(1).record(&transcript);

    // The limit is for each message, and holds in an open session too.
    let hello = r#"{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"a","version":"1"}}}"#;
    let ping = |id| format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"ping"}}{}"#, " ".repeat(5 << 20));
    let messages = format!("{hello}\n{}\n{}\n", ping(1), ping(2));
    sandbox.write("input", &messages);
    capped(&sandbox, FLOODED_CAP, "mcp serve <input").exits(0).says(r#""id":2,"result""#);
    sandbox.write("input", messages + &" ".repeat(9 << 20));
    capped(&sandbox, FLOODED_CAP, "mcp serve <input").exits(1).says("over 8 MiB");
}
