//! `explore` on generated service graphs, whose smallest outages are known.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use super::gateway::{Dependencies, Gateway, ids};

/// One step of a request. Each needs one of its dependencies to answer.
#[derive(Clone, Copy, Debug)]
enum Shape {
    Chain,
    Parallel,
    /// A chain in which each call gets a second attempt.
    Retrying,
    /// A chain whose first dependency is left alone for a while after two failures in a row.
    Breaker,
    Optional,
}

struct Step {
    shape: Shape,
    names: Vec<String>,
    /// The failures in a row, and the time of the latest.
    breaker: Mutex<(u32, Instant)>,
}

const COOLDOWN: Duration = Duration::from_millis(400);

impl Step {
    fn works(&self, calls: &Dependencies) -> bool {
        let mut names = self.names.iter();
        match self.shape {
            Shape::Chain => names.any(|name| calls.get(name)),
            Shape::Optional => names.any(|name| calls.get(name)) | true,
            Shape::Retrying => names.any(|name| calls.get(name) || calls.get(name)),
            Shape::Parallel => scope(|threads| {
                let asked: Vec<_> = names.map(|name| threads.spawn(|| calls.get(name))).collect();
                asked.into_iter().filter_map(|each| each.join().unwrap().then_some(())).count() > 0
            }),
            Shape::Breaker => {
                let first = names.next().unwrap();
                let (failures, latest) = *self.breaker.lock().unwrap();
                let is_open = failures >= 2 && latest.elapsed() < COOLDOWN;
                let works = !is_open && calls.get(first);
                if !is_open {
                    let mut breaker = self.breaker.lock().unwrap();
                    *breaker = (if works { 0 } else { breaker.0 + 1 }, Instant::now());
                }
                works || names.any(|name| calls.get(name))
            }
        }
    }
}

/// Every shape once, in an order and with sizes that the seed decides.
fn generate(mut seed: u64) -> Vec<Step> {
    let mut below = |limit: usize| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (seed >> 33) as usize % limit
    };
    let mut shapes = vec![Shape::Chain, Shape::Parallel, Shape::Retrying, Shape::Breaker, Shape::Optional];
    let steps = (0..shapes.len()).map(|step| {
        let shape = shapes.remove(below(shapes.len()));
        let size = match shape {
            Shape::Chain => 1 + below(3),
            Shape::Parallel | Shape::Breaker => 2,
            Shape::Retrying | Shape::Optional => 1 + below(2),
        };
        let names = (0..size).map(|place| format!("s{step}d{place}")).collect();
        Step { shape, names, breaker: Mutex::new((0, Instant::now())) }
    });
    steps.collect()
}

fn has_exactly_its_smallest_outages(seed: u64) {
    let steps = Arc::new(generate(seed));
    let names = steps.iter().flat_map(|step| &step.names).map(String::as_str).chain(["metrics", "never"]);
    let own = steps.clone();
    let gateway =
        Gateway::new(&names.collect::<Vec<_>>(), move |calls, _| own.iter().all(|step| step.works(calls)));
    let is_over = Arc::new(AtomicBool::new(false));
    let (calls, stop) = (gateway.dependencies.clone(), is_over.clone());
    std::thread::spawn(move || {
        while !stop.load(Ordering::SeqCst) {
            calls.get("metrics");
            sleep(Duration::from_millis(90));
        }
    });
    let result = gateway.explore(3);
    is_over.store(true, Ordering::SeqCst);

    let needed = steps.iter().filter(|step| !matches!(step.shape, Shape::Optional));
    let mut expected: BTreeSet<String> =
        needed.clone().map(|step| format!("outage/{}", step.names.join("+"))).collect();
    let unretried = needed.filter(|step| step.names.len() == 1 && !matches!(step.shape, Shape::Retrying));
    expected.extend(unretried.map(|step| format!("no-retry/{}", step.names[0])));
    assert_eq!(ids(&result).into_iter().map(str::to_owned).collect::<BTreeSet<_>>(), expected, "{result:#}");
    for dependency in result["dependencies"].as_array().unwrap() {
        let name = dependency["proxy"].as_str().unwrap();
        let grade = match steps.iter().find(|step| step.names.iter().any(|own| own == name)) {
            None if name == "never" => "unused",
            Some(Step { shape: Shape::Parallel, .. }) | None => "soft",
            Some(step) if step.names[0] != name => "fallback",
            Some(step) if step.names.len() > 1 || matches!(step.shape, Shape::Optional) => "soft",
            Some(_) => "hard",
        };
        assert_eq!(dependency["grade"], grade, "{name}: {result:#}");
    }
}

#[test]
fn a_generated_graph_has_exactly_its_smallest_outages() {
    has_exactly_its_smallest_outages(1);
}

#[test]
#[ignore = "long: searches five more graphs"]
fn more_generated_graphs_have_exactly_their_smallest_outages() {
    scope(|threads| {
        (2..7).for_each(|seed| drop(threads.spawn(move || has_exactly_its_smallest_outages(seed))))
    });
}
