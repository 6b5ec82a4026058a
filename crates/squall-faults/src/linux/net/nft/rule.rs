//! One nftables rule: tests that must all hold, and then what to do.

use std::iter::repeat;
use std::net::IpAddr;
use std::ops::Range;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::linux::net::netlink::Attributes;
use crate::linux::net::uapi::*;
use crate::params::packets::LONGEST_TEXT;

/// The offsets of the source address in the two IP headers. The destination follows it.
const IPV4_SOURCE: u32 = 12;
const IPV6_SOURCE: u32 = 8;
/// The offset of the flags in a TCP header, and four of them.
const TCP_FLAGS: u32 = 13;
const TCP_RST: u8 = 4;
const TCP_SYN: u8 = 2;
const TCP_PSH: u8 = 8;
const TCP_ACK: u8 = 16;
/// The range of the random number by which a share of packets is chosen.
const CHANCES: u32 = 1_000_000;

/// A key of a packet's metadata, numbered as in `enum nft_meta_keys`.
#[derive(Clone, Copy)]
pub(crate) enum Meta {
    Length = 0,
    Protocol = 1,
    Priority = 2,
    Mark = 3,
    InInterface = 4,
    OutInterface = 5,
    Owner = 10,
    Transport = 16,
    Time = 30,
}

/// A comparison, numbered as in `enum nft_cmp_ops`.
#[derive(Clone, Copy)]
pub(crate) enum Cmp {
    Equal = 0,
    Unequal = 1,
    Below = 2,
    AtMost = 3,
    Above = 4,
    AtLeast = 5,
}

/// Which end of a packet a test is about.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum End {
    Source,
    Destination,
}

#[derive(Clone, Default)]
pub(crate) struct Rule(pub(super) Attributes);

fn data(value: &[u8]) -> Attributes {
    Attributes::default().bytes(NFTA_DATA_VALUE, value)
}

impl Rule {
    pub(crate) fn expression(self, name: &str, fields: impl FnOnce(Attributes) -> Attributes) -> Self {
        Self(
            self.0.nest(
                NFTA_LIST_ELEM,
                &Attributes::default()
                    .text(NFTA_EXPR_NAME, name)
                    .nest(NFTA_EXPR_DATA, &fields(Attributes::default())),
            ),
        )
    }

    fn load_meta(self, key: Meta) -> Self {
        self.expression("meta", |fields| {
            fields.number(NFTA_META_DREG, NFT_REG_1).number(NFTA_META_KEY, key as u32)
        })
    }

    /// Loads bytes of the TCP, UDP or ICMP header, or of what follows it.
    pub(crate) fn load_transport(self, offset: u32, length: usize) -> Self {
        self.load(NFT_PAYLOAD_TRANSPORT_HEADER, offset, length)
    }

    fn load(self, header: u32, offset: u32, length: usize) -> Self {
        self.expression("payload", |fields| {
            fields
                .number(NFTA_PAYLOAD_DREG, NFT_REG_1)
                .number(NFTA_PAYLOAD_BASE, header)
                .number(NFTA_PAYLOAD_OFFSET, offset)
                .number(NFTA_PAYLOAD_LEN, length as u32)
        })
    }

    fn load_value(self, value: &[u8]) -> Self {
        self.expression("immediate", |fields| {
            fields.number(NFTA_IMMEDIATE_DREG, NFT_REG_1).nest(NFTA_IMMEDIATE_DATA, &data(value))
        })
    }

    pub(crate) fn mask(self, mask: &[u8]) -> Self {
        self.mask_and_flip(mask, &vec![0; mask.len()])
    }

    fn mask_and_flip(self, mask: &[u8], flip: &[u8]) -> Self {
        self.expression("bitwise", |fields| {
            let fields = fields
                .number(NFTA_BITWISE_SREG, NFT_REG_1)
                .number(NFTA_BITWISE_DREG, NFT_REG_1)
                .number(NFTA_BITWISE_LEN, mask.len() as u32);
            fields.nest(NFTA_BITWISE_MASK, &data(mask)).nest(NFTA_BITWISE_XOR, &data(flip))
        })
    }

