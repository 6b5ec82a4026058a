//! Which cluster is meant, and how to reach it. From outside, only a person can say.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use kube::Config;
use serde::{Deserialize, Serialize};
use squall_core::fault::{Finding, Requirement, Site};
use squall_core::policy::Grants;
use squall_core::words::quote;
use squall_core::{Error, ErrorKind};
use squall_os::variable;
use tokio::sync::OnceCell;

use crate::cluster::Cluster;
use crate::kubeconfig;
use crate::proxy;

const TOKEN_FILE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";

/// It contacts no cluster, since only a person can say which one may be used.
pub(crate) const CLUSTER: Requirement =
    Requirement { name: "Kubernetes", check: || Box::pin(async { credentials() }) };

fn credentials() -> Finding {
    match Route::choose(None) {
        Ok(route) => Ok(format!("has credentials ({}); `--dry-run` tries them", route.describe())),
        Err(error) if error.kind == ErrorKind::Refused => match kubeconfig::read(&kubeconfig::files()) {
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
    /// The namespaces whose halt stops the run.
    pub(crate) heeded: Mutex<BTreeSet<String>>,
}

impl Access {
    pub fn new(grants: &Grants) -> Self {
        Self { grants: grants.clone(), cluster: OnceCell::new(), heeded: Mutex::default() }
    }

    /// For the cluster that Squall itself runs in, whichever one it acts on. Outside a pod, it is the same as `new`.
    pub async fn at_home(grants: &Grants) -> Result<Self, Error> {
        let access = Self::new(grants);
        if is_in_a_pod() {
            let _ = access.cluster.set(Cluster::connect(Route::Inside).await.map_err(Error::failed)?);
        }
        Ok(access)
    }

    /// Gets the credentials, for which a person may have to log in. It sends nothing to the cluster.
    pub async fn log_in(&self) -> Result<(), Error> {
        self.cluster().await.map(drop)
    }

    pub(crate) async fn cluster(&self) -> Result<Cluster, Error> {
        let connect = || async {
            Cluster::connect(Route::choose(self.grants.context.as_deref())?).await.map_err(Error::failed)
        };
        self.cluster.get_or_try_init(connect).await.cloned()
    }
}

pub(crate) async fn cluster_of(site: &Site) -> Result<Cluster, Error> {
    let access = site.resources.get::<Access>().ok_or(Error::failed("it was given no cluster"))?;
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

fn is_in_a_pod() -> bool {
    variable("KUBERNETES_SERVICE_HOST").is_some() && Path::new(TOKEN_FILE).exists()
}

impl Route {
    fn choose(context: Option<&str>) -> Result<Self, Error> {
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

    /// Reads the credentials afresh.
    pub(crate) fn config(&self) -> Result<Config, String> {
        match self {
            Self::Inside => {
                Config::incluster().map_err(|error| format!("cannot use the pod's service account: {error}"))
            }
            Self::Variables { host, token, certificate } => {
                let url =
                    kubeconfig::url(host).ok_or("K8S_HOST is not a URL, such as `https://127.0.0.1:6443`")?;
                let mut config = Config::new(url);
                config.proxy_url = proxy::choose(&config.cluster_url, None, variable)?;
                config.auth_info.token = Some(token.clone().into());
                let decode = |encoded| {
                    kubeconfig::decode_certificates(encoded)
                        .ok_or("K8S_CLUSTER_CERT is not the base64 of a PEM certificate")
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

    /// For a command that a person would type.
    pub(crate) fn kubectl(&self) -> String {
        match self {
            Self::Context { name, .. } => format!("kubectl --context '{}'", name.replace('\'', r"'\''")),
            _ => "kubectl".to_owned(),
        }
    }
}
