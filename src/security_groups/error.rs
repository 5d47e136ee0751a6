//! The failures that a binding's owner gets to see.

use crate::{
    model::{Problem, Reason},
    schedule::Pace,
};

/// A failure, with how soon another try is worth it.
#[derive(Clone, Debug)]
pub struct RetryableError {
    pub problem: Problem,
    pub pace: Pace,
}

impl RetryableError {
    /// One that is likely to pass by itself.
    pub fn temporary(message: impl AsRef<str>) -> Self {
        Self { problem: problem(message), pace: Pace::Quick }
    }

    /// One that lasts until somebody fixes its cause.
    pub fn lasting(message: impl AsRef<str>) -> Self {
        Self { problem: problem(message), pace: Pace::Slow }
    }
}

pub fn problem(message: impl AsRef<str>) -> Problem {
    Problem::new(Reason::NetworkingFailed, message)
}
