//! What the runner needs from a kind of place in order to run agents there.

use async_trait::async_trait;
use squall_core::Error;
use squall_core::fault::{Addresses, Undo};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::protocol::Container;

/// One of the things that a fault acts on. Each gets an agent of its own.
pub trait Target: Clone + Send + Sync + 'static {
    /// What messages call such a target, in the singular.
    const NOUN: &'static str;

    fn name(&self) -> &str;

    /// Tells this target from every other, including a later one of the same name.
    fn id(&self) -> &str;

    /// How often the target has been restarted, which ends any agent on it.
    fn restarts(&self) -> u64 {
        0
    }
}

/// The stdin and stdout of an agent's process. Dropping them hangs up.
pub struct Pipes {
    pub input: Box<dyn AsyncWrite + Send + Unpin>,
    pub output: Box<dyn AsyncRead + Send + Unpin>,
    /// Whatever must be kept for the pipes to stay open.
    pub connection: Box<dyn Send>,
}

/// A change that the fault made through one target, to files that the same or another target has.
pub struct EarlierChange {
    /// The id of the target that it was made through.
    pub through: String,
    /// Says in a clause what was changed.
    pub words: String,
}

/// Finds one fault's targets, and starts agents on them.
#[async_trait]
pub trait Transport: Send + Sync + 'static {
    type Target: Target;

    /// A target that has been made ready for an agent, with what it takes to start one there.
    type Endpoint: Send + Sync;

    /// The targets that should have the fault now. It is asked every second, so that new targets get the fault too.
    async fn discover(&self) -> Result<Vec<Self::Target>, Error>;

    /// The addresses that the fault's cluster peers have now, if it has any. It too is asked every second.
    async fn peer_addresses(&self) -> Result<Option<Addresses>, Error> {
        Ok(None)
    }

    /// Whether `discover` always gives the same targets, so that the fault is over once it has ended on all of them.
    const HAS_FIXED_TARGETS: bool = false;

    /// Whether a set number of targets is to have the fault. A target that restarts then gets the fault again.
    fn keeps_a_number(&self) -> bool {
        false
    }

    /// Whether the target with this id is now one too many, so that the fault must end there.
    fn is_surplus(&self, _id: &str) -> bool {
        false
    }

    /// What the fault has already changed of this target's files. A change stays on record until the fault's end, so
    /// it cannot be made a second time.
    fn earlier_changes(&self, _target: &Self::Target) -> Vec<EarlierChange> {
        Vec::new()
    }

    /// Makes the target ready for an agent. It may be called twice. `None` means that the target has gone away.
    async fn prepare(&self, target: &Self::Target) -> Result<Option<Self::Endpoint>, Error>;

    /// The container that the agent acts in. `None` means the machine on which the agent itself runs.
    fn container(&self, endpoint: &Self::Endpoint) -> Option<Container>;

    /// The port through which the runner reaches the agent, which network faults must leave alone.
    fn link_port(&self, _endpoint: &Self::Endpoint) -> Option<u16> {
        None
    }

    /// The runner's lease on a fault of this kind. Its undo runs [`crate::Task::End`] with `id` at the endpoint.
    fn lease(&self, endpoint: &Self::Endpoint, kind: &str, id: &str) -> Undo;

    /// The runner's copy of a lease that the agent of the fault `id` has taken. Its undo ends the fault as that of
    /// `lease` does, or runs [`crate::Task::Undo`] if that agent is gone. A later lease has a higher `number`.
    fn copy_of(
        &self,
        _endpoint: &Self::Endpoint,
        _id: &str,
        _number: u64,
        _lease: Undo,
    ) -> Result<Undo, Error> {
        Err(Error::failed("its change could not be undone here if the agent were lost"))
    }

    /// Starts [`crate::Task::Fault`] at the endpoint, for a fault of this kind. An error means that nothing was started.
    async fn connect(&self, endpoint: &Self::Endpoint, kind: &str) -> Result<Pipes, Error>;

    /// Whether the target is known to be gone or going, in which case a broken session is not Squall's failure.
    async fn is_gone(&self, target: &Self::Target) -> bool;

    /// Whether the container of this endpoint is known to have stopped, which ends any agent in it.
    async fn has_stopped(&self, endpoint: &Self::Endpoint) -> bool;
}
