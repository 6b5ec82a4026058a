//! in_container
