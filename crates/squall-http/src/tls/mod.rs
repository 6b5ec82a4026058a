//! Which certificates Squall trusts, and which it shows. No error quotes the content of a file.

mod authority;
mod identity;
mod loopback;
mod mutual;
mod self_signed;

use std::io::Read;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use rustls::client::WebPkiServerVerifier;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use squall_core::{Error, failed};
use squall_os::error_text;

pub use self::authority::{Authority, certificates_in, java_trust_store, system_roots};
pub use self::identity::{server, server_with_new_ca, with_client_certificate};
pub use self::loopback::client_for_loopback;
pub(crate) use self::mutual::mutual_client;
use self::self_signed::AlsoSelfSigned;

const LARGEST_FILE: u64 = 4 << 20;

/// The system's root certificates. A system may have none, and plain HTTP must still work there.
static SYSTEM_ROOTS: LazyLock<RootCertStore> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
});

/// A client configuration that trusts the system's certificates, and those of `ca_file`.
pub fn client(ca_file: Option<&Path>) -> Result<ClientConfig, Error> {
    let Some(path) = ca_file else { return client_also_trusting("") };
    client_also_trusting(&read_ca_file(path)?)
}

/// The certificates of a `caFile` as PEM text, without anything else that the file holds, such as a key.
pub fn read_ca_file(path: &Path) -> Result<String, Error> {
    let content = read(path, "`caFile`")?;
    let (added, _) =
        RootCertStore::empty().add_parsable_certificates(CertificateDer::pem_slice_iter(&content).flatten());
    if added == 0 {
        return Err(failed!("the `caFile` {} holds no PEM certificate", path.display()));
    }
    let (begin, end) = ("-----BEGIN CERTIFICATE-----", "-----END CERTIFICATE-----");
    let text = String::from_utf8_lossy(&content);
    let bodies = text.split(begin).skip(1).filter_map(|rest| Some(rest.split_once(end)?.0));
    Ok(bodies.map(|body| format!("{begin}{body}{end}\n")).collect())
}

/// A client configuration that trusts the system's certificates, and those in the text `pem`.
pub fn client_also_trusting(pem: &str) -> Result<ClientConfig, Error> {
    let mut roots = SYSTEM_ROOTS.clone();
    let given: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect();
    roots.add_parsable_certificates(given.iter().cloned());
    trusting(roots, given)
}

pub(crate) fn client_trusting_nobody() -> Result<ClientConfig, Error> {
    trusting(RootCertStore::empty(), Vec::new())
}

fn trusting(roots: RootCertStore, given: Vec<CertificateDer<'static>>) -> Result<ClientConfig, Error> {
    let builder = ClientConfig::builder_with_provider(provider());
    let builder = builder.with_safe_default_protocol_versions().map_err(Error::failed)?;
    let builder = if given.is_empty() {
        builder.with_root_certificates(roots)
    } else {
        let usual = WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider()).build();
        let verifier = AlsoSelfSigned { usual: usual.map_err(Error::failed)?, given };
        builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier))
    };
    Ok(builder.with_no_client_auth())
}

#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but the alternative needs a heavy C build"
)]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Installs the cryptography for libraries that build their own TLS configuration. Calling it again does nothing.
pub fn install_provider() {
    let _ = CryptoProvider::clone(&provider()).install_default();
}

/// Reads a PEM file. `role` is what an error calls the file.
fn read(path: &Path, role: &str) -> Result<Vec<u8>, Error> {
    let cannot_read = |why: String| failed!("cannot read the {role} {}: {why}", path.display());
    // Opening a pipe could wait for ever.
    if !path.metadata().map_err(|error| cannot_read(error_text(&error)))?.is_file() {
        return Err(cannot_read("it is not a regular file".to_owned()));
    }
    let mut content = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(LARGEST_FILE).read_to_end(&mut content))
        .map_err(|error| cannot_read(error_text(&error)))?;
    Ok(content)
}
