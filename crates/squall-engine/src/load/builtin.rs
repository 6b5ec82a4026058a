//! The built-in load generator. It has a thread of its own, so that it delays neither the timeline nor a proxy.
//!
//! At a fixed rate, every request has a due time, and its latency counts from then however late it is sent. The backlog
//! is only a count, so a stall costs no memory.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use squall_core::fault::Context;
use squall_core::load::LoadEnd;
use squall_core::outline::Phase;
use squall_core::scenario::{Experiment, Pace, Traffic};
use squall_core::units::format_duration;
use squall_proxy::HttpOrigin;
use tokio::sync::{Semaphore, oneshot};
use tokio::task::{JoinSet, spawn_local};
use tokio::time::{Instant, timeout_at};

use super::call::Made;
use super::errand::Errand;
use super::lines::Lines;
use super::vigil::Vigil;
use super::{Entry, Feed, Finished};

/// The delay after which a request counts as late. It is well beyond what a busy machine's scheduler adds.
const LATE: Duration = Duration::from_millis(100);
/// The load's random stream number, far from those of the faults, which count from zero.
const RANDOM_STREAM: usize = 1 << 20;

/// When requests are due, and how the load's entries are mixed.
pub(super) struct Schedule {
    pub(super) pace: Pace,
    pub(super) timeout: Duration,
    pub(super) max_in_flight: usize,
    /// The weight of each entry.
    pub(super) weights: Vec<u32>,
    /// How long the load runs before the first fault.
    pub(super) baseline: Duration,
    pub(super) seed: u64,
}

impl Schedule {
    /// `seed` is the run's.
    pub(super) fn new(traffic: &Traffic, experiment: &Experiment, seed: u64) -> Self {
        let has_baseline = experiment.load.as_ref().is_some_and(|load| load.outline.start == Phase::Steady);
        Self {
            pace: traffic.pace,
            timeout: traffic.timeout,
            max_in_flight: traffic.max_in_flight,
            weights: traffic.requests.iter().map(|request| request.weight).collect(),
            baseline: if has_baseline { experiment.baseline } else { Duration::ZERO },
            seed: Context::derive_seed(seed, RANDOM_STREAM),
        }
    }
}

pub(crate) struct Builtin {
    pace: Pace,
    timeout: Duration,
    max_in_flight: usize,
    errands: Vec<Errand>,
    /// The cumulative weights of the errands, for choosing one at random.
    weights: Vec<u64>,
    origins: Vec<HttpOrigin>,
    baseline: Duration,
    seed: u64,
    vigil: Option<Vigil>,
}

impl Builtin {
    pub(super) fn new(
        schedule: Schedule,
        errands: Vec<Errand>,
        origins: Vec<HttpOrigin>,
        vigil: Option<Vigil>,
    ) -> Self {
        let Schedule { pace, timeout, max_in_flight, weights, baseline, seed } = schedule;
        let weights = weights.into_iter().scan(0, |sum, weight| {
            *sum += u64::from(weight);
            Some(*sum)
        });
        Self {
            pace,
            timeout,
            max_in_flight,
            errands,
            weights: weights.collect(),
            origins,
            baseline,
            seed,
            vigil,
        }
    }

    pub(super) async fn run(self, feed: Feed) -> LoadEnd {
        let (tell, done) = oneshot::channel();
        let thread = std::thread::Builder::new().name("squall-load".to_owned()).spawn(move || {
            let ran = squall_proxy::runtime().map(|runtime| {
                let abandon = feed.abandon.clone();
                runtime.block_on(abandon.run_until_cancelled(Sender::new(self, feed).send_watched()));
                // A name lookup that hangs must not hold up the run.
                runtime.shutdown_background();
            });
            let _ = tell.send(ran);
        });
        let ran = match thread {
            Ok(_) => done.await.map_err(|_| "its generator crashed".to_owned()),
            Err(error) => Ok(Err(error)),
        };
        let error = ran.and_then(|ran| ran.map_err(|error| squall_os::error_text(&error))).err();
        LoadEnd { error, ..LoadEnd::default() }
    }
}

/// The state that all requests share on the generator's thread.
struct Sender {
    plan: Builtin,
    feed: Feed,
    /// The connection pool of each origin.
    lines: Vec<Lines>,
    random: RefCell<ChaCha8Rng>,
    /// When each request that is not yet reported was due, by its number.
    open: RefCell<BTreeMap<u64, Instant>>,
    opened: Cell<u64>,
}

