use serde_json::json;
use squall_core::map::{Counted, Dependency, Edge, Map, Method, Rate, Source, WireProtocol};
use squall_core::result::Verdict;
use squall_core::search::{self, Class, Exploration, FaultSite, Finding, FindingId, Grade, Harm};

use super::graph::{Call, Mark, Node};
use super::*;

/// A graph of `size` nodes with these calls, each from one index to another.
fn graph_of(size: usize, calls: &[(usize, usize)]) -> Graph {
    let node = |index| Node { name: "service.".repeat(1 + index % 5), ..Node::default() };
    let mut graph = Graph { nodes: (0..size).map(node).collect(), ..Graph::default() };
    for (place, (from, to)) in calls.iter().enumerate() {
        graph.nodes[*to].calls.push(Call {
            callers: vec![*from],
            standing: Some([Standing::Hard, Standing::Soft, Standing::Fallback][place % 3]),
            facts: "postgres · 1200 calls · 400/s".to_owned(),
            marks: (1..=place % 9).map(|number| Mark { number, is_accepted: false }).collect(),
            ..Call::default()
        });
    }
    graph
}

fn cards(drawing: &Drawing) -> Vec<&Block> {
    drawing.blocks.iter().filter(|block| block.class.starts_with("node")).collect()
}

#[test]
fn any_graph_has_each_card_and_arrow_once_and_no_card_covers_another() {
    let mut state = 1_u64;
    let mut below = |limit: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) as usize % limit
    };
    for _ in 0..200 {
        let size = 1 + below(31);
        let callers = 1 + below(size);
        let calls: Vec<_> = (0..below(2 * size)).map(|_| (below(callers), below(size))).collect();
        for (class, width) in SIZES {
            let drawing = Drawing::new(&graph_of(size, &calls), class, width);
            let cards = cards(&drawing);
            assert_eq!(cards.len(), size);
            let wires = drawing.blocks.iter().filter(|block| block.class == "wires");
            let heads = wires
                .flat_map(|block| &block.shapes)
                .filter(|shape| matches!(shape, Shape::Path { class, .. } if class.starts_with("head")));
            assert_eq!(heads.count(), calls.len());
            for (place, card) in cards.iter().enumerate() {
                assert!(card.width >= 110.0 && card.x + card.width <= width, "{calls:?} at {width}");
                assert!(card.y + card.height <= drawing.height, "{calls:?} at {width}");
                let is_clear = |other: &&Block| {
                    (card.x - other.x).max(0.0) >= other.width
                        || (other.x - card.x) >= card.width
                        || (card.y - other.y) >= other.height
                        || (other.y - card.y) >= card.height
                };
                assert!(cards[..place].iter().all(is_clear), "{calls:?} at {width}");
            }
        }
    }
}

#[test]
fn a_chain_runs_from_left_to_right_even_if_it_is_a_cycle() {
    let drawing = Drawing::new(&graph_of(3, &[(0, 1), (1, 2), (2, 0)]), "wide", WIDE);
    assert!(cards(&drawing).is_sorted_by(|one, next| one.x + one.width < next.x));
}

#[test]
fn thirty_dependencies_stand_on_both_sides_of_their_caller() {
    let calls: Vec<_> = (1..=30).map(|to| (0, to)).collect();
    let drawing = Drawing::new(&graph_of(31, &calls), "wide", WIDE);
    let cards = cards(&drawing);
    assert_eq!(cards.iter().filter(|card| card.x < cards[0].x).count(), 15);
}

/// The calls of one Compose service to another.
fn between(caller: &str, server: &str) -> Dependency {
    let place = |service| json!({ "composeService": service });
    Dependency {
        name: format!("{caller}-{server}"),
        address: format!("{server}:80"),
        protocol: WireProtocol::Http,
        connections: 1,
        failed_connections: 0,
        requests: Some(9),
        rate: Some(Rate { count: 9, of: Counted::Calls, seconds: 2.0 }),
        routes: Vec::new(),
        statements: Vec::new(),
        callers: vec![caller.to_owned()],
        sources: vec![Source { program: caller.to_owned(), serves: None, first_under_fault: false }],
        served_by: None,
        decrypted: false,
        spared: None,
        index: 0,
        dialled: ([127, 0, 0, 1], 80).into(),
        is_reached: true,
        edge: Some(Edge { from: place(caller), to: Some(place(server)) }),
    }
}

