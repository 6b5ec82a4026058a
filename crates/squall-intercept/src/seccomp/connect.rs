//! Carries out one trapped `connect`.
//!
//! The destination is dialled first, so that a dead dependency never looks connected. The program's socket is then
//! joined to Squall, refused, or held at a gate. A call is never kept for long, since its thread takes no signal
//! meanwhile: a blocking one goes on waiting in the kernel, as it would without Squall.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::AsRawFd;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use socket2::{Domain, SockRef, Socket, Type};
use squall_core::map::{Blind, Process, unmapped};
use squall_proxy::{Screening, Shortage};
use tokio::time::{sleep, timeout};

use super::gate::Gate;
use super::junction::{address_of, loopback_for, start_connecting};
use super::listener::Call;
use super::peers::Entry;
use super::sockets::Borrowed;
use super::supervisor::Supervisor;
use super::task::Task;
use crate::{Connection, Sighting};

/// How long a call is kept for the destination's answer. A refusal that comes within this time is passed on at once,
/// where the gate would pass it on only at the program's next SYN.
const GRACE: Duration = Duration::from_millis(5);
/// How often Squall looks whether a program has given up on a socket that waits at a gate.
const LOOK_EVERY: Duration = Duration::from_millis(100);

/// One attempt to connect.
struct Attempt {
    supervisor: Arc<Supervisor>,
    caller: Process,
    descriptor: i32,
    /// The destination as the program gave it, which may be an IPv4 address in IPv6 form.
    destination: SocketAddr,
    /// The address that the program's socket is bound to.
    source: SocketAddr,
    was_screened: bool,
    entry: Entry,
}

/// The program's side of an attempt, for as long as its call is unanswered. Dropping it lets the call through.
struct Waiting {
    /// This comes first, so that it is closed before the program runs again.
    borrowed: Borrowed,
    call: Call,
}

pub(super) fn attempt(supervisor: &Arc<Supervisor>, call: Call, destination: SocketAddr) -> Option<()> {
    let task = Task(call.thread);
    let descriptor = call.descriptor();
    let place = unmapped(destination);
    let caller = task.process();
    let Some(borrowed) = supervisor.sockets.borrow(task, caller.pid, descriptor) else {
        if task.is_udp(descriptor) {
            return supervisor.report_udp(&call, Some(Blind::UdpConnected(place)));
        }
        let is_missed =
            supervisor.router.wants(place) && supervisor.peers.begins_attempt(task.socket_id(descriptor)?);
        return is_missed.then(|| supervisor.report(&call, Blind::Untaken(place)))?;
    };
    // In the other cases the kernel reports on an earlier attempt, or rejects the call.
    let source = address_of(&borrowed.socket).ok().filter(|source| {
        source.is_ipv4() == destination.is_ipv4() && is_unused(&borrowed.socket) && call.is_waiting()
    })?;
    if !supervisor.router.wants(place) {
        return None;
    }
    if !task.shares_network() {
        return supervisor.report(&call, Blind::OtherNetwork);
    }
    // A socket that is tied to another interface cannot reach Squall's loopback.
    if borrowed.socket.device().is_ok_and(|device| device.is_some_and(|name| name != b"lo")) {
        return supervisor.report(&call, Blind::Untaken(place));
    }
    let entry = supervisor.peers.enter(borrowed.id, borrowed.socket.nonblocking().unwrap_or(false));
    disable_fast_open(&borrowed.socket);
    let screening = supervisor.router.screen(place);
    let was_screened = screening.is_some();
    let attempt = Attempt {
        supervisor: supervisor.clone(),
        caller,
        descriptor,
        destination,
        source,
        was_screened,
        entry,
    };
    attempt.begin(Waiting { borrowed, call }, screening.unwrap_or(Screening::Admit));
    Some(())
}

fn events_of(socket: &Socket) -> PollFlags {
    let mut polled = [PollFd::new(socket, PollFlags::OUT | PollFlags::IN)];
    let _ = poll(&mut polled, Some(&Timespec::default()));
    polled[0].revents()
}

