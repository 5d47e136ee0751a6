//! The election's rules, with no I/O. All times are this process's own monotonic ones.

use std::time::Duration;

use super::{Fence, Leadership};
use crate::{
    cluster::lease::Lease,
    config,
    model::{Instant, Term, Version},
};

const LONGEST_PATIENCE: Duration = Duration::from_secs(300);

/// How well this replica could do a leader's work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fitness {
    Warm,
    /// A watch is down, so it could register targets but not remove any.
    Stale,
    /// It is starting or stopping, or does not know yet who else is at work.
    Unfit,
    /// Its engine has stopped giving signs of life.
    Stuck,
}

#[derive(Debug, PartialEq)]
pub enum Next {
    /// Write our name into the Lease, over the version last seen.
    Claim,
    /// The term has just been ended. Take our name out of the Lease.
    Release,
    Wait(Option<Instant>),
}

#[derive(Debug)]
pub struct Election {
    identity: String,
    duration: Duration,
    renew_interval: Duration,
    renew_deadline: Duration,
    stale_after: Duration,
    /// `None` until the Lease has been looked for; then the Lease, if there is one.
    seen: Option<Option<Lease>>,
    /// Until then, another replica may believe that it leads.
    taken_until: Instant,
    /// When another replica last showed life.
    rival_seen_at: Option<Instant>,
    /// Until then some term, another replica's or ours, may send writes.
    writes_until: Option<Instant>,
    leadership: Option<Leadership>,
    terms: u64,
    next_write: Instant,
    /// Since when this replica has been leading while stale.
    stale_since: Option<Instant>,
    /// How long it may lead while stale. This doubles each time that nobody takes its place.
    patience: Duration,
    /// It gave way, and no other replica has taken the Lease.
    gave_way: bool,
}

impl Election {
    pub fn new(identity: String, config: &config::Leader, now: Instant) -> Self {
        Self {
            identity,
            duration: *config.lease_duration,
            renew_interval: *config.renew_interval,
            renew_deadline: *config.renew_deadline,
            stale_after: *config.stale_after,
            seen: None,
            taken_until: now,
            rival_seen_at: None,
            writes_until: None,
            leadership: None,
            terms: 0,
            next_write: now,
            stale_since: None,
            patience: *config.stale_after,
            gave_way: false,
        }
    }

    pub fn identity(&self) -> &str {
        &self.identity
    }

    pub fn lease(&self) -> Option<&Lease> {
        self.seen.as_ref()?.as_ref()
    }

    pub fn holds_lease(&self) -> bool {
        self.lease().is_some_and(|lease| lease.holder.as_deref() == Some(&self.identity))
    }

    pub fn leadership(&self, now: Instant) -> Option<&Leadership> {
        self.leadership.as_ref().filter(|leadership| leadership.fence.is_open(now))
    }

    /// How long nobody was seen to lead, asked at the start of a term.
    pub fn take_gap(&mut self, now: Instant) -> Option<Duration> {
        self.rival_seen_at.take().map(|at| now - at)
    }

    /// A watch event, which may be older than a reply already seen.
    pub fn watched(&mut self, version: Version, lease: Option<Lease>, now: Instant) {
        if self.lease().is_none_or(|known| version > known.version) {
            self.observe(lease, now);
        }
    }

    /// The Lease as it is, or `None` if there is none.
    pub fn observe(&mut self, lease: Option<Lease>, now: Instant) {
        if self.seen.as_ref() == Some(&lease) {
            return;
        }
        let was_held_for = self.lease().and_then(|lease| self.held_by_rival_for(lease));
        match &lease {
            Some(lease) => self.lease_changed(lease, was_held_for.is_some(), now),
            // Its holder may not know yet. If that is us, we put it back at once.
            None => {
                self.taken_until = self.taken_until.max(now + was_held_for.unwrap_or_default());
                if was_held_for.is_some() {
                    self.writes_until = self.writes_until.max(Some(now + self.renew_deadline));
                }
                self.next_write = now;
            }
        }
        self.seen = Some(lease);
    }

    /// The Lease's duration, if another replica holds it.
    fn held_by_rival_for(&self, lease: &Lease) -> Option<Duration> {
        let holder = lease.holder.as_ref()?;
        (*holder != self.identity).then(|| lease.duration.unwrap_or(self.duration))
    }

