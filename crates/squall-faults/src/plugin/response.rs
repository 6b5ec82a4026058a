//! What an executor prints.

use serde::Deserialize;
use serde_json::Value;
use squall_core::fault::Effect;
use squall_core::secrets::Redactor;
use squall_core::words::{number, printable};
use squall_core::{Error, failed};

const LONGEST_TEXT: usize = 500;

#[derive(Deserialize)]
pub(super) struct Response {
    pub(super) success: bool,
    code: Option<i64>,
    error: Option<String>,
    /// A field that Squall adds to the plugin protocol.
    effect: Option<Measurement>,
}

#[derive(Deserialize)]
struct Measurement {
    measured: f64,
    unit: String,
    requested: Option<f64>,
    landed: Option<bool>,
    detail: Option<String>,
}

impl Response {
    /// Parses a response. `None` if the text is not meant as a response at all.
    pub(super) fn parse(text: &str) -> Option<Result<Self, Error>> {
        let json = serde_json::from_str::<Value>(text).ok().filter(|json| json.get("success").is_some())?;
        Some(serde_json::from_value(json).map_err(|error| failed!("printed a malformed response: {error}")))
    }

    /// The newest response among a resident executor's lines, which may also hold its log.
    pub(super) fn last_in(output: &str) -> Option<Result<Self, Error>> {
        output.lines().rev().find_map(Self::parse)
    }

    /// The failure in words, which complete the sentence "The executor…".
    pub(super) fn failure(&self, redactor: &Redactor) -> String {
        let code = self.code.map(|code| format!(" (code {code})")).unwrap_or_default();
        format!(
            "reported a failure{code}: {}",
            shown(self.error.as_deref().unwrap_or("no reason given"), redactor)
        )
    }

    pub(super) fn effect(&self, redactor: &Redactor) -> Option<Effect> {
        let Measurement { measured, unit, requested, landed, detail } = self.effect.as_ref()?;
        let unit = shown(unit, redactor);
        let detail = match detail {
            Some(detail) => shown(detail, redactor),
            None => format!("its executor measured {} {unit}", number(*measured)),
        };
        let landed = landed.unwrap_or(*measured > 0.0);
        let requested = requested.unwrap_or_default();
        // The unit is the protocol's only way to say that an executor adds a wait.
        Some(match unit.as_str() {
            "ms" => Effect::delay(landed, requested, *measured, detail),
            unit => Effect::measured(landed, requested, *measured, unit, detail),
        })
    }
}

fn shown(text: &str, redactor: &Redactor) -> String {
    printable(&redactor.redact(text)).chars().take(LONGEST_TEXT).collect()
}
