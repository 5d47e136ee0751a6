//! Pods that no slice calls ready, and that keep the brake off on the word of watches that may be behind.

use super::*;
use crate::{cluster::requests::NodeChoice, model::Name};

const PODS: u32 = 20;

/// What the API server says of the pods and the node that the index has as ready.
#[derive(Clone, Copy)]
enum Really {
    Ready,
    PodsFailed,
    NodeFailed,
}

/// All pods are registered. The slice now calls only the first `ready` ones ready, and the index has
/// seen the probe fail on the pods after `seemingly_ready`.
fn rig(brake: Value, ready: u32, seemingly_ready: u32) -> Rig {
    let all: Vec<u32> = (1..=PODS).collect();
    let mut changes: Vec<Change> = all.iter().map(|number| applied(Change::Pod, &pod(*number))).collect();
    changes.push(applied(Change::Slice, &slice("web", 1, all.clone())));
    changes.push(applied(Change::Record, &record("web", 1, &all)));
    let mut rig = Rig::with(json!({"brake": brake}), changes);
    rig.delays = |ask| matches!(ask, Ask::Snapshot { .. });

    let mut failed = slice("web", 2, all);
    for index in ready..PODS {
        failed["endpoints"][index as usize]["conditions"] = json!({"ready": false});
    }
    for number in seemingly_ready + 1..=PODS {
        let mut unready = pod(number);
        unready["status"]["conditions"] = json!([]);
        rig.engine.handle(Input::Cluster(None, applied(Change::Pod, &unready)), rig.now);
    }
    rig.see(applied(Change::Slice, &failed));
    rig
}

impl Rig {
    /// Answers snapshots until no more are asked for, and returns how many there were.
    fn answer_snapshots(&mut self, really: Really) -> usize {
        let mut count = 0;
        while let Some((job, Ask::Snapshot { pods, nodes: NodeChoice::Named(nodes), .. })) = self.delayed.pop() {
            count += 1;
            let index = &self.engine.context().index;
            let key = ObjectKey::new("shop", "web");
            let fetch = |name: Name| {
                let mut pod = index.pod(&key.namespace, &name).unwrap().clone();
                pod.containers_ready &= !matches!(really, Really::PodsFailed);
                (name, Some(pod))
            };
            let status = if matches!(really, Really::NodeFailed) { "False" } else { "True" };
            let snapshot = Snapshot {
                binding: index.binding(&key).cloned(),
                service: index.service(&key).cloned(),
                slices: index.slices(&key).into_iter().cloned().collect(),
                pods: pods.into_iter().map(fetch).collect(),
                named_nodes: nodes.into_iter().map(|name| (name, Some(parse(&node(status)).1))).collect(),
                ..Snapshot::default()
            };
            self.give(Input::Kube(job, Ok(Answer::Snapshot(Box::new(snapshot)))));
        }
        count
    }
}

#[test]
fn one_snapshot_confirms_that_a_pod_only_waits_on_its_gate() {
    let mut rig = rig(json!({}), 0, PODS - 1);
    assert_eq!(rig.answer_snapshots(Really::Ready), 1);
    rig.write(Operation::Deregister, &[PODS]);
}

#[test]
fn a_late_watch_of_pods_or_nodes_does_not_release_the_brake() {
    for really in [Really::PodsFailed, Really::NodeFailed] {
        let mut rig = rig(json!({}), 0, PODS - 1);
        assert!(rig.answer_snapshots(really) <= 2);
        rig.assert_idle_for(5000);
    }
}

#[test]
fn a_floor_needs_as_many_witnesses_as_it_takes_to_reach_it() {
    let mut rig = rig(json!({"floorPercent": "50"}), 2, 12);
    assert!(rig.answer_snapshots(Really::PodsFailed) <= 2);
    rig.assert_idle_for(5000);
}
