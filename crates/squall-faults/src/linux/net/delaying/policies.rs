//! Finds the policies of a network namespace that might treat the copy of a packet differently from its original.
//!
//! A copy comes from a raw socket of ours. It has another owner and cgroup, and is routed without regard to its ports.
//! It might so get past a firewall, or leave without IPsec. Everything here looks at the calling thread's namespace.

use std::io;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::netlink::{NETFILTER, SocketAddrNetlink, XFRM};
use rustix::net::{Protocol, RecvFlags, bind, recv};

use super::cgroups::Cgroups;
use super::legacy;
use crate::linux::net::filter::Flow;
use crate::linux::net::headers::Headers;
use crate::linux::net::netlink::{Attributes, DUMP, Socket, attribute, message};
use crate::linux::net::nft::{self, SocketRules};
use crate::linux::net::uapi::*;

/// How long it may take to notice a change that the kernel does not announce.
const UNANNOUNCED: Duration = Duration::from_millis(500);
const RULE_HEADER: usize = 12;

/// Why no copy may be sent, in words to follow "because the kernel lacks netem and".
pub(super) type Obstacle = &'static str;

pub(super) const FIREWALL: Obstacle = "the firewall goes by a packet's owner, cgroup or socket";
const IPSEC: Obstacle = "there are IPsec policies";
const ROUTING: Obstacle = "a routing rule goes by user, protocol or port";
const CGROUP: Obstacle = "a cgroup filters the packets of its sockets";
const UNREADABLE: Obstacle = "Squall cannot read the firewall, routing and IPsec policies";

/// The policies whose changes the kernel announces.
struct Announced {
    firewall: SocketRules,
    has_routing_rule: bool,
}

impl Announced {
    fn read() -> io::Result<Self> {
        Ok(Self { firewall: nft::rules_on_sockets()?, has_routing_rule: has_routing_rule()? })
    }
}

/// The other policies. The IPsec policy of a single socket is not announced.
struct Unannounced {
    firewall: SocketRules,
    has_ipsec: bool,
    cgroups: Cgroups,
}

impl Unannounced {
    fn read() -> io::Result<Self> {
        Ok(Self { firewall: legacy::rules_on_sockets()?, has_ipsec: has_ipsec()?, cgroups: Cgroups::read()? })
    }
}

pub(super) struct Policies {
    /// The sockets on which the kernel announces changes.
    listeners: io::Result<Vec<Socket>>,
    announced: Option<Announced>,
    unannounced: Option<Unannounced>,
    looked_at: Option<Instant>,
}

impl Policies {
    pub(super) fn watch() -> Self {
        let groups: [(_, &[u32]); 3] = [
            (Some(NETFILTER), &[NFNLGRP_NFTABLES]),
            (Some(XFRM), &[XFRMNLGRP_POLICY]),
            (None, &[RTNLGRP_IPV4_RULE, RTNLGRP_IPV6_RULE]),
        ];
        let listen = |(protocol, groups): (_, &[u32])| {
            let Some(socket) = open(protocol)? else { return Ok(None) };
            bind(&socket.0, &SocketAddrNetlink::new(0, groups.iter().map(|group| 1 << (group - 1)).sum()))?;
            io::Result::Ok(Some(socket))
        };
        let listeners = groups.into_iter().map(listen).filter_map(Result::transpose).collect();
        Self { listeners, announced: None, unannounced: None, looked_at: None }
    }

    /// The policies at this moment. `None` if they cannot be read.
    fn current(&mut self) -> Option<(&Announced, &Unannounced)> {
        let mut has_changed = self.looked_at.is_none();
        for listener in self.listeners.as_ref().ok()? {
            while let Ok(_) | Err(Errno::NOBUFS) = recv(&listener.0, &mut [0; 1], RecvFlags::empty()) {
                has_changed = true;
            }
        }
        let log = |error: &io::Error| tracing::debug!(%error, "{UNREADABLE}");
        if has_changed {
            self.announced = Announced::read().inspect_err(log).ok();
        }
        if has_changed || self.looked_at.is_some_and(|at| at.elapsed() > UNANNOUNCED) {
            self.unannounced = Unannounced::read().inspect_err(log).ok();
            self.looked_at = Some(Instant::now());
        }
        self.announced.as_ref().zip(self.unannounced.as_ref())
    }

    /// What rules out a copy of a packet at this moment, if anything does.
    pub(super) fn obstacle(&mut self, flow: Flow, headers: Headers) -> Option<Obstacle> {
        let Some((announced, unannounced)) = self.current() else { return Some(UNREADABLE) };
        let outgoing = (flow == Flow::Out).then_some(headers);
        let is_outgoing_udp = outgoing.is_some() && headers.protocol == libc::IPPROTO_UDP;
        let applies = |rules: SocketRules| if is_outgoing_udp { rules.on_udp } else { rules.any };
        (applies(announced.firewall) || applies(unannounced.firewall))
            .then_some(FIREWALL)
            .or(announced.has_routing_rule.then_some(ROUTING))
            .or(unannounced.has_ipsec.then_some(IPSEC))
            .or_else(|| unannounced.cgroups.may_filter(outgoing).then_some(CGROUP))
    }

    /// Whether a firewall rule may go by the owner of an outgoing packet of a protocol at this moment.
    pub(super) fn may_go_by_owner(&mut self, protocol: Option<i32>) -> bool {
        let applies = |rules: SocketRules| {
            if protocol == Some(libc::IPPROTO_UDP) { rules.on_udp_owner } else { rules.any }
        };
        self.current().is_none_or(|(announced, unannounced)| {
            applies(announced.firewall) || applies(unannounced.firewall)
        })
    }
}

/// `None` if the kernel lacks the protocol.
fn open(protocol: Option<Protocol>) -> io::Result<Option<Socket>> {
    match Socket::open(protocol) {
        Err(error) if error.raw_os_error() == Some(libc::EPROTONOSUPPORT) => Ok(None),
        socket => socket.map(Some),
    }
}

fn has_ipsec() -> io::Result<bool> {
    let Some(socket) = open(Some(XFRM))? else { return Ok(false) };
    Ok(!socket.ask(&message(XFRM_MSG_GETPOLICY, DUMP, &[], &Attributes::default()))?.is_empty())
}

fn has_routing_rule() -> io::Result<bool> {
    let request = message(libc::RTM_GETRULE, DUMP, &[0; RULE_HEADER], &Attributes::default());
    let rules = match Socket::open(None)?.ask(&request) {
        // The kernel has no policy routing.
        Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => Vec::new(),
        rules => rules?,
    };
    let selectors = [FRA_UID_RANGE, FRA_IP_PROTO, FRA_SPORT_RANGE, FRA_DPORT_RANGE];
    let mut details = rules.iter().filter_map(|rule| rule.get(RULE_HEADER..));
    Ok(details.any(|details| selectors.iter().any(|kind| attribute(details, *kind).is_some())))
}
