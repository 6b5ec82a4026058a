//! Tests of move_to.
