//! What the soak did and when, to count it and to explain a failure.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use k8s_openapi::jiff::Timestamp;
use testbed::aws::Call;

use super::crew::Crew;

pub struct Diary {
    /// One moment on both clocks. The journal has the first; logs and the audit log have the second.
    anchor: (Instant, Timestamp),
    entries: Mutex<Vec<Entry>>,
}

struct Entry {
    at: Instant,
    kind: String,
    detail: String,
}

impl Diary {
    pub fn new() -> Self {
        Self { anchor: (Instant::now(), Timestamp::now()), entries: Mutex::default() }
    }

    pub fn write(&self, kind: impl Display, detail: impl Display) {
        self.entries().push(Entry { at: Instant::now(), kind: kind.to_string(), detail: detail.to_string() });
    }

    pub fn wall_time(&self, at: Instant) -> Timestamp {
        let (instant, wall) = self.anchor;
        wall + at.duration_since(instant)
    }

    pub fn times_of(&self, kind: impl Display) -> Vec<Instant> {
        let kind = kind.to_string();
        self.entries().iter().filter(|entry| entry.kind == kind).map(|entry| entry.at).collect()
    }

    /// How often each kind of thing was done.
    pub fn summary(&self) -> String {
        let mut counts: BTreeMap<String, usize> = BTreeMap::new();
        for entry in self.entries().iter() {
            *counts.entry(entry.kind.clone()).or_default() += 1;
        }
        counts.iter().map(|(kind, count)| format!("{kind} {count}")).collect::<Vec<_>>().join(", ")
    }

    /// Puts the entries, the calls and every log line on one timeline, in a file that outlives the run.
    pub fn save(&self, calls: &[Call], crew: &Crew) -> anyhow::Result<PathBuf> {
        let line = |at, text: String| format!("{:.6} {text}\n", self.wall_time(at));
        let mut lines: Vec<_> = self
            .entries()
            .iter()
            .map(|entry| line(entry.at, format!("SOAK {} {}", entry.kind, entry.detail)))
            .collect();
        for Call { caller, action, group, targets, arrived, applied, outcome, .. } in calls {
            let (group, took) = (group.as_deref().unwrap_or_default(), applied.map(|applied| applied - *arrived));
            lines.push(line(*arrived, format!("AWS {caller} {action:?} {group} {targets:?}: {outcome:?} {took:.0?}")));
        }
        for replica in crew.everyone() {
            lines.extend(replica.log().lines().map(|line| format!("{line} [{}]\n", replica.name())));
        }
        lines.sort();
        let (_, path) = tempfile::NamedTempFile::with_prefix("tgsync-soak-")?.keep()?;
        fs::write(&path, lines.concat())?;
        Ok(path)
    }

    fn entries(&self) -> MutexGuard<'_, Vec<Entry>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
