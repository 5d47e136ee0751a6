//! Decides when to page through the account's groups, on leaders and standbys alike.
//!
//! The tagging API costs no load-balancing quota, so it is the one that is polled.
//! DescribeTargetGroups follows at start, when that poll shows a new group or leaves out one that is
//! bound by name, and for as long as the poll fails.

use std::time::Duration;

use super::Call;
use crate::{
    config,
    model::Instant,
    schedule::{Backoff, Pace},
};

/// Standbys cannot see what the leader spends, so they keep well under the account's rate.
const STANDBY_PAGE_GAP: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::EnumIter)]
#[strum(serialize_all = "snake_case")]
pub enum Source {
    Describe,
    Tagging,
}

#[derive(Debug)]
struct Sweep {
    /// When the next page is due. `None` while one is in flight, or if the source is off.
    due: Option<Instant>,
    marker: Option<String>,
    backoff: Backoff,
    finished_at: Option<Instant>,
}

#[derive(Debug)]
pub struct Warmer {
    sweeps: [Sweep; 2],
    interval: Duration,
    /// A tagging sweep has met a group that the cache lacked, and no DescribeTargetGroups has followed yet.
    news: bool,
}

impl Warmer {
    pub fn new(cache: &config::Cache, now: Instant) -> Self {
        let sweep =
            |on: bool| Sweep { due: on.then_some(now), marker: None, backoff: Backoff::default(), finished_at: None };
        Self { sweeps: [sweep(true), sweep(cache.tagging_api)], interval: *cache.refresh_interval, news: false }
    }

    pub fn due(&self, source: Source) -> Option<Instant> {
        self.sweeps[source as usize].due
    }

    pub fn finished_at(&self, source: Source) -> Option<Instant> {
        self.sweeps[source as usize].finished_at
    }

    pub fn start_page(&mut self, source: Source) -> Call {
        let sweep = &mut self.sweeps[source as usize];
        sweep.due = None;
        Call::Page(source, sweep.marker.clone())
    }

    pub fn heard_of_new_group(&mut self) {
        self.news = true;
    }

    pub fn page_done(&mut self, source: Source, next: Option<String>, leading: bool, now: Instant) {
        let sweep = &mut self.sweeps[source as usize];
        sweep.backoff = Backoff::default();
        sweep.marker = next;
        if sweep.marker.is_some() {
            let shares_quota = source == Source::Describe && !leading;
            sweep.due = Some(if shares_quota { now + STANDBY_PAGE_GAP } else { now });
            return;
        }
        sweep.due = Some(now + self.interval);
        let first = sweep.finished_at.replace(now).is_none();
        // The first sweeps of both sources run side by side, so everything is news to that one.
        if source == Source::Tagging {
            self.news &= !first;
            let describe = &mut self.sweeps[Source::Describe as usize];
            if describe.finished_at.is_some() && describe.marker.is_none() && describe.due.is_some() {
                describe.due = Some(if std::mem::take(&mut self.news) { now } else { now + self.interval * 2 });
            }
        } else if self.finished_at(Source::Tagging).is_some_and(|at| now - at < self.interval) {
            self.sweeps[source as usize].due = Some(now + self.interval * 2);
        }
    }

    /// Returns whether this is the first failure in a row.
    pub fn page_failed(&mut self, source: Source, pace: Pace, retry: &config::Retry, now: Instant) -> bool {
        let sweep = &mut self.sweeps[source as usize];
        // A refusal may be of the marker itself, which expires.
        if pace == Pace::Slow {
            sweep.marker = None;
        }
        // Nothing waits on a sweep, so even an outage is retried slowly.
        sweep.backoff.fail(now, Pace::Slow, retry);
        sweep.due = Some(sweep.backoff.waiting(now).unwrap_or(now));
        sweep.backoff.failures() == 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sweep(warmer: &mut Warmer, source: Source, now: Instant) {
        assert_eq!(warmer.start_page(source), Call::Page(source, None));
        warmer.page_done(source, None, false, now);
    }

    #[test]
    fn groups_are_described_again_only_when_tagging_shows_a_new_one() {
        let cache = config::Cache::default();
        let mut now = Instant::now();
        let mut warmer = Warmer::new(&cache, now);
        warmer.heard_of_new_group();
        sweep(&mut warmer, Source::Tagging, now);
        sweep(&mut warmer, Source::Describe, now);
        for _ in 0..5 {
            now = warmer.due(Source::Tagging).unwrap();
            assert!(warmer.due(Source::Describe).unwrap() > now);
            sweep(&mut warmer, Source::Tagging, now);
        }
        warmer.heard_of_new_group();
        sweep(&mut warmer, Source::Tagging, now);
        assert_eq!(warmer.due(Source::Describe), Some(now));
    }

    #[test]
    fn news_that_comes_while_groups_are_being_described_is_kept() {
        let now = Instant::now();
        let mut warmer = Warmer::new(&config::Cache::default(), now);
        sweep(&mut warmer, Source::Tagging, now);
        warmer.start_page(Source::Describe);
        warmer.heard_of_new_group();
        sweep(&mut warmer, Source::Tagging, now);
        warmer.page_done(Source::Describe, None, false, now);
        sweep(&mut warmer, Source::Tagging, now);
        assert_eq!(warmer.due(Source::Describe), Some(now));
    }

    #[test]
    fn without_tagging_groups_are_described_every_interval() {
        let cache = config::Cache { tagging_api: false, ..Default::default() };
        let now = Instant::now();
        let mut warmer = Warmer::new(&cache, now);
        sweep(&mut warmer, Source::Describe, now);
        assert_eq!(warmer.due(Source::Tagging), None);
        assert_eq!(warmer.due(Source::Describe), Some(now + *cache.refresh_interval));
    }
}
