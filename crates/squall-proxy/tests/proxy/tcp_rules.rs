//! What each TCP rule does to a connection, and how rules come and go.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use squall_proxy::{Action, Armed, ConnectionAction, Direction, Rule};

use crate::support::{FOREVER, HANG, Peer, Rig, block_on, pattern, wait_until};

const SHORT: Duration = Duration::from_millis(100);

fn rule(direction: Direction, action: ConnectionAction) -> Rule {
    Rule { percent: 100.0, seed: 0, action: Action::Connection(direction, action) }
}

fn arm(rig: &Rig, action: ConnectionAction) -> Armed {
    rig.proxy.arm(rule(Direction::Downstream, action)).unwrap()
}

fn delay(delay: Duration) -> ConnectionAction {
    ConnectionAction::Delay { delay, early: Duration::ZERO, late: Duration::ZERO }
}

fn timed(act: impl FnOnce()) -> Duration {
    let began = Instant::now();
    act();
    began.elapsed()
}

fn open() -> (Rig, Peer, Peer) {
    let rig = Rig::tcp();
    let (client, server) = rig.deliver("hello");
    (rig, client, server)
}

#[test]
fn delays_stack_on_an_open_connection_and_are_measured() {
    let (rig, client, server) = open();
    let both = [arm(&rig, delay(SHORT)), arm(&rig, delay(2 * SHORT))];
    assert!(timed(|| server.pass("late", &client)) >= 3 * SHORT);
    for (armed, share) in both.iter().zip([SHORT, 2 * SHORT]) {
        let stats = armed.stats();
        assert!(stats.touched == 1 && stats.acts == 1 && stats.time >= share, "{stats:?}");
    }
}

#[test]
fn the_first_bytes_of_a_new_connection_meet_the_rules() {
    let rig = Rig::tcp();
    let _armed = rig.proxy.arm(rule(Direction::Upstream, ConnectionAction::Limit { bytes: 2 })).unwrap();
    // Often enough that some requests are there before the upstream is connected.
    for _ in 0..50 {
        let _client = rig.request("hello");
        assert_eq!(rig.accept().rest(), "he");
    }
}

#[test]
fn a_rule_leaves_the_other_direction_and_idle_connections_untouched() {
    let (rig, client, server) = open();
    let armed = arm(&rig, delay(FOREVER));
    client.pass("at once", &server);
    wait_until("the connection meets the rule", || armed.stats().seen == 1);
    assert_eq!(armed.stats().touched, 0);
}

/// If the delay counted from the chunk before, only the first would ever be read.
#[test]
fn a_delay_reads_ahead_to_its_bound_and_hands_everything_over_when_disarmed() {
    const BOUND: u64 = 64 << 20;
    let (rig, client, server) = open();
    let armed = arm(&rig, delay(FOREVER));
    let bytes = pattern(96 << 20);
    std::thread::scope(|scope| {
        scope.spawn(|| server.send(&bytes));
        wait_until("100 ms of 300 MB/s is taken in", || rig.proxy.traffic()[1].received > 32 << 20);
        client.expect_nothing_yet();
        assert!(rig.proxy.traffic()[1].received <= BOUND + (256 << 10));
        armed.disarm();
        assert!(client.read(bytes.len()) == bytes);
    });
}

/// Added up, these delays would outlast the tests' patience many times over.
#[test]
fn a_delay_does_not_add_up_over_chunks() {
    let (rig, client, server) = open();
    let _armed = arm(&rig, delay(Duration::from_secs(1)));
    for sent in 1..=300 {
        server.send("x");
        wait_until("the byte is read", || rig.proxy.traffic()[1].received == sent);
    }
    wait_until("all have left", || rig.proxy.traffic()[1].sent == 300);
    client.expect(&"x".repeat(300));
}

#[test]
fn a_spliced_connection_picks_up_a_later_rule() {
    let (rig, client, server) = open();
    server.pass_bulk(&pattern(8 << 20), &client);
    let armed = arm(&rig, ConnectionAction::Stall);
    let bytes = pattern(20_000);
    server.send(&bytes);
    wait_until("the bytes are held", || armed.stats().touched == 1);
    client.expect_nothing_yet();
    drop(armed);
    assert!(client.read(bytes.len()) == bytes);
}

#[test]
fn a_throttle_paces_bytes() {
    let (rig, client, server) = open();
    let armed = arm(&rig, ConnectionAction::Throttle { rate: 100_000 });
    assert!(timed(|| server.pass_bulk(&pattern(30_000), &client)) >= Duration::from_millis(299));
    wait_until("every byte is counted", || armed.stats().bytes == 30_000);
}

#[test]
fn a_slicer_pauses_after_each_piece() {
    let (rig, client, server) = open();
    let armed = arm(&rig, ConnectionAction::Slice { size: 3, variation: 0, pause: FOREVER });
    server.send("abcdefgh");
    client.expect("abc");
    client.expect_nothing_yet();
    assert_eq!(armed.stats().drawn, 1);
    drop(armed);
    client.expect("defgh");
}

