//! `squall toxiproxy`, over HTTP and through Toxiproxy's own clients.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::{
    Sandbox, Server, Signal, Started, ask, free_address, get, repository, signal, transcript, wait_until,
};

const PATIENCE: Option<Duration> = Some(Duration::from_secs(90));

struct Api {
    address: String,
    process: Started,
    upstream: Server,
    sandbox: Sandbox,
}

impl Api {
    fn start() -> Self {
        Self::start_in(Sandbox::new(), &[])
    }

    fn start_in(sandbox: Sandbox, flags: &[&str]) -> Self {
        let address = free_address();
        let (host, port) = address.split_once(':').unwrap();
        let mut process = sandbox.start(&[&["toxiproxy", "-host", host, "-port", port], flags].concat());
        process.wait_for_notice("listens on");
        Self { address, process, upstream: Server::healthy(), sandbox }
    }

    /// Sends a request such as `GET /version`, and returns the answer's status, head and body.
    fn raw(&self, line: &str, headers: &str, body: &str) -> (u16, String, String) {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(PATIENCE).unwrap();
        let head =
            format!("{line} HTTP/1.1\r\nHost: api\r\nConnection: close\r\nContent-Length: {}", body.len());
        stream.write_all(format!("{head}\r\n{headers}\r\n{body}").as_bytes()).unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        (head[9..12].parse().unwrap(), head.to_owned(), body.to_owned())
    }

    #[track_caller]
    fn call(&self, line: &str, body: Value, status: u16) -> Value {
        let (got, _, answer) =
            self.raw(line, "", &if body.is_null() { String::new() } else { body.to_string() });
        assert_eq!(got, status, "{line} {body}: {answer}");
        serde_json::from_str(&answer).unwrap_or_default()
    }

    #[track_caller]
    fn fails(&self, line: &str, body: Value, status: u16, message: &str) {
        let error = self.call(line, body, status);
        assert!(error["status"] == status && error["error"].as_str().unwrap().contains(message), "{error}");
    }

    fn settings(&self, name: &str) -> Value {
        json!({"name": name, "listen": free_address(), "upstream": self.upstream.address})
    }

    /// Creates the proxy `web`, and gives its address.
    fn web(&self) -> String {
        self.call("POST /proxies", self.settings("web"), 201)["listen"].as_str().unwrap().to_owned()
    }

    /// Keeps a toxic on `web` while `act` runs, and gives the time that took.
    fn under(&self, kind: &str, attributes: Value, act: impl FnOnce()) -> Duration {
        self.call(
            "POST /proxies/web/toxics",
            json!({"name": "t", "type": kind, "attributes": attributes}),
            200,
        );
        let began = Instant::now();
        act();
        let took = began.elapsed();
        self.call("DELETE /proxies/web/toxics/t", Value::Null, 204);
        took
    }
}

/// Sends a request, and reads until the connection ends.
fn fetch(address: &str) -> Result<String, ErrorKind> {
    let mut stream = TcpStream::connect(address).unwrap();
    let mut answer = String::new();
    stream.set_read_timeout(PATIENCE).unwrap();
    stream.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    let _ = stream.shutdown(std::net::Shutdown::Write);
    stream.read_to_string(&mut answer).map(|_| answer).map_err(|error| error.kind())
}

