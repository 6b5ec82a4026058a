//! The SSH connection through which this process was started, which no fault may touch.

use std::net::{IpAddr, SocketAddr};

use super::nft::{End, Rule};
use crate::params::address::Network;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct SshSession {
    client: SocketAddr,
    pub(super) server_port: u16,
}

impl SshSession {
    pub(crate) fn own() -> Option<Self> {
        Self::parse(&std::env::var("SSH_CONNECTION").ok()?)
    }

    /// Reads the client's address and port, and the server's. A link-local address ends in its interface.
    fn parse(text: &str) -> Option<Self> {
        let [client, client_port, _, server_port] = *text.split_whitespace().collect::<Vec<_>>() else {
            return None;
        };
        let client: IpAddr = client.split('%').next()?.parse().ok()?;
        Some(Self {
            client: (client.to_canonical(), client_port.parse().ok()?).into(),
            server_port: server_port.parse().ok()?,
        })
    }

    /// Two tests, of which one holds for each packet of the connection. They go by the client's end, since a device
    /// may see the server's end before its address is translated.
    pub(crate) fn tests(self) -> [Rule; 2] {
        let Network { address, bits } = self.client.ip().into();
        [End::Source, End::Destination].map(|end| {
            let of_client = Rule::default().address(end, address, bits);
            of_client.transport(libc::IPPROTO_TCP).port(end, [self.client.port(); 2])
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_may_have_a_mapped_or_a_link_local_address() {
        let client = |text| SshSession::parse(text).map(|session| session.client.to_string());
        assert_eq!(client("::ffff:10.0.0.2 4000 ::ffff:10.0.0.1 22").as_deref(), Some("10.0.0.2:4000"));
        assert_eq!(client("fe80::2%eth0 4000 fe80::1%eth0 22").as_deref(), Some("[fe80::2]:4000"));
        assert_eq!(client("UNKNOWN 65535 UNKNOWN 65535"), None);
    }
}