#[test]
fn a_stall_holds_bytes_and_the_close_until_it_is_disarmed() {
    let (rig, client, server) = open();
    let armed = arm(&rig, ConnectionAction::Stall);
    server.send("held");
    server.half_close();
    client.expect_nothing_yet();
    armed.disarm();
    assert_eq!(client.rest(), "held");
    client.pass("still open", &server);
}

#[test]
fn a_reset_that_meets_only_the_close_of_an_idle_connection_has_touched_nothing() {
    let (rig, client, server) = open();
    let armed = arm(&rig, ConnectionAction::Reset { after: Duration::ZERO });
    server.half_close();
    client.expect_reset();
    assert_eq!((armed.stats().drawn, armed.stats().touched), (1, 0));
}

#[test]
fn a_slow_close_passes_bytes_and_holds_only_the_close() {
    let (rig, client, server) = open();
    let mut armed = arm(&rig, ConnectionAction::SlowClose { delay: FOREVER });
    server.pass("bye", &client);
    let waited = timed(|| {
        server.half_close();
        wait_until("the close is held", || armed.stats().touched == 1);
        armed.replace(rule(Direction::Downstream, ConnectionAction::SlowClose { delay: SHORT })).unwrap();
        assert_eq!(client.rest(), "");
    });
    assert!(waited >= SHORT);
}

#[test]
fn a_reset_waits_for_bytes_and_then_reaches_both_peers() {
    let (rig, client, server) = open();
    let armed = arm(&rig, ConnectionAction::Reset { after: SHORT });
    client.pass("question", &server);
    let waited = timed(|| {
        server.send("answer");
        client.expect_reset();
    });
    server.expect_reset();
    assert!(waited >= SHORT && armed.stats().touched == 1);
}

#[test]
fn a_refusal_spares_open_connections_and_never_calls_the_upstream() {
    let (rig, client, server) = open();
    let armed = arm(&rig, ConnectionAction::Refuse);
    let refused = TcpStream::connect(rig.proxy.local_addr().unwrap()).and_then(|mut stream| {
        stream.set_read_timeout(Some(HANG))?;
        stream.read(&mut [0])
    });
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::ConnectionReset);
    rig.assert_no_new_upstream_connection();
    server.pass("fine", &client);
    assert_eq!((armed.stats().seen, armed.stats().touched), (1, 1));
}

#[test]
fn a_limit_passes_exactly_its_bytes_and_remembers_them_through_an_update() {
    let (rig, client, server) = open();
    let mut armed = arm(&rig, ConnectionAction::Limit { bytes: 100 });
    server.pass("abc", &client);
    armed.replace(rule(Direction::Downstream, ConnectionAction::Limit { bytes: 5 })).unwrap();
    server.send("defgh");
    assert_eq!((client.rest(), server.rest()), ("de".to_owned(), String::new()));
    assert_eq!(armed.stats().bytes, 5);
}

#[test]
fn a_discard_closes_after_silence_or_when_it_is_disarmed() {
    for close_after in [None, Some(SHORT)] {
        let (rig, client, server) = open();
        let armed = arm(&rig, ConnectionAction::Discard { close_after });
        server.send("lost");
        if close_after.is_none() {
            wait_until("the bytes are dropped", || armed.stats().bytes == 4);
            armed.disarm();
        }
        assert_eq!(client.rest(), "");
    }
}

#[test]
fn a_seed_draws_the_same_share_of_connections() {
    let draw = || {
        let rig = Rig::tcp();
        let half = Rule { percent: 50.0, ..rule(Direction::Both, delay(Duration::from_micros(1))) };
        let armed = rig.proxy.arm(half).unwrap();
        let drawn_after_each = (0..40).map(|_| {
            let (client, server) = rig.deliver("hello");
            server.pass("again", &client);
            armed.stats().drawn
        });
        drawn_after_each.collect::<Vec<_>>()
    };
    let drawn = draw();
    assert!(drawn == draw() && (8..=32).contains(&drawn[39]), "{drawn:?}");
}

#[test]
fn rules_change_while_a_peer_is_stalled() {
    let rig = Rig::tcp();
    let mut client = TcpStream::connect(rig.proxy.local_addr().unwrap()).unwrap();
    let _deaf_server = rig.accept();
    client.set_write_timeout(Some(SHORT)).unwrap();
    wait_until("every buffer is full", || client.write_all(&[0; 1 << 18]).is_err());
    for _ in 0..100 {
        drop(rig.proxy.arm(rule(Direction::Both, delay(FOREVER))).unwrap());
    }
    rig.deliver("others are served");
}

