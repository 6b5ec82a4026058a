//! `cpu.hog`: a neighbour that takes the processor.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use squall_core::diagnostic::Problem;
use squall_core::fault::{About, Declaration, Impact, MainParameter, PodAgent, Reversal, Surface};
use squall_core::policy::Need;
use squall_core::units::Percent;
use squall_core::words::count;

use crate::linux_kind::LinuxKind;
use crate::params::cpu_list::CpuList;

const MOST_WORKERS: u32 = 1024;
const MOST_WITHOUT_CONSENT: u32 = 16;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct CpuHog {
    /// The number of threads that burn CPU, up to 1024. More than 16 needs `--yes`. Default: 1, or one for each CPU if `cpus` or `upTo` is set.
    workers: Option<u32>,
    /// The load of each worker, from 1 to 100 percent of one core. If there are more workers than cores or quota, it is a percentage of each worker's equal share. Default: 100.
    percent: Option<Percent>,
    /// The total use of the CPUs or quota to maintain, from 1 to 100 percent, including other load. Use it instead of `percent`. Needs `--yes`.
    up_to: Option<Percent>,
    /// The CPUs to load, such as `0,2-3`, numbered up to 1023. Default: all the CPUs that Squall or the container may use.
    cpus: Option<CpuList>,
}

/// The load to reach, in percent: either that of each worker, or the total including other load.
#[derive(Clone, Copy, Serialize, Deserialize)]
enum Goal {
    Each(f64),
    Total(f64),
}

impl CpuHog {
    fn goal(&self) -> Goal {
        match self.up_to {
            Some(total) => Goal::Total(total.0),
            None => Goal::Each(self.percent.unwrap_or(Percent::ALL).0),
        }
    }

    /// The number of threads. `None` means one for each core that is available.
    fn workers(&self) -> Option<u32> {
        let listed = self.cpus.as_ref().map(|cpus| cpus.numbers().len() as u32);
        self.workers.or(listed).or(self.up_to.is_none().then_some(1))
    }
}

impl LinuxKind for CpuHog {
    const ABOUT: About = About {
        name: "cpu.hog",
        summary: "Keep CPUs busy",
        lands_when: "it got half of the CPU time that it asked for, or its CPUs or quota were saturated",
        impact: Impact::Starves,
        acts_on: Surface::Resources,
        only_disrupts: true,
        reversal: Reversal::Leased,
        in_container: true,
        example: &[("workers", "1"), ("percent", "50")],
    };
    const RAMPS: &'static [&'static str] = &["upTo", "percent"];
    const POD_AGENT: PodAgent = PodAgent::Privileged;

    fn check(&self) -> Vec<Problem> {
        let mut problems = Vec::new();
        if let Some(workers) = self.workers.filter(|workers| !(1..=MOST_WORKERS).contains(workers)) {
            let help = format!("write a number from 1 to {MOST_WORKERS}");
            problems.push(Problem::new("workers", format!("there cannot be {workers} workers"), help));
        }
        if self.percent.is_some() && self.up_to.is_some() {
            let help = "keep `percent` for each worker's load, or `upTo` for the total";
            problems.push(Problem::new("upTo", "`percent` and `upTo` both set the load", help));
        }
        for (key, load) in [("percent", self.percent), ("upTo", self.up_to)] {
            if let Some(load) = load.filter(|load| load.0 < 1.0) {
                let message = format!("a load of {load} is too small to hold");
                problems.push(Problem::new(key, message, "write a percentage from 1 to 100"));
            }
        }
        problems
    }

    fn declare(&self) -> Declaration {
        let workers = self.workers().unwrap_or(1);
        let on = self.cpus.as_ref().map(|cpus| format!(" on CPU {cpus}")).unwrap_or_default();
        let (summary, intensity) = match self.goal() {
            Goal::Each(percent) => (
                format!("hog CPU with {} at {percent}%{on}", count(workers.into(), "worker")),
                workers.into(),
            ),
            Goal::Total(percent) => (format!("hog CPU up to {percent}% in total{on}"), percent),
        };
        let is_drastic = self.up_to.is_some() || workers > MOST_WITHOUT_CONSENT;
        let needs = is_drastic.then(|| Need::Consent(summary.clone())).into_iter().collect();
        Declaration { summary, intensity, needs, ..Declaration::default() }
    }

    fn main_parameter(&self) -> Option<MainParameter> {
        Some(match self.goal() {
            Goal::Each(percent) => MainParameter::new("percent", Percent(percent)),
            Goal::Total(percent) => MainParameter::new("upTo", Percent(percent)),
        })
    }
}

