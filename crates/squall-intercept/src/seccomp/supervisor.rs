//! Answers the trapped calls of one process tree, one after another.

use std::collections::VecDeque;
use std::io::{self, PipeReader};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use squall_core::map::{Blind, unmapped};
use tokio_util::sync::CancellationToken;

use super::junction::{Junction, address_of};
use super::listener::{Call, Listener};
use super::peers::Peers;
use super::sockets::Sockets;
use super::task::{Address, Task, encode};
use super::{connect, filter};
use crate::{Router, Sighting};

/// How long Squall may hold its copy of a socket that the program has closed.
const SWEEP_EVERY: Duration = Duration::from_millis(20);
/// How many sockets that were bound to port 0 are remembered until they listen.
const MOST_BOUND: usize = 256;

pub(super) struct Supervisor {
    listener: Arc<Listener>,
    pub(super) sockets: Sockets,
    pub(super) router: Arc<dyn Router>,
    pub(super) peers: Arc<Peers>,
    /// The junctions of IPv4 and of IPv6. A machine may have no IPv6 loopback.
    junctions: (Junction, Option<Junction>),
    /// Ends the attempts that are still waiting at a gate.
    pub(super) stopped: CancellationToken,
}

impl Supervisor {
    pub(super) fn new(
        listener: Arc<Listener>,
        sockets: Sockets,
        router: Arc<dyn Router>,
    ) -> io::Result<Arc<Self>> {
        let junctions =
            (Junction::new(Ipv4Addr::LOCALHOST.into())?, Junction::new(Ipv6Addr::LOCALHOST.into()).ok());
        let (peers, stopped) = Default::default();
        Ok(Arc::new(Self { listener, sockets, router, peers, junctions, stopped }))
    }

    pub(super) fn junction_for(&self, destination: SocketAddr) -> io::Result<&Junction> {
        match &self.junctions {
            (ipv4, _) if unmapped(destination).is_ipv4() => Ok(ipv4),
            (_, ipv6) => ipv6.as_ref().ok_or(io::ErrorKind::AddrNotAvailable.into()),
        }
    }

    /// Answers calls until `stop` is closed.
    pub(super) fn run(self: Arc<Self>, stop: &PipeReader) {
        let sweep_every = Timespec::try_from(SWEEP_EVERY).ok().filter(|_| self.sockets.are_made_here());
        let mut swept = Instant::now();
        let mut may_hold_copies = false;
        let mut random_ports = VecDeque::new();
        loop {
            let mut waiting =
                [PollFd::new(&self.listener.descriptor, PollFlags::IN), PollFd::new(stop, PollFlags::IN)];
            let _ = poll(&mut waiting, sweep_every.as_ref().filter(|_| may_hold_copies));
            let [calls, stop] = waiting.map(|each| each.revents());
            if !stop.is_empty() || calls.contains(PollFlags::HUP) {
                return;
            }
            if calls.contains(PollFlags::IN)
                && let Some(call) = self.listener.receive()
            {
                self.answer(call, &mut random_ports);
                may_hold_copies = true;
            }
            if swept.elapsed() >= SWEEP_EVERY {
                may_hold_copies = self.sockets.sweep();
                swept = Instant::now();
            }
        }
    }

    /// Any call that is not finished here is carried out by the kernel, as the program made it.
    fn answer(self: &Arc<Self>, call: Call, random_ports: &mut VecDeque<u64>) -> Option<()> {
        if !filter::is_native(&call.data) {
            return self.report(&call, Blind::Program32Bit);
        }
        match call.data.nr.into() {
            libc::SYS_connect => match self.address_in(&call, 1)? {
                Address::Internet(destination) => connect::attempt(self, call, destination),
                Address::Unix(path) => self.report_unix(&call, path),
                Address::Other => None,
            },
            libc::SYS_sendto => match self.address_in(&call, 4)? {
                Address::Internet(to) if Task(call.thread).is_udp(call.descriptor()) => {
                    self.report_udp(&call, Some(Blind::Udp(Some(unmapped(to)))))
                }
                Address::Internet(to) if call.data.args[3] as i32 & libc::MSG_FASTOPEN != 0 => {
                    self.report(&call, Blind::Untaken(unmapped(to)))
                }
                Address::Unix(path) => self.report_unix(&call, path),
                _ => None,
            },
            libc::SYS_bind => self.note_bind(&call, random_ports),
            libc::SYS_listen => self.note_listen(&call, random_ports),
            libc::SYS_getpeername => self.name_peer(call),
            _ => self.sockets.make(call),
        }
    }

