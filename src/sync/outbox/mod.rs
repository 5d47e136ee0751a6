//! All that leaves the engine: calls to make, and what it has decided and measured.

mod decision;
mod jobs;
mod measurement;

use std::time::Duration;

pub use decision::{Action, Decision, HoldReason, RetryReason, Topic, WriteReason};
pub use jobs::{AccountKey, AwsJob, KubeJob, KubeTask, KubeWork, Priority, Purpose};
pub use measurement::{AssistReason, Measurement, SyncedBy};

use crate::{
    cluster::requests::Ask,
    model::{Arn, Instant, ObjectKey},
    security_groups,
};

/// What the caller has to do after a step. Each job must be answered with exactly one input.
#[derive(Debug, Default)]
pub struct Outbox {
    pub aws: Vec<AwsJob>,
    pub kube: Vec<(KubeJob, Ask)>,
    pub rules: Vec<security_groups::Update>,
    /// For the webhooks' table. `None` takes a binding off it.
    pub injections: Vec<(ObjectKey, Option<Injection>)>,
    pub decisions: Vec<Decision>,
    pub measurements: Vec<Measurement>,
    /// When to step again at the latest.
    pub wake: Option<Instant>,
}

/// What a new pod gets for the sake of one binding.
#[derive(Clone, Debug, PartialEq)]
pub struct Injection {
    /// The labels that the pod must have. There is at least one.
    pub selector: Box<[(String, String)]>,
    pub has_a_gate: bool,
    pub sleep: Duration,
}

impl Outbox {
    pub(super) fn wake_at(&mut self, time: Instant) {
        self.wake = Some(self.wake.map_or(time, |wake| wake.min(time)));
    }

    pub(super) fn decide_for_group(&mut self, arn: &Arn, action: Action) {
        self.decisions.push(Decision { topic: Topic::Group(arn.clone()), action });
    }

    pub(super) fn decide_for_binding(&mut self, key: &ObjectKey, action: Action) {
        self.decisions.push(Decision { topic: Topic::Binding(key.clone()), action });
    }

    pub(super) fn measure(&mut self, measurement: Measurement) {
        self.measurements.push(measurement);
    }
}
