//! The dependency map as a picture, from real runs of `map` and `explore`.

use std::time::Duration;

use serde_json::json;

use super::{HOSTILE, get, serve};
use crate::intercept::{squall, with_caller};
use crate::search::{answers, reply};
use crate::support::{Sandbox, Server, Tab, free_address, repository, wait_until};

const LONG_NAME: &str = "orders-primary.cluster-c9akciq32example.eu-central-1.rds.amazonaws.example";

/// Explores a service with `size` proxies. It needs the first or the second, and never calls the third.
fn explore_proxies(sandbox: &Sandbox, size: usize, flags: &str) {
    let upstream = Server::healthy();
    let listens: Vec<String> = (0..size).map(|_| free_address()).collect();
    let special =
        ["cache", "database", "mail", LONG_NAME, HOSTILE, "WWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWW"];
    let proxies = listens.iter().enumerate().map(|(place, listen)| {
        let name = special.get(place).map_or(format!("service-{place}"), |name| (*name).to_owned());
        json!({ "name": name, "listen": listen, "upstream": upstream.address })
    });
    let proxies: Vec<_> = proxies.collect();
    let front = Server::new(move |_| {
        let calls = |listen: &String| answers(listen, Duration::from_secs(10));
        // These come first, or on a busy machine a request would reach them only after the faults have ended.
        let is_served = calls(&listens[0]) || calls(&listens[1]);
        listens[3..].iter().for_each(|listen| _ = calls(listen));
        reply(is_served)
    });
    let faults = ["cache", "database"]
        .map(|proxy| json!({ "name": proxy, "kind": "http.status-inject", "duration": "1s", "params": { "proxy": proxy } }));
    let scenario = json!({
        "apiVersion": "squall/v1", "metadata": { "name": HOSTILE }, "baseline": "0s", "recover": "0s",
        "proxies": proxies, "faults": faults, "hypotheses": ["error_rate < 50%"],
        "probes": [{ "url": format!("http://{}/", front.address), "interval": "200ms", "timeout": "30s" }],
    });
    sandbox.write("a.yaml", scenario.to_string());
    squall(sandbox, &format!("explore a.yaml {flags}")).exits(3).says("svg=reports/explore.svg");
}

/// The text of each card of a picture.
pub(crate) fn cards_of(svg: &str) -> Vec<String> {
    let document = roxmltree::Document::parse(svg).unwrap();
    let cards = document
        .descendants()
        .filter(|node| node.attribute("class").is_some_and(|class| class.starts_with("node")));
    let texts = |card: roxmltree::Node| {
        let texts =
            card.descendants().filter(|node| node.has_tag_name("text")).filter_map(|node| node.text());
        texts.collect::<Vec<_>>().join("|")
    };
    cards.map(texts).collect()
}

/// How many arrows a picture has, and how many of them are dashed.
pub(crate) fn arrows_of(svg: &str) -> (usize, usize) {
    let wires = svg.rsplit("<g class=\"wires\"").next().unwrap().split("</g>").next().unwrap();
    (wires.matches("class=\"wire ").count(), wires.matches("dashed").count())
}

#[test]
fn explore_draws_a_fallback_dashed_and_marks_a_finding_on_each_of_its_calls() {
    let sandbox = Sandbox::new();
    explore_proxies(&sandbox, 3, "--allow-target *.example");
    let svg = sandbox.read("reports/explore.svg");
    let cards = cards_of(&svg);
    assert!(
        cards[0].starts_with("cache|") && cards[0].contains("|soft|http · ") && cards[0].ends_with("/s|1"),
        "{cards:?}"
    );
    assert!(cards[1].ends_with("|fallback|http|1|only when cache fails"), "{cards:?}");
    assert_eq!(cards[2], "mail|unused");
    assert_eq!(arrows_of(&svg), (2, 1));

    let finding = &sandbox.json("reports/explore.json")["findings"][0];
    assert_eq!(
        finding["sites"],
        json!([{ "on": "calls", "name": "cache" }, { "on": "calls", "name": "database" }])
    );
    assert_eq!(
        finding["command"],
        "squall run reports/cache-and-database.chaos.yaml '--allow-target=*.example'"
    );
    assert!(sandbox.read("reports/explore.html").contains("--allow-target=*.example"));

    squall(&sandbox, "explore missing.yaml").exits(1);
    assert!(!sandbox.has("reports/explore.svg"));
}

