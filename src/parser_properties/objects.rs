//! The compact forms of Kubernetes objects.

use std::fmt::Debug;

use serde_json::{Value, json};

use super::{check, near_json, words::ARN};
use crate::{
    cluster::{
        binding::Binding,
        fixtures,
        lease::Lease,
        ledger::Ledger,
        node::Node,
        objects::{Compact, Service, Slice},
        pod::{GATE_PREFIX, Pod, QUIC_VARIABLE},
    },
    config,
    leader::{
        Fitness,
        election::{Candidate, Election, Next},
    },
    model::{Name, Now, Timestamp},
};

const TIME: &str = "2026-01-02T03:04:05Z";

/// Checks `property` on whatever parses of the objects near `sample`, which itself must.
#[track_caller]
fn check_near<T: Compact + Debug>(sample: Value, property: impl Fn(T)) {
    T::from_json(&sample.to_string()).unwrap();
    check(1000, near_json(&[sample]), |json| T::from_json(&json).map(|(_, object)| property(object)).is_ok());
}

fn metadata(annotations: Value) -> Value {
    json!({
        "name": "web", "namespace": "shop", "uid": fixtures::uid(1), "resourceVersion": "7", "generation": 2,
        "creationTimestamp": TIME, "finalizers": ["tgsync.dev/ownership"], "annotations": annotations,
        "labels": {"kubernetes.io/service-name": "web"}, "managedFields": [{"time": TIME}],
    })
}

#[test]
fn a_binding_parses_whatever_its_spec_and_never_shows_its_external_id() {
    let spec = json!({
        "targetGroupARN": ARN, "targetGroupName": "web", "targetType": "ip", "ipAddressType": "ipv4", "vpcID": "vpc-1",
        "targetGroupProtocol": "TCP", "serviceRef": {"name": "web", "port": 80}, "multiClusterTargetGroup": false,
        "iamRoleArnToAssume": "arn:aws:iam::123456789012:role/shop", "assumeRoleExternalId": "hush",
        "nodeSelector": {"matchLabels": {"a": "b"}, "matchExpressions": [{"key": "a", "operator": "In", "values": ["b"]}]},
        "networking": {"ingress": [{"from": [{"ipBlock": {"cidr": "::/0"}}], "ports": [{"port": "http"}]}]},
    });
    let metadata = metadata(json!({"tgsync.dev/keep-targets": "true", "elbv2.k8s.aws/checkpoint": "x"}));
    let sound = |binding: &Binding| {
        assert!(!format!("{binding:?}").contains("hush"));
        match &binding.spec {
            Ok(spec) => assert!(binding.group.is_some() && Name::label(spec.service.as_str()).is_some()),
            Err(problem) => assert!(!problem.message.contains(char::is_control)),
        }
    };
    check_near(json!({"metadata": metadata, "spec": spec, "status": {"observedGeneration": 1}}), |it| sound(&it));
    // One that did not parse would look deleted, and could never lose its finalizer.
    check(1000, near_json(&[spec]), |spec| {
        let Ok(spec) = serde_json::from_str::<Value>(&spec) else { return false };
        let (_, binding) = fixtures::parse::<Binding>(&json!({"metadata": metadata, "spec": spec}));
        sound(&binding);
        binding.spec.is_ok()
    });
}

#[test]
fn a_slice_names_only_pods_that_can_exist_and_any_time_on_it_can_be_placed() {
    let mut slice = fixtures::slice("web", 1, [1, 2]);
    slice["metadata"] = metadata(json!({"endpoints.kubernetes.io/last-change-trigger-time": TIME}));
    slice["endpoints"][0]["conditions"] = json!({"ready": false, "terminating": true});
    check_near(slice, |slice: Slice| {
        let mut pods = slice.endpoints.iter().filter_map(|endpoint| endpoint.pod.as_ref());
        assert!(pods.all(|pod| Name::subdomain(pod.as_str()).is_some()));
        let now = Now::read();
        assert!(slice.changed_at.is_none_or(|time| now.instant_of(time) <= now.mono));
    });
}

#[test]
fn times_at_the_ends_of_the_calendar_can_be_placed() {
    let now = Now::read();
    assert_eq!(now.instant_of(Timestamp::MAX), now.mono);
    assert!(now.instant_of(Timestamp::MIN) <= now.mono);
}

