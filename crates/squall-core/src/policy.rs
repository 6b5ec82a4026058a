//! What a scenario asks to touch, and whether a person has allowed it.
//!
//! A scenario only ever produces needs. Grants come from flags alone.

use std::time::Duration;

use crate::Error;
use crate::address::{HostPort, WebUrl, is_loopback};
use crate::diagnostic::Invalid;
use crate::machines::SshHost;
use crate::secrets::Text;
use crate::words::quote;

/// A fault that lasts longer needs `--yes`.
pub const LONGEST_WITHOUT_CONSENT: Duration = Duration::from_secs(60);

/// The start of the name of each container of containerd.
pub const CONTAINERD_SCHEME: &str = "containerd://";

/// A permission that a scenario requires, and that a command-line flag must grant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Need {
    /// To reach, or listen on, an address other than loopback.
    Target {
        host: String,
        port: u16,
    },
    /// To log in to a host through SSH. Even `localhost` needs this, since the SSH config may lead it anywhere.
    Host(SshHost),
    /// To signal a process that the file names, by PID or otherwise. Once the process is found, it needs `Process` too.
    SomeProcess(Option<i32>),
    Process {
        pid: i32,
        name: String,
    },
    Container(String),
    /// To touch a Kubernetes namespace, or anything in its pods.
    Namespace(String),
    Node(String),
    /// To do something drastic, named here by a verb phrase.
    Consent(String),
    /// To do lasting harm that becomes known only once the target is resolved. Typing the fault on the command line is
    /// not consent to it, so it always needs `--yes`.
    Confirmation(String),
    /// To run a shell command.
    Commands,
}

impl Need {
    /// The grants needed to use an address. A loopback address needs none.
    pub fn for_address(address: &HostPort) -> Vec<Self> {
        let host = address.host.trim_end_matches('.');
        if is_loopback(&address.host) {
            return Vec::new();
        }
        let mut needs = vec![Self::Target { host: address.host.clone(), port: address.port }];
        if host.ends_with(".svc") || host.contains(".svc.") {
            needs.push(Self::Consent(format!("reach the Kubernetes Service {}", quote(host))));
        }
        needs
    }

    pub fn namespace(&self) -> Option<&str> {
        if let Self::Namespace(name) = self { Some(name) } else { None }
    }

    /// The command-line flag that grants this need.
    pub fn flag(&self) -> String {
        match self {
            Self::Target { host, .. } => format!("--allow-target {host}"),
            Self::Host(host) => format!("--allow-target {}", host.name),
            Self::SomeProcess(None) => "--allow-process NAME".to_owned(),
            Self::SomeProcess(Some(pid)) | Self::Process { pid, .. } => format!("--allow-pid {pid}"),
            Self::Container(name) => format!("--allow-container {name}"),
            Self::Namespace(name) => format!("--allow-namespace {name}"),
            Self::Node(name) => format!("--allow-node {name}"),
            Self::Consent(_) | Self::Confirmation(_) => "--yes".to_owned(),
            Self::Commands => "--allow-commands".to_owned(),
        }
    }

    /// What is asked for, as a verb phrase.
    pub fn purpose(&self) -> String {
        match self {
            Self::Target { host, .. } => format!("use {}, which is not loopback", quote(host)),
            Self::Host(host) => format!("act on the host {}", quote(&host.to_string())),
            Self::SomeProcess(None) => "signal a process".to_owned(),
            Self::SomeProcess(Some(pid)) => format!("signal process {pid}"),
            Self::Process { pid, name } => format!("signal process {pid} ({name})"),
            Self::Container(name) => format!("touch the container {}", quote(name)),
            Self::Namespace(name) => format!("touch the namespace {}", quote(name)),
            Self::Node(name) => format!("touch the node {}", quote(name)),
            Self::Consent(purpose) | Self::Confirmation(purpose) => purpose.clone(),
            Self::Commands => "run commands under `--untrusted`".to_owned(),
        }
    }

    pub fn refusal(&self) -> Invalid {
        let other = match self {
            Self::SomeProcess(None) => " or `--allow-pid PID`".to_owned(),
            Self::Process { name, .. } => format!(" or `--allow-process {name}`"),
            _ => String::new(),
        };
        Invalid::new(
            format!("not allowed to {}", self.purpose()),
            format!("to allow it, pass `{}`{other}", self.flag()),
        )
    }
}

