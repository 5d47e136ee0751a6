//! One list-and-watch loop.
//!
//! kube's own watcher cannot say when a failed watch is live again, which the rule "no removal
//! from a failed cache" needs, and its guard against bad objects buffers each one whole. Nor does
//! it notice a watch that is connected and brings nothing.

mod event;
mod requests;
mod rewinds;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub use event::Event;
use kube::Client;
use requests::{Position, Trust};
pub use rewinds::{Epoch, Rewinds};
use tokio::sync::mpsc;
use tracing::{info, warn};

use super::{Error, objects::Compact};
use crate::model::{Instant, Version};

/// The lifetime of a watch that must show that it works.
const TRIAL: Duration = Duration::from_secs(1);
/// A watch that has brought neither an event nor a bookmark for this long is in doubt.
const LONGEST_SILENCE: Duration = Duration::from_secs(10);
/// The lifetime of a watch that is known to owe an event.
const LAST_CHANCE: Duration = Duration::from_secs(3);
/// The lifetime of a watch that is to bring a bookmark. The server sends one 2 s before the end.
const LONG_ENOUGH_FOR_A_BOOKMARK: Duration = Duration::from_secs(6);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(2);
/// How often a right that tgsync can do without is tried again.
const FORBIDDEN_RETRY: Duration = Duration::from_secs(10);

/// What to watch.
#[derive(Clone, Debug, Default)]
pub struct Source {
    pub path: String,
    pub labels: Option<String>,
    pub fields: Option<String>,
}

pub struct Watch<M, F> {
    pub client: Client,
    pub rewinds: Rewinds,
    pub source: Source,
    pub page_size: u32,
    pub sink: mpsc::Sender<M>,
    /// Wraps an event for `sink`.
    pub wrap: F,
}

enum Step {
    List,
    Follow(Position),
    /// A watch has failed. Whatever broke it may let the next open too, so that must show that it works.
    Retry(Position),
    /// The watch has been silent for long.
    Question(Position),
}

/// What the loop remembers between steps.
struct Progress {
    epoch: Epoch,
    next: Step,
    /// In a row.
    failures: u32,
    /// From then on, silence puts the watch in doubt.
    doubt_at: Instant,
    is_withholding: bool,
}

impl Progress {
    fn new(epoch: Epoch, next: Step) -> Self {
        Self { epoch, next, failures: 0, doubt_at: Instant::now() + LONGEST_SILENCE, is_withholding: false }
    }
}

impl<M, F> Watch<M, F> {
    /// Runs until the receiver is gone. Each watch is asked to end after about `lifetime`, so one that
    /// does not has gone silent.
    pub async fn run<T: Compact>(self, lifetime: Duration)
    where
        F: Fn(Event<T>) -> M,
    {
        self.run_from(Step::List, lifetime).await;
    }

    /// The same, for what tgsync can do without. While that is forbidden, it asks seldom and logs nothing.
    pub async fn run_once_allowed<T: Compact>(self, lifetime: Duration)
    where
        F: Fn(Event<T>) -> M,
    {
        let mut was_forbidden = false;
        let first = loop {
            match self.list().await {
                Ok(position) => break Step::Follow(position),
                Err(error) if was_forbidden || error.has_code(403) => was_forbidden = true,
                Err(_) => break Step::List,
            }
            self.send(Event::Forbidden).await;
            tokio::time::sleep(FORBIDDEN_RETRY).await;
        };
        self.run_from(first, lifetime).await;
    }

    async fn run_from<T: Compact>(self, first: Step, lifetime: Duration)
    where
        F: Fn(Event<T>) -> M,
    {
        let mut progress = Progress::new(Epoch::default(), first);
        while !self.sink.is_closed() {
            tokio::select! {
                biased;
                epoch = self.rewinds.after(progress.epoch) => {
                    self.clear_of_doubt(&mut progress).await;
                    progress = Progress::new(epoch, Step::List);
                    self.send(Event::Rewound(epoch)).await;
                }
                () = self.take_turn(&mut progress, lifetime) => {}
            }
        }
    }

