//! What each group should have held at every moment, by the workload's own account.

use std::collections::{BTreeSet, HashSet};
use std::time::{Duration, Instant};

use kube::ResourceExt;
use kube::api::ListParams;
use testbed::aws::Target;

use super::check::{Breach, Promise};
use super::churn::Role;
use crate::rig::{Rig, foreign_target};

pub struct Truth {
    /// For each group, oldest first.
    states: Vec<Vec<State>>,
    refused: HashSet<Target>,
}

/// A change takes a few requests, during which both the old state and the new are true.
struct State {
    wanted: BTreeSet<Target>,
    bound: bool,
    from: Instant,
    until: Option<Instant>,
}

impl Truth {
    pub fn new(groups: impl Iterator<Item = BTreeSet<Target>>) -> Self {
        let from = Instant::now();
        let states = groups.map(|wanted| vec![State { wanted, bound: true, from, until: None }]).collect();
        Self { states, refused: HashSet::new() }
    }

    /// Notes a change that has just been made.
    pub fn change(&mut self, group: usize, wanted: BTreeSet<Target>, bound: bool, begun: Instant) {
        let states = &mut self.states[group];
        if let Some(last) = states.last_mut() {
            last.until = Some(Instant::now());
        }
        states.push(State { wanted, bound, from: begun, until: None });
    }

    pub fn refuse(&mut self, target: Target) {
        self.refused.insert(target);
    }

    pub fn is_refused(&self, target: &Target) -> bool {
        self.refused.contains(target)
    }

    /// Whether the target was wanted at any time in the `span` before `at`.
    pub fn was_wanted(&self, group: usize, target: &Target, at: Instant, span: Duration) -> bool {
        self.states[group].iter().any(|state| state.held(at, span) && state.wanted.contains(target))
    }

    /// Whether the target, once wanted, was unwanted at any time in the `span` before `at`.
    pub fn was_withdrawn(&self, group: usize, target: &Target, at: Instant, span: Duration) -> bool {
        let mut since_wanted = self.states[group].iter().skip_while(|state| !state.wanted.contains(target));
        since_wanted.any(|state| state.held(at, span) && !state.wanted.contains(target))
    }

    /// What is wrong right now, in AWS or with a deleted binding.
    pub async fn compare(&self, rig: &Rig) -> anyhow::Result<Vec<Breach>> {
        let bindings = rig.app(0).bindings().list_metadata(&ListParams::default()).await?;
        let mut wrong = Vec::new();
        for (group, state) in self.states.iter().enumerate().filter_map(|(group, all)| Some((group, all.last()?))) {
            let (app, role) = (rig.app(group), Role::of(group));
            let mut breach =
                |promise, what: String| wrong.push(Breach { promise, what: format!("{} {what}", app.name()) });
            if !state.bound && bindings.iter().any(|binding| binding.name_any() == app.name()) {
                breach(Promise::Converges, "is still being deleted".to_owned());
            }
            if role == Role::Broken {
                continue;
            }
            let mut wanted: BTreeSet<_> = state.wanted.iter().filter(|it| !self.is_refused(it)).cloned().collect();
            wanted.extend((role == Role::Shared).then(foreign_target));
            let members = rig.aws().members(app.arn());
            for target in wanted.difference(&members) {
                let promise = if role == Role::Refusing { Promise::Isolation } else { Promise::Converges };
                breach(promise, format!("lacks {target:?}"));
            }
            for target in members.difference(&wanted) {
                breach(Promise::Ownership, format!("keeps {target:?}"));
            }
        }
        Ok(wrong)
    }
}

impl State {
    fn held(&self, at: Instant, span: Duration) -> bool {
        self.from <= at && self.until.is_none_or(|until| at <= until + span)
    }
}
