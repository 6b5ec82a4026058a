//! Judges the ledgers: how many writes were lost or duplicated, and whether the read-back can be believed.

use super::hypothesis::{Source, in_doubt};
use super::record::Record;
use super::story;
use crate::condition::{Condition, Metric};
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
        Ledger { record, outline, groups, blindness }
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
        if self.count(|group| group.acknowledged) == 0 {
            return Some(format!("no write of {writer} was acknowledged"));
        }
        let source = match self.outline.writer {
            Writer::Probe(probe) => Source::Probe(probe),
            Writer::Load { .. } => Source::Load,
        };
        let is_untested = |fault: &usize| {
            self.record.time_under(*fault).is_some_and(|span| {
                self.count(|group| group.faults.contains(fault)) == 0
                    || source.samples_during(self.record, &span).taken() == 0
            })
        };
        let untested = (0..self.record.faults.len()).find(is_untested)?;
        Some(format!(
            "{writer} sent no write during fault {}; write more often, or lengthen the fault",
            quote(&self.record.outline().faults[untested].name)
        ))
    }

    fn finding(&self, condition: &Condition) -> Finding {
        let threshold = condition.limit.threshold(None);
        let number = self
            .counts()
            .map(|counts| if condition.metric == Metric::Lost { counts.lost } else { counts.duplicated });
        let value = number.map(|number| number as f64);
        let finding = Finding {
            probe: Some(self.outline.name.clone()),
            observed: number.map_or_else(|| "no data".to_owned(), |number| number.to_string()),
            passed: value.zip(threshold).is_some_and(|(value, limit)| condition.operator.holds(value, limit)),
            no_data: number.is_none(),
            value,
            threshold,
            samples: self.count(|_| true),
            ..Finding::default()
        };
        match self.doubt() {
            Some(why) if finding.passed || finding.no_data => in_doubt(finding, why),
            _ => finding,
        }
    }
}

/// One finding for each ledger that a condition on `lost` or `duplicated` is about.
pub(super) fn findings(condition: &Condition, record: &Record) -> Vec<Finding> {
    let judged = ledgers(record).filter(|ledger| ledger.outline.is_judged_by(condition));
    judged.map(|ledger| ledger.finding(condition)).collect()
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
pub(super) fn failure(hypothesis: &HypothesisResult, ledgers: &[LedgerResult]) -> Option<String> {
    let worst = &hypothesis.worst;
    let ledger = ledgers.iter().find(|ledger| Some(&ledger.name) == worst.probe.as_ref())?;
    let (number, noun) = match hypothesis.metric {
        Metric::Lost => (ledger.counts?.lost, "acknowledged write"),
        Metric::Duplicated => (ledger.counts?.duplicated, "write"),
        _ => return None,
    };
    Some(format!(
        "{} of {} {} {}, where the hypothesis asks for {} {}",
        count(number, noun),
        ledger.writer,
        if number == 1 { "was" } else { "were" },
        hypothesis.metric.name(),
        hypothesis.operator.symbol(),
        hypothesis.limit
    ))
}
