//! Limits how many requests of one kind are on their way to the API server, and chooses the next.

use super::{
    Attempt, HANGS_AFTER, Queue, RetryRank,
    fair_queue::{FairQueue, Owned},
    retry::RetryShare,
};
use crate::model::Instant;

const RETRIES_PER_SECOND: f64 = 2.0;
/// A request that hangs gives up its slot, until so many times the pool's size are in flight.
const OVERFLOW: usize = 10;

/// Proof that a request has left. Hand it back with the outcome.
#[derive(Clone, Copy, Debug)]
pub struct Slot {
    sent: Instant,
    attempt: Attempt,
}

#[derive(Debug)]
pub struct Pool<K: Owned> {
    size: usize,
    first_attempts: FairQueue<K>,
    /// When each first attempt in flight left. Retries take no slot, since their share bounds them.
    in_flight: Vec<Instant>,
    retries: Queue<K, RetryRank>,
    share: RetryShare,
}

impl<K: Owned> Pool<K> {
    pub fn new(size: usize, now: Instant) -> Self {
        Self {
            size,
            first_attempts: FairQueue::default(),
            in_flight: Vec::new(),
            retries: Queue::default(),
            share: RetryShare::new(RETRIES_PER_SECOND, now),
        }
    }

    /// `retry` is `None` unless its last attempt failed.
    pub fn enqueue(&mut self, key: &K, retry: Option<RetryRank>) {
        self.retries.set(key, retry);
        match retry {
            Some(_) => self.first_attempts.remove(key),
            None => self.first_attempts.push(key),
        }
    }

    pub fn dequeue(&mut self, key: &K) {
        self.retries.set(key, None);
        self.first_attempts.remove(key);
    }

    pub fn dequeue_all(&mut self) {
        self.retries = Queue::default();
        self.first_attempts = FairQueue::default();
    }

    pub fn has_a_first_attempt(&self) -> bool {
        !self.first_attempts.is_empty()
    }

    /// How many first attempts hang.
    pub fn hanging(&self, now: Instant) -> usize {
        self.in_flight.iter().filter(|sent| **sent + HANGS_AFTER <= now).count()
    }

    /// Takes a request that may start now, or else says when to ask again. A reply may free a slot sooner.
    pub fn pop(&mut self, now: Instant) -> Result<(K, Attempt), Option<Instant>> {
        let slot_at = if self.first_attempts.is_empty() { None } else { self.has_a_slot_at(now) };
        if slot_at == Some(now)
            && let Some(key) = self.first_attempts.pop()
        {
            return Ok((key, Attempt::First));
        }
        let sooner = |retry_at: Option<Instant>| Err(slot_at.into_iter().chain(retry_at).min());
        let share_at = self.share.ready_at(now);
        if share_at > now {
            return sooner(self.retries.first().map(|_| share_at));
        }
        let Some((_, key)) = self.retries.iter().find(|(rank, _)| rank.due() <= now) else {
            return sooner(self.retries.iter().map(|(rank, _)| rank.due()).min());
        };
        let key = key.clone();
        self.retries.set(&key, None);
        Ok((key, Attempt::Retry))
    }

    pub fn started(&mut self, attempt: Attempt, now: Instant) -> Slot {
        match attempt {
            Attempt::First => self.in_flight.push(now),
            Attempt::Retry => self.share.retry_left(now),
        }
        Slot { sent: now, attempt }
    }

    pub fn ended(&mut self, slot: Slot, has_failed: bool, now: Instant) {
        match slot.attempt {
            Attempt::First => {
                if let Some(position) = self.in_flight.iter().position(|sent| *sent == slot.sent) {
                    self.in_flight.swap_remove(position);
                }
            }
            Attempt::Retry if has_failed => {}
            Attempt::Retry => self.share.retry_succeeded(now),
        }
    }

    /// `None` if only a reply can free one.
    fn has_a_slot_at(&self, now: Instant) -> Option<Instant> {
        if self.in_flight.len() >= self.size * OVERFLOW {
            return None;
        }
        let held_until = self.in_flight.iter().map(|sent| *sent + HANGS_AFTER).filter(|until| *until > now);
        if held_until.clone().count() < self.size { Some(now) } else { held_until.min() }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    impl Owned for (char, u32) {
        type Owner = char;

        fn owner(&self) -> &char {
            &self.0
        }
    }

    fn start_all(pool: &mut Pool<(char, u32)>, now: Instant) -> Vec<((char, u32), Slot)> {
        std::iter::from_fn(|| pool.pop(now).ok().map(|(key, attempt)| (key, pool.started(attempt, now)))).collect()
    }

    #[test]
    fn owners_take_turns() {
        let now = Instant::now();
        let mut pool = Pool::new(4, now);
        for key in (0..100).map(|number| ('b', number)).chain([('a', 7), ('a', 3), ('b', 0)]) {
            pool.enqueue(&key, None);
        }
        let started: Vec<_> = start_all(&mut pool, now).into_iter().map(|(key, _)| key).collect();
        assert_eq!(started, [('b', 0), ('a', 7), ('b', 1), ('a', 3)]);
    }

    #[test]
    fn hanging_requests_give_up_their_slots_up_to_a_limit() {
        let mut now = Instant::now();
        let mut pool = Pool::new(2, now);
        for number in 0..100 {
            pool.enqueue(&('a', number), None);
        }
        let mut slots = start_all(&mut pool, now);
        while let Err(Some(later)) = pool.pop(now) {
            assert_eq!(later - now, HANGS_AFTER);
            now = later;
            slots.extend(start_all(&mut pool, now));
        }
        assert_eq!(slots.len(), 20);
        now += HANGS_AFTER;
        pool.ended(slots[0].1, true, now);
        assert_eq!(start_all(&mut pool, now).len(), 1);
    }

    #[test]
    fn only_retries_that_fail_are_paced_and_a_hiccup_goes_first() {
        let now = Instant::now();
        let mut pool = Pool::new(2, now);
        for number in 0..10 {
            pool.enqueue(&('a', number), Some(RetryRank::new(if number == 5 { 1 } else { 9 }, now)));
        }
        let started = start_all(&mut pool, now);
        assert_eq!([started[0].0, started[1].0], [('a', 5), ('a', 0)]);
        pool.ended(started[1].1, true, now);
        assert_eq!(pool.pop(now), Err(Some(now + Duration::from_millis(500))));
        pool.ended(started[0].1, false, now);
        assert_eq!(start_all(&mut pool, now).len(), 1);
    }
}
