//! `memory.hog`: a neighbour that takes the memory, at once or as a leak.

use std::convert::Infallible;
use std::thread::sleep;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use squall_core::diagnostic::Problem;
use squall_core::fault::{
    About, Active, Context, Declaration, Effect, FaultError, Kind, Plan, Reversal, Site,
};
use squall_core::policy::Need;
use squall_core::units::{ByteRate, Percent, Size};
use squall_core::words::number;

use super::mapping::Mapping;
use crate::amount::{Amount, Level, is_enough};
use crate::cgroup::Memory;
use crate::worker::{self, EndWorker, Job, PULSE, Reporter, cannot};

const DEFAULT: Size = Size::megabytes(32);
const LARGEST: Size = Size::megabytes(4 << 20);
const LARGEST_WITHOUT_CONSENT: Size = Size::megabytes(256);
const FASTEST: ByteRate = ByteRate(100 << 30);
/// It reports after growing by this, or by a 32nd if that is more, so an OOM kill finds a fresh reading.
const STEP: u64 = 1 << 20;
/// It rests this many times as long as a measurement took, which matters for a large hog.
const REST: u32 = 50;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct MemoryHog {
    /// How much to hold, up to 4TB. Over 256MB needs `--yes`. Default: 32MB.
    size: Option<Size>,
    /// In place of `size`: take what brings use to this share of the cgroup's limit, or of the machine. Needs `--yes`.
    up_to: Option<Percent>,
    /// How fast to grow, such as `10MB/s`, up to 100GB/s. Default: as fast as it can.
    rate: Option<ByteRate>,
}

impl MemoryHog {
    fn amount(&self) -> Amount {
        Amount::of(self.size, self.up_to, DEFAULT)
    }
}

#[async_trait]
impl Kind for MemoryHog {
    const ABOUT: About = About {
        name: "memory.hog",
        summary: "Take memory and hold it",
        lands_when: "90% of it was resident, or the memory limit was hit",
        reversal: Reversal::Leased,
        in_container: false,
        example: &[("size", "32MB")],
    };
    type Target = ();
    type Undo = EndWorker;

    fn check(&self) -> Vec<Problem> {
        let mut problems = Amount::check(self.size, self.up_to, LARGEST);
        if let Some(rate) = self.rate.filter(|rate| *rate > FASTEST) {
            let help = format!("write at most {FASTEST}, or leave it out to grow as fast as possible");
            problems.push(Problem::new("rate", format!("a rate of {rate} is out of range"), help));
        }
        problems
    }

    fn declare(&self) -> Declaration {
        let (what, is_drastic) = match self.amount() {
            Amount::Bytes(bytes) => {
                (format!("hog {} of memory", Size(bytes)), bytes > LARGEST_WITHOUT_CONSENT.0)
            }
            Amount::UpTo(percent) => (format!("hog memory up to {percent}% in total"), true),
        };
        Declaration {
            summary: self.rate.map_or_else(|| what.clone(), |rate| format!("{what}, at {rate}")),
            intensity: self.amount().intensity(),
            needs: is_drastic.then_some(Need::Consent(what)).into_iter().collect(),
            ..Declaration::default()
        }
    }

    async fn plan(&self, _: &Site) -> Result<Plan<()>, FaultError> {
        let memory = Memory::find().map_err(FaultError::Failed)?;
        let level = memory.level().map_err(FaultError::Failed)?;
        let wanted = self.amount().bytes(level, &memory.name()).map_err(FaultError::NoMatch)?;
        let risk = if wanted > level.free() { ", so expect an OOM kill" } else { "" };
        let free = Size(level.free());
        Ok(Plan::new((), format!("{} of {}, of which {free} is free{risk}", Size(wanted), memory.name())))
    }

    async fn start(&self, (): (), cx: &Context) -> Result<Box<dyn Active>, FaultError> {
        worker::start(Hold { amount: self.amount(), rate: self.rate.map(|rate| rate.0) }, cx).await
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Hold {
    amount: Amount,
    /// Bytes a second.
    rate: Option<u64>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Reading {
    wanted: u64,
    resident: u64,
    most_resident: u64,
    hit_limit: bool,
    level: Level,
    memory_name: String,
}

impl Job for Hold {
    const NAME: &'static str = MemoryHog::ABOUT.name;
    const LANDS_BY_OOM: bool = true;
    type Reading = Reading;

    fn work(self, reporter: &Reporter<Reading>) -> Result<Infallible, String> {
        let memory = Memory::find()?;
        let (level, memory_name) = (memory.level()?, memory.name());
        let wanted = self.amount.bytes(level, &memory_name)?;
        let mut mapping = Mapping::reserve(wanted).map_err(cannot(format!("map {}", Size(wanted))))?;
        let mut reading =
            Reading { wanted, resident: 0, most_resident: 0, hit_limit: false, level, memory_name };
        let began = Instant::now();
        loop {
            let by_rate = |rate| (rate as f64 * began.elapsed().as_secs_f64()) as u64 + 1;
            let due = self.rate.map_or(wanted, by_rate).min(wanted);
            mapping.touch_up_to(due.min(mapping.touched() + STEP.max(mapping.touched() / 32)));

            let measuring = Instant::now();
            reading.resident = mapping.resident().map_err(cannot("measure resident memory"))?;
            let cost = measuring.elapsed();
            reading.most_resident = reading.most_resident.max(reading.resident);
            reading.level = memory.level()?;
            reading.hit_limit |= Memory::room(reading.level) == 0;
            let has_caught_up = mapping.touched() >= due;
            reporter.report(&reading, has_caught_up || reading.hit_limit);
            if has_caught_up {
                sleep((cost * REST).clamp(PULSE, 10 * PULSE));
            }
        }
    }

    fn effect(&self, reading: &Reading, _: Duration) -> Effect {
        let (wanted, held) = (Size(reading.wanted), Size(reading.most_resident));
        let (used, memory) = (number(reading.level.percent()), &reading.memory_name);
        let mut detail = format!("held {held} of {wanted} resident, with {used}% of {memory} in use");
        if !is_enough(reading.resident, held.0) {
            detail += &format!("; {} has since gone to swap", Size(held.0 - reading.resident));
        }
        let has_enough = is_enough(held.0, wanted.0);
        match self.rate {
            _ if reading.hit_limit => detail += "; the limit was hit",
            Some(rate) if !has_enough => detail += &format!("; it was still growing at {}", ByteRate(rate)),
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

    fn change(&self) -> String {
        "holds memory".to_owned()
    }
}
