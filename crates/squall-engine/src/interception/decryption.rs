//! Makes the CA of one run, and tells the intercepted programs to trust it beside all that they trusted before.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use rustls::ClientConfig;
use squall_core::fault::Holder;
use squall_core::scenario::Environment;
use squall_core::{Error, failed};
use squall_http::tls::{self, Authority};
use squall_intercept::Greeting;
use squall_os::{Shell, error_text};

use crate::commands::RemoveScratch;
use crate::context::RunContext;

/// The variables in which clients look for a file of certificates to trust.
const BUNDLE_VARIABLES: [&str; 6] = [
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "AWS_CA_BUNDLE",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
];
const JAVA_OPTIONS: &str = "JAVA_TOOL_OPTIONS";
/// The usual ports of Redis, AMQP, Kafka, MongoDB, MQTT, LDAP, SMTP and IMAP under TLS.
const OTHER_TLS_PORTS: [u16; 11] = [6379, 6380, 5671, 9092, 9093, 9094, 27017, 8883, 636, 465, 993];

pub(super) struct Decryption {
    pub(super) authority: Authority,
    /// Trusts what the programs would trust without Squall, and so not this run's CA.
    usual_trust: ClientConfig,
}

impl Decryption {
    /// Makes the CA, if anything is to be decrypted. Also gives the variables that make a program trust it.
    pub(super) async fn prepare(
        environment: &Environment,
        context: &RunContext,
    ) -> Result<Option<(Self, Vec<(String, OsString)>)>, Error> {
        let decrypts = environment.discovery.is_some_and(|discovery| discovery.decrypts);
        if !decrypts && !environment.proxies.iter().any(|proxy| proxy.decrypt) {
            return Ok(None);
        }
        let authority = Authority::new()?;
        let folder = RemoveScratch::make(&context.leases(Holder::Interception), "CA").await?;
        let write = |name: &str, content: &[u8]| {
            let path = folder.join(name);
            std::fs::write(&path, content)
                .map_err(|error| failed!("cannot write {}: {}", path.display(), error_text(&error)))?;
            Ok::<PathBuf, Error>(path)
        };
        let theirs: String =
            bundles_in_use(environment, context).iter().map(|file| tls::certificates_in(file)).collect();
        let extra = (!theirs.is_empty()).then(|| write("upstreams.pem", theirs.as_bytes())).transpose()?;
        let usual_trust = tls::client(extra.as_deref())?;

        let bundle = [tls::system_roots(), theirs, authority.certificate()].concat();
        let pem = write("bundle.pem", bundle.as_bytes())?;
        let store = write("bundle.jks", &tls::java_trust_store(&bundle))?;
        let java = format!("-Djavax.net.ssl.trustStore=\"{}\"", store.display());
        let variables = BUNDLE_VARIABLES.iter().map(|name| ((*name).to_owned(), pem.clone().into()));
        let variables = variables.chain([(JAVA_OPTIONS.to_owned(), java.into())]).collect();
        Ok(Some((Self { authority, usual_trust }, variables)))
    }

    /// How to verify an upstream whose proxy may have a `caFile`.
    pub(super) fn trust(&self, ca_file: Option<&Path>) -> Result<ClientConfig, Error> {
        ca_file.map_or_else(|| Ok(self.usual_trust.clone()), |file| tls::client(Some(file)))
    }

    /// Whether TLS may hold HTTP. Many HTTP clients name no protocol, so those are told by the port.
    pub(super) fn may_be_https(destination: SocketAddr, greeting: &Greeting) -> bool {
        greeting.offers_http.unwrap_or(!OTHER_TLS_PORTS.contains(&destination.port()))
    }
}

/// The files of certificates that Squall's own environment, or that of a service, names.
fn bundles_in_use(environment: &Environment, context: &RunContext) -> BTreeSet<PathBuf> {
    let inherited =
        BUNDLE_VARIABLES.iter().filter_map(|name| squall_os::os_variable(name)).map(PathBuf::from);
    let of_services = environment.services.iter().flat_map(|service| {
        let files = BUNDLE_VARIABLES.iter().filter_map(|name| service.env.get(*name));
        files.map(|file| service.folder.or(&context.folder).join(file.expose()))
    });
    inherited.chain(of_services).collect()
}

/// Adds the variables from [`Decryption::prepare`] to a program's. Java keeps the options that it had.
pub(super) fn add_trust(shell: &mut Shell, trust: &[(String, OsString)]) {
    for (name, value) in trust {
        let mut value = value.clone();
        let own = shell.env.iter().rfind(|(own, _)| own == name).map(|(_, value)| value.clone());
        if let Some(earlier) = own.or_else(|| squall_os::os_variable(name)).filter(|_| name == JAVA_OPTIONS) {
            value.extend([" ".into(), earlier]);
        }
        shell.env.push((name.clone(), value));
    }
}
