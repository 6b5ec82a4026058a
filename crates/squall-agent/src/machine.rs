//! What sets an agent on a whole machine apart from one in a pod.
//!
//! Its changes outlive it, and no idle agent stays to watch over them. So each fault has a guard, which is a detached
//! process that undoes the fault's leases if the fault's own process dies or is frozen.

use std::fs::File;
use std::io::{self, Read};
use std::sync::OnceLock;

use ring::digest::{Context, SHA256};
use squall_core::fault::Context as FaultContext;
use squall_core::pods::PodCount;
use squall_core::{Error, failed};
use squall_os::json_lines::send_blocking;
use squall_os::{ProcessId, Signal, disown, error_text, own_binary, own_command};
use tokio::io::AsyncRead;

use crate::protocol::{HEARTBEAT, Inbox, Task};
use crate::transport::Target;

/// How an agent came to be on a whole machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Machine {
    /// It was started there, as the user who logged in.
    Host,
    /// It was started in a privileged container, which it leaves for the node around it.
    Node,
}

impl Machine {
    /// The word that comes before the task in the agent's arguments.
    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Host => "host",
            Self::Node => "node",
        }
    }

    /// Takes the machine off the front of an agent's arguments, if they name one.
    pub fn split(arguments: &[String]) -> (Option<Self>, &[String]) {
        let is_named = |machine: &Self| arguments.first().is_some_and(|word| word == machine.word());
        match [Self::Host, Self::Node].into_iter().find(is_named) {
            Some(machine) => (Some(machine), &arguments[1..]),
            None => (None, arguments),
        }
    }

    /// Starts the guard of a fault, and waits until it is on guard. It holds none of the runner's pipes, so it does not
    /// keep the link open.
    pub(crate) fn start_guard(self, id: &str) -> Result<(), Error> {
        let words = Task::Guard { id }.command_on(self, "");
        let start = || -> io::Result<()> {
            let mut go_between = disown(own_command(&words[1]).args(&words[2..])).spawn()?;
            let pipes = go_between.stdin.take().zip(go_between.stdout.take());
            let (mut to_guard, mut from_guard) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
            go_between.wait()?;
            from_guard.read_exact(&mut [0])?;
            let own = ProcessId::own()?;
            send_blocking(&mut to_guard, &own)?;
            // With a thread of its own, the heartbeat goes on through an undo that blocks.
            let beat = move || {
                while send_blocking(&mut to_guard, &own).is_ok() {
                    std::thread::sleep(HEARTBEAT);
                }
            };
            std::thread::Builder::new().spawn(beat).map(drop)
        };
        start().map_err(|error| failed!("the agent cannot start its guard: {}", error_text(&error)))
    }
}

/// In a guard, follows the heartbeats of the fault's process. Returns once that has exited, or has been killed for its silence.
pub(crate) async fn kill_when_silent(heartbeats: impl AsyncRead + Unpin) {
    let (mut inbox, mut agent) = (Inbox::from_runner(heartbeats), None);
    while let Ok(process) = inbox.receive::<ProcessId>().await {
        agent = Some(process);
    }
    if let Some(agent) = agent {
        let _ = agent.signal(Signal::KILL);
    }
}

/// The SHA-256 of this program's file, in hexadecimal. The first call reads the whole file.
pub fn own_digest() -> Result<&'static str, Error> {
    static DIGEST: OnceLock<Result<String, Error>> = OnceLock::new();
    let hash = || -> io::Result<String> {
        let (mut file, mut digest, mut block) =
            (File::open(own_binary())?, Context::new(&SHA256), vec![0; 1 << 20]);
        while let length @ 1.. = file.read(&mut block)? {
            digest.update(&block[..length]);
        }
        Ok(digest.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect())
    };
    let explained =
        || hash().map_err(|error| failed!("cannot read Squall's own file: {}", error_text(&error)));
    DIGEST.get_or_init(explained).as_deref().map_err(Error::clone)
}

/// A target's place in a draw, which depends only on the seed and the target's name.
pub fn rank(name: &str, seed: u64) -> u64 {
    name.bytes().fold(seed, |rank, byte| FaultContext::derive_seed(rank, byte.into()))
}

/// The machines that get the fault, which are all of them unless there is a `count`.
pub fn draw<T: Target>(mut machines: Vec<T>, count: Option<PodCount>, seed: u64) -> Vec<T> {
    if let Some(count) = count {
        machines.sort_by_cached_key(|machine| rank(machine.name(), seed));
        machines.truncate(count.of(machines.len()));
    }
    machines
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_seed_alone_decides_which_machines_are_drawn() {
        let drawn = |machines: [&'static str; 3]| -> Vec<_> {
            (0..30).flat_map(|seed| draw(machines.to_vec(), "50%".parse().ok(), seed)).collect()
        };
        assert_eq!(drawn(["a", "b", "c"]), drawn(["c", "a", "b"]));
        assert_eq!(drawn(["a", "b", "c"]).len(), 30);
        assert_eq!(BTreeSet::from_iter(drawn(["a", "b", "c"])).len(), 3);
    }
}
