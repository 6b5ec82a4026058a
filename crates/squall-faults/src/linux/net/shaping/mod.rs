//! Sends the chosen packets through a queue of the fault's own, and touches nobody else's.
//!
//! Each direction has an ifb device, which hands packets back to where they were taken from. Owner
//! tables lead them there, so the effect ends with this process and only an idle device needs the lease.

mod device;
mod gauge;
mod qdisc;
mod rivals;
mod rules;
mod shape;
mod support;
mod undo;

use std::io;
use std::time::Duration;

use async_trait::async_trait;
use squall_core::Error;
use squall_core::fault::{Active, Context, Effect, Plan, Site};

use self::device::Device;
pub(super) use self::device::is_our_device;
use self::gauge::{Gauge, Tally};
pub(super) use self::shape::Shape;
pub(crate) use self::undo::RemoveDevices;
use super::filter::Way;
use super::nft::Tables;
use super::packets::{Chosen, Direction, Packets};
use super::stack::Stack;

const IFB: &str = "ifb devices (the module `ifb`)";
const FORWARDING: &str = "nftables, its owner tables and `fwd` (Linux 5.17 and the module `nft_fwd_netdev`)";

/// The kernel lacks a part. Nothing has been changed, and no lease is held.
pub(super) struct Missing {
    pub(super) chosen: Chosen,
    pub(super) error: Error,
}

/// A step that failed, with the part of the kernel that it asked for.
struct Setback {
    feature: String,
    error: io::Error,
}

impl Setback {
    fn at(feature: &str) -> impl Fn(io::Error) -> Self {
        move |error| Self { feature: feature.to_owned(), error }
    }

    fn is_lack(&self) -> bool {
        matches!(self.error.raw_os_error(), Some(libc::ENOENT | libc::EOPNOTSUPP | libc::EPROTONOSUPPORT))
    }

    fn explain(&self, stack: &Stack) -> Error {
        match self.is_lack() {
            true => Error::failed(format!(
                "cannot shape the packets of {}: the kernel lacks {}\n\
                 help: install the kernel's extra modules; `squall doctor` lists the kinds that work here",
                stack.describe(),
                self.feature
            )),
            false => stack.explain(&self.feature, &self.error),
        }
    }
}

/// Whether faults that need this qdisc, `netem` or `tbf`, can work. It changes nothing here.
pub(crate) fn support(qdisc: &str) -> Result<(), String> {
    support::trial(qdisc).map_err(|setback| match setback.is_lack() {
        true => format!("the kernel lacks {}", setback.feature),
        false => format!("cannot try {}: {}", setback.feature, squall_os::error_text(&setback.error)),
    })
}

/// Fails if the kernel is known to lack a part. Without the right to try, `start` finds out.
pub(super) async fn plan(packets: &Packets, shape: Shape, site: &Site) -> Result<Plan<Chosen>, Error> {
    let plan = packets.plan(Direction::Out, site).await?;
    match support::trial(shape.qdisc(0).kind) {
        Err(setback) if setback.is_lack() => Err(setback.explain(&plan.target.stack)),
        _ => Ok(plan),
    }
}

pub(super) async fn start(
    chosen: Chosen,
    shape: Shape,
    cx: &Context,
) -> Result<Result<Box<dyn Active>, Missing>, Error> {
    let stack = &chosen.stack;
    let filter = &chosen.filter;
    let names: Vec<String> = filter.ways.iter().map(|_| device::fresh_name()).collect();
    let removal = RemoveDevices::of(stack, &names).map_err(|error| stack.explain("namespaces", &error))?;
    let injecting = cx.leases.take(removal.undo(stack)).await?;
    let installed = match make_devices(&chosen, shape, &names) {
        Ok(devices) => {
            if let Err(refusal) = rivals::wait_out(&chosen, &names).await {
                injecting.finish();
                return Err(refusal);
            }
            lead_to(devices, &chosen, shape)
        }
        Err(setback) => Err(setback),
    };
    match installed {
        Ok((lanes, tables)) => {
            injecting.finish();
            let tables = Some(tables);
            let tally = Tally::default();
            Ok(Ok(Box::new(Shaping { chosen, shape, lanes, tables, tally, loss: None })))
        }
        Err(setback) => {
            match removal.is_done_in(stack).await {
                true => injecting.withdraw(),
                false => injecting.finish(),
            }
            let error = setback.explain(stack);
            if setback.is_lack() { Ok(Err(Missing { chosen, error })) } else { Err(error) }
        }
    }
}

