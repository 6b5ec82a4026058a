//! Moves the bytes of one database session, on one task.

use std::cell::Cell;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::AsyncWrite;
use tokio::net::TcpStream;
use tokio::time::{Sleep, sleep, timeout};

use super::Database;
use super::tls::{DatabaseTls, UpstreamLeg, is_alert};
use super::wire::{Conversation, Request, Side, Wire};
use crate::address::Destination;
use crate::connection::{ClientStream, FaultWatch};
use crate::protocol::handler::Shared;
use crate::protocol::http::stream::{Stream, Transport};
use crate::rule::Obstacle;
use crate::{limits, socket};

/// A buffer that has grown beyond this is freed once it is empty, so that an idle session holds little.
const KEPT_BUFFER: usize = 4096;

struct Session {
    conversation: Box<dyn Conversation>,
    wire: Wire,
    client: Peer,
    server: Peer,
    closing: Option<Pin<Box<Sleep>>>,
}

struct Peer {
    stream: Stream,
    has_spoken: bool,
    /// How its side of the connection ended, if it has.
    end: Option<End>,
    /// It takes no more bytes.
    is_shut: bool,
    needs_flush: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum End {
    Closed,
    Reset,
}

enum Stop {
    StartTls(UpstreamLeg),
    /// The client is to see this end.
    Over(End),
}

pub(super) async fn run(
    Database { dialect, tls }: Database,
    client: ClientStream,
    upstream: TcpStream,
    destination: Arc<Destination>,
    shared: Arc<Shared>,
) {
    let faults = client.watch();
    let _open = faults.note_upstream();
    let history = &shared.database.tls;
    let obstacle =
        if tls.is_some() { history.obstacle_for(upstream.peer_addr()) } else { Some(Obstacle::Encrypted) };
    let observer = destination.intercepted.as_ref().map(|connection| connection.observer.clone());
    let observer = observer.filter(|observer| observer.wants_statements());
    let mut session = Session {
        conversation: dialect.conversation(),
        wire: Wire::new(dialect, shared.clone(), observer, Some(faults.clone()), obstacle),
        client: Peer::new(Stream::Plain(Transport::Left(client))),
        server: Peer::new(Stream::Plain(Transport::Right(upstream))),
        closing: None,
    };
    session.wire.has_client_certificate = tls.as_ref().is_some_and(DatabaseTls::has_client_certificate);
    let end = loop {
        let is_half_closed = Cell::new(false);
        let carrying = poll_fn(|cx| {
            let progress = session.poll(cx);
            is_half_closed.set(session.client.end.is_some() || session.server.end.is_some());
            progress
        });
        let stop = tokio::select! {
            biased;
            stop = carrying => stop,
            () = faults.half_closed_silence(|| is_half_closed.get()) => Stop::Over(End::Reset),
        };
        match (stop, &tls) {
            (Stop::StartTls(leg), Some(tls)) => {
                match Box::pin(session.start_tls(tls, leg, &destination, &faults)).await {
                    Some(secured) => session = secured,
                    None => return,
                }
            }
            (Stop::StartTls(_), None) => break End::Reset,
            (Stop::Over(end), _) => break end,
        }
    };
    let Session { client, server, wire, .. } = session;
    if matches!(client.stream, Stream::Tls(_)) && !client.has_spoken && client.end.is_some() && !faults.take()
    {
        history.note_refusal(false);
    }
    if client.end == Some(End::Reset) {
        server.stream.abort();
    }
    drop((server, wire));
    match end {
        End::Reset => client.stream.abort(),
        End::Closed => Box::pin(socket::linger(client.stream)).await,
    }
}

impl Peer {
    fn new(stream: Stream) -> Self {
        Self { stream, has_spoken: false, end: None, is_shut: false, needs_flush: false }
    }

    /// Reads once, and says whether anything happened.
    fn receive(&mut self, cx: &mut Context<'_>, take: impl FnOnce(&[u8])) -> bool {
        let read =
            socket::poll_chunk(&mut self.stream, cx, |piece, _| (!piece.is_empty()).then(|| take(piece)));
        match read {
            Poll::Pending => return false,
            Poll::Ready(Ok(Some(()))) => self.has_spoken = true,
            Poll::Ready(Ok(None)) => self.end = Some(End::Closed),
            Poll::Ready(Err(_)) => self.end = Some(End::Reset),
        }
        true
    }

    /// Writes what the peer takes now, and says whether any of `bytes` went. After an error they are discarded, since
    /// the peer's last words may be yet to be read.
    fn send(&mut self, bytes: &mut Vec<u8>, cx: &mut Context<'_>) -> bool {
        let before = bytes.len();
        if self.is_shut || matches!(self.poll_send(bytes, cx), Poll::Ready(Err(_))) {
            (self.is_shut, self.needs_flush) = (true, false);
            bytes.clear();
        }
        if bytes.is_empty() && bytes.capacity() > KEPT_BUFFER {
            *bytes = Vec::new();
        }
        bytes.len() != before
    }

