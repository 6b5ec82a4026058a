//! Follows a PostgreSQL session, and pairs each answer with the message that asked for it.

mod catalog;
mod message;

use std::collections::VecDeque;
use std::sync::atomic::Ordering;

use self::catalog::Catalog;
use self::message::{Framing, error_response, frame, number_at, split_text, write};
use super::statement::{Role, Statement};
use super::tls::UpstreamLeg;
use super::wire::{Conversation, MARKER, Next, Request, Treated, Wire, contains};
use crate::limits;
use crate::rule::Obstacle;

const CANCEL_REQUEST: u32 = 80_877_102;
const SSL_REQUEST: u32 = 80_877_103;
const GSS_REQUEST: u32 = 80_877_104;
const LONGEST_STARTUP: u32 = 10_000;
const TLS_HANDSHAKE: u8 = 0x16;

#[derive(Default)]
pub(super) struct Postgres {
    stage: Stage,
    is_decrypted: bool,
    catalog: Catalog,
    /// The client's messages that the server has yet to answer in full, the oldest first.
    steps: VecDeque<Step>,
    /// The transaction status of the latest ReadyForQuery, or zero during the login.
    status: u8,
    /// After an error in an extended query, the server ignores everything up to the next Sync.
    is_skipping: bool,
    /// An execution since the last Sync is to fail, so the server will not reach a later one.
    is_failing: bool,
    /// During `COPY FROM STDIN`, the server ignores each Sync.
    is_copying: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Startup,
    /// The server is about to say in one byte whether it encrypts.
    Negotiation,
    Session,
}

struct Step {
    kind: Kind,
    /// Squall sent it, so the client must not see its answer.
    is_hidden: bool,
    treated: Treated,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// A simple query. It may hold a `ROLLBACK` of Squall's, which this many statements precede.
    Query {
        before_rollback: Option<usize>,
    },
    Execute,
    /// Parse, Bind, Describe or Close.
    Preparation,
    Sync,
    CopyEnd,
}

impl Postgres {
    fn expect(&mut self, kind: Kind, treated: Treated) {
        self.steps.push_back(Step { kind, is_hidden: false, treated });
    }

    fn on_startup(&mut self, bytes: &[u8], wire: &mut Wire) -> Next {
        if bytes[0] == TLS_HANDSHAKE {
            return wire.give_up(Some(Obstacle::Encrypted));
        }
        if bytes[0] != 0 || number_at(bytes, 0).is_some_and(|length| !(8..=LONGEST_STARTUP).contains(&length))
        {
            return wire.give_up(Some(Obstacle::NotUnderstood));
        }
        let Some((length, code)) = number_at(bytes, 0).zip(number_at(bytes, 4)) else {
            return Next::NeedsMore;
        };
        match (length, code) {
            (8, SSL_REQUEST)
                if !self.is_decrypted
                    && wire.tls_obstacle.is_none()
                    && wire.shared.database.tls.is_offered.load(Ordering::Relaxed) =>
            {
                self.decrypt(UpstreamLeg::StaysPlain, wire);
                Next::Skip(8)
            }
            (8, SSL_REQUEST | GSS_REQUEST) => {
                self.stage = Stage::Negotiation;
                Next::Pass(8)
            }
            (_, CANCEL_REQUEST) => wire.give_up(None),
            (9..=LONGEST_STARTUP, _) if code >> 16 == 3 => {
                self.stage = Stage::Session;
                let Some(mut refusal) = wire.treat_connect() else { return Next::Pass(length as usize) };
                let error = refusal.failure.as_ref().map(error_response).unwrap_or_default();
                wire.fail(&mut refusal, &error);
                Next::Skip(length as usize)
            }
            _ => wire.give_up(Some(Obstacle::NotUnderstood)),
        }
    }

