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
#[cfg(test)]
mod layers;
mod leader;
mod metrics;
mod model;
#[cfg(test)]
mod parser_properties;
mod plan;
mod schedule;
mod security_groups;
mod server;
#[cfg(test)]
mod simulation;
mod sync;
mod webhook;

pub use cli::main;

/// For the micro-benchmarks only. It is no part of any interface.
#[doc(hidden)]
pub mod internals {
    pub use crate::{
        cluster::{
            binding::PortRef,
            index::{Change, Index},
            objects::{Compact, Slice},
            pod::Pod,
            watch::Event,
        },
        model::{Family, Instant, ObjectKey, Targets},
        plan::{Diff, Query, TargetRules, desired},
    };
}
