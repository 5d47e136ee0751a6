//! The other installs of tgsync in the cluster, as their Leases show them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::future::OptionFuture;
use tokio::sync::{mpsc, watch};

use super::lease::{LONGEST_WATCH, source};
use crate::{
    cluster::{
        feeds::Health,
        lease::{Lease, NOT_OF_NODES},
        watch::{Event, Rewinds, Watch},
    },
    config::{Config, LeaseTrust, Scope},
    model::{Instant, Now, ObjectKey, Timestamp},
};

/// A failover or a rolling update leaves a Lease unrenewed for far less than this.
const GONE_AFTER: Duration = Duration::from_secs(20);
/// An install that is at work has claimed its released Lease, or put its deleted one back, by then.
const PUT_BACK_WITHIN: Duration = Duration::from_secs(5);

/// Another install that is at work.
#[derive(Clone, Debug, PartialEq)]
pub struct Install {
    pub lease: ObjectKey,
    /// It has been at work for longer than this one, or this one only assists.
    pub is_senior: bool,
    /// `None` if it may be a tenant's, and for a release that does not publish it and so gives way to nobody.
    pub scope: Option<Scope>,
    pub holders: Holders,
}

/// The replicas that were last seen to hold one Lease.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Holders(Vec<String>);

impl Holders {
    const KEPT: usize = 16;

    /// Returns whether this is a new one.
    pub fn add(&mut self, identity: &str) -> bool {
        if self.includes(identity) {
            return false;
        }
        if self.0.len() == Self::KEPT {
            self.0.remove(0);
        }
        self.0.push(identity.into());
        true
    }

