//! Spends the tokens: picks each call, most urgent first, at the moment that it can leave.

use std::time::Duration;

use super::{
    Command, Engine,
    accounts::{Account, AccountKey, Places},
    duty::Duty,
    group::{Group, InFlight},
    lookups::Question,
};
use crate::{
    aws::{Call, Source},
    leader::Leadership,
    model::{Access, Arn, Now},
    schedule::{Lane, ReadRank, Ticket, Urgency},
};

/// While writes are queued, the head of the queue is looked over at least this often.
const TICK: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Purpose {
    Change,
    Recovery,
    Check,
    Gate,
    FirstRead,
    Audit,
    Inventory,
    Networking,
}

#[derive(Debug)]
pub struct AwsJob {
    pub call: Call,
    pub access: Access,
    /// The term in which it left, whose fence a write must pass.
    pub leadership: Option<Leadership>,
    pub(super) purpose: Purpose,
    pub(super) account: AccountKey,
    pub(super) ticket: Ticket,
}

impl Engine {
    pub(super) fn dispatch(&mut self, now: Now) {
        if self.stopping {
            return;
        }
        let leading = self.leadership.is_some();
        let accounts: Vec<AccountKey> = self.accounts.keys().cloned().collect();
        for key in &accounts {
            self.round(key, now, |round| {
                round.account.was_starved = std::mem::take(&mut round.account.starved);
                if leading {
                    round.writes();
                    let probe = round.checks();
                    round.reads(|rank| matches!(rank, ReadRank::Recovery(_) | ReadRank::Change(_)));
                    round.polls();
                    let probe = probe.filter(|arn| round.account.checks.rank(arn).is_some());
                    if let Some((arn, ticket)) = probe.and_then(|arn| Some((arn, round.admit_leisurely()?))) {
                        round.send_on_group(Call::Members(arn), Purpose::Check, ticket);
                    }
                }
                if round.key.is_none() {
                    round.vpcs();
                    if !matches!(round.engine.duty, Duty::Survey(_)) {
                        round.sweep(Source::Tagging);
                    }
                    round.sweep(Source::Describe);
                }
                round.reads(|rank| leading && !matches!(rank, ReadRank::Retry(_)));
            });
        }
        if leading {
            self.audit_next(now);
            accounts.iter().for_each(|key| self.round(key, now, |round| round.reads(|_| true)));
            self.lookups.next_wake().into_iter().for_each(|at| self.wake_at(at));
        }
    }

    fn round(&mut self, key: &AccountKey, now: Now, play: impl FnOnce(&mut Round)) {
        let Some(mut account) = self.accounts.remove(key) else { return };
        play(&mut Round { engine: self, key, account: &mut account, now });
        self.accounts.insert(key.clone(), account);
    }

    fn audit_next(&mut self, now: Now) {
        while self.config.audit.enabled && !matches!(self.duty, Duty::Survey(_)) {
            let arn = match self.audit.next(now.mono) {
                Ok(arn) => arn,
                Err(later) => return later.into_iter().for_each(|at| self.wake_at(at)),
            };
            // A group that is frozen, or that is to be read anyway, loses its turn.
            let auditable = |group: &&Group| group.members.trusted().is_some() && self.is_readable(group, now.mono);
            let Some(group) = self.groups.get(&arn).map(Box::as_ref).filter(auditable) else {
                self.audit.rest(&arn, now.mono);
                continue;
            };
            // The reply to the call in flight brings the next round.
            if group.in_flight.is_some() {
                return;
            }
            let mut sent = false;
            self.round(&group.account.clone(), now, |round| {
                let Some(ticket) = round.admit_leisurely() else { return };
                let gap = round.gap(round.engine.config.audit.read_percent.share());
                round.engine.audit.advance(&arn, now.mono);
                round.engine.audit.pause_until(now.mono + gap);
                round.send_on_group(Call::Members(arn), Purpose::Audit, ticket);
                sent = true;
            });
            if !sent {
                return;
            }
        }
    }
}

/// One pass over one account's queues.
struct Round<'a> {
    engine: &'a mut Engine,
    key: &'a AccountKey,
    account: &'a mut Account,
    now: Now,
}

