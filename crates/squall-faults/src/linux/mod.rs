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
pub(crate) mod requirements;
pub(crate) mod worker;

/// The bytes of which a memory hog's `upTo` is a share.
pub fn memory_limit() -> Option<u64> {
    Some(cgroup::Memory::find(None).ok()?.level().ok()?.total)
}

/// The bytes of which a disk fill's `upTo` is a share.
pub fn disk_size(folder: &std::path::Path) -> Option<u64> {
    Some(disk::target::level_of(folder).ok()?.total)
}
