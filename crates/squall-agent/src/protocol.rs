//! How the runner starts an agent, and what the two say to each other as lines of JSON.
//!
//! The runner sends one [`Request`] and then a [`Control`] at every heartbeat. The agent sends a [`Status`] at
//! every heartbeat, of which the last has an [`ExitReason`].

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use squall_core::fault::{Addresses, Effect, Probing, Ramp, Undo};
use squall_core::policy::Grants;
use squall_core::units::Quantity;
use squall_core::{Cause, Error, ErrorKind, failed};
use squall_os::json_lines::{self, Reader, ReceiveError};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;

use crate::machine::Machine;
use crate::params::Params;
use crate::transport::Pipes;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
pub const HEARTBEAT: Duration = Duration::from_secs(1);
/// How long the runner may be silent before the agent takes it for dead. It also limits each write.
pub(crate) const RUNNER_SILENCE: Duration = Duration::from_secs(10);
/// How long an agent may be silent. It shares its target's limits, so a hog may starve it for a while.
const AGENT_SILENCE: Duration = Duration::from_secs(30);
const CONFIRMATION_LIMIT: Duration = Duration::from_secs(60);
/// A line may hold a file fault's 1MB of content twice, with six characters for each byte.
const LONGEST_LINE: usize = 16 << 20;

/// What an agent process is started for, as the arguments after `squall agent`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Task<'a> {
    /// Stays for as long as the target lives, and undoes what a fault's process has left behind.
    Idle,
    /// Succeeds only if the agent has this version.
    Check { version: &'a str },
    /// Succeeds only if the agent's file has this SHA-256, and so is the runner's very build.
    IsBuild { digest: &'a str },
    /// Writes a line once it is on guard. It kills the process of the fault with this id if that stops sending its identity.
    /// Once that process is gone, it undoes what it has left behind.
    Guard { id: &'a str },
    /// Runs the proxies that arrive on stdin. The binary has a part of its own for this.
    Proxy,
    /// Carries out the lease that arrives on stdin, which an earlier agent took, and writes a [`Confirmation`].
    Undo,
    /// Runs the fault that arrives on stdin.
    Fault,
    /// Ends the fault with this id, and writes a [`Confirmation`].
    End { id: &'a str },
    /// Sends TERM to the first process of the target's container, and writes a [`Confirmation`].
    Term,
}

impl<'a> Task<'a> {
    /// Checks that an agent has the runner's own version.
    pub const CHECK: Self = Self::Check { version: VERSION };

    pub fn parse(arguments: &'a [String]) -> Option<Self> {
        Some(match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["idle"] => Self::Idle,
            ["proxy"] => Self::Proxy,
            ["check", version] => Self::Check { version },
            ["is-build", digest] => Self::IsBuild { digest },
            ["guard", id] => Self::Guard { id },
            ["undo"] => Self::Undo,
            ["fault"] => Self::Fault,
            ["term"] => Self::Term,
            ["end", id] => Self::End { id },
            _ => return None,
        })
    }

    /// The command that runs this task in a pod, given the path of Squall there.
    pub fn command(self, binary: &str) -> Vec<String> {
        let arguments: &[&str] = match self {
            Self::Idle => &["idle"],
            Self::Proxy => &["proxy"],
            Self::Check { version } => &["check", version],
            Self::IsBuild { digest } => &["is-build", digest],
            Self::Guard { id } => &["guard", id],
            Self::Undo => &["undo"],
            Self::Fault => &["fault"],
            Self::Term => &["term"],
            Self::End { id } => &["end", id],
        };
        [binary, "agent"].iter().chain(arguments).map(|word| (*word).to_owned()).collect()
    }

    /// The command that runs this task on a whole machine, given the path of Squall there.
    pub fn command_on(self, machine: Machine, binary: &str) -> Vec<String> {
        let mut command = self.command(binary);
        command.insert(2, machine.word().to_owned());
        command
    }
}

/// The container that an agent acts in, whose processes and network the agent shares.
#[derive(Clone, Serialize, Deserialize)]
pub struct Container {
    #[serde(rename = "container")]
    pub name: String,
    /// The container runtime's id, after which the container's cgroups are named.
    #[serde(rename = "container_id")]
    pub id: String,
    #[serde(default, skip_serializing_if = "Probing::is_empty")]
    pub probing: Probing,
}

/// The runner's first line, which says what fault to run.
#[derive(Serialize, Deserialize)]
pub(crate) struct Request {
    pub(crate) version: String,
    /// Names this fault in the agent's ledger.
    pub(crate) id: String,
    pub(crate) kind: String,
    pub(crate) params: Params,
    #[serde(flatten)]
    pub(crate) container: Option<Container>,
    pub(crate) seed: u64,
    /// The longest that the agent keeps the fault.
    pub(crate) term: Option<Duration>,
    pub(crate) ramp: Option<Ramp>,
    pub(crate) grants: Grants,
    /// The addresses of the fault's cluster peers.
    #[serde(default, skip_serializing_if = "Addresses::is_empty")]
    pub(crate) peers: Addresses,
    /// The port through which the runner reaches the agent, if the agent cannot tell by itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) link_port: Option<u16>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) allows_no_effect: bool,
}

/// Each further line from the runner, which is also its heartbeat.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Control {
    /// The ramp's present value.
    pub(crate) value: Option<Quantity>,
    pub(crate) stop: bool,
    /// The addresses of the fault's cluster peers. They are sent only when they have changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) peers: Option<Addresses>,
    /// The number of the latest lease of which the runner has stored a copy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) copied: Option<u64>,
    /// The number of the runner's latest request for a new measurement.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) query: Option<u64>,
}

/// Each line from the agent. A line holds the whole state, so any but the last may be skipped.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Status {
    /// The fault's effect, from the moment that the fault is in place.
    pub(crate) effect: Option<Effect>,
    pub(crate) end: Option<ExitReason>,
    /// Whether the fault has lasted until the runner's stop. `effect` is then final, and only the undo remains.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) has_lasted: bool,
    /// Whether the undo after that stop has left nothing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_undone: bool,
    /// The cause of the error in `end`, which travels apart because the error is sent as text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) cause: Option<Cause>,
    /// A numbered lease whose change waits until the runner has stored a copy of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) to_copy: Option<(u64, Undo)>,
    /// The number of the latest request for a measurement that `effect` is newer than.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) answered: Option<u64>,
}

