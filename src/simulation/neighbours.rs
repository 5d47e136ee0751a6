//! The closing scene for promise 4: one application changes beside dozens that are sick.

use strum::IntoEnumIterator;

use super::{
    Sim,
    checker::Promise,
    cloud::list,
    script::PROMPT,
    world::{Flaw, Kind, pod_target},
};

const SICK_BINDINGS: usize = 44;
/// Until it has been tried, sick work looks like any other. This lets the quota try all of it once: a read and up to
/// three targets in each group, beside the retries.
const FIRST_ATTEMPTS: u64 = 50_000;

impl Sim {
    pub(super) fn bad_neighbours(&mut self) {
        note!(self, "=== bad neighbours");
        self.mend_first_app();
        let every_kind: Vec<Flaw> = Flaw::iter().collect();
        let flaws = if self.random.bool() { every_kind } else { Vec::from_iter(self.pick(every_kind)) };
        let mut neighbours = Vec::new();
        for flaw in flaws.into_iter().cycle().take(SICK_BINDINGS) {
            let group =
                self.add_group(if flaw == Flaw::NeverHealthy { Kind::GatedPods } else { Kind::Pods }, Some(flaw));
            neighbours.push(self.add_app(group));
        }
        self.run_for(FIRST_ATTEMPTS);
        for round in 0..3 {
            if round == 1
                && let Some(bad) = self.add_pod(0, true)
            {
                self.refuse(pod_target(self.world.pods[&bad].address).id);
            }
            for app in neighbours.iter().skip(round).step_by(12) {
                self.add_pod(*app, true);
            }
            self.swap_a_pod_promptly();
        }
    }

    fn swap_a_pod_promptly(&mut self) {
        let is_good = |key: &_| !self.weather.refused.contains(&pod_target(self.world.pods[key].address).id);
        let old = self.running_pods(0).into_iter().find(is_good);
        self.add_pod(0, true);
        if let Some(old) = old {
            self.delete_pod(&old);
        }
        self.run_for(PROMPT);
        let (missing, extra) = self.faults_of(self.world.apps[0].group);
        if !missing.is_empty() || !extra.is_empty() {
            let why = format!("its group lacks {} and keeps {} after {PROMPT} ms", list(&missing), list(&extra));
            self.broken(Promise::Isolation, why);
        }
    }
}
