//! What ships beside the binary: the chart, the manifests, the policies, the dashboard and the alerts.

mod certificates;
mod confinement;
mod generated;
mod gitops;
mod lifecycle;
mod monitoring;
mod placement;
mod priority;
mod reference;
mod replica;
mod rights;
mod support;
mod values;
