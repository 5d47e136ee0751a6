//! Waiting for a condition, so that no test depends on how fast the machine is.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

/// Generous, because parallel tests share the cores; only a failing test waits this long.
pub const TIMEOUT: Duration = Duration::from_secs(60);

const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// Polls `condition` until it holds, for at most [`TIMEOUT`].
pub async fn until(what: &str, condition: impl AsyncFnMut() -> bool) -> Result<()> {
    until_within(TIMEOUT, what, condition).await
}

/// Polls `condition` until it holds, for at most `timeout`.
pub async fn until_within(timeout: Duration, what: &str, mut condition: impl AsyncFnMut() -> bool) -> Result<()> {
    let patience = Patience::new(timeout, what);
    while !condition().await {
        patience.pause().await?;
    }
    Ok(())
}

/// The pacing of a polling loop, for loops that can also fail for reasons of their own.
pub(crate) struct Patience {
    started: Instant,
    timeout: Duration,
    what: String,
}

impl Patience {
    pub fn new(timeout: Duration, what: impl Into<String>) -> Self {
        Self { started: Instant::now(), timeout, what: what.into() }
    }

    /// Sleeps a tenth of the time waited so far: short waits stay exact and long ones cheap.
    pub async fn pause(&self) -> Result<()> {
        let Self { started, timeout, what } = self;
        let waited = started.elapsed();
        ensure!(waited < *timeout, "timed out after {timeout:?} waiting for: {what}");
        tokio::time::sleep((waited / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
        Ok(())
    }
}
