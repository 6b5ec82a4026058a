//! A proxy with both of its peers in the test's hands.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use squall_proxy::{
    Action, Armed, CallAction, Config, Protocol, Proxy, Reply, RequestMatch, Rule, StartError,
};

/// Only a hang lasts this long.
pub(crate) const HANG: Duration = Duration::from_secs(30);
/// Too long to end by itself.
pub(crate) const FOREVER: Duration = Duration::from_secs(3600);
pub(crate) const GET: &str = "GET / HTTP/1.1\r\nHost: shop\r\n\r\n";
pub(crate) const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

pub(crate) fn block_on<F: Future>(future: F) -> F::Output {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(HANG, future).await.unwrap() })
}

pub(crate) fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(began.elapsed() < HANG, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(1));
    }
}

pub(crate) fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

pub(crate) fn start(listen: &str, upstream: &str, protocol: Protocol) -> Result<Proxy, StartError> {
    let config = Config {
        listen: listen.into(),
        upstream: upstream.into(),
        protocol,
        preserve_host: true,
        ..Config::default()
    };
    block_on(Proxy::start(config))
}

/// Runs `test` again in a process of its own with 128 descriptors, a limit that would break the other
/// tests. Gives `true` in that process, and `false` here once it has passed there.
#[cfg(target_os = "linux")]
pub(crate) fn has_few_descriptors(test: &str) -> bool {
    is_under_ulimit("-n 128", test)
}

