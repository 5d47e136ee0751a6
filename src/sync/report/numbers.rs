//! The engine's state in numbers, for the gauges.

use std::time::Duration;

use strum::{EnumCount, IntoEnumIterator};

use super::Reporter;
use crate::{
    api::view::BindingState,
    aws::Source,
    cluster::feeds::Kind,
    config::Mode,
    leader::{Fitness, lbc::LbcLease},
    model::{GroupHealth, Instant, ObjectKey, Operation},
    plan::Cause,
    schedule::{Class, Lane, Queue},
    sync::{
        group::{BindingInGroup, Group},
        pods::Lack,
        problem::problem,
    },
};

/// How many bindings are counted between two steps of the engine.
const BINDINGS_AT_ONCE: usize = 250;

#[derive(Debug)]
pub struct Report {
    /// The first binding that is still to be counted.
    uncounted_from: Option<ObjectKey>,
    pub leading: bool,
    pub mode: Mode,
    pub ready: bool,
    pub lbc: LbcLease,
    pub yields_to_lbc: bool,
    /// Bindings that another install has.
    pub of_other_installs: usize,
    /// Indexed by [`Cause`].
    pub braked: [usize; Cause::COUNT],
    /// Groups that differ from their endpoints.
    pub out_of_sync: Backlog,
    pub pending_targets: Vec<(Operation, usize)>,
    /// Indexed by [`BindingState`].
    pub bindings: [usize; BindingState::COUNT],
    /// Indexed by [`GroupHealth`].
    pub groups: [usize; GroupHealth::COUNT],
    /// Up to `admin.failingBindingSeries` of them, each with its reason.
    pub failing: Vec<(ObjectKey, &'static str)>,
    /// Indexed by [`Class`].
    pub queues: [Backlog; Class::COUNT],
    pub contested: usize,
    pub gated_pods: usize,
    /// Pods that the webhooks have missed.
    pub missed_pods: Vec<(Lack, usize)>,
    /// The lowest of any account.
    pub rates: Vec<(Lane, f64)>,
    /// Groups known from each source, and the time since it was last listed in full.
    pub cache: [(Source, usize, Option<Duration>); 2],
    pub lagging: Vec<Kind>,
}

/// How many things wait, and for how long the oldest has.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backlog {
    pub count: usize,
    pub oldest: Duration,
}

impl Backlog {
    fn add(&mut self, since: Instant, now: Instant) {
        self.count += 1;
        self.oldest = self.oldest.max(now - since);
    }
}

impl Report {
    pub fn is_complete(&self) -> bool {
        self.uncounted_from.is_none()
    }
}

impl Reporter<'_> {
    /// Begins a report. With many bindings, [`Self::continue_report`] must complete it.
    pub fn report(&self) -> Report {
        let Self { cx, catalog, groups, scheduler, .. } = *self;
        let mut out_of_sync = Backlog::default();
        for stretch in groups.iter().filter_map(|group| group.out_of_sync) {
            out_of_sync.add(stretch.since, cx.now);
        }
        let pending = |operation| groups.iter().map(|group| group.diff.pending(operation).len()).sum();
        let lowest_rate =
            |lane| scheduler.accounts().map(|it| it.quota.rate(lane, cx.now)).fold(f64::INFINITY, f64::min);
        let (described, tagged) = catalog.cache().sizes();
        let cached = |source, size| (source, size, catalog.warmer().finished_at(source).map(|at| cx.now - at));
        self.continue_report(Report {
            uncounted_from: Some(ObjectKey::default()),
            leading: cx.role.is_active(),
            mode: cx.config.mode,
            ready: cx.fitness() == Fitness::Warm,
            lbc: self.lbc.lease(),
            yields_to_lbc: cx.policy.yields_to_lbc,
            of_other_installs: 0,
            braked: [0; Cause::COUNT],
            out_of_sync,
            pending_targets: Operation::iter().map(|operation| (operation, pending(operation))).collect(),
            bindings: [0; BindingState::COUNT],
            groups: [0; GroupHealth::COUNT],
            failing: Vec::new(),
            queues: self.queues(),
            contested: groups.iter().filter(|group| group.is_contested()).count(),
            gated_pods: 0,
            missed_pods: Lack::iter().map(|lack| (lack, self.misses.count(lack))).collect(),
            rates: Lane::iter().map(|lane| (lane, lowest_rate(lane))).collect(),
            cache: [cached(Source::Describe, described), cached(Source::Tagging, tagged)],
            lagging: cx.index.feeds.lagging().into_iter().collect(),
        })
    }

    /// Counts some more of the bindings.
    pub fn continue_report(&self, mut report: Report) -> Report {
        let Some(first) = report.uncounted_from.take() else { return report };
        let mut uncounted = self.bindings.onwards_from(&first);
        for tracked in uncounted.by_ref().take(BINDINGS_AT_ONCE) {
            let Some(subject) = self.groups.of_binding(&tracked.key, self.bindings, self.cx) else { continue };
            let state = self.state(subject);
            report.bindings[state as usize] += 1;
            if let Some(group) = subject.owned_group().filter(|group| group.is_managed() && !subject.binding.deleting) {
                report.groups[self.health_of(group) as usize] += 1;
            }
            if report.failing.len() < *self.cx.config.admin.failing_binding_series as usize {
                report.failing.extend(self.failure(subject, state).map(|reason| (tracked.key.clone(), reason)));
            }
            if let (Some(braking), Some(_)) = (&tracked.desired().braking, subject.managed_group()) {
                report.braked[braking.cause as usize] += 1;
            }
            report.of_other_installs += usize::from(tracked.assignment.is_another_installs());
            report.gated_pods += tracked.gated_pods.len();
        }
        report.uncounted_from = uncounted.next().map(|tracked| tracked.key.clone());
        report
    }

    /// A shared group is as well as the best of its bindings.
    fn health_of(&self, group: &Group) -> GroupHealth {
        let subjects =
            group.ownership.managers().iter().filter_map(|it| self.groups.of_binding(it, self.bindings, self.cx));
        let of_each = subjects.map(|subject| subject.serving().map_or(GroupHealth::Unknown, |it| it.group_health()));
        of_each.min().unwrap_or(GroupHealth::Unknown)
    }

    fn failure(&self, subject: BindingInGroup, state: BindingState) -> Option<&'static str> {
        if state == BindingState::Failed {
            return problem(subject, self.rules).map(|problem| problem.reason.into());
        }
        subject.serving().filter(|serving| serving.reason.is_a_fault()).map(|serving| serving.reason.into())
    }

    fn queues(&self) -> [Backlog; Class::COUNT] {
        let now = self.cx.now;
        let mut queues = [Backlog::default(); Class::COUNT];
        let mut add = |class: Class, since: Option<Instant>| queues[class as usize].add(since.unwrap_or(now), now);
        for account in self.scheduler.accounts() {
            for (rank, arn) in account.writes.in_turn(usize::MAX, false, now) {
                add(rank.into(), self.scheduler.waiting_since(arn));
            }
            for (rank, arn) in account.read_queues().into_iter().flat_map(Queue::iter) {
                add(rank.into(), self.scheduler.waiting_since(arn));
            }
            for (poll, _) in account.polls.due(now) {
                add(Class::Gate, Some(poll.due));
            }
        }
        for (rank, _) in self.catalog.lookups().queues().flat_map(Queue::iter) {
            add(rank.into(), None);
        }
        queues[Class::Audit as usize].count = self.scheduler.audit().backlog();
        queues
    }
}
