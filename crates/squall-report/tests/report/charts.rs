use std::time::Duration;

use roxmltree::{Document, Node};
use squall_core::fault::Reversal;
use squall_report::html;

use crate::html::{assert_says, parse, text, with_class};
use crate::runs::{Reply, Run, injecting, landed, slowed};

fn charts<'a>(page: &'a Document) -> Vec<Node<'a, 'a>> {
    with_class(page.root(), "chart")
}

fn number(node: Node, attribute: &str) -> f64 {
    node.attribute(attribute).unwrap().trim_end_matches('%').parse().unwrap()
}

/// The moment in an 18s run at which an attribute puts a mark.
fn seconds(node: Node, attribute: &str) -> f64 {
    (number(node, attribute) * 1.8).round() / 10.0
}

fn path<'a>(chart: Node<'a, 'a>, class: &str) -> &'a str {
    with_class(chart, class)[0].attribute("d").unwrap()
}

/// The height of the grid line with this label.
fn level(chart: Node, label: &str) -> f64 {
    let label = with_class(chart, "scale").into_iter().find(|node| text(*node) == label).unwrap();
    number(label.prev_sibling_element().unwrap(), "y1")
}

fn heights(chart: Node) -> Vec<f64> {
    let points = path(chart, "latency").split(['M', 'L']).skip(1);
    points.map(|point| point.trim_end_matches("h0").split_once(' ').unwrap().1.parse().unwrap()).collect()
}

#[test]
fn a_fault_is_a_labelled_window_and_an_act_is_a_marker() {
    let run =
        slowed().fault("kill", 9.0, 13.0, landed()).with(|fault| fault.reversal = Reversal::Irreversible);
    let page = html(&run.judged());
    let page = parse(&page);
    let chart = charts(&page)[0];
    let [window] = with_class(chart, "window")[..] else { panic!("expected one window") };
    assert_eq!((seconds(window, "x"), seconds(window, "width")), (3.0, 10.0));
    assert_eq!(seconds(with_class(chart, "act")[0], "x1"), 9.0);
    assert_says(&text(chart), &["slow", "kill", "baseline", "inject", "recover"]);
}

#[test]
fn a_limit_is_drawn_at_its_value_unless_it_would_flatten_the_data() {
    let page = html(&slowed().hypothesis("p95 < 200ms").hypothesis("p99 < 1m").judged());
    let page = parse(&page);
    let chart = charts(&page)[0];
    let [limit] = with_class(chart, "limit")[..] else { panic!("expected one limit") };
    assert_eq!(number(limit, "y1"), level(chart, "200ms"));
    assert_eq!((seconds(limit, "x1"), seconds(limit, "x2")), (3.0, 13.0));
}

#[test]
fn missing_data_is_a_gap() {
    let run = slowed().probe("patchy", |at| if injecting(at) { Reply::Missing } else { Reply::Ok(5.0) });
    let page = html(&run.judged());
    let page = parse(&page);
    let strokes: Vec<_> =
        charts(&page).into_iter().map(|chart| path(chart, "latency").matches('M').count()).collect();
    assert_eq!(strokes, [1, 2]);
}

#[test]
fn failures_and_timeouts_have_marks_of_their_own() {
    let run = Run::new("marks").probe("api", |at| match at {
        5.0 => Reply::Failed("status 503"),
        9.0 => Reply::TimedOut,
        _ => Reply::Ok(5.0),
    });
    let page = html(&run.judged());
    let page = parse(&page);
    let chart = charts(&page)[0];
    let marks =
        |class| with_class(chart, class)[0].children().map(|mark| seconds(mark, "x")).collect::<Vec<_>>();
    assert_eq!((marks("failed"), marks("timed-out")), (vec![5.0], vec![9.0]));
    assert_eq!(path(chart, "errors").matches('M').count(), 2);
}

#[test]
fn one_spike_and_one_dip_survive_among_a_million_samples() {
    let run = Run::new("dense").probe_every(Duration::from_micros(18), "api", |at| {
        match (at * 1e6).round() as u64 {
            7_200_018 => Reply::Ok(500.0),
            9_900_018 => Reply::Ok(100.0),
            _ => Reply::Ok(200.0),
        }
    });
    let source = html(&run.judged());
    assert!(source.len() < 100_000, "{} bytes", source.len());
    let page = parse(&source);
    let chart = charts(&page)[0];
    assert!(heights(chart).contains(&level(chart, "500ms")));
    assert!(heights(chart).contains(&level(chart, "100ms")));
}

#[test]
fn fifty_noisy_probes_under_twenty_faults_stay_small_and_legible() {
    let noisy = |at: f64| match (at * 100.0).round() as u64 % 7 {
        0 => Reply::TimedOut,
        1 => Reply::Failed("status 503"),
        step => Reply::Ok(step as f64 * 40.0),
    };
    let mut run = Run::new("crowd");
    for place in 0..50 {
        run = run.probe_every(Duration::from_millis(10), &format!("probe-{place}"), noisy);
    }
    for place in 0..20 {
        run = run.fault(&format!("fault-{place}"), 3.0 + f64::from(place) * 0.2, 13.0, landed());
    }
    let source = html(&run.hypothesis("p50 < 300ms").hypothesis("error_rate < 5%").judged());
    assert!(source.len() < 1_200_000, "{} bytes", source.len());
    let page = parse(&source);
    let charts = charts(&page);
    assert_eq!(charts.len(), 51);
    assert_eq!(with_class(charts[0], "lane").len(), 20);
    assert_eq!(
        with_class(with_class(charts[1], "drawing")[0], "shade").len(),
        1,
        "overlapping faults are shaded once"
    );
    assert_says(&text(charts[1]), &["20 faults"]);
}