fn finding_at(sites: Vec<FaultSite>) -> Finding {
    Finding {
        id: FindingId::new(Harm::Outage, ["db"], None),
        class: Class::Outage,
        accepted: false,
        evidence: String::new(),
        remedy: String::new(),
        command: String::new(),
        run_id: String::new(),
        faults: vec!["fault".to_owned(); sites.len()],
        sites,
        scenario: String::new(),
        cause: String::new(),
        symptom: None,
        diagnosis: None,
        alike: Vec::new(),
        confirmed: true,
        outlived: false,
        output: Vec::new(),
    }
}

fn search_of_a_stack() -> Exploration {
    let mut late = Dependency { rate: None, ..between("app", "replica") };
    late.sources[0].first_under_fault = true;
    let dependencies = vec![between("web", "app"), between("web", "db"), between("app", "db"), late];
    let spared = search::Dependency {
        spared: Some("no grant".into()),
        ..search::Dependency::new("web-db", Grade::Unknown)
    };
    let graded = [("web-app", Grade::Hard), ("app-db", Grade::Soft), ("app-replica", Grade::Unknown)];
    let graded = graded.map(|(proxy, grade)| search::Dependency::new(proxy, grade));
    Exploration {
        name: "<shop>\u{1}".to_owned(),
        verdict: Verdict::Violated,
        summary: String::new(),
        findings: vec![
            finding_at(vec![FaultSite::Calls("app-db".into()), FaultSite::Calls("app-replica".into())]),
            finding_at(vec![FaultSite::Server("web-app".into())]),
        ],
        no_longer_found: Vec::new(),
        dependencies: graded.into_iter().chain([spared]).collect(),
        map: Some(Map {
            interception: Method::Redirect,
            complete: true,
            dependencies,
            unseen: Vec::new(),
            interrupted_calls: 0,
        }),
        gaps: Vec::new(),
        covered: Vec::new(),
        not_covered: Vec::new(),
        candidates: Vec::new(),
        unsettled: Vec::new(),
        untried_count: 2,
        untried: Vec::new(),
        stopped: None,
        trials: Vec::new(),
        logs: Vec::new(),
    }
}

#[test]
fn a_stack_has_one_card_for_each_service_and_its_findings_where_their_faults_were() {
    let graph = Graph::of_exploration(&search_of_a_stack());
    let numbers = |marks: &[Mark]| marks.iter().map(|mark| mark.number).collect::<Vec<_>>();
    let describe = |arrow: graph::Arrow| {
        let (from, to) = (&graph.nodes[arrow.from], &graph.nodes[arrow.to]);
        let Call { facts, remarks, marks, .. } = &to.calls[arrow.call];
        let grade = arrow.standing.unwrap().word();
        format!(
            "{} > {}{:?}: {grade}{:?} {facts} {remarks:?}",
            from.name,
            to.name,
            numbers(&to.marks),
            numbers(marks)
        )
    };
    assert_eq!(
        graph.arrows().into_iter().map(describe).collect::<Vec<_>>(),
        [
            "web > app[2]: hard[] http · 9 calls · 4.5/s []",
            "app > db[]: soft[1] http · 9 calls · 4.5/s []",
            "app > replica[]: fallback[1] http []",
            r#"web > db[]: not tried[] http · 9 calls · 4.5/s ["no grant"]"#,
        ]
    );
    assert_eq!(graph.nodes.len(), 4);
    assert_eq!(graph.doubts, ["Not tried: 2 sets of faults."]);
}

#[test]
fn a_search_that_is_read_back_from_its_json_has_the_same_page() {
    let result = search_of_a_stack();
    let stored: Exploration = serde_json::from_str(&serde_json::to_string(&result).unwrap()).unwrap();
    assert_eq!(crate::exploration_html(&stored), crate::exploration_html(&result));
}

#[test]
fn the_file_is_xml_with_its_colours_and_without_links() {
    let file = exploration_svg(&search_of_a_stack());
    let document = roxmltree::Document::parse(&file).unwrap();
    let text_of =
        |tag| document.descendants().find(|node| node.has_tag_name(tag)).and_then(|node| node.text());
    assert_eq!(text_of("title"), Some("Squall map: <shop>\\u{1}"));
    let style = text_of("style").unwrap();
    assert!(
        style.contains("--bad:") && style.contains("prefers-color-scheme: dark") && !style.contains("body")
    );
    assert!(!file.contains("href"));
}
