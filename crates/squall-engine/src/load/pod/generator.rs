//! The process in the load's pod. It stops the load and exits once the runner hangs up or falls silent.

use std::time::Duration;

use squall_core::load::remote::{Command, LONGEST_LINE, Report, SILENCE, Sent};
use squall_core::{Error, failed};
use squall_os::json_lines::{self, Reader, ReceiveError};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::{Clock, order};
use crate::load::builtin::Builtin;
use crate::load::{Entry, Feed, Finished, OldestInFlight};

/// How long the runner has to attach and send its order.
const ORDER_LIMIT: Duration = Duration::from_secs(60);
/// How long the runner may be silent after the last report. It sends a heartbeat every second.
const PARTING_SILENCE: Duration = Duration::from_secs(2);
const REPORT_EVERY: Duration = Duration::from_millis(50);
/// How late the load may start. It would otherwise miss the start of a fault unnoticed.
const LATEST_START: Duration = Duration::from_secs(1);
const BACKLOG: usize = 1 << 16;

/// Runs the load that a runner orders over `input`, and reports it over `output`.
pub async fn serve_load(input: impl AsyncRead + Unpin, output: impl AsyncWrite + Unpin) -> Result<(), Error> {
    squall_os::raise_descriptor_limit();
    let mut inbox = Reader::new(input, LONGEST_LINE);
    let mut outbox = Outbox { output, clock: Clock(Instant::now()) };
    let served = serve(&mut inbox, &mut outbox).await;
    let last = served.as_ref().map_or_else(|error| Report::Trouble(error.message.clone()), |()| Report::End);
    // An exit could cut off the last report, so the runner hangs up first, if it is still there.
    if outbox.send(&last).await.is_ok() {
        while receive(&mut inbox, PARTING_SILENCE).await.is_ok() {}
    }
    served
}

fn runner_is_gone() -> Error {
    failed!("it heard no more from the runner")
}

async fn receive(inbox: &mut Reader<impl AsyncRead + Unpin>, limit: Duration) -> Result<Command, Error> {
    // The parser's message is left out, since it may quote a secret.
    timeout(limit, inbox.receive()).await.map_err(|_| runner_is_gone())?.map_err(|error| match error {
        ReceiveError::Closed | ReceiveError::Io(_) => runner_is_gone(),
        ReceiveError::Malformed(_) | ReceiveError::TooLong { .. } => failed!("it is another build of Squall"),
    })
}

async fn serve(
    inbox: &mut Reader<impl AsyncRead + Unpin>,
    outbox: &mut Outbox<impl AsyncWrite + Unpin>,
) -> Result<(), Error> {
    let Command::Order(ordered) = receive(inbox, ORDER_LIMIT).await? else {
        return Err(failed!("it was given no order"));
    };
    let builtin = order::read(*ordered)?;
    let clock = outbox.clock;
    let start = loop {
        match receive(inbox, SILENCE).await? {
            Command::Clock => outbox.send(&Report::Clock(clock.now())).await?,
            Command::Start(reading) => break clock.moment(reading),
            _ => {}
        }
    };
    if start.elapsed() > LATEST_START {
        return Err(failed!("it was told to start {:.1}s late", start.elapsed().as_secs_f64()));
    }
    let (stop, stopped) = watch::channel(None);
    let listen = async {
        loop {
            if let Command::Stop(reading) = receive(inbox, SILENCE).await? {
                stop.send_replace(Some(clock.moment(reading)));
            }
        }
    };
    tokio::select! {
        ended = listen => ended,
        ended = generate(builtin, stopped, outbox) => ended,
    }
}

/// Sends the load and reports it. Dropping the future ends the load.
async fn generate(
    builtin: Builtin,
    stop: watch::Receiver<Option<Instant>>,
    outbox: &mut Outbox<impl AsyncWrite + Unpin>,
) -> Result<(), Error> {
    let (report, mut entries) = mpsc::channel(BACKLOG);
    let (horizon, abandon) = (OldestInFlight::default(), CancellationToken::new());
    let _ends_the_load = abandon.clone().drop_guard();
    let mut load =
        std::pin::pin!(builtin.run(Feed { entries: report, horizon: horizon.clone(), stop, abandon }));
    loop {
        let end = timeout(REPORT_EVERY, &mut load).await;
        outbox.report_progress(&horizon, &mut entries).await?;
        if let Ok(end) = end {
            return end.error.map_or(Ok(()), |why| Err(Error::failed(why)));
        }
    }
}

struct Outbox<W> {
    output: W,
    clock: Clock,
}

impl<W: AsyncWrite + Unpin> Outbox<W> {
    async fn send(&mut self, report: &Report) -> Result<(), Error> {
        let sent = timeout(SILENCE, json_lines::send(&mut self.output, report)).await;
        sent.ok().and_then(Result::ok).ok_or_else(runner_is_gone)
    }

    async fn report_progress(
        &mut self,
        horizon: &OldestInFlight,
        entries: &mut mpsc::Receiver<Entry>,
    ) -> Result<(), Error> {
        let now = self.clock.now();
        // The horizon is read first, so that every request before it is among those taken.
        let horizon = horizon.get().map_or(now, |due| self.clock.reading(due).min(now));
        // A full queue has made requests wait, and that wait would count as their latency.
        if entries.len() == BACKLOG {
            return Err(failed!("it could not report its requests as fast as it sent them"));
        }
        let mut requests = Vec::new();
        let mut stalled = None;
        for entry in (0..BACKLOG).map_while(|_| entries.try_recv().ok()) {
            match entry {
                Entry::Request(Finished { due, latency, failure, timed_out, status, is_late }) => {
                    let (due, latency) = (self.clock.reading(due), latency.as_micros() as u64);
                    requests.push(Sent {
                        due,
                        latency,
                        status,
                        failure: failure.map(Into::into),
                        timed_out,
                        is_late,
                    });
                }
                Entry::Stalled { since } => _ = stalled.get_or_insert(self.clock.reading(since)),
                Entry::Hindered(shortage) => return Err(failed!("it {shortage}")),
                Entry::Trouble(reason) => return Err(Error::failed(reason)),
                Entry::Heard | Entry::Counts { .. } => {}
            }
        }
        self.send(&Report::Progress { now, horizon, requests, stalled }).await
    }
}
