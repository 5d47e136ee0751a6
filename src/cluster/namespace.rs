//! What a namespace asks of the webhooks, by the labels that `config/webhook.yaml` selects on.

use serde::Deserialize;

use super::objects::{Compact, Labelled, Meta};

pub const PATH: &str = "/api/v1/namespaces";
const GATES: &str = "elbv2.k8s.aws/pod-readiness-gate-inject";
const SAFE_DRAIN: &str = "tgsync.dev/safe-drain";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OptIn {
    Nothing,
    Gates,
    /// Sleeps, and gates too.
    SafeDrain,
}

#[derive(Deserialize)]
struct Object {
    metadata: Labelled,
}

impl Compact for OptIn {
    fn parse(_: &Meta, json: &str) -> serde_json::Result<Self> {
        let Object { metadata } = serde_json::from_str(json)?;
        let is_enabled = |label| metadata.labels.get(label).is_some_and(|value| value == "enabled");
        Ok(match (is_enabled(SAFE_DRAIN), is_enabled(GATES)) {
            (true, _) => Self::SafeDrain,
            (false, true) => Self::Gates,
            (false, false) => Self::Nothing,
        })
    }
}
