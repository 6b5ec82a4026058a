//! `docker.disconnect`: a container that is taken off its networks.

use std::collections::BTreeSet;
use std::time::Duration;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use squall_core::diagnostic::Problem;
use squall_core::fault::{
    About, Active, Context, Declaration, Effect, Impact, Injection, Kind, Plan, Requirement, Reversal, Site,
    Surface, Undo, UndoAction,
};
use squall_core::policy::Need;
use squall_core::words::{quote, suggest};
use squall_core::{Error, failed};

use super::change::{CHANGE_LIMIT, Change, ContainerInstance, Restore, ended, inspect_again};
use super::identity::{MacFate, dynamic_ports, mac_fate, published_ports};
use super::selector::{Selector, Targets};
use super::snapshot::Snapshot;
use crate::docker_api::{Engine, SETS_MAC, is_name};

/// The parts of a connection that were asked for, as against those that Docker chose.
const SETTINGS: [&str; 5] = ["IPAMConfig", "Aliases", "Links", "DriverOpts", "GwPriority"];
/// Where an address is shown, and where one is asked for.
const ADDRESSES: [(&str, &str); 2] = [("IPAddress", "IPv4Address"), ("GlobalIPv6Address", "IPv6Address")];

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Disconnect {
    #[serde(rename = "..selector")]
    #[schemars(flatten)]
    selector: Selector,
    /// The network to leave, by the name that `docker network ls` shows. Default: every network that the container is on.
    network: Option<String>,
}

impl Disconnect {
    /// The MAC address on each network that the container is to leave, in words, and what becomes of it.
    fn macs<'a>(
        &'a self,
        engine: &'a Engine,
        container: &'a Snapshot,
    ) -> impl Iterator<Item = (String, MacFate)> {
        networks(container, self.network.as_deref()).map(|(network, connection)| {
            let mac = connection["MacAddress"].as_str().unwrap_or_default();
            let words = format!("the MAC address {mac} of {} on {}", container.describe(), quote(network));
            (words, mac_fate(container, network, connection, engine.newest, engine.spoken))
        })
    }

    /// Refuses a container that would not come back as it was. Where that cannot be told, returns the confirmations
    /// needed.
    fn check_reversible(&self, engine: &Engine, container: &Snapshot) -> Result<Vec<Need>, Error> {
        let other_ways = "use `docker.pause`, or `net.partition` in the container";
        let ports: Vec<String> = dynamic_ports(container).into_iter().collect();
        if !ports.is_empty() {
            return Err(Error::unsafe_now(format!(
                "Docker chose the host ports of {} ({}), and would choose others when it is connected again",
                container.describe(),
                ports.join(", ")
            ))
            .with_help(format!("publish fixed ports, or {other_ways}")));
        }
        let mut needs = Vec::new();
        for (mac, fate) in self.macs(engine, container) {
            match fate {
                MacFate::Lost => {
                    return Err( Error::unsafe_now(format!("this version of Docker could not set {mac} again")).with_help(format!("upgrade to one with API 1.54, or {other_ways}")));
                }
                MacFate::MayBeLost => needs.push(Need::Confirmation(format!(
                    "lose {mac}, which this version of Docker cannot set again, and which someone may have chosen"
                ))),
                MacFate::Derived | MacFate::Restored | MacFate::Redrawn => {}
            }
        }
        Ok(needs)
    }

    fn lasting(&self, targets: &Targets) -> Vec<String> {
        let macs = targets.containers.iter().flat_map(|container| self.macs(&targets.engine, container));
        let replaced = macs.filter(|(_, fate)| matches!(fate, MacFate::Redrawn | MacFate::MayBeLost));
        replaced.map(|(mac, _)| format!("Docker replaces {mac} with a random one")).collect()
    }
}

#[async_trait]
impl Kind for Disconnect {
    const ABOUT: About = About {
        name: "docker.disconnect",
        summary: "Take containers off their networks, and put them back as they were",
        lands_when: "Docker showed them running and off the network throughout",
        impact: Impact::CutsOff,
        acts_on: Surface::Containers,
        only_disrupts: true,
        reversal: Reversal::Leased,
        in_container: false,
        example: &[("composeService", "db")],
    };
    const REQUIRES: &'static [Requirement] = &[super::ENGINE];
    type Target = Targets;
    type Undo = Reconnect;

    fn check(&self) -> Vec<Problem> {
        self.selector.check()
    }

    fn declare(&self) -> Declaration {
        self.selector.declare("disconnect")
    }

