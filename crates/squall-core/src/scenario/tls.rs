//! The TLS keys of a proxy.

use std::path::{Component, Path};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Protocol, Proxy};
use crate::diagnostic::Problem;
use crate::secrets::Text;

/// Paths are relative to the scenario's folder.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProxyTls {
    /// A PEM file of certificates to trust as well, for an https upstream.
    pub ca_file: Option<Text>,
    /// Show the upstream the client certificate chain in this PEM file. Needs `clientKeyFile`.
    pub client_cert_file: Option<Text>,
    /// The PEM file with the private key of `clientCertFile`.
    pub client_key_file: Option<Text>,
    /// Listen with TLS, and show the certificate chain in this PEM file. Needs `keyFile`.
    pub cert_file: Option<Text>,
    /// The PEM file with the private key of `certFile`.
    pub key_file: Option<Text>,
    /// Listen with TLS and a generated certificate, and write its CA to this file for clients to trust.
    pub generate_ca: Option<Text>,
}

impl Proxy {
    /// The first key that does not fit the way in which the proxy gets its connections.
    pub(super) fn interception_problem(&self) -> Option<Problem> {
        let ProxyTls { cert_file, key_file, generate_ca, .. } = &self.tls;
        let certificates = [("certFile", cert_file), ("keyFile", key_file), ("generateCa", generate_ca)];
        let certificate = certificates.into_iter().find(|(_, file)| file.is_some());
        let (key, message, help) = match (&self.listen, certificate) {
            (Some(_), _) if self.decrypt => (
                "decrypt",
                "`decrypt` is for a proxy with no `listen`",
                "remove `listen`, or use `generateCa`",
            ),
            (Some(_), _) => return None,
            (None, Some((key, _))) => (
                key,
                "a proxy with no `listen` has no certificate of its own",
                "write `decrypt: true`, or add `listen`",
            ),
            _ if self.called_from_outside => {
                ("calledFromOutside", "only a proxy that listens can be called from outside", "add `listen`")
            }
            _ if self.decrypt && self.protocol == Some(Protocol::Tcp) => {
                ("decrypt", "a TCP proxy passes TLS on unread", "remove `decrypt` or `protocol`")
            }
            _ if self.decrypt && self.protocol.is_some_and(|protocol| protocol != Protocol::Http) => (
                "decrypt",
                "`decrypt` is for HTTPS",
                "remove it; the TLS of a database on loopback is read without it",
            ),
            _ if !self.upstream.key().2.is_empty() => (
                "upstream",
                "a proxy with no `listen` takes whole connections, so its upstream has no path",
                "remove the path, and give a fault `match: {path: …}`",
            ),
            _ => return None,
        };
        Some(Problem::new(key, message, help))
    }

    fn client_certificate_problem(&self) -> Option<Problem> {
        let makes_tls = match self.protocol {
            Some(Protocol::Postgres | Protocol::Mysql) => true,
            Some(Protocol::Http) | None => self.upstream.is_https() || self.decrypt,
            Some(_) => false,
        };
        let (key, message, help) = match (&self.tls.client_cert_file, &self.tls.client_key_file) {
            (Some(_), None) => (
                "clientCertFile",
                "`clientCertFile` needs a `clientKeyFile`",
                "add it; both may name one file",
            ),
            (None, Some(_)) => (
                "clientKeyFile",
                "`clientKeyFile` needs a `clientCertFile`",
                "add it; both may name one file",
            ),
            (Some(_), Some(_)) if !makes_tls => (
                "clientCertFile",
                "this proxy makes no TLS connection to its upstream, so it cannot show a certificate",
                "write an `https://` upstream, `decrypt: true`, `protocol: postgres` or `protocol: mysql`",
            ),
            _ => return None,
        };
        Some(Problem::new(key, message, help))
    }

    pub(super) fn tls_problem(&self) -> Option<Problem> {
        if let Some(problem) = self.client_certificate_problem() {
            return Some(problem);
        }
        let ProxyTls { ca_file, cert_file, key_file, generate_ca, .. } = &self.tls;
        let stays_inside = |file: &Text| {
            Path::new(file.expose())
                .components()
                .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
        };
        let (key, message, help) = match (cert_file, key_file, generate_ca) {
            _ if ca_file.is_some() && !self.upstream.is_https() && !self.decrypt => {
                ("caFile", "`caFile` verifies the upstream, which has no TLS", "write an `https://` upstream")
            }
            (None, None, None) => return None,
            _ if self.protocol == Some(Protocol::Tcp) => (
                "protocol",
                "a TCP proxy passes TLS on unread",
                "remove the certificate, or write `protocol: http`",
            ),
            (Some(_), _, Some(_)) | (_, Some(_), Some(_)) => (
                "generateCa",
                "the certificate is given in two ways",
                "give `generateCa`, or `certFile` and `keyFile`",
            ),
            (Some(_), None, _) => {
                ("certFile", "`certFile` needs a `keyFile`", "add it; both may name one file")
            }
            (None, Some(_), _) => {
                ("keyFile", "`keyFile` needs a `certFile`", "add it; both may name one file")
            }
            (_, _, Some(file)) if !stays_inside(file) => (
                "generateCa",
                "a scenario may write its CA only in its own folder",
                "write a relative path without `..`",
            ),
            _ => return None,
        };
        Some(Problem::new(key, message, help))
    }
}
