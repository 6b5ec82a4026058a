//! Reads the rules that others have installed.

use std::collections::HashSet;
use std::io;

use rustix::net::netlink::NETFILTER;

use super::{Meta, NFGENMSG_LENGTH, SUBSYSTEM, TABLE_PREFIX};
use crate::linux::net::netlink::{Attributes, DUMP, Socket, attribute, attributes, message};
use crate::linux::net::uapi::*;

/// The iptables matches that can look at the socket which sent a packet.
pub(crate) const SOCKET_MATCHES: [&[u8]; 3] = [b"owner\0", b"cgroup\0", b"bpf\0"];
/// A rule that is for one of these protocols matches no UDP datagram.
pub(crate) const NOT_UDP: [i32; 4] =
    [libc::IPPROTO_TCP, libc::IPPROTO_ICMP, libc::IPPROTO_ICMPV6, libc::IPPROTO_SCTP];

/// Which rules a firewall has that look at a packet's socket, or at the priority that the packet has from it.
#[derive(Clone, Copy, Default)]
pub(crate) struct SocketRules {
    pub(crate) any: bool,
    /// One of them can match outgoing UDP.
    pub(crate) on_udp: bool,
    /// One that can match outgoing UDP looks at the socket itself.
    pub(crate) on_udp_owner: bool,
}

/// A chain's family, table and name.
type ChainId<'a> = (i32, &'a [u8], &'a [u8]);

struct Expression<'a> {
    name: &'a [u8],
    data: &'a [u8],
}

struct Rule<'a> {
    chain: ChainId<'a>,
    expressions: Vec<Expression<'a>>,
}

/// Looks at the nftables rules of the calling thread's namespace.
pub(crate) fn rules_on_sockets() -> io::Result<SocketRules> {
    let socket = Socket::open(Some(NETFILTER))?;
    let of_all_families = |kind: i32| {
        socket.ask(&message(
            SUBSYSTEM << 8 | kind as u16,
            DUMP,
            &[0; NFGENMSG_LENGTH],
            &Attributes::default(),
        ))
    };
    let (rules, chains) = (of_all_families(libc::NFT_MSG_GETRULE)?, of_all_families(libc::NFT_MSG_GETCHAIN)?);
    let theirs = rules.iter().filter_map(|rule| Rule::read(rule));
    let rules: Vec<Rule> = theirs.filter(|rule| !rule.chain.1.starts_with(TABLE_PREFIX.as_bytes())).collect();
    let on_udp = met_by_outgoing_udp(&rules, &chains);
    let goes_by_socket = |rule: &Rule| rule.reads_socket() || rule.reads_priority();
    Ok(SocketRules {
        any: rules.iter().any(goes_by_socket),
        on_udp: on_udp.iter().any(|rule| goes_by_socket(rule)),
        on_udp_owner: on_udp.iter().any(|rule| rule.reads_socket()),
    })
}

/// The rules that can match a UDP datagram on its way out, found by following the jumps from each hook on that way.
fn met_by_outgoing_udp<'a>(rules: &'a [Rule<'a>], chains: &'a [Vec<u8>]) -> Vec<&'a Rule<'a>> {
    let chains = chains.iter().filter_map(|chain| {
        let (id, details) = chain_of(chain, NFTA_CHAIN_TABLE, NFTA_CHAIN_NAME)?;
        Some((id, attribute(details, NFTA_CHAIN_HOOK).and_then(|hook| number(hook, NFTA_HOOK_HOOKNUM))))
    });
    let chains: Vec<_> = chains.collect();
    let is_outgoing = |family, hook: u32| match family {
        libc::NFPROTO_NETDEV => hook as i32 == NF_NETDEV_EGRESS,
        _ => [libc::NF_INET_LOCAL_OUT, libc::NF_INET_POST_ROUTING].contains(&(hook as i32)),
    };
    let hooked = chains.iter().filter(|(id, hook)| hook.is_some_and(|hook| is_outgoing(id.0, hook)));
    let mut ahead: Vec<ChainId> = hooked.map(|(id, _)| *id).collect();
    let (mut seen, mut met) = (HashSet::new(), Vec::new());
    while let Some(chain @ (family, table, _)) = ahead.pop() {
        if !seen.insert(chain) {
            continue;
        }
        for rule in rules.iter().filter(|rule| rule.chain == chain && !rule.excludes_udp()) {
            met.push(rule);
            ahead.extend(rule.expressions.iter().filter_map(|each| Some((family, table, each.jump()?))));
            // A map of verdicts may lead to any chain of its table that has no hook.
            if rule.expressions.iter().any(Expression::is_verdict_map) {
                let within =
                    chains.iter().filter(|(id, hook)| (id.0, id.1) == (family, table) && hook.is_none());
                ahead.extend(within.map(|(id, _)| *id));
            }
        }
    }
    met
}

