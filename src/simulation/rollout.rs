//! A closing scene: a Service changes faster than the API server answers, from the moment of a takeover.

use super::{
    Sim,
    checker::Promise,
    faults::Fault,
    script::PROMPT,
    tally::Count,
    world::{Life, pod_target},
};
use crate::model::ObjectKey;

const PODS: usize = 10;
const SWAPS: usize = 45;
/// Milliseconds between swaps.
const PACE: u64 = 100;

impl Sim {
    pub(super) fn fast_rollout(&mut self) {
        note!(self, "=== fast rollout");
        self.mend_first_app();
        // An address that came back would hide that it was never removed.
        self.world.free_addresses.clear();
        let mut pods = self.running_pods(0);
        while pods.len() < PODS {
            pods.push(self.add_rollout_pod(pods.len()));
        }
        self.run_for(PROMPT * 2);

        self.weather.api_is_distant = true;
        self.end_leader(Fault::Stop);
        for swap in 0..SWAPS {
            pods.push(self.add_rollout_pod(PODS + swap));
            self.replace_in_rollout(&pods[swap]);
            self.run_for(PACE);
        }
        self.run_for(15_000);
        self.check_settled();
    }

    fn add_rollout_pod(&mut self, number: usize) -> ObjectKey {
        let key = self.world.apps[0].key.sibling(&format!("app-0-rollout-{number}").as_str().into());
        self.add_named_pod(0, &key, true);
        key
    }

    fn replace_in_rollout(&mut self, pod: &ObjectKey) {
        let target = pod_target(self.world.pods[pod].address);
        self.tally.count(Count::SwappedPods);
        self.edit_pod(pod, |pod| pod.life = Life::Terminating);
        let pod = pod.clone();
        self.after(900..1100, move |sim| {
            sim.delete_pod(&pod);
            sim.world.free_addresses.clear();
        });
        // Batches of two cannot keep up with ten swaps a second on AWS's quota.
        if self.setup.batch_size < PODS as u32 {
            return;
        }
        self.after(PROMPT..PROMPT + 1, move |sim| {
            if sim.cloud.members(&sim.world.groups[sim.world.apps[0].group].arn).contains(&target) {
                sim.broken(
                    Promise::Rollout,
                    format!("{target} is still registered {PROMPT} ms after its pod was replaced"),
                );
            }
        });
    }
}
