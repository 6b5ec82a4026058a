//! Intercepts a program where seccomp cannot be used, by pointing the addresses in its environment at listeners.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use squall_core::address::{HostPort, is_loopback};
use squall_core::map::{Blind, Process};
use squall_intercept::rewrite::{Mention, Variables, mentions, replace};
use squall_intercept::{Connection, Router, Sighting};
use squall_os::Shell;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::listed::look_up;
use super::switchboard::Switchboard;

const CHECK: Duration = Duration::from_millis(500);
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// A value such as `redis:7` is the name of an image, so a lower port beyond loopback is not taken for an address.
const LOWEST_REMOTE_PORT: u16 = 1024;

pub(super) struct Rewriting {
    switchboard: Arc<Switchboard>,
    announce: Arc<dyn Fn(&str) + Send + Sync>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The address of the listener that stands for each mention.
    stand_ins: HashMap<(String, String, u16), SocketAddr>,
    accepting: JoinSet<()>,
}

/// Squall's own environment with `added` on top. A variable that is not Unicode is left out.
pub(super) fn variables_of(added: &[(String, OsString)]) -> Variables {
    let inherited = std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
    inherited
        .chain(added.iter().cloned())
        .filter_map(|(name, value)| Some((name, value.into_string().ok()?)))
        .collect()
}

/// Nothing shows which process a connection comes from.
fn anyone() -> Process {
    Process { pid: 0, parent: 0, program: "the command".to_owned() }
}

impl Rewriting {
    pub(super) fn new(switchboard: Arc<Switchboard>, announce: Arc<dyn Fn(&str) + Send + Sync>) -> Self {
        Self { switchboard, announce, state: Mutex::default() }
    }

    /// Adds the rewritten variables to the program's environment. Each change is announced the first time.
    pub(super) async fn apply(&self, shell: &mut Shell, own_address: Option<&HostPort>) -> io::Result<()> {
        let variables = variables_of(&shell.env);
        let State { stand_ins, accepting } = &mut *self.state.lock().await;
        let mut changes = Vec::new();
        for mention in mentions(&variables) {
            let Mention { variable, host, port, is_tls, .. } = &mention;
            if own_address.is_some_and(|own| own.port == *port && (own.host == *host || is_loopback(host))) {
                continue;
            }
            let key = (variable.clone(), host.clone(), *port);
            if !stand_ins.contains_key(&key) && self.is_a_dependency(&mention).await {
                // A certificate is for a host, so under TLS only the port may change.
                let ip =
                    host.parse::<IpAddr>().ok().filter(|_| *is_tls).unwrap_or(Ipv4Addr::LOCALHOST.into());
                let listener = TcpListener::bind((ip, 0)).await?;
                let stand_in = listener.local_addr()?;
                (self.announce)(&format!("in {variable}, {host}:{port} becomes {stand_in}"));
                accepting.spawn(accept(listener, host.clone(), *port, self.switchboard.clone()));
                stand_ins.insert(key.clone(), stand_in);
            }
            if let Some(stand_in) = stand_ins.get(&key) {
                let host = if *is_tls { host.clone() } else { stand_in.ip().to_string() };
                changes.push((mention, host, stand_in.port()));
            }
        }
        shell.env.extend(replace(&variables, &changes).into_iter().map(|(name, value)| (name, value.into())));
        Ok(())
    }

    async fn is_a_dependency(&self, Mention { variable, host, port, is_tls, is_web, .. }: &Mention) -> bool {
        let is_local = is_loopback(host);
        // Another host would fail the check of a certificate, or reach another site of the same server.
        if !is_local && (*is_tls || *is_web) {
            let blind = Blind::NotRewritten { variable: variable.clone(), address: format!("{host}:{port}") };
            self.switchboard.note(anyone(), Sighting::Blind(blind));
            return false;
        }
        if host.parse::<IpAddr>().is_ok_and(|ip| ip.is_unspecified())
            || (!is_local && *port < LOWEST_REMOTE_PORT)
        {
            return false;
        }
        let addresses = look_up(host, *port).await;
        if self.switchboard.lists_any(&addresses) {
            return true;
        }
        // A loopback address at which nothing listens yet is one that the program itself is about to listen on.
        let accepts =
            async { matches!(timeout(CHECK, TcpStream::connect((host.as_str(), *port))).await, Ok(Ok(_))) };
        self.switchboard.discovers() && !addresses.is_empty() && (!is_local || accepts.await)
    }
}

async fn accept(listener: TcpListener, host: String, port: u16, switchboard: Arc<Switchboard>) {
    let mut dialling = JoinSet::new();
    loop {
        match listener.accept().await {
            Ok((client, _)) => drop(dialling.spawn(forward(client, host.clone(), port, switchboard.clone()))),
            Err(_) => sleep(ACCEPT_PAUSE).await,
        }
        while dialling.try_join_next().is_some() {}
    }
}

async fn forward(
    client: TcpStream,
    host: String,
    port: u16,
    switchboard: Arc<Switchboard>,
) -> io::Result<()> {
    switchboard.count_attempt();
    let Ok(upstream) = TcpStream::connect((host.as_str(), port)).await else {
        if let Some(address) = look_up(&host, port).await.first() {
            switchboard.note(anyone(), Sighting::CannotConnect(*address));
        }
        return client.set_zero_linger();
    };
    let destination = upstream.peer_addr()?;
    let (client, upstream) = (client.into_std()?, upstream.into_std()?);
    switchboard.take(Connection {
        caller: anyone(),
        destination,
        client,
        upstream,
        was_screened: false,
        disguise: None,
    });
    Ok(())
}
