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
use requests::{Gap, Trust};
pub use rewinds::{Epoch, Rewinds};
use tokio::sync::mpsc;
use tracing::{info, warn};

use super::{Error, objects::Compact};
use crate::model::{Instant, Version};

/// The lifetime of a watch that must show that it works.
const TRIAL: Duration = Duration::from_secs(1);
/// A watch that has brought neither an event nor a bookmark for this long is in doubt.
const LONGEST_SILENCE: Duration = Duration::from_secs(10);
/// The lifetime of a watch that is in doubt. The server sends a bookmark 2 s before the end.
const LAST_CHANCE: Duration = Duration::from_secs(6);
/// A server need not send bookmarks. Lists that only show that take at most one part in so many of the time.
const SILENCE_PER_LIST: u32 = 20;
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
    List(Option<Gap>),
    Follow(Version),
    /// A watch has failed. Whatever broke it may let the next open too, so that must show that it works.
    Retry(Version),
    /// The watch has been silent for long.
    Question(Version),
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
        self.run_from(Step::List(None), lifetime).await;
    }

    /// The same, for what tgsync can do without. While that is forbidden, it asks seldom and logs nothing.
    pub async fn run_once_allowed<T: Compact>(self, lifetime: Duration)
    where
        F: Fn(Event<T>) -> M,
    {
        let mut was_forbidden = false;
        let first = loop {
            match self.list(None).await {
                Ok(listing) => break Step::Follow(listing.version),
                Err(error) if was_forbidden || error.has_code(403) => was_forbidden = true,
                Err(_) => break Step::List(None),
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
                    progress = Progress::new(epoch, Step::List(None));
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
            Step::List(gap) => self.relist(gap, progress).await,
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
            progress.next = Step::List(None);
        } else if progress.failures.is_multiple_of(16) {
            warn!(path, error = error.to_string(), "the watch failed; retrying");
        }
        if let Step::Question(from) = progress.next {
            progress.next = Step::Retry(from);
        }
        let delay = (FIRST_RETRY * 2u32.pow(progress.failures.min(8))).min(LAST_RETRY);
        progress.failures += 1;
        tokio::time::sleep(delay.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
    }

    async fn relist<T: Compact>(&self, gap: Option<Gap>, progress: &mut Progress) -> Result<(), Error>
    where
        F: Fn(Event<T>) -> M,
    {
        let began = Instant::now();
        let listing = self.list(gap).await?;
        if listing.fills_the_gap && !progress.is_withholding {
            warn!(path = self.source.path, "the API server withholds events; listing until it sends them again");
            progress.is_withholding = true;
        }
        let was_for_nothing = gap.is_some() && !progress.is_withholding;
        let rest = if was_for_nothing { began.elapsed() * SILENCE_PER_LIST } else { Duration::ZERO };
        progress.doubt_at = Instant::now() + rest.max(LONGEST_SILENCE);
        progress.next = Step::Follow(listing.version);
        Ok(())
    }

    async fn retry<T: Compact>(&self, from: Version, progress: &mut Progress) -> Result<(), Error>
    where
        F: Fn(Event<T>) -> M,
    {
        self.check_for_rewind(from, progress.epoch).await?;
        self.watch_once(from, TRIAL, Trust::OnceItWorks, progress).await?;
        match progress.next {
            Step::Retry(_) => Err(Error::Transport("the watch ended at once".into())),
            _ => Ok(()),
        }
    }

    /// If the store has moved on, one more watch must bring a bookmark at least. Otherwise a list shows what it hid.
    async fn question<T: Compact>(&self, from: Version, progress: &mut Progress) -> Result<(), Error>
    where
        F: Fn(Event<T>) -> M,
    {
        let newest = self.check_for_rewind(from, progress.epoch).await?;
        if newest == from {
            progress.doubt_at = Instant::now() + LONGEST_SILENCE;
        }
        self.watch_once(from, LAST_CHANCE, Trust::AtOnce, progress).await?;
        if matches!(progress.next, Step::Question(_)) {
            progress.next = Step::List(Some(Gap { after: from, through: newest }));
        }
        Ok(())
    }

    /// Returns the newest version. The server accepts a watch from a later one, and then sends nothing.
    async fn check_for_rewind(&self, position: Version, epoch: Epoch) -> Result<Version, Error> {
        let newest = self.newest_version().await?;
        if newest < position {
            self.rewinds.noticed_in(epoch);
            // The new epoch ends this turn.
            std::future::pending::<()>().await;
        }
        Ok(newest)
    }

    /// Chooses the next step by how the watch went.
    async fn watch_once<T: Compact>(
        &self,
        from: Version,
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
            progress.doubt_at = Instant::now() + LONGEST_SILENCE;
            if std::mem::take(&mut progress.is_withholding) {
                info!(path = self.source.path, "the API server sends events again");
                self.send(Event::Delivering).await;
            }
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