    fn lease_changed(&mut self, lease: &Lease, was_a_rivals: bool, now: Instant) {
        self.taken_until = now;
        if let Some(duration) = self.held_by_rival_for(lease) {
            self.taken_until = now + duration;
            self.writes_until = Some(now + self.renew_deadline);
            self.rival_seen_at = Some(now);
            self.gave_way = false;
            self.patience = self.stale_after;
            self.resign();
        } else if lease.holder.is_none() {
            self.writes_until = Some(now);
            if was_a_rivals {
                self.rival_seen_at = Some(now);
            }
            self.resign();
        }
    }

    /// A leader that cannot do the work gives way. If no standby takes its place it returns, as soon
    /// as its engine runs, since a stale leader beats none.
    pub fn next(&mut self, fitness: Fitness, now: Instant) -> Next {
        if self.must_give_way(fitness, now) {
            self.resign();
            self.gave_way = true;
            self.next_write = now + self.renew_interval * 2;
            return Next::Release;
        }
        let eligible = fitness == Fitness::Warm || (fitness == Fitness::Stale && self.gave_way);
        let (write_at, deadline) = match self.leadership(now) {
            Some(leadership) => (self.next_write, leadership.fence.deadline(now)),
            None if eligible && self.seen.is_some() => (self.next_write.max(self.taken_until), None),
            None => return Next::Wait(None),
        };
        if write_at <= now {
            return Next::Claim;
        }
        Next::Wait(Some(deadline.map_or(write_at, |deadline| deadline.min(write_at))))
    }

    fn must_give_way(&mut self, fitness: Fitness, now: Instant) -> bool {
        let is_leading = self.leadership(now).is_some();
        if fitness == Fitness::Warm {
            self.patience = self.stale_after;
        }
        if fitness != Fitness::Stale || !is_leading {
            self.stale_since = None;
            return is_leading && fitness == Fitness::Stuck;
        }
        let since = *self.stale_since.get_or_insert(now);
        if now - since < self.patience {
            return false;
        }
        self.stale_since = None;
        self.patience = (self.patience * 2).min(LONGEST_PATIENCE.max(self.stale_after));
        true
    }

    /// A claim that left at `sent` was stored. The deadline counts from `sent`, since rivals
    /// cannot have seen the claim, and started their own count, any earlier.
    pub fn claimed(&mut self, lease: Lease, sent: Instant, now: Instant) {
        self.observe(Some(lease), now);
        self.next_write = sent + self.renew_interval;
        let deadline = sent + self.renew_deadline;
        let succeeds = self.writes_until.replace(deadline).map(|until| until.min(now));
        if let Some(leadership) = &self.leadership {
            leadership.fence.extend(deadline, now);
        }
        if self.leadership(now).is_none() {
            self.terms += 1;
            self.gave_way = false;
            let term = Term::new(&self.identity, self.terms);
            self.leadership = Some(Leadership { term, fence: Fence::new(deadline), succeeds });
        }
    }

    pub fn claim_failed(&mut self, now: Instant) {
        self.next_write = now + self.renew_interval / 5;
    }

