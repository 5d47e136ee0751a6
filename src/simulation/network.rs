//! One call's way from a process to a server and back, and all that can befall it.

use std::{cell::Cell, rc::Rc, time::Duration};

use super::{
    Sim,
    clock::{Time, ms},
    process::Id,
    tally::Count,
};
use crate::leader::Fence;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Peer {
    Kubernetes,
    Aws,
}

/// Until when the way to a server has each kind of trouble.
#[derive(Clone, Copy, Debug, Default)]
pub struct Link {
    /// Connections are refused.
    pub down: Time,
    /// Nothing gets through, and nothing says so.
    pub cut: Time,
    /// Requests get through, and replies do not.
    pub deaf: Time,
    pub flaky: Time,
    pub slow: Time,
    /// Each way takes 0.8 s.
    pub far: Time,
    /// The server takes 2 to 5 s over each write.
    pub slow_writes: Time,
    /// The server refuses the process's credentials.
    pub unauthorized: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lost {
    Broken,
    TimedOut,
    Fenced,
}

pub struct Trip {
    pub from: Id,
    pub to: Peer,
    pub timeout: Duration,
    pub fence: Option<Fence>,
    pub is_write: bool,
    /// The server takes it and never answers.
    pub hangs: bool,
}

type Ending<T> = Box<dyn FnOnce(&mut Sim, Result<T, Lost>)>;

/// A call under way. The first outcome to reach its sender is the only one.
struct Call<T> {
    trip: Trip,
    ending: Cell<Option<Ending<T>>>,
    ended: Cell<bool>,
}

impl Sim {
    /// The worse of the server's troubles and the process's own.
    pub(super) fn link(&self, id: Id, peer: Peer) -> Link {
        let all = self.weather.links[peer as usize];
        let own = self.process(id).links[peer as usize];
        Link {
            down: all.down.max(own.down),
            cut: all.cut.max(own.cut),
            deaf: all.deaf.max(own.deaf),
            flaky: all.flaky.max(own.flaky),
            slow: all.slow.max(own.slow),
            far: all.far.max(own.far),
            slow_writes: all.slow_writes.max(own.slow_writes),
            unauthorized: all.unauthorized.max(own.unauthorized),
        }
    }

    /// `leave` runs as the request leaves the process, `serve` at the server, and `end` in the process again.
    pub(super) fn call<T: 'static>(
        &mut self,
        trip: Trip,
        leave: impl FnOnce(&mut Self) + 'static,
        serve: impl FnOnce(&mut Self) -> T + 'static,
        end: impl FnOnce(&mut Self, Result<T, Lost>) + 'static,
    ) {
        let id = trip.from;
        let limit = self.now + self.process(trip.from).clock.takes(trip.timeout);
        let slow = self.link(id, trip.to).slow > self.now;
        let call = Rc::new(Call { trip, ending: Cell::new(Some(Box::new(end))), ended: Cell::new(false) });
        let timed = call.clone();
        self.in_process(id, limit, move |sim| sim.end_call(&timed, Err(Lost::TimedOut)));
        self.await_lapse(call.clone());
        self.pass_await(&call.trip);
        let connecting = if slow && self.chance(30) { 0..2500 } else { 0..3 };
        let connected = self.soon(connecting);
        self.in_process(id, connected, move |sim| {
            if sim.is_fenced(&call.trip) {
                sim.end_call(&call, Err(Lost::Fenced));
            } else if !call.ended.get() {
                leave(sim);
                sim.pass_await(&call.trip);
                sim.travel(call, serve);
            }
        });
    }

    fn travel<T: 'static>(&mut self, call: Rc<Call<T>>, serve: impl FnOnce(&mut Self) -> T + 'static) {
        let id = call.trip.from;
        let peer = call.trip.to;
        let link = self.link(id, peer);
        let now = self.now;
        let (usual, latest) = match peer {
            Peer::Kubernetes if link.far > now => (790..810, 9000),
            Peer::Kubernetes if self.weather.api_is_distant => (70..80, 9000),
            Peer::Kubernetes => (1..15, 9000),
            Peer::Aws if self.setup.beyond_limits => (10..60, 12_000),
            Peer::Aws => (10..60, call.trip.timeout.min(ms(12_000)).as_millis() as u64 * 9 / 10),
        };
        let mishap = if link.flaky > now && self.chance(40) { Some(self.random.u8(..5)) } else { None };
        let lose_request = link.cut > now || mishap == Some(0);
        let lose_reply = link.deaf > now || mishap == Some(1);
        let reset = mishap == Some(2);
        let server_error = mishap == Some(3);
        let late_reply = mishap == Some(4);
        if link.down > now || reset {
            let call = call.clone();
            let noticed = self.soon(1..20);
            self.in_process(id, noticed, move |sim| sim.end_call(&call, Err(Lost::Broken)));
        }
        if link.down > now || lose_request || call.trip.hangs {
            return self.tally.count(Count::LostRequests);
        }
        let out = if reset || (link.slow > now && self.chance(60)) { 0..latest } else { usual.clone() };
        let back = if late_reply || (link.slow > now && self.chance(30)) { 0..5000 } else { usual };
        let is_held_up = call.trip.is_write && link.slow_writes > now;
        let arrival = self.soon(if is_held_up { 2000..5000 } else { out });
        let way_back = self.soon(back) - now;
        if reset || link.slow > now || late_reply || is_held_up || link.far > now {
            self.weather.lasts_until(arrival + way_back);
        }
        let restores = self.api.restores;
        self.at(arrival, move |sim| {
            if peer == Peer::Kubernetes && sim.api.restores != restores {
                return sim.tally.count(Count::LostRequests);
            }
            if call.ended.get() || !sim.is_alive(id) {
                sim.tally.count(Count::LateRequests);
            }
            let reply = serve(sim);
            sim.pass_await(&call.trip);
            if lose_reply {
                return sim.tally.count(Count::LostReplies);
            }
            let outcome = if server_error { Err(Lost::Broken) } else { Ok(reply) };
            sim.in_process(id, sim.now + way_back, move |sim| sim.end_call(&call, outcome));
        });
    }

    /// As `Fence::guard` does, this asks the fence each time that the call could make progress.
    fn is_fenced(&self, trip: &Trip) -> bool {
        trip.fence.as_ref().is_some_and(|fence| !fence.is_open(self.reading(trip.from).mono))
    }

    fn await_lapse<T: 'static>(&mut self, call: Rc<Call<T>>) {
        let Some(fence) = &call.trip.fence else { return };
        if call.ended.get() {
            return;
        }
        let id = call.trip.from;
        let deadline = fence.deadline(self.reading(id).mono);
        let time = deadline.map_or(self.now, |deadline| self.process(id).clock.shows(deadline));
        self.in_process(id, time.max(self.now + ms(1)), move |sim| match deadline {
            Some(_) => sim.await_lapse(call),
            None => sim.end_call(&call, Err(Lost::Fenced)),
        });
    }

    fn end_call<T>(&mut self, call: &Call<T>, outcome: Result<T, Lost>) {
        let Some(end) = call.ending.take() else { return };
        call.ended.set(true);
        let fenced = self.is_fenced(&call.trip);
        if fenced {
            self.tally.count(Count::FencedCalls);
        }
        self.pass_await(&call.trip);
        end(self, if fenced { Err(Lost::Fenced) } else { outcome });
    }
}
