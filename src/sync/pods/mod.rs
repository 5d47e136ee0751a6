//! Pod readiness gates. A gate opens when its pod's targets are healthy, and never closes again.

mod injection;
mod misses;
mod patches;
mod strays;

use std::{collections::BTreeMap, time::Duration};

pub use injection::injection;
pub use misses::{Lack, Misses};
use patches::{GateKey, Patches};
use strays::Strays;

use super::{
    binding::Bindings,
    context::{Context, GatePolicy},
    group::{BindingInGroup, Group},
    lbc::Lbc,
    outbox::{KubeJob, KubeWork, Outbox},
};
use crate::{
    aws::Member,
    cluster::{
        Error, View,
        objects::Truth,
        pod::Gate,
        requests::{Answer, Ask, NodeChoice},
    },
    model::{Health, Instant, Name, ObjectKey, Target, Uid},
    schedule::{Queue, Slot},
};

#[derive(Debug)]
pub struct Gates {
    patches: Patches,
    /// Bindings that are gone, going or without a backend while pods wait on them, by when the pods are let through.
    releases: Queue<ObjectKey, Instant>,
    strays: Strays,
}

fn gate(status: Truth, reason: &str, message: &str) -> Gate {
    Gate { status, reason: reason.into(), message: message.into() }
}

fn registering() -> Gate {
    gate(Truth::False, "Elb.RegistrationInProgress", "The target is being registered")
}

/// The gate that one target calls for.
fn gate_of(member: &Member, cx: &Context) -> Gate {
    // LBC would close the gate of an unchecked target again.
    let opens_unchecked = cx.config.gates.open_when_unchecked && cx.policy.gates == GatePolicy::Manage;
    let status = match member.health {
        Health::Healthy => Truth::True,
        Health::Unchecked if opens_unchecked => Truth::True,
        Health::NotReported => Truth::Unknown,
        Health::Initial | Health::Unhealthy | Health::Unchecked | Health::Unavailable => Truth::False,
    };
    gate(status, &member.reason, &member.description)
}

/// Whether opening a gate unchecked could let a rollout delete pods that still serve. Without a backend,
/// that is so for as long as the brake keeps a pod that is past its gate, or might once the group has been read.
fn has_traffic_to_protect(subject: BindingInGroup) -> bool {
    let BindingInGroup { cx, key, tracked, .. } = subject;
    let desired = tracked.desired();
    let is_past_its_gate =
        |name| cx.index.pod(&key.namespace, name).is_some_and(|pod| pod.closed_gate(&key.name).is_none());
    let keeps_a_serving_pod =
        desired.braking.is_some() && desired.pods.iter().any(|(_, name, _)| is_past_its_gate(name));
    let is_unread = subject.managed_group().is_some_and(|group| group.members.trusted().is_none());
    !desired.backend.is_missing() || keeps_a_serving_pod || is_unread
}

impl Gates {
    pub fn new(now: Instant) -> Self {
        Self { patches: Patches::new(now), releases: Queue::default(), strays: Strays::default() }
    }

    pub fn term_ended(&mut self) {
        self.patches.term_ended();
    }

    /// Passes a read that left at `sent` on to the pods that were waiting by then.
    pub fn health_read(
        &mut self,
        group: &Group,
        members: &BTreeMap<Target, Member>,
        sent: Instant,
        bindings: &Bindings,
        lbc: &Lbc,
        cx: &Context,
    ) {
        for seat in group.seats(bindings) {
            for pod in seat.gated_pods() {
                if lbc.gate_turn(&group.term.lbc, pod.since, cx).is_none_or(|turn| turn > sent) {
                    continue;
                }
                // `review` marks a pod that is yet to be registered.
                let registered: Option<Vec<_>> = pod.targets.iter().map(|target| members.get(target)).collect();
                let gates = registered.into_iter().flatten().map(|member| gate_of(member, cx));
                let Some(worst) = gates.min_by_key(|gate| gate.status == Truth::True) else { continue };
                if worst.status == Truth::True || cx.policy.gates == GatePolicy::Manage {
                    self.patches.want(GateKey::new(&seat.tracked.key, &pod.name), pod.uid, worst);
                }
            }
        }
    }

