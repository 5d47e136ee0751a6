//! A binding's move to another group. The new one is filled first, while the old one stays in sync.

use std::{sync::Arc, time::Duration};

use super::{
    Bindings,
    assignment::{Assignment, Resolver},
};
use crate::{
    model::{Access, GroupInfo, ObjectKey, Problem, Reason},
    plan,
    sync::worklist::Worklist,
};

/// How often a move that cannot be made yet is looked at again.
const MOVE_RETRY: Duration = Duration::from_secs(5);

/// The group that a binding is moving to. It becomes the claimed group once the old one is empty.
#[derive(Clone, Debug)]
pub struct Destination {
    pub group: Arc<GroupInfo>,
    pub access: Access,
    pub task: DestinationTask,
    /// It serves, or the old group does not. From then on the old group is emptied.
    pub has_taken_over: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DestinationTask {
    Fill,
    /// The binding is invalid for now, so only dead targets go.
    Freeze,
    /// The move is called off, or the binding deleted.
    Empty,
    /// The same, and its targets are to stay.
    LeaveBehind,
}

impl Destination {
    pub fn is_given_up(&self) -> bool {
        matches!(self.task, DestinationTask::Empty | DestinationTask::LeaveBehind)
    }

    pub(super) fn frozen(self) -> Self {
        Self { task: DestinationTask::Freeze, ..self }
    }
}

impl Resolver<'_> {
    /// The destination that the binding has had so far.
    pub(super) fn current_destination(&self) -> Option<Destination> {
        let remembered = &self.tracked.assignment;
        let destination = match self.newer_record() {
            Some(record) => record.destination().map(|recorded| Destination {
                group: recorded.target_group.clone(),
                access: remembered.access_to(&recorded.target_group.arn).cloned().flatten(),
                task: DestinationTask::Fill,
                has_taken_over: recorded.has_taken_over,
            }),
            None => remembered.destination.clone(),
        };
        destination.filter(|destination| self.still_holds(&destination.group.arn))
    }

    /// Takes `group` as the destination, unless something keeps the binding out of it.
    pub(super) fn begin_move(&self, stay: Assignment, group: Arc<GroupInfo>) -> Assignment {
        let mut there = self.admission_to(&group);
        there.frozen = there.frozen.or_else(|| self.occupied(&group));
        if there.frozen.is_some() || there.undecided {
            return self.awaiting_admission(stay, there);
        }
        let access = self.binding.access.clone();
        let destination = Destination { group, access, task: DestinationTask::Fill, has_taken_over: false };
        Assignment { destination: Some(destination), ..stay }
    }

    pub(super) fn continue_move(&self, claim: Arc<GroupInfo>, destination: &Destination) -> Assignment {
        let Destination { group, has_taken_over, .. } = destination;
        // The user has gone back, so the group that was being emptied is the destination now.
        if *has_taken_over && self.names(&claim.arn) && !self.binding.deleting {
            let back = Destination { group: claim, has_taken_over: false, ..destination.clone() };
            return self.continue_move(group.clone(), &back);
        }
        let moving = |task| Assignment {
            claim: Some(claim.clone()),
            leaving: *has_taken_over,
            destination: Some(Destination { task, access: self.access_to(&group.arn), ..destination.clone() }),
            ..Assignment::default()
        };
        let names_another = self.binding.spec.is_ok() && !self.names(&group.arn);
        if self.binding.deleting || (names_another && !has_taken_over) {
            return moving(if self.keeps_targets() { DestinationTask::LeaveBehind } else { DestinationTask::Empty });
        }
        let there = self.admission_to(group);
        if there.frozen.is_some() || there.undecided {
            return self.awaiting_admission(moving(DestinationTask::Freeze), there);
        }
        moving(DestinationTask::Fill)
    }

    /// What the binding's assignment would be if it had `group`, as far as that could keep it out.
    fn admission_to(&self, group: &GroupInfo) -> Assignment {
        let mut there = Assignment::default();
        self.apply_tenancy(group, &mut there);
        there.frozen = plan::check_group(self.binding, group).err().or(there.frozen);
        there
    }

    fn awaiting_admission(&self, here: Assignment, there: Assignment) -> Assignment {
        let recheck_at = Some(self.cx.now + MOVE_RETRY);
        Assignment { unresolved: there.frozen, awaiting: there.awaiting, recheck_at, ..here }
    }

    /// Whether a move into `group` would be at odds with a binding that is not moving out itself.
    fn occupied(&self, group: &GroupInfo) -> Option<Problem> {
        let key = (self.occupant_of)(&group.arn).filter(|key| *key != self.tracked.key)?;
        let occupant = self.cx.index.binding(&key)?;
        if (occupant.shared && self.binding.shared) || !occupant.group.as_ref()?.matches(&group.arn) {
            return None;
        }
        Some(group_in_use(&key))
    }
}

pub fn group_in_use(by: &ObjectKey) -> Problem {
    let message =
        format!("the binding {by} manages the newly named group, so the old one is kept: delete one of the two");
    Problem::new(Reason::TargetGroupInUse, message)
}

impl Bindings {
    /// The binding can now empty its old group.
    pub fn destination_took_over(&mut self, key: &ObjectKey, work: &mut Worklist) {
        if let Some(destination) = self.all.get_mut(key).and_then(|tracked| tracked.assignment.destination.as_mut()) {
            destination.has_taken_over = true;
            work.replan(key);
        }
    }
}
