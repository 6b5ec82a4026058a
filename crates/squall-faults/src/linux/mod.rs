//! What the kinds that need Linux build on. Nothing here is compiled for other platforms.

pub(crate) mod cgroup;
pub(crate) mod container;
pub(crate) mod cpu;
pub(crate) mod disk;
pub(crate) mod file;
mod find_container;
pub(crate) mod mapping;
pub(crate) mod net;
pub(crate) mod node;
pub(crate) mod process;
pub(crate) mod process_limit;
pub(crate) mod requirements;
pub(crate) mod script;
pub(crate) mod shared_limit;
pub(crate) mod systemd;
pub(crate) mod user;
pub(crate) mod worker;
