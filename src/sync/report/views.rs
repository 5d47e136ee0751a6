//! The engine's state binding by binding, for the admin port and the commands.

use super::Reporter;
use crate::{
    api::view::{BindingState, BindingView, Candidate, Explanation, LastPass, Overview, SecondGroupView},
    model::{ObjectKey, Operation, Problem, Reason, Targets},
    plan::{Stay, Verdict},
    sync::{
        group::{BindingInGroup, Group},
        problem::problem,
        waits,
    },
};

impl Reporter<'_> {
    pub fn overview(&self) -> Overview {
        let bindings = self.subjects().map(|subject| self.view(subject)).collect();
        Overview { mode: self.cx.config.mode, leading: self.cx.role.is_active(), warnings: Vec::new(), bindings }
    }

    /// The targets of this binding alone, also in a shared group.
    pub fn wanted_by(&self, key: &ObjectKey) -> Targets {
        self.bindings.get(key).map(|tracked| tracked.desired().targets.clone()).unwrap_or_default()
    }

    pub fn explain(&self, key: &ObjectKey) -> Option<Explanation> {
        let subject = self.groups.of_binding(key, self.bindings, self.cx)?;
        let mut candidates = own_candidates(subject);
        if let (Some(group), Some(members)) = (subject.group, subject.members()) {
            let desired = group.desired(self.bindings);
            for member in members.difference(&listed(&candidates)) {
                let wanted = desired.contains(member);
                let why = match group.roster.get(member) {
                    Some(_) if wanted => "wanted by another binding",
                    Some(_) => "registered, but not of this Service",
                    None => "not registered by this binding",
                };
                candidates.push(Candidate { name: None, target: Some(*member), wanted, why: why.into() });
            }
            let held_out = group.held_out(self.bindings, self.cx.now);
            for candidate in &mut candidates {
                if candidate.target.is_some_and(|target| held_out.contains(&target)) {
                    candidate.why = "ready again, and held out until it is steady (see sync.steadyPeriod)".into();
                }
                if let Some(stay) = candidate.target.and_then(|target| group.stays.get(&target)) {
                    candidate.why = format!("{}: {}", why_it_stays(*stay), candidate.why).into();
                }
            }
        }
        Some(Explanation { binding: self.view(subject), candidates })
    }

    fn view(&self, subject: BindingInGroup) -> BindingView {
        let BindingInGroup { key, tracked, group, .. } = subject;
        let state = self.state(subject);
        let working = match state {
            BindingState::Synced => Reason::Synced,
            BindingState::Paused => Reason::Paused,
            _ => Reason::Syncing,
        };
        let delay = || waits::delay(subject).filter(|_| !self.cx.policy.is_dry());
        let problem = problem(subject, self.rules).or_else(delay).unwrap_or_else(|| Problem::new(working, ""));
        let pending = |group: Option<&Group>, operation| match group.filter(|it| it.ownership.owner() == Some(key)) {
            Some(group) => group.diff.pending(operation).keys().copied().collect(),
            None => Vec::new(),
        };
        let second_group = subject.second_group.map(|group| SecondGroupView {
            target_group: group.arn.clone(),
            register: pending(Some(group), Operation::Register),
            deregister: pending(Some(group), Operation::Deregister),
        });
        let last_pass = group.and_then(|group| group.last_verdict).map(|(verdict, at)| LastPass {
            at,
            skipped: matches!(verdict, Verdict::Skip(_)),
            reason: verdict.label().into(),
            message: verdict.meaning().into(),
        });
        let out_of_sync = group.and_then(|group| group.out_of_sync);
        BindingView {
            namespace: key.namespace.clone(),
            name: key.name.clone(),
            state,
            reason: <&str>::from(problem.reason).into(),
            message: problem.message,
            target_group: tracked.arn().cloned(),
            wanted: tracked.desired().targets.len(),
            registered: subject.members().map(|members| members.len()),
            register: pending(group, Operation::Register),
            deregister: pending(group, Operation::Deregister),
            out_of_sync_seconds: out_of_sync.map(|stretch| (self.cx.now - stretch.since).as_secs_f64()),
            brake: tracked.brake_problem().map(|problem| problem.message),
            waiting: waits::for_replacements(subject).map(|problem| problem.message),
            foreign_targets: waits::foreign_targets(subject).map(|problem| problem.message),
            second_group,
            last_pass,
            serving: subject.serving().map(Into::into),
            expected_at: group.and_then(|group| group.backlog).map(|backlog| backlog.ends_at),
        }
    }
}

fn why_it_stays(stay: Stay) -> &'static str {
    match stay {
        Stay::Unread | Stay::LastWorking => "kept until a wanted target is healthy",
        Stay::Stopping => "kept until its deadline, or until a wanted target is healthy",
        Stay::Foreign => "kept as a foreign target",
        Stay::Frozen => "kept until the binding is mended",
    }
}

fn listed(candidates: &[Candidate]) -> Targets {
    candidates.iter().filter_map(|candidate| candidate.target).collect()
}

/// The binding's endpoints or nodes, and what its brake keeps, each with why it is in or out.
fn own_candidates(subject: BindingInGroup) -> Vec<Candidate> {
    let desired = subject.tracked.desired();
    let kept = desired.braking.as_ref().map_or(&[][..], |braking| &braking.kept);
    let mut candidates = subject.tracked.candidates(subject.binding, subject.cx);
    let mut listed = listed(&candidates);
    for holder in kept {
        if listed.insert(holder.target) {
            let name = holder.pod.as_ref().map(|(name, _)| name.clone());
            candidates.push(Candidate { name, target: Some(holder.target), wanted: true, why: "no backend".into() });
        }
    }
    for candidate in &mut candidates {
        let wanted = candidate.target.is_some_and(|target| desired.targets.contains(&target));
        if candidate.target.is_some_and(|target| kept.binary_search_by_key(&target, |it| it.target).is_ok()) {
            candidate.why = format!("kept by the brake: {}", candidate.why).into();
        } else if candidate.wanted && !wanted && subject.tracked.assignment.leaving {
            candidate.why = "the binding is leaving its group".into();
        }
        candidate.wanted = wanted;
    }
    candidates
}
