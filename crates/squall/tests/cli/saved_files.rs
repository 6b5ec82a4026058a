//! Files as people type and save them give the same result as the clean file.

use crate::input::GOOD;
use crate::support::{Sandbox, Server, free_address, get, proxied, transcript};

const LITMUS_LITE: &str = "\
metadata: {name: old}
faults:
  - name: lag
    kind: http.latency
    duration: 5s
    params:
      listen: 127.0.0.1:1
      upstream: 127.0.0.1:2
      delay: 300ms
      statusOverride: {percent: 5, code: 503}
probes:
  - {name: query, url: 'http://127.0.0.1:1/', method: POST}
hypotheses:
  - p95 < 1s
";

const ZOOKOO: &str = "\
kind: Killing
metadata: {name: trim-cart, namespace: shop}
scenario:
  interval: 4m
  minAvailable: 2
  matchers: {deploymentName: cart}
";

const PLAN: &[&str] = &["run", "--dry-run"];
const MOVE: &[&str] = &["move-to", "--adapter", "squall"];

fn utf16(text: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(order).collect()
}

fn as_windows_saves(text: &str) -> [Vec<u8>; 4] {
    [
        format!("\u{feff}{text}").into_bytes(),
        text.replace('\n', "\r\n").into_bytes(),
        utf16(text, u16::to_le_bytes),
        utf16(text, u16::to_be_bytes),
    ]
}

#[track_caller]
fn printed(command: &[&str], name: &str, content: impl AsRef<[u8]>) -> String {
    let sandbox = Sandbox::new();
    sandbox.write(name, content);
    sandbox.squall(&[command, &[name]].concat()).exits(0).stdout
}

#[test]
fn a_scenario_of_each_format_reads_the_same_however_it_is_saved() {
    for (command, text) in [(PLAN, GOOD), (PLAN, LITMUS_LITE), (MOVE, ZOOKOO)] {
        let clean = printed(command, "a.yaml", text);
        assert!(!clean.is_empty());
        for saved in as_windows_saves(text) {
            assert_eq!(printed(command, "a.yaml", saved), clean);
        }
        let commented = format!("# Écrit à la main\n{}", text.replace('\n', " # note\n"));
        for typed in [commented, format!("{text}---\n"), format!("---\n{text}...\n")] {
            assert_eq!(printed(command, "a.yaml", &typed), clean, "{typed}");
        }
        assert_eq!(printed(command, "mes scénarios/été 1.yaml", text), clean);
    }
}

#[test]
fn values_read_the_same_however_they_are_typed() {
    let own = GOOD.replace("delay: 300ms", "delay: 300ms\n      percent: 5\n      match: {method: POST}");
    for text in [own.as_str(), LITMUS_LITE] {
        let clean = printed(PLAN, "a.yaml", text);
        assert!(clean.contains("for 5s") && clean.contains("5% of") && clean.contains("POST"), "{clean}");
        for (plain, typed) in [
            ("5s", "5 s"),
            ("5s", "5\u{a0}s"),
            ("percent: 5", "percent: 5 %"),
            ("POST", "post"),
            ("delay: 300ms", "<<: &shared {delay: 300ms}"),
        ] {
            assert!(text.contains(plain));
            assert_eq!(printed(PLAN, "a.yaml", text.replace(plain, typed)), clean, "{typed}");
        }
    }
}

#[test]
fn a_size_may_have_a_fraction_and_a_binary_unit() {
    let plan = |size: &str| {
        let text =
            GOOD.replace("http.latency", "tcp.limit").replace("name: dep,", "name: dep, protocol: tcp,");
        printed(PLAN, "a.yaml", text.replace("delay: 300ms", &format!("bytes: {size}")))
    };
    let clean = plan("1536MB");
    assert!(clean.contains("1.5GB"), "{clean}");
    assert_eq!([plan("1.5GiB"), plan("1.5 GiB")], [clean.as_str(); 2]);
}

#[test]
fn names_keep_their_spaces_and_accents() {
    for (command, text, name) in [
        (PLAN, GOOD, "good"),
        (PLAN, GOOD, "slow"),
        (PLAN, GOOD, "dep"),
        (PLAN, LITMUS_LITE, "query"),
        (MOVE, ZOOKOO, "trim-cart"),
    ] {
        let expected = printed(command, "a.yaml", text).replace(name, "café crème");
        assert!(expected.contains("café crème"));
        assert_eq!(printed(command, "a.yaml", text.replace(name, "café crème")), expected);
    }
}