    fn poll_send(&mut self, bytes: &mut Vec<u8>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !bytes.is_empty() {
            let written = ready!(Pin::new(&mut self.stream).poll_write(cx, bytes))?;
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            bytes.drain(..written);
            self.needs_flush = true;
        }
        if self.needs_flush {
            ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
            self.needs_flush = false;
        }
        Poll::Ready(Ok(()))
    }
}

impl Session {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Stop> {
        let Self { conversation, wire, client, server, closing } = self;
        loop {
            let mut has_moved = false;
            // A client that waits for a delayed close is still read, so that its leaving is noticed.
            let is_closing = wire.request == Some(Request::Close);
            let may_read = is_closing || !(wire.is_paused() || wire.is_client_waiting);
            if client.end.is_none() && wire.to_server.is_empty() && may_read {
                let is_new_in_tls = !client.has_spoken && matches!(client.stream, Stream::Tls(_));
                has_moved |= client.receive(cx, |piece| {
                    if is_new_in_tls {
                        wire.shared.database.tls.note_success();
                    }
                    wire.shared.control.meters[0].note_received(piece.len());
                    if !is_closing {
                        wire.feed(&mut **conversation, Side::Client, piece);
                    }
                });
                if client.end.is_some() {
                    wire.has_client_left = true;
                    wire.pass_unhandled(Side::Client);
                }
            }
            has_moved |= server.send(&mut wire.to_server, cx);
            if client.end == Some(End::Reset) || (client.end.is_some() && wire.to_client.is_holding()) {
                return Poll::Ready(Stop::Over(End::Reset));
            }
            let is_server_served = wire.to_server.is_empty() && !server.needs_flush;
            if client.end.is_some() && is_server_served && !server.is_shut {
                server.is_shut = Pin::new(&mut server.stream).poll_shutdown(cx).is_ready();
            }

            if server.end.is_none() && wire.to_client.has_room(&wire.shared.quota) && !wire.is_paused() {
                has_moved |= server.receive(cx, |piece| wire.feed(&mut **conversation, Side::Server, piece));
                if server.end.is_some() {
                    wire.pass_unhandled(Side::Server);
                }
            }
            wire.to_client.release(cx);
            has_moved |= client.send(&mut wire.to_client.ready, cx);
            if client.is_shut {
                client.end = Some(End::Reset);
                return Poll::Ready(Stop::Over(End::Reset));
            }

            if wire.request == Some(Request::CloseSoon)
                && closing
                    .get_or_insert_with(|| Box::pin(sleep(limits::LAST_SYNC)))
                    .as_mut()
                    .poll(cx)
                    .is_ready()
            {
                wire.request = Some(Request::Close);
            }
            if has_moved {
                continue;
            }
            let is_client_served =
                wire.to_client.ready.is_empty() && !wire.to_client.is_holding() && !client.needs_flush;
            return match (wire.request, server.end) {
                _ if !is_client_served => Poll::Pending,
                (Some(Request::Close), _) => Poll::Ready(Stop::Over(End::Closed)),
                (_, Some(end)) => Poll::Ready(Stop::Over(end)),
                (Some(Request::StartTls(leg)), _) if is_server_served => Poll::Ready(Stop::StartTls(leg)),
                _ => Poll::Pending,
            };
        }
    }

    /// Gives `None` if a handshake fails, which ends the session.
    async fn start_tls(
        mut self,
        tls: &DatabaseTls,
        leg: UpstreamLeg,
        destination: &Destination,
        faults: &FaultWatch,
    ) -> Option<Self> {
        let shared = self.wire.shared.clone();
        let history = &shared.database.tls;
        let early = self.wire.take_unhandled(Side::Client);
        let client = match faults
            .timeout(limits::HANDSHAKE, Box::pin(tls.accept(self.client.stream, &early)))
            .await?
        {
            Ok(client) => client,
            Err(error) => {
                tracing::debug!(%error, "a database client broke off its TLS handshake");
                if is_alert(&error) || !faults.take() {
                    history.note_refusal(is_alert(&error));
                }
                return None;
            }
        };
        let server = match leg {
            UpstreamLeg::StaysPlain => self.server.stream,
            UpstreamLeg::TurnsToo => {
                let secured = timeout(limits::HANDSHAKE, tls.connect(self.server.stream)).await.ok()?;
                secured.inspect_err(|_| _ = history.obstacle.set(Obstacle::NotUnderstood)).ok()?
            }
            UpstreamLeg::IsReplaced => {
                drop(self.server.stream);
                let plain = shared.quota.connect(destination).await.ok()?;
                // The name may have led elsewhere this time.
                (history.obstacle_for(plain.peer_addr()) != Some(Obstacle::RemoteTls)).then_some(())?;
                Stream::Plain(Transport::Right(plain))
            }
        };
        self.wire.request = None;
        Some(Self { client: Peer::new(client), server: Peer::new(server), ..self })
    }
}
