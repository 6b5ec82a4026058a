//! One nftables rule: tests that must all hold, and then what to do. The numbers are those of `nf_tables.h`.

use std::net::IpAddr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::linux::net::netlink::Attributes;

const REGISTER: u32 = 1;
/// Shares are drawn in parts of this many.
const CHANCES: u32 = 1_000_000;

#[derive(Clone, Copy)]
pub(in crate::linux::net) enum Meta {
    Protocol = 1,
    Priority = 2,
    InInterface = 4,
    OutInterface = 5,
    Transport = 16,
    Time = 30,
}

#[derive(Clone, Copy)]
pub(in crate::linux::net) enum Is {
    Equal = 0,
    Unequal = 1,
    Below = 2,
    AtMost = 3,
    AtLeast = 5,
}

/// Which end of a packet a test is about.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::linux::net) enum End {
    Source,
    Destination,
}

#[derive(Clone, Default)]
pub(in crate::linux::net) struct Rule(pub(super) Attributes);

fn data(value: &[u8]) -> Attributes {
    Attributes::default().bytes(1, value)
}

impl Rule {
    pub(in crate::linux::net) fn expression(
        self,
        name: &str,
        fields: impl FnOnce(Attributes) -> Attributes,
    ) -> Self {
        Self(self.0.nest(1, &Attributes::default().text(1, name).nest(2, &fields(Attributes::default()))))
    }

    fn load_meta(self, key: Meta) -> Self {
        self.expression("meta", |fields| fields.number(1, REGISTER).number(2, key as u32))
    }

    /// `header` is 1 for the network's and 2 for the transport's.
    pub(in crate::linux::net) fn load(self, header: u32, offset: u32, length: usize) -> Self {
        self.expression("payload", |fields| {
            fields.number(1, REGISTER).number(2, header).number(3, offset).number(4, length as u32)
        })
    }

    fn load_value(self, value: &[u8]) -> Self {
        self.expression("immediate", |fields| fields.number(1, REGISTER).nest(2, &data(value)))
    }

    pub(in crate::linux::net) fn mask(self, mask: &[u8]) -> Self {
        self.mask_and_flip(mask, &vec![0; mask.len()])
    }

    fn mask_and_flip(self, mask: &[u8], flip: &[u8]) -> Self {
        self.expression("bitwise", |fields| {
            let fields = fields.number(1, REGISTER).number(2, REGISTER).number(3, mask.len() as u32);
            fields.nest(4, &data(mask)).nest(5, &data(flip))
        })
    }

    /// The kernel compares bytes, so a number in its own order must be turned before it can be ranked.
    fn rankable(self, size: u32) -> Self {
        self.expression("byteorder", |fields| {
            fields.number(1, REGISTER).number(2, REGISTER).number(3, 1).number(4, size).number(5, size)
        })
    }

    pub(in crate::linux::net) fn compare(self, is: Is, value: &[u8]) -> Self {
        self.expression("cmp", |fields| fields.number(1, REGISTER).number(2, is as u32).nest(3, &data(value)))
    }

    /// For the keys that hold 32 bits.
    pub(in crate::linux::net) fn meta(self, key: Meta, is: Is, value: u32) -> Self {
        self.load_meta(key).compare(is, &value.to_ne_bytes())
    }

    pub(in crate::linux::net) fn ip_version(self, is_v6: bool) -> Self {
        let protocol = if is_v6 { libc::ETH_P_IPV6 } else { libc::ETH_P_IP };
        self.load_meta(Meta::Protocol).compare(Is::Equal, &(protocol as u16).to_be_bytes())
    }

    pub(in crate::linux::net) fn transport(self, protocol: i32) -> Self {
        self.load_meta(Meta::Transport).compare(Is::Equal, &[protocol as u8])
    }

    /// The first `bits` of the address at one end are those of `network`.
    pub(in crate::linux::net) fn address(self, end: End, network: IpAddr, bits: u8) -> Self {
        let (bytes, source) = match network {
            IpAddr::V4(address) => (address.octets().to_vec(), 12),
            IpAddr::V6(address) => (address.octets().to_vec(), 8),
        };
        let offset = if end == End::Source { source } else { source + bytes.len() as u32 };
        let mask = &(!u128::MAX.unbounded_shr(bits.into())).to_be_bytes()[..bytes.len()];
        let wanted: Vec<u8> = bytes.iter().zip(mask).map(|(byte, mask)| byte & mask).collect();
        self.ip_version(network.is_ipv6()).load(1, offset, bytes.len()).mask(mask).compare(Is::Equal, &wanted)
    }

