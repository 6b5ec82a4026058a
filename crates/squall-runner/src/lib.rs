//! Admits and runs scenarios, and keeps the rollback guarantee.
//!
//! A run goes through three steps. [`files`] reads a scenario. [`Admission`] checks it against policy, a halt and the
//! claims of other runs, and gives back an [`Admitted`]. [`Runner`] accepts only that, and runs it with a journal
//! and a watchdog, which are in [`store`].
//!
//! Nothing here prints. What a person should hear goes to the [`Invocation`] as a [`Notice`].
//! This crate is internal to the `squall` binary and offers no stable Rust API.

mod admission;
mod audit;
pub mod by_hand;
pub mod detached;
mod failure;
pub mod files;
pub mod halt;
pub mod home;
mod invocation;
pub mod marks;
mod notice;
mod random;
mod runner;
pub mod search;
pub mod signals;
mod stage;
pub mod store;
pub mod survey;
mod unused_flags;

pub use admission::{Admission, Admitted, Handover, ONLY_PLANNED, plan, plan_redirects, rehearse};
pub use failure::{Failure, Result};
pub use invocation::{Invocation, Trust};
pub use notice::{Level, Notice};
pub use random::{new_id, random};
pub use runner::{Both, Runner};
pub use squall_engine::{Echo, why_rewriting};
pub use unused_flags::check_unused_flags;
