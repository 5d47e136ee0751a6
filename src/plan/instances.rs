//! From a Service's node port and the cluster's nodes to the set of `instance` targets.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
};

use kube::core::{Selector, SelectorExt};

use super::{
    brake::Holder,
    desired::{Backend, Desired, Query, TargetRules, service_port, some_of},
};
use crate::{
    api::view::Candidate,
    cluster::{
        View,
        node::{Node, Taint},
        objects::Truth,
    },
    config,
    model::{InstanceId, Name, Target, TargetId},
};

/// LBC knows only the first.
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

/// What decides about each node.
struct Criteria<'a> {
    selector: Option<&'a Selector>,
    settings: Cow<'a, config::Nodes>,
    control_plane: &'static [&'static str],
    /// The nodes that run one of the Service's pods, where only those count.
    hosts: Option<BTreeSet<&'a Name>>,
}

impl<'a> Criteria<'a> {
    /// Also returns what the Service's pods were worked out from, if they count.
    fn new(
        view: &'a impl View,
        query: &Query,
        selector: Option<&'a Selector>,
        settings: &'a config::Nodes,
    ) -> (Self, Desired) {
        let criteria = Self::of_nodes_alone(query.rules, selector, settings);
        let local = criteria.settings.honor_local_traffic_policy
            && view.service(query.service).is_some_and(|it| it.local_traffic);
        let pods = local.then(|| super::desired(view, &Query { family: None, ..*query }));
        let node_of = |name| view.pod(&query.service.namespace, name)?.node.as_ref();
        let hosts = pods.as_ref().map(|all| all.pods.iter().filter_map(|(_, name, _)| node_of(name)).collect());
        let Desired { slices, changed_at, unknown_pods, awaited, .. } = pods.unwrap_or_default();
        (Self { hosts, ..criteria }, Desired { slices, changed_at, unknown_pods, awaited, ..Desired::default() })
    }

    fn of_nodes_alone(rules: TargetRules, selector: Option<&'a Selector>, settings: &'a config::Nodes) -> Self {
        let (settings, control_plane) = match rules {
            TargetRules::Own => (Cow::Borrowed(settings), &CONTROL_PLANE[..]),
            TargetRules::Lbc => (Cow::Owned(config::Nodes::default()), &CONTROL_PLANE[..1]),
        };
        Self { selector, settings, control_plane, hosts: None }
    }

    /// The node's instance, if nothing but readiness can keep it out.
    fn judge(&self, name: &Name, node: &Node) -> Result<InstanceId, Exclusion> {
        let settings = &*self.settings;
        let labelled = |keys: &[&str]| keys.iter().any(|key| node.labels.contains_key(*key));
        let departs = |taint: &Taint| settings.departure_taints.iter().any(|it| it.matches(&taint.key, &taint.effect));
        let reasons = [
            (!settings.include_control_plane && labelled(self.control_plane), Exclusion::ControlPlane),
            (labelled(&OPTED_OUT), Exclusion::OptedOut),
            (node.compute_type() == Some("fargate"), Exclusion::Fargate),
            (self.selector.is_some_and(|selector| !selector.matches(&node.labels)), Exclusion::NotSelected),
            (node.taints.iter().any(departs), Exclusion::Departing),
            (settings.exclude_cordoned && node.cordoned, Exclusion::Cordoned),
            (self.hosts.as_ref().is_some_and(|hosts| !hosts.contains(name)), Exclusion::NoLocalPod),
        ];
        match reasons.into_iter().find_map(|(applies, reason)| applies.then_some(reason)) {
            Some(reason) => Err(reason),
            None => node.instance.ok_or(Exclusion::NoInstance),
        }
    }
}

/// Whether a node's change between these two states can change a binding's targets, or which of them live.
pub fn node_change_matters(
    name: &Name,
    states: [Option<&Node>; 2],
    rules: TargetRules,
    selector: Option<&Selector>,
    settings: &config::Nodes,
) -> bool {
    let criteria = Criteria::of_nodes_alone(rules, selector, settings);
    let standing = |node: &Node| (criteria.judge(name, node), node.ready, node.ending, node.instance);
    let [before, after] = states;
    before.map(standing) != after.map(standing)
}

