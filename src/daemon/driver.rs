//! Feeds the engine, and carries out what it asks for.

use std::{sync::Arc, time::Duration};

use tokio::sync::{mpsc, watch};
use tracing::debug;

use super::{Calls, Neighbours};
use crate::{
    admin::Question,
    api::view::Overview,
    leader::{
        Fitness, Leadership, LeaseNotes,
        elector::{PULSE_INTERVAL, Pulse},
    },
    metrics::Metrics,
    model::{Instant, Now},
    security_groups::{RuleReply, Update},
    sync::{Decision, Engine, Input, Outbox, Topic},
    webhook::Injections,
};

/// Events taken in before the engine steps again, so that a relist cannot hold up a write.
const BATCH: usize = 256;
/// Planning that takes longer than this is going round in circles.
const LONGEST_PLANNING: Duration = Duration::from_secs(60);

pub struct Driver {
    pub engine: Engine,
    pub calls: Calls,
    pub metrics: Arc<Metrics>,
    pub events: mpsc::Receiver<Input>,
    pub rule_updates: mpsc::UnboundedSender<Update>,
    pub rule_replies: mpsc::UnboundedReceiver<RuleReply>,
    /// The term in which the security-group task may work.
    pub rules_term: watch::Sender<Option<Leadership>>,
    pub injections: Injections,
    pub questions: mpsc::Receiver<Question>,
    pub leadership: watch::Receiver<Option<Leadership>>,
    pub lease_notes: watch::Receiver<LeaseNotes>,
    pub neighbours: Neighbours,
    pub pulse: watch::Sender<Pulse>,
}

impl Driver {
    pub fn handle(&mut self, input: Input) {
        self.engine.handle(input, Now::read());
    }

    /// Safe to cancel: nothing is held across its one await.
    pub async fn run_until(&mut self, done: fn(&Engine) -> bool) -> anyhow::Result<()> {
        loop {
            self.plan_ahead();
            let wake = self.step();
            self.neighbours.review(&self.engine, &self.metrics);
            let next_pulse = self.give_pulse() + PULSE_INTERVAL;
            if done(&self.engine) {
                return Ok(());
            }
            let timer = tokio::time::sleep_until(wake.map_or(next_pulse, |wake| wake.min(next_pulse)));
            tokio::select! {
                Ok(()) = self.lease_notes.changed() => self.follow_lease(),
                Ok(()) = self.leadership.changed() => {
                    // What the last leader left must be in before this replica acts.
                    self.follow_lease();
                    self.follow_neighbours();
                    let leadership = self.leadership.borrow_and_update().clone();
                    self.handle(Input::Leadership(leadership));
                }
                () = self.neighbours.changed() => self.follow_neighbours(),
                Some(reply) = self.calls.next_reply() => self.handle(reply?),
                Some(event) = self.events.recv() => self.handle(event),
                Some(reply) = self.rule_replies.recv() => self.handle(Input::Rules(reply)),
                Some(question) = self.questions.recv() => self.answer(question),
                () = timer => {}
            }
            for _ in 0..BATCH {
                let Ok(event) = self.events.try_recv() else { break };
                self.handle(event);
            }
            // A step for a large group is costly, so it too takes in all the replies that have come.
            while let Some(reply) = self.calls.finished_reply() {
                self.handle(reply?);
            }
        }
    }

    /// Keeps the pulse going through a large change: an engine that is slow is not stuck.
    fn plan_ahead(&mut self) {
        let began = Now::read();
        while self.engine.plan_ahead(began) {
            if began.mono.elapsed() < LONGEST_PLANNING {
                self.give_pulse();
            }
        }
    }

    /// Returns when to step again at the latest.
    fn step(&mut self) -> Option<Instant> {
        let Outbox { aws, kube, rules, injections, decisions, measurements, wake } = self.engine.step(Now::read());
        self.calls.start(aws, kube);
        self.injections.update(injections);
        for update in rules {
            // If the task is gone, the process is about to end.
            let _ = self.rule_updates.send(update);
        }
        // After the updates, so that a term starts with the requests of its own policy.
        let term = self.engine.term_for_security_groups();
        if self.rules_term.borrow().as_ref().map(|it| &it.term) != term.map(|it| &it.term) {
            self.rules_term.send_replace(term.cloned());
        }
        for decision in &decisions {
            log(decision);
            self.metrics.decided(decision.action);
        }
        for measurement in measurements {
            self.metrics.measured(measurement);
        }
        wake
    }

    /// Tells the elector that the engine runs. Returns the time of that.
    fn give_pulse(&self) -> Instant {
        let at = Instant::now();
        let fitness = if self.neighbours.blockers().next().is_none() { self.engine.fitness() } else { Fitness::Unfit };
        let pulse = Pulse {
            at,
            fitness,
            cursor: self.engine.cursor().cloned(),
            write_timeout: Some(self.engine.write_timeout()),
            epoch: self.engine.epoch(),
        };
        self.pulse.send_if_modified(|latest| {
            let is_news = pulse.is_news_after(latest);
            *latest = pulse;
            is_news
        });
        at
    }

    fn follow_lease(&mut self) {
        let LeaseNotes { cursor, rewinds, write_timeout, is_paused } = self.lease_notes.borrow_and_update().clone();
        self.handle(Input::Paused(is_paused));
        if let Some(timeout) = write_timeout {
            self.handle(Input::WriteTimeout(timeout));
        }
        if let Some(count) = rewinds {
            self.handle(Input::Rewinds(count));
        }
        if let Some(cursor) = cursor {
            self.handle(Input::Cursor(cursor));
        }
    }

    fn follow_neighbours(&mut self) {
        for input in self.neighbours.take_news() {
            self.handle(input);
        }
    }

    /// A failed send means that the asker has given up.
    fn answer(&mut self, question: Question) {
        let now = Now::read();
        match question {
            Question::Alive(reply) => _ = reply.send(()),
            Question::Synced(reply) => _ = reply.send(self.engine.fitness() != Fitness::Unfit),
            Question::Blockers(reply) => {
                let mut blockers = self.engine.reporter(now).blockers();
                blockers.extend(self.neighbours.blockers().map(String::from));
                _ = reply.send(blockers);
            }
            Question::Overview(reply) => {
                _ = reply
                    .send(Overview { warnings: self.neighbours.warnings(), ..self.engine.reporter(now).overview() });
            }
            Question::Explain(key, reply) => _ = reply.send(self.engine.reporter(now).explain(&key)),
            Question::Eviction(eviction, reply) => {
                let verdict = self.engine.review_eviction(&eviction, now);
                self.metrics.reviewed_eviction(verdict);
                _ = reply.send(verdict);
            }
            Question::Report(reply) => _ = reply.send(self.engine.reporter(now).report()),
            Question::RestOfReport(part, reply) => _ = reply.send(self.engine.reporter(now).continue_report(*part)),
        }
    }
}

fn log(Decision { topic, action }: &Decision) {
    let (decision, reason) = (action.name(), action.reason());
    match topic {
        Topic::Group(arn) => debug!(group = arn.as_str(), decision, reason, "decided"),
        Topic::Binding(key) => debug!(binding = key.to_string(), decision, reason, "decided"),
    }
}
