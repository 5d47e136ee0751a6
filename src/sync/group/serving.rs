//! Whether a binding's targets can take traffic, from its plan and from the reads that are made anyway.

use std::collections::BTreeMap;

use super::{BindingInGroup, Group};
use crate::{
    aws::Member,
    cluster::View,
    model::{Health, HealthCount, Operation, Serving, ServingReason, Target},
    sync::{
        binding::{Bindings, Seat, TrackedBinding},
        context::Context,
        outbox::Purpose,
    },
};

impl BindingInGroup<'_> {
    /// `None` while nothing is known of that.
    pub fn serving(&self) -> Option<Serving> {
        let Self { cx, tracked, binding, .. } = *self;
        let group = self.managed_group().filter(|_| !binding.deleting)?;
        let seat = tracked.seat_in(&group.arn);
        // At first contact replicas may differ in what their brakes would keep.
        if !group.is_first_contact && self.has_no_target_in(group) {
            return tracked.why_no_target(binding, cx);
        }
        let is_held_up = self.is_late_in(group) || group.is_first_contact || cx.policy.is_dry();
        if is_held_up && group.members.known().is_some() && !group.targets_of(seat).any(|it| group.has_member(it)) {
            let message = "none of its targets is registered yet: the condition Ready says why";
            return Some(Serving::new(ServingReason::NotRegistered, message));
        }
        last_reading(tracked, cx)
    }

    /// An endpoint that only moves between slices is in none for a moment, so the removal has to be made or late.
    fn has_no_target_in(&self, group: &Group) -> bool {
        let is_decided = || self.oldest_change_in(group).is_none() || self.is_late_in(group) || self.cx.policy.is_dry();
        group.targets_of(self.tracked.seat_in(&group.arn)).next().is_none() && is_decided()
    }
}

/// This term's, or else the record's.
fn last_reading(tracked: &TrackedBinding, cx: &Context) -> Option<Serving> {
    if let Some(reading) = &tracked.term.reading {
        return Some((**reading).clone());
    }
    let record = cx.own_record(&tracked.key).filter(|record| tracked.arn().is_some_and(|arn| record.is_about(arn)))?;
    record.serving().filter(|serving| serving.count.is_some() && !cx.policy.is_dry())
}

impl Group {
    /// What the binding wants here, and its own targets that stay.
    fn targets_of<'a>(&'a self, seat: Seat<'a>) -> impl Iterator<Item = &'a Target> {
        let is_its_own = move |target: &&Target| match &seat.tracked.term.ledger {
            Some(ledger) if self.is_shared => ledger.targets.contains(target),
            _ => self.roster.get(target).is_some(),
        };
        seat.desired().targets.iter().chain(self.stays.keys().filter(is_its_own))
    }

    /// Whether the binding's last target is out, so that the last read says nothing of its next ones.
    pub(super) fn has_nothing_of(&self, seat: Seat) -> bool {
        self.diff.pending(Operation::Deregister).is_empty() && self.targets_of(seat).next().is_none()
    }

    /// Gives each binding what a read shows of its targets, unless that is no news.
    pub(super) fn share_health(
        &self,
        members: &BTreeMap<Target, Member>,
        purpose: Purpose,
        bindings: &mut Bindings,
        cx: &Context,
    ) {
        for key in self.ownership.managers() {
            let Some(tracked) = bindings.get(key).filter(|tracked| tracked.arn() == Some(&self.arn)) else { continue };
            let Some(new) = self.reading(tracked.seat_in(&self.arn), members, cx) else { continue };
            let is_no_news = |old: Serving| {
                // A rollout's polls see the count go up and down again.
                let was_whole = old.count.is_some_and(|count| count.healthy == count.targets);
                let is_passing = purpose == Purpose::Gate && was_whole && new.reason == ServingReason::Healthy;
                is_passing || (old.reason, &old.message) == (new.reason, &new.message)
            };
            if !last_reading(tracked, cx).is_some_and(is_no_news) {
                bindings.health_read(key, new);
            }
        }
    }

    /// `None` if the read says nothing of the binding's targets.
    fn reading(&self, seat: Seat, members: &BTreeMap<Target, Member>, cx: &Context) -> Option<Serving> {
        let mut own: Vec<(&Target, &Member)> =
            self.targets_of(seat).filter_map(|it| members.get_key_value(it)).collect();
        own.retain(|(_, member)| member.health != Health::NotReported);
        let with = |health: Health| own.iter().copied().filter(move |(_, member)| member.health == health);
        let first = *own.first()?;
        let (healthy, targets) = (with(Health::Healthy).count(), own.len());
        let tally = format!("{healthy} of {targets} targets healthy");
        let (reason, message) = match with(Health::Unhealthy).next() {
            None if healthy > 0 => (ServingReason::Healthy, tally),
            Some(sick) if healthy > 0 => (ServingReason::SomeUnhealthy, format!("{tally}; {}", in_aws_words(sick))),
            Some(sick) => {
                let (reason, cause) = likely_cause(sick, seat, cx);
                (reason, format!("{cause}; {tally}, and {}", in_aws_words(sick)))
            }
            None if &*first.1.reason == NOT_IN_USE => (
                ServingReason::NoLoadBalancer,
                format!("no load balancer uses the group: add it to a listener or a rule; {}", in_aws_words(first)),
            ),
            None => {
                (ServingReason::HealthUnknown, format!("no target has passed a health check; {}", in_aws_words(first)))
            }
        };
        let count = HealthCount { healthy: healthy as u32, targets: targets as u32, read_at: cx.wall };
        Some(Serving { count: Some(count), ..Serving::new(reason, message) })
    }
}

const NOT_IN_USE: &str = "Target.NotInUse";

fn in_aws_words((target, member): (&Target, &Member)) -> String {
    let details: Vec<&str> = [&*member.reason, &*member.description].into_iter().filter(|it| !it.is_empty()).collect();
    format!("AWS calls {target} {} ({})", member.state, details.join(": "))
}

fn likely_cause((target, member): (&Target, &Member), seat: Seat, cx: &Context) -> (ServingReason, String) {
    if target.address().is_none()
        && let Some(lack) = seat.tracked.why_no_endpoint(cx)
    {
        return (lack.reason, lack.message.into());
    }
    let pod = seat.pod_behind(target).and_then(|name| cx.index.pod(&seat.tracked.key.namespace, name));
    let declared: Vec<u16> = pod.into_iter().flat_map(|pod| &pod.ports).map(|port| port.number).collect();
    let advice = match &*member.reason {
        NOT_IN_USE => "enable their zone on the load balancer",
        "Target.ResponseCodeMismatch" => "check the path and the success codes of the group's health check",
        "Target.InvalidState" | "Target.IpUnusable" => {
            "check that the instance runs, and the address is not a load balancer's"
        }
        _ if !declared.is_empty() && !declared.contains(&target.port) => {
            let message = format!(
                "the port is probably wrong, as its targets have port {} and the pod declares {}: \
                 check the Service's targetPort",
                target.port, declared[0]
            );
            return (ServingReason::WrongPort, message);
        }
        "Target.Timeout" => "check that security groups let the load balancer reach them, and that they answer",
        _ => "check that they listen on the port of the group's health check, and that security groups allow it",
    };
    (ServingReason::Unhealthy, format!("its targets are unhealthy: {advice}"))
}
