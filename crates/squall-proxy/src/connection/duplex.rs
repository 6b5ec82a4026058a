//! Both directions of a connection, with the rules and the timer that they share.

use std::ops::ControlFlow;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Instant;

use super::applied::AppliedRules;
use super::flow::{Flow, Sink, Step};
use super::shaper::{Peers, Teardown, earliest};
use crate::rule::Direction;
use crate::timer;

type Sleep = Pin<Box<dyn Future<Output = ()>>>;

pub(super) struct Duplex {
    pub(super) rules: AppliedRules,
    /// The bytes from the client.
    pub(super) up: Flow,
    /// The bytes for the client.
    pub(super) down: Flow,
    alarm: Option<(Instant, Sleep)>,
}

impl Duplex {
    pub(super) fn new(rules: AppliedRules) -> Self {
        Self { rules, up: Flow::default(), down: Flow::default(), alarm: None }
    }

    /// Gives each flow the rules that are in force, and says whether those may have changed.
    pub(super) fn refresh(&mut self, cx: &mut Context<'_>) -> ControlFlow<Teardown, bool> {
        if !self.rules.refresh(cx) {
            return ControlFlow::Continue(false);
        }
        let up = self.up.shaper.adopt(&self.rules.chosen, Direction::Upstream);
        let down = self.down.shaper.adopt(&self.rules.chosen, Direction::Downstream);
        up.or(down).map_or(ControlFlow::Continue(true), ControlFlow::Break)
    }

    /// Writes once in each direction. It is to be called after each round of reads, and again while it gives
    /// `Continue`. `has_read` says whether those reads gave anything.
    pub(super) fn poll_send(
        &mut self,
        has_read: bool,
        to_server: &mut dyn Sink,
        to_client: &mut dyn Sink,
        cx: &mut Context<'_>,
    ) -> Poll<ControlFlow<Teardown>> {
        // Between reading and writing, so that bytes meet every rule that was armed before they were sent.
        let mut moved = match self.refresh(cx) {
            ControlFlow::Continue(has_changed) => has_read || has_changed,
            ControlFlow::Break(teardown) => return Poll::Ready(ControlFlow::Break(teardown)),
        };
        let in_use = self.up.last_read > 0 || self.down.last_read > 0;
        let server =
            Peers { in_use, has_receiver: !self.down.has_ended, gets_close: to_server.passes_close_on() };
        let client = Peers { in_use, has_receiver: !self.up.has_ended, gets_close: true };
        let mut wake_at = None;
        let directions: [(_, &mut dyn Sink, _); 2] =
            [(&mut self.up, to_server, server), (&mut self.down, to_client, client)];
        for (flow, sink, peers) in directions {
            match flow.send(sink, peers, cx) {
                Step::Moved => moved = true,
                Step::Wait(until) => wake_at = earliest(wake_at, until),
                Step::End(teardown) => return Poll::Ready(ControlFlow::Break(teardown)),
            }
        }
        if moved { Poll::Ready(()) } else { self.poll_alarm(wake_at, cx) }.map(ControlFlow::Continue)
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
