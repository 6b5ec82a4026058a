//! Turns peers into addresses, and follows those of Compose services and of a cluster's peers as they change.

use std::time::{Duration, Instant};

use squall_core::fault::{Addresses, ComposeService, MOST_PEER_ADDRESSES, PeerAddresses, Site};
use squall_core::words::quote;
use squall_core::{Cause, Error, ErrorKind, failed};

use crate::docker::directory::{Directory, addresses_of};
use crate::docker_api::Engine;
use crate::linux::container::Container;
use crate::params::address::Network;
use crate::params::peer::Peer;

const ASK_DOCKER_EVERY: Duration = Duration::from_millis(500);
/// How long Docker may fail to answer before the fault is taken to have missed a new replica.
const PATIENCE: Duration = Duration::from_secs(10);
const NOT_A_HOST: &str = "a peer is an address, a block, a container or a Compose service, never a host name";

/// What a list of peers stood for when the fault was planned.
#[derive(Default)]
pub(super) struct Peers {
    /// The addresses and blocks that stay as they are.
    pub(super) fixed: Vec<Network>,
    /// The containers behind `fixed` that can be watched from here.
    pub(super) containers: Vec<Container>,
    /// The addresses that may change, with where to learn of that. `None` if there is no such peer.
    pub(super) followed: Option<(Addresses, Source)>,
}

/// Where the present addresses of the peers that may change come from.
pub(super) enum Source {
    Runner(PeerAddresses),
    Docker(Box<Services>),
}

pub(super) struct Services {
    engine: Engine,
    services: Vec<ComposeService>,
    asked: Instant,
    failing_since: Option<Instant>,
}

fn no_such_peer(message: String) -> Error {
    Error::no_match(message).because(Cause::NoSuchPeer)
}

impl Peers {
    /// Looks the peers up as `target`, the container that the fault acts in, knows them. Each must match something.
    pub(super) async fn find(peers: &[Peer], target: Option<&Container>, site: &Site) -> Result<Self, Error> {
        let mut found = Self::default();
        for peer in peers {
            match peer {
                Peer::Network(network) => found.fixed.push(*network),
                Peer::Cluster(_) => {
                    let told = &site.resources.peer_addresses;
                    found.followed = Some((told.get(), Source::Runner(told.clone())));
                }
                Peer::Named(_) | Peer::Compose(_) => {}
            }
        }
        if peers.iter().any(|peer| matches!(peer, Peer::Named(_) | Peer::Compose(_))) {
            found.ask_docker(peers, target).await?;
        }
        Ok(found)
    }

    async fn ask_docker(&mut self, peers: &[Peer], target: Option<&Container>) -> Result<(), Error> {
        let engine =
            Engine::connect().await.map_err(|why| failed!("{}", why.one_line()).with_help(NOT_A_HOST))?;
        let directory = Directory::read(&engine).await?;
        let project = target.and_then(|target| directory.project_of(&target.id)).map(str::to_owned);
        let mut services = Vec::new();
        for peer in peers {
            match peer {
                Peer::Named(name) => {
                    let sibling = ComposeService { project: project.clone(), name: name.clone() };
                    match project.is_some() && directory.knows(&sibling) {
                        true => services.push(sibling),
                        false => self.add_container(&engine, name, project.as_deref()).await?,
                    }
                }
                Peer::Compose(service) => {
                    let project = service.project.clone().or(project.clone());
                    services.push(directory.with_project(&ComposeService { project, ..service.clone() })?);
                }
                Peer::Network(_) | Peer::Cluster(_) => {}
            }
        }
        if let Some(service) = services.iter().find(|service| directory.addresses(service).is_empty()) {
            let error =
                no_such_peer(format!("{service} has no running container with an address of its own"));
            return Err(error.with_help("`docker compose ps` lists the services that run"));
        }
        if !services.is_empty() {
            let services = Services { engine, services, asked: Instant::now(), failing_since: None };
            self.followed = Some((services.addresses(&directory)?, Source::Docker(Box::new(services))));
        }
        Ok(())
    }

    async fn add_container(
        &mut self,
        engine: &Engine,
        name: &str,
        project: Option<&str>,
    ) -> Result<(), Error> {
        let container = engine.inspect(name).await.map_err(|error| match (&error.kind, project) {
            (ErrorKind::NoMatch, Some(project)) => no_such_peer(format!(
                "{}, and no such service in the project {}",
                error.message,
                quote(project)
            ))
            .with_help(NOT_A_HOST),
            (ErrorKind::NoMatch, None) => no_such_peer(error.message).with_help(NOT_A_HOST),
            _ => error,
        })?;
        if addresses_of(&container).next().is_none() {
            return Err(no_such_peer(format!("container {} has no address of its own", quote(name))));
        }
        self.fixed.extend(addresses_of(&container).map(Network::from));
        self.containers.extend(Container::from_inspection(&container));
        Ok(())
    }

    /// Every address and block that the peers have now.
    pub(super) fn networks(&self) -> Vec<Network> {
        let followed =
            self.followed.iter().flat_map(|(addresses, _)| addresses).map(|address| (*address).into());
        self.fixed.iter().copied().chain(followed).collect()
    }
}

impl Services {
    fn addresses(&self, directory: &Directory) -> Result<Addresses, Error> {
        let addresses: Addresses =
            self.services.iter().flat_map(|service| directory.addresses(service)).collect();
        match addresses.len() {
            ..=MOST_PEER_ADDRESSES => Ok(addresses),
            found => Err(failed!("the peers have {found} addresses, and the most is {MOST_PEER_ADDRESSES}")),
        }
    }
}

impl Source {
    /// The present addresses, or `None` if there is no news. An error means that they can no longer be followed.
    pub(super) async fn poll(&mut self) -> Result<Option<Addresses>, Error> {
        let docker = match self {
            Self::Runner(told) => return Ok(Some(told.get())),
            Self::Docker(docker) if docker.asked.elapsed() < ASK_DOCKER_EVERY => return Ok(None),
            Self::Docker(docker) => docker,
        };
        let began = Instant::now();
        let answer = Directory::read(&docker.engine).await;
        docker.asked = Instant::now();
        match answer {
            Ok(directory) => {
                docker.failing_since = None;
                docker.addresses(&directory).map(Some)
            }
            Err(error) if docker.failing_since.get_or_insert(began).elapsed() > PATIENCE => Err(error),
            Err(_) => Ok(None),
        }
    }
}
