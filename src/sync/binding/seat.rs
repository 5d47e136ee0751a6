//! A binding as one of its groups sees it. It has a second seat only during a move.

use std::sync::LazyLock;

use super::{
    TrackedBinding,
    gated::GatedPod,
    moving::{SecondGroup, SecondGroupTask},
};
use crate::{
    model::{Access, Arn, GroupInfo, Name, Reason, Target},
    plan::{Backend, Desired},
};

#[derive(Clone, Copy)]
pub struct Seat<'a> {
    pub tracked: &'a TrackedBinding,
    /// `None` for its seat in the group that it claims.
    second_group: Option<&'a SecondGroup>,
}

/// How far a binding decides about a group's targets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Say {
    Full,
    /// What it wants is not known, or not allowed. But its dead targets must still go.
    DeadTargetsOnly,
    None,
}

/// What a group has taken in of a binding.
#[derive(Debug, Default)]
pub struct SeatState {
    /// It is leaving, and the read that a cleanup starts with has been asked for.
    pub cleanup_began: bool,
    /// Someone else has written or deleted the record, and the group has not taken that in yet.
    pub record_changed_elsewhere: bool,
}

impl TrackedBinding {
    /// The groups in which it has a seat.
    pub fn arns(&self) -> impl Iterator<Item = &Arn> {
        self.arn().into_iter().chain(self.second_arn())
    }

    pub fn second_arn(&self) -> Option<&Arn> {
        self.assignment.second_group.as_ref().map(|second_group| &second_group.group.arn)
    }

    /// Whether it is filling a new group, so that the health of its targets decides what comes next.
    pub fn awaits_a_move(&self) -> bool {
        self.assignment.second_group.as_ref().is_some_and(|it| it.task == SecondGroupTask::Fill)
    }

    pub fn seat_in(&self, arn: &Arn) -> Seat<'_> {
        Seat { tracked: self, second_group: self.assignment.second_group.as_ref().filter(|it| it.group.arn == *arn) }
    }

    pub(super) fn seat_state_mut(&mut self, arn: &Arn) -> &mut SeatState {
        if self.second_arn() == Some(arn) { &mut self.in_second_group } else { &mut self.in_claim }
    }
}

impl<'a> Seat<'a> {
    pub fn is_second(&self) -> bool {
        self.second_group.is_some()
    }

    pub fn state(&self) -> &'a SeatState {
        if self.is_second() { &self.tracked.in_second_group } else { &self.tracked.in_claim }
    }

    pub fn group(&self) -> Option<&'a GroupInfo> {
        self.second_group.map(|second_group| &*second_group.group).or(self.tracked.assignment.claim.as_deref())
    }

    pub fn access(&self) -> &'a Access {
        self.second_group.map_or(&self.tracked.assignment.access, |second_group| &second_group.access)
    }

    /// Whether its targets are to come out of the group.
    pub fn is_leaving(&self) -> bool {
        self.second_group.map_or(self.tracked.assignment.leaving, SecondGroup::is_given_up)
    }

    /// Whether it is moving out as `heir` moves in. It then hands the group over early, so that two can swap groups.
    pub fn makes_way_for(&self, heir: Seat) -> bool {
        let is_moving_out = !self.is_second() && self.tracked.awaits_a_move();
        is_moving_out && heir.tracked.assignment.second_group.is_some()
    }

    pub fn say(&self) -> Say {
        match self.second_group.map(|second_group| second_group.task) {
            Some(SecondGroupTask::Fill) if self.planned().backend == Backend::NoNodePort => Say::DeadTargetsOnly,
            Some(SecondGroupTask::Fill | SecondGroupTask::Empty) => Say::Full,
            Some(SecondGroupTask::Freeze) => Say::DeadTargetsOnly,
            Some(SecondGroupTask::LeaveBehind | SecondGroupTask::Wait) => Say::None,
            None => self.say_in_claim(),
        }
    }

    fn say_in_claim(&self) -> Say {
        let assignment = &self.tracked.assignment;
        if assignment.undecided || assignment.leaves_targets_behind {
            return Say::None;
        }
        let lacks_a_backend =
            self.planned().backend == Backend::NoNodePort || (assignment.has_lost_its_backend && !assignment.leaving);
        if assignment.frozen.is_none() && !lacks_a_backend {
            return Say::Full;
        }
        let is_its_own_fault = assignment.frozen.as_ref().is_none_or(|problem| {
            matches!(problem.reason, Reason::InvalidSpec | Reason::TargetGroupMismatch | Reason::Forbidden)
        });
        if is_its_own_fault && assignment.has_held_claim && !assignment.leaving {
            Say::DeadTargetsOnly
        } else {
            Say::None
        }
    }

    /// The targets that it wants in the group.
    pub fn desired(&self) -> &'a Desired {
        if self.say() == Say::Full { self.planned() } else { &NOTHING }
    }

    /// The pod that is behind a target of the binding, or was last.
    pub fn pod_behind(&self, target: &Target) -> Option<&'a Name> {
        let Desired { pods, excluded, .. } = self.tracked.desired();
        let wanted = [pods, &self.planned().pods]
            .into_iter()
            .find_map(|pods| pods.binary_search_by_key(target, |(it, ..)| *it).ok().map(|at| &pods[at].1));
        let listed = || excluded[excluded.binary_search_by_key(target, |(it, _)| *it).ok()?].1.as_ref();
        wanted.or_else(|| self.tracked.former_pods.get(target)).or_else(listed)
    }

    /// Only the claimed group opens gates.
    pub fn gated_pods(&self) -> &'a [GatedPod] {
        if self.is_second() { &[] } else { &self.tracked.gated_pods }
    }

    /// What it would want if it had a full say.
    pub fn planned(&self) -> &'a Desired {
        let desired = self.tracked.desired();
        if self.is_second() { desired.in_second_group.as_deref().unwrap_or(&NOTHING) } else { desired }
    }
}

static NOTHING: LazyLock<Desired> = LazyLock::new(Desired::default);
