//! Finds the policies of a network namespace that might treat the copy of a packet differently from its original.
//!
//! A copy comes from a raw socket of ours. It has another owner and cgroup, and is routed without regard to its ports.
//! It might so get past a firewall, or leave without IPsec. Everything here looks at the calling thread's namespace.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::netlink::{NETFILTER, SocketAddrNetlink, XFRM};
use rustix::net::{AddressFamily, Protocol, RecvFlags, SocketType, bind, recv, socket};

use crate::linux::net::netlink::{Attributes, DUMP, Socket, attribute, message, word};
use crate::linux::net::nft::{SOCKET_MATCHES, has_rule_on_sockets};
use crate::linux::net::uapi::*;

/// How long it may take to notice a change that the kernel does not announce.
const UNANNOUNCED: Duration = Duration::from_millis(500);
const RULE_HEADER: usize = 12;

/// Why no copy may be sent, in words to follow "because the kernel lacks netem and".
pub(super) type Obstacle = &'static str;

pub(super) const FIREWALL: Obstacle = "the firewall goes by a packet's owner, cgroup or socket";
const IPSEC: Obstacle = "there are IPsec policies";
const ROUTING: Obstacle = "a routing rule goes by user, protocol or port";
const CGROUP: Obstacle = "a cgroup filters the packets of its processes";
const UNREADABLE: Obstacle = "Squall cannot read the firewall, routing and IPsec policies";

type Check = (fn() -> io::Result<bool>, Obstacle);

fn first_obstacle(checks: &[Check]) -> Option<Obstacle> {
    checks.iter().find_map(|(is_there, obstacle)| match is_there() {
        Ok(is_there) => is_there.then_some(*obstacle),
        Err(error) => {
            tracing::debug!(%error, "cannot tell whether {obstacle}");
            Some(UNREADABLE)
        }
    })
}

pub(super) struct Policies {
    /// The sockets on which the kernel announces changes.
    listeners: io::Result<Vec<Socket>>,
    announced: Option<Obstacle>,
    unannounced: Option<Obstacle>,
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

    /// What rules out a copy at this moment, if anything does.
    pub(super) fn obstacle(&mut self) -> Option<Obstacle> {
        let Ok(listeners) = &self.listeners else { return Some(UNREADABLE) };
        let mut has_changed = self.looked_at.is_none();
        for listener in listeners {
            while let Ok(_) | Err(Errno::NOBUFS) = recv(&listener.0, &mut [0; 1], RecvFlags::empty()) {
                has_changed = true;
            }
        }
        if has_changed {
            self.announced = first_obstacle(&[(has_rule_on_sockets, FIREWALL), (has_routing_rule, ROUTING)]);
        }
        if has_changed || self.looked_at.is_some_and(|at| at.elapsed() > UNANNOUNCED) {
            // The IPsec policy of a single socket is not announced.
            self.unannounced = first_obstacle(&[
                (has_legacy_rule_on_sockets, FIREWALL),
                (has_ipsec, IPSEC),
                (has_cgroup_filter, CGROUP),
            ]);
            self.looked_at = Some(Instant::now());
        }
        self.announced.or(self.unannounced)
    }

    /// Whether a firewall rule may go by a packet's owner at this moment.
    pub(super) fn may_go_by_owner(&mut self) -> bool {
        let found = [self.obstacle(), self.unannounced];
        found.into_iter().flatten().any(|obstacle| [FIREWALL, UNREADABLE].contains(&obstacle))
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

/// Looks into the tables of `iptables-legacy`, which nftables does not list.
fn has_legacy_rule_on_sockets() -> io::Result<bool> {
    for (list, family, level) in [
        ("ip_tables_names", AddressFamily::INET, libc::IPPROTO_IP),
        ("ip6_tables_names", AddressFamily::INET6, libc::IPPROTO_IPV6),
    ] {
        let names = match fs::read_to_string(Path::new("/proc/thread-self/net").join(list)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            names => names?,
        };
        for name in names.lines() {
            let rules = legacy_table(family, level, name)?;
            if SOCKET_MATCHES.iter().any(|name| rules.windows(name.len()).any(|bytes| bytes == *name)) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// The bytes of a table's rules, in which each match has its name.
fn legacy_table(family: AddressFamily, level: i32, name: &str) -> io::Result<Vec<u8>> {
    // `struct ipt_getinfo` and `struct ipt_get_entries` begin with the table's name. The first ends with the size of
    // the rules. In the second that size follows the name, and then come the rules.
    const NAME: usize = 32;
    const INFO: usize = 84;
    let socket = socket(family, SocketType::DGRAM, None)?;
    let get = |option, mut buffer: Vec<u8>, length: usize| {
        buffer.resize(length, 0);
        let mut length = length as libc::socklen_t;
        // SAFETY: the buffer has the length that is given, and both outlive the call.
        let status = unsafe {
            libc::getsockopt(socket.as_raw_fd(), level, option, buffer.as_mut_ptr().cast(), &mut length)
        };
        if status == 0 { Ok(buffer) } else { Err(io::Error::last_os_error()) }
    };
    let info = get(IPT_SO_GET_INFO, name.into(), INFO)?;
    let size = word(&info, INFO - 4).unwrap_or_default();
    let header = (NAME + 4).next_multiple_of(align_of::<u64>());
    get(IPT_SO_GET_ENTRIES, [&info[..NAME], &size.to_ne_bytes()].concat(), header + size as usize)
}

/// Whether a BPF program filters what a process of the namespace sends, as for systemd's `IPAddressDeny`.
fn has_cgroup_filter() -> io::Result<bool> {
    let namespace = fs::metadata("/proc/thread-self/ns/net")?.ino();
    let processes = fs::read_dir("/proc")?.flatten().map(|entry| entry.path());
    let memberships = processes
        .filter(|process| fs::metadata(process.join("ns/net")).is_ok_and(|its| its.ino() == namespace))
        .filter_map(|process| fs::read_to_string(process.join("cgroup")).ok());
    let unified = |text: String| text.lines().find_map(|line| line.strip_prefix("0::")).map(str::to_owned);
    // The root stands in for the cgroups that are out of sight, as those of a pod's other containers are.
    let cgroups: BTreeSet<String> = memberships.filter_map(unified).chain([String::new()]).collect();
    let mut folders = cgroups.iter().flat_map(|cgroup| {
        ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"].map(|mount| File::open(format!("{mount}{cgroup}")))
    });
    Ok(folders.any(|folder| folder.is_ok_and(|folder| has_egress_program(&folder))))
}

fn has_egress_program(cgroup: &File) -> bool {
    // The words of `union bpf_attr`. The kernel puts the number of programs in the seventh.
    let mut query = [0_u32; 32];
    query[..3].copy_from_slice(&[cgroup.as_raw_fd() as u32, BPF_CGROUP_INET_EGRESS, BPF_F_QUERY_EFFECTIVE]);
    // SAFETY: the kernel writes only within `query`, which has the size that is given and holds no pointer.
    let status =
        unsafe { libc::syscall(libc::SYS_bpf, BPF_PROG_QUERY, query.as_mut_ptr(), size_of_val(&query)) };
    status == 0 && query[6] > 0
}
