//! `port.occupy`: something else has the port that a server wants.

use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::address::HostPort;
use squall_core::diagnostic::{Invalid, Problem};
use squall_core::fault::{About, Declaration, Impact, PodAgent, Reversal, Surface};
use squall_core::policy::Need;
use squall_core::words::quote;

use crate::linux_kind::LinuxKind;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct PortOccupy {
    /// The TCP port to hold, from 1 to 65535.
    port: u16,
    /// The IP address on which to hold the port. Default: 127.0.0.1 and ::1, which also keeps out a server that listens on all addresses.
    address: Option<Address>,
    /// First kill the processes that listen on the port, with SIGKILL. It needs the grants of `process.kill`, and nothing starts them again.
    #[serde(default)]
    force: bool,
}

#[derive(Clone, Copy)]
struct Address(IpAddr);

squall_core::parsed_from_text!(Address, { "type": "string", "x-value": "IP address" });

impl FromStr for Address {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        text.trim().trim_matches(['[', ']']).parse().map(Self).map_err(|_| {
            let help = "write one without a port, as in `127.0.0.1` or `::1`, or leave it out for loopback";
            Invalid::new(format!("{} is not an IP address", quote(text)), help)
        })
    }
}

fn describe(port: u16, address: Option<IpAddr>) -> String {
    format!("TCP port {port} on {}", address.map_or("loopback".to_owned(), |address| address.to_string()))
}

impl PortOccupy {
    /// The grants needed to hold the address on this machine's own network.
    fn needs(&self) -> Vec<Need> {
        let address = self.address.map(|address| SocketAddr::new(address.0, self.port).to_string());
        let address = address.and_then(|address| HostPort::parse(&address.as_str().into()).ok());
        address.as_ref().map(Need::for_address).unwrap_or_default()
    }
}

impl LinuxKind for PortOccupy {
    const ABOUT: About = About {
        name: "port.occupy",
        summary: "Hold a TCP port, so that a server cannot listen on it",
        lands_when: "the port was held",
        impact: Impact::Varies,
        acts_on: Surface::Machine,
        only_disrupts: false,
        reversal: Reversal::Leased,
        in_container: true,
        example: &[("port", "18081")],
    };
    const POD_AGENT: PodAgent = PodAgent::Privileged;

    fn check(&self) -> Vec<Problem> {
        let problem = || Problem::new("port", "there is no port 0", "write a port from 1 to 65535");
        (self.port == 0).then(problem).into_iter().collect()
    }

    fn declare(&self) -> Declaration {
        let verb = if self.force { "free and occupy" } else { "occupy" };
        let kill = self.force.then_some(Need::SomeProcess(None));
        let consent =
            || Need::Consent(format!("kill what listens on port {}, which cannot be undone", self.port));
        Declaration {
            needs: self.force.then(consent).into_iter().collect(),
            summary: format!("{verb} {}", describe(self.port, self.address.map(|address| address.0))),
            intensity: 100.0,
            needs_on_host: self.needs().into_iter().chain(kill).collect(),
            ..Declaration::default()
        }
    }
}

#[cfg(target_os = "linux")]
mod mechanism {
    use std::convert::Infallible;
    use std::io::{self, ErrorKind};
    use std::net::{Ipv4Addr, Ipv6Addr, TcpListener};
    use std::thread::sleep;
    use std::time::Duration;

    use async_trait::async_trait;
    use rustix::net::sockopt::{set_socket_linger, socket_acceptconn};
    use serde::Serialize;
    use socket2::{Domain, Socket, Type};
    use squall_core::fault::{Active, Context, Effect, Plan, Site};
    use squall_core::words::count;
    use squall_core::{Error, failed};

    use super::*;
    use crate::io_error::cannot;
    use crate::linux::container::Container;
    use crate::linux::net::namespace::NetNamespace;
    use crate::linux::worker::{self, EndWorker, Job, JobEntry, REPORT_INTERVAL, Reporter, job_entry};
    use crate::linux_kind::Mechanism;
    use crate::port::holders::Holders;

    /// The most connections that are reset between two reports, so that a flood cannot keep the worker from reporting.
    const MOST_RESETS_AT_ONCE: usize = 4096;

    #[async_trait]
    impl Mechanism for PortOccupy {
        const JOB: Option<JobEntry> = Some(job_entry::<Occupy>());
        type Target = (Occupy, Option<Holders>);
        type Undo = EndWorker;

        async fn plan(&self, site: &Site) -> Result<Plan<Self::Target>, Error> {
            let container = Container::unpaused(site).await?;
            let network = container.as_ref().map(Container::network).transpose()?;
            let job = Occupy { container: container.clone(), network: network.flatten(), ..self.job() };
            let (description, needs) = match network {
                Some(None) => {
                    (format!("{} of this machine, whose network it shares", job.name()), self.needs())
                }
                _ => (job.name(), container.iter().filter_map(Container::network_need).collect()),
            };
            let claims = job.claim().into_iter().collect();
            let plan = Plan { claims, needs, ..Plan::new((job, None), description) };
            let mut plan = Container::around(container.as_ref(), plan);
            if self.force
                && let Some(kill) =
                    Holders::plan(self.port, &plan.target.0.addresses(), container.as_ref(), site).await?
            {
                plan.needs.extend(kill.needs);
                plan.claims.extend(kill.claims);
                plan.target.1 = Some(kill.target);
                plan = plan.losing(kill.targets);
            }
            Ok(plan)
        }