/// The chain that a message names in these two attributes, and all of its attributes.
fn chain_of(message: &[u8], table: u16, name: u16) -> Option<(ChainId<'_>, &[u8])> {
    let details = message.get(NFGENMSG_LENGTH..)?;
    Some(((message[0].into(), attribute(details, table)?, attribute(details, name)?), details))
}

fn number(details: &[u8], kind: u16) -> Option<u32> {
    attribute(details, kind)?.first_chunk().copied().map(u32::from_be_bytes)
}

impl<'a> Rule<'a> {
    fn read(message: &'a [u8]) -> Option<Self> {
        let (chain, details) = chain_of(message, NFTA_RULE_TABLE, NFTA_RULE_CHAIN)?;
        let expressions =
            attributes(attribute(details, NFTA_RULE_EXPRESSIONS)?).map(|(_, each)| Expression {
                name: attribute(each, NFTA_EXPR_NAME).unwrap_or_default(),
                data: attribute(each, NFTA_EXPR_DATA).unwrap_or_default(),
            });
        Some(Self { chain, expressions: expressions.collect() })
    }

    fn reads_socket(&self) -> bool {
        self.expressions.iter().any(|each| match each.name {
            b"socket\0" => true,
            b"match\0" => {
                attribute(each.data, NFTA_MATCH_NAME).is_some_and(|name| SOCKET_MATCHES.contains(&name))
            }
            _ => {
                [Meta::Owner as u32, NFT_META_SKGID, NFT_META_CGROUP].iter().any(|key| each.loads_meta(*key))
            }
        })
    }

    fn reads_priority(&self) -> bool {
        self.expressions.iter().any(|each| each.loads_meta(Meta::Priority as u32))
    }

    /// Whether it asks for another protocol before it does anything.
    fn excludes_udp(&self) -> bool {
        let mut pairs = self.expressions.windows(2).take_while(|pair| pair[0].only_looks());
        pairs.any(|pair| pair[0].loads_protocol(self.chain.0) && pair[1].wants_other_than_udp())
    }
}

impl<'a> Expression<'a> {
    fn loads_meta(&self, key: u32) -> bool {
        self.name == b"meta\0" && self.only_looks() && number(self.data, NFTA_META_KEY) == Some(key)
    }

    fn only_looks(&self) -> bool {
        match self.name {
            b"meta\0" => attribute(self.data, NFTA_META_DREG).is_some(),
            b"payload\0" => attribute(self.data, NFTA_PAYLOAD_DREG).is_some(),
            b"lookup\0" => !self.is_verdict_map(),
            b"cmp\0" | b"range\0" | b"bitwise\0" | b"byteorder\0" | b"socket\0" | b"match\0" => true,
            _ => false,
        }
    }

    fn loads_protocol(&self, family: i32) -> bool {
        let place =
            [NFTA_PAYLOAD_BASE, NFTA_PAYLOAD_OFFSET, NFTA_PAYLOAD_LEN].map(|kind| number(self.data, kind));
        let is_at =
            |offset| self.name == b"payload\0" && place == [NFT_PAYLOAD_NETWORK_HEADER, offset, 1].map(Some);
        self.loads_meta(libc::NFT_META_L4PROTO as u32)
            || (family == libc::NFPROTO_IPV4 && is_at(9))
            || (family == libc::NFPROTO_IPV6 && is_at(6))
    }

    fn wants_other_than_udp(&self) -> bool {
        let value = attribute(self.data, NFTA_CMP_DATA).and_then(|data| attribute(data, NFTA_DATA_VALUE));
        self.name == b"cmp\0"
            && number(self.data, NFTA_CMP_OP) == Some(libc::NFT_CMP_EQ as u32)
            && matches!(value, Some(&[protocol]) if NOT_UDP.contains(&protocol.into()))
    }

    fn is_verdict_map(&self) -> bool {
        self.name == b"lookup\0" && number(self.data, NFTA_LOOKUP_DREG) == Some(NFT_REG_VERDICT)
    }

    /// The name of the chain that it sends packets to.
    fn jump(&self) -> Option<&'a [u8]> {
        let data = attribute(self.data, NFTA_IMMEDIATE_DATA).filter(|_| self.name == b"immediate\0")?;
        attribute(attribute(data, NFTA_DATA_VERDICT)?, NFTA_VERDICT_CHAIN)
    }
}
