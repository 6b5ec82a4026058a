//! What a conversation acts on: the bytes for both sides, the rules, and the state of the session as a whole.

use std::sync::Arc;

use super::Dialect;
use super::failure::Wording;
use super::outbox::Outbox;
use super::statement::Statement;
use super::tls::UpstreamLeg;
use crate::call::{self, Delays, PendingChange, Write, WriteWatch};
use crate::connection::FaultWatch;
use crate::intercepted::Observer;
use crate::protocol::handler::Shared;
use crate::rule::{Call, CallAction, Obstacle};

/// What the server is given in place of a statement that is to fail. Its error message then repeats this.
pub(super) const MARKER: &str = "squall_injected_error";
/// How many writes of one transaction are watched.
const MOST_UNCOMMITTED: usize = 64;

/// One protocol's view of one session.
///
/// Each method is given the unhandled bytes of its side, which begin with a message and are never empty. It may ask
/// for more only while there are fewer than about [`crate::limits::STATEMENT_SIZE`].
pub(super) trait Conversation {
    fn on_client(&mut self, bytes: &[u8], wire: &mut Wire) -> Next;

    fn on_server(&mut self, bytes: &[u8], wire: &mut Wire) -> Next;
}

/// What becomes of the next bytes of one side. A length is above zero, and may reach beyond the bytes that have come.
#[derive(Clone, Copy)]
pub(super) enum Next {
    NeedsMore,
    Pass(usize),
    Skip(usize),
    /// Skips the first number of bytes, which have all come, and passes the second, which may be zero.
    SkipThenPass(usize, usize),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Client,
    Server,
}

/// What a conversation asks of its session.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Request {
    /// Close the connection, once the client has what it is due.
    Close,
    /// Close it a little later, unless `Close` comes first.
    CloseSoon,
    StartTls(UpstreamLeg),
}

/// What the rules do to the answer to one message.
#[derive(Default)]
pub(super) struct Treatment {
    delays: Vec<Delays>,
    change: Option<PendingChange>,
    /// The error that the client is to get.
    pub(super) failure: Option<Wording>,
    writes: Vec<Write>,
}

pub(super) type Treated = Option<Box<Treatment>>;

/// The progress through one side's bytes.
#[derive(Default)]
struct Cursor {
    /// The start of a message that needs more bytes before it can be handled.
    unhandled: Vec<u8>,
    /// How many bytes of the current message are yet to come, and whether they are dropped.
    rest: (usize, bool),
}

pub(super) struct Wire {
    dialect: Dialect,
    pub(super) shared: Arc<Shared>,
    observer: Option<Arc<dyn Observer>>,
    faults: Option<FaultWatch>,
    /// Why the proxy must not take part in TLS, if it must not.
    pub(super) tls_obstacle: Option<Obstacle>,
    /// The proxy has a certificate to show the server, which it can do only over TLS.
    pub(super) has_client_certificate: bool,
    pub(super) to_server: Vec<u8>,
    pub(super) to_client: Outbox,
    pub(super) request: Option<Request>,
    pub(super) has_client_left: bool,
    cursors: [Cursor; 2],
    /// Set once the session is passed on unread. It holds the reason, unless the session has no statements anyway.
    unread: Option<Option<Obstacle>>,
    is_armed: bool,
    watch: Option<Arc<WriteWatch>>,
    is_losing: bool,
    /// A statement is to end the session, so nothing that the client sends after it may reach the server.
    is_doomed: bool,
    /// The client's unhandled bytes wait for the server's next ones, and no more are to be read until then.
    pub(super) is_client_waiting: bool,
    uncommitted: Vec<Write>,
}

impl Treatment {
    pub(super) fn loses_answer(&self) -> bool {
        self.change.as_ref().is_some_and(|change| matches!(change.action, CallAction::LoseResponse))
    }

    /// Moves the loss of the answer into a treatment of its own, for a later message.
    pub(super) fn take_loss(&mut self) -> Treated {
        self.loses_answer().then(|| Box::new(Self { change: self.change.take(), ..Self::default() }))
    }
}

impl Wire {
    pub(super) fn new(
        dialect: Dialect,
        shared: Arc<Shared>,
        observer: Option<Arc<dyn Observer>>,
        faults: Option<FaultWatch>,
        tls_obstacle: Option<Obstacle>,
    ) -> Self {
        let (to_server, to_client, request, has_client_left, cursors) = Default::default();
        let (unread, is_armed, watch, is_losing, is_doomed, uncommitted) = Default::default();
        Self {
            dialect,
            shared,
            observer,
            faults,
            tls_obstacle,
            has_client_certificate: false,
            to_server,
            to_client,
            request,
            has_client_left,
            cursors,
            unread,
            is_armed,
            watch,
            is_losing,
            is_doomed,
            is_client_waiting: false,
            uncommitted,
        }
    }

