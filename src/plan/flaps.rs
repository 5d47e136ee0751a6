//! Which pods and nodes keep losing their readiness, and until when each should stay out.
//!
//! Each flip costs a write for every group that has the target, so one sick node can take the whole quota.

use std::{collections::BTreeMap, time::Duration};

use super::Desired;
use crate::model::{Instant, Target, Uid};

/// The wait doubles with each failure, but no target stays out for more than so many steady periods in all.
const LONGEST_HOLD: u32 = 8;
/// After so many without a failure, the earlier ones are forgotten.
const REMEMBERED_FOR: u32 = 2 * LONGEST_HOLD;

/// What one binding remembers. Every replica builds its own, from the same events.
#[derive(Debug, Default)]
pub struct Flaps(BTreeMap<Target, Flap>);

#[derive(Debug)]
struct Flap {
    /// `None` for a node.
    pod: Option<Uid>,
    failures: u32,
    failed_at: Instant,
    /// When it was last let in, and then failed.
    out_since: Instant,
    /// `None` while it is unready.
    held_until: Option<Instant>,
}

impl Flap {
    /// A pod's first failure is free. A node's is not, since every instance binding has that node.
    fn hold_ends(&self, steady_period: Duration, now: Instant) -> Instant {
        let doublings = self.failures.checked_sub(if self.pod.is_some() { 2 } else { 1 });
        let periods = doublings.map_or(0, |times| 2u32.saturating_pow(times).min(LONGEST_HOLD));
        (now + steady_period * periods).min(self.out_since + steady_period * LONGEST_HOLD)
    }
}

impl Flaps {
    pub fn targets_changed(&mut self, old: &Desired, new: &Desired, steady_period: Duration, now: Instant) {
        let failed =
            new.unready.iter().filter(|it| old.targets.contains(&it.target) && !new.targets.contains(&it.target));
        for holder in failed {
            let pod = holder.pod.as_ref().map(|(_, uid)| *uid);
            let earlier = self.0.get(&holder.target).filter(|flap| flap.pod == pod);
            let failures = earlier.map_or(0, |flap| flap.failures).saturating_add(1);
            let still_out = earlier.filter(|flap| flap.held_until.is_none_or(|until| until > now));
            let out_since = still_out.map_or(now, |flap| flap.out_since);
            self.0.insert(holder.target, Flap { pod, failures, failed_at: now, out_since, held_until: None });
        }
        self.0.retain(|target, flap| !new.targets.contains(target) || new.pod_behind(target) == flap.pod);
        for (target, flap) in &mut self.0 {
            if flap.held_until.is_none() && new.targets.contains(target) {
                flap.held_until = Some(flap.hold_ends(steady_period, now));
            }
        }
    }

    pub fn expire(&mut self, steady_period: Duration, now: Instant) {
        self.0.retain(|_, flap| flap.failed_at + steady_period * REMEMBERED_FOR > now);
    }

    /// The targets that are ready again but have not been so for long enough, each with when it went out.
    pub fn unsteady(&self, now: Instant) -> impl Iterator<Item = (Target, Instant)> {
        let held = self.0.iter().filter(move |(_, flap)| flap.held_until.is_some_and(|until| until > now));
        held.map(|(target, flap)| (*target, flap.out_since))
    }

    /// When each hold ends, and when all can be forgotten.
    pub fn timers(&self, steady_period: Duration) -> impl Iterator<Item = Instant> {
        let forgotten_at = self.0.values().map(|flap| flap.failed_at + steady_period * REMEMBERED_FOR).max();
        self.0.values().filter_map(|flap| flap.held_until).chain(forgotten_at)
    }
}
