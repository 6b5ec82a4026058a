//! The strategy of `explore`, against simulated services whose smallest outages are known by brute force.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use squall_core::result::Verdict;
use squall_core::search::{
    Catalog, Explorer, FindingId, Grade, Harm, Lab, Manner, Outcome, Request, Set, Sign, Start, Target,
    Watch, Way,
};

use self::Code::{All, Call, Fallback, Optional, Parallel, Then};

/// What a request does. A number is a dependency.
#[derive(Clone, Debug)]
enum Code {
    Call(usize),
    /// One after the other, until one fails.
    All(Vec<Code>),
    /// One after the other, until one works.
    Fallback(Vec<Code>),
    /// All at once, of which one must work.
    Parallel(Vec<Code>),
    Optional(Box<Code>),
    /// The second runs only if the optional first has worked.
    Then(usize, Box<Code>),
}

impl Code {
    fn works(&self, call: &mut impl FnMut(usize) -> bool) -> bool {
        match self {
            Call(dependency) => call(*dependency),
            All(steps) => steps.iter().all(|step| step.works(call)),
            Fallback(steps) => steps.iter().any(|step| step.works(call)),
            Parallel(steps) => steps.iter().filter(|step| step.works(call)).count() > 0,
            Optional(step) => step.works(call) | true,
            Then(first, step) => !call(*first) || step.works(call),
        }
    }

    fn smallest_outages(&self, dependencies: usize) -> BTreeSet<Set> {
        let sets = (0..1 << dependencies)
            .map(|bits: usize| (0..dependencies).filter(|each| bits >> each & 1 == 1).collect());
        let outages: Vec<Set> =
            sets.filter(|down: &Set| !self.works(&mut |each| !down.contains(&each))).collect();
        let is_smallest =
            |set: &&Set| !outages.iter().any(|other| other.len() < set.len() && other.is_subset(set));
        outages.iter().filter(is_smallest).cloned().collect()
    }
}

fn chain(dependencies: impl IntoIterator<Item = usize>) -> Code {
    Fallback(dependencies.into_iter().map(Call).collect())
}

fn optional(dependency: usize) -> Code {
    Optional(Box::new(Call(dependency)))
}

const WAYS: [Way; 5] = [Way::Down, Way::Slow, Way::Failing, Way::LostResponse, Way::Once];

#[derive(Default)]
struct Quirks {
    no_timeout: Set,
    /// Each of these has a breaker, which stays open after its fault until the system is refreshed.
    breakers: Set,
    /// These are called in one trial of three, and by whoever waits for them.
    background: Set,
    /// Requests fail once one of these has been down for long.
    cached: Set,
    /// The service dies this many trials after this dependency was slow.
    dies_after: Option<(usize, usize)>,
    /// The number of a trial that breaks for no reason.
    fluke: Option<usize>,
    /// Quick trials see a failure under this dependency's faults, which the hypotheses tolerate.
    stumbles: Option<usize>,
    accepts_all: bool,
}

struct Simulation {
    code: Code,
    quirks: Quirks,
    catalog: Catalog,
    open: Set,
    dies_in: Option<usize>,
    recent: Vec<Set>,
    trials: Vec<(Set, Manner)>,
}

impl Simulation {
    fn dependency_of(&self, candidate: usize) -> usize {
        self.catalog.target_of(candidate).proxy.as_ref().unwrap().parse().unwrap()
    }

    fn targets(&mut self, called: &Set) -> Set {
        let target = |dependency: &usize| {
            let proxy = Some(dependency.to_string());
            let known = self.catalog.targets.iter().position(|target| target.proxy == proxy);
            known.unwrap_or_else(|| {
                self.catalog.add(
                    Target { proxy, ..Target::default() },
                    WAYS.map(|way| (format!("{dependency}-{way:?}"), way)),
                )
            })
        };
        called.iter().map(target).collect()
    }

    fn crash(&mut self) -> Vec<Set> {
        self.dies_in = None;
        self.open.clear();
        std::mem::take(&mut self.recent)
    }
}

impl Lab for Simulation {
    type Stop = ();

    fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    fn runs_quick_trials(&self) -> bool {
        true
    }

    fn ends_trials_early(&self) -> bool {
        true
    }

    fn patience(&self) -> Duration {
        Duration::from_secs(2)
    }

    fn accepts(&self, _: &FindingId) -> bool {
        self.quirks.accepts_all
    }

    async fn run(&mut self, Request { set, manner, .. }: Request<'_>) -> Result<Outcome, ()> {
        self.trials.push((set.clone(), manner));
        self.recent.push(set.clone());
        assert!(self.trials.len() < 3000, "the search does not end");
        let is_quick = matches!(manner, Manner::Quick { .. });
        let ways: BTreeMap<usize, Way> =
            set.iter().map(|each| (self.dependency_of(*each), self.catalog.way_of(*each))).collect();
        assert_eq!(ways.len(), set.len(), "two faults on one dependency");
        // The runner waits for the breakers of the calls that are made with no fault.
        self.code.works(&mut |each| self.open.remove(&each) | true);

        let (mut called, mut hangs) = (Set::new(), false);
        let works = self.code.works(&mut |each| {
            if hangs || self.open.contains(&each) {
                return false;
            }
            called.insert(each);
            hangs = ways.get(&each) == Some(&Way::Slow) && self.quirks.no_timeout.contains(&each);
            !ways.contains_key(&each)
        });
        if manner != (Manner::Quick { awaits_landing: false }) || self.trials.len().is_multiple_of(3) {
            called.extend(&self.quirks.background);
        }
        let met: Set = ways.keys().copied().filter(|each| called.contains(each)).collect();
        self.open.extend(&met & &self.quirks.breakers);
        let fails = !works
            || self.quirks.fluke == Some(self.trials.len())
            || if is_quick {
                self.quirks.stumbles.is_some_and(|each| met.contains(&each))
            } else {
                !met.is_disjoint(&self.quirks.cached)
            };
        self.dies_in = self.dies_in.map(|trials| trials - 1);
        if let Some((_, delay)) =
            self.quirks.dies_after.filter(|(each, _)| ways.get(each) == Some(&Way::Slow))
        {
            self.dies_in.get_or_insert(delay);
        }
        let watches = matches!(manner, Manner::Watched | Manner::Proof(Harm::Crash));
        let harm = match () {
            () if self.dies_in.is_some_and(|trials| trials == 0 || watches) => Some(Harm::Crash),
            () if hangs => Some(Harm::NoTimeout),
            () if ways.values().any(|way| *way == Way::Once) => fails.then_some(Harm::NoRetry),
            () => fails.then_some(Harm::Outage),
        };
        let landed: Set =
            set.iter().copied().filter(|each| met.contains(&self.dependency_of(*each))).collect();
        Ok(Outcome {
            trial: self.trials.len() - 1,
            is_quick,
            verdict: match harm {
                Some(_) if !landed.is_empty() => Verdict::Violated,
                None if landed == *set => Verdict::Held,
                _ => Verdict::Inconclusive,
            },
            signs: harm
                .filter(|_| !landed.is_empty())
                .map(|harm| Sign { harm, call: None, culprit: None })
                .into_iter()
                .collect(),
            landed,
            called: self.targets(&called),
            wait: Duration::ZERO,
            needs_ordinary_run: false,
            suspects: if harm == Some(Harm::Crash) { self.crash() } else { Vec::new() },
        })
    }

    async fn refresh(&mut self) -> Result<(), ()> {
        self.open.clear();
        Ok(())
    }

    async fn watch(&mut self, _: bool, _: &Set) -> Result<Watch, ()> {
        let called = self.targets(&self.quirks.background.clone());
        Ok(Watch { suspects: if self.dies_in.is_some() { self.crash() } else { Vec::new() }, called })
    }
}

