//! What a binding's record should say, and whether the stored one already does.

use super::{Chore, Engine, bound::Bound, group::Group};
use crate::{
    api::record::{Condition, ConditionKind, ConditionStatus, FORMAT, Intent, Record, RecordSpec, RecordStatus},
    cluster::{
        pod::LONGEST_GATE_NAME,
        requests::{Notice, NoticeReason},
    },
    model::{Now, ObjectKey, Problem, Reason, Safeguard, Term},
    plan::{self, Backend, Rules},
};

/// Audits in a row that must find a group changed before it is reported.
const CONTESTED_AFTER: i32 = 3;

impl Group {
    pub fn is_contested(&self) -> bool {
        self.drift_streak >= CONTESTED_AFTER
    }
}

impl Engine {
    /// The older binding that keeps this one from its group.
    pub(super) fn rival<'a>(&'a self, key: &ObjectKey, bound: &Bound) -> Option<&'a ObjectKey> {
        let group = self.group_of(bound)?;
        let shares = group.shared && self.index.binding(key)?.shared;
        group.owner.as_ref().filter(|owner| *owner != key && !shares)
    }

    /// Why a binding is not, or cannot get, in sync.
    pub(super) fn problem(&self, key: &ObjectKey, bound: &Bound) -> Option<Problem> {
        let group = self.group_of(bound);
        let conflict = || {
            let message = format!(
                "the older binding {} manages this target group: delete one of the two, or set multiClusterTargetGroup on both",
                self.rival(key, bound)?
            );
            Some(Problem::new(Reason::Conflict, message))
        };
        // A check is tried again only for as long as a write waits for it.
        let waits = || group.is_none_or(|group| !group.diff.is_empty()) || self.is_behind_record(key, bound);
        let blocked = || {
            bound.blocked.clone().filter(|(chore, _)| *chore == Chore::Ledger || waits()).map(|(_, problem)| problem)
        };
        let failure =
            || group.and_then(|group| group.read_failure.problem().cloned().or_else(|| group.refusals.problem()));
        let backend = || {
            let (spec, group) = (self.index.binding(key)?.spec.as_ref().ok()?, group?);
            let (service, port) = (&spec.service, &spec.port);
            let emptied = match bound.desired().braking {
                Some(_) => "so its targets will be removed after brake.backendGrace",
                None => "so its targets are removed",
            };
            let (reason, message) = match &bound.desired().backend {
                Backend::NoNodePort => (
                    Reason::NoNodePort,
                    format!(
                        "port {port} of Service {service} has no nodePort, so the group is left as it is: make it a NodePort Service"
                    ),
                ),
                Backend::Found => return None,
                _ if group.members.known().is_none() => return None,
                Backend::NoService => {
                    (Reason::BackendNotFound, format!("Service {service} does not exist, {emptied}: check serviceRef"))
                }
                Backend::NoPort => (
                    Reason::BackendNotFound,
                    format!("Service {service} has no port {port}, {emptied}: check serviceRef"),
                ),
                Backend::NoEligibleNode(why) => (Reason::NoEligibleNodes, format!("no node is eligible: {why}")),
            };
            Some(Problem::new(reason, message))
        };
        let standing = &bound.standing;
        let abstention = || group?.vigil.abstention.as_deref().cloned();
        let first =
            standing.frozen.clone().or_else(abstention).or_else(conflict).or_else(|| standing.unresolved.clone());
        first.or_else(blocked).or_else(failure).or_else(backend).or_else(|| bound.rules.as_ref()?.problem.clone())
    }

    /// The record to write, if there is anything to say that the stored one does not.
    pub(super) fn record_update(&self, key: &ObjectKey, bound: &Bound, now: Now) -> Option<Record> {
        let binding = self.index.binding(key).filter(|binding| !binding.deleting)?;
        let managed = self.managed_group(key, bound).filter(|group| group.members.known().is_some());
        // Of the bindings that share a group, only one carries its members and its intent.
        let group = self.group_of(bound).filter(|group| group.is_owned_by(key));
        let members = group.and_then(|group| group.members.known());
        // No read can settle a doubt about a frozen group. Unknown members already call for one later.
        let is_moot = |group: &Group| {
            group.active.is_empty()
                && members.is_none()
                && self.index.record(key).is_none_or(|it| it.status.intent.is_none())
        };
        let intent = group.is_some_and(|group| group.wants_intent(now.mono) && !is_moot(group))
            && !Safeguard::Intent.is_removed();
        let problem = self.problem(key, bound);
        if managed.is_none() && !intent && problem.is_none() {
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
        let rules_hold = bound.rules.as_ref().is_none_or(|rules| rules.are_settled());
        let synced = problem.is_none()
            && !intent
            && !bound.standing.leaving
            && rules_hold
            && managed.is_some_and(Group::is_in_sync);
        let state = problem.unwrap_or_else(|| Problem::new(if synced { Reason::Synced } else { Reason::Syncing }, ""));
        let mut conditions = vec![condition(ConditionKind::Ready, synced, state)];
        if group.is_some_and(Group::is_contested) {
            let message = "something else keeps changing this group's targets: find it in CloudTrail and stop it";
            conditions.push(condition(ConditionKind::Contested, true, Problem::new(Reason::RepeatedDrift, message)));
        }
        let braked = bound.brake_problem().filter(|_| managed.is_some());
        conditions.extend(braked.map(|problem| condition(ConditionKind::Braked, true, problem)));
        let claim = &bound.standing.claim;
        let too_long = self.config.webhook.enabled && key.name.as_str().len() > LONGEST_GATE_NAME;
        let ignored = binding
            .spec
            .as_ref()
            .ok()
            .zip(claim.as_ref())
            .and_then(|(spec, group)| plan::ignored(binding, spec, group, too_long));
        conditions.extend(ignored.map(|problem| condition(ConditionKind::FieldIgnored, true, problem)));
        let skipped = bound.desired().skipped.as_ref().map(|message| Problem::new(Reason::Unusable, message));
        conditions.extend(skipped.map(|problem| condition(ConditionKind::TargetsSkipped, true, problem)));
        // A standby only asks whether a write is due, and no stored intent is its own.
        let term = self.term().cloned().unwrap_or_else(|| Term::new("", 0));
        // A frozen group gets no write, so whose intent it has makes no difference.
        let standing =
            stored.and_then(|it| it.status.intent.clone()).filter(|_| group.is_some_and(|it| it.active.is_empty()));
        let wanted = Record {
            spec: RecordSpec {
                format: FORMAT,
                binding_uid: binding.uid,
                binding_generation: binding.generation,
                target_group: claim.clone(),
                assisted: self.rules() == Rules::Lbc,
                // It is also the reminder to take the finalizer off a ledger that is no longer used.
                shared: binding.shared
                    || (stored.is_some_and(|it| it.spec.shared) && bound.ledger.as_ref().is_none_or(|it| it.held)),
            },
            status: RecordStatus {
                intent: intent.then(|| standing.unwrap_or_else(|| Intent { term: term.clone() })),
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
            it if it.is(ConditionKind::Braked) => NoticeReason::BrakeEngaged,
            it if it.is(ConditionKind::Contested) => NoticeReason::RepeatedDrift,
            it if it.has_reason(Reason::NetworkingFailed) => NoticeReason::FailedNetworkReconcile,
            it if it.is(ConditionKind::FieldIgnored) => NoticeReason::FieldIgnored,
            it if it.is(ConditionKind::TargetsSkipped) => NoticeReason::TargetsSkipped,
            _ => NoticeReason::FailedReconcile,
        };
        Some(Notice { reason, message: condition.message.clone() })
    };
    new.status.conditions.iter().filter(is_news).filter_map(notice).collect()
}
