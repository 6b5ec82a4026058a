//! The chains that lead the chosen packets to a fault's devices, and count them.

use std::net::IpAddr;

use crate::linux::net::dropping::DROP_MARK;
use crate::linux::net::filter::{Filter, Flow, Stage};
use crate::linux::net::nft::{Cmp, End, Family, Hook, Meta, Rule, Ruleset, Tables};
use crate::params::shape::Shape;

/// The bits of a packet's priority that hold our mark. The rest is what programs ask for, and is kept.
const MARK: u32 = 0xffff_ff00;
/// The top byte of each mark. The device's index follows it.
const MARK_BASE: u32 = 0x5400_0000;
/// The priority of the device hooks. It is the last, since a packet that comes back from an ifb device skips other
/// chains.
const LAST: i32 = i32::MAX;

#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    pub(super) seen: u64,
    /// The packets for which a random draw was made. `drawn` counts those that it picked.
    pub(super) eligible: u64,
    pub(super) drawn: u64,
}

pub(super) fn family(flow: Flow) -> Family {
    if flow == Flow::In { Family::Netdev } else { Family::Inet }
}

fn draw_chain(flow: Flow) -> String {
    format!("{}-draw", flow.chain())
}

/// Builds the rules. `devices` has the index of each direction's device, and `addresses` are those of the namespace.
pub(super) fn ruleset(
    filter: &Filter,
    shape: Shape,
    devices: impl Iterator<Item = (Flow, u32)>,
    addresses: &[IpAddr],
    seed: u64,
) -> Ruleset {
    let mut ruleset = Ruleset::new();
    let any = Rule::default;
    for (flow, device) in devices {
        let mark = MARK_BASE | (device & 0xffff) << 8;
        let divert = |rule: Rule| match flow {
            Flow::In => rule.set_priority_bits(MARK, mark).forward_to(device),
            Flow::Out => rule.set_priority_bits(MARK, mark).pass(),
        };
        let draw = draw_chain(flow);
        let (actions, drawing) = match shape {
            Shape::Delay(_) | Shape::Bandwidth { .. } => {
                (vec![any().go_to(&draw)], vec![divert(any().count())])
            }
            Shape::Duplicate { share } | Shape::Corrupt { share } => (
                vec![any().go_to(&draw)],
                vec![divert(share.test(&mut ruleset, family(flow), flow, seed).count())],
            ),
            // A packet with none to overtake always waits, so each that is drawn does pass one.
            Shape::Reorder { share, delay } => (
                vec![any().within(delay).go_to(&draw), divert(any())],
                vec![share.test(&mut ruleset, family(flow), flow, seed).count().pass(), divert(any())],
            ),
        };
        ruleset.chain(family(flow), &draw, None, [any().count()].into_iter().chain(drawing));
        let first = [any().meta(Meta::Priority, Cmp::Equal, DROP_MARK).pass(), any().count()];
        filter.add_chains(
            &mut ruleset,
            family(flow),
            flow,
            Stage::Device,
            first.into_iter().chain(actions).collect(),
        );

        let marked = || any().priority_has(MARK, mark);
        if flow == Flow::In {
            // One that passes a port and then its bridge is taken once, and one for another machine never.
            let ours = addresses.iter().map(|address| match address {
                IpAddr::V4(v4) => (*address, if v4.is_loopback() { 8 } else { 32 }),
                IpAddr::V6(_) => (*address, 128),
            });
            let ours = ours.map(|(address, bits)| any().address(End::Destination, address, bits).go_to("in"));
            ruleset.chain(Family::Netdev, "for-us", None, [marked().pass()].into_iter().chain(ours));
        }
        for each in &filter.interfaces {
            let (name, hook, rule) = match flow {
                Flow::In => ("arrive", Hook::Ingress(&each.name, LAST), any().go_to("for-us")),
                Flow::Out => (
                    "leave",
                    Hook::Egress(&each.name, LAST),
                    marked().set_priority_bits(MARK, 0).forward_to(device),
                ),
            };
            ruleset.chain(Family::Netdev, &format!("{name}-{}", each.index), Some(hook), [rule]);
        }
    }
    ruleset
}

pub(super) fn counts(tables: &Tables, flows: impl Iterator<Item = Flow>) -> Option<Counts> {
    let mut sum = Counts::default();
    for flow in flows {
        // Packets go on meanwhile, so the parts are read before the whole.
        let [eligible, drawn] = *tables.counters(family(flow), &draw_chain(flow)).ok()?.first_chunk()?;
        sum.seen += tables.counters(family(flow), flow.chain()).ok()?.first()?;
        sum.eligible += eligible;
        sum.drawn += drawn;
    }
    Some(sum)
}
