//! Spends the tokens: picks each call, most urgent first, at the moment that it can leave.

use std::time::Duration;

use super::{
    Chore, Command, Engine,
    group::{Group, InFlight, Write},
};
use crate::{
    aws::{Call, Source},
    leader::Leadership,
    model::{Arn, Instant, Now},
    schedule::{Lane, ReadRank, Ticket, Urgency},
};

/// While writes are queued, the head of the queue is looked over at least this often.
const TICK: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Purpose {
    Change,
    Recovery,
    FirstRead,
    Audit,
    Inventory,
}

#[derive(Debug)]
pub struct AwsJob {
    pub call: Call,
    /// The term in which it left, whose fence a write must pass.
    pub leadership: Option<Leadership>,
    pub(super) purpose: Purpose,
    pub(super) ticket: Ticket,
}

impl Engine {
    pub(super) fn dispatch(&mut self, now: Now) {
        let starved = std::mem::take(&mut self.starved);
        if self.stopping {
            return;
        }
        let mut round = Round { engine: self, starved, now };
        if round.engine.leadership.is_some() {
            round.writes();
            round.reads(|rank| matches!(rank, ReadRank::Recovery(_) | ReadRank::Change(_)));
        }
        round.sweep(Source::Tagging);
        round.sweep(Source::Describe);
        if round.engine.leadership.is_some() {
            round.reads(|rank| !matches!(rank, ReadRank::Retry(_)));
            round.audit();
            round.reads(|_| true);
            if let Some(at) = self.lookups.next_wake() {
                self.wake_at(at);
            }
        }
    }

    /// What must happen in Kubernetes before `write` may leave.
    pub(super) fn obstacles(&self, arn: &Arn, group: &Group, write: &Write) -> Vec<Chore> {
        let Some((key, bound)) = self.active_owner(group) else { return Vec::new() };
        let Some(binding) = self.index.binding(key) else { return Vec::new() };
        let intent_stored = self.index.record(key).zip(self.term()).is_some_and(|(record, term)| {
            record.has_intent_of(term)
                && record.spec.binding_uid == binding.uid
                && record.spec.target_group.as_ref().is_some_and(|group| group.arn == *arn)
        });
        // A write of the record that is under way, or of unknown fate, could be the one that closes it.
        let intent_stands = intent_stored && !bound.record_in_doubt && !bound.attempt(Chore::Record).is_running();
        let needs = [
            (Chore::Finalizer, !binding.has_finalizer()),
            (Chore::Record, !intent_stands && !binding.deleting),
            (Chore::Snapshot, self.needs_proof(key, bound, group, write.operation)),
        ];
        needs.into_iter().filter_map(|(chore, needed)| needed.then_some(chore)).collect()
    }
}

/// One pass over the queues.
struct Round<'a> {
    engine: &'a mut Engine,
    /// The last pass's record of which lanes were waiting.
    starved: [Option<Instant>; 3],
    now: Now,
}

