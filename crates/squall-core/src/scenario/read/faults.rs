//! Reads faults. Each kind reads its own parameters.

use std::sync::Arc;
use std::time::Duration;

use super::{Draft, Part};
use crate::diagnostic::Origin;
use crate::document::{Node, decode, schema_for};
use crate::fault::{
    About, Carried, Combined, Fault, KindEntry, PodAgent, ProxyUse, Ramp, Reversal, Scope, Surface,
};
use crate::outline::FaultOutline;
use crate::policy::{LONGEST_WITHOUT_CONSENT, Need};
use crate::scenario::file::FaultEntry;
use crate::scenario::{Protocol, Proxy, ScenarioFault};
use crate::units::format_duration;
use crate::words::{quote, suggest};

struct ScopedFault {
    fault: Arc<dyn Fault>,
    scope: Scope,
    acts_on: Surface,
}

struct Timing {
    start: Duration,
    duration: Option<Duration>,
}

pub(super) fn params_of(fault: &Node) -> Node {
    fault.get("params").cloned().unwrap_or_else(|| Node::empty_map(fault.origin_of("kind")))
}

impl Draft<'_> {
    pub(super) fn read_faults(&mut self) {
        for node in self.list("faults") {
            let entry = decode::<FaultEntry>(node, self.found);
            let params = params_of(node);
            let Some(kind) = node.get_str("kind") else { continue };
            let Some(kind) = self.found.value(node.origin_of("kind"), self.registry.find(kind)) else {
                continue;
            };
            let scope = entry.as_ref().and_then(|entry| entry.scope.clone()).unwrap_or_default();
            let Some(fault) = self.read_params(&kind.about, &params, &scope) else { continue };
            self.connect(&kind.about, fault.as_ref(), &params);
            let Some(entry) = entry else { continue };
            if entry.duration.is_none() && !self.is_judged_by_a_command() {
                self.found.error(
                    &node.origin,
                    "`duration` is missing",
                    "say how long the fault lasts, as in `duration: 10s`",
                );
                continue;
            }
            let duration = entry.duration.map(|duration| duration.0);
            let timing = Timing { start: entry.start.unwrap_or_default().0, duration };
            let name = self.name(&entry.name, node);
            self.check_scope(&scope, &kind.about, node);
            self.add_fault(
                name,
                &kind.about,
                ScopedFault { fault, scope, acts_on: kind.about.acts_on },
                timing,
                node,
            );
            if let Some(added) = self.scenario.experiment.faults.last_mut() {
                added.outline.allow_no_effect = entry.allow_no_effect;
            }
        }
    }

    /// Reads the one fault of `create`, whose entry is the root. A proxy that it names is one that was prepared beforehand.
    pub(super) fn read_lone_fault(&mut self, about: &About, duration: Option<Duration>) {
        let mut params = params_of(self.root);
        let moves_in = about.acts_on.is_behind_a_proxy() && self.read_lone_proxy(&mut params);
        if moves_in && self.found.has_errors() {
            return;
        }
        let written = self.root.get("in");
        if let Some(written) = written {
            self.check_keys(written, &schema_for::<Scope>(), ("in", "`in`", "key"));
        }
        let scope = written.and_then(|scope| decode(scope, self.found)).unwrap_or_default();
        let Some(fault) = self.read_params(about, &params, &scope) else { return };
        if moves_in {
            self.connect(about, fault.as_ref(), &params);
        } else if about.acts_on == Surface::ConnectAttempts {
            let help = "give it `--from-container` or the like, or put it in a scenario and use `squall run FILE -- COMMAND`";
            self.found.error(
                &params.origin,
                "it acts only on containers, pods and programs that Squall starts",
                help,
            );
        } else if !matches!(fault.declaration().proxy, Some(ProxyUse::Named(_))) {
            self.connect(about, fault.as_ref(), &params);
        }
        self.check_scope(&scope, about, self.root);
        let fault = ScopedFault { fault, scope, acts_on: about.acts_on };
        let timing = Timing { start: Duration::ZERO, duration };
        self.add_fault(about.name.to_owned(), about, fault, timing, self.root);
    }

    /// Makes a proxy of the parameters that `create` has for one that moves in. Returns whether there are such.
    fn read_lone_proxy(&mut self, params: &mut Node) -> bool {
        let Some(key) = ["from", "into", "port"].into_iter().find(|key| params.get(key).is_some()) else {
            return false;
        };
        let origin = params.origin_of(key).clone();
        if params.get("proxy").is_some() {
            self.found.error(&origin, "the proxy is given in two ways", "remove `--proxy`");
        }
        let mut proxy = Node::empty_map(&origin);
        for key in ["from", "into", "port", "listen", "upstream"] {
            params.get(key).cloned().into_iter().for_each(|value| proxy.set(key, value));
            params.remove(key);
        }
        let name = Node::scalar(if key == "from" { "outgoing" } else { "incoming" }, &origin);
        proxy.set("name", name.clone());
        params.set("proxy", name);
        self.check_keys(&proxy, &schema_for::<Proxy>(), ("proxies", "a proxy", "key"));
        self.read_proxy(&proxy);
        true
    }

    fn read_params(&mut self, about: &About, params: &Node, scope: &Scope) -> Option<Arc<dyn Fault>> {
        let parts = (self.dialect.parts)(
            Part { kind: about.name.to_owned(), params: params.clone() },
            self.dialect.unknown_keys,
            self.found,
        );
        let main = parts.iter().position(|part| part.kind == about.name)?;
        let mut faults = Vec::new();
        for Part { kind, params } in &parts {
            let kind = self.found.value(&params.origin, self.registry.find(kind))?;
            self.check_keys(params, &kind.schema(), ("params", &quote(about.name), "parameter"));
            faults.push(kind.read(params, self.found).and_then(|fault| {
                let declared = fault.declaration();
                if scope.pods.is_some() {
                    self.found.accept(params, declared.problems_in_pods);
                }
                let unplaced =
                    declared.cluster_peers.iter().filter_map(|peer| peer.place(scope.pods.as_ref()).err());
                self.found.accept(params, unplaced.collect());
                if let Some((service, carry)) =
                    scope.compose_service.as_ref().zip(self.registry.compose_carrier)
                {
                    return Some(carry(fault, service));
                }
                let fault = match self.registry.carrier(scope) {
                    Some(carry) => carry(Carried { kind, params, fault, scope })?,
                    None => fault,
                };
                let list = scope.container.as_deref().filter(|list| list.contains(','));
                match list.zip(self.registry.list_carrier) {
                    Some((list, carry)) => Some(carry(fault, containers_in(list))),
                    None => Some(fault),
                }
            }));
        }
        let mut parts: Vec<_> = faults.into_iter().collect::<Option<_>>()?;
        if parts.len() == 1 { parts.pop() } else { Some(Arc::new(Combined { parts, main })) }
    }

    /// Checks that the proxy or service that the fault names exists, and adds any proxy that it describes inline.
    fn connect(&mut self, about: &About, fault: &dyn Fault, params: &Node) {
        let declared = fault.declaration();
        if let Some(service) = &declared.service {
            self.refers_to("service", "services", service, params);
        }
        if about.acts_on == Surface::ConnectAttempts
            && !matches!(&declared.proxy, Some(ProxyUse::Named(name)) if !self.listens(name))
        {
            let help = "use a proxy with no `listen`, or `tcp.blackhole`";
            self.found.error(
                &params.origin,
                "a proxy that listens has accepted a connection before it sees it",
                help,
            );
        }
        let shared = match &declared.proxy {
            None => return,
            Some(ProxyUse::Named(name)) => {
                if self.proxy(name).is_none() {
                    self.refers_to("proxy", "proxies", name, params);
                }
                self.proxy(name)
            }
            Some(ProxyUse::Inline { listen, upstream }) => {
                let shared = self.scenario.environment.proxies.iter().find(|proxy| proxy.listens_on(listen));
                let Some(shared) = shared else {
                    let name = listen.to_string();
                    let listen = Some(listen.clone());
                    let upstream = upstream.clone();
                    let proxy = Proxy {
                        name,
                        listen,
                        upstream,
                        placement: Default::default(),
                        protocol: Some(Protocol::Tcp),
                        reads_statements: false,
                        is_explored: false,
                        decrypt: false,
                        preserve_host: false,
                        called_from_outside: false,
                        tls: Default::default(),
                        folder: Default::default(),
                    };
                    return self.add_inline_proxy(proxy, &declared.layer, params);
                };
                if shared.upstream.key() != upstream.key() {
                    let message = format!("the proxy on {listen} already forwards to {}", shared.upstream);
                    self.found.error(
                        params.origin_of("upstream"),
                        message,
                        "use the same upstream, or another `listen`",
                    );
                }
                Some(shared)
            }
        };
        let key = if matches!(declared.proxy, Some(ProxyUse::Named(_))) { "proxy" } else { "listen" };
        if let Some(name) = shared.map(|proxy| proxy.name.clone()) {
            self.settle_protocol(&name, &declared.layer, params.origin_of(key));
        }
    }

    fn proxy(&self, name: &str) -> Option<&Proxy> {
        self.scenario.environment.proxies.iter().find(|proxy| proxy.name == name)
    }

    fn listens(&self, proxy: &str) -> bool {
        self.proxy(proxy).is_some_and(|proxy| proxy.listen.is_some())
    }

    fn refers_to(&mut self, key: &str, list: &str, name: &str, params: &Node) {
        let names = self.names_in(list);
        if !names.contains(&name) {
            let help = if names.is_empty() { format!("add it under `{list}`") } else { suggest(name, names) };
            self.found.error(params.origin_of(key), format!("there is no {key} {}", quote(name)), help);
        }
    }

    fn add_fault(&mut self, name: String, about: &About, fault: ScopedFault, timing: Timing, node: &Node) {
        let declared = fault.fault.declaration();
        let params = params_of(node);
        if timing.duration == Some(Duration::ZERO) {
            self.found.error(
                node.origin_of("duration"),
                "the fault would last no time",
                "write a duration such as `10s`",
            );
        }
        let moved_in = declared.proxy.as_ref().and_then(|proxy| self.proxy(&proxy.key()));
        let moved_in = moved_in.filter(|proxy| proxy.place().is_some()).map(Proxy::describe_connections);
        // A proxy with no port reaches only what Squall has started, and its fault ends with the command.
        let intercepts = matches!(&declared.proxy, Some(ProxyUse::Named(name)) if !self.listens(name));
        // A person who types a command has chosen how long its faults last.
        let is_typed =
            self.root.get("command").is_some_and(|command| matches!(command.origin, Origin::Flag(_)));
        let is_confined = moved_in.is_none()
            && ((intercepts && self.is_judged_by_a_command()) || (declared.proxy.is_some() && is_typed));
        if !is_confined && timing.duration.is_none_or(|duration| duration > LONGEST_WITHOUT_CONSENT) {
            self.needs(
                [Need::Consent(format!("keep fault {} for over 60s", quote(&name)))],
                node.origin_of("duration"),
            );
        }
        let reversal = match (declared.repeats, declared.acts_once) {
            (true, _) => Reversal::Repeated,
            (false, true) => Reversal::Irreversible,
            (false, false) => about.reversal,
        };
        if reversal.is_final() {
            self.needs(
                [Need::Consent(format!("run `{}`, which cannot be undone", about.name))],
                node.origin_of("kind"),
            );
        }
        if reversal == Reversal::Irreversible && timing.start.is_zero() && self.is_judged_by_a_command() {
            self.found.error(
                node.origin_of("kind"),
                "this fault acts once, and would be over before the command starts",
                "give it a `start` at which the command is at work, as in `start: 2s`",
            );
        }
        if declared.service.is_some() && fault.scope != Scope::default() {
            self.found.error(&params.origin, "a `service` runs on this machine", "remove `in`");
        }
        let on_host = declared.needs_on_host.into_iter().filter(|_| fault.scope.is_on_machines());
        self.needs(declared.needs.into_iter().chain(on_host), &params.origin);
        for command in &declared.commands {
            self.runs_command("fault", &name, command, &params.origin);
        }
        let ramp = self.read_ramp(about, fault.fault.as_ref(), timing.duration, node);
        let mut summary = declared.summary;
        summary.extend(moved_in.map(|connections| format!(", on the connections {connections}")));
        if let Some(place) = fault.scope.describe() {
            summary += &format!(", in {place}");
        }
        if let Some(Ramp { parameter, from, over, .. }) = &ramp {
            summary += &format!(", ramping `{parameter}` from {from} over {}", format_duration(*over));
        }
        let outline = FaultOutline {
            name,
            kind: about.name.to_owned(),
            impact: about.impact,
            summary: self.scenario.redactor.redact(&summary),
            params: params.to_public_json(),
            intensity: ramp.as_ref().map_or(declared.intensity, |ramp| ramp.to.amount),
            ramp,
            reversal,
            start: timing.start,
            duration: timing.duration,
            allow_no_effect: false,
        };
        let ScopedFault { fault, scope, acts_on } = fault;
        let folder = self.folder_of(node);
        self.scenario.experiment.faults.push(ScenarioFault { outline, fault, scope, acts_on, folder });
    }

    fn check_scope(&mut self, scope: &Scope, about: &About, node: &Node) {
        // An `in` that is not understood must never leave the fault to act on this machine.
        let Some(written) = node.entry("in").map(|entry| &entry.key_origin) else { return };
        if !self.found.accept(node.get("in").unwrap_or(node), scope.check()) {
            return;
        }
        if let Some(key) = scope.machines_key() {
            return self.check_machines(
                scope,
                about,
                node.get("in").and_then(|scope| scope.get(key)).unwrap_or(node),
            );
        }
        if let Some(pods) = scope.pods.as_ref().filter(|_| about.in_container) {
            let obstacle = match self.registry.find(about.name).map(|kind| kind.pod_agent) {
                Ok(PodAgent::Impossible(why)) => Some(why),
                _ => self.registry.carrier(scope).is_none().then_some("this build has no Kubernetes support"),
            };
            if let Some(why) = obstacle {
                self.found.error(written, format!("`{}` cannot act inside a pod", about.name), why);
            }
            let selector = node.get("in").and_then(|scope| scope.get("pods")).unwrap_or(node);
            self.found.accept(selector, pods.check());
            return self.needs(pods.needs(), written);
        }
        match &scope.container {
            Some(container) if about.in_container => {
                self.needs(containers_in(container).into_iter().map(Need::Container), written)
            }
            // Which containers need a grant is known once the service has been looked up.
            None if about.in_container
                && scope.compose_service.is_some()
                && self.registry.compose_carrier.is_some() => {}
            _ if about.in_container => self.found.error(
                written,
                "`in` names no container and no pods",
                "give it `container`, `composeService`, `pods`, `nodes` or `ssh`",
            ),
            _ => self.found.error(
                written,
                format!("`{}` cannot act inside a container or pod", about.name),
                "remove it; `squall faults KIND` says which kinds can",
            ),
        }
    }

    /// Checks a scope that names other machines. `written` is the value of its `ssh` or its `nodes`.
    fn check_machines(&mut self, scope: &Scope, about: &About, written: &Node) {
        let can_act = self.registry.find(about.name).is_ok_and(KindEntry::acts_on_other_machines);
        if !can_act || self.registry.carrier(scope).is_none() {
            let message = format!("`{}` cannot act on another machine", about.name);
            return self.found.error(
                &written.origin,
                message,
                "remove `in`; `squall faults KIND` says which kinds can",
            );
        }
        if let Some(nodes) = &scope.nodes {
            self.found.accept(written, nodes.check());
            self.needs(nodes.needs(), &written.origin);
        }
        let as_root = scope.sudo.then(|| Need::Consent("act as root through `sudo`".to_owned()));
        let with_key =
            scope.ssh_key.as_ref().map(|_| Need::Consent("log in with a key that it chooses".to_owned()));
        // A host may have been granted to an untrusted caller for its probes, which is no leave to run programs there.
        let logs_in = scope.ssh.as_ref().map(|_| Need::Commands);
        let hosts = scope.hosts().iter().cloned().map(Need::Host);
        self.needs(hosts.chain(as_root).chain(with_key).chain(logs_in), &written.origin);
    }
}

/// The containers that `in.container` names, which commas separate. One that is named twice counts once.
fn containers_in(list: &str) -> Vec<String> {
    let names: std::collections::BTreeSet<&str> = list.split(',').map(str::trim).collect();
    names.into_iter().map(str::to_owned).collect()
}
