//! `dns.override`: names that lead to another address, through the hosts file.

use std::net::IpAddr;

use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::diagnostic::Problem;
use squall_core::document::OneOrMany;
use squall_core::fault::{About, Declaration, Impact, PodAgent, Reversal, Surface};
use squall_core::policy::Need;

use crate::linux_kind::LinuxKind;
use crate::params::names;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Override {
    /// The full host names to override. Their subdomains are not changed.
    domains: OneOrMany<String>,
    /// The IPv4 or IPv6 address that the names resolve to.
    address: IpAddr,
}

fn consent() -> Need {
    Need::Consent("change a whole machine's hosts file".to_owned())
}

impl LinuxKind for Override {
    const ABOUT: About = About {
        name: "dns.override",
        summary: "Make host names lead to another address, through the hosts file",
        lands_when: "its lines were read back, and stayed there",
        impact: Impact::Varies,
        acts_on: Surface::Machine,
        only_disrupts: false,
        reversal: Reversal::Leased,
        in_container: true,
        example: &[("domains", "api.example.com"), ("address", "127.0.0.1")],
    };

    const POD_AGENT: PodAgent = PodAgent::Impossible(
        "its hosts file could not be restored if the container stopped; use the pod's `hostAliases`",
    );

    fn check(&self) -> Vec<Problem> {
        match self.domains.0.as_slice() {
            [] => vec![Problem::new("domains", "`domains` is empty", "name at least one host")],
            domains => names::check("domains", domains),
        }
    }

    fn declare(&self) -> Declaration {
        let names = names::distinct(&self.domains.0);
        Declaration {
            summary: format!("resolve {} to {}", names.join(", "), self.address),
            intensity: names.len() as f64,
            needs_on_host: vec![consent()],
            ..Declaration::default()
        }
    }
}

#[cfg(target_os = "linux")]
mod mechanism {
    use std::convert::Infallible;
    use std::fs::{self, File};
    use std::io;
    use std::os::unix::fs::MetadataExt;
    use std::time::Duration;

    use async_trait::async_trait;
    use rustix::fs::{FlockOperation, flock};
    use rustix::io::Errno;
    use serde::Serialize;
    use squall_core::fault::{Active, Context, Effect, Injection, Plan, Requirement, Site, Undo, UndoAction};
    use squall_core::words::{count, quote};
    use squall_core::{Error, failed};
    use squall_os::{error_text, wait_until};

    use super::*;
    use crate::io_error::io_failure;
    use crate::linux::container::Container;
    use crate::linux::net::dns::files::{self, ResolverFile};
    use crate::linux::net::dns::marks::{self, Mark};
    use crate::linux::requirements;
    use crate::linux_kind::Mechanism;

    const HOSTS: &str = "/etc/hosts";
    const LOCK_WAIT: Duration = Duration::from_secs(5);

    #[async_trait]
    impl Mechanism for Override {
        const REQUIRES: &'static [Requirement] = &[requirements::HOSTS_FILE];
        type Target = Hosts;
        type Undo = Unmark;

        async fn plan(&self, site: &Site) -> Result<Plan<Hosts>, Error> {
            let hosts = Hosts::of(site).await?;
            // A container may have been given the machine's own file.
            let is_the_machines = hosts.container.is_none() || identity_of(HOSTS) == Some(hosts.identity);
            if is_the_machines && site.duration.is_none() {
                let why = "a fault on this machine's own hosts file must have an end";
                return Err(Error::refused(why).with_help("give it a `--timeout`"));
            }
            let needs =
                hosts.container.iter().map(Container::need).chain(is_the_machines.then(consent)).collect();
            let claims = hosts.claims(&names::distinct(&self.domains.0));
            let description = hosts.describe();
            Ok(Plan { needs, claims, ..Plan::new(hosts, description) })
        }

