//! `memory.hog`: a neighbour that takes the memory, at once or as a leak.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use squall_core::diagnostic::Problem;
use squall_core::fault::{About, Declaration, Impact, MainParameter, PodAgent, Reversal, Site, Surface};
use squall_core::policy::Need;
use squall_core::units::{ByteRate, Percent, Size};

use crate::linux_kind::LinuxKind;
use crate::params::amount::Amount;

const DEFAULT: Size = Size::megabytes(32);
const LARGEST: Size = Size::megabytes(4 << 20);
const LARGEST_WITHOUT_CONSENT: Size = Size::megabytes(256);
const FASTEST: ByteRate = ByteRate(100 << 30);

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct MemoryHog {
    /// The amount of memory to hold, up to 4TB. More than 256MB needs `--yes`. Default: 32MB.
    size: Option<Size>,
    /// Take memory until this percentage of the cgroup's limit, or of the machine's memory, is used. Use it instead of `size`. Needs `--yes`.
    up_to: Option<Percent>,
    /// Take memory until only this much of the cgroup's limit, or of the machine's memory, is free. Use it instead of `size` or `upTo`. Needs `--yes`.
    reserve: Option<Size>,
    /// Whether `upTo` and `reserve` count the page cache as memory in use, so that the fault takes less. Default: false.
    include_cache: Option<bool>,
    /// The sort of memory to take: `ram` is a process's own, and `cache` is shared memory, which `free` lists under buff/cache. Default: ram.
    mode: Option<Mode>,
    /// The rate at which memory is taken, such as `10MB/s`, up to 100GB/s. Default: as fast as possible.
    rate: Option<ByteRate>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Mode {
    #[default]
    Ram,
    Cache,
}

impl MemoryHog {
    fn includes_cache(&self) -> bool {
        self.include_cache == Some(true)
    }

    fn amount(&self) -> Amount {
        Amount::of(self.size, self.up_to, self.reserve, DEFAULT)
    }

    /// The largest amount that the fault will hold, allowing for its ramp.
    fn peak(&self, site: &Site) -> Amount {
        site.ramp.as_ref().map_or(self.amount(), |ramp| self.amount().at(ramp.peak().amount))
    }
}

impl LinuxKind for MemoryHog {
    const ABOUT: About = About {
        name: "memory.hog",
        summary: "Take memory and hold it",
        lands_when: "90% of it was resident (with a ramp, on average), or the memory limit was hit",
        impact: Impact::Starves,
        acts_on: Surface::Resources,
        only_disrupts: true,
        reversal: Reversal::Leased,
        in_container: true,
        example: &[("size", "32MB")],
    };
    const RAMPS: &'static [&'static str] = &["upTo", "size"];
    const POD_AGENT: PodAgent = PodAgent::Privileged;

    fn check(&self) -> Vec<Problem> {
        let mut problems = Amount::check(self.size, self.up_to, self.reserve, LARGEST);
        if let Some(rate) = self.rate.filter(|rate| *rate > FASTEST) {
            let help = format!("write at most {FASTEST}, or leave it out to grow as fast as possible");
            problems.push(Problem::new("rate", format!("a rate of {rate} is out of range"), help));
        }
        if self.includes_cache() && matches!(self.amount(), Amount::Bytes(_)) {
            let message = "`includeCache` has no effect on a fixed size";
            problems.push(Problem::new("includeCache", message, "remove it, or use `upTo` or `reserve`"));
        }
        problems
    }

    fn declare(&self) -> Declaration {
        let (what, is_drastic) = match self.amount() {
            Amount::Bytes(bytes) => {
                (format!("hog {} of memory", Size(bytes)), bytes > LARGEST_WITHOUT_CONSENT.0)
            }
            Amount::UpTo(percent) => (format!("hog memory up to {percent}% in total"), true),
            Amount::Reserve(bytes) => (format!("hog memory until {} is free", Size(bytes)), true),
        };
        let what = if self.mode == Some(Mode::Cache) { format!("{what}, as cache") } else { what };
        Declaration {
            summary: self.rate.map_or_else(|| what.clone(), |rate| format!("{what}, at {rate}")),
            intensity: self.amount().intensity(),
            needs: is_drastic.then_some(Need::Consent(what)).into_iter().collect(),
            ..Declaration::default()
        }
    }

    fn main_parameter(&self) -> Option<MainParameter> {
        self.amount().main_parameter()
    }
}

