//! The buckets of one account and region. Every attempt at a call passes through `admit`.

use std::time::Duration;

use super::{bucket::Bucket, retry::RetryShare};
use crate::{config::RateLimits, model::Instant};

/// How many calls a burst opens with. If others have emptied AWS's bucket, only these are refused.
const OPENING: f64 = 2.0;
/// A call or request slower than this stops holding up others, so that one that hangs delays nobody.
pub const HANGS_AFTER: Duration = Duration::from_millis(500);
/// The share of a lane's rate that failing retries may take.
const RETRY_SHARE: f64 = 0.2;
/// Once a lane has not been full for this long, its width goes back to [`OPENING`].
const LULL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::EnumIter, strum::EnumCount)]
pub enum Lane {
    #[strum(serialize = "registration")]
    Write,
    #[strum(serialize = "reads")]
    Read,
    /// The tagging API, which is outside the load-balancing quota.
    #[strum(serialize = "tagging")]
    Tagging,
    #[strum(serialize = "ec2")]
    Ec2,
}

impl Lane {
    fn is_load_balancing(self) -> bool {
        matches!(self, Self::Write | Self::Read)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    Foreground,
    /// Leaves the reserve in each bucket, and stands back after any throttling.
    Background,
    /// Keeps to the share for retries. A read is also `Background`.
    Retry,
}

/// Whether AWS counted a call against its bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Served {
    Yes,
    Throttled,
    Unknown,
}

/// Proof that a call has its tokens. Hand it back with the outcome.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    pub lane: Lane,
    pub sent: Instant,
    urgency: Urgency,
}

#[derive(Debug)]
struct LaneState {
    bucket: Bucket,
    retries: RetryShare,
    /// When each call in flight left.
    in_flight: Vec<Instant>,
    /// How many calls may be in flight at once. It grows while they succeed, and drops to one when AWS throttles.
    width: f64,
    /// When the calls in flight last filled the width.
    pressed_at: Instant,
}

impl LaneState {
    fn width(&self, now: Instant) -> f64 {
        if now - self.pressed_at > LULL { OPENING } else { self.width }
    }

    fn recent(&self, now: Instant) -> impl Iterator<Item = Instant> {
        self.in_flight.iter().copied().filter(move |sent| now - *sent < HANGS_AFTER)
    }

    fn is_full(&self, now: Instant) -> bool {
        self.recent(now).count() >= self.width(now) as usize
    }

    /// `now` if another call may leave, or else when the oldest call in flight stops holding up others.
    fn has_room_at(&self, now: Instant) -> Instant {
        match self.recent(now).min() {
            Some(oldest) if self.is_full(now) => oldest + HANGS_AFTER,
            _ => now,
        }
    }
}

#[derive(Debug)]
pub struct Quota {
    account: Bucket,
    lanes: [LaneState; <Lane as strum::EnumCount>::COUNT],
    reserve: f64,
    floor: f64,
    takeover_burst: f64,
    background_from: Instant,
}

impl Quota {
    pub fn new(limits: &RateLimits, now: Instant) -> Self {
        let lane = |(rate, burst)| LaneState {
            bucket: Bucket::new(rate, burst, now),
            retries: RetryShare::new(rate * RETRY_SHARE, now),
            in_flight: Vec::new(),
            width: OPENING,
            pressed_at: now,
        };
        let (rate, burst) = limits.account.size();
        Self {
            account: Bucket::new(rate, burst, now),
            lanes: [limits.registration.size(), limits.reads.size(), limits.tagging.size(), limits.ec2_reads.size()]
                .map(lane),
            reserve: limits.reserve_percent.share(),
            floor: limits.floor_percent.share(),
            takeover_burst: (*limits.takeover_burst).into(),
            background_from: now,
        }
    }

    /// The last leader may have just spent AWS's tokens, so a new one starts with few.
    pub fn take_over(&mut self, now: Instant) {
        self.account.drain_to(self.takeover_burst * 2.0, now);
        for lane in [Lane::Write, Lane::Read] {
            self.lanes[lane as usize].bucket.drain_to(self.takeover_burst, now);
        }
    }

    /// The last leader has probably emptied the bucket for writes, and a throttled call would halve the rate.
    pub fn take_over_in_a_drain(&mut self, now: Instant) {
        self.lanes[Lane::Write as usize].bucket.drain_to(1.0, now);
    }

    /// Takes the tokens for one call, or says when to ask again. A reply may free a place sooner.
    pub fn admit(&mut self, lane: Lane, urgency: Urgency, now: Instant) -> Result<Ticket, Instant> {
        let state = &mut self.lanes[lane as usize];
        let background = match urgency {
            Urgency::Foreground => false,
            Urgency::Background => lane.is_load_balancing(),
            Urgency::Retry => lane == Lane::Read,
        };
        let ask = |bucket: &Bucket| {
            let reserve = if background { f64::from(bucket.burst()) * self.reserve } else { 0.0 };
            bucket.ask(reserve as u32, now)
        };
        let lane_token = ask(&state.bucket);
        let account_token = if lane.is_load_balancing() { ask(&self.account).map(Some) } else { Ok(None) };
        let mut not_before = state.has_room_at(now);
        if background {
            not_before = not_before.max(self.background_from);
        }
        if urgency == Urgency::Retry {
            not_before = not_before.max(state.retries.ready_at(now));
        }

        // A call takes all its tokens or none, so that one that has to wait costs the others nothing.
        match (lane_token, account_token) {
            (Ok(lane_token), Ok(account_token)) if not_before <= now => {
                state.bucket.spend(lane_token, now);
                if let Some(token) = account_token {
                    self.account.spend(token, now);
                }
            }
            (lane_token, account_token) => {
                let lane_ready = lane_token.err().unwrap_or(now);
                let account_ready = account_token.err().unwrap_or(now);
                return Err(not_before.max(lane_ready).max(account_ready));
            }
        }
        state.width = state.width(now);
        state.in_flight.push(now);
        if state.is_full(now) {
            state.pressed_at = now;
        }
        if urgency == Urgency::Retry {
            state.retries.retry_left(now);
        }
        Ok(Ticket { lane, sent: now, urgency })
    }

