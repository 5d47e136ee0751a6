//! The soak's workload. It notes in the [`Truth`] what each of its steps means for AWS.

use std::collections::BTreeSet;
use std::time::Instant;

use fastrand::Rng;
use k8s_openapi::api::discovery::v1::{EndpointConditions, EndpointSlice};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use kube::api::DeleteParams;
use testbed::aws::Target;
use testbed::workload::TRIGGER_TIME;
use testbed::{App, PodRef};

use super::diary::Diary;
use super::faults::pick;
use super::truth::Truth;
use crate::rig::{PODS, Rig};

pub const GROUPS: usize = 30;
/// With one of them unready at most, the brake stays off.
const FEWEST_PODS: usize = 3;
const MOST_PODS: usize = PODS + 4;
const CLOCK_SKEW_SECONDS: i64 = 600;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Plain,
    /// It also holds another cluster's target.
    Shared,
    /// AWS refuses some of its new pods.
    Refusing,
    /// Its target group has been deleted.
    Broken,
    /// Nothing about it ever changes, its record included.
    Still,
}

impl Role {
    pub fn of(group: usize) -> Self {
        match group {
            0..12 => Self::Plain,
            12..16 => Self::Shared,
            16..18 => Self::Refusing,
            18 => Self::Broken,
            _ => Self::Still,
        }
    }
}

#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "kebab-case")]
enum Step {
    PodAdded,
    /// The newest, so that the endpoints go back to what a record may still say.
    PodRemoved,
    PodSwapped,
    ProbeFlipped,
    /// Deletes the binding, or makes it again.
    BindingFlipped,
}

pub struct Churn<'a> {
    rig: &'a Rig,
    groups: Vec<Group>,
    /// The addresses of deleted pods, the latest last.
    freed: Vec<String>,
    last: usize,
    truth: Truth,
}

struct Group {
    ready: Vec<PodRef>,
    unready: Option<PodRef>,
    bound: bool,
}

impl Group {
    fn wanted(&self) -> BTreeSet<Target> {
        self.ready.iter().filter(|_| self.bound).map(PodRef::target).collect()
    }
}

impl<'a> Churn<'a> {
    pub fn new(rig: &'a Rig) -> Self {
        let groups: Vec<_> =
            (0..GROUPS).map(|group| Group { ready: rig.app(group).pods(), unready: None, bound: true }).collect();
        let truth = Truth::new(groups.iter().map(Group::wanted));
        Self { rig, groups, freed: Vec::new(), last: 0, truth }
    }

    pub fn truth(&self) -> &Truth {
        &self.truth
    }

    pub async fn step(&mut self, rng: &mut Rng, diary: &Diary) -> anyhow::Result<()> {
        // Often the same group again, while its last write is still under way.
        if rng.u8(..10) < 6 {
            let changing: Vec<_> = (0..GROUPS).filter(|group| Role::of(*group) != Role::Still).collect();
            self.last = pick(rng, &changing);
        }
        let index = self.last;
        let (app, group) = (self.rig.app(index), &self.groups[index]);
        let step = match rng.u8(..100) {
            _ if !group.bound => Step::BindingFlipped,
            0..3 => Step::BindingFlipped,
            3..25 => Step::ProbeFlipped,
            25..50 if group.ready.len() < MOST_PODS => Step::PodAdded,
            50..75 if group.ready.len() > FEWEST_PODS => Step::PodRemoved,
            _ => Step::PodSwapped,
        };

        let (begun, before) = (Instant::now(), group.wanted());
        match step {
            Step::PodAdded => self.replace_pods(index, None, true, rng, diary).await?,
            Step::PodRemoved => self.replace_pods(index, Some(group.ready.len() - 1), false, rng, diary).await?,
            Step::PodSwapped => self.replace_pods(index, Some(0), true, rng, diary).await?,
            Step::ProbeFlipped => self.flip_probe(index, rng).await?,
            Step::BindingFlipped => self.flip_binding(index).await?,
        }
        let after = self.groups[index].wanted();
        let (gained, lost): (Vec<_>, Vec<_>) =
            (after.difference(&before).collect(), before.difference(&after).collect());
        diary.write(step, format!("{} gains {gained:?} and loses {lost:?}", app.name()));
        self.truth.change(index, after, self.groups[index].bound, begun);
        Ok(())
    }