    /// Whether the session must stop reading, and carry out `request` first.
    pub(super) fn is_paused(&self) -> bool {
        matches!(self.request, Some(Request::Close | Request::StartTls(_)))
    }

    /// Takes a piece of one side's bytes through the conversation.
    pub(super) fn feed(&mut self, conversation: &mut dyn Conversation, side: Side, piece: &[u8]) {
        if side == Side::Client {
            self.is_armed = !self.shared.control.rules.on_calls.is_empty();
            self.watch = self.shared.writes.load().clone();
        }
        let mut unhandled = std::mem::take(&mut self.cursors[side as usize].unhandled);
        if unhandled.is_empty() {
            let handled = self.handle(conversation, side, piece);
            unhandled.extend_from_slice(&piece[handled..]);
        } else {
            unhandled.extend_from_slice(piece);
            unhandled = unhandled.split_off(self.handle(conversation, side, &unhandled));
        }
        self.cursors[side as usize].unhandled = unhandled;
        if let Some(why) = self.unread {
            self.is_client_waiting = false;
            self.pass_unhandled(Side::Client);
            self.pass_unhandled(Side::Server);
            why.filter(|_| side == Side::Client).into_iter().for_each(|why| self.note_obstacle(why));
        } else if side == Side::Server && std::mem::take(&mut self.is_client_waiting) {
            self.feed(conversation, Side::Client, &[]);
        }
    }

    /// Keeps the client's unhandled bytes back, and offers them to the conversation again after the server's next ones.
    pub(super) fn wait_for_server(&mut self) -> Next {
        self.is_client_waiting = true;
        Next::NeedsMore
    }

    /// Gives the number of bytes that were dealt with.
    fn handle(&mut self, conversation: &mut dyn Conversation, side: Side, bytes: &[u8]) -> usize {
        let (mut rest, mut is_skipped) = self.cursors[side as usize].rest;
        let mut at = 0;
        while at < bytes.len() {
            if rest == 0 {
                let next = match side {
                    _ if self.is_paused() || self.unread.is_some() => break,
                    Side::Client if self.is_doomed => Next::Skip(bytes.len() - at),
                    Side::Client => conversation.on_client(&bytes[at..], self),
                    Side::Server => conversation.on_server(&bytes[at..], self),
                };
                (rest, is_skipped) = match next {
                    Next::NeedsMore => break,
                    Next::Pass(length) => (length, false),
                    Next::Skip(length) => (length, true),
                    Next::SkipThenPass(skipped, length) => {
                        at += skipped;
                        (length, false)
                    }
                };
            }
            let length = rest.min(bytes.len() - at);
            if !is_skipped {
                self.pass(side, &bytes[at..at + length]);
            }
            (at, rest) = (at + length, rest - length);
        }
        self.cursors[side as usize].rest = (rest, is_skipped);
        at
    }

    fn pass(&mut self, from: Side, bytes: &[u8]) {
        match from {
            Side::Client => self.to_server.extend_from_slice(bytes),
            Side::Server if self.is_losing => {}
            Side::Server => self.to_client.push(bytes),
        }
    }

    pub(super) fn take_unhandled(&mut self, side: Side) -> Vec<u8> {
        std::mem::take(&mut self.cursors[side as usize].unhandled)
    }

    /// Passes on the start of a message that will never be handled.
    pub(super) fn pass_unhandled(&mut self, side: Side) {
        let unhandled = self.take_unhandled(side);
        if self.request != Some(Request::Close) {
            self.pass(side, &unhandled);
        }
    }

    /// Passes the rest of the session on unread, from the current message on.
    pub(super) fn give_up(&mut self, why: Option<Obstacle>) -> Next {
        tracing::debug!(?why, "a database session is passed on unread");
        self.unread = Some(why);
        if self.is_losing {
            self.request = Some(Request::Close);
        }
        Next::NeedsMore
    }

    /// Tells the rules on statements that something has gone past them.
    pub(super) fn note_obstacle(&self, why: Obstacle) {
        let rules = self.is_armed.then(|| self.shared.control.rules.on_calls.load());
        for rule in rules.iter().flat_map(|rules| rules.iter()).filter(|rule| rule.is_on_statements()) {
            rule.record(|stats| stats.obstacle = Some(why));
        }
    }

    /// Notes that the server does speak this protocol.
    pub(super) fn recognise(&self) {
        self.shared.database.dialect.get_or_init(|| self.dialect);
    }

    /// Counts a message with statements in it, and says whether anybody needs to know what they are.
    pub(super) fn count_call(&self) -> bool {
        self.shared.count_call();
        self.is_armed || self.observer.is_some() || self.watch.is_some() || self.shared.census.get().is_some()
    }