#[test]
fn a_chain_of_services_is_drawn_from_its_map_and_from_the_scenario_that_map_writes() {
    let (sandbox, stock, front, back) = (with_caller(), Server::healthy(), free_address(), free_address());
    std::os::unix::fs::symlink("caller", sandbox.path("orders")).unwrap();
    // With `serve-404`, `orders` makes its call for any page that it is asked for.
    let script = format!(
        "./orders serve-404 {back} get={} & ./caller serve {front} optional={back} & wait",
        stock.address
    );
    sandbox.write("start.sh", script);
    let watch =
        format!("map --out a.yaml --html map.html --svg map.svg --url http://{front}/work -- sh start.sh");
    squall(&sandbox, &watch).exits(0).says("svg=map.svg");
    squall(&sandbox, "explore a.yaml --auto --budget 1").exits(4);
    for file in ["map.svg", "reports/explore.svg"] {
        let cards = cards_of(&sandbox.read(file));
        assert_eq!(cards.len(), 3, "{file}: {cards:?}");
        assert!(cards.contains(&"caller".to_owned()), "{file}: {cards:?}");
        assert_eq!(cards.iter().filter(|card| card.contains(" calls · ")).count(), 2, "{file}: {cards:?}");
    }
    for page in ["map.html", "reports/explore.html"].map(|page| sandbox.read(page)) {
        assert!(page.contains(">from caller<") && page.contains(">from orders<"), "{page}");
    }
    assert!(!cards_of(&sandbox.read("reports/explore.svg")).concat().contains("soft"));
}

#[test]
fn a_fallback_to_a_dependency_that_another_program_calls_anyway_is_dashed() {
    let (sandbox, front, back) = (with_caller(), free_address(), free_address());
    let (cache, database) = (Server::healthy(), Server::healthy());
    std::os::unix::fs::symlink("caller", sandbox.path("orders")).unwrap();
    let script = format!(
        "./orders serve-404 {back} get={0} & ./caller serve {front} optional={back} get={1},{0} & wait",
        database.address, cache.address
    );
    sandbox.write("start.sh", script);
    let command = format!("--url http://{front}/work -- sh start.sh");
    squall(&sandbox, &format!("map --out a.yaml {command}")).exits(0);
    for subject in [command.as_str(), "a.yaml --auto"] {
        squall(&sandbox, &format!("explore --budget 3 {subject}"));
        let svg = sandbox.read("reports/explore.svg");
        let cards = cards_of(&svg);
        assert_eq!((cards.len(), arrows_of(&svg)), (4, (4, 1)), "{subject}: {cards:?}");
        assert!(
            cards.concat().replace('|', " ").contains("first called by caller under a fault"),
            "{cards:?}"
        );
    }
}

#[test]
fn a_program_is_not_taken_for_a_server_that_only_has_its_name() {
    let (sandbox, stock, front) = (with_caller(), Server::healthy(), free_address());
    let scenario = json!({
        "apiVersion": "squall/v1", "metadata": { "name": "test" },
        "command": format!("./caller patient={}", stock.address),
        "proxies": [{ "name": "caller", "upstream": stock.address }],
    });
    sandbox.write("a.yaml", scenario.to_string());
    squall(&sandbox, "explore a.yaml --budget 1");
    assert_eq!(cards_of(&sandbox.read("reports/explore.svg")).len(), 2);

    // One process of `caller` is a server that calls nothing, and another calls both that and `stock`.
    let script = format!(
        "./caller serve {front} & until ./caller patient={front}; do sleep 0.05; done; ./caller patient={}",
        stock.address
    );
    sandbox.write("start.sh", script);
    squall(&sandbox, "map --svg map.svg -- sh start.sh").exits(0);
    let svg = sandbox.read("map.svg");
    assert_eq!((cards_of(&svg).len(), arrows_of(&svg)), (3, (2, 0)), "{:?}", cards_of(&svg));
}

#[test]
fn the_served_page_is_the_saved_one_and_its_command_has_the_grant_that_it_needs() {
    let (sandbox, front) = (with_caller(), free_address());
    let service = sandbox.start_command(sandbox.command("./caller").args(["serve", &front]));
    wait_until("the service listens", || std::net::TcpStream::connect(&front).is_ok());
    let scenario = json!({
        "apiVersion": "squall/v1", "metadata": { "name": "test" }, "baseline": "0s", "recover": "0s",
        "faults": [{ "name": "frozen", "kind": "process.pause", "duration": "3s", "params": { "pid": service.process.pid() } }],
        "probes": [{ "url": format!("http://{front}/"), "interval": "100ms", "timeout": "2s" }],
        "hypotheses": ["error_rate < 5%"],
    });
    sandbox.write("a.yaml", scenario.to_string());
    squall(&sandbox, &format!("explore a.yaml --budget 1 --allow-pid {}", service.process.pid())).exits(3);

    let (_server, address) = serve(&sandbox, &[]);
    let id = sandbox.statuses(&["--type", "search"])[0]["id"].as_str().unwrap().to_owned();
    let page = get(&address, &format!("/searches/{id}")).text();
    let report = |page: &str| {
        page.split("<figure id=\"map\">").nth(1).unwrap().split("id=\"coverage\"").next().unwrap().to_owned()
    };
    let words = page.split("<code>squall run ").nth(1).unwrap().split("</code>").next().unwrap();
    let pasted = format!("'{}' run {}", env!("CARGO_BIN_EXE_squall"), words.replace("&#39;", "'"));
    sandbox.start_command(sandbox.command("sh").args(["-c", &pasted])).finish().exits(3);
    assert_eq!(report(&page), report(&sandbox.read("reports/explore.html")));
}

