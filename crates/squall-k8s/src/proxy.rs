//! The proxy through which a cluster is reached, chosen as kubectl chooses it.

use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;
use squall_core::address::is_loopback;
use squall_core::{Error, failed};

const SCHEMES: [&str; 4] = ["http", "https", "socks5", "socks5h"];

/// Chooses the proxy for `server`. `configured` is the kubeconfig's `proxy-url`, which nothing overrides.
/// `variable` reads the environment.
pub(crate) fn choose(
    server: &Uri,
    configured: Option<&str>,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<Uri>, Error> {
    if let Some(url) = configured.filter(|url| !url.is_empty()) {
        return parse(url, "the kubeconfig's `proxy-url`").map(Some);
    }
    let either_case = |name: &str| variable(name).or_else(|| variable(&name.to_lowercase()));
    let name = if server.scheme_str() == Some("http") { "HTTP_PROXY" } else { "HTTPS_PROXY" };
    let proxy =
        either_case(name).filter(|_| !is_exempt(server, &either_case("NO_PROXY").unwrap_or_default()));
    proxy.map(|url| parse(&url, name)).transpose()
}

/// Reads the URL of a proxy. The error leaves the URL out, since it may hold a password.
fn parse(url: &str, source: &str) -> Result<Uri, Error> {
    let url = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
    let is_known = |url: &Uri| url.scheme_str().is_some_and(|scheme| SCHEMES.contains(&scheme));
    url.parse().ok().filter(is_known).ok_or_else(|| {
        failed!("{source} is not the URL of a proxy")
            .with_help("write `http://HOST:PORT`, or use `https` or `socks5`")
    })
}

fn is_exempt(server: &Uri, no_proxy: &str) -> bool {
    let usual_port = if server.scheme_str() == Some("http") { 80 } else { 443 };
    let port = format!(":{}", server.port_u16().unwrap_or(usual_port));
    let entries = || no_proxy.split(',').map(str::trim);
    // The matcher knows no ports and no `*.`, and its `*` leaves out addresses.
    let hosts = entries().map(|entry| {
        entry.strip_suffix(&port).unwrap_or(entry).trim_start_matches('*').trim_matches(['[', ']'])
    });
    let matcher = Matcher::builder().all("http://proxy").no(hosts.collect::<Vec<_>>().join(",")).build();
    is_loopback(server.host().unwrap_or_default().trim_matches(['[', ']']))
        || entries().any(|entry| entry == "*")
        || matcher.intercept(server).is_none()
}

#[cfg(test)]
mod tests {
    use super::choose;

    fn chosen(server: &str, configured: Option<&str>, no_proxy: &str) -> Option<String> {
        let variable = |name: &str| match name {
            "https_proxy" => Some("corp:3128".to_owned()),
            "NO_PROXY" => Some(no_proxy.to_owned()),
            _ => None,
        };
        choose(&server.parse().unwrap(), configured, variable).unwrap().map(|proxy| proxy.to_string())
    }

    #[test]
    fn no_proxy_exempts_what_it_does_for_kubectl() {
        for (server, no_proxy, is_direct) in [
            ("https://api.example.com", "", false),
            ("https://api.example.com", "a, ,example.com,", true),
            ("https://api.example.com", "*.example.com", true),
            ("https://api.example.com", "ample.com", false),
            ("https://api.example.com:6443", "api.example.com:6443", true),
            ("https://api.example.com:6443", "api.example.com:443", false),
            ("https://10.1.2.3", "<local>,10.0.0.0/8", true),
            ("https://10.1.2.3", "a,*", true),
            ("https://127.0.0.1:6443", "", true),
            ("http://api.example.com", "", true),
        ] {
            let proxy = (!is_direct).then(|| "http://corp:3128/".to_owned());
            assert_eq!(chosen(server, None, no_proxy), proxy, "{server} with {no_proxy}");
        }
    }

    #[test]
    fn the_kubeconfigs_own_proxy_is_always_used() {
        assert_eq!(chosen("https://127.0.0.1", Some("socks5://own:1"), "*").unwrap(), "socks5://own:1/");
        let error = choose(&"https://a".parse().unwrap(), Some("ftp://me:hunter2@b"), |_| None)
            .unwrap_err()
            .to_string();
        assert!(error.contains("proxy-url") && !error.contains("hunter2"), "{error}");
    }
}
