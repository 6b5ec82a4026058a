//! The TLS flags of `prepare proxy`.

use std::path::PathBuf;

use squall_core::address::{HostPort, Upstream};
use squall_core::policy::Need;
use squall_engine::TlsFiles;
use squall_proxy::Protocol;
use squall_runner::Failure;

use crate::output::CommandResult;

#[derive(clap::Args)]
#[command(next_help_heading = "TLS")]
pub(crate) struct TlsFlags {
    /// A PEM file of certificates to trust as well, for an https upstream
    #[arg(long, value_name = "FILE", value_parser = absolute)]
    ca_file: Option<PathBuf>,
    /// Show the upstream the client certificate chain in this PEM file
    #[arg(long, value_name = "FILE", value_parser = absolute, requires = "client_key_file")]
    client_cert_file: Option<PathBuf>,
    /// The PEM file with the client certificate's private key
    #[arg(long, value_name = "FILE", value_parser = absolute, requires = "client_cert_file")]
    client_key_file: Option<PathBuf>,
    /// Listen with TLS, and show the certificate chain in this PEM file
    #[arg(long, value_name = "FILE", value_parser = absolute, requires = "key_file")]
    cert_file: Option<PathBuf>,
    /// The PEM file with that certificate's private key
    #[arg(long, value_name = "FILE", value_parser = absolute, requires = "cert_file")]
    key_file: Option<PathBuf>,
    /// Listen with TLS and a generated certificate, and write its CA to this file for clients to trust
    #[arg(long, value_name = "FILE", value_parser = absolute, conflicts_with_all = ["cert_file", "key_file"])]
    generate_ca: Option<PathBuf>,
}

/// Makes a flag's path absolute, because the background process has another working folder.
fn absolute(path: &str) -> std::io::Result<PathBuf> {
    std::path::absolute(path)
}

impl TlsFlags {
    pub(super) fn is_given(&self) -> bool {
        [&self.ca_file, &self.client_cert_file, &self.cert_file, &self.generate_ca]
            .into_iter()
            .any(Option::is_some)
    }

    pub(super) fn needs(&self) -> Vec<Need> {
        let write = self.generate_ca.iter().map(|file| format!("write {}", file.display()));
        let act = self.client_key_file.iter().map(|file| format!("act as the owner of {}", file.display()));
        write.chain(act).map(Need::Consent).collect()
    }

    pub(super) fn files(
        self,
        listen: &HostPort,
        upstream: &Upstream,
        protocol: Protocol,
    ) -> CommandResult<TlsFiles> {
        if self.ca_file.is_some() && !upstream.is_https() {
            return Err(Failure::refused("--ca-file verifies the upstream, which has no TLS")
                .help("give an `https://` URL as --upstream"));
        }
        let makes_tls = upstream.is_https() || matches!(protocol, Protocol::Postgres | Protocol::Mysql);
        if self.client_cert_file.is_some() && !makes_tls {
            return Err(Failure::refused(
                "--client-cert-file is shown over TLS, which this proxy does not use to its upstream",
            )
            .help("give an `https://` URL as --upstream, or `postgres` or `mysql` as --protocol"));
        }
        Ok(TlsFiles {
            upstream_is_https: upstream.is_https(),
            ca_file: self.ca_file,
            client_cert_and_key: self.client_cert_file.zip(self.client_key_file),
            cert_and_key: self.cert_file.zip(self.key_file),
            generate_ca: self.generate_ca,
            hosts: [listen.host.clone(), upstream.address().host.clone()],
        })
    }
}
