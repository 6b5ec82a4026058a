//! Reads from a pod how the kubelet probes it.

use k8s_openapi::api::core::v1::{Container, HTTPGetAction, Pod, Probe};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use squall_core::fault::{KubeletProbe, Probing};

use super::proxy_pods::containers_of;

/// The values that Kubernetes gives a probe which leaves them out.
const DEFAULT_PERIOD_SECONDS: u32 = 10;
const DEFAULT_FAILURE_THRESHOLD: u32 = 3;
/// A longer path may push the `User-Agent` beyond the part of a packet that an agent searches.
const LONGEST_PLAIN_PATH: usize = 100;

pub(super) fn of(pod: &Pod) -> Probing {
    let node = pod.status.iter().flat_map(|status| {
        status.host_ip.iter().chain(status.host_ips.iter().flatten().map(|each| &each.ip))
    });
    let probes = containers_of(pod).flat_map(|container| {
        let all = [&container.liveness_probe, &container.readiness_probe, &container.startup_probe];
        all.into_iter().flatten().filter_map(move |probe| read(container, probe))
    });
    Probing { node: node.filter_map(|address| address.parse().ok()).collect(), probes: probes.collect() }
}

/// `None` if the probe makes no connection.
fn read(container: &Container, probe: &Probe) -> Option<KubeletProbe> {
    let Probe { http_get, tcp_socket, grpc, .. } = probe;
    let port = match http_get.as_ref().map(|get| &get.port).or(tcp_socket.as_ref().map(|tcp| &tcp.port)) {
        Some(IntOrString::Int(number)) => *number,
        Some(IntOrString::String(name)) => {
            container.ports.iter().flatten().find(|port| port.name.as_ref() == Some(name))?.container_port
        }
        None => grpc.as_ref()?.port,
    };
    let positive = |value: Option<i32>| u32::try_from(value?).ok().filter(|value| *value > 0);
    let uses_tls = http_get.as_ref().is_some_and(|get| get.scheme.as_deref() == Some("HTTPS"));
    // A startup probe is over once the pod is Ready, so its high threshold must not add to those of the others.
    let is_for_startup = container.startup_probe.as_ref().is_some_and(|startup| std::ptr::eq(startup, probe));
    let threshold = positive(probe.failure_threshold).unwrap_or(DEFAULT_FAILURE_THRESHOLD);
    Some(KubeletProbe {
        port: u16::try_from(port).ok()?,
        period_seconds: positive(probe.period_seconds).unwrap_or(DEFAULT_PERIOD_SECONDS),
        failure_threshold: if is_for_startup { 1 } else { threshold },
        uses_tls,
        is_opaque: uses_tls || grpc.is_some() || http_get.as_ref().is_some_and(may_hide_the_kubelet),
    })
}

fn may_hide_the_kubelet(get: &HTTPGetAction) -> bool {
    let mut names = get.http_headers.iter().flatten().map(|header| header.name.to_ascii_lowercase());
    names.any(|name| name == "user-agent" || name == "host")
        || get.path.as_ref().is_some_and(|path| path.len() > LONGEST_PLAIN_PATH)
}
