//! `steps`: cookies, captured values and logins, for probes and for the load.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::ledger::FAULT;
use crate::support::{Reply, Sandbox, Server, scenario, transcript, wait_until};

const STEPS: &str = r#"
    steps:
      - {url: 'URL/login', method: POST, once: true, followRedirects: true, capture: {token: $.token}}
      - name: cart
        url: URL/cart?for=${sample:id}
        headers: {Authorization: 'Bearer ${var:token}'}
        capture: {cart: {header: X-Cart, regex: 'cart=(.+)'}, csrf: {cookie: csrf}}
      - url: URL/pay/${var:cart}
        method: POST
        headers: {Authorization: 'Bearer ${var:token}', X-Csrf: '${var:csrf}'}
        body: '{"cart": "${var:cart}", "ref": "${sample:id}"}'
"#;

/// A shop whose first login expires when the fault begins. It checks that each step carries what the earlier ones gave.
fn shop(sandbox: &Sandbox) -> Server {
    let (on, logins, generation) = (sandbox.path("on"), AtomicUsize::new(0), AtomicUsize::new(1));
    Server::new(move |request| {
        generation.fetch_max(1 + usize::from(on.exists()), Ordering::SeqCst);
        let current = generation.load(Ordering::SeqCst);
        let has = |text: String| request.head.contains(&text);
        let is_known = has(format!("bearer hunter{current}\r")) && has(format!("session=oreo{current}"));
        match request.path.split(['?', '/']).nth(1).unwrap() {
            "login" => {
                let login = logins.fetch_add(1, Ordering::SeqCst) + 1;
                // Other samples begin while the login is under way.
                std::thread::sleep(std::time::Duration::from_millis(150));
                Reply::WithHeaders(
                    303,
                    format!("Location: /home\r\nSet-Cookie: session=oreo{login}; Path=/\r\n"),
                    String::new(),
                )
            }
            "home" => {
                let login = &request.head.split("session=oreo").nth(1).unwrap()[..1];
                Reply::Status(200, json!({ "token": format!("hunter{login}") }).to_string())
            }
            _ if !is_known => Reply::Status(401, String::new()),
            "cart" => {
                let id = request.path.split_once('=').unwrap().1;
                Reply::WithHeaders(
                    201,
                    format!("X-Cart: cart=../\"{id}\r\nSet-Cookie: csrf=c{id}; Path=/\r\n"),
                    String::new(),
                )
            }
            _ => {
                let body: Value = serde_json::from_str(&request.body).unwrap();
                let id = body["ref"].as_str().unwrap();
                let is_right = request.path == format!("/pay/..%2F%22{id}")
                    && body["cart"] == format!("../\"{id}")
                    && has(format!("csrf=c{id}"))
                    && has(format!("x-csrf: c{id}"));
                Reply::Status(if is_right { 204 } else { 400 }, String::new())
            }
        }
    })
}

#[test]
fn samples_share_one_login_until_a_401_and_keep_their_own_cookies_and_values() {
    for owner in
        ["probes:\n  - interval: 20ms\n    timeout: 30s", "load:\n  rate: 50\n  timeout: 30s\n  requests:"]
    {
        let sandbox = Sandbox::new();
        let server = shop(&sandbox);
        let steps = STEPS.replace("URL", &format!("http://{}", server.address));
        sandbox
            .run(&scenario(&format!("{FAULT}\n{owner}{steps}hypotheses: [error_rate <= 0%]")), &[])
            .exits(0);
        let to =
            |path: &str| server.requests().iter().filter(|request| request.path.starts_with(path)).count();
        assert_eq!(to("/login"), 2);
        assert!(to("/pay") > 2);
    }
}

#[test]
fn cookies_and_captured_values_reach_no_output_even_if_a_service_prints_them() {
    let sandbox = Sandbox::new();
    let (on, spoken) = (sandbox.path("on"), sandbox.path("spoken"));
    let server = Server::new(move |request| match request.path.as_str() {
        "/login" => {
            Reply::WithHeaders(200, "Set-Cookie: sid=oreo%3A77\r\n".into(), r#"{"t": "hunter 22"}"#.into())
        }
        _ if on.exists() => {
            wait_until("the service has printed the secrets", || spoken.exists());
            Reply::Redirect("/sorry/hunter%2022;sid=oreo%3A77".into())
        }
        _ => Reply::ok(),
    });
    let yaml = scenario(&format!(
        "{FAULT}\nservices:\n- name: app\n  command: 'until test -e on; do sleep 0.05; done; cat said; touch spoken; exec sleep 600'\n\
         probes:\n- interval: 50ms\n  timeout: 30s\n  steps:\n  - {{url: 'http://{0}/login', once: true, capture: {{t: $.t}}}}\n  \
         - url: http://{0}/in/${{var:t}}\nhypotheses: [error_rate < 1%]",
        server.address
    ));
    sandbox.write("said", "saw hunter 22 at /in/hunter%2022 with oreo:77\n");
    let run = sandbox
        .run(&yaml, &["--junit", "junit.xml", "--stream-file", "events.ndjson", "--stream-samples"])
        .exits(3);
    run.says("step 2: redirected to another page").says("saw *** at /in/*** with ***");
    let holders = sandbox.command("grep").args(["-rlE", "hunter|oreo", "."]).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&holders.stdout), "./said\n");
}

