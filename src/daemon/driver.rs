//! Feeds the engine, and carries out its commands.

use anyhow::Context;
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
};

use crate::{
    admin::Question,
    aws::{self, Call},
    cluster::{Error, requests::Requests},
    leader::{
        Fitness, Leadership,
        elector::{PULSE_INTERVAL, Pulse},
        lbc::Presence,
    },
    model::{Cursor, Instant, Now},
    security_groups,
    sync::{Command, Engine, Input},
};

/// Events taken in before the engine steps again, so that a relist cannot hold up a write.
const BATCH: usize = 256;

pub struct Driver {
    pub engine: Engine,
    pub aws: aws::Client,
    pub kube: Requests,
    pub calls: JoinSet<Input>,
    pub events: mpsc::Receiver<Input>,
    pub rule_updates: mpsc::UnboundedSender<security_groups::Update>,
    pub rule_outcomes: mpsc::UnboundedReceiver<security_groups::RuleReply>,
    pub questions: mpsc::Receiver<Question>,
    pub leadership: watch::Receiver<Option<Leadership>>,
    pub lease_cursor: watch::Receiver<Option<Cursor>>,
    pub lbc: watch::Receiver<Presence>,
    pub pulse: watch::Sender<Pulse>,
}

impl Driver {
    pub fn handle(&mut self, input: Input) {
        self.engine.handle(input, Now::read());
    }

    /// Safe to cancel: nothing is held across its one await.
    pub async fn run_until(&mut self, done: fn(&Engine) -> bool) -> anyhow::Result<()> {
        loop {
            let (commands, wake) = self.engine.step(Now::read());
            commands.into_iter().for_each(|command| self.start(command));
            let next_pulse = self.give_pulse() + PULSE_INTERVAL;
            if done(&self.engine) {
                return Ok(());
            }
            let timer = tokio::time::sleep_until(wake.map_or(next_pulse, |wake| wake.min(next_pulse)));
            tokio::select! {
                Ok(()) = self.lease_cursor.changed() => self.follow_cursor(),
                Ok(()) = self.leadership.changed() => {
                    // The last leader's final cursor must be in before this replica moves it.
                    self.follow_cursor();
                    let leadership = self.leadership.borrow_and_update().clone();
                    self.handle(Input::Leadership(leadership));
                }
                Ok(()) = self.lbc.changed() => {
                    let lease = self.lbc.borrow_and_update().lease;
                    self.handle(Input::Lbc(lease));
                }
                Some(reply) = self.calls.join_next() => self.handle(reply.context("a call failed unexpectedly")?),
                Some(event) = self.events.recv() => self.handle(event),
                Some(outcome) = self.rule_outcomes.recv() => self.handle(Input::Network(outcome)),
                Some(question) = self.questions.recv() => self.answer(question),
                () = timer => {}
            }
            for _ in 0..BATCH {
                let Ok(event) = self.events.try_recv() else { break };
                self.handle(event);
            }
        }
    }

    /// Tells the elector that the engine runs. Returns the time of that.
    fn give_pulse(&self) -> Instant {
        let at = Instant::now();
        let fitness = if self.lbc.borrow().cleared { self.engine.fitness() } else { Fitness::Unfit };
        let pulse = Pulse { at, fitness, cursor: self.engine.cursor().cloned() };
        self.pulse.send_if_modified(|latest| {
            let is_news = pulse.is_news_after(latest);
            *latest = pulse;
            is_news
        });
        at
    }

    fn follow_cursor(&mut self) {
        let cursor = self.lease_cursor.borrow_and_update().clone();
        cursor.into_iter().for_each(|cursor| self.handle(Input::Cursor(cursor)));
    }

    /// A failed send means that the asker has given up.
    fn answer(&mut self, question: Question) {
        match question {
            Question::Alive(reply) => drop(reply.send(())),
            Question::Synced(reply) => drop(reply.send(self.engine.fitness() != Fitness::Unfit)),
            Question::Blockers(reply) => {
                let lbc = (!self.lbc.borrow().cleared).then(|| "LBC's Lease to expire".to_owned());
                drop(reply.send(self.engine.blockers().into_iter().chain(lbc).collect()));
            }
            Question::Overview(reply) => drop(reply.send(self.engine.overview(Now::read()))),
            Question::Explain(key, reply) => drop(reply.send(self.engine.explain(&key, Now::read()))),
            Question::Gates { namespace, labels, reply } => {
                drop(reply.send(self.engine.gates_for(&namespace, &labels)))
            }
            Question::Report(reply) => drop(reply.send(self.engine.report(Now::read()))),
        }
    }

    fn start(&mut self, command: Command) {
        match command {
            // If the task is gone, the process is about to end.
            Command::Network(update) => drop(self.rule_updates.send(update)),
            Command::Aws(job) => {
                let aws = self.aws.clone();
                self.calls.spawn(async move {
                    let call = || Box::pin(aws.send(&job.access, &job.call));
                    let result = match (&job.call, &job.leadership) {
                        (Call::Write(..), Some(leadership)) => leadership.fence.guard(call()).await,
                        (Call::Write(..), None) => None,
                        _ => Some(call().await),
                    };
                    Input::Aws(job, result.unwrap_or_else(|| Err(aws::Error::fenced())))
                });
            }
            Command::Kube(job, ask, fence) => {
                let kube = self.kube.clone();
                self.calls.spawn(async move {
                    let result = fence.guard(Box::pin(kube.send(&job.key, job.uid, ask, Now::read().wall))).await;
                    Input::Kube(job, result.unwrap_or(Err(Error::Fenced)))
                });
            }
        }
    }
}