#[test]
fn the_example_shop_ends_with_a_reason_if_a_part_of_it_cannot_run() {
    let sandbox = Sandbox::new();
    let shop = repository().join("examples/shop/shop");
    sandbox.sh("mkdir bin; for each in dirname grep sleep; do ln -s $(command -v $each) bin; done; ln -s /bin/false bin/python3");
    let start = || {
        sandbox
            .start_command(sandbox.command(shop.to_str().unwrap()).env("PATH", sandbox.path("bin")))
            .finish()
    };
    start().exits(1).says("redis-server is not installed");
    sandbox.sh("ln -s /bin/false bin/redis-server");
    start().exits(1).says("a service has ended");
}

#[test]
fn a_finding_of_a_fault_on_a_service_is_marked_on_that_service() {
    let (sandbox, front) = (with_caller(), free_address());
    let scenario = json!({
        "apiVersion": "squall/v1", "metadata": { "name": "test" }, "baseline": "0s", "recover": "0s",
        "services": [{ "name": "web", "command": format!("exec ./caller serve {front}"), "ready": format!("http://{front}/") }],
        "faults": [{ "name": "frozen", "kind": "process.pause", "duration": "3s", "params": { "service": "web" } }],
        "probes": [{ "url": format!("http://{front}/"), "interval": "100ms", "timeout": "2s" }],
        "hypotheses": ["error_rate < 5%"],
    });
    sandbox.write("a.yaml", scenario.to_string());
    squall(&sandbox, "explore a.yaml --budget 1").exits(3);
    assert_eq!(cards_of(&sandbox.read("reports/explore.svg")), ["web|1|service"]);
}

#[test]
fn map_writes_its_picture_only_where_it_may_and_says_if_the_command_failed() {
    let (sandbox, server) = (with_caller(), Server::healthy());
    let map = |flags: &str, address: &str| {
        squall(&sandbox, &format!("map {flags} -- ./caller pid=ran get={address}"))
    };
    let untrusted = "--untrusted --allow-commands";
    sandbox.write("mine.html", "mine");
    sandbox.write("mine.svg", "<svg />");
    for (flags, problem) in [
        ("--html mine.html", "is not a report"),
        ("--svg mine.svg", "is not a report"),
        ("--svg a.sh", "does not end in .svg"),
        ("--html a.sh", "does not end in .html"),
    ] {
        map(&format!("{untrusted} {flags}"), &server.address).exits(2).says(problem);
    }
    map("--html a --svg a", &server.address).exits(2).says("its own path");
    map("--html missing/a.html", &server.address).exits(1);
    assert!(
        !sandbox.has("ran") && sandbox.read("mine.html") == "mine" && sandbox.read("mine.svg") == "<svg />"
    );

    let flags = format!("{untrusted} --html a.html --svg a.svg");
    map(&flags, &server.address).exits(0);
    assert!(
        sandbox.read("a.html").contains("GET /orders/{id}") && !sandbox.read("a.html").contains("hush1234")
    );
    assert!(!sandbox.read("a.svg").contains("incomplete"));
    map(&flags, &free_address()).exits(3);
    assert!(sandbox.read("a.svg").contains("May be incomplete: the command"));
    assert!(sandbox.read("a.svg").contains("1 attempt to connect failed"));
}

#[test]
#[ignore = "needs Chromium and Firefox"]
fn thirty_dependencies_are_legible_on_a_desktop_and_on_a_phone() {
    let sandbox = with_caller();
    explore_proxies(&sandbox, 30, "");
    let servers: Vec<Server> = (0..30).map(|_| Server::healthy()).collect();
    let steps: String = servers.iter().map(|server| format!(" patient={}", server.address)).collect();
    squall(&sandbox, &format!("map --html map.html -- ./caller{steps}")).exits(0);
    squall(&sandbox, "map --html none.html -- ./caller").exits(0);
    sandbox.write("readme.html", "<img src='reports/explore.svg'>");

    let measure = include_str!("picture.js");
    let cards =
        "[...document.querySelectorAll('.node')].filter((card) => card.getBoundingClientRect().width).length";
    for tab in Tab::in_each_browser() {
        for (page, count) in [("none.html", 0), ("map.html", 31), ("reports/explore.html", 31)] {
            tab.open_file(&sandbox.path(page));
            for size in ["desktop", "phone"] {
                tab.call(json!([size]));
                assert_eq!(tab.evaluate(measure), json!([]), "{page} on a {size} in {}", tab.engine);
                assert_eq!(tab.evaluate(cards), count);
                tab.assert_sound();
            }
        }
        assert_eq!(tab.evaluate("document.querySelectorAll('main img, main script').length"), 0);
        tab.call(json!(["click", ".narrow .node .pin"]));
        tab.wait_for_text(":target", "Outage: cache + database");

        tab.call(json!(["desktop"]));
        tab.open_file(&sandbox.path("reports/explore.svg"));
        assert_eq!(tab.evaluate(measure), json!([]), "the file in {}", tab.engine);
        assert_eq!(
            tab.evaluate("getComputedStyle(document.querySelector('.pin circle')).fill"),
            "rgb(196, 38, 46)"
        );
        tab.open_file(&sandbox.path("readme.html"));
        tab.wait_for("document.querySelector('img').naturalWidth === 880");
    }
}