    /// The address that argument `index` points to. Its length is the next argument.
    fn address_in(&self, call: &Call, index: usize) -> Option<Address> {
        let read = Task(call.thread).read_address(call.data.args[index], call.data.args[index + 1]);
        // The other errors mean that the pointer is bad, or that the thread is gone.
        let is_harmless = |error: &io::Error| {
            matches!(error.raw_os_error(), None | Some(libc::EIO | libc::EINVAL | libc::ENOENT | libc::ESRCH))
        };
        if read.as_ref().is_err_and(|error| !is_harmless(error)) {
            self.report(call, Blind::Unreadable);
        }
        read.ok()
    }

    pub(super) fn report(&self, call: &Call, blind: Blind) -> Option<()> {
        self.router.note(Task(call.thread).process(), Sighting::Blind(blind));
        Some(())
    }

    pub(super) fn report_udp(&self, call: &Call, traffic: Option<Blind>) -> Option<()> {
        let task = Task(call.thread);
        self.router
            .note(task.process(), Sighting::Udp { socket: task.socket_id(call.descriptor())?, traffic });
        Some(())
    }

    /// Programs try sockets that may not exist, such as that of a name cache, and those carry no traffic.
    fn report_unix(&self, call: &Call, path: String) -> Option<()> {
        let start = if path.starts_with('/') { "root" } else { "cwd" };
        let exists = || std::fs::exists(format!("/proc/{}/{start}/{path}", call.thread)).unwrap_or(true);
        (path.starts_with('@') || exists()).then(|| self.report(call, Blind::Unix(path)))?
    }

    fn note_bind(&self, call: &Call, random_ports: &mut VecDeque<u64>) -> Option<()> {
        let task = Task(call.thread);
        let Address::Internet(address) = self.address_in(call, 1)? else { return None };
        // A copy of a socket that the program has closed may hold this very port.
        self.sockets.sweep();
        if task.is_udp(call.descriptor()) {
            // Such a socket may send with `sendmsg`, whose address a filter cannot see.
            return self.report_udp(call, None);
        }
        random_ports.extend(task.socket_id(call.descriptor()).filter(|_| address.port() == 0));
        random_ports.drain(..random_ports.len().saturating_sub(MOST_BOUND));
        Some(())
    }

    fn note_listen(&self, call: &Call, random_ports: &VecDeque<u64>) -> Option<()> {
        let task = Some(Task(call.thread)).filter(|task| task.shares_network())?;
        let process = task.process();
        let borrowed = self.sockets.borrow(task, process.pid, call.descriptor())?;
        let is_unbound = address_of(&borrowed.socket).ok()?.port() == 0;
        if is_unbound {
            // This picks the port. The program's own call then only sets the backlog again.
            borrowed.socket.listen(call.data.args[1] as i32).ok()?;
        }
        let address = unmapped(address_of(&borrowed.socket).ok()?);
        let is_port_random = is_unbound || random_ports.contains(&borrowed.id);
        self.router.note(process, Sighting::Listens { address, is_port_random });
        Some(())
    }

    fn name_peer(&self, call: Call) -> Option<()> {
        let task = Task(call.thread);
        let [_, address_at, length_at, ..] = call.data.args;
        let peer = encode(self.peers.peer_of(task.socket_id(call.descriptor())?)?);
        let mut room = [0; 4];
        task.read(length_at, &mut room).ok().filter(|()| call.is_waiting())?;
        let room = usize::try_from(i32::from_ne_bytes(room)).ok()?;
        task.write(address_at, &peer[..peer.len().min(room)]).ok()?;
        task.write(length_at, &(peer.len() as u32).to_ne_bytes()).ok()?;
        call.finish(Ok(()));
        Some(())
    }
}
