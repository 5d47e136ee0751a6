//! Logs go to standard error, as text or as one JSON object a line.

use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

use crate::config::{Log, LogFormat, LogLevel};

pub fn init(log: &Log) -> anyhow::Result<()> {
    let level = match log.level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    };
    // Libraries repeat errors that tgsync reports itself, and their debug lines can hold credentials.
    let filter = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    let layer = fmt::layer().with_writer(std::io::stderr).with_target(false);
    let layer = match log.format {
        LogFormat::Text => layer.boxed(),
        LogFormat::Json => layer.json().flatten_event(true).boxed(),
    };
    Ok(tracing_subscriber::registry().with(layer).with(filter).try_init()?)
}
