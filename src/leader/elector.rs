//! One replica's part in the election, as a state machine: the daemon and the simulation both run it.
//!
//! [`Election`] has the rules. This keeps the order of things around them, with one write of the
//! Lease at a time, and does no I/O.

mod messages;

use std::{collections::VecDeque, time::Duration};

pub use messages::{Action, Change, Claim, LeaseWrite, News, Pulse, WriteOutcome};

use super::{
    Fitness, Impairment,
    election::{Candidate, Election, Next},
    fitness::Link,
    rewinds::RewindTracker,
    timing::{AdaptiveTiming, Timing},
};
use crate::{
    cluster::{lease::Lease, watch::Event},
    config,
    model::{Cursor, Instant, Now, RewindCount, Term, Version},
};

/// How often the link to the API server is measured, by a read. A write can be slow for every replica alike.
pub const LINK_PROBE_INTERVAL: Duration = Duration::from_secs(2);
pub const LINK_PROBE_TIMEOUT: Duration = Duration::from_secs(5);
/// How often an idle engine gives a [`Pulse`].
pub const PULSE_INTERVAL: Duration = Duration::from_secs(1);
/// An engine that has given no pulse for this long is stuck.
const STUCK_AFTER: Duration = Duration::from_secs(5);
/// Longer than any impaired replica leaves a free Lease to others.
const PAUSE_AFTER_GIVING_WAY: Duration = Duration::from_secs(5);
const TELL_INTERVAL: Duration = Duration::from_secs(1);
/// A renewal whose reply was lost makes the first release lose, and shows the new version.
const RELEASE_ATTEMPTS: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Purpose {
    Claim,
    Release,
    RewindsOnly,
}

#[derive(Clone, Copy, Debug)]
struct InFlight {
    purpose: Purpose,
    timing: Timing,
    sent: Instant,
}

/// What the rest of the process was last told.
#[derive(Debug, Default)]
struct Announced {
    term: Option<Term>,
    cursor: Option<Cursor>,
    write_timeout: Option<Duration>,
    rewinds: Option<RewindCount>,
    impairment: Option<Impairment>,
    duration: Option<Duration>,
}

#[derive(Debug)]
pub struct Elector {
    election: Election,
    timing: AdaptiveTiming,
    rewinds: RewindTracker,
    pulse: Pulse,
    link: Link,
    /// Watch events wait here while a write is in flight, since its reply may be older than they are.
    events: VecDeque<Event<Lease>>,
    /// What the list that is under way has shown.
    listed: Option<Lease>,
    in_flight: Option<InFlight>,
    /// When a rewind that the Lease does not show may next be written into it.
    tell_at: Instant,
    releases_left: u8,
    stopping: bool,
    announced: Announced,
    news: Vec<News>,
}

impl Elector {
    pub fn new(candidate: Candidate, config: &config::Leader, now: Instant) -> Self {
        Self {
            election: Election::new(candidate, config, now),
            timing: AdaptiveTiming::new(config, now),
            rewinds: RewindTracker::default(),
            pulse: Pulse::starting(now),
            link: Link::default(),
            events: VecDeque::new(),
            listed: None,
            in_flight: None,
            tell_at: now,
            releases_left: 0,
            stopping: false,
            announced: Announced::default(),
            news: Vec::new(),
        }
    }

    /// A read took so long to end, with whatever outcome.
    pub fn link_measured(&mut self, took: Duration) {
        self.link.measured(took);
    }

    pub fn watched(&mut self, event: Event<Lease>) {
        self.events.push_back(event);
    }

    pub fn pulsed(&mut self, pulse: Pulse) {
        self.pulse = pulse;
    }

    /// All work has stopped: release the Lease, and then exit.
    pub fn stop(&mut self) {
        if !self.stopping {
            self.stopping = true;
            self.releases_left = RELEASE_ATTEMPTS;
        }
    }

    pub fn written(&mut self, outcome: WriteOutcome, now: Instant) {
        let Some(InFlight { purpose, timing, sent }) = self.in_flight.take() else { return };
        match outcome {
            WriteOutcome::TimedOut => self.timing.write_timed_out(now),
            _ => self.timing.write_took(now - sent, now),
        }
        if purpose == Purpose::Claim && !matches!(outcome, WriteOutcome::Stored(_)) {
            self.election.claim_failed(sent);
        }
        match outcome {
            WriteOutcome::Stored(lease) if purpose == Purpose::Claim => {
                if let Some(before) = self.election.lease() {
                    self.rewinds.claimed(before, &lease);
                }
                self.election.claimed(lease, timing, sent, now);
            }
            WriteOutcome::Stored(lease) => {
                self.election.observe(Some(lease), now);
                self.news.extend((purpose == Purpose::Release).then_some(News::Released));
            }
            WriteOutcome::Lost(current) => self.take_in(current, now),
            WriteOutcome::TimedOut | WriteOutcome::Failed => return,
        }
        self.confirm_lease();
    }