        async fn start(&self, hosts: Hosts, cx: &Context) -> Result<Box<dyn Active>, Error> {
            let names = names::distinct(&self.domains.0);
            let mark = Mark::new();
            let address = self.address;
            let failed = |error: io::Error| hosts.explain(&error);
            let found = hosts.find().map_err(failed)?;
            if hosts.container.is_some() && found.identity != hosts.identity {
                return Err(failed(io::Error::other("it has been replaced")));
            }
            let file = found.open(true).map_err(failed)?;
            let undo = Undo::new(
                &Unmark { hosts: hosts.clone(), mark: mark.clone() },
                format!("{} leads {} to {address}", hosts.describe(), names.join(", ")),
                format!(
                    "in {}, delete the lines that end in `{}`, and `{}` wherever it stands",
                    hosts.path,
                    mark.comment().trim_start(),
                    mark.suffix()
                ),
            );
            let injecting = cx.leases.take(Undo { claims: hosts.claims(&names), ..undo }).await?;
            if !lock(&file).await {
                return Err(failed(io::Error::other("another program keeps it locked")));
            }
            let old = files::read(&file).map_err(failed)?;
            // Claims reach only the runs that share our journal.
            if let Some((name, theirs)) = marks::taken(&old, &names) {
                return Err(failed!(
                    "another run already overrides {} in {}",
                    quote(&name),
                    hosts.describe()
                )
                .with_help(format!("end that run; its line is marked {}", quote(&theirs))));
            }
            mark.rewrite(&file, &old, &mark.added(&old, &names, address)).map_err(failed)?;
            injecting.finish();
            let seen =
                mark.count(&hosts.find().and_then(|found| found.read()).map_err(failed)?, &names, address);
            if seen < names.len() {
                return Err(failed(io::Error::other("what was written could not be read back")));
            }
            Ok(Box::new(Overridden { hosts, mark, names, address, seen, loss: None }))
        }
    }

    struct Overridden {
        hosts: Hosts,
        mark: Mark,
        names: Vec<String>,
        address: IpAddr,
        seen: usize,
        loss: Option<String>,
    }

    impl Overridden {
        fn find_loss(&self) -> Option<String> {
            let file = self.hosts.find().and_then(|found| found.open(false));
            if file.as_ref().is_ok_and(|file| {
                flock(file, FlockOperation::NonBlockingLockShared) == Err(Errno::WOULDBLOCK)
            }) {
                // Another run is writing just now.
                return None;
            }
            let content = file.and_then(|file| files::read(&file));
            let whose = self.hosts.describe();
            self.hosts.container.as_ref().and_then(Container::loss).or_else(|| match content {
                Ok(content) if self.mark.count(&content, &self.names, self.address) == self.seen => None,
                Ok(_) => Some(format!("someone else took its lines out of {whose}")),
                Err(error) => Some(format!("{whose} could not be read: {}", error_text(&error))),
            })
        }
    }

    #[async_trait]
    impl Active for Overridden {
        async fn observe(&mut self) -> Option<String> {
            self.loss = self.loss.take().or_else(|| self.find_loss());
            self.loss.clone()
        }

        async fn stop(&mut self) {
            self.observe().await;
        }

        fn effect(&self) -> Effect {
            let detail =
                format!("read {} back from {}", count(self.seen as u64, "name"), self.hosts.describe());
            Effect::measured(true, self.names.len() as f64, self.seen as f64, "names", detail)
                .unless_lost(self.loss.as_deref())
        }
    }

    #[derive(Serialize, Deserialize)]
    pub(crate) struct Unmark {
        hosts: Hosts,
        mark: Mark,
    }

    impl Unmark {
        /// Removes the fault's changes from a file. A file without its mark is not opened for writing.
        async fn clean(&self, found: io::Result<ResolverFile>) -> io::Result<()> {
            let found = match found {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
                found => found?,
            };
            // A lock that is never let go must not keep the fault in place.
            let turn = found.open(false)?;
            lock(&turn).await;
            let old = files::read(&turn)?;
            let new = self.mark.removed(&old);
            if new != old {
                self.mark.rewrite(&found.open(true)?, &old, &new)?;
            }
            match self.mark.is_in(&files::read(&turn)?) {
                true => Err(io::Error::other("its mark is still in the file")),
                false => Ok(()),
            }
        }
    }

