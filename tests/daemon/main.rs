//! Real tgsync processes against a real API server and the simulated AWS, by behaviour.

mod audit;
mod cache;
mod cli;
mod election;
mod hazards;
mod lifecycle;
mod moto;
mod observability;
mod quota;
mod scope;
mod skip;
mod support;
mod targets;
