//! The layout for little width or long chains: the cards in one column, and beside them a lane for each caller.

use super::block::{Block, HEAD};
use super::card::Card;
use super::graph::Graph;

/// The distance between two lanes, unless all of them together would be wider than a third of the picture.
const LANE: f64 = 13.0;
/// How much of each call's own line shows between the innermost lane and its card.
const BRANCH: f64 = 32.0;
const BEND: f64 = 7.0;
const GAP: f64 = 8.0;
/// The gap below a caller, in which its line runs to its lane.
const GAP_BELOW_A_CALLER: f64 = 20.0;

pub(super) fn draw(graph: &Graph, width: f64) -> Vec<Block> {
    let (arrows, (order, _)) = (graph.arrows(), graph.walk());
    let mut row = vec![0; order.len()];
    order.iter().enumerate().for_each(|(place, node)| row[*node] = place);
    // The first and the last row that each caller's line reaches.
    let mut spans: Vec<Option<(usize, usize)>> = vec![None; order.len()];
    for arrow in &arrows {
        let (first, last) = spans[arrow.from].unwrap_or((row[arrow.from], row[arrow.from]));
        spans[arrow.from] = Some((first.min(row[arrow.to]), last.max(row[arrow.to])));
    }
    let lanes = assign_lanes(&spans);
    let outermost = lanes.iter().flatten().max().map(|lane| *lane as f64);
    let step = outermost.map_or(0.0, |lane| LANE.min((width / 3.0 - BRANCH - LANE) / lane.max(1.0)));
    let indent = outermost.map_or(0.0, |lane| (LANE + lane * step + BRANCH).ceil());

    let (mut cards, mut top) = (Vec::new(), 0.0);
    for node in &order {
        // No line passes beside the first card, unless something calls it.
        let x = if cards.is_empty() && graph.nodes[*node].calls.is_empty() { 0.0 } else { indent };
        let card = Card::new(graph, *node, width - x, graph.has_several_callers());
        let height = card.block.height;
        cards.push(Card { block: card.block.moved(x, top), ..card });
        top += height + if spans[*node].is_some() { GAP_BELOW_A_CALLER } else { GAP };
    }

    let (mut trunks, mut wires) = (Block::new("wires", width), Block::new("wires", width));
    for arrow in &arrows {
        let (from, to) = (&cards[row[arrow.from]].block, &cards[row[arrow.to]]);
        let x = (indent - BRANCH - lanes[arrow.from].unwrap_or(0) as f64 * step).round();
        let (bottom, y) = (from.y + from.height, to.block.y + to.ports[arrow.call]);
        let bend = if y > bottom { BEND } else { -BEND };
        let level = bottom + GAP_BELOW_A_CALLER / 2.0;
        let start = match from.x < x {
            true => format!("M{x} {bottom}"),
            false => format!(
                "M{} {bottom}V{}q0 {BEND} -{BEND} {BEND}H{}q-{BEND} 0 -{BEND} {bend}",
                from.x + 2.0 * BEND + 4.0,
                level - BEND,
                x + BEND
            ),
        };
        trunks.path("trunk", format!("{start}V{}", y - bend));
        trunks.height = trunks.height.max(level);
        let line = format!("M{x} {}q0 {bend} {BEND} {bend}H{}", y - bend, indent - HEAD);
        wires.arrow(arrow.standing, line, (indent, y), 1.0);
    }
    let lines = [trunks, wires].into_iter().filter(|block| !block.shapes.is_empty());
    lines.chain(cards.into_iter().map(|card| card.block)).collect()
}

/// Gives each span the innermost lane that is free, the shortest first, so that few lines cross.
fn assign_lanes(spans: &[Option<(usize, usize)>]) -> Vec<Option<usize>> {
    let mut waiting: Vec<_> =
        spans.iter().enumerate().filter_map(|(node, span)| Some((node, (*span)?))).collect();
    waiting.sort_by_key(|(_, (first, last))| last - first);
    let (mut lanes, mut taken) = (vec![None; spans.len()], Vec::<Vec<(usize, usize)>>::new());
    for (node, (first, last)) in waiting {
        let is_free = |lane: &Vec<(usize, usize)>| lane.iter().all(|other| other.1 < first || last < other.0);
        let lane = taken.iter().position(is_free).unwrap_or(taken.len());
        taken.resize(taken.len().max(lane + 1), Vec::new());
        taken[lane].push((first, last));
        lanes[node] = Some(lane);
    }
    lanes
}
