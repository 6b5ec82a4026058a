//! A table's two sets of addresses, one for each IP version, which can be changed while its rules are in force,
//! and the sets in which rules remember ports or segments, or look up their turn.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use squall_core::fault::Addresses;

use super::{End, Family, Rule, Ruleset, Tables, request, transact};
use crate::linux::net::netlink::{ACK, Attributes, CREATE};
use crate::linux::net::uapi::*;

struct Set {
    name: &'static str,
    is_v6: bool,
    /// The number by which the `nft` command knows how to print the keys.
    key_type: u32,
    key_length: u32,
}

const SETS: [Set; 2] = [
    Set { name: "peers4", is_v6: false, key_type: 7, key_length: 4 },
    Set { name: "peers6", is_v6: true, key_type: 8, key_length: 16 },
];

/// The number by which the `nft` command knows a key to be a port.
const PORT_KEY_TYPE: u32 = 13;
/// The same for a mark, which is a plain number in this machine's byte order.
const NUMBER_KEY_TYPE: u32 = 19;
/// The same for two marks in a row. Each type takes six bits.
const TWO_NUMBERS_KEY_TYPE: u32 = NUMBER_KEY_TYPE << 6 | NUMBER_KEY_TYPE;
const MOST_SEGMENTS: u32 = 1 << 18;

impl Set {
    fn in_table(&self, table: &str) -> Attributes {
        Attributes::default().text(NFTA_SET_ELEM_LIST_TABLE, table).text(NFTA_SET_ELEM_LIST_SET, self.name)
    }

    /// The request that adds the addresses of this set's version. It is empty if there are none.
    fn add(&self, table: &str, family: Family, addresses: &Addresses) -> Vec<u8> {
        let mut ours = addresses.iter().filter(|address| address.is_ipv6() == self.is_v6).peekable();
        if ours.peek().is_none() {
            return Vec::new();
        }
        let elements = ours.fold(Attributes::default(), |elements, address| {
            let key = match address {
                IpAddr::V4(address) => Attributes::default().bytes(NFTA_DATA_VALUE, &address.octets()),
                IpAddr::V6(address) => Attributes::default().bytes(NFTA_DATA_VALUE, &address.octets()),
            };
            elements.nest(NFTA_LIST_ELEM, &Attributes::default().nest(NFTA_SET_ELEM_KEY, &key))
        });
        let list = self.in_table(table).nest(NFTA_SET_ELEM_LIST_ELEMENTS, &elements);
        request(libc::NFT_MSG_NEWSETELEM, libc::NLM_F_CREATE as u16, family, &list)
    }
}

impl Ruleset {
    /// A test that numbers the packets which come to it, from 0 to below `cycle` and then anew, and holds for those
    /// whose number is among `turns`. `id` names their set, and must be new to the table.
    pub(crate) fn turn_is_among(&mut self, family: Family, id: u8, cycle: u32, turns: &[u32]) -> Rule {
        let name = format!("turns-{id}");
        let definition = Attributes::default()
            .text(NFTA_SET_TABLE, &self.name)
            .text(NFTA_SET_NAME, &name)
            .number(NFTA_SET_KEY_TYPE, NUMBER_KEY_TYPE)
            .number(NFTA_SET_KEY_LEN, 4)
            .number(NFTA_SET_ID, id.into());
        let elements = turns.iter().fold(Attributes::default(), |elements, turn| {
            let key = Attributes::default().bytes(NFTA_DATA_VALUE, &turn.to_ne_bytes());
            elements.nest(NFTA_LIST_ELEM, &Attributes::default().nest(NFTA_SET_ELEM_KEY, &key))
        });
        let list = Attributes::default()
            .text(NFTA_SET_ELEM_LIST_TABLE, &self.name)
            .text(NFTA_SET_ELEM_LIST_SET, &name)
            .nest(NFTA_SET_ELEM_LIST_ELEMENTS, &elements);
        self.chains.extend(request(libc::NFT_MSG_NEWSET, CREATE, family, &definition));
        self.chains.extend(request(libc::NFT_MSG_NEWSETELEM, CREATE, family, &list));
        Rule::default()
            .expression("numgen", |fields| {
                fields
                    .number(NFTA_NG_DREG, NFT_REG_1)
                    .number(NFTA_NG_MODULUS, cycle)
                    .number(NFTA_NG_TYPE, NFT_NG_INCREMENTAL)
            })
            .expression("lookup", |fields| {
                fields.text(NFTA_LOOKUP_SET, &name).number(NFTA_LOOKUP_SREG, NFT_REG_1)
            })
    }

