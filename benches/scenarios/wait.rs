//! Pacing for loops that wait on a controller.

use std::time::{Duration, Instant};

use anyhow::ensure;

/// How long anything may take before its scenario fails.
pub const TIMEOUT: Duration = Duration::from_secs(600);
/// Slow, to leave the cores to the controller. Lags come from the journal, not from polling.
pub const POLL: Duration = Duration::from_millis(250);

pub struct Patience {
    started: Instant,
    what: &'static str,
}

impl Patience {
    pub fn new(what: &'static str) -> Self {
        Self { started: Instant::now(), what }
    }

    pub fn check(&self) -> anyhow::Result<()> {
        ensure!(self.started.elapsed() < TIMEOUT, "gave up after {TIMEOUT:?} waiting for {}", self.what);
        Ok(())
    }
}
