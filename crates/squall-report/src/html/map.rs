//! The page of `map`.

use askama::Template;
use squall_core::words::count;

use super::escape_controls;
use super::prose::Prose;
use crate::picture::{Watched, map_figure};

pub fn map_html(watched: &Watched) -> String {
    escape_controls(
        &Mapped { watched, figure: map_figure(watched), doubts: watched.all_doubts() }.to_string(),
    )
}

#[derive(Template)]
#[template(path = "picture/map.html")]
struct Mapped<'a> {
    watched: &'a Watched<'a>,
    figure: String,
    doubts: Vec<String>,
}
