//! `squall init`: adds Squall's MCP server to an editor's settings in this project.

mod config;
mod env;

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use config::{CLAUDE_CODE, CURSOR, Config, VS_CODE};
use env::Setting;
use serde::Serialize;
use serde_json::json;
use squall_core::exit::Exit;
use tempfile::NamedTempFile;

use crate::failure::{CommandResult, Failure};
use crate::output::{self, Output};

const CURSOR_RULE: &str = ".cursor/rules/squall.mdc";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The editor to set up
    #[arg(long, value_enum, default_value = "cursor")]
    editor: Editor,
    /// Set a variable for the server; with no value, remove it. Secrets are refused
    #[arg(long, value_name = "NAME=VALUE")]
    env: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Editor {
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

/// One of the files that `init` looks after.
#[derive(Serialize)]
pub(crate) struct Touched {
    pub(crate) path: &'static str,
    pub(crate) changed: bool,
}

pub(crate) async fn execute(args: Args, output: Output) -> CommandResult {
    let settings = args.env.iter().map(|text| Setting::parse(text)).collect::<CommandResult<Vec<_>>>()?;
    let files = set_up(args.editor, &settings)?;
    for Touched { path, changed } in &files {
        output.text(&format!("{} {path}", if *changed { "wrote" } else { "kept" }));
    }
    output.json(&json!({ "files": files }));
    output::notice("Reload the editor, and approve the server `squall` if it asks.");
    Ok(Exit::Success)
}

/// Does what a bare `squall init` does, and prints nothing.
pub(crate) fn set_up_default() -> CommandResult<Vec<Touched>> {
    set_up(Editor::Cursor, &[])
}

/// Whether some editor's settings in the working folder list the server.
pub(crate) fn is_set_up() -> bool {
    [CLAUDE_CODE, CURSOR, VS_CODE].iter().any(Config::lists_server)
}

/// Every file is read and drafted before the first is replaced.
fn set_up(editor: Editor, settings: &[Setting]) -> CommandResult<Vec<Touched>> {
    let mut texts = Vec::new();
    for config in editor.configs() {
        texts.push((config.path, config.merged(settings)?));
    }
    if editor == Editor::Cursor {
        // A rule that is there may hold the user's own words.
        let is_missing = Path::new(CURSOR_RULE).symlink_metadata().is_err();
        texts.push((CURSOR_RULE, is_missing.then(|| include_str!("cursor-rule.mdc").to_owned())));
    }
    let changes = texts.iter().filter_map(|(path, text)| Some((Path::new(path), text.as_ref()?)));
    let drafts =
        changes.map(|(path, text)| draft(path, text).map_err(|error| Failure::io("write", path, &error)));
    for (draft, path) in drafts.collect::<CommandResult<Vec<_>>>()? {
        draft.persist(&path).map_err(|failed| Failure::io("write", &path, &failed.error))?;
    }
    Ok(texts.iter().map(|(path, text)| Touched { path, changed: text.is_some() }).collect())
}

/// The new file, and the path that it is to take. A link stays a link, and a private file private.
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
        // The umask has narrowed them.
        draft.as_file().set_permissions(earlier)?;
    }
    draft.write_all(text.as_bytes())?;
    draft.as_file().sync_all()?;
    Ok((draft, path))
}
