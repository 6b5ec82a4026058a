//! `tcp.connect-timeout`: a dependency whose host gives no answer to new connections.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::Error;
use squall_core::diagnostic::Problem;
use squall_core::fault::{
    About, Active, Context, Declaration, Impact, Kind, MainParameter, Plan, Reversal, Site, Surface,
};
use squall_proxy::ConnectionAction;

use super::{Connections, measure_count};

#[derive(Deserialize, JsonSchema)]
pub(crate) struct ConnectTimeout {
    #[serde(rename = "..connections")]
    #[schemars(flatten)]
    connections: Connections,
}

#[async_trait]
impl Kind for ConnectTimeout {
    const ABOUT: About = About {
        name: "tcp.connect-timeout",
        summary: "Drop the SYN of new connections, on a proxy with no `listen`",
        lands_when: "it left an attempt to connect unanswered",
        impact: Impact::Slows,
        acts_on: Surface::ConnectAttempts,
        only_disrupts: true,
        reversal: Reversal::InProcess,
        in_container: false,
        example: &[("proxy", "dependency")],
    };
    const RAMPS: &'static [&'static str] = &["percent"];
    type Target = ();
    type Undo = ();

    fn check(&self) -> Vec<Problem> {
        self.connections.proxy.check()
    }

    fn declare(&self) -> Declaration {
        let summary = format!("give no answer to {} as they open", self.connections.share());
        self.connections.declare(summary, self.connections.percent())
    }

    fn main_parameter(&self) -> Option<MainParameter> {
        Some(self.connections.main_parameter())
    }

    async fn plan(&self, _: &Site) -> Result<Plan<()>, Error> {
        Ok(self.connections.proxy.plan())
    }

    async fn start(&self, (): (), cx: &Context) -> Result<Box<dyn Active>, Error> {
        let idle = "was left for it to ignore";
        self.connections
            .arm(ConnectionAction::IgnoreAttempt, idle, measure_count("gave no answer to"), cx)
            .await
    }
}
