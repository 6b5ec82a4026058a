//! `squall explore`: the smallest sets of faults that take the service down.

mod candidates;
mod saved;

use std::str::FromStr;
use std::time::Duration;

use squall_core::document::{Node, Value};
use squall_core::exit::Exit;
use squall_core::result::Verdict;
use squall_core::scenario::Scenario;
use squall_core::search::{
    self, Candidate, Dependency, Exploration, Explorer, Finding, Grade, MOST_COMBINATIONS, Trial,
};
use squall_core::units::Dur;
use squall_core::words::{count, quote};

use crate::failure::{CommandResult, Failure};
use crate::output::Output;
use crate::search::{Lab, Reports, SearchFlags, Stop, Subject};

pub(crate) const AFTER_HELP: &str = "\
Example:
  squall explore shop.chaos.yaml --depth 2 --budget 10m

Exit codes:
  0 nothing found   3 a failure was found   4 inconclusive, or the budget ended first
  others as for `run`";
const MOST_LISTED: usize = 50;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The most faults to combine
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..))]
    pub(crate) depth: u8,
    /// Start no trial after this long, or after this many trials
    #[arg(long, value_name = "DURATION|N", default_value = "30m")]
    pub(crate) budget: Budget,
    /// Make four faults for each proxy, in place of the file's own [default: only if it has none]
    #[arg(long)]
    pub(crate) auto: bool,
    /// How long each of the faults that it makes itself lasts
    #[arg(long, value_name = "DURATION", default_value = "3s")]
    pub(crate) duration: Dur,
    #[command(flatten)]
    pub(crate) search: SearchFlags,
}

#[derive(Clone, Copy)]
pub(crate) struct Budget {
    time: Duration,
    trials: usize,
}

impl Budget {
    pub(crate) const NONE: Self = Self { time: Duration::MAX, trials: usize::MAX };
}

impl FromStr for Budget {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match (text.trim().parse(), text.parse()) {
            (Ok(trials @ 1..), _) => Ok(Self { trials, ..Self::NONE }),
            (_, Ok(Dur(time))) if !time.is_zero() => Ok(Self { time, ..Self::NONE }),
            _ => Err("write a duration such as 10m, or a number of trials"),
        }
    }
}

/// The candidates of one file.
struct Field<'a> {
    args: &'a Args,
    subject: Subject,
    names: Vec<String>,
}

impl Field<'_> {
    fn with_only(&self, set: &[usize]) -> Node {
        let mut document = self.subject.document.clone();
        let faults =
            set.iter().filter_map(|member| self.subject.document.items("faults").get(*member)).cloned();
        document.set(
            "faults",
            Node { origin: document.origin_of("faults").clone(), value: Value::List(faults.collect()) },
        );
        document
    }

    fn names_of(&self, set: &[usize]) -> Vec<String> {
        set.iter().map(|member| self.names[*member].clone()).collect()
    }

    fn set_of(&self, names: &[String]) -> Vec<usize> {
        (0..self.names.len()).filter(|member| names.contains(&self.names[*member])).collect()
    }

    async fn explore(&self, explorer: &mut Explorer, lab: &mut Lab) -> Result<(), Stop> {
        let Budget { time, trials } = self.args.budget;
        while let Some(ask) = explorer.next().filter(|_| lab.elapsed() < time && lab.trials.len() < trials) {
            let (trial, goes_on) = lab
                .run(self.subject.read(self.with_only(&ask.what), &self.args.search, false)?, None)
                .await?;
            trial.confirmation = ask.is_confirmation;
            explorer.note(&ask.what, trial.verdict, &self.set_of(&trial.landed));
            let remaining = explorer
                .untried()
                .count()
                .max(explorer.next().map_or(0, |_| 1))
                .min(trials - lab.trials.len());
            lab.tell(&self.names_of(&ask.what).join(" + "), remaining, time.saturating_sub(lab.elapsed()));
            goes_on?;
        }
        Ok(())
    }

    /// Saves each as a scenario. `outlived` is the trial from which the system did not recover.
    fn findings(
        &self,
        explorer: &Explorer,
        trials: &[Trial],
        outlived: Option<&Trial>,
    ) -> CommandResult<Vec<Finding>> {
        let mut failures = explorer.failures();
        let outlived = outlived.map(|trial| self.set_of(&trial.faults));
        if let Some(set) =
            outlived.clone().filter(|set| !failures.iter().any(|failure| failure.sets.contains(set)))
        {
            failures.push(search::Failure { sets: vec![set], is_confirmed: false });
        }
        let mut findings = Vec::new();
        let mut paths = Vec::new();
        for search::Failure { mut sets, is_confirmed } in failures {
            sets.sort_by_key(|set| Some(set) != outlived.as_ref());
            let faults = self.names_of(&sets[0]);
            let cause =
                trials.iter().filter(|trial| trial.faults == faults).find_map(|trial| trial.cause.clone());
            let path = saved::save(&self.with_only(&sets[0]), &faults, &self.args.search, &paths)?;
            let has_outlived = outlived.as_ref() == Some(&sets[0]);
            findings.push(Finding {
                faults,
                scenario: paths.push_mut(path).display().to_string(),
                cause: cause.unwrap_or_else(|| "its health afterwards".to_owned()),
                alike: sets[1..].iter().map(|set| self.names_of(set)).collect(),
                confirmed: is_confirmed && !has_outlived,
                outlived: has_outlived,
            });
        }
        Ok(findings)
    }
}

