//! The restart of the containers that `k8s.container-kill` has drawn.

use std::time::Duration;

use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::api::AttachParams;
use squall_core::fault::{Active, Effect, Moment, Recovery};
use squall_core::words::{count, printable, quote};
use squall_core::{Error, failed};
use tokio::time::{Instant, sleep, timeout};

use super::AT_ONCE;
use super::health::WorkloadHealth;
use super::monitor::Monitor;
use crate::agent::TermAgent;
use crate::cluster::{Cluster, POLL_INTERVAL};
use crate::events;
use crate::names::{listed, named};
use crate::pod::{PodExt, PodSummary, grace_seconds};

const EXEC_LIMIT: Duration = Duration::from_secs(30);
/// How long a container has to exit, beyond the pod's grace period.
const EXIT_WAIT: Duration = Duration::from_secs(15);
/// The kubelet waits up to five minutes to restart a container that has exited often.
const RESTART_LIMIT: Duration = Duration::from_secs(330);

/// A container that is to be ended.
pub(super) struct Victim {
    pub(super) pod: PodSummary,
    pub(super) container: String,
    /// What sends the signal, if the container has no shell.
    pub(super) agent: Option<TermAgent>,
}

pub(super) fn failure(pod: &PodSummary, error: Error) -> Error {
    error.context(format!("cannot restart a container in pod {}", quote(&pod.name)))
}

/// Runs a script with the container's `sh`. `Some` is the complaint of one that failed or could not start.
pub(super) async fn run_in_shell(
    cluster: &Cluster,
    pod: &PodSummary,
    container: &str,
    script: &str,
) -> Result<Option<String>, Error> {
    let streams = AttachParams::default().container(container).stderr(false);
    let command = ["sh", "-c", script].map(str::to_owned);
    let process = cluster.exec(&pod.namespace, &pod.name, &command, &streams).await;
    let mut process = process.map_err(|error| Error::from(error).context("exec failed"))?;
    let Some(status) = process.take_status() else { return Ok(None) };
    let status = timeout(EXEC_LIMIT, status).await.map_err(|_| failed!("exec gave no answer"))?;
    Ok(status.filter(|status| status.status.as_deref() != Some("Success")).and_then(|status| status.message))
}

fn restart_count(pod: &Pod, container: &str) -> Option<i32> {
    pod.container_status(container).map(|status| status.restart_count)
}

impl Victim {
    /// Ends the container and waits for its restart. `false` means that the pod went away instead.
    async fn restart(&self, cluster: &Cluster) -> Result<bool, Error> {
        let Self { pod, container, agent } = self;
        let Some(before) = pod.fetch_if_live(cluster).await? else { return Ok(false) };
        // A complaint is no error, since the container may have ended under the sender.
        let complaint = match agent {
            Some(agent) => agent.send_term(cluster).await?,
            None => run_in_shell(cluster, pod, container, "kill -TERM 1").await?,
        };
        events::started(cluster, &[pod.reference()], &format!("sent TERM to container {}", quote(container)))
            .await;
        let grace = Duration::from_secs(grace_seconds(before.spec.as_ref()));
        let sent = Instant::now();
        let restarts = restart_count(&before, container);
        while let Some(now) = pod.fetch_if_live(cluster).await? {
            if restart_count(&now, container) > restarts {
                return Ok(true);
            }
            if sent.elapsed() > RESTART_LIMIT {
                return Err(failed!("it was not restarted within {}s", RESTART_LIMIT.as_secs()));
            }
            if now.running(container).is_some() && sent.elapsed() > grace.saturating_add(EXIT_WAIT) {
                let why = complaint.as_deref().map_or("its first process ignores TERM".to_owned(), printable);
                return Err(failed!("{} still runs: {why}", quote(container))
                    .with_help("`k8s.pod-kill` ends any container"));
            }
            sleep(POLL_INTERVAL).await;
        }
        Ok(false)
    }
}

