//! `squall ci github`: a workflow that runs the scenarios, cleans up whatever happens, and keeps the reports.

use std::path::{Path, PathBuf};

use serde_json::json;
use squall_core::exit::Exit;
use squall_core::scenario::Override;
use squall_core::search::Vary;
use squall_core::units::Percent;
use squall_core::words::shell_word;
use squall_runner::files::check_policy;
use squall_runner::search::Subject;
use squall_runner::{Failure, Invocation};

use crate::flags::{GrantFlags, ScenarioFlags};
use crate::output::{self, CommandResult, Output};
use crate::reports;

const WORKFLOW: &str = include_str!("github.yml");
const FROM_RELEASE: &str = include_str!("from_release.yml");
const RUN: &str = include_str!("run.yml");
/// A search's budget leaves a third of the job's time for the other steps.
const EXPLORE: &str = "squall explore --budget=20m";
const NO_SETUP: &str = "      # Build or start here whatever the scenarios need.\n";
const PATH: &str = ".github/workflows/squall.yml";
/// The repository that holds Squall's releases. The variable is set only in release builds.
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
    #[command(
        after_help = "Example:\n  squall ci github chaos/ --setup 'make build' --allow-container 'shop-*'\n  \
        squall ci github checkout.chaos.yaml --vary slow.delay=10ms..5s --require 300ms\n  \
        squall ci github shop.chaos.yaml --explore"
    )]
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
    /// Build Squall from this git repository, in place of installing a release
    #[arg(long, value_name = "URL", conflicts_with_all = ["repository", "version"])]
    git: Option<String>,
    /// A shell command that installs, builds or starts what the scenarios need; may be repeated
    #[arg(long, value_name = "COMMAND")]
    setup: Vec<String>,
    /// Also run `find` on the one scenario, with this parameter and range
    #[arg(long, value_name = "FAULT.PARAM=GENTLE..HARSH", requires = "require")]
    vary: Option<String>,
    /// Fail the job if the service breaks at this value or sooner
    #[arg(long, value_name = "VALUE", requires = "vary")]
    require: Option<String>,
    /// How close the two sides of the boundary must come [default: 10%]
    #[arg(long, value_name = "PERCENT", requires = "vary", value_parser = super::find::precision)]
    precision: Option<Percent>,
    /// Also run `explore` on the one scenario, which then needs no faults
    #[arg(long)]
    explore: bool,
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

/// The steps that a workflow has, besides those that all have.
struct Steps {
    /// Whether there are faults for `squall run`. A file that is only explored may have none.
    runs: bool,
    /// The arguments of `squall find`, and those of `squall explore`.
    find: Option<Vec<String>>,
    explore: Option<Vec<String>>,
}

impl Github {
    fn only_file(&self, flag: &str) -> CommandResult<&str> {
        match self.paths.as_slice() {
            [file] if !Path::new(file).is_dir() => Ok(file),
            _ => {
                Err(Failure::refused(format!("{flag} is for one scenario"))
                    .help("name its file, and no other"))
            }
        }
    }

    fn steps(&self, invocation: &Invocation) -> CommandResult<Steps> {
        let explored = self.explore.then(|| self.only_file("--explore")).transpose()?;
        let subject = explored.map(|file| Subject::open(invocation, Path::new(file))).transpose()?;
        // A scenario that is also run has its own faults tried by that step.
        let auto = subject
            .iter()
            .filter(|subject| subject.has_faults() && subject.has_proxies())
            .map(|_| "--auto".to_owned());
        Ok(Steps {
            runs: subject.as_ref().is_none_or(Subject::has_faults),
            find: self.search(invocation)?,
            explore: explored
                .map(|file| auto.chain(self.grants.words()).chain(["--", file].map(str::to_owned)).collect()),
        })
    }

    /// The arguments of `squall find`, if a search was asked for. They are checked now, and not only when the job runs.
    fn search(&self, invocation: &Invocation) -> CommandResult<Option<Vec<String>>> {
        let Some((vary, require)) = self.vary.as_ref().zip(self.require.as_ref()) else { return Ok(None) };
        let range = vary.parse::<Vary>().map_err(|why| Failure::refused(format!("--vary: {why}")))?;
        range.value(require).map_err(|why| Failure::refused(format!("--require: {why}")))?;
        let file = self.only_file("--vary")?.to_owned();
        let varied = Override { path: range.parameter, value: require.clone(), flag: "--vary" };
        Subject::open(invocation, Path::new(&file))?.with([&varied])?;
        let flags = [format!("--vary={vary}"), format!("--require={require}")].into_iter();
        let precision = self.precision.map(|precision| format!("--precision={precision}"));
        Ok(Some(flags.chain(precision).chain(self.grants.words()).chain(["--".to_owned(), file]).collect()))
    }

    /// Reads the named scenarios as the job will, and shows their problems.
    fn rehearse(&self, invocation: &Invocation) -> CommandResult<()> {
        let paths: Vec<PathBuf> = self.paths.iter().map(PathBuf::from).collect();
        let range = self.vary.as_ref().and_then(|vary| vary.parse::<Vary>().ok());
        let varied = range.map(|range| Override {
            value: range.scale.write(range.range.harsh),
            path: range.parameter,
            flag: "--vary",
        });
        let mut flags = ScenarioFlags { paths, overrides: Vec::new(), strict: true };
        check_policy(invocation, &flags.load(invocation)?.0, &self.grants.grants())?;
        if let Some(varied) = varied {
            flags.overrides.push(varied);
            check_policy(invocation, &flags.load(invocation)?.0, &self.grants.grants())?;
        }
        Ok(())
    }

