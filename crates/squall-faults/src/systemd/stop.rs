//! `systemd.stop`: a service that is shut down, and started again afterwards.

use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::diagnostic::Problem;
use squall_core::fault::{About, Declaration, Impact, Reversal, Surface};
use squall_core::policy::Need;
use squall_core::words::quote;

use crate::linux_kind::LinuxKind;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Stop {
    /// The unit to stop, such as `redis` or `redis.service`. The units that would start it again, and those that require it, stop with it.
    unit: String,
}

impl LinuxKind for Stop {
    const ABOUT: About = About {
        name: "systemd.stop",
        summary: "Stop a systemd unit, and start it again afterwards",
        lands_when: "systemd showed it stopped throughout",
        impact: Impact::CutsOff,
        acts_on: Surface::Machine,
        only_disrupts: true,
        reversal: Reversal::Leased,
        in_container: false,
        example: &[("unit", "redis.service")],
    };

    fn check(&self) -> Vec<Problem> {
        // `systemctl` would take anything else for a pattern or a path.
        let is_name = (1..=255).contains(&self.unit.len())
            && self.unit.chars().all(|letter| letter.is_ascii_alphanumeric() || r":-_.@\".contains(letter));
        let message = format!("{} is not the name of a unit", quote(&self.unit));
        Vec::from_iter(
            (!is_name).then(|| Problem::new("unit", message, "write one name, such as `redis.service`")),
        )
    }

    fn declare(&self) -> Declaration {
        let summary = format!("stop the unit {}", quote(&self.unit));
        Declaration {
            needs: vec![Need::Consent(summary.clone())],
            summary,
            intensity: 1.0,
            ..Declaration::default()
        }
    }
}

#[cfg(target_os = "linux")]
mod mechanism {
    use std::time::{Duration, Instant};

    use async_trait::async_trait;
    use serde::Serialize;
    use squall_core::fault::{Active, Context, Effect, Injection, Plan, Requirement, Site, Undo, UndoAction};
    use squall_core::words::shell_word;
    use squall_core::{Error, failed};
    use squall_os::{Group, ProcessId};

    use super::*;
    use crate::commands::end_orphan;
    use crate::io_error::{cannot, io_failure};
    use crate::linux::requirements::SYSTEMD;
    use crate::linux::systemd::outage::Outage;
    use crate::linux::systemd::{Systemctl, Unit};
    use crate::linux_kind::Mechanism;

    /// The time between two looks at the unit, each of which starts a process.
    const LOOK_INTERVAL: Duration = Duration::from_millis(500);

    #[async_trait]
    impl Mechanism for Stop {
        const REQUIRES: &'static [Requirement] = &[SYSTEMD];
        type Target = (Systemctl, Outage);
        type Undo = Start;

        async fn plan(&self, site: &Site) -> Result<Plan<Self::Target>, Error> {
            let systemctl = Systemctl::find()?;
            let unit = systemctl.show(&self.unit).await?;
            let name = quote(unit.name());
            if !unit.is_up() {
                return Err(match unit.get("LoadState") {
                    "not-found" => Error::no_match(format!("there is no unit {name}"))
                        .with_help("`systemctl list-units` shows those that run"),
                    _ => Error::occupied(claim(&unit), format!("the unit {name} is not running"))
                        .with_help("start it first"),
                });
            }
            let outage = Outage::of(unit, &systemctl, site.resources.link_port).await?;
            let others = outage.units[1..].iter().chain(&outage.indirect);
            let others = others.map(|other| format!("unit {}, which stops with it", quote(other.name())));
            Ok(Plan {
                targets: [format!("unit {name}")].into_iter().chain(others).collect(),
                needs: Vec::new(),
                claims: outage.units.iter().map(claim).collect(),
                target: (systemctl, outage),
            })
        }

        async fn start(
            &self,
            (systemctl, outage): Self::Target,
            cx: &Context,
        ) -> Result<Box<dyn Active>, Error> {
            // The unit itself goes last, so that no socket or timer can start it again meanwhile.
            let names: Vec<&str> = outage.units.iter().rev().map(Unit::name).collect();
            let stop = systemctl.hold(&["stop"], &names)?;
            let mut start = Start {
                systemctl: systemctl.clone(),
                init: ProcessId::of(1).ok().flatten(),
                stop: stop.group.clone(),
                members: outage.in_start_order().into_iter().map(|unit| Member::of(unit, &outage)).collect(),
            };
            let claims: Vec<String> = outage.units.iter().map(claim).collect();
            let name = outage.units[0].name();
            let stopping = cx.leases.take(start.record(name, claims.clone())).await?;
            if let Err(error) = Systemctl::finish(stop).await {
                stopping.finish();
                return Err(error);
            }
            // A unit may restart right up to its stop, so only now is it known which start was its last.
            let members: Vec<&str> = start.members.iter().map(|member| member.name.as_str()).collect();
            let after = systemctl.show_all(&members).await?;
            for member in &mut start.members {
                let unit = after.iter().find(|unit| unit.name() == member.name && unit.is_down());
                (member.was_seen_stopped, member.started_at) =
                    (unit.is_some(), unit.and_then(Unit::started_at));
            }
            // Two leases cannot have the same claims, so one without any covers the exchange.
            let exchanging = cx.leases.take(start.record(name, Vec::new())).await?;
            stopping.withdraw();
            cx.leases.take(start.record(name, claims)).await?.finish();
            exchanging.withdraw();

            let started_at = after.iter().find(|unit| unit.name() == name).and_then(Unit::started_at);
            let name = name.to_owned();
            let others = outage.units[1..].iter().map(|unit| quote(unit.name())).collect();
            let mut stopped =
                Stopped { systemctl, name, started_at, others, looked: Instant::now(), loss: None };
            stopped.look().await;
            match stopped.loss {
                Some(loss) => Err(failed!("the unit {} did not stay stopped: {loss}", quote(&stopped.name))),
                None => Ok(Box::new(stopped)),
            }
        }
    }