impl Round<'_> {
    fn admit(&mut self, lane: Lane, urgency: Urgency) -> Option<Ticket> {
        let (engine, now) = (&mut *self.engine, self.now.mono);
        let since = self.starved[lane as usize].take().or(engine.starved[lane as usize]).unwrap_or(now);
        let admitted = engine.quota.admit(lane, urgency, now);
        engine.starved[lane as usize] = admitted.is_err().then_some(since);
        match admitted {
            Ok(_) => engine.metrics.waited_for_token(lane, now - since),
            Err(later) => engine.wake_at(later),
        }
        admitted.ok()
    }

    fn send(&mut self, call: Call, purpose: Purpose, ticket: Ticket) {
        let engine = &mut *self.engine;
        let busy = match &call {
            Call::Write(arn, ..) => Some((arn, InFlight::Write)),
            Call::Members(arn) => Some((arn, InFlight::Read)),
            Call::Lookup(_) | Call::Page(..) => None,
        };
        if let Some((arn, kind)) = busy {
            engine.groups.entry(arn.clone()).and_modify(|group| group.in_flight = Some(kind));
            engine.writes.set(arn, None);
            engine.reads.set(arn, None);
        }
        engine.commands.push(Command::Aws(AwsJob { call, leadership: engine.leadership.clone(), purpose, ticket }));
    }

    /// Sends what is ready at the head of the queue, and prepares the few behind it.
    ///
    /// Intents are opened only there. Opened for a whole backlog, they would make the next
    /// leader read every waiting group twice.
    fn writes(&mut self) {
        let now = self.now;
        let stalled = |engine: &Engine, arn: &Arn| {
            let owner = engine.groups.get(arn).and_then(|group| engine.active_owner(group));
            owner.is_some_and(|(_, bound)| bound.attempts.iter().any(|attempt| attempt.is_slow(now.mono)))
        };
        // A group whose requests hang stays in view but gives up its place to the next.
        let mut places = self.engine.quota.lookahead(now.mono);
        let head: Vec<Arn> = (self.engine.writes.iter().map(|(_, arn)| arn))
            .take_while(|arn| {
                let open = places > 0;
                places -= usize::from(open && !stalled(self.engine, arn));
                open
            })
            .cloned()
            .collect();
        let armed_until = now.mono + (*self.engine.config.sync.quiet_period).max(TICK * 2);
        for arn in head {
            self.engine.wake_at(now.mono + TICK);
            let Some(group) = self.engine.groups.get(&arn) else { continue };
            let Some((write, owner)) = self.engine.next_write(group, now.mono).zip(group.owner.clone()) else {
                self.engine.dirty_groups.insert(arn);
                continue;
            };
            let obstacles = self.engine.obstacles(&arn, group, &write);
            self.engine.groups.entry(arn.clone()).and_modify(|group| group.armed_until = Some(armed_until));
            for chore in &obstacles {
                self.engine.start_chore(&owner, *chore, now);
            }
            if obstacles.is_empty()
                && let Some(ticket) = self.admit(Lane::Write, Urgency::Foreground)
            {
                self.send(Call::Write(arn, write.operation, write.targets), Purpose::Change, ticket);
            }
        }
    }

    /// Sends reads of groups and lookups, in one order, for as long as `wanted` holds.
    fn reads(&mut self, wanted: impl Fn(ReadRank) -> bool) {
        loop {
            let read = self.engine.reads.first().map(|(rank, arn)| (rank, Some(arn.clone())));
            let lookup = self.engine.lookups.queue().first().map(|(rank, _)| (rank, None));
            let Some((rank, group)) = read.into_iter().chain(lookup).min_by_key(|(rank, _)| *rank) else { return };
            let (purpose, urgency) = match rank {
                ReadRank::Recovery(_) => (Purpose::Recovery, Urgency::Foreground),
                ReadRank::Change(_) => (Purpose::Change, Urgency::Foreground),
                ReadRank::First(_) | ReadRank::Retry(_) => (Purpose::FirstRead, Urgency::Background),
            };
            let Some(ticket) = wanted(rank).then(|| self.admit(Lane::Read, urgency)).flatten() else { return };
            let call = group.map_or_else(|| Call::Lookup(self.engine.lookups.start_batch()), Call::Members);
            self.send(call, purpose, ticket);
        }
    }

    fn sweep(&mut self, source: Source) {
        let lane = match source {
            Source::Describe => Lane::Read,
            Source::Tagging => Lane::Tagging,
        };
        match self.engine.warmer.due(source) {
            Some(at) if at > self.now.mono => self.engine.wake_at(at),
            Some(_) => {
                if let Some(ticket) = self.admit(lane, Urgency::Background) {
                    let call = self.engine.warmer.start_page(source);
                    self.send(call, Purpose::Inventory, ticket);
                }
            }
            None => {}
        }
    }

    fn audit(&mut self) {
        let now = self.now.mono;
        while self.engine.config.audit.enabled {
            let engine = &mut *self.engine;
            let arn = match engine.audit.next(now) {
                Ok(arn) => arn,
                Err(later) => return later.into_iter().for_each(|at| engine.wake_at(at)),
            };
            // A group that is frozen, or that is to be read anyway, loses its turn.
            let auditable = |group: &&Group| group.members.trusted().is_some() && engine.active_owner(group).is_some();
            let Some(group) = engine.groups.get(&arn).map(Box::as_ref).filter(auditable) else {
                engine.audit.rest(&arn, now);
                continue;
            };
            // The reply to the call in flight brings the next round.
            if group.in_flight.is_some() {
                return;
            }
            let Some(ticket) = self.admit(Lane::Read, Urgency::Background) else { return };
            let rate = self.engine.quota.rate(Lane::Read, now) * self.engine.config.audit.read_percent.share();
            self.engine.audit.advance(&arn, now);
            self.engine.audit.pause_until(now + Duration::from_secs_f64(1.0 / rate));
            self.send(Call::Members(arn), Purpose::Audit, ticket);
        }
    }
}
