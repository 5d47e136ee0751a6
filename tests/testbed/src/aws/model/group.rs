//! One target group: its members, their health, and what a lagging read still sees.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use crate::aws::api::{ApiError, TargetHealth, TargetState};
use crate::aws::settings::Settings;
use crate::aws::target::{GroupSpec, Health, Target};

pub(super) struct Group {
    pub spec: GroupSpec,
    pub deleted: Option<Instant>,
    targets: BTreeMap<Key, Entry>,
    /// Recent writes, oldest first. A lagging read undoes them.
    recent: Vec<Write>,
}

/// A target's whole identity.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    pub target: Target,
    pub quic_id: Option<String>,
}

#[derive(Clone)]
struct Entry {
    zone: Option<String>,
    phase: Phase,
}

#[derive(Clone, Copy)]
enum Phase {
    Checking { since: Instant },
    Fixed(Health),
    Draining { since: Instant },
}

struct Write {
    at: Instant,
    target: Key,
    before: Option<Entry>,
}

impl Entry {
    fn is_member(&self) -> bool {
        !matches!(self.phase, Phase::Draining { .. })
    }

    fn state(&self, now: Instant, settings: &Settings) -> TargetState {
        match self.phase {
            Phase::Checking { since } if now - since < settings.health_check_delay => {
                TargetState::Registered(Health::Initial)
            }
            Phase::Checking { .. } => TargetState::Registered(Health::Healthy),
            Phase::Fixed(health) => TargetState::Registered(health),
            Phase::Draining { since } if now - since < settings.deregistration_delay => TargetState::Draining,
            Phase::Draining { .. } => TargetState::NotRegistered,
        }
    }
}

impl Group {
    pub fn new(spec: GroupSpec) -> Self {
        Self { spec, deleted: None, targets: BTreeMap::new(), recent: Vec::new() }
    }

    pub fn is_live_in(&self, account: &str) -> bool {
        self.deleted.is_none() && self.spec.account == account
    }

    /// Registers targets, each with its zone. A draining one starts over; a member stays as it is.
    pub fn register(
        &mut self,
        now: Instant,
        mut targets: BTreeMap<Key, Option<String>>,
        settings: &Settings,
    ) -> Result<(), ApiError> {
        self.forget_old(now, settings);
        targets.retain(|target, _| !self.targets.get(target).is_some_and(Entry::is_member));
        let staying = self.targets.iter().filter(|(target, entry)| {
            entry.is_member() || (settings.draining_counts_against_quota && !targets.contains_key(target))
        });
        if !targets.is_empty() && staying.clone().count() + targets.len() > settings.targets_per_group {
            let message = format!(
                "The maximum number of targets per target group ({}) has been reached",
                settings.targets_per_group
            );
            return Err(ApiError::new(400, "TooManyTargets", message));
        }
        let all_zones = || staying.clone().map(|(_, entry)| &entry.zone).chain(targets.values());
        let counted_with = |zone| all_zones().filter(|it| self.spec.cross_zone || *it == zone).count();
        if let Some(most) = settings.targets_per_zone
            && targets.values().any(|zone| counted_with(zone) > most)
        {
            return Err(ApiError::new(400, "TooManyTargets", "The maximum number of targets has been reached"));
        }
        for (target, zone) in targets {
            self.write(now, target, Entry { zone, phase: Phase::Checking { since: now } });
        }
        Ok(())
    }

    /// Targets that are no members are ignored.
    pub fn deregister(&mut self, now: Instant, targets: Vec<Key>, settings: &Settings) {
        self.forget_old(now, settings);
        for target in targets {
            if let Some(entry) = self.targets.get(&target).filter(|entry| entry.is_member()) {
                let zone = entry.zone.clone();
                self.write(now, target, Entry { zone, phase: Phase::Draining { since: now } });
            }
        }
    }

    /// The health of the `asked` targets, or if there are none of all that are listed.
    pub fn health(&self, now: Instant, asked: Vec<Key>, settings: &Settings) -> Vec<TargetHealth> {
        let mut visible: BTreeMap<&Key, &Entry> = self.targets.iter().collect();
        for write in self.recent.iter().rev().take_while(|write| now - write.at < settings.read_lag) {
            match &write.before {
                Some(entry) => visible.insert(&write.target, entry),
                None => visible.remove(&write.target),
            };
        }
        let describe = |key: &Key| {
            let entry = visible.get(key);
            TargetHealth {
                target: key.target.clone(),
                quic_id: key.quic_id.clone(),
                zone: entry.and_then(|entry| entry.zone.clone()),
                state: entry.map_or(TargetState::NotRegistered, |entry| entry.state(now, settings)),
            }
        };
        if asked.is_empty() {
            let all = visible.keys().map(|target| describe(target));
            all.filter(|health| health.state != TargetState::NotRegistered).collect()
        } else {
            asked.iter().map(describe).collect()
        }
    }

    pub fn members(&self) -> BTreeSet<Target> {
        self.select(Entry::is_member)
    }

    pub fn draining(&self, now: Instant, settings: &Settings) -> BTreeSet<Target> {
        self.select(|entry| entry.state(now, settings) == TargetState::Draining)
    }

    pub fn zone_of(&self, target: &Target) -> Option<String> {
        self.registrations(target).find_map(|(_, entry)| entry.zone.clone())
    }

    pub fn quic_ids_of(&self, target: &Target) -> Vec<String> {
        self.registrations(target).filter_map(|(key, _)| key.quic_id.clone()).collect()
    }

    /// New members are healthy at once, as if they had been there all along. In a QUIC group they get random ids.
    pub fn set_members(&mut self, targets: impl IntoIterator<Item = Target>) {
        let wanted: BTreeSet<_> = targets.into_iter().collect();
        self.recent.clear();
        self.targets.retain(|key, entry| entry.is_member() == wanted.contains(&key.target));
        for target in wanted.difference(&self.members()) {
            let quic_id = self.spec.is_quic().then(|| format!("0x{:016x}", fastrand::u64(..)));
            let entry = Entry { zone: None, phase: Phase::Fixed(Health::Healthy) };
            self.targets.insert(Key { target: target.clone(), quic_id }, entry);
        }
    }

    pub fn set_health(&mut self, target: &Target, health: Health) {
        assert!(self.registrations(target).next().is_some(), "{target:?} is not registered in {}", self.spec.name);
        for (_, entry) in self.targets.iter_mut().filter(|(key, entry)| key.target == *target && entry.is_member()) {
            entry.phase = Phase::Fixed(health);
        }
    }

    pub fn delete(&mut self, now: Instant) {
        self.deleted.get_or_insert(now);
        self.targets.clear();
    }

    /// More than one only in a QUIC group.
    fn registrations(&self, target: &Target) -> impl Iterator<Item = (&Key, &Entry)> {
        self.targets.iter().filter(move |(key, entry)| key.target == *target && entry.is_member())
    }

    fn select(&self, keep: impl Fn(&Entry) -> bool) -> BTreeSet<Target> {
        self.targets.iter().filter(|(_, entry)| keep(entry)).map(|(key, _)| key.target.clone()).collect()
    }

    fn write(&mut self, at: Instant, target: Key, entry: Entry) {
        let before = self.targets.insert(target.clone(), entry);
        self.recent.push(Write { at, target, before });
    }

    fn forget_old(&mut self, now: Instant, settings: &Settings) {
        self.recent.retain(|write| now - write.at < settings.read_lag);
        self.targets.retain(|_, entry| entry.state(now, settings) != TargetState::NotRegistered);
    }
}