pub(super) struct ActiveRestart {
    cluster: Cluster,
    victims: Vec<Victim>,
    /// How many pods were drawn, with those that have gone since.
    drawn: usize,
    workloads: Vec<WorkloadHealth>,
    monitor: Monitor,
    began: Instant,
}

impl ActiveRestart {
    pub(super) fn new(
        cluster: Cluster,
        victims: Vec<Victim>,
        drawn: usize,
        workloads: Vec<WorkloadHealth>,
        mut monitor: Monitor,
        began: Instant,
    ) -> Self {
        monitor.restate(Effect::none("no restart was seen"));
        Self { cluster, victims, drawn, workloads, monitor, began }
    }

    /// Starts the agents that are needed, and returns what stays of them. A pod that goes away meanwhile is left out.
    async fn start_agents(&mut self) -> Result<Vec<String>, Error> {
        let stays = |victim: &Victim| {
            let (name, namespace) = (named(&victim.pod.name), quote(&victim.pod.namespace));
            format!("pod {name} in {namespace} keeps an ephemeral container of Squall's in its spec")
        };
        let lasting: Vec<_> =
            self.victims.iter().filter(|victim| victim.agent.is_some()).map(stays).collect();
        // This stays on record if the fault fails or ends before its restarts.
        self.monitor.restate(Effect { lasting: lasting.clone(), ..self.monitor.effect() });
        let cluster = &self.cluster;
        let mut starts = Vec::new();
        for Victim { pod, agent, .. } in &mut self.victims {
            starts.extend(agent.as_mut().map(|agent| agent.start(cluster, pod)));
        }
        let started: Vec<_> = stream::iter(starts).buffered(AT_ONCE).collect().await;
        started.into_iter().collect::<Result<(), Error>>()?;
        self.victims.retain(|victim| victim.agent.as_ref().is_none_or(TermAgent::has_started));
        Ok(lasting)
    }
}

#[async_trait]
impl Active for ActiveRestart {
    async fn complete(&mut self, underway: &(dyn Fn() + Sync)) -> Result<(), Error> {
        let lasting = self.start_agents().await?;
        let acted = Instant::now();
        let mut acts = Vec::new();
        // The time that an agent took to start is no time under the fault, and would thin out its failures.
        if !lasting.is_empty() {
            underway();
            acts.push((acted - self.began).as_secs_f64());
        }
        let restarts: Vec<_> = self.victims.iter().map(|victim| victim.restart(&self.cluster)).collect();
        let outcomes: Vec<_> = stream::iter(restarts).buffered(AT_ONCE).collect().await;
        let mut restarted = Vec::new();
        for (Victim { pod, .. }, outcome) in self.victims.iter().zip(outcomes) {
            if outcome.map_err(|error| failure(pod, error))? {
                self.workloads.iter_mut().for_each(|health| health.expect_restart(pod));
                restarted.push(pod);
            }
        }
        let seen = restarted.len();
        let mut detail = format!(
            "the cluster showed a container restart in {seen} of {}",
            count(self.drawn as u64, "pod")
        );
        if seen > 0 {
            detail += &format!(" ({})", listed(restarted.iter().map(|pod| pod.name.as_str())));
        }
        let effect = Effect::measured(seen > 0, self.drawn as f64, seen as f64, "containers", detail);
        self.monitor.record_more_targets(&restarted, std::mem::take(&mut self.workloads), acted);
        self.monitor.restate(Effect { lasting, acts, ..effect });
        Ok(())
    }

    async fn observe(&mut self) -> Option<String> {
        self.monitor.observe().await
    }

    async fn stop(&mut self) {
        self.monitor.stop().await;
    }

    async fn follow_recovery(&mut self, moment: Moment) -> Recovery {
        self.monitor.follow_recovery(moment).await
    }

    fn effect(&self) -> Effect {
        self.monitor.effect()
    }
}