    /// Adds to `rule` a test that holds only the first time that it meets each source port. `id` names the set that
    /// remembers them, and must be new to the table.
    pub(crate) fn first_from_its_port(&mut self, family: Family, id: u16, rule: Rule) -> Rule {
        let name = format!("sources-{id}");
        let definition = Attributes::default()
            .text(NFTA_SET_TABLE, &self.name)
            .text(NFTA_SET_NAME, &name)
            .number(NFTA_SET_FLAGS, NFT_SET_EVAL)
            .number(NFTA_SET_KEY_TYPE, PORT_KEY_TYPE)
            .number(NFTA_SET_KEY_LEN, 2)
            .number(NFTA_SET_ID, u32::from(id) << 16);
        self.chains.extend(request(libc::NFT_MSG_NEWSET, CREATE, family, &definition));
        rule.load_transport(0, 2)
            .expression("lookup", |fields| {
                fields
                    .text(NFTA_LOOKUP_SET, &name)
                    .number(NFTA_LOOKUP_SREG, NFT_REG_1)
                    .number(NFTA_LOOKUP_FLAGS, NFT_LOOKUP_F_INV)
            })
            .expression("dynset", |fields| {
                fields
                    .text(NFTA_DYNSET_SET_NAME, &name)
                    .number(NFTA_DYNSET_OP, NFT_DYNSET_OP_ADD)
                    .number(NFTA_DYNSET_SREG_KEY, NFT_REG_1)
            })
    }

    /// Extends two rules for TCP segments. The first remembers a segment for `time`. The second holds
    /// for a segment that is remembered. A table can have this only once.
    ///
    /// A segment is known by its sequence and acknowledgement numbers, which address translation leaves alone.
    pub(crate) fn remember_segments(
        &mut self,
        family: Family,
        time: Duration,
        rules: [Rule; 2],
    ) -> [Rule; 2] {
        let name = "segments";
        let definition = Attributes::default()
            .text(NFTA_SET_TABLE, &self.name)
            .text(NFTA_SET_NAME, name)
            .number(NFTA_SET_FLAGS, NFT_SET_EVAL | NFT_SET_TIMEOUT)
            .number(NFTA_SET_KEY_TYPE, TWO_NUMBERS_KEY_TYPE)
            .number(NFTA_SET_KEY_LEN, 8)
            .number(NFTA_SET_ID, u32::MAX)
            .bytes(NFTA_SET_TIMEOUT, &(time.as_millis() as u64).to_be_bytes())
            .nest(NFTA_SET_DESC, &Attributes::default().number(NFTA_SET_DESC_SIZE, MOST_SEGMENTS));
        self.chains.extend(request(libc::NFT_MSG_NEWSET, CREATE, family, &definition));
        let [first, second] = rules.map(|rule| rule.transport(libc::IPPROTO_TCP).load_transport(4, 8));
        [
            first.expression("dynset", |fields| {
                fields
                    .text(NFTA_DYNSET_SET_NAME, name)
                    .number(NFTA_DYNSET_OP, NFT_DYNSET_OP_UPDATE)
                    .number(NFTA_DYNSET_SREG_KEY, NFT_REG_1)
            }),
            second.expression("lookup", |fields| {
                fields.text(NFTA_LOOKUP_SET, name).number(NFTA_LOOKUP_SREG, NFT_REG_1)
            }),
        ]
    }

    /// Two tests, of which one holds if the address at this end of a packet is in the table's sets. The first call for
    /// a family makes its sets, with these addresses.
    pub(crate) fn address_tests(&mut self, family: Family, end: End, addresses: &Addresses) -> [Rule; 2] {
        if !self.with_sets.contains(&family) {
            self.with_sets.push(family);
            for set in &SETS {
                let definition = Attributes::default()
                    .text(NFTA_SET_TABLE, &self.name)
                    .text(NFTA_SET_NAME, set.name)
                    .number(NFTA_SET_KEY_TYPE, set.key_type)
                    .number(NFTA_SET_KEY_LEN, set.key_length)
                    .number(NFTA_SET_ID, (family as u32) << 8 | set.key_type);
                self.chains.extend(request(libc::NFT_MSG_NEWSET, CREATE, family, &definition));
                self.chains.extend(set.add(&self.name, family, addresses));
            }
        }
        SETS.map(|set| {
            Rule::default().load_address(end, set.is_v6).expression("lookup", |fields| {
                fields.text(NFTA_LOOKUP_SET, set.name).number(NFTA_LOOKUP_SREG, NFT_REG_1)
            })
        })
    }
}

impl Tables {
    /// Gives the sets these addresses in one step, so that an address which stays is never missing.
    pub(crate) fn replace_addresses(&self, addresses: &Addresses) -> io::Result<()> {
        let mut requests = Vec::new();
        for (family, set) in self.with_sets.iter().flat_map(|family| SETS.map(|set| (*family, set))) {
            // A removal that names no element empties the set.
            requests.extend(request(libc::NFT_MSG_DELSETELEM, ACK, family, &set.in_table(&self.name)));
            requests.extend(set.add(&self.name, family, addresses));
        }
        transact(&self.socket, &requests)
    }
}
