//! Faults on the statements of PostgreSQL, MySQL and Redis, and on their connections.

mod drivers;
mod examples;
mod scenarios;
pub(crate) mod servers;
mod unread;