#[test]
fn a_proxy_is_created_changed_and_deleted() {
    let api = Api::start();
    assert_eq!(api.call("GET /proxies", Value::Null, 200), json!({}));
    let listen = api.web();
    let expected = json!({
        "name": "web", "listen": listen, "upstream": api.upstream.address, "enabled": true, "Logger": {}, "toxics": [],
    });
    assert_eq!(api.call("GET /proxies", Value::Null, 200), json!({ "web": expected }));
    let pooled = TcpStream::connect(&listen).unwrap();
    assert_eq!(api.call("POST /proxies/web", expected.clone(), 200), expected);
    assert_eq!(ask(&pooled, "/"), Some(200), "an update that changes nothing keeps connections");

    api.call("POST /proxies/web/toxics", json!({"type": "limit_data"}), 200);
    api.call("PATCH /proxies/web", json!({"ENABLED": false, "listen": null}), 200);
    assert!(ask(&pooled, "/").is_none() && TcpStream::connect(&listen).is_err());
    api.call("POST /proxies/web", json!({"enabled": true}), 200);
    assert_eq!(fetch(&listen).unwrap(), "", "toxics outlast the listener");
    api.call("POST /proxies/web", json!({"enabled": false}), 200);
    api.call("POST /reset", Value::Null, 204);
    assert_eq!((api.call("GET /proxies/web", Value::Null, 200), get(&listen, "/")), (expected, Some(200)));

    api.fails("POST /proxies/web", json!({"listen": api.address}), 500, "the port is in use");
    assert_eq!(get(&listen, "/"), Some(200), "a change that fails is taken back");
    let moved = free_address();
    api.call("POST /proxies/web", json!({ "listen": moved }), 200);
    assert_eq!((get(&listen, "/"), get(&moved, "/")), (None, Some(200)));
    api.call("DELETE /proxies/web", Value::Null, 204);
    assert!(TcpStream::connect(&moved).is_err());
    api.fails("GET /proxies/web", Value::Null, 404, "proxy not found");
}

#[test]
fn toxics_have_defaults_an_order_and_partial_updates() {
    let api = Api::start();
    api.web();
    let mut latency =
        api.call("POST /proxies/web/toxics", json!({"type": "latency", "attributes": {"Jitter": 5}}), 200);
    let attributes = json!({"latency": 0, "jitter": 5});
    assert_eq!(
        latency,
        json!({"attributes": attributes, "name": "latency_downstream", "type": "latency", "stream": "downstream", "toxicity": 1})
    );
    let noop = api.call(
        "POST /proxies/web/toxics",
        json!({"type": "noop", "name": "a b", "stream": "UpStream"}),
        200,
    );
    assert_eq!(api.call("GET /proxies/web/toxics/a%20b", Value::Null, 200)["stream"], "UpStream");
    (latency["attributes"]["latency"], latency["toxicity"]) = (9.into(), 0.5.into());
    let change = json!({"attributes": {"latency": 9}, "toxicity": 0.5, "type": "ignored"});
    assert_eq!(api.call("PATCH /proxies/web/toxics/latency_downstream", change, 200), latency);
    api.fails(
        "POST /proxies/web/toxics/latency_downstream",
        json!({"attributes": {"jitter": -1}}),
        400,
        "jitter",
    );
    assert_eq!(api.call("GET /proxies/web/toxics", Value::Null, 200), json!([noop, latency]));
}

#[test]
fn each_toxic_keeps_its_meaning() {
    let api = Api::start();
    let listen = api.web();
    let ms = Duration::from_millis;
    let whole = fetch(&listen).unwrap();
    let arrives_whole = || assert_eq!(fetch(&listen).unwrap(), whole);
    assert!(api.under("latency", json!({"latency": 150, "jitter": 50}), arrives_whole) >= ms(100));
    assert!(api.under("bandwidth", json!({"rate": 1}), arrives_whole) >= ms(whole.len() as u64 - 1));
    assert!(api.under("slow_close", json!({"delay": 100}), arrives_whole) >= ms(100));
    assert!(api.under("slicer", json!({"average_size": 4, "delay": 20_000}), arrives_whole) >= ms(160));
    api.under("noop", json!({}), arrives_whole);
    api.under("limit_data", json!({"bytes": 8}), || assert_eq!(fetch(&listen).unwrap(), "HTTP/1.1"));
    let is_reset = || assert_eq!(fetch(&listen), Err(ErrorKind::ConnectionReset));
    assert!(api.under("reset_peer", json!({"timeout": 100}), is_reset) >= ms(100));
    assert!(api.under("timeout", json!({"timeout": 100}), || assert_eq!(get(&listen, "/"), None)) >= ms(100));
    api.call("POST /proxies/web/toxics", json!({"type": "reset_peer", "toxicity": 0}), 200);
    arrives_whole();
}