/// Whether the socket is neither connected nor connecting, and holds no error of an earlier attempt.
fn is_unused(socket: &Socket) -> bool {
    events_of(socket) & (PollFlags::HUP | PollFlags::ERR) == PollFlags::HUP
}

/// With TCP Fast Open, `connect` would send no SYN until the program writes.
fn disable_fast_open(socket: &Socket) {
    let off: libc::c_int = 0;
    let length = size_of_val(&off) as libc::socklen_t;
    // SAFETY: the call reads one `c_int`, which outlives it. It fails harmlessly where Fast Open is turned off.
    unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            libc::IPPROTO_TCP,
            libc::TCP_FASTOPEN_CONNECT,
            (&raw const off).cast(),
            length,
        )
    };
}

impl Waiting {
    /// Answers the call, whose socket has begun to connect. Gives the socket back if the call goes on in the kernel.
    fn resume(self) -> Option<Borrowed> {
        let Self { borrowed, call } = self;
        if borrowed.socket.nonblocking().unwrap_or(false) {
            drop(borrowed);
            call.finish(Err(Errno::INPROGRESS));
            return None;
        }
        // On a socket that is already connecting, the kernel ignores the address and waits for the outcome.
        drop(call);
        Some(borrowed)
    }
}

impl Attempt {
    fn begin(self, waiting: Waiting, screening: Screening) {
        match screening {
            Screening::Refuse => self.refuse(waiting),
            Screening::Ignore(released) => self.in_background(|attempt| async move {
                let dial = async {
                    released.await;
                    answer_to(attempt.dial()?).await
                };
                if let Some((client, upstream)) = attempt.wait_at_gate(waiting, dial).await {
                    attempt.hand_over(client, upstream);
                }
            }),
            Screening::Admit => match self.dial() {
                Ok(upstream) if events_of(&upstream).is_empty() => {
                    self.in_background(|attempt| attempt.await_destination(waiting, upstream));
                }
                dialled => self.conclude(waiting, dialled.and_then(outcome_of)),
            },
        }
    }

