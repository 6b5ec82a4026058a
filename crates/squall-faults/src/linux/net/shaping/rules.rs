//! The chains that lead the chosen packets to a fault's devices, and count them.

use std::net::IpAddr;

use super::shape::Shape;
use crate::linux::net::dropping::DOOMED;
use crate::linux::net::filter::{Filter, Way};
use crate::linux::net::nft::{Draft, End, Family, Hook, Is, Meta, Rule, Tables};

/// The bits of a packet's priority that hold our mark. The rest is what programs ask for, and is kept.
const MARK: u32 = 0xffff_ff00;
/// A packet that comes back from an ifb device skips the device's chains, so everyone else's go first.
const LAST: i32 = i32::MAX;

#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    pub(super) seen: u64,
    /// Those for which a draw was made, and those that it picked.
    pub(super) eligible: u64,
    pub(super) drawn: u64,
}

fn family(way: Way) -> Family {
    if way == Way::In { Family::Netdev } else { Family::Inet }
}

fn draw_chain(way: Way) -> String {
    format!("{}-draw", way.chain())
}

/// `devices` has the index of each way's device, and `addresses` are those of the namespace.
pub(super) fn draft(
    filter: &Filter,
    shape: Shape,
    devices: impl Iterator<Item = (Way, u32)>,
    addresses: &[IpAddr],
) -> Draft {
    let mut draft = Draft::new();
    let any = Rule::default;
    for (way, device) in devices {
        let mark = 0x5400_0000 | (device & 0xffff) << 8;
        let divert = |rule: Rule| match way {
            Way::In => rule.set_priority_bits(MARK, mark).forward_to(device),
            Way::Out => rule.set_priority_bits(MARK, mark).pass(),
        };
        let draw = draw_chain(way);
        let (actions, drawing) = match shape {
            Shape::Delay { .. } | Shape::Bandwidth { .. } => {
                (vec![any().go_to(&draw)], vec![divert(any().count())])
            }
            Shape::Duplicate { percent } | Shape::Corrupt { percent } => {
                (vec![any().go_to(&draw)], vec![divert(any().chance(percent).count())])
            }
            // A packet with none to overtake always waits, so each that is drawn does pass one.
            Shape::Reorder { percent, delay } => (
                vec![any().within(delay).go_to(&draw), divert(any())],
                vec![any().chance(percent).count().pass(), divert(any())],
            ),
        };
        draft.chain(family(way), &draw, None, [any().count()].into_iter().chain(drawing));
        let first = [any().meta(Meta::Priority, Is::Equal, DOOMED).pass(), any().count()];
        filter.lead(&mut draft, family(way), way, first.into_iter().chain(actions).collect());

        let marked = || any().priority_has(MARK, mark);
        if way == Way::In {
            // One that passes a port and then its bridge is taken once, and one for another machine never.
            let ours = addresses.iter().map(|address| match address {
                IpAddr::V4(v4) => (*address, if v4.is_loopback() { 8 } else { 32 }),
                IpAddr::V6(_) => (*address, 128),
            });
            let ours = ours.map(|(address, bits)| any().address(End::Destination, address, bits).go_to("in"));
            draft.chain(Family::Netdev, "for-us", None, [marked().pass()].into_iter().chain(ours));
        }
        for each in &filter.interfaces {
            let (name, hook, rule) = match way {
                Way::In => ("arrive", Hook::Ingress(&each.name, LAST), any().go_to("for-us")),
                Way::Out => (
                    "leave",
                    Hook::Egress(&each.name, LAST),
                    marked().set_priority_bits(MARK, 0).forward_to(device),
                ),
            };
            draft.chain(Family::Netdev, &format!("{name}-{}", each.index), Some(hook), [rule]);
        }
    }
    draft
}

pub(super) fn counts(tables: &Tables, ways: impl Iterator<Item = Way>) -> Option<Counts> {
    let mut sum = Counts::default();
    for way in ways {
        // Packets go on meanwhile, so the parts are read before the whole.
        let [eligible, drawn] = *tables.counters(family(way), &draw_chain(way)).ok()?.first_chunk()?;
        sum.seen += tables.counters(family(way), way.chain()).ok()?.first()?;
        sum.eligible += eligible;
        sum.drawn += drawn;
    }
    Some(sum)
}
