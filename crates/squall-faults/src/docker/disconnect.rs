//! `docker.disconnect`: a container that is taken off its networks.

use std::time::Duration;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use squall_core::diagnostic::Problem;
use squall_core::fault::{
    About, Active, Context, Declaration, FaultError, Injection, Kind, Plan, Requirement, Reversal, Site,
    Undo, UndoAction,
};
use squall_core::words::{quote, suggest};

use super::change::{CHANGE_LIMIT, Change, Restore, Subject, ended, look};
use super::engine::{Engine, is_name};
use super::seen::Seen;
use super::selector::{Selector, Targets};

/// The parts of a connection that were asked for, as against those that Docker chose.
const SETTINGS: [&str; 5] = ["IPAMConfig", "Aliases", "Links", "DriverOpts", "GwPriority"];
/// Where an address is shown, and where one is asked for.
const ADDRESSES: [(&str, &str); 2] = [("IPAddress", "IPv4Address"), ("GlobalIPv6Address", "IPv6Address")];
/// Older engines derive such a MAC address from the IP address, so it must not be kept without that.
const DERIVED_MAC: &str = "02:42:";

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Disconnect {
    #[serde(rename = "..selector")]
    #[schemars(flatten)]
    selector: Selector,
    /// The network, by the name that `docker network ls` shows. Default: all that the container is on.
    network: Option<String>,
}

#[async_trait]
impl Kind for Disconnect {
    const ABOUT: About = About {
        name: "docker.disconnect",
        summary: "Take containers off their networks, and put them back as they were",
        lands_when: "Docker showed them running and off the network throughout",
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

    async fn plan(&self, _: &Site) -> Result<Plan<Targets>, FaultError> {
        let mut plan = self.selector.plan().await?;
        for (container, line) in plan.target.containers.iter().zip(&mut plan.targets) {
            let chosen: Vec<String> =
                networks(container, self.network.as_deref()).map(|(name, _)| quote(name)).collect();
            if chosen.is_empty() {
                let others: Vec<&str> = networks(container, None).map(|(name, _)| name).collect();
                return Err(FaultError::NoMatch(
                    match self.network.as_deref().filter(|_| !others.is_empty()) {
                        Some(name) => format!(
                            "{line} is not on network {}\nhelp: {}",
                            quote(name),
                            suggest(name, others)
                        ),
                        None => format!("{line} is on no network that it can leave"),
                    },
                ));
            }
            *line += &format!(" on {}", chosen.join(", "));
        }
        Ok(plan)
    }

    async fn start(&self, targets: Targets, cx: &Context) -> Result<Box<dyn Active>, FaultError> {
        let (engine, wanted) = (&targets.engine, self.network.clone());
        for container in targets.highest_address_first() {
            // A run may claim a container only once for one action. The first lease is the last to be released.
            let mut claim = Some(container.claim());
            for (network, connection) in networks(container, wanted.as_deref()) {
                let action = Reconnect {
                    subject: Subject::new(engine, container),
                    network: network.to_owned(),
                    connection: connection.clone(),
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
                let (path, body) = (
                    format!("/networks/{}/disconnect", action.network_id()),
                    json!({ "Container": container.id() }),
                );
                Change { verb: "disconnect", path, body, grace: Duration::ZERO }
                    .make(engine, container, undo, cx)
                    .await?;
            }
        }
        let lapse = move |before: &Seen, now: &Seen| {
            let is_back =
                networks(before, wanted.as_deref()).any(|(name, _)| connection(now, name).is_some());
            ended(before, now).or(is_back.then_some("was connected by someone else"))
        };
        targets.watch("disconnected", lapse).await
    }
}

/// Those that it can leave, each with the container's connection to it.
fn networks<'a>(container: &'a Seen, wanted: Option<&'a str>) -> impl Iterator<Item = (&'a str, &'a Value)> {
    let names = container.0["NetworkSettings"]["Networks"].as_object().into_iter().flat_map(|all| all.keys());
    names
        .map(String::as_str)
        .filter(move |name| !["host", "none"].contains(name) && wanted.is_none_or(|wanted| wanted == *name))
        .filter_map(|name| Some((name, connection(container, name)?)))
}

/// A connect that failed can leave an entry without an endpoint. In a stopped container, none has one.
fn connection<'a>(container: &'a Seen, network: &str) -> Option<&'a Value> {
    let entry = container.0["NetworkSettings"]["Networks"].get(network)?;
    (!container.is_running() || entry["EndpointID"] != "").then_some(entry)
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Reconnect {
    subject: Subject,
    network: String,
    /// As `docker inspect` showed it.
    connection: Value,
}

impl Reconnect {
    fn network_id(&self) -> &str {
        self.connection["NetworkID"].as_str().unwrap_or_default()
    }

    /// For `docker network connect`, each with a space after it.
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
        if let Some(mac) = self.connection["MacAddress"].as_str().filter(|mac| !mac.starts_with(DERIVED_MAC))
        {
            settings["MacAddress"] = mac.into();
        }
        settings
    }

    /// The settings, asking also for the addresses that Docker had chosen.
    fn pinned_settings(&self) -> Value {
        let mut fixed = self.connection["IPAMConfig"].as_object().cloned().unwrap_or_default();
        fixed.extend(ADDRESSES.map(|(shown, asked)| (asked.to_owned(), self.connection[shown].clone())));
        let mut settings = self.settings();
        settings["IPAMConfig"] = fixed.into();
        settings
    }

    /// A network that was removed meanwhile may have been made again under its name.
    async fn route(&self, engine: &Engine) -> Result<String, String> {
        for key in [self.network_id(), &self.network].into_iter().filter(|key| is_name(key)) {
            let answer = engine.get(&format!("/networks/{key}")).await?;
            if answer.status != 404 && answer.accepted()?["Name"] == self.network {
                return Ok(format!("/networks/{key}"));
            }
        }
        Err(format!(
            "network {} has been removed; create it again, or remove the container",
            quote(&self.network)
        ))
    }
}

#[async_trait]
impl Restore for Reconnect {
    fn subject(&self) -> &Subject {
        &self.subject
    }

    async fn restore(&self, engine: &Engine, now: &Seen) -> Result<bool, String> {
        if connection(now, &self.network).is_some() {
            return Ok(false);
        }
        let route = &self.route(engine).await?;
        let ask = |verb: &'static str, settings: Value| async move {
            let body = json!({ "Container": now.id(), "EndpointConfig": settings });
            engine.post(&format!("{route}/{verb}"), &body, CHANGE_LIMIT).await?.accepted()
        };
        // Asking for an address makes it static for good, so first see whether Docker picks the same one.
        ask("connect", self.settings()).await?;
        let Some(after) = look(engine, now).await? else { return Ok(true) };
        let made = connection(&after, &self.network).ok_or("Docker still shows it disconnected")?;
        if after.is_running() && ADDRESSES.iter().any(|(shown, _)| made[shown] != self.connection[shown]) {
            ask("disconnect", Value::Null).await?;
            // Docker declines if the address has been taken, or if it chose the network's subnet itself.
            if ask("connect", self.pinned_settings()).await.is_err() {
                ask("connect", self.settings()).await?;
            }
        }
        Ok(true)
    }
}

#[async_trait]
impl UndoAction for Reconnect {
    const NAME: &'static str = "docker.reconnect/1";

    async fn carry_out(&self, injection: Injection) -> Result<(), String> {
        self.undo(injection).await
    }
}
