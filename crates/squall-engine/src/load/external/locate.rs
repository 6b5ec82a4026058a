//! Finds a load tool and its script, and starts nothing.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf, absolute};

use squall_core::scenario::{Experiment, Generator as Described, Load, Program, Tool};
use squall_core::secrets::Text;
use squall_core::words::quote;
use squall_core::{Error, failed};
use squall_os::{is_executable, own_binary};

use crate::load::Generator;

pub(super) struct Located {
    pub(super) executable: PathBuf,
    pub(super) script: Option<OsString>,
}

impl Generator {
    /// Fails if the load's program or script is missing.
    pub(crate) fn check(experiment: &Experiment, folder: &Path) -> Result<(), Error> {
        let Some(Load { generator: Described::External(program), folder: own, .. }) = &experiment.load else {
            return Ok(());
        };
        locate(program, &own.or(folder)).map(drop).map_err(|error| error.context("the load cannot run"))
    }
}

pub(super) fn locate(program: &Program, folder: &Path) -> Result<Located, Error> {
    Ok(Located {
        executable: executable(program, folder)?,
        script: program.script.as_ref().map(|given| script(given, folder)).transpose()?,
    })
}

fn executable(program: &Program, folder: &Path) -> Result<PathBuf, Error> {
    let given = program.command.expose();
    let name = quote(program.command.written());
    if given.contains(std::path::is_separator) {
        return first([folder.join(given), given.into()], is_executable).ok_or_else(|| {
            let help = if folder.join(given).is_file() {
                "make it executable, with `chmod +x`"
            } else {
                "write the path of one program, relative to the scenario's folder, and put its arguments in `args`"
            };
            failed!("{name} is not an executable file").with_help(help)
        });
    }
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(own_binary().parent().map(Path::to_owned));
    let with_suffix = format!("{given}{}", env::consts::EXE_SUFFIX);
    first(folders.flat_map(|folder| [folder.join(&with_suffix), folder.join(given)]), is_executable)
        .ok_or_else(|| {
            let help = match program.tool {
                _ if given.contains(' ') => "`command` is one program, so put its arguments in `args`",
                Tool::Command => "install it, or write its path, as in `command: ./load.sh`",
                _ => "install it, or give its path as the load's `command`",
            };
            failed!("{name} is not on PATH").with_help(help)
        })
}

fn script(given: &Text, folder: &Path) -> Result<OsString, Error> {
    let path = given.expose();
    if path.contains("://") {
        return Ok(path.into());
    }
    first([folder.join(path), path.into()], Path::exists).map(OsString::from).ok_or_else(|| {
        let name = quote(given.written());
        failed!("its script {name} does not exist")
            .with_help("write `scenario` relative to the scenario's folder")
    })
}

/// The first path that `fits`, made absolute so that it cannot be taken for a flag.
fn first(paths: impl IntoIterator<Item = PathBuf>, fits: fn(&Path) -> bool) -> Option<PathBuf> {
    absolute(paths.into_iter().find(|path| fits(path))?).ok()
}
