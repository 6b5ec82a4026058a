//! Gives each intercepted connection to the proxy of its dependency, and notes it for the map.

use std::any::Any;
use std::collections::{BTreeSet, HashMap};
use std::fmt::{self, Display};
use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use squall_core::Error;
use squall_core::address::HostPort;
use squall_core::map::{Atlas, Blind, Dependency, Listener, Map, Method, Process, WireProtocol, place_of};
use squall_core::policy::{Grants, Need};
use squall_core::scenario::{Discovery, Environment};
use squall_core::words::quote;
use squall_intercept::rewrite::{Mention, mentions};
use squall_intercept::{Connection, Greeting, Interest, Router, Sighting, await_greeting, tls_for_databases};
use squall_os::error_text;
use squall_proxy::{Destination, Intercepted, Observer, Protocol, Proxy, ProxySet, Reading, Screening, Tls};
use tokio::net::TcpStream;

use super::decryption::Decryption;
use super::listed::{Line, Listed, look_up};
use super::rewriting::variables_of;
use crate::context::RunContext;
use crate::tls::TlsFiles;

const MOST_WARNINGS: usize = 16;

pub(super) struct Switchboard {
    listed: Vec<Listed>,
    discovery: Option<Discovery>,
    decryption: Option<Decryption>,
    /// Carries the connections that turn out to be nobody's. No fault can name it.
    spare: Line,
    proxies: Arc<ProxySet>,
    grants: Grants,
    /// The names that the scenario's proxies have.
    reserved: Vec<String>,
    /// The addresses in Squall's environment, which give names to the dependencies that send none.
    mentioned: Vec<Mention>,
    attempts: AtomicU64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    atlas: Atlas,
    /// The proxy of each entry of the atlas that has had a connection, and the address that it was chosen for.
    lines: HashMap<usize, (Line, SocketAddr)>,
    /// The names of the scenario's proxies that have had a connection.
    called: BTreeSet<String>,
    /// The name that each address was found to have in `mentioned`.
    hosts: HashMap<SocketAddr, Option<String>>,
    /// How active each entry had been when probing began.
    marked: Vec<u64>,
    /// The latest case in which a connection may have gone past Squall, in words.
    bypass: Option<String>,
    warnings: BTreeSet<String>,
}

/// Notes the requests of one connection.
struct Watcher {
    switchboard: Arc<Switchboard>,
    entry: Option<usize>,
    destination: SocketAddr,
    _disguise: Option<Box<dyn Any + Send + Sync>>,
}

