//! The options of netem and tbf. The layouts and numbers are those of `pkt_sched.h`.

use crate::linux::net::netlink::{Attributes, attribute, attributes, word};
use crate::linux::net::uapi::*;
use crate::params::shape::Wait;

/// The offsets of the rate and the limit in `struct tc_tbf_qopt`.
const TBF_RATE_AND_LIMIT: [usize; 2] = [8, 24];
/// The size of `struct tc_netem_qopt`, which comes before the attributes.
const NETEM_FIXED: usize = 24;
const ALWAYS: u32 = u32::MAX;
/// A netem queue holds what arrives at this rate for the whole delay, within `QUEUE_PACKETS`.
const PACKETS_A_SECOND: f64 = 250_000.0;
const QUEUE_PACKETS: [u32; 2] = [10_000, 500_000];
/// Room for the link's header, which the MTU leaves out.
const FRAMING: u32 = 64;

pub(super) struct Qdisc {
    pub(super) kind: &'static str,
    pub(super) options: Vec<u8>,
}

/// The kernel feature that a qdisc needs, in words.
pub(super) fn feature(kind: &str) -> String {
    format!("{kind} (the module `sch_{kind}`)")
}

impl Qdisc {
    /// A netem qdisc. It acts on every packet that it gets, since nftables chooses and counts them.
    pub(super) fn netem(Wait { delay, jitter, correlation }: Wait, duplicates: bool, corrupts: bool) -> Self {
        let limit = ((delay + jitter).as_secs_f64() * PACKETS_A_SECOND) as u32;
        let limit = limit.clamp(QUEUE_PACKETS[0], QUEUE_PACKETS[1]);
        let [duplicate, corrupt] = [duplicates, corrupts].map(|does| if does { ALWAYS } else { 0 });
        // netem's jitter goes both ways.
        let [middle, spread] =
            [delay + jitter / 2, jitter / 2].map(|time| (time.as_nanos() as u64).to_ne_bytes());
        let correlation = (correlation / 100.0 * f64::from(ALWAYS)) as u32;
        let more = Attributes::default()
            .bytes(TCA_NETEM_CORR, &[correlation, 0, 0].map(u32::to_ne_bytes).concat())
            .bytes(TCA_NETEM_CORRUPT, &[corrupt, 0].map(u32::to_ne_bytes).concat())
            .bytes(TCA_NETEM_LATENCY64, &middle)
            .bytes(TCA_NETEM_JITTER64, &spread);
        Self {
            kind: "netem",
            options: more.after(&[0, limit, 0, 0, duplicate, 0].map(u32::to_ne_bytes).concat()),
        }
    }

    /// A tbf qdisc. Its burst holds at least one packet, since tbf splits larger batches but drops a larger packet.
    pub(super) fn tbf(rate: u32, mtu: u32) -> Self {
        let burst = (rate / 100).max(mtu.saturating_add(FRAMING));
        Self::bucket(rate, burst, (rate / 4).max(burst.saturating_mul(4)).max(64 << 10))
    }

    /// A tbf that holds nothing back.
    pub(super) fn wide_open() -> Self {
        Self::bucket(u32::MAX, 1 << 30, 1 << 30)
    }

    fn bucket(rate: u32, burst: u32, limit: u32) -> Self {
        // Naming the link layer spares us a table of rates.
        let ethernet = u32::from_ne_bytes([0, TC_LINKLAYER_ETHERNET, 0, 0]);
        let fixed = [ethernet, 0, rate, 0, 0, 0, limit, 0, 0].map(u32::to_ne_bytes).concat();
        Self {
            kind: "tbf",
            options: Attributes::default()
                .bytes(TCA_TBF_PARMS, &fixed)
                .bytes(TCA_TBF_BURST, &burst.to_ne_bytes())
                .after(&[]),
        }
    }

    /// Whether the options that the kernel reports are these.
    pub(super) fn agrees_with(&self, reported: &[u8]) -> bool {
        if self.kind == "tbf" {
            let rate_and_limit = |options| {
                attribute(options, TCA_TBF_PARMS).map(|fixed| TBF_RATE_AND_LIMIT.map(|at| word(fixed, at)))
            };
            return rate_and_limit(reported) == rate_and_limit(&self.options);
        }
        let more = reported.get(NETEM_FIXED..).unwrap_or_default();
        // The first and the last word are the times again, in ticks.
        reported.get(4..20) == self.options.get(4..20)
            && attributes(&self.options[NETEM_FIXED..])
                .all(|(kind, value)| attribute(more, kind) == Some(value))
    }
}
