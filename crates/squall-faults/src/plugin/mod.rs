//! Kinds that plugins add at run time.
