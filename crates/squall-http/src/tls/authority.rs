//! A CA that lasts for one run, and signs a certificate for whichever host a program calls.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use rcgen::{CertifiedIssuer, KeyPair};
use rustls::ServerConfig;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use squall_core::{Error, failed};

use super::identity::{new_ca, server_config, sign};

/// A program may call any number of hosts, so the certificates are forgotten once there are this many.
const MOST_KEPT: usize = 1000;

/// The key of this CA is only ever in memory.
pub struct Authority {
    ca: CertifiedIssuer<'static, KeyPair>,
    signed: Mutex<HashMap<String, ServerConfig>>,
}

impl Authority {
    pub fn new() -> Result<Self, Error> {
        Ok(Self {
            ca: new_ca().map_err(|error| failed!("cannot make a CA: {error}"))?,
            signed: Mutex::default(),
        })
    }

    /// The CA's certificate in PEM.
    pub fn certificate(&self) -> String {
        self.ca.pem()
    }

    /// A server configuration with a certificate for `host`, which is a name or an address.
    pub fn server_for(&self, host: &str) -> Result<ServerConfig, Error> {
        let mut signed = self.signed.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(config) = signed.get(host) {
            return Ok(config.clone());
        }
        if signed.len() == MOST_KEPT {
            signed.clear();
        }
        let (certificate, key) = sign(&self.ca, vec![host.to_owned()]).map_err(Error::failed)?;
        let config = server_config(vec![certificate], key).map_err(Error::failed)?;
        Ok(signed.entry(host.to_owned()).or_insert(config).clone())
    }
}

/// The system's root certificates in PEM.
pub fn system_roots() -> String {
    as_pem(rustls_native_certs::load_native_certs().certs)
}

/// The certificates of a PEM file, without any key that it holds. A file that cannot be read has none.
pub fn certificates_in(file: &Path) -> String {
    as_pem(CertificateDer::pem_slice_iter(&super::read(file, "CA file").unwrap_or_default()).flatten())
}

fn as_pem(certificates: impl IntoIterator<Item = CertificateDer<'static>>) -> String {
    certificates.into_iter().map(|each| pem::encode(&pem::Pem::new("CERTIFICATE", each.as_ref()))).collect()
}

/// The certificates of a PEM bundle as a Java trust store (JKS). Java checks a store's digest only if it is given a
/// password, so this one has none.
pub fn java_trust_store(bundle: &str) -> Vec<u8> {
    const MAGIC_AND_VERSION: [u8; 8] = [0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2];
    const TRUSTED_CERTIFICATE: u32 = 2;
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    let certificates: Vec<_> = CertificateDer::pem_slice_iter(bundle.as_bytes()).flatten().collect();
    let mut store = [MAGIC_AND_VERSION.as_slice(), &(certificates.len() as u32).to_be_bytes()].concat();
    for (number, certificate) in certificates.iter().enumerate() {
        store.extend(TRUSTED_CERTIFICATE.to_be_bytes());
        store.extend(text(&format!("root-{number}")));
        // This is the date on which the entry was made.
        store.extend(0u64.to_be_bytes());
        store.extend(text("X.509"));
        store.extend((certificate.len() as u32).to_be_bytes());
        store.extend(certificate.as_ref());
    }
    store
}
