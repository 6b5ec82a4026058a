//! Follows a session of MySQL or MariaDB, and pairs each answer with its command.

mod answer;
mod packet;

use std::collections::VecDeque;
use std::rc::Rc;

use self::answer::{Awaited, IN_TRANSACTION, Progress};
use self::packet::{Binding, LARGEST, Packet, error_packet, number, write, write_header};
use super::prepared::Prepared;
use super::statement::Role;
use super::tls::UpstreamLeg;
use super::wire::{Conversation, Next, Request, Treated, Wire, contains};
use super::{DatabaseError, Dialect, sql};
use crate::limits;
use crate::rule::Obstacle;

// The capabilities that change the framing.
const COMPRESSION: u32 = 0x20 | 1 << 26;
const PROTOCOL_41: u32 = 0x200;
const SSL: u32 = 0x800;
const MULTI_STATEMENTS: u32 = 1 << 16;
const DEPRECATE_EOF: u32 = 1 << 24;
const OPTIONAL_METADATA: u32 = 1 << 25;
const QUERY_ATTRIBUTES: u32 = 1 << 27;

// Commands.
const QUIT: u8 = 0x01;
const QUERY: u8 = 0x03;
const FIELD_LIST: u8 = 0x04;
const PROCESS_INFO: u8 = 0x0a;
const CHANGE_USER: u8 = 0x11;
const BINLOG_DUMPS: [u8; 2] = [0x12, 0x1e];
const PREPARE: u8 = 0x16;
const EXECUTE: u8 = 0x17;
const SEND_LONG_DATA: u8 = 0x18;
const CLOSE: u8 = 0x19;
const RESET: u8 = 0x1a;
const FETCH: u8 = 0x1c;
const BULK_EXECUTE: u8 = 0xfa;

/// MariaDB's id for the statement that was prepared last.
const LATEST: u32 = u32::MAX;
const SYNTAX_ERROR: u32 = 1064;
const DEADLOCK: u32 = 1213;
/// The start of an OK packet that counts no affected row.
const NO_ROW_CHANGED: &[u8] = &[0, 0];
/// Enough of an answer's packet to reach its status flags.
const ANSWER_HEAD: usize = 32;

#[derive(Default)]
pub(super) struct Mysql {
    stage: Stage,
    is_mariadb: bool,
    is_decrypted: bool,
    capabilities: u32,
    statements: Prepared<u32, Statement>,
    /// The commands that the server has yet to answer in full, the oldest first.
    pending: VecDeque<Command>,
    /// Whether the latest packet of the client and of the server goes on in the next.
    is_continued: [bool; 2],
    /// The client is sending a file, up to an empty packet.
    is_uploading: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Greeting,
    Handshake,
    Session,
}

struct Statement {
    text: Rc<[u8]>,
    parameters: usize,
    /// The types of its parameters, if they came with an execution that the server never got.
    unsent_types: Option<Vec<u8>>,
}

struct Command {
    awaited: Awaited,
    /// Squall sent it, so the client must not see its answer.
    is_hidden: bool,
    rolls_back: bool,
    /// Squall is to roll back once its error has come. An earlier statement of the query may fail first.
    awaits_rollback: bool,
    /// One of its results so far has counted an affected row.
    has_changed_rows: bool,
    /// The text of the statement that it prepares.
    prepares: Option<Rc<[u8]>>,
    treated: Treated,
}

impl Command {
    fn new(awaited: Awaited) -> Self {
        Self {
            awaited,
            is_hidden: false,
            rolls_back: false,
            awaits_rollback: false,
            has_changed_rows: false,
            prepares: None,
            treated: None,
        }
    }
}

impl Mysql {
    fn has(&self, capability: u32) -> bool {
        self.capabilities & capability != 0
    }

    fn on_greeting(&mut self, bytes: &[u8], wire: &mut Wire) -> Next {
        if bytes.get(2..4).is_some_and(|head| head != [0, 0]) {
            return wire.give_up(Some(Obstacle::NotUnderstood));
        }
        let Some(packet) = Packet::read(bytes, usize::MAX) else { return Next::NeedsMore };
        let version_end =
            packet.payload.iter().position(|byte| *byte == 0).filter(|_| packet.payload[0] == 10);
        let halves = version_end
            .and_then(|end| number::<2>(packet.payload, end + 14).zip(number::<2>(packet.payload, end + 19)));
        // A server that turns its client away sends an error in place of a greeting.
        let Some((low, high)) = halves else { return wire.give_up(Some(Obstacle::NotUnderstood)) };
        (self.stage, self.capabilities) = (Stage::Handshake, high << 16 | low);
        self.is_mariadb = contains(packet.payload, "MariaDB");
        wire.recognise();
        Next::Pass(packet.length())
    }