impl Switchboard {
    pub(super) async fn start(
        environment: &Environment,
        decryption: Option<Decryption>,
        proxies: &Arc<ProxySet>,
        context: &RunContext,
    ) -> Result<Self, Error> {
        let cannot_start =
            |error: io::Error| Error::failed(error_text(&error)).context("cannot start a proxy");
        let mut listed = Vec::new();
        for proxy in environment.proxies.iter().filter(|proxy| proxy.intercepts()) {
            let files = TlsFiles::of(proxy, proxy.upstream.address(), &proxy.folder.or(&context.folder));
            let name_proxy = |error: Error| error.context(format!("proxy {}", quote(&proxy.name)));
            let decryption = decryption.as_ref().filter(|_| proxy.decrypt);
            let trust = decryption.map(|all| files.identify(all.trust(files.ca_file.as_deref())?));
            let trust = trust.transpose().map_err(name_proxy)?;
            let mut line = Line::new(Interest::of(proxy), trust).map_err(cannot_start)?;
            if files.client_cert_and_key.is_some() {
                line.database_tls = Some(files.for_databases().map_err(name_proxy)?);
            }
            proxies.insert(proxy.keys(), line.proxy.clone());
            listed.push(Listed::new(&proxy.name, proxy.upstream.address(), line).await);
        }
        let spare = Line::new(Interest::NONE, None).map_err(cannot_start)?;
        proxies.insert(Vec::new(), spare.proxy.clone());
        Ok(Self {
            listed,
            discovery: environment.discovery,
            decryption,
            spare,
            proxies: proxies.clone(),
            grants: context.grants.clone(),
            reserved: environment.proxies.iter().map(|proxy| proxy.name.clone()).collect(),
            mentioned: mentions(&variables_of(&[])),
            attempts: AtomicU64::new(0),
            state: Mutex::default(),
        })
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn discovers(&self) -> bool {
        self.discovery.is_some()
    }

    /// Whether the scenario has a proxy for one of these addresses.
    pub(super) fn lists_any(&self, addresses: &[SocketAddr]) -> bool {
        self.listed.iter().any(|listed| addresses.iter().any(|address| listed.is_at(*address)))
    }

    pub(super) fn count_attempt(&self) {
        self.attempts.fetch_add(1, Ordering::Relaxed);
    }

    pub(super) fn attempts(&self) -> u64 {
        self.attempts.load(Ordering::Relaxed)
    }

    pub(super) fn with_atlas<T>(&self, work: impl FnOnce(&mut Atlas) -> T) -> T {
        work(&mut self.lock().atlas)
    }

    /// A connection that went past Squall may be in a pool, so it counts for every later run in the environment.
    pub(super) fn bypass(&self) -> Option<String> {
        self.lock().bypass.clone().filter(|_| !self.discovery.is_some_and(|discovery| discovery.reports_gaps))
    }

    /// What went wrong with decryption, and the Unix sockets in use if a proxy has had no connection at all.
    pub(super) fn warnings(&self) -> Vec<String> {
        let state = self.lock();
        let is_one_idle = state.called.len() < self.listed.len();
        let unseen = state.atlas.unseen().into_iter().filter(|unseen| is_one_idle && unseen.kind != "udp");
        let unseen = unseen.map(|unseen| format!("{}, and no proxy sees that", unseen.detail));
        state.warnings.iter().cloned().chain(unseen).take(MOST_WARNINGS).collect()
    }

    fn warn(&self, warning: String) {
        let warnings = &mut self.lock().warnings;
        warnings.extend(Some(warning).filter(|_| warnings.len() < MOST_WARNINGS));
    }

    pub(super) fn mark_activity(&self) {
        let mut state = self.lock();
        state.marked = state.activity();
    }

    /// Draws the map, and lets faults find each new dependency's proxy by its name on it.
    pub(super) fn draw(&self, method: Method) -> Map {
        let mut state = self.lock();
        let mut map = state.atlas.draw(method, &self.reserved);
        let activity = state.activity();
        for dependency in &mut map.dependencies {
            dependency.is_reached =
                activity[dependency.index] > state.marked.get(dependency.index).copied().unwrap_or(0);
            if let Some((line, _)) =
                state.lines.get(&dependency.index).filter(|_| self.proxies.get(&dependency.name).is_none())
            {
                self.proxies.insert(vec![dependency.name.clone()], line.proxy.clone());
            }
        }
        map
    }

    pub(super) fn listed_dependencies(&self) -> Vec<Dependency> {
        let mut all = self.lock().atlas.draw(Method::Seccomp, &self.reserved).dependencies;
        all.retain(|each| self.reserved.contains(&each.name));
        all
    }

    /// The proxy that an attempt belongs to, if its address alone tells.
    fn line_at(&self, address: SocketAddr) -> Option<Arc<Proxy>> {
        let mut listed = self.listed.iter().filter(|listed| listed.is_at(address));
        match (listed.next(), listed.next()) {
            (Some(only), None) => Some(only.line.proxy.clone()),
            (Some(_), Some(_)) => None,
            (None, _) => {
                let state = self.lock();
                let (line, home) = state.lines.get(&state.atlas.find(address)?)?;
                (place_of(*home) == place_of(address)).then(|| line.proxy.clone())
            }
        }
    }

    /// Whether a proxy that was chosen for `home` may also take a connection to another address of the same name.
    /// If it may get faults, those would reach that address too, so the address or the name needs a grant.
    fn may_share(&self, home: SocketAddr, address: SocketAddr, host: Option<&str>) -> bool {
        let is_granted = |target: String| {
            HostPort::parse(&target.as_str().into())
                .is_ok_and(|target| self.grants.check(&Need::for_address(&target)).is_ok())
        };
        let named = host.filter(|host| *host != "localhost").map(|host| format!("{host}:{}", address.port()));
        let [home, address] = [home, address].map(|each| place_of(each).to_string());
        home == address || is_granted(address) || named.is_some_and(is_granted) || !is_granted(home)
    }

    async fn listed_for(&self, address: SocketAddr, greeting: &Greeting) -> Option<&Listed> {
        let by_name =
            self.listed.iter().find(|listed| listed.is_asked_for(address, greeting.host.as_deref()));
        for listed in self.listed.iter().filter(|_| by_name.is_none()) {
            if listed.is_reached_by(address, greeting).await {
                return Some(listed);
            }
        }
        by_name
    }

    /// The name under which the environment mentions an address beyond loopback.
    async fn mentioned_host(&self, address: SocketAddr) -> Option<String> {
        if !self.discovers() || place_of(address).ip().is_loopback() {
            return None;
        }
        if let Some(known) = self.lock().hosts.get(&address) {
            return known.clone();
        }
        let mut host = None;
        let is_name = |mention: &&Mention| {
            mention.port == address.port() && mention.host.parse::<std::net::IpAddr>().is_err()
        };
        for mention in self.mentioned.iter().filter(is_name) {
            if look_up(&mention.host, mention.port).await.contains(&place_of(address)) {
                host = Some(mention.host.clone());
                break;
            }
        }
        self.lock().hosts.entry(address).or_insert(host).clone()
    }

    /// Notes whose connection it is, and gives its entry in the atlas and its proxy.
    async fn assign(
        &self,
        (caller, address, entry): (&Process, SocketAddr, Option<usize>),
        greeting: &Greeting,
    ) -> io::Result<(Option<usize>, Line)> {
        let listed = self.listed_for(address, greeting).await;
        let host = match &greeting.host {
            None => self.mentioned_host(address).await,
            named => named.clone(),
        };
        let State { atlas, lines, called, bypass, .. } = &mut *self.lock();
        let entry = (entry.zip(greeting.protocol))
            .and_then(|(entry, protocol)| atlas.note_greeting(entry, caller, protocol, host.as_deref()));
        let line = match (listed, entry, self.discovery) {
            (Some(listed), ..) => {
                entry.inspect(|entry| atlas.name(*entry, &listed.name));
                called.insert(listed.name.clone());
                listed.line.clone()
            }
            (None, Some(known), Some(_)) if lines.contains_key(&known) => {
                let (line, home) = &lines[&known];
                if self.may_share(*home, address, host.as_deref()) {
                    return Ok((entry, line.clone()));
                }
                let gap = Blind::Ungranted(address);
                *bypass = Some(gap.describe(&caller.program).detail);
                atlas.note_blind(gap, &caller.program);
                return Ok((entry, self.spare.clone()));
            }
            (None, Some(_), Some(Discovery { reads_calls, decrypts, .. })) => {
                let trust =
                    self.decryption.as_ref().filter(|_| decrypts).and_then(|all| all.trust(None).ok());
                let line = Line::new(Interest { protocol: Protocol::Auto, reads_calls }, trust)?;
                self.proxies.insert(Vec::new(), line.proxy.clone());
                line
            }
            _ => return Ok((entry, self.spare.clone())),
        };
        lines.extend(entry.map(|entry| (entry, (line.clone(), address))));
        Ok((entry, line))
    }

    fn reading(&self, line: &Line, address: SocketAddr, greeting: &Greeting) -> Result<Reading, Error> {
        if let Some(dialect) = line.interest.dialect_for(greeting, self.discovers()) {
            let tls = line.database_tls.clone().map_or_else(tls_for_databases, Ok)?;
            return Ok(Reading::Statements(dialect, tls));
        }
        Ok(match (greeting.protocol, self.decryption.as_ref().zip(line.trust.as_ref())) {
            (Some(WireProtocol::Http), _) if line.interest.reads_calls => Reading::Http(Box::default()),
            (Some(WireProtocol::Http), _) if self.discovers() => Reading::CopyOfHttp,
            (Some(WireProtocol::Tls), Some((decryption, trust)))
                if Decryption::may_be_https(address, greeting) =>
            {
                let host = greeting.host.clone().unwrap_or_else(|| address.ip().to_string());
                let listener = Some(decryption.authority.server_for(&host)?);
                Reading::Http(Box::new(Tls { listener, upstream: Some(trust.clone()), database: None }))
            }
            (Some(WireProtocol::Tls), None)
                if line.interest.reads_calls && !line.interest.reads_statements() && !self.discovers() =>
            {
                self.warn(format!(
                    "the TLS to {address} was passed on unread; for HTTP faults on it, add `decrypt: true`"
                ));
                Reading::Nothing
            }
            _ => Reading::Nothing,
        })
    }

    /// Waits for the connection's first bytes, and hands it to its proxy.
    async fn route(self: Arc<Self>, connection: Connection, entry: Option<usize>) -> io::Result<()> {
        let Connection { caller, destination, client, upstream, was_screened, disguise } = connection;
        let opened = Instant::now();
        let screened_by = self.line_at(destination).filter(|_| was_screened);
        client.set_nonblocking(true)?;
        let (client, upstream) = (TcpStream::from_std(client)?, TcpStream::from_std(upstream)?);
        let greeting = await_greeting(&client, &upstream).await;
        let (entry, line) = self.assign((&caller, destination, entry), &greeting).await?;
        // Looking at a socket takes its error away. Only a reset leaves it without a peer this early.
        if greeting.protocol.is_none() && [&client, &upstream].iter().any(|half| half.peer_addr().is_err()) {
            _ = (client.set_zero_linger(), upstream.set_zero_linger());
            return Ok(());
        }
        let reading = self
            .reading(&line, destination, &greeting)
            .map_err(|error| io::Error::other(error.one_line()))?;
        let was_screened = screened_by.is_some_and(|proxy| Arc::ptr_eq(&proxy, &line.proxy));
        if !was_screened && line.proxy.ignores_attempts() {
            self.note(caller, Sighting::Blind(Blind::Untaken(destination)));
        }
        let watcher = Arc::new(Watcher { switchboard: self, entry, destination, _disguise: disguise });
        let intercepted = Intercepted::new(upstream.into_std()?, reading, was_screened, opened, watcher);
        let destination = Destination::intercepted(destination, greeting.host.as_deref(), intercepted);
        // The only other failure is that the run is over.
        let _ = line.proxy.adopt(client.into_std()?, destination.map_err(io::Error::other)?).await;
        Ok(())
    }
}

impl State {
    /// A number for each entry of the atlas that grows whenever it is called, on a pooled connection too.
    fn activity(&self) -> Vec<u64> {
        let bytes =
            |entry: usize| self.lines.get(&entry).map_or(0, |(line, _)| line.proxy.traffic()[0].received);
        self.atlas.activity().enumerate().map(|(entry, calls)| calls + bytes(entry)).collect()
    }
}

impl Router for Switchboard {
    fn wants(&self, destination: SocketAddr) -> bool {
        self.count_attempt();
        self.discovers() || self.listed.iter().any(|listed| listed.may_be_at(destination))
    }