    pub fn resign(&mut self) {
        if let Some(leadership) = self.leadership.take() {
            leadership.fence.shut();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lease(version: u64, holder: Option<&str>) -> Lease {
        Lease {
            version: Version(version),
            holder: holder.map(Into::into),
            duration: Some(Duration::from_secs(6)),
            ..Lease::default()
        }
    }

    fn start() -> (Election, impl Fn(u64) -> Instant) {
        let origin = Instant::now();
        let election = Election::new("me".into(), &config::Leader::default(), origin);
        (election, move |seconds| origin + Duration::from_secs(seconds))
    }

    #[test]
    fn a_held_lease_expires_its_duration_after_the_last_change_seen() {
        let (mut election, at) = start();
        assert_eq!(election.next(Fitness::Warm, at(0)), Next::Wait(None));
        election.observe(Some(lease(1, Some("rival"))), at(0));
        election.observe(Some(lease(2, Some("rival"))), at(1));
        election.observe(Some(lease(2, Some("rival"))), at(5));
        assert_eq!(election.next(Fitness::Warm, at(6)), Next::Wait(Some(at(7))));
        assert_eq!(election.next(Fitness::Warm, at(7)), Next::Claim);
        assert_eq!(election.next(Fitness::Stale, at(7)), Next::Wait(None));
        election.claimed(lease(3, Some("me")), at(7), at(7));
        assert_eq!(election.take_gap(at(7)), Some(Duration::from_secs(6)));
    }

    #[test]
    fn a_released_lease_is_free_at_once_but_a_deleted_one_is_waited_out() {
        let (mut election, at) = start();
        election.observe(Some(lease(1, Some("rival"))), at(0));
        election.watched(Version(2), None, at(3));
        assert_eq!(election.next(Fitness::Warm, at(3)), Next::Wait(Some(at(9))));
        election.watched(Version(3), Some(lease(3, None)), at(4));
        assert_eq!(election.next(Fitness::Warm, at(4)), Next::Claim);
    }

    #[test]
    fn the_deadline_counts_from_the_send_and_a_late_renewal_starts_a_new_term() {
        let (mut election, at) = start();
        election.claimed(lease(1, Some("me")), at(0), at(3));
        let first = election.leadership(at(3)).unwrap().clone();
        assert_eq!(first.fence.deadline(at(3)), Some(at(4)));

        election.claimed(lease(2, Some("me")), at(3), at(5));
        assert!(!first.fence.is_open(at(5)));
        assert_ne!(election.leadership(at(5)).unwrap().term, first.term);
    }

    #[test]
    fn a_term_knows_until_when_the_one_before_could_write() {
        let succeeds = |seen: &[Option<&str>]| {
            let (mut election, at) = start();
            (1..).zip(seen).for_each(|(second, holder)| election.observe(Some(lease(second, *holder)), at(second)));
            election.claimed(lease(9, Some("me")), at(9), at(9));
            Some((election.leadership(at(9))?.succeeds? - at(0)).as_secs())
        };
        assert_eq!(succeeds(&[]), None);
        assert_eq!(succeeds(&[Some("rival")]), Some(5));
        assert_eq!(succeeds(&[Some("rival"), None]), Some(2));
    }

    #[test]
    fn a_newer_holder_ends_the_term_and_an_older_event_does_not() {
        let (mut election, at) = start();
        election.claimed(lease(5, Some("me")), at(0), at(0));
        let fence = election.leadership(at(0)).unwrap().fence.clone();
        election.watched(Version(4), Some(lease(4, Some("rival"))), at(1));
        assert!(fence.is_open(at(1)));
        election.watched(Version(6), Some(lease(6, Some("rival"))), at(1));
        assert!(!fence.is_open(at(1)));
    }

    /// Leads while stale, renewing each second, until it is told to release.
    fn give_way(election: &mut Election, at: &impl Fn(u64) -> Instant) -> u64 {
        let released = (0..60).find(|second| {
            election.claimed(lease(second + 1, Some("me")), at(*second), at(*second));
            election.next(Fitness::Stale, at(*second)) == Next::Release
        });
        election.observe(Some(lease(100, None)), at(released.unwrap()));
        released.unwrap()
    }

    #[test]
    fn a_stale_leader_gives_way_and_returns_only_if_nobody_else_leads() {
        let (mut election, at) = start();
        assert_eq!(give_way(&mut election, &at), 10);
        assert!(election.leadership(at(10)).is_none());
        assert_eq!(election.next(Fitness::Stale, at(10)), Next::Wait(Some(at(12))));
        assert_eq!(election.next(Fitness::Stale, at(12)), Next::Claim);

        election.observe(Some(lease(101, Some("rival"))), at(12));
        assert_eq!(election.next(Fitness::Stale, at(60)), Next::Wait(None));
    }

    #[test]
    fn a_stale_leader_that_nobody_relieves_gives_way_less_and_less_often() {
        let (mut election, at) = start();
        let mut second = 0;
        let mut term = |election: &mut Election, first: Fitness| {
            let began = second + 1;
            loop {
                second += 1;
                election.claimed(lease(second, Some("me")), at(second), at(second));
                if election.next(if second == began { first } else { Fitness::Stale }, at(second)) == Next::Release {
                    return second - began;
                }
            }
        };
        assert_eq!([(); 7].map(|()| term(&mut election, Fitness::Stale)), [10, 20, 40, 80, 160, 300, 300]);
        assert_eq!(term(&mut election, Fitness::Warm), 11);
        election.observe(Some(lease(0, Some("rival"))), at(0));
        assert_eq!(term(&mut election, Fitness::Stale), 10);
    }
}
