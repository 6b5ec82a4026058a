//! Addresses and ports as a scenario writes them.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use squall_core::diagnostic::Invalid;
use squall_core::words::quote;

use super::peer::Peer;

/// An address, or a block of them.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Network {
    pub(crate) address: IpAddr,
    pub(crate) bits: u8,
}

impl From<IpAddr> for Network {
    fn from(address: IpAddr) -> Self {
        let address = address.to_canonical();
        Self { address, bits: if address.is_ipv4() { 32 } else { 128 } }
    }
}

squall_core::parsed_from_text!(Network, { "type": "string", "x-value": "address or block" });

impl FromStr for Network {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        let read = || {
            let (address, bits) =
                text.split_once('/').map_or((text, None), |(address, bits)| (address, Some(bits)));
            let whole = Self::from(address.parse::<IpAddr>().ok()?);
            let bits =
                bits.map_or(Some(whole.bits), |bits| bits.parse().ok()).filter(|bits| *bits <= whole.bits)?;
            Some(Self { bits, ..whole })
        };
        read().ok_or_else(|| {
            let help = "write an IP address, or a block such as `10.0.0.0/24`";
            Invalid::new(format!("{} is not an address", quote(text)), help)
        })
    }
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == self.address.into() {
            self.address.fmt(f)
        } else {
            write!(f, "{}/{}", self.address, self.bits)
        }
    }
}

/// An inclusive range of ports, as its first and its last port.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Ports(pub(crate) [u16; 2]);

squall_core::parsed_from_text!(Ports, { "type": ["integer", "string"], "x-value": "port" });

impl FromStr for Ports {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        match [first, last].map(|port| port.trim().parse()) {
            [Ok(first @ 1..), Ok(last)] if first <= last => Ok(Self([first, last])),
            _ => Err(Invalid::new(
                format!("{} is not a port", quote(text)),
                "write a port from 1 to 65535, or a range such as `8000-8100`",
            )),
        }
    }
}

impl fmt::Display for Ports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [first, last] = self.0;
        if first == last { first.fmt(f) } else { write!(f, "{first}-{last}") }
    }
}

#[derive(Clone)]
pub(crate) enum Exclusion {
    Ports(Ports),
    Peer(Peer),
}

squall_core::parsed_from_text!(Exclusion, { "type": ["integer", "string"], "x-value": "peer or port" });

impl FromStr for Exclusion {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let is_numeric = text.chars().all(|c| c.is_ascii_digit() || "- ".contains(c));
        if is_numeric { text.parse().map(Self::Ports) } else { text.parse().map(Self::Peer) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exclusion_is_a_port_range_a_block_or_a_container() {
        let read = |text: &str| match text.parse() {
            Ok(Exclusion::Ports(ports)) => format!("ports {ports}"),
            Ok(Exclusion::Peer(peer)) => peer.to_string(),
            Err(_) => "invalid".to_owned(),
        };
        assert_eq!(read("8000-8100"), "ports 8000-8100");
        assert_eq!(read("10.0.0.0/24"), "10.0.0.0/24");
        assert_eq!(read("::ffff:10.0.0.1"), "10.0.0.1");
        assert_eq!(read("db-1"), "`db-1`");
        for bad in ["0", "9-8", "10.0.0.0/33", "db:5432"] {
            assert_eq!(read(bad), "invalid", "{bad}");
        }
    }
}
