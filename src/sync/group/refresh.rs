//! Brings a group in line with its bindings: its owner, its members, its diff and the skip rule's verdict.

use std::borrow::Cow;

use super::{Group, Groups, state::OutOfSync};
use crate::{
    api::record::Record,
    cluster::binding::Binding,
    model::{Arn, Instant, ObjectKey, Problem},
    plan::{self, Diff, Members, Pass, TargetRules, Verdict},
    sync::{
        binding::Bindings,
        catalog::Catalog,
        context::Context,
        lbc::{self, Lbc},
        outbox::{Measurement, Outbox, SyncedBy},
        worklist::Worklist,
    },
};

/// The other parts, as a refresh needs them.
pub struct Refresh<'a> {
    pub cx: &'a Context,
    pub catalog: &'a Catalog,
    pub lbc: &'a Lbc,
    pub bindings: &'a mut Bindings,
    pub work: &'a mut Worklist,
    pub out: &'a mut Outbox,
}

impl Groups {
    pub fn refresh(&mut self, arn: &Arn, parts: Refresh) {
        let Refresh { cx, catalog, lbc, bindings, work, out } = parts;
        let Some(group) = self.all.get_mut(arn) else { return };

        let before = group.choose_owner(bindings, catalog, cx);
        let Some(owner) = group.ownership.owner().cloned() else {
            group.diff = Diff::default();
            group.stopping.clear();
            group.verdict = None;
            group.out_of_sync = None;
            return self.cues.set(arn, Vec::new());
        };
        for key in group.ownership.managers() {
            if group.is_shared && !before.is_a_manager(key) {
                bindings.began_sharing(key);
            }
        }
        group.follow_record(&owner, before.owner() != Some(&owner), bindings, cx);
        let is_paused = group.bindings.iter().any(|key| cx.has_paused(key));
        if std::mem::replace(&mut group.is_paused, is_paused) && !is_paused {
            group.members.require_read();
        }

        let (since, verdict_unreported) = group.take_changes(bindings, cx);
        group.update_roster(&owner, bindings, cx);
        group.pass_members_to_brakes(bindings, cx, work);
        group.update_deadlines(bindings, cx);
        self.cues.set(arn, group.decide_removals(&owner, bindings, cx));
        group.update_wait(bindings, cx);
        let was_unchecked = group.term.lbc.unchecked_change().is_some();
        group.update_diff(since, bindings, lbc, cx);
        // The roster can now forget what LBC turned out not to have registered.
        if was_unchecked && group.term.lbc.unchecked_change().is_none() && group.members.known().is_some() {
            work.refresh(arn);
        }
        // A binding that is to be planned again may yet want what the diff would remove.
        if !group.ownership.managers().iter().any(|key| work.will_replan(key)) {
            group.time_out_of_sync(cx, out);
        }
        group.apply_skip_rule(&owner, verdict_unreported, bindings, cx, out);
        group.trim_history(cx);
        for key in &group.bindings {
            bindings.group_refreshed(key, arn, &group.diff, &group.roster);
            if bindings.get(key).is_some_and(|it| it.arn() == Some(arn) && group.has_nothing_of(it.seat_in(arn))) {
                bindings.targets_gone(key);
            }
        }
    }
}

/// `own` cannot go by a record that was written while LBC too changed the group.
fn is_of_this_mode(record: &Record, cx: &Context) -> bool {
    record.spec.assisted == (cx.policy.targets == TargetRules::Lbc)
}

/// Whether the group has not been changed behind the record's back.
pub(super) fn is_sound(record: &Record, binding: &Binding, cx: &Context) -> bool {
    // A checkpoint means that LBC has been at work since the record.
    let is_overtaken = binding.checkpointed && cx.policy.targets == TargetRules::Own;
    !is_overtaken && is_of_this_mode(record, cx) && !cx.is_restored(record)
}

