//! The engine's state binding by binding, for people.

use super::{Engine, bound::Bound, duty::Duty};
use crate::{
    api::view::{BindingState, BindingView, Candidate, Explanation, LastPass, Overview},
    model::{Now, ObjectKey, Operation, Problem, Reason, TargetType},
    plan::{self, Verdict},
};

impl Engine {
    pub fn overview(&mut self, now: Now) -> Overview {
        self.settle(now);
        let bindings = self.bindings.iter().map(|(key, bound)| self.view(key, bound, now)).collect();
        Overview { mode: self.config.mode, leading: self.leadership.is_some(), bindings }
    }

    pub fn explain(&mut self, key: &ObjectKey, now: Now) -> Option<Explanation> {
        self.settle(now);
        let (binding, bound) = self.index.binding(key).zip(self.bindings.get(key))?;
        let mut candidates = self
            .with_query(key, binding, bound, |query, spec| match bound.target_type() {
                Some(TargetType::Instance) => {
                    plan::explain_nodes(&self.index, query, spec.node_selector.as_ref(), &self.config.nodes)
                }
                _ => plan::explain_endpoints(&self.index, query),
            })
            .unwrap_or_default();
        let desired = bound.desired();
        let kept = || desired.braking.iter().flat_map(|braking| &braking.kept);
        for holder in kept() {
            if candidates.iter().all(|it| it.target != Some(holder.target)) {
                let name = holder.pod.clone().map(|(name, _)| name);
                candidates.push(Candidate {
                    name,
                    target: Some(holder.target),
                    wanted: true,
                    why: "no backend".into(),
                });
            }
        }
        for candidate in &mut candidates {
            let wanted = candidate.target.is_some_and(|target| desired.targets.contains(&target));
            if kept().any(|holder| Some(holder.target) == candidate.target) {
                candidate.why = format!("kept by the brake: {}", candidate.why).into();
            } else if candidate.wanted && !wanted && bound.standing.leaving {
                candidate.why = "the binding is leaving its group".into();
            }
            candidate.wanted = wanted;
        }
        let group = self.group_of(bound);
        for member in group.and_then(|group| group.members.known()).into_iter().flatten() {
            if candidates.iter().all(|it| it.target != Some(*member)) {
                let ours = group.is_some_and(|group| !self.desired_in(group).contains(member));
                let why = if ours { "registered, but not of this Service" } else { "wanted by another binding" };
                candidates.push(Candidate { name: None, target: Some(*member), wanted: !ours, why: why.into() });
            }
        }
        Some(Explanation { binding: self.view(key, bound, now), candidates })
    }

    /// How many of the bindings surveyed have a result or a lasting problem, and how many there are.
    pub fn survey_progress(&self) -> (usize, usize) {
        let surveyed = self.bindings.iter().filter(|(key, _)| self.is_in_focus(std::slice::from_ref(key)));
        surveyed.fold((0, 0), |(done, total), (key, bound)| {
            let read = self.group_of(bound).is_some_and(|group| group.members.trusted().is_some());
            let finished = read || bound.keeping || self.problem(key, bound).is_some();
            (done + usize::from(finished), total + 1)
        })
    }

    pub(super) fn is_in_focus(&self, bindings: &[ObjectKey]) -> bool {
        !matches!(&self.duty, Duty::Survey(Some(focus)) if !bindings.contains(focus))
    }

    fn view(&self, key: &ObjectKey, bound: &Bound, now: Now) -> BindingView {
        let (state, group) = (self.state(key, bound, now.mono), self.group_of(bound));
        let working = if state == BindingState::Synced { Reason::Synced } else { Reason::Syncing };
        let problem = self.problem(key, bound).unwrap_or_else(|| Problem::new(working, ""));
        let owned = group.filter(|group| group.is_owned_by(key));
        let pending = |operation| owned.into_iter().flat_map(move |it| it.diff.pending(operation).keys().copied());
        let last_pass = |(verdict, at): (Verdict, _)| LastPass {
            at,
            skipped: matches!(verdict, Verdict::Skip(_)),
            reason: verdict.label().into(),
            message: verdict.meaning().into(),
        };
        BindingView {
            namespace: key.namespace.clone(),
            name: key.name.clone(),
            state,
            reason: <&str>::from(problem.reason).into(),
            message: problem.message,
            target_group: bound.arn().cloned(),
            wanted: bound.desired().targets.len(),
            registered: group.and_then(|group| group.members.known()).map(|members| members.len()),
            register: pending(Operation::Register).collect(),
            deregister: pending(Operation::Deregister).collect(),
            out_of_sync_seconds: group.and_then(|it| it.episode).map(|it| (now.mono - it.since).as_secs_f64()),
            brake: bound.brake_problem().map(|problem| problem.message),
            last_pass: group.and_then(|group| group.last_pass).map(last_pass),
        }
    }
}
