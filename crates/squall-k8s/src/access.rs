//! A run's connection to its cluster.

use std::any::Any;
use std::collections::BTreeSet;
use std::sync::Mutex;

use squall_core::fault::{Finding, Requirement, Resources, Site};
use squall_core::policy::Grants;
use squall_core::{Error, ErrorKind, failed};
use tokio::sync::OnceCell;

use crate::cluster::Cluster;
use crate::kubeconfig;
use crate::route::{Route, is_in_a_pod};

/// What the Kubernetes kinds require. Its check contacts no cluster, since only a person can say which one may be used.
pub(crate) const CLUSTER: Requirement =
    Requirement { name: "Kubernetes", check: || Box::pin(async { credentials() }) };

fn credentials() -> Finding {
    match Route::choose(None) {
        Ok(route) => Ok(format!("has credentials ({}); `--dry-run` tries them", route.describe())),
        Err(error) if error.kind == ErrorKind::Refused => match kubeconfig::read(&kubeconfig::files()) {
            Ok(config) if !config.contexts.is_empty() => {
                Ok("has a kubeconfig; `--context NAME --dry-run` tries it".to_owned())
            }
            _ => Err(failed!("needs a kubeconfig with a context, K8S_HOST, or a pod's service account")),
        },
        Err(error) => Err(error),
    }
}

/// The cluster that a run may use. It connects when it is first needed.
pub struct Access {
    pub(crate) grants: Grants,
    cluster: OnceCell<Cluster>,
    /// The namespaces whose halt stops the run.
    pub(crate) watched_namespaces: Mutex<BTreeSet<String>>,
}

impl Access {
    pub fn new(grants: &Grants) -> Self {
        Self { grants: grants.clone(), cluster: OnceCell::new(), watched_namespaces: Mutex::default() }
    }

    /// Connects to the cluster that Squall itself runs in, whichever one it acts on. Outside a pod, this is `new`.
    pub async fn for_own_cluster(grants: &Grants) -> Result<Self, Error> {
        let access = Self::new(grants);
        if is_in_a_pod() {
            let _ = access.cluster.set(Cluster::connect(Route::Inside).await?);
        }
        Ok(access)
    }

    /// Gets the credentials, for which a person may have to log in. It sends nothing to the cluster.
    pub async fn log_in(&self) -> Result<(), Error> {
        self.cluster().await.map(drop)
    }

    /// The access that the runner has put among a run's resources.
    pub fn among(resources: &Resources) -> Option<&Self> {
        (resources.cluster.as_deref()? as &dyn Any).downcast_ref()
    }

    pub(crate) fn of(site: &Site) -> Result<&Self, Error> {
        Self::among(&site.resources).ok_or(failed!("it was given no cluster"))
    }

    pub(crate) async fn cluster(&self) -> Result<Cluster, Error> {
        let connect = || async { Cluster::connect(Route::choose(self.grants.context.as_deref())?).await };
        self.cluster.get_or_try_init(connect).await.cloned()
    }
}

pub(crate) async fn cluster_of(site: &Site) -> Result<Cluster, Error> {
    Access::of(site)?.cluster().await
}
