//! When to read the health of a group that keeps unwanted targets, or is part of a move.

use std::{collections::BTreeMap, time::Duration};

use super::Group;
use crate::{
    model::{Health, Instant, Target},
    plan::Stay,
    sync::{
        binding::{Bindings, Say},
        context::Context,
    },
};

/// For so long after a read, its health is a ground for removing another's target or for ending a move.
const FRESH_FOR: Duration = Duration::from_secs(15);
const SLOWEST_FOR_REPLACEMENTS: Duration = Duration::from_secs(15);
const SLOWEST_FOR_FOREIGN: Duration = Duration::from_secs(60);

/// What a group's health is followed for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// A replacement, or a target in the new group of a move, is to turn healthy.
    Replacement,
    /// A foreign target may stop working.
    Foreign,
}

#[derive(Debug, Default)]
pub struct Waits {
    /// With the time since which nothing has happened that could end it.
    current: Option<(Wait, Instant)>,
    /// The last read's health, until the roster has taken it in.
    reading: Option<BTreeMap<Target, Health>>,
    read_at: Option<Instant>,
}

impl Waits {
    pub fn read(&mut self, health: BTreeMap<Target, Health>, sent: Instant) {
        self.reading = Some(health);
        self.read_at = Some(sent);
    }

    pub fn take_reading(&mut self) -> Option<BTreeMap<Target, Health>> {
        self.reading.take()
    }

    pub fn health_is_fresh(&self, now: Instant) -> bool {
        self.read_at.is_some_and(|at| at + FRESH_FOR > now)
    }

    /// When the last read stops being a ground for anything.
    pub fn health_goes_stale_at(&self) -> Option<Instant> {
        self.current.and(self.read_at).map(|at| at + FRESH_FOR)
    }

    pub fn since(&self) -> Option<Instant> {
        self.current.map(|(_, since)| since)
    }

    pub fn is_waiting(&self) -> bool {
        self.current.is_some()
    }

    /// A new target may soon be healthy, so polls are frequent again.
    pub fn start_over(&mut self, now: Instant) {
        if let Some((_, since)) = &mut self.current {
            *since = now;
        }
    }

    /// The longer the wait has been, the less often.
    pub fn next_poll(&self, last_read: Option<Instant>, cx: &Context) -> Option<Instant> {
        let (wait, since) = self.current?;
        let Some(last_read) = last_read else { return Some(since) };
        let waited = last_read.saturating_duration_since(since);
        let interval = match wait {
            Wait::Replacement => (waited / 10).min(SLOWEST_FOR_REPLACEMENTS),
            // Foreign targets can stay for ever, and must not crowd out the polls for gates.
            Wait::Foreign if waited / 2 > SLOWEST_FOR_FOREIGN && cx.config.audit.enabled => return None,
            Wait::Foreign => (waited / 2).min(SLOWEST_FOR_FOREIGN),
        };
        Some(since.max(last_read + interval.max(*cx.config.gates.poll_interval)))
    }
}

impl Group {
    pub(super) fn update_wait(&mut self, bindings: &Bindings, cx: &Context) {
        let has_a_say = self.seats(bindings).any(|seat| seat.say() == Say::Full);
        let is_moving = self.seats(bindings).any(|seat| seat.tracked.awaits_a_move());
        let may_relieve_a_stopping_target =
            self.staying(Stay::Stopping).next().is_some() && !self.desired(bindings).is_empty();
        let wait = if self.awaits_replacements() || is_moving || may_relieve_a_stopping_target {
            Some(Wait::Replacement)
        } else {
            (has_a_say && !self.roster.foreign().is_empty()).then_some(Wait::Foreign)
        };
        let has_unread = self.staying(Stay::Unread).next().is_some();
        let waits = &mut self.term.waits;
        let goes_on = waits.current.filter(|(earlier, _)| Some(*earlier) == wait);
        waits.current = goes_on.or(wait.map(|wait| (wait, cx.now)));
        if has_unread
            && waits.next_poll(self.read_at, cx).is_some_and(|at| at > cx.now + *cx.config.gates.poll_interval)
        {
            waits.start_over(cx.now);
        }
    }
}