#[test]
fn bad_requests_get_the_errors_that_clients_expect() {
    let api = Api::start();
    api.web();
    let toxics = "POST /proxies/web/toxics";
    api.call(toxics, json!({"type": "noop"}), 200);
    for (line, body, status, message) in [
        ("POST /proxies", Value::Null, 400, "bad request body"),
        ("POST /proxies", json!({"name": 1}), 400, "name must be a string"),
        ("POST /proxies", json!({"upstream": "127.0.0.1:1"}), 400, "missing required field: name"),
        ("POST /proxies", json!({"name": "x"}), 400, "missing required field: upstream"),
        ("POST /proxies", json!({"name": "x", "upstream": "127.0.0.1"}), 400, "the port is missing"),
        ("POST /proxies", api.settings("web"), 409, "proxy already exists"),
        ("POST /proxies/x/toxics", Value::Null, 404, "proxy not found"),
        ("DELETE /proxies/web/toxics/x", Value::Null, 404, "toxic not found"),
        (toxics, json!({"type": "x", "stream": ""}), 400, "stream was invalid"),
        (toxics, json!({"type": "x"}), 400, "invalid toxic type"),
        (toxics, json!({"type": "noop", "attributes": 1}), 409, "toxic already exists"),
        (
            toxics,
            json!({"type": "bandwidth", "attributes": {"rate": -1}}),
            400,
            "rate must be a whole number",
        ),
        (toxics, json!({"type": "latency", "attributes": {"latency": 1.5}}), 400, "latency must be"),
        (toxics, json!({"type": "latency", "toxicity": 2}), 400, "toxicity must be"),
        (toxics, json!({"type": "slicer"}), 400, "average_size must be"),
    ] {
        api.fails(line, body, status, message);
    }
    assert_eq!(api.raw("POST /populate", "", &" ".repeat((1 << 20) + 1)).0, 413);
    assert_eq!(api.raw("GET /proxies", "User-Agent: Mozilla/5.0\r\n", "").0, 403);
    assert_eq!(
        ["PUT /proxies", "GET /metrics", "GET /x"].map(|line| api.raw(line, "", "").0),
        [405, 404, 404]
    );
    let (_, head, body) = api.raw("GET /version", "", "");
    assert!(
        head.contains("X-Toxiproxy-Request-Id: ") && body == "{\"version\": \"2.12.0\"}\n",
        "{head}{body}"
    );
}

#[test]
fn populate_keeps_what_is_the_same_and_replaces_the_rest() {
    let api = Api::start();
    let web = api.settings("web");
    assert_eq!(api.call("POST /populate", json!([]), 201), json!({"proxies": null}));
    api.fails("POST /populate", json!([web, {}]), 400, "missing required field: name at proxy 2");
    assert_eq!(api.call("GET /proxies", Value::Null, 200), json!({}));

    api.call("POST /populate", json!([web]), 201);
    let toxic = api.call("POST /proxies/web/toxics", json!({"type": "noop"}), 200);
    assert_eq!(api.call("POST /populate", json!([web]), 201)["proxies"][0]["toxics"], json!([toxic]));
    assert_eq!(
        api.call("POST /populate", json!([api.settings("web")]), 201)["proxies"][0]["toxics"],
        json!([])
    );
}

#[test]
fn a_host_name_in_listen_is_the_address_that_it_resolves_to() {
    let api = Api::start();
    let listen = free_address();
    // The resolver takes an address that is written as one number, so the test needs no entry in the hosts file.
    let address: std::net::SocketAddrV4 = listen.parse().unwrap();
    let [named, alias] = [format!("{}", address.ip().to_bits()), format!("{:#x}", address.ip().to_bits())]
        .map(|host| json!({"name": "web", "listen": format!("{host}:{}", address.port()), "upstream": api.upstream.address}));
    api.call("POST /populate", json!([named]), 201);
    api.call("POST /proxies/web/toxics", json!({"type": "noop"}), 200);
    let before = api.call("GET /proxies/web", Value::Null, 200);
    let pooled = TcpStream::connect(&listen).unwrap();
    for same in [&named, &alias] {
        assert_eq!(api.call("POST /populate", json!([same]), 201)["proxies"][0], before);
        assert_eq!(api.call("POST /proxies/web", same.clone(), 200), before);
    }
    assert_eq!(ask(&pooled, "/"), Some(200));
}

