//! Drives the built binary as a user would. Tests that need root or other programs are ignored by default.

#![allow(clippy::unwrap_used)]

mod architecture;
mod by_hand;
mod cleanup;
mod commands;
mod compare;
mod crash;
mod daemon;
mod databases;
mod diagnose;
mod dns;
mod docker;
mod doctor;
mod failpoint;
mod grpc;
mod helm;
mod host;
mod http_faults;
mod in_container;
mod input;
mod journal;
mod k8s_agent;
mod k8s_kinds;
mod k8s_probes;
mod litmus;
mod load;
mod load_tools;
mod network;
mod policy;
mod probes;
mod processes;
mod prometheus;
mod ramp;
mod real_world;
mod repeat;
mod reports;
mod services;
mod shaping;
mod support;
mod tcp;
mod tls;
mod toxiproxy;
mod verdicts;
mod web_clients;
mod zookoo;