    #[async_trait]
    impl UndoAction for Unmark {
        const NAME: &'static str = "dns.unmark/1";

        async fn carry_out(&self, _: Injection) -> Result<(), Error> {
            let hosts = &self.hosts;
            if hosts.mounts != our_mounts() && identity_of(&hosts.path) != Some(hosts.identity) {
                return Err(Error::failed(
                    "it was made in another mount namespace, and cannot be reached from this one",
                ));
            }
            self.clean(ResolverFile::at(None, &hosts.path)).await.map_err(io_failure)?;
            // If that path has been given a new file, a running container still has the old one.
            match hosts.find() {
                Ok(found) if found.identity == hosts.identity => {
                    self.clean(Ok(found)).await.map_err(io_failure)
                }
                _ => Ok(()),
            }
        }
    }

    /// A hosts file, and the ways to it.
    #[derive(Clone, Serialize, Deserialize)]
    pub(crate) struct Hosts {
        container: Option<Container>,
        /// The file's path on this machine, where a container's file remains after the container has stopped.
        path: String,
        identity: (u64, u64),
        /// The mount namespace in which `path` has its meaning.
        mounts: Option<u64>,
    }

    fn our_mounts() -> Option<u64> {
        fs::metadata("/proc/self/ns/mnt").ok().map(|namespace| namespace.ino())
    }

    fn identity_of(path: &str) -> Option<(u64, u64)> {
        ResolverFile::at(None, path).ok().map(|found| found.identity)
    }

    impl Hosts {
        async fn of(site: &Site) -> Result<Self, Error> {
            let container = Container::of(site).await?;
            let mut hosts =
                Self { container, path: HOSTS.to_owned(), identity: (0, 0), mounts: our_mounts() };
            hosts.identity = hosts.find().map_err(|error| hosts.explain(&error))?.identity;
            let Some(container) = &hosts.container else { return Ok(hosts) };
            hosts.path = container.hosts_path().await?.ok_or_else(|| {
                failed!("{} is not mounted from this machine, so it could not be restored if the container stopped", hosts.describe())
                    .with_help("mount a file there, as Docker, nerdctl and Kubernetes do")
            })?;
            if identity_of(&hosts.path) != Some(hosts.identity) {
                return Err( failed!("{} is not the file that its runtime keeps at {}, so it could not be restored if the container stopped", hosts.describe(), quote(&hosts.path)).with_help("run Squall where it sees that path, or restart the container if the file was replaced"));
            }
            Ok(hosts)
        }

        fn find(&self) -> io::Result<ResolverFile> {
            ResolverFile::at(self.container.as_ref(), HOSTS)
        }

        fn describe(&self) -> String {
            format!(
                "the hosts file of {}",
                self.container.as_ref().map_or("this machine".into(), Container::describe)
            )
        }

        fn claims(&self, names: &[String]) -> Vec<String> {
            names.iter().map(|name| format!("hosts:{}:{}:{name}", self.identity.0, self.identity.1)).collect()
        }

        fn explain(&self, error: &io::Error) -> Error {
            let failure = failed!("cannot change {}: {}", self.describe(), error_text(error));
            match error.raw_os_error() {
                Some(libc::EPERM | libc::EACCES) => failure.with_help("run Squall as root"),
                Some(libc::EROFS) => failure.with_help("it must be writable; `dns.block` needs no file"),
                Some(libc::ENOSYS) => failure.with_help("it takes Linux 5.6"),
                _ => failure,
            }
        }
    }

    /// Keeps other Squall processes out until the file is closed. False if someone else holds on to it.
    async fn lock(file: &File) -> bool {
        let is_ours = || flock(file, FlockOperation::NonBlockingLockExclusive) != Err(Errno::WOULDBLOCK);
        wait_until(LOCK_WAIT, || Ok::<_, Infallible>(is_ours())).await == Ok(true)
    }
}