    fn claim(unit: &Unit) -> String {
        format!("unit:{}", unit.name())
    }

    /// A unit that the undo starts.
    #[derive(Serialize, Deserialize)]
    struct Member {
        name: String,
        /// Whether Squall has seen its own stop take effect. Until then, no start can be put down to someone else.
        #[serde(default)]
        was_seen_stopped: bool,
        /// Its last start, as systemd showed it at that moment.
        started_at: Option<u64>,
        /// Whether it can be started without the units that it requires or wants.
        starts_alone: bool,
    }

    impl Member {
        fn of(unit: &Unit, outage: &Outage) -> Self {
            Self {
                name: unit.name().to_owned(),
                was_seen_stopped: false,
                started_at: None,
                starts_alone: !outage.waits_for_late(unit),
            }
        }
    }

    struct Stopped {
        systemctl: Systemctl,
        name: String,
        /// The unit's last start before Squall stopped it.
        started_at: Option<u64>,
        /// The quoted names of the units that were stopped with it.
        others: Vec<String>,
        looked: Instant,
        loss: Option<String>,
    }

    impl Stopped {
        async fn look(&mut self) {
            if self.loss.is_none() {
                self.loss = match self.systemctl.show(&self.name).await {
                    Ok(now) if now.is_down() && !now.was_started_since(self.started_at) => None,
                    Ok(_) => Some("it was started by someone else".to_owned()),
                    Err(error) => Some(format!("it could not be watched: {error}")),
                };
                self.looked = Instant::now();
            }
        }
    }

    #[async_trait]
    impl Active for Stopped {
        async fn observe(&mut self) -> Option<String> {
            if self.looked.elapsed() >= LOOK_INTERVAL {
                self.look().await;
            }
            self.loss.clone()
        }

        async fn stop(&mut self) {
            self.look().await;
        }

        fn effect(&self) -> Effect {
            let mut detail = format!("saw unit {} stopped", quote(&self.name));
            if !self.others.is_empty() {
                detail += &format!(", and stopped {} with it", self.others.join(", "));
            }
            Effect::measured(true, 1.0, 1.0, "units", detail).unless_lost(self.loss.as_deref())
        }
    }

    #[derive(Serialize, Deserialize)]
    pub(crate) struct Start {
        systemctl: Systemctl,
        /// The systemd that ran the units, if Squall may see it. After a reboot there is nothing to undo.
        init: Option<ProcessId>,
        /// The `systemctl` that stops the units.
        stop: Group,
        /// The units, in the order in which to start them.
        members: Vec<Member>,
    }

    #[async_trait]
    impl UndoAction for Start {
        const NAME: &'static str = "systemd.start/1";

        async fn carry_out(&self, _: Injection) -> Result<(), Error> {
            if !self.init.as_ref().map_or(Ok(true), ProcessId::is_alive).map_err(io_failure)? {
                return Ok(());
            }
            end_orphan(&self.stop).await.map_err(cannot("end `systemctl stop`"))?;
            // One that fails to start must not keep the others down.
            let mut outcome = Ok(());
            for member in &self.members {
                let started = self.start(member).await;
                outcome = outcome.and(
                    started.map_err(|error| error.context(format!("cannot start {}", quote(&member.name)))),
                );
            }
            outcome
        }
    }

    impl Start {
        fn record(&self, unit: &str, claims: Vec<String>) -> Undo {
            let words: Vec<String> = self.members.iter().map(|member| shell_word(&member.name)).collect();
            let by_hand = format!("systemctl start {}", words.join(" "));
            Undo { claims, ..Undo::new(self, format!("unit {} is stopped", quote(unit)), by_hand) }
        }

        async fn start(&self, member: &Member) -> Result<(), Error> {
            let Member { name, was_seen_stopped, started_at, starts_alone } = member;
            let systemctl = &self.systemctl;
            let now = systemctl.show(name).await?;
            let state = now.get("ActiveState");
            // If it has run since, whoever stopped it again was not us. A failure may be that of an earlier undo.
            let is_theirs = *was_seen_stopped && state == "inactive" && now.was_started_since(*started_at);
            if is_theirs || (state == "active" && now.get("Job").is_empty()) {
                return Ok(());
            }
            // This resets its limit of starts, which repeated faults would hit. It fails for a unit that is not loaded.
            let _ = systemctl.run(&["reset-failed"], &[name]).await;
            // An ordinary start would also start the units that it wants, even those that someone else had stopped.
            if *starts_alone
                && systemctl.run(&["start", "--job-mode=ignore-requirements"], &[name]).await.is_ok()
                && systemctl.show(name).await?.get("ActiveState") != "failed"
            {
                return Ok(());
            }
            // It may need those units after all.
            systemctl.run(&["start"], &[name]).await?;
            let after = systemctl.show(name).await?;
            // A job that was running when it was stopped may simply have finished.
            if after.get("ActiveState") == "failed" {
                Err(failed!("it failed as soon as it was started"))
            } else {
                Ok(())
            }
        }
    }
}