    fn in_background<F: Future<Output = ()> + Send + 'static>(self, work: impl FnOnce(Self) -> F) {
        match squall_proxy::worker() {
            Ok(worker) => {
                drop(worker.spawn(self.supervisor.stopped.clone().run_until_cancelled_owned(work(self))))
            }
            Err(error) => self.miss(error),
        }
    }

    /// Begins to connect to the real destination, from the address that the program chose if it chose one.
    fn dial(&self) -> io::Result<Socket> {
        let socket = Socket::new(Domain::for_address(self.destination), Type::STREAM.nonblocking(), None)?;
        if !unmapped(self.source).ip().is_unspecified() {
            let mut source = self.source;
            source.set_port(0);
            socket.bind(&source.into())?;
        }
        start_connecting(&socket, self.destination).map(|()| socket)
    }

    async fn await_destination(self, waiting: Waiting, upstream: Socket) {
        let mut dial = pin!(answer_to(upstream));
        if let Ok(dialled) = timeout(GRACE, &mut dial).await {
            return self.conclude(waiting, dialled);
        }
        match self.wait_at_gate(waiting, dial).await {
            Some((client, upstream)) => self.hand_over(client, upstream),
            None => self.note(Sighting::CannotConnect(unmapped(self.destination))),
        }
    }

    /// Gives the program the destination's answer, while its call is still waiting.
    fn conclude(self, waiting: Waiting, dialled: io::Result<TcpStream>) {
        let upstream = match dialled {
            Ok(upstream) => upstream,
            // A machine without IPv6 says that it has no address, which is no shortage of Squall's.
            Err(error)
                if Shortage::of(&error).is_some()
                    && self.supervisor.junction_for(self.destination).is_ok() =>
            {
                return self.miss(error);
            }
            Err(error) => {
                self.note(Sighting::CannotConnect(unmapped(self.destination)));
                // If the kernel tried again, the destination might have come up, and that connection would be missed.
                return match Errno::from_io_error(&error) {
                    Some(Errno::CONNREFUSED) => self.refuse(waiting),
                    errno => self.fail(waiting, errno.unwrap_or(Errno::HOSTUNREACH)),
                };
            }
        };
        let junction = self.supervisor.junction_for(self.destination);
        match junction.and_then(|junction| junction.join(&waiting.borrowed.socket)) {
            Ok(client) => {
                self.entry.set(Some(upstream.peer_addr().unwrap_or(self.destination)));
                waiting.resume();
                self.hand_over(client, upstream);
            }
            Err(error) => self.miss(error),
        }
    }

    fn refuse(&self, waiting: Waiting) {
        let junction = self.supervisor.junction_for(self.destination);
        if junction.and_then(|junction| junction.refuse(&waiting.borrowed.socket)).is_err() {
            return self.fail(waiting, Errno::CONNREFUSED);
        }
        if let Some(borrowed) = waiting.resume() {
            self.supervisor.sockets.give_back(borrowed, self.caller.pid, self.descriptor);
        }
    }

    /// Ends the call with an error. The socket stays unused, so the program may try again with it.
    fn fail(&self, Waiting { borrowed, call }: Waiting, errno: Errno) {
        self.supervisor.sockets.give_back(borrowed, self.caller.pid, self.descriptor);
        call.finish(Err(errno));
    }

    /// Leaves the program connecting until `dial` ends. Gives both ends if it succeeds while the program still waits.
    async fn wait_at_gate(
        &self,
        waiting: Waiting,
        dial: impl Future<Output = io::Result<TcpStream>>,
    ) -> Option<(TcpStream, TcpStream)> {
        let gate = Gate::hold(&waiting.borrowed.socket, loopback_for(self.destination));
        let gate = gate.map_err(|error| self.miss(error)).ok()?;
        let socket = waiting.borrowed.id;
        waiting.resume();
        let mut abandoned = pin!(async {
            while Task(self.caller.pid).socket_id(self.descriptor) == Some(socket) {
                sleep(LOOK_EVERY).await;
            }
        });
        let dialled = tokio::select! {
            biased;
            () = &mut abandoned => return None,
            dialled = dial => dialled,
        };
        match dialled {
            Ok(upstream) => {
                self.entry.set(Some(upstream.peer_addr().unwrap_or(self.destination)));
                match gate.open().await {
                    Ok(client) => return Some((client, upstream)),
                    // The program has just given up.
                    Err(error) if error.kind() == ErrorKind::ConnectionRefused => {}
                    Err(error) => self.miss(error),
                }
                self.entry.set(None);
                None
            }
            // The program's own attempt began a little later, and is about to time out too.
            Err(error) if error.kind() == ErrorKind::TimedOut => {
                abandoned.await;
                None
            }
            Err(_) => None,
        }
    }

    fn hand_over(self, client: TcpStream, upstream: TcpStream) {
        let Self { supervisor, caller, destination, was_screened, entry, .. } = self;
        let destination = unmapped(destination);
        let disguise = Some(Box::new(entry) as _);
        supervisor.router.clone().take(Connection {
            caller,
            destination,
            client,
            upstream,
            was_screened,
            disguise,
        });
    }

    fn miss(&self, error: io::Error) {
        self.note(Sighting::Missed(unmapped(self.destination), error));
    }

    fn note(&self, sighting: Sighting) {
        self.supervisor.router.note(self.caller.clone(), sighting);
    }
}

/// Waits until the destination has accepted or refused a socket that is connecting.
async fn answer_to(upstream: Socket) -> io::Result<TcpStream> {
    let upstream = tokio::net::TcpStream::from_std(upstream.into())?;
    upstream.writable().await?;
    outcome_of(upstream.into_std()?.into())
}

fn outcome_of(upstream: Socket) -> io::Result<TcpStream> {
    // A server that accepts and resets at once has accepted. The router passes that reset on.
    match SockRef::from(&upstream).take_error()? {
        Some(error)
            if error.kind() != ErrorKind::ConnectionReset && error.kind() != ErrorKind::BrokenPipe =>
        {
            Err(error)
        }
        _ => Ok(upstream.into()),
    }
}
