//! What the watches have shown of every Lease of LBC's name, with no I/O.

use std::collections::{BTreeMap, BTreeSet};

use super::{LbcLease, Presence, Verdict, sighting::Sighting};
use crate::{
    cluster::{feeds::Health, lease::Lease, watch::Event},
    config::LbcPlaces,
    model::{Instant, Name, Now, ObjectKey},
};

/// One namespace, or all.
type Place = Option<Name>;

fn includes(place: &Place, key: &ObjectKey) -> bool {
    place.as_ref().is_none_or(|namespace| *namespace == key.namespace)
}

#[derive(Debug, Default)]
struct Watched {
    health: Health,
    /// What the list that is under way has shown.
    listed: BTreeSet<ObjectKey>,
}

#[derive(Debug)]
pub struct Search {
    places: LbcPlaces,
    watches: BTreeMap<Place, Watched>,
    /// The places whose watch is yet to be started.
    new_places: Vec<Place>,
    sightings: BTreeMap<ObjectKey, Sighting>,
    has_decided: bool,
}

impl Search {
    pub fn new(places: LbcPlaces) -> Self {
        let watches = [(places.namespace.clone(), Watched::default())].into();
        let new_places = vec![places.namespace.clone()];
        Self { places, watches, new_places, sightings: BTreeMap::new(), has_decided: false }
    }

    pub fn take_new_places(&mut self) -> Vec<Place> {
        std::mem::take(&mut self.new_places)
    }

    pub fn on(&mut self, place: &Place, event: Event<Lease>, now: Now) {
        let Some(watch) = self.watches.get_mut(place) else { return };
        match event {
            Event::Relisting => watch.listed.clear(),
            Event::Listed(key, lease) => {
                watch.listed.insert(key.clone());
                self.see(key, &lease, Sighting::first, now);
            }
            Event::Relisted => {
                let listed = std::mem::take(&mut watch.listed);
                let gone = self.sightings.iter_mut().filter(|(key, _)| includes(place, key) && !listed.contains(key));
                gone.for_each(|(_, sighting)| sighting.deleted(now.mono));
                self.resume(place, now.mono);
            }
            Event::Applied(key, lease) => {
                self.resume(place, now.mono);
                self.see(key, &lease, Sighting::created, now);
            }
            Event::Deleted(key, _) => {
                if let Some(sighting) = self.sightings.get_mut(&key) {
                    sighting.deleted(now.mono);
                }
            }
            Event::Live => self.resume(place, now.mono),
            Event::Failed | Event::Rewound(_) => watch.health = Health::Down,
            Event::Withholding | Event::Delivering => {}
            Event::Forbidden => {
                watch.health = Health::Forbidden;
                self.fall_back();
            }
        }
    }

    fn see(&mut self, key: ObjectKey, lease: &Lease, new: fn(&Lease, Now) -> Sighting, now: Now) {
        self.sightings.entry(key).and_modify(|it| it.changed(lease, now.mono)).or_insert_with(|| new(lease, now));
    }

    fn resume(&mut self, place: &Place, now: Instant) {
        let unwatched: Vec<ObjectKey> = self.sightings.keys().filter(|key| !self.is_watched(key)).cloned().collect();
        for (key, sighting) in &mut self.sightings {
            if includes(place, key) && unwatched.contains(key) {
                sighting.watch_resumed(now);
            }
        }
        self.watches.entry(place.clone()).or_default().health = Health::Live;
    }

    fn fall_back(&mut self) {
        for place in self.places.fallbacks.iter().cloned().map(Some) {
            self.watches.entry(place.clone()).or_insert_with(|| {
                self.new_places.push(place);
                Watched::default()
            });
        }
    }

    fn is_watched(&self, key: &ObjectKey) -> bool {
        self.watches.iter().any(|(place, watch)| watch.health == Health::Live && includes(place, key))
    }

    pub fn presence(&mut self, now: Instant) -> Presence {
        let watched: Vec<ObjectKey> = self.sightings.keys().filter(|key| self.is_watched(key)).cloned().collect();
        self.sightings.retain(|key, sighting| {
            if watched.contains(key) {
                sighting.watched_until(now);
            }
            !sighting.is_spent()
        });
        let lease = self.liveliest(now).map_or(LbcLease::Unknown, |(_, state)| state);
        let running = self.sightings.iter().find(|(_, sighting)| sighting.lbc_runs()).map(|(key, _)| key.clone());
        // An API server that is down proves nothing.
        let has_answers = self.watches.values().all(|watch| watch.health != Health::Down);
        self.has_decided |= running.is_some() || (has_answers && lease <= LbcLease::Expired);
        let verdict = match running {
            Some(key) => Verdict::Runs(key),
            None if self.has_decided => Verdict::NotSeen,
            None => Verdict::Undecided,
        };
        Presence { lease, verdict, denied: self.denied().filter(|_| has_answers || self.has_decided) }
    }

    pub fn liveliest(&self, now: Instant) -> Option<(&ObjectKey, LbcLease)> {
        // A stale Lease must not speak for an LBC whose own is out of sight.
        let any_runs = self.sightings.values().any(Sighting::lbc_runs);
        let relevant = self.sightings.iter().filter(|(_, sighting)| sighting.lbc_runs() || !any_runs);
        let watched = relevant.filter(|(key, _)| self.is_watched(key));
        watched.map(|(key, sighting)| (key, sighting.state(now))).max_by_key(|(_, state)| *state)
    }

