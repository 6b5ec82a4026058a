//! ChaosBlade's file faults.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::Refusal;
use super::actions::Draft;

fn content(draft: &mut Draft) -> Result<Option<String>, Refusal> {
    let is_encoded = draft.given.switch("enable-base64")?;
    let decode = |text: String| {
        let decoded =
            BASE64_STANDARD.decode(text.trim()).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        decoded.ok_or_else(|| Refusal::malformed("content", "not readable", "UTF-8 text in Base64"))
    };
    draft.given.take("content").map(|text| if is_encoded { decode(text) } else { Ok(text) }).transpose()
}

pub(super) fn add(draft: &mut Draft) -> Result<(), Refusal> {
    draft.need("filepath", "path")?.switch("directory", "directory")?.switch("auto-create-dir", "parents")?;
    if let Some(content) = content(draft)? {
        draft.put("content", content + "\n");
    }
    Ok(())
}

pub(super) fn append(draft: &mut Draft) -> Result<(), Refusal> {
    draft.need("filepath", "path")?;
    let mut content = content(draft)?.ok_or_else(|| Refusal::missing("content"))?;
    if draft.given.switch("escape")? {
        let unescape = |part: &str| part.replace("\\n", "\n").replace("\\t", "\t").replace("\\r", "\r");
        content = content.split("\\\\").map(unescape).collect::<Vec<_>>().join("\\");
    }
    // What was appended is always taken out again.
    draft.given.switch("enable-backup")?;
    draft
        .put("content", content)
        .copy("count", "count")
        .native
        .extend(["--template", "--create"].map(str::to_owned));
    if let Some(seconds) = draft.given.number("interval")?.filter(|seconds| *seconds > 0) {
        draft.put("interval", format!("{seconds}s"));
    }
    Ok(())
}

pub(super) fn chmod(draft: &mut Draft) -> Result<(), Refusal> {
    draft.need("filepath", "path")?.need("mark", "mode").map(drop)
}

pub(super) fn delete(draft: &mut Draft) -> Result<(), Refusal> {
    // ChaosBlade's examples for containers write a move in this way, and there `--force` destroys nothing.
    if draft.given.has("target") {
        draft.other_kind = Some("file.move");
        return relocate(draft);
    }
    draft.need("filepath", "path")?.switch("force", "permanent").map(drop)
}

pub(super) fn relocate(draft: &mut Draft) -> Result<(), Refusal> {
    draft.need("filepath", "path")?.need("target", "to")?.switch("force", "replace")?;
    draft.switch("auto-create-dir", "parents").map(drop)
}
