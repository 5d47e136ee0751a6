//! Paces evictions, so that every evicted pod's target can be removed in time.
//!
//! Any replica may be asked. Each sees the account's backlog in its own plans, but not what the others have only
//! just admitted, so it admits its share of the room.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::Duration,
};

use super::{
    binding::{Bindings, Say},
    context::Context,
    dispatch::Scheduler,
};
use crate::{
    cluster::{View, objects::Truth},
    model::{Arn, Instant, ObjectKey},
    plan,
    schedule::{MARGIN, Queue},
};

/// By then an admitted eviction has shown in the backlog, unless a disruption budget has refused it.
const RESERVED_FOR: Duration = Duration::from_secs(4);
/// Longer than any evictor waits before it asks again.
const REMEMBERED_FOR: Duration = Duration::from_secs(15);

#[derive(Clone, Debug)]
pub struct Eviction {
    pub pod: ObjectKey,
    /// It takes the place of the pod's own grace period.
    pub grace: Option<Duration>,
    pub is_dry_run: bool,
}

/// Why an eviction must wait.
#[derive(Clone, Copy, Debug)]
pub struct Hold {
    groups_ahead: usize,
    wait: Duration,
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "tgsync holds this eviction for up to about {} s: the pod would stop while its load balancer still \
             sends to it, because AWS's quota must first serve other target groups ({} now)",
            self.wait.as_secs().max(1),
            self.groups_ahead,
        )
    }
}

#[derive(Debug, Default)]
pub struct Evictions {
    /// When each pod's eviction was last admitted, and the groups that it is to be removed from.
    admitted: BTreeMap<ObjectKey, (Instant, Vec<Arn>)>,
    /// When each pod's eviction was last held.
    held: Queue<ObjectKey, Instant>,
}

/// The other parts, as an eviction needs them.
#[derive(Clone, Copy)]
pub struct Parts<'a> {
    pub cx: &'a Context,
    pub bindings: &'a Bindings,
    pub scheduler: &'a Scheduler,
}

/// For each group that the pod would have to leave, how long that removal may take.
type Slacks = BTreeMap<Arn, Duration>;

impl Evictions {
    pub fn review(&mut self, eviction: &Eviction, parts: Parts) -> Result<(), Hold> {
        let now = parts.cx.now;
        let slacks = slacks(eviction, parts);
        let verdict = slacks.keys().try_for_each(|arn| self.find_room(&eviction.pod, arn, &slacks, parts));
        if !eviction.is_dry_run && !slacks.is_empty() {
            self.held.set(&eviction.pod, verdict.is_err().then_some(now + REMEMBERED_FOR));
            if verdict.is_ok() {
                self.admitted.insert(eviction.pod.clone(), (now, slacks.into_keys().collect()));
            }
        }
        verdict
    }

    pub fn forget_old(&mut self, now: Instant) {
        self.admitted.retain(|_, (at, _)| now - *at < REMEMBERED_FOR);
        while self.held.pop_through(now).is_some() {}
    }

    /// Whether the account of one of the pod's groups has room for all its removals there.
    fn find_room(&self, pod: &ObjectKey, arn: &Arn, slacks: &Slacks, parts: Parts) -> Result<(), Hold> {
        let Parts { cx, scheduler, .. } = parts;
        let Some((key, account)) = scheduler.account_of(arn) else { return Ok(()) };
        let deadline = cx.now + slacks[arn];
        // One call removes any number of a group's targets.
        let costs_a_call = |arn: &&Arn| {
            !account.drain.has_a_call_for(arn, deadline, cx.now)
                && scheduler.account_of(arn).is_some_and(|(it, _)| it == key)
        };
        let reserved: BTreeSet<&Arn> = self.reserved(cx.now).filter(costs_a_call).collect();
        let needed = slacks.keys().filter(costs_a_call).filter(|arn| !reserved.contains(arn)).count();
        let backlog = account.drain.groups_until(deadline, cx.now);
        if needed == 0 || backlog + reserved.len() == 0 || account.drain.is_stalled(cx.now) {
            return Ok(());
        }

        let rate = account.removal_rate(cx);
        let capacity = rate * slacks[arn].saturating_sub(MARGIN).as_secs_f64();
        // A drain leaves up to half of the quota to other writes, among which are its own pods' replacements.
        let others = (account.writes.without_a_deadline(cx.now) as f64).min(capacity / 2.0);
        let mut share = (capacity - backlog as f64 - others) / f64::from(*cx.config.webhook.replicas);
        // Pods that a disruption budget keeps refusing must not take all the room from the others.
        if self.admitted.contains_key(pod) {
            share /= 2.0;
        }
        if (reserved.len() + needed) as f64 <= share && !account.drain.is_behind(cx.now) {
            return Ok(());
        }
        let groups_ahead = backlog + reserved.len();
        Err(Hold { groups_ahead, wait: Duration::from_secs_f64((groups_ahead + self.held.count()) as f64 / rate) })
    }

    /// The groups of the pods that were only just admitted.
    fn reserved(&self, now: Instant) -> impl Iterator<Item = &Arn> {
        self.admitted.values().filter(move |(at, _)| now - *at < RESERVED_FOR).flat_map(|(_, groups)| groups)
    }
}

/// Empty for a pod that waiting would not help: it gets no traffic, has too short a sleep, or stops anyway.
fn slacks(eviction: &Eviction, Parts { cx, bindings, .. }: Parts) -> Slacks {
    let mut slacks = Slacks::new();
    let ObjectKey { namespace, name } = &eviction.pod;
    let Some(pod) = cx.index.pod(namespace, name).filter(|pod| !pod.is_ending) else { return slacks };
    let node = pod.node.as_ref().and_then(|node| cx.index.node(node));
    if node.is_none_or(|node| node.ready != Truth::True || node.is_being_reclaimed()) {
        return slacks;
    }
    let services = cx.index.services_listing(&eviction.pod);
    for tracked in services.iter().flat_map(|service| bindings.of_service(service)) {
        let Some(binding) = cx.index.binding(&tracked.key) else { continue };
        for (arn, seat) in tracked.arns().map(|arn| (arn, tracked.seat_in(arn))) {
            let propagation = plan::propagation(binding, seat.group(), &cx.config.drain);
            let targets = seat.desired().pods.iter().filter(|(_, it, _)| it == name && seat.say() != Say::None);
            let sleeps = targets.filter_map(|(target, ..)| pod.sleep_on(target.port));
            let sleep = sleeps.min().map(|sleep| sleep.min(eviction.grace.unwrap_or(sleep)));
            if let Some(sleep) = sleep.filter(|sleep| *sleep > propagation) {
                slacks.insert(arn.clone(), sleep - propagation);
            }
        }
    }
    slacks
}
