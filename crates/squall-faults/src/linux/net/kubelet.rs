//! Tells whether a fault in a pod has met anything but the kubelet's probes. It only counts, and spares no packet.
//!
//! A chosen packet that is not TCP between the node and a probed port settles that. But other callers come from the
//! node too, such as the API server's proxy, so what arrives from there is watched for what no probe would send.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Instant;

use squall_core::fault::{Effect, KubeletProbe, Site};

use super::filter::Flow;
use super::nft::{Cmp, End, Family, Hook, Rule, Ruleset, Tables};

const ONLY_PROBES: &str = "but it met only the kubelet's probes; send requests to this pod during the fault, \
     or put the fault in more pods";

/// How the `User-Agent` of the kubelet's HTTP probes begins.
const SIGNATURE: &[u8] = b"kube-probe/";
/// Where the signature may begin, counted from the start of the TCP header. Older kernels take no offset above 255.
const SIGNATURE_OFFSETS: std::ops::Range<u32> = 48..256;
/// The ICMPv6 types of multicast listener reports and of discovery, which an idle interface sends by itself.
const HOUSEKEEPING: [u8; 2] = [130, 143];
/// Generous limits on what one run of a probe over TLS or gRPC sends, allowing for redirects.
const OPAQUE_DATA_PACKETS: u64 = 24;
const OPAQUE_CONNECTIONS: u64 = 4;
/// The priority of the hook that watches arrivals, which is ahead of the faults' own.
const PRIORITY: i32 = 200;
const SIGNED_CHAIN: &str = "kubelet-signed";

/// The evidence that one fault has met more than probes. Outside a pod that is probed, it asks for none.
#[derive(Default)]
pub(crate) struct KubeletWatch {
    node: Vec<IpAddr>,
    ports: BTreeMap<u16, ProbedPort>,
    /// When the fault was planned, which is before any packet was counted.
    since: Option<Instant>,
    has_met_more: bool,
}

#[derive(Default)]
struct ProbedPort {
    probes: Vec<KubeletProbe>,
    /// The counts at the last reading that found a connection to have been established.
    when_last_reached: Arrivals,
}

/// What has come from the node to one port.
#[derive(Clone, Copy, Default)]
struct Arrivals {
    /// The attempts to connect. One whose first packet is sent again counts once.
    attempts: u64,
    /// The packets of established connections.
    established: u64,
    /// The packets that end a write, without and with the kubelet's signature.
    unsigned: u64,
    signed: u64,
}

fn tally_chain(flow: Flow) -> String {
    format!("kubelet-{}", flow.chain())
}

fn port_chain(port: u16) -> String {
    format!("kubelet-{port}")
}

impl KubeletWatch {
    pub(crate) fn of(site: &Site) -> Self {
        let pod = site.resources.neighbour.as_ref();
        let Some(probing) = pod.map(|pod| &pod.probing).filter(|probing| !probing.is_empty()) else {
            return Self::default();
        };
        // On a bridge, the node reaches the pod from the address of the pod's gateway.
        let gateways = procfs::net::route().unwrap_or_default().into_iter().map(|route| route.gateway.into());
        let mut node: Vec<IpAddr> = probing.node.iter().copied().chain(gateways).collect();
        node.retain(|address| !address.is_unspecified());
        node.sort();
        node.dedup();
        let mut ports = BTreeMap::<u16, ProbedPort>::new();
        for probe in &probing.probes {
            ports.entry(probe.port).or_default().probes.push(*probe);
        }
        Self { node, ports, since: Some(Instant::now()), has_met_more: false }
    }

    /// A test for each of the node's addresses, which holds for TCP between it and this port of the pod.
    fn tests(&self, flow: Flow, port: u16) -> impl Iterator<Item = Rule> {
        let (far_end, near_end) = match flow {
            Flow::In => (End::Source, End::Destination),
            Flow::Out => (End::Destination, End::Source),
        };
        self.node.iter().map(move |address| {
            let from_node =
                Rule::default().address(far_end, *address, if address.is_ipv6() { 128 } else { 32 });
            from_node.transport(libc::IPPROTO_TCP).port(near_end, [port; 2])
        })
    }

    /// Adds the chains that count, and returns the rule through which the chosen packets of one way must go.
    pub(crate) fn add_chains(&self, ruleset: &mut Ruleset, family: Family, flow: Flow) -> Option<Rule> {
        self.since?;
        let probed = self.ports.keys().flat_map(|port| self.tests(flow, *port));
        let rules = probed.map(|test| test.count().go_back()).chain([
            Rule::default().icmp_type(libc::IPPROTO_ICMPV6, HOUSEKEEPING).go_back(),
            Rule::default().count(),
        ]);
        ruleset.chain(family, &tally_chain(flow), None, rules);
        Some(Rule::default().jump_to(&tally_chain(flow)))
    }

