//! Keeps one identity's credentials, and renews them in the background.
//!
//! The SDK's caches renew in the course of a call, which then waits for STS although its credentials are still good.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, SystemTime},
};

use aws_credential_types::{
    Credentials,
    provider::{self, ProvideCredentials, SharedCredentialsProvider, error::CredentialsError, future},
};
use tokio::sync::OwnedMutexGuard;
use tracing::warn;

use crate::model::Instant;

/// For credentials that never expire, but whose file may change.
const LONGEST_UNRENEWED: Duration = Duration::from_secs(15 * 60);
const FETCH_TIMEOUT: Duration = Duration::from_secs(15);
/// The least time between two renewals in the background.
const RENEWAL_GAP: Duration = Duration::from_secs(1);
/// Covers a request's time on its way.
const MARGIN: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct Renewing {
    source: SharedCredentialsProvider,
    held: Arc<Mutex<Option<Held>>>,
    /// Locked for as long as a fetch takes.
    turn: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Debug)]
struct Held {
    credentials: Credentials,
    fetched_at: Instant,
    renew_at: Instant,
    good_until: Option<Instant>,
}

impl Held {
    fn new(credentials: Credentials) -> Self {
        let now = Instant::now();
        let lifetime = credentials.expiry().map(|at| at.duration_since(SystemTime::now()).unwrap_or_default());
        Self {
            credentials,
            fetched_at: now,
            renew_at: now + lifetime.map_or(LONGEST_UNRENEWED, |it| LONGEST_UNRENEWED.min(it / 2)),
            good_until: lifetime.and_then(|it| now.checked_add(it - MARGIN.min(it / 4))),
        }
    }
}

impl Renewing {
    pub fn new(source: SharedCredentialsProvider) -> Self {
        Self { source, held: Arc::default(), turn: Arc::default() }
    }

    /// Waits only if it has none that are good.
    pub async fn get(&self) -> provider::Result {
        if let Some(good) = self.good_ones() {
            self.renew_if_due();
            return Ok(good);
        }
        let turn = self.turn.clone().lock_owned().await;
        if let Some(good) = self.good_ones() {
            return Ok(good);
        }
        // In a task of its own, so that a fetch outlives a caller with less patience.
        tokio::spawn(self.clone().fetch(turn)).await.map_err(CredentialsError::unhandled)?
    }

    /// AWS has rejected them. They stay in use until others have come, since a clock may be at fault.
    pub fn rejected(&self) {
        if let Some(held) = &mut *self.held() {
            held.renew_at = held.renew_at.min(held.fetched_at + RENEWAL_GAP);
        }
        self.renew_if_due();
    }

    fn good_ones(&self) -> Option<Credentials> {
        let is_good = |held: &&Held| held.good_until.is_none_or(|until| until > Instant::now());
        self.held().as_ref().filter(is_good).map(|held| held.credentials.clone())
    }

    fn renew_if_due(&self) {
        let is_due = self.held().as_ref().is_some_and(|held| held.renew_at <= Instant::now());
        if is_due && let Ok(turn) = self.turn.clone().try_lock_owned() {
            let renewal = self.clone().fetch(turn);
            tokio::spawn(async move {
                // Its error can quote an external id. The calls report it once the credentials have run out.
                if renewal.await.is_err() {
                    warn!("cannot renew AWS credentials yet; the present ones stay in use");
                }
            });
        }
    }

    async fn fetch(self, _turn: OwnedMutexGuard<()>) -> provider::Result {
        let answer = tokio::time::timeout(FETCH_TIMEOUT, self.source.provide_credentials()).await;
        let result = answer.unwrap_or_else(|_| Err(CredentialsError::provider_timed_out(FETCH_TIMEOUT)));
        match (&result, &mut *self.held()) {
            (Ok(fresh), held) => *held = Some(Held::new(fresh.clone())),
            (Err(_), Some(held)) => held.renew_at = Instant::now() + FETCH_TIMEOUT,
            (Err(_), None) => {}
        }
        result
    }

    fn held(&self) -> MutexGuard<'_, Option<Held>> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ProvideCredentials for Renewing {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        future::ProvideCredentials::new(self.get())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

    use aws_credential_types::credential_fn::provide_credentials_fn;
    use tokio::time::sleep;

    use super::*;

    /// Issues keys 0, 1 and so on, each good for 15 minutes. The requests in `hanging` get no answer.
    fn renewing(hanging: std::ops::Range<u32>) -> Renewing {
        let asked = AtomicU32::new(0);
        Renewing::new(SharedCredentialsProvider::new(provide_credentials_fn(move || {
            let number = asked.fetch_add(1, Relaxed);
            let hangs = hanging.contains(&number);
            async move {
                sleep(Duration::from_secs(if hangs { 3600 } else { 1 })).await;
                let expiry = SystemTime::now() + Duration::from_secs(900);
                Ok(Credentials::new(number.to_string(), "secret", None, Some(expiry), "test"))
            }
        })))
    }

    async fn key_without_waiting(renewing: &Renewing) -> String {
        let asked = Instant::now();
        let key = renewing.get().await.unwrap().access_key_id().to_owned();
        assert_eq!(asked.elapsed(), Duration::ZERO);
        key
    }

    #[tokio::test(start_paused = true)]
    async fn no_call_waits_while_the_credentials_are_good_and_none_gets_expired_ones() {
        let renewing = renewing(1..u32::MAX);
        let (first, second) = tokio::join!(renewing.get(), renewing.get());
        assert_eq!(first.unwrap(), second.unwrap());
        for _ in 0..88 {
            sleep(Duration::from_secs(10)).await;
            assert_eq!(key_without_waiting(&renewing).await, "0");
        }
        sleep(Duration::from_secs(15)).await;
        assert!(matches!(renewing.get().await, Err(CredentialsError::ProviderTimedOut(_))));
    }

    #[tokio::test(start_paused = true)]
    async fn a_failed_renewal_is_repeated_and_rejected_credentials_are_replaced() {
        let renewing = renewing(1..3);
        renewing.get().await.unwrap();
        for _ in 0..60 {
            sleep(Duration::from_secs(10)).await;
            key_without_waiting(&renewing).await;
        }
        assert_eq!(key_without_waiting(&renewing).await, "3");
        renewing.rejected();
        sleep(Duration::from_secs(2)).await;
        assert_eq!(key_without_waiting(&renewing).await, "4");
    }
}
