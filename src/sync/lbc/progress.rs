//! What is known of LBC's work on one group.

use super::Lbc;
use crate::model::{Instant, Problem, Targets};

#[derive(Debug, Default)]
pub struct LbcProgress {
    /// The latest change that no read has followed. LBC may have acted on it though the diff is empty.
    unchecked: Option<Instant>,
    /// When the last read that was answered left.
    checked_at: Option<Instant>,
    /// When tgsync last registered a target.
    helped_at: Option<Instant>,
    no_live_target: bool,
    has_a_deadline: bool,
    /// In a shared group, the targets that are this cluster's by now. The ledger was read only once.
    ours: Option<Targets>,
    left_to_lbc: Option<Box<Problem>>,
}

impl LbcProgress {
    pub fn unchecked_change(&self) -> Option<Instant> {
        self.unchecked
    }

    pub fn was_read_since(&self, time: Instant) -> bool {
        self.checked_at >= Some(time)
    }

    pub fn was_helped_since(&self, time: Instant) -> bool {
        self.helped_at >= Some(time)
    }

    pub fn has_no_live_target(&self) -> bool {
        self.no_live_target
    }

    /// Its change does not wait for LBC's backlog.
    pub fn is_urgent(&self) -> bool {
        self.no_live_target || self.has_a_deadline
    }

    pub fn our_shared_targets(&self) -> Option<&Targets> {
        self.ours.as_ref()
    }

    /// Why the pending change is left to LBC, if it is.
    pub fn left_to_lbc(&self) -> Option<&Problem> {
        self.left_to_lbc.as_deref()
    }

    pub fn targets_changed(&mut self, at: Instant) {
        self.unchecked = self.unchecked.max(Some(at));
    }

    pub fn read_answered(&mut self, sent: Instant) {
        self.checked_at = Some(sent);
    }

    pub fn registered(&mut self, now: Instant) {
        self.helped_at = Some(now);
    }

    pub fn diff_updated(
        &mut self,
        desired: &Targets,
        members: Option<&Targets>,
        left_to_lbc: Option<Problem>,
        lbc: &Lbc,
    ) {
        self.no_live_target = !desired.is_empty() && members.is_some_and(|members| members.is_disjoint(desired));
        self.left_to_lbc = left_to_lbc.map(Box::new);
        if self.unchecked.is_some_and(|change| self.was_read_since(lbc.grace_ends(change))) {
            self.unchecked = None;
        }
    }

    pub fn deadlines_updated(&mut self, has_a_deadline: bool) {
        self.has_a_deadline = has_a_deadline;
    }

    /// Follows a shared group whose `members` are known. A target stays ours until a read has checked its removal.
    pub fn shared_targets_updated(&mut self, desired: &Targets, members: Option<&Targets>) {
        let earlier = self.ours.take();
        let Some(members) = members else { return };
        let mut ours: Targets = members.union(desired).copied().collect();
        if self.unchecked.is_some() {
            ours.extend(earlier.unwrap_or_default());
        }
        self.ours = Some(ours);
    }
}
