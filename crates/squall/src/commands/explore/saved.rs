//! A finding as an ordinary scenario.

use std::io::Write;
use std::path::{Path, PathBuf};

use squall_core::diagnostic::Origin;
use squall_core::document::Node;

use crate::failure::{Failure, Outcome};
use crate::reports;
use crate::search::SearchFlags;

const HEADING: &str = "# Found by `squall explore`. `squall run` reproduces it.\n";

/// `home` is the folder in which its services ran. A file that `explore` did not write is never replaced.
pub(super) fn save(
    mut document: Node,
    faults: &[String],
    home: &Path,
    flags: &SearchFlags,
    taken: &[PathBuf],
) -> Outcome<PathBuf> {
    let out_dir = &flags.out_dir;
    let scenario = document.get("metadata").and_then(|metadata| metadata.get_str("name")).unwrap_or_default();
    let name = format!("{scenario}-{}", faults.join("-and-"));
    document.set_path(&["metadata", "name"], Node::from_json(&name.as_str().into()));
    // A daemon that is given the folder must not break the system on a schedule.
    document.remove("schedule");
    document.remove("workdir");
    let folder = out_dir.canonicalize().map_err(|error| Failure::io("find", out_dir, &error))?;
    if folder != home {
        document.set("workdir", Node::scalar(&way(&folder, home).to_string_lossy(), &Origin::Unknown));
    }
    let stem = reports::file_stem(&faults.join("-and-"));
    let numbered = (1..).map(|number| if number == 1 { stem.clone() } else { format!("{stem}-{number}") });
    let is_free = |path: &PathBuf| {
        !taken.contains(path)
            && (path.symlink_metadata().is_err()
                || (!path.is_symlink() && reports::head_of(path).starts_with(HEADING)))
    };
    let path =
        numbered.map(|stem| out_dir.join(format!("{stem}.chaos.yaml"))).find(is_free).unwrap_or_default();
    // It holds the original's secrets, so it is no more open than that, not even for a moment.
    let write = || {
        let mut draft = tempfile::NamedTempFile::new_in(out_dir)?;
        write!(draft, "{HEADING}{}", document.to_yaml())?;
        if let Some(original) = flags.file.metadata().ok().filter(|original| original.is_file()) {
            draft.as_file().set_permissions(original.permissions())?;
        }
        draft.persist(&path).map_err(|failed| failed.error)
    };
    write().map_err(|error| Failure::io("write", &path, &error))?;
    Ok(path)
}

/// Relative, so that it holds in another checkout.
fn way(from: &Path, to: &Path) -> PathBuf {
    let shared = from.iter().zip(to).take_while(|(one, other)| one == other).count();
    from.iter().skip(shared).map(|_| "..".as_ref()).chain(to.iter().skip(shared)).collect()
}