    async fn take_turn<T: Compact>(&self, progress: &mut Progress, lifetime: Duration)
    where
        F: Fn(Event<T>) -> M,
    {
        let began = Instant::now();
        let outcome = match progress.next {
            Step::List => self.list().await.map(|position| {
                progress.doubt_at = Instant::now() + LONGEST_SILENCE;
                progress.next = Step::Follow(position);
            }),
            Step::Follow(from) => {
                let lifetime = lifetime.mul_f64(1.0 + fastrand::f64() / 3.0);
                self.watch_once(from, lifetime, Trust::AtOnce, progress).await
            }
            Step::Retry(from) => self.retry(from, progress).await,
            Step::Question(from) => self.question(from, progress).await,
        };
        let Err(error) = outcome else {
            // A server that ends every watch at once must not be asked in a tight loop.
            return tokio::time::sleep_until(began + FIRST_RETRY).await;
        };
        self.send(if error.has_code(403) { Event::Forbidden } else { Event::Failed }).await;
        let path = &self.source.path;
        if needs_relist(&error) {
            info!(path, "the watch expired; listing again");
            progress.next = Step::List;
        } else if progress.failures.is_multiple_of(16) {
            warn!(path, error = error.to_string(), "the watch failed; retrying");
        }
        let delay = (FIRST_RETRY * 2u32.pow(progress.failures.min(8))).min(LAST_RETRY);
        progress.failures += 1;
        tokio::time::sleep(delay.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
    }

    async fn retry<T: Compact>(&self, from: Position, progress: &mut Progress) -> Result<(), Error>
    where
        F: Fn(Event<T>) -> M,
    {
        match self.check_for_rewind(from, progress.epoch).await {
            // A server that sheds lists may still serve a watch.
            Ok(_) | Err(Error::Refused(_)) => {}
            Err(error) => return Err(error),
        }
        self.watch_once(from, TRIAL, Trust::OnceItWorks, progress).await?;
        match progress.next {
            Step::Retry(_) => Err(Error::Transport("the watch ended at once".into())),
            _ => Ok(()),
        }
    }

    /// A server need not send bookmarks. So only a change that one more watch fails to bring counts against it.
    async fn question<T: Compact>(&self, from: Position, progress: &mut Progress) -> Result<(), Error>
    where
        F: Fn(Event<T>) -> M,
    {
        let check = async {
            let newest = self.check_for_rewind(from, progress.epoch).await?;
            Ok::<_, Error>(newest > from.version && self.has_changed_since(from).await?)
        };
        let owes_an_event = check.await;
        if !matches!(owes_an_event, Ok(true)) {
            if owes_an_event.is_ok() {
                self.clear_of_doubt(progress).await;
            }
            return self.watch_once(from, LONG_ENOUGH_FOR_A_BOOKMARK, Trust::AtOnce, progress).await;
        }
        self.watch_once(from, LAST_CHANCE, Trust::AtOnce, progress).await?;
        if matches!(progress.next, Step::Question(_)) {
            if !std::mem::replace(&mut progress.is_withholding, true) {
                warn!(path = self.source.path, "the API server withholds events; listing until it sends them again");
                self.send(Event::Withholding).await;
            }
            progress.next = Step::List;
        }
        Ok(())
    }

    /// Returns the newest version. The server accepts a watch from a later one, and then sends nothing.
    async fn check_for_rewind(&self, position: Position, epoch: Epoch) -> Result<Version, Error> {
        let newest = self.newest_version().await?;
        if newest < position.version {
            self.rewinds.noticed_in(epoch);
            // The new epoch ends this turn.
            std::future::pending::<()>().await;
        }
        Ok(newest)
    }

    async fn clear_of_doubt<T>(&self, progress: &mut Progress)
    where
        F: Fn(Event<T>) -> M,
    {
        progress.doubt_at = Instant::now() + LONGEST_SILENCE;
        if std::mem::take(&mut progress.is_withholding) {
            info!(path = self.source.path, "no event is missing any more");
            self.send(Event::Delivering).await;
        }
    }

    /// Chooses the next step by how the watch went.
    async fn watch_once<T: Compact>(
        &self,
        from: Position,
        lifetime: Duration,
        trust: Trust,
        progress: &mut Progress,
    ) -> Result<(), Error>
    where
        F: Fn(Event<T>) -> M,
    {
        let (began, mut position) = (Instant::now(), from);
        let outcome = self.follow(&mut position, lifetime, trust).await;
        let (has_lasted, has_moved) = (began.elapsed() >= TRIAL / 2, position != from);
        if has_moved {
            self.clear_of_doubt(progress).await;
        }
        if outcome.is_ok() && has_lasted {
            progress.failures = 0;
        }
        progress.next = if outcome.is_err() || !(has_lasted || has_moved) {
            Step::Retry(position)
        } else if Instant::now() >= progress.doubt_at {
            Step::Question(position)
        } else {
            Step::Follow(position)
        };
        outcome
    }
}

/// The watch cannot resume: its version is too old, or too new for this server.
fn needs_relist(error: &Error) -> bool {
    error.has_code(410)
        || matches!(error, Error::Refused(status) if status.message.contains("Too large resource version"))
}
