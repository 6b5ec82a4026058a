//! Accepts a server whose own certificate was given as the CA.
//!
//! `openssl req -x509` marks its certificate as a CA, which the usual rules refuse for a server.
//! That one objection is waived for a certificate that is itself among those given.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, SignatureScheme};

#[derive(Debug)]
pub(super) struct AlsoSelfSigned {
    pub(super) usual: Arc<WebPkiServerVerifier>,
    pub(super) given: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for AlsoSelfSigned {
    fn verify_server_cert(
        &self,
        server: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.usual.verify_server_cert(server, chain, name, ocsp, now) {
            // The usual verifier checks the dates before it raises this objection, but the name only after.
            Err(Error::InvalidCertificate(CertificateError::Other(why)))
                if matches!(why.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity))
                    && self.given.iter().any(|given| given == server) =>
            {
                verify_server_name(&ParsedCertificate::try_from(server)?, name)
                    .map(|()| ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        server: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls12_signature(message, server, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        server: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls13_signature(message, server, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};

    fn self_signed_ca() -> CertificateDer<'static> {
        let mut params = CertificateParams::new(["localhost".to_owned()]).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.self_signed(&KeyPair::generate().unwrap()).unwrap().der().clone()
    }

    #[test]
    fn a_self_signed_server_is_accepted_only_if_it_was_given_and_has_the_name() {
        let given = self_signed_ca();
        let mut roots = rustls::RootCertStore::empty();
        roots.add(given.clone()).unwrap();
        let usual = WebPkiServerVerifier::builder_with_provider(Arc::new(roots), crate::tls::provider());
        let verifier = AlsoSelfSigned { usual: usual.build().unwrap(), given: vec![given.clone()] };
        let accepts = |server, name: &str| {
            verifier.verify_server_cert(server, &[], &name.try_into().unwrap(), &[], UnixTime::now()).is_ok()
        };
        let stranger = self_signed_ca();
        assert!(accepts(&given, "localhost"));
        assert!(!accepts(&given, "other.invalid"));
        assert!(!accepts(&stranger, "localhost"));
    }
}
