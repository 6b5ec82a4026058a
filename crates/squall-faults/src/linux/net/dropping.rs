//! Takes a share of the chosen packets away, and counts them.

use async_trait::async_trait;
use squall_core::Error;
use squall_core::fault::{Active, Effect};
use squall_core::words::count;

use super::filter::{Flow, Stage};
use super::nft::{Cmp, Family, Hook, Meta, Rule, Ruleset, Tables};
use super::target::PacketTarget;
use crate::params::share::Share;

pub(crate) const NO_PACKET: &str = "no packet fitted its peers, ports and direction";
pub(crate) const OWNER_TABLES: &str = "nftables and its owner tables (Linux 5.13)";
const TEXT_SEARCH: &str = "the modules `nft_compat`, `xt_string` and `ts_kmp`";
/// The priority of a packet that is to be lost as it leaves.
pub(crate) const DROP_MARK: u32 = 0x5351_0000;
/// No interface has this index, so a packet that is sent there is gone.
pub(crate) const NO_INTERFACE: u32 = i32::MAX as u32;

const ICMP_UNREACHABLE: u8 = 3;
const ICMPV6_UNREACHABLE: u8 = 1;

/// How packets are taken away.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum DropMode {
    /// Packets are dropped, and neither end is told.
    Silent,
    Rejected,
}

pub(crate) fn start(
    target: PacketTarget,
    share: Share,
    mode: DropMode,
    seed: u64,
) -> Result<Box<dyn Active>, Error> {
    // Before Linux 5.17 devices have no hook on the way out, and a sender may notice the drop.
    let tables = ruleset(&target, share, mode, seed, true)
        .install(&target.netns)
        .inspect_err(
            |error| tracing::debug!(%error, "no egress hook, so packets are dropped at the output hook"),
        )
        .or_else(|_| ruleset(&target, share, mode, seed, false).install(&target.netns))
        .map_err(|error| match target.filter.text {
            Some(_) => {
                target.netns.explain(&format!("{OWNER_TABLES}, and for `contains` {TEXT_SEARCH}"), &error)
            }
            None => target.netns.explain(OWNER_TABLES, &error),
        })?;
    let percent = share.percent;
    Ok(Box::new(Dropping { target, tables: Some(tables), percent, mode, seen: 0, dropped: 0, loss: None }))
}

/// A drop at the output hook is reported to the sender, and TCP then does not take it for a loss.
/// So with `at_devices` packets are only marked there, and vanish as they leave.
fn ruleset(target: &PacketTarget, share: Share, mode: DropMode, seed: u64, at_devices: bool) -> Ruleset {
    let mut ruleset = Ruleset::new();
    let filter = &target.filter;
    for &flow in &filter.flows {
        let seen = Rule::default().count();
        let drawn = share.test(&mut ruleset, Family::Inet, flow, seed).count();
        let is_at_devices = mode == DropMode::Silent && flow == Flow::Out && at_devices;
        let actions = match mode {
            // The rejections themselves must get through.
            DropMode::Rejected => vec![
                Rule::default().tcp_reset().pass(),
                Rule::default().icmp_type(libc::IPPROTO_ICMP, [ICMP_UNREACHABLE; 2]).pass(),
                Rule::default().icmp_type(libc::IPPROTO_ICMPV6, [ICMPV6_UNREACHABLE; 2]).pass(),
                seen,
                drawn,
                Rule::default().reject_with_reset(),
                Rule::default().reject_as_unreachable(),
            ],
            DropMode::Silent if is_at_devices => {
                for device in &filter.interfaces {
                    let vanish =
                        Rule::default().meta(Meta::Priority, Cmp::Equal, DROP_MARK).forward_to(NO_INTERFACE);
                    ruleset.chain(
                        Family::Netdev,
                        &format!("leave-{}", device.index),
                        Some(Hook::Egress(&device.name, -1)),
                        [vanish],
                    );
                }
                let on_device = |index| {
                    Rule::default().meta(Meta::OutInterface, Cmp::Equal, index).set_priority(DROP_MARK).pass()
                };
                let marks = filter.interfaces.iter().map(|device| on_device(device.index));
                // An interface that has come since has no chain of ours.
                ruleset.chain(Family::Inet, "doom", None, marks.chain([Rule::default().discard()]));
                // One that another fault has marked is as good as gone.
                vec![
                    Rule::default().meta(Meta::Priority, Cmp::Equal, DROP_MARK).pass(),
                    seen,
                    drawn.go_to("doom"),
                ]
            }
            DropMode::Silent => vec![seen, drawn.discard()],
        };
        let stage = if is_at_devices { Stage::Device } else { Stage::Hook };
        filter.add_chains(&mut ruleset, Family::Inet, flow, stage, actions);
    }
    ruleset
}

struct Dropping {
    target: PacketTarget,
    /// The installed rules. `None` once the fault has stopped.
    tables: Option<Tables>,
    percent: f64,
    mode: DropMode,
    seen: u64,
    dropped: u64,
    loss: Option<String>,
}

impl Dropping {
    fn measure(&mut self) -> Option<()> {
        self.target.note_callers(self.tables.as_ref(), |_| Family::Inet);
        let tables = self.tables.as_ref()?;
        let mut sums = (0, 0);
        for flow in &self.target.filter.flows {
            let [seen, dropped] = *tables.counters(Family::Inet, flow.chain()).ok()?.first_chunk()?;
            sums = (sums.0 + seen, sums.1 + dropped);
        }
        // The counters are read one after the other, while packets go on.
        (self.seen, self.dropped) = (sums.0.max(sums.1), sums.1);
        Some(())
    }
}

#[async_trait]
impl Active for Dropping {
    async fn observe(&mut self) -> Option<String> {
        self.measure();
        self.loss = self.target.keep_up(self.tables.as_ref()).await;
        // Its addresses may be someone else's by now.
        self.tables.take_if(|_| self.loss.is_some());
        self.loss.clone()
    }

    async fn stop(&mut self) {
        self.measure();
        self.tables = None;
    }

    fn effect(&self) -> Effect {
        let verb = if self.mode == DropMode::Rejected { "rejected" } else { "dropped" };
        let detail = match self.seen {
            0 => NO_PACKET.to_owned(),
            seen => format!("{verb} {} of {}", self.dropped, count(seen, "packet")),
        };
        let share = self.dropped as f64 * 100.0 / self.seen.max(1) as f64;
        let effect = Effect {
            touched: Some(self.dropped),
            ..Effect::measured(self.dropped > 0, self.percent, share, "%", detail)
        };
        self.target.qualify(effect, self.loss.as_deref())
    }
}
