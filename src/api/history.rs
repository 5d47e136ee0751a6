//! A group's latest decisions, which ride on writes of its record that are made anyway.

use serde::{Deserialize, Serialize};

use crate::model::{Name, Target, Timestamp};

pub const ANNOTATION: &str = "tgsync.dev/history";
/// How many entries a record keeps.
pub const LENGTH: usize = 10;

/// The annotation's JSON. Every replica holds it for every group, and as text it is smallest.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct History(Box<str>);

/// Action and reason are free text here, so that a command can read those of a later daemon.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub at: Timestamp,
    pub action: Box<str>,
    /// The first few.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub targets: Vec<Subject>,
    /// How many more there were.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub more: Option<usize>,
    pub why: Box<str>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Subject {
    pub target: Target,
    /// Of its pod or node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<Name>,
}

impl History {
    pub fn new(text: &str) -> Self {
        Self(text.into())
    }

    /// `None` if it is empty.
    pub fn text(&self) -> Option<&str> {
        Some(&*self.0).filter(|text| !text.is_empty())
    }

    /// Oldest first. A damaged annotation has none.
    pub fn entries(&self) -> Vec<Entry> {
        serde_json::from_str(&self.0).unwrap_or_default()
    }

    /// Some of `newer` may be in it already.
    pub fn followed_by(&self, newer: &[Entry]) -> Self {
        if newer.is_empty() {
            return self.clone();
        }
        let mut all = self.entries();
        all.retain(|entry| !newer.contains(entry));
        all.extend_from_slice(newer);
        all.dedup_by(|later, earlier| later.repeats(earlier));
        let kept = &all[all.len().saturating_sub(LENGTH)..];
        Self(serde_json::to_string(kept).unwrap_or_default().into())
    }
}

impl Entry {
    /// A hold or a failure is decided again and again. A write that succeeds twice is news twice.
    pub fn repeats(&self, earlier: &Self) -> bool {
        self.targets.is_empty() && (&self.action, &self.why) == (&earlier.action, &earlier.why)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(number: usize) -> Entry {
        Entry {
            at: Timestamp::default(),
            action: "hold".into(),
            targets: Vec::new(),
            more: None,
            why: number.to_string().into(),
        }
    }

    #[test]
    fn it_keeps_the_newest_entries_once_each_and_outlives_damage() {
        let entries = |numbers: std::ops::Range<usize>| numbers.map(entry).collect::<Vec<_>>();
        let history = History::new("not JSON").followed_by(&entries(0..8)).followed_by(&entries(6..13));
        assert_eq!(history.entries(), entries(3..13));
        let again = Entry { at: Timestamp::MAX, ..entry(12) };
        assert_eq!(history.followed_by(&[again]), history);
    }
}