    /// The server's leg stays plain unless it needs a client certificate, because SCRAM binds a login to the
    /// certificate that the client has seen.
    fn decrypt(&mut self, leg: UpstreamLeg, wire: &mut Wire) {
        self.is_decrypted = true;
        wire.to_client.push(b"S");
        wire.request = Some(Request::StartTls(leg));
    }

    fn on_negotiation(&mut self, answer: u8, wire: &mut Wire) -> Next {
        self.stage = Stage::Startup;
        match (answer, wire.tls_obstacle) {
            (b'N', _) => Next::Pass(1),
            (b'S', None) if !self.is_decrypted && wire.has_client_certificate => {
                self.decrypt(UpstreamLeg::TurnsToo, wire);
                Next::Skip(1)
            }
            (b'S', None) if !self.is_decrypted => {
                wire.shared.database.tls.is_offered.store(true, Ordering::Relaxed);
                self.decrypt(UpstreamLeg::IsReplaced, wire);
                Next::Skip(1)
            }
            (b'S', Some(why)) => wire.give_up(Some(why)),
            (b'G', _) => wire.give_up(Some(Obstacle::Encrypted)),
            _ => wire.give_up(Some(Obstacle::NotUnderstood)),
        }
    }

    /// Takes a statement through the rules, and says whether it is to fail.
    fn treat(&self, statement: &mut Statement, values: u64, treated: &mut Treated, wire: &mut Wire) -> bool {
        // An aborted transaction has an error of its own for every statement.
        let is_settled = !self.steps.iter().take(8).any(|step| step.kind != Kind::Preparation);
        statement.can_fail = !(self.is_failing || (is_settled && self.status == b'E'));
        wire.treat(statement, values, treated);
        treated.as_ref().is_some_and(|treatment| treatment.failure.is_some())
    }

    /// A statement that is to fail is replaced, with all that follows it, by a cast that cannot succeed.
    fn on_query(&mut self, query: &[u8], length: usize, wire: &mut Wire) -> Next {
        let mut treated = None;
        let statements = if wire.count_call() { self.catalog.read(query) } else { Vec::new() };
        for (index, (start, mut statement)) in statements.into_iter().enumerate() {
            if self.treat(&mut statement, 0, &mut treated, wire) {
                let before_rollback = (statement.role == Role::Commit).then_some(index);
                let rollback = if before_rollback.is_some() { "ROLLBACK; " } else { "" };
                write(
                    &mut wire.to_server,
                    b'Q',
                    &[&query[..start], format!("{rollback}SELECT '{MARKER}'::int\0").as_bytes()],
                );
                self.expect(Kind::Query { before_rollback }, treated);
                return Next::Skip(length);
            }
        }
        self.catalog.follow(query);
        self.expect(Kind::Query { before_rollback: None }, treated);
        Next::Pass(length)
    }

    /// A statement that is to fail is replaced by the execution of a portal that does not exist.
    fn on_execute(&mut self, portal: &[u8], length: usize, wire: &mut Wire) -> Next {
        let portal = self.catalog.portal(portal);
        let unbegun = portal.and_then(|portal| {
            (!std::mem::replace(&mut portal.has_begun, true)).then(|| (portal.text.clone(), portal.values))
        });
        let mut treated = None;
        match unbegun {
            Some((Some(text), values)) => {
                let statement = wire.count_call().then(|| self.catalog.read(&text).pop()).flatten();
                if let Some((_, mut statement)) = statement
                    && self.treat(&mut statement, values, &mut treated, wire)
                {
                    self.fail_execute(statement.role == Role::Commit, treated, wire);
                    return Next::Skip(length);
                }
                self.catalog.follow(&text);
            }
            Some((None, _)) => wire.note_obstacle(Obstacle::TooMany),
            None => {}
        }
        self.expect(Kind::Execute, treated);
        Next::Pass(length)
    }