        async fn start(
            &self,
            (mut job, holders): Self::Target,
            cx: &Context,
        ) -> Result<Box<dyn Active>, Error> {
            if let Some(holders) = holders {
                job.try_address()?;
                job.killed = holders.kill(cx).await?;
            }
            let losses: String =
                job.lasting().map(|loss| format!("; {loss}, which cannot be undone")).collect();
            worker::start(job, cx).await.map_err(|error| Error { message: error.message + &losses, ..error })
        }
    }

    #[derive(Serialize, Deserialize)]
    pub(crate) struct Occupy {
        port: u16,
        address: Option<IpAddr>,
        container: Option<Container>,
        /// The container's network namespace, unless that is this machine's.
        network: Option<u64>,
        /// The processes that were killed to free the port, each in words.
        killed: Vec<String>,
    }

    #[derive(Clone, Serialize, Deserialize)]
    pub(crate) struct Reading {
        held: Vec<SocketAddr>,
        resets: u64,
    }

    impl PortOccupy {
        fn job(&self) -> Occupy {
            Occupy {
                port: self.port,
                address: self.address.map(|address| address.0),
                container: None,
                network: None,
                killed: Vec::new(),
            }
        }
    }

    impl Occupy {
        fn name(&self) -> String {
            describe(self.port, self.address)
        }

        fn addresses(&self) -> Vec<IpAddr> {
            self.address
                .map_or(vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()], |only| vec![only])
        }

        fn lasting(&self) -> impl Iterator<Item = String> {
            self.killed.iter().map(|process| format!("{process} was killed"))
        }

        /// Fails if the port could not be held even once it is free. The kernel looks for another holder last.
        fn try_address(&self) -> Result<(), Error> {
            let address = SocketAddr::new(self.addresses()[0], self.port);
            let bind =
                || Socket::new(Domain::for_address(address), Type::STREAM, None)?.bind(&address.into());
            match NetNamespace::around(self.container.clone())?.enter(bind) {
                Err(error) if error.kind() != ErrorKind::AddrInUse => Err(self.explain(address.ip(), error)),
                _ => Ok(()),
            }
        }

        fn listen(&self) -> Result<Vec<TcpListener>, Error> {
            let first = self.address.unwrap_or(Ipv4Addr::LOCALHOST.into());
            let mut listeners = vec![self.bind(first).map_err(|error| self.explain(first, error))?];
            if self.address.is_none() {
                let second = Ipv6Addr::LOCALHOST.into();
                match self.bind(second) {
                    Ok(listener) => listeners.push(listener),
                    // Without IPv6 no server can listen there either.
                    Err(error)
                        if matches!(error.raw_os_error(), Some(libc::EADDRNOTAVAIL | libc::EAFNOSUPPORT)) => {
                    }
                    Err(error) => return Err(self.explain(second, error)),
                }
            }
            Ok(listeners)
        }

        fn bind(&self, address: IpAddr) -> io::Result<TcpListener> {
            let listener = TcpListener::bind((address, self.port))?;
            listener.set_nonblocking(true)?;
            // Connections inherit this and end with a reset. One in TIME_WAIT would outlast the fault.
            set_socket_linger(&listener, Some(Duration::ZERO))?;
            Ok(listener)
        }

        fn explain(&self, address: IpAddr, error: io::Error) -> Error {
            let port = self.port;
            let socket = SocketAddr::new(address, self.port);
            match error.kind() {
                ErrorKind::AddrInUse => failed!(
                    "{socket} is already in use; stop what holds it (`ss -tanp 'sport = {port}'` shows it), or choose another port"
                ),
                ErrorKind::AddrNotAvailable => {
                    let place =
                        self.container.as_ref().map_or("this machine".to_owned(), Container::describe);
                    failed!("{address} is not an address of {place}; correct `address`")
                }
                ErrorKind::PermissionDenied => {
                    failed!("this user may not listen on {socket}; a low port needs root")
                        .because(squall_core::Cause::NeedsRoot)
                }
                _ => cannot(format!("listen on {socket}"))(error),
            }
        }
    }

    impl Job for Occupy {
        const NAME: &'static str = PortOccupy::ABOUT.name;
        const JOINS_NETWORK: bool = true;
        type Reading = Reading;

        fn work(self, reporter: &Reporter<Reading>) -> Result<Infallible, Error> {
            let listeners = self.listen()?;
            let mut resets = 0;
            loop {
                let mut held = Vec::new();
                for listener in &listeners {
                    resets +=
                        listener.incoming().take(MOST_RESETS_AT_ONCE).map_while(Result::ok).count() as u64;
                    if !socket_acceptconn(listener).unwrap_or(false) {
                        return Err(failed!("something closed its socket on {}", self.name()));
                    }
                    held.push(listener.local_addr().map_err(cannot("read the socket's address"))?);
                }
                reporter.report(&Reading { held, resets }, true);
                sleep(REPORT_INTERVAL);
            }
        }

        fn effect(&self, reading: &Reading, _: Duration) -> Effect {
            let held: Vec<_> = reading.held.iter().map(SocketAddr::to_string).collect();
            let detail =
                format!("held {}, and reset {}", held.join(" and "), count(reading.resets, "connection"));
            Effect {
                lasting: self.lasting().collect(),
                ..Effect::measured(!held.is_empty(), 1.0, f64::from(!held.is_empty()), "port", detail)
            }
        }

        fn container(&self) -> Option<&Container> {
            self.container.as_ref()
        }

        fn change(&self) -> String {
            format!("holds {}", self.name())
        }

        /// The claim on the port. It names the network but not the address, since different addresses can overlap.
        fn claim(&self) -> Option<String> {
            let network = self.network.map(|network| format!(" in network namespace {network}"));
            Some(format!("TCP port {}{}", self.port, network.unwrap_or_default()))
        }
    }
}
