//! A TCP proxy's connections, and the rules that act on their bytes.
//!
//! Each direction ends on its own, so a half-close is passed on. So is a reset.
//! No connection is closed to make room, because a silent one may be a subscriber or an open transaction.

mod flow;
mod grip;
mod list;
mod queue;
mod rule;
mod shaper;
#[cfg(target_os = "linux")]
mod splice;

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll};
use std::time::Instant;

use tokio::net::TcpStream;

use self::flow::{Flow, Meter, Step};
use self::grip::Grips;
pub use self::list::ArmedTcp;
use self::list::TcpRules;
pub use self::rule::{Direction, TcpAction, TcpRule, TcpStats};
use self::shaper::Audience;
use crate::address::Endpoint;
use crate::room::Room;
use crate::{RuleError, limits, socket, timer};

/// The rules and counters of a TCP proxy. They can be set up before it starts, and outlast it.
#[derive(Debug, Default)]
pub struct TcpControl {
    rules: Arc<TcpRules>,
    /// Upstream, then downstream.
    meters: [Meter; 2],
}

/// The bytes that a TCP proxy has read and written in one direction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub received: u64,
    pub sent: u64,
}

impl TcpControl {
    /// Applies `rule` to every byte sent from now on, on open connections too. Never waits on a connection.
    pub fn arm(&self, rule: TcpRule) -> Result<ArmedTcp, RuleError> {
        self.rules.arm(rule)
    }

    /// Upstream, then downstream.
    pub fn traffic(&self) -> [Traffic; 2] {
        self.meters.each_ref().map(|meter| Traffic {
            received: meter.received.load(Ordering::Relaxed),
            sent: meter.sent.load(Ordering::Relaxed),
        })
    }
}

enum Ending {
    /// Both peers closed and everything was passed on.
    Finished,
    /// A rule closes it, while the peers may still be sending.
    Close,
    Reset,
}

pub(crate) async fn serve(mut client: TcpStream, endpoint: &Endpoint, control: &TcpControl, room: &Room) {
    let grips = Grips::new(&control.rules);
    if let Some(grip) = grips.held.iter().find(|grip| grip.action() == TcpAction::Refuse) {
        grip.touch();
        return socket::reset(client);
    }
    // The rare, large futures are boxed, so that an open connection does not carry their state.
    let Ok(mut upstream) = Box::pin(room.connect(endpoint)).await else { return socket::reset(client) };
    match carry(&mut client, &mut upstream, grips, control, room).await {
        Ending::Finished => {}
        Ending::Close => {
            tokio::join!(Box::pin(socket::linger(client)), Box::pin(socket::linger(upstream)));
        }
        Ending::Reset => {
            socket::reset(client);
            socket::reset(upstream);
        }
    }
}

async fn carry(
    client: &mut TcpStream,
    upstream: &mut TcpStream,
    grips: Grips<'_>,
    control: &TcpControl,
    room: &Room,
) -> Ending {
    let (from_client, to_client) = client.split();
    let (from_upstream, to_upstream) = upstream.split();
    let [up, down] = &control.meters;
    let flows = [Flow::new(from_client, to_upstream, up), Flow::new(from_upstream, to_client, down)];
    let life = Life::default();
    let mut connection = Connection { grips, flows, alarm: None, life: &life, room };
    let silence = socket::silence(|| {
        (!life.moved.take() && life.half_closed.get()).then_some(limits::HALF_CLOSED_SILENCE)
    });
    tokio::select! {
        biased;
        ending = poll_fn(|cx| connection.poll(cx)) => ending,
        () = silence => Ending::Reset,
    }
}

#[derive(Default)]
struct Life {
    moved: Cell<bool>,
    half_closed: Cell<bool>,
}

type Sleep = Pin<Box<dyn Future<Output = ()>>>;

struct Connection<'a> {
    grips: Grips<'a>,
    /// Upstream, then downstream.
    flows: [Flow<'a>; 2],
    alarm: Option<(Instant, Sleep)>,
    life: &'a Life,
    room: &'a Room,
}

impl Connection<'_> {
    /// Every read and write draws on tokio's budget, so a busy connection cannot keep the thread.
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Ending> {
        loop {
            let mut moved = false;
            for flow in &mut self.flows {
                moved |= flow.receive(&self.grips, self.room, cx);
            }
            // Between reading and writing, so that bytes meet every rule that was armed before they were sent.
            if self.grips.refresh(cx) {
                moved = true;
                for (flow, direction) in
                    self.flows.iter_mut().zip([Direction::Upstream, Direction::Downstream])
                {
                    if let Some(ending) = flow.shaper.adopt(&self.grips.held, direction) {
                        return Poll::Ready(ending);
                    }
                }
            }
            let in_use = self.flows.iter().any(Flow::has_carried_bytes);
            let mut wake_at = None;
            let receivers_left = [self.flows[1].has_ended, self.flows[0].has_ended];
            for (flow, receiver_left) in self.flows.iter_mut().zip(receivers_left) {
                match flow.send(Audience { in_use, is_there: !receiver_left }, cx) {
                    Step::Moved => moved = true,
                    Step::Wait(until) => wake_at = shaper::earliest(wake_at, until),
                    Step::End(ending) => return Poll::Ready(ending),
                }
            }
            if self.flows.iter().all(Flow::is_done) {
                let lost_bytes = self.flows.iter().any(|flow| flow.write_failed);
                return Poll::Ready(if lost_bytes { Ending::Reset } else { Ending::Finished });
            }
            if moved {
                self.life.moved.set(true);
                self.life.half_closed.set(self.flows.iter().any(|flow| flow.has_ended));
            } else if self.poll_alarm(wake_at, cx).is_pending() {
                return Poll::Pending;
            }
        }
    }

    fn poll_alarm(&mut self, moment: Option<Instant>, cx: &mut Context<'_>) -> Poll<()> {
        let kept = self.alarm.take().filter(|(set_for, _)| Some(*set_for) == moment);
        let Some(moment) = moment else { return Poll::Pending };
        let (_, mut sleep) = kept.unwrap_or_else(|| (moment, Box::pin(timer::sleep_until(moment))));
        let poll = sleep.as_mut().poll(cx);
        self.alarm = poll.is_pending().then_some((moment, sleep));
        poll
    }
}
