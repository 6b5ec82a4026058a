//! The fault that the engine runs in place of a kind that has `in: {ssh: …}`.

use std::any::Any;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::try_join_all;
use squall_agent::{FanOut, MAX_TARGETS, RemoteFault, draw};
use squall_core::fault::{Active, Carried, Context, Declaration, Fault, MainParameter, Plan, Site};
use squall_core::words::quote;
use squall_core::{Cause, Error, failed};
use squall_os::error_text;

use crate::login::Login;
use crate::transport::{Host, HostTransport};

struct HostFault {
    /// The fault as it would act on this machine. It is only asked about its parameters.
    local: Arc<dyn Fault>,
    remote: RemoteFault,
}

pub(crate) fn on_hosts(carried: Carried) -> Option<Arc<dyn Fault>> {
    Some(Arc::new(HostFault { remote: RemoteFault::of(&carried), local: carried.fault }))
}

/// The whole path of a key's file, since an undo may run in another folder.
fn find_key(written: &Path, folder: &Path) -> Result<PathBuf, Error> {
    let in_home = written.strip_prefix("~").ok().and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    in_home.unwrap_or_else(|| folder.join(written)).canonicalize().map_err(|error| {
        failed!("cannot use the SSH key {}: {}", quote(&written.display().to_string()), error_text(&error))
    })
}

#[async_trait]
impl Fault for HostFault {
    fn declaration(&self) -> Declaration {
        self.local.declaration()
    }

    fn ramps(&self) -> Option<MainParameter> {
        self.local.ramps()
    }

    /// A plan has no seed, so every host that may be drawn is looked at.
    async fn resolve(&self, site: &Site) -> Result<Plan, Error> {
        let listed = site.scope.hosts();
        if listed.len() > MAX_TARGETS {
            let error = failed!("{} hosts are listed, and the most is {MAX_TARGETS}", listed.len());
            return Err(error.with_help("list fewer"));
        }
        let key = site.scope.ssh_key.as_deref().map(|key| find_key(key, &site.folder)).transpose()?;
        let login = |host| Login { host, key: key.clone(), sudo: site.scope.sudo, machine: None };
        let hosts = try_join_all(listed.iter().cloned().map(login).map(Host::survey)).await?;
        let targets = hosts.iter().map(Host::describe).collect();
        Ok(Plan { target: Box::new(hosts), targets, needs: Vec::new(), claims: Vec::new() })
    }

    async fn inject(&self, target: Box<dyn Any + Send>, cx: &Context) -> Result<Box<dyn Active>, Error> {
        let hosts: Vec<Host> = *target.downcast().map_err(|_| failed!("it got another fault's plan"))?;
        let hosts = draw(hosts, cx.site.scope.count, cx.seed);
        let fault = RemoteFault { grants: cx.site.resources.grants.clone(), ..self.remote.clone() };
        match FanOut::start(HostTransport { hosts: hosts.clone() }, fault, hosts, cx).await {
            Err(error) if error.cause == Some(Cause::NeedsRoot) && !cx.site.scope.sudo => Err(error
                .with_help("log in as root, or add `sudo: true` to `in`, which is `--in-sudo` for `create`")),
            started => Ok(Box::new(started?)),
        }
    }
}