    fn on_handshake(&mut self, packet: &Packet<'_>, wire: &mut Wire) -> Next {
        self.capabilities &= number::<4>(packet.payload, 0).unwrap_or_default();
        if self.has(SSL) && !self.is_decrypted {
            if wire.tls_obstacle.is_some() {
                return wire.give_up(wire.tls_obstacle);
            }
            self.is_decrypted = true;
            wire.request = Some(Request::StartTls(UpstreamLeg::TurnsToo));
        } else if self.has(COMPRESSION) {
            return wire.give_up(Some(Obstacle::Compressed));
        } else if !self.has(PROTOCOL_41) || self.has(OPTIONAL_METADATA) {
            return wire.give_up(Some(Obstacle::NotUnderstood));
        } else {
            // A refusal comes after the login, since a server blocks a host whose handshakes keep breaking off.
            self.stage = Stage::Session;
            self.pending.push_back(Command { treated: wire.treat_connect(), ..Command::new(Awaited::Login) });
        }
        Next::Pass(packet.length())
    }

    fn on_command(&mut self, packet: &Packet<'_>, wire: &mut Wire) -> Next {
        let Some((&code, rest)) = packet.payload.split_first() else {
            return wire.give_up(Some(Obstacle::NotUnderstood));
        };
        let id = number::<4>(rest, 0).unwrap_or_default();
        let command = match code {
            QUERY => return self.on_query(packet, wire),
            EXECUTE | BULK_EXECUTE => return self.on_execute(packet, id, wire),
            _ if BINLOG_DUMPS.contains(&code) => return wire.give_up(None),
            QUIT | SEND_LONG_DATA => None,
            CLOSE => {
                self.statements.remove(&id);
                None
            }
            PREPARE => {
                let text: Rc<[u8]> = rest.into();
                self.remember(LATEST, text.clone(), 0);
                Some(Command { prepares: Some(text), ..Command::new(Awaited::Preparation) })
            }
            CHANGE_USER => Some(Command::new(Awaited::Login)),
            FIELD_LIST | FETCH => Some(Command::new(Awaited::Ends(1))),
            PROCESS_INFO => Some(Command::new(Awaited::Result)),
            _ => Some(Command::new(Awaited::Packets(1))),
        };
        self.pending.extend(command);
        Next::Pass(packet.length())
    }

    fn remember(&mut self, id: u32, text: Rc<[u8]>, parameters: usize) {
        let size = text.len() + 2 * parameters;
        self.statements.insert(id, Statement { text, parameters, unsent_types: None }, size);
    }

    fn on_query(&mut self, packet: &Packet<'_>, wire: &mut Wire) -> Next {
        let mut command = Command::new(Awaited::Result);
        match (&packet.payload[1..], self.has(QUERY_ATTRIBUTES)) {
            _ if !wire.count_call() => {}
            ([0, 1, query @ ..], true) | (query, false) => {
                if let Some(start) = self.treat(query, 0, packet, &mut command, wire) {
                    self.fail(&query[..start], command, wire);
                    return Next::Skip(packet.length());
                }
            }
            _ => wire.note_obstacle(Obstacle::NotUnderstood),
        }
        self.pending.push_back(command);
        Next::Pass(packet.length())
    }

