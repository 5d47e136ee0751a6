//! Real tgsync processes against a real API server and the simulated AWS, by behaviour.

mod accounts;
mod admission;
mod audit;
mod beside;
mod brake;
mod cache;
mod cli;
mod commands;
mod election;
mod faults;
mod gates;
mod hazards;
mod installs;
mod instances;
mod lifecycle;
mod moto;
mod networking;
mod observability;
mod quota;
mod scope;
mod sharing;
mod skip;
mod stalls;
mod support;
mod targets;
mod tenancy;