impl Status {
    pub(crate) fn end_with(&mut self, reason: ExitReason) {
        if let ExitReason::NoMatch(error) | ExitReason::Refused(error) | ExitReason::Failed(error) = &reason {
            self.cause = error.cause;
        }
        self.end = Some(reason);
    }
}

/// Why an agent's fault is over. An error travels as its text, so the variant carries the error's kind.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum ExitReason {
    Stopped,
    /// The fault ended early, and its effect allows for that.
    Lost(String),
    /// The agent gave the fault up for a reason of Squall's own, such as a silent runner.
    Interrupted(String),
    NoMatch(Error),
    Refused(Error),
    Failed(Error),
}

impl From<Error> for ExitReason {
    fn from(error: Error) -> Self {
        match error.kind {
            ErrorKind::NoMatch => Self::NoMatch(error),
            _ if error.is_refusal() => Self::Refused(error),
            _ => Self::Failed(error),
        }
    }
}

/// The last line from [`Task::End`], before which `null` is a heartbeat. `Ok` means that nothing of the fault is left.
pub type Confirmation = Result<(), Error>;

/// Reads the answer of [`Task::End`]. The outer error means that there was none, so the caller may ask again.
pub async fn read_confirmation(output: impl AsyncRead + Unpin) -> Result<Confirmation, Error> {
    let mut inbox = Inbox { silence: CONFIRMATION_LIMIT, ..Inbox::from_agent(output) };
    loop {
        if let Some(confirmation) = inbox.receive().await? {
            return Ok(confirmation);
        }
    }
}

/// Gives a lease to [`Task::Undo`], and reads its answer as [`read_confirmation`] does.
pub async fn have_undone(mut pipes: Pipes, undo: &Undo) -> Result<Confirmation, Error> {
    match send(&mut pipes.input, undo).await {
        true => read_confirmation(&mut pipes.output).await,
        false => Err(failed!("the agent hung up")),
    }
}

/// Sends one message. `false` means that the peer is gone, or does not read.
pub async fn send(to: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> bool {
    matches!(timeout(RUNNER_SILENCE, json_lines::send(to, message)).await, Ok(Ok(())))
}

/// The messages from a peer, which must not stay silent for long.
pub struct Inbox<R> {
    reader: Reader<R>,
    peer: &'static str,
    silence: Duration,
}

impl<R: AsyncRead + Unpin> Inbox<R> {
    pub fn from_runner(source: R) -> Self {
        Self { reader: Reader::new(source, LONGEST_LINE), peer: "the runner", silence: RUNNER_SILENCE }
    }

    pub fn from_agent(source: R) -> Self {
        Self { reader: Reader::new(source, LONGEST_LINE), peer: "the agent", silence: AGENT_SILENCE }
    }

    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<T, Error> {
        let peer = self.peer;
        let received = timeout(self.silence, self.reader.receive()).await;
        let received =
            received.map_err(|_| failed!("{peer} said nothing for {}s", self.silence.as_secs()))?;
        received.map_err(|error| match error {
            ReceiveError::Closed | ReceiveError::Io(_) => failed!("{peer} hung up"),
            ReceiveError::Malformed(_) | ReceiveError::TooLong { .. } => {
                failed!("{peer} is not Squall {VERSION}")
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_is_read_back_from_its_command() {
        for task in [
            Task::Idle,
            Task::CHECK,
            Task::IsBuild { digest: "0b" },
            Task::Guard { id: "0a" },
            Task::Proxy,
            Task::Undo,
            Task::Fault,
            Task::Term,
            Task::End { id: "0a" },
        ] {
            assert_eq!(Task::parse(&task.command("/squall")[2..]), Some(task));
        }
        assert_eq!(Task::parse(&["end".to_owned()]), None);
    }

    /// An agent's container stays in its target, so a later build of the same version may talk to it.
    #[test]
    fn the_lines_keep_their_format() {
        fn round_trip<T: Serialize + DeserializeOwned>(line: &str) {
            assert_eq!(serde_json::to_string(&serde_json::from_str::<T>(line).unwrap()).unwrap(), line);
        }
        let grants = serde_json::to_string(&Grants::default()).unwrap();
        for container in [r#""container":"app","container_id":"c1","#, ""] {
            round_trip::<Request>(&format!(
                r#"{{"version":"1","id":"0a","kind":"k","params":"Null",{container}"seed":7,"term":null,"ramp":null,"grants":{grants}}}"#
            ));
        }
        round_trip::<Control>(r#"{"value":{"amount":5.0,"unit":"ms"},"stop":false}"#);
        round_trip::<Status>(r#"{"effect":null,"end":{"NoMatch":"no such process"}}"#);
        round_trip::<Confirmation>(r#"{"Err":"it is still stopped"}"#);
    }
}
