//! Reads a scenario file, and merges each of its documents with the files that it `extends`.
//!
//! The path of a base is chosen by a file and not by a person, so an untrusted caller's bases are confined.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use squall_compat::as_base;
use squall_core::diagnostic::{Base, Diagnostic, Diagnostics, Invalid, Origin, Source};
use squall_core::document::{self, Entry, Node, TreeSize, Value};
use squall_core::exit::Exit;
use squall_core::scenario::API_VERSION;
use squall_core::scenario::extends::{self, Link, MOST_BASES};
use squall_core::words::quote;
use squall_os::FileStamp;

use super::text::{folder_of, is_yaml, read_source, stamp_of};
use crate::failure::Result;
use crate::invocation::{Invocation, Trust};

/// The limits on what all documents of one file may inherit. A base counts each time that it is used.
const MOST_INHERITED_VALUES: usize = 400_000;
const MOST_INHERITED_BYTES: usize = 16 << 20;

pub struct ScenarioFile {
    pub path: PathBuf,
    pub source: Arc<Source>,
    /// The file's documents, each merged with its bases. A document whose base could not be read is left out.
    pub documents: Vec<Node>,
    pub found: Diagnostics,
    /// Every path that was tried as a base, with the file's stamp from just before it was read.
    pub bases: Vec<(PathBuf, Option<FileStamp>)>,
    /// The exit code to use if the file has errors.
    pub exit: Exit,
    inherited: TreeSize,
    invocation: Invocation,
}

#[derive(Debug, thiserror::Error)]
enum BaseError {
    #[error("{0}")]
    Unreadable(String),
    #[error("it is not a regular file")]
    NotAFile,
    #[error("the files extend each other in a cycle: {0}")]
    Cycle(String),
    #[error("the chain of files is too long")]
    TooDeep,
    #[error("this file's documents inherit too much")]
    TooLarge,
    #[error("it must hold one scenario, or a part of one")]
    NotOneMap,
    #[error("it is not valid YAML")]
    Malformed,
    #[error("it cannot be translated into a scenario")]
    Untranslatable,
    /// An untrusted caller may not read the base. Several causes share this error, so that it reveals nothing about the
    /// file.
    #[error("--untrusted allows only a well-formed scenario, in a .yaml file under the working folder")]
    OutOfBounds,
}

impl BaseError {
    fn help(&self) -> String {
        match self {
            Self::Unreadable(_) | Self::NotAFile => {
                "the path starts at the folder of the file that names it".into()
            }
            Self::Cycle(_) => "move what they share into a file that extends none of them".into(),
            Self::TooDeep => format!("the limit is {MOST_BASES} files besides the first"),
            Self::TooLarge => {
                format!("the limits are {MOST_INHERITED_VALUES} values and 16 MiB; split the file")
            }
            Self::NotOneMap => "give the base a file of its own, with one YAML document that is a map".into(),
            Self::Malformed | Self::Untranslatable => "mend the problem that is shown in that file".into(),
            Self::OutOfBounds => {
                "check the path, and that a base without `faults` has only a scenario's keys \
                at its top level; or read both files and run them without --untrusted"
                    .into()
            }
        }
    }
}

impl ScenarioFile {
    /// Fails only if the file itself cannot be read. All other problems are in `found`.
    pub fn open(invocation: &Invocation, path: &Path) -> Result<Self> {
        let source = Arc::new(read_source(path)?);
        let mut found = Diagnostics::default();
        let written = squall_compat::unpack_lists(document::parse(&source.text, &mut found));
        let mut file = Self {
            path: path.to_owned(),
            source,
            documents: Vec::new(),
            found,
            bases: Vec::new(),
            exit: Exit::Error,
            inherited: TreeSize::default(),
            invocation: invocation.clone(),
        };
        let folder = folder_of(path)?;
        for document in written {
            if file.found.is_full() {
                break;
            }
            match file.with_bases(document, &folder) {
                Ok(merged) => file.documents.push(merged),
                Err(problem) => file.found.push(problem),
            }
        }
        Ok(file)
    }

    /// The canonical paths of the file's bases.
    pub fn real_bases(&self) -> impl Iterator<Item = PathBuf> {
        self.bases.iter().filter_map(|(path, _)| path.canonicalize().ok())
    }

    /// Whether this file is among `bases`, and lacks what it would need to run by itself.
    pub fn is_only_a_base(&self, bases: &BTreeSet<PathBuf>) -> bool {
        let [document] = self.documents.as_slice() else { return false };
        let measures = ["probes", "steadyState", "load"].iter().any(|key| document.get(key).is_some());
        let has_name = document.get("metadata").is_some_and(|metadata| metadata.get("name").is_some());
        let is_whole = has_name && measures && !document.items("faults").is_empty();
        !is_whole
            && squall_compat::is_versioned(document)
            && !self.found.has_errors()
            && self.path.canonicalize().is_ok_and(|path| bases.contains(&path))
    }

    fn with_bases(&mut self, mut document: Node, home: &Path) -> Result<Node, Diagnostic> {
        let mut heirs = Vec::new();
        let mut folder = home.to_owned();
        let mut chain = vec![self.path.canonicalize().unwrap_or_else(|_| self.path.clone())];
        while let Some(Link { path, origin }) = extends::link(&document)? {
            let base = self.read_base(&folder.join(&path), home, &mut chain);
            let (base, its_folder) = base.map_err(|error| self.report(&error, &path, &origin))?;
            heirs.push(std::mem::replace(&mut document, base));
            folder = its_folder;
        }
        let Some(link) = heirs.first().map(|first| first.origin_of("extends").clone()) else {
            return Ok(document);
        };
        let only_disrupts =
            |kind: &str| self.invocation.registry.find(kind).is_ok_and(|kind| kind.about.only_disrupts);
        // An untrusted caller may have written any file of the chain, so each is checked against its own base.
        for own in heirs.into_iter().rev() {
            if !self.invocation.trust.may_read_secrets()
                && let Some(entry) = extends::exposing_key(&document, &own, &only_disrupts)
            {
                self.exit = Exit::Refused;
                return Err(exposure(entry, &link));
            }
            document = extends::merge(document, own, &mut self.found);
        }
        mark_as_ours(&mut document);
        Ok(document)
    }

