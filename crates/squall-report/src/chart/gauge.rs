//! A bar against a mark: what was seen against a limit, or against what was asked for.

use askama::Template;
use squall_core::fault::Effect;
use squall_core::result::{Finding, HypothesisResult};

use super::axis::{Span, XPos};

/// Room beyond the larger figure, so that neither sits on the edge.
const MARGIN: f64 = 1.2;

/// A bar with a mark. Its figures are always given beside it, so it is hidden from screen readers.
#[derive(Template)]
#[template(path = "chart/gauge.svg", escape = "html")]
pub(crate) struct Gauge {
    /// The end of the bar, or `None` if nothing was observed.
    value: Option<XPos>,
    mark: XPos,
    allowed: Option<Span>,
    /// Where the true value may lie.
    open: Option<Span>,
}

impl Gauge {
    /// The gauge of a finding against its limit, or `None` if there is no limit to draw.
    pub(crate) fn of_finding(hypothesis: &HypothesisResult, finding: &Finding) -> Option<Self> {
        let limit = finding.threshold?;
        // All findings of a hypothesis share a scale, so that their bars can be compared.
        let figures = hypothesis.findings.iter().flat_map(|each| [each.value, each.threshold]).flatten();
        let full = figures.fold(limit, f64::max) * MARGIN;
        let full = if hypothesis.metric.unit() == "%" { full.min(100.0) } else { full };
        let value = match finding.value {
            _ if finding.no_data => None,
            Some(value) => Some(XPos::new(value / full)),
            // It timed out or never recovered, which is off any scale.
            None => Some(XPos::new(1.0)),
        };
        let mark = XPos::new(limit / full);
        let allowed = match hypothesis.operator.is_upper_limit() {
            true => Span { from: XPos::new(0.0), to: mark },
            false => Span { from: mark, to: XPos::new(1.0) },
        };
        let at = |end: Option<f64>| XPos::new(end.map_or(1.0, |end| end / full));
        let open = finding.interval.map(|interval| Span { from: at(interval.low), to: at(interval.high) });
        Some(Self { value, mark, allowed: Some(allowed), open })
    }

    /// The gauge of a measured effect against the requested one, or `None` if the effect has no size.
    pub(crate) fn of_effect(effect: &Effect) -> Option<Self> {
        let full = effect.requested.max(effect.measured) * MARGIN;
        (full > 0.0).then(|| Self {
            value: Some(XPos::new(effect.measured / full)),
            mark: XPos::new(effect.requested / full),
            allowed: None,
            open: None,
        })
    }
}
