//! What ships beside the binary: the chart, the manifests, the policies, the dashboard and the alerts.

mod generated;
mod lifecycle;
mod monitoring;
mod placement;
mod priority;
mod reference;
mod rights;
mod support;
mod values;