    /// Converts the loaded number to network byte order, since the kernel compares bytes.
    fn in_network_order(self, size: u32) -> Self {
        self.expression("byteorder", |fields| {
            fields
                .number(NFTA_BYTEORDER_SREG, NFT_REG_1)
                .number(NFTA_BYTEORDER_DREG, NFT_REG_1)
                .number(NFTA_BYTEORDER_OP, NFT_BYTEORDER_HTON)
                .number(NFTA_BYTEORDER_LEN, size)
                .number(NFTA_BYTEORDER_SIZE, size)
        })
    }

    pub(crate) fn compare(self, is: Cmp, value: &[u8]) -> Self {
        self.expression("cmp", |fields| {
            fields
                .number(NFTA_CMP_SREG, NFT_REG_1)
                .number(NFTA_CMP_OP, is as u32)
                .nest(NFTA_CMP_DATA, &data(value))
        })
    }

    /// Tests a metadata key that holds 32 bits.
    pub(crate) fn meta(self, key: Meta, is: Cmp, value: u32) -> Self {
        self.load_meta(key).compare(is, &value.to_ne_bytes())
    }

    pub(crate) fn ip_version(self, is_v6: bool) -> Self {
        let protocol = if is_v6 { libc::ETH_P_IPV6 } else { libc::ETH_P_IP };
        self.load_meta(Meta::Protocol).compare(Cmp::Equal, &(protocol as u16).to_be_bytes())
    }

    pub(crate) fn transport(self, protocol: i32) -> Self {
        self.load_meta(Meta::Transport).compare(Cmp::Equal, &[protocol as u8])
    }

    /// Tests the IP version, and loads the address at one end.
    pub(super) fn load_address(self, end: End, is_v6: bool) -> Self {
        let (source, length) = if is_v6 { (IPV6_SOURCE, 16) } else { (IPV4_SOURCE, 4) };
        let offset = if end == End::Source { source } else { source + length };
        self.ip_version(is_v6).load(NFT_PAYLOAD_NETWORK_HEADER, offset, length as usize)
    }

    /// Tests that the first `bits` of the address at one end are those of `network`.
    pub(crate) fn address(self, end: End, network: IpAddr, bits: u8) -> Self {
        let bytes = match network {
            IpAddr::V4(address) => address.octets().to_vec(),
            IpAddr::V6(address) => address.octets().to_vec(),
        };
        let mask = &(!u128::MAX.unbounded_shr(bits.into())).to_be_bytes()[..bytes.len()];
        let wanted: Vec<u8> = bytes.iter().zip(mask).map(|(byte, mask)| byte & mask).collect();
        self.load_address(end, network.is_ipv6()).mask(mask).compare(Cmp::Equal, &wanted)
    }

    /// Tests that the port at one end is in a range. The rule must test the transport protocol first.
    pub(crate) fn port(self, end: End, [first, last]: [u16; 2]) -> Self {
        let loaded = self.load_transport(if end == End::Source { 0 } else { 2 }, 2);
        loaded.compare(Cmp::AtLeast, &first.to_be_bytes()).compare(Cmp::AtMost, &last.to_be_bytes())
    }

    /// Tests that the ICMP type is in a range. `protocol` is ICMP of either IP version.
    pub(crate) fn icmp_type(self, protocol: i32, [first, last]: [u8; 2]) -> Self {
        self.transport(protocol)
            .load_transport(0, 1)
            .compare(Cmp::AtLeast, &[first])
            .compare(Cmp::AtMost, &[last])
    }

    pub(crate) fn tcp_reset(self) -> Self {
        self.transport(libc::IPPROTO_TCP)
            .load_transport(TCP_FLAGS, 1)
            .mask(&[TCP_RST])
            .compare(Cmp::Equal, &[TCP_RST])
    }

    /// Tests that the packet opens a TCP connection.
    pub(crate) fn tcp_syn(self) -> Self {
        self.transport(libc::IPPROTO_TCP)
            .load_transport(TCP_FLAGS, 1)
            .mask(&[TCP_SYN | TCP_ACK])
            .compare(Cmp::Equal, &[TCP_SYN])
    }

    /// Tests that the packet belongs to a TCP connection whose handshake its sender has completed.
    pub(crate) fn tcp_established(self) -> Self {
        self.transport(libc::IPPROTO_TCP)
            .load_transport(TCP_FLAGS, 1)
            .mask(&[TCP_SYN | TCP_RST | TCP_ACK])
            .compare(Cmp::Equal, &[TCP_ACK])
    }

