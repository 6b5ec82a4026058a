//! Which connections the proxies of one place take.

use serde::{Deserialize, Serialize};
use squall_core::fault::Scope;
use squall_core::policy::Grants;
use squall_core::scenario::{Caller, Environment};
use squall_intercept::Interest;

/// All that an environment does in one set of containers or pods, which then need only one redirect each.
pub(crate) struct Place {
    pub(crate) scope: Scope,
    pub(crate) routes: Routes,
    /// Set if all the calls from here are mapped.
    pub(crate) caller: Option<Caller>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Routes {
    pub(crate) listed: Vec<Route>,
    /// Whether every other destination gets a proxy too.
    pub(crate) discovers: bool,
    /// The values of `--allow-target`. A destination outside the stack or the cluster gets a proxy only with one.
    pub(crate) granted: Vec<String>,
}

/// The connections of one of the scenario's proxies.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Route {
    pub(crate) name: String,
    /// The upstream's name or address. `None` for the connections that come in.
    pub(crate) host: Option<String>,
    pub(crate) port: u16,
    pub(crate) interest: Interest,
}

impl Routes {
    pub(crate) fn has_outgoing(&self) -> bool {
        self.discovers || self.listed.iter().any(|route| route.host.is_some())
    }
}

impl Place {
    pub(crate) fn all_of(environment: &Environment, grants: &Grants) -> Vec<Self> {
        let mut places: Vec<Self> = Vec::new();
        for scope in environment.places() {
            if places.iter().any(|known| known.scope == *scope) {
                continue;
            }
            let listed =
                environment.proxies.iter().filter(|proxy| proxy.place() == Some(scope)).map(|proxy| Route {
                    name: proxy.name.clone(),
                    host: proxy.placement.from.as_ref().map(|_| proxy.upstream.address().host.clone()),
                    port: proxy.upstream.address().port,
                    interest: Interest::of(proxy),
                });
            let caller = environment.callers.iter().find(|caller| caller.place == *scope).cloned();
            let routes = Routes {
                listed: listed.collect(),
                discovers: caller.is_some(),
                granted: grants.targets.clone(),
            };
            places.push(Self { scope: scope.clone(), routes, caller });
        }
        places
    }

    /// What an error in this place is about, such as "proxy `cache`".
    pub(crate) fn subject(&self) -> String {
        match (self.routes.listed.first(), &self.caller) {
            (Some(route), None) => format!("proxy {}", squall_core::words::quote(&route.name)),
            _ => format!("cannot watch {}", self.scope.describe().unwrap_or_default()),
        }
    }
}
