//! The two ways to show progress. Both ignore write errors: a run does not need its audience.

use std::fs::File;
use std::io::{self, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anstream::adapter::strip_str;
use console::Term;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle, TermLike};
use squall_core::units::format_duration;

use super::narrator::{Line, Status};
use crate::terminal::{FAINT, PLAIN, STRONG, paint};

/// The width of the time that begins each line, with its gutter.
const TIME_COLUMNS: usize = 9;
const BAR_STEPS: u64 = 1000;
const BAR: &str = "{prefix}  {wide_bar}\n{wide_msg}";

pub(super) trait Screen {
    /// Keeps a line in the scrollback.
    fn line(&mut self, at: Duration, line: &Line);

    /// Called several times a second while nothing else happens.
    fn status(&mut self, status: &Status);
}

fn styled(at: Duration, line: &Line) -> String {
    let at = paint(FAINT, &format!("{:>6.1}s", at.as_secs_f64()));
    format!("{at}  {}  {}", paint(line.style, &format!("{:<8}", line.topic)), line.text)
}

pub(super) struct LineScreen<W> {
    out: W,
    heartbeat: Duration,
    last_line: Instant,
}

impl<W> LineScreen<W> {
    pub(super) fn new(out: W, heartbeat: Duration) -> Self {
        Self { out, heartbeat, last_line: Instant::now() }
    }
}

impl<W: Write> Screen for LineScreen<W> {
    fn line(&mut self, at: Duration, line: &Line) {
        // One write, so that other writers cannot split the line.
        let _ = self.out.write_all(format!("{}\n", strip_str(&styled(at, line))).as_bytes());
        self.last_line = Instant::now();
    }

    fn status(&mut self, status: &Status) {
        if self.last_line.elapsed() >= self.heartbeat {
            let text = if status.text.is_empty() { "still going".to_owned() } else { status.text.clone() };
            self.line(status.at, &Line { style: PLAIN, topic: status.stage, text });
        }
    }
}

/// Lines above a bar, which is cleared when this is dropped.
pub(super) struct BarScreen {
    bar: ProgressBar,
    colour: bool,
    /// Whether the bar is visible. It stays hidden until there is a status to put on it.
    shown: bool,
}

impl BarScreen {
    pub(super) fn new(terminal: File, colour: bool) -> Self {
        let target = ProgressDrawTarget::term_like(Box::new(Frames { terminal, frame: Mutex::default() }));

        let bar = ProgressBar::with_draw_target(Some(BAR_STEPS), target)
            .with_style(style(""))
            .with_finish(ProgressFinish::AndClear);
        Self { bar, colour, shown: false }
    }

    fn fit(&self, styled: String) -> String {
        if self.colour { styled } else { strip_str(&styled).to_string() }
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template)
        .unwrap_or_else(|_| ProgressStyle::default_bar())
        .progress_chars("━╸·")
}

impl Screen for BarScreen {
    fn line(&mut self, at: Duration, line: &Line) {
        self.bar.println(self.fit(styled(at, line)));
    }

    fn status(&mut self, status: &Status) {
        let planned = status.planned.filter(|planned| !planned.is_zero());
        let left = planned.map(|planned| planned.saturating_sub(status.done).as_secs_f64().ceil() as u64);
        let text = left.map(|left| format!("{:>4} left", format_duration(Duration::from_secs(left))));
        let stage = Line { style: STRONG, topic: status.stage, text: text.unwrap_or_default() };
        self.bar.set_prefix(self.fit(styled(status.at, &stage)));
        self.bar.set_message(format!("{:TIME_COLUMNS$}{}", "", status.text));
        if !std::mem::replace(&mut self.shown, true) {
            self.bar.set_style(style(BAR));
        }
        let share = planned.map_or(0.0, |planned| status.done.div_duration_f64(planned));
        self.bar.set_position((share * BAR_STEPS as f64) as u64);
    }
}

/// A terminal that gets each frame in one write, and never through the lock of `io::stderr()`.
#[derive(Debug)]
struct Frames {
    terminal: File,
    frame: Mutex<String>,
}

impl Frames {
    fn frame(&self) -> MutexGuard<'_, String> {
        self.frame.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn move_cursor(&self, steps: usize, direction: char) -> io::Result<()> {
        // A terminal reads zero steps as one.
        if steps == 0 { Ok(()) } else { self.write_str(&format!("\x1b[{steps}{direction}")) }
    }
}

impl TermLike for Frames {
    fn width(&self) -> u16 {
        Term::stderr().size().1
    }

    fn height(&self) -> u16 {
        Term::stderr().size().0
    }

    fn move_cursor_up(&self, steps: usize) -> io::Result<()> {
        self.move_cursor(steps, 'A')
    }

    fn move_cursor_down(&self, steps: usize) -> io::Result<()> {
        self.move_cursor(steps, 'B')
    }

    fn move_cursor_right(&self, steps: usize) -> io::Result<()> {
        self.move_cursor(steps, 'C')
    }

    fn move_cursor_left(&self, steps: usize) -> io::Result<()> {
        self.move_cursor(steps, 'D')
    }

    fn write_line(&self, text: &str) -> io::Result<()> {
        self.write_str(text)?;
        self.write_str("\n")
    }

    fn write_str(&self, text: &str) -> io::Result<()> {
        self.frame().push_str(text);
        Ok(())
    }

    fn clear_line(&self) -> io::Result<()> {
        self.write_str("\r\x1b[2K")
    }

    fn flush(&self) -> io::Result<()> {
        let frame = std::mem::take(&mut *self.frame());
        (&self.terminal).write_all(frame.as_bytes())
    }
}