#[test]
fn no_duration_or_time_in_a_rivals_lease_overflows_the_election() {
    let spec = json!({
        "holderIdentity": "rival", "leaseDurationSeconds": 6, "leaseTransitions": 1,
        "acquireTime": "2026-01-02T03:04:05.000000Z", "renewTime": "2026-01-02T03:04:05.000000Z",
    });
    let mut sample =
        json!({"metadata": metadata(json!({"tgsync.dev/audit-cursor": format!("1 {ARN}")})), "spec": spec});
    for seconds in [6, i32::MAX, i32::MIN] {
        sample["spec"]["leaseDurationSeconds"] = json!(seconds);
        check_near(sample.clone(), |lease: Lease| {
            let now = Now::read();
            let mut election = Election::new(
                Candidate { identity: "me".into(), listener: None },
                &config::Leader::default(),
                now.mono,
            );
            election.observe(Some(lease.clone()), now.mono);
            let is_free = lease.holder.is_none() || lease.duration.is_some_and(|duration| duration.is_zero());
            assert_eq!(election.next(Fitness::Warm, now.mono) == Next::Claim, is_free);
            assert!(lease.renewed_at.is_none_or(|time| now.instant_of(time) <= now.mono));
        });
    }
}

#[test]
fn a_pod_has_only_gates_that_can_name_a_binding() {
    let gate = format!("{GATE_PREFIX}web");
    let pod = json!({
        "metadata": metadata(json!({
            "vpc.amazonaws.com/pod-eni": r#"[{"eniId": "eni-1", "privateIp": "10.0.0.1", "ipv6Addr": "fd00::1"}]"#,
            "service.beta.kubernetes.io/aws-load-balancer-quic-enabled-containers": "app",
        })),
        "spec": {
            "nodeName": "node", "readinessGates": [{"conditionType": gate}],
            "containers": [{"ports": [{"name": "http", "containerPort": 80}], "env": [{"name": QUIC_VARIABLE, "value": "AAECAwQFBgc="}]}],
            "initContainers": [{"restartPolicy": "Always", "ports": [{"containerPort": 81}]}],
        },
        "status": {
            "phase": "Running", "podIP": "10.0.0.1", "podIPs": [{"ip": "10.0.0.1"}],
            "conditions": [{"type": gate, "status": "False", "reason": "a", "message": "b", "lastTransitionTime": TIME}],
        },
    });
    check_near(pod, |pod: Pod| {
        assert!(pod.closed_gates().iter().all(|(binding, _)| Name::subdomain(binding.as_str()).is_some()));
        assert_eq!(pod.own_interface([10, 9, 9, 9].into()), None);
        assert_eq!(pod.quic_id(80).is_some(), pod.quic_id(0).is_some());
    });
}

#[test]
fn services_and_nodes_never_match_by_accident() {
    let spec = json!({"ports": [{"name": "http", "port": 80, "nodePort": 30080}], "selector": {"app": "web"}, "externalTrafficPolicy": "Local"});
    check_near(json!({"metadata": metadata(json!({})), "spec": spec}), |it: Service| {
        assert!(!it.selects(&Default::default()))
    });
    let node = json!({
        "metadata": metadata(json!({})),
        "spec": {"providerID": "aws:///us-east-1a/i-0123456789abcdef0", "unschedulable": true, "taints": [{"key": "a", "effect": "NoSchedule"}]},
        "status": {"conditions": [{"type": "Ready", "status": "True"}], "addresses": [{"type": "InternalIP", "address": "10.0.0.1"}]},
    });
    check_near(node, |node: Node| {
        assert!(node.instance.is_none_or(|id| id.to_string()[2..].bytes().all(|byte| byte.is_ascii_alphanumeric())));
    });
}

#[test]
fn a_ledger_reads_back_and_a_damaged_entry_loses_no_other() {
    let map = |targets: &str| json!({"metadata": metadata(json!({})), "data": {"targets": targets}});
    let listed = "10.0.0.1:80,fd00::1:443:0x00ff00ff00ff00ff, i-0123456789abcdef0:30080";
    check_near(map(listed), |ledger: Ledger| {
        let written: Vec<String> = ledger.targets.iter().map(|target| format!("{target:#}")).collect();
        assert_eq!(fixtures::parse::<Ledger>(&map(&written.join(","))).1.targets, ledger.targets);
    });
    let whole = fixtures::parse::<Ledger>(&map(listed)).1.targets;
    check(1000, super::near(&["10.0.0.2:80"]), |entry| {
        let targets = fixtures::parse::<Ledger>(&map(&format!("{entry},{listed}"))).1.targets;
        assert!(targets.is_superset(&whole));
        targets.len() > whole.len()
    });
}
