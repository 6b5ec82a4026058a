//! `process.hog`: a neighbour that starts processes until nobody else can.

use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::diagnostic::Problem;
use squall_core::fault::{About, Declaration, Impact, PodAgent, Reversal, Surface};
use squall_core::policy::Need;
use squall_core::words::quote;

use crate::linux_kind::LinuxKind;

const MOST: u32 = 32_768;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct ProcessHog {
    /// The number of idle processes to start, up to 32768. Default: as many as the limit of the cgroup or of the user allows.
    count: Option<u32>,
    /// The user who owns the processes, by name or by id. Another user than Squall's needs root. Default: Squall's user.
    user: Option<String>,
}

impl LinuxKind for ProcessHog {
    const ABOUT: About = About {
        name: "process.hog",
        summary: "Use up the number of processes that may run",
        lands_when: "90% of them ran, or they reached a limit that also binds a process that is not Squall's",
        impact: Impact::Starves,
        acts_on: Surface::Resources,
        only_disrupts: true,
        reversal: Reversal::Leased,
        in_container: true,
        example: &[("count", "10")],
    };
    const POD_AGENT: PodAgent = PodAgent::Privileged;

    fn check(&self) -> Vec<Problem> {
        let count = self.count.filter(|count| !(1..=MOST).contains(count)).map(|count| {
            let help = format!("write a number from 1 to {MOST}, or leave it out to reach the limit");
            Problem::new("count", format!("a count of {count} is out of range"), help)
        });
        let user = self.user.as_ref().filter(|user| user.trim().is_empty());
        let user = user.map(|_| Problem::new("user", "`user` is empty", "write a user's name or id"));
        count.into_iter().chain(user).collect()
    }

    fn declare(&self) -> Declaration {
        let what = self.count.map_or("processes up to the limit".to_owned(), |count| processes(count.into()));
        let user = self.user.as_ref().map(|user| format!(" as {}", quote(user))).unwrap_or_default();
        let summary = format!("start {what}{user}");
        Declaration {
            needs: vec![Need::Consent(summary.clone())],
            summary,
            intensity: self.count.unwrap_or(MOST).into(),
            ..Declaration::default()
        }
    }
}

fn processes(count: u64) -> String {
    format!("{count} {}", if count == 1 { "process" } else { "processes" })
}

#[cfg(target_os = "linux")]
mod mechanism {
    use std::convert::Infallible;
    use std::io::ErrorKind;
    use std::thread::sleep;
    use std::time::{Duration, Instant};

    use async_trait::async_trait;
    use rustix::process::{Resource, Rlimit, geteuid, getrlimit, getuid, setrlimit};
    use serde::Serialize;
    use squall_core::fault::{Active, Context, Effect, Plan, Site};
    use squall_core::{Cause, Error, failed};
    use squall_os::{Callers, ProcessId};

    use super::*;
    use crate::io_error::{blocking, cannot};
    use crate::linux::cgroup::Memory;
    use crate::linux::container::Container;
    use crate::linux::process_limit::{self, ProcessLimit};
    use crate::linux::shared_limit::SharedLimit;
    use crate::linux::user::User;
    use crate::linux::worker::{
        self, EndWorker, Job, JobEntry, REPORT_INTERVAL, Reporter, children, job_entry,
    };
    use crate::linux_kind::Mechanism;
    use crate::params::amount::is_enough;

    /// The worker looks at the free memory each time that it has started this many processes.
    const BATCH: u64 = 32;
    /// The worker rests this many times as long as a count took, since counting reads all of `/proc`.
    const REST: u32 = 20;

    #[async_trait]
    impl Mechanism for ProcessHog {
        const JOB: Option<JobEntry> = Some(job_entry::<Crowd>());
        type Target = Crowd;
        type Undo = EndWorker;

        async fn plan(&self, site: &Site) -> Result<Plan<Crowd>, Error> {
            let container = Container::unpaused(site).await?;
            let user = self.other_user(container.as_ref())?;
            let per_user = process_limit::per_user(container.as_ref());
            let uid = uid_of(user);
            let of_cgroup = ProcessLimit::of_cgroup(container.as_ref());
            let of_user = per_user.and_then(|most| ProcessLimit::of_user(uid, most));
            let count = self.count.map(u64::from);
            let is_reached = |limit: &ProcessLimit| count.is_none_or(|count| count >= limit.room);
            let limit = of_cgroup.iter().chain(&of_user).min_by_key(|limit| limit.room);
            // Half is left, so that the rest of the machine can always start processes.
            let safe = (process_limit::room_on_machine()? / 2).min(MOST.into());
            let (wanted, description) = match (limit.filter(|limit| is_reached(limit)), count) {
                (Some(limit), _) if limit.room <= safe => {
                    (limit.room, format!("about {}, which reaches {}", processes(limit.room), limit.name))
                }
                (_, Some(count)) if count <= safe => (count, processes(count)),
                _ => {
                    return Err(Error::refused(format!(
                        "it is unsafe to start more than {safe} processes, and no limit of a cgroup or a user would stop \
                         it before that, so the whole machine could run out of them"
                    ))
                    .with_help(format!("give a `count` of at most {safe}, or act in a container that has a PID limit")));
                }
            };
            let mut over_squall = of_cgroup.iter().chain(of_user.iter().filter(|_| user.is_none()));
            if container.is_none() && site.duration.is_none() && over_squall.any(|limit| limit.room <= wanted)
            {
                return Err(Error::refused(
                    "it is unsafe without a time limit, because Squall runs under the limit that it would reach, and \
                     so the command that ends it could not be started",
                )
                .with_help("pass `--timeout`"));
            }
            let crowd = Crowd {
                count,
                most: count.unwrap_or(safe).min(safe),
                user,
                per_user,
                container: container.clone(),
                shared: Vec::new(),
            };
            Ok(Container::around(container.as_ref(), Plan::new(crowd, description)))
        }

