//! Reads the tables of `iptables-legacy`, which nftables does not list.

use std::collections::HashSet;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::{fs, io};

use rustix::net::{AddressFamily, SocketType, socket};

use crate::linux::net::netlink::word;
use crate::linux::net::nft::{NOT_UDP, SOCKET_MATCHES, SocketRules};
use crate::linux::net::uapi::*;

// `struct ipt_getinfo` and `struct ipt_get_entries` begin with the table's name. The first goes on with a mask of the
// hooks, where each hook's rules begin and where its last rule is, and ends with the size of the rules. In the second
// that size follows the name, and then come the rules.
const NAME: usize = 32;
const FIRST_RULES: usize = 36;
const LAST_RULES: usize = 56;
const INFO: usize = 84;
/// The length of a target's header, in which the name follows two bytes of size.
const TARGET_HEADER: usize = 32;

/// Where a rule has its protocol, its flags of negation, and the offsets of its target and of the next rule.
struct Layout {
    protocol: usize,
    negations: usize,
    offsets: usize,
}

const IPT_ENTRY: Layout = Layout { protocol: 80, negations: 83, offsets: 88 };
const IP6T_ENTRY: Layout = Layout { protocol: 128, negations: 132, offsets: 140 };

/// Looks at the tables of the calling thread's namespace.
pub(super) fn rules_on_sockets() -> io::Result<SocketRules> {
    let mut found = SocketRules::default();
    for (list, family, level, layout) in [
        ("ip_tables_names", AddressFamily::INET, libc::IPPROTO_IP, IPT_ENTRY),
        ("ip6_tables_names", AddressFamily::INET6, libc::IPPROTO_IPV6, IP6T_ENTRY),
    ] {
        let names = match fs::read_to_string(Path::new("/proc/thread-self/net").join(list)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            names => names?,
        };
        for name in names.lines() {
            let (info, rules) = table(family, level, name)?;
            if names_a_socket_match(&rules) {
                found.any = true;
                found.on_udp |= outgoing_udp_meets_one(&info, &rules, &layout).unwrap_or(true);
            }
        }
    }
    Ok(SocketRules { on_udp_owner: found.on_udp, ..found })
}

fn names_a_socket_match(rules: &[u8]) -> bool {
    SOCKET_MATCHES.iter().any(|name| rules.windows(name.len()).any(|bytes| bytes == *name))
}

/// Follows the jumps from each hook on the way out, in search of a match on sockets. `None` if the rules are malformed.
fn outgoing_udp_meets_one(info: &[u8], rules: &[u8], layout: &Layout) -> Option<bool> {
    let used = word(info, NAME)?;
    let hooks = [libc::NF_INET_LOCAL_OUT, libc::NF_INET_POST_ROUTING].map(|hook| hook as usize);
    let places = |list: usize| -> Vec<usize> {
        let hooks = hooks.iter().filter(|hook| used >> **hook & 1 == 1);
        hooks.filter_map(|hook| Some(word(info, list + 4 * hook)? as usize)).collect()
    };
    let (mut ahead, last, mut seen) = (places(FIRST_RULES), places(LAST_RULES), HashSet::new());
    while let Some(place) = ahead.pop() {
        let rule = rules.get(place..)?;
        let short = |at: usize| rule.get(at..)?.first_chunk().copied().map(u16::from_ne_bytes);
        let [target, next] = [short(layout.offsets)?, short(layout.offsets + 2)?].map(usize::from);
        let name = rule.get(target + 2..)?;
        // This target begins the next chain, or ends the table.
        if name.starts_with(b"ERROR\0") || !seen.insert(place) {
            continue;
        }
        if !last.contains(&place) {
            ahead.push(place + next);
        }
        if rule.get(layout.negations)? & XT_INV_PROTO == 0
            && NOT_UDP.contains(&short(layout.protocol)?.into())
        {
            continue;
        }
        if names_a_socket_match(rule.get(..target)?) {
            return Some(true);
        }
        // A target without a name has a verdict, which is the place to jump to unless it is negative.
        if name.starts_with(b"\0") {
            ahead.extend(usize::try_from(word(rule, target + TARGET_HEADER)? as i32).ok());
        }
    }
    Some(false)
}

/// A table's `struct ipt_getinfo`, and the bytes of its rules.
fn table(family: AddressFamily, level: i32, name: &str) -> io::Result<(Vec<u8>, Vec<u8>)> {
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
    let request = [&info[..NAME], &size.to_ne_bytes()].concat();
    let rules = get(IPT_SO_GET_ENTRIES, request, header + size as usize)?.split_off(header);
    Ok((info, rules))
}
