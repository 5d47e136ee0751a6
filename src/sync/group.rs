//! One target group, the unit of work: whose it is, and what it is believed to hold.

use std::borrow::Cow;

use super::{
    Engine,
    accounts::AccountKey,
    assist::Vigil,
    bound::Bound,
    refusals::{Failure, Refusals},
    zones::Zones,
};
use crate::{
    api::record::Record,
    cluster::binding::Binding,
    model::{Access, Arn, Instant, Now, ObjectKey, Reason, Safeguard, Targets, Timestamp},
    plan::{self, Diff, Members, Pass, Rules, Verdict},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InFlight {
    Read,
    Write,
}

/// Who brought a group back in sync.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::EnumIter)]
#[strum(serialize_all = "snake_case")]
pub enum Ender {
    Tgsync,
    /// Another controller, or a later change that undid the first.
    Other,
}

/// A stretch of time in which a group is out of sync.
#[derive(Clone, Copy, Debug)]
pub struct Episode {
    pub since: Instant,
    pub ender: Ender,
}

#[derive(Debug, Default)]
pub struct Group {
    /// Every binding that names this group.
    pub bindings: Vec<ObjectKey>,
    /// The binding whose record holds the members and the intent.
    pub owner: Option<ObjectKey>,
    /// Those whose targets count: the owner, or in a shared group all who share. Empty when frozen.
    pub active: Vec<ObjectKey>,
    pub shared: bool,
    /// Nobody has it yet, and a binding that may be older is still looking it up.
    pub awaits_rivals: bool,
    pub access: Access,
    /// The account in whose queues it stands.
    pub account: AccountKey,
    /// In a shared group, only this cluster's.
    pub members: Members,
    pub diff: Diff,
    /// At most one call at a time, so that a read never overlaps a write.
    pub in_flight: Option<InFlight>,
    /// A write is near, or just past. The intent stays open until then.
    pub armed_until: Option<Instant>,
    /// When its last read left.
    pub read_at: Option<Instant>,
    pub refusals: Refusals,
    pub read_failure: Failure,
    pub zones: Zones,
    pub drift_streak: i32,
    pub verdict: Option<Verdict>,
    /// The verdict that was last counted, and when.
    pub last_pass: Option<(Verdict, Timestamp)>,
    pub episode: Option<Episode>,
    pub vigil: Vigil,
    /// Since when the queued work has been waiting.
    pub waiting_since: Option<Instant>,
}

impl Group {
    pub fn wants_intent(&self, now: Instant) -> bool {
        self.in_flight == Some(InFlight::Write)
            || self.members.recheck_at().is_some()
            || self.armed_until.is_some_and(|until| until > now)
    }

    /// The members are known for certain, and no write is about to change them.
    pub fn is_certain(&self) -> bool {
        self.members.is_certain() && self.in_flight != Some(InFlight::Write)
    }

    pub fn is_in_sync(&self) -> bool {
        self.is_certain() && self.diff.is_empty()
    }

    pub fn is_owned_by(&self, key: &ObjectKey) -> bool {
        self.owner.as_ref() == Some(key)
    }

    pub fn end_term(&mut self) {
        self.members.disown();
        self.armed_until = None;
        self.vigil = Vigil::default();
        self.refusals = Refusals::default();
        self.read_failure = Failure::default();
    }
}

impl Engine {
    pub(super) fn group_of(&self, bound: &Bound) -> Option<&Group> {
        self.groups.get(bound.arn()?).map(Box::as_ref)
    }

    /// The binding's group, if its targets count there.
    pub(super) fn managed_group(&self, key: &ObjectKey, bound: &Bound) -> Option<&Group> {
        self.group_of(bound).filter(|group| group.active.contains(key))
    }

    pub(super) fn active<'a>(&'a self, group: &'a Group) -> impl Iterator<Item = (&'a ObjectKey, &'a Bound)> + Clone {
        group.active.iter().filter_map(|key| Some((key, self.bindings.get(key)?.as_ref())))
    }

    pub(super) fn desired_in(&self, group: &Group) -> Cow<'_, Targets> {
        let mut sets = group.active.iter().filter_map(|key| Some(&self.bindings.get(key)?.desired().targets));
        let first = sets.next().map(Cow::Borrowed).unwrap_or_default();
        sets.fold(first, |all, next| Cow::Owned(all.union(next).copied().collect()))
    }

    /// Whether a leaving binding has nothing more to remove.
    pub(super) fn has_left(&self, key: &ObjectKey, bound: &Bound) -> bool {
        let Some(group) = self.group_of(bound).filter(|_| !bound.standing.undecided) else { return false };
        if !group.active.contains(key) {
            // Until the heir has its finalizer and its record, it too could go without cleaning up.
            let has_taken_over = |heir| {
                self.index.binding(heir).is_some_and(|it| it.has_finalizer())
                    && !self.is_recorded_as(heir, Reason::Conflict)
            };
            return !group.awaits_rivals && group.active.iter().all(has_taken_over);
        }
        let emptied = match group.shared {
            true => group.is_certain() && bound.ledger.as_ref().is_some_and(|ledger| ledger.targets.is_empty()),
            false => group.is_in_sync(),
        };
        bound.cleaning && emptied
    }

    /// Brings a group's diff, queue entries and timer up to date, and its bindings' chores.
    pub(super) fn refresh(&mut self, arn: &Arn, now: Now) {
        let Some(mut group) = self.groups.remove(arn) else { return };
        let before = (group.owner.take(), std::mem::take(&mut group.active), group.shared);
        self.pick_owner(arn, &mut group);
        if let Some(owner) = group.owner.clone() {
            if group.shared != before.2 {
                group.members.forget();
            }
            for newcomer in group.active.iter().filter(|key| group.shared && !before.1.contains(key)) {
                self.bindings.entry(newcomer.clone()).and_modify(|bound| bound.ledger = None);
            }
            self.mind_the_record(arn, &mut group, &owner, before.0.as_ref() != Some(&owner), now);
            self.update_diff(arn, &mut group, &owner, now);
        } else {
            (group.diff, group.episode) = Default::default();
        }
        self.enqueue(arn, &mut group, now);
        // An abandoned group is kept until its calls have ended and show, so that a new binding cannot miss them.
        if group.owner.is_none() && group.in_flight.is_none() {
            let Some(settles_at) = group.members.settles_at().filter(|at| *at > now.mono) else {
                self.paused.remove(arn);
                return self.audit.remove(arn);
            };
            self.group_timers.set(arn, Some(settles_at));
        }
        let bindings = group.bindings.clone();
        self.groups.insert(arn.clone(), group);
        for key in &bindings {
            let moved = self.bindings.get(key).is_some_and(|bound| bound.standing.leaving && self.has_left(key, bound))
                && self.index.binding(key).is_some_and(|binding| !binding.deleting)
                && self.leadership.is_some();
            let Some(bound) = self.bindings.get_mut(key) else { continue };
            bound.record_is_news = false;
            if moved {
                bound.dropped = Some(arn.clone());
                self.dirty_bindings.insert(key.clone());
            }
            self.review(key, now);
        }
    }

    /// The oldest binding decides: it keeps the group, or shares it with all others that share.
    /// One that is leaving hands it over, targets and all, to the next that can take it whole.
    fn pick_owner(&self, arn: &Arn, group: &mut Group) {
        let candidate = |key| {
            let (binding, bound) = self.index.binding(key).zip(self.bindings.get(key))?;
            // Creation times are whole seconds. In a tie, whoever holds the group keeps it.
            let newcomer = self.index.record(key).is_none_or(|record| record.status.targets.is_none());
            // A binding that the policy refuses must not be able to squat on a group.
            Some(((bound.standing.is_forbidden(), binding.created_at, newcomer, key), binding, &**bound))
        };
        let mut all: Vec<_> = group.bindings.iter().filter_map(candidate).collect();
        all.sort_by_key(|(age, ..)| *age);
        let Some(oldest) = all.first() else { return };
        let shared = oldest.1.shared;
        let staying = || all.iter().filter(|(_, _, bound)| !bound.standing.leaving);
        let able_sharer = |(_, binding, bound): &&(_, &Binding, &Bound)| binding.shared && bound.is_able();
        let owner = match shared {
            true => staying().find(able_sharer).or_else(|| all.iter().find(able_sharer)),
            false => staying().next().filter(|(_, binding, bound)| !binding.shared && bound.is_able()),
        };
        let ((.., newcomer, key), binding, _) = owner.unwrap_or(oldest);
        group.awaits_rivals = *newcomer && !group.members.is_firsthand() && self.lookups.is_under_way(arn);
        let active = all.iter().filter(|it| if shared { able_sharer(it) } else { it.0.3 == *key && it.2.is_able() });
        group.active = active.filter(|_| !group.awaits_rivals).map(|((.., key), ..)| (*key).clone()).collect();
        (group.owner, group.shared, group.access) = (Some((*key).clone()), shared, binding.access.clone());
    }

    /// Takes the members from the owner's record, unless this term knows better.
    fn mind_the_record(&mut self, arn: &Arn, group: &mut Group, owner: &ObjectKey, new_owner: bool, now: Now) {
        let settled_at = now.mono + self.settle_time();
        let Some((binding, bound)) = self.index.binding(owner).zip(self.bindings.get(owner)) else { return };
        let record =
            self.own_record(owner, binding).filter(|it| it.spec.target_group.as_ref().is_some_and(|it| it.arn == *arn));
        // `tgsync resync` asks in this way, often because the cause of a refusal has been fixed.
        if bound.record_is_news && record.is_some_and(|record| record.status.intent.is_some()) {
            (group.read_failure, group.refusals) = Default::default();
        }
        if group.members.is_firsthand() {
            match record {
                // Another term wrote it after we took over, and so may have written to AWS too.
                Some(_) if bound.record_is_news => group.members.doubt(settled_at),
                None if bound.record_is_news => group.members.forget(),
                _ => {}
            }
        } else if self.leadership.is_none() || new_owner || bound.record_is_news {
            // A checkpoint means that the other controller has been at work since the record.
            let overtaken = binding.checkpointed && self.rules() == Rules::Own;
            let sound = record.filter(|record| {
                !overtaken && !self.duty.is_dry() && self.is_of_this_mode(record) && record.spec.shared == group.shared
            });
            match sound.and_then(|record| record.status.targets.as_ref()) {
                Some(targets) => group.members = Members::recorded(targets.iter().copied().collect()),
                None => group.members.forget(),
            }
            // A deletion is its own intent: in a namespace that is going, no record can be written.
            let open = binding.deleting || record.is_some_and(|record| record.status.intent.is_some());
            if open && !self.duty.is_dry() {
                group.members.doubt(settled_at);
            }
            group.drift_streak = record.map_or(0, |record| record.status.drift_streak);
            for key in &group.bindings {
                self.bindings.entry(key.clone()).and_modify(|bound| bound.cleaning = false);
            }
        }
    }

    /// `own` cannot go by a record that was written while LBC too changed the group.
    fn is_of_this_mode(&self, record: &Record) -> bool {
        record.spec.assisted == (self.rules() == Rules::Lbc)
    }

    fn time_episode(&self, group: &mut Group, now: Instant) {
        match group.diff.dates().min() {
            Some(since) => drop(group.episode.get_or_insert(Episode { since, ender: Ender::Other })),
            None => {
                let in_sync = self.leadership.is_some() && !group.active.is_empty() && group.members.known().is_some();
                if let Some(Episode { since, ender }) = group.episode.take().filter(|_| in_sync) {
                    self.metrics.back_in_sync(ender, now - since);
                }
            }
        }
    }

    fn update_diff(&mut self, arn: &Arn, group: &mut Group, owner: &ObjectKey, now: Now) {
        let (mut since, mut unjudged) = (now.mono, false);
        for key in &group.active {
            let Some(bound) = self.bindings.get_mut(key) else { continue };
            if bound.standing.leaving && !bound.cleaning {
                group.members.require_read();
            }
            bound.cleaning = bound.standing.leaving;
            unjudged |= std::mem::take(&mut bound.unjudged);
            if self.duty.has_company() && self.leadership.is_some() {
                group.vigil.unchecked = group.vigil.unchecked.max(bound.changed_at);
            }
            since = bound.changed_at.take_if(|_| group.members.known().is_some()).map_or(since, |at| at.min(since));
        }
        if let Some(ours) = self.ours_in(group) {
            group.members.retain(|target| ours.contains(target));
        }
        self.brief_brakes(group, now.mono);
        let desired = self.desired_in(group);
        let awaited = self.active(group).flat_map(|(_, bound)| &bound.desired().awaited).copied().collect();
        match group.members.known().filter(|_| !group.active.is_empty()) {
            Some(members) => group.diff.update(members, &desired, &awaited, since),
            None => group.diff = Diff::default(),
        }
        group.refusals.keep_pending(&group.diff);
        if self.duty.has_company() || self.rules() == Rules::Lbc {
            self.keep_vigil(group);
        }
        // A binding that is to be planned again may yet want what the diff would remove.
        if !group.active.iter().any(|key| self.dirty_bindings.contains(key)) {
            self.time_episode(group, now.mono);
        }

        let changed_at = self.active(group).filter_map(|(_, bound)| bound.desired().changed_at).max();
        let gate_waiting = self.active(group).any(|(_, bound)| !bound.waiting.is_empty());
        let binding = self.index.binding(owner).filter(|_| !group.active.is_empty());
        let record = self.index.record(owner).filter(|record| self.is_of_this_mode(record));
        group.verdict = binding.map(|binding| match plan::verdict(binding, arn, record, &desired, changed_at) {
            Verdict::Skip(_) if gate_waiting => Verdict::Pass(Pass::GateWaiting),
            verdict => verdict,
        });
        for key in &group.bindings {
            self.bindings.entry(key.clone()).and_modify(|bound| bound.proof.keep_pending(&group.diff));
        }
        if Safeguard::SetComparison.is_removed()
            && group.verdict == Some(Verdict::Pass(Pass::TargetsDifferDespiteTimestamp))
        {
            group.diff = Diff::default();
        }
        if let Some(verdict) = group.verdict.filter(|_| unjudged && self.leadership.is_some()) {
            self.metrics.judged(verdict);
            group.last_pass = Some((verdict, now.wall));
        }
    }
}
