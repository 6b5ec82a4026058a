//! Tells who calls each proxy of a search, and where its faults act, for the picture of the map.

use squall_core::map::{Source, WireProtocol};
use squall_core::scenario::Proxy;
use squall_core::search::{FaultSite, Lab, Traffic, Way};
use squall_proxy::{Activity, CallName, Dialect};

use super::laboratory::Laboratory;

impl Laboratory {
    pub(super) fn site_of(&self, candidate: usize) -> FaultSite {
        match (self.catalog().target_of(candidate).proxy.clone(), self.catalog().way_of(candidate)) {
            (Some(proxy), way) if way.stops_the_server() => FaultSite::Server(proxy),
            (Some(proxy), _) => FaultSite::Calls(proxy),
            (None, Way::Written) => {
                let service = self.experiment().faults[candidate].fault.declaration().service.clone();
                service.map_or(FaultSite::System, FaultSite::Service)
            }
            (None, _) => FaultSite::System,
        }
    }

    pub(super) fn traffic_through(&self, proxy: &Proxy) -> Traffic {
        let (environment, calls) = (self.runner.environment(), &self.runner.calls);
        let mut intercepted = environment.listed_dependencies();
        intercepted.retain(|each| each.name == proxy.name);
        let redacted =
            |source: &Source| Source { program: environment.redact(&source.program), ..source.clone() };
        let protocol =
            protocol_of(&calls.activity(&proxy.name)).or(intercepted.first().map(|each| each.protocol));
        let address = proxy.placement.into.is_none().then(|| proxy.upstream.address().to_string());
        Traffic {
            address: address.map(|address| environment.redact(&address)),
            protocol: protocol.unwrap_or(WireProtocol::Tcp),
            sources: intercepted.iter().flat_map(|each| &each.sources).map(redacted).collect(),
            rate: calls.rate(&proxy.name),
        }
    }
}

/// The protocol, if the proxy has read its calls.
fn protocol_of(activity: &Activity) -> Option<WireProtocol> {
    let requests = activity.calls.keys().filter_map(|call| match call {
        CallName::Request { is_grpc, .. } => Some(*is_grpc),
        CallName::Statement(_) => None,
    });
    let web = requests.max().map(|is_grpc| if is_grpc { WireProtocol::Grpc } else { WireProtocol::Http });
    web.or(activity.dialect.map(|dialect| match dialect {
        Dialect::Postgres => WireProtocol::Postgres,
        Dialect::Mysql => WireProtocol::Mysql,
        Dialect::Redis => WireProtocol::Redis,
    }))
}
