//! `disk.burn`: a neighbour that keeps the disk busy.

use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::diagnostic::Problem;
use squall_core::fault::{About, Declaration, Impact, PodAgent, Reversal, Surface};
use squall_core::policy::Need;
use squall_core::secrets::Text;
use squall_core::units::Size;

use crate::linux_kind::LinuxKind;
use crate::params::path;

const DEFAULT_BLOCK: Size = Size::megabytes(1);
/// Direct I/O moves whole sectors, so every block is a multiple of this.
const SMALLEST_BLOCK: Size = Size(4 << 10);
const LARGEST_BLOCK: Size = Size::megabytes(1 << 10);
const DEFAULT: Size = Size::megabytes(64);
const LARGEST: Size = Size::megabytes(16 << 10);

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct DiskBurn {
    /// A folder on the disk to keep busy. Default: the temporary folder.
    path: Option<Text>,
    /// Whether to read from the disk. Default: true, unless `write` is set to true.
    read: Option<bool>,
    /// Whether to write to the disk. Default: true, unless `read` is set to true.
    write: Option<bool>,
    /// The size of the file that is read and written repeatedly, from one block to 16GB. The file takes at most half of the free space. Default: 64MB, or one block if that is more.
    size: Option<Size>,
    /// The size of each read and write: a multiple of 4KB, up to 1GB. Default: 1MB.
    block_size: Option<Size>,
}

impl DiskBurn {
    fn reads(&self) -> bool {
        self.read.unwrap_or(self.write != Some(true))
    }

    fn writes(&self) -> bool {
        self.write.unwrap_or(self.read != Some(true))
    }

    fn size(&self) -> Size {
        self.size.unwrap_or(DEFAULT.max(self.block()))
    }

    fn block(&self) -> Size {
        self.block_size.unwrap_or(DEFAULT_BLOCK)
    }
}

impl LinuxKind for DiskBurn {
    const ABOUT: About = About {
        name: "disk.burn",
        summary: "Keep a disk busy with reads and writes",
        lands_when: "it moved bytes",
        impact: Impact::Starves,
        acts_on: Surface::Resources,
        only_disrupts: true,
        reversal: Reversal::Leased,
        in_container: true,
        example: &[("write", "true"), ("size", "2MB")],
    };
    const POD_AGENT: PodAgent = PodAgent::Privileged;

    fn check(&self) -> Vec<Problem> {
        let mut problems = Vec::from_iter(path::check(self.path.as_ref()));
        if !self.reads() && !self.writes() {
            problems.push(Problem::new(
                "write",
                "it would neither read nor write",
                "set one of them to true",
            ));
        }
        let block = self.block();
        if !(SMALLEST_BLOCK..=LARGEST_BLOCK).contains(&block) || !block.0.is_multiple_of(SMALLEST_BLOCK.0) {
            let help = format!("write a multiple of {SMALLEST_BLOCK}, up to {LARGEST_BLOCK}");
            problems.push(Problem::new("blockSize", format!("a block cannot have a size of {block}"), help));
        } else if !(block..=LARGEST).contains(&self.size()) {
            let help = format!("write a size from {block} to {LARGEST}");
            problems.push(Problem::new("size", format!("a size of {} is out of range", self.size()), help));
        }
        problems
    }

    fn declare(&self) -> Declaration {
        let how = match (self.reads(), self.writes()) {
            (true, true) => "reads and writes",
            (true, false) => "reads",
            (false, _) => "writes",
        };
        let summary = format!("burn the disk at {} with {how}", path::written(self.path.as_ref()));
        Declaration {
            needs: vec![Need::Consent(summary.clone())],
            summary,
            intensity: 100.0,
            ..Declaration::default()
        }
    }
}

#[cfg(target_os = "linux")]
mod mechanism {
    use std::convert::Infallible;
    use std::fs::File;
    use std::io;
    use std::os::unix::fs::FileExt;
    use std::time::{Duration, Instant};

    use async_trait::async_trait;
    use rustix::fs::{Advice, OFlags, fadvise, fcntl_getfl, fcntl_setfl};
    use serde::Serialize;
    use squall_core::fault::{Active, Context, Effect, Plan, Site};
    use squall_core::units::ByteRate;
    use squall_core::{Error, failed};

    use super::*;
    use crate::io_error::cannot;
    use crate::linux::cgroup::Memory;
    use crate::linux::container::Container;
    use crate::linux::disk::fill_random;
    use crate::linux::disk::target::{DiskTarget, shown};
    use crate::linux::worker::{self, EndWorker, Job, JobEntry, REPORT_INTERVAL, Reporter, job_entry};
    use crate::linux_kind::Mechanism;

    /// Direct I/O needs a buffer that is aligned to the device's sectors, which are no larger than this.
    const ALIGNMENT: usize = 64 << 10;

    #[async_trait]
    impl Mechanism for DiskBurn {
        const JOB: Option<JobEntry> = Some(job_entry::<Burn>());
        type Target = DiskTarget;
        type Undo = EndWorker;

