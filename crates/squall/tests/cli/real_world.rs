//! Against programs that we did not write.

use crate::support::{Sandbox, Server, free_address, number, proxied};

#[test]
#[ignore = "needs nginx"]
fn a_delay_in_front_of_nginx_shows_in_inject_and_in_no_other_phase() {
    let sandbox = Sandbox::new();
    let address = free_address();
    let temp: String = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path tmp;"))
        .concat();
    let server = format!("server {{ listen {address}; return 200 'hello'; }}");
    sandbox.write(
        "nginx.conf",
        format!("daemon off; pid nginx.pid; events {{}} http {{ access_log off; {temp} {server} }}"),
    );
    let rest = format!(
        "hypotheses: [error_rate <= 0]\nservices: [{{name: nginx, command: 'nginx -e stderr -p . -c nginx.conf', ready: 'http://{address}/'}}]"
    );
    let yaml = proxied(&address, "http.latency", "delay: 300ms", &rest)
        .replace("500ms", "2s")
        .replace("duration: 1s", "duration: 3s");
    sandbox.run(&yaml, &[]).exits(0);

    let report = sandbox.report();
    let [baseline, inject, recover] = [0, 1, 2].map(|phase| number(&report["phases"][phase]["p50_ns"]) / 1e6);
    assert!(
        (300.0..400.0).contains(&inject) && baseline < 100.0 && recover < 100.0,
        "{baseline} {inject} {recover}"
    );
    assert!(std::net::TcpStream::connect(address).is_err(), "nginx outlived the run");
}

#[test]
#[ignore = "needs Chromium"]
fn hostile_names_show_as_text_in_a_browser() {
    let sandbox = Sandbox::new();
    let server = Server::healthy();
    let hostile = "<script>document.title='taken'</script><img src=x>";
    let yaml = proxied(&server.address, "http.status-inject", "code: 500", "hypotheses: [error_rate < 5%]");
    let yaml = ["api", "fault", "test"]
        .iter()
        .fold(yaml, |yaml, name| yaml.replace(&format!("name: {name}"), &format!("name: \"{hostile}\"")));
    sandbox.run(&yaml, &[]).exits(3);

    let mut chromium = sandbox.command("chromium");
    chromium.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
    ]);
    chromium.args(["--disable-component-update", "--disable-sync", "--user-data-dir=profile", "--dump-dom"]);
    chromium
        .args(rustix::process::geteuid().is_root().then_some("--no-sandbox"))
        .arg(sandbox.path("report.html"));
    let page = sandbox.start_command(&mut chromium).finish().exits(0).stdout;
    assert!(page.contains("&lt;script&gt;document.title") && page.contains("<svg"), "{page}");
    assert!(!page.contains("<script>") && !page.contains("<img") && !page.contains("<title>taken"));
}
