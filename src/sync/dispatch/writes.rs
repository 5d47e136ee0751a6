//! Sends the writes at the head of the queue, and prepares the few behind them.

use super::round::{Round, TICK};
use crate::{
    aws::Call,
    model::{Arn, ObjectKey},
    schedule::{Lane, Urgency},
    sync::{
        group::NextCall,
        outbox::{Action, KubeTask, Purpose},
    },
};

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
                continue;
            };
            let zones = planner.group.zones_for(&write.targets, self.parts.bindings, self.parts.catalog, cx);
            self.parts.groups.write_is_near(&arn, intent_until);
            if !write.prerequisites.is_empty() {
                tasks.extend(write.prerequisites.into_iter().map(|it| (it.binding, it.task)));
            } else if let Some(ticket) = self.admit(Lane::Write, Urgency::Foreground) {
                self.parts.out.decide_for_group(&arn, Action::Write(write.reason()));
                self.send_for_group(Call::Write(arn, write.operation, write.targets, zones), Purpose::Change, ticket);
            }
        }
        tasks
    }

    /// The groups that the tokens will soon reach.
    fn head_of_writes(&self) -> Vec<Arn> {
        let now = self.parts.cx.now;
        let mut places = self.account.quota.lookahead(now);
        let mut head = Vec::new();
        for (_, arn) in self.account.writes.iter() {
            if places == 0 {
                break;
            }
            // A group whose requests hang stays in view but gives up its place to the next.
            let mut managers = self.parts.groups.get(arn).into_iter().flat_map(|it| it.managers(self.parts.bindings));
            if !managers.any(|tracked| tracked.attempts.any_hangs(now)) {
                places -= 1;
            }
            head.push(arn.clone());
        }
        head
    }
}
