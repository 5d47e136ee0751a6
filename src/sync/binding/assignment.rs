//! Which group a binding manages, and whether it may.

use std::{sync::Arc, time::Duration};

use super::TrackedBinding;
use crate::{
    aws::Topic,
    cluster::binding::Binding,
    model::{Arn, GroupInfo, GroupRef, Instant, ObjectKey, Problem, Reason},
    plan::{self, Permit, TargetRules},
    sync::{
        catalog::{Catalog, Lookup},
        context::Context,
        lbc,
        outbox::Outbox,
    },
};

/// How often a move that cannot be made yet is looked at again.
const MOVE_RETRY: Duration = Duration::from_secs(5);

/// Where a binding stands with its group. Several of these can hold at once.
#[derive(Debug, Default)]
pub struct Assignment {
    /// The group that it manages, or would if it were the oldest there.
    pub claim: Option<Arc<GroupInfo>>,
    /// The group is to be emptied: the binding is being deleted, or now names another.
    pub leaving: bool,
    /// It is leaving, and its targets are to stay: it has asked for that, or goes only with its CRD.
    pub leaves_targets_behind: bool,
    /// Why it must not touch the claimed group.
    pub frozen: Option<Problem>,
    /// The tenancy rules await the group's tags.
    pub undecided: bool,
    /// The tenancy rules let its security group rules open only its own ports.
    pub own_ports_only: bool,
    /// Why a lookup fails. If that is of a newly named group, the earlier one stays in sync.
    pub unresolved: Option<Problem>,
    pub awaiting: Option<Lookup>,
    /// When to work this out again, for a reason that sends no event.
    pub recheck_at: Option<Instant>,
}

impl Assignment {
    /// Another install has the binding, so nothing about it is written, in AWS or in Kubernetes.
    pub fn is_another_installs(&self) -> bool {
        self.frozen.as_ref().is_some_and(|problem| problem.reason == Reason::OtherInstall)
    }

    pub fn is_forbidden(&self) -> bool {
        self.frozen.as_ref().is_some_and(|problem| problem.reason == Reason::Forbidden)
    }
}

/// Works out one binding's [`Assignment`].
pub struct Resolver<'a> {
    pub cx: &'a Context,
    pub catalog: &'a Catalog,
    pub occupant_of: &'a dyn Fn(&Arn) -> Option<ObjectKey>,
    pub binding: &'a Binding,
    pub tracked: &'a TrackedBinding,
}