    fn fail_execute(&mut self, rolls_back: bool, treated: Treated, wire: &mut Wire) {
        self.is_failing = true;
        let name = format!("{MARKER}\0");
        let (name, out) = (name.as_bytes(), &mut wire.to_server);
        if rolls_back {
            write(out, b'P', &[name, b"ROLLBACK\0", &[0; 2]]);
            write(out, b'B', &[name, name, &[0; 6]]);
            write(out, b'E', &[name, &[0; 4]]);
            write(out, b'C', &[b"S", name]);
            write(out, b'C', &[b"P", name]);
            let kinds =
                [Kind::Preparation, Kind::Preparation, Kind::Execute, Kind::Preparation, Kind::Preparation];
            self.steps.extend(kinds.map(|kind| Step { kind, is_hidden: true, treated: None }));
        }
        write(out, b'E', &[name, &[0; 4]]);
        self.expect(Kind::Execute, treated);
        if wire.is_doomed() {
            write(&mut wire.to_server, b'S', &[]);
            self.expect(Kind::Sync, None);
        }
    }

    /// Forgets each Sync that the server is about to ignore.
    fn begin_copy(&mut self) {
        let end = self.steps.iter().position(|step| step.kind == Kind::CopyEnd);
        self.is_copying = end.is_none();
        let mut places = 0..;
        self.steps.retain(|step| places.next() >= Some(end.unwrap_or(usize::MAX)) || step.kind != Kind::Sync);
    }

    fn on_ready(&mut self, status: u8, wire: &mut Wire) {
        self.status = status;
        if status == b'I' {
            wire.end_transaction(true);
        }
        while self.steps.pop_front().is_some_and(|step| !matches!(step.kind, Kind::Query { .. } | Kind::Sync))
        {
        }
        if status == b'I' && self.steps.is_empty() {
            self.catalog.close_portals();
        }
        wire.answer_ends(self.steps.is_empty());
    }

    fn on_error(&mut self, body: &[u8], length: usize, wire: &mut Wire) -> Next {
        self.is_copying = false;
        // Only a savepoint lets earlier writes outlive an error, and those go unwatched.
        wire.end_transaction(false);
        let Some(step) = self.steps.front_mut() else {
            if self.is_decrypted && (contains(body, "no encryption") || contains(body, "SSL off")) {
                let _ = wire.shared.database.tls.obstacle.set(Obstacle::ServerNeedsTls);
            }
            return Next::Pass(length);
        };
        let mut next = Next::Pass(length);
        if let Some(treatment) = &mut step.treated
            && let Some(error) =
                treatment.failure.as_ref().filter(|_| contains(body, MARKER)).map(error_response)
        {
            wire.fail(treatment, &error);
            next = Next::Skip(length);
        }
        if matches!(step.kind, Kind::Execute | Kind::Preparation) {
            while self.steps.pop_front_if(|step| step.kind != Kind::Sync).is_some() {}
            self.is_skipping = self.steps.is_empty();
            self.await_sync(wire);
        }
        next
    }

    /// Work outside a transaction is committed only at a Sync, which a client may send only once it has its answer.
    fn await_sync(&self, wire: &mut Wire) {
        if wire.is_losing() && wire.request.is_none() && self.steps.is_empty() {
            wire.request = Some(Request::CloseSoon);
        }
    }

    /// Handles any other answer to the oldest step, and says whether the client may see it.
    fn on_answer(&mut self, tag: u8, body: &[u8], wire: &mut Wire) -> bool {
        let Some(step) = self.steps.front_mut() else { return true };
        let mut is_shown = !step.is_hidden;
        if let Kind::Query { before_rollback: before_rollback @ Some(_) } = &mut step.kind {
            is_shown = !(*before_rollback == Some(0) && matches!(tag, b'C' | b'N'));
            *before_rollback = if tag == b'C' {
                before_rollback.and_then(|left| left.checked_sub(1))
            } else {
                *before_rollback
            };
        }
        if tag == b'C' {
            match (split_text(body).0, &mut step.treated) {
                (ended @ (b"COMMIT" | b"ROLLBACK"), _) => wire.end_transaction(ended == b"COMMIT"),
                (done, Some(treatment)) if !done.ends_with(b" 0") => wire.wrote(treatment),
                _ => {}
            }
        }
        if matches!(
            (step.kind, tag),
            (Kind::Execute, b'C' | b'I' | b's') | (Kind::Preparation, b'1' | b'2' | b'3' | b'T' | b'n')
        ) {
            self.steps.pop_front();
            self.await_sync(wire);
        }
        is_shown
    }
}

