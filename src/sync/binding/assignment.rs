//! Which group a binding manages, and whether it may.

use std::sync::Arc;

use super::{
    TrackedBinding,
    moving::{SecondGroup, SecondGroupTask},
};
use crate::{
    api::{holdings::BackendName, record::Record},
    aws::Topic,
    cluster::binding::{Binding, Spec},
    model::{Access, Arn, GroupInfo, GroupRef, Instant, ObjectKey, Problem, Reason},
    plan::{self, Permit, TargetRules},
    sync::{
        catalog::{Catalog, Lookup},
        context::Context,
        lbc,
        outbox::Outbox,
    },
};

/// Where a binding stands with its group. Several of these can hold at once.
#[derive(Debug, Default)]
pub struct Assignment {
    /// The group that it manages, or would if it were the oldest there.
    pub claim: Option<Arc<GroupInfo>>,
    /// The identity with which the claimed group is reached, which an edit may have taken out of the spec.
    pub access: Access,
    /// What the claimed group is served from, which an edit may have taken out of the spec too.
    pub backend: Option<BackendName>,
    /// The spec names another group and another backend, whose targets do not belong in the claimed group.
    pub has_lost_its_backend: bool,
    /// Its record shows it to have had targets there, or did so before it was deleted.
    pub has_held_claim: bool,
    /// It shares its groups. A spec that cannot be read changes nothing about that.
    pub shares: bool,
    /// The second group that it holds during a move.
    pub second_group: Option<SecondGroup>,
    /// The binding is being deleted, so the claimed group is to be emptied.
    pub leaving: bool,
    /// It is leaving, and its targets are to stay: it has asked for that, or goes only with its CRD.
    pub leaves_targets_behind: bool,
    /// Why it must not sync the claimed group.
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

    /// The identity for one of its two groups.
    pub fn access_to(&self, arn: &Arn) -> Option<&Access> {
        if self.claim.as_ref().is_some_and(|group| group.arn == *arn) {
            return Some(&self.access);
        }
        self.second_group.as_ref().filter(|it| it.group.arn == *arn).map(|it| &it.access)
    }

    pub(super) fn backend_of(&self, arn: &Arn) -> Option<&BackendName> {
        if self.claim.as_ref().is_some_and(|group| group.arn == *arn) {
            return self.backend.as_ref();
        }
        self.second_group.as_ref().filter(|it| it.group.arn == *arn)?.backend.as_ref()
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
        let mut assignment = match plan::permit(&cx.config.tenancy, &tracked.key.namespace, &binding.access, None) {
            Permit::Refused(problem) => self.resolve_refused(problem),
            _ => self.resolve_permitted(out),
        };
        assignment.has_held_claim = assignment.claim.as_ref().is_some_and(|group| self.has_held(&group.arn));
        assignment.backend = assignment.claim.as_ref().and_then(|group| self.backend_of(&group.arn));
        let named_backend = binding.spec.as_ref().ok().map(Spec::backend);
        assignment.has_lost_its_backend = assignment.claim.is_some() && assignment.backend != named_backend;
        let as_recorded = cx.own_record(&tracked.key).filter(|_| !binding.is_readable).map(|record| record.spec.shared);
        assignment.shares = as_recorded.unwrap_or(binding.shared);
        assignment.leaves_targets_behind = assignment.leaving && self.keeps_targets();
        assignment
    }

    pub(super) fn keeps_targets(&self) -> bool {
        self.binding.keeps_targets || self.tracked.term.crd_is_going
    }

    /// It keeps the groups that it has had, but only to take dead targets out of them.
    fn resolve_refused(&self, problem: Problem) -> Assignment {
        let claim = self.current_claim().filter(|group| self.has_held(&group.arn));
        Assignment {
            access: claim.as_ref().and_then(|group| self.earlier_access_to(&group.arn)).flatten(),
            second_group: self.current_second_group().map(|group| SecondGroup {
                access: self.earlier_access_to(&group.arn).flatten(),
                backend: self.backend_of(&group.arn),
                group,
                task: SecondGroupTask::Freeze,
            }),
            claim,
            frozen: Some(problem),
            leaving: self.binding.deleting,
            ..Assignment::default()
        }
    }

