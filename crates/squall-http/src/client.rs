//! How every HTTP client in Squall is set up.

use std::path::Path;

use reqwest::redirect::Policy;
use reqwest::{Client, ClientBuilder};
use rustls::ClientConfig;
use squall_core::Error;

use crate::tls;

/// The `User-Agent` of every request that Squall makes itself.
pub const USER_AGENT: &str = concat!("squall/", env!("CARGO_PKG_VERSION"));

/// A client that trusts the system's certificates, and those of `ca_file`.
pub fn client(ca_file: Option<&Path>) -> Result<ClientBuilder, Error> {
    tls::client(ca_file).map(with_tls)
}

/// A client like [`client`] that speaks HTTP/2 and nothing else.
pub fn http2_client(ca_file: Option<&Path>) -> Result<ClientBuilder, Error> {
    let mut config = tls::client(ca_file)?;
    config.alpn_protocols = vec![b"h2".into()];
    Ok(with_tls(config).http2_prior_knowledge())
}

/// A client for mutual TLS. `folder` holds `ca.pem`, and may hold `cert.pem` with `key.pem`.
pub fn mutual_client(folder: &Path) -> Result<ClientBuilder, Error> {
    tls::mutual_client(folder).map(with_tls)
}

/// A client for `http` URLs alone, which does not wait for the system's certificates to be read.
pub fn client_without_tls() -> Result<ClientBuilder, Error> {
    tls::client_trusting_nobody().map(with_tls)
}

/// Turns off retries, which would hide a fault, and redirects and proxies, which would get round the host check.
fn with_tls(config: ClientConfig) -> ClientBuilder {
    Client::builder()
        .tls_backend_preconfigured(config)
        .retry(reqwest::retry::never())
        .redirect(Policy::none())
        .no_proxy()
        .referer(false)
        .user_agent(USER_AGENT)
}
