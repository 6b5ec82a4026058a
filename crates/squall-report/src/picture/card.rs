//! The box of one node: its name and address, and then a row for each call that it gets.

use super::Standing;
use super::block::{Block, MARK_STEP, ROW, Shape};
use super::graph::{Call, Graph, Mark};
use super::text::{FAINT, NAME, PLAIN, legible};

const PADDING: f64 = 11.0;
const SPACE: f64 = 8.0;

pub(super) struct Card {
    pub(super) block: Block,
    /// For each call, the height at which its arrows end.
    pub(super) ports: Vec<f64>,
    /// The middle of the name's first line, which is above every port.
    pub(super) first_line: f64,
}

impl Card {
    /// With `names_callers`, each call says who makes it. Otherwise only those of a node with several calls do.
    pub(super) fn new(graph: &Graph, node: usize, width: f64, names_callers: bool) -> Self {
        let node = &graph.nodes[node];
        let class = match node.calls.as_slice() {
            [] => "node caller",
            [only] if only.callers.is_empty() => "node idle",
            _ => "node",
        };
        let mut block = Block::new(class, width);
        let right = width - PADDING;
        let padding = if node.calls.is_empty() { 14.0 } else { 9.0 };
        block.height = padding;
        let first_line = padding + NAME.line_height() / 2.0;
        block.paragraph(NAME, PADDING, right, &node.name);
        let end = PADDING + NAME.width(&node.name);
        if node.marks.is_empty()
            && !node.detail.is_empty()
            && end + SPACE + FAINT.width(&node.detail) <= right
        {
            block.line(FAINT.with_class("faint last"), right, first_line + 1.0, legible(&node.detail));
        } else {
            add_marks(&mut block, &node.marks, end, first_line);
            block.paragraph(FAINT, PADDING, right, &node.detail);
        }
        let names = |nodes: &[usize]| {
            nodes.iter().map(|from| graph.nodes[*from].name.as_str()).collect::<Vec<_>>().join(", ")
        };
        let mut ports = Vec::new();
        for call in &node.calls {
            if !ports.is_empty() {
                block.path("divider", format!("M{PADDING} {}H{right}", block.height + 4.0));
                block.height += 6.0;
            }
            ports.push(add_call(&mut block, call));
            if !call.callers.is_empty() && (names_callers || node.calls.len() > 1) {
                block.paragraph(FAINT, PADDING, right, &format!("from {}", names(&call.callers)));
            }
            if let dashed @ [_, ..] = call.dashed_callers() {
                block.paragraph(
                    FAINT,
                    PADDING,
                    right,
                    &format!("first called by {} under a fault", names(dashed)),
                );
            }
            call.remarks.iter().for_each(|remark| block.paragraph(FAINT, PADDING, right, remark));
        }
        block.height += padding - if node.calls.is_empty() { 0.0 } else { 2.0 };
        let is_hard = node.calls.iter().any(|call| call.standing == Some(Standing::Hard));
        let class = if is_hard { "box needed" } else { "box" };
        block
            .shapes
            .insert(0, Shape::Rect { class: class.to_owned(), x: 0.0, y: 0.0, width, height: block.height });
        Self { block, ports, first_line }
    }
}

/// Adds the call's standing, facts and marks, and returns the middle of their first row.
fn add_call(block: &mut Block, call: &Call) -> f64 {
    let (right, middle) = (block.width - PADDING, block.height + 1.0 + ROW / 2.0);
    block.height += 1.0 + ROW;
    let mut end = call.standing.map_or(PADDING, |standing| block.chip(standing, PADDING, middle) + SPACE);
    let is_beside = end + PLAIN.width(&call.facts) <= right;
    if is_beside && !call.facts.is_empty() {
        block.line(PLAIN, end, middle, call.facts.clone());
        end += PLAIN.width(&call.facts);
    }
    add_marks(block, &call.marks, end, middle);
    if !is_beside {
        if call.standing.is_none() && call.marks.is_empty() {
            block.height = middle - PLAIN.line_height() / 2.0;
        }
        block.paragraph(PLAIN, PADDING, right, &call.facts);
    }
    middle
}

/// Adds marks to the row at `middle`, which is filled up to `end`, or else in rows of their own at the bottom.
fn add_marks(block: &mut Block, marks: &[Mark], end: f64, middle: f64) {
    let right = block.width - PADDING;
    let room = |from: f64| ((right - from) / MARK_STEP) as usize;
    let (beside, below) = marks.split_at(if marks.len() <= room(end) { marks.len() } else { 0 });
    block.marks(beside, right, middle);
    if !beside.is_empty() {
        block.height = block.height.max(middle + ROW / 2.0);
    }
    for row in below.chunks(room(PADDING).max(1)) {
        block.marks(row, right, block.height + ROW / 2.0);
        block.height += ROW;
    }
}
