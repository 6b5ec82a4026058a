//! nftables tables that belong to a socket of ours.
//!
//! Nobody else can change or flush such a table, and the kernel removes it when the socket closes,
//! however this process ends. So it needs no lease, and touches no rule of anyone else's.

mod foreign;
mod rule;
mod set;

use std::io;
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::net::netlink::NETFILTER;
use rustix::net::sockopt::{set_socket_send_buffer_size, set_socket_send_buffer_size_force};

use super::namespace::NetNamespace;
use super::netlink::{ACK, Attributes, CREATE, DUMP, Socket, attribute, attributes, message};
use super::uapi::*;

pub(crate) use self::foreign::{NOT_UDP, SOCKET_MATCHES, SocketRules, rules_on_sockets};
pub(crate) use self::rule::{Cmp, End, Meta, Rule};

const SUBSYSTEM: u16 = libc::NFNL_SUBSYS_NFTABLES as u16;
const TABLE_PREFIX: &str = "squall-";
const LARGEST_BATCH: usize = 1 << 20;

/// The length of netfilter's own header.
pub(super) const NFGENMSG_LENGTH: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Family {
    /// Both versions of IP.
    Inet = libc::NFPROTO_INET as isize,
    /// A device's own hooks.
    Netdev = libc::NFPROTO_NETDEV as isize,
}

/// Where a chain gets its packets. The number orders it among the chains there, the lowest first.
pub(crate) enum Hook<'a> {
    Input(i32),
    Output(i32),
    Prerouting(i32),
    /// This one may change the destination of a connection, and gets only its first packet.
    NatOutput(i32),
    Egress(&'a str, i32),
    Ingress(&'a str, i32),
}

/// Chains and rules that are not installed yet. They go into one table for each family, all of one name.
pub(crate) struct Ruleset {
    name: String,
    families: Vec<Family>,
    /// The families whose table has the sets of addresses.
    with_sets: Vec<Family>,
    chains: Vec<u8>,
    rules: Vec<u8>,
}

fn request(kind: i32, flags: u16, family: Family, attributes: &Attributes) -> Vec<u8> {
    message(SUBSYSTEM << 8 | kind as u16, flags, &[family as u8, 0, 0, 0], attributes)
}

/// The request that adds a rule to the end of a chain.
fn append(family: Family, table: &str, chain: &str, rule: &Rule) -> Vec<u8> {
    let flags = (libc::NLM_F_CREATE | libc::NLM_F_APPEND) as u16;
    let rule = Attributes::default()
        .text(NFTA_RULE_TABLE, table)
        .text(NFTA_RULE_CHAIN, chain)
        .nest(NFTA_RULE_EXPRESSIONS, &rule.0);
    request(libc::NFT_MSG_NEWRULE, flags, family, &rule)
}

/// Sends requests as one batch, so that either all of them take effect or none.
fn transact(socket: &Socket, requests: &[u8]) -> io::Result<()> {
    let [high, low] = SUBSYSTEM.to_be_bytes();
    let [begin, end] = [libc::NFNL_MSG_BATCH_BEGIN, libc::NFNL_MSG_BATCH_END]
        .map(|kind| message(kind as u16, 0, &[0, 0, high, low], &Attributes::default()));
    socket.ask(&[&begin, requests, &end].concat()).map(drop)
}

impl Ruleset {
    pub(crate) fn new() -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let name = format!("{TABLE_PREFIX}{}-{}", std::process::id(), MADE.fetch_add(1, Ordering::Relaxed));
        Self { name, families: Vec::new(), with_sets: Vec::new(), chains: Vec::new(), rules: Vec::new() }
    }

    /// Adds a chain. Without a hook, it gets only the packets that a rule sends to it.
    pub(crate) fn chain(
        &mut self,
        family: Family,
        name: &str,
        hook: Option<Hook>,
        rules: impl IntoIterator<Item = Rule>,
    ) {
        if !self.families.contains(&family) {
            self.families.push(family);
        }
        let mut chain = Attributes::default().text(NFTA_CHAIN_TABLE, &self.name).text(NFTA_CHAIN_NAME, name);
        if let Some(hook) = hook {
            let kind = if matches!(hook, Hook::NatOutput(_)) { "nat" } else { "filter" };
            let (number, priority, device) = match hook {
                Hook::Input(priority) => (libc::NF_INET_LOCAL_IN, priority, None),
                Hook::Output(priority) | Hook::NatOutput(priority) => {
                    (libc::NF_INET_LOCAL_OUT, priority, None)
                }
                Hook::Prerouting(priority) => (libc::NF_INET_PRE_ROUTING, priority, None),
                Hook::Egress(device, priority) => (NF_NETDEV_EGRESS, priority, Some(device)),
                Hook::Ingress(device, priority) => (NF_NETDEV_INGRESS, priority, Some(device)),
            };
            let hook = Attributes::default()
                .number(NFTA_HOOK_HOOKNUM, number as u32)
                .number(NFTA_HOOK_PRIORITY, priority as u32);
            chain = chain
                .nest(
                    NFTA_CHAIN_HOOK,
                    &device.into_iter().fold(hook, |hook, device| hook.text(NFTA_HOOK_DEV, device)),
                )
                .text(NFTA_CHAIN_TYPE, kind);
        }
        self.chains.extend(request(libc::NFT_MSG_NEWCHAIN, CREATE, family, &chain));
        self.rules.extend(rules.into_iter().flat_map(|rule| append(family, &self.name, name, &rule)));
    }

    pub(crate) fn install(self, netns: &NetNamespace) -> io::Result<Tables> {
        let socket = netns.socket(Some(NETFILTER))?;
        // The whole batch must fit into the buffer. If it cannot be enlarged, only a large batch fails.
        let _ = set_socket_send_buffer_size_force(&socket.0, LARGEST_BATCH)
            .or_else(|_| set_socket_send_buffer_size(&socket.0, LARGEST_BATCH));
        let table = Attributes::default()
            .text(NFTA_TABLE_NAME, &self.name)
            .number(NFTA_TABLE_FLAGS, NFT_TABLE_F_OWNER);
        let tables = self
            .families
            .iter()
            .flat_map(|family| request(libc::NFT_MSG_NEWTABLE, CREATE | ACK, *family, &table));
        transact(&socket, &tables.chain(self.chains).chain(self.rules).collect::<Vec<_>>())?;
        Ok(Tables { socket, name: self.name, families: self.families, with_sets: self.with_sets })
    }
}

