//! Gives requests more time while the API server is slow, as behind a webhook that does not answer.

use std::time::Duration;

use crate::model::Instant;

/// For how long one slow request counts.
const REMEMBERED_FOR: Duration = Duration::from_secs(60);
/// How many usual timeouts are added.
const EXTRA: u32 = 2;

#[derive(Debug)]
pub struct Slowness {
    usual_timeout: Duration,
    until: Option<Instant>,
}

impl Slowness {
    pub fn new(usual_timeout: Duration) -> Self {
        Self { usual_timeout, until: None }
    }

    pub fn request_took(&mut self, took: Duration, now: Instant) {
        if took > self.usual_timeout / 2 {
            self.until = Some(now + REMEMBERED_FOR);
        }
    }

    /// What to add to the timeout of a request that leaves now.
    pub fn extra_time(&self, now: Instant) -> Duration {
        if self.until.is_some_and(|until| until > now) { self.usual_timeout * EXTRA } else { Duration::ZERO }
    }
}
