//! Arms rules on a proxy that another process runs, over a local socket.
//!
//! A rule stands for as long as its connection is open, so it cannot outlive the process that
//! armed it. Each side sends one line of JSON at a time, and the caller speaks first.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod local;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use squall_os::json_lines;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::{Proxy, Rule, RuleStats, Shortage};

const LONGEST_LINE: usize = 8 << 20;
const ANSWER_LIMIT: Duration = Duration::from_secs(5);
const MOST_RULES: usize = 256;

#[derive(Serialize, Deserialize)]
enum Request {
    /// Arms a rule, which is dropped after `term` even if its caller is frozen.
    Arm {
        rule: Rule,
        term: Option<Duration>,
    },
    Retune(Rule),
    Stats,
    WindDown,
}

/// A rule's counters, and the proxy's latest shortage if it has had one since the rule was armed.
type Report = (RuleStats, Option<Shortage>);

#[derive(Serialize, Deserialize)]
enum Response {
    Done(Report),
    /// The rule was refused, for the reason that this text gives.
    Refused(String),
}

/// Where a proxy in another process takes rules.
#[derive(Clone, Debug)]
pub struct ControlSocket(pub PathBuf);

impl ControlSocket {
    /// Starts to listen. The future serves callers until it is dropped, which drops their rules.
    pub fn listen(&self, proxy: Arc<Proxy>) -> io::Result<impl Future<Output = ()> + use<>> {
        let mut listener = local::Listener::bind(&self.0)?;
        Ok(async move {
            let mut callers = JoinSet::new();
            loop {
                let accepted = listener.accept().await;
                while callers.try_join_next().is_some() {}
                match accepted {
                    Ok(stream) if callers.len() < MOST_RULES => {
                        _ = callers.spawn(serve(Channel::new(stream), proxy.clone()))
                    }
                    _ => sleep(crate::limits::ACCEPT_PAUSE).await,
                }
            }
        })
    }

    /// Arms `rule` on the proxy, which keeps it for at most `term`.
    pub async fn arm(&self, rule: Rule, term: Option<Duration>) -> io::Result<RemoteRule> {
        let mut remote =
            RemoteRule { channel: Channel::new(local::connect(&self.0).await?), report: Report::default() };
        match remote.ask(&Request::Arm { rule, term }).await {
            // A proxy hangs up on a request that it cannot read.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Err(io::Error::other(
                "it hung up; if another version of Squall started it, revoke it and prepare it again",
            )),
            armed => armed.map(|()| remote),
        }
    }
}

/// Arms one caller's rule, and answers for it until the caller leaves or its term is over.
async fn serve(mut channel: Channel, proxy: Arc<Proxy>) -> io::Result<()> {
    let Request::Arm { rule, term } = timeout(ANSWER_LIMIT, channel.receive()).await?? else { return Ok(()) };
    let before = proxy.shortage();
    let armed = match proxy.arm(rule) {
        Ok(armed) => armed,
        Err(error) => return channel.send(&Response::Refused(error.to_string())).await,
    };
    let report =
        || Response::Done((armed.stats(), proxy.shortage().filter(|latest| Some(*latest) != before)));
    let answering = async {
        channel.send(&report()).await?;
        loop {
            let refusal = match channel.receive().await? {
                Request::Retune(rule) => armed.retune(rule).err(),
                Request::WindDown => {
                    armed.wind_down();
                    None
                }
                Request::Arm { .. } | Request::Stats => None,
            };
            channel.send(&refusal.map_or_else(report, |error| Response::Refused(error.to_string()))).await?;
        }
    };
    timeout(term.unwrap_or(Duration::MAX), answering).await?
}

/// A rule on another process's proxy. Dropping this disarms it.
pub struct RemoteRule {
    channel: Channel,
    report: Report,
}

impl RemoteRule {
    /// What the rule had done at the time of the last answer.
    pub fn stats(&self) -> RuleStats {
        self.report.0
    }

    /// What the proxy has run out of since the rule was armed, as of the last answer.
    pub fn shortage(&self) -> Option<Shortage> {
        self.report.1
    }

    /// Fetches the latest counters.
    pub async fn refresh(&mut self) -> io::Result<()> {
        self.ask(&Request::Stats).await
    }

    /// See [`crate::Armed::retune`].
    pub async fn retune(&mut self, rule: Rule) -> io::Result<()> {
        self.ask(&Request::Retune(rule)).await
    }

    /// See [`crate::Armed::wind_down`].
    pub async fn wind_down(&mut self) -> io::Result<()> {
        self.ask(&Request::WindDown).await
    }

    async fn ask(&mut self, request: &Request) -> io::Result<()> {
        let exchange = async {
            self.channel.send(request).await?;
            self.channel.receive().await
        };
        match timeout(ANSWER_LIMIT, exchange).await?? {
            Response::Done(report) => self.report = report,
            Response::Refused(reason) => return Err(io::Error::other(reason)),
        }
        Ok(())
    }
}

trait Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin + 'static {}

impl<S: AsyncRead + AsyncWrite + Send + Sync + Unpin + 'static> Stream for S {}

/// One end of a connection to the control socket.
struct Channel(json_lines::Reader<Box<dyn Stream>>);

impl Channel {
    fn new(stream: impl Stream) -> Self {
        Self(json_lines::Reader::new(Box::new(stream), LONGEST_LINE))
    }

    async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        json_lines::send(self.0.get_mut(), message).await
    }

    async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        Ok(self.0.receive().await?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Action, CallAction, RequestMatch};

    #[tokio::test]
    async fn a_proxy_that_cannot_read_the_rule_is_to_be_prepared_again() {
        let socket = ControlSocket(std::env::temp_dir().join(format!("squall-{}.sock", std::process::id())));
        let mut listener = local::Listener::bind(&socket.0).unwrap();
        let hanging_up = async { Channel::new(listener.accept().await.unwrap()).receive::<u8>().await };
        let rule = Rule {
            percent: 100.0,
            seed: 0,
            action: Action::Call(RequestMatch::default(), CallAction::Reset),
        };
        let (_, armed) = tokio::join!(hanging_up, socket.arm(rule, None));
        let _ = std::fs::remove_file(&socket.0);
        assert!(armed.err().unwrap().to_string().ends_with("revoke it and prepare it again"));
    }
}
