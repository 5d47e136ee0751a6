//! The targets that a binding wants. The rules are in `plan`; this asks them and notes what changed.

use super::TrackedBinding;
use crate::{
    api::view::Candidate,
    cluster::{
        View,
        binding::{Binding, Spec},
    },
    model::{Family, GroupInfo, ObjectKey, Serving, TargetType},
    plan::{self, Brake, Desired, Flaps, Query, Scene, TargetRules},
    sync::context::Context,
};

impl TrackedBinding {
    /// Plans from the index. `same_group` is false if the last plan was for another group, or there was none.
    pub(super) fn update_targets(&mut self, binding: &Binding, same_group: bool, cx: &Context) {
        self.service = binding.spec.as_ref().ok().map(|spec| self.key.sibling(&spec.service));
        if !same_group {
            self.brake = Brake::default();
            self.flaps = Flaps::default();
            self.indexed = Desired::default();
            self.former_pods.clear();
            self.term.reading = None;
        }
        let new = self.plan_in(&cx.index, binding, cx);
        if let Some(settings) = cx.brake() {
            self.brake.remember(&new, &self.indexed, settings, cx.now);
        }
        self.grace.expire(cx.now);
        self.flaps.expire(*cx.config.sync.steady_period, cx.now);
        self.term.snapshot.expire(cx.now);

        let same_spec = same_group && self.generation == binding.generation;
        if same_spec && new == self.indexed {
            return;
        }
        let old = std::mem::replace(&mut self.indexed, new);
        if self.assignment.claim.is_some() {
            let gone = old.pods.iter().filter(|(target, ..)| !self.indexed.targets.contains(target));
            self.former_pods.extend(gone.map(|(target, name, _)| (*target, name.clone())));
        }
        self.generation = binding.generation;
        self.verdict_unreported = true;
        self.grace.ports_changed(&self.indexed, cx.now);
        self.flaps.targets_changed(&old, &self.indexed, *cx.config.sync.steady_period, cx.now);
        self.term.snapshot.outdated();
        if !same_spec {
            self.term.snapshot.forget_findings();
        }
        if !same_group {
            self.date_unseen_change(cx);
        } else if self.indexed.targets != old.targets {
            self.changed_at.get_or_insert(cx.now);
            if !self.assignment.leaving {
                let until = cx.now + *cx.config.sync.move_grace;
                self.grace.targets_changed(&old, &self.indexed, self.target_type(), until);
            }
        }
    }

    /// A change from before this process watched is dated by its slices.
    fn date_unseen_change(&mut self, cx: &Context) {
        if let Some(changed_at) = self.indexed.changed_at
            && cx.index.record(&self.key).is_some_and(|record| changed_at > record.status.reconciled_at)
        {
            self.changed_at.get_or_insert(cx.instant_of(changed_at));
        }
    }

    /// The targets that the binding wants in `view`, which is the index or a snapshot.
    pub(super) fn plan_in(&self, view: &impl View, binding: &Binding, cx: &Context) -> Desired {
        let mut desired = self.plan_for(self.assignment.claim.as_deref(), view, binding, cx);
        if self.assignment.leaving {
            desired = Desired { slices: desired.slices, ..Desired::default() };
        } else if let Some(settings) = cx.brake() {
            let scene = Scene { view, namespace: &self.key.namespace, settings, now: cx.now };
            desired = self.brake.apply(desired, &self.indexed, &scene);
        }
        let second_group = self.assignment.second_group.as_ref().filter(|second_group| !second_group.is_given_up());
        desired.in_second_group = second_group.map(|it| Box::new(self.plan_for(Some(&it.group), view, binding, cx)));
        desired
    }

    /// The targets for one group, before the brake has its say.
    fn plan_for(&self, group: Option<&GroupInfo>, view: &impl View, binding: &Binding, cx: &Context) -> Desired {
        let Ok(spec) = &binding.spec else { return Desired::default() };
        let service = self.key.sibling(&spec.service);
        let query = query(&service, group, binding, spec, cx);
        match group.map(|group| group.target_type) {
            Some(TargetType::Instance) => plan::instances(view, &query, spec.node_selector.as_ref(), &cx.config.nodes),
            _ => plan::desired(view, &query),
        }
    }

    pub fn why_no_target(&self, binding: &Binding, cx: &Context) -> Option<Serving> {
        let spec = binding.spec.as_ref().ok()?;
        let service = self.key.sibling(&spec.service);
        let query = query(&service, self.assignment.claim.as_deref(), binding, spec, cx);
        Some(plan::why_no_target(&cx.index, &query, &self.desired().backend))
    }

    /// Why the nodes have nothing to forward to, if that is so.
    pub fn why_no_endpoint(&self, cx: &Context) -> Option<Serving> {
        let binding = cx.index.binding(&self.key)?;
        let spec = binding.spec.as_ref().ok()?;
        let service = self.key.sibling(&spec.service);
        let query = query(&service, self.assignment.claim.as_deref(), binding, spec, cx);
        let query = Query { family: None, podless: true, rules: TargetRules::Own, ..query };
        let endpoints = plan::desired(&cx.index, &query);
        endpoints.targets.is_empty().then(|| plan::why_no_target(&cx.index, &query, &endpoints.backend))
    }

    /// Every endpoint or node, with why it is in or out before the brake has its say.
    pub fn candidates(&self, binding: &Binding, cx: &Context) -> Vec<Candidate> {
        let Ok(spec) = &binding.spec else { return Vec::new() };
        let service = self.key.sibling(&spec.service);
        let query = query(&service, self.assignment.claim.as_deref(), binding, spec, cx);
        match self.target_type() {
            Some(TargetType::Instance) => {
                plan::explain_nodes(&cx.index, &query, spec.node_selector.as_ref(), &cx.config.nodes)
            }
            _ => plan::explain_endpoints(&cx.index, &query),
        }
    }
}

/// What the binding asks for, of its group or else of a likely one.
fn query<'a>(
    service: &'a ObjectKey,
    group: Option<&GroupInfo>,
    binding: &Binding,
    spec: &'a Spec,
    cx: &Context,
) -> Query<'a> {
    Query {
        service,
        port: &spec.port,
        transport: group.map(GroupInfo::transport).unwrap_or_default(),
        family: group.map(|group| group.ip_address_type).or(spec.family).or(Some(Family::Ipv4)),
        fail_open: cx.config.sync.fail_open,
        podless: binding.podless,
        quic: group.is_some_and(|group| group.is_quic()),
        rules: cx.policy.targets,
    }
}
