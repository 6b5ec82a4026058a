//! Collects what interception sees, and draws the map from it.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::net::SocketAddr;

use super::names::{make_unique, stem};
use super::route::route_of;
use super::{
    Blind, Dependency, Map, Method, Process, Route, Source, Spared, Statement, Unseen, WireProtocol, place_of,
};

/// The most dependencies, listeners and gaps on a map.
const MOST_ENTRIES: usize = 1000;
const MOST_CALLERS: usize = 64;
const MOST_ROUTES: usize = 200;
const BUILD_TOOLS: &str =
    "npm npx npm-cli.js yarn yarn.js pnpm pip pip3 uv poetry cargo go mvn gradle bundle composer";

#[derive(Default)]
pub struct Atlas {
    entries: Vec<Entry>,
    /// The entry that each address was first seen to lead to.
    by_place: HashMap<SocketAddr, usize>,
    listeners: Vec<Listener>,
    /// The listeners on fixed ports, with those that a restart has replaced, since their calls stay on the map.
    servers: Vec<Listener>,
    is_under_fault: bool,
    /// Each gap, with the program that has it.
    blind: BTreeSet<(Blind, String)>,
    /// The program of each UDP socket that was bound and has shown no peer.
    aimless: HashMap<u64, String>,
}

/// A port on which one of the command's own processes listens.
#[derive(Clone, Debug, PartialEq)]
pub struct Listener {
    pub process: Process,
    pub address: SocketAddr,
    pub is_port_random: bool,
}

struct Entry {
    /// The name, once it is settled.
    name: Option<String>,
    address: SocketAddr,
    host: Option<String>,
    protocol: Option<WireProtocol>,
    is_decrypted: bool,
    connections: u64,
    failed: u64,
    requests: u64,
    routes: BTreeMap<(String, String), u64>,
    statements: BTreeMap<String, u64>,
    callers: Vec<Process>,
    /// The callers whose first call came under a fault.
    callers_under_fault: Vec<Process>,
    server: Option<Listener>,
}

impl Listener {
    fn serves(&self, address: SocketAddr) -> bool {
        let place = place_of(address);
        place == place_of(self.address)
            || (self.address.ip().is_unspecified()
                && place.ip().is_loopback()
                && place.port() == self.address.port())
    }

    /// Whether the process is this server, or one of its workers.
    fn is_run_by(&self, process: &Process) -> bool {
        let own = &self.process;
        own.pid == process.pid || (own.pid == process.parent && own.program == process.program)
    }
}

impl Atlas {
    /// Says whether the calls from now on belong to a trial with faults.
    pub fn set_under_fault(&mut self, is_under_fault: bool) {
        self.is_under_fault = is_under_fault;
    }

    pub fn note_listener(&mut self, listener: Listener) {
        if !listener.is_port_random && self.servers.len() < MOST_ENTRIES && !self.servers.contains(&listener)
        {
            self.servers.push(listener.clone());
        }
        // The port may have been another program's before.
        let earlier = self.by_place.get(&place_of(listener.address));
        let was_random =
            |index: &usize| self.entries[*index].server.as_ref().is_some_and(|server| server.is_port_random);
        if earlier.is_some_and(was_random) {
            self.by_place.remove(&place_of(listener.address));
        }
        self.listeners.retain(|known| place_of(known.address) != place_of(listener.address));
        self.listeners.drain(..self.listeners.len().saturating_sub(MOST_ENTRIES));
        self.listeners.push(listener);
    }

    /// Notes a UDP socket that was bound, or the `traffic` that shows what it is for.
    pub fn note_udp(&mut self, socket: u64, traffic: Option<Blind>, program: &str) {
        self.aimless.remove(&socket);
        match traffic {
            None if self.aimless.len() < MOST_ENTRIES => {
                drop(self.aimless.insert(socket, program.to_owned()))
            }
            traffic => self.note_blind(traffic.unwrap_or(Blind::Udp(None)), program),
        }
    }

