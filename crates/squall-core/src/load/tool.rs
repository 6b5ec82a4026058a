//! The programs that can send a load.

use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Tool {
    #[default]
    Builtin,
    K6,
    Vegaload,
    Command,
}

impl Tool {
    pub fn name(self) -> &'static str {
        match self {
            Self::Builtin => "builtin",
            Self::K6 => "k6",
            Self::Vegaload => "vegaload",
            Self::Command => "command",
        }
    }
}
