//! Decides which cluster is meant and how to reach it. From outside a cluster, only a person can choose one.

use std::path::{Path, PathBuf};

use kube::Config;
use serde::{Deserialize, Serialize};
use squall_core::words::quote;
use squall_core::{Error, failed};
use squall_os::variable;

use crate::{kubeconfig, proxy};

const TOKEN_FILE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";

/// Where a cluster's address and credentials come from. Undo records keep it, and it may hold a token.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Route {
    Context { name: String, files: Vec<PathBuf> },
    Variables { host: String, token: String, certificate: Option<String> },
    Inside,
}

pub(crate) fn is_in_a_pod() -> bool {
    variable("KUBERNETES_SERVICE_HOST").is_some() && Path::new(TOKEN_FILE).exists()
}

impl Route {
    pub(crate) fn choose(context: Option<&str>) -> Result<Self, Error> {
        if let Some(name) = context {
            return Ok(Self::Context { name: name.to_owned(), files: kubeconfig::files() });
        }
        if let Some(host) = variable("K8S_HOST") {
            let token =
                variable("K8S_TOKEN").ok_or(Error::failed("K8S_HOST is set, but K8S_TOKEN is not"))?;
            return Ok(Self::Variables { host, token, certificate: variable("K8S_CLUSTER_CERT") });
        }
        if is_in_a_pod() {
            return Ok(Self::Inside);
        }
        let current = kubeconfig::read(&kubeconfig::files()).ok().and_then(|config| config.current_context);
        let hint = current.map(|name| format!(" (the current one is {})", quote(&name))).unwrap_or_default();
        Err(Error::refused(format!(
            "not allowed to use a cluster from outside it; to allow it, pass `--context NAME`{hint}"
        )))
    }

    /// Makes a client's settings, for which it reads the credentials afresh.
    pub(crate) fn config(&self) -> Result<Config, Error> {
        match self {
            Self::Inside => {
                Config::incluster().map_err(|error| failed!("cannot use the pod's service account: {error}"))
            }
            Self::Variables { host, token, certificate } => {
                let url = kubeconfig::url(host)
                    .ok_or(failed!("K8S_HOST is not a URL, such as `https://127.0.0.1:6443`"))?;
                let mut config = Config::new(url);
                config.proxy_url = proxy::choose(&config.cluster_url, None, variable)?;
                config.auth_info.token = Some(token.clone().into());
                let decode = |encoded| {
                    kubeconfig::decode_certificates(encoded)
                        .ok_or(failed!("K8S_CLUSTER_CERT is not the base64 of a PEM certificate"))
                };
                config.root_cert = certificate.as_deref().map(decode).transpose()?;
                Ok(config)
            }
            Self::Context { name, files } => kubeconfig::context(files, name),
        }
    }

    pub(crate) fn describe(&self) -> String {
        match self {
            Self::Context { name, .. } => format!("context {}", quote(name)),
            Self::Variables { .. } => "K8S_HOST".to_owned(),
            Self::Inside => "from inside".to_owned(),
        }
    }

    /// The start of a kubectl command that reaches the same cluster.
    pub(crate) fn kubectl(&self) -> String {
        match self {
            Self::Context { name, .. } => format!("kubectl --context '{}'", name.replace('\'', r"'\''")),
            _ => "kubectl".to_owned(),
        }
    }
}