    pub fn note_blind(&mut self, blind: Blind, program: &str) {
        if !blind.is_system() {
            let is_full = self.blind.len() >= MOST_ENTRIES;
            self.blind.insert(if is_full {
                (Blind::Overflow, String::new())
            } else {
                (blind, program.to_owned())
            });
        }
    }

    pub fn note_failure(&mut self, caller: &Process, address: SocketAddr) {
        if let Some(index) = self.entry_at(address) {
            self.entries[index].failed += 1;
            self.entries[index].add_caller(caller, self.is_under_fault);
        }
    }

    /// Counts a connection whose protocol is not yet known, and gives its entry. `None` if the map is full.
    pub fn note_connection(&mut self, caller: &Process, address: SocketAddr) -> Option<usize> {
        let index = self.entry_at(address)?;
        let server = self.listener_at(address).cloned();
        let entry = &mut self.entries[index];
        // A program may have tried IPv6 first, or have called before the server listened.
        if entry.connections == 0 {
            entry.address = address;
        }
        entry.server = server.or(entry.server.take());
        entry.connections += 1;
        entry.add_caller(caller, self.is_under_fault);
        Some(index)
    }

    /// Notes what a connection speaks, and gives the entry that it then belongs to.
    ///
    /// Beyond loopback, one address may serve several names and one name may have several addresses.
    pub fn note_greeting(
        &mut self,
        mut index: usize,
        caller: &Process,
        protocol: WireProtocol,
        host: Option<&str>,
    ) -> Option<usize> {
        let Entry { address, protocol: known, .. } = self.entries[index];
        let host = host.filter(|host| *host != "localhost");
        if host.is_some()
            && !place_of(address).ip().is_loopback()
            && self.entries[index].host.as_deref() != host
        {
            let is_it =
                |entry: &Entry| entry.host.as_deref() == host && entry.address.port() == address.port();
            let named = match self.entries.iter().position(is_it) {
                Some(named) => named,
                None if known.is_none() => index,
                None => self.add_entry(address)?,
            };
            self.entries[index].connections -= 1;
            self.entries[named].connections += 1;
            self.entries[named].add_caller(caller, self.is_under_fault);
            if known.is_none() {
                self.by_place.insert(place_of(address), named);
            }
            index = named;
        }
        let entry = &mut self.entries[index];
        if entry.protocol.is_none() {
            entry.host = host.map(str::to_owned);
        }
        // A health check that sends a byte or two must not hide what the real clients speak.
        entry.protocol = entry.protocol.filter(|known| *known != WireProtocol::Tcp).or(Some(protocol));
        Some(index)
    }

    pub fn note_request(&mut self, index: usize, method: &str, path: &str, is_grpc: bool) {
        let entry = &mut self.entries[index];
        entry.requests += 1;
        entry.is_decrypted |= entry.protocol == Some(WireProtocol::Tls);
        if entry.protocol != Some(WireProtocol::Grpc) {
            entry.protocol = Some(if is_grpc { WireProtocol::Grpc } else { WireProtocol::Http });
        }
        let route = (method.chars().take(16).collect(), route_of(path, is_grpc));
        if entry.routes.len() < MOST_ROUTES || entry.routes.contains_key(&route) {
            *entry.routes.entry(route).or_default() += 1;
        }
    }

    pub fn note_statement(&mut self, index: usize, shape: &str) {
        let Entry { requests, statements, .. } = &mut self.entries[index];
        *requests += 1;
        if let Some(calls) = statements.get_mut(shape) {
            *calls += 1;
        } else if statements.len() < MOST_ENTRIES {
            statements.insert(shape.to_owned(), 1);
        }
    }

    /// Gives an entry the name that a scenario has for it.
    pub fn name(&mut self, index: usize, name: &str) {
        self.entries[index].name.get_or_insert_with(|| name.to_owned());
    }

    /// The entry that an address is known to lead to.
    pub fn find(&self, address: SocketAddr) -> Option<usize> {
        self.by_place.get(&place_of(address)).copied()
    }

    /// A number for each entry that grows whenever it is called.
    pub fn activity(&self) -> impl Iterator<Item = u64> {
        self.entries.iter().map(|entry| entry.connections + entry.failed + entry.requests)
    }

