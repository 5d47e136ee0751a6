//! Pod readiness gates. A gate opens when its pod's targets are healthy, and never closes again.

use std::{collections::BTreeMap, time::Duration};

use tracing::warn;

use super::{
    Command, Engine,
    bound::Bound,
    chores::{KubeJob, Subject},
    duty::Duty,
    group::Group,
};
use crate::{
    aws::{Health, Member},
    cluster::{
        Error,
        objects::Truth,
        pod::Gate,
        requests::{Answer, Ask},
    },
    leader::Leadership,
    model::{Arn, Instant, Name, Now, ObjectKey, Reason, Target, TargetType, Uid, Version},
    plan::View,
    schedule::{Backoff, Pace, Queue},
};

const MOST_IN_FLIGHT: usize = 16;
/// After waiting this long, a pod's group is polled this many times less often.
const SLOWER: [(Duration, u32); 2] = [(Duration::from_secs(600), 15), (Duration::from_secs(120), 5)];

/// A wanted pod whose gate is closed.
#[derive(Debug)]
pub struct Waiting {
    pod: Name,
    uid: Uid,
    since: Instant,
    targets: Vec<Target>,
}

/// A binding and one of its pods.
type GateKey = (ObjectKey, Name);

#[derive(Debug)]
struct Update {
    uid: Uid,
    gate: Gate,
    backoff: Backoff,
    /// What is on its way to the API server, and the version of the pod that it was worked out from.
    sent: Option<(Gate, Option<Version>)>,
}

#[derive(Debug, Default)]
pub struct Gates {
    updates: BTreeMap<GateKey, Update>,
    due: Queue<GateKey, Instant>,
    in_flight: usize,
    /// Gates that this term has opened and the index still shows closed, with the version that opened each.
    opened: BTreeMap<GateKey, Version>,
    /// Bindings that are gone, going or without a backend while pods wait on them.
    releases: Queue<ObjectKey, Instant>,
}

impl Gates {
    pub fn end_term(&mut self) {
        self.updates.clear();
        self.opened.clear();
        self.due = Queue::default();
    }
}

fn gate(status: Truth, reason: &str, message: &str) -> Gate {
    Gate { status, reason: reason.into(), message: message.into() }
}

impl Engine {
    pub(super) fn update_waiting(&self, key: &ObjectKey, bound: &mut Bound, now: Instant) {
        let earlier: BTreeMap<Uid, Instant> = bound.waiting.drain(..).map(|it| (it.uid, it.since)).collect();
        if self.index.gated_pods(key).next().is_none() {
            return;
        }
        let mut waiting = BTreeMap::<&Name, Waiting>::new();
        for (target, name, _) in &bound.indexed.pods {
            let Some(pod) = self.index.pod(&key.namespace, name).filter(|pod| pod.closed_gate(&key.name).is_some())
            else {
                continue;
            };
            let since = earlier.get(&pod.uid).copied().unwrap_or(now);
            let entry = waiting.entry(name).or_insert_with(|| Waiting {
                pod: name.clone(),
                uid: pod.uid,
                since,
                targets: Vec::new(),
            });
            entry.targets.push(*target);
        }
        bound.waiting = waiting.into_values().collect();
    }

    /// When the group is next to be read for a pod's sake. Only a registered target can turn healthy.
    pub(super) fn next_poll(&self, group: &Group, now: Instant) -> Option<Instant> {
        let members = group.members.trusted()?;
        let waiting = self.active(group).flat_map(|(_, bound)| &bound.waiting);
        let registered = waiting.filter(|it| it.targets.iter().all(|target| members.contains(target)));
        let newest = registered.clone().map(|it| it.since).max()?;
        let turn = self.gate_turn(group, registered.map(|it| it.since).min()?)?;
        let factor = SLOWER.iter().find(|(after, _)| now - newest > *after).map_or(1, |(_, factor)| *factor);
        Some(group.read_at.map_or(newest, |at| at + *self.config.gates.poll_interval * factor).max(turn))
    }

