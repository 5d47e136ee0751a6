//! The bindings: which group each one has, and which targets it wants there.
//!
//! Others read a [`TrackedBinding`] freely, and change one only through a method of [`Bindings`].

mod assignment;
mod attempts;
mod braking;
mod dependents;
mod earlier_spec;
mod gated;
mod grace;
mod group_events;
mod moving;
mod seat;
mod snapshot;
mod targets;
mod tasks;
mod tracked;

use std::collections::BTreeMap;

use assignment::Resolver;
pub use attempts::TaskOutcome;
pub use braking::SeenMembers;
use dependents::Dependents;
pub use moving::{SecondGroupTask, group_in_use};
pub use seat::{Say, Seat};
pub use tracked::TrackedBinding;

use super::{catalog::Catalog, context::Context, outbox::Outbox, worklist::Worklist};
use crate::{
    aws::Topic,
    cluster::{binding::Binding, index::Touched},
    model::{Arn, ObjectKey},
};

#[derive(Debug, Default)]
pub struct Bindings {
    all: BTreeMap<ObjectKey, Box<TrackedBinding>>,
    dependents: Dependents,
    term: BindingsTerm,
}

#[derive(Debug, Default)]
struct BindingsTerm {
    /// A snapshot in this term found the index right about every node, after so many watch outages.
    nodes_vouched: Option<u64>,
    crd_lacks_conditions: bool,
}

/// What a new plan means for the other parts.
#[derive(Debug, Default)]
pub struct Replanned {
    /// The binding that was tracked under this name is gone, though another may have its place.
    pub ended: bool,
    /// LBC has emptied or set its checkpoint, as it does before and after it changes the group.
    pub lbc_at_work: bool,
}

impl Bindings {
    pub fn get(&self, key: &ObjectKey) -> Option<&TrackedBinding> {
        self.all.get(key).map(Box::as_ref)
    }

    pub fn iter(&self) -> impl Iterator<Item = &TrackedBinding> {
        self.all.values().map(Box::as_ref)
    }

    pub fn onwards_from(&self, first: &ObjectKey) -> impl Iterator<Item = &TrackedBinding> + use<'_> {
        self.all.range(first..).map(|(_, tracked)| tracked.as_ref())
    }

    pub fn of_service(&self, service: &ObjectKey) -> impl Iterator<Item = &TrackedBinding> + use<'_> {
        self.dependents.of_service(service).filter_map(|key| self.get(key))
    }

    /// Has the bindings that a change bears on planned again.
    pub fn cluster_changed(&mut self, touched: &Touched, cx: &Context, work: &mut Worklist) {
        self.dependents.replan_touched(touched, cx, work);
        for key in &touched.records {
            if let Some(tracked) = self.all.get_mut(key) {
                tracked.record_changed(cx);
                work.replan(key);
            }
        }
    }

    pub fn term_began(&self, work: &mut Worklist) {
        for tracked in self.iter() {
            if tracked.assignment.leaving || tracked.second_arn().is_some() || !tracked.gated_pods.is_empty() {
                work.replan(&tracked.key);
            }
        }
    }

    pub fn term_ended(&mut self, work: &mut Worklist) {
        self.term = BindingsTerm::default();
        for tracked in self.all.values_mut() {
            tracked.term = Default::default();
            work.replan(&tracked.key);
        }
    }

    /// LBC has come or gone, and what was kept or done under the other rules no longer holds.
    pub fn policy_changed(&mut self, work: &mut Worklist) {
        for tracked in self.all.values_mut() {
            tracked.brake = Default::default();
            tracked.checkpoint_emptied = false;
            work.replan(&tracked.key);
        }
    }

    /// Works out a binding's group and targets afresh, from the index and the catalog.
    ///
    /// `occupant_of` gives a binding that manages a group now.
    pub fn replan(
        &mut self,
        key: &ObjectKey,
        cx: &Context,
        catalog: &mut Catalog,
        occupant_of: &dyn Fn(&Arn) -> Option<ObjectKey>,
        out: &mut Outbox,
    ) -> Replanned {
        let is_served = |binding: &&Binding| !binding.is_released() && cx.index.feeds.has_listed(&key.namespace);
        let binding = cx.index.binding(key).filter(is_served);
        let mut replanned = Replanned::default();

        let mut earlier = self.all.remove(key);
        if let Some(earlier) = &earlier {
            self.dependents.remove(earlier);
        }
        if let Some(ended) = earlier.take_if(|earlier| binding.is_none_or(|binding| binding.uid != earlier.uid)) {
            replanned.ended = true;
            if let Some(lookup) = &ended.assignment.awaiting {
                catalog.lookup_unwanted(lookup, key);
            }
        }
        let Some(binding) = binding else { return replanned };

        let is_new = earlier.is_none();
        let mut tracked = earlier.unwrap_or_else(|| Box::new(TrackedBinding::new(key, binding)));
        let assignment = Resolver { cx, catalog, occupant_of, binding, tracked: &tracked }.resolve(out);
        let before = std::mem::replace(&mut tracked.assignment, assignment);
        let same_group = !is_new && tracked.arn() == before.claim.as_ref().map(|group| &group.arn);
        if tracked.assignment.claim.is_some() {
            tracked.term.dropped = None;
        }
        tracked.term.takes_over = None;
        tracked.in_claim.cleanup_began &= same_group;
        tracked.in_second_group.cleanup_began &= same_group;
        replanned.lbc_at_work = same_group && tracked.checkpointed != binding.checkpointed;
        tracked.checkpointed = binding.checkpointed;
        tracked.update_targets(binding, same_group, cx);
        tracked.update_gated_pods(cx);

        if let Some(lookup) = &before.awaiting
            && before.awaiting != tracked.assignment.awaiting
        {
            catalog.lookup_unwanted(lookup, key);
        }
        if let Some(lookup) = &tracked.assignment.awaiting {
            catalog.lookup_wanted(lookup, key, tracked.read_rank(binding, cx));
            let names_dropped_group = tracked.term.dropped.as_ref().is_some_and(|gone| lookup.group.matches(gone));
            if before.claim.is_some() && names_dropped_group && lookup.topic == Topic::Group {
                catalog.lookup_known_to_fail(lookup, cx);
                tracked.assignment.unresolved = catalog.lookups().problem(lookup).cloned();
            }
        }
        self.dependents.insert(&tracked);
        self.all.insert(key.clone(), tracked);
        replanned
    }
}