fn make_devices(chosen: &Chosen, shape: Shape, names: &[String]) -> Result<Vec<(Way, Device)>, Setback> {
    let qdisc = shape.qdisc(chosen.filter.interfaces.iter().map(|each| each.mtu).max().unwrap_or_default());
    let make = |(&way, name): (&Way, &String)| {
        let device = Device::make(&chosen.stack, name, &rivals::alias(&chosen.filter, way));
        let device = device.map_err(Setback::at(IFB))?;
        device.install(&qdisc).map_err(Setback::at(&qdisc::feature(qdisc.kind)))?;
        Ok((way, device))
    };
    chosen.filter.ways.iter().zip(names).map(make).collect()
}

fn lead_to(
    devices: Vec<(Way, Device)>,
    chosen: &Chosen,
    shape: Shape,
) -> Result<(Vec<Lane>, Tables), Setback> {
    let lane = |(way, device): (Way, Device)| {
        let watched = Device::find(&chosen.stack, &device.name)?.ok_or(io::ErrorKind::NotFound)?;
        Ok(Lane { way, gauge: Gauge::start(watched, shape.sampling())?, device })
    };
    let lanes: Vec<Lane> =
        devices.into_iter().map(lane).collect::<io::Result<_>>().map_err(Setback::at(IFB))?;
    let addresses = chosen.stack.addresses().map_err(Setback::at("netlink"))?;
    let ends = lanes.iter().map(|lane| (lane.way, lane.device.index));
    let tables = rules::draft(&chosen.filter, shape, ends, &addresses).install(&chosen.stack);
    Ok((lanes, tables.map_err(Setback::at(FORWARDING))?))
}

/// One direction's queue.
struct Lane {
    way: Way,
    device: Device,
    gauge: Gauge,
}

struct Shaping {
    chosen: Chosen,
    shape: Shape,
    lanes: Vec<Lane>,
    /// `None` once it has stopped.
    tables: Option<Tables>,
    tally: Tally,
    loss: Option<String>,
}

impl Shaping {
    /// `None` if a queue is no longer there.
    fn measure(&mut self) -> Option<()> {
        let mut tally = Tally { rules: self.tally.rules, ..Tally::default() };
        for lane in &self.lanes {
            let queue = lane.device.queue().ok()?.filter(|queue| queue.kind == self.shape.qdisc(0).kind)?;
            tally.add(&queue, lane.device.delivered().ok()?, lane.gauge.read());
        }
        if let Some(tables) = &self.tables {
            tally.rules =
                rules::counts(tables, self.lanes.iter().map(|lane| lane.way)).unwrap_or(tally.rules);
        }
        self.tally = tally;
        Some(())
    }
}

#[async_trait]
impl Active for Shaping {
    async fn observe(&mut self) -> Option<String> {
        let removal = self.measure().is_none().then(|| "someone else removed its queue".to_owned());
        self.loss = self.chosen.stack.loss().or(removal);
        if self.loss.is_some() {
            // Packets that are led to a device which is gone would be lost.
            self.tables = None;
        }
        self.loss.clone()
    }

    async fn stop(&mut self) {
        self.measure();
        self.tables = None;
        for lane in &self.lanes {
            // It no longer stands in another fault's way, and draining says nothing about its rate.
            let _ = lane.device.set_alias(rivals::ENDED);
            lane.gauge.stop_rating();
        }
        let devices: Vec<&Device> = self.lanes.iter().map(|lane| &lane.device).collect();
        device::drain(&devices, Duration::from_secs(5)).await;
        self.measure();
        self.tally.has_ended = true;
        // Their sockets would keep the namespace of a container that has exited.
        self.lanes.clear();
    }

    fn effect(&self) -> Effect {
        self.shape.effect(&self.tally).unless_lost(self.loss.as_deref())
    }
}