    /// `lease` was read after everything that is known, so it can be older only through a rewind.
    fn take_in(&mut self, lease: Option<Lease>, now: Instant) {
        if let Some(lease) = &lease
            && self.rewinds.notice_in(lease, self.is_outdated(lease.version))
        {
            self.election.rewound();
            return self.news.push(News::Rewound(self.rewinds.epoch()));
        }
        self.election.observe(lease, now);
    }

    fn confirm_lease(&mut self) {
        if let Some(lease) = self.election.lease() {
            self.rewinds.confirmed(lease);
        }
    }

    fn is_outdated(&self, version: Version) -> bool {
        self.election.lease().is_some_and(|known| version < known.version)
    }

    /// Acts on every input so far. The news must be passed on before the action is taken.
    pub fn step(&mut self, now: Now) -> (Vec<News>, Action) {
        let action = self.next_action(now);
        if !self.stopping {
            self.announce(now.mono);
        }
        (std::mem::take(&mut self.news), action)
    }

    fn next_action(&mut self, now: Now) -> Action {
        if self.in_flight.is_some() {
            return Action::Wait(None);
        }
        // Events come before a claim: after a pause they show that the Lease has moved on.
        while let Some(event) = self.events.pop_front() {
            self.apply(event, now.mono);
        }
        if let Some(release) = self.release(now.mono) {
            return Action::Write(release);
        }
        if self.stopping {
            return Action::Exit;
        }
        let stuck_at = self.pulse.at + STUCK_AFTER;
        match self.election.next(self.fitness(now.mono), now.mono) {
            Next::Claim => Action::Write(self.claim(now)),
            Next::Release(impairment) => {
                self.news.push(News::GaveWay(impairment));
                self.releases_left = RELEASE_ATTEMPTS;
                self.next_action(now)
            }
            Next::Wait(_) if self.must_tell_of_rewind(now.mono) => {
                self.tell_at = now.mono + TELL_INTERVAL;
                let timing = self.timing.at(now.mono);
                Action::Write(self.write(Change::RewindsOnly, timing, now.mono))
            }
            Next::Wait(Some(until)) if stuck_at > now.mono => Action::Wait(Some(until.min(stuck_at))),
            Next::Wait(until) => Action::Wait(until),
        }
    }

    fn must_tell_of_rewind(&self, now: Instant) -> bool {
        let lease = self.election.lease();
        now >= self.tell_at && lease.is_some() && self.rewinds.owed_to(lease).is_some()
    }

    fn fitness(&self, now: Instant) -> Fitness {
        if now >= self.pulse.at + STUCK_AFTER {
            Fitness::Impaired(Impairment::Stuck)
        } else if self.pulse.epoch != self.rewinds.epoch() {
            Fitness::Unfit
        } else if self.link.is_slow() {
            self.pulse.fitness.with(Impairment::SlowLink)
        } else {
            self.pulse.fitness
        }
    }

    /// An event or a list can be older than a reply already seen. The next claim shows which is right.
    fn apply(&mut self, event: Event<Lease>, now: Instant) {
        match event {
            Event::Rewound(epoch) => {
                self.rewinds.epoch_began(epoch);
                self.election.rewound();
            }
            _ if self.rewinds.awaits_epoch() => {}
            Event::Relisting => self.listed = None,
            Event::Listed(_, lease) => self.listed = Some(lease),
            Event::Relisted => {
                let listed = self.listed.take();
                let is_older = listed.as_ref().is_some_and(|lease| self.is_outdated(lease.version));
                if !is_older && self.election.leadership(now).is_none() {
                    self.take_in(listed, now);
                }
            }
            Event::Applied(_, lease) if !self.is_outdated(lease.version) => {
                if self.is_a_renewal_by_another(&lease)
                    && let Some(duration) = lease.duration
                {
                    self.timing.another_renewed_for(duration);
                }
                self.take_in(Some(lease), now);
                self.confirm_lease();
            }
            Event::Deleted(_, version) if !self.is_outdated(version) => self.take_in(None, now),
            _ => {}
        }
    }

