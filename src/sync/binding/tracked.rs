//! All that the engine keeps about one binding.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, VecDeque},
};

use super::{
    assignment::Assignment, attempts::Attempts, gated::GatedPod, grace::Grace, seat::SeatState,
    snapshot::SnapshotCheck, tasks::RecordWrites,
};
use crate::{
    cluster::{binding::Binding, ledger::Ledger, requests::Notice},
    model::{Arn, Instant, Name, ObjectKey, Problem, Serving, Target, TargetType, Uid},
    plan::{Brake, Desired, Flaps},
    schedule::ReadRank,
    sync::{context::Context, outbox::KubeTask},
};

#[derive(Debug, Default)]
pub struct TrackedBinding {
    pub key: ObjectKey,
    pub uid: Uid,
    pub assignment: Assignment,
    pub(super) in_claim: SeatState,
    pub(super) in_second_group: SeatState,

    /// The targets as the index gives them. A snapshot can overrule that: see [`Self::desired`].
    pub indexed: Desired,
    /// The generation and the Service that `indexed` was worked out from.
    pub(super) generation: i64,
    pub(super) service: Option<ObjectKey>,
    pub(super) brake: Brake,
    pub(super) grace: Grace,
    pub flaps: Flaps,
    /// When the targets changed, until the group's diff has taken that in.
    pub(super) changed_at: Option<Instant>,
    /// Its inputs have changed since the skip rule's verdict was last reported.
    pub(super) verdict_unreported: bool,
    pub gated_pods: Vec<GatedPod>,
    /// The pods behind the targets that it no longer wants, until those are out.
    pub(super) former_pods: BTreeMap<Target, Name>,

    /// Whether LBC's checkpoint was set at the last plan.
    pub(super) checkpointed: bool,
    pub checkpoint_emptied: bool,
    pub attempts: Attempts,
    pub term: BindingTerm,
}

/// What must not outlive a term, since only the records are trusted across terms.
#[derive(Debug, Default)]
pub struct BindingTerm {
    /// The API server has said that the binding exists. Only a leader lets one go.
    pub confirmed: bool,
    /// A group that it has left, or that is gone, though its record may still name it.
    pub dropped: Option<Arn>,
    /// The second group, if the next plan is to make it the claimed one.
    pub(super) takes_over: Option<Arn>,
    pub(super) snapshot: SnapshotCheck,
    /// Its CRD is being deleted. That deletes it too, and is no order to empty its group.
    pub(super) crd_is_going: bool,
    pub record: RecordWrites,
    /// Its targets in a shared group. `None` until the ConfigMap has been read.
    pub ledger: Option<Box<Ledger>>,
    /// A write of the ledger that failed, here or in the last term, has landed by then if it ever will.
    pub ledger_recheck: Option<Instant>,
    /// The tasks whose last attempt failed, each with its problem once that is worth reporting.
    pub failing: BTreeMap<KubeTask, Option<Problem>>,
    /// What the last read that had news showed of its targets' health.
    pub reading: Option<Box<Serving>>,
    /// Events that are still to be published.
    pub notices: VecDeque<Notice>,
}

impl TrackedBinding {
    pub(super) fn new(key: &ObjectKey, binding: &Binding) -> Self {
        let unseen = || SeatState { record_changed_elsewhere: true, cleanup_began: false };
        Self { key: key.clone(), uid: binding.uid, in_claim: unseen(), in_second_group: unseen(), ..Self::default() }
    }

    /// The targets that it wants.
    pub fn desired(&self) -> &Desired {
        self.term.snapshot.overruling().unwrap_or(&self.indexed)
    }

    /// The group that it has claimed.
    pub fn arn(&self) -> Option<&Arn> {
        self.assignment.claim.as_ref().map(|group| &group.arn)
    }

    pub fn target_type(&self) -> Option<TargetType> {
        self.assignment.claim.as_ref().map(|group| group.target_type)
    }

    pub(super) fn has_an_instance_group(&self) -> bool {
        let in_second_group = self.assignment.second_group.as_ref().map(|it| it.group.target_type);
        [self.target_type(), in_second_group].contains(&Some(TargetType::Instance))
    }

    /// The next time at which it has to be looked at for time's sake alone.
    pub fn next_timer(&self, cx: &Context) -> Option<Instant> {
        let single = [self.term.snapshot.expires_at(), self.assignment.recheck_at, self.term.ledger_recheck];
        let waits =
            self.attempts.retry_times(cx.now).chain(self.grace.timers()).chain(self.brake.timers(&cx.config.brake));
        let flaps = self.flaps.timers(*cx.config.sync.steady_period);
        single.into_iter().flatten().chain(waits).chain(flaps).filter(|at| *at > cx.now).min()
    }

    /// Where a read for this binding belongs, when it needs one.
    pub fn read_rank(&self, binding: &Binding, cx: &Context) -> ReadRank {
        if let Some(since) = self.changed_at {
            return ReadRank::Change(since);
        }
        if self.assignment.leaving || self.assignment.second_group.is_some() || !self.gated_pods.is_empty() {
            return ReadRank::Change(cx.now);
        }
        let newest = self.indexed.changed_at.unwrap_or_default().max(binding.created_at);
        ReadRank::First(Reverse(newest))
    }

    /// The index shows a new state of its record, or none.
    pub(super) fn record_changed(&mut self, cx: &Context) {
        if cx.role.is_active()
            && let Some(stored) = cx.index.stored_record(&self.key)
        {
            self.term.record.seen_at(stored.version);
        }
        let is_ours = cx.index.record(&self.key).is_some_and(|record| Some(&record.status.writer) == cx.role.term());
        if !is_ours {
            self.in_claim.record_changed_elsewhere = true;
            self.in_second_group.record_changed_elsewhere = true;
            self.term.snapshot.outdated();
        }
    }
}
