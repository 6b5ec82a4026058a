//! Adds Squall's MCP server to an editor's settings in this project.

mod config;
mod env;

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use config::{CLAUDE_CODE, CURSOR, Config, VS_CODE};
use env::Variable;
use serde::Serialize;
use squall_runner::{Failure, Result};
use tempfile::NamedTempFile;

const CURSOR_RULE: &str = ".cursor/rules/squall.mdc";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Editor {
    Cursor,
    ClaudeCode,
    Vscode,
}

impl Editor {
    fn configs(self) -> &'static [Config] {
        match self {
            Self::Cursor => &[CLAUDE_CODE, CURSOR],
            Self::ClaudeCode => &[CLAUDE_CODE],
            Self::Vscode => &[VS_CODE],
        }
    }
}

/// One of the files that `init` manages, and whether it was changed.
#[derive(Serialize)]
pub struct Touched {
    pub path: &'static str,
    pub changed: bool,
}

/// Whether some editor's settings in the working folder list the server.
pub fn is_set_up() -> bool {
    [CLAUDE_CODE, CURSOR, VS_CODE].iter().any(Config::lists_server)
}

/// Adds the server to the editor's settings, with the variables that are given as `NAME=VALUE`.
///
/// Every file is read and drafted before the first is replaced.
pub fn set_up(editor: Editor, variables: &[String]) -> Result<Vec<Touched>> {
    let variables = &variables.iter().map(|text| Variable::parse(text)).collect::<Result<Vec<_>>>()?;
    let mut texts = Vec::new();
    for config in editor.configs() {
        texts.push((config.path, config.merged(variables)?));
    }
    if editor == Editor::Cursor {
        // An existing rule file is kept, since the user may have edited it.
        let is_missing = Path::new(CURSOR_RULE).symlink_metadata().is_err();
        texts.push((CURSOR_RULE, is_missing.then(|| include_str!("cursor-rule.mdc").to_owned())));
    }
    let changes = texts.iter().filter_map(|(path, text)| Some((Path::new(path), text.as_ref()?)));
    let drafts =
        changes.map(|(path, text)| draft(path, text).map_err(|error| Failure::io("write", path, &error)));
    for (draft, path) in drafts.collect::<Result<Vec<_>>>()? {
        draft.persist(&path).map_err(|failed| Failure::io("write", &path, &failed.error))?;
    }
    Ok(texts.iter().map(|(path, text)| Touched { path, changed: text.is_some() }).collect())
}

/// Writes a temporary file, and returns it with the path that it is to replace. A symbolic link is followed, and an
/// existing file's permissions are kept.
fn draft(path: &Path, text: &str) -> io::Result<(NamedTempFile, PathBuf)> {
    let path = if path.is_symlink() { path.canonicalize()? } else { std::path::absolute(path)? };
    let folder = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
    fs::create_dir_all(folder)?;
    let earlier = path.metadata().map(|file| file.permissions()).ok();
    let mut builder = tempfile::Builder::new();
    if let Some(permissions) = earlier.clone().or_else(squall_os::usual_permissions) {
        builder.permissions(permissions);
    }
    let mut draft = builder.prefix(".squall").tempfile_in(folder)?;
    if let Some(earlier) = earlier {
        // The umask narrowed the permissions at creation, so they are set again.
        draft.as_file().set_permissions(earlier)?;
    }
    draft.write_all(text.as_bytes())?;
    draft.as_file().sync_all()?;
    Ok((draft, path))
}