    async fn plan(&self, _: &Site) -> Result<Plan<Targets>, Error> {
        let mut plan = self.selector.plan().await?;
        for (container, line) in plan.target.containers.iter().zip(&mut plan.targets) {
            let chosen: Vec<String> =
                networks(container, self.network.as_deref()).map(|(name, _)| quote(name)).collect();
            if chosen.is_empty() {
                let others: Vec<&str> = networks(container, None).map(|(name, _)| name).collect();
                return Err(match self.network.as_deref().filter(|_| !others.is_empty()) {
                    Some(name) => Error::no_match(format!("{line} is not on network {}", quote(name)))
                        .with_help(suggest(name, others)),
                    None => Error::no_match(format!("{line} is on no network that it can leave")),
                });
            }
            *line += &format!(" on {}", chosen.join(", "));
            plan.needs.extend(self.check_reversible(&plan.target.engine, container)?);
        }
        let losses = self.lasting(&plan.target);
        Ok(plan.losing(losses))
    }

    async fn start(&self, targets: Targets, cx: &Context) -> Result<Box<dyn Active>, Error> {
        let engine = &targets.engine;
        let wanted = self.network.clone();
        for container in targets.highest_address_first() {
            // A run may claim a container only once for one action. The first lease is the last to be released.
            let mut claim = Some(container.claim());
            let mut ports = published_ports(container);
            for (network, connection) in networks(container, wanted.as_deref()) {
                let action = Reconnect {
                    subject: ContainerInstance::new(engine, container),
                    network: network.to_owned(),
                    connection: connection.clone(),
                    keeps_mac: Some(
                        mac_fate(container, network, connection, engine.newest, engine.spoken)
                            == MacFate::Restored,
                    ),
                    ports: std::mem::take(&mut ports),
                };
                let undo = Undo::new(
                    &action,
                    format!("{} is off network {}", container.describe(), quote(network)),
                    format!(
                        "{} network connect {}{network} {}",
                        engine.endpoint.command(),
                        action.flags(),
                        container.name()
                    ),
                );
                let undo = Undo { claims: claim.take().into_iter().collect(), ..undo };
                let path = format!("/networks/{}/disconnect", action.network_id());
                let body = json!({ "Container": container.id() });
                Change { verb: "disconnect", path, body, grace: Duration::ZERO }
                    .make(engine, container, undo, cx)
                    .await?;
            }
        }
        let deviation = move |before: &Snapshot, now: &Snapshot| {
            let is_back =
                networks(before, wanted.as_deref()).any(|(name, _)| connection(now, name).is_some());
            ended(before, now).or(is_back.then_some("was connected by someone else"))
        };
        let effect = Effect { lasting: self.lasting(&targets), ..targets.effect("disconnected") };
        targets.watch(effect, deviation).await
    }
}

/// The networks that the container can leave, each with its connection.
fn networks<'a>(
    container: &'a Snapshot,
    wanted: Option<&'a str>,
) -> impl Iterator<Item = (&'a str, &'a Value)> {
    let names = container.0["NetworkSettings"]["Networks"].as_object().into_iter().flat_map(|all| all.keys());
    names
        .map(String::as_str)
        .filter(move |name| !["host", "none"].contains(name) && wanted.is_none_or(|wanted| wanted == *name))
        .filter_map(|name| Some((name, connection(container, name)?)))
}

/// The container's connection to a network. A failed connect can leave an entry with no endpoint, which does not count.
///
/// In a stopped container no entry has an endpoint. Podman shows no endpoint's id, and only an address.
fn connection<'a>(container: &'a Snapshot, network: &str) -> Option<&'a Value> {
    let entry = container.0["NetworkSettings"]["Networks"].get(network)?;
    let has_address =
        ADDRESSES.iter().any(|(shown, _)| entry[shown].as_str().is_some_and(|address| !address.is_empty()));
    (!container.is_running() || entry["EndpointID"] != "" || has_address).then_some(entry)
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Reconnect {
    subject: ContainerInstance,
    network: String,
    /// The connection, as `docker inspect` showed it.
    connection: Value,
    /// Whether its MAC address is asked for and checked. Where a record does not say, it is only asked for.
    #[serde(default)]
    keeps_mac: Option<bool>,
    /// The published ports, in the record that is carried out last for its container.
    #[serde(default)]
    ports: BTreeSet<String>,
}

impl Reconnect {
    fn network_id(&self) -> &str {
        self.connection["NetworkID"].as_str().unwrap_or_default()
    }

