//! `tcp.failover`: an address that comes to lead to another server, such as a replica.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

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
use squall_os::error_text;
use squall_proxy::{Action, ConnectionAction, Direction, RuleStats};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::armed::arm;
use crate::proxy::{ProxyChoice, ProxyLocation};

const CONNECT: Duration = Duration::from_secs(5);

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Failover {
    /// The server that gets the new connections. They are reset when the fault ends.
    to: HostPort,
    #[serde(rename = "..proxy")]
    #[schemars(flatten)]
    proxy: ProxyChoice,
}

impl Failover {
    /// The address at which `to` accepts a connection. A slip in it must not pass for a failover.
    async fn address(&self, cx: &Context) -> Result<SocketAddr, Error> {
        let (host, port) = (self.to.host.as_str(), self.to.port);
        let address = if let ProxyLocation::Here(proxy) = self.proxy.find(cx)?
            && let Some(mirrors) = proxy.mirrors()
        {
            let unreached =
                || io::Error::other(format!("the proxy's {}s get no connection to it", mirrors.noun));
            mirrors.reach(host, port).await.ok_or_else(unreached)
        } else {
            let connecting = timeout(CONNECT, TcpStream::connect((host, port))).await;
            connecting.map_err(io::Error::from).and_then(|connected| connected?.peer_addr())
        };
        address.map_err(|error| {
            Error::failed(format!("cannot reach {}: {}", self.to, error_text(&error)))
                .with_help("start that server; for an outage, use `tcp.refuse` with `tcp.drop`")
        })
    }
}

#[async_trait]
impl Kind for Failover {
    const ABOUT: About = About {
        name: "tcp.failover",
        summary: "Reset the open connections, and send new ones to another server",
        lands_when: "it reset a connection, or sent one to the other server",
        impact: Impact::DropsConnections,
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
            Action::Connection(Direction::Both, ConnectionAction::Failover { to: self.address(cx).await? });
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
