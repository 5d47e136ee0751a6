//! What a binding's own status should say, and whether it already does.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use super::record;
use crate::{
    api::record::{ConditionKind, ConditionStatus},
    cluster::requests::StatusChange,
    model::{Problem, Reason, Serving},
    sync::{
        group::{BindingInGroup, VAGUE_DELAY},
        problem::problem,
        rules::RuleRequests,
        waits,
    },
};

/// For a binding that is not being deleted. `None` if there is nothing new to say.
pub fn update(subject: BindingInGroup, rules: &RuleRequests) -> Option<StatusChange> {
    let binding = subject.binding;
    let observed_generation = newly_observed_generation(subject, rules);
    let serving = subject.serving().unwrap_or_else(Serving::not_read);
    let mut conditions = binding.conditions.to_vec();
    if subject.bindings.can_have_conditions(binding) {
        if let Some(state) = readiness(subject, rules) {
            set(&mut conditions, ready(subject, state));
        }
        // A new binding gets both conditions in one write.
        if conditions.iter().any(|condition| condition.type_ == <&str>::from(ConditionKind::Ready)) {
            let status = serving.reason.is_serving().into();
            let new =
                condition(subject, ConditionKind::Serving, status, serving.reason.into(), serving.dated_message());
            set(&mut conditions, new);
        }
    }
    let healthy_targets = match (serving.count, serving.reason.is_serving()) {
        (Some(count), _) => Some(count.healthy),
        (None, Some(_)) => Some(0),
        (None, None) => None,
    };
    let has_news = observed_generation.is_some() || *conditions != *binding.conditions;
    has_news.then_some(StatusChange { observed_generation, conditions, healthy_targets })
}

pub fn of_failed_cleanup(subject: BindingInGroup, message: Box<str>) -> StatusChange {
    let mut conditions = subject.binding.conditions_of_others();
    set(&mut conditions, ready(subject, Problem { reason: Reason::FailedCleanup, message }));
    StatusChange { observed_generation: None, conditions, healthy_targets: None }
}

/// LBC would leave tgsync's conditions as they are, however untrue they became.
pub fn handing_back(subject: BindingInGroup) -> Option<StatusChange> {
    let conditions = subject.binding.conditions_of_others();
    let has_own = conditions.len() < subject.binding.conditions.len();
    has_own.then_some(StatusChange { observed_generation: None, conditions, healthy_targets: None })
}

/// `None` leaves `Ready` as it is, as for a change that is served within moments.
fn readiness(subject: BindingInGroup, rules: &RuleRequests) -> Option<Problem> {
    let BindingInGroup { cx, binding, tracked, .. } = subject;
    if let Some(problem) = problem(subject, rules) {
        return Some(problem);
    }
    let group = subject.managed_group()?;
    if group.is_read_late(cx.now) && binding.ready_with(Reason::Synced).is_some() {
        return Some(Problem::new(
            Reason::Syncing,
            "its record is lost or out of date, and its group waits to be read",
        ));
    }
    // The record tells of a backlog at once, and the binding once it has really had to wait.
    let has_waited = subject.is_late_in(group) || subject.oldest_change_in(group).is_none();
    if let Some(delay) = waits::delay(subject).filter(|_| has_waited) {
        let said = binding.ready_with(Reason::Syncing).filter(|_| *delay.message == *VAGUE_DELAY);
        return Some(said.map_or(delay, |ready| Problem::new(Reason::Syncing, &ready.message)));
    }
    let record = cx.own_record(subject.key).filter(|it| it.spec.binding_generation == binding.generation)?;
    // A deleted slice can make the index look older than the record for good. The record then has the last word.
    let is_current = !tracked.is_behind_record(cx) || record.ready().is_some_and(|it| it.has_reason(Reason::Synced));
    let is_synced = subject.is_in_sync() && subject.is_settled_in_its_group() && rules.are_settled(subject.key);
    (is_synced && is_current).then(|| Problem::new(Reason::Synced, ""))
}

/// A generation is observed once its group is in sync, and its record says so.
fn newly_observed_generation(subject: BindingInGroup, rules: &RuleRequests) -> Option<i64> {
    let generation = subject.binding.generation;
    if subject.binding.observed_generation == Some(generation)
        || !subject.is_in_sync()
        || !subject.is_settled_in_its_group()
        || subject.tracked.term.ledger.as_ref().is_some_and(|ledger| ledger.is_inherited)
        || !rules.are_settled(subject.key)
    {
        return None;
    }
    let record = record::if_current(subject, rules)?;
    let ready = record.ready()?;
    let final_reasons = [Reason::Synced, Reason::BackendNotFound, Reason::NoEligibleNodes];
    let is_done = record.status.intent.is_none() && final_reasons.into_iter().any(|reason| ready.has_reason(reason));
    is_done.then_some(generation)
}

fn ready(subject: BindingInGroup, state: Problem) -> Condition {
    let status = Some(state.reason == Reason::Synced).into();
    Condition {
        observed_generation: Some(subject.binding.generation),
        ..condition(subject, ConditionKind::Ready, status, state.reason.into(), state.message.into())
    }
}

fn condition(
    subject: BindingInGroup,
    kind: ConditionKind,
    status: ConditionStatus,
    reason: &str,
    message: String,
) -> Condition {
    let status = <&str>::from(status);
    let unchanged = subject.binding.condition(kind).filter(|stored| stored.status == status);
    Condition {
        type_: <&str>::from(kind).into(),
        status: status.into(),
        reason: reason.into(),
        message,
        last_transition_time: unchanged.map_or(Time(subject.cx.wall), |stored| stored.last_transition_time.clone()),
        observed_generation: None,
    }
}

fn set(conditions: &mut Vec<Condition>, new: Condition) {
    match conditions.iter_mut().find(|old| old.type_ == new.type_) {
        Some(old) => *old = new,
        None => conditions.push(new),
    }
}
