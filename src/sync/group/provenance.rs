//! Fills a group's roster: from its records, its ledgers, what its bindings want, and the cluster.

use std::collections::BTreeMap;

use super::{Group, ownership::Ownership, refresh::is_sound};
use crate::{
    cluster::{View, binding::Binding},
    model::{ObjectKey, Target, TargetId, Targets, Timestamp},
    plan::{Backer, Own, Update},
    sync::{
        binding::{Bindings, Seat},
        context::Context,
    },
};

impl Group {
    /// The order matters: a ledger overrules a record, and only what neither lists is a stranger.
    pub(super) fn update_roster(&mut self, owner: &ObjectKey, bindings: &Bindings, cx: &Context) {
        self.take_in_records(owner, cx);
        let wanted = self.wanted_with_backers(bindings, cx);
        if let Some(listed) = self.listed_in_ledgers(bindings) {
            let mut dates = BTreeMap::<&Target, Option<Timestamp>>::new();
            for ledger in self.managers(bindings).filter_map(|tracked| tracked.term.ledger.as_ref()) {
                for target in &ledger.targets {
                    let date = dates.entry(target).or_default();
                    *date = ledger.stored_at.max(*date);
                }
            }
            let dated = |target: &Target| dates.get(target).copied().flatten();
            self.roster.follow_ledgers(&listed, &wanted.keys().copied().collect(), dated);
            let roster = &self.roster;
            self.members.retain(|target| wanted.contains_key(target) || roster.knows(target));
        }
        self.sort_strangers(owner, &wanted, bindings, cx);

        let seats: Vec<Seat> = self.seats(bindings).collect();
        let kept = seats.iter().flat_map(|seat| &seat.desired().braking).flat_map(|braking| &braking.kept);
        let health = self.term.waits.take_reading();
        self.roster.update(&Update {
            wanted: &wanted,
            braked: &kept.map(|holder| holder.target).collect(),
            members: self.members.known(),
            is_settled: self.is_certain() && self.term.lbc.unchecked_change().is_none(),
            health: health.as_ref(),
            is_still_selected: &|own| seats.iter().any(|seat| is_still_selected(own, *seat, cx)),
            now: cx.now,
        });
    }

    /// Those of every binding here, so that an heir inherits the targets of the one that leaves.
    fn take_in_records(&mut self, owner: &ObjectKey, cx: &Context) {
        if !cx.role.is_active() && cx.own_record(owner).is_some_and(|record| !cx.is_restored(record)) {
            self.roster.forget_records();
        }
        for key in &self.bindings {
            let Some(record) = cx.own_record(key) else { continue };
            let Some((listed, holdings)) = record.holdings_in(&self.arn) else { continue };
            // The slices show how far the writer's view had come, but only for the binding's own endpoints.
            let is_of_its_endpoints = record.is_about(&self.arn) && !record.spec.shared;
            let dated = record.status.endpoints_changed_at.filter(|_| is_of_its_endpoints).or(record.stored_at);
            self.roster.take_in(listed, holdings, dated, cx.now);
            // Once the group is shared, the targets of others are none of its business.
            if record.spec.shared || !self.is_shared {
                self.roster.take_in_foreign(&holdings.foreign);
            }
            if self.is_shared {
                let from_before_sharing = if record.spec.shared { &[] } else { listed };
                for target in from_before_sharing.iter().chain(&holdings.unconfirmed) {
                    self.roster.claim(target, Backer::OlderThan(dated)).lacks_a_ledger = true;
                }
            }
        }
    }

    fn wanted_with_backers(&self, bindings: &Bindings, cx: &Context) -> BTreeMap<Target, Backer> {
        let mut wanted = BTreeMap::new();
        for seat in self.seats(bindings) {
            let desired = seat.desired();
            let of_node = desired.service.map_or(Backer::OlderThan(None), Backer::Object);
            let is_podless = cx.index.binding(&seat.tracked.key).is_some_and(|binding| binding.podless);
            let of_address = if is_podless { Backer::Podless } else { Backer::OlderThan(None) };
            for target in &desired.targets {
                wanted.entry(*target).or_insert(if target.address().is_some() { of_address } else { of_node });
            }
            wanted.extend(desired.pods.iter().map(|(target, _, uid)| (*target, Backer::Object(*uid))));
        }
        wanted
    }

