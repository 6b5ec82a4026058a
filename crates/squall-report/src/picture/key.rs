//! The words around the graph: its title, the findings, the legend, and what it does not show.

use std::collections::BTreeSet;

use super::Standing;
use super::block::{Block, HEAD, MARK_RADIUS, ROW, chip_width};
use super::graph::Graph;
use super::text::{FAINT, Font, LABEL, NAME, PLAIN, TITLE};

/// From this width on, the footer has two columns.
const TWO_COLUMNS: f64 = 700.0;
const GUTTER: f64 = 36.0;
const GAP: f64 = 16.0;
/// The length of an arrow in the legend.
const SAMPLE: f64 = 36.0;
const HEADING: Font = LABEL.with_class("label faint");

pub(super) fn header(graph: &Graph, width: f64) -> Block {
    let mut block = Block::new("header", width);
    block.paragraph(LABEL.with_class("label brand"), 0.0, width, graph.command);
    let font = if TITLE.wrap(&graph.name, width).len() > 2 { NAME } else { TITLE };
    block.paragraph(font, 0.0, width, &format!("Dependencies of {}", graph.name));
    block.height += 2.0;
    block.paragraph(PLAIN, 0.0, width, &graph.summary);
    block
}

pub(super) fn footer(graph: &Graph, width: f64) -> Vec<Block> {
    let is_split = width >= TWO_COLUMNS;
    let column = if is_split { ((width - GUTTER) / 2.0).floor() } else { width };
    let parts = [findings(graph, column), legend(graph, column), doubts(graph, column), notes(graph, column)];
    let (mut blocks, mut bottoms) = (Vec::new(), [0.0, 0.0]);
    for part in parts.into_iter().filter(|part| !part.shapes.is_empty()) {
        let side = usize::from(is_split && bottoms[1] < bottoms[0]);
        let top = bottoms[side] + GAP;
        bottoms[side] = top + part.height;
        blocks.push(part.moved(side as f64 * (column + GUTTER), top));
    }
    if !blocks.is_empty() {
        let mut rule = Block::new("rule", width);
        rule.path("divider", format!("M0 0H{width}"));
        blocks.push(rule);
    }
    blocks
}

fn section(class: &'static str, heading: &str, width: f64, is_empty: bool) -> Block {
    let mut block = Block::new(class, width);
    if !is_empty {
        block.paragraph(HEADING, 0.0, width, heading);
        block.height += 3.0;
    }
    block
}

/// Adds text from `left` on, as a row that is high enough for a chip or a mark. Returns the middle of its first line.
fn row(block: &mut Block, left: f64, text: &str) -> f64 {
    let (middle, margin) = (block.height + ROW / 2.0, (ROW - PLAIN.line_height()) / 2.0);
    block.height += margin;
    block.paragraph(PLAIN, left, block.width, text);
    block.height += margin;
    middle
}

fn findings(graph: &Graph, width: f64) -> Block {
    let mut block = section("findings", "Findings, marked where they lie", width, graph.findings.is_empty());
    for (mark, heading) in &graph.findings {
        let middle = row(&mut block, 2.0 * MARK_RADIUS + 8.0, heading);
        block.mark(*mark, MARK_RADIUS, middle);
    }
    block
}

fn legend(graph: &Graph, width: f64) -> Block {
    let standings: BTreeSet<Option<Standing>> = graph.calls().map(|call| call.standing).collect();
    let mut block = section("key", "Legend", width, standings.is_empty());
    let chips = standings.iter().flatten().map(|standing| chip_width(*standing) + 8.0).fold(0.0, f64::max);
    for standing in standings {
        let meaning = standing.map_or("calls that were seen, from the caller", Standing::meaning);
        let middle = row(&mut block, SAMPLE + 8.0 + chips, meaning);
        if graph
            .calls()
            .any(|call| call.standing == standing && call.callers.len() > call.dashed_callers().len())
        {
            block.arrow(standing, format!("M0 {middle}H{}", SAMPLE - HEAD), (SAMPLE, middle), 1.0);
        }
        if let Some(standing) = standing {
            block.chip(standing, SAMPLE + 8.0, middle);
        }
    }
    if graph.calls().any(|call| !call.dashed_callers().is_empty()) {
        let middle = row(&mut block, SAMPLE + 8.0, "calls that were first seen under a fault");
        block.arrow(
            Some(Standing::Fallback),
            format!("M0 {middle}H{}", SAMPLE - HEAD),
            (SAMPLE, middle),
            1.0,
        );
    }
    block
}

fn doubts(graph: &Graph, width: f64) -> Block {
    let mut block = section("doubts", "What this does not show", width, graph.doubts.is_empty());
    for doubt in &graph.doubts {
        block.height += 3.0;
        block.paragraph(PLAIN, 0.0, width, doubt);
    }
    block
}

fn notes(graph: &Graph, width: f64) -> Block {
    let mut block = Block::new("notes", width);
    block.paragraph(FAINT, 0.0, width, &graph.notes.join(" "));
    block
}