    fn on_execute(&mut self, packet: &Packet<'_>, id: u32, wire: &mut Wire) -> Next {
        let mut command = Command::new(Awaited::Result);
        let is_wanted = wire.count_call();
        let Some((text, parameters)) =
            self.statements.get(&id).map(|known| (known.text.clone(), known.parameters))
        else {
            wire.note_obstacle(Obstacle::TooMany);
            self.pending.push_back(command);
            return Next::Pass(packet.length());
        };
        let payload = packet.payload;
        let binding =
            Binding::read(payload, parameters, self.has(QUERY_ATTRIBUTES)).filter(|_| payload[0] == EXECUTE);
        let values_at =
            binding.as_ref().map_or(5, |binding| binding.flag_at + 1 + binding.types.map_or(0, <[u8]>::len));
        let values = wire.hash(payload.get(values_at..).unwrap_or_default());
        let fails = is_wanted && self.treat(&text, values, packet, &mut command, wire).is_some();
        let mut unsent = self.statements.get(&id).and_then(|known| known.unsent_types.take());
        if fails {
            // A client sends the types only once, so they must go with its next execution.
            unsent = binding.and_then(|binding| binding.types.map(Vec::from)).or(unsent);
            self.statements.get(&id).into_iter().for_each(|known| known.unsent_types = unsent.take());
            self.send_hidden(&[&[RESET], &id.to_le_bytes()], wire);
            self.fail(b"", command, wire);
            return Next::Skip(packet.length());
        }
        self.pending.push_back(command);
        match (binding, unsent) {
            (Some(Binding { flag_at, types: None }), Some(types)) if packet.size + types.len() < LARGEST => {
                write_header(&mut wire.to_server, packet.size + types.len(), 0);
                wire.to_server.extend([&payload[..flag_at], &[1], &types].concat());
                Next::SkipThenPass(4 + flag_at + 1, packet.size - flag_at - 1)
            }
            _ => Next::Pass(packet.length()),
        }
    }

    /// Takes each statement through the rules, and gives the offset of one that is to fail.
    fn treat(
        &self,
        text: &[u8],
        values: u64,
        packet: &Packet<'_>,
        command: &mut Command,
        wire: &mut Wire,
    ) -> Option<usize> {
        for (start, mut statement) in sql::statements(text, Dialect::Mysql, self.has(MULTI_STATEMENTS)) {
            statement.can_fail = packet.size < LARGEST;
            wire.treat(&statement, values, &mut command.treated);
            if let Some(failure) = command.treated.as_mut().and_then(|treatment| treatment.failure.as_mut()) {
                command.rolls_back =
                    statement.role == Role::Commit || failure.error == DatabaseError::Deadlock;
                if self.is_mariadb {
                    failure.for_mariadb();
                }
                return Some(start);
            }
            command.rolls_back |= statement.role == Role::Rollback;
        }
        None
    }

    /// Has the server raise the command's error after `earlier` statements, and end the transaction if that error does.
    fn fail(&mut self, earlier: &[u8], mut command: Command, wire: &mut Wire) {
        let query = self.query_head();
        command.awaits_rollback = command.rolls_back && !earlier.trim_ascii().is_empty();
        let rolls_back_now = command.rolls_back && !command.awaits_rollback;
        if let Some(failure) = command.treated.as_ref().and_then(|treatment| treatment.failure.as_ref()) {
            let (state, code, message) =
                (failure.state, &failure.code, failure.message.replace(['\'', '\\'], ""));
            let signal = format!(
                "SIGNAL SQLSTATE '{state}' SET MYSQL_ERRNO = {code}, MESSAGE_TEXT = '{message:.128}'"
            );
            write(&mut wire.to_server, 0, &[query, earlier, signal.as_bytes()]);
        }
        self.pending.push_back(command);
        if rolls_back_now {
            self.send_hidden(&[query, b"ROLLBACK"], wire);
        }
    }

    /// What comes before the text of a query.
    fn query_head(&self) -> &'static [u8] {
        if self.has(QUERY_ATTRIBUTES) { &[QUERY, 0, 1] } else { &[QUERY] }
    }

    fn send_hidden(&mut self, command: &[&[u8]], wire: &mut Wire) {
        write(&mut wire.to_server, 0, command);
        self.pending.push_back(Command { is_hidden: true, ..Command::new(Awaited::Packets(1)) });
    }

    fn on_answer(&mut self, packet: &Packet<'_>, wire: &mut Wire) -> Next {
        let omits_eof = self.has(DEPRECATE_EOF);
        let Some(command) = self.pending.front_mut() else { return Next::Pass(packet.length()) };
        let mut is_shown = !command.is_hidden;
        let mut must_roll_back = false;
        let is_login = command.awaited == Awaited::Login;
        command.has_changed_rows |=
            command.awaited == Awaited::Result && matches!(packet.payload, [0, 1..=u8::MAX, ..]);
        let progress = command.awaited.advance(packet, omits_eof);
        if let Some(treatment) = command.treated.as_mut().filter(|_| progress != Progress::Upload) {
            wire.answer_begins(treatment);
            let failure = treatment.failure.as_ref().filter(|failure| match progress {
                Progress::Failed(code) => {
                    !is_login && (code == SYNTAX_ERROR || failure.code.parse() == Ok(code))
                }
                Progress::Done(_) => is_login,
                _ => false,
            });
            if let Some(error) = failure.map(|failure| error_packet(failure, packet.sequence)) {
                wire.fail(treatment, &error);
                (is_shown, must_roll_back) = (false, command.awaits_rollback);
            } else if matches!(progress, Progress::Done(_))
                && (command.has_changed_rows || !packet.payload.starts_with(NO_ROW_CHANGED))
            {
                wire.wrote(treatment);
            }
        }
        match progress {
            // A client whose answers are being dropped would never hear that it is to send a file.
            Progress::Upload if wire.is_losing() => wire.answer_ends(true),
            Progress::Upload => self.is_uploading = true,
            Progress::Done(_) | Progress::Failed(_) if command.rolls_back => wire.end_transaction(false),
            Progress::Failed(DEADLOCK) => wire.end_transaction(false),
            Progress::Done(Some(status)) if status & IN_TRANSACTION == 0 => wire.end_transaction(true),
            Progress::Prepared { id, parameters, .. } => {
                command.prepares.take().into_iter().for_each(|text| self.remember(id, text, parameters));
            }
            _ => {}
        }
        if matches!(
            progress,
            Progress::Done(_) | Progress::Failed(_) | Progress::Prepared { is_done: true, .. }
        ) {
            self.pending.pop_front();
            wire.answer_ends(self.pending.is_empty());
        }
        if must_roll_back {
            self.send_hidden(&[self.query_head(), b"ROLLBACK"], wire);
        }
        if is_shown { Next::Pass(packet.length()) } else { Next::Skip(packet.length()) }
    }
}

