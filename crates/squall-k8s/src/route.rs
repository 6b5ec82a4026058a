//! Which cluster is meant, and how to reach it. From outside, only a person can say.

use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::{Deserialize, Serialize};
use squall_core::fault::{FaultError, Finding, Requirement, Site};
use squall_core::policy::Grants;
use squall_core::words::{quote, suggest};
use tokio::sync::OnceCell;

use crate::cluster::Cluster;

const TOKEN_FILE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";

/// It contacts no cluster, since only a person can say which one may be used.
pub(crate) const CLUSTER: Requirement =
    Requirement { name: "Kubernetes", check: || Box::pin(async { credentials() }) };

fn credentials() -> Finding {
    match Route::choose(None) {
        Ok(route) => Ok(format!("has credentials ({}); `--dry-run` tries them", route.describe())),
        Err(FaultError::Refused(_)) => match read(&kubeconfig_files()) {
            Ok(config) if !config.contexts.is_empty() => {
                Ok("has a kubeconfig; `--context NAME --dry-run` tries it".to_owned())
            }
            _ => Err("needs a kubeconfig with a context, K8S_HOST, or a pod's service account".to_owned()),
        },
        Err(error) => Err(error.to_string()),
    }
}

/// A resource: the cluster that a run may use. It connects when it is first needed.
pub struct Access {
    pub(crate) grants: Grants,
    cluster: OnceCell<Cluster>,
}

impl Access {
    pub fn new(grants: &Grants) -> Self {
        Self { grants: grants.clone(), cluster: OnceCell::new() }
    }

    pub(crate) async fn cluster(&self) -> Result<Cluster, FaultError> {
        let connect = || async {
            Cluster::connect(Route::choose(self.grants.context.as_deref())?).await.map_err(FaultError::Failed)
        };
        self.cluster.get_or_try_init(connect).await.cloned()
    }
}

pub(crate) async fn cluster_of(site: &Site) -> Result<Cluster, FaultError> {
    let access =
        site.resources.get::<Access>().ok_or(FaultError::Failed("it was given no cluster".to_owned()))?;
    access.cluster().await
}

/// An undo keeps it, so that it reaches the same cluster. It may hold a token.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Route {
    Context { name: String, files: Vec<PathBuf> },
    Variables { host: String, token: String, certificate: Option<String> },
    Inside,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

impl Route {
    fn choose(context: Option<&str>) -> Result<Self, FaultError> {
        if let Some(name) = context {
            return Ok(Self::Context { name: name.to_owned(), files: kubeconfig_files() });
        }
        if let Some(host) = variable("K8S_HOST") {
            let token = variable("K8S_TOKEN")
                .ok_or(FaultError::Failed("K8S_HOST is set, but K8S_TOKEN is not".to_owned()))?;
            return Ok(Self::Variables { host, token, certificate: variable("K8S_CLUSTER_CERT") });
        }
        if variable("KUBERNETES_SERVICE_HOST").is_some() && Path::new(TOKEN_FILE).exists() {
            return Ok(Self::Inside);
        }
        let current = read(&kubeconfig_files()).ok().and_then(|config| config.current_context);
        let hint = current.map(|name| format!(" (the current one is {})", quote(&name))).unwrap_or_default();
        Err(FaultError::Refused(format!(
            "not allowed to use a cluster from outside it; to allow it, pass `--context NAME`{hint}"
        )))
    }

    /// Reads the credentials afresh.
    pub(crate) async fn config(&self) -> Result<Config, String> {
        match self {
            Self::Inside => {
                Config::incluster().map_err(|error| format!("cannot use the pod's service account: {error}"))
            }
            Self::Variables { host, token, certificate } => {
                let url = host.parse::<http::Uri>().ok().filter(|url| url.scheme().is_some());
                let mut config =
                    Config::new(url.ok_or("K8S_HOST is not a URL, such as `https://127.0.0.1:6443`")?);
                config.auth_info.token = Some(token.clone().into());
                config.root_cert = certificate.as_deref().map(certificates).transpose()?;
                Ok(config)
            }
            Self::Context { name, files } => {
                let known = read(files)?;
                let names = || known.contexts.iter().map(|context| context.name.as_str());
                if names().all(|known| known != name) {
                    return Err(format!(
                        "the kubeconfig has no context {}\nhelp: {}",
                        quote(name),
                        suggest(name, names())
                    ));
                }
                let options =
                    KubeConfigOptions { context: Some(name.clone()), ..KubeConfigOptions::default() };
                let config = Config::from_custom_kubeconfig(known, &options).await;
                config.map_err(|error| format!("cannot use the context {}: {error}", quote(name)))
            }
        }
    }

    pub(crate) fn describe(&self) -> String {
        match self {
            Self::Context { name, .. } => format!("context {}", quote(name)),
            Self::Variables { .. } => "K8S_HOST".to_owned(),
            Self::Inside => "from inside".to_owned(),
        }
    }

    /// For a command that a person would type.
    pub(crate) fn kubectl(&self) -> String {
        match self {
            Self::Context { name, .. } => format!("kubectl --context '{}'", name.replace('\'', r"'\''")),
            _ => "kubectl".to_owned(),
        }
    }
}

fn kubeconfig_files() -> Vec<PathBuf> {
    let listed = variable("KUBECONFIG").map(|list| std::env::split_paths(&list).collect::<Vec<_>>());
    let files =
        listed.unwrap_or_else(|| std::env::home_dir().iter().map(|home| home.join(".kube/config")).collect());
    files.iter().filter_map(|file| std::path::absolute(file).ok()).filter(|file| file.is_file()).collect()
}

/// As for kubectl, the first file that sets something wins.
fn read(files: &[PathBuf]) -> Result<Kubeconfig, String> {
    if files.is_empty() {
        return Err("there is no kubeconfig\nhelp: set KUBECONFIG, or write ~/.kube/config".to_owned());
    }
    files.iter().try_fold(Kubeconfig::default(), |known, file| {
        // The parser's own message may quote a line with a credential.
        let merged = Kubeconfig::read_from(file).and_then(|next| known.merge(next));
        merged.map_err(|_| {
            format!("cannot read the kubeconfig {}\nhelp: `kubectl config view` says why", file.display())
        })
    })
}

fn certificates(encoded: &str) -> Result<Vec<Vec<u8>>, &'static str> {
    let pem = BASE64_STANDARD.decode(encoded.split_whitespace().collect::<String>()).unwrap_or_default();
    let found: Vec<_> = CertificateDer::pem_slice_iter(&pem).flatten().map(|each| each.to_vec()).collect();
    if found.is_empty() { Err("K8S_CLUSTER_CERT is not the base64 of a PEM certificate") } else { Ok(found) }
}
