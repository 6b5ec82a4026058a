//! `SQUALL_HOME`, the folder for state.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::failure::{Failure, Result};

const HELP: &str = "set SQUALL_HOME to a folder that you can write to";

#[derive(Clone)]
pub struct Home(PathBuf);

impl Home {
    /// The path of the state folder, whether or not it exists.
    pub fn locate() -> Result<PathBuf> {
        let folder = variable("SQUALL_HOME").map(PathBuf::from).or_else(platform_folder);
        folder.ok_or_else(|| Failure::error("there is no home folder to keep state in").help(HELP))
    }

    /// Opens the state folder, and creates it with access for its owner only if it is missing.
    pub fn open() -> Result<Self> {
        let folder = Self::locate()?;
        let made =
            squall_os::private_folder().recursive(true).create(&folder).and_then(|()| folder.canonicalize());
        made.map(Self).map_err(|error| Failure::io("use the state folder", &folder, &error).help(HELP))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

fn platform_folder() -> Option<PathBuf> {
    let name = if cfg!(windows) { "LOCALAPPDATA" } else { "XDG_STATE_HOME" };
    let chosen = variable(name).map(PathBuf::from).filter(|folder| folder.is_absolute());
    Some(chosen.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?.join("squall"))
}

/// Reads one of Squall's environment variables, or its compatibility fall-back. An empty one counts as unset.
pub fn variable(name: &str) -> Option<OsString> {
    squall_os::os_variable(name).or_else(|| squall_os::os_variable(&squall_compat::fallback_variable(name)?))
}
