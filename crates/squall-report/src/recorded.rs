//! A report that was read back from a file, and the probes and load that it has figures for.

use squall_core::outline::Phase;
use squall_core::result::{LoadResult, PhaseResult, RunResult, SampleResult};
use squall_core::words::quote;

pub struct Recorded {
    pub result: RunResult,
    /// The other tool that wrote the report, if one did. Such a report does not say whether its faults landed.
    pub foreign_tool: Option<&'static str>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Source<'a> {
    Probe(&'a str),
    /// All probes together, where the report does not tell them apart.
    Pooled,
    Load,
}

impl Source<'_> {
    pub(crate) fn describe(self) -> String {
        match self {
            Self::Probe(name) => format!("probe {}", quote(name)),
            Self::Pooled => "the probes".to_owned(),
            Self::Load => "the load".to_owned(),
        }
    }
}

pub(crate) struct Subject<'a> {
    pub(crate) source: Source<'a>,
    pub(crate) phases: &'a [PhaseResult],
    /// The subject's samples. There are none for the load, which keeps only figures.
    pub(crate) samples: Vec<&'a SampleResult>,
    pub(crate) has_latencies: bool,
}

impl<'a> Subject<'a> {
    /// The subject's figures in a phase, or `None` if it has no samples there.
    pub(crate) fn during(&self, phase: Phase) -> Option<&'a PhaseResult> {
        self.phases.iter().find(|each| each.name == phase && each.figures.samples > 0)
    }
}

impl Recorded {
    pub(crate) fn tells_probes_apart(&self) -> bool {
        self.foreign_tool.is_none() || !self.result.probe_summary.is_empty()
    }

    pub(crate) fn subjects(&self, per_probe: bool) -> Vec<Subject<'_>> {
        subjects(&self.result, per_probe)
    }
}

/// Each probe, or all of them together, and then the load.
pub(crate) fn subjects(result: &RunResult, per_probe: bool) -> Vec<Subject<'_>> {
    let subject = |source, phases| {
        let is_own = |sample: &&SampleResult| {
            sample.phase.is_some() && (source == Source::Pooled || source == Source::Probe(&sample.name))
        };
        Subject {
            source,
            phases,
            samples: result.probes.iter().filter(is_own).collect(),
            has_latencies: true,
        }
    };
    let mut subjects: Vec<Subject> = if per_probe {
        let sampling = result.probe_summary.iter().filter(|probe| !probe.phases.is_empty());
        sampling.map(|probe| subject(Source::Probe(&probe.name), probe.phases.as_slice())).collect()
    } else {
        vec![subject(Source::Pooled, result.phases.as_slice())]
    };
    if let Some(LoadResult { phases, has_latencies, .. }) = &result.load {
        subjects.push(Subject { has_latencies: *has_latencies, ..subject(Source::Load, phases.as_slice()) });
    }
    subjects
}
