//! How every HTTP client in Squall is set up, and which certificates it trusts.

mod self_signed;

use std::io::Read;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use reqwest::redirect::Policy;
use reqwest::{Client, ClientBuilder};
use rustls::client::WebPkiServerVerifier;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

use self::self_signed::AlsoSelfSigned;
use crate::plain;

const LARGEST_CA_FILE: u64 = 4 << 20;

/// Empty on a system without certificates, where plain HTTP must still work.
static SYSTEM_ROOTS: LazyLock<RootCertStore> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
});

/// Trusts the system's certificates, and those of `ca_file`.
pub fn client(ca_file: Option<&Path>) -> Result<ClientBuilder, String> {
    let (mut roots, mut given) = (SYSTEM_ROOTS.clone(), Vec::new());
    if let Some(path) = ca_file {
        let (mut pem, shown) = (Vec::new(), path.display());
        std::fs::File::open(path)
            .and_then(|file| file.take(LARGEST_CA_FILE).read_to_end(&mut pem))
            .map_err(|error| format!("cannot read the `caFile` {shown}: {}", plain(&error)))?;
        given.extend(CertificateDer::pem_slice_iter(&pem).flatten());
        let (added, _) = roots.add_parsable_certificates(given.iter().cloned());
        if added == 0 {
            return Err(format!("the `caFile` {shown} holds no PEM certificate"));
        }
    }
    trusting(roots, given)
}

/// For `http` URLs alone, which need not wait for the system's certificates to be read.
pub fn client_without_tls() -> Result<ClientBuilder, String> {
    trusting(RootCertStore::empty(), Vec::new())
}

/// A retry would hide a fault. A redirect, or a proxy from the environment, would get round the host check.
fn trusting(roots: RootCertStore, given: Vec<CertificateDer<'static>>) -> Result<ClientBuilder, String> {
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but the alternative needs a heavy C build"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = ClientConfig::builder_with_provider(provider.clone());
    let builder = builder.with_safe_default_protocol_versions().map_err(|error| error.to_string())?;
    let builder = if given.is_empty() {
        builder.with_root_certificates(roots)
    } else {
        let usual = WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider).build();
        let verifier = AlsoSelfSigned { usual: usual.map_err(|error| error.to_string())?, given };
        builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier))
    };
    Ok(Client::builder()
        .tls_backend_preconfigured(builder.with_no_client_auth())
        .retry(reqwest::retry::never())
        .redirect(Policy::none())
        .no_proxy()
        .referer(false)
        .user_agent(concat!("squall/", env!("CARGO_PKG_VERSION"))))
}
