//! Squall's web app: a read API, the ingest of pushed streams, and pages that show runs as they happen.
//!
//! Only ingest changes anything, and it changes only recordings. Nothing here prints.
//! This crate is internal to the `squall` binary and offers no stable Rust API.

mod api;
mod error;
mod follower;
mod guard;
mod ingest;
mod listener;
mod pace;
mod page;
mod replay;
mod site;
mod state;
mod store;

pub use guard::Access;
pub use listener::{Listener, RunningServer, check_pull_address, ingest_url};
pub use pace::Pace;
pub use replay::{Pushed, Replay};
pub use site::{ActiveFault, Ingest, Mode, Origin, Site};
pub use store::{JournalRuns, MemoryRuns, Recordings};
