//! The I/O around the real `Elector`.

use super::{
    Sim,
    clock::Time,
    network::{Peer, Trip},
    process::Id,
    tally::Count,
};
use crate::{
    cluster::lease::Lease,
    leader::{
        Leadership,
        elector::{Action, LeaseWrite, News, WriteOutcome},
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
            Action::Write(write) => self.write_lease(id, write),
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
            News::TermBegan { leadership, .. } => {
                note!(self, "{id} leads, in term {}", leadership.term);
                self.tally.count(Count::Terms);
                self.tell_engine(id, Some(leadership));
            }
            News::TermEnded => {
                note!(self, "{id} stands by");
                self.tell_engine(id, None);
            }
            News::GaveWay(fitness) => note!(self, "{id} gives way, being {fitness:?}"),
            News::Released => {}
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

    fn write_lease(&mut self, id: Id, write: LeaseWrite) {
        let LeaseWrite { over, claim, cursor, timeout } = write;
        let deadline = self.now + self.process(id).clock.takes(*self.config.leader.renew_deadline);
        let allowed = claim.is_some().then_some(self.now..deadline);
        if claim.is_some() {
            self.check_claim(id);
        }
        let serve = move |sim: &mut Self| {
            let current = sim.api.leases.get(&lease_key()).cloned();
            if current.as_ref().map(|lease| lease.version) != over {
                return WriteOutcome::Lost(current);
            }
            let earlier = current.unwrap_or_default();
            let lease = Lease {
                version: sim.api.next_version(),
                holder: claim.as_ref().map(|claim| claim.holder.clone()),
                duration: claim.as_ref().map(|claim| claim.duration),
                renewed_at: claim.as_ref().map(|claim| claim.renewed_at),
                cursor: cursor.or(earlier.cursor),
                ..Lease::default()
            };
            if earlier.holder != lease.holder {
                note!(sim, "the Lease names {:?}", lease.holder);
            }
            sim.checker.lease_written(id, allowed);
            sim.commit(&lease_key(), lease.version, Some(lease.clone()));
            WriteOutcome::Stored(lease)
        };
        let end = move |sim: &mut Self, outcome: Result<WriteOutcome, _>| {
            let now = sim.reading(id).mono;
            sim.process_mut(id).elector.written(outcome.unwrap_or(WriteOutcome::Unanswered), now);
            sim.campaign(id);
        };
        let trip = Trip { from: id, to: Peer::Kubernetes, timeout, fence: None, is_aws_write: false, hangs: false };
        self.call(trip, |_| {}, serve, end);
    }
}
