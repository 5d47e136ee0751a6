//! Logs go to standard error, as text or as one JSON object a line.
//!
//! A thread of their own writes them, so that a reader that stalls costs lines and never a sync.

use tracing::Level;
use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

use crate::config::{Log, LogFormat, LogLevel};

/// Lines that may wait for the reader. Further ones are dropped.
const BACKLOG: usize = 8192;

pub struct Logs {
    pub dropped: ErrorCounter,
    /// Dropping it gives the waiting lines a second to be written.
    _flush: WorkerGuard,
}

pub fn init(log: &Log) -> anyhow::Result<Logs> {
    let level = match log.level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    };
    // Libraries repeat errors that tgsync reports itself, and their debug lines can hold credentials.
    let filter = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    let (writer, flush) = NonBlockingBuilder::default().buffered_lines_limit(BACKLOG).finish(std::io::stderr());
    let dropped = writer.error_counter();
    let layer = fmt::layer().with_writer(writer).with_target(false);
    let layer = match log.format {
        LogFormat::Text => layer.boxed(),
        LogFormat::Json => layer.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(layer).with(filter).try_init()?;
    Ok(Logs { dropped, _flush: flush })
}
