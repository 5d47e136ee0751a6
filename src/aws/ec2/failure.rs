//! EC2's failures, sorted by what to do about them.

use crate::aws::{Error, ErrorKind};

/// The refusals that a caller handles in a way of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
pub enum Code {
    #[strum(serialize = "InvalidPermission.Duplicate")]
    DuplicateRule,
    #[strum(serialize = "InvalidPermission.NotFound")]
    NoSuchRule,
    #[strum(serialize = "RulesPerSecurityGroupLimitExceeded")]
    TooManyRules,
    #[strum(serialize = "InvalidVpcID.NotFound")]
    NoSuchVpc,
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub code: Option<Code>,
    pub error: Error,
}

impl Failure {
    pub(super) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Error { kind, message: message.into() }.into()
    }

    pub(super) fn unavailable(cause: impl Into<anyhow::Error>) -> Self {
        Self::new(ErrorKind::Unavailable, format!("{:#}", cause.into()))
    }

    pub(super) fn answered(status: u16, code: &str, message: &str) -> Self {
        let kind = match code {
            "RequestLimitExceeded" | "Throttling" | "ThrottlingException" => ErrorKind::Throttled,
            "UnauthorizedOperation" | "AccessDenied" | "AccessDeniedException" => ErrorKind::Denied,
            "AuthFailure" | "ExpiredToken" | "RequestExpired" | "InvalidClientTokenId" => ErrorKind::Credentials,
            _ if status == 429 => ErrorKind::Throttled,
            _ if !(400..500).contains(&status) || status == 408 => ErrorKind::Unavailable,
            _ if code.starts_with("Invalid") => ErrorKind::Invalid,
            _ => ErrorKind::Refused,
        };
        let error = Error { kind, message: format!("{code} (HTTP {status}): {message}") };
        Self { code: code.parse().ok(), error: error.without_secrets(&None) }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { code: None, error }
    }
}
