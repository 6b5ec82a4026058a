//! `disk.fill`: a disk that runs out of space.

use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::diagnostic::Problem;
use squall_core::fault::{About, Declaration, Impact, PodAgent, Reversal, Surface};
use squall_core::policy::Need;
use squall_core::secrets::Text;
use squall_core::units::{Percent, Size};

use crate::linux_kind::LinuxKind;
use crate::params::amount::Amount;
use crate::params::path;

const DEFAULT: Size = Size::megabytes(16);
const LARGEST: Size = Size::megabytes(1 << 30);

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct DiskFill {
    /// The amount of disk space to allocate, up to 1024TB. Default: 16MB.
    size: Option<Size>,
    /// Allocate space until this percentage of the filesystem is used, as `df` shows it. Use it instead of `size`.
    up_to: Option<Percent>,
    /// Allocate space until only this much is free, as `df` shows it. Use it instead of `size` or `upTo`.
    reserve: Option<Size>,
    /// A folder on the filesystem to fill, or the path of a new file to create in such a folder. Default: the temporary folder.
    path: Option<Text>,
}

impl DiskFill {
    fn amount(&self) -> Amount {
        Amount::of(self.size, self.up_to, self.reserve, DEFAULT)
    }
}

impl LinuxKind for DiskFill {
    const ABOUT: About = About {
        name: "disk.fill",
        summary: "Use up the space on a filesystem",
        lands_when: "90% of it was allocated, or the filesystem was full",
        impact: Impact::FillsDisk,
        acts_on: Surface::Resources,
        only_disrupts: true,
        reversal: Reversal::Leased,
        in_container: true,
        example: &[("size", "1MB")],
    };
    const POD_AGENT: PodAgent = PodAgent::Privileged;

    fn check(&self) -> Vec<Problem> {
        let mut problems = Amount::check(self.size, self.up_to, self.reserve, LARGEST);
        problems.extend(path::check(self.path.as_ref()));
        problems
    }

    fn declare(&self) -> Declaration {
        let target = path::written(self.path.as_ref());
        let summary = match self.amount() {
            Amount::Bytes(bytes) => format!("fill {} of the disk at {target}", Size(bytes)),
            Amount::UpTo(percent) => format!("fill the disk at {target} up to {percent}%"),
            Amount::Reserve(bytes) => format!("fill the disk at {target} until {} is free", Size(bytes)),
        };
        let needs = vec![Need::Consent(summary.clone())];
        Declaration { summary, intensity: self.amount().intensity(), needs, ..Declaration::default() }
    }
}

#[cfg(target_os = "linux")]
mod mechanism {
    use std::convert::Infallible;
    use std::fs::File;
    use std::io::{self, ErrorKind};
    use std::os::unix::fs::{FileExt, MetadataExt};
    use std::thread::sleep;
    use std::time::Duration;

    use async_trait::async_trait;
    use rustix::fs::{FallocateFlags, fallocate};
    use rustix::io::Errno;
    use serde::Serialize;
    use squall_core::fault::{Active, Context, Effect, Plan, Site};
    use squall_core::words::number;
    use squall_core::{Error, failed};

    use super::*;
    use crate::io_error::cannot;
    use crate::linux::cgroup::Memory;
    use crate::linux::container::Container;
    use crate::linux::disk::fill_random;
    use crate::linux::disk::marked::MarkedFile;
    use crate::linux::disk::target::{DiskTarget, RESERVE, shown};
    use crate::linux::worker::{self, EndWorker, Job, JobEntry, REPORT_INTERVAL, Reporter, job_entry};
    use crate::linux_kind::Mechanism;
    use crate::params::amount::{Level, is_enough};

    const LARGEST_STEP: u64 = 256 << 20;
    /// The smallest block of any filesystem.
    const SMALLEST_STEP: u64 = 512;
    const PAGE: u64 = 4096;
    const WRITE: u64 = 1 << 20;

    #[async_trait]
    impl Mechanism for DiskFill {
        const JOB: Option<JobEntry> = Some(job_entry::<Fill>());
        type Target = DiskTarget;
        type Undo = EndWorker;