impl Conversation for Postgres {
    fn on_client(&mut self, bytes: &[u8], wire: &mut Wire) -> Next {
        let (tag, length, body) = match (self.stage, frame(bytes, b"QPBEC")) {
            (Stage::Startup, _) => return self.on_startup(bytes, wire),
            (Stage::Negotiation, _) | (_, Framing::Invalid) => {
                return wire.give_up(Some(Obstacle::NotUnderstood));
            }
            _ if self.steps.len() >= limits::PENDING_MESSAGES => {
                return wire.give_up(Some(Obstacle::TooMany));
            }
            (_, Framing::Incomplete) => return Next::NeedsMore,
            (_, Framing::Message { tag, length, body }) => (tag, length, body),
        };
        let (first, rest) = split_text(body);
        match tag {
            b'S' if self.is_copying => {}
            b'S' => {
                (self.is_skipping, self.is_failing) = (false, false);
                self.expect(Kind::Sync, None);
            }
            _ if self.is_skipping => {}
            b'Q' => return self.on_query(first, length, wire),
            b'E' => return self.on_execute(first, length, wire),
            b'F' => self.expect(Kind::Query { before_rollback: None }, None),
            b'c' | b'f' if !std::mem::take(&mut self.is_copying) => self.expect(Kind::CopyEnd, None),
            b'P' | b'B' | b'D' | b'C' => {
                let (second, values) = split_text(rest);
                match (tag, first) {
                    (b'P', _) => self.catalog.prepare(first, second),
                    (b'B', _) => self.catalog.bind(first, second, wire.hash(values)),
                    (b'C', [sort, name @ ..]) => self.catalog.close(*sort == b'S', name),
                    _ => {}
                }
                self.expect(Kind::Preparation, None);
            }
            _ => {}
        }
        Next::Pass(length)
    }

    fn on_server(&mut self, bytes: &[u8], wire: &mut Wire) -> Next {
        let (tag, length, body) = match (self.stage, frame(bytes, b"CEZ")) {
            (Stage::Negotiation, _) => return self.on_negotiation(bytes[0], wire),
            (Stage::Startup, _) | (_, Framing::Invalid) => {
                return wire.give_up(Some(Obstacle::NotUnderstood));
            }
            (_, Framing::Incomplete) => return Next::NeedsMore,
            (_, Framing::Message { tag, length, body }) => (tag, length, body),
        };
        while self.steps.pop_front_if(|step| step.kind == Kind::CopyEnd).is_some() {}
        // Notices, notifications and changes of settings may come at any time. A request for data is no answer yet.
        if !matches!(tag, b'N' | b'A' | b'S' | b'G')
            && let Some(Step { treated: Some(treatment), .. }) = self.steps.front_mut()
        {
            wire.answer_begins(treatment);
        }
        match tag {
            b'A' | b'S' | b'D' => {}
            b'G' => self.begin_copy(),
            // What follows is a stream of replication, with no statements in it.
            b'W' => return wire.give_up(None),
            // The one that ends the login answers no step.
            b'Z' if self.status == 0 => {
                self.status = b'I';
                wire.recognise();
            }
            b'Z' => self.on_ready(body.first().copied().unwrap_or(b'I'), wire),
            b'E' => return self.on_error(body, length, wire),
            _ if self.status == 0 || self.on_answer(tag, body, wire) => {}
            _ => return Next::Skip(length),
        }
        Next::Pass(length)
    }
}
