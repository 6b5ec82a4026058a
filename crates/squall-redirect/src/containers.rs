//! Keeps a redirect in each running container of a place, also after one restarts or is added.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use squall_core::fault::{Plan, Scope};
use squall_core::map::Server;
use squall_core::policy::Grants;
use squall_core::words::quote;
use squall_core::{Error, ErrorKind};
use squall_faults::{Docker, Networked};
use squall_proxy::Link;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::lines::{GRACE, Lines};
use crate::namespace::{Namespace, Redirect};

/// How often to look for new containers: usually, and while one that has exited may come back.
const LOOK_EVERY: [Duration; 2] = [Duration::from_millis(500), Duration::from_millis(100)];

pub(crate) struct Containers {
    docker: Docker,
    scope: Scope,
    planned: Vec<Networked>,
}

struct Follower {
    docker: Docker,
    scope: Scope,
    grants: Grants,
    lines: Arc<Lines>,
    redirects: Vec<(Networked, Redirect)>,
    /// The most containers that have had a redirect at one time.
    most: usize,
}

impl Containers {
    /// Finds the containers, and the servers that they can call. Changes nothing.
    pub(crate) async fn plan(scope: &Scope) -> Result<(Plan<Self>, Vec<Server>), Error> {
        let docker = Docker::connect().await?;
        let names = docker.names_in(scope).await?;
        let mut planned = Vec::new();
        for name in &names {
            planned.push(Networked::find(name).await?);
        }
        let servers = docker.servers_near(&names).await?;
        let plan = Plan {
            targets: names.iter().map(|name| format!("container {}", quote(name))).collect(),
            needs: planned.iter().flat_map(Networked::needs).collect(),
            claims: Vec::new(),
            target: Self { docker, scope: scope.clone(), planned },
        };
        Ok((plan, servers))
    }

    /// Makes the redirects. The task keeps them until `stop` is cancelled.
    pub(crate) async fn start(
        self,
        lines: Arc<Lines>,
        grants: &Grants,
        stop: CancellationToken,
    ) -> Result<JoinHandle<()>, Error> {
        let Self { docker, scope, planned } = self;
        let link = lines.mirrors.link();
        let mut follower =
            Follower { docker, scope, grants: grants.clone(), lines, redirects: Vec::new(), most: 0 };
        for container in planned {
            follower.enter(container, true).await?;
        }
        Ok(tokio::spawn(async move {
            stop.run_until_cancelled(follower.follow(link)).await;
            join_all(follower.redirects.iter().map(|(_, redirect)| redirect.stop_taking())).await;
            follower.lines.shut_down(GRACE).await;
            join_all(follower.redirects.into_iter().map(|(_, redirect)| redirect.end())).await;
        }))
    }
}

impl Follower {
    async fn enter(&mut self, container: Networked, checks_names: bool) -> Result<(), Error> {
        if self.redirects.iter().any(|(other, _)| other.network == container.network) {
            return Ok(());
        }
        let redirect = async {
            self.grants.check(&container.needs().collect::<Vec<_>>())?;
            let [network, root] = container.open()?;
            let namespace =
                Namespace { network: Some(network), root, kubelet: Default::default(), checks_names };
            Redirect::start(namespace, self.lines.clone()).await
        };
        match redirect.await {
            Ok(redirect) => self.redirects.push((container, redirect)),
            Err(_) if container.has_exited() && !checks_names => {}
            Err(error) => return Err(error.context(format!("in container {}", quote(container.name())))),
        }
        self.most = self.most.max(self.redirects.len());
        Ok(())
    }

    async fn follow(&mut self, link: Link) {
        let mut looked = Instant::now();
        loop {
            let round = link.round();
            self.redirects.retain(|(container, _)| !container.has_exited());
            if let Some((container, _)) = self.redirects.iter().find(|(_, redirect)| redirect.has_crashed()) {
                self.lines
                    .mirrors
                    .note_breakage(format!("the redirect in container {} ended", quote(container.name())));
            }
            let is_one_missing = self.redirects.len() < self.most;
            if is_one_missing || looked.elapsed() >= LOOK_EVERY[0] {
                let before = self.redirects.len();
                if let Err(error) = self.look().await {
                    self.lines
                        .mirrors
                        .note_gap(format!("a new container may have no proxy: {}", error.one_line()));
                }
                if self.redirects.len() > before {
                    self.lines.note_lapse(looked);
                }
                looked = Instant::now();
            }
            if let Some((wanted, (_, redirect))) = link.wanted().zip(self.redirects.first()) {
                redirect
                    .reach(wanted.clone())
                    .await
                    .into_iter()
                    .for_each(|address| link.note_reached(&wanted, address));
            }
            link.confirm(round);
            tokio::select! {
                () = link.round_after(round) => {}
                () = sleep_until(looked + LOOK_EVERY[usize::from(is_one_missing)]) => {}
            }
        }
    }

    async fn look(&mut self) -> Result<(), Error> {
        let names = match self.docker.names_in(&self.scope).await {
            Err(error) if error.kind == ErrorKind::NoMatch => return Ok(()),
            names => names?,
        };
        self.lines.note_servers(self.docker.servers_near(&names).await?);
        for name in &names {
            if self.redirects.iter().any(|(container, _)| container.name() == name) {
                continue;
            }
            match Networked::find(name).await {
                Ok(container) => self.enter(container, false).await?,
                // Docker may still show a container whose process has just ended. The next look tells.
                Err(error) if error.kind == ErrorKind::NoMatch || self.has_just_exited(name).await => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Whether a container that could not be entered is gone a moment later, or can be entered by then.
    async fn has_just_exited(&self, name: &str) -> bool {
        for _ in 0..20 {
            tokio::time::sleep(LOOK_EVERY[1]).await;
            if !Networked::find(name).await.is_err_and(|error| error.kind != ErrorKind::NoMatch) {
                return true;
            }
        }
        false
    }
}
