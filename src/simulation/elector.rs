//! The I/O around the real `Election`, in the order that `leader::lease` has it.

use std::collections::VecDeque;

use super::{
    Sim,
    clock::Time,
    network::{Peer, Trip},
    process::{Id, Stage},
    tally::Count,
};
use crate::{
    cluster::{lease::Lease, watch::Event},
    config,
    leader::election::{Election, Fitness, Next},
    model::{Cursor, Instant, ObjectKey, Term},
    sync::Input,
};

pub fn lease_key() -> ObjectKey {
    ObjectKey::new("kube-system", "tgsync")
}

pub struct Elector {
    election: Election,
    pub fitness: Fitness,
    /// Events wait while a write is awaited.
    inbox: VecDeque<Event<Lease>>,
    writing: bool,
    listed: Option<Lease>,
    timer: Option<Time>,
    /// What the engine was last told.
    term: Option<Term>,
    cursor: Option<Cursor>,
}

impl Elector {
    pub fn new(id: Id, config: &config::Leader, now: Instant) -> Self {
        Self {
            election: Election::new(id.to_string(), config, now),
            fitness: Fitness::Unfit,
            inbox: VecDeque::new(),
            writing: false,
            listed: None,
            timer: None,
            term: None,
            cursor: None,
        }
    }

    fn on_event(&mut self, event: Event<Lease>, now: Instant) {
        match event {
            Event::Relisting => self.listed = None,
            Event::Listed(_, lease) => self.listed = Some(lease),
            Event::Relisted if self.election.leadership(now).is_some() => {}
            Event::Relisted => self.election.observe(self.listed.take(), now),
            Event::Applied(_, lease) => self.election.watched(lease.version, Some(lease), now),
            Event::Deleted(_, version) => self.election.watched(version, None, now),
            Event::Live | Event::Failed | Event::Forbidden => {}
        }
    }
}

/// Whether the write was stored, and the Lease as it then is. `None` if there was no answer.
type Swapped = Option<(bool, Option<Lease>)>;

impl Sim {
    fn elector(&mut self, id: Id) -> &mut Elector {
        &mut self.process_mut(id).elector
    }

    pub(super) fn on_lease_event(&mut self, id: Id, event: Event<Lease>) {
        self.elector(id).inbox.push_back(event);
        self.campaign(id);
    }

    pub(super) fn campaign(&mut self, id: Id) {
        let (now, clock) = (self.reading(id).mono, self.process(id).clock);
        if self.elector(id).writing {
            return;
        }
        if self.process(id).stage == Stage::Releasing {
            return self.release(id, 2, Self::bury);
        }
        let elector = self.elector(id);
        while let Some(event) = elector.inbox.pop_front() {
            elector.on_event(event, now);
        }
        let next = elector.election.next(elector.fitness, now);
        self.publish(id);
        match next {
            Next::Claim => self.claim(id),
            Next::Release => self.release(id, 2, Self::campaign),
            Next::Wait(until) => {
                let time = until.map(|until| clock.shows(until));
                if std::mem::replace(&mut self.elector(id).timer, time) != time {
                    let due = move |sim: &mut Self| {
                        if sim.elector(id).timer.take_if(|timer| Some(*timer) == time).is_some() {
                            sim.campaign(id);
                        }
                    };
                    time.into_iter().for_each(|time| self.in_process(id, time, due));
                }
            }
        }
    }

    fn publish(&mut self, id: Id) {
        let now = self.reading(id).mono;
        let elector = self.elector(id);
        let cursor = elector.election.lease().and_then(|lease| lease.cursor.clone());
        let cursor = cursor.filter(|cursor| elector.cursor.replace(cursor.clone()).as_ref() != Some(cursor));
        let leadership = elector.election.leadership(now).cloned();
        let term = leadership.as_ref().map(|it| it.term.clone());
        let changed = std::mem::replace(&mut elector.term, term.clone()) != term;
        cursor.into_iter().for_each(|cursor| self.give(id, Input::Cursor(cursor)));
        if changed {
            match &term {
                Some(term) => {
                    note!(self, "{id} leads, in term {term}");
                    self.tally.count(Count::Terms);
                }
                None => note!(self, "{id} stands by"),
            }
            // The engine is another task. It hears a moment later, and only of the latest term.
            let time = self.soon(0..2);
            self.in_process(id, time, move |sim| {
                if sim.elector(id).term == term {
                    sim.give(id, Input::Leadership(leadership));
                }
            });
        }
    }

    fn claim(&mut self, id: Id) {
        let sent = self.reading(id).mono;
        self.write_lease(id, true, move |sim, outcome| {
            let now = sim.reading(id).mono;
            let election = &mut sim.elector(id).election;
            match outcome {
                Some((true, Some(lease))) => election.claimed(lease, sent, now),
                Some((_, current)) => {
                    election.observe(current, now);
                    election.claim_failed(now);
                }
                None => election.claim_failed(now),
            }
            sim.campaign(id);
        });
    }

    fn release(&mut self, id: Id, attempts: u8, then: fn(&mut Self, Id)) {
        let election = &mut self.elector(id).election;
        election.resign();
        if attempts == 0 || !election.holds_lease() {
            self.elector(id).writing = true;
            return self.in_process(id, self.now, move |sim| {
                sim.elector(id).writing = false;
                then(sim, id);
            });
        }
        self.write_lease(id, false, move |sim, outcome| {
            let now = sim.reading(id).mono;
            let released = matches!(outcome, Some((true, _)));
            outcome.into_iter().for_each(|(_, current)| sim.elector(id).election.observe(current, now));
            sim.release(id, if released { 0 } else { attempts - 1 }, then);
        });
    }

    /// Writes the process's name, or no name, over the version that it last saw.
    fn write_lease(&mut self, id: Id, held: bool, end: impl FnOnce(&mut Self, Swapped) + 'static) {
        let (process, config, sent) = (self.process(id), &self.config.leader, self.now);
        let election = &process.elector.election;
        let over = election.lease().map(|lease| lease.version);
        let cursor = process.engine.cursor().filter(|_| election.holds_lease()).cloned();
        let (duration, renewed_at) = (*config.lease_duration, self.reading(id).wall);
        let timeout = (*config.renew_deadline - *config.renew_interval) / 2;
        let allowed = held.then(|| sent..sent + process.clock.takes(*config.renew_deadline));
        self.elector(id).writing = true;
        let serve = move |sim: &mut Self| {
            let current = sim.api.leases.get(&lease_key()).cloned();
            if current.as_ref().map(|lease| lease.version) != over {
                return (false, current);
            }
            let lease = Lease {
                version: sim.api.next_version(),
                holder: held.then(|| id.to_string()),
                duration: Some(duration),
                transitions: 0,
                acquired_at: None,
                renewed_at: Some(renewed_at),
                cursor: cursor.or(current.as_ref().and_then(|lease| lease.cursor.clone())),
                written_by_tgsync: true,
            };
            if current.is_none_or(|current| current.holder != lease.holder) {
                note!(sim, "the Lease names {:?}", lease.holder);
            }
            sim.checker.lease_written(id, allowed);
            sim.commit(&lease_key(), lease.version, Some(lease.clone()));
            (true, Some(lease))
        };
        let trip = Trip { from: id, to: Peer::Kubernetes, timeout, fence: None, is_aws_write: false, hangs: false };
        self.call(
            trip,
            |_| {},
            serve,
            move |sim, outcome| {
                sim.elector(id).writing = false;
                end(sim, outcome.ok());
            },
        );
    }
}
