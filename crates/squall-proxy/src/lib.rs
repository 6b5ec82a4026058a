//! Squall's fault-injecting proxy