    /// What the ledgers of a shared group list, once every one is read.
    pub(super) fn listed_in_ledgers(&self, bindings: &Bindings) -> Option<Targets> {
        if !matches!(self.ownership, Ownership::Shared { .. }) {
            return None;
        }
        if let Some(followed) = self.term.lbc.our_shared_targets() {
            return Some(followed.clone());
        }
        let mut listed = Targets::new();
        for tracked in self.managers(bindings) {
            listed.extend(&tracked.term.ledger.as_ref()?.targets);
        }
        Some(listed)
    }

    /// Finds whose each member is that nothing has shown to be our own.
    fn sort_strangers(
        &mut self,
        owner: &ObjectKey,
        wanted: &BTreeMap<Target, Backer>,
        bindings: &Bindings,
        cx: &Context,
    ) {
        let Some(members) = self.members.known() else { return };
        if self.members.trusted().is_some() {
            self.roster.retain_foreign(members);
        }
        let is_a_stranger = |member: &&Target| !wanted.contains_key(member) && self.roster.get(member).is_none();
        let strangers: Vec<Target> = members.iter().filter(is_a_stranger).copied().collect();
        if strangers.is_empty() {
            return;
        }
        let services: Vec<ObjectKey> = self.seats(bindings).filter_map(|seat| service_of(seat, cx)).collect();
        let unrecorded = self.served_without_a_record(owner, cx);
        for target in strangers {
            let is_new = !self.roster.foreign().contains_key(&target);
            let selected = services.iter().find_map(|service| selected_backer(&target, service, cx));
            let reused = unrecorded.filter(|_| is_new).and_then(|binding| newer_holder(&target, owner, binding, cx));
            match selected.or(reused) {
                Some(backer) => self.roster.claim(&target, backer).lacks_a_ledger = self.is_shared,
                None => self.roster.disclaim(&target),
            }
        }
    }

    /// The owner, if it has had targets here of which no record tells.
    pub(super) fn served_without_a_record<'a>(&self, owner: &ObjectKey, cx: &'a Context) -> Option<&'a Binding> {
        let binding = cx.index.binding(owner).filter(|binding| binding.has_been_served() && !self.is_shared)?;
        let tells_all = cx.own_record(owner).is_some_and(|record| {
            !record.is_about(&self.arn) || (record.status.targets.is_some() && is_sound(record, binding, cx))
        });
        (!tells_all).then_some(binding)
    }
}

pub(super) fn service_of(seat: Seat, cx: &Context) -> Option<ObjectKey> {
    let key = &seat.tracked.key;
    Some(key.sibling(&cx.index.binding(key)?.spec.as_ref().ok()?.service))
}

/// The backer of a target that is a pod of the Service, or a node on one of its node ports.
fn selected_backer(target: &Target, key: &ObjectKey, cx: &Context) -> Option<Backer> {
    let service = cx.index.service(key)?;
    match target.id {
        TargetId::Ip(address) => {
            // A pod that is ending holds no address, but its slice still lists it.
            let listed = || {
                let mut endpoints = cx.index.slices(key).into_iter().flat_map(|slice| &slice.endpoints);
                let endpoint = endpoints.find(|it| it.address == address && it.pod.is_some())?;
                Some(endpoint.pod_uid.map_or(Backer::OlderThan(None), Backer::Object))
            };
            cx.index.selected_pod(key, target).map(|pod| Backer::Object(pod.uid)).or_else(listed)
        }
        TargetId::Instance(instance) => {
            let is_a_node = || cx.index.nodes().iter().any(|(_, node)| node.instance == Some(instance));
            (service.node_ports().any(|port| port == target.port) && is_a_node()).then_some(Backer::Object(service.uid))
        }
    }
}

/// The backer, if a pod of this cluster that is newer than the binding has the target's address. One of the binding's
/// namespace may be a pod that its selector has left. Any other only reuses the address.
fn newer_holder(target: &Target, key: &ObjectKey, binding: &Binding, cx: &Context) -> Option<Backer> {
    let newer = cx.index.pods_at(target.address()?).filter(|(_, pod)| !pod.existed_at(binding.created_at));
    let (holder, pod) = newer.max_by_key(|(holder, _)| holder.namespace == key.namespace)?;
    Some(if holder.namespace == key.namespace { Backer::Object(pod.uid) } else { Backer::Gone })
}

fn is_still_selected(own: &Own, seat: Seat, cx: &Context) -> bool {
    let is_unready = seat.desired().unready_at(&own.target).is_some();
    is_unready || service_of(seat, cx).is_some_and(|service| cx.index.selected_pod(&service, &own.target).is_some())
}