#[cfg(target_os = "linux")]
mod mechanism {
    use std::convert::Infallible;
    use std::thread::sleep;
    use std::time::Duration;

    use async_trait::async_trait;
    use rustix::time::ClockId;
    use squall_core::Error;
    use squall_core::fault::{Active, Context, Effect, Plan, Site};
    use squall_core::words::number;

    use super::*;
    use crate::average::Average;
    use crate::linux::container::Container;
    use crate::linux::cpu::burner::{self, Duty, cpu_seconds};
    use crate::linux::cpu::capacity::{Capacity, Usage, cores};
    use crate::linux::worker::{self, EndWorker, Job, JobEntry, REPORT_INTERVAL, Reporter, job_entry};
    use crate::linux_kind::Mechanism;

    /// The average fullness from which CPUs or a quota count as saturated.
    const SATURATED: f64 = 0.9;
    /// The weight of the latest sample of other load. The kernel counts in ticks, so one sample is coarse.
    const SMOOTHING: f64 = 0.3;
    /// Fewer cores than this are only the worker's own measuring.
    const NEGLIGIBLE: f64 = 0.005;
    /// A worker that has been silent for longer is not running, and that time counts as no load.
    const STALE: Duration = Duration::from_secs(1);

    #[async_trait]
    impl Mechanism for CpuHog {
        const JOB: Option<JobEntry> = Some(job_entry::<Load>());
        type Target = Option<Container>;
        type Undo = EndWorker;

        async fn plan(&self, site: &Site) -> Result<Plan<Self::Target>, Error> {
            let container = Container::unpaused(site).await?;
            let capacity = Capacity::find(container.as_ref(), self.cpus.as_ref())?;
            let load = self.load();
            let workers = count(load.workers(&capacity).into(), "worker");
            let most = cores(load.wants(&capacity, 0.0));
            let description = format!("{workers} taking up to {most} of {}", capacity.name());
            Ok(Container::around(container.as_ref(), Plan::new(container.clone(), description)))
        }

        async fn start(&self, container: Self::Target, cx: &Context) -> Result<Box<dyn Active>, Error> {
            worker::start(Load { container, ..self.load() }, cx).await
        }
    }

    #[derive(Serialize, Deserialize)]
    pub(crate) struct Load {
        goal: Goal,
        /// The number of threads. `None` means one for each core of the capacity.
        workers: Option<u32>,
        cpus: Option<CpuList>,
        container: Option<Container>,
    }

    impl CpuHog {
        fn load(&self) -> Load {
            Load { goal: self.goal(), workers: self.workers(), cpus: self.cpus.clone(), container: None }
        }
    }

    impl Goal {
        /// The goal with its percentage replaced by the ramp's current value, if there is a ramp.
        fn at(self, ramped: Option<f64>) -> Self {
            match self {
                Self::Each(percent) => Self::Each(ramped.unwrap_or(percent)),
                Self::Total(percent) => Self::Total(ramped.unwrap_or(percent)),
            }
        }
    }

    /// Averages since the load began, in cores.
    #[derive(Clone, Serialize, Deserialize)]
    pub(crate) struct Reading {
        seconds: f64,
        /// The percentage that its ramp asked for.
        ramped: Option<f64>,
        /// The cores that the workers would take at 100%.
        most: f64,
        asked: f64,
        own: f64,
        total: f64,
        saturated: bool,
        capacity: f64,
        capacity_name: String,
    }

    impl Load {
        fn workers(&self, capacity: &Capacity) -> u32 {
            self.workers.unwrap_or(capacity.cores().ceil() as u32).max(1)
        }

        fn most(&self, capacity: &Capacity) -> f64 {
            capacity.cores().min(self.workers(capacity).into())
        }

        /// The cores to take while `others` are in use.
        fn wants(&self, capacity: &Capacity, others: f64) -> f64 {
            let most = self.most(capacity);
            match self.goal {
                Goal::Each(percent) => most * percent / 100.0,
                Goal::Total(percent) => (capacity.cores() * percent / 100.0 - others).clamp(0.0, most),
            }
        }

        fn start_threads(&self, capacity: &Capacity) -> Result<Duty, Error> {
            let duty = Duty::default();
            let cpus = capacity.cpus.numbers();
            let workers = self.workers(capacity) as usize;
            // Pinned unevenly, some workers would share a CPU while another had room.
            let is_pinned = self.cpus.is_some() && workers.is_multiple_of(cpus.len());
            for index in 0..workers {
                burner::start(&duty, if is_pinned { &cpus[index % cpus.len()..][..1] } else { cpus })?;
            }
            Ok(duty)
        }
    }

