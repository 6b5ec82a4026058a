//! Draws some of a selector's pods, and keeps their number up as pods come and go.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use squall_agent::rank;
use squall_core::Error;
use squall_core::pods::{PodCount, PodSelector};

use crate::cluster::Cluster;
use crate::pod::PodSummary;
use crate::selection::select;

/// The pods that have a fault whose `in` has a `count`.
pub(crate) struct Draw {
    count: PodCount,
    seed: u64,
    state: Mutex<State>,
}

/// Pods by their UIDs.
#[derive(Default)]
struct State {
    /// The live pods that have been Ready. A percentage is taken of these, so that it does not follow readiness, which
    /// the fault itself may change.
    counted: BTreeSet<String>,
    /// In the order in which they were drawn.
    drawn: Vec<String>,
    /// The drawn pods as the latest update saw them.
    last_seen: Vec<PodSummary>,
    /// The pods that left the selector while they were drawn, and lived on.
    departed: BTreeSet<String>,
}

impl Draw {
    pub(crate) fn new(count: PodCount, seed: u64) -> Self {
        Self { count, seed, state: Mutex::default() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Lists the selector's pods, and updates the draw with them.
    ///
    /// A drawn pod that the list lacks has either been deleted or has left the selector. Only the pod itself shows which.
    pub(crate) async fn refresh(
        &self,
        cluster: &Cluster,
        selector: &PodSelector,
    ) -> Result<Vec<PodSummary>, Error> {
        let pods = select(cluster, selector).await?;
        let mut missing = self.state().last_seen.clone();
        missing.retain(|drawn| pods.iter().all(|pod| pod.uid != drawn.uid));
        let mut departed = Vec::new();
        for pod in missing {
            departed.extend(pod.fetch_if_live(cluster).await?.map(|_| pod.uid));
        }
        self.state().departed.extend(departed);
        Ok(self.update(pods))
    }

    /// Takes all of the selector's pods, in any state, and returns those that should have the fault now.
    ///
    /// Only a Ready pod is drawn, and never Squall's own. It then stays drawn while it lives, Ready or not, unless a
    /// percentage has come to mean fewer pods. In that case the pods that were drawn last are let go.
    pub(crate) fn update(&self, mut pods: Vec<PodSummary>) -> Vec<PodSummary> {
        let State { counted, drawn, last_seen, departed } = &mut *self.state();
        departed.retain(|uid| pods.iter().all(|pod| pod.uid != *uid || !pod.is_ready));
        pods.retain(|pod| pod.is_live && !pod.is_own() && (pod.is_ready || counted.contains(&pod.uid)));
        pods.sort_by_cached_key(|pod| rank(&pod.path(), self.seed));
        *counted = pods.iter().map(|pod| pod.uid.clone()).collect();
        drawn.retain(|uid| counted.contains(uid));
        let others: Vec<_> = pods.iter().filter(|pod| pod.is_ready && !drawn.contains(&pod.uid)).collect();
        drawn.extend(others.into_iter().map(|pod| pod.uid.clone()));
        drawn.truncate(self.count.of(pods.len()));
        pods.retain(|pod| drawn.contains(&pod.uid));
        last_seen.clone_from(&pods);
        pods
    }

    /// Whether the pod with this UID was alive when it was last seen, and is not among those drawn.
    pub(crate) fn leaves_out(&self, uid: &str) -> bool {
        let state = self.state();
        (state.counted.contains(uid) || state.departed.contains(uid))
            && !state.drawn.iter().any(|drawn| drawn == uid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is a live pod, which is Ready if the letter is a small one. Returns the drawn pods' small letters.
    fn update(draw: &Draw, pods: &str) -> String {
        let pod = |letter: char| {
            let name = letter.to_ascii_lowercase().to_string();
            PodSummary {
                uid: name.clone(),
                name,
                is_live: true,
                is_ready: letter.is_lowercase(),
                ..PodSummary::default()
            }
        };
        draw.update(pods.chars().map(pod).collect()).into_iter().map(|pod| pod.name).collect()
    }

    fn draw(count: &str, seed: u64) -> Draw {
        Draw::new(count.parse().unwrap(), seed)
    }

    #[test]
    fn the_seed_alone_decides_which_ready_pod_is_drawn() {
        let drawn = |pods| (0..40).map(|seed| update(&draw("1", seed), pods)).collect::<Vec<_>>();
        assert_eq!(drawn("abcD"), drawn("Dcba"));
        assert_eq!(BTreeSet::from_iter(drawn("abcD")), ["a", "b", "c"].map(str::to_owned).into());
    }

    #[test]
    fn a_drawn_pod_stays_while_it_lives_and_is_then_replaced() {
        let draw = draw("1", 7);
        assert_eq!(update(&draw, "a"), "a");
        assert_eq!(update(&draw, "Abcdef"), "a");
        assert_eq!(update(&draw, "Bc"), "c");
        assert!(draw.leaves_out("b") && !draw.leaves_out("a") && !draw.leaves_out("c"));
    }

    #[test]
    fn a_percentage_follows_the_number_of_pods_but_not_their_readiness() {
        let draw = draw("50%", 7);
        assert_eq!(update(&draw, "a"), "a");
        let two = update(&draw, "Abcd");
        assert_eq!(two.len(), 2);
        assert_eq!(update(&draw, "ABCD"), two);
        assert_eq!(update(&draw, &two), "a");
    }
}