        async fn start(&self, mut crowd: Crowd, cx: &Context) -> Result<Box<dyn Active>, Error> {
            let callers = cx.site.resources.callers.get::<Callers>().cloned().unwrap_or_default();
            let (container, uid) = (crowd.container.clone(), uid_of(crowd.user));
            crowd.shared = blocking(move || SharedLimit::find(container.as_ref(), uid, &callers)).await?;
            worker::start(crowd, cx).await
        }
    }

    /// The id of the user who owns the hog's processes.
    fn uid_of(other_user: Option<User>) -> u32 {
        other_user.map_or(getuid().as_raw(), |user| user.uid)
    }

    impl ProcessHog {
        /// The user that the worker must become. `None` if it is Squall's own.
        fn other_user(&self, container: Option<&Container>) -> Result<Option<User>, Error> {
            let user = self.user.as_ref().map(|user| User::find(user, container)).transpose()?;
            match user.filter(|user| user.uid != getuid().as_raw()) {
                Some(_) if !geteuid().is_root() => {
                    Err(failed!("only root can start processes as another user")
                        .with_help("run Squall as root, or as that user")
                        .because(Cause::NeedsRoot))
                }
                user => Ok(user),
            }
        }
    }

    #[derive(Serialize, Deserialize)]
    pub(crate) struct Crowd {
        /// The number that was asked for. `None` means as many as the limit allows.
        count: Option<u64>,
        /// The number at which the worker stops, even if the limit has been raised since the plan.
        most: u64,
        user: Option<User>,
        /// The `RLIMIT_NPROC` of the place where the fault acts.
        per_user: Option<u64>,
        container: Option<Container>,
        /// The limits that bound somebody else when the fault began. They still count if the fault makes that process exit.
        shared: Vec<SharedLimit>,
    }

    #[derive(Clone, Serialize, Deserialize)]
    pub(crate) struct Reading {
        running: u64,
        obstacle: Option<Obstacle>,
        /// Somebody else who is bound by the limit that was reached.
        starved: Option<String>,
    }

    /// The reason why the worker started no more processes.
    #[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
    enum Obstacle {
        Limit,
        Memory,
    }

    /// Starts up to `missing` processes.
    fn add(missing: u64, memory: &Memory) -> Result<Option<Obstacle>, Error> {
        for started in 0..missing {
            if started.is_multiple_of(BATCH) && Memory::room(memory.level()?) == 0 {
                return Ok(Some(Obstacle::Memory));
            }
            match children::start() {
                Ok(()) => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(Some(Obstacle::Limit)),
                Err(error) => return Err(cannot("start a process")(error)),
            }
        }
        Ok(None)
    }

    impl Job for Crowd {
        const NAME: &'static str = ProcessHog::ABOUT.name;
        const HAS_CHILDREN: bool = true;
        type Reading = Reading;

        fn work(self, reporter: &Reporter<Reading>) -> Result<Infallible, Error> {
            let memory = Memory::find(None)?;
            let own = ProcessId::own().map_err(cannot("identify the worker"))?;
            let hard = getrlimit(Resource::Nproc).maximum;
            let raised = hard.zip(self.per_user).map(|(hard, wanted)| hard.max(wanted));
            // Without the right to raise it, the worker keeps the limit that it has.
            let _ = setrlimit(Resource::Nproc, Rlimit { current: self.per_user, maximum: raised });
            if let Some(user) = self.user {
                user.assume().map_err(cannot(format!("become user {}", user.uid)))?;
            }
            let mut running = 0;
            loop {
                // This also takes the place of any process that has exited, whether it was ours or not.
                let obstacle = add(self.most.saturating_sub(running), &memory)?;
                let counting = Instant::now();
                let starved = (obstacle == Some(Obstacle::Limit))
                    .then(|| self.shared.iter().find(|limit| limit.is_reached()))
                    .flatten()
                    .map(|limit| limit.neighbour.clone());
                running = children::of(&own).map_err(cannot("count processes"))?.len() as u64;
                let cost = counting.elapsed();
                reporter.report(&Reading { running, obstacle, starved }, true);
                sleep((cost * REST).clamp(REPORT_INTERVAL, 20 * REPORT_INTERVAL));
            }
        }

        fn effect(&self, reading: &Reading, _: Duration) -> Effect {
            let refused = ", and the kernel refused to start another";
            let end = match (reading.obstacle, &reading.starved) {
                (Some(Obstacle::Limit), _) if reading.running == 0 => {
                    ", because a limit had already been reached"
                }
                (Some(Obstacle::Limit), Some(other)) => {
                    &format!("{refused}, under a limit that also binds {other}")
                }
                (Some(Obstacle::Limit), None) => {
                    &format!("{refused}, but that limit binds only Squall and what started it")
                }
                (Some(Obstacle::Memory), _) => ", and stopped there because memory is nearly used up",
                (None, _) if self.count.is_none() => ", and has reached no limit",
                (None, _) => "",
            };
            let has_count = self.count.is_some_and(|count| is_enough(reading.running, count));
            let landed = reading.running > 0 && (reading.starved.is_some() || has_count);
            let detail = format!("kept {} running{end}", processes(reading.running));
            Effect::measured(
                landed,
                self.count.unwrap_or(0) as f64,
                reading.running as f64,
                "processes",
                detail,
            )
        }

        fn container(&self) -> Option<&Container> {
            self.container.as_ref()
        }

        fn change(&self) -> String {
            "keeps idle processes".to_owned()
        }
    }
}
