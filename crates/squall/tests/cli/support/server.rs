//! A small HTTP server that records its requests and answers as a test tells it to.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::free_address;

#[derive(Clone, Debug)]
pub(crate) struct Request {
    /// The request line and headers, in lower case.
    pub(crate) head: String,
    pub(crate) path: String,
    pub(crate) body: String,
}

pub(crate) enum Reply {
    Status(u16, String),
    Redirect(String),
    /// A status, header lines that each end in CRLF, and a body.
    WithHeaders(u16, String, String),
    /// A 429 that asks for a wait of one second.
    Throttle,
    /// Closes the connection without an answer.
    Hangup,
    /// Keeps the connection open without an answer.
    Silence,
}

impl Reply {
    pub(crate) fn ok() -> Self {
        Self::Status(200, "fine".into())
    }
}

type Handler = dyn Fn(&Request) -> Reply + Send + Sync;

pub(crate) struct Server {
    pub(crate) address: String,
    requests: Arc<Mutex<Vec<Request>>>,
    closed: Arc<AtomicBool>,
}

impl Server {
    pub(crate) fn healthy() -> Self {
        Self::new(|_| Reply::ok())
    }

    pub(crate) fn new(handler: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        Self::with_tls(free_address(), None, handler)
    }

    pub(crate) fn with_tls(
        address: String,
        tls: Option<ServerConfig>,
        handler: impl Fn(&Request) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind(&address).unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let server = Self { address, requests: Arc::default(), closed: Arc::default() };
        let requests = server.requests.clone();
        let closed = server.closed.clone();
        let tls = tls.map(Arc::new);
        let handler: Arc<Handler> = Arc::new(move |request| {
            requests.lock().unwrap().push(request.clone());
            handler(request)
        });
        thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !closed.load(Ordering::SeqCst)) {
                let handler = handler.clone();
                let tls = tls.clone();
                thread::spawn(move || match tls {
                    Some(tls) => {
                        serve(StreamOwned::new(ServerConnection::new(tls).unwrap(), stream), &*handler)
                    }
                    None => serve(stream, &*handler),
                });
            }
        });
        server
    }

    pub(crate) fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.closed.store(true, Ordering::SeqCst);
        let _ = TcpStream::connect(&self.address);
    }
}

/// Reads one HTTP request or response. For a response, `path` holds the status code.
fn read_message(stream: &mut impl BufRead) -> Option<Request> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        stream.read_line(&mut head).ok().filter(|read| *read > 0)?;
    }
    let path = head.split(' ').nth(1)?.to_owned();
    let head = head.to_lowercase();
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    stream.read_exact(&mut body).ok()?;
    Some(Request { head, path, body: String::from_utf8_lossy(&body).into_owned() })
}

fn serve(stream: impl Read + Write, handler: &Handler) -> Option<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let answer = match handler(&read_message(&mut stream)?) {
            Reply::Status(status, body) => {
                format!("HTTP/1.1 {status} X\r\nContent-Length: {}\r\n\r\n{body}", body.len())
            }
            Reply::WithHeaders(status, headers, body) => {
                format!("HTTP/1.1 {status} X\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len())
            }
            Reply::Redirect(to) => {
                format!("HTTP/1.1 302 Found\r\nLocation: {to}\r\nContent-Length: 0\r\n\r\n")
            }
            Reply::Throttle => "HTTP/1.1 429 X\r\nRetry-After: 1\r\nContent-Length: 0\r\n\r\n".to_owned(),
            Reply::Hangup => return None,
            Reply::Silence => String::new(),
        };
        stream.get_mut().write_all(answer.as_bytes()).ok()?;
    }
}

/// The status of a GET on a connection of its own, or `None` if there is no answer.
pub(crate) fn get(address: &str, path: &str) -> Option<u16> {
    ask(&TcpStream::connect(address).ok()?, path)
}

/// The status of a GET on a connection that stays open.
pub(crate) fn ask(mut stream: &TcpStream, path: &str) -> Option<u16> {
    stream.set_read_timeout(Some(super::PATIENCE)).ok()?;
    stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n").as_bytes()).ok()?;
    read_message(&mut BufReader::new(stream))?.path.parse().ok()
}
