//! Applications to put in a testbed. Most play the kubelet and the EndpointSlice controller, so
//! that a test decides exactly what is published and when. [`Deployments`] leaves that to Kubernetes.

mod app;
mod deployments;
mod fleet;
mod kubelet;
mod manifests;
mod pod;
mod site;

pub use app::App;
pub use deployments::Deployments;
pub use fleet::{Fleet, FleetSpec};
pub use manifests::binding_resource;
pub use pod::{PodRef, PodSize};
pub(crate) use site::Site;

/// The Ready node that every pod is on.
pub const NODE: &str = "node-1";
/// The name of the port in every Service and slice.
pub const PORT_NAME: &str = "http";
pub const SERVICE_PORT: u16 = 80;
pub const POD_PORT: u16 = 8080;
/// The annotation in which a slice dates its last change.
pub const TRIGGER_TIME: &str = "endpoints.kubernetes.io/last-change-trigger-time";
