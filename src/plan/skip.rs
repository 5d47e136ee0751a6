//! The skip rule: whether a binding's record shows that nothing needs doing.
//!
//! A group is read or written only if this lets it pass, but for the audit's reads. So a new leader
//! of thousands of bindings calls AWS only for those that have changed since their records.

use super::Desired;
use crate::{
    api::record::Record,
    cluster::binding::Binding,
    model::{Arn, Safeguard, Targets, Timestamp},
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
    /// Some targets stay for as long as their health, or that of others, calls for it.
    AwaitingHealth,
    TargetsDiffer,
    /// The timestamp alone would have skipped a real change.
    TargetsDifferDespiteTimestamp,
    /// The record agrees with the endpoints, but cannot be trusted until the group has been read.
    ReadOwed,
    /// The record agrees with the endpoints, but a read has shown that the group does not.
    Drifted,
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
            Self::Pass(Pass::AwaitingHealth) => "unwanted targets stay, and their health is being followed",
            Self::Pass(Pass::TargetsDiffer) => "the endpoints differ from the recorded targets",
            Self::Pass(Pass::TargetsDifferDespiteTimestamp) => {
                "the endpoints differ from the recorded targets, though their timestamp is older"
            }
            Self::Pass(Pass::ReadOwed) => "the group must be read before its record is trusted",
            Self::Pass(Pass::Drifted) => "the group no longer holds the recorded targets",
        }
    }
}

/// What Kubernetes shows of one group.
pub struct Facts<'a> {
    /// The binding that owns the group.
    pub binding: &'a Binding,
    pub arn: &'a Arn,
    pub record: Option<&'a Record>,
    /// The binding's own targets as they should be, with the unwanted ones that stay.
    pub desired: &'a Targets,
    /// When the endpoints last changed, if their slices say.
    pub changed_at: Option<Timestamp>,
    pub gate_waiting: bool,
    pub awaits_health: bool,
}

/// `members` is what the group is known to hold of our own, or `None` if a read is owed.
pub fn verdict(facts: &Facts, members: Option<&Targets>) -> Verdict {
    let skip = match verdict_of_record(facts) {
        Verdict::Skip(skip) => skip,
        pass => return pass,
    };
    let Some(members) = members else { return Verdict::Pass(Pass::ReadOwed) };
    let recorded = facts.record.and_then(|record| record.status.targets.as_ref());
    if !recorded.is_some_and(|recorded| recorded.iter().eq(members)) {
        return Verdict::Pass(Pass::Drifted);
    }
    Verdict::Skip(skip)
}

/// The verdict if the group holds what its record says.
pub fn verdict_of_record(facts: &Facts) -> Verdict {
    let Facts { binding, arn, record, desired, changed_at, gate_waiting, awaits_health } = *facts;
    if binding.deleting {
        return Verdict::Pass(Pass::Deleting);
    }
    let Some(record) = record.filter(|record| record.spec.binding_uid == binding.uid) else {
        return Verdict::Pass(Pass::NoRecord);
    };
    let Some(recorded) = &record.status.targets else { return Verdict::Pass(Pass::NoRecord) };
    if !record.is_about(arn) || record.spec.binding_generation != binding.generation {
        return Verdict::Pass(Pass::BindingChanged);
    }
    if record.status.intent.is_some() {
        return Verdict::Pass(Pass::OpenIntent);
    }
    // The timestamp says that nothing has changed since the record. But timestamps run backwards,
    // vanish and tie, so only the comparison of the sets makes a skip safe.
    let is_older = changed_at.is_some_and(|time| time < record.status.reconciled_at);
    let sets_differ = !recorded.iter().eq(desired);
    if sets_differ && !is_older {
        return Verdict::Pass(Pass::TargetsDiffer);
    }
    if sets_differ && !Safeguard::SetComparison.is_removed() {
        return Verdict::Pass(Pass::TargetsDifferDespiteTimestamp);
    }
    if gate_waiting {
        return Verdict::Pass(Pass::GateWaiting);
    }
    if awaits_health {
        return Verdict::Pass(Pass::AwaitingHealth);
    }
    Verdict::Skip(if is_older { Skip::OlderTimestamp } else { Skip::SameTargets })
}

/// Whether the record's writer may have seen a later cluster than `binding` and `desired` show.
///
/// A slice that the record has and we lack was either deleted or has not reached us yet.
pub fn is_behind(binding: &Binding, record: &Record, desired: &Desired) -> bool {
    let caught_up = desired.has_caught_up_with(&record.status.slices);
    record.spec.binding_uid != binding.uid || record.spec.binding_generation > binding.generation || !caught_up
}
