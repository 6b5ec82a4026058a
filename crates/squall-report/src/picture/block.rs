//! Shapes, and groups of them that are filled from the top down.

use super::Standing;
use super::graph::Mark;
use super::text::{Font, LABEL};

/// The height of a line that holds chips or marks.
pub(super) const ROW: f64 = 26.0;
const CHIP_HEIGHT: f64 = 20.0;
pub(super) const MARK_RADIUS: f64 = 11.0;
/// The width that each mark takes in a row of them.
pub(super) const MARK_STEP: f64 = 25.0;
/// The length of an arrow's head. Its line ends where that begins.
pub(super) const HEAD: f64 = 8.0;

pub(super) enum Shape {
    Rect { class: String, x: f64, y: f64, width: f64, height: f64 },
    Path { class: String, outline: String },
    Text { class: String, x: f64, y: f64, text: String },
    Mark { class: &'static str, x: f64, y: f64, number: usize },
}

/// Shapes whose coordinates count from the block's top left corner.
#[derive(Default)]
pub(super) struct Block {
    pub(super) class: &'static str,
    pub(super) x: f64,
    pub(super) y: f64,
    pub(super) width: f64,
    /// How far down it is filled.
    pub(super) height: f64,
    pub(super) shapes: Vec<Shape>,
}

impl Block {
    pub(super) fn new(class: &'static str, width: f64) -> Self {
        Self { class, width, ..Self::default() }
    }

    pub(super) fn moved(self, right: f64, down: f64) -> Self {
        Self { x: self.x + right, y: self.y + down, ..self }
    }

    pub(super) fn path(&mut self, class: &str, outline: String) {
        self.shapes.push(Shape::Path { class: class.to_owned(), outline });
    }

    /// Adds one line of text, whose middle is at the height `middle`.
    pub(super) fn line(&mut self, font: Font, x: f64, middle: f64, text: String) {
        self.shapes.push(Shape::Text {
            class: font.class.to_owned(),
            x,
            y: (middle + font.drop()).round(),
            text,
        });
    }

    /// Adds text at the bottom, wrapped between `left` and `right`.
    pub(super) fn paragraph(&mut self, font: Font, left: f64, right: f64, text: &str) {
        for line in font.wrap(text, right - left) {
            self.line(font, left, self.height + font.line_height() / 2.0, line);
            self.height += font.line_height();
        }
    }

    /// Adds a standing's icon and word, and returns where they end.
    pub(super) fn chip(&mut self, standing: Standing, x: f64, middle: f64) -> f64 {
        let (tone, width) = (standing.tone(), chip_width(standing));
        let y = middle - CHIP_HEIGHT / 2.0;
        self.shapes.push(Shape::Rect { class: format!("chip {tone}"), x, y, width, height: CHIP_HEIGHT });
        self.path(&format!("icon {tone}"), format!("M{} {middle}{}", x + 12.0, standing.icon()));
        let (centre, y, text) = (x + width / 2.0 + 7.0, middle + LABEL.drop(), standing.word().to_owned());
        self.shapes.push(Shape::Text { class: format!("label grade {tone}"), x: centre, y, text });
        x + width
    }

    pub(super) fn mark(&mut self, mark: Mark, x: f64, middle: f64) {
        let class = if mark.is_accepted { "pin accepted" } else { "pin" };
        self.shapes.push(Shape::Mark { class, x, y: middle, number: mark.number });
    }

    /// Adds marks that end at `right`.
    pub(super) fn marks(&mut self, marks: &[Mark], right: f64, middle: f64) {
        for (place, mark) in marks.iter().enumerate() {
            self.mark(*mark, right - MARK_RADIUS - (marks.len() - 1 - place) as f64 * MARK_STEP, middle);
        }
    }

    /// Adds a call's line, and a head whose tip is at `(x, y)`. It points right if `direction` is 1, and left if -1.
    pub(super) fn arrow(
        &mut self,
        standing: Option<Standing>,
        line: String,
        (x, y): (f64, f64),
        direction: f64,
    ) {
        self.path(&Standing::wire_class(standing), line);
        let tone = standing.map_or("neutral", Standing::tone);
        self.path(&format!("head {tone}"), format!("M{x} {y}l{} -5v10z", -direction * (HEAD + 1.0)));
    }
}

pub(super) fn chip_width(standing: Standing) -> f64 {
    LABEL.width(standing.word()) + 28.0
}
