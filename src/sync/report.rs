//! The engine's state in numbers, counted when someone asks so that nothing can go stale.

use std::time::Duration;

use strum::{EnumCount, IntoEnumIterator};

use super::{Engine, bound::Bound};
use crate::{
    api::view::BindingState,
    aws::Source,
    cluster::feeds::Kind,
    config::Mode,
    leader::{Fitness, lbc::LbcLease},
    model::{Instant, Now, ObjectKey, Operation, Reason},
    plan::Cause,
    schedule::{Class, Lane, Queue},
};

#[derive(Debug)]
pub struct Report {
    pub leading: bool,
    pub mode: Mode,
    pub ready: bool,
    pub lbc: LbcLease,
    /// Indexed by [`Cause`].
    pub braked: [usize; Cause::COUNT],
    /// How many groups, and for how long the oldest.
    pub out_of_sync: (usize, Duration),
    pub pending_targets: Vec<(Operation, usize)>,
    /// Indexed by [`BindingState`].
    pub bindings: [usize; BindingState::COUNT],
    /// Depth and oldest age, indexed by [`Class`].
    pub queues: [(usize, Duration); Class::COUNT],
    pub contested: usize,
    pub gated_pods: usize,
    pub rates: Vec<(Lane, f64)>,
    /// Groups known from each source, and the time since it was last listed in full.
    pub cache: [(Source, usize, Option<Duration>); 2],
    pub lagging: Vec<Kind>,
}

impl Engine {
    pub fn report(&mut self, now: Now) -> Report {
        // A timer that is due has work behind it, which must count as pending.
        self.settle(now);
        let mut bindings = [0; BindingState::COUNT];
        let mut braked = [0; Cause::COUNT];
        for (key, bound) in &self.bindings {
            bindings[self.state(key, bound, now.mono) as usize] += 1;
            if let Some(braking) = bound.desired().braking.as_ref().filter(|_| self.managed_group(key, bound).is_some())
            {
                braked[braking.cause as usize] += 1;
            }
        }
        let ages = self.groups.values().filter_map(|group| Some(now.mono - group.episode?.since));
        let pending = |operation| self.groups.values().map(|group| group.diff.pending(operation).len()).sum();
        let mut queues = [(0, Duration::ZERO); Class::COUNT];
        let waited = |arn| self.groups.get(arn).and_then(|group| group.waiting_since).unwrap_or(now.mono);
        let of_groups = self.accounts.values().flat_map(|account| {
            let writes = account.writes.iter().map(|(rank, arn)| (Class::from(rank), waited(arn)));
            let reads = account.reads.iter().map(|(rank, arn)| (Class::from(rank), waited(arn)));
            let polls = account.polls.iter().take_while(|(due, _)| *due <= now.mono).map(|(due, _)| (Class::Gate, due));
            writes.chain(reads).chain(polls)
        });
        let lookups = self.lookups.queues().flat_map(Queue::iter).map(|(rank, _)| (Class::from(rank), now.mono));
        for (class, since) in of_groups.chain(lookups) {
            let (depth, oldest) = &mut queues[class as usize];
            (*depth, *oldest) = (*depth + 1, (now.mono - since).max(*oldest));
        }
        queues[Class::Audit as usize].0 = self.audit.backlog();
        let lowest_rate =
            |lane| self.accounts.values().map(|it| it.quota.rate(lane, now.mono)).fold(f64::INFINITY, f64::min);
        let (described, tagged) = self.cache.sizes();
        let cached = |source, size| (source, size, self.warmer.finished_at(source).map(|at| now.mono - at));
        Report {
            leading: self.leadership.as_ref().is_some_and(|leadership| leadership.fence.is_open(now.mono)),
            mode: self.config.mode,
            ready: self.fitness() == Fitness::Warm,
            lbc: self.peer.lease,
            braked,
            out_of_sync: (ages.clone().count(), ages.max().unwrap_or_default()),
            pending_targets: Operation::iter().map(|operation| (operation, pending(operation))).collect(),
            bindings,
            queues,
            contested: self.groups.values().filter(|group| group.is_contested()).count(),
            gated_pods: self.bindings.values().map(|bound| bound.waiting.len()).sum(),
            rates: Lane::iter().map(|lane| (lane, lowest_rate(lane))).collect(),
            cache: [cached(Source::Describe, described), cached(Source::Tagging, tagged)],
            lagging: self.index.feeds.lagging().into_iter().collect(),
        }
    }

    /// What keeps this replica from being able to lead.
    pub fn blockers(&self) -> Vec<String> {
        let watches = self
            .index
            .feeds
            .lagging()
            .into_iter()
            .filter(|_| !self.index.feeds.is_warm())
            .map(|kind| format!("the {} watch", <&str>::from(kind)));
        watches.chain(self.stopping.then(|| "this process to exit".into())).collect()
    }

    pub(super) fn state(&self, key: &ObjectKey, bound: &Bound, now: Instant) -> BindingState {
        // A standby has not read the ledgers or the security groups, and that is no backlog.
        let busy = self.leadership.is_some()
            && (self.chores.rank(key).is_some()
                || bound.attempts.iter().any(|attempt| attempt.is_running())
                || bound.rules.as_ref().is_some_and(|rules| rules.await_an_answer()));
        let retrying = bound.attempts.iter().any(|attempt| attempt.backoff.waiting(now).is_some());
        let quiet = self
            .managed_group(key, bound)
            .is_some_and(|group| group.is_in_sync() && !group.wants_intent(now) && group.vigil.unchecked.is_none());
        if self.index.binding(key).is_some_and(|binding| binding.deleting) {
            BindingState::Deleting
        } else if let Some(problem) = self.problem(key, bound).filter(|_| !busy) {
            if problem.reason == Reason::LeftToLbc { BindingState::LeftToLbc } else { BindingState::Failed }
        } else if quiet && !busy && !retrying {
            BindingState::Synced
        } else {
            BindingState::Pending
        }
    }
}