    /// Adds the chains that watch what arrives from the node, whichever way the fault acts.
    pub(crate) fn watch_arrivals(&self, ruleset: &mut Ruleset) {
        if self.since.is_none() {
            return;
        }
        let any = Rule::default;
        let signed = SIGNATURE_OFFSETS.map(|offset| {
            any().load_transport(offset, SIGNATURE.len()).compare(Cmp::Equal, SIGNATURE).pass()
        });
        ruleset.chain(Family::Inet, SIGNED_CHAIN, None, signed);
        for &port in self.ports.keys() {
            let rules = [
                ruleset.first_from_its_port(Family::Inet, port, any().tcp_syn()).count(),
                any().tcp_established().count(),
                any().tcp_push().count().jump_to(SIGNED_CHAIN),
                any().tcp_push().count(),
            ];
            ruleset.chain(Family::Inet, &port_chain(port), None, rules);
        }
        let by_port = self
            .ports
            .keys()
            .flat_map(|&port| self.tests(Flow::In, port).map(move |test| test.go_to(&port_chain(port))));
        ruleset.chain(Family::Inet, "kubelet", Some(Hook::Input(PRIORITY)), by_port);
    }

    /// Reads the counters. `family` says in which table the chosen packets of each way are.
    pub(crate) fn measure(
        &mut self,
        tables: &Tables,
        flows: &[Flow],
        family: fn(Flow) -> Family,
    ) -> Option<()> {
        let seconds = self.since.filter(|_| !self.has_met_more)?.elapsed().as_secs();
        let mut is_chosen = vec![false; self.ports.len()];
        for &flow in flows {
            let counters = tables.counters(family(flow), &tally_chain(flow)).ok()?;
            let (others, probed) = counters.split_last()?;
            self.has_met_more |= *others > 0;
            for (is_chosen, counters) in is_chosen.iter_mut().zip(probed.chunks(self.node.len().max(1))) {
                *is_chosen |= counters.iter().any(|packets| *packets > 0);
            }
        }
        for ((&number, port), is_chosen) in self.ports.iter_mut().zip(is_chosen) {
            let [attempts, established, writes, unsigned] =
                *tables.counters(Family::Inet, &port_chain(number)).ok()?.first_chunk()?;
            let arrivals =
                Arrivals { attempts, established, unsigned, signed: writes.saturating_sub(unsigned) };
            let is_cut_off = port.is_cut_off(arrivals);
            self.has_met_more |= is_chosen && (is_cut_off || port.has_other_callers(arrivals, seconds));
        }
        Some(())
    }

    /// Marks the effect as not landed if only probes were met, since the run then says nothing about the fault.
    pub(crate) fn unless_only_probes(&self, effect: Effect) -> Effect {
        match effect.landed && self.since.is_some() && !self.has_met_more {
            true => Effect { landed: false, detail: format!("{}, {ONLY_PROBES}", effect.detail), ..effect },
            false => effect,
        }
    }
}

impl ProbedPort {
    /// Whether more has arrived in so many seconds than the probes can have sent.
    fn has_other_callers(&self, arrivals: Arrivals, seconds: u64) -> bool {
        let most = |plain: u64, opaque: u64| -> u64 {
            let of_one = |probe: &KubeletProbe| {
                // One run may be under way at each end of the time.
                let runs = seconds / u64::from(probe.period_seconds.max(1)) + 2;
                runs * if probe.is_opaque { opaque } else { plain }
            };
            self.probes.iter().map(of_one).sum()
        };
        arrivals.unsigned > most(0, OPAQUE_DATA_PACKETS)
            || arrivals.attempts.saturating_sub(arrivals.signed) > most(1, OPAQUE_CONNECTIONS)
    }

    /// Whether so many attempts in a row have failed to connect that either one was another caller's, or a probe has
    /// reached its threshold and Kubernetes acts on the pod.
    fn is_cut_off(&mut self, arrivals: Arrivals) -> bool {
        if arrivals.established > self.when_last_reached.established {
            self.when_last_reached = arrivals;
        }
        let tolerated: u64 =
            self.probes.iter().map(|probe| u64::from(probe.failure_threshold.saturating_sub(1))).sum();
        // Each probe may have one attempt that is merely slow.
        let under_way = self.probes.len() as u64;
        arrivals.attempts.saturating_sub(self.when_last_reached.attempts) > tolerated.max(under_way)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn probed(is_opaque: bool, failure_threshold: u32) -> ProbedPort {
        let probe =
            KubeletProbe { port: 80, period_seconds: 1, failure_threshold, uses_tls: false, is_opaque };
        ProbedPort { probes: vec![probe], ..ProbedPort::default() }
    }

    #[test]
    fn one_request_tells_a_caller_from_a_plain_probe_but_not_from_an_opaque_one() {
        let redirected = Arrivals { attempts: 15, established: 75, unsigned: 0, signed: 15 };
        assert!(!probed(false, 3).has_other_callers(redirected, 4));
        assert!(probed(false, 3).has_other_callers(Arrivals { unsigned: 1, ..redirected }, 4));
        assert!(probed(false, 3).has_other_callers(Arrivals { attempts: 22, ..redirected }, 4));
        let encrypted = Arrivals { attempts: 5, established: 75, unsigned: 40, signed: 0 };
        assert!(!probed(true, 3).has_other_callers(encrypted, 4));
        assert!(probed(true, 3).has_other_callers(Arrivals { unsigned: 145, ..encrypted }, 4));
    }

    #[test]
    fn only_failed_attempts_in_a_row_cut_a_port_off() {
        let after = |attempts, established| Arrivals { attempts, established, ..Arrivals::default() };
        let mut port = probed(false, 3);
        let readings = [after(2, 0), after(3, 5), after(5, 5), after(6, 5)];
        assert_eq!(readings.map(|arrivals| port.is_cut_off(arrivals)), [false, false, false, true]);
        assert!(!probed(false, 1).is_cut_off(after(1, 0)));
    }
}
