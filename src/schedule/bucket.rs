//! A token bucket that can be asked without taking, drained and slowed down. governor makes each decision.
//!
//! A governor limiter has a fixed rate and takes a token whenever it has one, while a call must know that two
//! buckets both have a token before it takes either. So the bucket keeps the state, and lends a copy to a new
//! limiter for each decision. That allocates nothing.

use std::{cell::Cell, num::NonZeroU32, time::Duration};

use governor::{
    Quota, RateLimiter,
    clock::Clock,
    middleware::NoOpMiddleware,
    nanos::Nanos,
    state::{NotKeyed, StateStore},
};

use crate::model::Instant;

/// What a throttled call leaves of the rate.
const CUT: f64 = 0.5;
/// The share of the configured rate that comes back each second.
const RECOVERY: f64 = 0.02;

/// Counts time from the moment of the decision, so that governor never reads a real clock.
struct DecisionClock;

impl Clock for DecisionClock {
    type Instant = Duration;

    fn now(&self) -> Duration {
        Duration::ZERO
    }
}

/// A limiter's whole state: how long the bucket needs to fill.
struct UntilFull(Cell<Nanos>);

impl StateStore for UntilFull {
    type Key = NotKeyed;

    fn measure_and_replace<T, F, E>(&self, _: &NotKeyed, decide: F) -> Result<T, E>
    where
        F: Fn(Option<Nanos>) -> Result<(T, Nanos), E>,
    {
        let (outcome, until_full) = decide(Some(self.0.get()))?;
        self.0.set(until_full);
        Ok(outcome)
    }
}

type Limiter = RateLimiter<NotKeyed, UntilFull, DecisionClock, NoOpMiddleware<Duration>>;

/// A token that is still in its bucket. Spend it or drop it before the bucket changes in any other way.
#[derive(Debug)]
pub(super) struct Token {
    /// When the bucket will be full once this is spent.
    full_at: Instant,
}

#[derive(Debug)]
pub struct Bucket {
    burst: NonZeroU32,
    /// The configured rate.
    ceiling: f64,
    /// The rate at which it fills. After a cut, this catches up with [`Self::rate`] at each take.
    fill_rate: f64,
    full_at: Instant,
    /// When the rate was last cut, and to what.
    cut: Option<(Instant, f64)>,
}

impl Bucket {
    /// A full bucket.
    pub fn new(rate: f64, burst: NonZeroU32, now: Instant) -> Self {
        Self { burst, ceiling: rate, fill_rate: rate, full_at: now, cut: None }
    }

    pub fn burst(&self) -> u32 {
        self.burst.get()
    }

    pub fn level(&self, now: Instant) -> f64 {
        f64::from(self.burst()) - self.until_full(now).div_duration_f64(self.period())
    }

    /// The first moment, `now` or later, at which the bucket holds `tokens`.
    pub fn ready_at(&self, tokens: u32, now: Instant) -> Instant {
        let Some(others) = tokens.checked_sub(1) else { return now };
        self.ask(others, now).err().unwrap_or(now)
    }

    /// Offers a token if `reserve` more would be left, or else says when it can. Takes nothing.
    pub(super) fn ask(&self, reserve: u32, now: Instant) -> Result<Token, Instant> {
        // Leaving a reserve is the same as drawing on a smaller bucket, which must hold at least the one token.
        let burst = NonZeroU32::new(self.burst().saturating_sub(reserve)).unwrap_or(NonZeroU32::MIN);
        let quota = Quota::with_period(self.period()).expect("the config allows no rate near a token a nanosecond");
        let state = UntilFull(Cell::new(self.until_full(now).into()));
        let limiter = Limiter::new(quota.allow_burst(burst), state, DecisionClock);
        match limiter.check() {
            Ok(()) => Ok(Token { full_at: now + Duration::from(limiter.into_state_store().0.get()) }),
            Err(refusal) => Err(now + refusal.earliest_possible()),
        }
    }

    pub(super) fn spend(&mut self, token: Token, now: Instant) {
        self.full_at = token.full_at;
        self.recover(now);
    }

    pub fn take(&mut self, now: Instant) -> bool {
        let Ok(token) = self.ask(0, now) else {
            self.recover(now);
            return false;
        };
        self.spend(token, now);
        true
    }

    pub(super) fn give_back(&mut self, now: Instant) {
        self.full_at = now + self.until_full(now).saturating_sub(self.period());
    }

    pub fn drain_to(&mut self, tokens: f64, now: Instant) {
        self.set(self.fill_rate, self.level(now).min(tokens), now);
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
        self.set(self.rate(now), 0.0, now);
    }

    /// The time that one token takes to arrive.
    fn period(&self) -> Duration {
        Duration::from_secs_f64(1.0 / self.fill_rate)
    }

    fn until_full(&self, now: Instant) -> Duration {
        self.full_at.saturating_duration_since(now)
    }

    fn recover(&mut self, now: Instant) {
        if self.fill_rate < self.ceiling {
            self.set(self.rate(now), self.level(now), now);
        }
    }

    /// The level is stored as a time, so a new rate needs it worked out again.
    fn set(&mut self, rate: f64, level: f64, now: Instant) {
        self.fill_rate = rate;
        let missing = (f64::from(self.burst()) - level).max(0.0);
        self.full_at = now + self.period().mul_f64(missing);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bucket(now: Instant) -> Bucket {
        Bucket::new(4.0, NonZeroU32::new(18).unwrap(), now)
    }

    #[test]
    fn a_token_is_granted_exactly_when_it_was_promised() {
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
    fn asking_takes_nothing_and_a_reserve_is_left_to_the_nanosecond() {
        let now = Instant::now();
        let mut bucket = bucket(now);
        bucket.drain_to(4.0, now);
        let fifth_token = now + Duration::from_millis(250);
        assert!(bucket.ask(3, now).is_ok());
        assert_eq!(bucket.ask(4, fifth_token - Duration::from_nanos(1)).unwrap_err(), fifth_token);
        bucket.spend(bucket.ask(4, fifth_token).unwrap(), fifth_token);
        assert_eq!(bucket.level(fifth_token), 4.0);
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