    fn denied(&self) -> Option<String> {
        let LbcPlaces { name, namespace, .. } = &self.places;
        let is_denied = |place: &Place| self.watches.get(place).is_some_and(|it| it.health == Health::Forbidden);
        if !is_denied(namespace) {
            return None;
        }
        if let Some(namespace) = namespace {
            return Some(format!("{namespace}/{name}"));
        }
        let allowed = self.watches.iter().filter(|(_, watch)| watch.health != Health::Forbidden);
        let allowed: Vec<&str> = allowed.filter_map(|(place, _)| place.as_ref().map(Name::as_str)).collect();
        if allowed.is_empty() {
            return Some(format!("{name} in any namespace"));
        }
        Some(format!("{name} outside {}", allowed.join(" and ")))
    }

    /// When the presence may next change without an event.
    pub fn next_change(&self, now: Instant) -> Option<Instant> {
        self.sightings.values().flat_map(Sighting::timers).filter(|at| *at > now).min()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::model::Version;

    const SECOND: Duration = Duration::from_secs(1);

    fn key(namespace: &str) -> ObjectKey {
        ObjectKey::new(namespace, "lbc")
    }

    fn lease(now: Now, age: u32) -> Lease {
        let renewed_at = Some(now.wall - SECOND * age);
        Lease { holder: Some("lbc".into()), duration: Some(SECOND * 15), renewed_at, ..Lease::default() }
    }

    fn unlisted() -> Search {
        Search::new(LbcPlaces { name: "lbc".into(), namespace: None, fallbacks: vec!["kube-system".into()] })
    }

    fn listing(leases: &[(&str, Lease)], now: Now) -> Search {
        let mut search = unlisted();
        for (namespace, lease) in leases {
            search.on(&None, Event::Listed(key(namespace), lease.clone()), now);
        }
        search.on(&None, Event::Relisted, now);
        search
    }

    /// LBC has just been seen to renew its Lease in the namespace `a`.
    fn running(now: Now) -> Search {
        let mut search = listing(&[("a", lease(now, 2))], now);
        search.on(&None, Event::Applied(key("a"), lease(now, 0)), now);
        search
    }

    fn verdicts<const N: usize>(search: &mut Search, now: Now, seconds: [u32; N]) -> [Verdict; N] {
        seconds.map(|seconds| search.presence(now.mono + SECOND * seconds).verdict)
    }

    #[test]
    fn a_lease_that_is_not_renewed_falls_silent_and_then_expires() {
        let now = Now::read();
        let mut search = listing(&[("a", lease(now, 1))], now);
        assert_eq!(verdicts(&mut search, now, [0, 13]), [Verdict::Undecided, Verdict::Undecided]);
        let states = [0, 3, 14].map(|seconds| search.presence(now.mono + SECOND * seconds).lease);
        assert_eq!(states, [LbcLease::Live, LbcLease::Silent, LbcLease::Expired]);
        let mut old = listing(&[("a", lease(now, 900))], now);
        assert_eq!(verdicts(&mut old, now, [2, 3]), [Verdict::Undecided, Verdict::NotSeen]);
    }

    #[test]
    fn a_renewal_counts_whatever_the_clocks_say_and_a_mere_edit_or_a_restored_lease_does_not() {
        let now = Now::read();
        let mut search = listing(&[("a", lease(now, 900)), ("b", lease(now, 900))], now);
        search.on(&None, Event::Applied(key("b"), Lease { version: Version(2), ..lease(now, 900) }), now);
        search.on(&None, Event::Applied(key("c"), lease(now, 900)), now);
        assert_eq!(verdicts(&mut search, now, [0]), [Verdict::Undecided]);
        search.on(&None, Event::Applied(key("b"), lease(now, 898)), now);
        assert_eq!(verdicts(&mut search, now, [14]), [Verdict::Runs(key("b"))]);
    }

    #[test]
    fn lbc_counts_as_running_for_as_long_as_a_restart_takes() {
        let now = Now::read();
        let expected = [Verdict::Runs(key("a")), Verdict::NotSeen];
        assert_eq!(verdicts(&mut running(now), now, [29, 30]), expected);
        let released = Event::Applied(key("a"), Lease { holder: None, ..lease(now, 0) });
        for end in [released, Event::Deleted(key("a"), Version(9))] {
            let mut search = running(now);
            search.on(&None, end, now);
            assert_eq!(verdicts(&mut search, now, [14, 15]), expected);
        }
    }

    #[test]
    fn a_lease_that_is_missing_or_out_of_reach_is_unknown_and_not_dead() {
        let now = Now::read();
        assert_eq!(listing(&[], now).presence(now.mono).lease, LbcLease::Unknown);
        for fault in [Event::Failed, Event::Forbidden] {
            let mut search = running(now);
            search.on(&None, fault, now);
            let later = Now { mono: now.mono + SECOND * 60, ..now };
            let Presence { lease, verdict, .. } = search.presence(later.mono);
            assert_eq!((lease, verdict), (LbcLease::Unknown, Verdict::Runs(key("a"))));
            search.on(&None, Event::Live, later);
            assert_eq!(verdicts(&mut search, later, [29, 30]), [Verdict::Runs(key("a")), Verdict::NotSeen]);
        }
    }

    #[test]
    fn a_search_that_is_forbidden_decides_only_once_its_fallbacks_have_answered() {
        let now = Now::read();
        let mut search = unlisted();
        assert_eq!(search.take_new_places(), [None]);
        search.on(&None, Event::Forbidden, now);
        let fallback = Some("kube-system".into());
        assert_eq!(search.take_new_places(), std::slice::from_ref(&fallback));
        assert_eq!(verdicts(&mut search, now, [60]), [Verdict::Undecided]);
        search.on(&fallback, Event::Relisted, now);
        let Presence { verdict, denied, .. } = search.presence(now.mono);
        assert_eq!((verdict, denied.as_deref()), (Verdict::NotSeen, Some("lbc outside kube-system")));
    }
}
