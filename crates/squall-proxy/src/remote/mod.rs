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
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::{Armed, ArmedTcp, Proxy, Rule, RuleError, RuleStats, Shortage, TcpRule, TcpStats};

const LONGEST_LINE: u64 = 8 << 20;
const ANSWER_LIMIT: Duration = Duration::from_secs(5);
const MOST_RULES: usize = 256;

#[derive(Serialize, Deserialize)]
enum Request {
    /// The rule is dropped after `term` even if its caller is frozen.
    Arm {
        rule: Rule,
        term: Option<Duration>,
    },
    ArmTcp {
        rule: TcpRule,
        term: Option<Duration>,
    },
    Retune(Rule),
    RetuneTcp(TcpRule),
    Stats,
    Disarm,
}

/// A rule's counters, and the proxy's latest shortage if it has had one since the rule was armed.
type Answer<S> = Result<(S, Option<Shortage>), String>;

/// Where a proxy in another process takes rules.
#[derive(Clone, Debug)]
pub struct Socket(pub PathBuf);

impl Socket {
    /// The future serves callers until it is dropped, which drops their rules.
    pub fn listen(&self, proxy: Arc<Proxy>) -> io::Result<impl Future<Output = ()> + use<>> {
        let mut listener = local::Listener::bind(&self.0)?;
        Ok(async move {
            let mut callers = JoinSet::new();
            loop {
                let accepted = listener.accept().await;
                while callers.try_join_next().is_some() {}
                match accepted {
                    Ok(stream) if callers.len() < MOST_RULES => {
                        _ = callers.spawn(serve(Line::new(stream), proxy.clone()))
                    }
                    _ => sleep(crate::limits::ACCEPT_PAUSE).await,
                }
            }
        })
    }

    pub async fn arm(&self, rule: Rule, term: Option<Duration>) -> io::Result<RemoteRule> {
        self.open(&Request::Arm { rule, term }).await
    }

    pub async fn arm_tcp(&self, rule: TcpRule, term: Option<Duration>) -> io::Result<RemoteRule<TcpStats>> {
        self.open(&Request::ArmTcp { rule, term }).await
    }

    async fn open<S: Copy + Default + DeserializeOwned>(
        &self,
        request: &Request,
    ) -> io::Result<RemoteRule<S>> {
        let mut remote = RemoteRule {
            line: Line::new(local::connect(&self.0).await?),
            stats: S::default(),
            shortage: None,
        };
        remote.ask(request).await?;
        Ok(remote)
    }
}

async fn serve(mut line: Line, proxy: Arc<Proxy>) -> io::Result<()> {
    let request = timeout(ANSWER_LIMIT, line.receive()).await??;
    let before = proxy.shortage();
    let shortage = || proxy.shortage().filter(|latest| Some(*latest) != before);
    match request {
        Request::Arm { rule, term } => {
            keep(line, proxy.arm(rule), term, |armed| (armed.stats(), shortage()), obey).await
        }
        Request::ArmTcp { rule, term } => {
            keep(line, proxy.arm_tcp(rule), term, |armed| (armed.stats(), shortage()), obey_tcp).await
        }
        _ => Ok(()),
    }
}

fn obey(armed: &Armed, request: Request) -> Result<(), RuleError> {
    match request {
        Request::Retune(rule) => armed.retune(rule)?,
        Request::Disarm => armed.disarm(),
        _ => {}
    }
    Ok(())
}

fn obey_tcp(armed: &ArmedTcp, request: Request) -> Result<(), RuleError> {
    match request {
        Request::RetuneTcp(rule) => armed.retune(rule)?,
        Request::Disarm => armed.wind_down(),
        _ => {}
    }
    Ok(())
}

/// Answers for a rule until its caller leaves or its term is over.
async fn keep<A, S: Serialize>(
    mut line: Line,
    armed: Result<A, RuleError>,
    term: Option<Duration>,
    stats: impl Fn(&A) -> (S, Option<Shortage>),
    obey: fn(&A, Request) -> Result<(), RuleError>,
) -> io::Result<()> {
    let armed = match armed {
        Ok(armed) => armed,
        Err(error) => return line.send(&Answer::<S>::Err(error.to_string())).await,
    };
    let answering = async {
        let mut done = Ok(());
        loop {
            line.send(&done.map(|()| stats(&armed))).await?;
            done = obey(&armed, line.receive().await?).map_err(|error| error.to_string());
        }
    };
    timeout(term.unwrap_or(Duration::MAX), answering).await?
}

/// A rule on another process's proxy. Dropping it has the effect of dropping an `Armed`.
pub struct RemoteRule<S = RuleStats> {
    line: Line,
    stats: S,
    shortage: Option<Shortage>,
}

impl RemoteRule {
    /// See [`Armed::retune`].
    pub async fn retune(&mut self, rule: Rule) -> io::Result<()> {
        self.ask(&Request::Retune(rule)).await
    }
}

impl RemoteRule<TcpStats> {
    /// See [`ArmedTcp::retune`].
    pub async fn retune(&mut self, rule: TcpRule) -> io::Result<()> {
        self.ask(&Request::RetuneTcp(rule)).await
    }
}

impl<S: Copy + DeserializeOwned> RemoteRule<S> {
    /// As of the last answer.
    pub fn stats(&self) -> S {
        self.stats
    }

    /// What the proxy has run out of since the rule was armed, as of the last answer.
    pub fn shortage(&self) -> Option<Shortage> {
        self.shortage
    }

    pub async fn refresh(&mut self) -> io::Result<()> {
        self.ask(&Request::Stats).await
    }

    pub async fn disarm(&mut self) -> io::Result<()> {
        self.ask(&Request::Disarm).await
    }

    async fn ask(&mut self, request: &Request) -> io::Result<()> {
        let exchange = async {
            self.line.send(request).await?;
            self.line.receive::<Answer<S>>().await
        };
        (self.stats, self.shortage) = timeout(ANSWER_LIMIT, exchange).await??.map_err(io::Error::other)?;
        Ok(())
    }
}

trait Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin + 'static {}

impl<S: AsyncRead + AsyncWrite + Send + Sync + Unpin + 'static> Stream for S {}

struct Line(BufReader<Box<dyn Stream>>);

impl Line {
    fn new(stream: impl Stream) -> Self {
        Self(BufReader::new(Box::new(stream)))
    }

    async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.0.write_all((serde_json::to_string(message)? + "\n").as_bytes()).await
    }

    async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let mut line = String::new();
        match (&mut self.0).take(LONGEST_LINE).read_line(&mut line).await? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(serde_json::from_str(&line)?),
        }
    }
}
