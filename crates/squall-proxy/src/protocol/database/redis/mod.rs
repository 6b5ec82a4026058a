//! Follows a Redis session, and pairs each reply with its command by counting both.

mod commands;
mod resp;

use std::collections::VecDeque;

use self::resp::{CommandHead, Unread, Value};
use super::DatabaseError;
use super::failure::Wording;
use super::statement::Role;
use super::wire::{Conversation, MARKER, Next, Treated, Treatment, Wire, contains};
use crate::limits;
use crate::rule::Obstacle;

const TLS_HANDSHAKE: u8 = 0x16;
/// The length of `sunsubscribe` as a bulk string, which is the longest word that begins a message of pub/sub.
const LONGEST_TOPIC: usize = 19;

#[derive(Default)]
pub(super) struct Redis {
    /// How many commands have been sent, and how many of them answered.
    sent: u64,
    answered: u64,
    /// The unanswered commands that need more than counting, the oldest first.
    marked: VecDeque<Marked>,
    /// The values that are left of the client's current command and of the server's current reply.
    rest: [Rest; 2],
    is_in_multi: bool,
    /// The loss of an answer that was drawn for `MULTI` or a queued command, and waits for `EXEC` to do the work.
    deferred_loss: Treated,
    has_subscribed: bool,
}

#[derive(Clone, Copy, Default)]
struct Rest {
    values: u64,
    is_skipped: bool,
}

struct Marked {
    /// Its place among the commands.
    number: u64,
    sort: Sort,
    treated: Treated,
}

#[derive(Clone, Copy, PartialEq)]
enum Sort {
    Plain,
    /// Its replies look like the messages of pub/sub.
    Subscription,
    Queued,
    Exec,
    Discard,
    /// A script that was sent in its read-only form, so that it fails only if it writes.
    ReadOnlyScript,
}

fn ends_with_word(name: &[u8], ending: &str) -> bool {
    let start = name.len().checked_sub(ending.len());
    start.is_some_and(|start| start <= 3 && name[start..].eq_ignore_ascii_case(ending.as_bytes()))
}

fn stop(why: Unread, wire: &mut Wire) -> Next {
    match why {
        Unread::Incomplete => Next::NeedsMore,
        Unread::Invalid => wire.give_up(Some(Obstacle::NotUnderstood)),
    }
}

fn error_reply(Wording { error, code, message, .. }: &Wording, sort: Sort) -> String {
    match (error, sort) {
        (DatabaseError::Shutdown, _) => String::new(),
        (_, Sort::Exec) => format!("-EXECABORT Transaction discarded because of: {code} {message}\r\n"),
        _ => format!("-{code} {message}\r\n"),
    }
}

impl Rest {
    /// Begins a message with `length` bytes, after which come `values` more values.
    fn begin(&mut self, length: usize, values: u64, is_skipped: bool) -> Next {
        *self = Self { values, is_skipped };
        if is_skipped { Next::Skip(length) } else { Next::Pass(length) }
    }

    fn go_on(&mut self, bytes: &[u8], wire: &mut Wire) -> Next {
        match Value::read(bytes) {
            Ok(value) => {
                self.begin(value.length, (self.values - 1).saturating_add(value.inside), self.is_skipped)
            }
            Err(why) => stop(why, wire),
        }
    }
}

impl Redis {
    fn on_command(&mut self, head: &CommandHead<'_>, wire: &mut Wire) -> Next {
        let is = |name: &str| head.name.eq_ignore_ascii_case(name.as_bytes());
        if is("MONITOR") || is("PSYNC") || is("SYNC") {
            return wire.give_up(None);
        }
        // After `CLIENT REPLY`, replies can no longer be counted.
        if is("CLIENT") && head.words().get(1).is_some_and(|word| word.eq_ignore_ascii_case(b"REPLY")) {
            return wire.give_up(Some(Obstacle::NotUnderstood));
        }
        let mut sort = match self.is_in_multi {
            true if is("EXEC") => Sort::Exec,
            true if is("DISCARD") || is("RESET") => Sort::Discard,
            true => Sort::Queued,
            false if ends_with_word(head.name, "SUBSCRIBE") => Sort::Subscription,
            false => Sort::Plain,
        };
        let mut treated =
            if matches!(sort, Sort::Exec | Sort::Discard) { self.deferred_loss.take() } else { None };
        treated.take_if(|_| sort == Sort::Discard);
        let mut next = None;
        if wire.count_call() {
            next = self.treat(head, &mut sort, &mut treated, wire);
        }
        if next.is_none() || sort == Sort::Exec {
            self.is_in_multi = sort == Sort::Queued || is("MULTI");
            self.has_subscribed |= sort == Sort::Subscription;
        }
        if treated.is_some() || !matches!(sort, Sort::Plain | Sort::Queued) {
            self.marked.push_back(Marked { number: self.sent, sort, treated });
        }
        self.sent += 1;
        next.unwrap_or_else(|| self.rest[0].begin(head.length, head.unread, false))
    }

