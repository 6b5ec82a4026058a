//! Draws the map of the calls between containers or pods. Each caller's calls to one server are one dependency.

use std::collections::{BTreeMap, HashSet};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Instant;

use squall_core::map::{
    Dependency, Edge, Map, Method, Rate, Route, Source, Spared, Statement, Unseen, WireProtocol, make_unique,
};
use squall_core::scenario::{Caller, Environment};
use squall_proxy::{CallName, ProxySet};

use crate::lines::{Key, Line, Lines};

/// A caller's number, and one of its lines.
type Id = (usize, Key);

/// What stays the same from one drawing of the map to the next.
pub(crate) struct Chart {
    /// The names that the scenario's proxies have, and those that have been given since.
    taken: HashSet<String>,
    names: BTreeMap<Id, String>,
    /// How active each line had been when probing began.
    marked: BTreeMap<Id, u64>,
    /// Where the rates count from, so that they leave out the time in which the proxies moved in.
    start: Option<Reading>,
}

/// The calls and the connections that each line had had at some moment.
struct Reading {
    taken: Instant,
    totals: BTreeMap<Id, (u64, u64)>,
}

/// The calls of one caller to one destination.
struct Sighting<'a> {
    id: Id,
    caller: &'a Caller,
    lines: &'a Lines,
    line: Arc<Line>,
    host: String,
    port: u16,
}

fn sightings<'a>(callers: &[(&'a Lines, &'a Caller)]) -> Vec<Sighting<'a>> {
    let each = callers.iter().enumerate().flat_map(|(index, &(lines, caller))| {
        lines.all().into_iter().filter_map(move |(key, line)| {
            let (host, port) = match &key {
                Key::Found { host, port, .. } => (host.clone(), *port),
                Key::Listed(name) => {
                    let route = lines.routes.listed.iter().find(|route| route.name == *name)?;
                    (route.host.clone()?, route.port)
                }
            };
            Some(Sighting { id: (index, key), caller, lines, line, host, port })
        })
    });
    each.collect()
}

impl Chart {
    pub(crate) fn new(environment: &Environment) -> Self {
        let taken = environment.proxies.iter().map(|proxy| proxy.name.clone()).collect();
        Self { taken, names: BTreeMap::new(), marked: BTreeMap::new(), start: None }
    }

    pub(crate) fn mark_activity(&mut self, callers: &[(&Lines, &Caller)]) {
        self.start.get_or_insert_with(|| {
            let totals = sightings(callers).into_iter().map(|each| {
                (each.id, (each.line.proxy.activity().all_calls(), each.line.tally().connections))
            });
            Reading { taken: Instant::now(), totals: totals.collect() }
        });
        self.marked =
            sightings(callers).into_iter().map(|each| (each.id, each.line.proxy.activity().total)).collect();
    }

    /// Names the new dependencies, and adds their proxies to `proxies` under those names.
    pub(crate) fn draw(
        &mut self,
        callers: &[(&Lines, &Caller)],
        proxies: &ProxySet,
        gap: Option<String>,
    ) -> Map {
        let all = sightings(callers);
        let is_new = |each: &&Sighting<'_>| {
            matches!(each.id.1, Key::Found { .. }) && !self.names.contains_key(&each.id)
        };
        let new: Vec<_> = all.iter().filter(is_new).collect();
        let wanted: Vec<_> = new.iter().map(|each| (each.usual_name(&all), each.port)).collect();
        for (each, name) in new.into_iter().zip(make_unique(&wanted, self.taken.clone())) {
            proxies.insert(vec![name.clone()], each.line.proxy.clone());
            self.taken.insert(name.clone());
            self.names.insert(each.id.clone(), name);
        }
        let mut dependencies: Vec<_> = all.iter().map(|each| self.dependency(each)).collect();
        dependencies.sort_by(|one, other| one.name.cmp(&other.name));
        let unseen: Vec<_> =
            gap.into_iter().map(|detail| Unseen { kind: "tcp".to_owned(), detail }).collect();
        Map {
            interception: Method::Redirect,
            complete: unseen.is_empty(),
            dependencies,
            unseen,
            interrupted_calls: 0,
        }
    }

    fn dependency(&self, Sighting { id, caller, lines, line, host, port }: &Sighting<'_>) -> Dependency {
        let (tally, activity) = (line.tally(), line.proxy.activity());
        let routes = activity.calls.iter().filter_map(|(call, count)| match call {
            CallName::Request { method, path, .. } => {
                Some(Route { method: method.clone(), path: path.clone(), requests: count.calls })
            }
            CallName::Statement(_) => None,
        });
        let statements = activity.calls.iter().filter_map(|(call, count)| match call {
            CallName::Statement(shape) => Some(Statement { shape: shape.clone(), calls: count.calls }),
            CallName::Request { .. } => None,
        });
        let is_grpc =
            activity.calls.keys().any(|call| matches!(call, CallName::Request { is_grpc: true, .. }));
        let protocol = if is_grpc { WireProtocol::Grpc } else { tally.protocol.unwrap_or(WireProtocol::Tcp) };
        let calls = activity.all_calls();
        let rate = self.start.as_ref().and_then(|start| {
            let before = start.totals.get(id).copied().unwrap_or_default();
            Rate::measure(calls - before.0, tally.connections.saturating_sub(before.1), start.taken.elapsed())
        });
        Dependency {
            name: if let Key::Listed(name) = &id.1 { name.clone() } else { self.names[id].clone() },
            address: if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") },
            protocol,
            connections: tally.connections,
            failed_connections: tally.failed,
            requests: (protocol.is_http() || calls > 0).then_some(calls),
            rate,
            routes: Route::commonest(routes),
            statements: Statement::commonest(statements),
            callers: vec![caller.name.clone()],
            sources: vec![Source { program: caller.name.clone(), serves: None, first_under_fault: false }],
            served_by: None,
            decrypted: false,
            spared: match id.1 {
                Key::Found { is_granted: false, .. } => Some(Spared::Outside),
                _ => tally.protocol.is_none().then_some(Spared::NeverUsed),
            },
            index: 0,
            dialled: SocketAddr::new(host.parse().unwrap_or(Ipv4Addr::UNSPECIFIED.into()), *port),
            is_reached: activity.total > self.marked.get(id).copied().unwrap_or(0),
            edge: Some(Edge {
                from: caller.written.clone(),
                to: lines.server_named(host).map(|server| server.place.clone()),
            }),
        }
    }
}

impl Sighting<'_> {
    /// The server's name, after that of the caller if another calls it too.
    fn usual_name(&self, all: &[Self]) -> String {
        let server = self.host.replace(':', "-");
        let is_shared = all.iter().any(|other| other.host == self.host && other.id.0 != self.id.0);
        if is_shared { format!("{}-{server}", self.caller.name) } else { server }
    }
}
