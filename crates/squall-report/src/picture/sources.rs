//! Makes the graph from a map or from a search. It has an arrow only for a call that was seen.

use std::time::Duration;

use squall_core::map::{self, Counted, Edge, Map, Method, Rate, Source, WireProtocol};
use squall_core::search::{self, Exploration, FaultSite};
use squall_core::units::format_duration;
use squall_core::words::{count, number};

use super::Standing;
use super::graph::{Call, Graph, Mark, Node};
use crate::wording::caveat;

const MOST_DOUBTS: usize = 5;

/// What `squall map` saw.
pub struct Watched<'a> {
    pub name: &'a str,
    pub map: &'a Map,
    /// Why the map may lack calls, besides what it says itself.
    pub doubts: Vec<String>,
}

impl Watched<'_> {
    /// Every reason why the map may lack calls.
    pub(crate) fn all_doubts(&self) -> Vec<String> {
        let unseen = self.map.unseen.iter().map(|unseen| unseen.detail.clone());
        self.doubts.iter().cloned().chain(blind_spot(self.map)).chain(unseen).collect()
    }
}

impl Graph {
    pub(super) fn of_map(watched: &Watched) -> Self {
        let mut graph = Self { command: "squall map", name: watched.name.to_owned(), ..Self::default() };
        graph.add_map(watched.map, &[]);
        graph.summary = match watched.map.dependencies.len() {
            0 => "No dependency was seen.".to_owned(),
            some => format!("{}, watched with no fault. Nothing was tested.", dependencies(some)),
        };
        graph.set_doubts(watched.all_doubts().iter().map(|doubt| format!("May be incomplete: {doubt}")));
        graph.note_rates(watched.map.dependencies.iter().filter_map(|each| each.rate));
        graph
    }

    pub(super) fn of_exploration(result: &Exploration) -> Self {
        let mut graph = Self { command: "squall explore", name: result.name.clone(), ..Self::default() };
        if let Some(map) = &result.map {
            graph.add_map(map, &result.dependencies);
            graph.note_rates(map.dependencies.iter().filter_map(|each| each.rate));
        } else {
            graph.add_proxies(&result.dependencies);
            graph.note_rates(result.dependencies.iter().filter_map(|each| each.traffic.as_ref()?.rate));
        }
        for (place, finding) in result.findings.iter().enumerate() {
            let mark = Mark { number: place + 1, is_accepted: finding.accepted };
            finding.sites.iter().for_each(|site| graph.mark(site, mark));
            let accepted = if finding.accepted { "Accepted. " } else { "" };
            let faults = finding.faults.join(" + ");
            graph
                .findings
                .push((mark, format!("{accepted}{}: {faults}{}", finding.class.title(), caveat(finding))));
        }
        graph.summary = format!("{} · {}", dependencies(graph.calls().count()), result.summary);
        let sets = |sets: usize, what: &str| {
            (sets > 0).then(|| format!("{what}: {} of faults", count(sets as u64, "set")))
        };
        let stopped = result.stopped.iter().map(|why| format!("Stopped early: {why}"));
        let open =
            [sets(result.untried_count, "Not tried"), sets(result.unsettled.len(), "No steady verdict")];
        let gaps = result.map.iter().filter_map(blind_spot).chain(result.gaps.iter().cloned());
        let omitted = result.not_covered.iter().map(|what| format!("Not covered: {what}"));
        let gaps = gaps.map(|gap| format!("Not tested: {gap}"));
        graph.set_doubts(stopped.chain(open.into_iter().flatten()).chain(gaps).chain(omitted));
        graph
    }

    fn add_node(&mut self, name: &str, detail: &str) -> usize {
        self.nodes.push(Node { name: name.to_owned(), detail: detail.to_owned(), ..Node::default() });
        self.nodes.len() - 1
    }

    /// The node that has this name and gets no call, which is added if it is new.
    fn program(&mut self, name: &str, detail: &str) -> usize {
        let is_it = |node: &Node| node.calls.is_empty() && node.name == name && node.detail == detail;
        self.nodes.iter().position(is_it).unwrap_or_else(|| self.add_node(name, detail))
    }

