//! Sends the reads: of members, of health for gates, and for the catalog.

use super::round::Round;
use crate::{
    aws::{Call, Source},
    model::Arn,
    schedule::{Lane, ReadRank, Urgency},
    sync::{catalog::Lookup, outbox::Purpose},
};

enum Read {
    Group(Arn),
    /// Beside LBC, a group's read waits for tgsync's share of the quota, unless it is a recovery.
    GroupAtLeisure(Arn),
    Lookup(Lookup),
}

impl Round<'_, '_> {
    /// Sends reads of groups and lookups, in one order, for as long as the next `is_wanted`.
    pub fn send_reads(&mut self, is_wanted: impl Fn(ReadRank) -> bool) {
        while let Some((rank, read)) = self.next_read(&is_wanted) {
            let (purpose, urgency) = match rank {
                ReadRank::Recovery(_) => (Purpose::Recovery, Urgency::Foreground),
                ReadRank::Change(_) => (Purpose::Change, Urgency::Foreground),
                ReadRank::Retry(_) => (Purpose::Retry, Urgency::Retry),
                ReadRank::First(_) => (Purpose::FirstRead, Urgency::Background),
            };
            let ticket = match read {
                Read::GroupAtLeisure(_) if rank.is_retry() => self.admit_at_leisure(Urgency::Retry),
                Read::GroupAtLeisure(_) => self.admit_at_leisure(Urgency::Background),
                Read::Group(_) | Read::Lookup(_) => self.admit(Lane::Read, urgency),
            };
            let Some(ticket) = ticket else { return };
            match read {
                Read::Group(arn) | Read::GroupAtLeisure(arn) => {
                    self.send_for_group(Call::Members(arn), purpose, ticket)
                }
                Read::Lookup(lookup) => {
                    let call = self.parts.catalog.start_lookup(&lookup);
                    self.send(call, lookup.access, purpose, ticket);
                }
            }
        }
    }

    fn next_read(&mut self, is_wanted: &impl Fn(ReadRank) -> bool) -> Option<(ReadRank, Read)> {
        let of_group = self.next_group_read(is_wanted);
        let heads = self.parts.catalog.queued_lookups_in(self.key).filter_map(|queue| queue.first());
        let lookups = heads.filter(|(rank, _)| is_wanted(*rank)).map(|(rank, it)| (rank, Read::Lookup(it.clone())));
        of_group.into_iter().chain(lookups).min_by_key(|(rank, _)| *rank)
    }

    fn next_group_read(&mut self, is_wanted: &impl Fn(ReadRank) -> bool) -> Option<(ReadRank, Read)> {
        let heads = self.account.read_queues().into_iter().filter_map(|queue| queue.first());
        let (rank, arn) = heads.filter(|(rank, _)| is_wanted(*rank)).min()?;
        let arn = arn.clone();
        if !self.parts.cx.policy.runs_beside_lbc || matches!(rank, ReadRank::Recovery(_)) {
            return Some((rank, Read::Group(arn)));
        }
        if self.must_hold_back() {
            return None;
        }
        Some((rank, Read::GroupAtLeisure(arn)))
    }

    pub fn send_gate_polls(&mut self) {
        let cx = self.parts.cx;
        while let Some(due) = self.account.polls.next_due() {
            let due = due.max(self.account.next_poll);
            if due > cx.now {
                return self.parts.out.wake_at(due);
            }
            let Some(ticket) = self.admit_at_leisure(Urgency::Background) else { return };
            let Some(arn) = self.account.polls.take_turn(cx.now) else { return };
            self.account.next_poll = cx.now + self.read_gap(cx.config.gates.read_percent.share());
            self.send_for_group(Call::Members(arn), Purpose::Gate, ticket);
        }
    }

    pub fn send_probe(&mut self) {
        let now = self.parts.cx.now;
        let Some(due) = self.parts.catalog.reach().next_probe() else { return };
        if due > now {
            return self.parts.out.wake_at(due);
        }
        if let Some(ticket) = self.admit(Lane::Read, Urgency::Foreground) {
            let call = self.parts.catalog.start_probe(now);
            self.send(call, None, Purpose::Probe, ticket);
        }
    }

    pub fn send_vpc_lookups(&mut self) {
        while let Some(vpc) = self.parts.catalog.vpcs().next_to_fetch() {
            let Some(ticket) = self.admit(Lane::Ec2, Urgency::Foreground) else { return };
            let call = self.parts.catalog.start_vpc(vpc);
            self.send(call, None, Purpose::Change, ticket);
        }
    }

    /// Lists the next page of every group, which keeps the cache warm.
    pub fn send_page(&mut self, source: Source) {
        let Some(due) = self.parts.catalog.warmer().due(source) else { return };
        if due > self.parts.cx.now {
            return self.parts.out.wake_at(due);
        }
        let lane = match source {
            Source::Describe => Lane::Read,
            Source::Tagging => Lane::Tagging,
        };
        if let Some(ticket) = self.admit(lane, Urgency::Background) {
            let call = self.parts.catalog.start_page(source);
            self.send(call, None, Purpose::Inventory, ticket);
        }
    }
}
