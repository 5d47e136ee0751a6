//! From a Service's node port and the cluster's nodes to the set of `instance` targets.

use std::collections::{BTreeMap, BTreeSet};

use kube::core::{Selector, SelectorExt};

use super::desired::{Backend, Desired, Query, View, service_port, some_of};
use crate::{
    cluster::{node::Node, objects::Truth},
    config,
    model::{Name, Target, TargetId, Targets},
};

const CONTROL_PLANE: [&str; 2] = ["node-role.kubernetes.io/master", "node-role.kubernetes.io/control-plane"];
const OPTED_OUT: [&str; 2] = [
    "node.kubernetes.io/exclude-from-external-load-balancers",
    "alpha.service-controller.kubernetes.io/exclude-balancer",
];

/// Why a node is left out, worded to follow a count of nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
enum Exclusion {
    #[strum(to_string = "of the control plane (see nodes.includeControlPlane)")]
    ControlPlane,
    #[strum(to_string = "labelled to stay out of load balancers")]
    OptedOut,
    #[strum(to_string = "on Fargate")]
    Fargate,
    #[strum(to_string = "not matching nodeSelector")]
    NotSelected,
    #[strum(to_string = "with a taint of nodes.departureTaints")]
    Departing,
    #[strum(to_string = "cordoned (see nodes.excludeCordoned)")]
    Cordoned,
    #[strum(to_string = "without a pod of the Service (see nodes.honorLocalTrafficPolicy)")]
    NoLocalPod,
    #[strum(to_string = "with no EC2 instance in providerID")]
    NoInstance,
    #[strum(to_string = "not Ready")]
    NotReady,
}

fn exclusion(node: &Node, selector: Option<&Selector>, settings: &config::Nodes) -> Option<Exclusion> {
    let labelled = |keys: [&str; 2]| keys.iter().any(|key| node.labels.contains_key(*key));
    let departing = || {
        node.taints.iter().any(|taint| settings.departure_taints.iter().any(|it| it.matches(&taint.key, &taint.effect)))
    };
    let reasons = [
        (!settings.include_control_plane && labelled(CONTROL_PLANE), Exclusion::ControlPlane),
        (labelled(OPTED_OUT), Exclusion::OptedOut),
        (node.compute_type() == Some("fargate"), Exclusion::Fargate),
        (selector.is_some_and(|selector| !selector.matches(&node.labels)), Exclusion::NotSelected),
        (departing(), Exclusion::Departing),
        (settings.exclude_cordoned && node.cordoned, Exclusion::Cordoned),
    ];
    reasons.into_iter().find_map(|(applies, reason)| applies.then_some(reason))
}

pub fn instances(view: &impl View, query: &Query, selector: Option<&Selector>, settings: &config::Nodes) -> Desired {
    let (service, port) = match service_port(view, query) {
        Ok(found) => found,
        Err(backend) => return Desired { backend, ..Desired::default() },
    };
    let Some(node_port) = port.node_port.filter(|number| *number > 0) else {
        return Desired { backend: Backend::NoNodePort, ..Desired::default() };
    };
    let mut desired = Desired::default();
    let mut hosts: Option<BTreeSet<&Name>> = None;
    if settings.honor_local_traffic_policy && service.local_traffic {
        let pods = super::desired(view, &Query { family: None, ..*query });
        let node_of = |(_, pod): &(Target, Name)| view.pod(&query.service.namespace, pod)?.node.as_ref();
        hosts = Some(pods.pods.iter().filter_map(node_of).collect());
        desired =
            Desired { slices: pods.slices, changed_at: pods.changed_at, unknown_pods: pods.unknown_pods, ..desired };
    }

    let (mut fallback, mut left_out, mut nameless) = (Targets::new(), BTreeMap::<Exclusion, usize>::new(), Vec::new());
    for (name, node) in view.nodes() {
        let elsewhere = hosts.as_ref().is_some_and(|hosts| !hosts.contains(name));
        let reason = match (exclusion(node, selector, settings), node.instance, node.ready) {
            (Some(reason), ..) => reason,
            _ if elsewhere => Exclusion::NoLocalPod,
            (None, None, _) => {
                nameless.push(name.clone());
                Exclusion::NoInstance
            }
            (None, Some(instance), ready) => {
                let target = Target::new(TargetId::Instance(instance), node_port);
                match ready {
                    Truth::True => drop(desired.targets.insert(target)),
                    Truth::Unknown => drop(fallback.insert(target)),
                    Truth::False => {}
                }
                Exclusion::NotReady
            }
        };
        // Only read when nothing got in.
        *left_out.entry(reason).or_default() += 1;
    }
    if desired.targets.is_empty() && query.fail_open {
        desired.targets = fallback;
    }
    if desired.targets.is_empty() {
        let counts: Vec<String> = left_out.iter().map(|(reason, count)| format!("{count} {reason}")).collect();
        let why = if counts.is_empty() { "the cluster has none".into() } else { counts.join(", ") };
        desired.backend = Backend::NoEligibleNode(why.into());
    }
    desired.skipped = some_of(nameless).map(|nodes| {
        format!("nodes whose spec.providerID names no EC2 instance are left out ({nodes}): set it, or exclude them")
            .into()
    });
    desired
}
