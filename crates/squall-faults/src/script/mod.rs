//! The `script.*` kinds, which add code to the start of a function in a shell script.

pub(crate) mod delay;
pub(crate) mod exit;

use schemars::JsonSchema;
use serde::Deserialize;
use squall_core::diagnostic::Problem;
use squall_core::secrets::Text;
use squall_core::words::quote;

use crate::file::check_path;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Function {
    /// The shell script that defines the function.
    pub(crate) path: Text,
    /// The function's name. The script must define it once, at the start of a line.
    #[serde(rename = "function")]
    pub(crate) name: String,
}

impl Function {
    fn check(&self) -> Vec<Problem> {
        let is_name = !self.name.is_empty()
            && self.name.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-:.".contains(letter));
        let name = (!is_name).then(|| {
            let message = format!("{} is not the name of a function", quote(&self.name));
            Problem::new("function", message, "write only the name, such as `start`")
        });
        check_path("path", &self.path).into_iter().chain(name).collect()
    }

    fn describe(&self) -> String {
        format!("{} in {}", quote(&self.name), quote(self.path.written()))
    }
}