    async fn replace_pods(
        &mut self,
        index: usize,
        old: Option<usize>,
        add: bool,
        rng: &mut Rng,
        diary: &Diary,
    ) -> anyhow::Result<()> {
        let app = self.rig.app(index);
        let old = old.map(|place| self.groups[index].ready.remove(place));
        if add {
            let pod = self.create_pod(index, rng, diary).await?;
            self.groups[index].ready.push(pod);
        }
        // Either the pod or its endpoint can be the first to go.
        let (early, late) = if rng.bool() { (old.as_slice(), &[][..]) } else { (&[][..], old.as_slice()) };
        app.delete_pods(early).await?;
        publish(app, &self.groups[index], rng).await?;
        app.delete_pods(late).await?;
        self.freed.extend(old.filter(|pod| !self.truth.is_refused(&pod.target())).map(|pod| pod.ip));
        Ok(())
    }

    async fn create_pod(&mut self, index: usize, rng: &mut Rng, diary: &Diary) -> anyhow::Result<PodRef> {
        let app = self.rig.app(index);
        let refused = Role::of(index) == Role::Refusing && rng.u8(..4) == 0;
        if let Some(ip) = self.freed.pop_if(|_| !refused && rng.u8(..4) > 0) {
            diary.write("address-reused", &ip);
            return app.add_pod_at(&ip).await;
        }
        let pod = app.add_pods(1).await?.remove(0);
        if refused {
            diary.write("address-refused", &pod.ip);
            self.rig.aws().refuse_target(&pod.ip);
            self.truth.refuse(pod.target());
        }
        Ok(pod)
    }

    async fn flip_probe(&mut self, index: usize, rng: &mut Rng) -> anyhow::Result<()> {
        let (app, group) = (self.rig.app(index), &mut self.groups[index]);
        if let Some(pod) = group.unready.take() {
            app.set_ready(&pod, true).await?;
            group.ready.push(pod);
        } else {
            let pod = group.ready.remove(rng.usize(..group.ready.len()));
            app.set_ready(&pod, false).await?;
            group.unready = Some(pod);
        }
        publish(app, group, rng).await
    }

    async fn flip_binding(&mut self, index: usize) -> anyhow::Result<()> {
        let (app, group) = (self.rig.app(index), &mut self.groups[index]);
        if group.bound {
            app.bindings().delete(app.name(), &DeleteParams::default()).await?;
            group.bound = false;
        } else if app.bindings().get_opt(app.name()).await?.is_none() {
            let shared = Role::of(index) == Role::Shared;
            app.bind_with(serde_json::json!({"targetGroupARN": app.arn(), "multiClusterTargetGroup": shared})).await?;
            group.bound = true;
        }
        Ok(())
    }
}

/// Dates the slice by the clock of a node that may be minutes off.
async fn publish(app: &App, group: &Group, rng: &mut Rng) -> anyhow::Result<()> {
    let skew = SignedDuration::from_secs(rng.i64(-CLOCK_SKEW_SECONDS..CLOCK_SKEW_SECONDS));
    let edit = |slice: &mut EndpointSlice| {
        slice.annotations_mut().insert(TRIGGER_TIME.to_owned(), (Timestamp::now() + skew).to_string());
        for endpoint in &mut slice.endpoints[group.ready.len()..] {
            endpoint.conditions =
                Some(EndpointConditions { ready: Some(false), serving: Some(false), terminating: Some(false) });
        }
    };
    app.publish_with(&[group.ready.as_slice(), group.unready.as_slice()].concat(), edit).await
}
