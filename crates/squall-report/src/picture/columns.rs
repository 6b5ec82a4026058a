//! The layered layout: callers on the left, and what they call in the next column.
//!
//! An arrow that skips a column has a slot of its own there, so no line ever passes behind a card.

use super::block::{Block, HEAD};
use super::card::Card;
use super::graph::{Arrow, Graph};

const CARD_WIDTHS: (f64, f64) = (170.0, 330.0);
/// The width of a column that holds only callers, as a share of the others'.
const NARROW: f64 = 0.66;
const LEAST_GUTTER: f64 = 52.0;
const GAP: f64 = 12.0;
/// With more cards than this in the second column, some of them go to the other side of their callers.
const MOST_ON_ONE_SIDE: usize = 9;
const SWEEPS: usize = 8;

/// A place in a column, for a card or for an arrow that passes.
#[derive(Default)]
struct Slot {
    column: usize,
    top: f64,
    height: f64,
    /// The slots that arrows join it to.
    neighbours: Vec<usize>,
}

/// `None` if the columns would be too narrow.
pub(super) fn draw(graph: &Graph, width: f64) -> Option<Vec<Block>> {
    let (arrows, (order, left)) = (graph.arrows(), graph.walk());
    let ranks = ranks(graph, &arrows, &left);
    let mut spread = ranks.clone();
    spread_to_both_sides(&mut spread, &arrows, &order);
    let (ranks, spans) = [spread, ranks].into_iter().find_map(|ranks| {
        let spans = spans(graph, &ranks, width)?;
        Some((ranks, spans))
    })?;
    let cards: Vec<Card> =
        ranks.iter().enumerate().map(|(node, rank)| Card::new(graph, node, spans[*rank].1, false)).collect();
    let slot_of =
        |(card, rank): (&Card, &usize)| Slot { column: *rank, height: card.block.height, ..Slot::default() };
    let mut slots: Vec<Slot> = cards.iter().zip(&ranks).map(slot_of).collect();
    let routes: Vec<Vec<usize>> = arrows.iter().map(|arrow| route(&mut slots, arrow)).collect();
    let mut columns = vec![Vec::new(); spans.len()];
    order.into_iter().chain(cards.len()..slots.len()).for_each(|slot| columns[slots[slot].column].push(slot));
    arrange(&mut slots, &mut columns);

    let mut wires = Block::new("wires", width);
    // The hard calls come first in the list, and are drawn on top.
    for (arrow, route) in arrows.iter().zip(&routes).rev() {
        let goes_right = ranks[arrow.to] >= ranks[arrow.from];
        let direction = if goes_right { 1.0 } else { -1.0 };
        let sides = |slot: usize| {
            let (x, width) = spans[slots[slot].column];
            if goes_right { (x, x + width) } else { (x + width, x) }
        };
        let tip = (sides(arrow.to).0, slots[arrow.to].top + cards[arrow.to].ports[arrow.call]);
        let end = (tip.0 - direction * HEAD, tip.1);
        // On a side at which arrows also end, a line starts above them.
        let ends_there =
            |other: &Arrow| other.to == arrow.from && (ranks[other.from] > ranks[other.to]) == goes_right;
        let card = &cards[arrow.from];
        let is_shared = arrow.from == arrow.to || arrows.iter().any(ends_there);
        let exit = if is_shared { card.first_line } else { (card.block.height / 2.0).round() };
        let mut at = (sides(arrow.from).1, slots[arrow.from].top + exit);
        let mut line = format!("M{} {}", at.0, at.1);
        for passed in route {
            let ((near, far), y) = (sides(*passed), slots[*passed].top);
            line += &format!("{}H{far}", curve(at, (near, y)));
            at = (far, y);
        }
        line += &curve(at, end);
        if arrow.from == arrow.to {
            let (side, bend, from, (x, y)) = (tip.0, tip.0 - 26.0, at.1, end);
            line = format!("M{side} {from}C{bend} {from} {bend} {y} {x} {y}");
        }
        wires.arrow(arrow.standing, line, tip, direction);
    }
    let placed =
        cards.into_iter().zip(&slots).map(|(card, slot)| card.block.moved(spans[slot.column].0, slot.top));
    wires.height = slots.iter().map(|slot| slot.top + slot.height).fold(0.0, f64::max);
    Some([wires].into_iter().chain(placed).collect())
}

/// A line that leaves `from` and reaches `to` level.
fn curve(from: (f64, f64), to: (f64, f64)) -> String {
    let middle = (from.0 + to.0) / 2.0;
    format!("C{middle} {} {middle} {} {} {}", from.1, to.1, to.0, to.1)
}

/// The column of each node, which is one past that of its furthest caller. `left` is as in [`Graph::walk`].
fn ranks(graph: &Graph, arrows: &[Arrow], left: &[usize]) -> Vec<usize> {
    let mut turn = vec![0; left.len()];
    left.iter().rev().enumerate().for_each(|(place, node)| turn[*node] = place);
    let mut forward: Vec<&Arrow> = arrows.iter().filter(|arrow| turn[arrow.from] < turn[arrow.to]).collect();
    forward.sort_by_key(|arrow| turn[arrow.from]);
    // A dependency that nothing called stands among the others, and not among the callers.
    let is_idle = |node: usize| {
        !forward.is_empty()
            && !graph.nodes[node].calls.is_empty()
            && arrows.iter().all(|arrow| arrow.from != node && arrow.to != node)
    };
    let mut ranks: Vec<usize> = (0..left.len()).map(|node| usize::from(is_idle(node))).collect();
    forward.iter().for_each(|arrow| ranks[arrow.to] = ranks[arrow.to].max(ranks[arrow.from] + 1));
    ranks
}

