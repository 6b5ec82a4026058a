//! Drives the built binary as a user would. Tests that need nginx or Chromium are ignored by default.

#![allow(clippy::unwrap_used)]

mod architecture;
mod commands;
mod input;
mod litmus;
mod policy;
mod probes;
mod real_world;
mod reports;
mod services;
mod support;
mod verdicts;