    /// Passes a read that left at `sent` on to the pods that were waiting by then.
    pub(super) fn on_health(&mut self, arn: &Arn, members: &BTreeMap<Target, Member>, sent: Instant, now: Instant) {
        let Some(group) = self.groups.get(arn) else { return };
        // LBC would close such a gate again, and it writes every state but the last.
        let own = self.duty == Duty::Own;
        let open_when_unchecked = self.config.gates.open_when_unchecked && own;
        let of_target = |target| match members.get(target) {
            None => registering(),
            Some(member) => {
                let status = match member.health {
                    Health::Healthy => Truth::True,
                    Health::Unchecked if open_when_unchecked => Truth::True,
                    Health::NotReported => Truth::Unknown,
                    Health::NotHealthy | Health::Unchecked => Truth::False,
                };
                gate(status, &member.reason, &member.description)
            }
        };
        let waiting = self.active(group).flat_map(|(key, bound)| bound.waiting.iter().map(move |it| (key, it)));
        let found: Vec<_> = (waiting
            .filter(|(_, it)| self.gate_turn(group, it.since).is_some_and(|turn| turn <= sent)))
        .filter_map(|(key, it)| {
            let worst = it.targets.iter().map(of_target).min_by_key(|gate| gate.status == Truth::True)?;
            (own || worst.status == Truth::True).then(|| ((key.clone(), it.pod.clone()), it.uid, worst))
        })
        .collect();
        found.into_iter().for_each(|(key, uid, gate)| self.set_gate(key, uid, gate, now));
    }

    /// Marks pods that wait to be registered, and times the release of gates that nothing will open.
    pub(super) fn review_gates(&mut self, key: &ObjectKey, now: Now) {
        let first = (key.clone(), Name::default());
        let opened = self.gates.opened.range(first..).take_while(|((binding, _), _)| binding == key);
        let shown = opened.filter(|(gate, version)| !self.shows_closed_before(gate, **version));
        for gate in shown.map(|(gate, _)| gate.clone()).collect::<Vec<_>>() {
            self.gates.opened.remove(&gate);
        }
        if self.duty != Duty::Own {
            return;
        }
        let bound = self.bindings.get(key);
        let deleting = self.index.binding(key).is_some_and(|binding| binding.deleting);
        let unserved = deleting || bound.is_none_or(|bound| bound.desired().backend.is_missing());
        let grace = if deleting { Duration::ZERO } else { *self.config.gates.release_after };
        let stranded =
            unserved && self.index.gated_pods(key).next().is_some() && self.index.feeds.has_listed(&key.namespace);
        let at = self.gates.releases.rank(key).map_or(now.mono + grace, |at| at.min(now.mono + grace));
        self.gates.releases.set(key, stranded.then_some(at));

        let members = bound.and_then(|bound| self.managed_group(key, bound)?.members.known());
        let Some((bound, members)) = bound.zip(members).filter(|_| self.leadership.is_some()) else { return };
        let unregistered = bound.waiting.iter().filter(|it| !it.targets.iter().all(|target| members.contains(target)));
        for (pod, uid) in unregistered.map(|it| (it.pod.clone(), it.uid)).collect::<Vec<_>>() {
            self.set_gate((key.clone(), pod), uid, registering(), now.mono);
        }
    }

    /// The version at which the index has the pod, if it shows this gate closed.
    fn closed_at(&self, (binding, pod): &GateKey) -> Option<Version> {
        let pod = self.index.pod(&binding.namespace, pod)?;
        pod.closed_gate(&binding.name).and(pod.gated_version())
    }

    fn shows_closed_before(&self, key: &GateKey, version: Version) -> bool {
        self.closed_at(key).is_some_and(|shown| shown < version)
    }

    fn set_gate(&mut self, key: GateKey, uid: Uid, gate: Gate, now: Instant) {
        if self.gates.opened.contains_key(&key) {
            return;
        }
        let fresh = || Update { uid, gate: gate.clone(), backoff: Backoff::default(), sent: None };
        let update = self.gates.updates.entry(key.clone()).or_insert_with(fresh);
        (update.uid, update.gate) = (uid, gate);
        if update.sent.is_none() {
            self.gates.due.set(&key, update.backoff.waiting(now).or(self.gates.due.rank(&key)).or(Some(now)));
        }
    }

    fn release_gates(&mut self, key: &ObjectKey, now: Instant) {
        let pods = self
            .index
            .gated_pods(key)
            .filter_map(|name| Some((name.clone(), self.index.pod(&key.namespace, name)?.uid)));
        for (pod, uid) in pods.collect::<Vec<_>>() {
            self.set_gate(
                (key.clone(), pod),
                uid,
                gate(Truth::True, "", "The TargetGroupBinding or its backend is gone"),
                now,
            );
        }
    }

