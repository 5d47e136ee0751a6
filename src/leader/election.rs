//! The election's rules, with no I/O. All times are this process's own monotonic ones.

use std::time::Duration;

use super::{
    Fence, Leadership,
    fitness::{Fitness, Impairment, Patience},
    timing::Timing,
};
use crate::{
    cluster::lease::{Lease, ListenerId},
    config,
    model::{Instant, Safeguard, Term},
};

/// After a claim that failed at once, or lost.
const RETRY_AFTER: Duration = Duration::from_millis(200);
/// So many claims in a row that are stored, with no reply that says so, keep the standbys out for nothing.
const MOST_UNCONFIRMED: u32 = 4;
const TIME_FOR_A_STANDBY: Duration = Duration::from_secs(1);

#[derive(Debug, PartialEq)]
pub enum Next {
    /// Write our name into the Lease, over the version last seen.
    Claim,
    /// The term has just been ended. Take our name out of the Lease.
    Release(Impairment),
    Wait(Option<Instant>),
}

/// Who this process is.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub identity: String,
    pub listener: Option<ListenerId>,
}

#[derive(Debug)]
pub struct Election {
    candidate: Candidate,
    /// For a Lease that names none.
    usual_duration: Duration,
    retry_after: Duration,
    /// `None` until the Lease has been looked for; then the Lease, if there is one.
    seen: Option<Option<Lease>>,
    /// When the Lease as it was last seen is free to claim. Each change of it sets this anew.
    free_at: Instant,
    /// When the Lease from before the last rewind would have run out. No change cuts this short.
    undone_lease_ends: Instant,
    /// Claims in a row that only the watch or a later read showed to be stored.
    unconfirmed: u32,
    /// When another replica last showed life.
    rival_seen_at: Option<Instant>,
    /// Until then some term, another replica's or ours, may send writes.
    writes_until: Option<Instant>,
    leadership: Option<Leadership>,
    terms: u64,
    next_write: Instant,
    patience: Patience,
    /// It gave way, and no other replica has taken the Lease.
    gave_way: bool,
}

impl Election {
    pub fn new(candidate: Candidate, config: &config::Leader, now: Instant) -> Self {
        Self {
            candidate,
            usual_duration: *config.lease_duration,
            retry_after: RETRY_AFTER.min(*config.renew_interval / 2),
            seen: None,
            free_at: now,
            undone_lease_ends: now,
            unconfirmed: 0,
            rival_seen_at: None,
            writes_until: None,
            leadership: None,
            terms: 0,
            next_write: now,
            patience: Patience::new(*config.stale_after),
            gave_way: false,
        }
    }

    pub fn candidate(&self) -> &Candidate {
        &self.candidate
    }

    pub fn lease(&self) -> Option<&Lease> {
        self.seen.as_ref()?.as_ref()
    }

    pub fn holds_lease(&self) -> bool {
        self.lease().is_some_and(|lease| lease.holder.as_ref() == Some(&self.candidate.identity))
    }

    pub fn leadership(&self, now: Instant) -> Option<&Leadership> {
        self.leadership.as_ref().filter(|leadership| leadership.fence.is_open(now))
    }

