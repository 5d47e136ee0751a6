//! The signs of life on one Lease of LBC's name.

use std::time::Duration;

use super::LbcLease;
use crate::{
    cluster::lease::Lease,
    model::{Instant, Now, Timestamp},
};

/// For a Lease that names no duration.
const USUAL_DURATION: Duration = Duration::from_secs(15);
/// LBC renews every 2 s of its 15, so after this part of the duration it has missed a renewal.
const SILENT_AFTER: f64 = 0.2;
/// LBC's standbys look at the Lease at least this often.
const RETRY_PERIOD: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub struct Sighting {
    /// The holder and its last renewal. An edit of anything else is no sign of life.
    pulse: (Option<String>, Option<Timestamp>),
    /// When the Lease will count as silent, and when as expired. `None` once it is deleted.
    lapses: Option<[Instant; 2]>,
    /// It was seen to be renewed, which no clock can fake, and LBC counts as running until then.
    runs_until: Option<Instant>,
}

fn duration(lease: &Lease) -> Duration {
    lease.holder.as_ref().map_or(Duration::ZERO, |_| lease.believed_duration().unwrap_or(USUAL_DURATION))
}

impl Sighting {
    /// A Lease outlives its controller, and only the wall clock can date one at first sight.
    /// That may be off, so even an old one is given the time for a renewal.
    pub fn first(lease: &Lease, now: Now) -> Self {
        Self::dated(lease, lease.renewed_at.map_or(now.mono, |time| now.instant_of(time)), now.mono)
    }

    /// The Lease was made while it was watched for. One that a backup restores is old by then.
    pub fn created(lease: &Lease, now: Now) -> Self {
        let mut sighting = Self::first(lease, now);
        if lease.holder.is_some() && lease.age(now.wall) < duration(lease) {
            sighting.renewed(lease, now.mono);
        }
        sighting
    }

    fn dated(lease: &Lease, renewed: Instant, now: Instant) -> Self {
        let silent = now + duration(lease).mul_f64(SILENT_AFTER);
        let lapses = Some([silent, silent.max(renewed + duration(lease))]);
        Self { pulse: (lease.holder.clone(), lease.renewed_at), lapses, runs_until: None }
    }

    pub fn changed(&mut self, lease: &Lease, now: Instant) {
        let latest = Self { runs_until: self.runs_until, ..Self::dated(lease, now, now) };
        if latest.pulse == self.pulse {
            self.lapses = self.lapses.or(latest.lapses);
            return;
        }
        *self = latest;
        if lease.holder.is_some() { self.renewed(lease, now) } else { self.given_up(now) }
    }

    pub fn deleted(&mut self, now: Instant) {
        self.lapses = None;
        self.given_up(now);
    }

    /// A restarted LBC waits out the whole duration, from its own start. This allows as long again for that start.
    fn renewed(&mut self, lease: &Lease, now: Instant) {
        self.runs_until = Some(now + duration(lease) + duration(lease).max(RETRY_PERIOD));
    }

    /// A successor need not wait for a Lease that is released or deleted.
    fn given_up(&mut self, now: Instant) {
        self.runs_until = self.runs_until.map(|until| until.min(now + USUAL_DURATION));
    }

    /// Renewals may have been missed, so the holder gets the time for one more. And what broke the
    /// watch may have made LBC restart.
    pub fn watch_resumed(&mut self, now: Instant) {
        let earliest = now + USUAL_DURATION.mul_f64(SILENT_AFTER);
        for at in self.lapses.iter_mut().flatten() {
            *at = earliest.max(*at);
        }
        self.runs_until = self.runs_until.map(|until| until.max(now + USUAL_DURATION * 2));
    }

    /// Only time in which the Lease was watched may be reported.
    pub fn watched_until(&mut self, now: Instant) {
        self.runs_until.take_if(|until| *until <= now);
    }

    pub fn lbc_runs(&self) -> bool {
        self.runs_until.is_some()
    }

    pub fn is_spent(&self) -> bool {
        self.lapses.is_none() && self.runs_until.is_none()
    }

    pub fn state(&self, now: Instant) -> LbcLease {
        match self.lapses {
            None => LbcLease::Unknown,
            Some([_, expired]) if now >= expired => LbcLease::Expired,
            Some([silent, _]) if now >= silent => LbcLease::Silent,
            Some(_) => LbcLease::Live,
        }
    }

    pub fn timers(&self) -> impl Iterator<Item = Instant> {
        self.lapses.into_iter().flatten().chain(self.runs_until)
    }
}