impl Conversation for Mysql {
    fn on_client(&mut self, bytes: &[u8], wire: &mut Wire) -> Next {
        if self.stage == Stage::Greeting {
            return wire.give_up(Some(Obstacle::NotUnderstood));
        }
        if self.pending.len() >= limits::PENDING_MESSAGES {
            return wire.give_up(Some(Obstacle::TooMany));
        }
        let is_data = self.is_continued[0] || self.is_uploading;
        // A COMMIT must not overtake the ROLLBACK that Squall is about to send.
        if !is_data && self.pending.back().is_some_and(|command| command.awaits_rollback) {
            return wire.wait_for_server();
        }
        let Some(packet) = Packet::read(bytes, if is_data { 0 } else { usize::MAX }) else {
            return Next::NeedsMore;
        };
        self.is_uploading &= self.is_continued[0] || packet.size > 0;
        self.is_continued[0] = packet.size == LARGEST;
        match self.stage {
            Stage::Handshake => self.on_handshake(&packet, wire),
            // Only a command begins a new sequence.
            _ if is_data || packet.sequence != 0 => Next::Pass(packet.length()),
            _ => self.on_command(&packet, wire),
        }
    }

    fn on_server(&mut self, bytes: &[u8], wire: &mut Wire) -> Next {
        if self.stage == Stage::Greeting {
            return self.on_greeting(bytes, wire);
        }
        let Some(packet) = Packet::read(bytes, ANSWER_HEAD) else { return Next::NeedsMore };
        if std::mem::replace(&mut self.is_continued[1], packet.size == LARGEST) {
            return Next::Pass(packet.length());
        }
        self.on_answer(&packet, wire)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::super::wire::Side;
    use super::*;
    use crate::call::WatchedWrites;
    use crate::protocol::handler::Shared;

    #[test]
    fn a_write_among_several_statements_counts_if_any_of_them_changed_a_row() {
        for rows in [0, 1] {
            let shared = Shared::new(Arc::default(), 0);
            let watched = WatchedWrites::start(shared.clone(), |name| format!("{name:?}"));
            let mut wire = Wire::new(Dialect::Mysql, shared, None, None, None);
            let mut session =
                Mysql { stage: Stage::Session, capabilities: MULTI_STATEMENTS, ..Mysql::default() };
            let (mut query, mut answer) = (Vec::new(), Vec::new());
            write(&mut query, 0, &[&[QUERY], b"begin; insert into t select * from u; commit"]);
            // The status 9 says that a transaction is open and that more results follow.
            for (sequence, affected, status) in [(1, 0, 9), (2, rows, 9), (3, 0, 0)] {
                write(&mut answer, sequence, &[&[0, affected, 0, status, 0, 0, 0]]);
            }
            wire.feed(&mut session, Side::Client, &query);
            wire.feed(&mut session, Side::Server, &answer);
            let carried_out: u64 = watched.counts().values().map(|count| count.carried_out).sum();
            assert_eq!(carried_out, u64::from(rows));
        }
    }
}
