//! A real Kubernetes control plane and a simulated AWS, shared by tgsync's tests, benchmarks and
//! demo. Everything listens on loopback and stops when its handle is dropped.
//!
//! Start from [`Testbed`], put applications in it with [`workload`], and run replicas with
//! [`Testbed::daemon`].

pub mod aws;
mod bed;
mod cluster;
mod daemon;
pub mod loopback;
mod metrics;
mod moto;
pub mod objects;
mod pipe;
mod port;
mod process;
mod prometheus;
mod proxy;
#[cfg(target_os = "linux")]
mod stuck;
pub mod tools;
pub mod wait;
mod webhooks;
pub mod workload;

pub use bed::{Crds, Options, Testbed};
pub use cluster::{API_SERVICE, AuditEntry, Backup, ControlPlane, DeadWebhook, Versions, WatchFilter};
pub use daemon::{Daemon, DaemonOptions};
pub use metrics::Metrics;
pub use moto::Moto;
pub use port::Port;
pub use process::Process;
pub use prometheus::Prometheus;
pub use proxy::Proxy;
#[cfg(target_os = "linux")]
pub use stuck::StuckThread;
pub use webhooks::Webhooks;
pub use workload::{App, Deployments, Fleet, FleetSpec, PodRef, PodSize};
