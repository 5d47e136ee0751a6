//! One replica's part in the election, as a state machine: the daemon and the simulation both run it.
//!
//! [`Election`] has the rules. This keeps the order of things around them, with one write of the
//! Lease at a time, and does no I/O.

use std::{collections::VecDeque, time::Duration};

use super::{
    Fitness, Leadership,
    election::{Election, Next},
};
use crate::{
    cluster::{lease::Lease, watch::Event},
    config,
    model::{Cursor, Instant, Now, Term, Timestamp, Version},
};

/// How often an idle engine gives a [`Pulse`].
pub const PULSE_INTERVAL: Duration = Duration::from_secs(1);
/// An engine that has given no pulse for this long is stuck.
const STUCK_AFTER: Duration = Duration::from_secs(5);
/// A renewal whose reply was lost makes the first release lose, and shows the new version.
const RELEASE_ATTEMPTS: u8 = 2;

/// The engine's sign of life. The Lease is renewed only while these keep coming.
#[derive(Clone, Debug)]
pub struct Pulse {
    pub at: Instant,
    pub fitness: Fitness,
    /// Where the audit stands, to be stored with each renewal.
    pub cursor: Option<Cursor>,
}

impl Pulse {
    pub fn starting(at: Instant) -> Self {
        Self { at, fitness: Fitness::Unfit, cursor: None }
    }

    /// Whether the elector must be woken for this pulse. Otherwise it reads it when it next has work.
    pub fn is_news_after(&self, earlier: &Self) -> bool {
        self.fitness != earlier.fitness || self.at - earlier.at >= PULSE_INTERVAL
    }
}

/// A compare-and-swap on the Lease. The caller must answer it with [`Elector::written`].
#[derive(Debug)]
pub struct LeaseWrite {
    /// The version to write over. Without one, the Lease is created.
    pub over: Option<Version>,
    /// `None` releases the Lease.
    pub claim: Option<Claim>,
    pub cursor: Option<Cursor>,
    pub timeout: Duration,
}

#[derive(Debug)]
pub struct Claim {
    pub holder: String,
    pub duration: Duration,
    pub acquired_at: Timestamp,
    pub renewed_at: Timestamp,
    pub transitions: i32,
}

#[derive(Debug)]
pub enum WriteOutcome {
    Stored(Lease),
    /// Someone else wrote first. This is the Lease as it now is, if there is one.
    Lost(Option<Lease>),
    Unanswered,
}

/// What the rest of the process must hear of.
#[derive(Debug)]
pub enum News {
    /// The Lease shows the audit at a new place.
    Cursor(Cursor),
    /// `gap` is how long nobody was seen to lead.
    TermBegan {
        leadership: Leadership,
        gap: Option<Duration>,
    },
    TermEnded,
    /// This replica has ended its term, since it could not do the work.
    GaveWay(Fitness),
    Released,
}

/// What the caller does after a step.
#[derive(Debug)]
pub enum Action {
    Write(LeaseWrite),
    /// Step again at this time, or at the next input.
    Wait(Option<Instant>),
    Exit,
}

#[derive(Clone, Copy, Debug)]
enum InFlight {
    Claim { sent: Instant },
    Release,
}

#[derive(Debug)]
pub struct Elector {
    election: Election,
    lease_duration: Duration,
    write_timeout: Duration,
    pulse: Pulse,
    /// Watch events wait here while a write is in flight, since its reply may be older than they are.
    events: VecDeque<Event<Lease>>,
    /// What the list that is under way has shown.
    listed: Option<Lease>,
    in_flight: Option<InFlight>,
    releases_left: u8,
    stopping: bool,
    announced_term: Option<Term>,
    announced_cursor: Option<Cursor>,
    news: Vec<News>,
}