    fn report(&mut self, error: &BaseError, path: &str, origin: &Origin) -> Diagnostic {
        if matches!(error, BaseError::OutOfBounds) {
            self.exit = Exit::Refused;
        }
        Diagnostic::error(
            origin,
            Invalid::new(format!("cannot extend {}: {error}", quote(path)), error.help()),
        )
    }

    /// Reads a base, and returns its document and folder. `chain` holds the files that led to it, and `home` is the
    /// first one's folder.
    fn read_base(
        &mut self,
        path: &Path,
        home: &Path,
        chain: &mut Vec<PathBuf>,
    ) -> Result<(Node, PathBuf), BaseError> {
        self.bases.push((path.to_owned(), stamp_of(path)));
        let real = path.canonicalize();
        if self.invocation.trust.is_untrusted()
            && !real.as_ref().is_ok_and(|real| is_within_bounds(real, home, self.invocation.trust))
        {
            return Err(BaseError::OutOfBounds);
        }
        let real = real.map_err(|error| BaseError::Unreadable(squall_os::error_text(&error)))?;
        if chain.contains(&real) {
            let names: Vec<String> = chain.iter().chain([&real]).map(|path| name_of(path)).collect();
            return Err(BaseError::Cycle(names.join(" -> ")));
        } else if chain.len() > MOST_BASES {
            return Err(BaseError::TooDeep);
        } else if !real.is_file() {
            return Err(BaseError::NotAFile);
        }
        self.spend(0, 0)?;
        let unreadable = |failure: crate::failure::Failure| BaseError::Unreadable(failure.error.message);
        let source = Source { name: name_of(&real), ..read_source(&real).map_err(unreadable)? };
        self.spend(0, source.text.len())?;
        let folder = folder_of(path).map_err(unreadable)?;
        let other_folder = Some(folder.clone()).filter(|folder| folder != home);
        let document = self.parse_base(Base {
            source,
            folder: other_folder,
            is_concealed: self.invocation.trust.is_untrusted(),
        })?;
        chain.push(real);
        Ok((document, folder))
    }

    fn parse_base(&mut self, base: Base) -> Result<Node, BaseError> {
        let mut found = Diagnostics::default();
        let documents = document::parse_base(&Arc::new(base), &mut found);
        for weight in documents.iter().map(TreeSize::of) {
            self.spend(weight.nodes, weight.bytes)?;
        }
        let is_malformed = found.has_errors();
        let only = <[Node; 1]>::try_from(squall_compat::unpack_lists(documents)).ok().map(|[only]| only);
        let only = only.filter(|only| matches!(only.value, Value::Map(_)) && !is_malformed);
        let only = only.and_then(|only| as_base(only, &mut found));
        if self.invocation.trust.is_untrusted() && !only.as_ref().is_some_and(extends::looks_like_a_scenario)
        {
            return Err(BaseError::OutOfBounds);
        }
        let error = match (is_malformed, found.has_errors()) {
            (true, _) => BaseError::Malformed,
            (false, true) => BaseError::Untranslatable,
            (false, false) => BaseError::NotOneMap,
        };
        found.into_sorted().into_iter().for_each(|problem| self.found.push(problem));
        only.ok_or(error)
    }

    fn spend(&mut self, values: usize, bytes: usize) -> Result<(), BaseError> {
        self.inherited.nodes += values;
        self.inherited.bytes += bytes;
        let fits =
            self.inherited.nodes <= MOST_INHERITED_VALUES && self.inherited.bytes <= MOST_INHERITED_BYTES;
        if fits { Ok(()) } else { Err(BaseError::TooLarge) }
    }
}

/// The error for a key that could expose inherited secrets. A key in a base may not be quoted, so its problem is shown
/// at `link`, the first file's `extends`.
fn exposure(entry: &Entry, link: &Origin) -> Diagnostic {
    let (origin, cause) = match entry.key_origin {
        Origin::Base(..) => (link, "a key in one of the bases".to_owned()),
        _ => (&entry.key_origin, quote(&entry.key)),
    };
    let invalid = Invalid::new(
        format!("{cause} could send inherited headers, bodies or credentials elsewhere, or reveal them"),
        "--untrusted does not allow that; leave them out with `inherit`, or pass `--allow-commands`",
    );
    Diagnostic::error(origin, invalid)
}

/// Marks a merged document as `squall/v1` unless one of its files names another format, since only Squall has
/// `extends`.
pub fn mark_as_ours(merged: &mut Node) {
    if merged.entry("apiVersion").is_none() && squall_compat::is_versioned(merged) {
        merged.set("apiVersion", Node::scalar(API_VERSION, &Origin::Unknown));
    }
}

fn is_within_bounds(real: &Path, home: &Path, trust: Trust) -> bool {
    let is_near = real.starts_with(home) || working_folder().is_some_and(|folder| real.starts_with(folder));
    real.is_file() && is_yaml(real) && (is_near || trust.may_read_secrets())
}

fn working_folder() -> Option<PathBuf> {
    Path::new(".").canonicalize().ok()
}

/// A path for messages: relative to the working folder if it is inside that, and otherwise absolute.
fn name_of(real: &Path) -> String {
    working_folder().and_then(|folder| real.strip_prefix(folder).ok()).unwrap_or(real).display().to_string()
}
