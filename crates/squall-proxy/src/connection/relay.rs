//! Carries bytes between two sockets unread, inside the kernel where that pays.

use std::cell::Cell;
use std::future::poll_fn;
use std::io;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use tokio::net::TcpStream;

use super::applied::AppliedRules;
use super::duplex::Duplex;
use super::flow::{Flow, Sink};
use super::shaper::Teardown;
use crate::descriptors::Quota;
use crate::{limits, socket};

/// The bytes that a TCP proxy has read and written in one direction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub received: u64,
    pub sent: u64,
}

/// Counts the bytes of one direction, over all of a proxy's connections.
#[derive(Debug, Default)]
pub(crate) struct Meter {
    received: AtomicU64,
    sent: AtomicU64,
}

impl Meter {
    pub(crate) fn note_received(&self, bytes: usize) {
        self.received.fetch_add(bytes as u64, Ordering::Relaxed);
    }

    pub(crate) fn read(&self) -> Traffic {
        Traffic { received: self.received.load(Ordering::Relaxed), sent: self.sent.load(Ordering::Relaxed) }
    }
}

/// Is shown each piece that the client sends.
pub(crate) type Tap = Box<dyn FnMut(&[u8])>;

/// A socket, with the meter of the bytes that are written to it.
struct Peer<'a> {
    socket: TcpStream,
    meter: &'a Meter,
    /// Is shown what is read from the socket.
    tap: Option<Tap>,
}

impl Sink for Peer<'_> {
    fn poll_send(&mut self, bytes: &[u8], cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let written = ready!(self.socket.poll_send(bytes, cx))?;
        self.meter.sent.fetch_add(written as u64, Ordering::Relaxed);
        Poll::Ready(Ok(written))
    }

    fn close(&mut self) {
        self.socket.close();
    }
}

pub(super) fn run(
    client: TcpStream,
    server: TcpStream,
    mut duplex: Duplex,
    [up, down]: &[Meter; 2],
    quota: &Quota,
    tap: Option<Tap>,
) -> impl Future<Output = ()> {
    let mut client = Peer { socket: client, meter: down, tap };
    let mut server = Peer { socket: server, meter: up, tap: None };
    // An `async fn` would keep a second copy of its arguments for as long as the connection is open.
    async move {
        // Set to whether a direction has ended whenever something moves, and taken by the check for silence.
        let activity = Cell::new(None);
        let mut is_half_closed = false;
        let silence = socket::silence(|| match activity.take() {
            Some(has_ended) => {
                is_half_closed = has_ended;
                None
            }
            None => is_half_closed.then_some(limits::HALF_CLOSED_SILENCE),
        });
        // Every read and write draws on tokio's budget, so a busy connection cannot keep the thread.
        let carrying = poll_fn(|cx| {
            loop {
                let has_read = receive(&mut duplex.up, &mut client, &server, &duplex.rules, quota, cx)
                    | receive(&mut duplex.down, &mut server, &client, &duplex.rules, quota, cx);
                if let ControlFlow::Break(teardown) =
                    ready!(duplex.poll_send(has_read, &mut server, &mut client, cx))
                {
                    return Poll::Ready(Some(teardown));
                }
                let Duplex { up, down, .. } = &duplex;
                if up.is_done() && down.is_done() {
                    return Poll::Ready((up.write_failed || down.write_failed).then_some(Teardown::Reset));
                }
                activity.set(Some(up.has_ended || down.has_ended));
            }
        });
        let teardown = tokio::select! {
            biased;
            teardown = carrying => teardown,
            () = silence => Some(Teardown::Reset),
        };
        drop(duplex);
        match teardown {
            None => {}
            // These rare, large futures are boxed, so that an open connection does not carry their state.
            Some(Teardown::Close) => {
                tokio::join!(
                    Box::pin(socket::linger(client.socket)),
                    Box::pin(socket::linger(server.socket))
                );
            }
            Some(Teardown::Reset) => {
                socket::reset(client.socket);
                socket::reset(server.socket);
            }
        }
    }
}

/// Reads once if `flow` has room, and says whether anything came.
fn receive(
    flow: &mut Flow,
    from: &mut Peer<'_>,
    to: &Peer<'_>,
    rules: &AppliedRules,
    quota: &Quota,
    cx: &mut Context<'_>,
) -> bool {
    if !flow.wants_input(quota) {
        return false;
    }
    let Poll::Ready(read) = poll_transfer(flow, from, &to.socket, rules, cx) else { return false };
    if let Ok((taken @ 1.., rest)) = &read {
        to.meter.note_received(*taken);
        to.meter.sent.fetch_add((taken - rest.len()) as u64, Ordering::Relaxed);
    }
    flow.receive(read);
    true
}

/// Gives how much was read, and the part of it that could not be written straight away.
fn poll_transfer(
    flow: &Flow,
    Peer { socket: from, tap, .. }: &mut Peer<'_>,
    to: &TcpStream,
    rules: &AppliedRules,
    cx: &mut Context<'_>,
) -> Poll<io::Result<(usize, Bytes)>> {
    // Asked after the read, so that bytes sent after a rule was armed can never slip past it.
    let may_pass = || flow.is_clear() && rules.are_current();
    #[cfg(target_os = "linux")]
    if tap.is_none() && flow.is_clear() && flow.last_read >= limits::SPLICE_FROM {
        ready!(from.poll_read_ready(cx))?;
        if let Some(moved) = super::splice::transfer(from, to, may_pass)? {
            return Poll::Ready(Ok(moved));
        }
    }
    socket::poll_chunk_up_to(flow.chunk_size(), from, cx, |chunk, _| {
        // A real failure shows again when the rest is written.
        let written = if !chunk.is_empty() && may_pass() { to.try_write(chunk).unwrap_or(0) } else { 0 };
        tap.iter_mut().for_each(|tap| tap(chunk));
        (chunk.len(), Bytes::copy_from_slice(&chunk[written..]))
    })
}
