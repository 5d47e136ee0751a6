//! Carries each change from the index to its bindings, from them to their groups, and into the queues.

use super::Engine;
use crate::{
    model::{Arn, Now, ObjectKey},
    sync::{
        binding::TrackedBinding,
        group::{CallPlanner, Group, MoveStep, Refresh},
        pods,
        worklist::Work,
    },
};

/// Bindings and groups that [`Engine::plan_ahead`] takes at a time.
const SLICE: usize = 16;
/// Past this, a test fails instead of hanging.
const MORE_THAN_ANY_TEST_NEEDS: usize = 100_000;

impl Engine {
    /// Does a little of the planning that the next step would. Returns whether more may be left.
    ///
    /// One change can call for seconds of planning, and this lets the caller show signs of life meanwhile.
    pub fn plan_ahead(&mut self, now: Now) -> bool {
        self.set_time(now);
        self.settle_at_most(SLICE)
    }

    /// Brings plans and queues in line with the index. Work is in proportion to what changed.
    pub(super) fn settle(&mut self) {
        let never_ends = self.settle_at_most(if cfg!(test) { MORE_THAN_ANY_TEST_NEEDS } else { usize::MAX });
        assert!(!never_ends, "bindings and groups keep putting each other on the worklist");
    }

    /// Returns whether it stopped at the limit.
    fn settle_at_most(&mut self, limit: usize) -> bool {
        let touched = self.cx.index.take_touched();
        self.work.replan_all(&touched.bindings);
        // Until every list is complete, what the index lacks may well exist.
        if !self.cx.index.feeds.is_synced() {
            return false;
        }
        self.bindings.cluster_changed(&touched, &self.cx, &mut self.work);
        self.groups.cluster_changed(&touched, &mut self.work);
        if touched.feed_came_back {
            self.work.watch_returned();
        }
        self.work.fire_timers(self.cx.now);
        self.catalog.fire_timers(self.cx.now);
        for _ in 0..limit {
            match self.work.pop() {
                Some(Work::Replan(key)) => self.replan(&key),
                Some(Work::Refresh(arn)) => self.refresh(&arn),
                None => return false,
            }
        }
        true
    }

    /// Works out a binding's group and targets, and has its old and its new group refreshed.
    fn replan(&mut self, key: &ObjectKey) {
        let Self { cx, catalog, lbc, bindings, groups, rules, work, out, .. } = self;
        for arn in bindings.get(key).into_iter().flat_map(TrackedBinding::arns) {
            groups.binding_left(arn, key, work);
        }
        let occupant_of = |arn: &Arn| groups.get(arn)?.ownership.managers().first().cloned();
        let replanned = bindings.replan(key, cx, catalog, &occupant_of, out);
        if replanned.ended {
            rules.binding_ended(key, out);
        }
        for arn in bindings.get(key).into_iter().flat_map(TrackedBinding::arns) {
            groups.binding_joined(arn, key, work);
        }
        let Some(arn) = bindings.get(key).and_then(TrackedBinding::arn) else { return self.review(key) };
        if replanned.lbc_at_work
            && let Some(change) = groups.get(arn).and_then(Group::oldest_open_change)
        {
            lbc.worked_on(change, cx.now);
        }
    }

    /// Works out a group's diff and its next calls, queues those, and reviews its bindings.
    fn refresh(&mut self, arn: &Arn) {
        let Self { cx, catalog, lbc, bindings, groups, scheduler, work, out, .. } = self;
        groups.refresh(arn, Refresh { cx, catalog, lbc, bindings, work, out });
        let Some(group) = groups.get(arn) else { return };
        let keys = group.bindings.clone();
        let calls = CallPlanner { cx, lbc, bindings, group }.plan(scheduler.queued_read(arn));
        scheduler.enqueue(arn, catalog.account_of(&group.access), &calls, cx);
        groups.calls_planned(arn, &calls, scheduler.backlog_before(arn, &calls, cx), cx, work, out);
        if groups.remove_if_abandoned(arn, cx.now, work) {
            scheduler.group_removed(arn, cx.now);
        }
        for key in &keys {
            // Until its other group is refreshed too, that may still show an earlier plan.
            if self.bindings.get(key).is_some_and(|tracked| tracked.arns().any(|arn| self.work.will_refresh(arn))) {
                continue;
            }
            self.review(key);
            match self.groups.of_binding(key, &self.bindings, &self.cx).and_then(|subject| subject.move_step()) {
                Some(MoveStep::TakeOver) => self.bindings.new_group_took_over(key, &mut self.work),
                Some(MoveStep::Drop(_)) if self.rules.is_keeping(key) => {}
                Some(MoveStep::Drop(arn)) => self.bindings.group_dropped(key, &arn, &mut self.work),
                None => {}
            }
        }
    }

    /// Works out what follows from a binding's state outside AWS's target groups, and sets its timer.
    fn review(&mut self, key: &ObjectKey) {
        let subject = self.groups.of_binding(key, &self.bindings, &self.cx);
        self.gates.review(key, subject, &self.cx);
        if self.cx.config.webhook.enabled {
            let injection = subject.and_then(pods::injection);
            self.misses.review(key, subject.zip(injection.as_ref()));
            self.out.injections.push((key.clone(), injection));
        }
        match subject {
            Some(subject) => {
                self.rules.review(subject, &mut self.out);
                self.kube.review(subject, &self.rules);
            }
            None => self.kube.binding_gone(key),
        }
        self.work.replan_at(key, subject.and_then(|subject| subject.tracked.next_timer(&self.cx)));
    }
}
