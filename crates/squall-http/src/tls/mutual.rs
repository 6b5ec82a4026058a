//! A client that trusts one CA, and shows a certificate of its own.

use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore};
use squall_core::{Error, failed};

use super::{provider, read, trusting};

pub(crate) fn mutual_client(folder: &Path) -> Result<ClientConfig, Error> {
    let [ca, cert, key] = ["ca.pem", "cert.pem", "key.pem"].map(|name| folder.join(name));
    let mut roots = RootCertStore::empty();
    let given = certificates(&ca, "CA file")?;
    roots.add_parsable_certificates(given.iter().cloned());
    let mut config = trusting(roots, given)?;
    if cert.exists() {
        let secret = PrivateKeyDer::from_pem_slice(&read(&key, "key")?)
            .map_err(|_| failed!("{} holds no PEM private key, or only an encrypted one", key.display()))?;
        let identity = CertifiedKey::from_der(certificates(&cert, "certificate")?, secret, &provider())
            .map_err(|error| failed!("cannot use {} with {}: {error}", cert.display(), key.display()))?;
        config.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(identity));
    }
    Ok(config)
}

fn certificates(path: &Path, role: &str) -> Result<Vec<CertificateDer<'static>>, Error> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(&read(path, role)?).flatten().collect();
    if found.is_empty() {
        return Err(failed!("the {role} {} holds no PEM certificate", path.display()));
    }
    Ok(found)
}