/// Tables in force. Dropping this removes them.
pub(crate) struct Tables {
    socket: Socket,
    name: String,
    families: Vec<Family>,
    with_sets: Vec<Family>,
}

impl Tables {
    /// The packets that each counter in a chain has seen, in order.
    pub(crate) fn counters(&self, family: Family, chain: &str) -> io::Result<Vec<u64>> {
        let chain = Attributes::default().text(NFTA_RULE_TABLE, &self.name).text(NFTA_RULE_CHAIN, chain);
        let rules = self.socket.ask(&request(libc::NFT_MSG_GETRULE, DUMP, family, &chain))?;
        let expressions = rules
            .iter()
            .filter_map(|rule| attribute(rule.get(NFGENMSG_LENGTH..)?, NFTA_RULE_EXPRESSIONS))
            .flat_map(attributes);
        let counters =
            expressions.filter(|(_, expression)| attribute(expression, NFTA_EXPR_NAME) == Some(b"counter\0"));
        let packets = counters.filter_map(|(_, counter)| {
            attribute(attribute(counter, NFTA_EXPR_DATA)?, NFTA_COUNTER_PACKETS)?.first_chunk().copied()
        });
        Ok(packets.map(u64::from_be_bytes).collect())
    }
}

impl Tables {
    /// Puts one rule in the place of all that a chain has, with no moment in between.
    pub(crate) fn set_rule(&self, family: Family, chain: &str, rule: &Rule) -> io::Result<()> {
        let all = Attributes::default().text(NFTA_RULE_TABLE, &self.name).text(NFTA_RULE_CHAIN, chain);
        let flush = request(libc::NFT_MSG_DELRULE, 0, family, &all);
        transact(&self.socket, &[flush, append(family, &self.name, chain, rule)].concat())
    }

    /// The socket that the tables belong to.
    pub(super) fn owner(&self) -> &Socket {
        &self.socket
    }
}

impl Drop for Tables {
    /// Deletes the tables. Closing the socket is not enough, since a child that is being spawned briefly holds a copy
    /// of it.
    fn drop(&mut self) {
        let table = Attributes::default().text(NFTA_TABLE_NAME, &self.name);
        let removals =
            self.families.iter().flat_map(|family| request(libc::NFT_MSG_DELTABLE, 0, *family, &table));
        let _ = transact(&self.socket, &removals.collect::<Vec<_>>());
    }
}