fn explore(code: &Code, quirks: Quirks, depth: Option<usize>) -> Explorer<Simulation> {
    let mut clean = Set::new();
    code.works(&mut |each| clean.insert(each) | true);
    let (catalog, open, recent, trials) = Default::default();
    let mut lab = Simulation { code: code.clone(), quirks, catalog, open, dies_in: None, recent, trials };
    let start = Start { steady: lab.targets(&clean), occasional: Set::new() };
    let mut explorer = Explorer::new(lab, depth);
    let searched = pin!(explorer.search(start)).poll(&mut Context::from_waker(Waker::noop()));
    assert_eq!(searched, Poll::Ready(Ok(())));
    explorer
}

/// The dependencies of each finding of this harm.
fn found(explorer: &Explorer<Simulation>, harm: Harm) -> BTreeSet<Set> {
    let failures = explorer.failures().into_iter().filter(|failure| failure.id.harm == harm);
    let confirmed = failures.inspect(|failure| assert!(failure.is_confirmed));
    confirmed
        .map(|failure| failure.sets[0].iter().map(|each| explorer.lab.dependency_of(*each)).collect())
        .collect()
}

fn sets<const N: usize>(sets: [&[usize]; N]) -> BTreeSet<Set> {
    sets.map(|set| set.iter().copied().collect()).into()
}

fn grade(explorer: &Explorer<Simulation>, dependency: usize) -> Grade {
    let name = dependency.to_string();
    let was_called = explorer.lab.catalog.targets.iter().any(|target| target.proxy.as_ref() == Some(&name));
    explorer.grade(&name, was_called).0
}

const DEPENDENCIES: usize = 8;

/// Any nesting of calls, in which one dependency may be called for several reasons.
fn tangled() -> impl Strategy<Value = Code> {
    (0..DEPENDENCIES).prop_map(Call).prop_recursive(3, 14, 3, |inner| {
        let several = || prop::collection::vec(inner.clone(), 2..=3);
        prop_oneof![
            several().prop_map(All),
            several().prop_map(Fallback),
            several().prop_map(Parallel),
            inner.clone().prop_map(|code| Optional(Box::new(code))),
        ]
    })
}

/// Steps that each have dependencies of their own.
fn gateway() -> impl Strategy<Value = Code> {
    prop::collection::vec((0..5usize, 1..=3usize), 1..6).prop_map(|steps| {
        let mut free = 0..DEPENDENCIES + 2;
        let steps = steps.into_iter().filter_map(|(shape, size)| {
            let own: Vec<usize> = free.by_ref().take(size).collect();
            let (first, rest) = own.split_first()?;
            Some(match shape {
                0 => Optional(Box::new(chain(own.clone()))),
                1 => Parallel(own.iter().copied().map(Call).collect()),
                2 if !rest.is_empty() => Then(*first, Box::new(chain(rest.to_vec()))),
                _ => chain(own.clone()),
            })
        });
        All(steps.collect())
    })
}

fn some_of_them() -> impl Strategy<Value = Set> {
    prop::collection::btree_set(0..DEPENDENCIES, 0..3)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn exactly_the_smallest_outages_of_any_nesting_of_calls_are_found(code in tangled()) {
        let explorer = explore(&code, Quirks::default(), None);
        prop_assert_eq!(found(&explorer, Harm::Outage), code.smallest_outages(DEPENDENCIES));
        prop_assert_eq!((explorer.unsettled().count(), explorer.untried().len(), explorer.coverage().gaps), (0, 0, Vec::new()));
    }

    #[test]
    fn breakers_background_calls_hangs_and_a_fluke_change_no_outage(
        code in gateway(),
        breakers in some_of_them(),
        no_timeout in some_of_them(),
        fluke in 0..60usize,
        accepts_all: bool,
    ) {
        let quirks = Quirks { breakers, no_timeout, background: [20].into(), fluke: Some(fluke), accepts_all, ..Quirks::default() };
        let explorer = explore(&code, quirks, None);
        // A fluke in an ordinary run leaves its set without a steady verdict, and that is said.
        prop_assume!(explorer.unsettled().count() == 0);
        prop_assert_eq!(found(&explorer, Harm::Outage), code.smallest_outages(DEPENDENCIES + 2));
        prop_assert_eq!(grade(&explorer, 20), Grade::Soft);
    }

    #[test]
    fn a_depth_is_a_cap_below_which_nothing_is_missed(code in gateway(), depth in 1..=3usize) {
        let explorer = explore(&code, Quirks::default(), Some(depth));
        let mut outages = code.smallest_outages(DEPENDENCIES + 2);
        outages.retain(|set| set.len() <= depth);
        prop_assert_eq!(found(&explorer, Harm::Outage), outages);
        prop_assert!(explorer.lab.trials.iter().all(|(set, _)| set.len() <= depth));
    }
}

