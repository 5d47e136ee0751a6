//! A watch of nodes that lags replays their past, which must cost no target.

use super::*;
use crate::{
    cluster::{node::Node, requests::NodeChoice},
    model::{Target, TargetId},
};

pub fn machine(number: u32, ready: &str, labels: Value) -> Value {
    let mut machine = node(ready);
    machine["metadata"] = json!({"name": format!("node-{number}"), "labels": labels});
    machine["spec"] = json!({"providerID": format!("aws:///us-east-1a/i-{number:03}")});
    machine
}

pub fn instance(number: u32) -> Target {
    Target::new(TargetId::parse(&format!("i-{number:03}")).unwrap(), 30080)
}

impl Rig {
    /// Answers each snapshot from the index, but with every node as `really` has it.
    fn answer_with_nodes(&mut self, really: &[Value]) {
        assert!(!self.delayed.is_empty(), "no snapshot was asked for");
        while let Some((job, Ask::Snapshot { pods, nodes, .. })) = self.delayed.pop() {
            let index = &self.engine.context().index;
            let key = ObjectKey::new("shop", "web");
            let mut snapshot = Snapshot {
                binding: index.binding(&key).cloned(),
                service: index.service(&key).cloned(),
                slices: index.slices(&key).into_iter().cloned().collect(),
                pods: pods.into_iter().map(|name| (name.clone(), index.pod(&key.namespace, &name).cloned())).collect(),
                ..Snapshot::default()
            };
            let all: BTreeMap<_, Node> = really.iter().map(parse).map(|(key, node)| (key.name, node)).collect();
            match nodes {
                NodeChoice::All => snapshot.nodes = Some(all),
                NodeChoice::Named(names) => {
                    snapshot.named_nodes =
                        names.into_iter().map(|name| (name.clone(), all.get(&name).cloned())).collect();
                }
            }
            self.give(Input::Kube(job, Ok(Answer::Snapshot(Box::new(snapshot)))));
        }
    }
}

/// The group holds the instances 1 to 3, whose nodes are as given.
fn instance_rig(nodes: &[Value]) -> Rig {
    let mut recorded = record("web", 1, &[]);
    recorded["spec"]["targetGroup"]["targetType"] = json!("instance");
    recorded["status"]["targets"] = json!([1, 2, 3].map(instance));
    recorded["status"]["slices"] = json!([]);
    let mut node_port = service("web", "http");
    node_port["spec"]["ports"][0]["nodePort"] = json!(30080);
    let mut changes = vec![applied(Change::Record, &recorded), applied(Change::Service, &node_port)];
    changes.extend(nodes.iter().map(|machine| applied(Change::Node, machine)));
    let mut rig = Rig::new(changes);
    rig.delays = |ask| matches!(ask, Ask::Snapshot { .. });
    rig
}

#[test]
fn a_replica_that_starts_while_every_node_is_silent_gives_them_time_to_follow_the_first() {
    let mut rig = instance_rig(&[1, 2, 3].map(|number| machine(number, "Unknown", json!({}))));
    rig.see(applied(Change::Node, &machine(1, "True", json!({}))));
    rig.wait(14_000);
    assert!(rig.delayed.is_empty() && rig.calls.is_empty());
    rig.wait(2000);
    assert!(!rig.delayed.is_empty(), "the removal is due once the grace is over");
}

#[test]
fn a_node_is_removed_only_if_the_api_server_agrees_now() {
    let excluded = json!({"node.kubernetes.io/exclude-from-external-load-balancers": ""});
    for past in [machine(2, "False", json!({})), machine(2, "Unknown", json!({})), machine(2, "True", excluded)] {
        let mut really: Vec<Value> = (1..=3).map(|number| machine(number, "True", json!({}))).collect();
        let mut rig = instance_rig(&really);
        really.push(node("True"));

        // A first removal, which is real, shows the index to be right about every node.
        really[2] = machine(3, "False", json!({}));
        rig.see(applied(Change::Node, &really[2]));
        rig.answer_with_nodes(&really);
        let removal =
            Call::Write(Arn::parse(&arn("web")).unwrap(), Operation::Deregister, vec![instance(3)], [].into());
        let job = rig.expect(removal);
        rig.give(Input::Aws(job, Ok(Reply::Written)));

        rig.see(applied(Change::Node, &past));
        rig.answer_with_nodes(&really);
        rig.assert_idle_for(2000);
        rig.see(applied(Change::Node, &really[1]));
        rig.assert_idle_for(20_000);
    }
}

#[test]
fn a_pod_that_waits_on_its_gate_is_not_removed_for_its_nodes_past() {
    let mut waiting = slice("web", 1, [1, 2, 3]);
    waiting["endpoints"][1]["conditions"] = json!({"ready": false});
    let changes = vec![applied(Change::Slice, &waiting), applied(Change::Record, &record("web", 1, &[1, 2, 3]))];
    let mut rig = Rig::new(changes);
    rig.delays = |ask| matches!(ask, Ask::Snapshot { .. });
    waiting["metadata"]["generation"] = json!(2);
    waiting["endpoints"].as_array_mut().unwrap().pop();
    rig.see(applied(Change::Slice, &waiting));
    rig.answer_with_nodes(&[node("True")]);
    rig.write(Operation::Deregister, &[3]);

    rig.see(applied(Change::Node, &node("False")));
    rig.answer_with_nodes(&[node("True")]);
    rig.assert_idle_for(2000);
}
