//! Endpoints that a slice listed before the watch on pods brought their pod.
//!
//! The same write of the slice may have dropped what they replace. Were they dated by their pod's
//! arrival, that removal would be the older, and would go first.

use std::collections::{BTreeMap, BTreeSet};

use super::Desired;
use crate::model::{Instant, Target, Targets};

/// When each was first listed. They have no QUIC id, which comes from the pod.
#[derive(Debug, Default)]
pub struct Latecomers(BTreeMap<Target, Instant>);

impl Latecomers {
    /// Follows a change of plan. An endpoint that was listed before has lost its pod, and is not late.
    pub fn follow(&mut self, old: &Desired, new: &Desired, now: Instant) {
        let mut all = std::mem::take(&mut self.0);
        self.0.extend(all.extract_if(.., |target, _| target.has_place_in(&new.targets)));
        if new.unknown_pods.is_empty() {
            return;
        }
        let unknown: BTreeSet<_> = new.unknown_pods.iter().collect();
        let listed: Targets = old.excluded.iter().map(|(target, _)| target).chain(&old.targets).copied().collect();
        for (target, _) in new.excluded.iter().filter(|(_, pod)| pod.as_ref().is_some_and(|pod| unknown.contains(pod)))
        {
            let since = all.get(target).copied().or((!target.has_place_in(&listed)).then_some(now));
            self.0.extend(since.map(|since| (*target, since)));
        }
    }

    /// The dates for a diff. Those that `wanted` has by now are given for the last time.
    pub fn take_dates(&mut self, wanted: &Targets) -> BTreeMap<Target, Instant> {
        let all = std::mem::take(&mut self.0);
        self.0.extend(all.iter().filter(|(target, _)| !target.has_place_in(wanted)));
        all
    }
}