    /// The listeners on ports of the command's own choice that none of its other servers calls.
    pub fn fronts(&self) -> Vec<Listener> {
        let is_behind = |listener: &Listener| {
            let callers =
                self.find(listener.address).into_iter().flat_map(|index| &self.entries[index].callers);
            callers.into_iter().any(|caller| !listener.is_run_by(caller) && self.listens(caller))
        };
        self.listeners
            .iter()
            .filter(|listener| !listener.is_port_random && !is_behind(listener))
            .cloned()
            .collect()
    }

    /// How often a process that is no server, such as a test runner, has connected to one of the command's servers.
    pub fn calls_from_tests(&self) -> u64 {
        let is_tested = |entry: &&Entry| {
            entry.server.as_ref().is_some_and(|server| {
                entry.callers.iter().any(|caller| server.is_run_by(caller) || !self.listens(caller))
            })
        };
        self.entries.iter().filter(is_tested).map(|entry| entry.connections + entry.requests).sum()
    }

    pub fn unseen(&self) -> Vec<Unseen> {
        // A resolver connects a UDP socket to each address that it has found, in order to sort them.
        let ports: HashSet<u16> = self.entries.iter().map(|entry| entry.address.port()).collect();
        let is_sorting =
            |blind: &Blind| matches!(blind, Blind::UdpConnected(to) if ports.contains(&to.port()));
        let aimless = self.aimless.values().map(|program| (Blind::Udp(None), program.clone()));
        let real: BTreeSet<_> =
            self.blind.iter().filter(|(blind, _)| !is_sorting(blind)).cloned().chain(aimless).collect();
        real.iter().map(|(blind, program)| blind.describe(program)).collect()
    }

    /// Draws the map. Each dependency that has carried something keeps its name from now on. `reserved` are names
    /// that no new dependency may have.
    pub fn draw(&mut self, interception: Method, reserved: &[String]) -> Map {
        let shown: Vec<usize> = (0..self.entries.len())
            .filter(|index| self.entries[*index].connections + self.entries[*index].failed > 0)
            .collect();
        let taken =
            self.entries.iter().filter_map(|entry| entry.name.clone()).chain(reserved.iter().cloned());
        let unnamed = shown.iter().map(|index| &self.entries[*index]).filter(|entry| entry.name.is_none());
        let wanted: Vec<_> = unnamed.map(|entry| (entry.usual_name(), entry.address.port())).collect();
        let mut new_names = make_unique(&wanted, taken.collect()).into_iter();
        let names: BTreeMap<usize, String> = (shown.iter())
            .filter_map(|index| {
                Some((*index, self.entries[*index].name.clone().or_else(|| new_names.next())?))
            })
            .collect();
        for (index, name) in &names {
            let entry = &mut self.entries[*index];
            entry.name = entry.protocol.map(|_| name.clone());
        }
        let mut dependencies: Vec<_> = shown.iter().map(|index| self.dependency(*index, &names)).collect();
        dependencies.sort_by(|one, other| one.name.cmp(&other.name));
        let unseen = self.unseen();
        Map {
            interrupted_calls: 0,
            interception,
            complete: interception == Method::Seccomp && unseen.is_empty(),
            dependencies,
            unseen,
        }
    }

