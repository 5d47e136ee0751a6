//! The deadline that every write of a term is checked against.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{Arc, Mutex, PoisonError},
    task::Poll,
    time::Duration,
};

use crate::model::{Instant, Safeguard, Term};

#[derive(Clone, Debug)]
pub struct Leadership {
    pub term: Term,
    pub fence: Fence,
    /// The last moment at which an earlier term may have sent a write, if there was one.
    pub succeeds: Option<Instant>,
}

/// Open until its deadline. Once anyone has seen it shut, it stays shut: a renewal that arrives
/// late cannot revive a term that part of the process has already given up.
#[derive(Clone, Debug)]
pub struct Fence(Arc<Mutex<Option<Instant>>>);

fn enforced(deadline: Instant) -> Instant {
    if Safeguard::Fence.is_removed() { deadline + Duration::from_secs(86_400) } else { deadline }
}

impl Fence {
    pub fn new(deadline: Instant) -> Self {
        Self(Arc::new(Mutex::new(Some(enforced(deadline)))))
    }

    /// The deadline, unless it has passed.
    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        self.update(|deadline| (deadline > now).then_some(deadline))
    }

    pub fn is_open(&self, now: Instant) -> bool {
        self.deadline(now).is_some()
    }

    pub fn extend(&self, to: Instant, now: Instant) {
        self.update(|deadline| (deadline > now).then_some(enforced(to)));
    }

    pub fn shorten(&self, to: Instant) {
        self.update(|deadline| Some(deadline.min(enforced(to))));
    }

    pub fn shut(&self) {
        self.update(|_| None);
    }

    fn update(&self, change: impl FnOnce(Instant) -> Option<Instant>) -> Option<Instant> {
        let mut deadline = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        *deadline = deadline.and_then(change);
        *deadline
    }

    /// Runs `write` only while the fence is open, and drops it otherwise.
    ///
    /// The check comes before every poll, not once, because a request can wait on credentials
    /// or a connection for longer than the term has left.
    pub async fn guard<T>(&self, write: impl Future<Output = T>) -> Option<T> {
        let mut write = pin!(write);
        let guarded = poll_fn(|context| {
            if !self.is_open(Instant::now()) {
                return Poll::Ready(None);
            }
            write.as_mut().poll(context).map(Some)
        });
        let lapse = async {
            while let Some(deadline) = self.deadline(Instant::now()) {
                tokio::time::sleep_until(deadline).await;
            }
        };
        tokio::select! {
            biased;
            outcome = guarded => outcome,
            () = lapse => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[tokio::test(start_paused = true)]
    async fn a_write_that_is_still_connecting_at_the_deadline_never_leaves() {
        let fence = Fence::new(Instant::now() + SECOND);
        let mut left = false;
        let write = async {
            tokio::time::sleep(SECOND).await;
            left = true;
        };
        assert_eq!(fence.guard(write).await, None);
        assert!(!left);
    }

    #[tokio::test(start_paused = true)]
    async fn a_renewal_in_time_lets_a_write_finish() {
        let now = Instant::now();
        let fence = Fence::new(now + SECOND);
        let write = async {
            fence.extend(now + SECOND * 3, now);
            tokio::time::sleep(SECOND * 2).await;
        };
        assert_eq!(fence.guard(write).await, Some(()));
    }

    #[test]
    fn a_fence_that_was_seen_shut_cannot_be_extended() {
        let now = Instant::now();
        let fence = Fence::new(now + SECOND);
        assert!(!fence.is_open(now + SECOND));
        fence.extend(now + SECOND * 9, now);
        assert!(!fence.is_open(now));
    }
}
