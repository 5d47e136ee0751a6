//! Why a binding is not in sync, in the words that its record and events use.

/// The `reason` of a condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::EnumString)]
pub enum Reason {
    Synced,
    Syncing,
    InvalidSpec,
    Forbidden,
    Conflict,
    TargetGroupInUse,
    BackendNotFound,
    NoNodePort,
    NoEligibleNodes,
    NetworkingFailed,
    KubernetesError,
    NoEffect,
    Unusable,
    TargetGroupNotFound,
    TargetGroupMismatch,
    TargetsRefused,
    AccessDenied,
    AwsError,
    RepeatedDrift,
    TooFewReady,
    BackendMissing,
    LeftToLbc,
    OtherInstall,
    ForeignTargets,
    LastWorkingTargets,
    Moving,
    Paused,
    FailedCleanup,
}

impl Reason {
    /// Whether a binding in this state has no diff to show, or only part of one.
    pub fn blocks_plan(self) -> bool {
        match self {
            Self::InvalidSpec
            | Self::Forbidden
            | Self::OtherInstall
            | Self::NoNodePort
            | Self::TargetGroupNotFound
            | Self::TargetGroupMismatch
            | Self::TargetGroupInUse
            | Self::AccessDenied
            | Self::AwsError
            | Self::KubernetesError => true,
            Self::Synced
            | Self::Syncing
            | Self::Conflict
            | Self::BackendNotFound
            | Self::NoEligibleNodes
            | Self::NetworkingFailed
            | Self::NoEffect
            | Self::Unusable
            | Self::TargetsRefused
            | Self::RepeatedDrift
            | Self::TooFewReady
            | Self::BackendMissing
            | Self::ForeignTargets
            | Self::LastWorkingTargets
            | Self::Moving
            | Self::Paused
            | Self::FailedCleanup
            | Self::LeftToLbc => false,
        }
    }
}

/// A reason with its cause and fix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub reason: Reason,
    pub message: Box<str>,
}

impl Problem {
    pub fn new(reason: Reason, message: impl AsRef<str>) -> Self {
        Self { reason, message: printable(message.as_ref()) }
    }
}

const LONGEST_MESSAGE: usize = 900;

/// Messages quote users and AWS, and end up in logs, events and terminals.
pub(super) fn printable(message: &str) -> Box<str> {
    message.chars().take(LONGEST_MESSAGE).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_one_bounded_printable_line() {
        assert_eq!(&*Problem::new(Reason::AwsError, "a\n\x1b[2Jb").message, "a  [2Jb");
        assert_eq!(Problem::new(Reason::AwsError, "é".repeat(5000)).message.chars().count(), 900);
    }
}