#[test]
fn a_config_has_its_toxics_and_a_bad_entry_stops_no_other() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let [portless, good] = [free_address(), free_address()];
    let toxics = json!([{"type": "nope"}, {"type": "limit_data", "attributes": {"bytes": 8, "rate": 1}}]);
    let config = json!([
        {"name": "portless", "listen": portless, "upstream": "localhost"},
        {"upstream": server.address},
        {"name": "taken", "listen": server.address, "upstream": good},
        {"name": "good", "listen": good, "upstream": server.address, "toxics": toxics, "enable": false},
    ]);
    sandbox.write("proxies.json", config.to_string());
    let api = Api::start_in(sandbox, &["-config", "proxies.json"]);
    assert_eq!(fetch(&good).unwrap(), "HTTP/1.1");
    assert_eq!(api.call("GET /proxies/portless", Value::Null, 200)["enabled"], true);
    api.call("POST /proxies/portless", json!({"enabled": false}), 200);
    api.call("POST /reset", Value::Null, 204);
    assert_eq!((get(&portless, "/"), get(&good, "/")), (None, Some(200)));
    api.call("POST /proxies/portless", json!({"upstream": server.address}), 200);
    assert_eq!(get(&portless, "/"), Some(200));

    let mut late = api.settings("late");
    late["toxics"] = toxics;
    assert_eq!(api.call("POST /populate", json!([late]), 201)["proxies"][0]["toxics"], json!([]));
    signal(api.process.process.pid(), Signal::TERM);
    api.process
        .finish()
        .says("proxy `portless` turns every client away: cannot forward to localhost: the port is missing")
        .says("proxy number 2 was not started: missing required field: name")
        .says("proxy `taken` was not started: cannot listen on")
        .says("toxic number 1 of proxy `good` was not added: invalid toxic type")
        .says("the key `rate` of toxic `limit_data_downstream` is ignored")
        .says("the key `enable` of proxy `good` is ignored")
        .says("the key `toxics` of proxy `late` is ignored")
        .never_says("`toxics` of proxy `good`");
}

#[test]
fn a_populate_that_fails_changes_nothing() {
    let api = Api::start();
    let listen = api.web();
    let other = Server::healthy();
    api.call("POST /proxies/web/toxics", json!({"type": "limit_data", "attributes": {"bytes": 5000}}), 200);
    let before = api.call("GET /proxies", Value::Null, 200);
    let proxy = |name: &str, listen: &str, upstream: &str| json!({"name": name, "listen": listen, "upstream": upstream});
    let taken = proxy("taken", &api.address, &other.address);
    let spare = free_address();
    let fails = |list: Value, status: u16| {
        assert_eq!(api.call("POST /populate", list, status)["proxies"], Value::Null);
        assert_eq!(api.call("GET /proxies", Value::Null, 200), before);
        assert_eq!((get(&listen, "/"), get(&spare, "/")), (Some(200), None));
    };

    let pooled = TcpStream::connect(&listen).unwrap();
    fails(json!([proxy("web", &api.address, &other.address)]), 500);
    fails(json!([proxy("web", &listen, "127.0.0.1")]), 400);
    fails(json!([proxy("web", &spare, &other.address), taken]), 500);
    assert_eq!(ask(&pooled, "/"), Some(200), "its port was never needed, so it kept its connections");
    let handed_over = [proxy("web", &spare, &other.address), proxy("heir", &listen, &other.address)];
    fails(json!([handed_over[0], handed_over[1], taken]), 500);
    fails(json!([proxy("web", &listen, &other.address), handed_over[0], taken]), 500);
    assert!(other.requests().is_empty());
    api.call("POST /proxies/web/toxics/limit_data_downstream", json!({"attributes": {"bytes": 8}}), 200);
    assert_eq!(fetch(&listen).unwrap(), "HTTP/1.1", "the toxic still acts");

    api.call("POST /populate", json!(handed_over), 201);
    assert_eq!((get(&listen, "/"), get(&spare, "/"), other.requests().len()), (Some(200), Some(200), 2));
}

