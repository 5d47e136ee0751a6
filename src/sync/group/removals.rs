//! Puts a group's unwanted members to the rule for removals, which is in `plan::removal`.

use super::{Group, cues::Cue, provenance::service_of};
use crate::{
    cluster::View,
    config::ForeignTargets,
    model::{Health, ObjectKey, Safeguard, Target, Targets},
    plan::{self, Backer, Circumstances, Kind, Liveness, Order, Unwanted},
    sync::{
        binding::{Bindings, Say, Seat},
        context::Context,
    },
};

impl Group {
    /// Decides which unwanted members stay. Returns what could change that without the bindings' notice.
    pub(super) fn decide_removals(&mut self, owner: &ObjectKey, bindings: &Bindings, cx: &Context) -> Vec<Cue> {
        let seats: Vec<Seat> = self.seats(bindings).collect();
        let mut cues = Vec::new();
        let mut unwanted = Vec::new();
        if self.is_managed() {
            unwanted = self.unwanted_members(&seats, cx);
            cues.extend(unwanted.iter().filter(|it| it.kind != Kind::Foreign).map(|it| Cue::of(&it.target)));
            cues.extend(self.give_orders(&mut unwanted, &seats, cx));
        }
        let braked = seats.iter().flat_map(|seat| &seat.desired().braking).flat_map(|braking| &braking.kept);
        cues.extend(braked.filter(|holder| holder.pod.is_none()).map(|holder| Cue::of(&holder.target)));

        let wanted_members = || self.roster.own().filter(|own| own.is_wanted() && self.has_member(&own.target));
        let circumstances = Circumstances {
            has_wanted_member: wanted_members().next().is_some(),
            has_healthy_wanted_member: wanted_members().any(|own| own.health == Some(Health::Healthy)),
            is_full: self.term.refusals.is_full(),
            has_made_room: self.term.refusals.has_made_room(),
            has_lost_its_record: self.served_without_a_record(owner, cx).is_some(),
            adopts: seats.iter().any(|seat| adopts(*seat, cx)),
        };
        self.is_first_contact = !circumstances.adopts && self.meets_only_strangers(owner, &seats, cx);
        self.stays = plan::stays(&unwanted, circumstances);
        cues
    }

    fn unwanted_members(&mut self, seats: &[Seat], cx: &Context) -> Vec<Unwanted> {
        let Some(members) = self.members.known() else { return Vec::new() };
        let takes_podless = seats.iter().any(|seat| cx.index.binding(&seat.tracked.key).is_some_and(|it| it.podless));
        let liveness =
            Liveness::new(&cx.index, self.bindings.iter().map(|key| &key.namespace).collect(), takes_podless);
        let with_time_left: Targets = self.with_time_left(cx).collect();
        let mut unwanted = Vec::new();
        for own in self.roster.unwanted_mut().filter(|own| members.contains(&own.target)) {
            let mut kind = Kind::Dead;
            // A snapshot may have shown a frozen binding a pod that the index still lacks.
            let is_planned = seats.iter().any(|seat| seat.planned().targets.contains(&own.target));
            let living = liveness.living_backer(&own.target, own.backer);
            // A stopping pod has given up its address, which then looks like one with no pod behind it.
            let living = living.filter(|it| *it != Backer::Podless || !self.stopping.contains_key(&own.target));
            if let Some(backer) = living.or(is_planned.then_some(own.backer)) {
                own.backer = backer;
                // Its absence may be passing, and is waited out before any read.
                let is_in_grace = seats.iter().any(|seat| seat.tracked.gives_grace_to(&own.target, cx.now));
                kind = Kind::Live { is_covered: own.is_covered() || is_in_grace };
            }
            own.is_dead = kind == Kind::Dead;
            if own.is_dead && !own.is_covered() && with_time_left.contains(&own.target) {
                kind = Kind::Stopping;
            }
            unwanted.push(Unwanted {
                target: own.target,
                kind,
                order: Order::None,
                health: own.health_since_unwanted(),
            });
        }
        let is_fresh = self.term.waits.health_is_fresh(cx.now);
        for (target, health) in self.roster.foreign().iter().filter(|(target, _)| members.contains(target)) {
            // One that was failing a while ago may work by now.
            let health = health.filter(|health| is_fresh || plan::is_working(Kind::Foreign, *health));
            unwanted.push(Unwanted { target: *target, kind: Kind::Foreign, order: Order::None, health });
        }
        unwanted
    }