impl Round<'_> {
    fn admit(&mut self, lane: Lane, urgency: Urgency) -> Option<Ticket> {
        let (account, now) = (&mut *self.account, self.now.mono);
        let since = account.was_starved[lane as usize].take().or(account.starved[lane as usize]).unwrap_or(now);
        let admitted = account.quota.admit(lane, urgency, now);
        account.starved[lane as usize] = admitted.is_err().then_some(since);
        match admitted {
            Ok(_) => self.engine.metrics.waited_for_token(lane, now - since),
            Err(later) => self.engine.wake_at(later),
        }
        admitted.ok()
    }

    /// Whether a read that can wait has to, so as to leave the quota to the other controller.
    fn must_hold_back(&mut self) -> bool {
        let hold_back = self.engine.duty.has_company() && self.account.next_leisurely > self.now.mono;
        if hold_back {
            self.engine.wake_at(self.account.next_leisurely);
        }
        hold_back
    }

    fn admit_leisurely(&mut self) -> Option<Ticket> {
        let ticket = (!self.must_hold_back()).then(|| self.admit(Lane::Read, Urgency::Background))??;
        if !(self.engine.duty == Duty::Assist && self.engine.peer.is_down()) {
            self.account.next_leisurely = self.now.mono + self.gap(self.engine.config.lbc.read_percent.share());
        }
        Some(ticket)
    }

    /// The time between reads that together use `share` of the read rate.
    fn gap(&self, share: f64) -> Duration {
        Duration::from_secs_f64(1.0 / (self.account.quota.rate(Lane::Read, self.now.mono) * share))
    }

    fn send(&mut self, call: Call, access: Access, purpose: Purpose, ticket: Ticket) {
        let (leadership, account) = (self.engine.leadership.clone(), self.key.clone());
        self.engine.commands.push(Command::Aws(AwsJob { call, access, leadership, purpose, account, ticket }));
    }

    fn send_on_group(&mut self, call: Call, purpose: Purpose, ticket: Ticket) {
        let (Call::Write(arn, ..) | Call::Members(arn)) = &call else { return };
        self.account.queue(arn, Places::default());
        let Some(group) = self.engine.groups.get_mut(arn) else { return };
        if let Call::Write(.., zones) = &call {
            group.in_flight = Some(InFlight::Write);
            group.zones.sent(zones);
        } else {
            (group.in_flight, group.read_at) = (Some(InFlight::Read), Some(self.now.mono));
        }
        let access = group.access.clone();
        self.send(call, access, purpose, ticket);
    }

    /// Sends what is ready at the head of the queue, and prepares the few behind it.
    ///
    /// Intents are opened only there. Opened for a whole backlog, they would make the next
    /// leader read every waiting group twice.
    fn writes(&mut self) {
        let now = self.now;
        let stalled = |engine: &Engine, arn: &Arn| {
            let mut bindings = engine.groups.get(arn).into_iter().flat_map(|group| engine.active(group));
            bindings.any(|(_, bound)| bound.attempts.iter().any(|attempt| attempt.is_slow(now.mono)))
        };
        // A group whose requests hang stays in view but gives up its place to the next.
        let mut places = self.account.quota.lookahead(now.mono);
        let head: Vec<Arn> = (self.account.writes.iter().map(|(_, arn)| arn))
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
            let Some(write) = self.engine.next_write(group, now.mono) else {
                self.engine.dirty_groups.insert(arn);
                continue;
            };
            let obstacles = self.engine.obstacles(&arn, group, &write, now.mono);
            let zones = self.engine.zones_for(group, &write.targets, now.mono);
            self.engine.groups.entry(arn.clone()).and_modify(|group| group.armed_until = Some(armed_until));
            for (key, chore) in &obstacles {
                self.engine.start_chore(key, *chore, now);
            }
            if obstacles.is_empty()
                && let Some(ticket) = self.admit(Lane::Write, Urgency::Foreground)
            {
                self.send_on_group(Call::Write(arn, write.operation, write.targets, zones), Purpose::Change, ticket);
            }
        }
    }

    /// Reads the groups whose turn has come. Returns the one to read if there is time to spare.
    fn checks(&mut self) -> Option<Arn> {
        let now = self.now.mono;
        let (mut urgent, mut probe, mut chronic, mut wake) = (Vec::new(), None, None, None);
        for (rank, arn) in self.account.checks.iter() {
            let Some(group) = self.engine.groups.get(arn) else { continue };
            let check = self.engine.next_check(group, rank.since, now);
            if check.turn.is_some_and(|turn| turn <= now) {
                urgent.push(arn.clone());
            } else if check.probe <= now && check.chronic {
                chronic = chronic.into_iter().chain([(check.probe, arn)]).min();
            } else if check.probe <= now {
                probe.get_or_insert(arn);
            }
            wake = [wake, check.turn, Some(check.probe)].into_iter().flatten().filter(|at| *at > now).min();
        }
        let probe = probe.or(chronic.map(|(_, arn)| arn)).cloned();
        wake.into_iter().for_each(|at| self.engine.wake_at(at));
        // A read that is far ahead of its write is out of date by then.
        let room = self.account.quota.lookahead(now).saturating_sub(self.account.writes.iter().count());
        let (waiting, most) = (urgent.len(), room.max(usize::from(self.has_emergency_check())));
        for arn in urgent.into_iter().take(most) {
            let ticket = self.admit(Lane::Read, Urgency::Foreground)?;
            self.send_on_group(Call::Members(arn), Purpose::Check, ticket);
        }
        if waiting > most {
            self.engine.wake_at(now + TICK);
            return None;
        }
        probe
    }

    fn has_emergency_check(&self) -> bool {
        self.account.checks.first().is_some_and(|(rank, _)| !rank.has_live_target)
    }

    /// Sends reads of groups and lookups, in one order, for as long as `wanted` holds.
    fn reads(&mut self, wanted: impl Fn(ReadRank) -> bool) {
        enum Read {
            Group(Arn),
            Lookup(Question),
        }
        loop {
            let group = self.account.reads.first().map(|(rank, arn)| (rank, Read::Group(arn.clone())));
            let at_leisure = |rank| self.engine.duty.has_company() && !matches!(rank, ReadRank::Recovery(_));
            let leisurely = group.as_ref().is_some_and(|(rank, _)| at_leisure(*rank));
            let group = group.filter(|_| !(leisurely && self.must_hold_back()));
            let lookups = self.engine.lookups.queues().filter_map(|queue| queue.first());
            let lookups = lookups.filter(|(_, question)| self.engine.account_of(&question.access) == *self.key);
            let reads = group.into_iter().chain(lookups.map(|(rank, question)| (rank, Read::Lookup(question.clone()))));
            let Some((rank, read)) = reads.min_by_key(|(rank, _)| *rank) else { return };
            let (purpose, urgency) = match rank {
                ReadRank::Recovery(_) => (Purpose::Recovery, Urgency::Foreground),
                ReadRank::Change(_) => (Purpose::Change, Urgency::Foreground),
                ReadRank::First(_) | ReadRank::Retry(_) => (Purpose::FirstRead, Urgency::Background),
            };
            let admit = || match read {
                Read::Group(_) if leisurely => self.admit_leisurely(),
                _ => self.admit(Lane::Read, urgency),
            };
            let Some(ticket) = wanted(rank).then(admit).flatten() else { return };
            match read {
                Read::Group(arn) => self.send_on_group(Call::Members(arn), purpose, ticket),
                Read::Lookup(question) => {
                    let batch = self.engine.lookups.start_batch(&question);
                    self.send(Call::Lookup(question.topic, batch), question.access, purpose, ticket);
                }
            }
        }
    }

    fn polls(&mut self) {
        while let Some((due, arn)) = self.account.polls.first() {
            let (due, arn) = (due.max(self.account.next_poll), arn.clone());
            if due > self.now.mono {
                return self.engine.wake_at(due);
            }
            let Some(ticket) = self.admit_leisurely() else { return };
            self.account.next_poll = self.now.mono + self.gap(self.engine.config.gates.read_percent.share());
            self.send_on_group(Call::Members(arn), Purpose::Gate, ticket);
        }
    }

    fn vpcs(&mut self) {
        while let Some(vpc) = self.engine.vpcs.queued.first().cloned() {
            let Some(ticket) = self.admit(Lane::Ec2, Urgency::Foreground) else { return };
            self.engine.vpcs.queued.remove(&vpc);
            self.send(Call::Vpc(vpc), None, Purpose::Change, ticket);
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
                    self.send(call, None, Purpose::Inventory, ticket);
                }
            }
            None => {}
        }
    }
}
