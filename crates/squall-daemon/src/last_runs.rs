//! When each scenario last ran, kept so that a restart does not bring its next run forward.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use squall_core::policy::Grants;
use squall_core::{Error, failed};
use squall_k8s::Access;
use squall_runner::{Failure, Invocation, Notice};
use tokio::time::timeout;

const FILE: &str = "last-runs.json";
const KEY: &str = "lastRuns";
/// How long an entry is kept, so that entries of removed scenarios do not pile up.
const KEPT_FOR: SignedDuration = SignedDuration::from_hours(400 * 24);
/// The time limit of a call to the cluster, so that one that does not answer cannot hold up the daemon or a run.
const CLUSTER_LIMIT: Duration = Duration::from_secs(10);

/// The time of each scenario's last run, keyed by its name.
type Times = BTreeMap<String, Timestamp>;

/// A ConfigMap, as `NAMESPACE/NAME`.
#[derive(Clone)]
pub struct ConfigMap {
    namespace: String,
    name: String,
}

impl std::str::FromStr for ConfigMap {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (namespace, name) = text.split_once('/').ok_or("write NAMESPACE/NAME")?;
        Ok(Self { namespace: namespace.to_owned(), name: name.to_owned() })
    }
}

pub(crate) struct LastRuns {
    invocation: Invocation,
    file: PathBuf,
    /// A ConfigMap that keeps a second copy of the times, for a daemon whose files are lost with its pod.
    config_map: Option<(Access, ConfigMap)>,
    times: Mutex<Times>,
    /// When reading the ConfigMap failed, if it did. Any scenario may have run just before that time.
    unknown_until: Option<Timestamp>,
    /// Held while the times are stored, so that an older copy cannot overtake a newer one.
    storing: tokio::sync::Mutex<()>,
}

fn merge(times: &mut Times, stored: &str) {
    for (name, time) in serde_json::from_str::<Times>(stored).unwrap_or_default() {
        let known = times.entry(name).or_insert(time);
        *known = time.max(*known);
    }
}

/// Replaces the file whole, so that another daemon never reads half of it.
fn replace(file: &Path, text: &str) -> std::io::Result<()> {
    let draft = tempfile::NamedTempFile::new_in(file.parent().unwrap_or(Path::new(".")))?;
    std::fs::write(&draft, text)?;
    draft.persist(file).map(drop).map_err(|failed| failed.error)
}

async fn in_time<T>(call: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    timeout(CLUSTER_LIMIT, call).await.unwrap_or(Err(Error::failed("the cluster gave no answer")))
}

impl LastRuns {
    pub(crate) async fn read(
        invocation: &Invocation,
        home: &Path,
        config_map: Option<ConfigMap>,
        grants: &Grants,
    ) -> Self {
        let file = home.join(FILE);
        let mut times = Times::new();
        merge(&mut times, &std::fs::read_to_string(&file).unwrap_or_default());
        let mut access = None;
        let mut unknown_until = None;
        if let Some(ConfigMap { namespace, name }) = &config_map {
            let stored = async {
                access.insert(Access::for_own_cluster(grants).await?).read_state(namespace, name, KEY).await
            };
            match in_time(stored).await {
                Ok(stored) => merge(&mut times, &stored.unwrap_or_default()),
                Err(error) => {
                    unknown_until = Some(Timestamp::now());
                    invocation.notify(Notice::Warning(failed!("each interval runs from now, because the ConfigMap {namespace}/{name} with the last runs cannot be read: {error}")));
                }
            }
        }
        let times = Mutex::new(times);
        let storing = tokio::sync::Mutex::default();
        Self {
            invocation: invocation.clone(),
            file,
            config_map: access.zip(config_map),
            times,
            unknown_until,
            storing,
        }
    }

    pub(crate) fn of(&self, name: &str) -> Option<Timestamp> {
        self.times.lock().unwrap_or_else(PoisonError::into_inner).get(name).copied().or(self.unknown_until)
    }

    /// Stores the current time as the scenario's last run. Call it before the run begins, so that it is stored even if
    /// the daemon dies in the run.
    pub(crate) async fn record(&self, scenario: &str) {
        let _turn = self.storing.lock().await;
        // Another daemon may share the file.
        let others = std::fs::read_to_string(&self.file).unwrap_or_default();
        let text = {
            let mut times = self.times.lock().unwrap_or_else(PoisonError::into_inner);
            let now = Timestamp::now();
            merge(&mut times, &others);
            times.insert(scenario.to_owned(), now);
            times.retain(|_, time| now.duration_since(*time) < KEPT_FOR);
            serde_json::json!(*times).to_string()
        };
        let unsaved = |why: &str| {
            self.invocation.notify(Notice::Warning(failed!(
                "the time of this run was not saved, so a restart may repeat it early: {why}"
            )));
        };
        if let Err(error) = replace(&self.file, &text) {
            unsaved(&Failure::io("write", &self.file, &error).to_string());
        }
        if let Some((access, ConfigMap { namespace, name })) = &self.config_map
            && let Err(error) = in_time(access.write_state(namespace, name, KEY, &text)).await
        {
            unsaved(&error.to_string());
        }
    }
}
