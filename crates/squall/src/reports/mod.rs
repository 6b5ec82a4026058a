//! The files that commands write and read back: reports, summaries and findings.

pub(crate) mod bad_usage;
mod destinations;
mod file;
pub(crate) mod findings;
mod logs;
pub(crate) mod recorded;
pub(crate) mod reproduction;
mod search;
pub(crate) mod stale;
mod summary;

pub(crate) use destinations::{Destination, ReportFlags};
pub(crate) use file::{check, check_untrusted, head_of, is_picture, write};
pub(crate) use logs::Logs;
pub(crate) use search::{Renderings, SearchReports};
pub(crate) use summary::{Ran, Summary};