    /// The node that stands for whatever the search cannot tell apart.
    fn system(&mut self) -> usize {
        self.program(&self.name.clone(), "the system under test")
    }

    fn add_map(&mut self, map: &Map, graded: &[search::Dependency]) {
        let all = &map.dependencies;
        let mut places: Vec<(usize, usize)> = Vec::new();
        for each in all {
            // In a stack, each caller's calls to one server are a dependency of their own.
            let is_same = |other: &map::Dependency| each.edge.is_some() && host_of(other) == host_of(each);
            let node = match all[..places.len()].iter().position(is_same) {
                Some(earlier) => places[earlier].0,
                None => self.add_node(if each.edge.is_some() { host_of(each) } else { &each.name }, ""),
            };
            let node_of_it = &mut self.nodes[node];
            let address = short_address(&node_of_it.name, &each.address);
            if !node_of_it.detail.split(", ").any(|known| known == address) {
                node_of_it.detail +=
                    &format!("{}{address}", if node_of_it.detail.is_empty() { "" } else { ", " });
            }
            places.push((node, node_of_it.calls.len()));
            node_of_it.calls.push(mapped_call(each, graded));
        }
        for (each, (node, call)) in all.iter().zip(&places) {
            for source in &each.sources {
                let server = all.iter().position(|server| is_served_by(server, source, each.edge.as_ref()));
                let from =
                    server.map_or_else(|| self.program(&source.program, ""), |server| places[server].0);
                self.nodes[*node].calls[*call].add_caller(from, source.first_under_fault);
            }
        }
    }

    fn add_proxies(&mut self, graded: &[search::Dependency]) {
        for each in graded {
            let traffic = each.traffic.as_ref();
            let address = traffic.and_then(|traffic| traffic.address.as_deref());
            let node = self.add_node(&each.proxy, &short_address(&each.proxy, address.unwrap_or_default()));
            let facts = traffic.map(|traffic| facts(traffic.protocol, traffic.rate)).unwrap_or_default();
            self.nodes[node].calls.push(Call { facts, ..graded_call(each) });
        }
        let mut has_unknown_callers = false;
        for (node, each) in graded.iter().enumerate() {
            let Some(traffic) = &each.traffic else { continue };
            for source in &traffic.sources {
                let server = graded.iter().position(|other| source.serves.as_ref() == Some(&other.proxy));
                let from = server.unwrap_or_else(|| self.program(&source.program, ""));
                self.nodes[node].calls[0].add_caller(from, source.first_under_fault);
            }
            if traffic.sources.is_empty() {
                has_unknown_callers = true;
                let from = self.system();
                self.nodes[node].calls[0].add_caller(from, false);
            }
        }
        if has_unknown_callers {
            self.notes
                .push("A call starts at the system under test if Squall did not see who made it.".to_owned());
        }
    }

    fn mark(&mut self, site: &FaultSite, mark: Mark) {
        let place_of = |proxy: &str| {
            let mut nodes = self.nodes.iter().enumerate();
            nodes.find_map(|(index, node)| {
                Some((index, node.calls.iter().position(|call| call.proxy == proxy)?))
            })
        };
        let (node, call) = match site {
            FaultSite::Calls(proxy) | FaultSite::Server(proxy) => match place_of(proxy) {
                Some((node, call)) => (node, matches!(site, FaultSite::Calls(_)).then_some(call)),
                None => (self.system(), None),
            },
            // A proxy or a program of the same name need not be that service.
            FaultSite::Service(name) => (self.program(name, "service"), None),
            FaultSite::System => (self.system(), None),
        };
        let node = &mut self.nodes[node];
        let marks = if let Some(call) = call { &mut node.calls[call].marks } else { &mut node.marks };
        if !marks.contains(&mark) {
            marks.push(mark);
        }
    }

    fn set_doubts(&mut self, doubts: impl Iterator<Item = String>) {
        self.doubts = doubts.map(|doubt| format!("{}.", doubt.replace('`', ""))).collect();
        if let Some(more @ 2..) = self.doubts.len().checked_sub(MOST_DOUBTS) {
            self.doubts.truncate(MOST_DOUBTS);
            self.doubts.push(format!("And {more} more, which the report lists."));
        }
    }

