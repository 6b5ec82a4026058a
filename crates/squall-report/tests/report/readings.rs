//! What charts tell a reader who points at them.

use std::time::Duration;

use squall_core::event::{EventKind, MetricSeries};
use squall_core::result::RunResult;
use squall_report::{Compared, Recorded, Thresholds, compare, comparison_html, html};

use crate::html::{parse, text, with_class};
use crate::runs::{Reply, Run, secs, slowed};

/// The readings of each chart, each as its time and its figures, without positions.
fn readings(page: &str) -> Vec<Vec<String>> {
    let row = |row: &str| {
        let mut cells = row.split('\t').skip(1);
        let when = cells.next().unwrap();
        let figures = cells.map(|cell| cell.trim_start_matches(|c: char| c.is_ascii_digit()));
        format!("{when}:{}", figures.collect::<Vec<_>>().join(";"))
    };
    let page = parse(page);
    let tables = with_class(page.root(), "readings").into_iter().map(text);
    tables.map(|table| table.lines().skip(1).map(row).collect()).collect()
}

#[test]
fn a_sample_is_read_as_what_became_of_it() {
    let run = Run::new("marks").probe_every(secs(1.0), "api", |at| match at {
        5.0 => Reply::Failed("status\t503"),
        9.0 => Reply::TimedOut,
        _ => Reply::Ok(12.34),
    });
    let readings = &readings(&html(&run.judged()))[0];
    assert_eq!(readings.len(), 18);
    assert_eq!(readings[2], "2s, baseline: 12.3ms");
    assert_eq!(readings[5], r"5s, inject:!failed after 2ms (status\t503)");
    assert_eq!(readings[9], "9s, inject:!timed out after 2s");
    assert_eq!(readings[13], "13s, recover: 12.3ms");
}

#[test]
fn a_reading_of_many_samples_says_so_and_hides_no_spike_or_failure() {
    let run = Run::new("dense").probe_every(Duration::from_millis(1), "api", |at| match (at * 1e3).round() {
        6000.0 => Reply::Ok(821.0),
        9000.0 => Reply::TimedOut,
        9001.0 => Reply::Failed("status 503"),
        _ => Reply::Ok(5.0),
    });
    let readings = &readings(&html(&run.judged()))[0];
    let unusual: Vec<_> = readings.iter().filter(|each| !each.contains(": 5ms, the slowest of ")).collect();
    let [spike, failures] = unusual[..] else { panic!("{unusual:?}") };
    assert!(spike.starts_with("5.97s to 6.03s, inject: 821ms, the slowest of "), "{spike}");
    assert!(failures.ends_with("failed (status 503) and 1 timed out; the rest took up to 5ms"), "{failures}");
    assert!(readings.len() < 310);
}

#[test]
fn a_metric_is_read_in_full() {
    let mut result = slowed().judged();
    let points = vec![(1.0, 0.0), (2.0, 1_234_567.0), (4.0, 0.1 + 0.2), (6.0, 3.0), (6.001, -7.0)];
    result.metrics.push(MetricSeries { query: "up".into(), labels: String::new(), points });
    let expected =
        ["1s, baseline: 0", "2s, baseline: 1234567", "4s, inject: 0.3", "6s, inject: -7 to 3 in 2 points"];
    assert_eq!(readings(&html(&result))[1], expected);
}

#[test]
fn a_fault_is_in_place_only_from_when_it_was_confirmed() {
    let confirmed = EventKind::FaultStarted { fault: 0, targets: Vec::new() };
    let result = slowed().at(7.5, confirmed).judged();
    assert_eq!((result.fault_log[0].start_s, result.fault_log[0].in_place_s), (Some(3.0), Some(7.5)));
    let page = html(&result);
    let page = parse(&page);
    let chart = with_class(page.root(), "chart")[0];
    let at = |class, attribute| with_class(chart, class)[0].attribute(attribute).unwrap();
    assert_eq!([at("starting", "x1"), at("starting", "x2")], ["16.67%", "41.67%"]);
    assert_eq!([at("window", "x"), at("shade", "x")], ["41.67%"; 2]);
}

#[test]
fn compared_runs_meet_at_the_start_of_each_phase() {
    let run = |spike: f64| {
        let reply = move |at| Reply::Ok(if at == 5.0 { spike } else { 10.0 });
        Run::new("shop").probe_every(secs(1.0), "api", reply).judged()
    };
    // The candidate's baseline is four seconds longer, which must not move its spike away from the other's.
    let mut late: RunResult = run(900.0);
    for phase in &mut late.phases {
        phase.from_s += if phase.from_s > 0.0 { 4.0 } else { 0.0 };
        phase.to_s += 4.0;
    }
    late.probes.iter_mut().filter(|sample| sample.offset_s >= 3.0).for_each(|sample| sample.offset_s += 4.0);
    let runs = [run(300.0), late].map(|result| Recorded { result, foreign_tool: None });
    let thresholds = Thresholds { latency: 20.0, error_rate: 1.0, noise_floor: Duration::ZERO };
    let comparison = compare(&runs[0], &runs[1], &thresholds).unwrap();
    let page = comparison_html(&comparison, runs.each_ref().map(|run| Compared { file: "<b>", run }));
    let readings = &readings(&page)[0];
    assert!(readings.contains(&"2s into inject: 300ms; 900ms".to_owned()), "{readings:#?}");
    assert!(!page.contains("<b>"));
}
