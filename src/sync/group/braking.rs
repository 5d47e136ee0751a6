//! Tells the brakes of a group's bindings what the group holds.

use std::{collections::BTreeMap, sync::Arc};

use super::Group;
use crate::{
    api::record::ConditionKind,
    model::{ObjectKey, Reason, Target, Targets},
    sync::{
        binding::{Bindings, SeenMembers},
        context::Context,
        worklist::Worklist,
    },
};

impl Group {
    pub(super) fn pass_members_to_brakes(&self, bindings: &mut Bindings, cx: &Context, work: &mut Worklist) {
        // What a record lists under an open intent may be out already, and must not be brought back.
        let (Some(_), Some(_), Some(members)) = (cx.brake(), self.members.trusted(), self.own_members()) else {
            return;
        };
        let members = &*members;
        let sharers_of = self.count_sharers_of_each_target(bindings);
        let leader_waits =
            self.ownership.owner().is_some_and(|owner| is_recorded_with(owner, ConditionKind::Waiting, cx));
        let is_spoken_for = |it: &Target| sharers_of.contains_key(it) || (leader_waits && self.stays.contains_key(it));
        let all_are_spoken_for = members.iter().all(is_spoken_for);
        let dead = self.roster.own().filter(|own| own.is_dead).map(|own| &own.target);
        let spoken_for: Arc<Targets> = Arc::new(sharers_of.keys().chain(dead).copied().collect());
        for key in self.ownership.managers() {
            let Some(seat) = bindings.get(key).map(|tracked| tracked.seat_in(&self.arn)) else { continue };
            if seat.is_second() {
                continue;
            }
            let is_its_alone = |target: &Target| members.contains(target) && sharers_of.get(target) == Some(&1);
            let has_no_member = all_are_spoken_for && !seat.desired().targets.iter().any(is_its_alone);
            let follows = !cx.role.is_active() && record_shows_all_that_is_kept(key, has_no_member, cx);
            bindings.members_trusted(key, SeenMembers { members, spoken_for: spoken_for.clone(), follows }, cx, work);
        }
    }

    /// How many bindings want each target. Empty unless there are several bindings.
    fn count_sharers_of_each_target(&self, bindings: &Bindings) -> BTreeMap<Target, usize> {
        let mut counts = BTreeMap::new();
        if self.ownership.managers().len() > 1 {
            for target in self.seats(bindings).flat_map(|seat| &seat.desired().targets) {
                *counts.entry(*target).or_default() += 1;
            }
        }
        counts
    }
}

/// Whether the binding's record shows all that the leader's brake keeps, be that nothing.
fn record_shows_all_that_is_kept(key: &ObjectKey, has_no_member: bool, cx: &Context) -> bool {
    let is_at_rest = is_recorded_with(key, ConditionKind::Waiting, cx)
        || cx.is_recorded_as(key, Reason::Synced)
        || cx.is_recorded_as(key, Reason::NoEligibleNodes);
    is_at_rest && (is_recorded_with(key, ConditionKind::Braked, cx) || has_no_member)
}

fn is_recorded_with(key: &ObjectKey, kind: ConditionKind, cx: &Context) -> bool {
    cx.index.record(key).is_some_and(|record| record.status.conditions.iter().any(|condition| condition.is(kind)))
}
