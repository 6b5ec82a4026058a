//! Snapshots of what commands print.
//!
//! A test records finished commands in a [`Transcript`], which is compared with the test's file in `snapshots/` when
//! it is dropped. After a deliberate change, run the test with `INSTA_UPDATE=always` and read the file's diff.

use std::cell::RefCell;
use std::fmt::Write;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use super::{BINARY, Finished, repository};

/// Makes the [`Transcript`] of the test function in which it stands.
macro_rules! transcript {
    () => {
        $crate::support::Transcript::new(std::any::type_name_of_val(&|| ()))
    };
}
pub(crate) use transcript;

/// Patterns for what differs from one run or machine to the next, each with its replacement.
const MASKS: &[(&str, &str)] = &[
    // Progress lines and these warnings are left out, since whether they appear depends on how busy the machine is.
    (r"(?m)^ *\d+\.\ds  \w+ .*\n", ""),
    (r"(?m)^warning: (probe `.*` skipped \d+ tick|the load could not keep its rate).*\n", ""),
    // An address from `free_address`. The mask is as wide, so that a diagnostic's carets stay in line.
    (r"127(\.[12]\d\d){3}:\d{5}", "127.xxx.xxx.xxx:xxxxx"),
    (r"127(\.[12]\d\d){3}", "127.xxx.xxx.xxx"),
    // The end of such an address, where a diagnostic has shortened a long line.
    (r"\.\.\.[\d.]*:\d{5}", "...[address]"),
    (r"(port (= )?)2\d{4}\b", "$1[port]"),
    (r"\b[0-9a-f]{16,}\b", "[id]"),
    (r"\b20\d\d-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?(Z| [A-Z]{3,5}|[+-]\d\d:\d\d)?", "[time]"),
    (r"(\bprocess|\bpid:?|-CONT)([ =])\d{2,}\b", "$1$2[pid]"),
    (r"failed \d+ of its \d+ baseline", "failed [count] of its [count] baseline"),
    (r"(?m)[ \t]+$", ""),
];

/// The commands that one test has recorded, each with its exit code and output.
pub(crate) struct Transcript {
    /// The test's modules and name, such as `daemon/files/validate_refuses_bad_schedules`.
    test: String,
    text: RefCell<String>,
}

impl Transcript {
    /// `closure` is the type name of a closure in the test function. Call it through [`transcript!`].
    pub(crate) fn new(closure: &str) -> Self {
        let path: Vec<&str> = closure.split("::").skip(1).filter(|part| !part.starts_with('{')).collect();
        Self { test: path.join("/"), text: RefCell::default() }
    }

    /// Names the input of the next command, for a case that its command line and output do not identify.
    pub(crate) fn case(&self, label: impl std::fmt::Display) {
        writeln!(self.text.borrow_mut(), "# {}", mask(&label.to_string()).replace('\n', "\\n")).unwrap();
    }

    /// Adds a file that a command wrote. It is not masked.
    pub(crate) fn file(&self, name: &str, content: &str) {
        writeln!(self.text.borrow_mut(), "--- {name}\n{}\n", content.trim_end()).unwrap();
    }
}

impl Drop for Transcript {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return;
        }
        let text = self.text.take();
        assert!(!text.is_empty(), "{} recorded nothing", self.test);
        let (modules, name) = self.test.rsplit_once('/').unwrap();
        insta::with_settings!({
            snapshot_path => Path::new("../snapshots").join(modules),
            prepend_module_to_snapshot => false,
            omit_expression => true,
        }, { insta::assert_snapshot!(name, text) });
    }
}

impl Finished {
    /// Adds the command line, exit code, stdout and stderr to the test's snapshot, with [`MASKS`] applied.
    pub(crate) fn record(self, transcript: &Transcript) -> Self {
        let entry = mask(&self.entry());
        writeln!(transcript.text.borrow_mut(), "{entry}").unwrap();
        self
    }

    /// Like [`Self::record`] but masks only paths, for output that is drawn from stored data and never varies.
    pub(crate) fn record_exactly(self, transcript: &Transcript) -> Self {
        writeln!(transcript.text.borrow_mut(), "{}", self.entry()).unwrap();
        self
    }

    fn entry(&self) -> String {
        let words: Vec<String> = self.words.iter().map(|word| quoted(&self.without_paths(word))).collect();
        let code = self.code.map_or("by a signal".to_owned(), |code| code.to_string());
        let mut entry = format!("$ {}\nexit {code}\n", words.join(" "));
        for (name, text) in [("stdout", &self.stdout), ("stderr", &self.stderr)] {
            if !text.is_empty() {
                writeln!(entry, "--- {name}\n{}", self.without_paths(text).trim_end_matches('\n')).unwrap();
            }
        }
        entry
    }

    fn without_paths(&self, text: &str) -> String {
        let paths =
            [(Path::new(BINARY), "squall"), (&self.folder, "[sandbox]"), (&repository(), "[repository]")];
        paths.iter().fold(text.to_owned(), |text, (path, mask)| {
            // Squall resolves symlinks in some paths, and a temporary folder may lie behind one.
            let resolved = path.canonicalize().unwrap_or_else(|_| path.into());
            text.replace(resolved.to_str().unwrap(), mask).replace(path.to_str().unwrap(), mask)
        })
    }
}

fn mask(text: &str) -> String {
    static COMPILED: LazyLock<Vec<(Regex, &str)>> =
        LazyLock::new(|| MASKS.iter().map(|(pattern, mask)| (Regex::new(pattern).unwrap(), *mask)).collect());
    COMPILED.iter().fold(text.to_owned(), |text, (regex, mask)| regex.replace_all(&text, *mask).into_owned())
}

/// Quotes an argument if a reader could not otherwise tell where it ends.
fn quoted(word: &str) -> String {
    if word.is_empty() || word.contains(char::is_whitespace) { format!("{word:?}") } else { word.to_owned() }
}
