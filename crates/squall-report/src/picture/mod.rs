//! The dependency map as a picture, for `map` and `explore`.
//!
//! `graph` says what is known, and the other modules only place it. All text is measured and wrapped here, so the
//! picture is plain SVG that needs no script. A page holds one drawing for each range of widths, and its CSS shows one.

mod block;
mod card;
mod columns;
mod graph;
mod key;
mod lanes;
mod sources;
mod standing;
#[cfg(test)]
mod tests;
mod text;

use askama::Template;
use squall_core::search::Exploration;

use self::block::{Block, MARK_RADIUS, Shape};
use self::graph::Graph;
pub use self::sources::Watched;
pub(crate) use self::standing::Standing;
use crate::html::STYLE;

const PICTURE_STYLE: &str = include_str!("../../templates/picture/picture.css");

/// The CSS class and the width of each drawing in a page. `figure.css` never shrinks one by more than a twelfth.
const SIZES: [(&str, f64); 3] = [("wide", WIDE), ("medium", 640.0), ("narrow", 320.0)];
/// About the width of a README on GitHub.
const WIDE: f64 = 880.0;
/// The space between the header, the graph and the key.
const GAP: f64 = 24.0;

/// The picture of what `map` saw, as an SVG file.
pub fn map_svg(watched: &Watched) -> String {
    standalone(&Graph::of_map(watched))
}

/// The picture of what `explore` found, as an SVG file.
pub fn exploration_svg(result: &Exploration) -> String {
    standalone(&Graph::of_exploration(result))
}

pub(crate) fn map_figure(watched: &Watched) -> String {
    figure(&Graph::of_map(watched))
}

/// The picture for a page, in which the mark of finding N links to `#finding-N`.
pub(crate) fn exploration_figure(result: &Exploration) -> String {
    figure(&Graph::of_exploration(result))
}

fn standalone(graph: &Graph) -> String {
    let colours = STYLE.split_once("/* Page */").map_or(STYLE, |(colours, _)| colours);
    format!(
        "{}\n",
        Drawing { style: Some(format!("{colours}{PICTURE_STYLE}")), ..Drawing::new(graph, "alone", WIDE) }
    )
}

fn figure(graph: &Graph) -> String {
    let drawings: String =
        SIZES.iter().map(|(size, width)| Drawing::new(graph, size, *width).to_string()).collect();
    format!("<figure id=\"map\">{drawings}</figure>")
}

#[derive(Template)]
#[template(path = "picture/picture.svg", escape = "html")]
struct Drawing {
    name: String,
    size: &'static str,
    width: f64,
    height: f64,
    /// The stylesheet of a drawing that is a file of its own.
    style: Option<String>,
    blocks: Vec<Block>,
}

impl Drawing {
    fn new(graph: &Graph, size: &'static str, width: f64) -> Self {
        let margin = if width < 400.0 { 12.0 } else { 28.0 };
        let inner = width - 2.0 * margin;
        let calls = columns::draw(graph, inner).unwrap_or_else(|| lanes::draw(graph, inner));
        let (mut blocks, mut top) = (Vec::new(), margin.max(16.0));
        for part in [vec![key::header(graph, inner)], calls, key::footer(graph, inner)] {
            let Some(height) = part.iter().map(|block| block.y + block.height).reduce(f64::max) else {
                continue;
            };
            blocks.extend(part.into_iter().map(|block| block.moved(margin, top)));
            top += height + GAP;
        }
        let height = (top - GAP + margin).ceil();
        Self { name: text::legible(&graph.name), size, width, height, style: None, blocks }
    }
}
