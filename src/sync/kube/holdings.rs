//! What a binding's record should say of whose its group's targets are, and whether the stored one does.

use crate::{
    api::{
        holdings::{GroupHoldings, Holdings, SecondGroup},
        record::Record,
    },
    model::{Access, HealthCount, Operation, Target},
    sync::{
        group::{BindingInGroup, Group},
        rules::RuleRequests,
    },
};

/// A longer list is cut, since an object's annotations may not exceed 256 KiB.
const LONGEST_LIST: usize = 1000;

/// `listed` are the members that `status.targets` will have.
pub fn of(
    subject: BindingInGroup,
    rules: &RuleRequests,
    listed: &[Target],
    health: Option<HealthCount>,
) -> Option<Box<Holdings>> {
    let assignment = &subject.tracked.assignment;
    let second_group = assignment.second_group.as_ref().map(|second| {
        let (backend, role) = (second.backend.clone(), role_of(&second.access));
        let there = GroupHoldings { backend, role, ..in_group(subject, subject.second_group, &[]) };
        Box::new(SecondGroup { target_group: second.group.clone(), there })
    });
    let (backend, role) = (assignment.backend.clone(), role_of(&assignment.access));
    let here = GroupHoldings { backend, role, ..in_group(subject, subject.group, listed) };
    let rewinds = subject.cx.rewinds.unwrap_or_default();
    let expected_at = subject.managed_group().and_then(|group| group.backlog).map(|backlog| backlog.ends_at);
    let holdings = Holdings { here, second_group, has_rules: rules.has_rules(subject), rewinds, health, expected_at };
    (holdings != Holdings::default()).then(|| Box::new(holdings))
}

fn role_of(access: &Access) -> Option<Box<str>> {
    access.as_ref().map(|role| role.arn.clone())
}

fn in_group(subject: BindingInGroup, group: Option<&Group>, listed: &[Target]) -> GroupHoldings {
    let Some(group) = group.filter(|group| group.ownership.owner() == Some(subject.key)) else {
        return GroupHoldings::default();
    };
    let mut holdings = GroupHoldings::default();
    for own in group.roster.own() {
        let is_unlisted = if group.is_shared {
            own.lacks_a_ledger
        } else {
            own.may_be_registered && listed.binary_search(&own.target).is_err()
        };
        if is_unlisted {
            holdings.unconfirmed.insert(own.target);
        }
        if own.is_dead && own.may_be_registered && holdings.dead.len() < LONGEST_LIST {
            holdings.dead.insert(own.target);
        }
        if group.stays.contains_key(&own.target) && holdings.kept.len() < LONGEST_LIST {
            holdings.kept.insert(own.target, own.backer.uid());
        }
    }
    if !group.is_shared && group.wants_intent(subject.cx.now) {
        holdings.unconfirmed.extend(group.diff.pending(Operation::Register).keys().take(LONGEST_LIST));
    }
    holdings.foreign.extend(group.roster.foreign().keys().take(LONGEST_LIST));
    holdings
}

/// While a group is being written to, only what the next leader could not do without is worth a write.
pub fn are_outdated(stored: &Record, wanted: &Record, subject: BindingInGroup) -> bool {
    let stage = |record: &Record| record.second_group().map(|it| it.target_group.clone());
    let is_outdated_in = |group: &Group| {
        let (Some((_, old)), Some((_, new))) = (stored.holdings_in(&group.arn), wanted.holdings_in(&group.arn)) else {
            return false;
        };
        if !group.wants_intent(subject.cx.now) {
            return !old.has_the_same_owners(new);
        }
        // A write to a second group waits for this term to have written the record, as for an intent.
        let is_second = !wanted.is_about(&group.arn);
        (is_second && !group.diff.is_empty() && stored.status.writer != wanted.status.writer)
            || new.unconfirmed.iter().any(|target| !stored.vouches_for(&group.arn, target))
            || new.kept.keys().any(|target| !old.kept.contains_key(target))
    };
    stage(stored) != stage(wanted) || subject.group.into_iter().chain(subject.second_group).any(is_outdated_in)
}
