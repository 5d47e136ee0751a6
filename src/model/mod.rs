//! Small value types that every layer shares.

mod cursor;
mod group;
mod health;
mod iam_role;
mod names;
mod problem;
mod relation;
mod safeguard;
mod serving;
mod target;
mod transport;

use std::time::{Duration, SystemTime};

pub use cursor::Cursor;
pub use group::{Arn, Family, GroupInfo, GroupName, GroupRef, TargetType};
pub use health::Health;
pub use iam_role::{Access, AccountId, IamRole};
pub use k8s_openapi::jiff::Timestamp;
pub use names::{Name, ObjectKey, RewindCount, Term, Uid, Version};
pub use problem::{Problem, Reason};
pub use relation::Relation;
pub use safeguard::Safeguard;
pub use serving::{GroupHealth, HealthCount, Serving, ServingReason};
pub use target::{InstanceId, Operation, QuicId, Target, TargetId, Targets};
pub use tokio::time::Instant;
pub use transport::Transport;

/// One reading of both clocks. Decisions use `mono`; `wall` only dates and ranks things.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub mono: Instant,
    pub wall: Timestamp,
}

impl Now {
    pub fn read() -> Self {
        Self { mono: Instant::now(), wall: Timestamp::try_from(SystemTime::now()).unwrap_or_default() }
    }

    /// Places another machine's timestamp on the local clock, never in the future.
    pub fn instant_of(self, time: Timestamp) -> Instant {
        let age = Duration::try_from(self.wall.duration_since(time)).unwrap_or_default();
        self.mono.checked_sub(age).unwrap_or(self.mono)
    }
}
