//! Keeps targets that the cluster has given up on all at once, since a shared probe or the control
//! plane is the likelier fault. With every target registered, a load balancer can fail open.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::{
    Backend, Desired,
    liveness::{node_port_is_taken, running_instances},
};
use crate::{
    cluster::View,
    config,
    model::{Instant, Name, Target, TargetId, Targets, Timestamp, Uid},
};

/// A target, with the pod that it stands for. An instance id needs no such proof of identity.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Holder {
    pub target: Target,
    pub pod: Option<(Name, Uid)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::EnumIter, strum::EnumCount)]
#[strum(serialize_all = "snake_case")]
pub enum Cause {
    TooFewReady,
    BackendMissing,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Braking {
    pub cause: Cause,
    pub kept: Vec<Holder>,
    /// How many were ready before the trouble began. With so many ready again, it is over.
    ready_before: usize,
    /// Enough are ready again, and the others are being given time to follow.
    recovering: bool,
}

#[derive(Debug)]
struct Leaver {
    holder: Holder,
    left_at: Instant,
    /// How many were ready while it still was.
    ready_then: usize,
    registered: bool,
}

/// What one binding's brake remembers. Every replica builds its own, from the same events.
#[derive(Debug, Default)]
pub struct Brake {
    leavers: Vec<Leaver>,
    missing_since: Option<Instant>,
    recovering_since: Option<Instant>,
    /// The Service whose node port the targets last used.
    service: Option<Uid>,
    /// Members that are dead, or that a sharer wants. While the Service is missing, any other with a pod is kept.
    pub spoken_for: Arc<Targets>,
}

/// Where the brake looks, and when.
pub struct Scene<'a, V> {
    pub view: &'a V,
    pub namespace: &'a Name,
    pub settings: &'a config::Brake,
    pub now: Instant,
}

impl<V: View> Scene<'_, V> {
    /// Drops the holders whose pod or node has ended, or has let go of the address.
    fn keep_alive(&self, holders: &mut Vec<Holder>) {
        let mut instances = None;
        holders.retain(|holder| match (holder.target.id, &holder.pod) {
            (TargetId::Ip(address), Some((name, uid))) => {
                self.view.pod(self.namespace, name).is_some_and(|pod| pod.uid == *uid && pod.holds(address))
            }
            (TargetId::Ip(_), None) => false,
            (TargetId::Instance(instance), _) => {
                instances.get_or_insert_with(|| running_instances(self.view)).contains(&instance)
            }
        });
    }

    /// Whether a wait that began at `since`, or would begin now, is still running.
    fn is_within(&self, since: Option<Instant>, grace: Duration) -> bool {
        since.unwrap_or(self.now) + grace > self.now
    }
}

