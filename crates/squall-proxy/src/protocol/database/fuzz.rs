//! Plays arbitrary bytes through a conversation, for the harness in `fuzz/` and for a property test.

use std::sync::Arc;
use std::time::Duration;

use super::wire::{Side, Wire};
use super::{DatabaseError, Dialect};
use crate::call::WatchedWrites;
use crate::limits;
use crate::protocol::handler::Shared;
use crate::rule::{Action, CallAction, Obstacle, RequestMatch, Rule, StatementMatch};

/// What takes each protocol past its login, which random bytes would seldom do.
fn opening(dialect: Dialect, capabilities: u8) -> Vec<(Side, Vec<u8>)> {
    match dialect {
        Dialect::Postgres => {
            vec![(Side::Client, b"\0\0\0\x09\0\x03\0\0\0".into()), (Side::Server, b"Z\0\0\0\x05I".into())]
        }
        Dialect::Mysql => vec![
            (Side::Server, [b"\x17\0\0\0\x0a8\0".as_slice(), &[0xff; 20]].concat()),
            (Side::Client, vec![4, 0, 0, 1, 0, 2, 1, capabilities & 9]),
            (Side::Server, b"\x07\0\0\x02\0\0\0\x02\0\0\0".into()),
        ],
        Dialect::Redis => Vec::new(),
    }
}

fn action(choice: u8) -> Option<CallAction> {
    let errors =
        [DatabaseError::Deadlock, DatabaseError::ReadOnly, DatabaseError::Shutdown, DatabaseError::Loading];
    match choice % 8 {
        0 | 1 => None,
        2 => Some(CallAction::LoseResponse),
        3 => Some(CallAction::DelayResponse { delay: Duration::from_secs(1), jitter: Duration::ZERO }),
        other => Some(CallAction::Fail(errors[usize::from(other - 4)].clone())),
    }
}

/// The first three bytes choose the protocol, a rule and an opening. In the rest, each piece has one byte before it
/// with its side and its length.
///
/// # Panics
///
/// If a conversation panics, keeps too much, or changes a byte although no rule is armed.
#[cfg_attr(not(feature = "fuzzing"), expect(unreachable_pub, reason = "only that feature exports it"))]
pub fn converse(input: &[u8]) {
    let [dialect, rule, start, input @ ..] = input else { return };
    let dialect = [Dialect::Postgres, Dialect::Mysql, Dialect::Redis][usize::from(dialect % 3)];
    let shared = Shared::new(Arc::default(), 0);
    let _watched = WatchedWrites::start(shared.clone(), |name| format!("{name:?}"));
    let armed = action(*rule).map(|action| {
        let matcher = RequestMatch { statements: Some(StatementMatch::default()), ..RequestMatch::default() };
        let rule = Rule { percent: 70.0, seed: u64::from(*rule), action: Action::Call(matcher, action) };
        shared.control.arm_checked(rule, Some(|_, _| Ok(())))
    });
    let mut pieces = if start % 8 == 7 { Vec::new() } else { opening(dialect, *start) };
    let mut rest = input;
    while let Some((head, after)) = rest.split_first() {
        let (piece, after) = after.split_at(after.len().min(usize::from(head >> 1) + 1));
        pieces.push((if head & 1 == 0 { Side::Client } else { Side::Server }, piece.to_vec()));
        rest = after;
    }

    let mut conversation = dialect.conversation();
    let mut wire = Wire::new(dialect, shared, None, None, Some(Obstacle::RemoteTls));
    let mut sent = [Vec::<u8>::new(), Vec::new()];
    for (side, piece) in &pieces {
        let must_wait = *side == Side::Client && wire.is_client_waiting;
        if !wire.is_paused() && !must_wait {
            wire.feed(&mut *conversation, *side, piece);
            sent[*side as usize].extend(piece);
        }
    }
    let unhandled = [Side::Client, Side::Server].map(|side| wire.take_unhandled(side));
    assert!(unhandled.iter().all(|bytes| bytes.len() < 2 * limits::STATEMENT_SIZE));
    if armed.is_none() {
        let [of_client, of_server] = unhandled;
        assert_eq!([[wire.to_server, of_client].concat(), [wire.to_client.ready, of_server].concat()], sent);
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    /// Whole messages of each protocol, each after the byte of its side.
    const MESSAGES: &[&[u8]] = &[
        b"\0Q\0\0\0\x1binsert into t; commit;\0",
        b"\0P\0\0\0\x0e\0commit\0\0\0B\0\0\0\x0c\0\0\0\0\0\0\0\0E\0\0\0\x09\0\0\0\0\0",
        b"\0S\0\0\0\x04",
        b"\x01G\0\0\0\x04",
        b"\x01C\0\0\0\x0bCOMMIT\0",
        b"\x01E\0\0\0\x1aMsquall_injected_error",
        b"\x01Z\0\0\0\x05I",
        b"\0\x09\0\0\0\x03delete 1",
        b"\0\x09\0\0\0\x16insert ?",
        b"\x01\x0c\0\0\x01\0\x01\0\0\0\0\0\x01\0\0\0\0",
        b"\0\x0f\0\0\0\x17\x01\0\0\0\0\x01\0\0\0\0\x01\x01\0\x07",
        b"\x01\x03\0\0\x01\xff\xbd\x04",
        b"\0*1\r\n$5\r\nMULTI\r\n",
        b"\0*3\r\n$4\r\nEVAL\r\n$1\r\na\r\n$1\r\n0\r\nEXEC\r\nSUBSCRIBE a\r\n",
        b"\x01*3\r\n$9\r\nsubscribe\r\n$1\r\na\r\n:1\r\n",
        b"\x01-ERR squall_injected_error\r\n",
    ];

    proptest! {
        #![proptest_config(Config { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn no_bytes_cause_a_panic_or_a_change(
            start in any::<[u8; 3]>(),
            messages in vec((0..7usize, 1..40usize, any::<(u8, u8)>()), 0..12),
        ) {
            let own = [&MESSAGES[..7], &MESSAGES[7..12], &MESSAGES[12..]][usize::from(start[0] % 3)];
            let mut input = start.to_vec();
            for (choice, size, (place, damage)) in messages {
                let (side, message) = own[choice % own.len()].split_first().unwrap();
                let mut message = message.to_vec();
                message.get_mut(usize::from(place)).into_iter().for_each(|byte| *byte = damage);
                for piece in message.chunks(size) {
                    input.push((piece.len() as u8 - 1) << 1 | side);
                    input.extend(piece);
                }
            }
            super::converse(&input);
        }
    }
}