    fn note_rates(&mut self, rates: impl Iterator<Item = Rate>) {
        let times: Vec<String> = rates.map(|rate| rough_time(rate.seconds)).collect();
        if let Some(first) = times.first() {
            let over =
                if times.iter().all(|time| time == first) { format!(" over {first}") } else { String::new() };
            self.notes.insert(0, format!("Calls were counted{over} with no fault."));
        }
    }
}

fn dependencies(number: usize) -> String {
    if number == 1 { "1 dependency".to_owned() } else { format!("{number} dependencies") }
}

fn blind_spot(map: &Map) -> Option<String> {
    (map.interception == Method::Environment)
        .then(|| "only the addresses in the command's environment were watched".to_owned())
}

fn host_of(dependency: &map::Dependency) -> &str {
    dependency.address.rsplit_once(':').map_or(&dependency.address, |(host, _)| host)
}

/// The address without a host that only repeats the name.
fn short_address(name: &str, address: &str) -> String {
    let port = address.strip_prefix(name).and_then(|rest| rest.strip_prefix(':'));
    port.map_or_else(|| address.to_owned(), |port| format!("port {port}"))
}

/// Whether the source of a call is the dependency's server. `edge` has the ends of a call in a stack.
fn is_served_by(server: &map::Dependency, source: &Source, edge: Option<&Edge>) -> bool {
    let Some(Edge { from, .. }) = edge else { return source.serves.as_ref() == Some(&server.name) };
    let Some(place) = server.edge.as_ref().and_then(|edge| edge.to.as_ref()) else { return false };
    // A Service may select a workload's pods by other labels than the workload does.
    let namespace = from["pods"]["namespace"].as_str();
    let is_named = host_of(server).split('.').next() == Some(&source.program);
    place == from || (is_named && namespace.is_some() && place["pods"]["namespace"].as_str() == namespace)
}

fn graded_call(graded: &search::Dependency) -> Call {
    let remark = graded.spared.as_ref().map(|why| why.replace('`', ""));
    let causes = graded
        .called_when
        .iter()
        .map(|group| format!("{} {}", group.join(" and "), if group.len() == 1 { "fails" } else { "fail" }));
    let causes = causes.reduce(|all, next| format!("{all}, or {next}"));
    Call {
        proxy: graded.proxy.clone(),
        standing: Some(Standing::of(graded)),
        remarks: remark.into_iter().chain(causes.map(|causes| format!("only when {causes}"))).collect(),
        ..Call::default()
    }
}

/// `graded` is empty for a map that was only watched.
fn mapped_call(mapped: &map::Dependency, graded: &[search::Dependency]) -> Call {
    let ungraded = || Call {
        proxy: mapped.name.clone(),
        standing: (!graded.is_empty()).then_some(Standing::NotTried),
        ..Call::default()
    };
    let mut call = graded.iter().find(|each| each.proxy == mapped.name).map_or_else(ungraded, graded_call);
    call.facts = facts(mapped.protocol, mapped.rate);
    if mapped.failed_connections > 0 {
        call.remarks.push(format!("{} to connect failed", count(mapped.failed_connections, "attempt")));
    }
    call
}

fn facts(protocol: WireProtocol, rate: Option<Rate>) -> String {
    let Some(rate) = rate else { return protocol.name().to_owned() };
    let noun = if rate.of == Counted::Calls { "call" } else { "connection" };
    let per_second = match rate.per_second() {
        often @ 10.0.. => format!("{often:.0}/s"),
        some @ 0.1.. => format!("{}/s", number((some * 10.0).round() / 10.0)),
        seldom if seldom >= 1.0 / 60.0 => format!("{:.0}/min", seldom * 60.0),
        _ => "under 1/min".to_owned(),
    };
    format!("{} · {} · {per_second}", protocol.name(), count(rate.count, noun))
}

fn rough_time(seconds: f64) -> String {
    let step = if seconds < 1.0 { 1.0 } else { 100.0 };
    format_duration(Duration::from_millis(((seconds * 1000.0 / step).round() * step).max(1.0) as u64))
}