        async fn plan(&self, site: &Site) -> Result<Plan<DiskTarget>, Error> {
            let target = DiskTarget::find(self.path.as_ref(), site).await?;
            let wanted = self.amount().bytes(target.level, &target.filesystem())?;
            let description = format!("{} in {}", Size(wanted), target.describe());
            target.storage()?;
            let claims = target.claim().into_iter().collect();
            let container = target.container.clone();
            Ok(Container::around(container.as_ref(), Plan { claims, ..Plan::new(target, description) }))
        }

        async fn start(&self, target: DiskTarget, cx: &Context) -> Result<Box<dyn Active>, Error> {
            let storage = target.storage()?;
            let named = target
                .new_file
                .clone()
                .map(|file| MarkedFile::at(file, target.container.clone(), storage))
                .transpose();
            let named = named.map_err(cannot("choose a mark for the file"))?;
            worker::start(Fill { amount: self.amount(), target, named }, cx).await
        }
    }

    #[derive(Serialize, Deserialize)]
    pub(crate) struct Fill {
        amount: Amount,
        target: DiskTarget,
        named: Option<MarkedFile>,
    }

    #[derive(Clone, Serialize, Deserialize)]
    pub(crate) struct Reading {
        wanted: u64,
        allocated: u64,
        before: Level,
        now: Level,
        obstacle: Option<Obstacle>,
    }

    /// The reason why a fill stopped short of its goal.
    #[derive(Clone, Copy, Serialize, Deserialize)]
    enum Obstacle {
        Full,
        Reserve,
        Memory,
        FileSize,
    }

    impl Obstacle {
        fn of(error: &io::Error) -> Option<Self> {
            match error.kind() {
                ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Some(Self::Full),
                ErrorKind::FileTooLarge => Some(Self::FileSize),
                _ => None,
            }
        }

        fn describe(self) -> String {
            match self {
                Self::Full => "the filesystem, or this user's quota, is full".to_owned(),
                Self::Reserve => format!("{RESERVE} is left free for Squall's journal"),
                Self::Memory => "a tmpfs counts against memory, which is nearly used up".to_owned(),
                Self::FileSize => "the filesystem allows no larger file".to_owned(),
            }
        }
    }

    impl Fill {
        /// The bytes that may be taken in one step, and the obstacle that sets this limit. `None` if there is no limit.
        fn room(&self, memory: Option<&Memory>) -> Result<Option<(u64, Obstacle)>, Error> {
            let on_disk = self.target.room_before_reserve()?.map(|room| (room, Obstacle::Reserve));
            let in_memory =
                memory.map(Memory::level).transpose()?.map(|level| (Memory::room(level), Obstacle::Memory));
            let tightest = on_disk.into_iter().chain(in_memory).min_by_key(|(room, _)| *room);
            // Half at a time, because the filesystem's own bookkeeping takes room too.
            Ok(tightest.map(|(room, obstacle)| (room.min(PAGE.max(room / 2)) / PAGE * PAGE, obstacle)))
        }

        /// Grows the file to `wanted`, or as far as it goes. `progress` is called after each step.
        fn grow(
            &self,
            file: &File,
            wanted: u64,
            mut progress: impl FnMut() -> Result<(), Error>,
        ) -> Result<Option<Obstacle>, Error> {
            let failed = cannot(format!("allocate on {}", self.target.filesystem()));
            let memory = self.target.memory()?;
            let mut length = 0;
            let mut step = LARGEST_STEP;
            while length < wanted {
                let mut more = step.min(wanted - length);
                match self.room(memory.as_ref())? {
                    Some((0, obstacle)) => return Ok(Some(obstacle)),
                    Some((room, _)) => more = more.min(room),
                    None => {}
                }
                match allocate(file, length, more) {
                    Ok(()) => length += more,
                    Err(error) => match Obstacle::of(&error) {
                        Some(_) if more > SMALLEST_STEP => step = more.next_power_of_two() / 2,
                        Some(obstacle) => return Ok(Some(obstacle)),
                        None => return Err(failed(error)),
                    },
                }
                progress()?;
            }
            Ok(None)
        }
    }