    fn is_a_renewal_by_another(&self, lease: &Lease) -> bool {
        let is_anothers = lease.holder.as_ref().is_some_and(|holder| *holder != self.election.candidate().identity);
        let goes_on = |known: &Lease| known.holder == lease.holder && known.renewed_at != lease.renewed_at;
        is_anothers && self.election.lease().is_some_and(goes_on)
    }

    fn claim(&mut self, now: Now) -> Box<LeaseWrite> {
        let (acquired_at, transitions) = match self.election.lease() {
            Some(lease) if self.election.holds_lease() => (lease.acquired_at.unwrap_or(now.wall), lease.transitions),
            Some(lease) => (now.wall, lease.transitions.saturating_add(1)),
            None => (now.wall, 0),
        };
        let timing = self.timing.at(now.mono);
        self.election.claiming(timing, now.mono);
        let holder = self.election.candidate().clone();
        let claim = Claim { holder, duration: timing.duration, acquired_at, renewed_at: now.wall, transitions };
        self.write(Change::Claim(claim), timing, now.mono)
    }

    /// The next attempt of a release that is under way, if the Lease still names this replica.
    fn release(&mut self, now: Instant) -> Option<Box<LeaseWrite>> {
        if self.releases_left == 0 {
            return None;
        }
        self.election.resign();
        if !self.election.holds_lease() {
            self.releases_left = 0;
            return None;
        }
        self.releases_left -= 1;
        let timing = self.timing.at(now);
        let is_handed_over_at_once = self.stopping && timing == self.timing.shortest();
        let pause =
            if is_handed_over_at_once { Lease::CLEAN_RELEASE } else { timing.duration.max(PAUSE_AFTER_GIVING_WAY) };
        Some(self.write(Change::Release { pause }, timing, now))
    }

    fn write(&mut self, change: Change, timing: Timing, sent: Instant) -> Box<LeaseWrite> {
        let purpose = match change {
            Change::Claim(_) => Purpose::Claim,
            Change::Release { .. } => Purpose::Release,
            Change::RewindsOnly => Purpose::RewindsOnly,
        };
        self.in_flight = Some(InFlight { purpose, timing, sent });
        // Only a sitting leader knows better than the Lease.
        let pulse = self.election.holds_lease().then_some(&self.pulse);
        let (cursor, write_timeout) = (pulse.and_then(|it| it.cursor.clone()), pulse.and_then(|it| it.write_timeout));
        let lease = self.election.lease();
        let (over, rewinds) = (lease.cloned(), self.rewinds.owed_to(lease));
        Box::new(LeaseWrite { over, change, cursor, write_timeout, rewinds, timeout: timing.write_timeout })
    }

    /// The term goes last, since the engine must have all that the last leader left in the Lease by then.
    fn announce(&mut self, now: Instant) {
        let impairment = self.fitness(now).impairment();
        let Self { election, rewinds, announced, news, .. } = self;
        if is_news(&mut announced.rewinds, rewinds.count()) {
            news.extend(rewinds.count().map(News::Rewinds));
        }
        if let Some(cursor) = election.lease().and_then(|lease| lease.cursor.clone())
            && is_news(&mut announced.cursor, Some(cursor.clone()))
        {
            news.push(News::Cursor(cursor));
        }
        if let Some(timeout) = election.lease().and_then(|lease| lease.write_timeout)
            && is_news(&mut announced.write_timeout, Some(timeout))
        {
            news.push(News::WriteTimeout(timeout));
        }
        if let Some(duration) = election.lease().filter(|lease| lease.holder.is_some()).and_then(|it| it.duration)
            && is_news(&mut announced.duration, Some(duration))
        {
            news.push(News::LeaseLasts(duration));
        }
        if is_news(&mut announced.impairment, impairment) {
            news.push(News::Impaired(impairment));
        }
        let leadership = election.leadership(now).cloned();
        if is_news(&mut announced.term, leadership.as_ref().map(|leadership| leadership.term.clone())) {
            news.push(match leadership {
                Some(leadership) => News::TermBegan { leadership, gap: election.take_gap(now) },
                None => News::TermEnded,
            });
        }
    }
}

/// Notes `present` as announced, and returns whether it was not before.
fn is_news<T: PartialEq>(announced: &mut T, present: T) -> bool {
    let earlier = std::mem::replace(announced, present);
    earlier != *announced
}

#[cfg(test)]
mod tests;
