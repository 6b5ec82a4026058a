//! Runs Squall's scenarios: the timeline, probes and services
