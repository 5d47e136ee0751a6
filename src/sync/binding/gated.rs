//! A binding's wanted pods whose readiness gate is closed. `pods` opens the gates.

use std::collections::BTreeMap;

use super::TrackedBinding;
use crate::{
    cluster::View,
    model::{Instant, Name, Target, Targets, Uid},
    sync::context::Context,
};

#[derive(Debug)]
pub struct GatedPod {
    pub name: Name,
    pub uid: Uid,
    pub since: Instant,
    pub targets: Vec<Target>,
}

impl GatedPod {
    pub fn is_registered(&self, members: &Targets) -> bool {
        self.targets.iter().all(|target| members.contains(target))
    }
}

impl TrackedBinding {
    pub(super) fn update_gated_pods(&mut self, cx: &Context) {
        let earlier: BTreeMap<Uid, Instant> = self.gated_pods.drain(..).map(|pod| (pod.uid, pod.since)).collect();
        if cx.index.gated_pods(&self.key).next().is_none() {
            return;
        }
        let mut gated = BTreeMap::<&Name, GatedPod>::new();
        for (target, name, _) in &self.indexed.pods {
            let Some(pod) = cx.index.pod(&self.key.namespace, name) else { continue };
            if pod.closed_gate(&self.key.name).is_none() {
                continue;
            }
            let since = earlier.get(&pod.uid).copied().unwrap_or(cx.now);
            let new = || GatedPod { name: name.clone(), uid: pod.uid, since, targets: Vec::new() };
            gated.entry(name).or_insert_with(new).targets.push(*target);
        }
        self.gated_pods = gated.into_values().collect();
    }
}
