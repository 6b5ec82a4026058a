//! Squall's model: scenarios, the fault contract, policy, events and the judge.
//!
//! Nothing here does I/O or knows a fault kind, so a stored run can be judged again anywhere.
//! This crate is internal to the `squall` binary and offers no stable Rust API.

pub mod address;
pub mod cluster;
pub mod condition;
pub mod diagnostic;
pub mod document;
mod error;
pub mod event;
pub mod exit;
pub mod fault;
mod figures;
pub mod grpc;
pub mod judge;
pub mod load;
pub mod machines;
pub mod map;
pub mod outline;
pub mod output;
pub mod percentile;
pub mod pods;
pub mod policy;
pub mod result;
pub mod scenario;
pub mod search;
pub mod secrets;
pub mod units;
pub mod web;
pub mod words;
pub mod writes;

pub use error::{Cause, Error, ErrorKind};
