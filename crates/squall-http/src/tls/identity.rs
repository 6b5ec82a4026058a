//! The certificate that a proxy shows: the user's, or one from a CA made for the occasion.

use std::path::Path;
use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, ServerConfig};
use squall_core::{Error, failed};
use squall_os::error_text;

use super::{provider, read};

/// The first line of a CA file that we wrote, and may therefore replace. PEM readers skip it.
const CA_HEADER: &str = "# A test CA from Squall. Its key was never saved.\n";
const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

/// A server configuration with the user's certificate. `cert_file` holds the chain, the server's own first.
pub fn server(cert_file: &Path, key_file: &Path) -> Result<ServerConfig, Error> {
    let identity = read_identity((cert_file, "`certFile`"), (key_file, "`keyFile`"))?;
    let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    Ok(builder.map_err(Error::failed)?.with_no_client_auth().with_cert_resolver(identity))
}

/// Makes a client show the user's certificate to a server that asks for one.
pub fn with_client_certificate(
    mut config: ClientConfig,
    cert_file: &Path,
    key_file: &Path,
) -> Result<ClientConfig, Error> {
    config.client_auth_cert_resolver =
        read_identity((cert_file, "`clientCertFile`"), (key_file, "`clientKeyFile`"))?;
    Ok(config)
}

/// Reads a certificate chain and its key. Each file comes with the name that an error calls it by.
fn read_identity(
    (cert_file, cert_role): (&Path, &str),
    (key_file, key_role): (&Path, &str),
) -> Result<Arc<SingleCertAndKey>, Error> {
    let cert_shown = cert_file.display();
    let key_shown = key_file.display();
    let chain = CertificateDer::pem_slice_iter(&read(cert_file, cert_role)?)
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|chain| !chain.is_empty())
        .ok_or_else(|| failed!("the {cert_role} {cert_shown} holds no PEM certificate"))?;
    let key = PrivateKeyDer::from_pem_slice(&read(key_file, key_role)?).map_err(|_| {
        failed!("the {key_role} {key_shown} holds no PEM private key, or only an encrypted one")
    })?;
    match CertifiedKey::from_der(chain, key, &provider()) {
        Ok(identity) => Ok(Arc::new(identity.into())),
        Err(rustls::Error::InconsistentKeys(_)) => {
            Err(failed!("the {key_role} {key_shown} is not the key of the first certificate in {cert_shown}"))
        }
        Err(rustls::Error::InvalidCertificate(_)) => Err(failed!(
            "the {cert_role} {cert_shown} does not begin with a valid X.509 version 3 certificate"
        )),
        Err(error) => Err(failed!("cannot use {cert_shown} with the key {key_shown}: {error}")),
    }
}

/// Makes a certificate for loopback and `hosts`, and writes that of its CA to `ca_file`.
///
/// The CA's key is dropped here, so a client that trusts the file trusts this one listener.
pub fn server_with_new_ca(ca_file: &Path, hosts: &[&str]) -> Result<ServerConfig, Error> {
    let cannot_make = |why: String| failed!("cannot make a certificate: {why}");
    let (ca, certificate, key) = generate(hosts).map_err(|error| cannot_make(error.to_string()))?;
    let config = server_config(vec![certificate], key).map_err(|error| cannot_make(error.to_string()))?;
    let shown = ca_file.display();
    if let Ok(existing) = ca_file.symlink_metadata()
        && !(existing.is_file() && read(ca_file, "CA file")?.starts_with(CA_HEADER.as_bytes()))
    {
        return Err(failed!("{shown} is not a CA that Squall wrote; remove it, or name another file"));
    }
    std::fs::write(ca_file, [CA_HEADER, &ca].concat())
        .map_err(|error| failed!("cannot write the CA to {shown}: {}", error_text(&error)))?;
    Ok(config)
}

/// Generates a CA's certificate in PEM, a server certificate that the CA has signed, and the server's key.
fn generate(
    hosts: &[&str],
) -> Result<(String, CertificateDer<'static>, PrivateKeyDer<'static>), rcgen::Error> {
    let ca = new_ca()?;
    let mut names: Vec<String> = LOOPBACK.iter().chain(hosts).map(ToString::to_string).collect();
    names.sort();
    names.dedup();
    sign(&ca, names).map(|(certificate, key)| (ca.pem(), certificate, key))
}

pub(super) fn new_ca() -> Result<CertifiedIssuer<'static, KeyPair>, rcgen::Error> {
    let mut ca = CertificateParams::default();
    ca.distinguished_name.push(DnType::CommonName, "Squall test CA");
    ca.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    ca.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    CertifiedIssuer::self_signed(ca, KeyPair::generate()?)
}

/// Makes a server's certificate for `names`, and its key.
pub(super) fn sign(
    ca: &CertifiedIssuer<'static, KeyPair>,
    names: Vec<String>,
) -> Result<(CertificateDer<'static>, PrivateKeyDer<'static>), rcgen::Error> {
    let mut server = CertificateParams::new(names)?;
    server.distinguished_name.push(DnType::CommonName, "Squall proxy");
    server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    // Strict verifiers ask for it.
    server.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate()?;
    let certificate = server.signed_by(&key, ca)?.der().clone();
    Ok((certificate, PrivateKeyDer::Pkcs8(key.serialize_der().into())))
}

pub(super) fn server_config(
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
) -> Result<ServerConfig, rustls::Error> {
    let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    builder.with_no_client_auth().with_single_cert(chain, key)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_generated_ca_replaces_only_an_earlier_one() {
        let folder = tempfile::tempdir().unwrap();
        let ca = folder.path().join("ca.pem");
        let generate = || server_with_new_ca(&ca, &[]).map(|_| std::fs::read(&ca).unwrap());
        assert_ne!(generate().unwrap(), generate().unwrap());
        assert!(crate::tls::client(Some(&ca)).is_ok());

        std::fs::write(&ca, "mine").unwrap();
        assert!(generate().is_err());
        assert_eq!(std::fs::read(&ca).unwrap(), b"mine");
    }
}