    /// Returns the pods for whose sake a replacement is expected.
    fn give_orders(&self, unwanted: &mut [Unwanted], seats: &[Seat], cx: &Context) -> Vec<Cue> {
        let live: Vec<Target> =
            unwanted.iter().filter(|it| matches!(it.kind, Kind::Live { .. })).map(|it| it.target).collect();
        let mut cues = Vec::new();
        let mut orders = Vec::new();
        for seat in seats {
            let order = if seat.say() != Say::Full {
                Order::Freeze
            } else if seat.is_leaving() {
                Order::Leave
            } else if live.is_empty()
                || lists_a_replacement(*seat, cx)
                || live.iter().any(|it| is_yet_to_be_listed(it, *seat, cx))
            {
                Order::None
            } else {
                Order::NoReplacement
            };
            let successor = if order == Order::NoReplacement { newly_selected_pod(*seat, &live, cx) } else { None };
            orders.push((order, successor.is_some()));
            cues.extend(successor.map(Cue::Pod));
        }
        for it in unwanted {
            let order_of = |index: usize| {
                let (order, has_a_successor) = orders[index];
                let is_left_behind = it.target.address().is_some() && !is_selected(&it.target, seats[index], cx);
                if has_a_successor && is_left_behind { Order::None } else { order }
            };
            let speakers = self.speakers_for(&it.target, seats, cx);
            it.order = speakers.into_iter().map(order_of).min().unwrap_or(Order::Freeze);
        }
        cues
    }

    /// Indexes into `seats`. In a shared group, a target is for those to decide about whose Service selects it,
    /// or else whose ledger lists it or is yet to be read.
    fn speakers_for(&self, target: &Target, seats: &[Seat], cx: &Context) -> Vec<usize> {
        let those = |test: &dyn Fn(Seat) -> bool| (0..seats.len()).filter(|index| test(seats[*index])).collect();
        let lists_it = |seat: Seat| seat.tracked.term.ledger.as_ref().is_none_or(|it| it.targets.contains(target));
        let choices: [Vec<usize>; 2] = [those(&|seat| is_selected(target, seat, cx)), those(&lists_it)];
        choices.into_iter().find(|chosen| self.is_shared && !chosen.is_empty()).unwrap_or_else(|| those(&|_| true))
    }

    /// Whether a binding that is new to this cluster finds working targets of others, and none of its own.
    /// It may be a restored copy, or name the wrong group.
    fn meets_only_strangers(&self, owner: &ObjectKey, seats: &[Seat], cx: &Context) -> bool {
        let is_new = cx.index.binding(owner).is_some_and(|binding| !binding.has_been_served());
        let may_work = |health: &Option<Health>| health.is_none_or(|health| plan::is_working(Kind::Foreign, health));
        is_new
            && !self.is_shared
            && seats.iter().any(|seat| seat.say() == Say::Full && !seat.is_leaving())
            && self.roster.foreign().values().any(may_work)
            && !self.roster.own().any(|own| own.may_be_registered)
            && !Safeguard::ForeignTargets.is_removed()
    }
}

/// Whether the binding wants some target, or has an endpoint or a node that may yet become one.
fn lists_a_replacement(seat: Seat, cx: &Context) -> bool {
    let desired = seat.desired();
    let awaits_readiness = cx.config.brake.enabled && !desired.unready.is_empty();
    !desired.targets.is_empty() || !desired.awaited.is_empty() || !desired.portless.is_empty() || awaits_readiness
}

/// Adoption is meant for the group that the binding names, and not for one that it named by mistake.
fn adopts(seat: Seat, cx: &Context) -> bool {
    let is_told_to = cx.config.sync.foreign_targets == ForeignTargets::Remove
        || cx.index.binding(&seat.tracked.key).is_some_and(|binding| binding.adopts);
    is_told_to && !(seat.is_second() && seat.is_leaving())
}

pub(super) fn is_selected(target: &Target, seat: Seat, cx: &Context) -> bool {
    service_of(seat, cx).is_some_and(|service| cx.index.selected_pod(&service, target).is_some())
}

/// Whether the Service selects the target's pod, and no slice says anything of it. The slice controller is behind.
fn is_yet_to_be_listed(target: &Target, seat: Seat, cx: &Context) -> bool {
    let desired = seat.desired();
    !desired.backend.is_missing() && !desired.excludes(target.id) && is_selected(target, seat, cx)
}

/// A pod that the Service selects, if its selector has moved away from some of `live`. No slice lists
/// a pod before it has an address.
fn newly_selected_pod(seat: Seat, live: &[Target], cx: &Context) -> Option<ObjectKey> {
    let key = service_of(seat, cx).filter(|_| !seat.desired().backend.is_missing())?;
    let service = cx.index.service(&key)?;
    if live.iter().all(|target| target.address().is_none() || cx.index.selected_pod(&key, target).is_some()) {
        return None;
    }
    let selected = cx.index.pods_in(&key.namespace).filter(|(_, pod)| !pod.is_ending && service.selects(&pod.labels));
    selected.map(|(name, _)| name).min().map(|name| key.sibling(name))
}
