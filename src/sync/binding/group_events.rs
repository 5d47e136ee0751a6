//! What a group tells its bindings, and takes from them.

use std::collections::BTreeMap;

use super::{Bindings, SeenMembers};
use crate::{
    cluster::requests::{Notice, NoticeReason},
    model::{Arn, Instant, ObjectKey, Serving, TargetType},
    plan::{Diff, Roster},
    sync::{context::Context, worklist::Worklist},
};

/// What has happened to a binding since its group last asked.
#[derive(Debug, Default)]
pub struct Changes {
    /// When its targets changed.
    pub since: Option<Instant>,
    /// Any input of the skip rule has changed.
    pub verdict_unreported: bool,
    /// It has begun to leave, so the group must be read before it is emptied.
    pub began_cleanup: bool,
}

impl Bindings {
    /// The date of a change is kept until `members_are_known`, since only then can a diff take it in.
    pub fn take_changes(&mut self, key: &ObjectKey, arn: &Arn, members_are_known: bool) -> Changes {
        let Some(tracked) = self.all.get_mut(key) else { return Changes::default() };
        let seat = tracked.seat_in(arn);
        let (is_leaving, is_second) = (seat.is_leaving(), seat.is_second());
        let had_begun = std::mem::replace(&mut tracked.seat_state_mut(arn).cleanup_began, is_leaving);
        let mut changes = Changes { began_cleanup: is_leaving && !had_begun, ..Changes::default() };
        if !is_second {
            changes.verdict_unreported = std::mem::take(&mut tracked.verdict_unreported);
            changes.since = if members_are_known { tracked.changed_at.take() } else { tracked.changed_at };
        }
        changes
    }

    /// Its ledger may have changed while it had no say.
    pub fn began_sharing(&mut self, key: &ObjectKey) {
        if let Some(tracked) = self.all.get_mut(key) {
            tracked.term.ledger = None;
        }
    }

    /// The group has gone back to what a record says, so a cleanup has to start again with a read.
    pub fn members_taken_from_record(&mut self, key: &ObjectKey, arn: &Arn) {
        if let Some(tracked) = self.all.get_mut(key) {
            tracked.seat_state_mut(arn).cleanup_began = false;
        }
    }

    pub fn members_trusted(&mut self, key: &ObjectKey, seen: SeenMembers, cx: &Context, work: &mut Worklist) {
        if let Some(tracked) = self.all.get_mut(key)
            && tracked.pass_members_to_brake(seen, cx)
        {
            work.replan(key);
        }
    }

    /// The group has taken in the binding's plan and its record, and this is the result.
    pub fn group_refreshed(&mut self, key: &ObjectKey, arn: &Arn, diff: &Diff, roster: &Roster) {
        let Some(tracked) = self.all.get_mut(key) else { return };
        tracked.seat_state_mut(arn).record_changed_elsewhere = false;
        if tracked.arn() == Some(arn) {
            tracked.term.snapshot.keep_pending(diff);
            tracked.former_pods.retain(|target, _| roster.get(target).is_some());
            if tracked.former_pods.is_empty() {
                // An emptied map keeps its last node.
                tracked.former_pods = BTreeMap::new();
            }
        }
    }

    pub fn health_read(&mut self, key: &ObjectKey, reading: Serving) {
        if let Some(tracked) = self.all.get_mut(key) {
            tracked.term.reading = Some(Box::new(reading));
        }
    }

    /// It has no target left, so the health of the last ones says nothing of the next.
    pub fn targets_gone(&mut self, key: &ObjectKey) {
        if let Some(tracked) = self.all.get_mut(key) {
            tracked.term.reading = None;
        }
    }

    pub fn group_emptied(&mut self, key: &ObjectKey, arn: &Arn, why: &str) {
        if let Some(tracked) = self.all.get_mut(key) {
            let message = format!("Removed this cluster's last target from {arn} ({why})").into();
            tracked.publish(Notice { reason: NoticeReason::GroupEmptied, message });
        }
    }

    /// `is_news` if the members were not as believed.
    pub fn group_read(&mut self, key: &ObjectKey, is_news: bool, cx: &Context) {
        let Some(tracked) = self.all.get_mut(key) else { return };
        // A snapshot covers the pods of the members that were known when it was taken.
        // And what a read shows may be the work of an LBC whose watches are ahead of ours.
        if is_news || (cx.policy.assists() && tracked.term.snapshot.overruling().is_none()) {
            tracked.term.snapshot.outdated();
        }
        if is_news && cx.policy.assists() && tracked.target_type() == Some(TargetType::Instance) {
            self.term.nodes_vouched = None;
        }
    }

    /// The binding has emptied the group in the course of a move, or the group no longer exists.
    pub fn group_dropped(&mut self, key: &ObjectKey, arn: &Arn, work: &mut Worklist) {
        if let Some(tracked) = self.all.get_mut(key) {
            tracked.term.dropped = Some(arn.clone());
            work.replan(key);
        }
    }
}
