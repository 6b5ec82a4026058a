//! Reads a JSON report back from a file.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use squall_report::Recorded;
use squall_runner::Failure;
use squall_runner::files::decode_text;

use crate::output::CommandResult;

const MAX_REPORT_BYTES: u64 = 256 << 20;

pub(crate) fn read(path: &Path) -> CommandResult<Recorded> {
    let bad = |what: &str, help: &str| Failure::error(format!("{} {what}", path.display())).help(help);
    let too_large = || bad("is too large: the limit is 256 MiB", "sample less often, or run for less long");
    let unreadable = |error| Failure::io("read", path, &error);
    let file = File::open(path).map_err(unreadable)?;
    match file.metadata().map_err(unreadable)? {
        about if about.is_dir() => return Err(bad("is a folder", "name one of the JSON reports in it")),
        about if about.len() > MAX_REPORT_BYTES => return Err(too_large()),
        _ => {}
    }
    // A pipe has no length until it is read.
    let mut bytes = Vec::new();
    if file.take(MAX_REPORT_BYTES + 1).read_to_end(&mut bytes).map_err(unreadable)? as u64 > MAX_REPORT_BYTES
    {
        return Err(too_large());
    }
    let text = decode_text(&bytes).ok_or_else(|| bad("is not UTF-8 text", "give a JSON report, as UTF-8"))?;
    drop(bytes);
    let (result, foreign_tool) =
        squall_compat::read_report(&text).map_err(|invalid| bad(&invalid.message, &invalid.help))?;
    Ok(Recorded { result, foreign_tool })
}
