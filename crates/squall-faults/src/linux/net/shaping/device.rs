//! An ifb device of ours, and the qdisc at its root. The numbers are those of `rtnetlink.h` and `if_link.h`.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::time::Duration;

use squall_os::wait_until;

use super::qdisc::Qdisc;
use crate::linux::net::namespace::{DEVICE_PREFIX, LINK_HEADER, LINK_INDEX, NetNamespace, is_our_device};
use crate::linux::net::netlink::{ACK, Attributes, CREATE, DUMP, Socket, attribute, message, word};
use crate::linux::net::uapi::*;

// The size of `struct tcmsg`, and offsets in it.
const QDISC_HEADER: usize = 20;
const QDISC_INDEX: usize = 4;
const QDISC_PARENT: usize = 12;
// Offsets in `struct tc_stats`.
const STATS_DROPS: usize = 12;
const STATS_OVERLIMITS: usize = 16;
const STATS_QLEN: usize = 28;

const TC_H_ROOT: u32 = u32::MAX;

/// A random device name, so that an undo can go by the name alone. The kernel takes an alias only in a second step.
pub(super) fn fresh_name() -> String {
    format!("{DEVICE_PREFIX}{:09x}", RandomState::new().hash_one(std::process::id()) >> 28)
}

fn text(details: &[u8], kind: u16) -> Option<String> {
    Some(String::from_utf8_lossy(attribute(details, kind)?.strip_suffix(b"\0")?).into_owned())
}

/// The name and the alias of each device of Squall's.
pub(super) fn aliases(netns: &NetNamespace) -> io::Result<Vec<(String, String)>> {
    let request = message(libc::RTM_GETLINK, DUMP, &[0; LINK_HEADER], &Attributes::default());
    let read = |link: &Vec<u8>| {
        let details = link.get(LINK_HEADER..)?;
        Some((text(details, libc::IFLA_IFNAME)?, text(details, libc::IFLA_IFALIAS)?))
    };
    Ok(netns
        .socket(None)?
        .ask(&request)?
        .iter()
        .filter_map(read)
        .filter(|(name, _)| is_our_device(name))
        .collect())
}

/// A root qdisc as the kernel reports it.
pub(super) struct Queue {
    pub(super) kind: String,
    options: Vec<u8>,
    pub(super) sent_bytes: u64,
    pub(super) dropped: u32,
    /// How often a packet had to wait for its turn.
    pub(super) throttled: u32,
    pub(super) waiting: u32,
}

pub(super) struct Device {
    socket: Socket,
    pub(super) name: String,
    pub(super) index: u32,
}

impl Device {
    /// Creates an ifb device, which stays down until it has its qdisc.
    pub(super) fn make(netns: &NetNamespace, name: &str, alias: &str) -> io::Result<Self> {
        let kind = Attributes::default().text(libc::IFLA_INFO_KIND, "ifb");
        let link = Attributes::default().text(libc::IFLA_IFNAME, name).nest(libc::IFLA_LINKINFO, &kind);
        netns.socket(None)?.ask(&message(libc::RTM_NEWLINK, CREATE | ACK, &[0; LINK_HEADER], &link))?;
        let device = Self::find(netns, name)?.ok_or(io::ErrorKind::NotFound)?;
        device.set_alias(alias)?;
        // With an address it would send packets of its own, which would be counted. Fails if IPv6 is off.
        let no_address = Attributes::default().nest(
            libc::AF_INET6 as u16,
            &Attributes::default().bytes(IFLA_INET6_ADDR_GEN_MODE, &[IN6_ADDR_GEN_MODE_NONE]),
        );
        let _ =
            device.link(libc::RTM_SETLINK, 0, &Attributes::default().nest(libc::IFLA_AF_SPEC, &no_address));
        Ok(device)
    }

    pub(super) fn find(netns: &NetNamespace, name: &str) -> io::Result<Option<Self>> {
        let socket = netns.socket(None)?;
        let named = Attributes::default().text(libc::IFLA_IFNAME, name);
        let index = match socket.ask(&message(libc::RTM_GETLINK, 0, &[0; LINK_HEADER], &named)) {
            Err(error) if error.raw_os_error() == Some(libc::ENODEV) => None,
            links => links?.first().and_then(|link| word(link, LINK_INDEX)),
        };
        Ok(index.map(|index| Self { socket, name: name.to_owned(), index }))
    }

