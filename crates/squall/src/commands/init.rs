//! `squall init`: adds Squall's MCP server to an editor's settings in this project.

use serde_json::json;
use squall_core::exit::Exit;
use squall_mcp::editor::{self, Touched};

use crate::output::{self, CommandResult, Output};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The editor to set up
    #[arg(long, value_enum, default_value = "cursor")]
    editor: Editor,
    /// Set a variable for the server; with no value, remove it. Secrets are refused
    #[arg(long, value_name = "NAME=VALUE")]
    env: Vec<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Editor {
    Cursor,
    ClaudeCode,
    Vscode,
}

pub(crate) fn execute(args: &Args, output: Output) -> CommandResult {
    let editor = match args.editor {
        Editor::Cursor => editor::Editor::Cursor,
        Editor::ClaudeCode => editor::Editor::ClaudeCode,
        Editor::Vscode => editor::Editor::Vscode,
    };
    let files = editor::set_up(editor, &args.env)?;
    for Touched { path, changed } in &files {
        output.text(&format!("{} {path}", if *changed { "wrote" } else { "kept" }));
    }
    output.json(&json!({ "files": files }));
    output::notice("Reload the editor, and approve the server `squall` if it asks.");
    Ok(Exit::Success)
}