impl Sender {
    fn new(mut plan: Builtin, feed: Feed) -> Rc<Self> {
        Rc::new(Self {
            lines: plan.origins.drain(..).map(|callee| Lines::new(callee, plan.baseline)).collect(),
            random: RefCell::new(ChaCha8Rng::seed_from_u64(plan.seed)),
            open: RefCell::default(),
            opened: Cell::new(0),
            plan,
            feed,
        })
    }

    async fn send_watched(self: Rc<Self>) {
        let is_done = Cell::new(false);
        let send = async {
            self.clone().send_all().await;
            is_done.set(true);
        };
        match &self.plan.vigil {
            Some(vigil) => _ = tokio::join!(send, vigil.keep(&self.feed, self.plan.timeout, &is_done)),
            None => send.await,
        }
    }

    async fn send_all(self: Rc<Self>) {
        match self.plan.pace {
            Pace::Rate(rate) => self.keep_rate(rate).await,
            Pace::Users { users, interval } => {
                let start = Instant::now();
                let mut all = JoinSet::new();
                for user in 0..users {
                    // The users' starts are spread over the interval, so that they do not all call at once.
                    let first = start + interval.mul_f64(user as f64 / users as f64);
                    all.spawn_local(self.clone().act_as_user(first, interval));
                }
                all.join_all().await;
            }
        }
    }

    async fn keep_rate(self: Rc<Self>, rate: f64) {
        let start = Instant::now();
        let room = Arc::new(Semaphore::new(self.plan.max_in_flight));
        for turn in 0u64.. {
            let due = start + Duration::from_secs_f64(turn as f64 / rate);
            let number = self.open(due);
            if !self.wait_for(due).await {
                self.close(number);
                break;
            }
            // Each request under way ends within its timeout, so this wait has that limit too.
            let place = room.clone().acquire_owned().await;
            let sender = self.clone();
            spawn_local(async move {
                sender.send(number, due).await;
                drop(place);
            });
        }
        let _ = room.acquire_many(self.plan.max_in_flight as u32).await;
    }

    async fn act_as_user(self: Rc<Self>, mut next: Instant, interval: Duration) {
        while self.wait_for(next).await {
            let due = Instant::now();
            self.send(self.open(due), due).await;
            next = (next + interval).max(Instant::now());
        }
    }

    /// Waits until `due`. Returns false if the load stops before then.
    async fn wait_for(&self, due: Instant) -> bool {
        if due > Instant::now() {
            tokio::select! {
                biased;
                () = squall_proxy::sleep_until(due.into_std()) => {}
                () = self.feed.stopped() => {}
            }
        }
        self.feed.stop.borrow().is_none_or(|stop| due < stop)
    }

    async fn send(&self, number: u64, due: Instant) {
        let began = Instant::now();
        let deadline = due + self.plan.timeout;
        let made = self.choose().make(&self.lines);
        let made = if began < deadline { timeout_at(deadline, made).await.ok() } else { None };
        let timed_out = made.is_none();
        let made = made.unwrap_or_else(|| Made::Ended {
            status: None,
            failure: Some(format!("timed out after {}", format_duration(self.plan.timeout)).into()),
        });
        match made {
            Made::Ended { status, failure } => {
                let is_late = began.saturating_duration_since(due) > LATE;
                let finished = Finished { due, latency: due.elapsed(), timed_out, status, failure, is_late };
                self.feed.report(Entry::Request(finished)).await;
            }
            Made::Hindered(shortage) => self.feed.report(Entry::Hindered(shortage)).await,
            Made::Trouble(reason) => self.feed.report(Entry::Trouble(reason)).await,
            Made::Void => {}
        }
        self.close(number);
    }

    fn choose(&self) -> &Errand {
        let Builtin { errands, weights, .. } = &self.plan;
        let draw = self.random.borrow_mut().random_range(0..weights.last().copied().unwrap_or(1));
        &errands[weights.partition_point(|sum| *sum <= draw)]
    }

    fn open(&self, due: Instant) -> u64 {
        let number = self.opened.replace(self.opened.get() + 1);
        self.open.borrow_mut().insert(number, due);
        self.publish_horizon();
        number
    }

    fn close(&self, number: u64) {
        self.open.borrow_mut().remove(&number);
        self.publish_horizon();
    }

    fn publish_horizon(&self) {
        let open = self.open.borrow();
        let counted = open.values().next_back().map(|newest| (open.len(), *newest));
        self.feed.horizon.set_counted(open.values().next().copied(), counted);
    }
}
