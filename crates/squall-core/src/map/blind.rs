//! The traffic that interception sees and cannot take.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

/// The sockets of name lookups and of the system's log, which nearly every program uses.
const SYSTEM_SOCKETS: [&str; 4] = ["/nscd/", "/run/systemd/", "/sss/pipes/", "/dev/log"];
const DNS_PORT: u16 = 53;
/// DNS, and the ports to which resolvers connect without sending, only to learn their own address.
const RESOLVER_PORTS: [u16; 5] = [DNS_PORT, 0, 9, 1025, 65535];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Blind {
    Unix(String),
    /// `None` is a socket that may send anywhere.
    Udp(Option<SocketAddr>),
    /// A UDP socket was connected to this address, and may never have sent anything.
    UdpConnected(SocketAddr),
    Unreadable,
    OtherNetwork,
    Program32Bit,
    Untaken(SocketAddr),
    /// A dependency that may get faults was also called at this address, which may not.
    Ungranted(SocketAddr),
    /// A signal interrupted this many calls before Squall had them.
    Interrupted(u64),
    /// The map has no room for more.
    Overflow,
    /// An address in this variable was not rewritten.
    NotRewritten {
        variable: String,
        address: String,
    },
}

/// One gap in a map.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unseen {
    /// `unix`, `udp`, `process`, `tcp`, `signal` or `limit`.
    pub kind: String,
    /// A whole sentence without its full stop.
    pub detail: String,
}

impl Blind {
    /// Whether this is the system's own traffic, which is no dependency of the program.
    pub(super) fn is_system(&self) -> bool {
        match self {
            Self::Unix(path) => SYSTEM_SOCKETS.iter().any(|known| path.contains(known)),
            Self::Udp(Some(address)) => address.port() == DNS_PORT,
            Self::UdpConnected(address) => RESOLVER_PORTS.contains(&address.port()),
            _ => false,
        }
    }

    /// Whether a TCP connection may have gone past Squall.
    pub fn may_hide_tcp(&self) -> bool {
        matches!(self, Self::Unreadable | Self::OtherNetwork | Self::Program32Bit | Self::Untaken(_))
    }

    pub fn describe(&self, program: &str) -> Unseen {
        let (kind, detail) = match self {
            Self::Unix(path) => ("unix", format!("{program} uses the Unix socket {path}")),
            Self::Udp(Some(address)) | Self::UdpConnected(address) => {
                ("udp", format!("{program} sends UDP to {address}"))
            }
            Self::Udp(None) => ("udp", format!("{program} has a UDP socket, whose peers are not known")),
            Self::Unreadable => ("process", format!("{program} cannot be read, so its calls are not known")),
            Self::OtherNetwork => ("process", format!("{program} connects from another network namespace")),
            Self::Program32Bit => {
                ("process", format!("{program} is a 32-bit program, whose calls are not read"))
            }
            Self::Untaken(address) => ("tcp", format!("{program} connects to {address} past Squall")),
            Self::Ungranted(address) => {
                ("tcp", format!("{program} also calls {address}, which has no `--allow-target`"))
            }
            Self::Interrupted(calls) => (
                "signal",
                format!(
                    "a signal interrupted {} before Squall could take it, which may have failed",
                    crate::words::count(*calls, "call")
                ),
            ),
            Self::Overflow => ("limit", "there is more than a map has room for".to_owned()),
            Self::NotRewritten { variable, address } => {
                ("tcp", format!("{address} in {variable} was not rewritten"))
            }
        };
        Unseen { kind: kind.to_owned(), detail }
    }
}