    pub fn includes(&self, identity: &str) -> bool {
        self.0.iter().any(|holder| holder == identity)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Census {
    #[default]
    Pending,
    /// This install may not watch the Leases of others.
    Denied,
    Taken {
        /// The most senior comes first.
        others: Vec<Install>,
        /// Since when this install has been at work, if it has a Lease.
        own_since: Option<Timestamp>,
        own_is_at_work: bool,
    },
}

impl Census {
    pub fn others(&self) -> &[Install] {
        match self {
            Self::Taken { others, .. } => others,
            Self::Pending | Self::Denied => &[],
        }
    }

    /// From one list of the Leases, for a command.
    pub fn of(trust: LeaseTrust, own: ObjectKey, leases: Vec<(ObjectKey, Lease)>, now: Now) -> Self {
        let mut register = Register::new(trust, own);
        for (key, lease) in leases {
            register.on(Event::Listed(key, lease), now);
        }
        register.on(Event::Relisted, now);
        register.census(now.mono)
    }
}

fn patience(lease: &Lease) -> Duration {
    if lease.holder.is_none() && lease.duration == Some(Lease::CLEAN_RELEASE) {
        return PUT_BACK_WITHIN;
    }
    GONE_AFTER.max(lease.believed_duration().unwrap_or_default() * 3)
}

/// Whether the wall clock shows its install to be gone. If that clock is wrong, the next renewal says so.
pub fn is_abandoned(lease: &Lease, now: Now) -> bool {
    lease.age(now.wall) >= patience(lease)
}

#[derive(Debug)]
struct Entry {
    pulse: (Option<String>, Option<Timestamp>),
    /// `None` once it is gone.
    gone_at: Option<Instant>,
    since: Timestamp,
    assists: bool,
    scope: Option<Scope>,
    holders: Holders,
}

/// Every Lease that tgsync has written, this install's too, so that all installs rank each other alike.
#[derive(Debug)]
struct Register {
    trust: LeaseTrust,
    own: ObjectKey,
    entries: BTreeMap<ObjectKey, Entry>,
    listed: BTreeSet<ObjectKey>,
    health: Health,
    is_withheld: bool,
    /// What the watch's last answer was. A failure is none.
    answer: Option<Health>,
}

impl Register {
    fn new(trust: LeaseTrust, own: ObjectKey) -> Self {
        Self {
            trust,
            own,
            entries: BTreeMap::new(),
            listed: BTreeSet::new(),
            health: Health::Down,
            is_withheld: false,
            answer: None,
        }
    }

    fn on(&mut self, event: Event<Lease>, now: Now) {
        match event {
            Event::Relisting => self.listed.clear(),
            Event::Listed(key, lease) => {
                self.listed.insert(key.clone());
                self.see(key, &lease, now);
            }
            Event::Relisted => {
                let listed = std::mem::take(&mut self.listed);
                self.resume(now.mono);
                let missing: Vec<ObjectKey> =
                    self.entries.keys().filter(|key| !listed.contains(key)).cloned().collect();
                missing.iter().for_each(|key| self.deleted(key, now.mono));
            }
            Event::Applied(key, lease) => {
                self.resume(now.mono);
                self.see(key, &lease, now);
            }
            Event::Deleted(key, _) => self.deleted(&key, now.mono),
            Event::Live => self.resume(now.mono),
            Event::Failed | Event::Rewound(_) => self.health = Health::Down,
            Event::Withholding => self.is_withheld = true,
            Event::Delivering => self.is_withheld = false,
            Event::Forbidden => {
                self.health = Health::Forbidden;
                self.answer = Some(Health::Forbidden);
            }
        }
    }

    fn see(&mut self, key: ObjectKey, lease: &Lease, now: Now) {
        if !lease.written_by_tgsync {
            return;
        }
        let pulse = (lease.holder.clone(), lease.renewed_at);
        let entry = self.entries.entry(key).or_insert_with(|| Entry {
            pulse: pulse.clone(),
            gone_at: patience(lease).checked_sub(lease.age(now.wall)).map(|left| now.mono + left),
            since: lease.serving_since(),
            assists: lease.profile.as_ref().is_some_and(|profile| profile.assists),
            scope: lease.profile.as_ref().map(|profile| profile.scope.clone()),
            holders: Holders::default(),
        });
        if entry.pulse != pulse {
            entry.pulse = pulse;
            entry.gone_at = Some(now.mono + patience(lease));
        }
        if let Some(holder) = &lease.holder {
            entry.holders.add(holder);
            entry.since = lease.serving_since();
            entry.assists = lease.holders_profile().is_some_and(|profile| profile.assists);
            entry.scope = lease.holders_profile().map(|profile| profile.scope.clone());
        }
    }

    fn deleted(&mut self, key: &ObjectKey, now: Instant) {
        let Some(entry) = self.entries.get_mut(key) else { return };
        match &mut entry.gone_at {
            Some(at) => *at = (now + PUT_BACK_WITHIN).min(*at),
            None => _ = self.entries.remove(key),
        }
    }

    /// What broke the watch may have kept the others from their Leases too.
    fn resume(&mut self, now: Instant) {
        if self.health != Health::Live && self.answer.is_some() {
            for at in self.entries.values_mut().filter_map(|entry| entry.gone_at.as_mut()) {
                *at = (now + GONE_AFTER).max(*at);
            }
        }
        self.health = Health::Live;
        self.answer = Some(Health::Live);
    }

    fn census(&mut self, now: Instant) -> Census {
        match self.answer {
            None => return Census::Pending,
            Some(Health::Forbidden) => return Census::Denied,
            Some(_) => {}
        }
        // Only a watch that works can show that nobody renews a Lease.
        if self.health == Health::Live && !self.is_withheld {
            for entry in self.entries.values_mut() {
                entry.gone_at.take_if(|at| *at <= now);
            }
        }
        let mut live: Vec<_> = self.entries.iter().filter(|(_, entry)| entry.gone_at.is_some()).collect();
        live.sort_by_key(|(key, entry)| (entry.assists, entry.since, *key));
        let mut others = Vec::new();
        let mut own_is_at_work = false;
        for (key, Entry { scope, holders, .. }) in live {
            if *key == self.own {
                own_is_at_work = true;
                continue;
            }
            // What a tenant's Lease says counts for nothing. Only its writes of records do.
            let is_trusted = self.trust.includes(&key.namespace);
            others.push(Install {
                lease: key.clone(),
                is_senior: is_trusted && !own_is_at_work,
                scope: scope.clone().filter(|_| is_trusted),
                holders: holders.clone(),
            });
        }
        Census::Taken { others, own_since: self.entries.get(&self.own).map(|entry| entry.since), own_is_at_work }
    }

    fn next_change(&self, now: Instant) -> Option<Instant> {
        self.entries.values().filter_map(|entry| entry.gone_at).filter(|at| *at > now).min()
    }
}

/// Follows the Leases of all namespaces for as long as the process runs. No label could narrow
/// that down, since the Leases of earlier releases have none.
pub async fn follow(
    client: kube::Client,
    rewinds: Rewinds,
    config: Arc<Config>,
    own: ObjectKey,
    census: watch::Sender<Census>,
) {
    let lifetime = *config.kubernetes.watch_timeout;
    let (sink, mut events) = mpsc::channel(64);
    let watch =
        Watch { client, rewinds, source: source(None, NOT_OF_NODES.into()), page_size: 500, sink, wrap: |event| event };
    let mut watch = std::pin::pin!(watch.run_once_allowed::<Lease>(lifetime.min(LONGEST_WATCH)));
    let mut register = Register::new(config.lease_trust(&own), own);
    loop {
        let now = Instant::now();
        let current = register.census(now);
        if *census.borrow() != current {
            census.send_replace(current);
        }
        tokio::select! {
            biased;
            () = &mut watch => return,
            Some(event) = events.recv() => register.on(event, Now::read()),
            Some(()) = OptionFuture::from(register.next_change(now).map(tokio::time::sleep_until)) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::lease::Profile;

    const SECOND: Duration = Duration::from_secs(1);

    fn key(name: &str) -> ObjectKey {
        ObjectKey::new("default", name)
    }

    /// Made so many seconds ago, and renewed just now.
    fn lease(now: Now, age: u32) -> Lease {
        let since = now.wall - SECOND * age;
        let profile = Profile { holder: "a".into(), since, ..Profile::default() };
        Lease {
            holder: Some("a".into()),
            duration: Some(SECOND * 6),
            created_at: since,
            renewed_at: Some(now.wall),
            written_by_tgsync: true,
            profile: Some(Box::new(profile)),
            ..Lease::default()
        }
    }

    fn seniors(census: &Census) -> Vec<&str> {
        census.others().iter().filter(|it| it.is_senior).map(|it| it.lease.name.as_str()).collect()
    }

    #[test]
    fn the_longest_at_work_is_senior_and_no_lease_counts_from_before_it_was_made() {
        let now = Now::read();
        let leases = vec![
            (key("own"), lease(now, 100)),
            (key("older"), lease(now, 200)),
            (key("younger"), lease(now, 50)),
            (key("backdated"), Lease { created_at: now.wall, ..lease(now, 900) }),
            (key("abandoned"), Lease { renewed_at: Some(now.wall - SECOND * 60), ..lease(now, 900) }),
            (key("unrelated"), Lease { written_by_tgsync: false, ..lease(now, 900) }),
        ];
        assert_eq!(seniors(&Census::of(LeaseTrust::default(), key("own"), leases.clone(), now)), ["older"]);
        assert_eq!(
            seniors(&Census::of(LeaseTrust::default(), key("new"), leases.clone(), now)),
            ["older", "own", "younger", "backdated"]
        );
        assert_eq!(seniors(&Census::of(LeaseTrust::default(), key("abandoned"), leases, now)).len(), 4);
    }

    #[test]
    fn an_install_that_assists_ranks_after_one_that_does_not() {
        let now = Now::read();
        let mut older = lease(now, 200);
        older.profile.as_mut().unwrap().assists = true;
        let leases = vec![(key("own"), lease(now, 100)), (key("assist"), older)];
        assert!(seniors(&Census::of(LeaseTrust::default(), key("own"), leases.clone(), now)).is_empty());
        assert_eq!(seniors(&Census::of(LeaseTrust::default(), key("assist"), leases, now)), ["own"]);
    }

    #[test]
    fn a_lease_that_claims_to_last_for_years_is_abandoned_in_minutes() {
        let now = Now::read();
        let lasting =
            |age| Lease { duration: Some(Duration::MAX), renewed_at: Some(now.wall - SECOND * age), ..lease(now, 900) };
        assert_eq!([179, 180].map(|age| is_abandoned(&lasting(age), now)), [false, true]);
    }

    #[test]
    fn a_scope_counts_only_while_the_replica_that_published_it_holds_the_lease() {
        let now = Now::read();
        let scope = |lease| {
            Census::of(LeaseTrust::default(), key("own"), vec![(key("other"), lease)], now).others()[0].scope.clone()
        };
        assert_eq!(scope(lease(now, 9)), Some(Scope::default()));
        assert_eq!(scope(Lease { holder: Some("rolled-back".into()), ..lease(now, 9) }), None);
    }

    #[test]
    fn an_install_whose_last_replica_has_released_the_lease_is_gone_in_seconds() {
        let now = Now::read();
        let mut register = Register::new(LeaseTrust::default(), key("own"));
        register.on(Event::Applied(key("other"), lease(now, 9)), now);
        let released = Lease { holder: None, duration: Some(Lease::CLEAN_RELEASE), ..lease(now, 9) };
        register.on(Event::Applied(key("other"), released), now);
        assert_eq!([4, 5].map(|seconds| register.census(now.mono + SECOND * seconds).others().len()), [1, 0]);
    }

    #[test]
    fn an_install_is_gone_only_after_a_silence_that_was_watched() {
        let now = Now::read();
        let at = |seconds| Now { mono: now.mono + SECOND * seconds, ..now };
        let mut register = Register::new(LeaseTrust::default(), key("own"));
        register.on(Event::Applied(key("other"), lease(now, 9)), now);
        register.on(Event::Applied(key("other"), Lease { holder: None, ..lease(now, 9) }), at(5));
        assert_eq!(seniors(&register.census(at(24).mono)), ["other"]);
        register.on(Event::Failed, at(24));
        assert_eq!(seniors(&register.census(at(90).mono)), ["other"]);
        register.on(Event::Live, at(90));
        assert_eq!([109, 110].map(|seconds| register.census(at(seconds).mono).others().len()), [1, 0]);
    }
}
