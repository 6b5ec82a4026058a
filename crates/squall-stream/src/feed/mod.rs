//! The stream of one run, and the sinks that it goes to.
