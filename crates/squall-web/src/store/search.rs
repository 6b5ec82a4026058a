//! A `find` or an `explore`, as a list and a page show it.

use jiff::Timestamp;
use squall_core::search::{Exploration, Search};
use squall_journal::{Conclusion, SearchCommand};

pub struct SearchSummary {
    pub id: String,
    /// The name of its scenario.
    pub name: String,
    /// `None` if an older Squall made the search.
    pub command: Option<SearchCommand>,
    pub started_at: Timestamp,
    pub state: SearchState,
    /// The changes of the search and of its trials that could not be undone, and are still in place.
    pub left_behind: Vec<String>,
}

pub enum SearchState {
    Running,
    Concluded(Conclusion),
    /// Its process ended before the search had a result.
    Killed,
    /// It has ended, and its result was not stored: the write failed, or an older Squall made the search.
    Unrecorded,
}

pub enum SearchReport {
    Find(Box<Search>),
    Explore(Box<Exploration>),
}
