//! Reads the rules that others have installed.

use std::io;

use rustix::net::netlink::NETFILTER;

use super::{Meta, NFGENMSG_LENGTH, SUBSYSTEM, TABLE_PREFIX};
use crate::linux::net::netlink::{Attributes, DUMP, Socket, attribute, attributes, message};
use crate::linux::net::uapi::*;

/// The iptables matches that can look at the socket which sent a packet.
pub(crate) const SOCKET_MATCHES: [&[u8]; 3] = [b"owner\0", b"cgroup\0", b"bpf\0"];

/// Whether a rule in the calling thread's namespace looks at a packet's socket, or at what the packet has from it.
pub(crate) fn has_rule_on_sockets() -> io::Result<bool> {
    let kind = SUBSYSTEM << 8 | libc::NFT_MSG_GETRULE as u16;
    let of_all_families = message(kind, DUMP, &[0; NFGENMSG_LENGTH], &Attributes::default());
    let rules = Socket::open(Some(NETFILTER))?.ask(&of_all_families)?;
    let is_ours = |rule: &[u8]| {
        attribute(rule, NFTA_RULE_TABLE).is_some_and(|table| table.starts_with(TABLE_PREFIX.as_bytes()))
    };
    let theirs = rules.iter().filter_map(|rule| rule.get(NFGENMSG_LENGTH..)).filter(|rule| !is_ours(rule));
    let mut expressions =
        theirs.filter_map(|rule| attribute(rule, NFTA_RULE_EXPRESSIONS)).flat_map(attributes);
    Ok(expressions.any(|(_, expression)| reads_socket(expression)))
}

fn reads_socket(expression: &[u8]) -> bool {
    let field = |kind| attribute(attribute(expression, NFTA_EXPR_DATA)?, kind);
    let keys = [Meta::Owner as u32, NFT_META_SKGID, NFT_META_CGROUP, Meta::Priority as u32];
    match attribute(expression, NFTA_EXPR_NAME).unwrap_or_default() {
        b"socket\0" => true,
        b"match\0" => field(NFTA_MATCH_NAME).is_some_and(|name| SOCKET_MATCHES.contains(&name)),
        b"meta\0" => {
            let key = field(NFTA_META_KEY).unwrap_or_default();
            field(NFTA_META_DREG).is_some() && keys.iter().any(|each| key == each.to_be_bytes())
        }
        _ => false,
    }
}