    fn resolve_permitted(&self, out: &mut Outbox) -> Assignment {
        let mut assignment = self.find_group(out);
        assignment.leaving = self.binding.deleting;
        assignment.access = assignment.claim.as_ref().and_then(|group| self.access_to(&group.arn));
        assignment.frozen = self.misfit(&assignment);
        if assignment.frozen.is_none() && self.cx.policy.targets == TargetRules::Lbc {
            assignment.frozen = lbc::binding_left_to_lbc(self.binding, assignment.claim.as_deref());
        }
        if assignment.frozen.is_none() && self.cx.policy.yields_to_lbc {
            let is_moving = assignment.claim.as_ref().is_some_and(|group| !self.names(&group.arn));
            assignment.frozen = lbc::binding_put_off(self.binding, is_moving);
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

    /// The record, where it is ahead of what this replica remembers. A leader is ahead of its own.
    pub(super) fn newer_record(&self) -> Option<&Record> {
        let Self { cx, tracked, .. } = *self;
        let is_newer = !cx.role.is_active()
            || tracked.in_claim.record_changed_elsewhere
            || tracked.assignment.is_another_installs();
        cx.own_record(&tracked.key).filter(|_| is_newer)
    }

    pub(super) fn names(&self, arn: &Arn) -> bool {
        self.binding.names(arn)
    }

    /// Whether a group that the binding has had is still its business.
    pub(super) fn still_holds(&self, arn: &Arn) -> bool {
        // LBC forgets a group as soon as the spec names another. So does `assist`, as it will never clean up.
        let forgets = self.cx.policy.targets == TargetRules::Lbc && !self.cx.policy.yields_to_lbc;
        self.tracked.term.dropped.as_ref() != Some(arn) && (self.names(arn) || !forgets)
    }

    /// The group that the binding has had so far.
    fn current_claim(&self) -> Option<Arc<GroupInfo>> {
        let recorded = self.newer_record().and_then(|record| record.spec.target_group.as_ref());
        let remembered = self.tracked.assignment.claim.as_ref();
        [recorded, remembered].into_iter().flatten().find(|group| self.still_holds(&group.arn)).cloned()
    }

    fn has_held(&self, arn: &Arn) -> bool {
        let Self { cx, binding, tracked, .. } = *self;
        let shows_targets = |record: &Record| {
            let is_a_sharers = record.spec.shared && binding.has_been_served() && !record.is_refused();
            let is_unconfirmed = record.holdings_in(arn).is_some_and(|(_, holdings)| !holdings.unconfirmed.is_empty());
            is_unconfirmed || (record.is_about(arn) && (record.status.targets.is_some() || is_a_sharers))
        };
        (tracked.assignment.has_held_claim && tracked.arn() == Some(arn))
            || cx.own_record(&tracked.key).is_some_and(shows_targets)
    }

    /// A binding stays with its group until the one that its spec now names has taken over.
    fn find_group(&self, out: &mut Outbox) -> Assignment {
        let (claim, second) = (self.current_claim(), self.current_second_group());
        let second = second.filter(|second| claim.as_ref().is_none_or(|claim| claim.arn != second.arn));
        if self.cx.policy.yields_to_lbc && claim.is_some() {
            let second_group = second.map(|group| self.as_second_group(group, SecondGroupTask::Wait));
            return Assignment { claim, second_group, ..Assignment::default() };
        }
        let claim = match (claim, second) {
            (Some(claim), Some(second)) => return self.continue_move(claim, second),
            (claim, second) => claim.or(second),
        };
        let stay = Assignment { claim, ..Assignment::default() };
        let Some(named) = &self.binding.group else { return stay };
        if stay.claim.as_ref().is_some_and(|group| self.names(&group.arn)) {
            return stay;
        }
        // A deletion cleans the group that was managed, never one that was only named.
        if self.binding.deleting && (stay.claim.is_some() || self.tracked.term.dropped.is_some()) {
            return stay;
        }
        match self.catalog.find(&self.binding.access, named, out) {
            None => {
                let lookup = Lookup { access: self.binding.access.clone(), topic: Topic::Group, group: named.clone() };
                Assignment { awaiting: Some(lookup), ..stay }
            }
            Some(group) if stay.claim.is_none() => Assignment { claim: Some(group), ..stay },
            Some(group) => self.begin_move(stay, group),
        }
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
        let was_managed = self.has_held(&group.arn) || cx.own_record(&tracked.key).is_some_and(|it| it.spec.shared);
        let is_about_next_group = !self.names(&group.arn) && problem.reason == Reason::TargetGroupMismatch;
        // Targets that tgsync put there still go, and fields meant for the next group do not stop this one.
        if was_managed && (assignment.leaving || is_about_next_group) {
            return None;
        }
        Some(problem)
    }

    pub(super) fn apply_tenancy(&self, group: &GroupInfo, assignment: &mut Assignment) {
        let Self { cx, binding, tracked, .. } = *self;
        let access = self.access_to(&group.arn);
        let cached = self.catalog.cache().tags(&access, &group.arn);
        let tags = cached.as_ref().map(|(tags, _)| &**tags);
        assignment.own_ports_only =
            !plan::may_open_any_port(&cx.config.tenancy, &tracked.key.namespace, binding, tags.unwrap_or_default());
        match plan::permit(&cx.config.tenancy, &tracked.key.namespace, &access, tags) {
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
            assignment.awaiting = Some(Lookup { access, topic: Topic::Tags, group: GroupRef::Arn(group.arn.clone()) });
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
}
