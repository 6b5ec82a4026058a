//! A tool's answer to the model: the command's JSON without its bulky parts, then the command line and its stderr.

use serde_json::{Value, json};
use squall_core::exit::Exit;
use squall_core::words::shell_word;
use squall_runner::Failure;

use super::child::Finished;
use super::gate::VARIABLE;
use super::tools::Tool;

const LARGEST_TEXT: usize = 128 << 10;

pub(crate) struct Answer {
    pub(crate) texts: Vec<String>,
    pub(crate) is_error: bool,
}

impl From<Failure> for Answer {
    fn from(failure: Failure) -> Self {
        Self { texts: vec![failure.to_json().to_string()], is_error: true }
    }
}

impl Answer {
    pub(crate) fn of(tool: &Tool, words: &[String], finished: Finished) -> Self {
        let exited = |exit: Exit| finished.code == Some(exit.code().into());
        let data = match finished.stdout.as_deref().map(serde_json::from_slice::<Value>) {
            Some(Ok(mut json)) => {
                (tool.compact)(&mut json);
                Some(json.to_string()).filter(|text| text.len() <= LARGEST_TEXT)
            }
            // A usage error is printed only on stderr.
            Some(Err(_)) => {
                let error = finished.stderr.lines().find_map(|line| line.strip_prefix("error: "));
                Some(json!({ "error": error.unwrap_or("the command printed no result") }).to_string())
            }
            None => None,
        };
        let too_large = r#"{"error":"the result is too large to return; ask for less, or read the report"}"#;
        let command: Vec<String> = words.iter().map(|word| shell_word(word)).collect();
        let ending = finished.code.map_or("ended by a signal".to_owned(), |code| format!("exit {code}"));
        let mut notes = format!("$ squall {}\n{ending}\n{}", command.join(" "), finished.stderr);
        if tool.takes_grants && exited(Exit::Refused) && finished.stderr.contains("pass `--") {
            notes += &format!(
                "help: a grant such as `--yes` is this tool's argument `yes`, if the owner lists it in {VARIABLE}"
            );
        }
        // A hypothesis that failed is a finding, and not a failure of the tool.
        let has_result = [Exit::Success, Exit::Violated, Exit::Inconclusive].into_iter().any(exited);
        Self {
            is_error: !has_result || data.is_none(),
            texts: vec![data.unwrap_or_else(|| too_large.to_owned()), notes.trim_end().to_owned()],
        }
    }
}
