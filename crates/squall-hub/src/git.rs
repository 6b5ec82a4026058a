//! One commit of a repository, kept as a bare repository under `SQUALL_HOME/hub`.
//!
//! Nothing is ever checked out, so no filter, hook, submodule or link comes into play.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use squall_core::document::MAX_FILE_BYTES;
use squall_core::exit::Exit;
use squall_core::words::quote;
use squall_core::{Error, failed};
use squall_os::{Exec, Keep, describe_exit, error_text};
use squall_runner::home::Home;
use squall_runner::{Failure, Result};

use super::lock::Lock;

const TIME_LIMIT: Duration = Duration::from_secs(60);
const LARGEST_PACK: u64 = 32 << 20;

/// The shell script that starts git with a limit on file size, which `ulimit -f` counts in 512-byte blocks. It unsets
/// the variables that would point git at the repository of a hook that called Squall.
const LAUNCH: &str = r#"unset GIT_DIR GIT_WORK_TREE GIT_COMMON_DIR GIT_INDEX_FILE GIT_OBJECT_DIRECTORY \
GIT_ALTERNATE_OBJECT_DIRECTORIES GIT_QUARANTINE_PATH GIT_SHALLOW_FILE GIT_NAMESPACE
ulimit -c 0; ulimit -f "$0"; exec git "$@""#;

const SETTINGS: [&str; 6] = [
    "core.hooksPath=/dev/null",
    "credential.interactive=false",
    "fetch.bundleURI=",
    // Fetched objects stay in one pack file, whose size `ulimit` bounds.
    "fetch.unpackLimit=1",
    "gc.auto=0",
    "maintenance.auto=false",
];

const VARIABLES: [(&str, &str); 7] = [
    ("GIT_ALLOW_PROTOCOL", "https:http:ssh:git:file"),
    ("GIT_LITERAL_PATHSPECS", "1"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("GIT_ASKPASS", ""),
    ("GCM_INTERACTIVE", "never"),
    ("SSH_ASKPASS", "false"),
    ("SSH_ASKPASS_REQUIRE", "force"),
];

pub(crate) struct Commit {
    store: PathBuf,
    id: String,
}

impl Commit {
    pub(crate) async fn open(lock: &Lock, may_fetch: bool) -> Result<Self> {
        let store = Home::locate()?.join("hub").join(&lock.commit);
        if !store.is_dir() {
            if !may_fetch {
                return Err(Failure::error(
                    "it is not in the cache, and nothing is fetched under --untrusted",
                )
                .help("a person can fetch it by running `squall hub list` in this folder"));
            }
            let mut signal = squall_runner::signals::listen()?;
            tokio::select! {
                fetched = fetch(lock) => fetched?,
                _ = signal.changed() => return Err(Failure::new(Exit::Interrupted, "interrupted")),
            }
        }
        Ok(Self { store, id: lock.commit.clone() })
    }

    /// The text of a regular file.
    pub(crate) async fn read(&self, path: &str) -> Result<String> {
        let damaged = |why: Error| {
            Failure::error(format!("cannot read {}: {why}", quote(path)))
                .help(format!("remove {}, and it is fetched again", self.store.display()))
        };
        let listed = git(&self.store, &["ls-tree", "--long", &self.id, "--", path]).await.map_err(damaged)?;
        let problem = match listed.split_whitespace().collect::<Vec<_>>()[..] {
            [] => "is not in that commit",
            ["100644" | "100755", _, blob, size, ..] => match size.parse() {
                Ok(0..=MAX_FILE_BYTES) => {
                    let text = git(&self.store, &["cat-file", "blob", blob]).await.map_err(damaged)?;
                    if size.parse() == Ok(text.len()) && !text.contains('\0') {
                        return Ok(text);
                    }
                    "is not UTF-8 text"
                }
                _ => "is larger than 1 MiB",
            },
            _ => "is not a regular file",
        };
        Err(Failure::error(format!("the hub's {} {problem}", quote(path))))
    }
}

/// Fetches the pinned commit. It enters the cache whole or not at all.
async fn fetch(lock: &Lock) -> Result<()> {
    let cache = Home::open()?.path().join("hub");
    let draft = fs::create_dir_all(&cache)
        .and_then(|()| tempfile::Builder::new().prefix(".fetch").tempdir_in(&cache));
    let draft = draft.map_err(|error| Failure::io("write in", &cache, &error))?;
    let store = draft.path();
    let id = &lock.commit;
    let cannot_fetch = |why: Error| {
        let why = if is_full(store) {
            format!("it is larger than {} MiB", LARGEST_PACK >> 20)
        } else {
            why.message
        };
        Failure::error(lock.redact(&format!("cannot fetch {id} from {}: {why}", lock.repo))).help(
            "check `repo` and `ref` in hub.lock, and that git can reach it without asking for a password",
        )
    };
    let format = if id.len() == 40 { "--object-format=sha1" } else { "--object-format=sha256" };
    git(store, &["init", "--quiet", "--bare", "--template=", format]).await.map_err(cannot_fetch)?;
    // A branch can only hold a commit, so git refuses the id of anything else.
    let refspec = format!("{id}:refs/heads/pinned");
    let only = ["--depth=1", "--no-tags", "--no-recurse-submodules", "--no-write-fetch-head"];
    git(store, &[&["fetch", "--quiet"], &only[..], &["--", &lock.repo, &refspec]].concat())
        .await
        .map_err(cannot_fetch)?;
    let place = cache.join(id);
    match fs::rename(store, &place) {
        // If the folder exists, another process has fetched the commit meanwhile.
        Err(error) if !place.is_dir() => Err(Failure::io("write", &place, &error)),
        _ => Ok(()),
    }
}

fn is_full(store: &Path) -> bool {
    let mut packs = fs::read_dir(store.join("objects/pack")).into_iter().flatten().flatten();
    packs.any(|pack| pack.metadata().is_ok_and(|pack| pack.len() >= LARGEST_PACK))
}

/// Runs git on the repository at `store`, and returns its output.
async fn git(store: &Path, args: &[&str]) -> Result<String, Error> {
    let blocks = (LARGEST_PACK / 512).to_string();
    let mut words: Vec<OsString> =
        vec!["-c".into(), LAUNCH.into(), blocks.into(), "--git-dir".into(), store.into()];
    words.extend(
        SETTINGS.into_iter().flat_map(|each| ["-c", each]).chain(args.iter().copied()).map(Into::into),
    );
    let exec = Exec {
        program: squall_os::shell(),
        args: words,
        env: VARIABLES.map(|(name, value)| (name.to_owned(), value.into())).into(),
        stdout: Keep::First(MAX_FILE_BYTES),
        stderr: Keep::First(4 << 10),
    };
    let broken = |error: std::io::Error| failed!("cannot run git: {}", error_text(&error));
    let mut running = exec.hold().map_err(broken)?.release().await.map_err(broken)?;
    let Ok(status) = tokio::time::timeout(TIME_LIMIT, running.wait()).await else {
        return Err(failed!("git did not finish within {}s", TIME_LIMIT.as_secs()));
    };
    let status = status.map_err(broken)?;
    match status.code() {
        Some(0) => Ok(running.stdout().await),
        Some(127) => Err(Error::failed("git is not installed")),
        _ => {
            let said = running.output().await;
            Err(failed!("git {}: {}", describe_exit(status), said.lines().next().unwrap_or_default()))
        }
    }
}
