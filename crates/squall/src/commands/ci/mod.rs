//! `squall ci github`: a workflow that runs the scenarios, cleans up whatever happens, and keeps the reports.

use std::path::Path;

use serde_json::json;
use squall_core::exit::Exit;
use squall_core::words::shell_word;

use crate::failure::{Failure, Outcome};
use crate::flags::GrantFlags;
use crate::output::{self, Output};
use crate::reports;

const WORKFLOW: &str = include_str!("github.yml");
const PATH: &str = ".github/workflows/squall.yml";
/// Set where releases are built.
const HOME_REPOSITORY: Option<&str> = option_env!("SQUALL_REPOSITORY");
const ALL_FILES: &str = "mapfile -d '' files < <(git ls-files -z '*.chaos.yaml' '*.chaos.yml')";

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    system: System,
}

#[derive(clap::Subcommand)]
enum System {
    /// Write .github/workflows/squall.yml
    #[command(after_help = "Example:\n  squall ci github chaos/ --allow-container 'shop-*'")]
    Github(Github),
}

#[derive(clap::Args)]
struct Github {
    /// Scenario files or folders [default: every *.chaos.yaml that git tracks]
    #[arg(value_name = "PATH")]
    paths: Vec<String>,
    /// The release of Squall to install
    #[arg(long, value_name = "TAG", default_value = env!("CARGO_PKG_VERSION"), value_parser = tag)]
    version: String,
    /// The GitHub repository that has that release
    #[arg(long, value_name = "OWNER/NAME", value_parser = repository)]
    repository: Option<String>,
    /// Replace the workflow if it is there
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    grants: GrantFlags,
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

fn tag(text: &str) -> Result<String, &'static str> {
    let version = text.strip_prefix('v').unwrap_or(text);
    let numbers: Vec<&str> = version.split('-').next().unwrap_or_default().split('.').collect();
    let is_version =
        is_name(version) && numbers.len() == 3 && numbers.iter().all(|each| each.parse::<u32>().is_ok());
    is_version.then(|| format!("v{version}")).ok_or("write a version, such as v1.2.3")
}

fn repository(text: &str) -> Result<String, &'static str> {
    let is_repository = text.split_once('/').is_some_and(|(owner, name)| is_name(owner) && is_name(name));
    is_repository.then(|| text.to_owned()).ok_or("write OWNER/NAME")
}

pub(crate) fn execute(Args { system: System::Github(args) }: &Args, output: Output) -> Outcome {
    let (path, grants) = (Path::new(PATH), args.grants.words());
    // GitHub would evaluate `${{`, and a line break would end the script's block.
    if args.paths.iter().chain(&grants).any(|word| word.contains("${{") || word.contains(char::is_control)) {
        return Err(Failure::refused("a path or a grant holds `${{` or a control character")
            .help("write the workflow without it, and then edit that"));
    }
    if path.symlink_metadata().is_ok() && !args.force {
        return Err(Failure::error(format!("{PATH} already exists")).help("pass --force to replace it"));
    }
    reports::check_untrusted(path, "yml", || false)?;
    let words =
        |words: &[String]| words.iter().map(|word| format!(" {}", shell_word(word))).collect::<String>();
    let repository = args.repository.as_deref().or(HOME_REPOSITORY);
    // At the odd places, so that no value is taken for a name.
    let parts = WORKFLOW.split("@@").enumerate().map(|(place, part)| match part {
        _ if place % 2 == 0 => part.to_owned(),
        "VERSION" => args.version.clone(),
        "REPOSITORY" => repository.unwrap_or("${{ vars.SQUALL_REPOSITORY }}").to_owned(),
        "FILES" if args.paths.is_empty() => ALL_FILES.to_owned(),
        "FILES" => format!("files=({})", words(&args.paths).trim_start()),
        _ => words(&grants),
    });
    let folder = path.parent().unwrap_or(path);
    std::fs::create_dir_all(folder).map_err(|error| Failure::io("make", folder, &error))?;
    reports::write(path, &parts.collect::<String>())?;
    output.data(PATH, &json!({ "path": PATH }));
    if repository.is_none() {
        output::notice(
            "Set the Actions variable SQUALL_REPOSITORY to the OWNER/NAME whose releases hold Squall, or pass --repository.",
        );
    }
    Ok(Exit::Success)
}