    /// The call did its job, so if it was a retry it does not count against their share.
    pub fn succeeded(&mut self, ticket: Ticket, now: Instant) {
        if ticket.urgency == Urgency::Retry {
            self.lanes[ticket.lane as usize].retries.retry_succeeded(now);
        }
    }

    pub fn settle(&mut self, ticket: Ticket, served: Served, now: Instant) {
        let state = &mut self.lanes[ticket.lane as usize];
        if let Some(position) = state.in_flight.iter().position(|sent| *sent == ticket.sent) {
            state.in_flight.swap_remove(position);
        }
        match served {
            // Each success adds its share, so the lane grows by one call for each full round.
            Served::Yes if ticket.sent <= state.pressed_at => state.width += 1.0 / state.width.floor(),
            Served::Yes | Served::Unknown => {}
            Served::Throttled => {
                state.width = 1.0;
                state.pressed_at = now;
                state.bucket.throttled(ticket.sent, self.floor, now);
                // AWS does not say which bucket was empty, and it may be the one that writes share.
                if ticket.lane.is_load_balancing() {
                    self.background_from = now + LULL;
                }
            }
        }
    }

    /// How many writes could leave in the next moments. An intent stored for any other would only stay open,
    /// and cost the next leader a read.
    pub fn lookahead(&self, now: Instant) -> usize {
        let state = &self.lanes[Lane::Write as usize];
        state.bucket.level(now).min(state.width(now)) as usize + 3
    }

    /// About how long so many writes take.
    pub fn time_for_writes(&self, count: usize, now: Instant) -> Duration {
        let saved = self.lanes[Lane::Write as usize].bucket.level(now) as usize;
        Duration::from_secs_f64(count.saturating_sub(saved) as f64 / self.rate(Lane::Write, now))
    }

    /// How many retries of writes may leave now, or else when one may.
    pub fn room_for_retried_writes(&self, now: Instant) -> Result<usize, Instant> {
        let retries = &self.lanes[Lane::Write as usize].retries;
        match retries.room(now) {
            0 => Err(retries.ready_at(now)),
            room => Ok(room),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.lanes.iter().all(|lane| lane.in_flight.is_empty())
    }

    pub fn writes_in_flight(&self) -> usize {
        self.lanes[Lane::Write as usize].in_flight.len()
    }

    pub fn rate(&self, lane: Lane, now: Instant) -> f64 {
        self.lanes[lane as usize].bucket.rate(now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Calls that succeed at once, until the quota says to wait.
    fn spend(quota: &mut Quota, lane: Lane, urgency: Urgency, now: Instant) -> usize {
        let mut calls = 0;
        while let Ok(ticket) = quota.admit(lane, urgency, now) {
            quota.settle(ticket, Served::Yes, now);
            calls += 1;
        }
        calls
    }

    fn quota() -> (Quota, Instant) {
        let now = Instant::now();
        (Quota::new(&RateLimits::default(), now), now)
    }

    #[test]
    fn background_reads_leave_a_reserve_for_changes() {
        let (mut quota, now) = quota();
        assert_eq!(spend(&mut quota, Lane::Read, Urgency::Background, now), 27);
        assert_eq!(spend(&mut quota, Lane::Write, Urgency::Foreground, now), 9);
        assert_eq!(spend(&mut quota, Lane::Read, Urgency::Foreground, now), 0);
        assert_eq!(spend(&mut quota, Lane::Tagging, Urgency::Background, now), 5);
    }

    #[test]
    fn a_new_leader_starts_with_a_few_tokens() {
        let (mut quota, now) = quota();
        quota.take_over(now);
        assert_eq!(spend(&mut quota, Lane::Read, Urgency::Background, now), 0);
        assert_eq!(spend(&mut quota, Lane::Write, Urgency::Foreground, now), 4);
    }

    #[test]
    fn a_burst_opens_narrowly_and_widens_as_it_succeeds() {
        let (mut quota, now) = quota();
        let mut round = || {
            let tickets: Vec<_> =
                std::iter::from_fn(|| quota.admit(Lane::Write, Urgency::Foreground, now).ok()).collect();
            for ticket in &tickets {
                quota.settle(*ticket, Served::Yes, now);
            }
            tickets.len()
        };
        assert_eq!([round(), round()], [2, 3]);
    }

    #[test]
    fn hanging_calls_stop_holding_up_others() {
        let (mut quota, now) = quota();
        let mut admit = |at| quota.admit(Lane::Write, Urgency::Foreground, at).map(|_| ());
        assert_eq!([admit(now), admit(now), admit(now)], [Ok(()), Ok(()), Err(now + HANGS_AFTER)]);
        assert_eq!(admit(now + HANGS_AFTER), Ok(()));
    }

    #[test]
    fn a_throttled_write_pauses_background_reads_only() {
        let (mut quota, now) = quota();
        let ticket = quota.admit(Lane::Write, Urgency::Foreground, now).unwrap();
        quota.settle(ticket, Served::Throttled, now);
        assert_eq!(quota.admit(Lane::Read, Urgency::Background, now).unwrap_err(), now + LULL);
        assert!(quota.admit(Lane::Read, Urgency::Foreground, now).is_ok());
    }
}
