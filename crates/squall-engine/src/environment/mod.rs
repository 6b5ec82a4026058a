//! Starts and stops what stands for the whole run: first the proxies, then the services.

mod redirects;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use futures_util::future::join_all;
use squall_core::address::{HostPort, Upstream};
use squall_core::event::EventKind;
use squall_core::fault::{Handle, Holder, Resources};
use squall_core::scenario::Environment;
use squall_core::words::{count, quote};
use squall_core::{Error, failed};
use squall_intercept::{Redirects, wire_protocol};
use squall_os::ServiceGroups;
use squall_proxy::{Config, Proxy, ProxySet, Shortage, Tls};

use crate::context::RunContext;
use crate::interception::Interception;
use crate::log::Log;
use crate::outputs::Outputs;
use crate::service::{self, Supervised};
use crate::service_monitor::ServiceMonitor;
use crate::tls::TlsFiles;

/// How long requests may still take at tear-down. The services are gone by then, so they come from outside.
const PROXY_GRACE: Duration = Duration::from_secs(1);

pub(crate) struct RunningEnvironment {
    /// What this value starts and stops. It is `None` in a trial, which borrows the environment of its search.
    owned: Option<Environment>,
    services: Vec<Supervised>,
    /// What the run's faults act on, apart from this environment.
    outside: Resources,
    pub(crate) monitor: Arc<ServiceMonitor>,
    pub(crate) outputs: Arc<Outputs>,
    pub(crate) proxies: Arc<ProxySet>,
    pub(crate) groups: Arc<ServiceGroups>,
    /// Starts the services and the command. It does not intercept them until `set_up`, if then.
    pub(crate) interception: Interception,
    /// The proxies that have moved into containers or pods, from `set_up` on.
    pub(crate) redirects: Option<Arc<dyn Redirects>>,
    /// How many of the connections that those have reset have been made again, or given the chance to be.
    renewed: Arc<AtomicU64>,
}

impl RunningEnvironment {
    /// Starts nothing yet.
    pub(crate) fn new(environment: Environment, context: &RunContext) -> Self {
        Self {
            outputs: Arc::new(Outputs::new(&environment, context)),
            owned: Some(environment),
            services: Vec::new(),
            outside: context.resources.clone(),
            monitor: Arc::default(),
            proxies: Arc::default(),
            groups: Arc::default(),
            interception: Interception::default(),
            redirects: None,
            renewed: Arc::default(),
        }
    }

    /// The same proxies and services, for a run that must neither start nor stop them.
    pub(crate) fn lend(&self, context: &RunContext) -> Self {
        Self {
            owned: None,
            services: Vec::new(),
            outside: context.resources.clone(),
            monitor: self.monitor.clone(),
            outputs: self.outputs.clone(),
            proxies: self.proxies.clone(),
            groups: self.groups.clone(),
            interception: self.interception.clone(),
            redirects: self.redirects.clone(),
            renewed: self.renewed.clone(),
        }
    }

    /// Everything that the run's faults may act on.
    pub(crate) fn resources(&self) -> Resources {
        Resources {
            proxies: Handle::new(self.proxies.clone()),
            services: Handle::new(self.groups.clone()),
            ..self.outside.clone()
        }
    }

    /// The latest shortage of each proxy. Its count grows for as long as the proxy lives.
    pub(crate) fn shortages(&self) -> Vec<Option<Shortage>> {
        self.proxies.all().map(|proxy| proxy.shortage()).collect()
    }

    fn own_proxies(&self) -> impl Iterator<Item = &squall_core::scenario::Proxy> {
        self.owned.iter().flat_map(|environment| &environment.proxies)
    }

    /// Reads or generates the certificates of each proxy that listens, for `set_up`.
    pub(crate) fn load_tls(&self, context: &RunContext) -> Result<Vec<Tls>, Error> {
        let each = self.owned.iter().flat_map(listening).map(|(proxy, listen)| {
            let folder = proxy.folder.or(&context.folder);
            let files = TlsFiles::of(proxy, listen, &folder);
            let loaded = files.check_ca_is_inside(&folder).and_then(|()| files.load(&listen.authority()));
            loaded.map_err(|error| error.context(format!("proxy {}", quote(&proxy.name))))
        });
        each.collect()
    }

