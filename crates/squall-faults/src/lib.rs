//! Squall's fault kinds