    /// Marks pods that wait to be registered, and times the release of gates that nothing will open.
    ///
    /// `subject` is `None` if the binding does not exist, though gates may still name it.
    pub fn review(&mut self, key: &ObjectKey, subject: Option<BindingInGroup>, cx: &Context) {
        self.patches.forget_opened_that_show(key, cx);
        if cx.policy.gates != GatePolicy::Manage && !cx.policy.yields_to_lbc {
            return;
        }
        self.strays.review(key, subject, cx);
        if subject.is_some_and(|subject| subject.tracked.assignment.is_another_installs()) {
            return self.releases.set(key, None);
        }
        self.time_release(key, subject, cx);
        if cx.role.is_active()
            && cx.policy.gates == GatePolicy::Manage
            && let Some(subject) = subject
            // At first contact no registration is on its way.
            && let Some(group) = subject.managed_group().filter(|group| !group.is_first_contact)
            && let Some(members) = group.members.known()
        {
            for pod in subject.tracked.gated_pods.iter().filter(|pod| !pod.is_registered(members)) {
                self.patches.want(GateKey::new(key, &pod.name), pod.uid, registering());
            }
        }
    }

    fn time_release(&mut self, key: &ObjectKey, subject: Option<BindingInGroup>, cx: &Context) {
        let is_deleting = cx.index.binding(key).is_some_and(|binding| binding.deleting);
        let stays_shut = !is_deleting && subject.is_some_and(has_traffic_to_protect);
        let has_gated_pods = cx.index.gated_pods(key).next().is_some();
        if stays_shut || !has_gated_pods || !cx.index.feeds.has_listed(&key.namespace) {
            return self.releases.set(key, None);
        }
        let grace = if is_deleting { Duration::ZERO } else { *cx.config.gates.release_after };
        let latest = cx.now + grace;
        self.releases.set(key, Some(self.releases.rank(key).map_or(latest, |earlier| earlier.min(latest))));
    }

    /// Starts the releases and patches that are due.
    pub fn start_due(&mut self, cx: &Context, out: &mut Outbox) {
        if cx.role.leadership().is_none() || cx.stopping {
            return;
        }
        // Beside LBC they are only timed, for when it has gone.
        if cx.policy.gates == GatePolicy::Manage {
            self.start_releases(cx, out);
            self.release_strays(cx, out);
        }
        self.patches.start_due(cx, out);
    }

    fn start_releases(&mut self, cx: &Context, out: &mut Outbox) {
        while let Some(key) = self.releases.pop_through(cx.now) {
            // The pods' own events end this once their gates are open.
            self.releases.set(&key, Some(cx.now + *cx.config.gates.release_after));
            if !cx.index.feeds.is_current(&key.namespace) {
                continue;
            }
            if cx.index.binding(&key).is_some() {
                self.release(&key, cx);
            } else {
                // A binding that the index lacks may only be late, or be another install's.
                let job = KubeJob { key, uid: Uid::nil(), role: cx.role.clone(), work: KubeWork::GateRelease };
                out.kube.push((
                    job,
                    Ask::Snapshot { service: None, pods: Vec::new(), nodes: NodeChoice::Named(Vec::new()) },
                ));
            }
        }
        if let Some((at, _)) = self.releases.first() {
            out.wake_at(at);
        }
    }

    fn release_strays(&mut self, cx: &Context, out: &mut Outbox) {
        while let Some((key, names)) = self.strays.take_due(cx) {
            if cx.index.feeds.is_current(&key.namespace) {
                let open = gate(Truth::True, "NotATarget", "The TargetGroupBinding will not register this pod");
                self.open_unchecked(&key, names.iter(), &open, cx);
            }
        }
        if let Some(at) = self.strays.next_due() {
            out.wake_at(at);
        }
    }

    pub fn release_check_answered(&mut self, key: &ObjectKey, result: Result<Answer, Error>, cx: &Context) {
        if matches!(result, Ok(Answer::Snapshot(snapshot)) if snapshot.binding.is_none()) {
            self.release(key, cx);
        }
    }

    pub fn patch_answered(
        &mut self,
        key: &ObjectKey,
        pod: &Name,
        slot: Slot,
        result: Result<Answer, Error>,
        cx: &Context,
        out: &mut Outbox,
    ) {
        self.patches.answered(GateKey::new(key, pod), slot, result, cx, out);
    }

    fn release(&mut self, key: &ObjectKey, cx: &Context) {
        let open = gate(Truth::True, "", "The TargetGroupBinding or its backend is gone");
        self.open_unchecked(key, cx.index.gated_pods(key), &open, cx);
    }

    fn open_unchecked<'a>(&mut self, key: &ObjectKey, pods: impl Iterator<Item = &'a Name>, open: &Gate, cx: &Context) {
        for name in pods {
            let Some(pod) = cx.index.pod(&key.namespace, name) else { continue };
            self.patches.want(GateKey::new(key, name), pod.uid, open.clone());
        }
    }
}