#[test]
fn thirty_dependencies_in_ten_chains_take_a_few_trials_each() {
    let code = All((0..10).map(|first| chain(first * 3..first * 3 + 3)).collect());
    let explorer = explore(&code, Quirks::default(), None);
    assert_eq!(
        found(&explorer, Harm::Outage),
        (0..10).map(|first| (first * 3..first * 3 + 3).collect()).collect()
    );
    assert!(explorer.lab.trials.len() <= 210, "{}", explorer.lab.trials.len());
    assert_eq!(
        [0, 1, 2, 30].map(|each| grade(&explorer, each)),
        [Grade::Soft, Grade::Fallback, Grade::Fallback, Grade::Unused]
    );
}

#[test]
fn many_groups_of_replicas_end_the_combining_and_that_is_said() {
    let code = All((0..12).map(|pair| Parallel(vec![Call(pair * 2), Call(pair * 2 + 1)])).collect());
    let explorer = explore(&code, Quirks::default(), None);
    assert_eq!(found(&explorer, Harm::Outage), (0..12).map(|pair| [pair * 2, pair * 2 + 1].into()).collect());
    assert!(explorer.coverage().omitted.iter().any(|what| what.contains("there are too many")));
}

#[test]
fn a_hang_rules_out_only_the_sets_with_that_way_of_failing() {
    let explorer = explore(&chain([0, 1]), Quirks { no_timeout: [0, 1].into(), ..Quirks::default() }, None);
    assert_eq!(found(&explorer, Harm::NoTimeout), sets([&[0], &[0, 1]]));
    assert_eq!(found(&explorer, Harm::Outage), sets([&[0, 1]]));
}

#[test]
fn a_failure_that_takes_a_lasting_fault_is_found_and_one_that_the_hypotheses_tolerate_is_not() {
    let code = All((0..6).map(optional).collect());
    let explorer =
        explore(&code, Quirks { cached: [4].into(), stumbles: Some(1), ..Quirks::default() }, None);
    assert_eq!(found(&explorer, Harm::Outage), sets([&[4]]));
    assert_eq!([1, 4].map(|each| grade(&explorer, each)), [Grade::Soft, Grade::Hard]);
}

#[test]
fn a_search_passes_only_once_every_way_of_failing_has_had_an_ordinary_run() {
    let explorer = explore(&All((0..6).map(optional).collect()), Quirks::default(), None);
    let ordinary = explorer.lab.trials.iter().filter(|(_, manner)| *manner == Manner::Ordinary);
    assert_eq!(ordinary.clone().flat_map(|(set, _)| set).collect::<BTreeSet<_>>().len(), 6 * 4);
    assert_eq!((ordinary.count(), explorer.failures().len(), explorer.coverage().omitted.len()), (4, 0, 0));
}

#[test]
fn a_late_crash_is_put_down_to_the_trial_that_caused_it() {
    for delay in [1, 3, 9, 500] {
        let code = All(vec![optional(0), optional(1), optional(2), Call(3)]);
        let explorer = explore(&code, Quirks { dies_after: Some((1, delay)), ..Quirks::default() }, None);
        let crashes: Vec<_> =
            explorer.failures().into_iter().filter(|each| each.id.harm == Harm::Crash).collect();
        let names: Vec<_> =
            crashes.iter().map(|crash| explorer.lab.catalog.names_of(&crash.sets[0])).collect();
        assert_eq!(names, [["1-Slow"]], "{delay}");
        assert_eq!((found(&explorer, Harm::Outage), explorer.coverage().gaps), (sets([&[3]]), Vec::new()));
    }
}
