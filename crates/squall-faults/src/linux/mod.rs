//! The kinds that need Linux. Each is one file, and one line in `kinds`.

mod amount;
mod cgroup;
pub(crate) mod container;
mod cpu;
mod disk;
mod file;
mod memory;
mod net;
mod port;
mod process;
mod requirements;
mod worker;

pub use requirements::ENTERING_CONTAINERS;
use squall_core::exit::Exit;
use squall_core::fault::{Kind, Registry};

fn kinds(registry: Registry) -> Kinds {
    Kinds { registry, jobs: Vec::new() }
        .with::<process::pause::Pause>()
        .with::<process::kill::Kill>()
        .with_job::<cpu::hog::CpuHog, cpu::hog::Load>()
        .with_job::<memory::hog::MemoryHog, memory::hog::Hold>()
        .with_job::<disk::fill::DiskFill, disk::fill::Fill>()
        .with_job::<disk::burn::DiskBurn, disk::burn::Burn>()
        .with::<file::add::Add>()
        .with::<file::append::Append>()
        .with::<file::chmod::Chmod>()
        .with::<file::delete::Delete>()
        .with::<file::relocate::Move>()
        .with_job::<port::occupy::PortOccupy, port::occupy::Occupy>()
        .with::<net::partition::Partition>()
        .with::<net::loss::Loss>()
        .with::<net::delay::Delay>()
        .with::<net::duplicate::Duplicate>()
        .with::<net::corrupt::Corrupt>()
        .with::<net::reorder::Reorder>()
        .with::<net::bandwidth::Bandwidth>()
        .with::<net::dns::block::Block>()
        .with::<net::dns::redirect::Override>()
}

struct Kinds {
    registry: Registry,
    jobs: Vec<worker::Offer>,
}

impl Kinds {
    fn with<K: Kind>(self) -> Self {
        Self { registry: self.registry.with::<K>(), ..self }
    }

    /// For a kind that runs in a worker process.
    fn with_job<K: Kind, J: worker::Job>(mut self) -> Self {
        self.jobs.push(worker::offer::<J>());
        self.with::<K>()
    }
}

pub(crate) fn register(registry: Registry) -> Registry {
    kinds(registry).registry
}

/// The whole life of a worker process. Its threads still run on return, so the caller must exit.
pub fn work() -> Exit {
    worker::serve(&kinds(Registry::default()).jobs)
}

/// The bytes of which a memory hog's `upTo` is a share.
pub fn memory_limit() -> Option<u64> {
    Some(cgroup::Memory::find(None).ok()?.level().ok()?.total)
}

/// The bytes of which a disk fill's `upTo` is a share.
pub fn disk_size(folder: &std::path::Path) -> Option<u64> {
    Some(disk::place::level_of(folder).ok()?.total)
}
