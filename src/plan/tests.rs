use std::time::Duration;

use proptest::{collection, prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use super::*;
use crate::{
    cluster::{
        binding::PortRef,
        fixtures::{applied, node, pod, service, slice, target, uid},
        index::{Change, Index},
    },
    model::{Family, Instant, ObjectKey, Operation, Target, TargetId, Targets},
};

fn plan(changes: Vec<Change>, fail_open: bool) -> Desired {
    let mut index = Index::default();
    index.apply(None, applied(Change::Service, &service("web", "http")));
    changes.into_iter().for_each(|change| index.apply(None, change));
    desired(
        &index,
        &Query {
            service: &ObjectKey::new("shop", "web"),
            port: &PortRef::Number(80),
            transport: Default::default(),
            family: Some(Family::Ipv4),
            fail_open,
            podless: false,
            quic: false,
            rules: TargetRules::Own,
        },
    )
}

/// Pod 1 in the given state, and with `company` a ready pod 2 beside it.
fn is_target(conditions: &Value, containers: &str, node_ready: Option<&str>, company: bool, fail_open: bool) -> bool {
    let (mut slice, mut first) = (slice("web", 1, 1..=1 + u32::from(company)), pod(1));
    slice["endpoints"][0]["conditions"] = conditions.clone();
    first["status"]["conditions"][0]["status"] = json!(containers);
    let mut second = pod(2);
    second["spec"]["nodeName"] = Value::Null;
    let mut changes = vec![applied(Change::Slice, &slice), applied(Change::Pod, &first), applied(Change::Pod, &second)];
    changes.extend(node_ready.map(|ready| applied(Change::Node, &node(ready))));
    plan(changes, fail_open).targets.contains(&target(1))
}

#[test]
fn an_endpoint_is_in_out_or_a_fallback_by_its_conditions_its_pod_and_its_node() {
    let (unready, terminating) = (json!({"ready": false}), json!({"ready": false, "terminating": true}));
    for (conditions, containers, node, beside_others, alone) in [
        (&json!({}), "False", Some("True"), true, true),
        (&json!({}), "True", None, false, false),
        (&json!({"ready": true, "terminating": true}), "True", Some("True"), false, false),
        (&json!({"ready": false, "serving": true}), "False", Some("True"), false, false),
        (&unready, "True", None, false, false),
        (&unready, "True", Some("True"), true, true),
        (&terminating, "True", Some("True"), false, false),
        (&unready, "True", Some("Unknown"), false, true),
        (&terminating, "True", Some("Unknown"), false, false),
        (&unready, "True", Some("False"), false, false),
    ] {
        let found = [(true, true), (false, true), (false, false)]
            .map(|(company, fail_open)| is_target(conditions, containers, node, company, fail_open));
        assert_eq!(found, [beside_others, alone, beside_others], "{conditions} {containers} {node:?}");
    }
}

#[test]
fn an_endpoint_needs_the_very_pod_that_it_names() {
    let mut successor = pod(2);
    successor["metadata"]["uid"] = json!(uid(99));
    let changes = vec![
        applied(Change::Slice, &slice("web", 1, 1..=3)),
        applied(Change::Node, &node("True")),
        applied(Change::Pod, &pod(1)),
        applied(Change::Pod, &successor),
    ];
    assert_eq!(plan(changes, true).targets, [target(1)].into());
}

#[test]
fn an_unnamed_service_port_takes_every_port_of_a_slice() {
    let mut slice = slice("web", 1, [1]);
    slice["ports"] = json!([{"name": "a", "port": 1}, {"name": "b", "port": 2}, {"name": "all"}]);
    let changes = vec![
        applied(Change::Service, &service("web", "")),
        applied(Change::Slice, &slice),
        applied(Change::Node, &node("True")),
        applied(Change::Pod, &pod(1)),
    ];
    assert_eq!(plan(changes, true).targets.iter().map(|target| target.port).collect::<Vec<_>>(), [1, 2]);
}

fn sets() -> impl Strategy<Value = Targets> {
    collection::btree_set((0..12u32).prop_map(target), 0..8)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    /// The desired set keeps changing, with a few writes after each change.
    #[test]
    fn writes_converge_and_never_remove_before_an_older_registration(
        mut members in sets(),
        changes in collection::vec((sets(), 0..3usize), 1..8),
    ) {
        let (mut diff, mut now) = (Diff::default(), Instant::now());
        let last = changes.len() - 1;
        for (step, (desired, writes)) in changes.iter().enumerate() {
            now += Duration::from_secs(1);
            diff.update(&members, desired, &Targets::new(), now);
            for _ in 0..if step == last { 24 } else { *writes } {
                let Some((operation, _, batch)) = diff.next(|_, _| true, |_| false, members.is_disjoint(desired)) else { break };
                for target in batch {
                    if operation == Operation::Register {
                        prop_assert!(desired.contains(&target) && members.insert(target));
                        continue;
                    }
                    let unwanted_since = diff.pending(operation)[&target];
                    prop_assert!(diff.pending(Operation::Register).values().all(|since| *since > unwanted_since));
                    prop_assert!(!desired.contains(&target) && members.remove(&target));
                    prop_assert!(desired.is_empty() || !members.is_empty());
                }
                diff.update(&members, desired, &Targets::new(), now);
            }
        }
        prop_assert_eq!(&members, &changes[last].0);
    }
}

#[test]
fn a_replacement_keeps_the_date_of_its_listing_while_its_pod_is_late() {
    let node = |id| Target::new(TargetId::parse(id).unwrap(), 30080);
    let (listed, none) = (Targets::from([target(2)]), Targets::new());
    for (old, new) in [(target(1), target(2)), (node("i-0123456789abcdef0"), node("i-0123456789abcdef1"))] {
        let (members, wanted) = (Targets::from([old]), Targets::from([new]));
        // A snapshot may show the pod before the slice's own event takes it away again.
        let mut orders = vec![vec![(&none, &listed), (&wanted, &none)]];
        orders.extend(old.address().map(|_| vec![(&wanted, &none), (&none, &listed), (&wanted, &none)]));
        for order in orders {
            let (mut diff, start) = (Diff::default(), Instant::now());
            for (seconds, (desired, awaited)) in (0..).zip(order) {
                diff.update(&members, desired, awaited, start + Duration::from_secs(seconds));
            }
            assert_eq!(diff.next(|_, _| true, |_| false, false), Some((Operation::Register, start, vec![new])));
        }
    }
}

#[test]
fn only_a_ready_endpoint_awaits_its_pod() {
    let mut both = slice("web", 1, [1, 2]);
    both["endpoints"][1]["conditions"] = json!({"ready": false});
    assert_eq!(plan(vec![applied(Change::Slice, &both)], true).awaited, [target(1)]);
}

#[test]
fn a_read_that_contradicts_a_recent_write_is_repeated_and_then_believed() {
    let (now, lag) = (Instant::now(), Duration::from_secs(2));
    let mut members = Members::recorded(Targets::new());
    members.wrote(Operation::Register, &[target(1)], now, lag);
    assert_eq!(members.read([target(2)].into(), now), 1);
    assert_eq!(members.trusted(), Some(&[target(1), target(2)].into()));
    assert_eq!(members.recheck_at(), Some(now + lag));

    members.read([target(2)].into(), now + lag);
    assert_eq!((members.trusted(), members.recheck_at()), (Some(&[target(2)].into()), None));
}
