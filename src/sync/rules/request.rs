//! What a binding asks of the security-group task: to make its rules, to keep them, or to give them up.

use super::access::required_access;
use crate::{
    aws::Topic,
    model::{Name, Operation, Reason},
    security_groups::{EarlierRules, LeftBehind, RuleRequest, TargetGroup},
    sync::{
        binding::{Seat, SecondGroupTask},
        group::BindingInGroup,
    },
};

/// What to ask for now. `None` for a binding that has never had rules.
pub fn request(subject: BindingInGroup, earlier: Option<&RuleRequest>) -> Option<RuleRequest> {
    let request = unless_paused(subject, earlier)?;
    let has_no_rules = request == RuleRequest::Withdrawn && earlier == Some(&request);
    Some(if subject.binding.is_paused && !has_no_rules { RuleRequest::Paused } else { request })
}

fn unless_paused(subject: BindingInGroup, earlier: Option<&RuleRequest>) -> Option<RuleRequest> {
    let spec = subject.binding.spec.as_ref().ok();
    let ingress = spec.and_then(|spec| spec.ingress.as_ref());
    let is_without_networking = spec.is_some() && ingress.is_none();
    let has_had_rules = earlier.is_some_and(|it| !matches!(it, RuleRequest::Keep(left) if !left.has_had_rules))
        || is_recorded_with_rules(subject);
    let groups = groups_left_with_targets(subject);
    if !groups.is_empty() && (has_had_rules || !is_without_networking) {
        let vpc = subject.tracked.assignment.claim.as_ref().and_then(|group| group.vpc_id.as_deref()).map(Name::from);
        return Some(RuleRequest::Keep(LeftBehind { groups, vpc, has_had_rules }));
    }
    let may_have_rules = ingress.is_some() || has_had_rules;
    if earlier.is_none() && (!may_have_rules || may_be_a_copy(subject)) {
        return None;
    }
    // Its rules stay for as long as its targets do.
    if subject.binding.deleting && subject.has_cleaned_up() {
        return Some(RuleRequest::Withdrawn);
    }
    if is_without_networking {
        return Some(if may_have_earlier_targets(subject) { RuleRequest::Earlier } else { RuleRequest::Withdrawn });
    }
    if subject.binding.deleting {
        return Some(RuleRequest::Unknown);
    }
    let group = subject.managed_group().or(subject.filled_group());
    let (Some(ingress), Some(group)) = (ingress, group) else { return Some(RuleRequest::Unknown) };
    if group.is_first_contact {
        return Some(RuleRequest::Unknown);
    }
    // Rules made before the tenancy policy has seen the group's tags might have to be made again.
    if awaits_tags(subject) && !matches!(earlier, Some(RuleRequest::Rules(_))) {
        return Some(RuleRequest::Unknown);
    }
    let target_group = target_group(subject.tracked.seat_in(&group.arn))?;
    let mut access = required_access(subject, ingress.clone(), target_group, earlier_rules(subject));
    // A target keeps its rules until it is out of the group, which may yet be called off.
    if group.members.known().is_none() || !group.diff.pending(Operation::Deregister).is_empty() {
        let Some(RuleRequest::Rules(earlier)) = earlier else { return Some(RuleRequest::Unknown) };
        access.hosts.extend(earlier.hosts.iter().cloned());
        if let Some(allowed) = &mut access.allowed_ports {
            allowed.extend(earlier.allowed_ports.iter().flatten());
        }
        if let Some(named_ports) = &mut access.named_ports {
            for (name, ports) in earlier.named_ports.iter().flatten() {
                named_ports.entry(name.clone()).or_default().extend(ports);
            }
        }
    }
    Some(RuleRequest::Rules(access))
}

/// Whether the binding's spec or its record shows that its targets rest on rules.
pub fn shows_rules(subject: BindingInGroup) -> bool {
    match &subject.binding.spec {
        Ok(spec) => spec.ingress.is_some() || (is_recorded_with_rules(subject) && may_have_earlier_targets(subject)),
        Err(_) => is_recorded_with_rules(subject),
    }
}

fn is_recorded_with_rules(subject: BindingInGroup) -> bool {
    subject.cx.own_record(subject.key).is_some_and(|record| record.holdings().has_rules)
}

fn may_have_earlier_targets(subject: BindingInGroup) -> bool {
    let is_unread = subject.managed_group().is_some_and(|group| group.members.known().is_none());
    subject.binding.deleting || is_unread || earlier_rules(subject) == EarlierRules::Stay
}

/// Such a binding's generation must not count as observed: that is how the next leader tells an unfinished edit.
pub fn is_provisional(subject: BindingInGroup, request: &RuleRequest) -> bool {
    match request {
        RuleRequest::Rules(access) => access.earlier_rules == EarlierRules::Stay,
        RuleRequest::Unknown => earlier_rules(subject) == EarlierRules::Stay || awaits_tags(subject),
        RuleRequest::Paused => subject.binding.observed_generation != Some(subject.binding.generation),
        RuleRequest::Earlier => true,
        RuleRequest::Withdrawn | RuleRequest::Keep(_) => false,
    }
}

/// A target that is on its way out may need what the spec no longer asks for.
fn earlier_rules(subject: BindingInGroup) -> EarlierRules {
    let has_leavers = subject.managed_group().is_some_and(|group| group.unwanted_own_members().next().is_some());
    if is_moving(subject) || has_leavers { EarlierRules::Stay } else { EarlierRules::Go }
}

/// Whether it may have been restored from another cluster's backup, so that rules like its own are that cluster's.
fn may_be_a_copy(subject: BindingInGroup) -> bool {
    let meets_strangers = subject.group.is_none_or(|group| {
        let leaves_strangers = subject.binding.deleting && !group.roster.foreign().is_empty();
        group.members.known().is_none() || group.is_first_contact || leaves_strangers
    });
    meets_strangers && !subject.binding.has_been_served()
}

/// The groups in which the binding is leaving its targets behind. One that had no say there leaves none.
fn groups_left_with_targets(subject: BindingInGroup) -> Vec<TargetGroup> {
    let assignment = &subject.tracked.assignment;
    let had_no_say = assignment.frozen.as_ref().is_some_and(|problem| problem.reason == Reason::Conflict);
    let claimed = assignment.claim.as_ref().filter(|_| assignment.leaves_targets_behind && !had_no_say);
    let second = assignment.second_group.as_ref().filter(|it| it.task == SecondGroupTask::LeaveBehind);
    let groups = claimed.into_iter().chain(second.map(|it| &it.group));
    groups.filter_map(|group| target_group(subject.tracked.seat_in(&group.arn))).collect()
}

fn target_group(seat: Seat) -> Option<TargetGroup> {
    let arn = &seat.group()?.arn;
    Some(if seat.access().is_some() { TargetGroup::BehindRole } else { TargetGroup::InOwnAccount(arn.clone()) })
}

/// Whether it may have targets in a group that its spec does not name.
fn is_moving(subject: BindingInGroup) -> bool {
    subject.binding.group.is_some() && subject.tracked.arns().any(|arn| !subject.binding.names(arn))
}

fn awaits_tags(subject: BindingInGroup) -> bool {
    let assignment = &subject.tracked.assignment;
    assignment.own_ports_only
        && assignment.unresolved.is_none()
        && assignment.awaiting.as_ref().is_some_and(|lookup| lookup.topic == Topic::Tags)
}