#[test]
fn a_bare_duration_is_refused_in_each_format() {
    let transcript = transcript!();
    for (text, duration) in [(GOOD, "5s"), (LITMUS_LITE, "5s"), (ZOOKOO, "4m")] {
        Sandbox::new().validate(text.replace(duration, "7"), &[]).exits(1).record(&transcript);
    }
}

#[test]
fn a_limit_that_could_be_a_fraction_is_refused() {
    let transcript = transcript!();
    let check = |hypothesis: &str| Sandbox::new().validate(GOOD.replace("p95 < 1s", hypothesis), &[]);
    for unclear in
        ["availability > 0.99", "availability >= 1", "{metric: availability, operator: '>', value: 0.99}"]
    {
        check(unclear).exits(1).record(&transcript);
    }
    for clear in [
        "availability > 0.99%",
        "availability > 99",
        "error_rate < 0.05 %",
        "error_rate < 0.05",
        "error_rate <= 0",
        "{metric: error_rate, operator: '<', value: 0.5}",
    ] {
        check(clear).exits(0);
    }
}

#[test]
fn a_toxiproxy_config_is_loaded_however_it_is_saved() {
    let sandbox = Sandbox::new();
    let upstream = Server::healthy();
    let listen = free_address();
    let config = format!(
        "[\n{{\"name\": \"café\", \"listen\": \"{listen}\", \"upstream\": \"{}\"}}\n]\n",
        upstream.address
    );
    for saved in as_windows_saves(&config) {
        sandbox.write("proxies.json", saved);
        let mut server = sandbox.start(&["toxiproxy", "--port", "0", "--config", "proxies.json"]);
        server.wait_for_notice("listens on");
        assert_eq!(get(&listen, "/"), Some(200));
    }
}

#[test]
fn a_recording_is_read_as_utf8_and_says_so_if_it_is_not() {
    let transcript = transcript!();
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let yaml = proxied(&server.address, "http.latency", "delay: 1ms", "hypotheses: [p50 < 1m]");
    sandbox.run(&yaml, &[]).exits(0);
    let text = sandbox.squall(&["stream", "from-report", "report.json"]).exits(0).stdout;
    let check = |content: &[u8]| {
        sandbox.write("run.ndjson", content);
        sandbox.squall(&["stream", "validate", "run.ndjson"])
    };
    let clean = check(text.as_bytes()).exits(0).says("valid").stdout;
    let [bom, crlf, little_endian, big_endian] = as_windows_saves(&text);
    for saved in [bom, crlf] {
        assert_eq!(check(&saved).exits(0).stdout, clean);
    }
    for saved in [little_endian, big_endian] {
        check(&saved).exits(1).record(&transcript);
    }
}

#[test]
fn an_error_names_the_invisible_space_or_the_markdown_fence_that_caused_it() {
    let transcript = transcript!();
    let sandbox = crate::support::Sandbox::new();
    let good = "metadata:\n  name: a\nfaults:\n  - name: f\n    kind: cpu.hog\n    duration: 1s # long\n\
                probes:\n  - {url: 'http://127.0.0.1:1/', mode: EOT}\nhypotheses:\n  - error_rate < 5%\n";
    sandbox.validate(good, &[]).exits(0);
    // Wherever one stands for a space, the file either still works or the error says why it does not.
    for (pasted, name) in
        [("\u{a0}", "no-break space (U+00A0)"), ("\u{200b}", "zero-width space or mark (U+200B)")]
    {
        let places =
            good.match_indices(' ').map(|(at, _)| format!("{}{pasted}{}", &good[..at], &good[at + 1..]));
        for yaml in places.chain([good.replace(' ', pasted)]) {
            let read = sandbox.validate(&yaml, &[]);
            assert!(read.stderr.contains(name) || read.code == Some(0), "{yaml}\n{}", read.stderr);
        }
    }
    sandbox.validate(good.replace("EOT", "EOT\u{200b}"), &[]).exits(1).record(&transcript);
    for (before, after) in
        [("```yaml\n", "```\n"), ("", "```"), ("Here it is:\n\n~~~\n", "~~~\n"), ("", "    ```\n")]
    {
        sandbox.validate(format!("{before}{good}{after}"), &[]).exits(1).record(&transcript);
    }
    sandbox.validate(format!("# a\u{a0}b\n{good}x: [\n"), &[]).exits(1).never_says("U+00A0");
}
