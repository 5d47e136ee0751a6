//! Nodes and pods that keep losing their readiness.

use super::{
    crowd::*,
    nodes::{instance, machine},
    *,
};

/// Each group holds the instances 1 to `nodes`.
pub fn instance_crowd(apps: u32, nodes: u32) -> Crowd {
    let mut crowd = Crowd::with(apps, |_, [binding, record, service]| {
        binding["spec"]["nodeSelector"] = json!({"matchExpressions": [{"key": "batch", "operator": "DoesNotExist"}]});
        record["spec"]["targetGroup"]["targetType"] = json!("instance");
        record["status"]["targets"] = json!(Vec::from_iter((1..=nodes).map(instance)));
        record["status"]["slices"] = json!([]);
        service["spec"]["ports"][0]["nodePort"] = json!(30080);
    });
    for number in 1..=nodes {
        set_ready(&mut crowd, number, "True");
    }
    crowd.run_for(seconds(10));
    assert_eq!(crowd.calls.len(), 0);
    crowd
}

fn set_ready(crowd: &mut Crowd, node: u32, ready: &str) {
    crowd.rig.see(applied(Change::Node, &machine(node, ready, json!({}))));
}

fn flap(crowd: &mut Crowd, node: u32, times: u32) {
    for _ in 0..times {
        for ready in ["False", "True"] {
            set_ready(crowd, node, ready);
            crowd.run_for(seconds(8));
        }
    }
}

#[test]
fn a_flapping_node_goes_out_once_and_returns_once_within_two_minutes() {
    let mut crowd = instance_crowd(60, 3);
    let start = crowd.now();
    flap(&mut crowd, 1, 4);
    assert_eq!(crowd.writes_since(start), 60);
    let explained = crowd.rig.engine.reporter(crowd.rig.now).explain(&key(0)).unwrap();
    assert!(explained.candidates.iter().any(|it| it.target == Some(instance(1)) && it.why.contains("steady")));
    crowd.time_until(|crowd| crowd.writes_since(start) > 60);
    assert_eq!((crowd.now() - start).as_secs(), 120);
    crowd.run_for(seconds(30));
    assert!((0..60).all(|app| crowd.has(app, instance(1))));
    assert_eq!(crowd.writes_since(start), 120);
}

#[test]
fn a_node_that_was_down_for_long_returns_at_once() {
    let mut crowd = instance_crowd(1, 3);
    set_ready(&mut crowd, 1, "False");
    crowd.run_for(seconds(130));
    set_ready(&mut crowd, 1, "True");
    assert!(crowd.time_until(|crowd| crowd.has(0, instance(1))) < seconds(1));
}

#[test]
fn a_flapping_node_is_let_in_as_soon_as_it_is_the_last() {
    let mut crowd = instance_crowd(1, 2);
    flap(&mut crowd, 1, 2);
    assert!(!crowd.has(0, instance(1)));
    set_ready(&mut crowd, 2, "False");
    assert!(crowd.time_until(|crowd| crowd.has(0, instance(1))) < seconds(1));
}

/// Returns how long the pods take to return.
fn fail_a_probe(crowd: &mut Crowd, all: u32, failing: u32) -> Duration {
    let pods = || [0].into_iter().chain(1001..1000 + all);
    let failed = || pods().skip(1).take(failing as usize);
    for number in failed() {
        let mut unready = pod(number);
        unready["status"]["conditions"] = json!([]);
        crowd.rig.see(applied(Change::Pod, &unready));
    }
    crowd.publish_with(0, pods(), |slice| {
        for place in 1..=failing as usize {
            slice["endpoints"][place]["conditions"] = json!({"ready": false});
        }
    });
    crowd.time_until(|crowd| !failed().any(|number| crowd.has(0, target(number))));
    crowd.publish(0, pods());
    let took = crowd.time_until(|crowd| failed().all(|number| crowd.has(0, target(number))));
    crowd.run_for(seconds(2));
    took
}

fn with_pods(all: u32) -> Crowd {
    let mut crowd = Crowd::new(1);
    crowd.publish(0, [0].into_iter().chain(1001..1000 + all));
    crowd.run_for(seconds(5));
    crowd
}

#[test]
fn a_pod_returns_at_once_from_its_first_failure_and_ever_later_from_the_next() {
    let mut crowd = with_pods(3);
    assert_eq!([(); 3].map(|()| fail_a_probe(&mut crowd, 3, 1).as_secs()), [0, 15, 30]);
    crowd.run_for(seconds(240));
    assert_eq!(fail_a_probe(&mut crowd, 3, 1).as_secs(), 0);
}

#[test]
fn pods_are_not_held_out_when_they_are_most_of_their_group() {
    let mut crowd = with_pods(10);
    assert_eq!([(); 3].map(|()| fail_a_probe(&mut crowd, 10, 6).as_secs()), [0, 0, 0]);
}

#[test]
fn a_flapping_node_is_let_in_when_only_a_newcomer_is_left() {
    let mut crowd = instance_crowd(1, 2);
    flap(&mut crowd, 1, 2);
    set_ready(&mut crowd, 3, "True");
    crowd.time_until(|crowd| crowd.has(0, instance(3)));
    assert!(!crowd.has(0, instance(1)));
    set_ready(&mut crowd, 2, "False");
    assert!(crowd.time_until(|crowd| crowd.has(0, instance(1))) < seconds(1));
}
