//! AWS's failures, sorted by what to do about them.

use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_elasticloadbalancingv2::{
    config::http::HttpResponse,
    error::{ProvideErrorMetadata, SdkError},
};

use super::Action;
use crate::{
    model::{Access, Problem, Reason},
    schedule::Pace,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum ErrorKind {
    Throttled,
    GroupNotFound,
    /// Something in the request, usually one target, is not acceptable.
    Invalid,
    TooManyTargets,
    Denied,
    /// STS would not let tgsync assume the binding's role.
    RoleDenied,
    /// The credentials are missing, have expired or were rejected. New ones are being fetched.
    Credentials,
    /// Any other refusal.
    Refused,
    /// A server error, a broken connection or a reply that does not parse.
    Unavailable,
    TimedOut,
    /// Leadership ended while the call was on its way.
    Fenced,
}

#[derive(Clone, Debug)]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

impl ErrorKind {
    pub fn of(code: &str, status: u16) -> Self {
        match code {
            "Throttling" | "ThrottlingException" | "ThrottledException" | "RequestLimitExceeded" => Self::Throttled,
            "TargetGroupNotFound" => Self::GroupNotFound,
            "InvalidTarget" | "ValidationError" | "TooManyRegistrationsForTargetId" => Self::Invalid,
            "TooManyTargets" => Self::TooManyTargets,
            "AccessDenied" | "AccessDeniedException" => Self::Denied,
            "ExpiredToken" | "ExpiredTokenException" | "RequestExpired" | "InvalidClientTokenId" => Self::Credentials,
            _ if status == 429 => Self::Throttled,
            _ if (400..500).contains(&status) && status != 408 => Self::Refused,
            _ => Self::Unavailable,
        }
    }

    /// A write that ended like this may have been applied, or may be yet.
    pub fn is_ambiguous(self) -> bool {
        matches!(self, Self::Unavailable | Self::TimedOut | Self::Fenced)
    }

    pub fn pace(self) -> Pace {
        if self.is_ambiguous() || matches!(self, Self::Throttled | Self::Credentials) {
            Pace::Quick
        } else {
            Pace::Slow
        }
    }
}

impl Error {
    pub fn fenced() -> Self {
        Self { kind: ErrorKind::Fenced, message: "this replica no longer leads".into() }
    }

    pub fn timed_out() -> Self {
        Self { kind: ErrorKind::TimedOut, message: "no answer in time (see aws.callTimeout)".into() }
    }

    /// STS quotes an external id that it finds malformed, and a signature error quotes the request's headers.
    pub fn without_secrets(mut self, access: &Access) -> Self {
        // The SDK escapes what STS quoted, so the id cannot be picked out.
        if self.message.contains("'externalId'") {
            let message = "STS refuses the external id: it must be 2 to 1224 letters, digits or _+=,.@:/-".into();
            return Self { kind: ErrorKind::RoleDenied, message };
        }
        let from_sts = matches!(self.kind, ErrorKind::Credentials | ErrorKind::RoleDenied);
        if from_sts
            && let Some(role) = access
            && let Some(id) = role.external_id.as_deref()
        {
            self.message = self.message.replace(id, "<assumeRoleExternalId>");
        }
        if let Some(at) = self.message.to_ascii_lowercase().find("x-amz-security-token") {
            self.message.truncate(at);
        }
        self
    }

    pub fn problem(&self, action: Action) -> Problem {
        let (reason, fix) = match self.kind {
            ErrorKind::Denied => (Reason::AccessDenied, "allow this action in tgsync's IAM policy"),
            ErrorKind::RoleDenied => (Reason::AccessDenied, "check the role's trust policy, and assumeRoleExternalId"),
            ErrorKind::Credentials => (Reason::AccessDenied, "check the pod's AWS credentials"),
            ErrorKind::TooManyTargets => (Reason::TargetsRefused, "raise the target quota, or run fewer pods"),
            ErrorKind::Invalid => (Reason::TargetsRefused, "check that the group's VPC can reach these addresses"),
            _ => (Reason::AwsError, "tgsync keeps trying"),
        };
        Problem::new(reason, format!("{action} failed ({fix}): {}", self.message))
    }
}

impl<E> From<SdkError<E, HttpResponse>> for Error
where
    E: ProvideErrorMetadata + std::error::Error + Send + Sync + 'static,
{
    fn from(error: SdkError<E, HttpResponse>) -> Self {
        match error {
            SdkError::ServiceError(refusal) => {
                let code = refusal.err().code().unwrap_or_default();
                let status = refusal.raw().status().as_u16();
                let message = refusal.err().message().unwrap_or_default();
                Self { kind: ErrorKind::of(code, status), message: format!("{code} (HTTP {status}): {message}") }
            }
            other => {
                let error = anyhow::Error::from(other);
                let message = format!("{error:#}");
                // Without credentials nothing was sent. STS's refusal of a role is only in the text.
                let kind = if !error.chain().any(|cause| cause.is::<CredentialsError>()) {
                    ErrorKind::Unavailable
                } else if message.contains("AccessDenied") {
                    ErrorKind::RoleDenied
                } else {
                    ErrorKind::Credentials
                };
                Self { kind, message: message.split(" (ServiceError").next().unwrap_or_default().into() }
            }
        }
    }
}
