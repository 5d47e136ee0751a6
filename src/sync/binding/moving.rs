//! A binding's move to another group, in which it holds a second group beside the one that it claims.
//!
//! | Stage | Claimed group | Second group | Ends when |
//! |---|---|---|---|
//! | Filling | The old one, still in sync | The new one | A target is healthy there, or the old has none to lose |
//! | Emptying | The new one | The old one | Our targets are out of it |
//!
//! The spec tells the stages apart, as it names the new group. So a move that is called off is in its last stage.

use std::{sync::Arc, time::Duration};

use super::{
    Bindings,
    assignment::{Assignment, Resolver},
};
use crate::{
    api::holdings::BackendName,
    model::{Access, GroupInfo, ObjectKey, Problem, Reason},
    plan,
    sync::worklist::Worklist,
};

/// How often a move that cannot be made yet is looked at again.
const MOVE_RETRY: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct SecondGroup {
    pub group: Arc<GroupInfo>,
    pub access: Access,
    pub backend: Option<BackendName>,
    pub task: SecondGroupTask,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SecondGroupTask {
    Fill,
    /// The binding is invalid for now, so only dead targets go.
    Freeze,
    /// It is only remembered, for when LBC has gone.
    Wait,
    /// The spec does not name it, or the binding is deleted.
    Empty,
    /// The same, and its targets are to stay.
    LeaveBehind,
}

impl SecondGroup {
    pub fn is_given_up(&self) -> bool {
        matches!(self.task, SecondGroupTask::Empty | SecondGroupTask::LeaveBehind)
    }
}

impl Resolver<'_> {
    /// The second group that the binding has had so far.
    pub(super) fn current_second_group(&self) -> Option<Arc<GroupInfo>> {
        let group = match self.newer_record() {
            Some(record) => &record.second_group()?.target_group,
            None => &self.tracked.assignment.second_group.as_ref()?.group,
        };
        self.still_holds(&group.arn).then(|| group.clone())
    }

    pub(super) fn as_second_group(&self, group: Arc<GroupInfo>, task: SecondGroupTask) -> SecondGroup {
        SecondGroup { access: self.access_to(&group.arn), backend: self.backend_of(&group.arn), group, task }
    }

    /// Takes `group` as the second one, unless something keeps the binding out of it.
    pub(super) fn begin_move(&self, stay: Assignment, group: Arc<GroupInfo>) -> Assignment {
        let mut there = self.admission_to(&group);
        there.frozen = there.frozen.or_else(|| self.occupied(&group));
        if there.frozen.is_some() || there.undecided {
            return self.awaiting_admission(stay, there);
        }
        Assignment { second_group: Some(self.as_second_group(group, SecondGroupTask::Fill)), ..stay }
    }

    pub(super) fn continue_move(&self, claim: Arc<GroupInfo>, second: Arc<GroupInfo>) -> Assignment {
        let takes_over = self.tracked.term.takes_over.as_ref() == Some(&second.arn) && self.names(&second.arn);
        let (claim, second) = if takes_over { (second, claim) } else { (claim, second) };
        let moving = |task| Assignment {
            claim: Some(claim.clone()),
            second_group: Some(self.as_second_group(second.clone(), task)),
            ..Assignment::default()
        };
        // Groups of two accounts can have one name.
        let is_named = self.names(&second.arn) && !self.names(&claim.arn);
        let is_unwanted = self.binding.deleting || (self.binding.spec.is_ok() && !is_named);
        let there = if is_unwanted { self.tenancy_in(&second) } else { self.admission_to(&second) };
        if is_unwanted && (self.keeps_targets() || there.is_forbidden()) {
            return moving(SecondGroupTask::LeaveBehind);
        }
        if there.frozen.is_some() || there.undecided {
            return self.awaiting_admission(moving(SecondGroupTask::Freeze), there);
        }
        moving(if is_unwanted { SecondGroupTask::Empty } else { SecondGroupTask::Fill })
    }

    fn tenancy_in(&self, group: &GroupInfo) -> Assignment {
        let mut there = Assignment::default();
        self.apply_tenancy(group, &mut there);
        there
    }

    /// What the binding's assignment would be if it had `group`, as far as that could keep it out.
    fn admission_to(&self, group: &GroupInfo) -> Assignment {
        let mut there = self.tenancy_in(group);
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
        if (occupant.shared && self.binding.shared) || !occupant.names(&group.arn) {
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
    /// The new group becomes the claimed one, and the old one is emptied.
    pub fn new_group_took_over(&mut self, key: &ObjectKey, work: &mut Worklist) {
        if let Some(tracked) = self.all.get_mut(key) {
            tracked.term.takes_over = tracked.second_arn().cloned();
            work.replan(key);
        }
    }
}
