//! The shell code that is added to a function, and the files that it uses.
//!
//! No text of the user's is in it. Quotes would protect such text only where the shell reads the code exactly once.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use squall_core::words::shell_word;

/// The folder, within the hidden one, that holds the files below. The code does nothing once it is gone.
pub(super) const LIVE: &str = "live";
/// The file that grows by a byte for each call.
pub(super) const CALLS: &str = "calls";
/// The file that grows by a byte for each call in which the added command failed.
pub(super) const FAILURES: &str = "failures";
/// The file that holds the message.
pub(super) const MESSAGE: &str = "message";

/// What a function is made to do before it begins.
pub(crate) struct Addition {
    /// Text to print on stdout, with a newline after it.
    pub(crate) message: Option<String>,
    /// The command to run after that. It must hold no text of the user's.
    pub(crate) command: String,
}

impl Addition {
    /// The code for the folder `hidden` in `parent`. It adds no line, and leaves `$?` as it was, which a function often
    /// begins by reading.
    pub(super) fn code(&self, parent: &Path, hidden: &str) -> String {
        let find_folder = assign_folder(parent, &format!("{hidden}/{LIVE}"));
        let count_in = |name| format!(r#"{{ command echo >>"$squall_folder/{name}"; }} 2>/dev/null"#);
        let (count_call, count_failure) = (count_in(CALLS), count_in(FAILURES));
        let print = self.message.as_ref().map_or_else(String::new, |_| {
            let each_line =
                r#"while IFS= command read -r squall_line; do command printf '%s\n' "$squall_line"; done"#;
            format!(r#"{each_line} <"$squall_folder/{MESSAGE}" || :; "#)
        });
        let command = &self.command;
        format!(
            " squall_status=$?; if {find_folder} && {count_call}; then {{ {print}{command}; }} || {count_failure} || :; \
             fi; (exit \"$squall_status\") && :;"
        )
    }
}

/// Commands that set `squall_folder` to `parent/name`. A parent that would need quotes is spelled in numbers.
fn assign_folder(parent: &Path, name: &str) -> String {
    let parent = parent.join("");
    if let Some(plain) = parent.to_str().filter(|text| shell_word(text) == *text) {
        return format!("squall_folder={plain}{name}");
    }
    let bytes: Vec<String> = parent.as_os_str().as_bytes().iter().map(u8::to_string).collect();
    let decode = r#"$(IFS=,; command printf "$(command printf '\\%03o' $squall_folder)")"#;
    format!("squall_folder={} && squall_folder={decode}{name}", bytes.join(","))
}
