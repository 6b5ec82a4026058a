//! Judges the ledgers: how many writes were lost or duplicated, and whether the read-back can be believed.

use super::hypothesis::{Source, in_doubt};
use super::record::Record;
use super::story;
use crate::condition::{Condition, Metric};
use crate::load::NAME;
use crate::outline::Phase;
use crate::result::{Finding, HypothesisResult};
use crate::words::{count, quote};
use crate::writes::{Counts, Fate, LedgerOutline, LedgerResult, WriteGroup, Writer};

/// One ledger, with what its read-back showed.
struct Ledger<'a> {
    record: &'a Record<'a>,
    outline: &'a LedgerOutline,
    groups: &'a [WriteGroup],
    /// Why the read-back shows nothing at all.
    blindness: Option<String>,
    is_unsettled: bool,
}

fn ledgers<'a>(record: &'a Record<'a>) -> impl Iterator<Item = Ledger<'a>> {
    record.outline().ledgers.iter().zip(&record.ledgers).map(move |(outline, findings)| {
        let groups = findings.map_or(&[][..], |findings| &findings.groups);
        let writer = outline.describe();
        let blindness = match findings.map(|findings| &findings.error) {
            None => Some(format!("the run ended before the writes of {writer} were read back")),
            Some(Some(error)) => Some(format!("the read-back of {writer} failed: {error}")),
            Some(None) if groups.iter().all(|group| group.copies == 0) => Some(format!(
                "the read-back of {writer} found none of this run's ids; check that it lists what the system stores \
                 of the sample's id"
            )),
            Some(None) => None,
        };
        let is_unsettled = findings.is_some_and(|findings| findings.unsettled);
        Ledger { record, outline, groups, blindness, is_unsettled }
    })
}

impl Ledger<'_> {
    fn count(&self, is_counted: impl Fn(&WriteGroup) -> bool) -> u64 {
        self.groups.iter().filter(|group| is_counted(group)).map(|group| group.writes).sum()
    }

    fn counts(&self) -> Option<Counts> {
        let with = |fate| self.count(|group| group.fate() == Some(fate));
        self.blindness.is_none().then(|| Counts {
            found: self.count(|group| group.copies > 0),
            lost: with(Fate::Lost),
            duplicated: with(Fate::Duplicated),
            ambiguous: with(Fate::Ambiguous),
        })
    }

    /// The number of the baseline's acknowledged writes whose number of copies is accepted.
    fn in_the_baseline(&self, accepts: fn(u32) -> bool) -> u64 {
        self.count(|group| group.phase == Phase::Steady && group.acknowledged && accepts(group.copies))
    }

    /// Why the ledger cannot give a pass, although it may show a failure.
    fn doubt(&self) -> Option<String> {
        let writer = self.outline.describe();
        if self.blindness.is_some() {
            return self.blindness.clone();
        }
        if self.in_the_baseline(|copies| copies == 0) > 0 && self.in_the_baseline(|copies| copies > 0) == 0 {
            return Some(format!(
                "the read-back of {writer} found none of the baseline's ids; check that it lists every write, and \
                 not only the newest"
            ));
        }
        if self.is_unsettled {
            return Some(format!("the listing of {writer} was still changing after `within`; raise that"));
        }
        let unexplained = self.count(|group| group.redirected && group.copies == 0);
        if unexplained > 0 {
            return Some(format!(
                "the read-back lacks {} of {writer} that got a redirect, and so may have been accepted; if the \
                 redirect means success, add its status to `expect`",
                count(unexplained, "write")
            ));
        }
        if self.count(|group| group.acknowledged) == 0 {
            return Some(format!("no write of {writer} was acknowledged"));
        }
        let source = match self.outline.writer {
            Writer::Probe(probe) => Source::Probe(probe),
            Writer::Load { .. } => Source::Load,
        };
        let is_untested = |fault: &usize| {
            self.record.time_under(*fault).is_some_and(|span| {
                self.count(|group| group.first.iter().any(|write| span.contains(&write.sent))) == 0
                    || source.samples_during(self.record, &span).taken() == 0
            })
        };
        let untested = (0..self.record.faults.len()).find(is_untested)?;
        Some(format!(
            "{writer} sent no write during fault {}; write more often, or lengthen the fault",
            quote(&self.record.outline().faults[untested].name)
        ))
    }
}

