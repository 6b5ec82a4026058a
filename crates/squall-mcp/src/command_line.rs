//! Turns a tool's arguments into a command line.
//!
//! An agent's text appears only after the `=` of a flag that the tool table names, after `--`, or in a path that begins with `.` or `/`, so it can never
//! become a flag.

use std::path::Path;

use serde_json::{Map, Value};
use squall_core::fault::{KindEntry, Registry};
use squall_core::words::{quote, suggest};
use squall_runner::files::is_yaml;
use squall_runner::{Failure, Result};

use super::gate::{Gate, GrantFlag};
use super::tools::{FileUse, Form, Tool};

const LARGEST_ARGUMENTS: usize = 64 << 10;
const LARGEST_REPORT: u64 = 64 << 20;

/// Turns the parameters of a kind into the flags of `squall create`.
pub(crate) type ParameterFlags = fn(&KindEntry, &Map<String, Value>) -> Result<Vec<String>>;

/// What the server must know of the grammar of `squall`.
pub struct CommandLine {
    pub grants: Vec<GrantFlag>,
    pub parameter_flags: ParameterFlags,
}

/// Builds the arguments of `squall` for one tool call.
pub(crate) fn words(
    tool: &Tool,
    given: &Map<String, Value>,
    gate: &Gate,
    registry: &Registry,
    parameter_flags: ParameterFlags,
) -> Result<Vec<String>> {
    let grants = grant_flags(tool, given, gate)?;
    let mut words: Vec<String> = tool.command.iter().map(|&word| word.to_owned()).collect();
    let mut flags = Vec::new();
    let mut operands = Vec::new();
    let mut command = None;
    let mut kind = None;
    for argument in tool.arguments {
        let name = argument.name;
        let flag = dashed(argument.name);
        let value = given.iter().find(|(key, value)| dashed(key) == flag && is_given(value));
        let Some(value) = value.map(|(_, value)| value.clone()).or(argument.default.map(Value::from)) else {
            if argument.is_required {
                return Err(Failure::refused(format!("`{}` needs the argument `{name}`", tool.name)));
            }
            continue;
        };
        if let Some(file) = argument.file {
            check_file(Path::new(&text(name, &value)?), file)?;
        }
        match argument.form {
            Form::Flag => flags.push(format!("--{flag}={}", text(name, &value)?)),
            Form::Switch => flags.push(switch(&flag, &value)?),
            Form::Each(flag) => {
                let list = text(name, &value)?;
                let items = list.split(',').map(str::trim).filter(|item| !item.is_empty());
                flags.extend(items.map(|item| format!("--{flag}={item}")));
            }
            Form::Operand => operands.push(text(name, &value)?),
            Form::Command => command = Some(text(name, &value)?),
            Form::OperandOf(command) => {
                words = vec![command.to_owned()];
                operands.push(text(name, &value)?);
            }
            Form::Kind => {
                let found = registry.find(&text(name, &value)?)?;
                words.extend(found.about.name.split('.').map(str::to_owned));
                kind = Some(found);
            }
            Form::Params => {
                let (kind, params) = kind.zip(value.as_object()).ok_or_else(|| must_be(name, "an object"))?;
                flags.extend(parameter_flags(kind, params)?);
            }
        }
    }
    words.extend(flags.into_iter().chain(grants));
    words.extend(["--untrusted", "--output=json"].map(str::to_owned));
    if let Some(command) = command {
        // The `--` is taken, so a path is kept from being a flag by its first characters.
        words.extend(operands.iter().map(|path| Path::new(".").join(path).to_string_lossy().into_owned()));
        words.extend(["--", "sh", "-c", &command].map(str::to_owned));
    } else if !operands.is_empty() {
        words.push("--".to_owned());
        words.extend(operands);
    }
    check_words(&words)?;
    Ok(words)
}

/// The grant flags for a tool call. It also refuses unknown arguments, since ignoring one, such as a request for a dry
/// run, could inject a fault.
fn grant_flags(tool: &Tool, given: &Map<String, Value>, gate: &Gate) -> Result<Vec<String>> {
    let mut flags = Vec::new();
    for (key, value) in given.iter().filter(|(_, value)| is_given(value)) {
        let name = dashed(key);
        if let Some(grant) = gate.find(&name).filter(|_| tool.takes_grants) {
            gate.check(grant)?;
            flags.push(if grant.takes_value {
                format!("--{name}={}", text(key, value)?)
            } else {
                switch(&name, value)?
            });
        } else if !tool.arguments.iter().any(|argument| dashed(argument.name) == name) {
            let failure = Failure::refused(format!("`{}` has no argument {}", tool.name, quote(key)));
            return Err(match tool.arguments {
                [] => failure,
                known => failure.help(suggest(key, known.iter().map(|argument| argument.name))),
            });
        }
    }
    Ok(flags)
}

fn dashed(name: &str) -> String {
    name.replace('_', "-")
}

/// Whether an argument has a value. Some clients send every argument, and leave the unused ones blank.
fn is_given(value: &Value) -> bool {
    !(value.is_null() || *value == false || *value == "")
}

fn must_be(name: &str, what: &str) -> Failure {
    Failure::refused(format!("the argument {} must be {what}", quote(name)))
}

fn text(name: &str, value: &Value) -> Result<String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Number(number) => Ok(number.to_string()),
        _ => Err(must_be(name, "a string")),
    }
}

fn switch(name: &str, value: &Value) -> Result<String> {
    if *value == true { Ok(format!("--{name}")) } else { Err(must_be(name, "true or false")) }
}

fn check_words(words: &[String]) -> Result<()> {
    if words.iter().map(String::len).sum::<usize>() > LARGEST_ARGUMENTS {
        Err(Failure::refused("the arguments are too large: the limit is 64 KiB in all"))
    } else if words.iter().any(|word| word.contains('\0')) {
        Err(Failure::refused("an argument holds a NUL character"))
    } else if words.iter().any(|word| word.contains("${env:")) {
        Err(Failure::refused("an argument cannot read the server's environment")
            .help("give the value itself"))
    } else {
        Ok(())
    }
}

fn check_file(path: &Path, file: FileUse) -> Result<()> {
    let refuse = |what: &str| Err(Failure::refused(format!("{} is not {what}", path.display())));
    let real = path.canonicalize().unwrap_or_default();
    match (file, path.metadata()) {
        (_, Err(error)) => Err(Failure::io("read", path, &error)),
        (FileUse::ReadsReport, Ok(about)) if about.is_file() && about.len() <= LARGEST_REPORT => Ok(()),
        (FileUse::ReadsReport, _) => refuse("a regular file of at most 64 MiB"),
        (FileUse::ReadsScenario, Ok(about)) if about.is_dir() || (about.is_file() && is_yaml(&real)) => {
            Ok(())
        }
        // A diagnostic quotes the file's lines, whatever the file is.
        (FileUse::ReadsScenario, _) => refuse("a .yaml file or a folder"),
    }
}
