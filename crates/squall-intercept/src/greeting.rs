//! Tells the protocol of a connection from its first bytes, which are left unread.

use std::time::Duration;

use rustls::server::Acceptor;
use squall_core::map::WireProtocol;
use squall_proxy::Kubelet;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep};

/// Enough for a TLS ClientHello with post-quantum keys, and for most HTTP heads.
const MOST_PEEKED: usize = 16 << 10;
/// How long the rest of a ClientHello or an HTTP head may take. The connection carries nothing meanwhile.
const PATIENCE: Duration = Duration::from_millis(50);
const HTTP_METHODS: [&str; 9] =
    ["GET ", "POST ", "PUT ", "PATCH ", "DELETE ", "HEAD ", "OPTIONS ", "CONNECT ", "TRACE "];
/// PostgreSQL's codes for protocol 3.0 and 3.2, and for the requests to cancel, to use TLS and to use GSSAPI.
const POSTGRES_CODES: [u32; 5] = [196_608, 196_610, 80_877_102, 80_877_103, 80_877_104];

/// What the first bytes of a connection show.
#[derive(Debug, Default, PartialEq)]
pub struct Greeting {
    /// `None` if the connection ended without a byte.
    pub protocol: Option<WireProtocol>,
    /// The name that the client asked for, in TLS or in `Host`. It is in lower case and has no port.
    pub host: Option<String>,
    /// Whether a TLS client offers HTTP. `None` if it names no protocol at all.
    pub offers_http: Option<bool>,
    /// Whether the first request is a probe of the kubelet.
    pub is_from_the_kubelet: bool,
}

impl From<WireProtocol> for Greeting {
    fn from(protocol: WireProtocol) -> Self {
        Self { protocol: Some(protocol), ..Self::default() }
    }
}

/// Waits until either side speaks or closes, so a server that speaks first is never kept waiting.
pub async fn await_greeting(client: &TcpStream, server: &TcpStream) -> Greeting {
    // The buffer is made only afterwards, so that a silent connection holds none.
    let from_client = tokio::select! {
        biased;
        _ = client.readable() => true,
        _ = server.readable() => false,
    };
    let mut bytes = vec![0; MOST_PEEKED];
    let deadline = Instant::now() + PATIENCE;
    loop {
        let Ok(length @ 1..) = if from_client { client } else { server }.peek(&mut bytes).await else {
            return Greeting::default();
        };
        if !from_client {
            return of_server(&bytes[..length]).into();
        }
        match of_client(&bytes[..length]) {
            Ok(greeting) => return greeting,
            Err(so_far) if length == MOST_PEEKED || Instant::now() >= deadline => return so_far,
            Err(_) => sleep(Duration::from_millis(1)).await,
        }
    }
}

fn of_server(bytes: &[u8]) -> WireProtocol {
    match bytes {
        // A packet with the sequence number 0, which holds the handshake of protocol 10 or an error.
        [_, _, 0, 0, 10 | 0xff, ..] => WireProtocol::Mysql,
        // The SETTINGS frame with which an HTTP/2 server may open before its client has said anything.
        [0, _, _, 4, 0, 0, 0, 0, 0, ..] => WireProtocol::Http,
        _ => WireProtocol::Tcp,
    }
}

/// The error is the best guess for bytes that more are about to follow.
fn of_client(bytes: &[u8]) -> Result<Greeting, Greeting> {
    let word = |at: usize| bytes.get(at..).and_then(<[u8]>::first_chunk::<4>).copied();
    let is_short_message = word(0).is_some_and(|length| (8..=10_000).contains(&u32::from_be_bytes(length)));
    let protocol = match bytes {
        [0x16, 3, ..] => return of_tls(bytes),
        _ if HTTP_METHODS.iter().any(|method| bytes.starts_with(method.as_bytes())) => return of_http(bytes),
        _ if bytes.starts_with(b"PRI * HTTP/2") => WireProtocol::Http,
        _ if bytes.starts_with(b"AMQP") => WireProtocol::Amqp,
        _ if is_redis(bytes) => WireProtocol::Redis,
        _ if is_short_message
            && word(4).is_some_and(|code| POSTGRES_CODES.contains(&u32::from_be_bytes(code))) =>
        {
            WireProtocol::Postgres
        }
        // The keys of ApiVersions and Metadata, each followed by a small version number.
        [_, _, _, _, 0, 18 | 3, 0, 0..=20, ..] if is_short_message => WireProtocol::Kafka,
        _ if word(8) == Some([0; 4]) && matches!(word(12).map(u32::from_le_bytes), Some(2004 | 2013)) => {
            WireProtocol::Mongodb
        }
        // HTTP has more methods than the usual ones, and those are told by their whole head.
        _ => return Ok(of_http(bytes).unwrap_or_else(|so_far| so_far)),
    };
    Ok(protocol.into())
}

fn is_redis(bytes: &[u8]) -> bool {
    let array = bytes.strip_prefix(b"*").is_some_and(|rest| {
        let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
        digits > 0 && rest[digits..].starts_with(b"\r\n$")
    });
    array || bytes.starts_with(b"PING\r\n")
}

