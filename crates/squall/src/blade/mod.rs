//! Runs a command line in ChaosBlade's syntax, by translating it to Squall's own commands.

mod machine;
mod records;

use std::ffi::OsString;
use std::io::Write;
use std::path::Path;

use serde_json::Value;
use squall_compat::blade::{self, Creation, Refusal, Request, Selection, Voice, Wording};
use squall_core::exit::Exit;
use squall_core::words::shell_word;
use squall_runner::{Failure, Invocation, Trust};

use self::machine::ThisMachine;
use crate::cli;
use crate::dispatch::{block_on, dispatch};
use crate::output::{self, CommandResult, Format, Output};

/// Runs a ChaosBlade-style command line, or returns `None` if it is in Squall's own syntax. Call it before any thread
/// is started.
pub(crate) fn execute(args: &[OsString]) -> Option<Exit> {
    let (program, args) = args.split_first()?;
    let is_blade = Path::new(program).file_stem().is_some_and(|name| name == blade::PROGRAM);
    let args: Vec<String> = args.iter().map(|arg| arg.to_str().map(str::to_owned)).collect::<Option<_>>()?;
    // As `blade`, stdout and stderr carry only the response. Muting comes first, since reading the plugins may warn.
    output::mute(is_blade);
    let (request, wants_json) =
        blade::translate(&args, if is_blade { Voice::Blade } else { Voice::Squall }, &ThisMachine);
    let output = Output::new(match (is_blade, wants_json) {
        (true, _) => Format::Nothing,
        (false, true) => Format::Json,
        (false, false) => Format::Text,
    });
    let request = match request {
        Ok(Request::Native) => {
            output::mute(false);
            return None;
        }
        Ok(request) => request,
        Err(refusal) if is_blade => return Some(refuse(&refusal)),
        Err(refusal) => return Some(output.failure(&Failure::refused(refusal.message))),
    };
    let invocation = &Invocation::new(crate::kinds::registry(), Trust::Person, output::tell);
    let result = match request {
        Request::Create(creation) => create(creation, invocation, output),
        Request::Destroy { selection, forgets } => {
            block_on(records::destroy(&selection, forgets, invocation, output))
        }
        Request::Status(selection) => block_on(records::status(&selection, invocation, output)),
        Request::Native | Request::Version => {
            output::line(&format!("version: {} (Squall)", env!("CARGO_PKG_VERSION")));
            return Some(Exit::Success);
        }
    };
    Some(match result {
        Ok(result) if is_blade => {
            output::line(&blade::success(&result).to_string());
            Exit::Success
        }
        Ok(_) => Exit::Success,
        Err(failure) if is_blade => {
            // This field lists all the problems that would otherwise have been printed one by one.
            let message = failure.details.get("error").and_then(Value::as_str);
            let message = message.map_or_else(|| failure.to_string(), str::to_owned);
            refuse(&Refusal::from_error(message, failure.error.cause, failure.exit == Exit::Refused))
        }
        Err(failure) => output.failure(&failure),
    })
}

fn refuse(refusal: &Refusal) -> Exit {
    let _ = writeln!(std::io::stderr(), "{}", refusal.to_json());
    Exit::Error
}

/// Creates the fault and returns its id. A dry run returns the equivalent `squall` command instead.
fn create(
    Creation { mut args, id, is_dry_run, spelling, env, wording, replaces }: Creation,
    invocation: &Invocation,
    output: Output,
) -> CommandResult<Value> {
    let words = args.iter().map(|word| shell_word(&squall_core::secrets::mask_text(word)));
    let mut native = format!("squall {}", words.collect::<Vec<_>>().join(" "));
    for (name, value) in env {
        native = format!("{name}={} {native}", shell_word(&squall_core::secrets::mask_text(&value)));
        let value = from_any_folder(name, &value)?;
        // SAFETY: this process has no other thread yet, so nothing reads the environment meanwhile.
        unsafe { std::env::set_var(name, value) };
    }
    let id = id.map_or_else(squall_runner::new_id, Ok)?;
    args.extend([format!("--uid={id}"), format!("--spelt={spelling}")]);
    if is_dry_run {
        args.push("--dry-run".to_owned());
        if output.is_json() { output::notice(&native) } else { output.text(&native) }
    }
    let args: Vec<_> = ["squall".to_owned()].into_iter().chain(args).map(OsString::from).collect();
    let for_notices = wording.clone();
    let run = || {
        let parsed = cli::try_parse(args.clone())?;
        let replaced = match replaces.filter(|_| !is_dry_run) {
            Some(selection) => make_way(args, &id, &selection, invocation)?,
            None => Vec::new(),
        };
        dispatch(parsed, output).map_err(|mut failure| {
            for id in replaced {
                failure.error.message +=
                    &format!("; fault {id}, which it was to replace, has been destroyed");
            }
            failure
        })
    };
    let outcome = output::reworded(move |text| for_notices.text(text), run);
    match outcome.map_err(|failure| reword(failure, &wording))? {
        Exit::Success => Ok(if is_dry_run { native } else { id }.into()),
        exit => Err(Failure::new(exit, "a grant is missing")),
    }
}

/// Destroys the faults that a new one replaces, and returns their ids. It first checks the new one with a dry run.
fn make_way(
    mut args: Vec<OsString>,
    id: &str,
    selection: &Selection,
    invocation: &Invocation,
) -> CommandResult<Vec<String>> {
    let replaced = records::replaced_by(id, selection, invocation)?;
    if !replaced.is_empty() {
        // With this output, a missing grant is a failure too.
        let silent = Output::new(Format::Nothing);
        args.push("--dry-run".into());
        dispatch(cli::try_parse(args)?, silent)?;
        block_on(records::destroy(selection, false, invocation, silent))?;
    }
    Ok(replaced)
}

/// A variable's value with its path made absolute, since the background process has another working folder.
fn from_any_folder(name: &str, value: &str) -> CommandResult<OsString> {
    let (scheme, path) = match value.strip_prefix("unix://") {
        Some(path) => ("unix://", path),
        None if name == "DOCKER_HOST" => return Ok(value.into()),
        None => ("", value),
    };
    let mut value = OsString::from(scheme);
    value.push(std::path::absolute(path).map_err(|error| Failure::io("find", path.as_ref(), &error))?);
    Ok(value)
}

/// Rewrites a failure of the translated command, and each problem that it lists.
fn reword(mut failure: Failure, wording: &Wording) -> Failure {
    failure.error.message = wording.text(&failure.error.message);
    failure.error.help =
        failure.error.help.take().and_then(|help| {
            wording.text(&format!("help: {help}")).strip_prefix("help: ").map(str::to_owned)
        });
    let Some(problems) = failure.details.get_mut("diagnostics").and_then(Value::as_array_mut) else {
        return failure;
    };
    let mut errors = Vec::new();
    for problem in problems {
        let message = wording.message(problem["message"].as_str().unwrap_or_default());
        let help = wording.help(problem["help"].as_str().unwrap_or_default());
        if problem["severity"] == "error" {
            errors.push(help.as_ref().map_or(message.clone(), |help| format!("{message} ({help})")));
        }
        problem["message"] = message.into();
        problem["help"] = help.unwrap_or_default().into();
    }
    failure.with("error", errors.join("\n"))
}
