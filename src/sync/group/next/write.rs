//! A group's next write: which targets it carries, and what must come before it.

use std::time::Duration;

use super::{CallPlanner, NextCall};
use crate::{
    cluster::View,
    model::{Instant, ObjectKey, Operation, Safeguard, Target, Targets},
    schedule::{Turn, WriteRank},
    sync::{
        binding::{Seat, TrackedBinding},
        group::{Group, provenance::service_of, removals::is_selected},
        outbox::{HoldReason, KubeTask, WriteReason},
    },
};

/// While AWS refuses one target after another, the rest of the batch lets the changes of this much time go first.
const BEHIND_AFTER_REFUSALS: Duration = Duration::from_secs(30);

/// The write that a group would make now.
#[derive(Debug)]
pub struct Write {
    pub operation: Operation,
    pub targets: Vec<Target>,
    /// The date of its oldest change.
    pub since: Instant,
    pub rank: WriteRank,
    /// What must happen in Kubernetes before it may leave. These start when it nears the head of the queue.
    pub prerequisites: Vec<Prerequisite>,
}

#[derive(Debug)]
pub struct Prerequisite {
    pub binding: ObjectKey,
    pub task: KubeTask,
    pub why: HoldReason,
}

impl Write {
    pub fn reason(&self) -> WriteReason {
        match (self.operation, self.rank) {
            (Operation::Register, WriteRank::NoLiveTarget(_)) => WriteReason::NoLiveTarget,
            (Operation::Register, WriteRank::Deadline(_) | WriteRank::Change(_)) => WriteReason::MissingTargets,
            (Operation::Deregister, _) => WriteReason::UnwantedTargets,
        }
    }
}