impl Brake {
    /// Enough `gated` pods to keep the brake off, where the ready endpoints alone would not.
    ///
    /// No slice speaks for these, so a lagging watch of pods or nodes could be all that releases the brake.
    pub fn witnesses<'a>(desired: &'a Desired, settings: &config::Brake) -> &'a [Name] {
        if desired.braking.is_some() {
            return &[];
        }
        let all = desired.targets.len() + desired.unready.len();
        let enough = ((settings.floor_percent.share() * all as f64).ceil() as usize).max(1);
        let ready = desired.targets.len().saturating_sub(desired.gated.len());
        &desired.gated[..enough.saturating_sub(ready).min(desired.gated.len())]
    }

    /// Adds to `new` the targets that are to be kept. `old` is the plan that it replaces.
    pub fn apply(&self, mut new: Desired, old: &Desired, scene: &Scene<impl View>) -> Desired {
        let braking =
            if self.lacks_backend(&new) { self.bridge(old, scene) } else { self.fail_open(&mut new, old, scene) };
        let Some(braking) = braking.filter(|braking| !braking.kept.is_empty()) else { return new };
        for Holder { target, pod } in &braking.kept {
            new.targets.insert(*target);
            new.pods.extend(pod.clone().map(|(name, uid)| (*target, name, uid)));
        }
        new.pods.sort();
        new.pods.dedup();
        new.excluded.retain(|(target, _)| !new.targets.contains(target));
        if matches!(new.backend, Backend::NoEligibleNode(_)) {
            new.backend = Backend::Found;
        }
        Desired { braking: Some(Box::new(braking)), ..new }
    }

    /// A Service that has just come back has no slices yet.
    fn lacks_backend(&self, desired: &Desired) -> bool {
        desired.backend.is_missing() || (self.missing_since.is_some() && desired.awaits_slices)
    }

    fn bridge(&self, old: &Desired, scene: &Scene<impl View>) -> Option<Braking> {
        scene.is_within(self.missing_since, *scene.settings.backend_grace).then(|| {
            // The slices can go before their Service does.
            let registered = self.leavers.iter().filter(|it| it.registered).map(|it| it.holder.clone());
            let mut kept = old.holders().chain(registered).collect::<BTreeSet<_>>().into_iter().collect();
            scene.keep_alive(&mut kept);
            kept.retain(|Holder { target, .. }| {
                target.address().is_some()
                    || !node_port_is_taken(scene.view, target.port, self.service, &[scene.namespace])
            });
            Braking { cause: Cause::BackendMissing, ready_before: kept.len(), kept, recovering: false }
        })
    }

    fn fail_open(&self, new: &mut Desired, old: &Desired, scene: &Scene<impl View>) -> Option<Braking> {
        if new.unready.is_empty() && !new.falling_back {
            return None;
        }
        // While slices and pods disagree about what is ready, one watch is behind, and that brings nothing back.
        let may_return = |it: &Leaver| !new.is_overruled && scene.now - it.left_at <= *scene.settings.window;
        let recent = self.leavers.iter().filter(|it| it.registered || may_return(it));
        let served: BTreeSet<Holder> = old.holders().chain(recent.map(|it| it.holder.clone())).collect();
        let mut kept: Vec<Holder> = new.unready.iter().filter(|it| served.contains(it)).cloned().collect();
        if new.falling_back {
            kept.extend(new.holders());
            new.excluded.extend(new.pods.drain(..).map(|(target, name, _)| (target, Some(name))));
            new.excluded.sort();
            new.targets.clear();
        }
        kept.sort();
        scene.keep_alive(&mut kept);
        let ready = new.targets.len();
        let too_few = ready == 0 || (ready as f64) < scene.settings.floor_percent.share() * (ready + kept.len()) as f64;
        // What stands in for want of any ready target may have served before this replica began to watch.
        let standing_in = if new.falling_back { kept.len() } else { 0 };
        let ready_before = self.ready_before(old, &kept).max(standing_in);
        // Where only one pod is ever ready, as with an elected one, no others are about to follow.
        let recovering = !too_few
            && ready < ready_before
            && old.braking.as_ref().is_some_and(|it| it.cause == Cause::TooFewReady)
            && scene.is_within(self.recovering_since, *scene.settings.recovery_grace);
        (too_few || recovering).then_some(Braking { cause: Cause::TooFewReady, kept, ready_before, recovering })
    }

    /// The most that were ready at once while any of `kept`, which is sorted, still was.
    fn ready_before(&self, old: &Desired, kept: &[Holder]) -> usize {
        let kept_leavers = self.leavers.iter().filter(|leaver| kept.binary_search(&leaver.holder).is_ok());
        let lately = old.braking.as_ref().map_or(old.targets.len(), |braking| braking.ready_before);
        kept_leavers.map(|leaver| leaver.ready_then).fold(lately, usize::max)
    }

    /// Takes note of a plan that has replaced `old`.
    pub fn remember(&mut self, new: &Desired, old: &Desired, settings: &config::Brake, now: Instant) {
        self.missing_since = self.lacks_backend(new).then(|| self.missing_since.unwrap_or(now));
        self.service = new.service.or(self.service);
        let recovering = new.braking.as_ref().is_some_and(|braking| braking.recovering);
        self.recovering_since = recovering.then(|| self.recovering_since.unwrap_or(now));
        let is_out = |holder: &Holder| !new.targets.contains(&holder.target);
        self.leavers.retain(|it| is_out(&it.holder) && (it.registered || now - it.left_at <= *settings.window));
        let ready_then = old.targets.len().saturating_sub(old.braking.as_ref().map_or(0, |braking| braking.kept.len()));
        self.leavers.extend(old.holders().filter(is_out).map(|holder| Leaver {
            holder,
            left_at: now,
            ready_then,
            registered: false,
        }));
    }

    /// Takes note of the group's members. Those that this process never saw ready are put down to
    /// the pods that hold them now, unless a pod is newer than `recorded_at` and so only reuses
    /// the address. Returns whether the binding should be planned again.
    pub fn adopt(
        &mut self,
        members: &Targets,
        desired: &Desired,
        recorded_at: Option<Timestamp>,
        scene: &Scene<impl View>,
    ) -> bool {
        let mut news = false;
        for leaver in &mut self.leavers {
            let registered = members.contains(&leaver.holder.target);
            news |= registered && !leaver.registered;
            leaver.registered = registered;
        }
        // A pod that is gone cannot be kept, and steady churn would pile these up.
        self.leavers.retain(|it| {
            it.registered
                || it.holder.pod.as_ref().is_none_or(|(name, _)| scene.view.pod(scene.namespace, name).is_some())
        });
        let bridging =
            self.lacks_backend(desired) && scene.is_within(self.missing_since, *scene.settings.backend_grace);
        if desired.unready.is_empty() && !bridging {
            return false;
        }
        let known: Targets = self.leavers.iter().map(|it| it.holder.target).collect();
        // The members of a shared group can far outnumber one binding's own.
        let candidates: Targets = if bridging {
            members.clone()
        } else {
            desired.unready.iter().map(|it| it.target).filter(|target| members.contains(target)).collect()
        };
        let strangers = candidates.difference(&desired.targets).filter(|target| !known.contains(target));
        let holder = |target: &Target| {
            let listed = desired.unready_at(target).map(|it| it.pod.clone());
            let pod = listed.or_else(|| {
                let found = || scene.view.pod_at(scene.namespace, target.address()?);
                let may_be_its_own = bridging && !self.spoken_for.contains(target);
                may_be_its_own.then(|| found().map(|(name, pod)| (name.clone(), pod.uid)))
            })?;
            let is_old = |(name, _): &(Name, Uid)| {
                let pod = scene.view.pod(scene.namespace, name);
                pod.zip(recorded_at).is_none_or(|(pod, recorded_at)| pod.existed_at(recorded_at))
            };
            Some(Holder { target: *target, pod: pod.filter(is_old) })
        };
        let before = self.leavers.len();
        self.leavers.extend(strangers.filter_map(holder).map(|holder| Leaver {
            holder,
            left_at: scene.now,
            ready_then: members.len(),
            registered: true,
        }));
        news || self.leavers.len() > before
    }

    /// Gives up kept targets that are not `members`, where they must not be registered. Returns
    /// whether `plan` had any.
    ///
    /// Without a backend, an address may have passed to any pod of the namespace. And replicas can
    /// see different events, so a standby that `follows` the leader keeps no more than that does.
    pub fn narrow(&mut self, members: &Targets, plan: &mut Desired, follows: bool) -> bool {
        let doubtful = match plan.braking.as_deref() {
            Some(Braking { cause: Cause::BackendMissing, kept, .. }) => kept,
            _ if follows => &plan.unready,
            _ => return false,
        };
        self.leavers.retain(|it| !follows || members.contains(&it.holder.target));
        let before = plan.targets.len();
        for holder in doubtful.iter().filter(|it| !members.contains(&it.target)) {
            plan.targets.remove(&holder.target);
        }
        plan.pods.retain(|(target, ..)| plan.targets.contains(target));
        plan.targets.len() < before
    }

    /// Forgets whom it took a member to be, where the leader's record speaks for the pod that has it now.
    pub fn reconsider(&mut self, plan: &Desired, recorded_at: Timestamp, scene: &Scene<impl View>) {
        let is_recorded = |holder: &Holder| {
            let pod = holder.pod.as_ref().and_then(|(name, _)| scene.view.pod(scene.namespace, name));
            pod.is_some_and(|pod| pod.existed_at(recorded_at))
        };
        self.leavers.retain(|Leaver { holder, .. }| {
            plan.unready.binary_search(holder).is_ok() || !plan.unready_at(&holder.target).is_some_and(is_recorded)
        });
    }

    /// When the plan would change for time's sake alone.
    pub fn timers(&self, settings: &config::Brake) -> impl Iterator<Item = Instant> {
        let ends = [
            self.missing_since.map(|since| since + *settings.backend_grace),
            self.recovering_since.map(|since| since + *settings.recovery_grace),
        ];
        ends.into_iter().flatten()
    }
}