impl Group {
    /// Takes the members from the owner's record, unless this term knows better.
    fn follow_record(&mut self, owner: &ObjectKey, is_new_owner: bool, bindings: &mut Bindings, cx: &Context) {
        let record = cx.own_record(owner).filter(|record| record.holdings_in(&self.arn).is_some());
        let seat = bindings.get(owner).map(|tracked| tracked.seat_in(&self.arn));
        let changed_elsewhere = seat.is_some_and(|seat| seat.state().record_changed_elsewhere);
        // `tgsync resync` asks in this way, often because the cause of a refusal has been fixed.
        if changed_elsewhere && record.is_some_and(|record| record.status.intent.is_some()) {
            self.term.read_failures = Default::default();
            self.term.refusals = Default::default();
        }
        if self.members.is_firsthand() {
            if changed_elsewhere && record.is_some() {
                // Another term wrote it after we took over, and so may have written to AWS too.
                self.members.doubt(cx.writes_show_at());
            } else if changed_elsewhere {
                self.members.forget();
            }
        } else if !cx.role.is_active() || is_new_owner || changed_elsewhere {
            self.take_members_from(record, owner, cx);
            for key in &self.bindings {
                bindings.members_taken_from_record(key, &self.arn);
            }
        }
    }

    fn take_members_from(&mut self, record: Option<&Record>, owner: &ObjectKey, cx: &Context) {
        self.drift_streak = record.map_or(0, |record| record.status.drift_streak);
        // A dry run is there to show what AWS really holds.
        if cx.policy.is_dry() {
            return self.members.forget();
        }
        let Some(binding) = cx.index.binding(owner) else { return };
        let is_usable = |record: &&Record| {
            record.is_about(&self.arn) && is_sound(record, binding, cx) && record.spec.shared == self.is_shared
        };
        let recorded = record.filter(is_usable).and_then(|record| {
            Some(record.status.targets.as_ref()?.iter().chain(&record.holdings().here.foreign).copied().collect())
        });
        match recorded {
            Some(members) => self.members = Members::recorded(members),
            None => self.members.forget(),
        }
        // A deletion is its own intent: in a namespace that is going, no record can be written.
        if binding.deleting
            || record.is_some_and(|record| record.status.intent.is_some() || !record.is_about(&self.arn))
        {
            self.members.doubt(cx.writes_show_at());
        }
    }

    /// Returns the date for targets that are newly out of place, and whether any input has changed.
    fn take_changes(&mut self, bindings: &mut Bindings, cx: &Context) -> (Instant, bool) {
        let members_are_known = self.members.known().is_some();
        let mut since = cx.now;
        let mut verdict_unreported = false;
        for key in self.ownership.managers() {
            let changes = bindings.take_changes(key, &self.arn, members_are_known);
            verdict_unreported |= changes.verdict_unreported;
            if changes.began_cleanup {
                self.members.require_read();
            }
            let Some(changed_at) = changes.since else { continue };
            if members_are_known {
                since = since.min(changed_at);
            }
            if cx.policy.runs_beside_lbc && cx.role.is_active() {
                self.term.lbc.targets_changed(changed_at);
            }
        }
        (since, verdict_unreported)
    }

    fn update_diff(&mut self, since: Instant, bindings: &Bindings, lbc: &Lbc, cx: &Context) {
        let desired = self.desired(bindings);
        let awaited = self.seats(bindings).flat_map(|seat| &seat.desired().awaited).copied().collect();
        let members = if self.is_managed() { self.members.known() } else { None };
        match members {
            Some(members) if !self.is_first_contact => {
                let mut goal = desired.clone();
                for target in self.stays.keys() {
                    goal.to_mut().insert(*target);
                }
                self.diff.update(members, &goal, &awaited, since);
            }
            _ => self.diff = Diff::default(),
        }
        if let Some(members) = members {
            self.zones.keep_only(|target| members.contains(target) || desired.contains(target));
        }
        self.term.refusals.keep_pending(&self.diff);
        if self.term.refusals.knows_a_full_zone() {
            let pending = self.zones_of_pending(bindings, cx);
            self.term.refusals.look_for_room(&pending);
        }

        let plans_as_lbc = cx.policy.targets == TargetRules::Lbc;
        if cx.policy.runs_beside_lbc || plans_as_lbc {
            let left_to_lbc = if plans_as_lbc { self.change_left_to_lbc(bindings, cx) } else { None };
            self.term.lbc.diff_updated(&desired, members, left_to_lbc, lbc);
            self.term.lbc.deadlines_updated(!self.stopping.is_empty());
            let own = self.own_members().filter(|_| self.is_shared && members.is_some()).map(Cow::into_owned);
            self.term.lbc.shared_targets_updated(&desired, own.as_ref());
        }
    }

