//! Takes a share of the chosen packets away, and counts them.

use async_trait::async_trait;
use squall_core::Error;
use squall_core::fault::{Active, Effect};
use squall_core::words::count;

use super::filter::Way;
use super::nft::{Draft, Family, Hook, Is, Meta, Rule, Tables};
use super::packets::Chosen;

pub(super) const NO_PACKET: &str = "no packet fitted its peers, ports and direction";
pub(super) const OWNER_TABLES: &str = "nftables and its owner tables (Linux 5.13)";
/// The priority of a packet that is to be lost as it leaves.
pub(super) const DOOMED: u32 = 0x5351_0000;
/// No interface has this index, so a packet that is sent there is gone.
pub(super) const NOWHERE: u32 = i32::MAX as u32;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Manner {
    /// Neither end is told.
    Silent,
    Rejected,
}

pub(super) fn start(chosen: Chosen, percent: f64, manner: Manner) -> Result<Box<dyn Active>, Error> {
    // Before Linux 5.17 devices have no hook on the way out, and a sender may notice the drop.
    let tables = draft(&chosen, percent, manner, true)
        .install(&chosen.stack)
        .or_else(|_| draft(&chosen, percent, manner, false).install(&chosen.stack))
        .map_err(|error| chosen.stack.explain(OWNER_TABLES, &error))?;
    Ok(Box::new(Dropping { chosen, tables: Some(tables), percent, manner, seen: 0, dropped: 0, loss: None }))
}

/// A drop at the output hook is reported to the sender, and TCP then does not take it for a loss.
/// So with `at_devices` packets are only marked there, and vanish as they leave.
fn draft(chosen: &Chosen, percent: f64, manner: Manner, at_devices: bool) -> Draft {
    let mut draft = Draft::new();
    let filter = &chosen.filter;
    for &way in &filter.ways {
        let seen = Rule::default().count();
        let drawn = Rule::default().chance(percent).count();
        let actions = match manner {
            // The rejections themselves must get through.
            Manner::Rejected => vec![
                Rule::default().tcp_reset().pass(),
                Rule::default().icmp_type(libc::IPPROTO_ICMP, [3, 3]).pass(),
                Rule::default().icmp_type(libc::IPPROTO_ICMPV6, [1, 1]).pass(),
                seen,
                drawn,
                Rule::default().reject_with_reset(),
                Rule::default().reject_as_unreachable(),
            ],
            Manner::Silent if way == Way::Out && at_devices => {
                for device in &filter.interfaces {
                    let vanish = Rule::default().meta(Meta::Priority, Is::Equal, DOOMED).forward_to(NOWHERE);
                    draft.chain(
                        Family::Netdev,
                        &format!("leave-{}", device.index),
                        Some(Hook::Egress(&device.name, -1)),
                        [vanish],
                    );
                }
                let on_device = |index| {
                    Rule::default().meta(Meta::OutInterface, Is::Equal, index).set_priority(DOOMED).pass()
                };
                let marks = filter.interfaces.iter().map(|device| on_device(device.index));
                // An interface that has come since has no chain of ours.
                draft.chain(Family::Inet, "doom", None, marks.chain([Rule::default().discard()]));
                // One that another fault has marked is as good as gone.
                vec![
                    Rule::default().meta(Meta::Priority, Is::Equal, DOOMED).pass(),
                    seen,
                    drawn.go_to("doom"),
                ]
            }
            Manner::Silent => vec![seen, drawn.discard()],
        };
        filter.lead(&mut draft, Family::Inet, way, actions);
    }
    draft
}

struct Dropping {
    chosen: Chosen,
    /// `None` once it has stopped.
    tables: Option<Tables>,
    percent: f64,
    manner: Manner,
    seen: u64,
    dropped: u64,
    loss: Option<String>,
}

impl Dropping {
    fn measure(&mut self) -> Option<()> {
        let tables = self.tables.as_ref()?;
        let mut sums = (0, 0);
        for way in &self.chosen.filter.ways {
            let [seen, dropped] = *tables.counters(Family::Inet, way.chain()).ok()?.first_chunk()?;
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
        self.loss = self.chosen.stack.loss();
        // Its addresses may be someone else's by now.
        self.tables.take_if(|_| self.loss.is_some());
        self.loss.clone()
    }

    async fn stop(&mut self) {
        self.measure();
        self.tables = None;
    }

    fn effect(&self) -> Effect {
        let verb = if self.manner == Manner::Rejected { "rejected" } else { "dropped" };
        let detail = match self.seen {
            0 => NO_PACKET.to_owned(),
            seen => format!("{verb} {} of {}", self.dropped, count(seen, "packet")),
        };
        let share = self.dropped as f64 * 100.0 / self.seen.max(1) as f64;
        let effect = Effect {
            touched: Some(self.dropped),
            ..Effect::measured(self.dropped > 0, self.percent, share, "%", detail)
        };
        effect.unless_lost(self.loss.as_deref())
    }
}
