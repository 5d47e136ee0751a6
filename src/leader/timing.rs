//! How long the Lease lasts: briefly while its writes are quick, and longer while they are slow.

use std::time::Duration;

use crate::{config, model::Instant};

/// However long the Lease, a connection that hangs is given up after this.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(30);
/// Two timeouts in a row take the defaults from 0.6 s for a write to over 7 s.
const GROWTH_AT_A_TIMEOUT: u32 = 3;
/// A write should have this much of the time that the last one took, in percent.
const HEADROOM_PERCENT: u32 = 150;
/// The duration is halved once no write has needed it for this long, nor for as long as it lasts.
const CALM: Duration = Duration::from_secs(10);

/// The times of one claim.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timing {
    /// How long standbys wait.
    pub duration: Duration,
    /// How long the leader may write.
    pub deadline: Duration,
    pub interval: Duration,
    pub write_timeout: Duration,
}

#[derive(Debug)]
pub struct AdaptiveTiming {
    shortest: Timing,
    longest: Duration,
    /// Beyond `longest`, this only lets the deadline catch up, if the config gives that a small share.
    duration: Duration,
    most_stretched: Duration,
    /// When a write last needed more than half of `duration`, or that was last halved.
    calm_since: Instant,
}

impl AdaptiveTiming {
    pub fn new(config: &config::Leader, now: Instant) -> Self {
        let (duration, deadline, interval) = (*config.lease_duration, *config.renew_deadline, *config.renew_interval);
        // One hanging renewal must leave time for another.
        let write_timeout = ((deadline - interval) / 2).min(LONGEST_TIMEOUT);
        let shortest = Timing { duration, deadline, interval, write_timeout };
        let longest = *config.max_lease_duration;
        let most_stretched = longest.max(duration.mul_f64(config.longest_deadline().div_duration_f64(deadline)));
        Self { shortest, longest, duration, most_stretched, calm_since: now }
    }

    pub fn shortest(&self) -> Timing {
        self.shortest
    }

    /// The times for a write that leaves now.
    pub fn at(&mut self, now: Instant) -> Timing {
        while self.duration > self.shortest.duration && self.calm_since + self.duration.max(CALM) <= now {
            self.calm_since += self.duration.max(CALM);
            self.duration = self.allowed(Duration::from_secs(self.duration.as_secs() / 2));
        }
        if self.duration == self.shortest.duration {
            return self.shortest;
        }
        let factor = self.duration.div_duration_f64(self.shortest.duration);
        let deadline = self.shortest.deadline.mul_f64(factor);
        Timing {
            duration: self.duration.min(self.longest),
            deadline,
            interval: self.shortest.interval.mul_f64(factor),
            // A slower write could not keep the term anyway.
            write_timeout: (deadline / 2).min(LONGEST_TIMEOUT),
        }
    }

    pub fn write_took(&mut self, took: Duration, now: Instant) {
        let factor = (took * HEADROOM_PERCENT / 100).div_duration_f64(self.shortest.write_timeout);
        let needed =
            self.shortest.duration.mul_f64(factor.min(self.most_stretched.div_duration_f64(self.shortest.duration)));
        if needed > self.shortest.duration && needed > self.duration / 2 {
            // A Lease has whole seconds.
            self.grow_to(Duration::from_secs(needed.as_secs() + 1), now);
        }
    }

    pub fn write_timed_out(&mut self, now: Instant) {
        self.grow_to(self.duration * GROWTH_AT_A_TIMEOUT, now);
    }

    /// Another replica gets by with this duration, so whatever called for a longer one is over, or was local.
    pub fn another_renewed_for(&mut self, duration: Duration) {
        if duration < self.longest {
            self.duration = self.duration.min(self.allowed(duration));
        }
    }

    fn grow_to(&mut self, duration: Duration, now: Instant) {
        self.duration = self.duration.max(self.allowed(duration));
        self.calm_since = now;
    }

    fn allowed(&self, duration: Duration) -> Duration {
        duration.clamp(self.shortest.duration, self.most_stretched)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    fn start() -> (AdaptiveTiming, Instant) {
        let now = Instant::now();
        (AdaptiveTiming::new(&config::Leader::default(), now), now)
    }

    #[test]
    fn timeouts_stretch_every_time_in_step_up_to_the_longest_duration() {
        let (mut timing, now) = start();
        let mut next = || {
            let Timing { duration, deadline, interval, write_timeout } = timing.at(now);
            timing.write_timed_out(now);
            [duration, deadline, interval, write_timeout].map(|time| time.as_millis())
        };
        assert_eq!([next(), next()], [[2000, 1600, 400, 600], [6000, 4800, 1200, 2400]]);
        assert_eq!([next()[0], next()[0], next()[0]], [18_000, 30_000, 30_000]);
    }

    /// That is how long the API server waits for a webhook, unless told otherwise.
    #[test]
    fn any_times_grow_to_carry_writes_of_ten_seconds() {
        for keys in ["{}", r#"{"leaseDuration": "1s"}"#, r#"{"leaseDuration": "30s", "renewDeadline": "4s"}"#] {
            let now = Instant::now();
            let mut timing = AdaptiveTiming::new(&serde_json::from_str(keys).unwrap(), now);
            (0..4).for_each(|_| timing.write_timed_out(now));
            let Timing { duration, deadline, write_timeout, .. } = timing.at(now);
            assert_eq!([duration, deadline, write_timeout].map(|it| it.as_secs_f64().round()), [30.0, 24.0, 12.0]);
        }
    }

    #[test]
    fn a_slow_write_stretches_the_lease_before_any_times_out() {
        let (mut timing, now) = start();
        timing.write_took(MS * 390, now);
        assert_eq!(timing.at(now), timing.shortest());
        timing.write_took(MS * 500, now);
        assert_eq!(timing.at(now).duration, MS * 3000);
    }

    #[test]
    fn the_lease_stays_long_while_writes_are_slow_and_is_short_a_minute_after_that() {
        let (mut timing, mut now) = start();
        for took in [2000, 5000].into_iter().cycle().take(100) {
            now += timing.at(now).interval;
            timing.write_took(MS * took, now);
        }
        assert!(timing.at(now).write_timeout > MS * 7000);
        let durations = [20, 30, 45, 55, 65].map(|seconds| timing.at(now + MS * 1000 * seconds).duration.as_secs());
        assert_eq!(durations, [26, 13, 6, 3, 2]);
    }
}