    fn dependency(&self, index: usize, names: &BTreeMap<usize, String>) -> Dependency {
        let entry = &self.entries[index];
        let sources = self.sources(index, names);
        let name_of = |source: &Source| {
            source.serves.as_ref().filter(|name| **name != names[&index]).unwrap_or(&source.program).clone()
        };
        let callers: BTreeSet<String> = sources.iter().map(name_of).collect();
        let routes = Route::commonest(entry.routes.iter().map(|((method, path), requests)| Route {
            method: method.clone(),
            path: path.clone(),
            requests: *requests,
        }));
        let statements = entry.statements.iter();
        let statements = Statement::commonest(
            statements.map(|(shape, calls)| Statement { shape: shape.clone(), calls: *calls }),
        );
        let protocol = entry.protocol.unwrap_or(WireProtocol::Tcp);
        let host = entry.host.as_ref().filter(|_| !place_of(entry.address).ip().is_loopback());
        let dialled =
            if entry.address.ip().is_unspecified() { place_of(entry.address) } else { entry.address };
        Dependency {
            name: names[&index].clone(),
            address: host.map_or_else(|| dialled.to_string(), |host| format!("{host}:{}", dialled.port())),
            protocol,
            connections: entry.connections,
            failed_connections: entry.failed,
            requests: (protocol.is_http() || entry.requests > 0).then_some(entry.requests),
            rate: None,
            routes,
            statements,
            callers: callers.into_iter().collect(),
            sources,
            served_by: entry.server.as_ref().map(|server| server.process.program.clone()),
            decrypted: entry.is_decrypted,
            spared: self.why_spared(entry),
            index,
            dialled,
            is_reached: false,
            edge: None,
        }
    }

    fn sources(&self, index: usize, names: &BTreeMap<usize, String>) -> Vec<Source> {
        let entry = &self.entries[index];
        let mut sources = BTreeMap::new();
        for caller in &entry.callers {
            let own: Vec<_> = self.servers.iter().filter(|server| server.is_run_by(caller)).collect();
            let is_served = |other: &Entry| {
                let is_the_program = |server: &Listener| server.process.program == caller.program;
                other.server.as_ref().is_some_and(is_the_program)
                    && own.iter().any(|server| server.serves(other.address))
            };
            let served = names.iter().filter(|(other, _)| is_served(&self.entries[**other]));
            let serves = served.min_by_key(|(other, _)| **other == index).map(|(_, name)| name.clone());
            *sources.entry((caller.program.clone(), serves)).or_insert(true) &=
                entry.callers_under_fault.contains(caller);
        }
        let source = |((program, serves), first_under_fault)| Source { program, serves, first_under_fault };
        sources.into_iter().map(source).collect()
    }

    fn why_spared(&self, entry: &Entry) -> Option<Spared> {
        let Some(protocol) = entry.protocol else { return Some(Spared::NeverUsed) };
        let is_build_tool = |caller: &Process| BUILD_TOOLS.split(' ').any(|tool| tool == caller.program);
        if !protocol.names_its_server() && entry.callers.iter().all(is_build_tool) {
            return Some(Spared::BuildTool);
        }
        let server = entry.server.as_ref()?;
        let calls_itself = entry.callers.iter().all(|caller| server.is_run_by(caller));
        // A server that calls nothing is taken for a dependency, since faults on its callers are all there is to try.
        let calls_others = || {
            let others = self.entries.iter().filter(|other| !std::ptr::eq(*other, entry));
            others.flat_map(|other| &other.callers).any(|caller| server.is_run_by(caller))
        };
        let is_called_by_tests =
            || !entry.callers.iter().any(|caller| !server.is_run_by(caller) && self.listens(caller));
        if calls_itself || (!protocol.names_its_server() && is_called_by_tests() && calls_others()) {
            return Some(Spared::UnderTest);
        }
        server.is_port_random.then_some(Spared::RandomPort)
    }

    fn listens(&self, process: &Process) -> bool {
        self.listeners.iter().any(|listener| listener.is_run_by(process))
    }

    fn listener_at(&self, address: SocketAddr) -> Option<&Listener> {
        self.listeners.iter().rev().find(|listener| listener.serves(address))
    }

    fn entry_at(&mut self, address: SocketAddr) -> Option<usize> {
        if let Some(index) = self.find(address) {
            return Some(index);
        }
        // A test suite may start a server on a new port for each test. All those of one program are one dependency.
        let random = self.listener_at(address).filter(|listener| listener.is_port_random);
        let shared = random.and_then(|listener| {
            let is_alike = |server: &Listener| {
                server.is_port_random && server.process.program == listener.process.program
            };
            self.entries.iter().position(|entry| entry.server.as_ref().is_some_and(is_alike))
        });
        let index = shared.or_else(|| self.add_entry(address))?;
        self.by_place.insert(place_of(address), index);
        Some(index)
    }

