//! The far end of a network fault's packets, as a scenario writes it.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::MapAccessDeserializer;
use serde::de::{Error as _, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use squall_core::diagnostic::Invalid;
use squall_core::document::TEXT_OR_MAP;
use squall_core::fault::{ClusterPeer, ComposeService};
use squall_core::pods::{ObjectName, PodSelector};
use squall_core::words::quote;

use super::address::Network;

#[derive(Clone)]
pub(crate) enum Peer {
    Network(Network),
    /// A service of the target's Compose project, or else a container.
    Named(String),
    Compose(ComposeService),
    Cluster(ClusterPeer),
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct PeerEntry {
    /// A Kubernetes Service, which stands for its ClusterIP and the addresses of its pods.
    service: Option<ObjectName>,
    /// The namespace of `service`. Default: that of the pods that the fault acts in.
    namespace: Option<ObjectName>,
    /// The Kubernetes pods of this selector, whose `namespace` has the same default.
    pods: Option<PodSelector>,
    /// With `pods`: also the ClusterIP of each Service that leads only to those pods.
    #[serde(default)]
    with_services: bool,
    /// The running replicas of a Compose service, written as `SERVICE` or `PROJECT/SERVICE`.
    compose_service: Option<ComposeService>,
}

impl TryFrom<PeerEntry> for Peer {
    type Error = Invalid;

    fn try_from(entry: PeerEntry) -> Result<Self, Invalid> {
        let with_services = entry.with_services;
        if with_services && entry.pods.is_none() {
            return Err(Invalid::new("`withServices` goes only with `pods`", "remove it"));
        }
        match (entry.service, entry.pods, entry.compose_service, entry.namespace) {
            (Some(name), None, None, namespace) => {
                Ok(Self::Cluster(ClusterPeer::Service { name, namespace }))
            }
            (None, Some(selector), None, None) => {
                Ok(Self::Cluster(ClusterPeer::Pods { selector: Box::new(selector), with_services }))
            }
            (None, None, Some(service), None) => Ok(Self::Compose(service)),
            (None, Some(_), None, Some(_)) => Err(Invalid::new(
                "`namespace` goes only with `service`",
                "move it into the selector under `pods`",
            )),
            (None, None, Some(_), Some(_)) => Err(Invalid::new(
                "`namespace` goes only with `service`",
                "name a Compose project as in `composeService: PROJECT/SERVICE`",
            )),
            _ => Err(Invalid::new(
                "a peer needs exactly one of `service`, `pods` and `composeService`",
                "give each peer an entry of its own, as in `[{service: redis}, {service: db}]`",
            )),
        }
    }
}

impl JsonSchema for Peer {
    fn schema_name() -> Cow<'static, str> {
        "Peer".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [{ "type": "string", "x-value": "peer" }, generator.subschema_for::<PeerEntry>()] })
    }
}

impl<'de> Deserialize<'de> for Peer {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_newtype_struct(TEXT_OR_MAP, EitherForm)
    }
}

struct EitherForm;

impl<'de> Visitor<'de> for EitherForm {
    type Value = Peer;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an address, a name, or a map with `service`, `pods` or `composeService`")
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, from: D) -> Result<Peer, D::Error> {
        String::deserialize(from)?.parse().map_err(D::Error::custom)
    }

    fn visit_map<M: MapAccess<'de>>(self, map: M) -> Result<Peer, M::Error> {
        match PeerEntry::deserialize(MapAccessDeserializer::new(map))? {
            PeerEntry { service: None, pods: None, compose_service: None, .. } => {
                Err(M::Error::missing_field("service`, `pods` or `composeService"))
            }
            entry => entry.try_into().map_err(M::Error::custom),
        }
    }
}

impl FromStr for Peer {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        let is_name = text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
            && text.contains(|c: char| c.is_ascii_alphabetic());
        let network = || text.parse().ok().map(Self::Network);
        is_name.then(|| Self::Named(text.to_owned())).or_else(network).ok_or_else(|| {
            let help = "write an address, a block such as `10.0.0.0/24`, or the name of a container or Compose service; ports go under `ports`";
            Invalid::new(format!("{} is not a peer", quote(text)), help)
        })
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Network(network) => network.fmt(f),
            Self::Named(name) => quote(name).fmt(f),
            Self::Compose(service) => service.fmt(f),
            Self::Cluster(peer) => peer.fmt(f),
        }
    }
}
