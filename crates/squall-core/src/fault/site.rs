//! What a fault is told about where and how it runs.

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Leases, Ramp, Resources};
use crate::diagnostic::{Invalid, Problem};
use crate::document::OneOrMany;
use crate::machines::{NodeSelector, SshHost, named};
use crate::pods::{PodCount, PodSelector};
use crate::secrets::Redactor;
use crate::words::quote;

/// The length of a container's id as runtimes print it. A shorter start might be that of another container.
pub const SHORT_ID: usize = 12;

/// Where a fault acts. The default is this machine.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Scope {
    /// The container to act in. With `pods` it is one of each pod's, by default the first.
    pub container: Option<String>,
    /// The Compose service to act in, written as `SERVICE` or `PROJECT/SERVICE`. Every running replica gets the fault.
    pub compose_service: Option<ComposeService>,
    /// The Kubernetes pods to act in.
    pub pods: Option<PodSelector>,
    /// The Kubernetes nodes to act on. Only a fault takes this key.
    pub nodes: Option<NodeSelector>,
    /// The host to act on through your own `ssh`, written as `[USER@]HOST[:PORT]`, or a list of hosts. Only a fault takes this key.
    pub ssh: Option<OneOrMany<SshHost>>,
    /// With `ssh`: the file of a private key to log in with, as for `ssh -i`.
    pub ssh_key: Option<PathBuf>,
    /// With `ssh`: act as root, through a `sudo` that asks for no password. Default: false.
    #[serde(default)]
    pub sudo: bool,
    /// How many of the pods, nodes or hosts have the fault: a number, or a percentage that is rounded down to no fewer than one. They are drawn with the run's seed, and a pod that goes away is replaced. Default: all.
    pub count: Option<PodCount>,
}

/// A kind of place in which an agent runs the fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remote {
    Pods,
    Nodes,
    Hosts,
}

impl Scope {
    /// Whether the fault acts in containers of Docker.
    pub fn is_in_docker(&self) -> bool {
        self.pods.is_none() && (self.container.is_some() || self.compose_service.is_some())
    }

    pub fn remote(&self) -> Option<Remote> {
        (self.pods.as_ref().map(|_| Remote::Pods))
            .or(self.nodes.as_ref().map(|_| Remote::Nodes))
            .or(self.ssh.as_ref().map(|_| Remote::Hosts))
    }

    /// The key that names other machines, if there is one.
    pub fn machines_key(&self) -> Option<&'static str> {
        self.nodes.as_ref().map(|_| "nodes").or(self.ssh.as_ref().map(|_| "ssh"))
    }

    /// Whether the fault acts on whole machines, be it this one or others.
    pub fn is_on_machines(&self) -> bool {
        *self == Self::default() || self.machines_key().is_some()
    }

    pub fn hosts(&self) -> &[SshHost] {
        self.ssh.as_ref().map_or(&[], |hosts| &hosts.0)
    }

    /// Finds the keys that do not go together.
    pub fn check(&self) -> Vec<Problem> {
        let mut problems = Vec::new();
        let places = [
            ("ssh", self.ssh.is_some()),
            ("nodes", self.nodes.is_some()),
            ("composeService", self.compose_service.is_some()),
            ("pods", self.pods.is_some()),
            ("container", self.container.is_some() && self.pods.is_none()),
        ];
        let mut given = places.into_iter().filter_map(|(key, is_given)| is_given.then_some(key));
        if let Some((key, other)) = given.next().zip(given.next()) {
            problems.push(Problem::new(
                key,
                format!("`{key}` and `{other}` name two places"),
                "keep one of them",
            ));
        }
        if self.count.is_some() && self.remote().is_none() {
            let help = "add `pods`, `nodes` or `ssh`; for one replica of a Compose service, name it with `container`";
            problems.push(Problem::new("count", "`count` says how many pods, and no pods are chosen", help));
        }
        for (key, is_given) in [("sshKey", self.ssh_key.is_some()), ("sudo", self.sudo)] {
            if is_given && self.ssh.is_none() {
                problems.push(Problem::new(
                    key,
                    format!("`{key}` is for a host that SSH reaches"),
                    "add `ssh`",
                ));
            }
        }
        let hosts = self.hosts();
        if let Some((_, host)) = hosts.iter().enumerate().find(|(place, host)| hosts[..*place].contains(host))
        {
            let message = format!("the host {} is listed twice", quote(&host.to_string()));
            problems.push(Problem::new("ssh", message, "list it once"));
        }
        problems.extend(self.check_list_in_pods());
        problems
    }

    /// Each container of a list is looked up by itself, so the list must not let two lookups overlap or draw apart.
    fn check_list_in_pods(&self) -> Option<Problem> {
        let list = self.container.as_deref().filter(|_| self.pods.is_some())?;
        let entries: BTreeSet<(&str, &str)> = list
            .split(',')
            .map(str::trim)
            .map(|entry| entry.split_once(':').unwrap_or(("", entry)))
            .collect();
        // The set is sorted, so an id comes right before any longer one that starts with it.
        entries.iter().zip(entries.iter().skip(1)).find_map(|((form, value), (next_form, next))| {
            if form != next_form || (*form == "id" && next.starts_with(value)) {
                let help = "list each container once, and all by name, all by id or all by index";
                return Some(Problem::new("container", "the list may name one container twice", help));
            }
            (*form == "id" && self.count.is_some()).then(|| {
                let help = "list only the ids that you mean, or name the containers";
                Problem::new("count", "`count` cannot draw among the pods that a list of ids names", help)
            })
        })
    }

    /// The place in words, such as "container `db`". `None` means this machine.
    pub fn describe(&self) -> Option<String> {
        let pods = self.pods.as_ref().map(|pods| match self.count {
            Some(count) => format!("{count} of {pods}"),
            None => format!("the pods of {pods}"),
        });
        let some_of = |noun: &str, all: String| match self.count {
            Some(count) => format!("{} among {all}", count.describe(noun)),
            None => all,
        };
        let places: Vec<String> = (self.container.iter().map(|name| format!("container {}", quote(name))))
            .chain(self.compose_service.iter().map(ToString::to_string))
            .chain(pods)
            .chain(self.nodes.iter().map(|nodes| some_of("node", nodes.to_string())))
            .chain(self.ssh.iter().map(|hosts| some_of("host", named("host", &hosts.0))))
            .collect();
        (!places.is_empty()).then(|| places.join(", in "))
    }
}

