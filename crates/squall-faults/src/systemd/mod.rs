//! The `systemd.*` kinds.

pub(crate) mod stop;