    fn screen(&self, destination: SocketAddr) -> Option<Screening> {
        self.line_at(destination).map(|proxy| proxy.screen())
    }

    fn take(self: Arc<Self>, connection: Connection) {
        let (caller, destination) = (connection.caller.clone(), connection.destination);
        let entry = self.with_atlas(|atlas| atlas.note_connection(&caller, destination));
        match squall_proxy::worker() {
            Ok(worker) => drop(worker.spawn(async move {
                if let Err(error) = self.clone().route(connection, entry).await {
                    self.note(caller, Sighting::Missed(destination, error));
                }
            })),
            Err(error) => self.note(caller, Sighting::Missed(destination, error)),
        }
    }

    fn note(&self, process: Process, sighting: Sighting) {
        let blind = match sighting {
            Sighting::Listens { address, is_port_random } => {
                return self
                    .with_atlas(|atlas| atlas.note_listener(Listener { process, address, is_port_random }));
            }
            Sighting::CannotConnect(address) => {
                return self.with_atlas(|atlas| atlas.note_failure(&process, address));
            }
            Sighting::Udp { socket, traffic } => {
                return self.with_atlas(|atlas| atlas.note_udp(socket, traffic, &process.program));
            }
            Sighting::Blind(blind) => blind,
            Sighting::Missed(address, error) => {
                tracing::debug!(%error, "could not take a connection to {address}");
                self.spare.proxy.note_error(&error);
                Blind::Untaken(address)
            }
        };
        let mut state = self.lock();
        if blind.may_hide_tcp() {
            state.bypass = Some(blind.describe(&process.program).detail);
        }
        state.atlas.note_blind(blind, &process.program);
    }
}

impl Observer for Watcher {
    fn request(&self, method: &str, path: &str, is_grpc: bool) {
        if let Some(entry) = self.entry.filter(|_| self.switchboard.discovers()) {
            self.switchboard.with_atlas(|atlas| atlas.note_request(entry, method, path, is_grpc));
        }
    }

    fn wants_statements(&self) -> bool {
        self.switchboard.discovers()
    }

    fn statement(&self, shape: &str) {
        self.entry.inspect(|entry| self.switchboard.with_atlas(|atlas| atlas.note_statement(*entry, shape)));
    }

    fn cannot_encrypt(&self, why: &dyn Display) {
        self.switchboard.warn(format!("cannot pass on what was decrypted for {}: {why}", self.destination));
    }
}

impl fmt::Debug for Watcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Watcher({})", self.destination)
    }
}
