//! Any byte stream arrives intact, however the rules that lose nothing come and go.

use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};
use squall_proxy::{Action, ConnectionAction, Direction, Rule};

use crate::support::{FOREVER, Peer, Rig};

#[derive(Clone, Debug)]
enum Change {
    Arm(Rule),
    Update(usize, Rule),
    Disarm(usize),
}

fn lossless_rule() -> impl Strategy<Value = Rule> {
    let time = || prop_oneof![4 => (0..3_000u64).prop_map(Duration::from_micros), 1 => Just(FOREVER)];
    let action = prop_oneof![
        (time(), time(), time()).prop_map(|(delay, early, late)| ConnectionAction::Delay {
            delay,
            early,
            late
        }),
        (0..30u32).prop_map(|power| ConnectionAction::Throttle { rate: 2u64.pow(power) }),
        (1..5_000u64, 0..5_000u64, time()).prop_map(|(size, variation, pause)| ConnectionAction::Slice {
            size,
            variation,
            pause
        }),
        time().prop_map(|delay| ConnectionAction::SlowClose { delay }),
        Just(ConnectionAction::Stall),
        Just(ConnectionAction::Refuse),
    ];
    let direction =
        prop_oneof![Just(Direction::Upstream), Just(Direction::Downstream), Just(Direction::Both)];
    (action, direction, any::<u64>()).prop_map(|(action, direction, seed)| Rule {
        percent: 90.0,
        seed,
        action: Action::Connection(direction, action),
    })
}

/// A change, then how many bytes each side sends. The large sizes are spliced.
fn step() -> impl Strategy<Value = (Change, [usize; 2])> {
    let change = prop_oneof![
        2 => lossless_rule().prop_map(Change::Arm),
        1 => (0..4usize, lossless_rule()).prop_map(|(index, rule)| Change::Update(index, rule)),
        3 => (0..4usize).prop_map(Change::Disarm),
    ];
    let size = || prop_oneof![0..100usize, 0..300_000usize];
    (change, [size(), size()])
}

fn send_in_turn(peer: &Peer, mut bytes: &[u8], sizes: std::sync::mpsc::Receiver<usize>) {
    for size in sizes {
        peer.send(bytes.split_off(..size).unwrap());
    }
    peer.half_close();
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48,
        rng_seed: RngSeed::Fixed(4),
        max_shrink_iters: 0,
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn bytes_arrive_intact_under_any_sequence_of_rules(steps in vec(step(), 1..20), seed: u64) {
        let rig = Rig::tcp();
        let (client, server) = rig.deliver("hello");
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let streams = [0, 1].map(|side| {
            let mut bytes = vec![0; steps.iter().map(|(_, sizes)| sizes[side]).sum()];
            random.fill_bytes(&mut bytes[..]);
            bytes
        });
        std::thread::scope(|scope| {
            let senders = [(&client, &server, &streams[0]), (&server, &client, &streams[1])].map(|(from, to, bytes)| {
                let (order, sizes) = std::sync::mpsc::sync_channel(steps.len());
                scope.spawn(move || send_in_turn(from, bytes, sizes));
                scope.spawn(move || assert!(to.read(bytes.len()) == *bytes && to.rest().is_empty()));
                order
            });
            let mut armed = Vec::new();
            for (change, sizes) in &steps {
                let count = armed.len();
                match change.clone() {
                    Change::Arm(rule) => armed.push(rig.proxy.arm(rule).unwrap()),
                    _ if count == 0 => {}
                    Change::Update(index, rule) => armed[index % count].replace(rule).unwrap(),
                    Change::Disarm(index) => drop(armed.remove(index % count)),
                }
                senders.iter().zip(sizes).for_each(|(sender, size)| sender.send(*size).unwrap());
                // Spreads the changes over the transfer. Nothing depends on how far it has come.
                std::thread::sleep(Duration::from_millis(1));
            }
        });
    }
}
