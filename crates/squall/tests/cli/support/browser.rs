//! A tab in each real browser. A test opens both on one run, so that the run is made only once.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use super::{PATIENCE, repository, wait_until};

/// One tab of a browser that belongs to this test.
pub(crate) struct Tab {
    pub(crate) engine: &'static str,
    driver: RefCell<Child>,
}

impl Tab {
    /// Starts Chromium and Firefox, and returns once both are ready. Call it before a run whose time matters begins.
    pub(crate) fn in_each_browser() -> [Self; 2] {
        let tabs = ["chromium", "firefox"].map(Self::start);
        tabs.iter().for_each(|tab| drop(tab.evaluate("0")));
        tabs
    }

    fn start(engine: &'static str) -> Self {
        let mut node = Command::new("node");
        node.env("NODE_PATH", repository().join("target/clients/web/node_modules"));
        node.arg(repository().join("crates/squall/tests/cli/support/browser.cjs")).arg(engine);
        let driver = node.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { engine, driver: RefCell::new(driver) }
    }

    fn try_call(&self, call: &Value) -> Result<Value, Value> {
        let mut driver = self.driver.borrow_mut();
        writeln!(driver.stdin.as_mut().unwrap(), "{call}").unwrap();
        let mut line = String::new();
        BufReader::new(driver.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert!(!line.is_empty(), "{} has gone", self.engine);
        let mut answer: Value = serde_json::from_str(&line).unwrap();
        if answer["error"].is_null() { Ok(answer["value"].take()) } else { Err(answer["error"].take()) }
    }

    /// Makes one of the calls that `browser.cjs` lists, as in `json!(["hover", "svg", 0.5, 0.5])`.
    #[track_caller]
    pub(crate) fn call(&self, call: Value) -> Value {
        self.try_call(&call).unwrap_or_else(|error| panic!("{}: {call}: {error}", self.engine))
    }

    /// Loads a page, and returns its HTTP status.
    #[track_caller]
    pub(crate) fn open(&self, url: &str) -> Value {
        self.call(json!(["open", url]))
    }

    #[track_caller]
    pub(crate) fn open_file(&self, path: &Path) {
        self.open(&format!("file://{}", path.display()));
    }

    #[track_caller]
    pub(crate) fn evaluate(&self, expression: &str) -> Value {
        self.call(json!(["evaluate", expression]))
    }

    /// The text that a reader sees in the first element that matches, or nothing if none does.
    #[track_caller]
    pub(crate) fn text(&self, selector: &str) -> String {
        self.evaluate(&text_of(selector)).as_str().unwrap().to_owned()
    }

    /// Waits until the expression is true. It may throw until then, as it does while the tab loads another page.
    #[track_caller]
    pub(crate) fn wait_for(&self, expression: &str) {
        let call = json!(["evaluate", format!("Boolean({expression})")]);
        let began = std::time::Instant::now();
        wait_until(expression, || {
            let holds = self.try_call(&call) == Ok(Value::Bool(true));
            let may_wait = holds || began.elapsed() < PATIENCE;
            assert!(may_wait, "{} never had {expression}. It shows:\n{}", self.engine, self.text("body"));
            holds
        });
    }

    #[track_caller]
    pub(crate) fn wait_for_text(&self, selector: &str, text: &str) {
        self.wait_for(&format!("({}).includes({})", text_of(selector), json!(text)));
    }

    /// Checks that no script has thrown, and that the page does not scroll sideways.
    #[track_caller]
    pub(crate) fn assert_sound(&self) {
        assert_eq!(self.call(json!(["errors"])), json!([]), "{}", self.engine);
        let overflow = self.evaluate("document.documentElement.scrollWidth - innerWidth");
        assert!(overflow.as_i64().unwrap() <= 0, "{} scrolls {overflow}px sideways", self.engine);
    }
}

fn text_of(selector: &str) -> String {
    format!("document.querySelector({})?.innerText ?? ''", json!(selector))
}

impl Drop for Tab {
    /// The driver closes its browser when its stdin ends, which `wait` sees to.
    fn drop(&mut self) {
        let _ = self.driver.get_mut().wait();
    }
}
