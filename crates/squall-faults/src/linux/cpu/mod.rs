//! Measures the CPU that is available, and uses it up.

pub(crate) mod burner;
pub(crate) mod capacity;
