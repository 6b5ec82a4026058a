//! `squall map`: watches a command or a stack with no fault, and shows who calls whom.

use std::path::{Path, PathBuf};

use serde::Serialize;
use squall_core::document::Node;
use squall_core::event::CommandEnd;
use squall_core::exit::Exit;
use squall_core::map::{Map, Spared};
use squall_core::units::Dur;
use squall_core::words::{printable, shell_word};
use squall_report::Watched;
use squall_runner::survey::{Nature, Survey, SurveyOptions, survey};
use squall_runner::{Failure, Invocation, Trust};

use crate::flags::{CommandFlags, GrantFlags};
use crate::output::{self, CommandResult, Output};
use crate::reports::findings::{secrets_to_set, way_back};
use crate::reports::{self, head_of};
use crate::stack_flags::StackFlags;

const HEADING: &str =
    "# Written by `squall map`, which replaces this file for as long as this line is its first.\n";

pub(crate) const AFTER_HELP: &str = "\
Example:
  squall map -- npm test
  squall map --url http://127.0.0.1:8080/checkout --out shop.chaos.yaml -- ./shop
  squall map --html map.html --svg map.svg -- pytest
  squall map --compose --url http://127.0.0.1:8080/checkout --allow-container 'shop*'

Exit codes:
  0 mapped   3 mapped, but the command failed   others as for `run`";

#[derive(clap::Args)]
#[command(mut_arg("command", |command| command.required_unless_present_any(StackFlags::NAMES)))]
pub(crate) struct Args {
    /// A page at which to probe the stack, or COMMAND, which is then a server; may be repeated
    #[arg(long = "url", value_name = "URL")]
    urls: Vec<String>,
    /// Probe nothing, and stop watching after this long, as for a worker or a server that you call yourself
    #[arg(long, value_name = "DURATION", conflicts_with = "urls")]
    duration: Option<Dur>,
    /// Also write a scenario with a proxy for each dependency
    #[arg(long, value_name = "PATH")]
    out: Option<PathBuf>,
    /// Also write a page with the map as a picture
    #[arg(long, value_name = "PATH")]
    html: Option<PathBuf>,
    /// Also write the picture alone, for a chat or a README
    #[arg(long, value_name = "PATH")]
    svg: Option<PathBuf>,
    #[command(flatten)]
    stack: StackFlags,
    #[command(flatten)]
    command: CommandFlags,
    #[command(flatten)]
    grants: GrantFlags,
}

#[derive(Serialize)]
struct Mapped<'a> {
    name: &'a str,
    #[serde(flatten)]
    map: &'a Map,
    /// How the command ended, unless Squall stopped it.
    command: Option<&'a CommandEnd>,
}

pub(crate) async fn execute(args: &Args, invocation: &Invocation, output: Output) -> CommandResult {
    let invocation = &args.command.apply(invocation, Some(output));
    reports::stale::remove(args.html.iter().chain(&args.svg).map(PathBuf::as_path), invocation.trust);
    check(args, invocation.trust)?;
    let options = SurveyOptions {
        stack: args.stack.stack(&args.grants.grants(), !args.urls.is_empty() || args.duration.is_some())?,
        urls: args.urls.clone(),
        duration: args.duration.map(|duration| duration.0),
        precedes_faults: false,
        grants: args.grants.grants(),
    };
    let survey = survey(invocation, &options).await?;
    let end = if let Nature::Ends { end, .. } = &survey.clean.nature { Some(end) } else { None };
    let text = format!("\n{}", squall_report::map_text(&survey.map));
    output.data(&text, &Mapped { name: &survey.name, map: &survey.map, command: end });
    survey.advice().inspect(|advice| output::warning(advice));
    // The map is on stdout already, so what follows goes to stderr alone.
    let failure = match (&survey.interruption, end.filter(|_| survey.has_failed()), &args.out) {
        (Some(interruption), ..) => Some(Failure::new(
            interruption.exit,
            format!("{interruption}; the map shows the calls until then"),
        )),
        (_, Some(end), _) => Some(Failure::new(
            Exit::Violated,
            format!("the command {}, so it may not have made all its calls", end.how),
        )),
        (_, _, Some(path)) => save(&survey, path, &args.grants).err(),
        _ => None,
    };
    let is_cut_short = survey.interruption.is_some() || survey.has_failed();
    let doubts = failure.iter().filter(|_| is_cut_short).map(Failure::to_string).chain(survey.advice());
    let drawn = draw(args, &Watched { name: &survey.name, map: &survey.map, doubts: doubts.collect() });
    let failures =
        failure.into_iter().chain(drawn.err()).inspect(|failure| output::error(&failure.to_string()));
    Ok(failures.map(|failure| failure.exit).max().unwrap_or(Exit::Success))
}