    /// How long nobody was seen to lead, asked at the start of a term.
    pub fn take_gap(&mut self, now: Instant) -> Option<Duration> {
        self.rival_seen_at.take().map(|at| now - at)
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
                if let Some(duration) = was_held_for {
                    self.free_at = now + duration;
                    self.writes_until = self.writes_until.max(Some(self.free_at));
                }
                self.next_write = now;
            }
        }
        self.seen = Some(lease);
    }

    /// The cluster has gone back in time, and its Lease may name somebody else than the replica that leads.
    pub fn rewound(&mut self) {
        self.resign();
        self.undone_lease_ends = self.undone_lease_ends.max(self.free_at);
        self.seen = None;
    }

    /// The Lease's duration, if another replica holds it. This process's former self needs no time.
    fn held_by_rival_for(&self, lease: &Lease) -> Option<Duration> {
        if *lease.holder.as_ref()? == self.candidate.identity {
            return None;
        }
        let listener = lease.holders_profile().and_then(|profile| profile.listener.as_ref());
        let is_former_self = listener.is_some() && listener == self.candidate.listener.as_ref();
        Some(if is_former_self { Duration::ZERO } else { lease.duration.unwrap_or(self.usual_duration) })
    }

    fn lease_changed(&mut self, lease: &Lease, was_a_rivals: bool, now: Instant) {
        self.free_at = now;
        if let Some(duration) = self.held_by_rival_for(lease) {
            self.free_at = now + duration;
            self.writes_until = Some(self.free_at);
            self.rival_seen_at = Some(now);
            self.gave_way = false;
            self.unconfirmed = 0;
            self.resign();
        } else if lease.holder.is_none() {
            self.writes_until = Some(now);
            if was_a_rivals {
                self.rival_seen_at = Some(now);
            }
            self.resign();
        } else {
            self.unconfirmed += 1;
            if self.unconfirmed >= MOST_UNCONFIRMED {
                self.free_at = now + lease.duration.unwrap_or(self.usual_duration) + TIME_FOR_A_STANDBY;
            }
        }
    }

    /// A leader that cannot do the work gives way. If no fitter replica takes its place it returns, as soon
    /// as its engine runs, since an impaired leader beats none.
    pub fn next(&mut self, fitness: Fitness, now: Instant) -> Next {
        let deadline = self.leadership(now).and_then(|leadership| leadership.fence.deadline(now));
        if let Some(impairment) = self.patience.runs_out(fitness, deadline.is_some(), now) {
            self.resign();
            self.gave_way = true;
            // Should the release fail, the standbys wait this long.
            self.free_at = now + self.lease().and_then(|lease| lease.duration).unwrap_or_default();
            return Next::Release(impairment);
        }
        let write_at = if deadline.is_some() {
            self.next_write
        } else if let Some(delay) = fitness.claim_delay(self.gave_way).filter(|_| self.seen.is_some()) {
            self.next_write.max(self.free_at + delay).max(self.undone_lease_ends)
        } else {
            return Next::Wait(None);
        };
        if write_at <= now {
            return Next::Claim;
        }
        Next::Wait(Some(deadline.map_or(write_at, |deadline| deadline.min(write_at))))
    }

    /// A claim is about to leave. If it shortens the Lease, standbys may go by that without its reply ever coming.
    pub fn claiming(&mut self, timing: Timing, now: Instant) {
        if let Some(leadership) = &self.leadership
            && !Safeguard::EarlyShortening.is_removed()
        {
            leadership.fence.shorten(now + timing.deadline);
        }
    }

    /// A claim that left at `sent` was stored. The deadline counts from `sent`, since rivals
    /// cannot have seen the claim, and started their own count, any earlier.
    pub fn claimed(&mut self, lease: Lease, timing: Timing, sent: Instant, now: Instant) {
        self.observe(Some(lease), now);
        (self.unconfirmed, self.free_at) = (0, now);
        self.next_write = sent + timing.interval;
        let deadline = sent + timing.deadline;
        let succeeds = self.writes_until.replace(deadline).map(|until| until.min(now));
        if let Some(leadership) = &self.leadership {
            leadership.fence.extend(deadline, now);
        }
        if self.leadership(now).is_none() {
            self.terms += 1;
            self.gave_way = false;
            let term = Term::new(&self.candidate.identity, self.terms);
            self.leadership = Some(Leadership { term, fence: Fence::new(deadline), succeeds });
        }
    }

    /// One that has taken its time is made again at once.
    pub fn claim_failed(&mut self, sent: Instant) {
        self.next_write = sent + self.retry_after;
    }

    pub fn resign(&mut self) {
        if let Some(leadership) = self.leadership.take() {
            leadership.fence.shut();
        }
    }
}

#[cfg(test)]
mod tests;
