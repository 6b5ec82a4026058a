//! The runner's side of a generator in a pod. Whatever goes wrong with that generator is Squall's own trouble.

use std::convert::Infallible;
use std::time::Duration;

use squall_core::fault::Holder;
use squall_core::load::LoadEnd;
use squall_core::load::remote::{Command, Commands, Link, Order, Report, Reports, SILENCE, Sent};
use squall_core::scenario::Traffic;
use squall_core::words::printable;
use squall_core::{Error, failed};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout, timeout_at};

use super::{Clock, order};
use crate::context::RunContext;
use crate::load::builtin::Schedule;
use crate::load::{Entry, Feed, Finished};
use crate::probe::cluster::view;

const HEARTBEAT: Duration = Duration::from_secs(1);
/// How often the generator's clock is read. The reading with the shortest round trip counts.
const CLOCK_READINGS: usize = 8;
/// The age up to which a report tells of the present.
const FRESH: Duration = Duration::from_millis(500);

/// A generator that has its order, and waits to start. Dropping it hangs up.
pub(crate) struct InPod {
    reports: Box<dyn Reports>,
    commands: mpsc::Sender<Command>,
    clock: Clock,
    /// The task that sends the commands, and heartbeats between them.
    _speaker: JoinSet<()>,
}

async fn speak(mut link: Box<dyn Commands>, mut commands: mpsc::Receiver<Command>) {
    // A write that fails is not reported here, because the generator's reports then end too.
    while let Some(command) = timeout(HEARTBEAT, commands.recv()).await.unwrap_or(Some(Command::Heartbeat))
        && link.send(&command).await.is_ok()
    {}
}

/// The next report, which must come by `deadline`. One of trouble is the error.
async fn receive(reports: &mut dyn Reports, deadline: Instant) -> Result<Report, Error> {
    let silence = |_| failed!("it was silent, or lagged, for {}s", SILENCE.as_secs());
    match timeout_at(deadline, reports.receive()).await.map_err(silence)?? {
        Report::Trouble(why) => Err(Error::failed(printable(&why))),
        report => Ok(report),
    }
}

impl InPod {
    /// Starts the pod under a lease of the load's, and gives it its order.
    pub(in crate::load) async fn start(
        traffic: &Traffic,
        schedule: Schedule,
        context: &RunContext,
    ) -> Result<Self, Error> {
        let (view, services) = (view(&context.resources)?, traffic.services());
        let first = services.first().ok_or(failed!("it calls no Service"))?;
        let order = order::write(traffic, schedule, view.plan_generator(&services).await?, &context.folder)?;
        let link = view.start_generator(first, &context.leases(Holder::Load), context.term).await;
        let link = link.map_err(|error| error.context("its pod did not start"))?;
        Self::instruct(link, order).await.map_err(|error| {
            let help = "give `--agent-image` an image of this very build of Squall";
            error.context("the generator in its pod did not get ready").with_help(help)
        })
    }

    async fn instruct(Link { commands: link, mut reports }: Link, order: Order) -> Result<Self, Error> {
        let (commands, queue) = mpsc::channel(2);
        let mut speaker = JoinSet::new();
        speaker.spawn(speak(link, queue));
        let _ = commands.send(Command::Order(Box::new(order))).await;
        let mut best = (Duration::MAX, Clock(Instant::now()));
        for _ in 0..CLOCK_READINGS {
            let asked = Instant::now();
            let _ = commands.try_send(Command::Clock);
            let Report::Clock(reading) = receive(reports.as_mut(), asked + SILENCE).await? else {
                return Err(failed!("it did not tell its clock"));
            };
            let trip = asked.elapsed();
            let zero = (asked + trip / 2).checked_sub(Duration::from_micros(reading));
            if let Some(zero) = zero.filter(|_| trip < best.0) {
                best = (trip, Clock(zero));
            }
        }
        if best.0 > FRESH {
            return Err(failed!(
                "it takes over {}ms to answer, which is too long to time its requests",
                FRESH.as_millis()
            ));
        }
        Ok(Self { reports, commands, clock: best.1, _speaker: speaker })
    }

    pub(in crate::load) async fn run(mut self, feed: Feed) -> LoadEnd {
        let (commands, clock) = (self.commands.clone(), self.clock);
        let began = Instant::now();
        feed.horizon.set(Some(began));
        let steer = async {
            let _ = commands.send(Command::Start(clock.reading(began))).await;
            feed.stopped().await;
            let stop = feed.stop.borrow().unwrap_or_else(Instant::now);
            let _ = commands.send(Command::Stop(clock.reading(stop))).await;
            std::future::pending::<Infallible>().await
        };
        let ended = tokio::select! {
            biased;
            () = feed.abandon.cancelled() => Ok(()),
            never = steer => match never {},
            ended = self.listen(&feed) => ended,
        };
        let error =
            ended.err().map(|error| format!("lost the load's generator in its pod ({})", error.message));
        if let Some(reason) = &error {
            feed.report(Entry::Trouble(reason.clone())).await;
        }
        LoadEnd { error: error.map(|reason| format!("Squall {reason}")), ..LoadEnd::default() }
    }

    /// Passes the generator's reports on. Reports that lag count as silence, since no abort condition can use them.
    async fn listen(&mut self, feed: &Feed) -> Result<(), Error> {
        let clock = self.clock;
        let mut heard = Instant::now();
        loop {
            let report = receive(self.reports.as_mut(), heard + SILENCE).await?;
            let Report::Progress { now, horizon, requests, stalled } = report else {
                let was_told = matches!(report, Report::End) && feed.stop.borrow().is_some();
                return if was_told { Ok(()) } else { Err(failed!("it ended before it was told to")) };
            };
            if let Some(since) = stalled {
                feed.report(Entry::Stalled { since: clock.moment(since) }).await;
            }
            for Sent { due, latency, status, failure, timed_out, is_late } in requests {
                let (due, latency) = (clock.moment(due), Duration::from_micros(latency));
                let failure = failure.map(|why| printable(&why).into());
                feed.report(Entry::Request(Finished { due, latency, failure, timed_out, status, is_late }))
                    .await;
            }
            feed.horizon.set(Some(clock.moment(horizon)));
            if clock.moment(now).elapsed() < FRESH {
                heard = Instant::now();
                feed.report(Entry::Heard).await;
            } else if heard.elapsed() > SILENCE {
                return Err(failed!("its reports have lagged for {}s", SILENCE.as_secs()));
            }
        }
    }
}