impl Resolver<'_> {
    pub fn resolve(&self, out: &mut Outbox) -> Assignment {
        let Self { cx, binding, tracked, .. } = *self;
        if let Some(problem) = cx.other_install_of(&tracked.key) {
            return Assignment { frozen: Some(problem), ..Assignment::default() };
        }
        // A role that the namespace may not use is not even assumed for a lookup.
        let mut assignment = match plan::permit(&cx.config.tenancy, &tracked.key.namespace, binding, None) {
            Permit::Refused(problem) => {
                Assignment { frozen: Some(problem), leaving: binding.deleting, ..Assignment::default() }
            }
            _ => self.resolve_permitted(out),
        };
        assignment.leaves_targets_behind = assignment.leaving && (binding.keeps_targets || tracked.term.crd_is_going);
        assignment
    }

    fn resolve_permitted(&self, out: &mut Outbox) -> Assignment {
        let mut assignment = self.find_group(out);
        assignment.leaving |= self.binding.deleting;
        assignment.frozen = self.misfit(&assignment);
        if assignment.frozen.is_none() && self.cx.policy.targets == TargetRules::Lbc {
            assignment.frozen = lbc::binding_left_to_lbc(self.binding, assignment.claim.as_deref());
        }
        if self.cx.config.tenancy.enabled
            && let Some(group) = assignment.claim.clone()
        {
            self.apply_tenancy(&group, &mut assignment);
        }
        if assignment.unresolved.is_none()
            && let Some(lookup) = &assignment.awaiting
        {
            assignment.unresolved = self.catalog.lookups().problem(lookup).cloned();
        }
        assignment
    }

    /// The group that the binding has had so far.
    fn current_claim(&self) -> Option<Arc<GroupInfo>> {
        let Self { cx, binding, tracked, .. } = *self;
        let recorded = cx.own_record(&tracked.key).and_then(|record| record.spec.target_group.as_ref());
        let remembered = tracked.assignment.claim.as_ref();
        // A leader is ahead of the record, and a standby follows it.
        let sources = if cx.role.is_active() { [remembered, recorded] } else { [recorded, remembered] };
        let is_kept = |group: &&Arc<GroupInfo>| {
            let is_named = binding.group.as_ref().is_some_and(|named| named.matches(&group.arn));
            // LBC forgets a group as soon as the spec names another.
            tracked.term.dropped.as_ref() != Some(&group.arn) && (is_named || cx.policy.targets == TargetRules::Own)
        };
        sources.into_iter().flatten().find(is_kept).cloned()
    }

    /// A binding stays with its group until the one that its spec now names is known to be usable.
    fn find_group(&self, out: &mut Outbox) -> Assignment {
        let stay = Assignment { claim: self.current_claim(), ..Assignment::default() };
        let Some(named) = &self.binding.group else { return stay };
        if stay.claim.as_ref().is_some_and(|group| named.matches(&group.arn)) {
            return stay;
        }
        // A deletion cleans the group that was managed, never one that was only named.
        if self.binding.deleting && (stay.claim.is_some() || self.tracked.term.dropped.is_some()) {
            return stay;
        }
        match self.catalog.find(&self.binding.access, named, out) {
            None => Assignment { awaiting: Some(self.lookup(Topic::Group, named.clone())), ..stay },
            Some(group) if stay.claim.is_none() => Assignment { claim: Some(group), ..stay },
            Some(group) => self.plan_move(stay, &group),
        }
    }

    /// Starts to leave the claimed group, unless something keeps the binding out of `destination`.
    fn plan_move(&self, stay: Assignment, destination: &GroupInfo) -> Assignment {
        let mut there = Assignment::default();
        self.apply_tenancy(destination, &mut there);
        let refusal = plan::check_group(self.binding, destination).err().or(there.frozen);
        let unresolved = refusal.or_else(|| self.occupied(destination));
        if unresolved.is_none() && !there.undecided {
            return Assignment { leaving: true, ..stay };
        }
        Assignment { unresolved, awaiting: there.awaiting, recheck_at: Some(self.cx.now + MOVE_RETRY), ..stay }
    }

    /// Whether a move into `group` would be at odds with a binding that is not moving out itself.
    fn occupied(&self, group: &GroupInfo) -> Option<Problem> {
        let key = (self.occupant_of)(&group.arn)?;
        let occupant = self.cx.index.binding(&key)?;
        if (occupant.shared && self.binding.shared) || !occupant.group.as_ref()?.matches(&group.arn) {
            return None;
        }
        let message =
            format!("the binding {key} manages the newly named group, so the old one is kept: delete one of the two");
        Some(Problem::new(Reason::TargetGroupInUse, message))
    }

    /// Why the binding and the group that it claims do not go together.
    fn misfit(&self, assignment: &Assignment) -> Option<Problem> {
        let Self { cx, binding, tracked, .. } = *self;
        let Some(group) = &assignment.claim else {
            return binding.spec.as_ref().err().cloned();
        };
        // Its rival may go first, and then this one would empty a group that it never had.
        if binding.deleting && cx.is_recorded_as(&tracked.key, Reason::Conflict) {
            return Some(Problem::new(Reason::Conflict, "an older binding managed this target group"));
        }
        let problem = plan::check_group(binding, group).err()?;
        let was_managed = cx.own_record(&tracked.key).is_some_and(|it| it.status.targets.is_some() || it.spec.shared);
        let is_named = binding.group.as_ref().is_some_and(|named| named.matches(&group.arn));
        let is_about_next_group = !is_named && problem.reason == Reason::TargetGroupMismatch;
        // Targets that tgsync put there still go, and fields meant for the next group do not stop this one.
        if was_managed && (assignment.leaving || is_about_next_group) {
            return None;
        }
        Some(problem)
    }

    fn apply_tenancy(&self, group: &GroupInfo, assignment: &mut Assignment) {
        let Self { cx, binding, tracked, .. } = *self;
        let cached = self.catalog.cache().tags(&binding.access, &group.arn);
        let tags = cached.as_ref().map(|(tags, _)| &**tags);
        assignment.own_ports_only =
            !plan::may_open_any_port(&cx.config.tenancy, &tracked.key.namespace, binding, tags.unwrap_or_default());
        match plan::permit(&cx.config.tenancy, &tracked.key.namespace, binding, tags) {
            Permit::Granted if !self.ports_depend_on_tags() => return,
            Permit::Granted | Permit::GrantedByTags => {}
            Permit::NeedsTags => assignment.undecided = true,
            Permit::Refused(problem) => assignment.frozen = Some(problem),
        }
        // The tagging API keeps most tags fresh. The rest are read again, and hold meanwhile.
        let stale_at = cached.map(|(_, read_at)| read_at + *cx.config.cache.refresh_interval * 2);
        if let Some(stale_at) = stale_at.filter(|at| *at > cx.now) {
            assignment.recheck_at = Some(assignment.recheck_at.map_or(stale_at, |at| at.min(stale_at)));
        } else if assignment.undecided || assignment.awaiting.is_none() {
            assignment.awaiting = Some(self.lookup(Topic::Tags, GroupRef::Arn(group.arn.clone())));
        }
    }

    /// Whether the group's tags decide which ports the binding may open.
    fn ports_depend_on_tags(&self) -> bool {
        let tenancy = &self.cx.config.tenancy;
        let namespace = &self.tracked.key.namespace;
        self.binding.spec.as_ref().is_ok_and(|spec| spec.ingress.is_some())
            && !plan::may_open_any_port(tenancy, namespace, self.binding, &[])
            && tenancy.rules.iter().any(|rule| rule.any_port && rule.covers(namespace))
    }

    fn lookup(&self, topic: Topic, group: GroupRef) -> Lookup {
        Lookup { access: self.binding.access.clone(), topic, group }
    }
}
