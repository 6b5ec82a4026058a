//! Turns a proxy's TLS files into what the data path needs.

use std::io::ErrorKind;
use std::net::TcpListener;
use std::path::{Path, PathBuf};

use rustls::ClientConfig;
use serde::{Deserialize, Serialize};
use squall_core::address::HostPort;
use squall_core::scenario::Proxy;
use squall_core::secrets::Text;
use squall_core::{Error, failed};
use squall_http::tls;
use squall_intercept::tls_for_databases;
use squall_proxy::{DatabaseTls, Tls};

/// What a scenario's keys, or the flags of a prepared proxy, say about TLS.
#[derive(Serialize, Deserialize)]
pub struct TlsFiles {
    pub upstream_is_https: bool,
    pub ca_file: Option<PathBuf>,
    pub client_cert_and_key: Option<(PathBuf, PathBuf)>,
    pub cert_and_key: Option<(PathBuf, PathBuf)>,
    pub generate_ca: Option<PathBuf>,
    /// The names on a generated certificate, besides those of loopback.
    pub hosts: [String; 2],
}

impl TlsFiles {
    pub(crate) fn of(proxy: &Proxy, listen: &HostPort, folder: &Path) -> Self {
        let path = |file: &Option<Text>| file.as_ref().map(|file| folder.join(file.expose()));
        Self {
            upstream_is_https: proxy.upstream.is_https(),
            ca_file: path(&proxy.tls.ca_file),
            client_cert_and_key: path(&proxy.tls.client_cert_file).zip(path(&proxy.tls.client_key_file)),
            cert_and_key: path(&proxy.tls.cert_file).zip(path(&proxy.tls.key_file)),
            generate_ca: path(&proxy.tls.generate_ca),
            hosts: [listen.host.clone(), proxy.upstream.address().host.clone()],
        }
    }

    /// Fails if the generated CA would be written outside the scenario's folder, as a symbolic link could cause.
    pub(crate) fn check_ca_is_inside(&self, folder: &Path) -> Result<(), Error> {
        match self.generate_ca.as_deref().and_then(Path::parent).and_then(|parent| parent.canonicalize().ok())
        {
            Some(parent) if !parent.starts_with(folder) => {
                Err(Error::failed("`generateCa` leads out of the scenario's folder through a link"))
            }
            _ => Ok(()),
        }
    }

    /// Reads the files, and writes the generated CA for the proxy that will listen on `listen`.
    pub fn load(&self, listen: &str) -> Result<Tls, Error> {
        // If the port is taken, it may be by a running proxy whose CA file this would overwrite.
        if self.generate_ca.is_some()
            && TcpListener::bind(listen).is_err_and(|error| error.kind() == ErrorKind::AddrInUse)
        {
            return Err(failed!("cannot listen on {listen}: the port is in use"));
        }
        let upstream = self
            .upstream_is_https
            .then(|| self.identify(tls::client(self.ca_file.as_deref())?))
            .transpose()?;
        let database = Some(self.for_databases()?);
        let listener = match (&self.cert_and_key, &self.generate_ca) {
            (Some((cert, key)), _) => Some(tls::server(cert, key)?),
            (_, Some(ca)) => Some(tls::server_with_new_ca(ca, &self.hosts.each_ref().map(String::as_str))?),
            (None, None) => None,
        };
        Ok(Tls { listener, upstream, database })
    }

    /// Adds the proxy's client certificate, if it has one.
    pub(crate) fn identify(&self, config: ClientConfig) -> Result<ClientConfig, Error> {
        match &self.client_cert_and_key {
            Some((cert, key)) => tls::with_client_certificate(config, cert, key),
            None => Ok(config),
        }
    }

    pub(crate) fn for_databases(&self) -> Result<DatabaseTls, Error> {
        let usual = tls_for_databases()?;
        Ok(DatabaseTls { upstream: self.identify(ClientConfig::clone(&usual.upstream))?.into(), ..usual })
    }
}
