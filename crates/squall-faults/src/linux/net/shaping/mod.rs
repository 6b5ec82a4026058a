//! Sends the chosen packets through a queue of the fault's own, and touches nobody else's.
//!
//! Each direction has an ifb device, which hands packets back to where they were taken from. Owner
//! tables lead them there, so the effect ends with this process and only an idle device needs the lease.

mod conflicts;
mod device;
mod gauge;
mod qdisc;
mod rules;
mod shape;
mod support;
mod undo;

use std::io;
use std::time::Duration;

use async_trait::async_trait;
use squall_core::fault::{Active, Context, Effect, Plan, Site};
use squall_core::{Error, failed};

use self::device::Device;
use self::gauge::{Gauge, Totals};
use super::filter::Flow;
use super::namespace::NetNamespace;
use super::nft::Tables;
use super::target::PacketTarget;
use crate::params::packets::{Direction, Packets};
use crate::params::shape::Shape;

pub(crate) use self::undo::RemoveDevices;

const IFB: &str = "ifb devices (the module `ifb`)";
const FORWARDING: &str = "nftables, its owner tables and `fwd` (Linux 5.17 and the module `nft_fwd_netdev`)";

/// The kernel lacks a part. Nothing has been changed, and no lease is held.
pub(crate) struct Missing {
    pub(crate) target: PacketTarget,
    pub(crate) error: Error,
}

/// A step that failed, with the part of the kernel that it asked for.
struct KernelError {
    feature: String,
    error: io::Error,
}

impl KernelError {
    fn at(feature: &str) -> impl Fn(io::Error) -> Self {
        move |error| Self { feature: feature.to_owned(), error }
    }

    fn is_missing_feature(&self) -> bool {
        matches!(self.error.raw_os_error(), Some(libc::ENOENT | libc::EOPNOTSUPP | libc::EPROTONOSUPPORT))
    }

    fn explain(&self, netns: &NetNamespace) -> Error {
        match self.is_missing_feature() {
            true => {
                failed!("cannot shape the packets of {}: the kernel lacks {}", netns.describe(), self.feature)
                    .with_help(
                        "install the kernel's extra modules; `squall doctor` lists the kinds that work here",
                    )
            }
            false => netns.explain(&self.feature, &self.error),
        }
    }
}

/// Whether faults that need this qdisc, `netem` or `tbf`, can work. It changes nothing here.
pub(crate) fn support(qdisc: &str) -> Result<(), Error> {
    support::trial(qdisc).map_err(|failure| match failure.is_missing_feature() {
        true => failed!("the kernel lacks {}", failure.feature),
        false => failed!("cannot try {}: {}", failure.feature, squall_os::error_text(&failure.error)),
    })
}

/// Plans a shaping fault, and fails if the kernel is known to lack a feature. Without the right to try, `start` finds
/// out.
pub(crate) async fn plan(packets: &Packets, shape: Shape, site: &Site) -> Result<Plan<PacketTarget>, Error> {
    let plan = packets.plan(Direction::Out, site).await?;
    match support::trial(shape.qdisc(0).kind) {
        Err(failure) if failure.is_missing_feature() => Err(failure.explain(&plan.target.netns)),
        _ => Ok(plan),
    }
}

pub(crate) async fn start(
    target: PacketTarget,
    shape: Shape,
    cx: &Context,
) -> Result<Result<Box<dyn Active>, Missing>, Error> {
    let netns = &target.netns;
    let filter = &target.filter;
    let names: Vec<String> = filter.flows.iter().map(|_| device::fresh_name()).collect();
    let removal = RemoveDevices::of(netns, &names).map_err(|error| netns.explain("namespaces", &error))?;
    let injecting = cx.leases.take(removal.undo(netns)).await?;
    let installed = match make_devices(&target, shape, &names) {
        Ok(devices) => {
            if let Err(refusal) = conflicts::wait_until_free(&target, &names).await {
                injecting.finish();
                return Err(refusal);
            }
            route_to(devices, &target, shape, cx.seed)
        }
        Err(failure) => Err(failure),
    };
    match installed {
        Ok((channels, tables)) => {
            injecting.finish();
            let tables = Some(tables);
            let totals = Totals::default();
            Ok(Ok(Box::new(Shaping { target, shape, channels, tables, totals, loss: None })))
        }
        Err(failure) => {
            match removal.is_done_in(netns).await {
                true => injecting.withdraw(),
                false => injecting.finish(),
            }
            let error = failure.explain(netns);
            if failure.is_missing_feature() { Ok(Err(Missing { target, error })) } else { Err(error) }
        }
    }
}

