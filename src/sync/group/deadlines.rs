//! The deadlines of a group's members whose pods are stopping.

use std::collections::BTreeMap;

use super::{Group, provenance::service_of};
use crate::{
    cluster::View,
    model::{Instant, Safeguard, Target},
    plan::{self, Deadline, Own, Stay, TargetRules},
    schedule::{Deadlines, MARGIN, Removals},
    sync::{
        binding::{Bindings, Seat},
        context::Context,
    },
};

/// An unwanted member whose pod was deleted with a sleep.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stopping {
    pub deadline: Deadline,
    /// The pod still sleeps, and passes its probes.
    still_serves: bool,
}

impl Group {
    /// A deadline outlasts its pod, and never moves to a later time.
    pub(super) fn update_deadlines(&mut self, bindings: &Bindings, cx: &Context) {
        let mut stopping = BTreeMap::new();
        for own in self.unwanted_own_members().filter(|_| !Safeguard::Deadlines.is_removed()) {
            let found = find_stopping(own, self.seats(bindings), cx);
            let earlier = self.stopping.get(&own.target);
            let still_serves = found.is_some_and(|it| it.still_serves);
            if let Some(deadline) = found.iter().chain(earlier).map(|it| it.deadline).min() {
                stopping.insert(own.target, Stopping { deadline, still_serves });
            }
        }
        self.stopping = stopping;
    }

    pub fn due(&self, target: &Target) -> Option<Instant> {
        self.stopping.get(target).map(|it| it.deadline.due)
    }

    /// The members that could serve for a while yet and still be out in time. Beside LBC none does, as it removes them.
    pub(super) fn with_time_left(&self, cx: &Context) -> impl Iterator<Item = Target> {
        let has_time = |due: Instant| cx.now + MARGIN < due && self.term.kept_targets_given_up < Some(due);
        let may_stay =
            move |it: &Stopping| it.still_serves && has_time(it.deadline.due) && cx.policy.targets == TargetRules::Own;
        self.stopping.iter().filter(move |(_, it)| may_stay(it)).map(|(target, _)| *target)
    }

    pub(super) fn removals(&self) -> Removals {
        let leaving = self.stopping.iter().filter(|(target, _)| !self.stays.contains_key(target));
        Removals {
            waiting: Deadlines::of(leaving.map(|(_, it)| it.deadline.due)),
            kept: self.staying(Stay::Stopping).filter_map(|target| self.due(target)).min(),
        }
    }

    /// When a kept target must go, and when a removal turns late.
    pub(super) fn deadline_timers(&self) -> impl Iterator<Item = Instant> {
        let kept = self.staying(Stay::Stopping).filter_map(|target| self.due(target)?.checked_sub(MARGIN));
        kept.chain(self.stopping.values().map(|it| it.deadline.due))
    }
}

fn find_stopping<'a>(own: &Own, seats: impl Iterator<Item = Seat<'a>> + Clone, cx: &Context) -> Option<Stopping> {
    let mut sleepers = cx.index.sleepers_at(own.target.address()?);
    sleepers.find_map(|(key, pod)| {
        let is_the_seats = |seat: &Seat| {
            let service = service_of(*seat, cx).and_then(|service| cx.index.service(&service));
            seat.tracked.key.namespace == key.namespace
                && (service.is_some_and(|it| it.selects(&pod.labels)) || seat.desired().excludes(own.target.id))
        };
        let seat = seats.clone().find(is_the_seats).filter(|_| own.backer.uid().is_none_or(|uid| uid == pod.uid))?;
        let propagation = plan::propagation(cx.index.binding(&seat.tracked.key)?, seat.group(), &cx.config.drain);
        let deleted_at = cx.instant_of(pod.shutdown()?.began_at);
        let deadline = Deadline::new(deleted_at, pod.sleep_on(own.target.port)?, propagation);
        Some(Stopping { deadline, still_serves: pod.containers_ready })
    })
}