#[test]
fn a_missing_value_or_a_second_401_fails_the_sample() {
    let server = Server::new(|request| match request.path.as_str() {
        "/login" => Reply::Status(200, "{}".into()),
        _ => Reply::Status(401, String::new()),
    });
    for (capture, why) in
        [("{t: $.t}", "step 1: cannot capture `t`"), ("{}", "step `buy`: status 401, expected 2xx")]
    {
        let steps = format!(
            "[{{url: 'http://{0}/login', once: true, capture: {capture}}}, {{name: buy, url: 'http://{0}/buy'}}]",
            server.address
        );
        let yaml = scenario(&format!("{FAULT}\nsteadyState: [{{timeout: 30s, steps: {steps}}}]"));
        Sandbox::new().run(&yaml, &[]).says(why);
    }
    let paths: Vec<String> = server.requests().into_iter().map(|request| request.path).collect();
    assert_eq!(paths, ["/login", "/login", "/buy", "/login", "/buy"]);
}

#[test]
fn the_load_puts_each_id_into_the_url_a_header_and_the_body_and_keeps_it_across_a_redirect() {
    let server = Server::new(|request| match request.path.strip_suffix('/') {
        Some(_) => Reply::ok(),
        None => Reply::WithHeaders(307, format!("Location: {}/\r\n", request.path), String::new()),
    });
    let request = format!(
        "{{url: 'http://{}/${{sample:id}}', method: PUT, headers: {{X-Id: '${{sample:id}}'}}, body: '<${{sample:id}}>'}}",
        server.address
    );
    let load =
        format!("load: {{rate: 20, timeout: 30s, requests: [{request}]}}\nhypotheses: [error_rate <= 0%]");
    Sandbox::new().run(&scenario(&format!("{FAULT}\n{load}")), &[]).exits(0);
    let requests = server.requests();
    for request in &requests {
        let id = request.path.trim_matches('/');
        assert!(
            request.head.contains(&format!("x-id: {id}\r")) && request.body == format!("<{id}>"),
            "{request:?}"
        );
        assert_eq!(requests.iter().filter(|other| other.body == request.body).count(), 2);
    }
    assert!(requests.len() > 2);
}

#[test]
fn a_flow_is_exported_as_a_job_unless_a_step_or_the_read_back_could_not_work_there() {
    let sandbox = Sandbox::new();
    let fault =
        "faults: [{name: f, kind: k8s.pod-kill, duration: 5s, params: {namespace: shop, labels: {app: a}}}]";
    let export = |steps: &str, read_back: &str| {
        sandbox.write("a.yaml", scenario(&format!("{fault}\nprobes:\n  - readBack: {{{read_back}}}{steps}")));
        let grants = ["--allow-namespace", "shop", "--allow-target", "shop.invalid", "--yes"];
        sandbox.squall(&[&["export", "job", "a.yaml", "--image", "squall"][..], &grants].concat())
    };
    let (steps, list) = (STEPS.replace("URL", "http://shop.invalid"), "url: 'http://shop.invalid/list'");
    export(&steps, list).exits(0).says("Bearer ${var:token}");
    export(&steps.replace("shop.invalid/pay", "localhost/pay"), list).exits(1).says("the Job's own pod");
    export(&steps, "url: 'http://localhost/list'").exits(1).says("the Job's own pod");
    export(&steps, "command: ls").exits(1).says("a Job cannot run commands");
}

#[test]
fn a_wrong_flow_is_refused_at_its_place_and_every_step_meets_policy() {
    let (transcript, sandbox) = (transcript!(), Sandbox::new());
    let with = |probe: &str| scenario(&format!("{FAULT}\nhypotheses: [error_rate < 1%]\nprobes:\n- {probe}"));
    let first = "steps:\n  - {url: 'http://localhost/', capture: {item: $.item}}\n  -";
    for probe in [
        format!("{first} url: http://localhost/${{var:itme}}"),
        format!("{first} url: http://${{var:item}}/"),
        format!("{first} url: http://${{var:item}}@localhost/"),
        format!("{first} {{url: 'http://localhost/', headers: {{Host: '${{var:item}}'}}}}"),
        format!("{first} {{url: 'http://localhost/', expect: {{body: {{notContains: '${{var:item}}'}}}}}}"),
        format!("{first} {{url: 'http://localhost/', once: true}}"),
        format!("{first} {{url: 'http://localhost/', capture: {{a: item, b: {{haeder: x}}}}}}"),
        format!("{first} url: http://localhost/\n  url: http://localhost/"),
        "steps: []".to_owned(),
        "url: http://localhost/${sample:number}".to_owned(),
        "{type: cmd, command: 'echo ${sample:id}'}".to_owned(),
    ] {
        sandbox.validate(with(&probe), &[]).exits(1).record(&transcript);
    }
    sandbox
        .validate(with(&format!("{first} url: http://second.invalid/")), &[])
        .says("--allow-target second.invalid");
}

#[test]
fn a_command_may_use_shell_syntax_that_looks_like_a_placeholder() {
    let validate = |command: &str, read_back: &str| {
        let probe = format!("{{type: cmd, command: '{command}', readBack: {{command: '{read_back}'}}}}");
        Sandbox::new().validate(scenario(&format!("{FAULT}\nprobes: [{probe}]")), &[])
    };
    let shell = "echo ${var:-x} ${var:1} ${sample:0:2}";
    validate(shell, shell).exits(0);
    validate("echo ${var:-${sample:id}}", shell).exits(1).says("not filled in here");
    validate(shell, "echo ${sample:id}").exits(1).says("not filled in here");
}
