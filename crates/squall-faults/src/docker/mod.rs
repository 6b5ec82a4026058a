//! The `docker.*` kinds, and the engine that they talk to.

pub(crate) mod engine;
