//! The skip rule: whether a binding's record shows that nothing needs doing.

use super::Desired;
use crate::{
    api::record::Record,
    cluster::binding::Binding,
    model::{Arn, Targets, Timestamp},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Skip(Skip),
    Pass(Pass),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::EnumIter)]
#[strum(serialize_all = "snake_case")]
pub enum Skip {
    /// The endpoints predate the last reconcile, and the sets agree.
    OlderTimestamp,
    /// The endpoints were written since, or have no time, but give the same set.
    SameTargets,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::EnumIter)]
#[strum(serialize_all = "snake_case")]
pub enum Pass {
    Deleting,
    NoRecord,
    BindingChanged,
    OpenIntent,
    GateWaiting,
    TargetsDiffer,
    /// The timestamp alone would have skipped a real change.
    TargetsDifferDespiteTimestamp,
}

impl Verdict {
    pub fn label(self) -> &'static str {
        match self {
            Self::Skip(reason) => reason.into(),
            Self::Pass(reason) => reason.into(),
        }
    }

    pub fn meaning(self) -> &'static str {
        match self {
            Self::Skip(Skip::OlderTimestamp) => {
                "the endpoints predate the last reconcile, and give the recorded targets"
            }
            Self::Skip(Skip::SameTargets) => "the endpoints give the recorded targets",
            Self::Pass(Pass::Deleting) => "the binding is being deleted",
            Self::Pass(Pass::NoRecord) => "no record says what the group holds",
            Self::Pass(Pass::BindingChanged) => "the binding has changed since its record",
            Self::Pass(Pass::OpenIntent) => "a write may still be on its way to AWS",
            Self::Pass(Pass::GateWaiting) => "a pod waits on its readiness gate",
            Self::Pass(Pass::TargetsDiffer) => "the endpoints differ from the recorded targets",
            Self::Pass(Pass::TargetsDifferDespiteTimestamp) => {
                "the endpoints differ from the recorded targets, though their timestamp is older"
            }
        }
    }
}

/// Timestamps run backwards, vanish and tie, so the sets decide and the time only names the case.
pub fn verdict(
    binding: &Binding,
    arn: &Arn,
    record: Option<&Record>,
    desired: &Targets,
    changed_at: Option<Timestamp>,
) -> Verdict {
    if binding.deleting {
        return Verdict::Pass(Pass::Deleting);
    }
    let record = record.filter(|record| record.spec.binding_uid == binding.uid);
    let Some((record, targets)) = record.and_then(|record| Some((record, record.status.targets.as_ref()?))) else {
        return Verdict::Pass(Pass::NoRecord);
    };
    let same_group = record.spec.target_group.as_ref().is_some_and(|group| group.arn == *arn);
    if !same_group || record.spec.binding_generation != binding.generation {
        return Verdict::Pass(Pass::BindingChanged);
    }
    if record.status.intent.is_some() {
        return Verdict::Pass(Pass::OpenIntent);
    }
    let older = changed_at.is_some_and(|time| time < record.status.reconciled_at);
    match (targets.iter().eq(desired), older) {
        (true, true) => Verdict::Skip(Skip::OlderTimestamp),
        (true, false) => Verdict::Skip(Skip::SameTargets),
        (false, true) => Verdict::Pass(Pass::TargetsDifferDespiteTimestamp),
        (false, false) => Verdict::Pass(Pass::TargetsDiffer),
    }
}

/// Whether the record's writer may have seen a later cluster than `binding` and `desired` show.
///
/// A slice that the record has and we lack was either deleted or has not reached us yet.
pub fn is_behind(binding: &Binding, record: &Record, desired: &Desired) -> bool {
    let caught_up = desired.has_caught_up_with(&record.status.slices);
    record.spec.binding_uid != binding.uid || record.spec.binding_generation > binding.generation || !caught_up
}