impl CallPlanner<'_> {
    pub fn write(&self) -> NextCall<Write> {
        let write = self.wanted_write();
        write.ready().and_then(|write| self.stalled_for(write)).map_or(write, NextCall::Blocked)
    }

    /// A write whose request hangs or fails leaves the queue, where it would hold a place that it cannot use.
    pub(super) fn stalled_for(&self, write: &Write) -> Option<HoldReason> {
        let is_stalled = |it: &&Prerequisite| {
            self.bindings.get(&it.binding).is_some_and(|tracked| tracked.is_stalled(it.task, self.cx.now))
        };
        write.prerequisites.iter().find(is_stalled).map(|prerequisite| prerequisite.why)
    }

    /// The write, however its prerequisites are going.
    pub(super) fn wanted_write(&self) -> NextCall<Write> {
        let Self { cx, group, .. } = *self;
        if group.diff.is_empty() {
            return NextCall::Idle;
        }
        if cx.policy.is_dry() {
            return NextCall::Blocked(HoldReason::DryRun);
        }
        if cx.is_paused {
            return NextCall::Blocked(HoldReason::Paused);
        }
        if group.in_flight.is_some() {
            return NextCall::Blocked(HoldReason::CallInFlight);
        }
        if group.zones.awaits_vpc {
            return NextCall::Blocked(HoldReason::VpcRanges);
        }
        let Some(members) = group.members.trusted() else { return NextCall::Blocked(HoldReason::MembersUnsure) };
        match self.batch(members) {
            Ok(write) => NextCall::Ready(write),
            Err(why) => NextCall::Blocked(why),
        }
    }

    /// Chooses the operation and the targets of the next write.
    fn batch(&self, members: &Targets) -> Result<Write, HoldReason> {
        let Self { cx, group, .. } = *self;
        let refusals = &group.term.refusals;
        let desired = group.desired(self.bindings);
        let no_live_target = members.is_disjoint(&desired);
        let view_is_current = self.view_is_current();
        let held_out = group.held_out(self.bindings, cx.now);
        let paused: Vec<_> = self.managers().filter(|tracked| cx.has_paused(&tracked.key)).collect();
        let hold = |operation, target: &Target| {
            if paused.iter().any(|tracked| !group.is_shared || may_be_sharers(target, tracked.seat_in(&group.arn))) {
                return Some(HoldReason::Paused);
            }
            let flapping = held_out.contains(target).then_some(HoldReason::Flapping);
            flapping.or_else(|| self.hold(operation, target, members, view_is_current))
        };
        let next = |failing: bool| {
            let is_due = |operation, target: &Target| {
                refusals.keeps_failing(operation, target) == failing && hold(operation, target).is_none()
            };
            group.diff.next(is_due, |target| self.goes_first(target, no_live_target), no_live_target)
        };
        // Targets that were refused before come last, so that they hold nothing back.
        let Some((operation, since, mut targets)) = next(false).or_else(|| next(true)) else {
            let first_hold = group.diff.writes().find_map(|(operation, target)| hold(operation, &target));
            return Err(first_hold.unwrap_or(HoldReason::Backoff));
        };

        targets.sort_by_key(|target| refusals.retry_rank(operation, target));

        // What a snapshot has confirmed does not wait for the rest, which steady change would keep renewing.
        let concerned: Vec<_> = self.managers().filter(|tracked| self.is_concerned(tracked, &targets)).collect();
        let is_confirmed = |target: &Target| concerned.iter().all(|it| it.is_confirmed(operation, *target, cx));
        if targets.iter().any(is_confirmed) {
            targets.retain(is_confirmed);
        }
        // The same goes for what the record has announced, if more came while that was being written.
        let is_announced = |target: &Target| self.is_announced(operation, target);
        let is_outrun = |target: &Target| !is_announced(target) && self.came_before_the_records_reply(target);
        if targets.iter().any(is_announced) && targets.iter().any(is_outrun) {
            targets.retain(is_announced);
        }
        let mut most = refusals.batch_limit(operation, &targets, cx.now).ok_or(HoldReason::Backoff)?;
        if refusals.is_making_room() {
            // One old target stays until a new one is in.
            most = most.min(members.len().saturating_sub(1).max(1));
        }
        targets.truncate(most.min(*cx.config.aws.batch_size as usize));

        let retry = targets.first().and_then(|target| refusals.group_retry_rank(operation, target));
        let retry = retry.filter(|_| !Safeguard::RetryShare.is_removed());
        let is_rescue = no_live_target && operation == Operation::Register;
        let rank = match retry {
            Some(retry) if is_rescue => WriteRank::NoLiveTarget(Turn::Retry(retry)),
            Some(retry) => WriteRank::Change(Turn::Retry(retry)),
            None => match self.deadline_of(&targets) {
                Some(due) => WriteRank::Deadline(due),
                None => self.rank_of_first_attempt(since, is_rescue, desired.len()),
            },
        };
        let prerequisites = concerned.iter().flat_map(|it| self.prerequisites(it, operation, &targets)).collect();
        Ok(Write { operation, targets, since, rank, prerequisites })
    }

    /// Whether a removal waits for no registration. One that is late anyway does not leave the group empty.
    fn goes_first(&self, target: &Target, no_live_target: bool) -> bool {
        self.group.due(target).is_some_and(|due| due > self.cx.now || !no_live_target)
    }

    /// The next deadline that can still be met, or else the earliest.
    fn deadline_of(&self, targets: &[Target]) -> Option<Instant> {
        targets.iter().filter_map(|target| self.group.due(target)).min_by_key(|due| (*due <= self.cx.now, *due))
    }

    /// A group that has gone ahead of others, or has been refused, has had its turn. It goes to the back.
    fn rank_of_first_attempt(&self, since: Instant, is_rescue: bool, group_size: usize) -> WriteRank {
        let Group { diff, term, .. } = self.group;
        let refused_at = term.refusals.last_refused_at();
        if let Some(refused_at) = refused_at.filter(|at| *at >= since && term.refusals.are_many()) {
            return WriteRank::Change(Turn::At(refused_at + BEHIND_AFTER_REFUSALS));
        }
        let after_its_turn = |since: Instant| since.max(refused_at.max(term.rescued_at).unwrap_or(since));
        if is_rescue {
            // Its trouble dates from the first loss, however often the replacements have been replaced.
            return WriteRank::NoLiveTarget(Turn::At(after_its_turn(diff.dates().min().unwrap_or(since))));
        }
        let wrong = diff.pending(Operation::Register).len().max(diff.pending(Operation::Deregister).len());
        WriteRank::Change(Turn::of_change(after_its_turn(since), wrong, group_size))
    }

    /// Whether a write of these targets is the binding's business. In a group of many, most have nothing to do with it.
    fn is_concerned(&self, tracked: &TrackedBinding, targets: &[Target]) -> bool {
        let Self { cx, group, .. } = *self;
        let seat = tracked.seat_in(&group.arn);
        let service = service_of(seat, cx).and_then(|service| cx.index.service(&service));
        let Some(service) = service.filter(|_| !seat.desired().backend.is_missing()) else { return true };
        let may_be_its_own = |target: &Target| {
            seat.desired().targets.contains(target)
                || seat.desired().excludes(target.id)
                || (target.address().is_none() && service.node_ports().any(|port| port == target.port))
                || tracked.term.ledger.as_ref().is_none_or(|ledger| ledger.targets.contains(target))
                || is_selected(target, seat, cx)
        };
        group.ownership.owner() == Some(&tracked.key)
            || tracked.is_behind_record(cx)
            || targets.iter().any(may_be_its_own)
    }

    /// Why one pending target cannot be written now.
    fn hold(
        &self,
        operation: Operation,
        target: &Target,
        members: &Targets,
        view_is_current: bool,
    ) -> Option<HoldReason> {
        let Self { cx, lbc, group, .. } = *self;
        let since = *group.diff.pending(operation).get(target)?;
        let is_removal = operation == Operation::Deregister;
        if is_removal && !view_is_current {
            Some(HoldReason::WatchDown)
        } else if is_removal && self.managers().any(|tracked| tracked.gives_grace_to(target, cx.now)) {
            Some(HoldReason::EndpointMoving)
        } else if !is_removal && target.has_place_in(members) {
            Some(HoldReason::OldQuicId)
        } else if !lbc.is_our_turn(&group.term.lbc, since, cx) {
            Some(HoldReason::LbcsTurn)
        } else if !group.term.refusals.allows(operation, target, cx.now) {
            Some(HoldReason::Backoff)
        } else {
            None
        }
    }

    fn prerequisites(&self, tracked: &TrackedBinding, operation: Operation, targets: &[Target]) -> Vec<Prerequisite> {
        let Self { cx, group, .. } = *self;
        let mut all = Vec::new();
        let Some(binding) = cx.index.binding(&tracked.key) else { return all };
        let mut require = |task, why| all.push(Prerequisite { binding: tracked.key.clone(), task, why });

        if !binding.has_finalizer() {
            require(KubeTask::Finalizer, HoldReason::Finalizer);
        }
        let seat = tracked.seat_in(&group.arn);
        let is_owner = group.ownership.owner() == Some(&tracked.key);
        let lacks_an_intent = (is_owner || seat.is_second()) && !self.intent_stands(tracked);
        let is_unannounced = is_owner && !targets.iter().all(|target| self.is_announced(operation, target));
        // A deletion is its own intent.
        if !binding.deleting && (lacks_an_intent || is_unannounced) {
            require(KubeTask::Record, HoldReason::Intent);
        }
        if tracked.is_behind_record(cx) || !targets.iter().all(|target| tracked.is_confirmed(operation, *target, cx)) {
            require(KubeTask::Snapshot, HoldReason::Snapshot);
        } else if binding.has_finalizer() && !tracked.term.confirmed {
            // The last leader may have let it go, and then nothing would ever remove these targets.
            require(KubeTask::Binding, HoldReason::BindingCheck);
        }
        if group.is_shared && !ledger_allows(seat, operation, targets) {
            require(KubeTask::Ledger, HoldReason::Ledger);
        }
        all
    }

    /// Whether the stored record shows this term's intent for this group, and will go on showing it.
    fn intent_stands(&self, owner: &TrackedBinding) -> bool {
        if Safeguard::Intent.is_removed() {
            return true;
        }
        let (Some(record), Some(term)) = (self.cx.own_record(&owner.key), self.cx.role.term()) else { return false };
        let arn = &self.group.arn;
        let is_shown = if record.is_about(arn) {
            record.has_intent_of(term)
        } else {
            record.holdings_in(arn).is_some() && record.status.writer == *term
        };
        // A write of the record that is under way, or of unknown fate, could be the one that closes it.
        let may_close = owner.term.record.in_doubt || owner.attempts.is_running(KubeTask::Record);
        is_shown && !may_close
    }

    fn came_before_the_records_reply(&self, target: &Target) -> bool {
        let owner = self.group.ownership.owner().and_then(|owner| self.bindings.get(owner));
        let answered_at = owner.and_then(|owner| owner.term.record.answered_at);
        let since = self.group.diff.pending(Operation::Register).get(target);
        since.zip(answered_at).is_some_and(|(since, answered_at)| *since <= answered_at)
    }

    /// Whether the next leader would know the target as ours. In a shared group the ledgers see to that.
    fn is_announced(&self, operation: Operation, target: &Target) -> bool {
        let Self { cx, group, .. } = *self;
        let record = group.ownership.owner().and_then(|owner| cx.own_record(owner));
        operation == Operation::Deregister
            || group.is_shared
            || record.is_some_and(|record| record.vouches_for(&group.arn, target))
            || Safeguard::Intent.is_removed()
    }
}

/// Whether a target of a shared group is, for all that is known, this binding's.
fn may_be_sharers(target: &Target, seat: Seat) -> bool {
    seat.desired().targets.contains(target)
        || seat.tracked.term.ledger.as_ref().is_none_or(|it| it.targets.contains(target))
}

/// In a shared group, a target is in its binding's ledger from before it is registered until after it is out.
fn ledger_allows(seat: Seat, operation: Operation, targets: &[Target]) -> bool {
    let tracked = seat.tracked;
    let Some(ledger) = &tracked.term.ledger else { return false };
    // A write of the ledger that is under way may be taking these very targets off it.
    if tracked.attempts.is_running(KubeTask::Ledger) {
        return false;
    }
    let mut wanted = targets.iter().filter(|target| seat.desired().targets.contains(target));
    operation == Operation::Deregister || wanted.all(|target| ledger.targets.contains(target))
}