    /// Tests that the packet carries the last data of a write to a TCP connection.
    pub(crate) fn tcp_push(self) -> Self {
        self.transport(libc::IPPROTO_TCP)
            .load_transport(TCP_FLAGS, 1)
            .mask(&[TCP_PSH])
            .compare(Cmp::Equal, &[TCP_PSH])
    }

    pub(crate) fn mark_in(self, marks: Range<u32>) -> Self {
        self.meta_in(Meta::Mark, marks)
    }

    pub(crate) fn meta_in(self, key: Meta, range: Range<u32>) -> Self {
        let loaded = self.load_meta(key).in_network_order(4);
        loaded.compare(Cmp::AtLeast, &range.start.to_be_bytes()).compare(Cmp::Below, &range.end.to_be_bytes())
    }

    pub(crate) fn longer_than(self, bytes: u32) -> Self {
        self.load_meta(Meta::Length).in_network_order(4).compare(Cmp::Above, &bytes.to_be_bytes())
    }

    /// Tests that the packet has these bytes anywhere. It borrows iptables' `string` match, which a device's chain
    /// cannot use.
    pub(crate) fn contains(self, text: &[u8]) -> Self {
        let padded =
            |bytes: &[u8], length| bytes.iter().copied().chain(repeat(0)).take(length).collect::<Vec<_>>();
        // `struct xt_string_info` has the offsets to search between, the algorithm, the text and its length. Flags and
        // a pointer follow. Unlike Boyer-Moore, this algorithm finds text that spans two of the kernel's buffers.
        let offsets = [0, u16::MAX].map(u16::to_ne_bytes).concat();
        let info = [offsets, padded(b"kmp", 16), padded(text, LONGEST_TEXT), padded(&[text.len() as u8], 12)]
            .concat();
        self.expression("match", |fields| {
            fields.text(NFTA_MATCH_NAME, "string").number(NFTA_MATCH_REV, 1).bytes(NFTA_MATCH_INFO, &info)
        })
    }

    /// Keeps the packet out of connection tracking, if the chain comes before that.
    pub(crate) fn do_not_track(self) -> Self {
        self.expression("notrack", |fields| fields)
    }

    /// In a NAT chain, leads a TCP connection to a port of this namespace.
    pub(crate) fn redirect_to(self, port: u16) -> Self {
        self.transport(libc::IPPROTO_TCP)
            .load_value(&port.to_be_bytes())
            .expression("redir", |fields| fields.number(NFTA_REDIR_REG_PROTO_MIN, NFT_REG_1))
    }

    /// Before routing, gives a TCP packet to the transparent socket on a port, and leaves its addresses as they are.
    pub(crate) fn hand_to(self, port: u16) -> Self {
        self.transport(libc::IPPROTO_TCP).load_value(&port.to_be_bytes()).expression("tproxy", |fields| {
            fields
                .number(NFTA_TPROXY_FAMILY, libc::NFPROTO_UNSPEC as u32)
                .number(NFTA_TPROXY_REG_PORT, NFT_REG_1)
        })
    }

    /// Tests that the wall clock has passed `moment`.
    pub(crate) fn after(self, moment: SystemTime) -> Self {
        let nanoseconds = moment.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
        self.load_meta(Meta::Time).in_network_order(8).compare(Cmp::AtLeast, &nanoseconds.to_be_bytes())
    }

    /// Holds for a random share of packets.
    pub(crate) fn chance(self, percent: f64) -> Self {
        if percent >= 100.0 {
            return self;
        }
        let drawn = self.expression("numgen", |fields| {
            fields
                .number(NFTA_NG_DREG, NFT_REG_1)
                .number(NFTA_NG_MODULUS, CHANCES)
                .number(NFTA_NG_TYPE, NFT_NG_RANDOM)
        });
        drawn
            .in_network_order(4)
            .compare(Cmp::Below, &((percent / 100.0 * f64::from(CHANCES)).round() as u32).to_be_bytes())
    }

    pub(crate) fn count(self) -> Self {
        self.expression("counter", |fields| fields)
    }

