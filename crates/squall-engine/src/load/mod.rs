//! The generators that send a scenario's load. Each reports its requests, and leaves timing and counting to the
//! timeline.

mod builtin;
mod call;
mod errand;
mod external;
mod lines;
mod pod;
mod relay;
mod vigil;

use std::borrow::Cow;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use squall_core::Error;
use squall_core::fault::Resources;
use squall_core::load::{LoadEnd, Route};
use squall_core::policy::Grants;
use squall_core::scenario::{Experiment, Generator as Described, Load};
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::builtin::{Builtin, Schedule};
use self::external::External;
use self::pod::InPod;
pub use self::pod::serve_load;
pub(crate) use self::vigil::{LONGEST_STALL, PING_EVERY, is_stall};
use crate::context::RunContext;
use crate::outputs::Outputs;
use crate::probe::cluster::view;
use crate::writes::Ledgers;

/// A generator that is ready to start.
pub(crate) enum Generator {
    Builtin(Builtin),
    InPod(InPod),
    External(External),
}

impl Generator {
    /// Fails if a load with `via: cluster` has no way there, or lacks the rights for it. It changes nothing.
    pub(crate) async fn check_route(
        experiment: &Experiment,
        grants: &Grants,
        resources: &Resources,
    ) -> Result<(), Error> {
        let Some(traffic) = experiment.load.as_ref().and_then(Load::via_cluster) else { return Ok(()) };
        let check = async {
            let (view, services) = (view(resources)?, traffic.services());
            if Route::of(traffic, grants)? == Route::Pod {
                return view.plan_generator(&services).await.map(drop);
            }
            let checks = traffic.requests.iter().flat_map(|request| request.action.checks());
            for (service, check) in services.into_iter().zip(checks.collect::<Vec<_>>()) {
                view.may_call(service, &check.method.0).await?;
            }
            Ok(())
        };
        check.await.map_err(|error: Error| error.context("the load cannot run"))
    }

    /// Prepares the experiment's load, if it has one, without sending any. An error, such as a missing tool, stops the
    /// run before any fault.
    pub(crate) async fn prepare(
        experiment: &Experiment,
        context: &RunContext,
        outputs: &Outputs,
        ledgers: &Ledgers,
    ) -> Result<Option<Self>, Error> {
        let Some(load) = &experiment.load else { return Ok(None) };
        let context = &context.in_folder(&load.folder);
        let prepared = match &load.generator {
            Described::Builtin(traffic) => {
                let schedule = Schedule::new(traffic, experiment, context.seed);
                match Route::of(traffic, &context.grants)? {
                    Route::Direct => {
                        errand::prepare(traffic, context, outputs, ledgers).map(|(errands, origins)| {
                            Self::Builtin(Builtin::new(schedule, errands, origins, None))
                        })
                    }
                    Route::ApiServer => relay::prepare(traffic, schedule, context).map(Self::Builtin),
                    Route::Pod => InPod::start(traffic, schedule, context).await.map(Self::InPod),
                }
            }
            Described::External(program) => {
                External::new(program, experiment, context).await.map(Self::External)
            }
        };
        prepared.map(Some).map_err(|error| error.context("the load cannot run"))
    }

    /// Sends the load. Returns once the last request is reported and nothing of the generator is left running.
    pub(crate) async fn run(self, feed: Feed) -> LoadEnd {
        match self {
            Self::Builtin(builtin) => builtin.run(feed).await,
            Self::InPod(pod) => pod.run(feed).await,
            Self::External(external) => external.run(feed).await,
        }
    }
}

/// The channels between a generator and the timeline.
pub(crate) struct Feed {
    pub(crate) entries: mpsc::Sender<Entry>,
    pub(crate) horizon: OldestInFlight,
    /// The moment from which no request is due, once that has come.
    pub(crate) stop: watch::Receiver<Option<Instant>>,
    /// Cancelled when the run is ending early, so that the generator does not wait for requests in flight.
    pub(crate) abandon: CancellationToken,
}

impl Feed {
    /// Sends an entry to the timeline, and waits if its queue is full.
    async fn report(&self, entry: Entry) {
        // The timeline outlives every generator that it has not abandoned.
        let _ = self.entries.send(entry).await;
    }

    async fn stopped(&self) {
        let _ = self.stop.clone().wait_for(Option::is_some).await;
    }
}

/// The due time of the oldest request that is not yet reported. `None` if there is none, or if the generator cannot
/// tell.
#[derive(Clone, Default)]
pub(crate) struct OldestInFlight(Arc<Mutex<InFlight>>);

#[derive(Clone, Copy, Default)]
struct InFlight {
    oldest: Option<Instant>,
    /// How many requests are open and when the newest is due, if the generator counts them.
    counted: Option<(usize, Instant)>,
}

impl OldestInFlight {
    pub(crate) fn get(&self) -> Option<Instant> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).oldest
    }

    /// How many requests have no answer yet. A load at a fixed rate opens its next request before it is due.
    pub(crate) fn count(&self) -> Option<u64> {
        let (open, newest) = self.0.lock().unwrap_or_else(PoisonError::into_inner).counted?;
        Some((open - usize::from(newest > Instant::now())) as u64)
    }

    fn set(&self, oldest: Option<Instant>) {
        self.set_counted(oldest, None);
    }

    fn set_counted(&self, oldest: Option<Instant>, counted: Option<(usize, Instant)>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = InFlight { oldest, counted };
    }
}

pub(crate) enum Entry {
    Request(Finished),
    /// A request that Squall could not send, because of a limit of its own.
    Hindered(squall_proxy::Shortage),
    /// Squall could not send or time some of the load. For the timeline, the reason completes the sentence
    /// "Squall itself…". A generator in a pod leaves it to the runner to word it so.
    Trouble(String),
    /// The generator, or the way that its requests take, stood still from this moment until about now.
    Stalled {
        since: Instant,
    },
    /// A generator that reports over a network has told all that happened until a moment ago.
    Heard,
    /// Totals for a period, from a tool that does not report individual requests.
    Counts {
        from: Instant,
        to: Instant,
        requests: u64,
        failed: u64,
    },
}

pub(crate) struct Finished {
    pub(crate) due: Instant,
    /// The latency, counted from when the request was due.
    pub(crate) latency: Duration,
    /// Why the request failed, worded generally so that equal failures can be counted together.
    pub(crate) failure: Option<Cow<'static, str>>,
    pub(crate) timed_out: bool,
    pub(crate) status: Option<u16>,
    /// Whether the request was sent well after it was due, or never.
    pub(crate) is_late: bool,
}
