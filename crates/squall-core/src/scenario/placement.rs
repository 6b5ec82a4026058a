//! The keys with which a proxy moves into containers or pods that are already running.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::Proxy;
use crate::diagnostic::Problem;
use crate::fault::Scope;

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub struct Placement {
    /// Take the calls that these containers or pods make to `upstream`, whose name is looked up as they see it.
    pub from: Option<Scope>,
    /// Take the calls that these containers or pods receive on `port`.
    pub into: Option<Scope>,
    /// With `into`: the port on which the container itself listens, which a Service calls its `targetPort`.
    pub port: Option<u16>,
}

/// Containers or pods whose calls are all mapped, whatever their destination.
#[derive(Clone, Debug)]
pub struct Caller {
    /// The name of their Compose service or their workload.
    pub name: String,
    pub place: Scope,
    /// The same place, as a scenario would name it.
    pub written: Value,
}

impl Placement {
    /// The containers or pods that the proxy moves into, with the key that names them.
    pub fn place(&self) -> Option<(&'static str, &Scope)> {
        self.from.as_ref().map(|place| ("from", place)).or(self.into.as_ref().map(|place| ("into", place)))
    }
}

impl Proxy {
    /// The containers or pods that it moves into, if it does.
    pub fn place(&self) -> Option<&Scope> {
        self.placement.place().map(|(_, place)| place)
    }

    /// Whether it takes the connections of the programs that Squall starts.
    pub fn intercepts(&self) -> bool {
        self.listen.is_none() && self.place().is_none()
    }

    /// The connections that a proxy with no `listen` takes, such as "to redis:6379, from container `app`".
    pub fn describe_connections(&self) -> String {
        let place = self.place().and_then(Scope::describe).unwrap_or_default();
        match self.placement.place() {
            None => format!("to {}", self.upstream),
            Some(("from", _)) => format!("to {}, from {place}", self.upstream),
            Some(_) => format!("to port {} of {place}", self.upstream.address().port),
        }
    }

    /// The first key that does not go with `from` or `into`. `has_upstream` says whether the file gives that key.
    pub(super) fn placement_problem(&self, has_upstream: bool) -> Option<Problem> {
        let Placement { from, into, port } = &self.placement;
        if let Some((key, other)) =
            self.placement.place().and_then(|(key, place)| Some((key, place.machines_key()?)))
        {
            let message = format!("a proxy moves into containers and pods, and does not take `{other}`");
            return Some(Problem::new(key, message, "name a `container`, a `composeService` or `pods`"));
        }
        let (key, message, help) = match (from, into, port) {
            (Some(_), Some(_), _) => {
                ("into", "a proxy has `from` or `into`, and not both", "make it two proxies")
            }
            (_, None, Some(_)) => (
                "port",
                "`port` is for a proxy with `into`",
                "put the port in `upstream`, as in `redis:6379`",
            ),
            (None, None, None) => return None,
            _ if self.listen.is_some() => {
                ("listen", "a proxy that moves in has no address of its own", "remove `listen`")
            }
            (_, Some(_), _) if has_upstream => (
                "upstream",
                "with `into`, the upstream is the container itself",
                "remove `upstream`, and give the container's `port`",
            ),
            (_, Some(_), None | Some(0)) => (
                "into",
                "`into` needs a `port`",
                "give the port on which the container listens, as in `port: 8080`",
            ),
            _ if self.tls.client_cert_file.is_some() => (
                "clientCertFile",
                "a proxy that moves in cannot show a client certificate",
                "remove this key; the `tcp.*` kinds work on TLS without it",
            ),
            _ if self.decrypt || self.tls.ca_file.is_some() => (
                if self.decrypt { "decrypt" } else { "caFile" },
                "a program that is already running cannot be told to trust Squall's CA",
                "remove this key; the `tcp.*` kinds work on TLS without it",
            ),
            _ => return None,
        };
        Some(Problem::new(key, message, help))
    }
}