    /// A hash of a statement's values, or zero if writes are not watched.
    pub(super) fn hash(&self, values: &[u8]) -> u64 {
        self.watch.as_ref().map_or(0, |watch| watch.hash(values))
    }

    /// Takes a statement through the rules, and adds what they do to `treated`. `values` is the hash of its parameters.
    pub(super) fn treat(&mut self, statement: &Statement, values: u64, treated: &mut Treated) {
        self.observer.iter().for_each(|observer| observer.statement(&statement.shape()));
        self.shared.census.get().inspect(|census| statement.count_in(census));
        if let Some(watch) = self.watch.clone().filter(|_| statement.doubles) {
            let content = watch.hash((&statement.text, values));
            treated.get_or_insert_default().writes.push(Write {
                watch,
                name: statement.name(),
                content,
                key: None,
            });
        }
        if self.is_armed
            && !self.is_losing
            && treated.as_ref().is_none_or(|treatment| treatment.change.is_none())
        {
            self.draw(statement, treated);
            let failure = treated.as_ref().and_then(|treatment| treatment.failure.as_ref());
            self.is_doomed |= failure.is_some_and(|failure| failure.error.ends_session());
        }
    }

    /// Asks the rules about a new session. The result has a failure if they refuse it.
    pub(super) fn treat_connect(&mut self) -> Treated {
        let mut treated = None;
        self.draw(&Statement::connect(self.dialect), &mut treated);
        treated
    }

    fn draw(&self, statement: &Statement, treated: &mut Treated) {
        let (change, delays) =
            call::decide(&self.shared.control.rules.on_calls, statement, self.faults.as_ref());
        if change.is_some() || delays.is_some() {
            let treatment = treated.get_or_insert_default();
            treatment.failure = change.as_ref().and_then(|change| match &change.action {
                CallAction::Fail(error) => Some(error.wording(statement)),
                _ => None,
            });
            treatment.change = change;
            treatment.delays.extend(delays);
        }
    }

    /// Delays or drops the server's bytes from here on. It does nothing when it is called again for the same answer.
    pub(super) fn answer_begins(&mut self, treatment: &mut Treatment) {
        let delays = std::mem::take(&mut treatment.delays);
        let loss = treatment.take_loss().and_then(|loss| loss.change);
        if self.has_client_left || self.is_losing {
            return;
        }
        if !delays.is_empty() {
            self.to_client.hold(delays);
        }
        // A blocking command may get its answer long after the fault has ended.
        if let Some(mut loss) = loss.filter(|loss| !loss.is_released()) {
            loss.record_change(|_| {});
            self.is_losing = true;
        }
    }

    pub(super) fn is_losing(&self) -> bool {
        self.is_losing
    }

    pub(super) fn is_doomed(&self) -> bool {
        self.is_doomed
    }

    /// Notes that the server has finished a call, which `is_last` if no other is pending.
    ///
    /// If answers are being dropped, the server gets a little time for the rest of a pipeline, so that its writes are
    /// known. A doomed session ends even if an earlier error kept the server from the statement that was to end it.
    pub(super) fn answer_ends(&mut self, is_last: bool) {
        if is_last && (self.is_losing || self.is_doomed) {
            self.request = Some(Request::Close);
        } else if self.is_losing {
            self.request.get_or_insert(Request::CloseSoon);
        }
    }

    /// Gives the client `error`, which is the treatment's failure in the protocol's form.
    pub(super) fn fail(&mut self, treatment: &mut Treatment, error: &[u8]) {
        self.pass(Side::Server, error);
        let Some((mut change, failure)) = treatment.change.take().zip(treatment.failure.take()) else {
            return;
        };
        change.record_change(|_| {});
        change.note_call(failure.call);
        if failure.error.ends_session() {
            self.request = Some(Request::Close);
        }
    }

    /// Notes that the server has carried out a message's writes, which count once they are committed.
    pub(super) fn wrote(&mut self, treatment: &mut Treatment) {
        self.uncommitted.append(&mut treatment.writes);
        self.uncommitted.truncate(MOST_UNCOMMITTED);
    }

    pub(super) fn end_transaction(&mut self, is_committed: bool) {
        if self.uncommitted.is_empty() {
            return;
        }
        let is_withheld = self.is_losing || self.to_client.is_holding();
        let writes = self.uncommitted.drain(..).filter(|_| is_committed);
        let withheld = writes.filter_map(|write| write.carried_out(is_withheld)).collect();
        if !self.is_losing {
            self.to_client.withhold(withheld);
        }
    }
}

/// Whether `bytes` hold `part` anywhere.
pub(super) fn contains(bytes: &[u8], part: &str) -> bool {
    bytes.windows(part.len()).any(|window| window == part.as_bytes())
}