    fn change_left_to_lbc(&self, bindings: &Bindings, cx: &Context) -> Option<Problem> {
        let tracked = self.managers(bindings).next()?;
        let binding = cx.index.binding(&tracked.key)?;
        let members = self.members.known();
        lbc::change_left_to_lbc(
            self.bindings.len(),
            binding,
            tracked.target_type(),
            tracked.desired(),
            members,
            &self.diff,
        )
    }

    fn time_out_of_sync(&mut self, cx: &Context, out: &mut Outbox) {
        if let Some(since) = self.diff.dates().min() {
            self.out_of_sync.get_or_insert(OutOfSync { since, ended_by: SyncedBy::Other });
            return;
        }
        let is_known_to_match = cx.role.is_active() && self.is_managed() && self.members.known().is_some();
        if let Some(OutOfSync { since, ended_by }) = self.out_of_sync.take()
            && is_known_to_match
        {
            out.measure(Measurement::BackInSync { by: ended_by, after: cx.now - since });
        }
    }

    /// Stores the verdict, which `CallPlanner::plan` obeys. It is reported if an input has changed, or on drift.
    fn apply_skip_rule(
        &mut self,
        owner: &ObjectKey,
        verdict_unreported: bool,
        bindings: &Bindings,
        cx: &Context,
        out: &mut Outbox,
    ) {
        let earlier = self.verdict.take();
        if !self.is_managed() {
            return;
        }
        let Some(binding) = cx.index.binding(owner) else { return };
        let mut goal = self.desired(bindings);
        for target in self.stays.keys().filter(|target| self.roster.get(target).is_some()) {
            goal.to_mut().insert(*target);
        }
        let facts = plan::Facts {
            binding,
            arn: &self.arn,
            record: cx.index.record(owner).filter(|record| is_of_this_mode(record, cx)),
            desired: &goal,
            changed_at: self.managers(bindings).filter_map(|tracked| tracked.desired().changed_at).max(),
            gate_waiting: self.seats(bindings).any(|seat| !seat.gated_pods().is_empty()),
            awaits_health: self.term.waits.is_waiting(),
        };
        let owes_a_read = !self.members.is_certain() || self.term.lbc.unchecked_change().is_some();
        let verdict = plan::verdict(&facts, self.own_members().filter(|_| !owes_a_read).as_deref());
        // A dry run starts out owing a read, and is asked what a leader would make of the record.
        let reported = if cx.policy.is_dry() { plan::verdict_of_record(&facts) } else { verdict };
        self.verdict = Some(verdict);
        // Only the audit reads a skipped group, so no success would ever clear the failure of another read.
        if matches!(verdict, Verdict::Skip(_)) && !self.term.audit_failed {
            self.term.read_failures = Default::default();
        }
        let has_just_drifted = reported == Verdict::Pass(Pass::Drifted) && earlier != Some(reported);
        if (verdict_unreported || has_just_drifted) && cx.role.is_active() {
            self.report_verdict(reported, cx, out);
        }
    }

    pub(super) fn report_verdict(&mut self, verdict: Verdict, cx: &Context, out: &mut Outbox) {
        self.last_verdict = Some((verdict, cx.wall));
        out.decide_for_group(&self.arn, verdict.into());
    }
}
