//! Replicas of the real engine and election in virtual time, against a modelled cluster, a modelled
//! AWS and seeded faults. `docs/simulation.md` has the method.
//!
//! Everything that happens is a task on one agenda, and every choice comes from one generator, so a
//! seed is a whole history.

/// Adds a line to the trace. Without a trace nothing is formatted.
macro_rules! note {
    ($sim:expr, $($text:tt)*) => {
        if $sim.trace.is_some() {
            let line = format!("{:9.4} {}", $sim.now.as_secs_f64(), format_args!($($text)*));
            $sim.trace.get_or_insert_default().push(line);
        }
    };
}

mod api;
mod checker;
mod clock;
mod cloud;
mod drain;
mod edits;
mod elector;
mod faults;
mod health;
mod holds;
mod last_working;
mod lbc;
mod leftovers;
mod neighbours;
mod network;
mod process;
mod reports;
mod requests;
mod restore;
mod rollout;
mod script;
mod setup;
mod takeovers;
mod tally;
mod tests;
mod truth;
mod watches;
mod workload;
mod world;

use std::{collections::BTreeMap, ops::Range, sync::Arc, time::Duration};

use api::Api;
use checker::{Checker, Promise};
use clock::{Time, ms};
use cloud::Cloud;
use faults::Weather;
use health::HealthChecks;
use lbc::Lbc;
use process::{Id, Process};
use reports::Untruths;
use setup::Setup;
use tally::Tally;
use world::World;

use crate::config::Config;

/// Far more than any seed needs, so only a loop gets there.
const MOST_TASKS: u64 = 1_000_000;

type Task = Box<dyn FnOnce(&mut Sim)>;

struct Sim {
    setup: Setup,
    config: Arc<Config>,
    random: fastrand::Rng,
    now: Time,
    /// Tasks of the same instant run in the order in which they were added.
    agenda: BTreeMap<(Time, u64), Task>,
    tasks: u64,
    api: Api,
    world: World,
    cloud: Cloud,
    health: HealthChecks,
    lbc: Lbc,
    weather: Weather,
    /// Every process that has been started. The dead are `None`.
    processes: Vec<Option<Box<Process>>>,
    checker: Checker,
    untruths: Untruths,
    tally: Tally,
    trace: Option<Vec<String>>,
}

impl Sim {
    fn new(seed: u64, traced: bool) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let setup = Setup::draw(&mut random);
        Self {
            config: Arc::new(setup.config()),
            cloud: Cloud::new(&setup),
            health: HealthChecks::default(),
            setup,
            random,
            now: Time::ZERO,
            agenda: BTreeMap::new(),
            tasks: 0,
            api: Api::default(),
            world: World::default(),
            lbc: Lbc::default(),
            weather: Weather::default(),
            processes: Vec::new(),
            checker: Checker::default(),
            untruths: Untruths::default(),
            tally: Tally::default(),
            trace: traced.then(Vec::new),
        }
    }

    fn at(&mut self, time: Time, task: impl FnOnce(&mut Self) + 'static) {
        self.tasks += 1;
        self.agenda.insert((time.max(self.now), self.tasks), Box::new(task));
    }

    /// Runs `task` after some number of milliseconds.
    fn after(&mut self, delay: Range<u64>, task: impl FnOnce(&mut Self) + 'static) {
        let time = self.soon(delay);
        self.at(time, task);
    }

    /// A time some number of milliseconds from now.
    fn soon(&mut self, delay: Range<u64>) -> Time {
        self.now + Duration::from_micros(self.random.u64(delay.start * 1000..delay.end * 1000))
    }

    fn chance(&mut self, percent: u32) -> bool {
        self.random.u32(..100) < percent
    }

    fn pick<T>(&mut self, options: Vec<T>) -> Option<T> {
        self.random.choice(options)
    }

    fn run_until(&mut self, end: Time) {
        while let Some(entry) = self.agenda.first_entry().filter(|entry| entry.key().0 <= end) {
            let ((time, _), task) = entry.remove_entry();
            self.now = time;
            task(self);
            if self.tasks > MOST_TASKS {
                self.agenda.clear();
                self.broken(Promise::Rest, "something loops without waiting".into());
            }
        }
        self.now = self.now.max(end);
    }

    fn run_for(&mut self, milliseconds: u64) {
        self.run_until(self.now + ms(milliseconds));
    }

    fn living(&self) -> Vec<Id> {
        self.processes.iter().flatten().map(|process| process.id).collect()
    }
}
