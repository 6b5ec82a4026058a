//! Reads kubeconfig files, and makes a client's settings from a context.
//!
//! The client library can do that too, but it refuses values of NO_PROXY that kubectl accepts.

use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use kube::Config;
use kube::config::{Cluster, Kubeconfig};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use squall_core::words::{quote, suggest};
use squall_core::{Error, failed};
use squall_os::variable;

use crate::proxy;

/// The kubeconfig files that exist, by absolute paths.
pub fn files() -> Vec<PathBuf> {
    let listed = variable("KUBECONFIG").map(|list| std::env::split_paths(&list).collect::<Vec<_>>());
    let files =
        listed.unwrap_or_else(|| std::env::home_dir().iter().map(|home| home.join(".kube/config")).collect());
    files.iter().filter_map(|file| std::path::absolute(file).ok()).filter(|file| file.is_file()).collect()
}

/// Merges the files. As with kubectl, the first file that sets something wins.
pub(crate) fn read(files: &[PathBuf]) -> Result<Kubeconfig, Error> {
    if files.is_empty() {
        return Err(failed!("there is no kubeconfig").with_help("set KUBECONFIG, or write ~/.kube/config"));
    }
    files.iter().try_fold(Kubeconfig::default(), |known, file| {
        // The parser's own message may quote a line with a credential.
        let merged = Kubeconfig::read_from(file).and_then(|next| known.merge(next));
        merged.map_err(|_| {
            failed!("cannot read the kubeconfig {}", file.display())
                .with_help("`kubectl config view` says why")
        })
    })
}

pub(crate) fn context(files: &[PathBuf], name: &str) -> Result<Config, Error> {
    let known = read(files)?;
    let Some(named) = known.contexts.iter().find(|context| context.name == name) else {
        let help = suggest(name, known.contexts.iter().map(|context| context.name.as_str()));
        return Err(failed!("the kubeconfig has no context {}", quote(name)).with_help(help));
    };
    let unusable = |error: Error| error.context(format!("cannot use the context {}", quote(name)));
    let context = named.context.clone().unwrap_or_default();
    let cluster = known.clusters.iter().find(|cluster| cluster.name == context.cluster);
    let cluster = cluster.and_then(|named| named.cluster.as_ref());
    let cluster =
        cluster.ok_or_else(|| unusable(failed!("there is no cluster {}", quote(&context.cluster))))?;
    let mut config = of_cluster(cluster).map_err(unusable)?;
    let user = known.auth_infos.iter().find(|user| Some(&user.name) == context.user.as_ref());
    config.auth_info = user.and_then(|named| named.auth_info.clone()).unwrap_or_default();
    if let Some(plugin) = config.auth_info.exec.as_mut().filter(|plugin| plugin.provide_cluster_info) {
        plugin.cluster =
            Some(cluster.try_into().map_err(|_| unusable(failed!("its cluster cannot be read")))?);
    }
    Ok(config)
}

fn of_cluster(cluster: &Cluster) -> Result<Config, Error> {
    let server = cluster.server.as_deref().and_then(url).ok_or(failed!("its `server` is not a URL"))?;
    let mut config = Config::new(server);
    config.proxy_url = proxy::choose(&config.cluster_url, cluster.proxy_url.as_deref(), variable)?;
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or_default();
    config.tls_server_name.clone_from(&cluster.tls_server_name);
    let given = |value: &Option<String>| value.clone().filter(|value| !value.is_empty());
    config.root_cert =
        match (given(&cluster.certificate_authority_data), given(&cluster.certificate_authority)) {
            (Some(encoded), _) => Some(
                decode_certificates(&encoded)
                    .ok_or(failed!("its `certificate-authority-data` holds no certificate"))?,
            ),
            (None, Some(file)) => {
                let found = std::fs::read(&file).ok().and_then(|pem| certificates(&pem));
                Some(found.ok_or_else(|| failed!("no certificate can be read from {file}"))?)
            }
            (None, None) => None,
        };
    Ok(config)
}

pub(crate) fn url(text: &str) -> Option<http::Uri> {
    text.parse().ok().filter(|url: &http::Uri| url.scheme().is_some())
}

/// The certificates in the base64 of a PEM file.
pub(crate) fn decode_certificates(encoded: &str) -> Option<Vec<Vec<u8>>> {
    certificates(&BASE64_STANDARD.decode(encoded.split_whitespace().collect::<String>()).ok()?)
}

fn certificates(pem: &[u8]) -> Option<Vec<Vec<u8>>> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(pem).flatten().map(|each| each.to_vec()).collect();
    (!found.is_empty()).then_some(found)
}
