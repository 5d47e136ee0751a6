//! Exit codes. `docs/commands.md` says which command gives which.

use std::process::ExitCode;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Success = 0,
    /// The command could not do its work.
    Failure = 1,
    /// A sync would change something.
    Changes = 2,
    /// The command ran, and found something that needs a person.
    Attention = 3,
    UnknownBinding = 4,
    /// A controller that must be running is not, one that must be stopped is, or going on would cut traffic.
    Refused = 5,
    /// `EX_USAGE`. clap's usual 2 would read as [`Self::Changes`].
    Usage = 64,
}

/// An error with an exit code of its own. Any other is an [`Exit::Failure`].
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Stop {
    exit: Exit,
    message: String,
}

impl Exit {
    pub fn because(self, message: String) -> Stop {
        Stop { exit: self, message }
    }

    pub fn of(error: &anyhow::Error) -> Self {
        error.downcast_ref::<Stop>().map_or(Self::Failure, |stop| stop.exit)
    }

    pub fn attention_if(needed: bool) -> Self {
        if needed { Self::Attention } else { Self::Success }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}