    fn add_entry(&mut self, address: SocketAddr) -> Option<usize> {
        if self.entries.len() == MOST_ENTRIES {
            self.note_blind(Blind::Overflow, "");
            return None;
        }
        self.entries.push(Entry {
            name: None,
            address,
            host: None,
            protocol: None,
            is_decrypted: false,
            connections: 0,
            failed: 0,
            requests: 0,
            routes: BTreeMap::new(),
            statements: BTreeMap::new(),
            callers: Vec::new(),
            callers_under_fault: Vec::new(),
            server: None,
        });
        Some(self.entries.len() - 1)
    }
}

impl Entry {
    fn add_caller(&mut self, caller: &Process, is_under_fault: bool) {
        let is_full = self.callers.len() >= MOST_CALLERS;
        let is_known = |known: &Process| known == caller || (is_full && known.program == caller.program);
        if self.callers.len() < MOST_ENTRIES && !self.callers.iter().any(is_known) {
            self.callers.push(caller.clone());
            self.callers_under_fault.extend(is_under_fault.then(|| caller.clone()));
        }
    }

    fn usual_name(&self) -> String {
        let protocol = self.protocol.unwrap_or(WireProtocol::Tcp);
        match (&self.host, &self.server) {
            _ if protocol.names_its_server() => protocol.name().to_owned(),
            (_, Some(server)) => stem(&server.process.program),
            (Some(host), None) => host.clone(),
            (None, None) => format!("{}-{}", protocol.name(), self.address.port()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn process(pid: i32, program: &str) -> Process {
        Process { pid, parent: 1, program: program.into() }
    }

    fn listen(atlas: &mut Atlas, process: &Process, address: &str, is_port_random: bool) {
        atlas.note_listener(Listener {
            process: process.clone(),
            address: address.parse().unwrap(),
            is_port_random,
        });
    }

    fn call(atlas: &mut Atlas, caller: &Process, address: &str, protocol: WireProtocol, host: Option<&str>) {
        let index = atlas.note_connection(caller, address.parse().unwrap()).unwrap();
        atlas.note_greeting(index, caller, protocol, host).unwrap();
    }

    fn lines(atlas: &mut Atlas) -> Vec<String> {
        let line = |each: Dependency| {
            format!(
                "{} -> {} {} x{} {:?}",
                each.callers.join(","),
                each.name,
                each.address,
                each.connections,
                each.spared
            )
        };
        atlas.draw(Method::Seccomp, &[]).dependencies.into_iter().map(line).collect()
    }

    #[test]
    fn a_chain_from_the_tests_spares_only_the_service_under_test() {
        let mut atlas = Atlas::default();
        let [test, shop, orders] =
            [(2, "test.js"), (3, "shop.js"), (4, "orders.py")].map(|(pid, name)| process(pid, name));
        atlas.note_failure(&shop, "[::1]:6379".parse().unwrap());
        call(&mut atlas, &shop, "127.0.0.1:6379", WireProtocol::Redis, None);
        listen(&mut atlas, &shop, "[::]:80", false);
        listen(&mut atlas, &orders, "127.0.0.1:81", false);
        call(&mut atlas, &test, "127.0.0.1:80", WireProtocol::Http, Some("localhost"));
        call(&mut atlas, &shop, "127.0.0.1:81", WireProtocol::Http, None);
        let worker = Process { pid: 5, parent: 4, ..orders.clone() };
        call(&mut atlas, &worker, "127.0.0.1:5432", WireProtocol::Postgres, None);
        call(&mut atlas, &process(6, "npm"), "10.0.0.1:443", WireProtocol::Tls, Some("registry.example"));
        assert_eq!(
            lines(&mut atlas),
            [
                "shop -> orders 127.0.0.1:81 x1 None",
                "orders -> postgres 127.0.0.1:5432 x1 None",
                "shop -> redis 127.0.0.1:6379 x1 None",
                "npm -> registry.example registry.example:443 x1 Some(BuildTool)",
                "test.js -> shop 127.0.0.1:80 x1 Some(UnderTest)",
            ]
        );
        assert_eq!(atlas.fronts().iter().map(|front| front.address.port()).collect::<Vec<_>>(), [80]);
    }

    #[test]
    fn a_caller_is_a_server_by_its_process_and_stays_the_same_over_a_restart() {
        let mut atlas = Atlas::default();
        let [worker, first, second] = [2, 3, 4].map(|pid| process(pid, "shop"));
        for (server, is_under_fault) in [(&first, false), (&second, true)] {
            atlas.set_under_fault(is_under_fault);
            call(&mut atlas, server, "127.0.0.1:6379", WireProtocol::Redis, None);
            listen(&mut atlas, server, "127.0.0.1:80", false);
            call(&mut atlas, &process(5, "test"), "127.0.0.1:80", WireProtocol::Http, None);
        }
        let mut earlier = atlas.draw(Method::Seccomp, &[]).dependencies.remove(0);
        let server = Source { program: "shop".into(), serves: Some("shop".into()), first_under_fault: false };
        assert_eq!(earlier.sources, std::slice::from_ref(&server));

        call(&mut atlas, &worker, "127.0.0.1:6379", WireProtocol::Redis, None);
        earlier.add_callers_of(&atlas.draw(Method::Seccomp, &[]).dependencies[0]);
        let worker = Source { program: "shop".into(), serves: None, first_under_fault: true };
        assert_eq!(earlier.sources, [server, worker]);
    }

    #[test]
    fn remote_dependencies_are_told_apart_by_name_and_not_by_address() {
        let mut atlas = Atlas::default();
        let shop = process(2, "shop");
        for (address, host) in
            [("10.0.0.1:443", "a.example"), ("10.0.0.2:443", "a.example"), ("10.0.0.1:443", "b.example")]
        {
            call(&mut atlas, &shop, address, WireProtocol::Tls, Some(host));
        }
        assert_eq!(
            lines(&mut atlas),
            ["shop -> a.example a.example:443 x2 None", "shop -> b.example b.example:443 x1 None"]
        );
    }

    #[test]
    fn a_name_stays_when_a_dependency_of_the_same_kind_appears_later() {
        let mut atlas = Atlas::default();
        let shop = process(2, "shop");
        call(&mut atlas, &shop, "127.0.0.1:2", WireProtocol::Redis, None);
        lines(&mut atlas);
        call(&mut atlas, &shop, "127.0.0.1:1", WireProtocol::Redis, None);
        assert_eq!(
            lines(&mut atlas),
            ["shop -> redis 127.0.0.1:2 x1 None", "shop -> redis-1 127.0.0.1:1 x1 None"]
        );
    }

    #[test]
    fn real_gaps_make_a_map_incomplete_and_name_lookups_do_not() {
        let mut atlas = Atlas::default();
        call(&mut atlas, &process(2, "shop"), "127.0.0.1:5432", WireProtocol::Postgres, None);
        atlas.note_udp(1, None, "shop");
        atlas.note_udp(1, Some(Blind::Udp("10.0.0.53:53".parse().ok())), "shop");
        atlas.note_udp(2, Some(Blind::UdpConnected("[::1]:5432".parse().unwrap())), "shop");
        atlas.note_blind(Blind::Unix("/var/run/nscd/socket".into()), "shop");
        assert!(atlas.draw(Method::Seccomp, &[]).complete);
        assert!(!atlas.draw(Method::Environment, &[]).complete);
        atlas.note_udp(3, None, "shop");
        atlas.note_udp(4, Some(Blind::Udp("127.0.0.1:5432".parse().ok())), "shop");
        let map = atlas.draw(Method::Seccomp, &[]);
        assert!(!map.complete);
        assert_eq!(
            Vec::from_iter(map.unseen.into_iter().map(|gap| gap.detail)),
            ["shop has a UDP socket, whose peers are not known", "shop sends UDP to 127.0.0.1:5432"]
        );
    }
}
