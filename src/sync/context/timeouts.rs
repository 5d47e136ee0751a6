//! How long a call to AWS may take: `aws.callTimeout`, or longer while AWS is slow.
//!
//! The next leader must outwait every write. So a write gets the longer time only once the Lease says so.

use std::time::Duration;

use crate::{
    aws::{Call, LISTING_PATIENCE},
    model::Instant,
};

const WHILE_SLOW: u32 = 4;
/// For how long one slow call counts.
const REMEMBERED_FOR: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub struct CallTimeouts {
    usual: Duration,
    slow_until: Option<Instant>,
    in_lease: Duration,
    /// The longest timeout of earlier terms' writes, and since when this replica leads. `None` on a standby.
    inherited: Option<(Duration, Instant)>,
}

impl CallTimeouts {
    pub fn new(usual: Duration) -> Self {
        Self { usual, slow_until: None, in_lease: usual, inherited: None }
    }

    pub fn of(&self, call: &Call, now: Instant) -> Duration {
        let is_slow = self.slow_until.is_some_and(|until| until > now);
        match call {
            _ if call.is_listing() => self.usual * LISTING_PATIENCE,
            _ if !is_slow => self.usual,
            Call::Write(..) => self.long().min(self.in_lease),
            _ => self.long(),
        }
    }

    /// The longest timeout of any write that may be on its way, in this term or another. The Lease is to show this.
    pub fn longest(&self, now: Instant) -> Duration {
        let has_long_writes = self.slow_until.is_some_and(|until| until + self.long() > now);
        let own = if has_long_writes { self.long() } else { self.usual };
        match self.inherited {
            None => own.max(self.in_lease),
            Some((timeout, since)) if since + timeout > now => own.max(timeout),
            Some(_) => own,
        }
    }

    pub fn of_earlier_terms(&self) -> Duration {
        self.inherited.map_or(self.in_lease, |(timeout, _)| timeout)
    }

    pub fn call_took(&mut self, call: &Call, took: Duration, now: Instant) {
        // A shorter timeout that is on its way into the Lease binds already, as standbys may see it first.
        let is_being_shortened = self.longest(now) < self.in_lease;
        if !call.is_listing() && took > self.usual / 2 && !is_being_shortened {
            self.slow_until = Some(now + REMEMBERED_FOR);
        }
    }

    pub fn lease_shows(&mut self, timeout: Duration) {
        self.in_lease = timeout.max(self.usual);
    }

    pub fn term_began(&mut self, now: Instant) {
        self.inherited = Some((self.in_lease, now));
    }

    pub fn term_ended(&mut self) {
        self.inherited = None;
    }

    fn long(&self) -> Duration {
        self.usual * WHILE_SLOW
    }
}