/// Halves a long second column, by moving the last of its cards that call nothing to a new column on the left.
fn spread_to_both_sides(ranks: &mut [usize], arrows: &[Arrow], order: &[usize]) {
    let second: Vec<usize> = order.iter().copied().filter(|node| ranks[*node] == 1).collect();
    let leaves = second.iter().rev().filter(|node| arrows.iter().all(|arrow| arrow.from != **node));
    let moved: Vec<_> = leaves.take(second.len() / 2).collect();
    if second.len() > MOST_ON_ONE_SIDE && !moved.is_empty() {
        ranks.iter_mut().for_each(|rank| *rank += 1);
        moved.into_iter().for_each(|node| ranks[*node] = 0);
    }
}

/// The left edge and the width of each column, if there are several and they fit.
fn spans(graph: &Graph, ranks: &[usize], width: f64) -> Option<Vec<(f64, f64)>> {
    let gutters = *ranks.iter().max().filter(|last| **last > 0)?;
    let mut shares = vec![NARROW; gutters + 1];
    graph
        .nodes
        .iter()
        .zip(ranks)
        .filter(|(node, _)| !node.calls.is_empty())
        .for_each(|(_, rank)| shares[*rank] = 1.0);
    let (total, gutters): (f64, f64) = (shares.iter().sum(), gutters as f64);
    let card = ((width - (LEAST_GUTTER * gutters).max(width * 0.17)) / total).min(CARD_WIDTHS.1);
    let gutter = (width - card * total) / gutters;
    let mut x = 0.0_f64;
    let spans = shares.iter().map(|share| {
        let span = (x.round(), (card * share).floor());
        x += card * share + gutter;
        span
    });
    (card >= CARD_WIDTHS.0).then(|| spans.collect())
}

/// Adds a slot in each column that the arrow passes, and returns those in its order.
fn route(slots: &mut Vec<Slot>, arrow: &Arrow) -> Vec<usize> {
    let (from, to) = (slots[arrow.from].column, slots[arrow.to].column);
    let passed: Vec<usize> =
        if from < to { (from + 1..to).collect() } else { (to + 1..from).rev().collect() };
    let route: Vec<usize> = (slots.len()..slots.len() + passed.len()).collect();
    slots.extend(passed.into_iter().map(|column| Slot { column, ..Slot::default() }));
    let chain = [&[arrow.from], route.as_slice(), &[arrow.to]].concat();
    for pair in chain.windows(2).filter(|pair| pair[0] != pair[1]) {
        slots[pair[0]].neighbours.push(pair[1]);
        slots[pair[1]].neighbours.push(pair[0]);
    }
    route
}

/// Orders each column so that few arrows cross, and moves each slot as near to its neighbours as the others allow.
fn arrange(slots: &mut [Slot], columns: &mut [Vec<usize>]) {
    let length = |column: &Vec<usize>| column.iter().map(|slot| slots[*slot].height + GAP).sum::<f64>();
    let height = columns.iter().map(length).fold(0.0, f64::max);
    for sweep in 0..SWEEPS {
        for (index, column) in columns.iter_mut().enumerate() {
            // In the first sweep, only the columns to the left have their places.
            let wish = |slot: usize| {
                let known = slots[slot].neighbours.iter().map(|other| &slots[*other]);
                let middles: Vec<f64> = (known.filter(|other| sweep > 0 || other.column < index))
                    .map(|other| other.top + other.height / 2.0)
                    .collect();
                (!middles.is_empty()).then(|| middles.iter().sum::<f64>() / middles.len() as f64)
            };
            let mut wishes: Vec<(usize, Option<f64>)> =
                column.iter().map(|slot| (*slot, wish(*slot))).collect();
            if sweep == 0 {
                wishes
                    .sort_by(|one, other| one.1.unwrap_or(f64::MAX).total_cmp(&other.1.unwrap_or(f64::MAX)));
                *column = wishes.iter().map(|(slot, _)| *slot).collect();
            }
            let wishes: Vec<_> = wishes
                .iter()
                .map(|(slot, wish)| (slots[*slot].height, wish.unwrap_or(height / 2.0)))
                .collect();
            column.iter().zip(stack(&wishes, height)).for_each(|(slot, top)| slots[*slot].top = top);
        }
    }
}

/// The tops of slots that keep their order, lie within `height`, and have their middles as near as they can to where
/// they wish. Each slot is given as its height and that wish. This is isotonic regression by pooling adjacent violators.
fn stack(wishes: &[(f64, f64)], height: f64) -> Vec<f64> {
    let (mut packed, mut length) = (Vec::new(), 0.0);
    // The runs of slots that touch, each with the sum of how far its members wish to lie below their packed tops.
    let mut runs: Vec<(f64, usize)> = Vec::new();
    let shift = |(sum, members): (f64, usize)| sum / members as f64;
    for (own, wish) in wishes {
        let mut run = (wish - own / 2.0 - length, 1);
        while let Some(above) = runs.pop_if(|above| shift(*above) > shift(run)) {
            run = (run.0 + above.0, run.1 + above.1);
        }
        runs.push(run);
        packed.push(length);
        length += own + GAP;
    }
    let shifts = runs.into_iter().flat_map(|run| std::iter::repeat_n(shift(run), run.1));
    packed.iter().zip(shifts).map(|(top, shift)| top + shift.min(height - length).max(0.0).round()).collect()
}