    pub(crate) fn set_priority(self, priority: u32) -> Self {
        self.load_value(&priority.to_ne_bytes()).store_meta(Meta::Priority)
    }

    pub(crate) fn set_mark(self, mark: u32) -> Self {
        self.load_value(&mark.to_ne_bytes()).store_meta(Meta::Mark)
    }

    fn store_meta(self, key: Meta) -> Self {
        self.expression("meta", |fields| {
            fields.number(NFTA_META_KEY, key as u32).number(NFTA_META_SREG, NFT_REG_1)
        })
    }

    pub(crate) fn priority_has(self, mask: u32, bits: u32) -> Self {
        self.load_meta(Meta::Priority).mask(&mask.to_ne_bytes()).compare(Cmp::Equal, &bits.to_ne_bytes())
    }

    /// Sets the bits of the priority that `mask` covers, and keeps the others.
    pub(crate) fn set_priority_bits(self, mask: u32, bits: u32) -> Self {
        self.load_meta(Meta::Priority)
            .mask_and_flip(&(!mask).to_ne_bytes(), &bits.to_ne_bytes())
            .store_meta(Meta::Priority)
    }

    /// Holds for packets that come within `time` of the last one for which it did not hold.
    pub(crate) fn within(self, time: Duration) -> Self {
        let packets = 1_000_000_u64.to_be_bytes();
        let seconds = (time.as_micros() as u64).to_be_bytes();
        self.expression("limit", |fields| {
            fields
                .bytes(NFTA_LIMIT_RATE, &packets)
                .bytes(NFTA_LIMIT_UNIT, &seconds)
                .number(NFTA_LIMIT_BURST, 1)
                .number(NFTA_LIMIT_FLAGS, NFT_LIMIT_F_INV)
        })
    }

    /// In a device's chain, sends the packet out of another interface.
    pub(crate) fn forward_to(self, interface: u32) -> Self {
        self.load_value(&interface.to_ne_bytes())
            .expression("fwd", |fields| fields.number(NFTA_FWD_SREG_DEV, NFT_REG_1))
    }

    fn verdict(self, code: i32, chain: Option<&str>) -> Self {
        let verdict = chain
            .into_iter()
            .fold(Attributes::default().number(NFTA_VERDICT_CODE, code as u32), |all, chain| {
                all.text(NFTA_VERDICT_CHAIN, chain)
            });
        self.expression("immediate", |fields| {
            fields
                .number(NFTA_IMMEDIATE_DREG, NFT_REG_VERDICT)
                .nest(NFTA_IMMEDIATE_DATA, &Attributes::default().nest(NFTA_DATA_VERDICT, &verdict))
        })
    }

    /// Leaves the packet to other tables.
    pub(crate) fn pass(self) -> Self {
        self.verdict(libc::NF_ACCEPT, None)
    }

    pub(crate) fn discard(self) -> Self {
        self.verdict(libc::NF_DROP, None)
    }

    /// Runs a chain, and then the next rule unless that chain has decided.
    pub(crate) fn jump_to(self, chain: &str) -> Self {
        self.verdict(libc::NFT_JUMP, Some(chain))
    }

    /// Returns to the rule after the last jump.
    pub(crate) fn go_back(self) -> Self {
        self.verdict(libc::NFT_RETURN, None)
    }

    pub(crate) fn go_to(self, chain: &str) -> Self {
        self.verdict(libc::NFT_GOTO, Some(chain))
    }

    pub(crate) fn reject_with_reset(self) -> Self {
        self.transport(libc::IPPROTO_TCP)
            .expression("reject", |fields| fields.number(NFTA_REJECT_TYPE, NFT_REJECT_TCP_RST))
    }

    pub(crate) fn reject_as_unreachable(self) -> Self {
        self.reject_with_icmp(NFT_REJECT_ICMPX_PORT_UNREACH)
    }

    pub(crate) fn reject_as_no_such_host(self) -> Self {
        self.reject_with_icmp(NFT_REJECT_ICMPX_HOST_UNREACH)
    }

    fn reject_with_icmp(self, code: u8) -> Self {
        self.expression("reject", |fields| {
            fields.number(NFTA_REJECT_TYPE, NFT_REJECT_ICMPX_UNREACH).bytes(NFTA_REJECT_ICMP_CODE, &[code])
        })
    }
}
