//! What each group should hold, read off the world itself. Nothing here comes from the planner.

use super::world::{Backend, Kind, Life, PodState, World, node_target, pod_target};
use crate::{
    cluster::objects::Truth,
    model::{Target, Targets},
};

#[derive(Debug, Default)]
pub struct Expected {
    /// Serving, or held by the brake: to remove one is an outage.
    pub protected: Targets,
    /// Must be members once things have settled.
    pub required: Targets,
    /// May be members once things have settled.
    pub tolerated: Targets,
    /// Some pod or node of the group has this address, in whatever state.
    pub existing: Targets,
}

impl World {
    pub fn expected(&self, group: usize, brake: bool) -> Expected {
        let mut expected = Expected::default();
        for (number, app) in self.apps.iter().enumerate().filter(|(_, app)| app.has_named(group)) {
            let mut candidates = self.candidates(number);
            expected.existing.extend(candidates.iter().map(|it| it.target));
            if app.group != group || app.backend != Backend::Whole || app.live_binding().is_none() {
                continue;
            }
            candidates.retain(|it| it.selected);
            let those = |test: fn(&Candidate) -> bool| candidates.iter().filter(move |it| test(it)).map(|it| it.target);
            expected.protected.extend(those(|it| it.serving && it.listed));
            expected.required.extend(those(|it| it.serving));
            expected.tolerated.extend(those(|it| it.serving));
            if those(|it| it.serving).next().is_none() {
                expected.required.extend(those(|it| it.alive && it.silent));
                expected.tolerated.extend(those(if brake { |it| it.alive } else { |it| it.silent }));
            }
            // In a move the brake is the old group's.
            let brake = brake && app.former_groups.is_empty();
            if brake && !candidates.iter().any(|it| it.seems_ready) && !self.lists_a_ready_endpoint(number) {
                expected.protected.extend(those(|it| it.alive && it.listed && it.has_served));
            }
        }
        expected
    }

    /// LBC, and so `assist`, takes an endpoint for as long as any pod has the name that it gives.
    pub fn listed_by_name(&self, group: usize) -> impl Iterator<Item = Target> {
        let slices = self.apps.iter().filter(move |app| app.group == group).flat_map(|app| app.slices.iter().flatten());
        slices
            .flat_map(|slice| &slice.endpoints)
            .filter(|it| self.pods.contains_key(&it.name))
            .map(|it| pod_target(it.address))
    }

    /// The app's pods or nodes that run on, whether or not they are selected or ready.
    pub fn living(&self, app: usize) -> Targets {
        self.candidates(app).into_iter().filter(|it| it.alive).map(|it| it.target).collect()
    }

    fn lists_a_ready_endpoint(&self, app: usize) -> bool {
        let mut endpoints = self.apps[app].slices.iter().flatten().flat_map(|slice| &slice.endpoints);
        self.kind_of(app) != Kind::Instances && endpoints.any(|endpoint| endpoint.ready)
    }

    fn candidates(&self, app: usize) -> Vec<Candidate> {
        let of_node = |(node, ready): (&u32, &Truth)| Candidate {
            target: node_target(*node),
            alive: true,
            selected: true,
            listed: true,
            has_served: true,
            serving: *ready == Truth::True,
            seems_ready: *ready == Truth::True,
            silent: *ready == Truth::Unknown,
        };
        let of_pod = |pod: &PodState| {
            let mut endpoints = self.apps[app].slices.iter().flatten().flat_map(|slice| &slice.endpoints);
            Candidate {
                target: pod_target(pod.address),
                alive: pod.life == Life::Running,
                selected: self.is_selected(pod),
                listed: endpoints.any(|endpoint| endpoint.pod == pod.uid),
                has_served: pod.has_served,
                serving: pod.life == Life::Running && pod.containers_ready && self.node_is_ready(pod.node),
                seems_ready: pod.containers_ready && self.node_is_ready(pod.node),
                silent: pod.containers_ready && self.nodes.get(&pod.node) == Some(&Truth::Unknown),
            }
        };
        match self.kind_of(app) {
            Kind::Instances => self.nodes.iter().map(of_node).collect(),
            _ => self.pods_of(app).map(|(_, pod)| of_pod(pod)).collect(),
        }
    }
}

/// A pod or a node.
struct Candidate {
    target: Target,
    alive: bool,
    selected: bool,
    /// A slice names it, so it can be known of.
    listed: bool,
    has_served: bool,
    serving: bool,
    /// Serving, or it would be if it were not terminating.
    seems_ready: bool,
    /// It was ready when its node stopped reporting.
    silent: bool,
}