    /// Sends a request about this link, and turns `flags` on.
    fn link(&self, request: u16, flags: u32, details: &Attributes) -> io::Result<Vec<Vec<u8>>> {
        let header = [0, self.index, flags, flags].map(u32::to_ne_bytes).concat();
        self.socket.ask(&message(request, ACK, &header, details))
    }

    pub(super) fn set_alias(&self, alias: &str) -> io::Result<()> {
        self.link(libc::RTM_SETLINK, 0, &Attributes::default().bytes(libc::IFLA_IFALIAS, alias.as_bytes()))
            .map(drop)
    }

    fn set_qdisc(&self, qdisc: &Qdisc, flags: u16) -> io::Result<()> {
        let header = [0, self.index, 0, TC_H_ROOT, 0].map(u32::to_ne_bytes).concat();
        let details =
            Attributes::default().text(libc::TCA_KIND, qdisc.kind).bytes(libc::TCA_OPTIONS, &qdisc.options);
        self.socket.ask(&message(libc::RTM_NEWQDISC, flags | ACK, &header, &details)).map(drop)
    }

    /// Sets the qdisc and reads it back, since the kernel ignores options that it does not know and caps large values.
    pub(super) fn install(&self, qdisc: &Qdisc) -> io::Result<()> {
        self.set_qdisc(qdisc, CREATE)?;
        self.link(libc::RTM_SETLINK, libc::IFF_UP as u32, &Attributes::default())?;
        match self.queue()? {
            Some(queue) if queue.kind == qdisc.kind && qdisc.agrees_with(&queue.options) => Ok(()),
            _ => {
                Err(io::Error::other(format!("the kernel did not set {} up as it was asked to", qdisc.kind)))
            }
        }
    }

    pub(super) fn queue(&self) -> io::Result<Option<Queue>> {
        let request = message(libc::RTM_GETQDISC, DUMP, &[0; QDISC_HEADER], &Attributes::default());
        let is_ours = |qdisc: &&Vec<u8>| {
            word(qdisc, QDISC_INDEX) == Some(self.index) && word(qdisc, QDISC_PARENT) == Some(TC_H_ROOT)
        };
        let read = |qdisc: &Vec<u8>| {
            let details = qdisc.get(QDISC_HEADER..)?;
            let counters = attribute(details, libc::TCA_STATS)?;
            Some(Queue {
                kind: text(details, libc::TCA_KIND)?,
                options: attribute(details, libc::TCA_OPTIONS)?.to_vec(),
                sent_bytes: u64::from_ne_bytes(*counters.first_chunk()?),
                dropped: word(counters, STATS_DROPS)?,
                throttled: word(counters, STATS_OVERLIMITS)?,
                waiting: word(counters, STATS_QLEN)?,
            })
        };
        Ok(self.socket.ask(&request)?.iter().find(is_ours).and_then(read))
    }

    /// The packets that have left the queue. Like nftables, and unlike a qdisc, it counts an offloaded batch as one.
    pub(super) fn delivered(&self) -> io::Result<u64> {
        let links = self.link(libc::RTM_GETLINK, 0, &Attributes::default())?;
        let read =
            |link: &Vec<u8>| attribute(link.get(LINK_HEADER..)?, libc::IFLA_STATS64)?.first_chunk().copied();
        Ok(u64::from_ne_bytes(links.first().and_then(read).ok_or(io::ErrorKind::InvalidData)?))
    }

    pub(super) fn remove(&self) -> io::Result<()> {
        match self.link(libc::RTM_DELLINK, 0, &Attributes::default()) {
            Err(error) if error.raw_os_error() != Some(libc::ENODEV) => Err(error),
            _ => Ok(()),
        }
    }
}

/// Gives the packets that still wait up to `limit` to be delivered.
pub(super) async fn drain(devices: &[&Device], limit: Duration) {
    let backlog = |device: &Device| device.queue().ok().flatten().filter(|queue| queue.waiting > 0);
    for device in devices {
        if backlog(device).is_some_and(|queue| queue.kind == "tbf") {
            let _ = device.set_qdisc(&Qdisc::wide_open(), 0);
        }
    }
    let _ =
        wait_until(limit, || io::Result::Ok(devices.iter().all(|device| backlog(device).is_none()))).await;
}