    /// Starts the proxies and the services. It may be cancelled, since `tear_down` stops whatever was started.
    pub(crate) async fn set_up(
        &mut self,
        tls: Vec<Tls>,
        context: &RunContext,
        log: &mut Log<'_>,
    ) -> Result<(), Error> {
        let Some(environment) = &self.owned else { return Ok(()) };
        for service in &environment.services {
            service::check_address_is_free(service).await?;
        }
        start_proxies(environment, tls, &self.proxies, log).await?;
        self.interception = Interception::start(environment, &self.proxies, context, log).await?;
        self.start_services(context, log).await?;
        // A service may be what brings the containers up.
        self.move_in(context, log).await
    }

    /// Returns false if there are no services.
    pub(crate) async fn restart_services(
        &mut self,
        context: &RunContext,
        log: &mut Log<'_>,
    ) -> Result<bool, Error> {
        self.stop_services(log).await;
        // The proxies stay up, so their ports still answer, however the host is spelled.
        let is_proxy = |ready: &Upstream| {
            self.owned.iter().flat_map(listening).any(|(_, listen)| listen.port == ready.address().port)
        };
        let services = self.owned.iter().flat_map(|environment| &environment.services);
        for service in services.filter(|service| !service.ready_address().is_some_and(is_proxy)) {
            service::check_address_is_free(service).await?;
        }
        self.start_services(context, log).await?;
        Ok(self.monitor.has_services())
    }

    async fn start_services(&mut self, context: &RunContext, log: &mut Log<'_>) -> Result<(), Error> {
        let Some(Environment { services, .. }) = &self.owned else { return Ok(()) };
        self.monitor.reset(!services.is_empty());
        for (index, service) in services.iter().enumerate() {
            // A URL is asked again, since a stale front end answers well only once what is behind it is up.
            if let Some(Upstream::Url(_)) = service.ready_address() {
                service::check_address_is_free(service).await?;
            }
            log.emit(EventKind::ServiceStarting { name: service.name.clone() });
            let supervised = Supervised::start(service, index, context, self);
            self.services.push_mut(supervised).ready().await?;
            log.emit(EventKind::ServiceReady { name: service.name.clone() });
        }
        Ok(())
    }

    /// Stops everything that this value has started, the newest first.
    pub(crate) async fn tear_down(mut self, context: &RunContext, log: &mut Log<'_>) {
        self.monitor.take_events().into_iter().for_each(|kind| log.emit(kind));
        self.move_out().await;
        self.stop_services(log).await;
        if self.owned.is_some() {
            join_all(self.proxies.all().map(|proxy| proxy.shutdown(PROXY_GRACE))).await;
            log.left_behind(context.ledger.release(Holder::Interception).await);
            self.interception.close(context).await;
        }
    }

    async fn stop_services(&mut self, log: &mut Log<'_>) {
        while let Some(service) = self.services.pop() {
            log.left_behind(service.stop().await);
        }
    }

    /// A line for each proxy that cannot reach its upstream, which may explain why a system is unhealthy.
    pub(crate) async fn dead_upstreams(&self) -> String {
        let lines = self.own_proxies().filter(|proxy| proxy.place().is_none()).map(|proxy| async {
            let why =
                crate::probe::answers(&Upstream::Address(proxy.upstream.address().clone())).await.err()?;
            Some(format!(
                "\nproxy {} cannot reach its upstream {}: {why}",
                quote(&proxy.name),
                proxy.upstream
            ))
        });
        let resets = (self.resets() > 0).then(|| {
            format!(
                "\nSquall has reset {} to bring it to a proxy, and the service may not connect again by itself",
                count(self.resets(), "open connection")
            )
        });
        join_all(lines).await.into_iter().flatten().chain(resets).collect()
    }
}

/// The proxies that have a port of their own, each with its address.
fn listening(environment: &Environment) -> impl Iterator<Item = (&squall_core::scenario::Proxy, &HostPort)> {
    environment.proxies.iter().filter_map(|proxy| Some((proxy, proxy.listen.as_ref()?)))
}

async fn start_proxies(
    environment: &Environment,
    tls: Vec<Tls>,
    proxies: &ProxySet,
    log: &mut Log<'_>,
) -> Result<(), Error> {
    for ((proxy, listen), tls) in listening(environment).zip(tls) {
        let config = Config {
            listen: listen.authority(),
            upstream: proxy.upstream.target(),
            protocol: wire_protocol(proxy.protocol, &proxy.upstream),
            preserve_host: proxy.preserve_host,
            tls,
        };
        let running =
            Proxy::start(config).await.map_err(|error| failed!("proxy {}: {error}", quote(&proxy.name)))?;
        proxies.insert(proxy.keys(), running);
        let listen = listen.to_string();
        let upstream = proxy.upstream.to_string();
        log.emit(EventKind::ProxyListening { name: proxy.name.clone(), listen, upstream });
    }
    Ok(())
}
