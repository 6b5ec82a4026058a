//! Kinds that need Linux.
//!
//! Such a kind is read, checked and described on every platform, so that a scenario can be validated anywhere
//! and carried into pods. Only its `Mechanism` is compiled for Linux alone.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use squall_core::Error;
use squall_core::diagnostic::Problem;
use squall_core::fault::{
    About, Active, Context, Declaration, Kind, MainParameter, Plan, PodAgent, Requirement, Site, UndoAction,
};

/// The half of a [`Kind`] that needs only its parameters. Each item means what it means there.
pub(crate) trait LinuxKind: DeserializeOwned + JsonSchema + Send + Sync + 'static {
    const ABOUT: About;
    const RAMPS: &'static [&'static str] = &[];
    const POD_AGENT: PodAgent = PodAgent::Confined;

    fn check(&self) -> Vec<Problem>;

    fn declare(&self) -> Declaration;

    fn main_parameter(&self) -> Option<MainParameter> {
        None
    }
}

/// The half of a [`Kind`] that touches the machine. A kind implements it under `cfg(target_os = "linux")`.
#[async_trait]
pub(crate) trait Mechanism: LinuxKind {
    const REQUIRES: &'static [Requirement] = &[];
    /// The job that it gives to a worker process, if it uses one.
    #[cfg(target_os = "linux")]
    const JOB: Option<crate::linux::worker::JobEntry> = None;
    type Target: Send + 'static;
    type Undo: UndoAction;

    async fn plan(&self, site: &Site) -> Result<Plan<Self::Target>, Error>;

    async fn start(&self, target: Self::Target, cx: &Context) -> Result<Box<dyn Active>, Error>;
}

// This joins the two halves into a `Kind`. A doc comment here would become the description in each kind's schema.
#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub(crate) struct OnLinux<K>(K);

#[async_trait]
impl<K: Mechanism> Kind for OnLinux<K> {
    const ABOUT: About = K::ABOUT;
    const RAMPS: &'static [&'static str] = K::RAMPS;
    const REQUIRES: &'static [Requirement] = K::REQUIRES;
    const POD_AGENT: PodAgent = K::POD_AGENT;
    type Target = K::Target;
    type Undo = K::Undo;

    fn check(&self) -> Vec<Problem> {
        self.0.check()
    }

    fn declare(&self) -> Declaration {
        self.0.declare()
    }

    fn main_parameter(&self) -> Option<MainParameter> {
        self.0.main_parameter()
    }

    async fn plan(&self, site: &Site) -> Result<Plan<K::Target>, Error> {
        self.0.plan(site).await
    }

    async fn start(&self, target: K::Target, cx: &Context) -> Result<Box<dyn Active>, Error> {
        self.0.start(target, cx).await
    }
}

/// The error with which other platforms refuse the kind.
#[cfg(any(test, not(target_os = "linux")))]
fn needs_linux<K: LinuxKind>() -> Error {
    let help = match K::ABOUT.in_container && !matches!(K::POD_AGENT, PodAgent::Impossible(_)) {
        true => "run Squall on Linux, or act in a cluster with `in: {pods: SELECTOR}`",
        false => "run Squall on Linux",
    };
    squall_core::failed!("`{}` needs Linux", K::ABOUT.name).with_help(help)
}

/// What other platforms have in place of the module `linux` and the kinds' mechanisms.
#[cfg(not(target_os = "linux"))]
pub(crate) mod elsewhere {
    use super::*;

    const LINUX: Requirement =
        Requirement { name: "Linux", check: || Box::pin(async { Err(squall_core::failed!("needs Linux")) }) };
    /// The requirement of `in: {container: NAME}`, whatever the kind.
    pub const ENTERING_CONTAINERS: Requirement = LINUX;

    #[async_trait]
    impl<K: LinuxKind> Mechanism for K {
        const REQUIRES: &'static [Requirement] = &[LINUX];
        type Target = ();
        type Undo = ();

        async fn plan(&self, _: &Site) -> Result<Plan<()>, Error> {
            Err(needs_linux::<K>())
        }

        async fn start(&self, (): (), _: &Context) -> Result<Box<dyn Active>, Error> {
            Err(needs_linux::<K>())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{dns, net};

    #[test]
    fn other_platforms_suggest_pods_only_for_a_kind_that_can_act_there() {
        assert_eq!(
            needs_linux::<net::loss::Loss>().one_line(),
            "`net.loss` needs Linux; run Squall on Linux, or act in a cluster with `in: {pods: SELECTOR}`"
        );
        assert_eq!(
            needs_linux::<dns::redirect::Override>().one_line(),
            "`dns.override` needs Linux; run Squall on Linux"
        );
    }
}