fn of_tls(mut bytes: &[u8]) -> Result<Greeting, Greeting> {
    let nameless = Greeting::from(WireProtocol::Tls);
    let mut acceptor = Acceptor::default();
    while let Ok(1..) = acceptor.read_tls(&mut bytes) {
        match acceptor.accept() {
            Ok(None) => {}
            Ok(Some(accepted)) => {
                let hello = accepted.client_hello();
                let is_http = |name: &[u8]| name == b"h2" || name.starts_with(b"http/1");
                let offers_http = hello.alpn().map(|mut names| names.any(is_http));
                return Ok(Greeting {
                    host: hello.server_name().and_then(host_name),
                    offers_http,
                    ..nameless
                });
            }
            Err(_) => return Ok(nameless),
        }
    }
    Err(nameless)
}

fn of_http(bytes: &[u8]) -> Result<Greeting, Greeting> {
    let mut fields = [httparse::EMPTY_HEADER; 100];
    let mut request = httparse::Request::new(&mut fields);
    let parsed = request.parse(bytes);
    let protocol = if request.version.is_some() { WireProtocol::Http } else { WireProtocol::Tcp };
    // A request to a forward proxy names another host than the one that was dialled.
    let is_direct = request.path.is_some_and(|path| path.starts_with('/'));
    let host = request.headers.iter().find(|field| is_direct && field.name.eq_ignore_ascii_case("host"));
    let host = host.and_then(|field| host_name(str::from_utf8(field.value).ok()?.split(':').next()?));
    let mut agents = request.headers.iter().filter(|field| field.name.eq_ignore_ascii_case("user-agent"));
    let is_from_the_kubelet = agents.any(|field| Kubelet::sends(field.value));
    let greeting = Greeting { host, is_from_the_kubelet, ..protocol.into() };
    if matches!(parsed, Ok(httparse::Status::Partial)) { Err(greeting) } else { Ok(greeting) }
}

/// The text as a DNS name, or `None` if it is an address or anything else.
fn host_name(text: &str) -> Option<String> {
    let name = text.trim().trim_end_matches('.').to_ascii_lowercase();
    rustls::pki_types::DnsName::try_from(name.as_str()).is_ok().then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn protocol(bytes: &[u8]) -> &'static str {
        of_client(bytes).unwrap().protocol.unwrap().name()
    }

    #[test]
    fn each_protocol_is_told_by_its_first_message() {
        assert_eq!(protocol(b"\0\0\0\x08\x04\xd2\x16\x2f"), "postgres");
        assert_eq!(protocol(b"\0\0\0\x10\0\x03\0\0user\0me\0"), "postgres");
        assert_eq!(protocol(b"\0\0\0\x11\0\x12\0\x03\0\0\0\x01\0\x07rdkafka"), "kafka");
        assert_eq!(protocol(b"\0\0\0\x11\0\x03\0\x01\0\0\0\x01\0\x07rdkafka"), "kafka");
        assert_eq!(protocol(b"*12\r\n$4\r\nMSET\r\n"), "redis");
        assert_eq!(protocol(b"AMQP\0\0\x09\x01"), "amqp");
        assert_eq!(protocol(b"\x34\x01\0\0\x07\0\0\0\0\0\0\0\xdd\x07\0\0"), "mongodb");
        assert_eq!(protocol(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"), "http");
        assert_eq!(protocol(b"PROPFIND / HTTP/1.1\r\n\r\n"), "http");
        assert_eq!(of_server(b"\x4a\0\0\0\x0a8.0.36\0"), WireProtocol::Mysql);
        assert_eq!(of_server(b"\0\0\x06\x04\0\0\0\0\0\0\x05\0\0\x40\0"), WireProtocol::Http);
        assert_eq!(of_server(b"220 mail ESMTP\r\n"), WireProtocol::Tcp);
    }

    #[test]
    fn other_text_is_plain_tcp_and_is_not_waited_for() {
        for bytes in ["hello", "G", "GET key\r\n", "* OK\r\n", "\0"] {
            assert_eq!(protocol(bytes.as_bytes()), "tcp", "{bytes:?}");
        }
    }

    #[test]
    fn only_a_name_that_was_dialled_is_a_host() {
        let host = |head: &str| of_client(head.as_bytes()).unwrap().host;
        assert_eq!(host("GET / HTTP/1.1\r\nhost: API.Example.com.:81\r\n\r\n").unwrap(), "api.example.com");
        assert_eq!(host("GET / HTTP/1.1\r\nHost: 10.0.0.1:81\r\n\r\n"), None);
        assert_eq!(host("GET / HTTP/1.1\r\nHost: <b>\r\n\r\n"), None);
        assert_eq!(host("CONNECT a.example:443 HTTP/1.1\r\nHost: a.example\r\n\r\n"), None);
        assert!(of_client(b"GET / HTTP/1.1\r\nHo").is_err());
    }
}
