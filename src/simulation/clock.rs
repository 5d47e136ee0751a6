//! The world's time, and each machine's reading of it.

use std::time::Duration;

use k8s_openapi::jiff::SignedDuration;

use crate::model::{Instant, Now, Timestamp};

/// Since the start of the run.
pub type Time = Duration;

pub const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// What a right clock shows.
pub fn wall(time: Time) -> Timestamp {
    Timestamp::constant(1_800_000_000, 0) + time
}

/// The API server keeps whole seconds.
pub fn stamp(time: Time) -> Timestamp {
    wall(Duration::from_secs(time.as_secs()))
}

#[derive(Clone, Copy, Debug)]
pub struct Clock {
    origin: Instant,
    /// Its ticks for each thousand of the world's.
    rate: u32,
    skew: SignedDuration,
}

impl Clock {
    pub fn new(rate: u32, skew_seconds: i64) -> Self {
        // The engine dates old changes by counting back, which must not depend on the host's uptime.
        let origin = Instant::now() + Duration::from_secs(86_400);
        Self { origin, rate, skew: SignedDuration::from_secs(skew_seconds) }
    }

    pub fn read(&self, time: Time) -> Now {
        Now { mono: self.origin + time * self.rate / 1000, wall: wall(time) + self.skew }
    }

    /// How long the world takes over `span` of this clock, rounded up.
    pub fn takes(&self, span: Duration) -> Duration {
        span * 1000 / self.rate + Duration::from_nanos(2)
    }

    /// When this clock shows `instant`, or just after.
    pub fn shows(&self, instant: Instant) -> Time {
        self.takes(instant - self.origin)
    }
}
