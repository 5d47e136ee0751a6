//! What a binding's record should say, and whether the stored one already does.

use super::{Engine, bound::Bound, group::Group};
use crate::{
    api::record::{Condition, ConditionKind, ConditionStatus, FORMAT, Intent, Record, RecordSpec, RecordStatus},
    cluster::requests::{Notice, NoticeReason},
    model::{Now, ObjectKey, Problem, Reason, Term},
    plan::Backend,
};

/// Audits in a row that must find a group changed before it is reported.
const CONTESTED_AFTER: i32 = 3;

impl Group {
    pub fn is_contested(&self) -> bool {
        self.drift_streak >= CONTESTED_AFTER
    }
}

impl Engine {
    /// Why a binding is not, or cannot get, in sync.
    pub(super) fn problem(&self, key: &ObjectKey, bound: &Bound) -> Option<Problem> {
        let group = self.group_of(bound);
        let conflict = || {
            let owner = group?.owner.as_ref().filter(|owner| *owner != key)?;
            let message = format!("the older binding {owner} manages this target group: delete one of the two");
            Some(Problem::new(Reason::Conflict, message))
        };
        let failure =
            || group.and_then(|group| group.read_failure.problem().cloned().or_else(|| group.refusals.problem()));
        let backend = || {
            let spec = self.index.binding(key)?.spec.as_ref().ok()?;
            group?.members.known()?;
            let message = match bound.desired().backend {
                Backend::Found => return None,
                Backend::NoService => format!("Service {} does not exist", spec.service),
                Backend::NoPort => format!("Service {} has no port {}", spec.service, spec.port),
            };
            Some(Problem::new(Reason::BackendNotFound, format!("{message}, so the group is emptied: check serviceRef")))
        };
        bound.frozen.clone().or_else(conflict).or_else(|| bound.unresolved.clone()).or_else(failure).or_else(backend)
    }

    /// The record to write, if there is anything to say that the stored one does not.
    pub(super) fn record_update(&self, key: &ObjectKey, bound: &Bound, now: Now) -> Option<Record> {
        let binding = self.index.binding(key).filter(|binding| !binding.deleting)?;
        let group = self.group_of(bound).filter(|group| group.is_owned_by(key));
        let members = group.and_then(|group| group.members.known());
        let intent = group.is_some_and(|group| group.wants_intent(now.mono));
        let problem = self.problem(key, bound);
        if members.is_none() && !intent && problem.is_none() {
            return None;
        }
        let stored = self.index.record(key);
        let condition = |kind: ConditionKind, holds: bool, problem: Problem| {
            let status = if holds { ConditionStatus::True } else { ConditionStatus::False };
            let mut earlier = stored.into_iter().flat_map(|record| &record.status.conditions);
            let since = earlier.find(|it| it.is(kind) && it.status == status).map(|it| it.last_transition_time);
            Condition {
                kind: <&str>::from(kind).into(),
                status,
                reason: <&str>::from(problem.reason).into(),
                message: problem.message,
                last_transition_time: since.unwrap_or(now.wall),
            }
        };
        let synced = problem.is_none() && !intent && !bound.leaving && group.is_some_and(Group::is_in_sync);
        let state = problem.unwrap_or_else(|| Problem::new(if synced { Reason::Synced } else { Reason::Syncing }, ""));
        let mut conditions = vec![condition(ConditionKind::Ready, synced, state)];
        if group.is_some_and(Group::is_contested) {
            let message = "something else keeps changing this group's targets: find it in CloudTrail and stop it";
            conditions.push(condition(ConditionKind::Contested, true, Problem::new(Reason::RepeatedDrift, message)));
        }
        if binding.spec.as_ref().is_ok_and(|spec| spec.has_networking) {
            let message =
                "tgsync does not manage security groups, so spec.networking has no effect: make those rules elsewhere";
            conditions.push(condition(ConditionKind::FieldIgnored, true, Problem::new(Reason::Unsupported, message)));
        }
        // A standby only asks whether a write is due, and no stored intent is its own.
        let term = self.term().cloned().unwrap_or_else(|| Term::new("", 0));
        let wanted = Record {
            spec: RecordSpec {
                format: FORMAT,
                binding_uid: binding.uid,
                binding_generation: binding.generation,
                target_group: bound.claim.clone(),
            },
            status: RecordStatus {
                intent: intent.then(|| Intent { term: term.clone() }),
                writer: term,
                reconciled_at: now.wall,
                targets: members.map(|members| members.iter().copied().collect()),
                target_count: members.map(|members| members.len() as i64),
                slices: bound.desired().slices.clone(),
                endpoints_changed_at: bound.desired().changed_at,
                drift_streak: group.map_or(0, |group| group.drift_streak),
                conditions,
            },
        };
        (bound.record_in_doubt || stored.is_none_or(|stored| is_outdated(stored, &wanted))).then_some(wanted)
    }
}

/// Times and slice versions alone are never worth a write, and nor is the start of a wait.
fn is_outdated(stored: &Record, wanted: &Record) -> bool {
    let (old, new) = (&stored.status, &wanted.status);
    let unchanged = |(old, new): (&Condition, &Condition)| {
        old.says_the_same(new) || (old.has_reason(Reason::Synced) && new.has_reason(Reason::Syncing))
    };
    stored.spec != wanted.spec
        || old.intent != new.intent
        // Under an open intent nobody trusts the targets, so they wait for its close.
        || (new.intent.is_none() && (old.targets != new.targets || old.drift_streak != new.drift_streak))
        || old.conditions.len() != new.conditions.len()
        || !old.conditions.iter().zip(&new.conditions).all(unchanged)
}

/// The events that go with replacing `old` by `new`.
pub fn notices(old: Option<&Record>, new: &Record) -> Vec<Notice> {
    let is_news = |condition: &&Condition| {
        let regenerated = old.is_none_or(|old| old.spec != new.spec);
        regenerated || old.is_some_and(|old| !old.status.conditions.iter().any(|it| it.says_the_same(condition)))
    };
    let notice = |condition: &Condition| {
        let reason = match condition {
            it if it.has_reason(Reason::Syncing) => return None,
            it if it.has_reason(Reason::Synced) => {
                let message = "The target group matches the endpoints".into();
                return Some(Notice { reason: NoticeReason::SuccessfullyReconciled, message });
            }
            it if it.has_reason(Reason::BackendNotFound) => NoticeReason::BackendNotFound,
            it if it.is(ConditionKind::Contested) => NoticeReason::RepeatedDrift,
            it if it.is(ConditionKind::FieldIgnored) => NoticeReason::FailedNetworkReconcile,
            _ => NoticeReason::FailedReconcile,
        };
        Some(Notice { reason, message: condition.message.clone() })
    };
    new.status.conditions.iter().filter(is_news).filter_map(notice).collect()
}
