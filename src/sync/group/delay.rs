//! Whether a group's change is served within moments. Only one that is not is worth reporting.

use std::time::Duration;

use super::Group;
use crate::{
    model::{Instant, Timestamp},
    sync::{context::Context, outbox::HoldReason},
};

const MOMENT: Duration = Duration::from_secs(2);

/// The writes that the quota must serve until a group is in sync, its own included.
#[derive(Clone, Copy, Debug)]
pub struct Backlog {
    pub writes: usize,
    pub wait: Duration,
    pub ends_at: Timestamp,
}

#[derive(Debug, Default)]
pub struct Delay {
    /// A change has waited for more than a moment.
    pub is_late: bool,
    /// As it stood when the group joined it, if it takes more than a moment.
    pub backlog: Option<Backlog>,
}

impl Group {
    /// `backlog` is the one that it would face if it joined the queue now. `None` while it is not queued.
    pub(super) fn update_delay(&mut self, backlog: Option<Backlog>, cx: &Context) {
        let earlier = self.delay.backlog.filter(|earlier| backlog.is_some() && earlier.ends_at > cx.wall);
        self.delay = Delay {
            is_late: self.late_at().is_some_and(|at| at <= cx.now),
            backlog: earlier.or(backlog.filter(|backlog| backlog.wait > MOMENT)),
        };
    }

    pub(super) fn late_at(&self) -> Option<Instant> {
        self.diff.dates().min().map(|since| since + MOMENT)
    }

    /// Why its change takes more than a moment, if it does or will.
    pub fn why_delayed(&self) -> Option<String> {
        if let Some(Backlog { writes, ends_at, .. }) = self.delay.backlog {
            return Some(format!(
                "a change waits in a backlog of {writes} writes for AWS's quota, until about {ends_at:.0}"
            ));
        }
        let why = self.term.held_for.map_or("other calls to AWS go first", HoldReason::meaning);
        self.delay.is_late.then(|| format!("a change waits because {why}"))
    }
}
