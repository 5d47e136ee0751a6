//! The engine's state for people and for Prometheus, worked out when someone asks so that nothing can go stale.

mod numbers;
mod views;

pub use numbers::Report;

use super::{
    binding::Bindings,
    catalog::Catalog,
    context::Context,
    dispatch::Scheduler,
    group::{BindingInGroup, Group, Groups},
    kube::KubeTasks,
    lbc::Lbc,
    pods::Misses,
    problem::problem,
    rules::RuleRequests,
};
use crate::{api::view::BindingState, model::Reason};

/// Every part, to read.
#[derive(Clone, Copy)]
pub struct Reporter<'a> {
    pub(super) cx: &'a Context,
    pub(super) catalog: &'a Catalog,
    pub(super) lbc: &'a Lbc,
    pub(super) bindings: &'a Bindings,
    pub(super) groups: &'a Groups,
    pub(super) rules: &'a RuleRequests,
    pub(super) kube: &'a KubeTasks,
    pub(super) misses: &'a Misses,
    pub(super) scheduler: &'a Scheduler,
}

impl<'a> Reporter<'a> {
    /// What keeps this replica from being able to lead.
    pub fn blockers(&self) -> Vec<String> {
        let feeds = &self.cx.index.feeds;
        let mut blockers = Vec::new();
        if !feeds.is_warm() {
            blockers.extend(feeds.lagging().into_iter().map(|kind| format!("the {} watch", <&str>::from(kind))));
        }
        if self.cx.stopping {
            blockers.push("this process to exit".into());
        }
        blockers
    }

    /// How many of the bindings surveyed have a result or a lasting problem, and how many there are.
    pub fn survey_progress(&self) -> (usize, usize) {
        let focus = self.cx.policy.focus.as_ref();
        let mut finished = 0;
        let mut total = 0;
        for subject in self.subjects().filter(|subject| focus.is_none_or(|focus| focus == subject.key)) {
            let has_members = |group: &Group| group.members.trusted().is_some();
            let is_read = subject.group.is_some_and(has_members) && subject.second_group.is_none_or(has_members);
            if is_read || subject.tracked.assignment.leaves_targets_behind || problem(subject, self.rules).is_some() {
                finished += 1;
            }
            total += 1;
        }
        (finished, total)
    }

    fn subjects(&self) -> impl Iterator<Item = BindingInGroup<'a>> + use<'a> {
        let Self { cx, bindings, groups, .. } = *self;
        bindings.iter().filter_map(move |tracked| groups.of_binding(&tracked.key, bindings, cx))
    }

    fn state(&self, subject: BindingInGroup) -> BindingState {
        if subject.binding.deleting {
            return BindingState::Deleting;
        }
        if self.cx.has_paused(subject.key) {
            return BindingState::Paused;
        }
        let now = self.cx.now;
        let attempts = &subject.tracked.attempts;
        let has_work =
            self.kube.is_queued(subject.key) || attempts.any_is_running() || self.rules.awaits_reply(subject.key);
        let is_held_up = subject.tracked.term.failing.values().any(Option::is_some);
        // A standby has not read the ledgers or the security groups, and that is no backlog.
        if has_work && !is_held_up && self.cx.role.is_active() {
            return BindingState::Pending;
        }
        if let Some(problem) = problem(subject, self.rules) {
            return if problem.reason == Reason::LeftToLbc { BindingState::LeftToLbc } else { BindingState::Failed };
        }
        let is_retrying = attempts.retry_times(now).next().is_some();
        let is_at_rest = subject.managed_group().is_some_and(|group| {
            subject.is_in_sync() && !group.wants_intent(now) && group.term.lbc.unchecked_change().is_none()
        });
        if is_at_rest && !is_retrying && subject.is_settled_in_its_group() {
            BindingState::Synced
        } else {
            BindingState::Pending
        }
    }
}
