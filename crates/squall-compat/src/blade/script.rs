//! ChaosBlade's actions on a function of a shell script.

use super::Refusal;
use super::actions::Draft;

pub(super) fn delay(draft: &mut Draft) -> Result<(), Refusal> {
    draft.need("file", "path")?.need("function-name", "function")?;
    let milliseconds = draft.given.number("time")?.ok_or_else(|| Refusal::missing("time"))?;
    draft.put("delay", format!("{milliseconds}ms"));
    Ok(())
}

pub(super) fn exit(draft: &mut Draft) -> Result<(), Refusal> {
    draft.need("file", "path")?.need("function-name", "function")?;
    draft.copy("exit-code", "code").copy("exit-message", "message");
    Ok(())
}
