//! Tells users what a binding waits for, and the way out. A condition, an Event and `explain` show this.

use super::group::{BindingInGroup, Group};
use crate::{
    api::record::ConditionKind,
    model::{Problem, Reason, Safeguard, Target},
    plan::Stay,
};

/// Targets are named up to so many characters, which leaves a message room for its advice.
const LONGEST_LIST: usize = 500;

/// Why a binding that is new to this cluster writes nothing.
pub fn first_contact(subject: BindingInGroup) -> Option<Problem> {
    let group = subject.written_groups().find(|group| group.is_first_contact)?;
    let message = format!(
        "nothing is written, because the group has working targets and none is this binding's: {}. \
         Check the group and serviceRef. To replace those targets, set the annotation tgsync.dev/adopt: \"true\". \
         To serve beside them, set multiClusterTargetGroup: true",
        list(group.roster.foreign().keys())
    );
    Some(Problem::new(Reason::ForeignTargets, message))
}

pub fn foreign_targets(subject: BindingInGroup) -> Option<Problem> {
    let group = subject.owned_group().filter(|group| !group.is_first_contact)?;
    group.staying(Stay::Foreign).next()?;
    let message = format!(
        "targets that this binding did not register stay while they work: {}. \
         Deregister them, or set the annotation tgsync.dev/adopt: \"true\" to have them replaced",
        list(group.staying(Stay::Foreign))
    );
    Some(Problem::new(Reason::ForeignTargets, message))
}

/// Why the binding will not be in sync within moments, though nothing has failed.
pub fn delay(subject: BindingInGroup) -> Option<Problem> {
    if Safeguard::ReportedDelays.is_removed() {
        return None;
    }
    let of_a_change = subject.why_delayed_in(subject.managed_group()?);
    let why = of_a_change.or_else(|| Some(for_replacements(subject)?.message.into()))?;
    Some(Problem::new(Reason::Syncing, why))
}

pub fn for_replacements(subject: BindingInGroup) -> Option<Problem> {
    moving(subject).or_else(|| last_working_targets(subject, subject.managed_group()?))
}

fn moving(subject: BindingInGroup) -> Option<Problem> {
    let (old, new) = (subject.group?, subject.second_group?);
    if !subject.tracked.awaits_a_move() {
        return None;
    }
    let message = format!(
        "the old group {} keeps its targets until the new group {} has a healthy one. \
         Attach the new group to a load balancer and check its health check. Deleting the old group also ends the wait",
        old.arn, new.arn
    );
    Some(Problem::new(Reason::Moving, message))
}

fn last_working_targets(subject: BindingInGroup, group: &Group) -> Option<Problem> {
    // A wait is reported once a read has shown it to be one. A new leader goes by the record until then.
    let mut conditions = subject.cx.own_record(subject.key).into_iter().flat_map(|record| &record.status.conditions);
    let is_recorded = conditions.any(|it| it.is(ConditionKind::Waiting) && it.has_reason(Reason::LastWorkingTargets));
    let is_known = group.staying(Stay::LastWorking).next().is_some() || (is_recorded && group.awaits_replacements());
    if !is_known {
        return None;
    }
    let kept = group.stays.iter().filter(|(_, stay)| matches!(stay, Stay::LastWorking | Stay::Unread));
    let message = format!(
        "the last working targets stay until a wanted one is healthy: {}. \
         Check the new targets against the group's health check, or stop what is behind the old ones",
        list(kept.map(|(target, _)| target))
    );
    Some(Problem::new(Reason::LastWorkingTargets, message))
}

fn list<'a>(mut targets: impl Iterator<Item = &'a Target>) -> String {
    let mut text = targets.next().map(ToString::to_string).unwrap_or_default();
    while let Some(target) = targets.next() {
        if text.len() > LONGEST_LIST {
            return format!("{text} and {} more", targets.count() + 1);
        }
        text = format!("{text}, {target}");
    }
    text
}
