//! The read API, ingest and the web page.
