//! What a binding's record should say, and whether the stored one already does.

use super::holdings;
use crate::{
    api::history::History,
    api::record::{Condition, ConditionKind, ConditionStatus, FORMAT, Intent, Record, RecordSpec, RecordStatus},
    cluster::pod::LONGEST_GATE_NAME,
    model::{Problem, Reason, Safeguard, Serving, Target, Term},
    plan::{self, TargetRules},
    sync::{
        group::{BindingInGroup, Group, VAGUE_DELAY},
        problem::problem_to_record,
        rules::RuleRequests,
        waits,
    },
};

/// The record to write, if there is anything to say that the stored one does not.
pub fn update(subject: BindingInGroup, rules: &RuleRequests) -> Option<Record> {
    let BindingInGroup { cx, key, binding, tracked, .. } = subject;
    if binding.deleting {
        return None;
    }
    // A standby only asks whether a write is due, and no stored intent is its own.
    let term = cx.role.term().cloned().unwrap_or_else(|| Term::new("", 0));
    let intent = intent(subject, &term);
    let problem = problem_to_record(subject, rules);
    let known_group = subject.managed_group().filter(|group| group.members.known().is_some());
    // A restored record is replaced even before its group is read, so that it does not go on saying `Synced`.
    let is_restored = cx.own_record(key).is_some_and(|record| cx.is_restored(record));
    let has_news = known_group.is_some() || intent.is_some() || problem.is_some() || subject.second_group.is_some();
    // Which targets are ours may be known to this replica alone by now, and must not wait for a read either.
    let is_lost = cx.own_record(key).is_none()
        && subject.owned_group().is_some_and(|group| group.roster.own().any(|own| own.may_be_registered));
    if !has_news && !is_restored && !is_lost {
        return None;
    }
    let is_synced =
        intent.is_none() && subject.is_settled_in_its_group() && rules.are_settled(key) && subject.is_in_sync();
    let working = || Problem::new(if is_synced { Reason::Synced } else { Reason::Syncing }, "");
    let state = problem.or_else(|| waits::delay(subject)).unwrap_or_else(working);
    let serving = subject.serving();

    let stored = cx.index.record(key);
    // Of the bindings that share a group, only the owner carries its members.
    let members: Option<Box<[Target]>> =
        subject.owned_group().and_then(Group::own_members).map(|members| members.iter().copied().collect());
    // `shared` is also the reminder to take the finalizer off a ledger that is no longer used.
    let may_hold_a_ledger = stored.is_some_and(|record| record.spec.shared)
        && tracked.term.ledger.as_ref().is_none_or(|ledger| ledger.held);
    let wanted = Record {
        holdings: holdings::of(
            subject,
            rules,
            members.as_deref().unwrap_or_default(),
            serving.as_ref().and_then(|it| it.count),
        ),
        history: History::default(),
        stored_at: None,
        spec: RecordSpec {
            format: FORMAT,
            binding_uid: binding.uid,
            binding_generation: binding.generation,
            target_group: tracked.assignment.claim.clone(),
            assisted: cx.policy.targets == TargetRules::Lbc,
            shared: tracked.assignment.shares || may_hold_a_ledger,
        },
        status: RecordStatus {
            intent,
            writer: term,
            reconciled_at: cx.wall,
            target_count: members.as_ref().map(|members| members.len() as i64),
            targets: members,
            slices: tracked.desired().slices.clone(),
            endpoints_changed_at: tracked.desired().changed_at,
            drift_streak: subject.owned_group().map_or(0, |group| group.drift_streak),
            conditions: conditions(subject, state, serving, known_group.is_some()),
        },
    };
    let is_needed = tracked.term.record.in_doubt
        || is_restored
        || stored.is_none_or(|stored| is_outdated(stored, &wanted) || holdings::are_outdated(stored, &wanted, subject));
    is_needed.then_some(wanted)
}

/// The stored record, if it says all that there is to say.
pub fn if_current<'a>(subject: BindingInGroup<'a>, rules: &RuleRequests) -> Option<&'a Record> {
    let stored = subject.cx.own_record(subject.key)?;
    let is_current = stored.spec.binding_generation == subject.binding.generation && update(subject, rules).is_none();
    is_current.then_some(stored)
}

/// It is never worth a write, so it is worked out only for one that leaves.
pub fn history(subject: BindingInGroup) -> History {
    let earlier = subject.cx.own_record(subject.key).map(|record| record.history.clone()).unwrap_or_default();
    earlier.followed_by(subject.owned_group().map_or(&[], |group| &group.term.unrecorded_history))
}