/// Like [`has_few_descriptors`], for any flag of `ulimit`.
#[cfg(target_os = "linux")]
pub(crate) fn is_under_ulimit(limit: &str, test: &str) -> bool {
    const IN_CHILD: &str = "SQUALL_TEST_UNDER_ULIMIT";
    if std::env::var_os(IN_CHILD).is_some() {
        return true;
    }
    let child = std::process::Command::new("sh")
        .args(["-c", &format!(r#"ulimit -c 0 && ulimit {limit} && exec "$0" --exact "$1""#)])
        .arg(std::env::current_exe().unwrap())
        .arg(test)
        .env(IN_CHILD, "1")
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&child.stdout);
    assert!(report.contains("1 passed"), "{report}{}", String::from_utf8_lossy(&child.stderr));
    false
}

pub(crate) fn always(action: CallAction) -> Rule {
    Rule { percent: 100.0, seed: 0, action: Action::Call(RequestMatch::default(), action) }
}

/// `rule`, for only the calls that `matcher` selects.
pub(crate) fn matching(matcher: RequestMatch, mut rule: Rule) -> Rule {
    let Action::Call(selected, _) = &mut rule.action else { panic!("the rule acts on connections") };
    *selected = matcher;
    rule
}

pub(crate) fn on_path(glob: &str, rule: Rule) -> Rule {
    matching(RequestMatch { path: Some(glob.into()), ..RequestMatch::default() }, rule)
}

pub(crate) fn delay(delay: Duration) -> Rule {
    always(CallAction::Delay { delay, jitter: Duration::ZERO })
}

pub(crate) fn respond(code: u16) -> Rule {
    always(CallAction::Respond(Reply::Http { code, body: "injected".into(), headers: Vec::new() }))
}

pub(crate) fn post(length: usize) -> String {
    format!("POST / HTTP/1.1\r\nHost: shop\r\nContent-Length: {length}\r\n\r\n")
}

/// Bytes in which a lost, repeated or swapped block shows.
pub(crate) fn pattern(length: usize) -> Vec<u8> {
    (0..length).map(|at| (at % 251) as u8).collect()
}

/// A port that refuses connections, and that no other test can take while the socket lives.
pub(crate) fn dead_port() -> (socket2::Socket, String) {
    let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let address = socket.local_addr().unwrap().as_socket().unwrap().to_string();
    (socket, address)
}

pub(crate) struct Rig {
    pub(crate) proxy: Proxy,
    pub(crate) upstream: TcpListener,
}

impl Rig {
    /// Keeps `Host`, so that requests can be compared byte for byte.
    pub(crate) fn http() -> Self {
        Self::with(|_| {})
    }

    pub(crate) fn tcp() -> Self {
        Self::with(|config| config.protocol = Protocol::Tcp)
    }

    pub(crate) fn with(adjust: impl FnOnce(&mut Config)) -> Self {
        Self::before(TcpListener::bind("127.0.0.1:0").unwrap(), adjust)
    }

    pub(crate) fn before(upstream: TcpListener, adjust: impl FnOnce(&mut Config)) -> Self {
        upstream.set_nonblocking(true).unwrap();
        let mut config = Config {
            listen: "127.0.0.1:0".into(),
            upstream: upstream.local_addr().unwrap().to_string(),
            protocol: Protocol::Http,
            preserve_host: true,
            ..Config::default()
        };
        adjust(&mut config);
        Self { proxy: block_on(Proxy::start(config)).unwrap(), upstream }
    }

    pub(crate) fn arm(&self, rule: Rule) -> Armed {
        self.proxy.arm(rule).unwrap()
    }

    pub(crate) fn connect(&self) -> Peer {
        Peer::connect(self.proxy.local_addr().unwrap())
    }

    /// Connects and sends.
    pub(crate) fn request(&self, bytes: impl AsRef<[u8]>) -> Peer {
        let client = self.connect();
        client.send(bytes);
        client
    }

    pub(crate) fn accept(&self) -> Peer {
        Peer::new(wait_for("the proxy to call the upstream", || self.upstream.accept().ok()).0)
    }

    /// The client's end and the server's, once `request` has arrived unchanged.
    pub(crate) fn deliver(&self, request: &str) -> (Peer, Peer) {
        let client = self.request(request);
        let server = self.accept();
        server.expect(request);
        (client, server)
    }

    /// Both ends of a keep-alive connection that has been used once.
    pub(crate) fn warm(&self) -> (Peer, Peer) {
        let (client, server) = self.deliver(GET);
        server.pass(OK, &client);
        (client, server)
    }

    pub(crate) fn assert_no_new_upstream_connection(&self) {
        assert_eq!(self.upstream.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    }
}

pub(crate) struct Peer(pub(crate) TcpStream);

impl Peer {
    pub(crate) fn new(stream: TcpStream) -> Self {
        stream.set_nonblocking(false).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(HANG)).unwrap();
        stream.set_write_timeout(Some(HANG)).unwrap();
        Self(stream)
    }

    pub(crate) fn connect(address: SocketAddr) -> Self {
        Self::new(TcpStream::connect(address).unwrap())
    }

    pub(crate) fn send(&self, bytes: impl AsRef<[u8]>) {
        (&self.0).write_all(bytes.as_ref()).unwrap();
    }

    /// False once the other side has closed its socket, which this shows without reading.
    pub(crate) fn can_send(&self, bytes: &[u8]) -> bool {
        (&self.0).write_all(bytes).is_ok()
    }

    pub(crate) fn read(&self, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        (&self.0).read_exact(&mut bytes).unwrap();
        bytes
    }

    pub(crate) fn read_through(&self, ending: &str) -> String {
        let mut bytes = Vec::new();
        while !bytes.ends_with(ending.as_bytes()) {
            bytes.extend(self.read(1));
        }
        String::from_utf8(bytes).unwrap()
    }

    pub(crate) fn head(&self) -> String {
        self.read_through("\r\n\r\n")
    }

    /// The status and body of a response that has a `Content-Length`.
    pub(crate) fn response(&self) -> (u16, String) {
        let head = self.head();
        let length = head.lines().find_map(|line| line.strip_prefix("Content-Length: ")).unwrap();
        (head[9..12].parse().unwrap(), String::from_utf8(self.read(length.parse().unwrap())).unwrap())
    }

    #[track_caller]
    pub(crate) fn expect(&self, text: &str) {
        let mut bytes = Vec::new();
        let result = (&self.0).take(text.len() as u64).read_to_end(&mut bytes);
        assert_eq!(String::from_utf8_lossy(&bytes), text, "the read ended with {result:?}");
    }

    /// Sends `text` and checks that it arrives unchanged.
    #[track_caller]
    pub(crate) fn pass(&self, text: &str, to: &Peer) {
        self.send(text);
        to.expect(text);
    }

    /// Like `pass`, for more than the socket buffers hold.
    pub(crate) fn pass_bulk(&self, bytes: &[u8], to: &Peer) {
        std::thread::scope(|scope| {
            scope.spawn(|| self.send(bytes));
            assert!(to.read(bytes.len()) == bytes, "the bytes changed on the way");
        });
    }

    /// Everything up to an orderly close.
    pub(crate) fn rest(&self) -> String {
        let mut text = String::new();
        (&self.0).read_to_string(&mut text).unwrap();
        text
    }

    pub(crate) fn expect_reset(&self) {
        assert_eq!((&self.0).read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
    }

    /// Checks for silence, which no condition can signal.
    pub(crate) fn expect_nothing_yet(&self) {
        self.0.set_read_timeout(Some(Duration::from_millis(150))).unwrap();
        let kind = self.0.peek(&mut [0]).unwrap_err().kind();
        assert!(matches!(kind, ErrorKind::WouldBlock | ErrorKind::TimedOut), "{kind}");
        self.0.set_read_timeout(Some(HANG)).unwrap();
    }

    pub(crate) fn half_close(&self) {
        self.0.shutdown(Shutdown::Write).unwrap();
    }

    /// Unlike a drop, this takes effect even while another test's new child holds a copy of the socket.
    pub(crate) fn close(self) {
        self.0.shutdown(Shutdown::Both).unwrap();
    }

    pub(crate) fn reset(self) {
        socket2::SockRef::from(&self.0).set_linger(Some(Duration::ZERO)).unwrap();
    }
}