#[test]
fn flags_load_a_config_and_switch_metrics_on() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let listen = free_address();
    sandbox.squall(&["toxiproxy", "-version"]).exits(0).record(&transcript);
    sandbox.write(
        "proxies.json",
        json!([{"name": "web", "listen": listen, "upstream": server.address}]).to_string(),
    );
    let flags = ["-config=proxies.json", "-seed", "-7", "-proxy-metrics", "--runtime-metrics"];
    let api = Api::start_in(sandbox, &flags);
    let size = fetch(&listen).unwrap().len();
    let labels =
        format!(r#"direction="downstream",listener="{listen}",proxy="web",upstream="{}""#, server.address);
    let page = api.raw("GET /metrics", "", "").2;
    assert!(page.contains(&format!("toxiproxy_proxy_sent_bytes_total{{{labels}}} {size}\n")), "{page}");
    assert!(page.contains("\nprocess_open_fds "), "{page}");
    signal(api.process.process.pid(), Signal::TERM);
    api.process.finish().exits(0).record(&transcript);

    Api::start_in(Sandbox::new(), &["-config", "absent.json"])
        .process
        .wait_for_notice("absent.json was not loaded");
}

#[test]
fn it_binds_loopback_unless_told_otherwise() {
    Sandbox::new().start(&["toxiproxy", "-port", "0"]).wait_for_notice("listens on 127.0.0.1:");
    let api = Api::start();
    let proxy = api.call("POST /proxies", json!({"name": "web", "upstream": api.upstream.address}), 201);
    let listen = proxy["listen"].as_str().unwrap();
    assert!(listen.starts_with("127.") && get(listen, "/") == Some(200), "{proxy}");

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    api.sandbox.squall(&["toxiproxy", "-port", &port]).exits(1).says("choose another --host or --port");
}

/// Runs a script that uses a real Toxiproxy client, which `.ci/run` installs. Its arguments are the API's address, an
/// address to listen on, and an upstream.
fn run_client(program: &str, flag: &str, (variable, folder): (&str, &str), script: &str) {
    let api = Api::start();
    let listen = free_address();
    let mut command = api.sandbox.command(program);
    command.env(variable, repository().join("target/clients").join(folder)).env("no_proxy", "*");
    command.args([flag, script, &api.address, &listen, &api.upstream.address]);
    api.sandbox.start_command(&mut command).finish().exits(0).says("done");
    wait_until("the client has cleaned up", || api.call("GET /proxies", Value::Null, 200) == json!({}));
}

#[test]
#[ignore = "needs toxiproxy-python"]
fn the_python_client_works_unchanged() {
    let script = r#"
import sys, time, requests, toxiproxy
api, listen, upstream = sys.argv[1:]
def works():
    try: return requests.get(f"http://{listen}/", timeout=60).text == "fine"
    except requests.ConnectionError: return False
server = toxiproxy.Toxiproxy()
server.update_api_consumer(api.split(":")[0], int(api.split(":")[1]))
proxy = server.create(name="web", listen=listen, upstream=upstream)
assert works() and b"2.12.0" in server.version()
with proxy.down(): assert not works()
proxy.add_toxic(type="latency", attributes={"latency": 200})
began = time.monotonic()
assert works() and time.monotonic() - began >= 0.2
proxy.destroy_toxic("latency_downstream")
proxy.add_toxic(type="reset_peer")
assert not works() and list(proxy.toxics()) == ["reset_peer_downstream"]
assert server.reset() and works()
server.destroy_all()
print("done")
"#;
    run_client("python3", "-c", ("PYTHONPATH", "python"), script);
}

#[test]
#[ignore = "needs toxiproxy-node-client"]
fn the_node_client_works_unchanged() {
    let script = r#"
const assert = require("assert"), { Toxiproxy } = require("toxiproxy-node-client");
const [api, listen, upstream] = process.argv.slice(1);
const works = () => new Promise(done => require("http").get(`http://${listen}/`, { agent: false },
    answer => done(answer.resume().statusCode == 200)).on("error", () => done(false)));
(async () => {
    const server = new Toxiproxy(`http://${api}`);
    const { web } = await server.populate([{ name: "web", listen, upstream }]);
    const toxic = await web.addToxic({ type: "limit_data", stream: "downstream", toxicity: 1, attributes: { bytes: 5 } });
    assert(!await works());
    await toxic.update({ attributes: { bytes: 5000 } });
    assert(await works());
    await toxic.remove();
    await web.update({ enabled: false, listen, upstream });
    assert(!await works());
    await server.reset();
    assert(await works());
    await server.createProxy({ name: "other", listen: "127.0.0.1:0", upstream });
    for (const proxy of Object.values(await server.getAll())) await proxy.remove();
    console.log("done");
})();
"#;
    run_client("node", "-e", ("NODE_PATH", "node/node_modules"), script);
}