    /// Gives a range of the file real blocks, and keeps what the file already holds.
    fn allocate(file: &File, start: u64, length: u64) -> io::Result<()> {
        match fallocate(file, FallocateFlags::empty(), start, length) {
            Err(Errno::OPNOTSUPP | Errno::NOSYS) => write_up_to(file, start + length),
            allocated => Ok(allocated?),
        }
    }

    fn write_up_to(file: &File, end: u64) -> io::Result<()> {
        let mut buffer = vec![0; WRITE as usize];
        for offset in (file.metadata()?.len()..end).step_by(buffer.len()) {
            let part = &mut buffer[..(end - offset).min(WRITE) as usize];
            fill_random(part)?;
            file.write_all_at(part, offset)?;
        }
        // Until then a filesystem may not have found the blocks.
        file.sync_data()
    }

    impl Job for Fill {
        const NAME: &'static str = DiskFill::ABOUT.name;
        type Reading = Reading;

        fn work(self, reporter: &Reporter<Reading>) -> Result<Infallible, Error> {
            let before = self.target.measure()?;
            let wanted = self.amount.bytes(before, &self.target.filesystem())?;
            let file = match &self.named {
                Some(named) => named.create().map_err(cannot(format!("make {}", shown(&named.path))))?,
                None => self.target.unlinked_file()?,
            };
            let measure = |obstacle| {
                let allocated = file.metadata().map_err(cannot("measure the file"))?.blocks() * 512;
                Ok::<_, Error>(Reading { wanted, allocated, before, now: self.target.measure()?, obstacle })
            };
            let progress = || measure(None).map(|reading| reporter.report(&reading, false));
            let obstacle = self.grow(&file, wanted, progress)?;
            let filled = measure(obstacle)?;
            if let Some(obstacle) = obstacle.filter(|_| filled.allocated == 0) {
                return Err(failed!(
                    "nothing can be added to {}: {}",
                    self.target.filesystem(),
                    obstacle.describe()
                ));
            }
            loop {
                let reading = measure(obstacle)?;
                // If someone has cut the file short, the filesystem is no longer full.
                let obstacle = obstacle.filter(|_| is_enough(reading.allocated, filled.allocated));
                reporter.report(&Reading { obstacle, ..reading }, true);
                sleep(REPORT_INTERVAL);
            }
        }

        fn effect(&self, reading: &Reading, _: Duration) -> Effect {
            let wanted = Size(reading.wanted);
            let allocated = Size(reading.allocated);
            let mut detail = format!(
                "allocated {allocated} of {wanted}, and {} went from {}% to {}% full, with {} free",
                self.target.filesystem(),
                number(reading.before.percent()),
                number(reading.now.percent()),
                Size(reading.now.free()),
            );
            if let Some(obstacle) = reading.obstacle {
                let missing = Size(wanted.0.saturating_sub(allocated.0));
                detail += &format!("; it fell {missing} short because {}", obstacle.describe());
            }
            let is_full = matches!(reading.obstacle, Some(Obstacle::Full | Obstacle::Reserve));
            let landed = is_enough(allocated.0, wanted.0) || is_full;
            Effect::measured(landed, wanted.as_megabytes(), allocated.as_megabytes(), "MB", detail)
        }

        fn container(&self) -> Option<&Container> {
            self.target.container.as_ref()
        }

        fn change(&self) -> String {
            format!(
                "fills {}",
                self.named.as_ref().map_or_else(|| self.target.filesystem(), |file| shown(&file.path))
            )
        }

        fn claim(&self) -> Option<String> {
            self.target.claim()
        }

        fn file(&self) -> Option<MarkedFile> {
            self.named.clone()
        }
    }

    #[cfg(test)]
    mod tests {
        use super::*;

        #[test]
        fn without_fallocate_blocks_are_written_after_the_mark() {
            let file = tempfile::tempfile().unwrap();
            let mut mark = [0; 4];
            file.write_all_at(b"mark", 0).unwrap();
            write_up_to(&file, WRITE + 100).unwrap();
            file.read_exact_at(&mut mark, 0).unwrap();
            let written = file.metadata().unwrap();
            assert_eq!((&mark, written.len()), (b"mark", WRITE + 100));
            assert!(written.blocks() * 512 >= WRITE);
        }
    }
}
