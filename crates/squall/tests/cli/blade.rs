//! Tests of blade.
