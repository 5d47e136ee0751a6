//! One process from start to death. It drives its engine as `daemon::driver` does.

use std::collections::BTreeMap;

use super::{
    Sim, Task,
    clock::{Clock, Time, ms},
    network::Link,
    tally::Count,
    watches::Watches,
};
use crate::{
    cluster::{lease::ListenerId, requests::Slowness, watch::Epoch},
    daemon::TIME_TO_CLOSE_INTENTS,
    leader::{
        election::Candidate,
        elector::{Elector, PULSE_INTERVAL, Pulse},
    },
    model::{Now, ObjectKey, Term},
    sync::{Engine, Input, Policy},
};

/// A restarted replica is a new process, with a new id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id(usize);

impl std::fmt::Display for Id {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "p{}", self.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Running,
    Draining,
    /// Only the elector still runs.
    Releasing,
}

pub struct Process {
    pub id: Id,
    pub clock: Clock,
    pub engine: Engine,
    pub elector: Elector,
    listener: ListenerId,
    /// How many rewinds it has noticed.
    pub epoch: Epoch,
    pub slowness: Slowness,
    /// When each write of a record left that has not ended yet.
    pub record_writes: BTreeMap<ObjectKey, Time>,
    pub next_campaign: Option<Time>,
    /// The term that the elector last announced.
    pub term: Option<Term>,
    pulse: Pulse,
    pub watches: Watches,
    /// Indexed by `Peer`.
    pub links: [Link; 2],
    pub stage: Stage,
    pub steps: u64,
    next_step: Option<Time>,
    /// While it is paused, what it will find when it wakes.
    backlog: Option<Vec<Task>>,
    pub stall: Option<Stall>,
}

/// The engine's thread is stuck, while the rest of the process runs.
pub struct Stall {
    pub since: Time,
    /// What the engine will find when it runs again, in order.
    backlog: Vec<Task>,
}

impl Sim {
    pub(super) fn process(&self, id: Id) -> &Process {
        self.processes[id.0].as_ref().expect("only the living run")
    }

    pub(super) fn process_mut(&mut self, id: Id) -> &mut Process {
        self.processes[id.0].as_mut().expect("only the living run")
    }

    pub(super) fn is_alive(&self, id: Id) -> bool {
        self.processes[id.0].is_some()
    }

    /// What the process's clocks show.
    pub(super) fn reading(&self, id: Id) -> Now {
        self.process(id).clock.read(self.now)
    }

    /// Runs `task` at `time`, or later if the process is paused, or never if it is dead.
    pub(super) fn in_process(&mut self, id: Id, time: Time, task: impl FnOnce(&mut Self) + 'static) {
        let task: Task = Box::new(task);
        self.at(time, move |sim| sim.run_in(id, task));
    }

    fn run_in(&mut self, id: Id, task: Task) {
        match self.processes[id.0].as_mut().map(|process| process.backlog.as_mut()) {
            Some(Some(backlog)) => backlog.push(task),
            Some(None) => task(self),
            None => {}
        }
    }

    /// Runs `task` on the engine's thread: now, or once that is no longer stuck.
    pub(super) fn in_engine(&mut self, id: Id, task: impl FnOnce(&mut Self) + 'static) {
        match &mut self.process_mut(id).stall {
            Some(stall) => stall.backlog.push(Box::new(task)),
            None => task(self),
        }
    }

    pub(super) fn in_engine_at(&mut self, id: Id, time: Time, task: impl FnOnce(&mut Self) + 'static) {
        self.in_process(id, time, move |sim| sim.in_engine(id, task));
    }

    pub(super) fn stall_engine(&mut self, id: Id, until: Time) {
        let since = self.now;
        self.process_mut(id).stall.get_or_insert(Stall { since, backlog: Vec::new() });
        self.in_process(id, until, move |sim| {
            let Some(stall) = sim.process_mut(id).stall.take() else { return };
            note!(sim, "the engine of {id} runs again");
            for task in stall.backlog {
                task(sim);
            }
        });
    }

    pub(super) fn start_process(&mut self) {
        self.start_process_at(ListenerId(format!("pod {}", self.processes.len()).into()));
    }

    fn start_process_at(&mut self, listener: ListenerId) {
        let id = Id(self.processes.len());
        let (rate, skew) = if self.setup.skewed_clocks {
            (self.random.u32(950..=1050), self.random.i64(-600..=600))
        } else {
            (1000, 0)
        };
        note!(self, "{id} starts, with a clock {skew} s off that runs at {rate}/1000");
        self.tally.count(Count::Processes);
        if self.setup.skewed_clocks {
            self.tally.count(Count::SkewedClocks);
        }
        let clock = Clock::new(rate, skew);
        let now = clock.read(self.now).mono;
        let candidate = Candidate { identity: id.to_string(), listener: Some(listener.clone()) };
        self.processes.push(Some(Box::new(Process {
            id,
            clock,
            engine: Engine::new(self.config.clone(), Policy::of(self.config.mode), clock.read(self.now)),
            elector: Elector::new(candidate, &self.config.leader, now),
            listener,
            epoch: Epoch::default(),
            slowness: Slowness::new(*self.config.kubernetes.request_timeout),
            record_writes: BTreeMap::new(),
            next_campaign: None,
            term: None,
            pulse: Pulse::starting(now),
            watches: Watches::default(),
            links: Default::default(),
            stage: Stage::Running,
            steps: 0,
            next_step: None,
            backlog: None,
            stall: None,
        })));
        self.start_watches(id);
        if self.setup.assists {
            self.show_lbc_lease(id);
        }
        self.step(id);
        self.keep_pulsing(id);
        self.keep_measuring_link(id);
    }