fn make_devices(
    target: &PacketTarget,
    shape: Shape,
    names: &[String],
) -> Result<Vec<(Flow, Device)>, KernelError> {
    let qdisc = shape.qdisc(target.filter.interfaces.iter().map(|each| each.mtu).max().unwrap_or_default());
    let make = |(&flow, name): (&Flow, &String)| {
        let device = Device::make(&target.netns, name, &conflicts::alias(&target.filter, flow));
        let device = device.map_err(KernelError::at(IFB))?;
        device.install(&qdisc).map_err(KernelError::at(&qdisc::feature(qdisc.kind)))?;
        Ok((flow, device))
    };
    target.filter.flows.iter().zip(names).map(make).collect()
}

fn route_to(
    devices: Vec<(Flow, Device)>,
    target: &PacketTarget,
    shape: Shape,
    seed: u64,
) -> Result<(Vec<Channel>, Tables), KernelError> {
    let channel = |(flow, device): (Flow, Device)| {
        let watched = Device::find(&target.netns, &device.name)?.ok_or(io::ErrorKind::NotFound)?;
        Ok(Channel { flow, gauge: Gauge::start(watched, shape.sampling())?, device })
    };
    let channels: Vec<Channel> =
        devices.into_iter().map(channel).collect::<io::Result<_>>().map_err(KernelError::at(IFB))?;
    let addresses = target.netns.addresses().map_err(KernelError::at("netlink"))?;
    let ends = channels.iter().map(|channel| (channel.flow, channel.device.index));
    let tables = rules::ruleset(&target.filter, shape, ends, &addresses, seed).install(&target.netns);
    Ok((channels, tables.map_err(KernelError::at(FORWARDING))?))
}

/// One direction's queue.
struct Channel {
    flow: Flow,
    device: Device,
    gauge: Gauge,
}

struct Shaping {
    target: PacketTarget,
    shape: Shape,
    channels: Vec<Channel>,
    /// The installed rules. `None` once the fault has stopped.
    tables: Option<Tables>,
    totals: Totals,
    loss: Option<String>,
}

impl Shaping {
    /// Reads the counters. `None` if a queue is no longer there.
    fn measure(&mut self) -> Option<()> {
        self.target.note_callers(self.tables.as_ref(), rules::family);
        let mut totals = Totals { rules: self.totals.rules, ..Totals::default() };
        for channel in &self.channels {
            let queue =
                channel.device.queue().ok()?.filter(|queue| queue.kind == self.shape.qdisc(0).kind)?;
            totals.add(&queue, channel.device.delivered().ok()?, channel.gauge.read());
        }
        if let Some(tables) = &self.tables {
            totals.rules = rules::counts(tables, self.channels.iter().map(|channel| channel.flow))
                .unwrap_or(totals.rules);
        }
        self.totals = totals;
        Some(())
    }
}

#[async_trait]
impl Active for Shaping {
    async fn observe(&mut self) -> Option<String> {
        let removal = self.measure().is_none().then(|| "someone else removed its queue".to_owned());
        let followed = self.target.filter.followed.clone();
        self.loss = self.target.keep_up(self.tables.as_ref()).await.or(removal);
        for channel in self.channels.iter().filter(|_| self.target.filter.followed != followed) {
            // Faults that start later read from the alias which peers are taken.
            let _ = channel.device.set_alias(&conflicts::alias(&self.target.filter, channel.flow));
        }
        if self.loss.is_some() {
            // Packets that are led to a device which is gone would be lost.
            self.tables = None;
        }
        self.loss.clone()
    }

    async fn stop(&mut self) {
        self.measure();
        self.tables = None;
        for channel in &self.channels {
            // It no longer stands in another fault's way, and draining says nothing about its rate.
            let _ = channel.device.set_alias(conflicts::ENDED);
            channel.gauge.stop_rating();
        }
        let devices: Vec<&Device> = self.channels.iter().map(|channel| &channel.device).collect();
        device::drain(&devices, Duration::from_secs(5)).await;
        self.measure();
        self.totals.has_ended = true;
        // Their sockets would keep the namespace of a container that has exited.
        self.channels.clear();
    }

    fn effect(&self) -> Effect {
        self.target.qualify(self.shape.effect(&self.totals), self.loss.as_deref())
    }
}
