//! Reads the memory, descriptors and name of a thread that made a trapped call.

use std::fs::{self, File};
use std::io::{self, Read};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::LazyLock;

use squall_core::map::{Process, program_name};

/// Enough of `status` to reach the parent's id, and of `cmdline` to reach a script's name behind a long class path.
const STATUS_BYTES: usize = 512;
const COMMAND_BYTES: u64 = 64 << 10;

/// A thread, by its id.
#[derive(Clone, Copy)]
pub(super) struct Task(pub(super) i32);

/// The address that a call was given.
#[derive(Debug, PartialEq)]
pub(super) enum Address {
    Internet(SocketAddr),
    /// The path of a Unix socket, or `@` and the name of an abstract one.
    Unix(String),
    Other,
}

impl Task {
    pub(super) fn process(self) -> Process {
        let mut status = [0; STATUS_BYTES];
        let length =
            File::open(format!("/proc/{}/status", self.0)).and_then(|mut file| file.read(&mut status));
        let status = String::from_utf8_lossy(&status[..length.unwrap_or(0)]);
        let field =
            |name: &str| status.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default().trim();
        let mut command = Vec::with_capacity(4 << 10);
        let _ = File::open(format!("/proc/{}/cmdline", self.0))
            .and_then(|file| file.take(COMMAND_BYTES).read_to_end(&mut command));
        let command = String::from_utf8_lossy(&command);
        Process {
            pid: field("Tgid:").parse().unwrap_or(self.0),
            parent: field("PPid:").parse().unwrap_or(0),
            program: program_name(if command.is_empty() { field("Name:") } else { &command }.split('\0')),
        }
    }

    /// The inode of the socket behind a descriptor, which tells it from every other socket.
    pub(super) fn socket_id(self, descriptor: i32) -> Option<u64> {
        let link = fs::read_link(self.path_of(descriptor)).ok()?;
        link.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
    }

    /// Whether the descriptor is a UDP socket. This works without a copy of it.
    pub(super) fn is_udp(self, descriptor: i32) -> bool {
        let mut name = [0; 32];
        rustix::fs::getxattr(self.path_of(descriptor), "system.sockprotoname", &mut name).is_ok()
            && name.starts_with(b"UDP")
    }

    /// Whether its loopback is Squall's.
    pub(super) fn shares_network(self) -> bool {
        fn namespace(task: &str) -> Option<u64> {
            fs::metadata(format!("/proc/{task}/ns/net")).ok().map(|file| file.ino())
        }
        static OWN: LazyLock<Option<u64>> = LazyLock::new(|| namespace("self"));
        namespace(&self.0.to_string()) == *OWN
    }

    fn path_of(self, descriptor: i32) -> String {
        format!("/proc/{}/fd/{descriptor}", self.0)
    }

    pub(super) fn read_address(self, pointer: u64, length: u64) -> io::Result<Address> {
        let mut bytes = [0; size_of::<libc::sockaddr_storage>()];
        let length = (length as u32 as usize).min(bytes.len());
        self.read(pointer, &mut bytes[..length])?;
        Ok(decode(&bytes[..length]).unwrap_or(Address::Other))
    }

    pub(super) fn read(self, pointer: u64, into: &mut [u8]) -> io::Result<()> {
        File::open(self.memory())?.read_exact_at(into, pointer)
    }

    pub(super) fn write(self, pointer: u64, bytes: &[u8]) -> io::Result<()> {
        File::options().write(true).open(self.memory())?.write_all_at(bytes, pointer)
    }

    /// `process_vm_readv` would be a little quicker, but the default profile of Docker 20.10 denies it.
    fn memory(self) -> String {
        format!("/proc/{}/mem", self.0)
    }
}

/// Reads a `sockaddr`. Gives `None` for one that is too short for its family.
fn decode(bytes: &[u8]) -> Option<Address> {
    let (family, rest) = bytes.split_first_chunk()?;
    let port = || rest.first_chunk().copied().map(u16::from_be_bytes);
    Some(match i32::from(u16::from_ne_bytes(*family)) {
        libc::AF_INET if bytes.len() < size_of::<libc::sockaddr_in>() => return None,
        libc::AF_INET => Address::Internet((Ipv4Addr::from(*rest[2..].first_chunk::<4>()?), port()?).into()),
        libc::AF_INET6 => {
            let ip = Ipv6Addr::from(*rest.get(6..)?.first_chunk::<16>()?);
            let scope = rest[22..].first_chunk().copied().map_or(0, u32::from_ne_bytes);
            Address::Internet(SocketAddrV6::new(ip, port()?, 0, scope).into())
        }
        libc::AF_UNIX => {
            let (prefix, name) = rest.strip_prefix(&[0]).map_or(("", rest), |name| ("@", name));
            Address::Unix(format!(
                "{prefix}{}",
                String::from_utf8_lossy(name.split(|byte| *byte == 0).next()?)
            ))
        }
        _ => Address::Other,
    })
}

/// Writes a `sockaddr`.
pub(super) fn encode(address: SocketAddr) -> Vec<u8> {
    let head = |family: i32| [(family as u16).to_ne_bytes(), address.port().to_be_bytes()].concat();
    match address {
        SocketAddr::V4(v4) => [head(libc::AF_INET).as_slice(), &v4.ip().octets(), &[0; 8]].concat(),
        SocketAddr::V6(v6) => {
            [head(libc::AF_INET6).as_slice(), &[0; 4], &v6.ip().octets(), &v6.scope_id().to_ne_bytes()]
                .concat()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_survive_their_encoding_and_no_shorter_one_is_misread() {
        for text in ["10.1.2.3:5432", "[::ffff:127.0.0.1]:80", "[fe80::1%2]:443"] {
            let address: SocketAddr = text.parse().unwrap();
            let bytes = encode(address);
            assert_eq!(bytes.len(), socket2::SockAddr::from(address).len() as usize);
            assert_eq!(decode(&bytes), Some(Address::Internet(address)));
            assert!((0..16).all(|length| decode(&bytes[..length]).is_none()));
        }
        let unix = |path: &[u8]| decode(&[&(libc::AF_UNIX as u16).to_ne_bytes(), path].concat());
        assert_eq!(unix(b"/run/db\0junk"), Some(Address::Unix("/run/db".into())));
        assert_eq!(unix(b"\0bus"), Some(Address::Unix("@bus".into())));
    }
}
