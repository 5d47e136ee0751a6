//! Routes what is heard of other writers: LBC, and other installs of tgsync.

use std::{collections::BTreeMap, time::Duration};

use super::{Engine, Input};
use crate::{
    cluster::index::Change,
    leader::{Leadership, installs::Census},
    model::{ObjectKey, Term, Timestamp},
    sync::context::Rival,
};

/// How often the bindings that are conceded to another install are looked at.
const REVIEW_INTERVAL: Duration = Duration::from_secs(1);

/// What may give another install away about one binding, from before an input.
pub(super) struct Traces {
    key: ObjectKey,
    labels: Option<BTreeMap<String, String>>,
    last_write: Option<(Term, Timestamp)>,
}

impl Engine {
    /// Whether mode `own` behaves as `assist` just now.
    pub fn yields_to_lbc(&self) -> bool {
        self.cx.policy.yields_to_lbc
    }

    /// The present term, unless the security group rules are LBC's or the install is paused.
    pub fn term_for_security_groups(&self) -> Option<&Leadership> {
        self.cx.role.leadership().filter(|_| self.cx.policy.manages_security_groups && !self.cx.is_paused)
    }

    /// How many bindings each other install has.
    pub fn rivals(&self) -> BTreeMap<Rival, usize> {
        let mut counts = BTreeMap::new();
        if self.cx.installs.has_no_rival() {
            return counts;
        }
        for rival in self.bindings.iter().filter_map(|it| self.cx.installs.rival_for(&it.key, &self.cx.index)) {
            *counts.entry(rival).or_default() += 1;
        }
        counts
    }

    /// A change of policy ends the term, so that the next goes by the records and their intents.
    pub(super) fn lbc_came_or_went(&mut self, lbc_runs: bool) {
        let Some(policy) = self.cx.policy.changed_for_lbc(&self.cx.config, lbc_runs) else { return };
        self.end_term();
        self.cx.policy = policy;
        self.bindings.policy_changed(&mut self.work);
        for tracked in self.bindings.iter() {
            self.rules.binding_ended(&tracked.key, &mut self.out);
        }
    }

    pub(super) fn census_changed(&mut self, census: Census) {
        let bindings = self.binding_keys();
        let changed = self.cx.installs.census_changed(census, &bindings, &self.cx.index);
        self.work.replan_all(&changed);
    }

    fn binding_keys(&self) -> Vec<ObjectKey> {
        self.bindings.iter().map(|tracked| tracked.key.clone()).collect()
    }

    /// `None` unless the input can show another install at work.
    pub(super) fn traces_before(&self, input: &Input) -> Option<Traces> {
        let feeds = &self.cx.index.feeds;
        if !self.cx.installs.must_watch_writes() || !feeds.is_synced() || feeds.is_rewinding() {
            return None;
        }
        let key = match input {
            Input::Cluster(_, Change::Binding(event)) => event.key()?,
            Input::Cluster(_, Change::Record(event)) => event.key()?,
            // The reply to a write that lost shows the record that it lost to.
            Input::Kube(job, _) => &job.key,
            _ => return None,
        };
        Some(self.traces(key))
    }

    fn traces(&self, key: &ObjectKey) -> Traces {
        let record = self.cx.index.record(key);
        Traces {
            key: key.clone(),
            labels: self.cx.index.binding(key).map(|binding| binding.labels.clone()),
            last_write: record.map(|record| (record.status.writer.clone(), record.status.reconciled_at)),
        }
    }

    /// A change of the binding or its record has it planned again anyway.
    pub(super) fn compare_traces(&mut self, before: Traces) {
        let Traces { key, labels, last_write } = self.traces(&before.key);
        let cx = &mut self.cx;
        if labels.is_none() {
            return cx.installs.binding_gone(&key);
        }
        let Some(record) = cx.index.record(&key) else { return };
        if labels != before.labels {
            cx.installs.binding_relabelled(&key, cx.now);
        } else if last_write != before.last_write {
            let earlier_writer = before.last_write.as_ref().map(|(writer, _)| writer);
            cx.installs.record_written(&key, record, earlier_writer, cx.role.term(), cx.now);
        }
    }

    /// Comes before any call of a step. The first review waits for the census and the first lists.
    pub(super) fn review_installs(&mut self) {
        if !self.cx.installs.is_counted() || !self.cx.index.feeds.is_synced() {
            return;
        }
        if self.next_review.is_none() {
            self.settle();
            for key in self.binding_keys() {
                if let Some(record) = self.cx.index.record(&key) {
                    self.cx.installs.binding_found(&key, record);
                }
                if self.cx.other_install_of(&key).is_some() {
                    self.work.replan(&key);
                }
            }
        }
        if self.next_review.is_none_or(|at| at <= self.cx.now) {
            let taken = self.cx.installs.take_neglected(&self.cx.index, self.cx.now);
            self.work.replan_all(&taken);
            self.next_review = Some(self.cx.now + REVIEW_INTERVAL);
        }
        if let Some(at) = self.next_review.filter(|_| self.cx.installs.has_concessions()) {
            self.out.wake_at(at);
        }
    }
}
