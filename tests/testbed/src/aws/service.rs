//! The life of one call in real time: journal, faults, tokens, latency and effect.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::api::{ApiError, Reply, Request};
use super::fault::{Effect, Faults};
use super::journal::{Call, Journal};
use super::model::Model;
use super::settings::Settings;

pub(super) struct Service {
    model: Mutex<Model>,
    journal: Mutex<Journal>,
    faults: Mutex<Faults>,
}

impl Service {
    pub fn new(settings: Settings) -> Self {
        Self {
            model: Mutex::new(Model::new(settings, Instant::now())),
            journal: Mutex::default(),
            faults: Mutex::default(),
        }
    }

    pub fn model(&self) -> MutexGuard<'_, Model> {
        lock(&self.model)
    }

    pub fn journal(&self) -> MutexGuard<'_, Journal> {
        lock(&self.journal)
    }

    pub fn faults(&self) -> MutexGuard<'_, Faults> {
        lock(&self.faults)
    }

    /// Runs the call in a task of its own, so that a client that hangs up cannot cancel it.
    pub async fn call(self: &Arc<Self>, access_key: String, request: Request) -> Result<Reply, ApiError> {
        let service = self.clone();
        tokio::spawn(async move { service.run(access_key, request).await })
            .await
            .unwrap_or_else(|error| Err(ApiError::new(500, "InternalFailure", error.to_string())))
    }

    async fn run(&self, access_key: String, request: Request) -> Result<Reply, ApiError> {
        let who = self.model().identify(&access_key);
        let call = Call::arriving(&who, &request, Instant::now());
        let fault = self.faults().claim(&call);
        let entry = self.journal().record(call);

        let mut injected = Ok(());
        match &fault {
            Some((Effect::Error { status, code }, handle)) => {
                handle.count_hit();
                injected = Err(ApiError::new(*status, code, "Injected fault"));
            }
            Some((Effect::Worded { status, code, message }, handle)) => {
                handle.count_hit();
                injected = Err(ApiError::new(*status, code, message));
            }
            Some((Effect::HoldRequest, handle)) => {
                handle.count_hit();
                handle.until_released().await;
            }
            Some((Effect::Delay(delay), handle)) => {
                handle.count_hit();
                tokio::time::sleep(*delay).await;
            }
            Some((Effect::HoldReply, _)) | None => {}
        }

        let start = Instant::now();
        let admitted = injected.and_then(|()| self.model().admit_as(start, &who, &request));
        let latency = self.model().settings().latency;
        wait(start, latency / 2).await;

        let result = {
            // Settled under the model's lock: whoever sees the effect also finds it in the journal.
            let mut model = self.model();
            let now = Instant::now();
            let result = admitted.and_then(|()| model.apply_as(now, &who, &request));
            self.journal().settle(entry, &result, now);
            result
        };

        if let Some((Effect::HoldReply, handle)) = &fault {
            handle.count_hit();
            handle.until_released().await;
        }
        wait(start, latency).await;
        result
    }
}

/// Counts from `start`, so that the timer's rounding does not add up over both halves of a call.
async fn wait(start: Instant, span: Duration) {
    let left = span.saturating_sub(start.elapsed());
    if !left.is_zero() {
        tokio::time::sleep(left).await;
    }
}

/// A test that panicked while holding a lock must not hide its message behind a second panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