#[test]
fn unusable_rules_are_refused_and_extreme_ones_are_safe() {
    let (rig, client, server) = open();
    let refusal = |rig: &Rig, action| rig.proxy.arm(rule(Direction::Both, action)).unwrap_err().to_string();
    assert_eq!(refusal(&rig, ConnectionAction::Throttle { rate: 0 }), "the rate must be above zero");

    let _others = [
        ConnectionAction::Throttle { rate: u64::MAX },
        ConnectionAction::Slice { size: u64::MAX, variation: u64::MAX, pause: Duration::ZERO },
        ConnectionAction::Limit { bytes: u64::MAX },
    ]
    .map(|action| arm(&rig, action));
    let longest = arm(
        &rig,
        ConnectionAction::Delay { delay: Duration::MAX, early: Duration::ZERO, late: Duration::MAX },
    );
    server.send("safe");
    wait_until("the bytes are held", || longest.stats().touched == 1);
    drop(longest);
    client.expect("safe");
}

#[test]
fn a_slow_close_does_not_count_a_client_that_has_left() {
    let (rig, client, server) = open();
    let armed = arm(&rig, ConnectionAction::SlowClose { delay: SHORT });
    client.close();
    assert_eq!(server.rest(), "");
    server.close();
    wait_until_connections_end(&rig);
    assert_eq!((armed.stats().touched, armed.stats().acts), (0, 0));
}

/// Unlike a short grace, this lets every connection end by itself.
fn wait_until_connections_end(rig: &Rig) {
    block_on(rig.proxy.shutdown(FOREVER));
}

#[test]
fn a_slow_close_does_not_count_a_client_that_leaves_with_its_last_bytes() {
    // A machine that stalls between the two closes makes a client that did stay, so this may take another try.
    wait_until("such a close is not counted", || {
        let (rig, client, server) = open();
        let armed = arm(&rig, ConnectionAction::SlowClose { delay: FOREVER });
        server.pass("bye", &client);
        server.half_close();
        client.expect_nothing_yet();
        client.close();
        assert_eq!(server.rest(), "");
        armed.stats().touched == 0
    });
}

#[test]
fn a_slow_close_is_timed_only_for_as_long_as_its_client_stayed() {
    let (rig, client, server) = open();
    let armed = arm(&rig, ConnectionAction::SlowClose { delay: FOREVER });
    let stayed = timed(|| {
        server.half_close();
        wait_until("the client has been kept waiting", || armed.stats().touched == 1);
        client.close();
        wait_until("its wait is timed", || armed.stats().acts == 1);
    });
    assert!(armed.stats().time <= stayed && !armed.stats().time.is_zero(), "{:?}", armed.stats());
}

#[test]
fn no_rule_counts_bytes_for_a_client_that_has_left() {
    for action in [
        delay(SHORT),
        ConnectionAction::Throttle { rate: 100 },
        ConnectionAction::Slice { size: 1, variation: 0, pause: Duration::ZERO },
        ConnectionAction::Reset { after: Duration::ZERO },
        ConnectionAction::Limit { bytes: 1 },
    ] {
        let (rig, client, server) = open();
        let armed = arm(&rig, action);
        client.close();
        assert_eq!(server.rest(), "");
        server.send("for nobody");
        drop(server);
        wait_until_connections_end(&rig);
        assert_eq!((armed.stats().drawn, armed.stats().touched), (1, 0), "{action:?}");
    }
}

#[test]
fn a_rising_percent_only_adds_connections() {
    let rig = Rig::tcp();
    let open: Vec<_> = (0..30).map(|_| rig.deliver("hello")).collect();
    let share = |percent| Rule { percent, ..rule(Direction::Downstream, delay(Duration::from_millis(1))) };
    let armed = rig.proxy.arm(share(0.0)).unwrap();
    let mut chosen = vec![false; open.len()];
    for percent in [0.0, 30.0, 30.0, 60.0, 100.0] {
        armed.retune(share(percent)).unwrap();
        for ((client, server), was_chosen) in open.iter().zip(&mut chosen) {
            let before = armed.stats().touched;
            server.pass("x", client);
            let is_new = armed.stats().touched > before;
            assert!(!(is_new && *was_chosen), "a connection was counted twice");
            *was_chosen |= is_new;
        }
        let stats = armed.stats();
        let count = chosen.iter().filter(|is| **is).count() as u64;
        assert_eq!((stats.seen, stats.drawn), (30, count));
        assert!((count as f64 - percent * 0.3).abs() <= 6.0, "{count} at {percent}%");
    }
    assert!(chosen.iter().all(|is| *is));
}

#[test]
fn waiting_bytes_keep_the_delay_that_they_met() {
    let (rig, client, server) = open();
    let armed = arm(&rig, delay(5 * SHORT));
    server.send("early");
    wait_until("the bytes are held", || armed.stats().touched == 1);
    armed.retune(rule(Direction::Downstream, delay(FOREVER))).unwrap();
    server.send("late");
    client.expect("early");
    client.expect_nothing_yet();
    drop(armed);
    client.expect("late");
}