fn node_port(view: &impl View, query: &Query) -> Result<u16, Backend> {
    service_port(view, query)?.1.node_port.filter(|number| *number > 0).ok_or(Backend::NoNodePort)
}

pub fn instances(view: &impl View, query: &Query, selector: Option<&Selector>, settings: &config::Nodes) -> Desired {
    let node_port = match node_port(view, query) {
        Ok(port) => port,
        Err(backend) => return Desired { backend, ..Desired::default() },
    };
    let (criteria, mut desired) = Criteria::new(view, query, selector, settings);
    desired.service = view.service(query.service).map(|service| service.uid);
    let mut silent = Vec::new();
    let mut left_out = BTreeMap::<Exclusion, usize>::new();
    let mut nameless = Vec::new();
    for (name, node) in view.nodes() {
        let judged = criteria.judge(name, node);
        if let Ok(instance) = judged {
            let holder = Holder { target: Target::new(TargetId::Instance(instance), node_port), pod: None };
            match node.ready {
                Truth::True => {
                    desired.targets.insert(holder.target);
                }
                Truth::Unknown if query.fail_open => silent.push(holder),
                Truth::Unknown => {}
                Truth::False => desired.unready.push(holder),
            }
        } else if judged == Err(Exclusion::NoInstance) {
            nameless.push((name.clone(), node.ready));
        }
        // Only read when nothing got in.
        *left_out.entry(judged.err().unwrap_or(Exclusion::NotReady)).or_default() += 1;
    }
    desired.falling_back = desired.targets.is_empty() && !silent.is_empty();
    if desired.falling_back {
        desired.targets.extend(silent.iter().map(|holder| holder.target));
    } else {
        desired.unready.extend(silent);
    }
    desired.unready.retain(|holder| !desired.targets.contains(&holder.target));
    desired.unready.sort();
    if desired.targets.is_empty() {
        let counts: Vec<String> = left_out.iter().map(|(reason, count)| format!("{count} {reason}")).collect();
        let why = if counts.is_empty() { "the cluster has none".into() } else { counts.join(", ") };
        desired.backend = Backend::NoEligibleNode(why.into());
    }
    // LBC looks at the ids of only those nodes that it would register.
    let none_ready = desired.falling_back || desired.targets.is_empty();
    let counts =
        |ready| query.rules == TargetRules::Own || ready == Truth::True || (ready == Truth::Unknown && none_ready);
    let nameless = nameless.into_iter().filter_map(|(name, ready)| counts(ready).then_some(name)).collect();
    desired.skipped = some_of(nameless).map(|nodes| {
        format!("nodes whose spec.providerID names no EC2 instance are left out ({nodes}): set it, or exclude them")
            .into()
    });
    desired
}

/// Every node, with why it is in or out before any fallback or brake.
pub fn explain_nodes(
    view: &impl View,
    query: &Query,
    selector: Option<&Selector>,
    settings: &config::Nodes,
) -> Vec<Candidate> {
    let Ok(node_port) = node_port(view, query) else { return Vec::new() };
    let (criteria, _) = Criteria::new(view, query, selector, settings);
    let mut nodes = view.nodes();
    nodes.sort_by_key(|(name, _)| *name);
    let candidate = |(name, node): (&Name, &Node)| {
        let exclusion = criteria.judge(name, node).err().or((node.ready != Truth::True).then_some(Exclusion::NotReady));
        Candidate {
            name: Some(name.clone()),
            target: node.instance.map(|instance| Target::new(TargetId::Instance(instance), node_port)),
            wanted: exclusion.is_none(),
            why: exclusion.map_or("Ready".into(), |reason| reason.to_string().into()),
        }
    };
    nodes.into_iter().map(candidate).collect()
}