    impl Job for Load {
        const NAME: &'static str = CpuHog::ABOUT.name;
        type Reading = Reading;

        fn work(mut self, reporter: &Reporter<Reading>) -> Result<Infallible, Error> {
            let capacity = Capacity::find(None, self.cpus.as_ref())?;
            let duty = self.start_threads(&capacity)?;
            let workers = f64::from(self.workers(&capacity));
            let others_in = |usage: &Usage| usage.total - usage.own;
            let mut first = capacity.sample()?;
            let mut others = 0.0;
            if let Goal::Total(_) = self.goal {
                sleep(REPORT_INTERVAL);
                let before = std::mem::replace(&mut first, capacity.sample()?);
                others = others_in(&capacity.usage(&before, &first));
            }
            let mut ramp = reporter.ramped().map(Average::starting_at);
            let mut last = first;
            let mut asked_seconds = 0.0;
            // What this thread spends on measuring is part of the load.
            let mut overhead = 0.0;
            let setting_up = cpu_seconds(ClockId::ThreadCPUTime);
            loop {
                if let Some((ramp, percent)) = ramp.as_mut().zip(reporter.ramped()) {
                    ramp.set(percent);
                    self.goal = self.goal.at(Some(percent));
                }
                // At 100 the threads never rest, so that they contend for CPUs and run into a quota.
                let is_flat_out = matches!(self.goal, Goal::Each(100.0) | Goal::Total(100.0));
                let wanted = self.wants(&capacity, others);
                duty.set(if is_flat_out { 1.0 } else { (wanted - overhead) / workers });
                sleep(REPORT_INTERVAL);
                let now = capacity.sample()?;
                let lately = capacity.usage(&last, &now);
                let overall = capacity.usage(&first, &now);
                others += SMOOTHING * (others_in(&lately) - others);
                asked_seconds += wanted * lately.seconds;
                overhead = (cpu_seconds(ClockId::ThreadCPUTime) - setting_up) / overall.seconds;
                last = now;
                let reading = Reading {
                    seconds: overall.seconds,
                    ramped: ramp.as_ref().map(Average::get),
                    most: self.most(&capacity),
                    asked: asked_seconds / overall.seconds,
                    own: overall.own,
                    total: overall.total,
                    saturated: overall.fullness >= SATURATED,
                    capacity: capacity.cores(),
                    capacity_name: capacity.name(),
                };
                reporter.report(&reading, overall.own > 0.0);
            }
        }

        fn effect(&self, reading: &Reading, age: Duration) -> Effect {
            let Reading { asked, capacity_name, .. } = reading;
            let is_stale = age > STALE;
            let running =
                if is_stale { reading.seconds / (reading.seconds + age.as_secs_f64()) } else { 1.0 };
            let own = reading.own * running;
            let saturated = reading.saturated && running >= SATURATED;
            let goal = self.goal.at(reading.ramped);
            let (requested, measured, mut detail) = match goal {
                Goal::Each(percent) => {
                    let got = cores(own);
                    let each = 100.0 * own / reading.most;
                    (
                        percent,
                        each,
                        format!("used {got} of {capacity_name}, {}% for each worker", number(each)),
                    )
                }
                Goal::Total(percent) => {
                    let total =
                        (100.0 * (reading.total - reading.own + own) / reading.capacity).clamp(0.0, 100.0);
                    (
                        percent,
                        total,
                        format!("added {} for a total of {}% of {capacity_name}", cores(own), number(total)),
                    )
                }
            };
            let had_no_room = matches!(goal, Goal::Total(..100.0)) && *asked < NEGLIGIBLE;
            if reading.ramped.is_some() {
                detail += ", on average over its ramp";
            }
            if is_stale {
                detail += &format!("; its worker has not run for {}s", age.as_secs());
            } else if had_no_room {
                detail += "; other load alone reached `upTo`";
            } else if saturated {
                detail += "; there was no more to be had";
            }
            let landed = requested > 0.0 && !had_no_room && (own >= asked / 2.0 || saturated);
            Effect::measured(landed, requested, measured, "%", detail)
        }

        fn container(&self) -> Option<&Container> {
            self.container.as_ref()
        }

        fn change(&self) -> String {
            "burns CPU".to_owned()
        }
    }
}