    /// Unlike the daemon, an idle engine here is not stepped for this, which could hide a timer that it lacks.
    fn keep_pulsing(&mut self, id: Id) {
        self.give_pulse(id);
        let next = self.now + self.process(id).clock.takes(PULSE_INTERVAL);
        self.in_engine_at(id, next, move |sim| sim.keep_pulsing(id));
    }

    fn give_pulse(&mut self, id: Id) {
        let at = self.reading(id).mono;
        let process = self.process_mut(id);
        let pulse = Pulse {
            at,
            fitness: process.engine.fitness(),
            cursor: process.engine.cursor().cloned(),
            write_timeout: Some(process.engine.write_timeout()),
            epoch: process.engine.epoch(),
        };
        let is_news = pulse.is_news_after(&process.pulse);
        process.pulse = pulse.clone();
        process.elector.pulsed(pulse);
        if is_news {
            self.in_process(id, self.now, move |sim| sim.campaign(id));
        }
    }

    /// Ends the process, and has another started in its place: in the same pod, or in a new one.
    pub(super) fn bury(&mut self, id: Id) {
        note!(self, "{id} is gone");
        let listener = self.processes[id.0].take().map(|process| process.listener).filter(|_| self.random.bool());
        let restart = self.soon(200..8000);
        self.weather.lasts_until(restart);
        self.at(restart, move |sim| match listener {
            Some(listener) => sim.start_process_at(listener),
            None => sim.start_process(),
        });
    }

    pub(super) fn pause(&mut self, id: Id, until: Time) {
        self.process_mut(id).backlog.get_or_insert_default();
        self.at(until, move |sim| {
            let Some(mut backlog) = sim.processes[id.0].as_mut().and_then(|it| it.backlog.take()) else { return };
            note!(sim, "{id} wakes");
            sim.random.shuffle(&mut backlog);
            for task in backlog {
                sim.in_process(id, sim.now, task);
            }
        });
    }

    /// Sends SIGTERM.
    pub(super) fn stop(&mut self, id: Id) {
        self.in_engine_at(id, self.now, move |sim| {
            if sim.process(id).stage != Stage::Running {
                return;
            }
            sim.process_mut(id).stage = Stage::Draining;
            let patience = *sim.config.aws.call_timeout + TIME_TO_CLOSE_INTENTS;
            let limit = sim.now + sim.process(id).clock.takes(patience);
            sim.in_engine_at(id, limit, move |sim| sim.end_drain(id));
            sim.give(id, Input::Stop);
        });
    }

    fn end_drain(&mut self, id: Id) {
        let process = self.process_mut(id);
        process.stage = Stage::Releasing;
        process.elector.stop();
        self.campaign(id);
    }

    /// Hands the engine one input, and steps it.
    pub(super) fn give(&mut self, id: Id, input: Input) {
        self.handle(id, input);
        self.step(id);
    }

    /// Hands it a watch event. Those that come close together share a step.
    pub(super) fn give_event(&mut self, id: Id, input: Input) {
        self.handle(id, input);
        let time = self.soon(0..3);
        self.step_by(id, time);
    }

    fn handle(&mut self, id: Id, input: Input) {
        let now = self.reading(id);
        let process = self.process_mut(id);
        assert!(process.stall.is_none(), "a stuck engine takes no input");
        if process.stage != Stage::Releasing {
            process.engine.handle(input, now);
        }
    }

    fn step_by(&mut self, id: Id, time: Time) {
        let next = &mut self.process_mut(id).next_step;
        if next.is_none_or(|next| time < next) {
            *next = Some(time);
            self.in_engine_at(id, time, move |sim| {
                if sim.process(id).next_step == Some(time) {
                    sim.step(id);
                }
            });
        }
    }

    fn step(&mut self, id: Id) {
        let now = self.reading(id);
        let process = self.process_mut(id);
        if process.stage == Stage::Releasing {
            return;
        }
        let outbox = process.engine.step(now);
        process.steps += 1;
        process.next_step = None;
        let wake = outbox.wake.map(|wake| process.clock.shows(wake));
        let drained = process.engine.is_drained();
        // No binding here asks for security group rules.
        for job in outbox.aws {
            self.call_aws(id, job);
        }
        for (job, ask) in outbox.kube {
            self.call_kubernetes(id, job, ask);
        }
        for decision in outbox.decisions {
            note!(self, "{id} decides on {:?} for {:?}", decision.action, decision.topic);
        }
        if let Some(wake) = wake {
            // Timers have a grain of a millisecond.
            self.step_by(id, wake.max(self.now + ms(1)));
        }
        self.give_pulse(id);
        if drained && self.process(id).stage == Stage::Draining {
            self.in_engine_at(id, self.now, move |sim| sim.end_drain(id));
        }
    }
}
