//! What the AWS Load Balancer Controller's own Lease says of it.

use std::time::Duration;

use anyhow::bail;
use tokio::sync::{mpsc, watch};
use tracing::{info, warn};

use super::lease::watch_one;
use crate::{
    cluster::{lease::Lease, watch::Event},
    config::Config,
    model::{Instant, Now, ObjectKey},
};

/// For a Lease that names no duration.
const USUAL_DURATION: Duration = Duration::from_secs(15);
/// LBC renews every 2 s of its 15, so after this part of the duration it has missed a renewal.
const SILENT_AFTER: f64 = 0.2;
/// A silent watch must be noticed before it could be taken for an expired Lease.
const LONGEST_WATCH: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::IntoStaticStr, strum::EnumIter)]
#[strum(serialize_all = "snake_case")]
pub enum LbcLease {
    /// Missing or unreadable. LBC may be running with no election, or with another Lease.
    #[default]
    Unknown,
    Live,
    /// Still held, but a renewal is overdue.
    Silent,
    Expired,
}

impl LbcLease {
    pub fn is_down(self) -> bool {
        matches!(self, Self::Silent | Self::Expired)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Presence {
    pub lease: LbcLease,
    /// LBC is no reason for this replica not to lead. Once true, it stays so.
    pub cleared: bool,
}

#[derive(Debug, Default)]
struct Sightings {
    listed: Option<Lease>,
    /// `None` until the Lease has been looked for.
    seen: Option<Option<Lease>>,
    watching: bool,
    forbidden: bool,
    /// When the Lease will count as silent, and when as expired.
    lapses: Option<[Instant; 2]>,
    /// A renewal was seen to happen, which no clock can fake.
    renewed: bool,
}

impl Sightings {
    fn on(&mut self, event: Event<Lease>, now: Now) {
        match event {
            Event::Relisting => self.listed = None,
            Event::Listed(_, lease) => self.listed = Some(lease),
            Event::Relisted => {
                let listed = self.listed.take();
                self.see(listed, now);
            }
            Event::Applied(_, lease) => self.see(Some(lease), now),
            Event::Deleted(..) => self.see(None, now),
            Event::Live => self.resume(now.mono),
            Event::Failed => self.watching = false,
            Event::Forbidden => {
                self.watching = false;
                self.forbidden = true;
            }
        }
    }

    /// Renewals may have been missed, so the holder gets the time for one more.
    fn resume(&mut self, now: Instant) {
        if self.watching {
            return;
        }
        self.watching = true;
        let earliest = now + USUAL_DURATION.mul_f64(SILENT_AFTER);
        for at in self.lapses.iter_mut().flatten() {
            *at = earliest.max(*at);
        }
    }

    fn see(&mut self, lease: Option<Lease>, now: Now) {
        self.resume(now.mono);
        // An edit of its labels is no sign of life.
        let pulse = |lease: &Option<Lease>| lease.as_ref().map(|it| (it.holder.clone(), it.renewed_at));
        if self.seen.as_ref().map(pulse) == Some(pulse(&lease)) {
            return;
        }
        let witnessed = self.seen.is_some();
        self.renewed |= witnessed && lease.as_ref().is_some_and(|lease| lease.holder.is_some());
        self.lapses = lease.as_ref().map(|lease| {
            let duration = lease.holder.as_ref().map_or(Duration::ZERO, |_| lease.duration.unwrap_or(USUAL_DURATION));
            // A Lease outlives its controller, and only the wall clock can date one at first sight.
            // That may be off, so even an old one is given the time for a renewal.
            let renewed = match lease.renewed_at {
                Some(time) if !witnessed => now.instant_of(time),
                _ => now.mono,
            };
            let silent = now.mono + duration.mul_f64(SILENT_AFTER);
            [silent, silent.max(renewed + duration)]
        });
        self.seen = Some(lease);
    }

    fn lease(&self, now: Instant) -> LbcLease {
        match self.lapses {
            _ if !self.watching => LbcLease::Unknown,
            None => LbcLease::Unknown,
            Some([_, expired]) if now >= expired => LbcLease::Expired,
            Some([silent, _]) if now >= silent => LbcLease::Silent,
            Some(_) => LbcLease::Live,
        }
    }

    /// There is no LBC, or no right to find out. An API server that is down proves neither.
    fn shows_none(&self, now: Instant) -> bool {
        self.forbidden || (self.watching && self.seen == Some(None)) || self.lease(now) == LbcLease::Expired
    }
}

/// Follows the Lease for as long as the process runs. If tgsync must be `exclusive`, and LBC is
/// running when it starts, that is an error.
pub async fn follow(
    client: kube::Client,
    key: ObjectKey,
    config: &Config,
    exclusive: bool,
    presence: watch::Sender<Presence>,
) -> anyhow::Result<()> {
    let (sink, events) = mpsc::channel(16);
    tokio::select! {
        () = watch_one(client, &key, LONGEST_WATCH.min(*config.kubernetes.watch_timeout), sink) => Ok(()),
        outcome = judge(events, &key, exclusive, presence) => outcome,
    }
}

async fn judge(
    mut events: mpsc::Receiver<Event<Lease>>,
    key: &ObjectKey,
    exclusive: bool,
    presence: watch::Sender<Presence>,
) -> anyhow::Result<()> {
    let mut sightings = Sightings::default();
    let mut cleared = !exclusive;
    loop {
        let now = Instant::now();
        if sightings.renewed && !cleared {
            bail!(
                "the AWS Load Balancer Controller is running (it renews the Lease {key}), and would fight over the targets: set `mode: assist` to run beside it, or stop it first"
            );
        }
        cleared |= sightings.shows_none(now);
        let current = Presence { lease: sightings.lease(now), cleared };
        let before = *presence.borrow();
        if before != current {
            presence.send_replace(current);
            let (lease, state) = (key.to_string(), <&str>::from(current.lease));
            match current.lease {
                _ if before.lease == current.lease => {}
                LbcLease::Live if !cleared => info!(lease, "waiting for LBC's Lease to expire"),
                LbcLease::Live if exclusive => warn!(
                    lease,
                    "the AWS Load Balancer Controller has appeared, and may fight over the targets: set `mode: assist`, or stop it"
                ),
                _ => info!(lease, state, "LBC's Lease"),
            }
        }
        let lapse = sightings.lapses.into_iter().flatten().filter(|at| *at > now).min();
        tokio::select! {
            biased;
            event = events.recv() => match event {
                Some(event) => sightings.on(event, Now::read()),
                None => return Ok(()),
            },
            () = tokio::time::sleep_until(lapse.unwrap_or(now)), if lapse.is_some() => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Version;

    const SECOND: Duration = Duration::from_secs(1);

    fn lease(now: Now, age: u32) -> Lease {
        Lease {
            version: Version(1),
            holder: Some("lbc".into()),
            duration: Some(USUAL_DURATION),
            transitions: 0,
            acquired_at: None,
            renewed_at: Some(now.wall - SECOND * age),
            cursor: None,
            written_by_tgsync: false,
        }
    }

    fn first_sight(lease: Option<Lease>, now: Now) -> Sightings {
        let mut sightings = Sightings::default();
        sightings.see(lease, now);
        sightings
    }

    #[test]
    fn a_lease_that_is_not_renewed_falls_silent_and_then_expires() {
        let now = Now::read();
        let sightings = first_sight(Some(lease(now, 1)), now);
        let states = [0, 3, 14].map(|seconds| sightings.lease(now.mono + SECOND * seconds));
        assert_eq!(states, [LbcLease::Live, LbcLease::Silent, LbcLease::Expired]);
        assert!(!sightings.renewed && !sightings.shows_none(now.mono + SECOND * 13));
        let old = first_sight(Some(lease(now, 900)), now);
        assert_eq!([2, 3].map(|seconds| old.shows_none(now.mono + SECOND * seconds)), [false, true]);
    }

    #[test]
    fn a_renewal_counts_whatever_the_clocks_say_and_a_mere_edit_does_not() {
        let now = Now::read();
        let mut sightings = first_sight(Some(lease(now, 900)), now);
        sightings.see(Some(Lease { version: Version(2), ..lease(now, 900) }), now);
        assert!(!sightings.renewed);
        sightings.see(Some(lease(now, 898)), now);
        assert!(sightings.renewed && !sightings.shows_none(now.mono + SECOND * 14));
    }

    #[test]
    fn a_lease_that_is_missing_or_out_of_reach_is_unknown_and_not_dead() {
        let now = Now::read();
        assert_eq!(first_sight(None, now).lease(now.mono), LbcLease::Unknown);
        let mut sightings = first_sight(Some(lease(now, 0)), now);
        sightings.on(Event::Failed, now);
        let later = now.mono + SECOND * 60;
        assert_eq!((sightings.lease(later), sightings.shows_none(later)), (LbcLease::Unknown, false));
        sightings.on(Event::Live, Now { mono: later, ..now });
        assert_eq!([2, 3].map(|seconds| sightings.shows_none(later + SECOND * seconds)), [false, true]);
    }
}