    fn repository(&self) -> Option<&str> {
        self.repository.as_deref().or(HOME_REPOSITORY)
    }

    fn fill(&self, template: &str, steps: &Steps) -> String {
        let search = |name: &str, command: &str, stem: &str, arguments: &Option<Vec<String>>| {
            let reports = format!("--junit=reports/{stem}.xml --markdown=reports/{stem}.md");
            let each = arguments
                .iter()
                .map(|arguments| step(name, &format!("{command} {reports}{}", words(arguments))) + "\n");
            each.collect::<String>()
        };
        // Placeholder names are the odd parts of the split, so no inserted value is mistaken for one.
        let parts = template.split("@@").enumerate().map(|(place, part)| match part {
            _ if place % 2 == 0 => part.to_owned(),
            "INSTALL" => match &self.git {
                Some(url) => step(
                    "Install Squall",
                    &format!("cargo install --locked {} squall", shell_word(&format!("--git={url}"))),
                ),
                None => self.fill(FROM_RELEASE, steps),
            },
            "VERSION" => self.version.clone(),
            "REPOSITORY" => self.repository().unwrap_or("${{ vars.SQUALL_REPOSITORY }}").to_owned(),
            "SETUP" if self.setup.is_empty() => NO_SETUP.to_owned(),
            "SETUP" => self.setup.iter().map(|command| step("Set up the services", command)).collect(),
            "RUN" => self.fill(if steps.runs { RUN } else { "" }, steps),
            "FIND" => search("Check the breaking point", "squall find", "find", &steps.find),
            "EXPLORE" => search("Search for weaknesses", EXPLORE, "explore", &steps.explore),
            "FILES" if self.paths.is_empty() => ALL_FILES.to_owned(),
            "FILES" => format!("files=({})", words(&self.paths).trim_start()),
            _ => words(&self.grants.words()),
        });
        parts.collect()
    }
}

/// Whether a character could break a line of YAML. Some parsers treat the Unicode line and paragraph separators as line
/// breaks.
fn breaks_a_line(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}' | '\u{2029}')
}

/// Whether a git URL may hold credentials. Over HTTP a user name alone may be a token, and so may a query or fragment.
/// A name or password may hold `/` or `@`.
fn holds_credentials(url: &str) -> bool {
    let (scheme, rest) = url.split_once("://").unwrap_or(("", url));
    let is_http = scheme.to_ascii_lowercase().contains("http");
    rest.rsplit_once('@').is_some_and(|(user, _)| is_http || user.contains(':')) || rest.contains(['?', '#'])
}

fn words(words: &[String]) -> String {
    words.iter().map(|word| format!(" {}", shell_word(word))).collect()
}

fn step(name: &str, command: &str) -> String {
    format!("      - name: {name}\n        run: |\n          {}\n", command.trim())
}

pub(crate) fn execute(
    Args { system: System::Github(args) }: &Args,
    invocation: &Invocation,
    output: Output,
) -> CommandResult {
    let path = Path::new(PATH);
    let grants = args.grants.words();
    let steps = args.steps(invocation)?;
    let mut given = args
        .paths
        .iter()
        .chain(&grants)
        .chain(&args.setup)
        .chain(&args.git)
        .chain(steps.find.iter().flatten());
    // GitHub would evaluate `${{`, and a line break would end the script's block.
    if given.any(|word| word.contains("${{") || word.contains(breaks_a_line)) {
        return Err(Failure::refused("an argument holds `${{` or a control character")
            .help("write the workflow without it, and then edit that"));
    }
    if args.setup.iter().chain(&args.git).any(|text| text.trim().is_empty()) {
        return Err(Failure::refused("--setup or --git is empty").help("give it a value, or leave it out"));
    }
    if args.git.as_deref().is_some_and(holds_credentials) {
        return Err(Failure::refused("--git may hold credentials, which would be committed with the workflow")
            .help("leave out any password, `?` and `#`, and over HTTP any `@`; let the job give git its credentials"));
    }
    if path.symlink_metadata().is_ok() && !args.force {
        return Err(Failure::error(format!("{PATH} already exists")).help("pass --force to replace it"));
    }
    if invocation.trust.is_untrusted()
        && (args.git.is_some() || args.repository.is_some() || !args.setup.is_empty())
    {
        return Err(Failure::refused("--setup, --git and --repository choose what the workflow runs")
            .help("they are not for --untrusted"));
    }
    reports::check_untrusted(path, "yml", invocation.trust, || false)?;
    let folder = path.parent().unwrap_or(path);
    std::fs::create_dir_all(folder).map_err(|error| Failure::io("make", folder, &error))?;
    reports::write(path, &args.fill(WORKFLOW, &steps))?;
    output.data(PATH, &json!({ "path": PATH }));
    // This is only a warning, since the job may have files and variables that are missing here.
    if !args.paths.is_empty()
        && steps.runs
        && let Err(failure) = args.rehearse(invocation)
    {
        output::warning(&format!("the job would fail as things are here: {}", failure));
    }
    if args.repository().is_none() && args.git.is_none() {
        output::notice(
            "Set the Actions variable SQUALL_REPOSITORY to the OWNER/NAME whose releases hold Squall, or pass --repository or --git.",
        );
    }
    Ok(Exit::Success)
}