/// What a person's flags allow.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Grants {
    /// Hosts, `HOST:PORT`s or URLs. There are no wildcards, and no names are looked up.
    pub targets: Vec<String>,
    pub pids: Vec<i32>,
    /// The programs whose processes may be signalled, by their exact names.
    pub processes: Vec<String>,
    /// The containers that may be touched, as globs over their names in which `*` matches any text.
    pub containers: Vec<String>,
    pub namespaces: Vec<String>,
    /// The Kubernetes nodes that may be touched, as globs like those of `containers`.
    pub nodes: Vec<String>,
    /// The kubeconfig context of the cluster that may be used from outside.
    pub context: Option<String>,
    /// The image that carries faults into pods.
    pub agent_image: Option<String>,
    pub yes: bool,
    /// Whether the caller is a program and not a person, so that commands need a grant too.
    pub untrusted: bool,
    pub commands: bool,
    /// Whether the fault was typed on the command line, which counts as consent unless `untrusted` is set.
    pub typed: bool,
}

impl Grants {
    pub fn allow(&self, need: &Need) -> bool {
        match need {
            Need::Confirmation(_) => self.yes,
            _ if self.typed && !self.untrusted => true,
            Need::SomeProcess(pid) => {
                !self.processes.is_empty()
                    || self.pids.iter().any(|granted| pid.is_none_or(|pid| pid == *granted))
            }
            Need::Process { pid, name } => self.pids.contains(pid) || self.processes.contains(name),
            Need::Target { host, port } => self.targets.iter().any(|grant| names_target(grant, host, *port)),
            Need::Host(host) => self.targets.iter().any(|grant| names_host(grant, host)),
            Need::Container(name) => self.containers.iter().any(|glob| covers_container(glob, name)),
            Need::Namespace(name) => self.namespaces.contains(name),
            Need::Node(name) => self.nodes.iter().any(|glob| fits_glob(glob, name)),
            Need::Consent(_) => self.yes,
            Need::Commands => self.commands || !self.untrusted,
        }
    }

    /// Fails on the first need that is not granted, with a one-line error that names the flag to grant it.
    pub fn check<'a>(&self, needs: impl IntoIterator<Item = &'a Need>) -> Result<(), Error> {
        match needs.into_iter().find(|need| !self.allow(need)).map(Need::refusal) {
            Some(Invalid { message, help }) => Err(Error::refused(format!("{message}; {help}"))),
            None => Ok(()),
        }
    }
}

fn names_target(grant: &str, host: &str, port: u16) -> bool {
    let text = Text::from(grant.trim());
    let address = WebUrl::parse(&text).map(|url| url.address().clone()).or_else(|_| HostPort::parse(&text));
    grant.trim().trim_matches(['[', ']']).eq_ignore_ascii_case(host)
        || address.is_ok_and(|address| address.host == host && address.port == port)
}

/// A grant that gives a user or a port is only for those. So one for a server's port does not let Squall log in.
fn names_host(grant: &str, host: &SshHost) -> bool {
    grant.parse::<SshHost>().is_ok_and(|SshHost { user, name, port }| {
        name.eq_ignore_ascii_case(&host.name)
            && (user.is_none() || user == host.user)
            && (port.is_none() || port == host.port)
    })
}

/// containerd runs a cluster's own pods too, so a grant for its containers must name it.
fn covers_container(glob: &str, name: &str) -> bool {
    (glob.trim().starts_with(CONTAINERD_SCHEME) || !name.starts_with(CONTAINERD_SCHEME))
        && fits_glob(glob, name)
}

fn fits_glob(glob: &str, name: &str) -> bool {
    let mut parts = glob.trim().split('*');
    let Some(rest) = name.strip_prefix(parts.next().unwrap_or_default()) else { return false };
    let Some(last) = parts.next_back() else { return rest.is_empty() };
    parts.try_fold(rest, |rest, part| Some(rest.split_once(part)?.1)).is_some_and(|rest| rest.ends_with(last))
}
