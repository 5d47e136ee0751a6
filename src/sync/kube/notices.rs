//! The Events that go with a write, to be published once it is stored.

use strum::IntoEnumIterator;

use crate::{
    api::record::{Condition, ConditionKind, Record},
    cluster::{
        binding::Binding,
        requests::{Notice, NoticeReason, StatusChange},
    },
    model::{Reason, ServingReason},
};

/// One for each condition of `new` that `old` did not have, in whatever words. A new spec repeats them all.
pub fn of_record(old: Option<&Record>, new: &Record) -> Vec<Notice> {
    let same_spec = old.filter(|old| old.spec == new.spec);
    let was_said = |condition: &Condition| {
        let mut earlier = same_spec.into_iter().flat_map(|old| &old.status.conditions);
        earlier.any(|it| (&it.kind, it.status, &it.reason) == (&condition.kind, condition.status, &condition.reason))
    };
    new.status.conditions.iter().filter(|condition| !was_said(condition)).filter_map(of_condition).collect()
}

fn of_condition(condition: &Condition) -> Option<Notice> {
    if condition.has_reason(Reason::Syncing) {
        return None;
    }
    if condition.has_reason(Reason::Synced) {
        let message = "The target group matches the endpoints".into();
        return Some(Notice { reason: NoticeReason::SuccessfullyReconciled, message });
    }
    let reason = match ConditionKind::iter().find(|kind| condition.is(*kind))? {
        ConditionKind::Ready if condition.has_reason(Reason::BackendNotFound) => NoticeReason::BackendNotFound,
        ConditionKind::Ready if condition.has_reason(Reason::NetworkingFailed) => NoticeReason::FailedNetworkReconcile,
        ConditionKind::Ready if condition.has_reason(Reason::ForeignTargets) => NoticeReason::ForeignTargets,
        ConditionKind::Ready if condition.has_reason(Reason::Paused) => NoticeReason::Paused,
        ConditionKind::Serving if is_worth_a_warning(condition.reason.parse().ok()?) => NoticeReason::NotServing,
        ConditionKind::Serving => return None,
        ConditionKind::Ready => NoticeReason::FailedReconcile,
        ConditionKind::Braked => NoticeReason::BrakeEngaged,
        ConditionKind::ForeignTargets => NoticeReason::ForeignTargets,
        ConditionKind::Waiting if condition.has_reason(Reason::Moving) => NoticeReason::Moving,
        ConditionKind::Waiting => NoticeReason::LastWorkingTargets,
        ConditionKind::Contested => NoticeReason::RepeatedDrift,
        ConditionKind::FieldIgnored => NoticeReason::FieldIgnored,
        ConditionKind::TargetsSkipped => NoticeReason::TargetsSkipped,
    };
    Some(Notice { reason, message: condition.message.clone() })
}

/// `Ready` has an Event of its own for some causes.
fn is_worth_a_warning(reason: ServingReason) -> bool {
    reason.is_serving() == Some(false) && !matches!(reason, ServingReason::NoBackend | ServingReason::NotRegistered)
}

/// Only a cleanup has no record to tell of its failure.
pub fn of_status(binding: &Binding, change: &StatusChange) -> Vec<Notice> {
    let new = change.conditions.iter().filter(|condition| !binding.conditions.contains(condition));
    let failures = new.filter(|condition| condition.reason.parse() == Ok(Reason::FailedCleanup));
    failures.map(|it| Notice { reason: NoticeReason::FailedCleanup, message: it.message.as_str().into() }).collect()
}
