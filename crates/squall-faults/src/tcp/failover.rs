//! `tcp.failover`: an address that comes to lead to another server, such as a replica.

use std::net::SocketAddr;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::Error;
use squall_core::address::HostPort;
use squall_core::diagnostic::Problem;
use squall_core::fault::{
    About, Active, Context, Declaration, Effect, Impact, Kind, Layer, Plan, Reversal, Site, Surface,
};
use squall_core::policy::Need;
use squall_core::words::count;
use squall_proxy::{Action, ConnectionAction, Direction, RuleStats};

use crate::armed::arm;
use crate::proxy::ProxyChoice;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Failover {
    /// The server that gets the new connections. They are reset when the fault ends.
    to: HostPort,
    #[serde(rename = "..proxy")]
    #[schemars(flatten)]
    proxy: ProxyChoice,
}

impl Failover {
    /// The address of `to`. Of several, it is the first IPv4 one, at which servers most often listen.
    async fn address(&self) -> Result<SocketAddr, Error> {
        let found = tokio::net::lookup_host((self.to.host.as_str(), self.to.port)).await;
        let first = found.ok().and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
        first.ok_or_else(|| Error::failed(format!("the host of {} could not be resolved", self.to)))
    }
}

#[async_trait]
impl Kind for Failover {
    const ABOUT: About = About {
        name: "tcp.failover",
        summary: "Reset the open connections, and send new ones to another server",
        lands_when: "it reset a connection, or sent one to the other server",
        impact: Impact::Rejects,
        acts_on: Surface::TcpConnections,
        only_disrupts: false,
        reversal: Reversal::InProcess,
        in_container: false,
        example: &[("proxy", "dependency"), ("to", "127.0.0.1:5433")],
    };
    type Target = ();
    type Undo = ();

    fn check(&self) -> Vec<Problem> {
        self.proxy.check()
    }

    fn declare(&self) -> Declaration {
        let summary = format!("reset the open connections, and send new ones to {}", self.to);
        Declaration {
            needs: Need::for_address(&self.to),
            ..self.proxy.declaration(Layer::Connections, summary, 100.0)
        }
    }

    async fn plan(&self, _: &Site) -> Result<Plan<()>, Error> {
        Ok(self.proxy.plan())
    }

    async fn start(&self, (): (), cx: &Context) -> Result<Box<dyn Active>, Error> {
        let action =
            Action::Connection(Direction::Both, ConnectionAction::Failover { to: self.address().await? });
        let to = self.to.to_string();
        let measure = Box::new(move |stats: &RuleStats, _| {
            let reset = count(stats.touched.saturating_sub(stats.acts), "open connection");
            let detail = format!("reset {reset}, and sent {} to {to}", count(stats.acts, "new one"));
            Effect::measured(
                stats.touched > 0,
                stats.drawn as f64,
                stats.touched as f64,
                "connections",
                detail,
            )
        });
        arm(&self.proxy, 100.0, action, measure, cx).await
    }
}