    pub(super) fn start_gate_updates(&mut self, now: Now) {
        let Some(Leadership { term, fence, .. }) = self.leadership.clone().filter(|_| !self.stopping) else {
            return;
        };
        while let Some(key) = self.gates.releases.pop_through(now.mono) {
            // The pods' own events end this once their gates are open.
            self.gates.releases.set(&key, Some(now.mono + *self.config.gates.release_after));
            if !self.index.feeds.is_current(&key.namespace) {
                continue;
            }
            if self.index.binding(&key).is_some() {
                self.release_gates(&key, now.mono);
            } else {
                // A binding that the index lacks may only be late, or be another install's.
                let ask = Ask::Snapshot { service: None, pods: Vec::new(), nodes: false };
                self.commands.push(Command::Kube(
                    KubeJob { key, uid: Uid::nil(), term: term.clone(), subject: Subject::Orphans },
                    ask,
                    fence.clone(),
                ));
            }
        }
        while self.gates.in_flight < MOST_IN_FLIGHT
            && let Some(key) = self.gates.due.pop_through(now.mono)
        {
            let Some(update) = self.gates.updates.get_mut(&key) else { continue };
            let pod = self.index.pod(&key.0.namespace, &key.1).filter(|pod| pod.uid == update.uid);
            let Some(current) = pod.and_then(|pod| pod.closed_gate(&key.0.name)).filter(|it| *it != Some(&update.gate))
            else {
                self.gates.updates.remove(&key);
                continue;
            };
            let is_transition = current.is_none_or(|current| current.status != update.gate.status);
            // The gate may be open by now, and the watch late. Only a patch that opens it is safe regardless.
            let seen = pod.and_then(|pod| pod.gated_version());
            let over = seen.filter(|_| update.gate.status != Truth::True);
            let ask = Ask::SetGate { pod: key.1.clone(), gate: update.gate.clone(), is_transition, over };
            update.sent = Some((update.gate.clone(), seen));
            self.gates.in_flight += 1;
            self.commands.push(Command::Kube(
                KubeJob { key: key.0, uid: update.uid, term: term.clone(), subject: Subject::Gate(key.1) },
                ask,
                fence.clone(),
            ));
        }
        let due = self.gates.due.first().map(|(at, _)| at).filter(|_| self.gates.in_flight < MOST_IN_FLIGHT);
        let timers = [due, self.gates.releases.first().map(|(at, _)| at)];
        timers.into_iter().flatten().for_each(|at| self.wake_at(at));
    }

    pub(super) fn on_orphans(&mut self, key: &ObjectKey, result: Result<Answer, Error>, now: Instant) {
        if matches!(result, Ok(Answer::Snapshot(snapshot)) if snapshot.binding.is_none()) {
            self.release_gates(key, now);
        }
    }

    pub(super) fn on_gate(&mut self, key: GateKey, result: Result<Answer, Error>, now: Instant) {
        self.gates.in_flight -= 1;
        if matches!(result, Err(Error::Fenced)) {
            return;
        }
        let shown = self.closed_at(&key);
        let Some(update) = self.gates.updates.get_mut(&key) else { return };
        let Some((sent, seen)) = update.sent.take() else { return };
        match result {
            Ok(Answer::Gate { stored_at: Some(version) }) if sent.status == Truth::True => {
                self.gates.updates.remove(&key);
                if self.shows_closed_before(&key, version) {
                    self.gates.opened.insert(key, version);
                }
                return;
            }
            // A patch that lost would lose again, until the watch shows what it lost to.
            Ok(Answer::Gate { stored_at }) if sent == update.gate && (stored_at.is_some() || shown == seen) => {
                self.gates.updates.remove(&key);
                return;
            }
            Ok(_) => {}
            Err(error) => {
                update.backoff.fail(now, Pace::Quick, &self.config.retry);
                if update.backoff.failures() == 1 {
                    warn!(
                        binding = key.0.to_string(),
                        pod = key.1.as_str(),
                        error = error.to_string(),
                        "cannot set a readiness gate"
                    );
                }
            }
        }
        self.gates.due.set(&key, update.backoff.waiting(now).or(Some(now)));
    }

    /// The bindings that a new pod with these labels should wait on: those that would register it.
    pub fn gates_for(&self, namespace: &Name, labels: &BTreeMap<String, String>) -> Vec<Name> {
        let first = ObjectKey { namespace: namespace.clone(), name: Name::default() };
        let local = self
            .bindings
            .range(first..)
            .take_while(|(key, _)| key.namespace == *namespace)
            .map(|(key, bound)| (key, &**bound));
        let would_register = |(key, bound): &(&ObjectKey, &Bound)| {
            let Some(spec) = self.index.binding(key).filter(|it| !it.deleting).and_then(|it| it.spec.as_ref().ok())
            else {
                return false;
            };
            bound.target_type().or(spec.target_type) == Some(TargetType::Ip)
                && self.index.service(&key.sibling(&spec.service)).is_some_and(|service| service.selects(labels))
                && bound.standing.frozen.is_none()
 // A standby looks up no tags, and goes by what the leader found.
 && !(bound.standing.undecided && self.is_recorded_as(key, Reason::Forbidden))
                && self.rival(key, bound).is_none()
        };
        local.filter(would_register).map(|(key, _)| key.name.clone()).collect()
    }
}

fn registering() -> Gate {
    gate(Truth::False, "Elb.RegistrationInProgress", "The target is being registered")
}
