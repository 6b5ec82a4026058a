//! Finds, reads and checks scenario files.

mod load;
mod problems;
mod scenario_file;
mod text;

pub(crate) use load::place;
pub use load::{
    LoadOptions, Loaded, LoadedFile, announce_commands, check_policy, load, load_file, read_file,
};
pub use problems::Problems;
pub use scenario_file::{ScenarioFile, as_base, mark_as_ours};
pub use text::{decode_text, files_in, folder_of, is_yaml, read_source, relative_path, stamp_of};