/// A service of Docker Compose. Without a project, it means the only project that runs such a service.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ComposeService {
    pub project: Option<String>,
    pub name: String,
}

crate::parsed_from_text!(ComposeService, { "type": "string" });

impl FromStr for ComposeService {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (project, name) =
            text.split_once('/').map_or((None, text), |(project, name)| (Some(project), name));
        if name.is_empty() || name.contains('/') || project == Some("") {
            let message = format!("{} is not a service", quote(text));
            return Err(Invalid::new(message, "write `SERVICE` or `PROJECT/SERVICE`"));
        }
        Ok(Self { project: project.map(str::to_owned), name: name.to_owned() })
    }
}

impl ComposeService {
    /// The service as a scenario writes it.
    pub fn written(&self) -> String {
        self.project.as_ref().map_or(self.name.clone(), |project| format!("{project}/{}", self.name))
    }
}

impl fmt::Display for ComposeService {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Compose service {}", quote(&self.written()))
    }
}

/// What it takes to carry a kind into a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodAgent {
    /// The pod's network and the container's processes are enough.
    Confined,
    /// It joins the container's cgroups.
    Privileged,
    /// It changes the container's files. A change on a volume outlives the container and so the agent, which is why
    /// the runner keeps a copy of each of the agent's leases.
    Files,
    /// It cannot be done, for this reason.
    Impossible(&'static str),
}

/// What `plan` may look at. It offers no way to take a lease, and so none to change anything.
#[derive(Clone, Default)]
pub struct Site {
    pub scope: Scope,
    /// The scenario's folder, against which relative paths are resolved.
    pub folder: PathBuf,
    /// How long the engine means to keep the fault, if it has an end.
    pub duration: Option<Duration>,
    /// How the engine means to move its main parameter.
    pub ramp: Option<Ramp>,
    /// Whether the scenario has `allowNoEffect` on the fault, so that the run goes on if nothing matches.
    pub allows_no_effect: bool,
    /// The PIDs that a person has named, which settle a selector that matches too many.
    pub allowed_pids: Vec<i32>,
    pub resources: Resources,
}

/// What `start` is given.
#[derive(Clone)]
pub struct Context {
    pub site: Site,
    /// This fault's own random seed, derived from the run's.
    pub seed: u64,
    pub leases: Leases,
    /// For output that a fault quotes in an error.
    pub redactor: Redactor,
}

impl Context {
    /// A seed for the numbered stream of `seed`, unrelated to its neighbours (SplitMix64's mixer).
    pub fn derive_seed(seed: u64, stream: usize) -> u64 {
        let mut mixed = seed.wrapping_add((stream as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        mixed = (mixed ^ (mixed >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }
}
