//! The I/O around the real `Elector`.

use super::{
    Sim,
    clock::{Time, stamp},
    network::{Lost, Peer, Trip},
    process::Id,
    tally::Count,
};
use crate::{
    cluster::lease::{Lease, Profile},
    leader::{
        Leadership,
        elector::{Action, Change, Claim, LINK_PROBE_INTERVAL, LINK_PROBE_TIMEOUT, LeaseWrite, News, WriteOutcome},
    },
    model::ObjectKey,
    sync::Input,
};

pub fn lease_key() -> ObjectKey {
    ObjectKey::new("kube-system", "tgsync")
}

impl Sim {
    /// Steps the process's elector, and does what it asks.
    pub(super) fn campaign(&mut self, id: Id) {
        let now = self.reading(id);
        let (news, action) = self.process_mut(id).elector.step(now);
        for item in news {
            self.publish(id, item);
        }
        match action {
            Action::Write(write) => self.write_lease(id, *write),
            Action::Wait(Some(until)) => self.campaign_at(id, self.process(id).clock.shows(until)),
            Action::Wait(None) => {}
            Action::Exit => self.in_process(id, self.now, move |sim| sim.bury(id)),
        }
    }

    fn campaign_at(&mut self, id: Id, time: Time) {
        if self.process(id).next_campaign == Some(time) {
            return;
        }
        self.process_mut(id).next_campaign = Some(time);
        self.in_process(id, time, move |sim| {
            if sim.process(id).next_campaign == Some(time) {
                sim.process_mut(id).next_campaign = None;
                sim.campaign(id);
            }
        });
    }

    fn publish(&mut self, id: Id, news: News) {
        match news {
            News::Cursor(cursor) => self.in_engine(id, move |sim| sim.give(id, Input::Cursor(cursor))),
            News::WriteTimeout(limit) => self.in_engine(id, move |sim| sim.give(id, Input::WriteTimeout(limit))),
            News::Rewinds(count) => self.in_engine(id, move |sim| sim.give(id, Input::Rewinds(count))),
            News::TermBegan { leadership, .. } => {
                note!(self, "{id} leads, in term {}", leadership.term);
                self.tally.count(Count::Terms);
                self.tell_engine(id, Some(leadership));
            }
            News::TermEnded => {
                note!(self, "{id} stands by");
                self.tell_engine(id, None);
            }
            News::GaveWay(impairment) => {
                note!(self, "{id} gives way: {impairment:?}");
                self.tally.count(Count::GaveWay);
            }
            News::Rewound(epoch) => self.notice_rewind(id, epoch),
            News::Released | News::Impaired(_) | News::LeaseLasts(_) => {}
        }
    }

    /// The engine is another task. It hears a moment later, and only of the latest term.
    fn tell_engine(&mut self, id: Id, leadership: Option<Leadership>) {
        let term = leadership.as_ref().map(|leadership| leadership.term.clone());
        self.process_mut(id).term = term.clone();
        let time = self.soon(0..2);
        self.in_engine_at(id, time, move |sim| {
            if sim.process(id).term == term {
                sim.give(id, Input::Leadership(leadership));
            }
        });
    }

    pub(super) fn keep_measuring_link(&mut self, id: Id) {
        let sent = self.reading(id).mono;
        let end = move |sim: &mut Self, _| {
            let took = sim.reading(id).mono - sent;
            sim.process_mut(id).elector.link_measured(took);
            sim.campaign(id);
            let next = sim.process(id).clock.shows(sent + LINK_PROBE_INTERVAL);
            sim.in_process(id, next, move |sim| sim.keep_measuring_link(id));
        };
        let timeout = LINK_PROBE_TIMEOUT;
        let trip = Trip { from: id, to: Peer::Kubernetes, timeout, fence: None, is_write: false, hangs: false };
        self.call(trip, |_| {}, |_| {}, end);
    }

    /// Until when a claim that leaves now allows writes, by the duration that it names.
    fn deadline_of(&self, id: Id, claim: &Claim) -> Time {
        let share = self.config.leader.renew_deadline.div_duration_f64(*self.config.leader.lease_duration);
        self.now + self.process(id).clock.takes(claim.duration.mul_f64(share) + Time::from_micros(1))
    }

    fn write_lease(&mut self, id: Id, write: LeaseWrite) {
        let LeaseWrite { over, change, cursor, write_timeout, rewinds, timeout } = write;
        let allowed = change.claim().map(|claim| self.now..self.deadline_of(id, claim));
        if let Some(claim) = change.claim() {
            self.check_claim(id);
            self.spring_shrink_trap(id, claim);
        }
        let serve = move |sim: &mut Self| {
            let current = sim.api.leases.get(&lease_key()).cloned();
            let state = |lease: &Lease| (lease.version, lease.renewed_at);
            if current.as_ref().map(state) != over.as_ref().map(state) {
                return WriteOutcome::Lost(current);
            }
            let earlier = current.unwrap_or_default();
            let rewinds = rewinds.unwrap_or(earlier.rewinds);
            if matches!(change, Change::RewindsOnly) {
                let lease = Lease { version: sim.api.next_version(), rewinds, ..earlier };
                sim.commit(&lease_key(), lease.version, Some(lease.clone()));
                return WriteOutcome::Stored(lease);
            }
            let claim = change.claim();
            let lease = Lease {
                version: sim.api.next_version(),
                holder: claim.map(|claim| claim.holder.identity.clone()),
                duration: claim.map(|claim| claim.duration),
                renewed_at: claim.map(|claim| claim.renewed_at),
                cursor: cursor.or(earlier.cursor),
                write_timeout: write_timeout.or(earlier.write_timeout),
                rewinds,
                written_at: Some(stamp(sim.now)),
                profile: claim.map(profile),
                ..Lease::default()
            };
            if earlier.holder != lease.holder {
                note!(sim, "the Lease names {:?}", lease.holder);
            }
            if lease.duration.zip(earlier.duration).is_some_and(|(new, old)| new != old) {
                note!(sim, "the Lease lasts {:?}", lease.duration);
                sim.tally.count(Count::ChangedDurations);
            }
            sim.checker.lease_written(id, allowed, over.is_none());
            sim.commit(&lease_key(), lease.version, Some(lease.clone()));
            WriteOutcome::Stored(lease)
        };
        let is_reply_lost = self.weather.lease_replies_lost.is_some_and(|(of, until)| of == id && until > self.now);
        let end = move |sim: &mut Self, outcome: Result<WriteOutcome, _>| {
            let now = sim.reading(id).mono;
            let outcome = match outcome {
                Ok(_) if is_reply_lost => WriteOutcome::Failed,
                Ok(outcome) => outcome,
                Err(Lost::TimedOut) => WriteOutcome::TimedOut,
                Err(Lost::Broken | Lost::Fenced) => WriteOutcome::Failed,
            };
            sim.process_mut(id).elector.written(outcome, now);
            sim.campaign(id);
        };
        let trip = Trip { from: id, to: Peer::Kubernetes, timeout, fence: None, is_write: true, hangs: false };
        self.call(trip, |_| {}, serve, end);
    }
}

fn profile(claim: &Claim) -> Box<Profile> {
    Box::new(Profile {
        holder: claim.holder.identity.clone(),
        listener: claim.holder.listener.clone(),
        since: claim.acquired_at,
        ..Profile::default()
    })
}
