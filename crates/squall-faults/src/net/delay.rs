//! `net.delay`: a long way to a peer.

use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::diagnostic::Problem;
use squall_core::fault::{About, Declaration, Impact, Reversal, Surface};
use squall_core::units::{Dur, Percent};

use crate::linux_kind::LinuxKind;
use crate::params::packets::{Direction, Packets};
use crate::params::shape::{Shape, Wait};
use crate::params::share::describe_correlation;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Delay {
    /// How long each packet is held, such as `100ms`.
    delay: Dur,
    /// Each packet waits for a further random time between zero and this, so packets may overtake each other. Default: 0s.
    jitter: Option<Dur>,
    /// The share of each packet's jitter that is taken over from the packet before it, so that delays change gradually. Default: 0.
    correlation: Option<Percent>,
    #[serde(rename = "..packets")]
    #[schemars(flatten)]
    packets: Packets,
}

impl Delay {
    fn wait(&self) -> Wait {
        let correlation = self.correlation.map_or(0.0, |share| share.0);
        Wait { delay: self.delay.0, jitter: self.jitter.unwrap_or_default().0, correlation }
    }

    fn shape(&self) -> Shape {
        Shape::Delay(self.wait())
    }
}

impl LinuxKind for Delay {
    const ABOUT: About = About {
        name: "net.delay",
        summary: "Delay packets",
        lands_when: "the kernel counted a packet that it held",
        impact: Impact::Slows,
        acts_on: Surface::Machine,
        only_disrupts: true,
        reversal: Reversal::Leased,
        in_container: true,
        example: &[("delay", "100ms"), ("ports", "5432")],
    };

    fn check(&self) -> Vec<Problem> {
        [self.packets.check(), self.shape().check()].concat()
    }

    fn declare(&self) -> Declaration {
        let packets = self.packets.describe(Direction::Out);
        let jitter = self.jitter.map(|jitter| format!(" plus up to {jitter}")).unwrap_or_default();
        self.packets.declaration(
            format!(
                "delay {packets} by {}{jitter}{}",
                self.delay,
                describe_correlation(self.wait().correlation)
            ),
            self.delay.0.as_secs_f64() * 1e3,
        )
    }
}

#[cfg(target_os = "linux")]
mod mechanism {
    use async_trait::async_trait;
    use squall_core::Error;
    use squall_core::fault::{Active, Context, Plan, Requirement, Site};

    use super::*;
    use crate::linux::net::delaying;
    use crate::linux::net::shaping::{self, RemoveDevices};
    use crate::linux::net::target::PacketTarget;
    use crate::linux::requirements;
    use crate::linux_kind::Mechanism;

    #[async_trait]
    impl Mechanism for Delay {
        const REQUIRES: &'static [Requirement] = &[requirements::FIREWALL, requirements::DELAY];
        type Target = PacketTarget;
        type Undo = RemoveDevices;

        async fn plan(&self, site: &Site) -> Result<Plan<PacketTarget>, Error> {
            self.packets.plan(Direction::Out, site).await
        }

        async fn start(&self, target: PacketTarget, cx: &Context) -> Result<Box<dyn Active>, Error> {
            match shaping::start(target, self.shape(), cx).await? {
                Ok(active) => Ok(active),
                Err(shaping::Missing { target, error }) => {
                    tracing::debug!(
                        why = error.message,
                        "delaying packets in a packet queue instead of netem"
                    );
                    delaying::start(target, self.wait(), cx.seed)
                }
            }
        }
    }
}
