//! Why a binding is not, or cannot get, in sync. Its record, its Events and the admin port all show this.

use super::{binding::group_in_use, group::BindingInGroup, outbox::KubeTask, rules::RuleRequests, waits};
use crate::{
    model::{Problem, Reason},
    plan::Backend,
};

/// The first of its problems. Those that keep it from its group come before those in the group.
pub fn problem(subject: BindingInGroup, rules: &RuleRequests) -> Option<Problem> {
    let needs_its_record = !subject.binding.deleting || subject.has_a_pending_write();
    subject
        .tracked
        .problem_of(KubeTask::Record)
        .filter(|_| needs_its_record)
        .cloned()
        .or_else(|| problem_to_record(subject, rules))
}

/// The same, but for a failure to write the record, which no stored record could truly show.
pub fn problem_to_record(subject: BindingInGroup, rules: &RuleRequests) -> Option<Problem> {
    let assignment = &subject.tracked.assignment;
    (assignment.frozen.clone())
        .or_else(|| subject.group?.term.lbc.left_to_lbc().cloned())
        .or_else(|| conflict(subject))
        .or_else(|| assignment.unresolved.clone())
        .or_else(|| paused(subject, rules))
        .or_else(|| failing_request(subject))
        .or_else(|| subject.group?.aws_problem())
        .or_else(|| subject.second_group?.aws_problem())
        .or_else(|| waits::first_contact(subject))
        .or_else(|| missing_backend(subject))
        .or_else(|| rules.problem(subject.key).cloned())
}

fn conflict(subject: BindingInGroup) -> Option<Problem> {
    let rival = subject.rival()?;
    if subject.tracked.awaits_a_move() {
        return Some(group_in_use(rival));
    }
    let message = format!(
        "the older binding {rival} manages this target group: delete one of the two, or set multiClusterTargetGroup on both"
    );
    Some(Problem::new(Reason::Conflict, message))
}

/// A pause that holds nothing back is no problem.
fn paused(subject: BindingInGroup, rules: &RuleRequests) -> Option<Problem> {
    let has_a_change = || subject.written_groups().any(|group| subject.oldest_change_in(group).is_some());
    let has_new_rules =
        subject.binding.observed_generation != Some(subject.binding.generation) && !rules.are_settled(subject.key);
    if !subject.cx.has_paused(subject.key) || !(has_new_rules || has_a_change()) {
        return None;
    }
    let what = if subject.cx.is_paused { "--all".into() } else { subject.key.to_string() };
    Some(Problem::new(Reason::Paused, format!("a change waits because writes are paused: run `tgsync resume {what}`")))
}

fn failing_request(subject: BindingInGroup) -> Option<Problem> {
    let tracked = subject.tracked;
    let is_still_needed = |task: &KubeTask| match task {
        KubeTask::Ledger => true,
        KubeTask::Finalizer => !subject.binding.has_finalizer() && subject.has_a_pending_write(),
        // A check is tried again only for as long as a write waits for it.
        _ => subject.group.is_none() || subject.has_a_pending_write() || tracked.is_behind_record(subject.cx),
    };
    let tasks = [KubeTask::Finalizer, KubeTask::Binding, KubeTask::Snapshot, KubeTask::Ledger];
    tasks.into_iter().find_map(|task| tracked.problem_of(task).filter(|_| is_still_needed(&task))).cloned()
}

fn missing_backend(subject: BindingInGroup) -> Option<Problem> {
    let spec = subject.binding.spec.as_ref().ok()?;
    let members = subject.group?.members.known();
    let (service, port) = (&spec.service, &spec.port);
    // In a move, the spec is that of the new group.
    let named = subject.second_group.filter(|_| subject.tracked.awaits_a_move()).or(subject.group)?;
    let desired = subject.tracked.seat_in(&named.arn).planned();
    let emptied = match desired.braking {
        Some(_) => "so its targets will be removed after brake.backendGrace",
        None => "so its targets are removed",
    };
    let (reason, message) = match &desired.backend {
        Backend::Found => return None,
        Backend::NoNodePort => (
            Reason::NoNodePort,
            format!(
                "port {port} of Service {service} has no nodePort, so only dead targets are removed: make it a NodePort Service"
            ),
        ),
        _ if members.is_none() => return None,
        Backend::NoService => {
            (Reason::BackendNotFound, format!("Service {service} does not exist, {emptied}: check serviceRef"))
        }
        Backend::NoPort => {
            (Reason::BackendNotFound, format!("Service {service} has no port {port}, {emptied}: check serviceRef"))
        }
        Backend::NoEligibleNode(why) => (Reason::NoEligibleNodes, format!("no node is eligible: {why}")),
    };
    Some(Problem::new(reason, message))
}
