//! Process groups and process identity for Squall
