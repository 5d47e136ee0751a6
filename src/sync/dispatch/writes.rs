//! Sends the writes at the head of the queue, and prepares the few behind them.

use std::time::Duration;

use super::round::{Round, TICK};
use crate::{
    aws::Call,
    model::{Arn, ObjectKey},
    schedule::{Lane, Urgency, WriteRank},
    sync::{
        group::NextCall,
        outbox::{Action, KubeTask, Purpose},
    },
};

/// With so many requests hanging, the head of the queue widens no further.
const MOST_HANGING: usize = 128;

impl Round<'_, '_> {
    /// Returns the tasks that must be done before the next writes can leave.
    ///
    /// Intents are opened only for those few. Opened for a whole backlog, they would make the next
    /// leader read every waiting group twice.
    pub fn send_writes(&mut self) -> Vec<(ObjectKey, KubeTask)> {
        let cx = self.parts.cx;
        let intent_until = cx.now + (*cx.config.sync.quiet_period).max(TICK * 2);
        let mut tasks = Vec::new();
        for arn in self.head_of_writes() {
            self.parts.out.wake_at(cx.now + TICK);
            let Some(planner) = self.parts.planner(&arn) else { continue };
            // The write is worked out afresh, so that it carries every change up to this instant.
            let NextCall::Ready(write) = planner.write() else {
                self.parts.work.refresh(&arn);
                // It leaves the queue, and another can have its place.
                self.parts.out.wake_at(cx.now + Duration::from_millis(1));
                continue;
            };
            let zones =
                planner.group.zones_for(write.operation, &write.targets, self.parts.bindings, self.parts.catalog, cx);
            self.parts.groups.write_is_near(&arn, intent_until);
            if !write.prerequisites.is_empty() {
                tasks.extend(write.prerequisites.into_iter().map(|it| (it.binding, it.task)));
                continue;
            }
            let urgency = if write.rank.is_retry() { Urgency::Retry } else { Urgency::Foreground };
            let Some(ticket) = self.admit(Lane::Write, urgency) else { continue };
            self.account.writes.write_left(write.rank);
            if matches!(write.rank, WriteRank::NoLiveTarget(_)) {
                self.parts.groups.rescue_left(&arn, cx.now);
            }
            self.parts.out.decide_for_group(&arn, Action::Write(write.reason()));
            self.send_for_group(Call::Write(arn, write.operation, write.targets, zones), Purpose::Change, ticket);
        }
        tasks
    }

    /// A group's last working targets go early enough for every removal in the account to be in time.
    pub fn give_up_kept_targets(&mut self) {
        let now = self.parts.cx.now;
        let lead = self.account.drain.lead(self.account.removal_rate(self.parts.cx), now);
        while let Some((due, arn)) = self.account.drain.first_kept() {
            if due > now + lead {
                return self.parts.out.wake_at(due - lead);
            }
            let arn = arn.clone();
            self.account.drain.give_up(&arn, now);
            self.parts.groups.kept_targets_given_up(&arn, due, self.parts.work);
            self.parts.out.wake_at(now + Duration::from_millis(1));
        }
    }

    /// The groups that the tokens will soon reach.
    fn head_of_writes(&mut self) -> Vec<Arn> {
        let now = self.parts.cx.now;
        let retries = self.account.quota.room_for_retried_writes(now).unwrap_or_else(|later| {
            if self.account.writes.has_retries() {
                self.parts.out.wake_at(later);
            }
            0
        });
        // Where some requests hang, the next may too. So the search for groups that can be written widens fast.
        let hanging = self.parts.hanging_requests;
        let places = self.account.quota.lookahead(now) + if hanging < MOST_HANGING { 2 * hanging } else { 0 };
        let is_pressed = self.account.drain.is_pressed(self.account.removal_rate(self.parts.cx), now);
        self.account.writes.in_turn(retries, is_pressed, now).take(places).map(|(_, arn)| arn.clone()).collect()
    }
}
