//! Just enough HTTP/1.1 for the control endpoint: one request a connection, bounded in size and time.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crate::hooks::Hooks;
use crate::protocol::{self, MAX_BODY_BYTES, Reply, TOKEN_HEADER};

/// Connections that are served at once. More wait in the kernel's queue.
const WORKERS: usize = 8;
/// The time limit of a whole connection. It is below Squall's 2 s, so that a disarm outlasts idle callers ahead of it.
const TIME_LIMIT: Duration = Duration::from_secs(1);
const MAX_HEAD_BYTES: u64 = 8 << 10;
const MAX_DISCARDED_BYTES: u64 = 1 << 20;
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

pub(crate) fn start(hooks: Arc<Hooks>, address: impl ToSocketAddrs) -> io::Result<SocketAddr> {
    let listener = Arc::new(TcpListener::bind(address)?);
    // Started now, because a service that is being broken may have no thread to spare for its disarm.
    for _ in 0..WORKERS {
        let listener = Arc::clone(&listener);
        let hooks = Arc::clone(&hooks);
        thread::Builder::new().name("failpoint-http".into()).spawn(move || {
            for stream in listener.incoming() {
                match stream {
                    // A caller that stalls or leaves is nothing that the service need hear of.
                    Ok(stream) => drop(serve(&hooks, &stream)),
                    // Most likely out of descriptors, which takes time to pass.
                    Err(_) => thread::sleep(ACCEPT_PAUSE),
                }
            }
        })?;
    }
    listener.local_addr()
}

fn serve(hooks: &Hooks, stream: &TcpStream) -> io::Result<()> {
    let mut peer = BufReader::new(Timed { stream, deadline: Instant::now() + TIME_LIMIT });
    let response = match read_head(&mut peer)? {
        Some(head) => {
            // One byte too many is enough to have it refused.
            let mut body = vec![0; head.length.min(MAX_BODY_BYTES + 1)];
            if hooks.accepts(&head.token) {
                peer.read_exact(&mut body)?;
            }
            render(&protocol::answer(hooks, &head.method, Some(&head.token), &body), head.method != "HEAD")
        }
        None => render(&Reply::refusal(400, "this is not an HTTP/1 request, or its head is too long"), true),
    };
    peer.get_mut().write_all(response.as_bytes())?;
    // Closing with unread input would reset the connection, and could cost the caller its reply.
    stream.shutdown(Shutdown::Write)?;
    io::copy(&mut peer.take(MAX_DISCARDED_BYTES), &mut io::sink()).map(drop)
}

struct Head {
    method: String,
    token: Vec<u8>,
    /// The body's length. It is zero for a chunked body, which is then refused as an empty one.
    length: usize,
}

/// Reads a request's head. `None` if it is malformed, cut short or too long.
fn read_head(peer: &mut impl BufRead) -> io::Result<Option<Head>> {
    let mut bytes = Vec::new();
    let mut limited = peer.take(MAX_HEAD_BYTES);
    while !bytes.ends_with(b"\n\r\n") && !bytes.ends_with(b"\n\n") {
        if limited.read_until(b'\n', &mut bytes)? == 0 {
            return Ok(None);
        }
    }
    Ok(parse_head(&String::from_utf8_lossy(&bytes)))
}

fn parse_head(text: &str) -> Option<Head> {
    let mut lines = text.lines();
    let mut words = lines.next()?.split(' ');
    let method = words.next()?.to_owned();
    words.nth(1).filter(|version| version.starts_with("HTTP/1."))?;
    let mut head = Head { method, token: Vec::new(), length: 0 };
    for line in lines.take_while(|line| !line.is_empty()) {
        let (name, value) = line.split_once(':')?;
        if name.eq_ignore_ascii_case(TOKEN_HEADER) {
            head.token = value.trim().into();
        } else if name.eq_ignore_ascii_case("Content-Length") {
            head.length = value.trim().parse().ok()?;
        }
    }
    Some(head)
}

fn render(reply: &Reply, with_body: bool) -> String {
    let status = reply.status();
    let length = reply.body().len();
    let reason = match status {
        200 => "OK",
        401 => "Unauthorized",
        403 => "Forbidden",
        405 => "Method Not Allowed",
        _ => "Bad Request",
    };
    let headers: String =
        reply.headers().iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let body = if with_body { reply.body() } else { "" };
    format!(
        "HTTP/1.1 {status} {reason}\r\n{headers}Content-Length: {length}\r\nConnection: close\r\n\r\n{body}"
    )
}

/// A socket with one deadline for all its reads and writes, so that a trickle cannot hold a worker.
struct Timed<'a> {
    stream: &'a TcpStream,
    deadline: Instant,
}

impl Timed<'_> {
    fn time_left(&self) -> io::Result<Duration> {
        let left = self.deadline.saturating_duration_since(Instant::now());
        if left.is_zero() { Err(io::ErrorKind::TimedOut.into()) } else { Ok(left) }
    }
}

impl Read for Timed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream.set_read_timeout(Some(self.time_left()?))?;
        self.stream.read(buffer)
    }
}

impl Write for Timed<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.set_write_timeout(Some(self.time_left()?))?;
        self.stream.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