#[cfg(target_os = "linux")]
mod mechanism {
    use std::convert::Infallible;
    use std::thread::sleep;
    use std::time::{Duration, Instant};

    use async_trait::async_trait;
    use squall_core::Error;
    use squall_core::fault::{Active, Context, Effect, Plan};
    use squall_core::words::number;

    use super::*;
    use crate::average::Average;
    use crate::io_error::cannot;
    use crate::linux::cgroup::Memory;
    use crate::linux::container::Container;
    use crate::linux::mapping::Mapping;
    use crate::linux::worker::{self, EndWorker, Job, JobEntry, REPORT_INTERVAL, Reporter, job_entry};
    use crate::linux_kind::Mechanism;
    use crate::params::amount::{Level, is_enough};

    /// The worker reports after growing by this much, or by a 32nd if that is more, so an OOM kill finds a fresh
    /// reading.
    const STEP: u64 = 1 << 20;
    /// The worker rests this many times as long as a measurement took, since measuring a large hog is slow.
    const REST: u32 = 50;
    /// A worker that has been silent for longer is not following its ramp.
    const STALE: Duration = Duration::from_secs(3);

    #[async_trait]
    impl Mechanism for MemoryHog {
        const JOB: Option<JobEntry> = Some(job_entry::<Hold>());
        type Target = Option<Container>;
        type Undo = EndWorker;

        async fn plan(&self, site: &Site) -> Result<Plan<Self::Target>, Error> {
            let container = Container::unpaused(site).await?;
            let memory = Memory::find(container.as_ref())?;
            let level = memory.level()?;
            let (counted, name) = counted_use(&memory, self.includes_cache())?;
            let wanted = self.peak(site).bytes(counted, &name)?;
            let risk = if wanted > level.free() { ", so expect an OOM kill" } else { "" };
            let free = Size(level.free());
            let description = format!("{} of {}, of which {free} is free{risk}", Size(wanted), memory.name());
            Ok(Container::around(container.as_ref(), Plan::new(container.clone(), description)))
        }

        async fn start(&self, container: Self::Target, cx: &Context) -> Result<Box<dyn Active>, Error> {
            let hold = Hold {
                amount: self.peak(&cx.site),
                includes_cache: self.includes_cache(),
                mode: self.mode.unwrap_or_default(),
                rate: self.rate.map(|rate| rate.0),
                container,
            };
            worker::start(hold, cx).await
        }
    }

    /// The use from which `upTo` and `reserve` are worked out, and its name in messages.
    fn counted_use(memory: &Memory, includes_cache: bool) -> Result<(Level, String), Error> {
        match includes_cache {
            true => Ok((memory.level_with_cache()?, format!("{}, counting the page cache,", memory.name()))),
            false => Ok((memory.level()?, memory.name())),
        }
    }

    #[derive(Serialize, Deserialize)]
    pub(crate) struct Hold {
        /// The amount to hold. With a ramp, it is the ramp's larger end.
        amount: Amount,
        includes_cache: bool,
        mode: Mode,
        /// The rate of growth, in bytes a second.
        rate: Option<u64>,
        container: Option<Container>,
    }

    #[derive(Clone, Serialize, Deserialize)]
    pub(crate) struct Reading {
        wanted: u64,
        resident: u64,
        most_resident: u64,
        /// With a ramp: the bytes that were wanted and resident, on average over time.
        averages: Option<(u64, u64)>,
        hit_limit: bool,
        level: Level,
        memory_name: String,
    }