    /// Test the transport first.
    pub(in crate::linux::net) fn port(self, end: End, [first, last]: [u16; 2]) -> Self {
        let loaded = self.load(2, if end == End::Source { 0 } else { 2 }, 2);
        loaded.compare(Is::AtLeast, &first.to_be_bytes()).compare(Is::AtMost, &last.to_be_bytes())
    }

    /// `protocol` is ICMP of either version.
    pub(in crate::linux::net) fn icmp_type(self, protocol: i32, [first, last]: [u8; 2]) -> Self {
        self.transport(protocol).load(2, 0, 1).compare(Is::AtLeast, &[first]).compare(Is::AtMost, &[last])
    }

    pub(in crate::linux::net) fn tcp_reset(self) -> Self {
        self.transport(libc::IPPROTO_TCP).load(2, 13, 1).mask(&[4]).compare(Is::Equal, &[4])
    }

    /// The wall clock has passed `moment`.
    pub(in crate::linux::net) fn after(self, moment: SystemTime) -> Self {
        let nanoseconds = moment.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
        self.load_meta(Meta::Time).rankable(8).compare(Is::AtLeast, &nanoseconds.to_be_bytes())
    }

    /// Holds for a random share of packets.
    pub(in crate::linux::net) fn chance(self, percent: f64) -> Self {
        if percent >= 100.0 {
            return self;
        }
        let drawn =
            self.expression("numgen", |fields| fields.number(1, REGISTER).number(2, CHANCES).number(3, 1));
        drawn
            .rankable(4)
            .compare(Is::Below, &((percent / 100.0 * f64::from(CHANCES)).round() as u32).to_be_bytes())
    }

    pub(in crate::linux::net) fn count(self) -> Self {
        self.expression("counter", |fields| fields)
    }

    pub(in crate::linux::net) fn set_priority(self, priority: u32) -> Self {
        self.load_value(&priority.to_ne_bytes())
            .expression("meta", |fields| fields.number(2, Meta::Priority as u32).number(3, REGISTER))
    }

    pub(in crate::linux::net) fn priority_has(self, mask: u32, bits: u32) -> Self {
        self.load_meta(Meta::Priority).mask(&mask.to_ne_bytes()).compare(Is::Equal, &bits.to_ne_bytes())
    }

    /// Sets the bits of the priority that `mask` covers, and keeps the others.
    pub(in crate::linux::net) fn set_priority_bits(self, mask: u32, bits: u32) -> Self {
        self.load_meta(Meta::Priority)
            .mask_and_flip(&(!mask).to_ne_bytes(), &bits.to_ne_bytes())
            .expression("meta", |fields| fields.number(2, Meta::Priority as u32).number(3, REGISTER))
    }

    /// Holds for packets that come within `time` of the last one for which it did not hold.
    pub(in crate::linux::net) fn within(self, time: Duration) -> Self {
        let packets = 1_000_000_u64.to_be_bytes();
        let seconds = (time.as_micros() as u64).to_be_bytes();
        self.expression("limit", |fields| {
            fields.bytes(1, &packets).bytes(2, &seconds).number(3, 1).number(5, 1)
        })
    }

    /// In a device's chain, sends the packet out of another interface.
    pub(in crate::linux::net) fn forward_to(self, interface: u32) -> Self {
        self.load_value(&interface.to_ne_bytes()).expression("fwd", |fields| fields.number(1, REGISTER))
    }

    fn verdict(self, code: i32, chain: Option<&str>) -> Self {
        let verdict = chain
            .into_iter()
            .fold(Attributes::default().number(1, code as u32), |all, chain| all.text(2, chain));
        self.expression("immediate", |fields| {
            fields.number(1, 0).nest(2, &Attributes::default().nest(2, &verdict))
        })
    }

    /// Leaves the packet to other tables.
    pub(in crate::linux::net) fn pass(self) -> Self {
        self.verdict(libc::NF_ACCEPT, None)
    }

    pub(in crate::linux::net) fn discard(self) -> Self {
        self.verdict(libc::NF_DROP, None)
    }

    pub(in crate::linux::net) fn go_to(self, chain: &str) -> Self {
        self.verdict(libc::NFT_GOTO, Some(chain))
    }

    pub(in crate::linux::net) fn reject_with_reset(self) -> Self {
        self.transport(libc::IPPROTO_TCP).expression("reject", |fields| fields.number(1, 1))
    }

    pub(in crate::linux::net) fn reject_as_unreachable(self) -> Self {
        self.expression("reject", |fields| fields.number(1, 2).bytes(2, &[1]))
    }
}
