//! Paths as the parameters of the `disk.*` and `file.*` kinds.

use squall_core::diagnostic::Problem;
use squall_core::secrets::Text;
use squall_core::words::quote;

pub(crate) fn check(path: Option<&Text>) -> Option<Problem> {
    let path = path?;
    let help = "write a folder, such as `/var/lib/app` or `~/data`";
    let message = match path.expose() {
        text if text.trim().is_empty() || text.contains('\0') => "is not a path",
        text if text.starts_with('~') && text != "~" && !text.starts_with("~/") => {
            "names another user's home, which is not looked up"
        }
        _ => return None,
    };
    Some(Problem::new("path", format!("{} {message}", quote(path.written())), help))
}

/// The path as the person wrote it.
pub(crate) fn written(path: Option<&Text>) -> String {
    path.map_or("the temporary folder".to_owned(), |path| quote(path.written()))
}
