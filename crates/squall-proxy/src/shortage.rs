//! Tells Squall's own lack of resources from a failure of the system under test.

use std::error::Error;
use std::{fmt, io};

use serde::{Deserialize, Serialize};

use crate::limits;

/// This process or this machine ran out of something that connections need.
///
/// It is shown as a clause that names the latest limit and its fix, such as "ran out of file
/// descriptors (the limit is 1024); raise `ulimit -n`, or lower the load".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shortage {
    /// How often a connection had to wait or failed. It only grows, and keeps growing while one waits.
    pub count: u64,
    pub(crate) resource: Resource,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Resource {
    Descriptors {
        limit: Option<u64>,
    },
    MachineDescriptors,
    Ports,
    Memory,
    Streams,
    DelayBuffers {
        limit: usize,
    },
    /// The share that HTTP/2 streams have of `limit`, which is the memory of the process.
    StreamBuffers {
        limit: usize,
    },
}

impl Shortage {
    /// The shortage that an error shows, if it shows one. The error must come from connecting, accepting,
    /// opening a file or starting a process. One from binding a given address means something else.
    pub fn of(error: &io::Error) -> Option<Self> {
        let inner = error.get_ref().map(|inner| inner as &(dyn Error + 'static));
        let mut causes = std::iter::successors(inner, |cause| (*cause).source());
        match error.raw_os_error().and_then(Resource::behind) {
            Some(resource) => Some(Self { count: 1, resource }),
            None if error.kind() == io::ErrorKind::OutOfMemory => {
                Some(Self { count: 1, resource: Resource::Memory })
            }
            None => causes.find_map(|cause| Self::of(cause.downcast_ref()?)),
        }
    }
}

impl Resource {
    pub(crate) fn descriptors() -> Self {
        Self::Descriptors { limit: descriptor_limit() }
    }

    #[cfg(unix)]
    fn behind(code: i32) -> Option<Self> {
        use rustix::io::Errno;
        let is = |errno: Errno| errno.raw_os_error() == code;
        if is(Errno::MFILE) {
            Some(Self::descriptors())
        } else if is(Errno::NFILE) {
            Some(Self::MachineDescriptors)
        } else if is(Errno::NOBUFS) || is(Errno::NOMEM) {
            Some(Self::Memory)
        } else {
            (is(Errno::ADDRNOTAVAIL) && may_be_out_of_ports()).then_some(Self::Ports)
        }
    }

    #[cfg(windows)]
    fn behind(code: i32) -> Option<Self> {
        const TOO_MANY_OPEN_FILES: i32 = 4;
        const WSAEMFILE: i32 = 10_024;
        const WSAEADDRINUSE: i32 = 10_048;
        const WSAENOBUFS: i32 = 10_055;
        match code {
            TOO_MANY_OPEN_FILES | WSAEMFILE => Some(Self::MachineDescriptors),
            WSAEADDRINUSE | WSAENOBUFS => Some(Self::Ports),
            _ => None,
        }
    }
}

/// Linux gives the same error for an IPv6 address on a machine without IPv6, where a service that is
/// down would pass for a shortage. Ports cannot have run out while there are far fewer sockets than ports.
#[cfg(unix)]
fn may_be_out_of_ports() -> bool {
    let read = |path| std::fs::read_to_string(path).ok();
    let counted = || {
        let range = read("/proc/sys/net/ipv4/ip_local_port_range")?;
        let sockets = read("/proc/net/sockstat")?;
        let (first, last) = range.trim().split_once(char::is_whitespace)?;
        let ports = last.parse::<u64>().ok()?.saturating_sub(first.parse().ok()?);
        let tcp = sockets.lines().find(|line| line.starts_with("TCP:"))?;
        let number = |name| tcp.split(' ').skip_while(|word| *word != name).nth(1)?.parse::<u64>().ok();
        Some(number("alloc")? + number("tw")? >= ports / 2)
    };
    counted().unwrap_or(true)
}

/// How many descriptors this process may have open, where the system sets a limit.
pub(crate) fn descriptor_limit() -> Option<u64> {
    #[cfg(unix)]
    return rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    #[cfg(not(unix))]
    None
}

/// The error with which opening as many sockets as a resolver needs fails now, if a shortage is the cause.
pub(crate) fn exhaustion() -> Option<io::Error> {
    let open = |_| socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None);
    let opened: io::Result<Vec<_>> = (0..limits::SPARE_DESCRIPTORS).map(open).collect();
    opened.err().filter(|error| Shortage::of(error).is_some())
}

impl fmt::Display for Shortage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.resource {
            Resource::Descriptors { limit } => {
                let limit = limit.map(|limit| format!(" (the limit is {limit})")).unwrap_or_default();
                write!(f, "ran out of file descriptors{limit}; raise `ulimit -n`, or lower the load")
            }
            Resource::MachineDescriptors => f.write_str(
                "ran out of the machine's file descriptors; raise its limit (`fs.file-max` on Linux), or lower the load",
            ),
            Resource::Ports => f.write_str(
                "ran out of ephemeral ports; widen their range (`net.ipv4.ip_local_port_range` on Linux), reuse connections, or lower the load",
            ),
            Resource::Memory => f.write_str("ran out of memory; give it more, or lower the load"),
            Resource::Streams => write!(
                f,
                "ran out of HTTP/2 streams (the limit is {} on a connection); use more connections, or lower the load",
                limits::STREAMS
            ),
            Resource::DelayBuffers { limit } => write!(
                f,
                "ran out of memory for delayed bytes (the limit is {} MiB); shorten the delay, or lower the load",
                limit >> 20
            ),
            Resource::StreamBuffers { limit } => write!(
                f,
                "ran out of memory for HTTP/2 streams (the process may use {} MiB); give it more, or lower the load",
                limit >> 20
            ),
        }
    }
}