fn draw(args: &Args, watched: &Watched) -> CommandResult<()> {
    args.html.iter().try_for_each(|path| reports::write(path, &squall_report::map_html(watched)))?;
    args.svg.iter().try_for_each(|path| reports::write(path, &squall_report::map_svg(watched)))?;
    let paths = [("html", &args.html), ("svg", &args.svg)].into_iter();
    let written: Vec<_> =
        paths.filter_map(|(kind, path)| Some(format!("{kind}={}", path.as_ref()?.display()))).collect();
    if !written.is_empty() {
        output::notice(&format!("\n{}", printable(&written.join(" "))));
    }
    Ok(())
}

/// Checks that each file can be written, since the watch may take long.
fn check(args: &Args, trust: Trust) -> CommandResult<()> {
    if let Some(html) = &args.html {
        reports::check_untrusted(html, "html", trust, || head_of(html).contains("<title>Squall map: "))?;
    }
    if let Some(svg) = &args.svg {
        reports::check_untrusted(svg, "svg", trust, || reports::is_picture(&head_of(svg)))?;
    }
    args.out.iter().try_for_each(|path| check_scenario(path, trust))?;
    reports::check(args.out.iter().chain(&args.html).chain(&args.svg), &[])
}

fn check_scenario(path: &Path, trust: Trust) -> CommandResult<()> {
    let is_ours = || head_of(path).starts_with(HEADING);
    reports::check_untrusted(path, "yaml", trust, is_ours)?;
    if path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0) && !is_ours() {
        return Err(Failure::refused(format!("{} already exists", path.display()))
            .help("remove it, or choose another --out"));
    }
    Ok(())
}

fn save(survey: &Survey, path: &Path, grants: &GrantFlags) -> CommandResult<()> {
    let mut document =
        survey.starter().map_err(|failure| failure.context(format!("{} was not written", path.display())))?;
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(".".as_ref());
    let workdir = way_back(&folder.canonicalize().map_err(|error| Failure::io("find", folder, &error))?)?;
    if workdir != "." {
        document.set("workdir", Node::from_json(&workdir.into()));
    }
    let needs = secrets_to_set(&survey.unset_secrets);
    let remote = survey.map.dependencies.iter().filter(|each| each.spared == Some(Spared::NotAllowed));
    let remote = remote.map(|each| {
        format!(
            "With `--allow-target`, `proxies` may also have {{name: {}, upstream: \"{}\"}}",
            each.name, each.address
        )
    });
    let comments = needs.iter().map(|need| format!("To run it: {need}")).chain(remote);
    let comments: String = comments.map(|comment| format!("# {}.\n", printable(&comment))).collect();
    reports::write(path, &format!("{HEADING}{comments}{}", document.to_yaml()))?;
    let shown = printable(&shell_word(&path.display().to_string()));
    needs.iter().for_each(|need| output::warning(&format!("to run {shown}: {need}")));
    let grants = printable(&grants.for_shell());
    output::notice(&format!(
        "\n`squall run {shown}{grants}` tries one delay, and `squall explore {shown} --auto{grants}` tries every dependency."
    ));
    Ok(())
}