/// Judges the sum of some ledgers. The doubt of any one keeps the sum from passing.
fn finding(condition: &Condition, subject: &str, ledgers: &[Ledger]) -> Finding {
    let threshold = condition.limit.threshold(None);
    let numbers = (ledgers.iter().filter_map(Ledger::counts))
        .map(|counts| if condition.metric == Metric::Lost { counts.lost } else { counts.duplicated });
    let number = numbers.reduce(u64::saturating_add);
    let value = number.map(|number| number as f64);
    let finding = Finding {
        probe: Some(subject.to_owned()),
        observed: number.map_or_else(|| "no data".to_owned(), |number| number.to_string()),
        passed: value.zip(threshold).is_some_and(|(value, limit)| condition.operator.holds(value, limit)),
        no_data: number.is_none(),
        value,
        threshold,
        samples: ledgers.iter().map(|ledger| ledger.count(|_| true)).sum(),
        ..Finding::default()
    };
    // A sum that may be too low can break an upper limit, but not a lower one.
    let may_be_higher = ledgers.iter().any(|ledger| ledger.blindness.is_some() || ledger.is_unsettled);
    let is_open =
        finding.passed || finding.no_data || (may_be_higher && !condition.operator.is_upper_limit());
    let doubts: Vec<String> = ledgers.iter().filter_map(Ledger::doubt).collect();
    if is_open && !doubts.is_empty() { in_doubt(finding, doubts.join(". Besides, ")) } else { finding }
}

/// The findings of a condition on `lost` or `duplicated`: one for each probe that it is about, and one for the load.
pub(super) fn findings(condition: &Condition, record: &Record) -> Vec<Finding> {
    let judged = ledgers(record).filter(|ledger| ledger.outline.is_judged_by(condition));
    let (load, probes): (Vec<_>, Vec<_>) =
        judged.partition(|ledger| matches!(ledger.outline.writer, Writer::Load { .. }));
    let probes =
        probes.iter().map(|ledger| finding(condition, &ledger.outline.name, std::slice::from_ref(ledger)));
    probes.chain((!load.is_empty()).then(|| finding(condition, NAME, &load))).collect()
}

pub(super) fn results(record: &Record) -> Vec<LedgerResult> {
    let results = ledgers(record).map(|ledger| LedgerResult {
        name: ledger.outline.name.clone(),
        writer: ledger.outline.describe(),
        read_back: ledger.outline.read_back.clone(),
        sent: ledger.count(|_| true),
        acknowledged: ledger.count(|group| group.acknowledged),
        counts: ledger.counts(),
        doubt: ledger.doubt(),
        examples: if ledger.blindness.is_some() {
            Vec::new()
        } else {
            story::examples(record, ledger.groups)
        },
    });
    results.collect()
}

/// Tells of read-backs that may list one stored write twice, as one does that prints two columns with the id.
pub(super) fn warnings(record: &Record) -> Vec<String> {
    let suspect = ledgers(record).filter(|ledger| {
        ledger.blindness.is_none()
            && ledger.in_the_baseline(|copies| copies > 1) > 0
            && ledger.in_the_baseline(|copies| copies == 1) == 0
    });
    let warnings = suspect.map(|ledger| {
        format!(
            "the read-back of {} lists even the baseline's ids more than once; check that it prints each stored id once",
            ledger.outline.describe()
        )
    });
    warnings.collect()
}

/// Says how a hypothesis on `lost` or `duplicated` failed.
pub(super) fn failure(hypothesis: &HypothesisResult, ledgers: &[LedgerResult], when: &str) -> Option<String> {
    let worst = &hypothesis.worst;
    let noun = match hypothesis.metric {
        Metric::Lost => "acknowledged write",
        Metric::Duplicated => "write",
        _ => return None,
    };
    let number = worst.value? as u64;
    let mut summed = ledgers.iter().filter(|ledger| ledger.counts_towards(worst));
    let first = summed.next()?;
    let writer = if summed.next().is_some() { "the load" } else { first.writer.as_str() };
    Some(format!(
        "{} of {} {} {}{when}, where the hypothesis asks for {} {}",
        count(number, noun),
        writer,
        if number == 1 { "was" } else { "were" },
        hypothesis.metric.name(),
        hypothesis.operator.symbol(),
        hypothesis.limit
    ))
}