    impl Job for Hold {
        const NAME: &'static str = MemoryHog::ABOUT.name;
        const LANDS_BY_OOM: bool = true;
        type Reading = Reading;

        fn work(self, reporter: &Reporter<Reading>) -> Result<Infallible, Error> {
            let memory = Memory::find(None)?;
            let level = memory.level()?;
            let memory_name = memory.name();
            let (counted, counted_name) = counted_use(&memory, self.includes_cache)?;
            let wanted = self.amount.bytes(counted, &counted_name)?;
            let mapping =
                if self.mode == Mode::Cache { Mapping::shared(wanted) } else { Mapping::private(wanted) };
            let mut mapping = mapping.map_err(cannot(format!("map {}", Size(wanted))))?;
            let mut reading = Reading {
                wanted,
                resident: 0,
                most_resident: 0,
                averages: None,
                hit_limit: false,
                level,
                memory_name,
            };
            let began = Instant::now();
            let mut asked = Average::starting_at(0.0);
            let mut held = Average::starting_at(0.0);
            loop {
                let ramped = reporter.ramped();
                // An `upTo` that is below other use takes nothing.
                let wanted =
                    ramped.map_or(wanted, |value| self.amount.at(value).bytes(counted, "").unwrap_or(0));
                mapping.release_beyond(wanted).map_err(cannot("give memory back"))?;
                let by_rate = |rate| (rate as f64 * began.elapsed().as_secs_f64()) as u64 + 1;
                let due = self.rate.map_or(wanted, by_rate).min(wanted);
                mapping.touch_up_to(due.min(mapping.touched() + STEP.max(mapping.touched() / 32)));

                let measuring = Instant::now();
                reading.resident = mapping.resident().map_err(cannot("measure resident memory"))?;
                let cost = measuring.elapsed();
                reading.most_resident = reading.most_resident.max(reading.resident);
                asked.set(wanted as f64);
                held.set(reading.resident as f64);
                reading.averages = ramped.map(|_| (asked.get() as u64, held.get() as u64));
                reading.level = memory.level()?;
                reading.hit_limit |= Memory::room(reading.level) == 0;
                let has_caught_up = mapping.touched() >= due;
                reporter.report(&reading, has_caught_up || reading.hit_limit);
                if has_caught_up {
                    sleep((cost * REST).clamp(REPORT_INTERVAL, 10 * REPORT_INTERVAL));
                }
            }
        }

        fn effect(&self, reading: &Reading, age: Duration) -> Effect {
            let (wanted, held) = reading.averages.unwrap_or((reading.wanted, reading.most_resident));
            let wanted = Size(wanted);
            let held = Size(held);
            let used = number(reading.level.percent());
            let memory = &reading.memory_name;
            let mut detail = format!("held {held} of {wanted} resident, with {used}% of {memory} in use");
            let is_stale = reading.averages.is_some() && age > STALE;
            if is_stale {
                detail += &format!("; its worker has not run for {}s", age.as_secs());
            } else if reading.averages.is_some() {
                detail += &format!(
                    "; those are averages over its ramp, and the most was {}",
                    Size(reading.most_resident)
                );
            } else if !is_enough(reading.resident, held.0) {
                detail += &format!("; {} has since gone to swap", Size(held.0 - reading.resident));
            }
            let has_enough = !is_stale && held.0 > 0 && is_enough(held.0, wanted.0);
            match self.rate {
                _ if reading.hit_limit => detail += "; the limit was hit",
                Some(rate) if !has_enough => {
                    detail += &format!("; it was still growing at {}", ByteRate(rate))
                }
                _ => {}
            }
            Effect::measured(
                has_enough || reading.hit_limit,
                wanted.as_megabytes(),
                held.as_megabytes(),
                "MB",
                detail,
            )
        }

        fn container(&self) -> Option<&Container> {
            self.container.as_ref()
        }

        fn change(&self) -> String {
            "holds memory".to_owned()
        }
    }
}