fn candidates_of(scenario: &Scenario, are_ours: bool) -> CommandResult<Vec<Candidate>> {
    let faults = &scenario.outline.faults;
    if let Some((_, twice)) = faults
        .iter()
        .enumerate()
        .find(|(place, fault)| faults[..*place].iter().any(|other| other.name == fault.name))
    {
        return Err(Failure::error(format!("several faults are named {}", quote(&twice.name)))
            .help("give each its own name"));
    }
    let candidates = scenario.experiment.faults.iter().enumerate().map(|(place, fault)| {
        let key = fault.fault.declaration().proxy.map(|proxy| proxy.key());
        let proxy = key.and_then(|key| {
            scenario.environment.proxies.iter().position(|proxy| proxy.name == key || proxy.listen.key() == key)
        });
        Candidate { proxy, way: are_ours.then_some(place % candidates::WAYS) }
    });
    Ok(candidates.collect())
}

/// A fault that picks its requests can miss a proxy that is in use.
fn grade(explorer: &Explorer, scenario: &Scenario, candidates: &[Candidate], proxy: usize) -> Grade {
    let mut own = scenario
        .outline
        .faults
        .iter()
        .zip(candidates)
        .filter(|(_, candidate)| candidate.proxy == Some(proxy));
    match explorer.grade(proxy) {
        Grade::Unused
            if own
                .all(|(fault, _)| ["match", "percent"].iter().any(|key| fault.params.get(key).is_some())) =>
        {
            Grade::Unknown
        }
        grade => grade,
    }
}

pub(crate) async fn execute(args: &Args, output: Output) -> CommandResult {
    Reports::remove_stale(&args.search, "explore");
    let mut subject = Subject::open(&args.search.file)?;
    let makes_its_own = args.auto
        || subject
            .document
            .get("faults")
            .is_none_or(|faults| matches!(&faults.value, Value::List(all) if all.is_empty()));
    if args.auto && subject.document.items("proxies").is_empty() {
        return Err(Failure::refused("--auto makes faults for the file's `proxies`, and it has none")
            .help("list a proxy for each dependency, or leave out --auto"));
    }
    if makes_its_own {
        subject.document.set("faults", candidates::for_proxies(&subject.document, args.duration));
    }
    subject.document = subject.with(&args.search.overrides)?;
    let whole = subject.read(subject.document.clone(), &args.search, true)?;
    let scenario = &whole.scenario;
    let candidates = candidates_of(scenario, makes_its_own)?;
    let mut explorer = Explorer::new(candidates.clone(), args.depth.into()).ok_or_else(|| {
        Failure::refused(format!("there are more than {MOST_COMBINATIONS} combinations"))
            .help("lower --depth, or list fewer faults")
    })?;
    let field = Field {
        args,
        subject,
        names: scenario.outline.faults.iter().map(|fault| fault.name.clone()).collect(),
    };
    let reports = Reports::prepare(&args.search, "explore")?;

    let mut lab = Lab::open(&whole, &args.search).await?;
    let stop = field.explore(&mut explorer, &mut lab).await.err();
    let (stop_exit, stopped) = stop.as_ref().map(Stop::announce).unzip();
    let trials = std::mem::take(&mut lab.trials);
    let exit = lab.close(stopped.as_deref()).await.max(stop_exit.unwrap_or(Exit::Success));
    let at_least = |failure: Failure| Failure { exit: failure.exit.max(exit), ..failure };

    let outlived = trials.last().filter(|_| matches!(stop, Some(Stop::Outlived(_))));
    let findings = field.findings(&explorer, &trials, outlived).map_err(at_least)?;
    let unsettled: Vec<_> = explorer.unsettled().map(|set| field.names_of(set)).collect();
    let has_shown_all = explorer.next().is_none()
        && unsettled.is_empty()
        && trials.iter().any(|trial| trial.verdict == Verdict::Held);
    let (verdict, summary) = match (findings.len() as u64, count(trials.len() as u64, "trial")) {
        (0, trials) if has_shown_all => (Exit::Success, format!("no failure found in {trials}")),
        (0, trials) => (Exit::Inconclusive, format!("inconclusive after {trials}")),
        (found, trials) => (Exit::Violated, format!("{} in {trials}", count(found, "finding"))),
    };
    let dependency = |(place, proxy): (usize, &squall_core::scenario::Proxy)| Dependency {
        proxy: proxy.name.clone(),
        grade: grade(&explorer, scenario, &candidates, place),
    };
    let result = Exploration {
        name: scenario.experiment.name.clone(),
        summary,
        findings,
        dependencies: scenario.environment.proxies.iter().enumerate().map(dependency).collect(),
        candidates: field.names.clone(),
        unsettled,
        untried_count: explorer.untried().count(),
        untried: explorer.untried().take(MOST_LISTED).map(|set| field.names_of(set)).collect(),
        stopped: stopped.or_else(|| explorer.next().map(|_| "the budget was spent".to_owned())),
        trials,
    };
    let html = squall_report::exploration_html(&result);
    let text = squall_report::exploration_text(&result);
    reports.deliver(&result, &html, &text, output).map_err(at_least)?;
    Ok(exit.max(verdict))
}