/// The warning to the next leader that AWS may differ from the record.
fn intent(subject: BindingInGroup, term: &Term) -> Option<Intent> {
    let group = subject.owned_group()?;
    if !group.wants_intent(subject.cx.now) || Safeguard::Intent.is_removed() {
        return None;
    }
    let ours = Intent { term: term.clone() };
    if group.is_managed() {
        return Some(ours);
    }
    // A frozen group gets no write, so whose intent it has makes no difference.
    let stored = subject.cx.index.record(subject.key).and_then(|record| record.status.intent.clone());
    // No read can settle a doubt about it either. Unknown members already call for one later.
    stored.or(group.members.known().is_some().then_some(ours))
}

/// `Ready` with `state` as its reason, and every other condition that holds.
fn conditions(
    subject: BindingInGroup,
    state: Problem,
    serving: Option<Serving>,
    knows_its_group: bool,
) -> Vec<Condition> {
    let BindingInGroup { cx, key, binding, tracked, .. } = subject;
    let is_ready = if state.reason == Reason::Synced { ConditionStatus::True } else { ConditionStatus::False };
    let mut all = vec![condition(subject, ConditionKind::Ready, is_ready, state.reason.into(), state.message)];
    if let Some(serving) = serving {
        let (status, message) = (serving.reason.is_serving().into(), serving.dated_message().into());
        all.push(condition(subject, ConditionKind::Serving, status, serving.reason.into(), message));
    }
    let mut add = |kind, Problem { reason, message }| {
        all.push(condition(subject, kind, ConditionStatus::True, reason.into(), message));
    };

    if subject.owned_group().is_some_and(Group::is_contested) {
        let message = "something else keeps changing this group's targets: find it in CloudTrail and stop it";
        add(ConditionKind::Contested, Problem::new(Reason::RepeatedDrift, message));
    }
    // At first contact nothing is kept, whatever one replica's brake remembers.
    let is_at_first_contact = subject.group.is_some_and(|group| group.is_first_contact);
    if knows_its_group
        && !is_at_first_contact
        && let Some(problem) = tracked.brake_problem()
    {
        add(ConditionKind::Braked, problem);
    }
    if let Some(problem) = waits::for_replacements(subject) {
        add(ConditionKind::Waiting, problem);
    }
    if let Some(problem) = waits::foreign_targets(subject) {
        add(ConditionKind::ForeignTargets, problem);
    }
    let is_too_long_for_a_gate = cx.config.webhook.enabled && key.name.as_str().len() > LONGEST_GATE_NAME;
    if let (Ok(spec), Some(group)) = (&binding.spec, &tracked.assignment.claim)
        && let Some(problem) = plan::ignored(binding, spec, group, is_too_long_for_a_gate)
    {
        add(ConditionKind::FieldIgnored, problem);
    }
    if let Some(message) = &tracked.desired().skipped {
        add(ConditionKind::TargetsSkipped, Problem::new(Reason::Unusable, message));
    }
    all
}

fn condition(
    subject: BindingInGroup,
    kind: ConditionKind,
    status: ConditionStatus,
    reason: &str,
    message: Box<str>,
) -> Condition {
    let mut stored = subject.cx.index.record(subject.key).into_iter().flat_map(|record| &record.status.conditions);
    let unchanged = stored.find(|condition| condition.is(kind) && condition.status == status);
    Condition {
        kind: <&str>::from(kind).into(),
        status,
        reason: reason.into(),
        message,
        last_transition_time: unchanged.map_or(subject.cx.wall, |condition| condition.last_transition_time),
    }
}

/// Times and slice versions alone are never worth a write, and nor is a wait of a moment.
fn is_outdated(stored: &Record, wanted: &Record) -> bool {
    let (old, new) = (&stored.status, &wanted.status);
    let has_an_intent = new.intent.is_some();
    let is_unchanged = |(old, new): (&Condition, &Condition)| {
        // Under an open intent, a write of the record would hold up the one to AWS.
        let adds_nothing = old.has_reason(Reason::Syncing) && (has_an_intent || *new.message == *VAGUE_DELAY);
        let is_momentary =
            new.message.is_empty() && (old.has_reason(Reason::Synced) || old.has_reason(Reason::Syncing));
        old.says_the_same(new) || (new.has_reason(Reason::Syncing) && (adds_nothing || is_momentary))
    };
    let same_conditions =
        old.conditions.len() == new.conditions.len() && old.conditions.iter().zip(&new.conditions).all(is_unchanged);
    // Under an open intent nobody trusts the targets, so they wait for its close.
    let members_changed = new.intent.is_none() && (old.targets != new.targets || old.drift_streak != new.drift_streak);
    stored.spec != wanted.spec || old.intent != new.intent || members_changed || !same_conditions
}