impl Elector {
    pub fn new(identity: String, config: &config::Leader, now: Instant) -> Self {
        Self {
            election: Election::new(identity, config, now),
            lease_duration: *config.lease_duration,
            // One hanging renewal must leave time for another.
            write_timeout: (*config.renew_deadline - *config.renew_interval) / 2,
            pulse: Pulse::starting(now),
            events: VecDeque::new(),
            listed: None,
            in_flight: None,
            releases_left: 0,
            stopping: false,
            announced_term: None,
            announced_cursor: None,
            news: Vec::new(),
        }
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
        let Some(write) = self.in_flight.take() else { return };
        match (write, outcome) {
            (InFlight::Claim { sent }, WriteOutcome::Stored(lease)) => self.election.claimed(lease, sent, now),
            (InFlight::Claim { .. }, WriteOutcome::Lost(current)) => {
                self.election.observe(current, now);
                self.election.claim_failed(now);
            }
            (InFlight::Claim { .. }, WriteOutcome::Unanswered) => self.election.claim_failed(now),
            (InFlight::Release, WriteOutcome::Stored(lease)) => {
                self.election.observe(Some(lease), now);
                self.news.push(News::Released);
            }
            (InFlight::Release, WriteOutcome::Lost(current)) => self.election.observe(current, now),
            (InFlight::Release, WriteOutcome::Unanswered) => {}
        }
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
        if let Some(release) = self.release() {
            return Action::Write(release);
        }
        if self.stopping {
            return Action::Exit;
        }
        let stuck_at = self.pulse.at + STUCK_AFTER;
        let fitness = if now.mono >= stuck_at { Fitness::Stuck } else { self.pulse.fitness };
        match self.election.next(fitness, now.mono) {
            Next::Claim => Action::Write(self.claim(now)),
            Next::Release => {
                self.news.push(News::GaveWay(fitness));
                self.releases_left = RELEASE_ATTEMPTS;
                self.next_action(now)
            }
            Next::Wait(Some(until)) if stuck_at > now.mono => Action::Wait(Some(until.min(stuck_at))),
            Next::Wait(until) => Action::Wait(until),
        }
    }

    fn apply(&mut self, event: Event<Lease>, now: Instant) {
        match event {
            Event::Relisting => self.listed = None,
            Event::Listed(_, lease) => self.listed = Some(lease),
            // A list can be older than our own claim. A leader learns the truth when it renews.
            Event::Relisted if self.election.leadership(now).is_some() => {}
            Event::Relisted => self.election.observe(self.listed.take(), now),
            Event::Applied(_, lease) => self.election.watched(lease.version, Some(lease), now),
            Event::Deleted(_, version) => self.election.watched(version, None, now),
            Event::Live | Event::Failed | Event::Forbidden => {}
        }
    }

    fn claim(&mut self, now: Now) -> LeaseWrite {
        let (acquired_at, transitions) = match self.election.lease() {
            Some(lease) if self.election.holds_lease() => (lease.acquired_at.unwrap_or(now.wall), lease.transitions),
            Some(lease) => (now.wall, lease.transitions.saturating_add(1)),
            None => (now.wall, 0),
        };
        self.in_flight = Some(InFlight::Claim { sent: now.mono });
        self.write(Some(Claim {
            holder: self.election.identity().to_owned(),
            duration: self.lease_duration,
            acquired_at,
            renewed_at: now.wall,
            transitions,
        }))
    }

    /// The next attempt of a release that is under way, if the Lease still names this replica.
    fn release(&mut self) -> Option<LeaseWrite> {
        if self.releases_left == 0 {
            return None;
        }
        self.election.resign();
        if !self.election.holds_lease() {
            self.releases_left = 0;
            return None;
        }
        self.releases_left -= 1;
        self.in_flight = Some(InFlight::Release);
        Some(self.write(None))
    }

    fn write(&self, claim: Option<Claim>) -> LeaseWrite {
        // Only a sitting leader's cursor is newer than the Lease's.
        let cursor = if self.election.holds_lease() { self.pulse.cursor.clone() } else { None };
        let over = self.election.lease().map(|lease| lease.version);
        LeaseWrite { over, claim, cursor, timeout: self.write_timeout }
    }

    /// The cursor goes first: the last leader's must be in before this replica moves it.
    fn announce(&mut self, now: Instant) {
        if let Some(cursor) = self.election.lease().and_then(|lease| lease.cursor.as_ref())
            && self.announced_cursor.as_ref() != Some(cursor)
        {
            self.announced_cursor = Some(cursor.clone());
            self.news.push(News::Cursor(cursor.clone()));
        }
        let leadership = self.election.leadership(now).cloned();
        let term = leadership.as_ref().map(|leadership| leadership.term.clone());
        if term == self.announced_term {
            return;
        }
        self.announced_term = term;
        self.news.push(match leadership {
            Some(leadership) => News::TermBegan { leadership, gap: self.election.take_gap(now) },
            None => News::TermEnded,
        });
    }
}

#[cfg(test)]
mod tests;
