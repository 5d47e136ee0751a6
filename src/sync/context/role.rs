//! Whether this engine does the work, and on what authority.

use crate::{
    leader::{Fence, Leadership},
    model::Term,
};

#[derive(Clone, Debug)]
pub enum Role {
    /// Keeps its plans ready, and neither reads nor writes a group's members.
    Standby,
    Leader(Leadership),
    /// Reads as a leader would and writes nothing, so it needs no election.
    DryRun,
}

impl Role {
    /// Whether it reads groups and acts on what it finds.
    pub fn is_active(&self) -> bool {
        !matches!(self, Self::Standby)
    }

    pub fn leadership(&self) -> Option<&Leadership> {
        match self {
            Self::Leader(leadership) => Some(leadership),
            Self::Standby | Self::DryRun => None,
        }
    }

    pub fn term(&self) -> Option<&Term> {
        self.leadership().map(|leadership| &leadership.term)
    }

    /// What a write must pass. Without one, no write may leave.
    pub fn fence(&self) -> Option<&Fence> {
        self.leadership().map(|leadership| &leadership.fence)
    }

    /// Whether it has been at work without a break since a call left in the role `earlier`. If not,
    /// another replica may have led meanwhile, and the reply shows nothing.
    pub fn is_unbroken_since(&self, earlier: &Self) -> bool {
        match (self, earlier) {
            (Self::Leader(now), Self::Leader(then)) => now.term == then.term,
            (Self::DryRun, Self::DryRun) => true,
            _ => false,
        }
    }
}
