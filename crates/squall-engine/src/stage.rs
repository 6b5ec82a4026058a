//! What stands for the whole run: the proxies, then the services.

use std::sync::Arc;
use std::time::Duration;

use squall_core::address::Upstream;
use squall_core::event::EventKind;
use squall_core::fault::Resources;
use squall_core::scenario::folders::Owner;
use squall_core::scenario::{Protocol, Scenario};
use squall_core::words::quote;
use squall_os::ServiceGroups;
use squall_proxy::{Config, Proxy, ProxySet, Shortage, Tls};

use crate::log::Log;
use crate::service::{self, Supervised};
use crate::service_board::ServiceBoard;
use crate::{Setting, TlsFiles};

/// By now the services are gone, so only callers from outside can still be under way.
const PROXY_GRACE: Duration = Duration::from_secs(1);

pub(crate) struct Stage {
    pub(crate) resources: Resources,
    /// The board, proxies and groups of what this stage starts itself. A trial starts nothing, and finds those of
    /// its search in `resources`.
    board: Arc<ServiceBoard>,
    proxies: Arc<ProxySet>,
    groups: Arc<ServiceGroups>,
    services: Vec<Supervised>,
}

impl Stage {
    pub(crate) fn new(setting: &Setting) -> Self {
        let board = Arc::<ServiceBoard>::default();
        let mut resources = setting.resources.clone();
        resources.insert(board.clone());
        Self { resources, board, proxies: Arc::default(), groups: Arc::default(), services: Vec::new() }
    }

    /// The board of the services that the run acts on, which in a trial are its search's.
    pub(crate) fn board(&self) -> &ServiceBoard {
        self.resources.get().unwrap_or(&self.board)
    }

    /// The latest shortage of each proxy that the run acts on. Its count grows for as long as the proxy lives.
    pub(crate) fn shortages(&self) -> Vec<Option<Shortage>> {
        self.resources
            .get::<ProxySet>()
            .iter()
            .flat_map(|proxies| proxies.all())
            .map(|proxy| proxy.shortage())
            .collect()
    }

    /// May be cancelled: `strike` takes down whatever was put up.
    pub(crate) async fn set(
        &mut self,
        scenario: &Scenario,
        tls: Vec<Tls>,
        setting: &Setting,
        log: &mut Log<'_>,
    ) -> Result<(), String> {
        for service in &scenario.services {
            service::check_address_is_free(service).await?;
        }
        self.proxies = Arc::new(start_proxies(scenario, tls, log).await?);
        self.resources.insert(self.proxies.clone());
        self.resources.insert(self.groups.clone());
        self.start_services(scenario, setting, log).await
    }

    pub(crate) async fn restart_services(
        &mut self,
        scenario: &Scenario,
        setting: &Setting,
        log: &mut Log<'_>,
    ) -> Result<(), String> {
        self.stop_services(log).await;
        // The proxies stay up, so their ports still answer, however the host is spelled.
        let is_proxy =
            |ready: &Upstream| scenario.proxies.iter().any(|proxy| proxy.listen.port == ready.address().port);
        for service in
            scenario.services.iter().filter(|service| !service.ready.as_ref().is_some_and(is_proxy))
        {
            service::check_address_is_free(service).await?;
        }
        self.start_services(scenario, setting, log).await
    }

    async fn start_services(
        &mut self,
        scenario: &Scenario,
        setting: &Setting,
        log: &mut Log<'_>,
    ) -> Result<(), String> {
        self.board.reset(!scenario.services.is_empty());
        for (index, service) in scenario.services.iter().enumerate() {
            // A URL is asked again, since a stale front end answers well only once what is behind it is up.
            if let Some(Upstream::Url(_)) = &service.ready {
                service::check_address_is_free(service).await?;
            }
            log.emit(EventKind::ServiceStarting { name: service.name.clone() });
            let supervised = self.services.push_mut(Supervised::start(
                scenario,
                index,
                setting,
                self.groups.clone(),
                self.board.clone(),
            ));
            supervised.ready().await?;
            log.emit(EventKind::ServiceReady { name: service.name.clone() });
        }
        Ok(())
    }

    /// Takes everything down, the newest first.
    pub(crate) async fn strike(mut self, log: &mut Log<'_>) {
        self.board().take_news().into_iter().for_each(|what| log.emit(what));
        self.stop_services(log).await;
        futures_util::future::join_all(self.proxies.all().map(|proxy| proxy.shutdown(PROXY_GRACE))).await;
    }

    async fn stop_services(&mut self, log: &mut Log<'_>) {
        while let Some(service) = self.services.pop() {
            service.stop().await.into_iter().for_each(|leftover| log.emit(EventKind::LeftBehind(leftover)));
        }
    }
}

/// For a system that is unhealthy from the start: a line for each proxy that cannot reach its upstream.
pub(crate) async fn dead_upstreams(scenario: &Scenario) -> String {
    let lines = scenario.proxies.iter().map(|proxy| async {
        let why = crate::probe::answers(&Upstream::Address(proxy.upstream.address().clone())).await.err()?;
        Some(format!("\nproxy {} cannot reach its upstream {}: {why}", quote(&proxy.name), proxy.upstream))
    });
    futures_util::future::join_all(lines).await.into_iter().flatten().collect()
}

/// One for each of the scenario's proxies.
pub(crate) fn load_tls(scenario: &Scenario, setting: &Setting) -> Result<Vec<Tls>, String> {
    let each = scenario.proxies.iter().enumerate().map(|(place, proxy)| {
        let setting = setting.of(Owner::Proxy(place), scenario);
        let files = TlsFiles::of(proxy, &setting.folder);
        let loaded =
            files.check_ca_is_inside(&setting.folder).and_then(|()| files.load(&proxy.listen.authority()));
        loaded.map_err(|why| format!("proxy {}: {why}", quote(&proxy.name)))
    });
    each.collect()
}

async fn start_proxies(scenario: &Scenario, tls: Vec<Tls>, log: &mut Log<'_>) -> Result<ProxySet, String> {
    let mut proxies = ProxySet::default();
    for (proxy, tls) in scenario.proxies.iter().zip(tls) {
        let config = Config {
            listen: proxy.listen.authority(),
            upstream: proxy.upstream.target(),
            protocol: match proxy.protocol {
                Some(Protocol::Tcp) => squall_proxy::Protocol::Tcp,
                Some(Protocol::Http) | None => squall_proxy::Protocol::Http,
            },
            preserve_host: proxy.preserve_host,
            tls,
        };
        let running =
            Proxy::start(config).await.map_err(|error| format!("proxy {}: {error}", quote(&proxy.name)))?;
        proxies.insert(vec![proxy.name.clone(), proxy.listen.key()], running);
        let listen = proxy.listen.to_string();
        let upstream = proxy.upstream.to_string();
        log.emit(EventKind::ProxyListening { name: proxy.name.clone(), listen, upstream });
    }
    Ok(proxies)
}
