//! The way that the built-in load takes to its targets.

use crate::Error;
use crate::cluster::speaks_to_the_api;
use crate::policy::Grants;
use crate::scenario::{Pace, Traffic};

/// The most requests a second, and the most users, that are sent through an API server, which serves a whole cluster.
const MOST_THROUGH_THE_API: f64 = 50.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// From Squall's own process straight to each URL.
    Direct,
    /// From Squall's own process, through the API server's proxy for Services.
    ApiServer,
    /// From a pod of Squall's own in the cluster.
    Pod,
}

impl Route {
    /// Chooses the route. A load that needs a pod is refused if no image was given for one.
    pub fn of(traffic: &Traffic, grants: &Grants) -> Result<Self, Error> {
        if traffic.services().is_empty() {
            return Ok(Self::Direct);
        }
        if grants.agent_image.is_some() {
            return Ok(Self::Pod);
        }
        let refusal = |message: String, otherwise: &str| {
            let help = format!("pass `--agent-image IMAGE` to send the load from a pod, or {otherwise}");
            Err(Error::refused(message).with_help(help))
        };
        let most = MOST_THROUGH_THE_API;
        let mut checks = traffic.requests.iter().flat_map(|request| request.action.checks());
        match traffic.pace {
            Pace::Rate(rate) if rate > most => refusal(
                format!("Squall sends at most {most} requests a second through the API server"),
                "lower its `rate`",
            ),
            Pace::Users { users, interval } if users as f64 > most * interval.as_secs_f64().min(1.0) => refusal(
                format!("Squall sends at most {most} users, and {most} requests a second, through the API server"),
                "lower its `vus` or lengthen its `interval`",
            ),
            _ if checks.any(|check| speaks_to_the_api(&check.url, &check.headers)) => refusal(
                "the API server would take a request's credentials, or its `Host` or `Impersonate-*` header, for itself"
                    .to_owned(),
                "remove them",
            ),
            _ => Ok(Self::ApiServer),
        }
    }
}
