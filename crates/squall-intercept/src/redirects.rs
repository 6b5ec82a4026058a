//! What the engine needs of the proxies that move into containers and pods.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use squall_core::Error;
use squall_core::fault::Context;
use squall_core::map::Map;
use squall_core::policy::Grants;
use squall_core::scenario::Environment;
use squall_proxy::ProxySet;
use tokio::time::Instant;

#[async_trait]
pub trait Redirector: Send + Sync {
    /// Brings the environment's proxies into their containers and pods, and adds them to `proxies`.
    ///
    /// If this fails or is cancelled, whatever it has started ends by itself.
    async fn start(
        &self,
        environment: &Environment,
        proxies: &Arc<ProxySet>,
        grants: &Grants,
        cx: &Context,
    ) -> Result<Arc<dyn Redirects>, Error>;
}

/// The redirects of one environment. They follow their targets as those come and go.
#[async_trait]
pub trait Redirects: Send + Sync {
    /// How many open connections have been reset, for one proxy or for all.
    fn resets(&self, proxy: Option<&str>) -> u64;

    /// Returns once the proxies have counted all the calls so far, and are back in any container that has restarted.
    async fn catch_up(&self);

    /// Why connections may have gone past the proxies.
    fn gap(&self) -> Option<String>;

    /// Why the proxies themselves may have cut or held up connections.
    fn breakage(&self) -> Option<String>;

    /// The times since the last call in which a new container or pod was at work before it had its proxies.
    fn take_lapses(&self) -> Vec<Range<Instant>>;

    /// From now on, a dependency counts as reached only if it is called again.
    fn mark_activity(&self);

    /// What the environment's callers have called, if it has any. Each dependency's proxy has its name on this map from
    /// now on.
    fn map(&self) -> Option<Map>;

    /// Ends the redirects and their connections.
    async fn close(&self);
}
