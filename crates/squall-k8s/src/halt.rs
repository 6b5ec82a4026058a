//! The kill switch of a namespace: a ConfigMap in it, which every Squall that acts there looks for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::PoisonError;
use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use squall_core::Error;
use squall_core::policy::Need;
use squall_core::words::{printable, quote};
use tokio::time::{Instant, sleep};

use crate::access::Access;
use crate::cluster::{ApiError, CONFLICT_TRIES, POLL_INTERVAL};
use crate::config_map::{collection, path};
use crate::events::this_process;
use crate::recover::find_marks;

pub const HALT_CONFIG_MAP: &str = "squall-halt";
const POLL_EVERY: Duration = Duration::from_secs(1);
/// How many reads of the switch may be under way at one time.
const MAX_READS: usize = 32;
/// How long living runs have to undo their own changes.
const UNDO_WAIT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HaltState {
    Free,
    /// The namespace is halted. The text says by whom and since when.
    Halted(String),
    /// These credentials may not read the switch.
    Hidden,
}

impl Access {
    /// Halts a namespace. Returns `false` if it was halted already.
    pub async fn halt(&self, namespace: &str) -> Result<bool, Error> {
        let data =
            [("by".to_owned(), this_process()), ("since".to_owned(), format!("{:.0}", Timestamp::now()))];
        let metadata = ObjectMeta { name: Some(HALT_CONFIG_MAP.to_owned()), ..ObjectMeta::default() };
        let map = ConfigMap { metadata, data: Some(data.into()), ..ConfigMap::default() };
        let cluster = self.cluster().await?;
        let path = collection(namespace)?;
        let mut tries = 1..=CONFLICT_TRIES;
        loop {
            match cluster.post(&path, &map).await {
                Err(ApiError { already_exists: true, .. }) => return Ok(false),
                // A quota that others update at the same time gives a conflict too.
                Err(ApiError { status: Some(409), .. }) if tries.next().is_some() => {
                    sleep(POLL_INTERVAL).await
                }
                answer => return Ok(answer.map(|_| true)?),
            }
        }
    }

    /// Lifts the halt of a namespace. Returns `false` if it was not halted.
    pub async fn resume(&self, namespace: &str) -> Result<bool, Error> {
        match self.cluster().await?.delete(&path(namespace, HALT_CONFIG_MAP)?, None).await {
            Err(ApiError { status: Some(404), .. }) => Ok(false),
            answer => Ok(answer.map(|_| true)?),
        }
    }

    pub async fn halt_state(&self, namespace: &str) -> Result<HaltState, Error> {
        match self.cluster().await?.get::<ConfigMap>(&path(namespace, HALT_CONFIG_MAP)?).await {
            Ok(Some(map)) if map.metadata.name.as_deref() == Some(HALT_CONFIG_MAP) => {
                let told = |key: &str| Some(format!(" {key} {}", printable(map.data.as_ref()?.get(key)?)));
                Ok(HaltState::Halted(["by", "since"].into_iter().filter_map(told).collect()))
            }
            Ok(_) => Ok(HaltState::Free),
            Err(ApiError { status: Some(403), .. }) => Ok(HaltState::Hidden),
            Err(error) => Err(error.into()),
        }
    }

    /// Reads the switch of each watched namespace at once and then every second, and gives the answers as they come.
    ///
    /// A slow read delays no later one, and is not given up, since people halt when a cluster struggles.
    pub fn halt_states(&self) -> impl Stream<Item = (String, Result<HaltState, Error>)> {
        let rounds = stream::iter(0_u64..).then(async |round| {
            sleep(if round == 0 { Duration::ZERO } else { POLL_EVERY }).await;
            let watched_namespaces =
                self.watched_namespaces.lock().unwrap_or_else(PoisonError::into_inner).clone();
            stream::iter(watched_namespaces.into_iter().map(move |namespace| (round, namespace)))
        });
        let look = async |(round, namespace): (u64, String)| {
            let state = self.halt_state(&namespace).await;
            (round, namespace, state)
        };
        let mut newest = BTreeMap::new();
        rounds.flatten().map(look).buffer_unordered(MAX_READS).filter_map(move |(round, namespace, state)| {
            // An answer that a later one has overtaken is out of date.
            let newest = newest.entry(namespace.clone()).or_insert(0);
            let is_news = round >= *newest;
            if is_news && state.is_ok() {
                *newest = round;
            }
            std::future::ready(is_news.then_some((namespace, state)))
        })
    }

    /// Makes a halt of the namespaces among `needs` show in `halt_states`.
    pub fn watch_halts<'a>(&self, needs: impl IntoIterator<Item = &'a Need>) {
        let namespaces = needs.into_iter().filter_map(Need::namespace).map(str::to_owned);
        self.watched_namespaces.lock().unwrap_or_else(PoisonError::into_inner).extend(namespaces);
    }

    /// Refuses if a namespace among `needs` is halted. Gives those whose halt these credentials cannot see.
    pub async fn refuse_if_halted(&self, needs: &[Need]) -> Result<Vec<String>, Error> {
        let namespaces: BTreeSet<&str> = needs.iter().filter_map(Need::namespace).collect();
        let mut hidden = Vec::new();
        for namespace in namespaces {
            match self.halt_state(namespace).await? {
                HaltState::Free => {}
                HaltState::Hidden => hidden.push(namespace.to_owned()),
                HaltState::Halted(how) => {
                    let context = self.grants.context.as_deref().unwrap_or("NAME");
                    let context = squall_core::words::shell_word(context);
                    let message = format!(
                        "Squall is halted in namespace {}{how}, and refuses new faults",
                        quote(namespace)
                    );
                    let help =
                        format!("run `squall resume --context {context} --allow-namespace {namespace}`");
                    return Err(Error::unsafe_now(message).with_help(help));
                }
            }
        }
        Ok(hidden)
    }

    /// After a halt, gives the runs that are alive a few seconds to undo their marked changes.
    pub async fn await_undos(&self) -> Result<(), Error> {
        let cluster = self.cluster().await?;
        let deadline = Instant::now() + UNDO_WAIT;
        while !find_marks(&cluster, &self.grants).await?.0.is_empty() && Instant::now() < deadline {
            sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }
}
