//! nftables tables that belong to a socket of ours.
//!
//! Nobody else can change or flush such a table, and the kernel removes it when the socket closes,
//! however this process ends. So it needs no lease, and touches no rule of anyone else's.

mod rule;

use std::io;
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::net::netlink::NETFILTER;

pub(super) use self::rule::{End, Is, Meta, Rule};
use super::netlink::{ACK, Attributes, CREATE, DUMP, Socket, attribute, attributes, message};
use super::stack::Stack;

const SUBSYSTEM: u16 = libc::NFNL_SUBSYS_NFTABLES as u16;
const OWNER: u32 = 2;
/// The length of netfilter's own header.
const FIXED: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Family {
    /// Both versions of IP.
    Inet = 1,
    /// A device's own hooks.
    Netdev = 5,
}

/// Where a chain gets its packets. The number orders it among the chains there, the lowest first.
pub(super) enum Hook<'a> {
    Input(i32),
    Output(i32),
    Egress(&'a str, i32),
    Ingress(&'a str, i32),
}

/// Tables of one name, one for each family in use, before the kernel has them.
pub(super) struct Draft {
    name: String,
    families: Vec<Family>,
    chains: Vec<u8>,
    rules: Vec<u8>,
}

fn request(kind: i32, flags: u16, family: Family, attributes: &Attributes) -> Vec<u8> {
    message(SUBSYSTEM << 8 | kind as u16, flags, &[family as u8, 0, 0, 0], attributes)
}

/// All of the requests take effect, or none.
fn transact(socket: &Socket, requests: &[u8]) -> io::Result<()> {
    let [high, low] = SUBSYSTEM.to_be_bytes();
    let [begin, end] = [libc::NFNL_MSG_BATCH_BEGIN, libc::NFNL_MSG_BATCH_END]
        .map(|kind| message(kind as u16, 0, &[0, 0, high, low], &Attributes::default()));
    socket.ask(&[&begin, requests, &end].concat()).map(drop)
}

impl Draft {
    pub(super) fn new() -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let name = format!("squall-{}-{}", std::process::id(), MADE.fetch_add(1, Ordering::Relaxed));
        Self { name, families: Vec::new(), chains: Vec::new(), rules: Vec::new() }
    }

    /// Without a hook, it gets only the packets that a rule sends to it. Those that no rule takes go on.
    pub(super) fn chain(
        &mut self,
        family: Family,
        name: &str,
        hook: Option<Hook>,
        rules: impl IntoIterator<Item = Rule>,
    ) {
        if !self.families.contains(&family) {
            self.families.push(family);
        }
        let table = Attributes::default().text(1, &self.name);
        let mut chain = table.clone().text(3, name);
        if let Some(hook) = hook {
            let (number, priority, device) = match hook {
                Hook::Input(priority) => (libc::NF_INET_LOCAL_IN, priority, None),
                Hook::Output(priority) => (libc::NF_INET_LOCAL_OUT, priority, None),
                Hook::Egress(device, priority) => (1, priority, Some(device)),
                Hook::Ingress(device, priority) => (0, priority, Some(device)),
            };
            let hook = Attributes::default().number(1, number as u32).number(2, priority as u32);
            chain = chain
                .nest(4, &device.into_iter().fold(hook, |hook, device| hook.text(3, device)))
                .text(7, "filter");
        }
        self.chains.extend(request(libc::NFT_MSG_NEWCHAIN, CREATE, family, &chain));
        for rule in rules {
            let flags = (libc::NLM_F_CREATE | libc::NLM_F_APPEND) as u16;
            self.rules.extend(request(
                libc::NFT_MSG_NEWRULE,
                flags,
                family,
                &table.clone().text(2, name).nest(4, &rule.0),
            ));
        }
    }

    pub(super) fn install(self, stack: &Stack) -> io::Result<Tables> {
        let socket = stack.socket(Some(NETFILTER))?;
        let table = Attributes::default().text(1, &self.name).number(2, OWNER);
        let tables = self
            .families
            .iter()
            .flat_map(|family| request(libc::NFT_MSG_NEWTABLE, CREATE | ACK, *family, &table));
        transact(&socket, &tables.chain(self.chains).chain(self.rules).collect::<Vec<_>>())?;
        Ok(Tables { socket, name: self.name, families: self.families })
    }
}

/// Tables in force. Dropping this removes them.
pub(super) struct Tables {
    socket: Socket,
    name: String,
    families: Vec<Family>,
}

impl Tables {
    /// The packets that each counter in a chain has seen, in order.
    pub(super) fn counters(&self, family: Family, chain: &str) -> io::Result<Vec<u64>> {
        let chain = Attributes::default().text(1, &self.name).text(2, chain);
        let rules = self.socket.ask(&request(libc::NFT_MSG_GETRULE, DUMP, family, &chain))?;
        let expressions =
            rules.iter().filter_map(|rule| attribute(rule.get(FIXED..)?, 4)).flat_map(attributes);
        let counters = expressions.filter(|(_, expression)| attribute(expression, 1) == Some(b"counter\0"));
        let packets =
            counters.filter_map(|(_, counter)| attribute(attribute(counter, 2)?, 2)?.first_chunk().copied());
        Ok(packets.map(u64::from_be_bytes).collect())
    }
}

impl Drop for Tables {
    /// Closing the socket would do, but a child that is being spawned holds a copy of it for a moment.
    fn drop(&mut self) {
        let table = Attributes::default().text(1, &self.name);
        let removals =
            self.families.iter().flat_map(|family| request(libc::NFT_MSG_DELTABLE, 0, *family, &table));
        let _ = transact(&self.socket, &removals.collect::<Vec<_>>());
    }
}
