//! Decides which rules may be revoked. No I/O.

use std::collections::BTreeSet;

use super::{
    bindings::Bindings,
    group::{Group, Refusal},
    groups::Groups,
    inbox::Inbox,
    kube_lists::ListedBinding,
    messages::{RequiredAccess, RuleRequest, TargetGroup},
    progress::Progress,
    rules::{self, Flow},
    spec,
};
use crate::{
    api::binding::IngressRule,
    aws::ec2::Rule,
    model::{Arn, ObjectKey, Targets},
};

/// A view of all that is known about who needs rules.
pub struct RevokeCheck<'a> {
    inbox: &'a Inbox,
    bindings: &'a Bindings,
    groups: &'a Groups,
}

#[derive(Default)]
pub struct Revocable {
    pub rules: Vec<Rule>,
    /// The bindings that might need other rules, which stay for that reason alone.
    pub kept_for: Vec<ObjectKey>,
}

/// The rules that a binding might need, when its exact needs are not known.
enum Claim {
    /// Its spec does not parse.
    AnyRule,
    Flows(BTreeSet<Flow>),
    /// It needed other rules before an edit, and only an earlier leader knew which.
    Inherited,
}

impl Claim {
    fn new(rules: Option<&[IngressRule]>) -> Self {
        match rules {
            Some(rules) => Self::Flows(spec::flows(rules)),
            None => Self::AnyRule,
        }
    }

    fn includes(&self, rule: &Rule, group: &Group) -> bool {
        match self {
            Self::AnyRule => true,
            Self::Inherited => !group.was_made_this_term(rule),
            Self::Flows(flows) => flows.contains(&rules::flow(rule)),
        }
    }
}

impl<'a> RevokeCheck<'a> {
    pub fn new(inbox: &'a Inbox, bindings: &'a Bindings, groups: &'a Groups) -> Self {
        Self { inbox, bindings, groups }
    }

    /// Our rules that no known binding needs, nor relies on until its new needs are met.
    pub fn unneeded(&self, group: &Group) -> Vec<Rule> {
        let mut unneeded = group.surplus();
        for (key, previous) in group.previous_needs() {
            // In a full group, a binding's old rules have to make way for its new ones.
            let must_make_way =
                group.refusal(key).is_some_and(Refusal::is_group_full) && self.known_access(key).is_some();
            if !must_make_way {
                unneeded.retain(|rule| !previous.iter().any(|old| rules::overlaps(rule, old)));
            }
        }
        unneeded
    }

    /// The unneeded rules that no other binding might need, going by `listed` and by the very latest requests.
    pub fn revocable(&self, group: &Group, listed: &[ListedBinding]) -> Revocable {
        if !self.inbox.is_complete() {
            return Revocable::default();
        }
        let mut rules = self.unneeded(group);
        let mut kept_for = Vec::new();
        for (key, claim) in self.claims(listed) {
            if rules.iter().any(|rule| claim.includes(rule, group)) {
                rules.retain(|rule| !claim.includes(rule, group));
                kept_for.push(key);
            }
        }
        Revocable { rules, kept_for }
    }

    fn claims(&self, listed: &[ListedBinding]) -> Vec<(ObjectKey, Claim)> {
        let mut claims = Vec::new();
        for binding in listed {
            if !self.is_accounted_for(binding) {
                claims.push((binding.key.clone(), Claim::new(binding.rules.as_deref())));
            }
            if binding.has_unfinished_edit && self.may_rest_on_unknown_rules(&binding.key) {
                claims.push((binding.key.clone(), Claim::Inherited));
            }
        }
        // The list leaves out a binding whose `networking` is gone.
        for key in self.inbox.bindings() {
            let may_have_had_it = match self.inbox.latest(key) {
                Some(RuleRequest::Earlier) => true,
                Some(RuleRequest::Paused) => !listed.iter().any(|binding| binding.key == *key),
                _ => false,
            };
            if may_have_had_it && !self.bindings.was_met_this_term(key) {
                claims.push((key.clone(), Claim::Inherited));
            }
        }
        // A request can be newer than the list.
        for (key, request) in self.inbox.waiting() {
            if let RuleRequest::Rules(access) = request {
                claims.push((key.clone(), Claim::new(Some(&access.rules))));
            }
        }
        claims
    }

    /// Whether a binding that has been edited may still count on rules that this term never saw it need.
    fn may_rest_on_unknown_rules(&self, key: &ObjectKey) -> bool {
        let is_withdrawn = self.inbox.taken(key).is_some_and(|received| received.request == RuleRequest::Withdrawn);
        let must_make_way = self.known_access(key).is_some() && self.groups.has_no_room_for(key);
        !self.bindings.was_met_this_term(key) && !is_withdrawn && !must_make_way
    }

    /// The targets in this target group that bindings have their rules in place for. `None` if no binding has.
    pub fn served_targets(&self, arn: &Arn) -> Option<Targets> {
        let mut served = None;
        for key in self.inbox.bindings() {
            if let Some(access) = self.known_access(key)
                && matches!(&access.target_group, TargetGroup::InOwnAccount(its) if its == arn)
                && self.groups.authorize_progress(key) == Progress::Done
            {
                served.get_or_insert_with(Targets::new).extend(&access.targets);
            }
        }
        served
    }

    /// Whether the groups already record all that the listed version of the binding needs.
    fn is_accounted_for(&self, listed: &ListedBinding) -> bool {
        if self.inbox.taken(&listed.key).is_some_and(|received| received.request == RuleRequest::Withdrawn) {
            // One that is listed with networking and is not being deleted has got its networking back.
            return listed.deleting;
        }
        self.known_access(&listed.key).is_some_and(|access| listed.rules.as_deref() == Some(&access.rules))
    }

    /// What the binding requires, if the groups record all of it and EC2 has found no fault with it.
    fn known_access(&self, key: &ObjectKey) -> Option<&RequiredAccess> {
        let RuleRequest::Rules(access) = &self.inbox.taken(key)?.request else { return None };
        if self.bindings.problem(key).is_some() || self.groups.has_bad_rules(key) {
            return None;
        }
        Some(access)
    }
}
