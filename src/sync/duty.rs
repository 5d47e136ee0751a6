//! What an engine is allowed to do, by its mode.

use std::time::Duration;

use super::{Engine, chores::Chore};
use crate::{
    config::Mode,
    leader::{Fence, Leadership},
    model::{Instant, ObjectKey, Term},
    plan::Rules,
};

const FOR_EVER: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

#[derive(Clone, Debug, PartialEq)]
pub enum Duty {
    Own,
    Assist,
    Observe,
    /// Reads every group once, or only that of one binding, for a command.
    Survey(Option<ObjectKey>),
}

impl Duty {
    pub fn of(mode: Mode) -> Self {
        match mode {
            Mode::Own => Self::Own,
            Mode::Assist => Self::Assist,
            Mode::Observe => Self::Observe,
        }
    }

    /// It writes nothing, anywhere.
    pub fn is_dry(&self) -> bool {
        matches!(self, Self::Observe | Self::Survey(_))
    }

    /// Another controller is at work on the same groups, and on the same quota.
    pub fn has_company(&self) -> bool {
        matches!(self, Self::Assist | Self::Observe)
    }

    pub fn includes(&self, chore: Chore) -> bool {
        match self {
            Self::Own => true,
            Self::Assist => matches!(chore, Chore::Snapshot | Chore::Record),
            Self::Observe | Self::Survey(_) => chore == Chore::Ledger,
        }
    }

    /// What writes nothing needs no election.
    pub fn standing_leadership(&self, now: Instant) -> Option<Leadership> {
        self.is_dry().then(|| Leadership { term: Term::new("", 0), fence: Fence::new(now + FOR_EVER), succeeds: None })
    }
}

impl Engine {
    /// Makes a new engine one that reads each group once and writes nothing.
    pub fn surveying(mut self, focus: Option<ObjectKey>) -> Self {
        self.duty = Duty::Survey(focus);
        self.leadership = self.duty.standing_leadership(Instant::now());
        self
    }

    pub(super) fn rules(&self) -> Rules {
        if self.config.mode == Mode::Assist { Rules::Lbc } else { Rules::Own }
    }
}
