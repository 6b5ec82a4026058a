//! `.squall/hub.lock`: which commit of which repository is a team's hub.

use std::path::Path;

use squall_core::diagnostic::{Diagnostics, Severity, Source};
use squall_core::document::{Node, parse};
use squall_core::secrets::MASK;
use squall_core::words::quote;
use squall_runner::files::read_source;
use squall_runner::{Failure, Result};

const LOCK: &str = ".squall/hub.lock";
const LEVELS: usize = 16;
const SCHEMES: [&str; 5] = ["https", "http", "ssh", "git", "file"];

pub(crate) struct Lock {
    /// The repository's URL or path. It may hold credentials: see `redact`.
    pub(crate) repo: String,
    /// The full id of the pinned commit, in lower case.
    pub(crate) commit: String,
    /// The catalog's folder in the repository. Empty for the repository's root.
    pub(crate) folder: String,
}

impl Lock {
    /// Reads the nearest lock file, searching from the working folder upward.
    pub(crate) fn find() -> Result<Option<Self>> {
        let here = std::env::current_dir().map_err(|error| Failure::io("find", Path::new("."), &error))?;
        let mut places = here.ancestors().take(LEVELS).flat_map(|project| {
            [LOCK, squall_compat::FALLBACK_HUB_LOCK].map(|name| (project, project.join(name)))
        });
        let Some((project, path)) = places.find(|(_, path)| path.is_file()) else { return Ok(None) };
        let root = document(&read_source(&path)?)?;
        let lock = Self::read(&root, project);
        lock.map(Some).map_err(|failure| Failure::error(format!("{}: {}", path.display(), failure)))
    }

    fn read(root: &Node, project: &Path) -> Result<Self> {
        let field = |key| root.get_str(key).map(str::trim).filter(|text| !text.is_empty());
        let repo = field("repo").ok_or_else(|| {
            Failure::error("there is no `repo`").help("set it to the URL or path of a git repository")
        })?;
        let is_known = repo.split_once("://").is_none_or(|(scheme, _)| SCHEMES.contains(&scheme));
        let names_helper = repo.split_once("::").is_some_and(|(before, _)| !before.contains(['[', '/']));
        if !is_known || names_helper || repo.starts_with('-') || repo.contains(char::is_control) {
            return Err(Failure::error("`repo` is not an address that Squall fetches")
                .help("give an https, http, ssh, git or file URL, USER@HOST:PATH, or a path"));
        }
        let commit = field("ref").unwrap_or("main");
        if !matches!(commit.len(), 40 | 64) || !commit.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(Failure::error(format!(
                "`ref` is {}, which is not a full commit id, so nothing was fetched",
                quote(commit)
            ))
            .help(
                "pin it: set `ref` to the id that `git rev-parse 'BRANCH_OR_TAG^{commit}'` prints in a clone",
            ));
        }
        let repo =
            if repo.contains(':') { repo.to_owned() } else { project.join(repo).display().to_string() };
        let folder = inside("", field("path").unwrap_or_default())?;
        Ok(Self { repo, commit: commit.to_ascii_lowercase(), folder })
    }

    /// The text without the user, password and query of the repository's URL.
    pub(crate) fn redact(&self, text: &str) -> String {
        let Some((_, rest)) = self.repo.split_once("://") else { return text.to_owned() };
        let (user, place) = rest.rsplit_once('@').unwrap_or(("", rest));
        let query = place.split_once('?').map_or("", |(_, query)| query);
        let text = match user {
            "" => text.to_owned(),
            user => text.replace(&format!("{user}@"), ""),
        };
        // Git also prints pieces of a URL that it split in the wrong place.
        let pieces = user.split([':', '/', '?', '#', '@']).filter(|piece| piece.len() > 3);
        pieces
            .chain([query])
            .filter(|each| !each.is_empty())
            .fold(text, |text, each| text.replace(each, MASK))
    }
}

/// Joins `path` to `folder` as a git path, and refuses one that could lead outside the folder.
pub(crate) fn inside(folder: &str, path: &str) -> Result<String> {
    if path.starts_with(['/', '-'])
        || path.split('/').any(|part| part == "..")
        || path.contains(char::is_control)
    {
        return Err(Failure::error(format!("{} is not a path inside the hub", quote(path)))
            .help("write it without `..`, and without a `/` or `-` in front"));
    }
    let parts = folder.split('/').chain(path.split('/')).filter(|part| !matches!(*part, "" | "."));
    Ok(parts.collect::<Vec<_>>().join("/"))
}

/// The first document of a YAML file. An error never quotes the file's lines.
pub(crate) fn document(source: &Source) -> Result<Node> {
    let mut found = Diagnostics::default();
    let first = parse(&source.text, &mut found).into_iter().next();
    match found.into_sorted().iter().find(|each| each.severity == Severity::Error) {
        Some(problem) => Err(Failure::error(problem.locate(source).to_string())),
        None => first.ok_or_else(|| Failure::error(format!("{} is empty", source.name))),
    }
}
