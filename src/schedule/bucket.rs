//! A governor token bucket that can be looked into, drained and slowed down.

use std::{
    num::NonZeroU32,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use governor::{
    Quota, RateLimiter,
    clock::{Clock, FakeRelativeClock},
    middleware::NoOpMiddleware,
    nanos::Nanos,
    state::{NotKeyed, StateStore},
};

use crate::model::Instant;

/// What a throttled call leaves of the rate.
const CUT: f64 = 0.5;
/// The share of the configured rate that comes back each second.
const RECOVERY: f64 = 0.02;

/// The limiter's one piece of state: the time at which the bucket will be full.
///
/// governor offers no peek, and the scheduler must know that two buckets both have a token
/// before it takes either. So it keeps the state where it can read it.
#[derive(Clone, Debug)]
struct FullAt(Arc<AtomicU64>);

impl StateStore for FullAt {
    type Key = NotKeyed;

    fn measure_and_replace<T, F, E>(&self, _: &NotKeyed, decide: F) -> Result<T, E>
    where
        F: Fn(Option<Nanos>) -> Result<(T, Nanos), E>,
    {
        let (outcome, full_at) = decide(Some(self.0.load(Relaxed).into()))?;
        self.0.store(full_at.into(), Relaxed);
        Ok(outcome)
    }
}

/// A limiter at one fixed rate. Its clock is set by hand, because time is passed in.
#[derive(Debug)]
struct Limiter {
    governor: RateLimiter<NotKeyed, FullAt, FakeRelativeClock, NoOpMiddleware<Nanos>>,
    full_at: FullAt,
    origin: Instant,
    period: Duration,
}

impl Limiter {
    fn new(rate: f64, burst: NonZeroU32, level: f64, now: Instant) -> Self {
        let period = Duration::from_secs_f64(1.0 / rate);
        let quota = Quota::with_period(period).unwrap_or(Quota::per_second(NonZeroU32::MAX));
        let to_fill = period.mul_f64((f64::from(burst.get()) - level).max(0.0));
        let full_at = FullAt(Arc::new(AtomicU64::new(Nanos::from(to_fill).into())));
        let governor = RateLimiter::new(quota.allow_burst(burst), full_at.clone(), FakeRelativeClock::default());
        Self { governor, full_at, origin: now, period }
    }

    fn until_full(&self, now: Instant) -> Duration {
        (self.origin + Duration::from_nanos(self.full_at.0.load(Relaxed))).saturating_duration_since(now)
    }

    fn take(&self, now: Instant) -> bool {
        let clock = self.governor.clock();
        clock.advance((now - self.origin).saturating_sub(clock.now().into()));
        self.governor.check().is_ok()
    }
}

#[derive(Debug)]
pub struct Bucket {
    limiter: Limiter,
    burst: NonZeroU32,
    ceiling: f64,
    rate: f64,
    /// When the rate was last cut, and to what.
    cut: Option<(Instant, f64)>,
}

impl Bucket {
    /// A full bucket.
    pub fn new(rate: f64, burst: NonZeroU32, now: Instant) -> Self {
        Self { limiter: Limiter::new(rate, burst, burst.get().into(), now), burst, ceiling: rate, rate, cut: None }
    }

    pub fn burst(&self) -> u32 {
        self.burst.get()
    }

    pub fn level(&self, now: Instant) -> f64 {
        f64::from(self.burst()) - self.limiter.until_full(now).div_duration_f64(self.limiter.period)
    }

    /// The first moment, `now` or later, at which the bucket holds `tokens`.
    pub fn ready_at(&self, tokens: u32, now: Instant) -> Instant {
        let may_lack = self.limiter.period * self.burst().saturating_sub(tokens);
        now + self.limiter.until_full(now).saturating_sub(may_lack)
    }

    pub fn take(&mut self, now: Instant) -> bool {
        let granted = self.limiter.take(now);
        if self.rate < self.ceiling {
            self.rebuild(self.rate(now), self.level(now), now);
        }
        granted
    }

    pub fn drain_to(&mut self, tokens: f64, now: Instant) {
        self.rebuild(self.rate, self.level(now).min(tokens), now);
    }

    /// The rate, which creeps back to the configured one after a cut.
    pub fn rate(&self, now: Instant) -> f64 {
        self.cut.map_or(self.ceiling, |(at, rate)| {
            (rate + self.ceiling * RECOVERY * (now - at).as_secs_f64()).min(self.ceiling)
        })
    }

    /// AWS throttled a call that left at `sent`. Calls that left together cut the rate once.
    pub fn throttled(&mut self, sent: Instant, floor: f64, now: Instant) {
        if self.cut.is_none_or(|(at, _)| sent > at) {
            self.cut = Some((now, (self.rate(now) * CUT).max(self.ceiling * floor)));
        }
        self.rebuild(self.rate(now), 0.0, now);
    }

    /// A governor quota is fixed, so a new rate is a new limiter, filled to `level`.
    fn rebuild(&mut self, rate: f64, level: f64, now: Instant) {
        self.rate = rate;
        self.limiter = Limiter::new(rate, self.burst, level, now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bucket(now: Instant) -> Bucket {
        Bucket::new(4.0, NonZeroU32::new(18).unwrap(), now)
    }

    #[test]
    fn the_peek_agrees_with_governor() {
        let mut now = Instant::now();
        let mut bucket = bucket(now);
        let mut random = fastrand::Rng::with_seed(1);
        let mut granted = 0;
        for step in 0..5000 {
            now += Duration::from_micros(random.u64(..200_000));
            if step % 500 == 499 {
                bucket.throttled(now, 0.25, now);
            }
            let promised = bucket.ready_at(1, now) == now;
            assert_eq!(bucket.take(now), promised, "step {step}");
            granted += usize::from(promised);
        }
        assert!((1500..2100).contains(&granted), "{granted}");
    }

    #[test]
    fn a_full_bucket_gives_its_burst_and_then_its_rate() {
        let now = Instant::now();
        let mut bucket = bucket(now);
        assert_eq!((0..100).filter(|_| bucket.take(now)).count(), 18);
        assert_eq!(bucket.ready_at(1, now), now + Duration::from_millis(250));
    }

    #[test]
    fn throttling_cuts_once_per_volley_down_to_the_floor_and_the_rate_comes_back() {
        let mut now = Instant::now();
        let mut bucket = bucket(now);
        bucket.throttled(now, 0.25, now);
        bucket.throttled(now, 0.25, now);
        assert_eq!(bucket.rate(now), 2.0);
        assert!(!bucket.take(now), "slowing down must not grant a burst");
        for _ in 0..20 {
            now += Duration::from_millis(1);
            bucket.throttled(now, 0.25, now);
        }
        assert_eq!(bucket.rate(now), 1.0);
        assert_eq!(bucket.rate(now + Duration::from_secs(40)), 4.0);
    }
}