    /// The flags for `docker network connect`, each with a space after it.
    fn flags(&self) -> String {
        let each = |key: &str| self.connection[key].as_array().into_iter().flatten();
        let fixed = &self.connection["IPAMConfig"];
        let flags = (each("Aliases").map(|alias| ("alias", alias)))
            .chain(each("Links").map(|link| ("link", link)))
            .chain([("ip", &fixed["IPv4Address"]), ("ip6", &fixed["IPv6Address"])]);
        let is_plain = |text: &&str| is_name(&text.replace(':', ""));
        flags
            .filter_map(|(flag, value)| Some(format!("--{flag} {} ", value.as_str().filter(is_plain)?)))
            .collect()
    }

    fn settings(&self) -> Value {
        let mut settings: Value =
            SETTINGS.into_iter().map(|key| (key, self.connection[key].clone())).collect();
        let is_chosen =
            || self.connection["MacAddress"].as_str().is_some_and(|mac| !mac.starts_with("02:42:"));
        if self.keeps_mac.unwrap_or_else(is_chosen) {
            settings["MacAddress"] = self.connection["MacAddress"].clone();
        }
        settings
    }

    /// Checks that a container which is connected again has its earlier MAC address and published ports.
    fn check_identity(&self, now: &Snapshot, checks_mac: bool) -> Result<(), Error> {
        let Some(made) =
            connection(now, &self.network).filter(|_| now.is_running() && !self.subject.was_restarted(now))
        else {
            return Ok(());
        };
        let mac = |connection: &Value| connection["MacAddress"].as_str().unwrap_or_default().to_owned();
        if checks_mac && self.keeps_mac == Some(true) && mac(made) != mac(&self.connection) {
            let now = mac(made);
            let before = mac(&self.connection);
            return Err(failed!(
                "it is connected, but with the MAC address {now} and not {before}; create it anew"
            ));
        }
        let missing: Vec<String> = self.ports.difference(&published_ports(now)).cloned().collect();
        if !missing.is_empty() {
            return Err(failed!(
                "it is connected, but no longer publishes {}; restart it",
                missing.join(", ")
            ));
        }
        Ok(())
    }

    /// The settings, asking also for the addresses that Docker had chosen.
    fn pinned_settings(&self) -> Value {
        let mut fixed = self.connection["IPAMConfig"].as_object().cloned().unwrap_or_default();
        fixed.extend(ADDRESSES.map(|(shown, asked)| (asked.to_owned(), self.connection[shown].clone())));
        let mut settings = self.settings();
        settings["IPAMConfig"] = fixed.into();
        settings
    }

    /// The network's route in the API. One that was removed meanwhile may have been created again under its name.
    async fn route(&self, engine: &Engine) -> Result<String, Error> {
        for key in [self.network_id(), &self.network].into_iter().filter(|key| is_name(key)) {
            let answer = engine.get(&format!("/networks/{key}")).await?;
            if answer.status != 404 && answer.accepted()?["Name"] == self.network {
                return Ok(format!("/networks/{key}"));
            }
        }
        Err(failed!(
            "network {} has been removed; create it again, or remove the container",
            quote(&self.network)
        ))
    }
}

#[async_trait]
impl Restore for Reconnect {
    fn subject(&self) -> &ContainerInstance {
        &self.subject
    }

    async fn restore(&self, engine: &Engine, now: &Snapshot) -> Result<bool, Error> {
        if connection(now, &self.network).is_some() {
            // Someone may have connected it by hand, and a newer engine does not show whether its address was chosen.
            return self.check_identity(now, engine.spoken < SETS_MAC).map(|()| false);
        }
        let route = &self.route(engine).await?;
        let ask = |verb: &'static str, settings: Value| async move {
            let body = json!({ "Container": now.id(), "EndpointConfig": settings });
            engine.post(&format!("{route}/{verb}"), &body, CHANGE_LIMIT).await?.accepted()
        };
        // Asking for an address makes it static for good, so first see whether Docker picks the same one.
        ask("connect", self.settings()).await?;
        let Some(after) = inspect_again(engine, now).await? else { return Ok(true) };
        let made =
            connection(&after, &self.network).ok_or_else(|| failed!("Docker still shows it disconnected"))?;
        if after.is_running() && ADDRESSES.iter().any(|(shown, _)| made[shown] != self.connection[shown]) {
            ask("disconnect", Value::Null).await?;
            // Docker declines if the address has been taken, or if it chose the network's subnet itself.
            if ask("connect", self.pinned_settings()).await.is_err() {
                ask("connect", self.settings()).await?;
            }
        }
        inspect_again(engine, now)
            .await?
            .map_or(Ok(()), |after| self.check_identity(&after, true))
            .map(|()| true)
    }
}

#[async_trait]
impl UndoAction for Reconnect {
    const NAME: &'static str = "docker.reconnect/1";

    async fn carry_out(&self, injection: Injection) -> Result<(), Error> {
        self.undo(injection).await
    }
}