        async fn plan(&self, site: &Site) -> Result<Plan<DiskTarget>, Error> {
            let target = DiskTarget::find(self.path.as_ref(), site).await?;
            if let Some(missing) = &target.new_file {
                let message = format!("there is no folder {}; make it, or correct `path`", shown(missing));
                return Err(Error::failed(message));
            }
            let description = format!("up to {} in {}", self.size(), target.describe());
            Ok(Container::around(target.container.clone().as_ref(), Plan::new(target, description)))
        }

        async fn start(&self, target: DiskTarget, cx: &Context) -> Result<Box<dyn Active>, Error> {
            worker::start(
                Burn {
                    target,
                    size: self.size().0,
                    block: self.block().0,
                    reads: self.reads(),
                    writes: self.writes(),
                },
                cx,
            )
            .await
        }
    }

    #[derive(Serialize, Deserialize)]
    pub(crate) struct Burn {
        target: DiskTarget,
        size: u64,
        block: u64,
        reads: bool,
        writes: bool,
    }

    #[derive(Clone, Default, Serialize, Deserialize)]
    pub(crate) struct Reading {
        read: u64,
        written: u64,
        time: Duration,
    }

    impl Burn {
        /// How many blocks the file may have, so that a busy disk does not become a full one.
        fn blocks(&self) -> Result<u64, Error> {
            let mut room = self.target.room_before_reserve()?.unwrap_or(self.target.measure()?.free());
            if let Some(memory) = self.target.memory()? {
                room = room.min(Memory::room(memory.level()?));
            }
            let block = Size(self.block);
            // The worker holds one block in memory, and a large one must not cause an OOM kill.
            if block > DEFAULT_BLOCK && block.0 > Memory::room(Memory::find(None)?.level()?) {
                return Err(failed!(
                    "there is not enough free memory for a block of {block}; use smaller blocks"
                ));
            }
            match self.size.min(room / 2) / block.0 {
                0 => Err(failed!(
                    "{} has no room for a file of {block}; free some space",
                    self.target.filesystem()
                )),
                blocks => Ok(blocks),
            }
        }
    }

    /// A file that is read and written past the page cache.
    struct Uncached {
        file: File,
        is_direct: bool,
    }

    impl Uncached {
        fn new(file: File) -> Self {
            let is_direct =
                fcntl_getfl(&file).and_then(|flags| fcntl_setfl(&file, flags | OFlags::DIRECT)).is_ok();
            Self { file, is_direct }
        }

        fn write(&self, block: &[u8], offset: u64) -> io::Result<()> {
            self.file.write_all_at(block, offset)?;
            if self.is_direct { Ok(()) } else { self.file.sync_data() }
        }

        fn read(&self, block: &mut [u8], offset: u64) -> io::Result<()> {
            if !self.is_direct {
                // Only advice: a filesystem that ignores it serves the read from memory.
                let _ = fadvise(
                    &self.file,
                    offset,
                    std::num::NonZeroU64::new(block.len() as u64),
                    Advice::DontNeed,
                );
            }
            self.file.read_exact_at(block, offset)
        }
    }

    impl Job for Burn {
        const NAME: &'static str = DiskBurn::ABOUT.name;
        type Reading = Reading;

        fn work(self, reporter: &Reporter<Reading>) -> Result<Infallible, Error> {
            let blocks = self.blocks()?;
            let file = Uncached::new(self.target.unlinked_file()?);
            let failed = cannot(format!("read or write on {}", self.target.filesystem()));
            let mut buffer = vec![0; self.block as usize + ALIGNMENT];
            let padding = buffer.as_ptr().addr().wrapping_neg() % ALIGNMENT;
            let block = &mut buffer[padding..][..self.block as usize];
            fill_random(block).map_err(cannot("get random bytes"))?;
            let began = Instant::now();
            let mut reading = Reading::default();
            let mut next_report = Duration::ZERO;
            let mut turn = 0;
            loop {
                let offset = turn % blocks * self.block;
                // A hole would be read without the disk, so even a reader writes the file once.
                if self.writes || turn < blocks {
                    file.write(block, offset).map_err(&failed)?;
                    reading.written += self.block;
                }
                if self.reads {
                    file.read(block, offset).map_err(&failed)?;
                    reading.read += self.block;
                }
                (turn, reading.time) = (turn + 1, began.elapsed());
                if reading.time >= next_report {
                    reporter.report(&reading, true);
                    next_report = reading.time + REPORT_INTERVAL;
                }
            }
        }

        fn effect(&self, reading: &Reading, age: Duration) -> Effect {
            let read = Size(reading.read);
            let written = Size(reading.written);
            let moved = Size(read.0 + written.0);
            let rate = ByteRate((moved.0 as f64 / (reading.time + age).as_secs_f64()) as u64);
            let mut detail =
                format!("read {read} and wrote {written} on {}, at {rate}", self.target.filesystem());
            if self.target.in_memory {
                detail += "; it is a tmpfs, so no disk took part";
            }
            // It asks for no amount, only for as much as it can get.
            Effect::measured(moved.0 > 0, 0.0, moved.as_megabytes(), "MB", detail)
        }

        fn container(&self) -> Option<&Container> {
            self.target.container.as_ref()
        }

        fn change(&self) -> String {
            format!("keeps {} busy", self.target.filesystem())
        }
    }
}
