//! How long AWS's quota needs for the largest changes that this cluster can make.

use std::collections::{BTreeMap, BTreeSet};

use super::{Check, Subject, workload::Workload};
use crate::{
    cli::output::{count, span},
    config::Config,
    model::{AccountId, Name},
};

/// A replacement is one registration and one removal.
const WRITES_PER_REPLACEMENT: usize = 2;
/// The notice that a Spot instance gets, in seconds.
const LONGEST_GOOD_DRAIN: u64 = 120;

/// What draws on one account's quota.
#[derive(Default)]
struct Load<'a> {
    /// Every node is a target of each of these.
    instance_bindings: usize,
    /// How many `ip` bindings have a pod on each node.
    bindings_on: BTreeMap<&'a Name, usize>,
    pod_targets: usize,
}

impl Load<'_> {
    /// With the node that it is, unless any would cost the same.
    fn largest_drain(&self) -> (usize, Option<&Name>) {
        let busiest = self.bindings_on.iter().max_by_key(|(_, bindings)| **bindings);
        let bindings = self.instance_bindings + busiest.map_or(0, |(_, bindings)| *bindings);
        (bindings * WRITES_PER_REPLACEMENT, busiest.map(|(node, _)| *node))
    }
}

pub fn check(workload: &Workload, config: &Config) -> Check {
    let mut loads = BTreeMap::<Option<&AccountId>, Load>::new();
    for app in workload.apps() {
        let load = loads.entry(app.binding.access.as_ref().map(|role| &role.account)).or_default();
        load.instance_bindings += usize::from(app.is_of_instances);
        load.pod_targets += app.pods.len();
        for node in app.pods.iter().filter_map(|(_, pod)| pod.node.as_ref()).collect::<BTreeSet<_>>() {
            *load.bindings_on.entry(node).or_default() += 1;
        }
    }
    // Each account has a quota of its own, so the busiest decides.
    let Some(busiest) = loads.values().max_by_key(|load| load.largest_drain().0) else {
        return Subject::Capacity.skipped("there is no binding to work it out from");
    };
    let (drain, node) = busiest.largest_drain();
    let rollout = loads.values().map(|load| load.pod_targets).max().unwrap_or_default() * WRITES_PER_REPLACEMENT;

    let (rate, burst) = config.rate_limits.registration.size();
    let rate = rate.min(config.rate_limits.account.size().0);
    let seconds = |writes: usize| (writes.saturating_sub(burst.get() as usize) as f64 / rate).ceil() as u64;
    let node = node.map_or("any node".into(), |node| format!("the node {node}"));
    let mut detail = format!(
        "at {rate} writes a second, replacing {node} takes {} ({}), and a rollout of everything up to {} ({})",
        span(seconds(drain)),
        count(drain, "write"),
        span(seconds(rollout)),
        count(rollout, "write"),
    );
    let mut remedies = Vec::new();
    if busiest.instance_bindings > 0 {
        let writes = count(busiest.instance_bindings * WRITES_PER_REPLACEMENT, "write");
        detail += &format!(
            ". Every node that is replaced costs {writes} for {}",
            count(busiest.instance_bindings, "instance binding")
        );
        remedies.push("give instance bindings a nodeSelector or use ip targets");
    }
    remedies.extend([
        "replace several pods of a Service at once (maxSurge), since one write carries them all",
        "ask AWS for a higher quota and raise rateLimits.registration",
    ]);
    let remedies = remedies.join("; ");
    if seconds(drain) > LONGEST_GOOD_DRAIN {
        return Subject::Capacity.warning(detail, remedies);
    }
    if seconds(drain.max(rollout)) == 0 {
        return Subject::Capacity.ok(detail);
    }
    Subject::Capacity.ok(format!("{detail}. To shorten that, {remedies}"))
}