    /// Takes a command through the rules. If it is to fail, this sends its substitute, and says how to go on.
    ///
    /// The substitute is an unknown command, which spoils a transaction just as a refused one does.
    fn treat(
        &mut self,
        head: &CommandHead<'_>,
        sort: &mut Sort,
        treated: &mut Treated,
        wire: &mut Wire,
    ) -> Option<Next> {
        let mut statement = commands::describe(&head.words());
        statement.can_fail = statement.role != Role::Commit || *sort == Sort::Exec;
        statement.takes_memory |= *sort == Sort::Queued;
        wire.treat(&statement, wire.hash(&head.length.to_le_bytes()), treated);
        let treatment = treated.as_mut()?;
        if (*sort == Sort::Queued || statement.verb == "MULTI") && treatment.loses_answer() {
            self.deferred_loss = treatment.take_loss();
        }
        let fails_writes =
            matches!(treatment.failure.as_ref()?.error, DatabaseError::ReadOnly | DatabaseError::OutOfMemory);
        if fails_writes && *sort == Sort::Plain && commands::is_script(&statement) && head.name_end > 0 {
            *sort = Sort::ReadOnlyScript;
            let count = head.bytes.split_inclusive(|byte| *byte == b'\n').next().unwrap_or_default();
            wire.to_server.extend(
                [count, format!("${}\r\n{}_RO\r\n", statement.verb.len() + 3, statement.verb).as_bytes()]
                    .concat(),
            );
            self.rest[0] = Rest { values: head.unread, is_skipped: false };
            return Some(Next::SkipThenPass(head.name_end, head.length - head.name_end));
        }
        let substitute = if *sort == Sort::Exec { "DISCARD" } else { MARKER };
        wire.to_server.extend(format!("*1\r\n${}\r\n{substitute}\r\n", substitute.len()).bytes());
        Some(self.rest[0].begin(head.length, head.unread, true))
    }

    /// Whether the value answers the oldest command, and is not a message that the server sends unasked.
    fn is_reply(&self, value: &Value<'_>, bytes: &[u8]) -> Result<bool, Unread> {
        let may_be_pushed = value.sort == b'>'
            || (self.has_subscribed && value.sort == b'*' && matches!(value.inside, 3 | 4));
        if !may_be_pushed || value.inside == 0 {
            return Ok(value.sort != b'>' && self.answered < self.sent);
        }
        let rest = &bytes[value.length..];
        let first = Value::read(rest)?;
        let is_short = first.sort == b'$' && first.length <= LONGEST_TOPIC;
        let topic =
            if is_short { first.text(rest.get(..first.length).ok_or(Unread::Incomplete)?) } else { b"" };
        Ok(if ends_with_word(topic, "subscribe") {
            // A command with several channels is confirmed once for each, and the first confirmation is its reply.
            self.marked
                .front()
                .is_some_and(|oldest| oldest.number == self.answered && oldest.sort == Sort::Subscription)
        } else {
            value.sort == b'*' && !ends_with_word(topic, "message") && self.answered < self.sent
        })
    }

    /// Carries out a command's treatment as its reply begins, and says whether an error takes the reply's place.
    fn on_reply(value: &Value<'_>, sort: Sort, treatment: Option<&mut Treatment>, wire: &mut Wire) -> bool {
        let is_error = matches!(value.sort, b'-' | b'!');
        let mut is_replaced = false;
        if let Some(treatment) = treatment {
            wire.answer_begins(treatment);
            let says = |words| is_error && contains(value.line, words);
            let is_ours = match sort {
                Sort::Exec => true,
                Sort::ReadOnlyScript => {
                    says("read-only script") || says("write flag") || says("unknown command")
                }
                _ => says(MARKER),
            };
            if let Some(error) =
                treatment.failure.as_ref().filter(|_| is_ours).map(|failure| error_reply(failure, sort))
            {
                wire.fail(treatment, error.as_bytes());
                is_replaced = true;
            } else if !is_error {
                wire.wrote(treatment);
            }
        }
        match sort {
            Sort::Queued => {}
            Sort::Exec | Sort::Discard => wire.end_transaction(value.inside > 0),
            _ => wire.end_transaction(true),
        }
        is_replaced
    }
}

impl Conversation for Redis {
    fn on_client(&mut self, bytes: &[u8], wire: &mut Wire) -> Next {
        if self.rest[0].values > 0 {
            return self.rest[0].go_on(bytes, wire);
        }
        if self.sent == 0 && !bytes[0].is_ascii_graphic() && !bytes[0].is_ascii_whitespace() {
            return wire.give_up(Some(if bytes[0] == TLS_HANDSHAKE {
                Obstacle::Encrypted
            } else {
                Obstacle::NotUnderstood
            }));
        }
        if self.marked.len() >= limits::PENDING_MESSAGES {
            return wire.give_up(Some(Obstacle::TooMany));
        }
        let head = match CommandHead::read(bytes) {
            Ok(head) if head.name.is_empty() && head.name_end == 0 => return Next::Pass(head.length),
            Ok(head) => head,
            Err(why) => return stop(why, wire),
        };
        if let Some(mut refusal) = (self.sent == 0).then(|| wire.treat_connect()).flatten() {
            let error =
                refusal.failure.as_ref().map(|failure| error_reply(failure, Sort::Plain)).unwrap_or_default();
            wire.fail(&mut refusal, error.as_bytes());
            return Next::Skip(head.length);
        }
        self.on_command(&head, wire)
    }

    fn on_server(&mut self, bytes: &[u8], wire: &mut Wire) -> Next {
        if self.rest[1].values > 0 {
            return self.rest[1].go_on(bytes, wire);
        }
        let (value, is_reply) =
            match Value::read(bytes).and_then(|value| Ok((self.is_reply(&value, bytes)?, value))) {
                Ok((is_reply, value)) => (value, is_reply),
                Err(why) => return stop(why, wire),
            };
        let marked = self.marked.pop_front_if(|oldest| is_reply && oldest.number == self.answered);
        self.answered += u64::from(is_reply);
        let is_replaced = marked.is_some_and(|mut marked| {
            Self::on_reply(&value, marked.sort, marked.treated.as_deref_mut(), wire)
        });
        if is_reply {
            wire.recognise();
            wire.answer_ends(self.answered == self.sent);
        }
        self.rest[1].begin(value.length, value.inside, is_replaced)
    }
}
