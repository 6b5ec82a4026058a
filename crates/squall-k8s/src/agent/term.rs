//! Sends TERM to the first process of a container that has no shell, from an agent that shares its PID namespace.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Pod;
use squall_agent::{Task, read_confirmation};
use squall_core::fault::Context;
use squall_core::policy::{Grants, Need};
use squall_core::{Error, failed};

use super::container::{AgentContainer, AgentSpec};
use super::image_check::ImageCheck;
use super::volumes::FileAccess;
use crate::cluster::Cluster;
use crate::permissions::{Permission, require};
use crate::pod::PodSummary;

/// What it takes to add the agent. The kind has already asked for the permissions to exec.
const PERMISSIONS: [(&str, &str); 2] = [("get", "pods"), ("patch", "pods/ephemeralcontainers")];

/// The agent for one pod.
pub(crate) struct TermAgent {
    spec: AgentSpec,
    namespace: String,
    checks: Vec<ImageCheck>,
    need: Option<Need>,
    running: Option<AgentContainer>,
}

impl TermAgent {
    /// Checks that the pod can be given an agent, and changes nothing. `object` is the pod as it was just read.
    pub(crate) async fn plan(
        cluster: &Cluster,
        image: &str,
        pod: &PodSummary,
        object: &Pod,
        container: &str,
    ) -> Result<Self, Error> {
        let spec = AgentSpec {
            files: FileAccess::None,
            image: image.to_owned(),
            is_privileged: false,
            container: Some(container.to_owned()),
        };
        spec.target_in(object)?;
        require(cluster, &Permission::on_pods(std::slice::from_ref(pod), &PERMISSIONS)).await?;
        let (checks, need) = ImageCheck::plan(cluster, &spec, std::slice::from_ref(object)).await?;
        Ok(Self { spec, namespace: pod.namespace.clone(), checks, need, running: None })
    }

    /// The plan's lines about the agent.
    pub(crate) fn describe(&self) -> Vec<String> {
        let how = "the container has no `sh`, so an ephemeral container of Squall's sends the signal";
        [how.to_owned()].into_iter().chain(self.checks.iter().map(ImageCheck::describe)).collect()
    }

    /// The need to add the agent without trying its image first, if the credentials do not allow that.
    pub(crate) fn need(&self) -> Option<&Need> {
        self.need.as_ref()
    }

    /// Tries the image once in each of these agents' namespaces.
    pub(crate) async fn check_image(
        agents: &[&Self],
        cluster: &Cluster,
        grants: &Grants,
        cx: &Context,
    ) -> Result<(), Error> {
        let mut namespaces = BTreeSet::new();
        for agent in agents {
            grants.check(agent.need())?;
            if namespaces.insert(&agent.namespace) {
                for check in &agent.checks {
                    check.run(cluster, grants, cx).await?;
                }
            }
        }
        Ok(())
    }

    /// Adds the agent to the pod, and waits until it runs or the pod is gone.
    pub(crate) async fn start(&mut self, cluster: &Cluster, pod: &PodSummary) -> Result<(), Error> {
        self.running = self.spec.find_or_add(cluster, pod).await?;
        Ok(())
    }

    pub(crate) fn has_started(&self) -> bool {
        self.running.is_some()
    }

    /// Has the agent send the signal. `Some` says why no answer came, which is to be expected: the kernel kills the
    /// agent as soon as the first process of their namespace exits.
    pub(crate) async fn send_term(&self, cluster: &Cluster) -> Result<Option<String>, Error> {
        let agent = self.running.as_ref().ok_or(failed!("the agent has not started"))?;
        let mut pipes = agent.exec(cluster, Task::Term).await?;
        match read_confirmation(&mut pipes.output).await {
            Ok(confirmation) => confirmation.map(|()| None),
            Err(error) => Ok(Some(error.message)),
        }
    }
}
