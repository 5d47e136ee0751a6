//! How a request to the API server, or a watch, can fail.

use kube::core::Status;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the API server answered {}: {}{}", .0.code, .0.message, advice(.0))]
    Refused(Box<Status>),
    #[error("{0}")]
    Transport(String),
    #[error("the API server did not answer in time")]
    TimedOut,
    #[error("the API server dropped part of what was written (is the CRD out of date? See `tgsync crds --help`)")]
    Pruned,
    #[error("this replica no longer leads")]
    Fenced,
    #[error("the API server's answer does not parse: {0}")]
    Malformed(#[from] serde_json::Error),
}

fn advice(status: &Status) -> &'static str {
    match status.code {
        403 if status.message.contains("exceeded quota") => " (raise that ResourceQuota)",
        403 if status.message.contains("denied") => " (an admission policy refuses this: exempt tgsync from it)",
        403 => " (grant this to tgsync's service account)",
        404 => " (are the CRDs installed? See `tgsync crds --help`)",
        _ => "",
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused(status),
            other => Self::Transport(format!("{:#}", anyhow::Error::from(other))),
        }
    }
}

impl From<kube::core::request::Error> for Error {
    fn from(error: kube::core::request::Error) -> Self {
        Self::Transport(error.to_string())
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Transport(error.to_string())
    }
}

impl From<tokio::time::error::Elapsed> for Error {
    fn from(_: tokio::time::error::Elapsed) -> Self {
        Self::TimedOut
    }
}

impl Error {
    /// The same request will fail again until somebody fixes the cause.
    pub fn is_refusal(&self) -> bool {
        match self {
            Self::Refused(status) => matches!(status.code, 400 | 403..=405 | 413 | 415 | 422),
            Self::Pruned => true,
            Self::Transport(_) | Self::TimedOut | Self::Fenced | Self::Malformed(_) => false,
        }
    }

    pub fn has_code(&self, code: u16) -> bool {
        matches!(self, Self::Refused(status) if status.code == code)
    }
}
