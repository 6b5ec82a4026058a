//! The `docker.*` kinds, and the engine that they talk to.

mod change;
pub(crate) mod disconnect;
mod endpoint;
pub(crate) mod engine;
pub(crate) mod kill;
pub(crate) mod pause;
pub(crate) mod restart;
mod seen;
mod selector;
pub(crate) mod stop;
