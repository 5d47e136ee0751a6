//! Keeps AWS load-balancer target groups in step with Kubernetes endpoints.
//!
//! tgsync is a program, and this library only holds its entry point. `docs/architecture.md`
//! explains how the modules fit together.

mod admin;
mod api;
mod aws;
mod cli;
mod cluster;
mod config;
mod daemon;
mod leader;
mod metrics;
mod model;
mod plan;
mod schedule;
mod sync;

pub use cli::main;
