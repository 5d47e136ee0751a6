//! One pass over one account's queues: how a call gets its tokens and leaves.

use std::time::Duration;

use super::{Account, Dispatch};
use crate::{
    aws::Call,
    model::Access,
    schedule::{Lane, Ticket, Urgency},
    sync::outbox::{AccountKey, AwsJob, Measurement, Purpose},
};

/// While writes or checks are queued, the head of the queue is looked over at least this often.
pub const TICK: Duration = Duration::from_millis(250);

pub struct Round<'a, 'b> {
    pub parts: &'a mut Dispatch<'b>,
    pub key: &'a AccountKey,
    pub account: &'a mut Account,
}

impl Round<'_, '_> {
    /// Takes the tokens for a call, or has the engine woken when they are there.
    pub fn admit(&mut self, lane: Lane, urgency: Urgency) -> Option<Ticket> {
        match self.account.admit(lane, urgency, self.parts.cx.now) {
            Ok((ticket, wait)) => {
                self.parts.out.measure(Measurement::WaitedForToken { lane, wait });
                Some(ticket)
            }
            Err(later) => {
                self.parts.out.wake_at(later);
                None
            }
        }
    }

    /// Whether a read that can wait has to, so as to leave the quota to LBC.
    pub fn must_hold_back(&mut self) -> bool {
        let cx = self.parts.cx;
        let must = cx.policy.runs_beside_lbc && self.account.next_at_leisure > cx.now;
        if must {
            self.parts.out.wake_at(self.account.next_at_leisure);
        }
        must
    }

    /// Admits a read that nothing urgent waits for.
    pub fn admit_at_leisure(&mut self, urgency: Urgency) -> Option<Ticket> {
        let cx = self.parts.cx;
        if self.must_hold_back() {
            return None;
        }
        let ticket = self.admit(Lane::Read, urgency)?;
        let stands_in_for_lbc = cx.policy.assists() && self.parts.lbc.is_down();
        if !stands_in_for_lbc {
            self.account.next_at_leisure = cx.now + self.read_gap(cx.config.lbc.read_percent.share());
        }
        Some(ticket)
    }

    /// The time between reads that together use `share` of the read rate.
    pub fn read_gap(&self, share: f64) -> Duration {
        Duration::from_secs_f64(1.0 / (self.account.quota.rate(Lane::Read, self.parts.cx.now) * share))
    }

    pub fn send(&mut self, call: Call, access: Access, purpose: Purpose, ticket: Ticket) {
        let cx = self.parts.cx;
        let (role, timeout) = (cx.role.clone(), cx.timeouts.of(&call, cx.now));
        self.parts.out.aws.push(AwsJob { call, access, role, timeout, purpose, account: self.key.clone(), ticket });
    }

    /// Sends a read or a write of a group, which leaves every queue until the reply.
    pub fn send_for_group(&mut self, call: Call, purpose: Purpose, ticket: Ticket) {
        let (Call::Write(arn, ..) | Call::Members(arn)) = &call else { return };
        self.account.dequeue(arn);
        self.parts.groups.call_sent(arn, &call, self.parts.cx.now);
        if let Some(group) = self.parts.groups.get(arn) {
            self.send(call, group.access.clone(), purpose, ticket);
        }
    }
}
