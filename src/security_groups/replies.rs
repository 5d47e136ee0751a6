//! What each binding is told about its request, and when.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use tokio::sync::mpsc;

use super::{
    bindings::Bindings, groups::Groups, inbox::Inbox, leftovers::LeftoverSearch, messages::RuleReply,
    progress::Progress,
};
use crate::model::{ObjectKey, Problem};

pub struct Replies {
    sender: mpsc::UnboundedSender<RuleReply>,
    /// The bindings whose result may have changed.
    to_check: BTreeSet<ObjectKey>,
    /// The revision and the result that each binding last heard.
    last_sent: BTreeMap<ObjectKey, (u64, Result<(), Problem>)>,
}

impl Replies {
    pub fn new(sender: mpsc::UnboundedSender<RuleReply>) -> Self {
        Self { sender, to_check: BTreeSet::new(), last_sent: BTreeMap::new() }
    }

    pub fn result_may_change(&mut self, key: &ObjectKey) {
        self.to_check.insert(key.clone());
    }

    pub fn binding_forgotten(&mut self, key: &ObjectKey) {
        self.to_check.remove(key);
        self.last_sent.remove(key);
    }

    pub fn take_to_check(&mut self) -> BTreeSet<ObjectKey> {
        mem::take(&mut self.to_check)
    }

    /// Sends nothing while the request is pending, nor a reply that repeats the last one.
    pub fn report(&mut self, key: ObjectKey, revision: u64, progress: Progress) {
        let result = match progress {
            Progress::Done => Ok(()),
            Progress::Failed(problem) => Err(problem),
            Progress::Pending => return,
        };
        let reply = (revision, result.clone());
        if self.last_sent.get(&key) == Some(&reply) {
            return;
        }
        self.last_sent.insert(key.clone(), reply);
        // A receiver that has gone is shutting down, and closes the updates as well.
        let _ = self.sender.send(RuleReply { key, revision, result });
    }
}

/// How far a request for rules has come.
pub fn rules_progress(key: &ObjectKey, bindings: &Bindings, groups: &Groups) -> Progress {
    match bindings.problem(key) {
        Some(problem) => Progress::Failed(problem.clone()),
        None => groups.authorize_progress(key),
    }
}

/// How far the revoking of a withdrawn binding's rules has come.
pub fn withdrawal_progress(
    key: &ObjectKey,
    inbox: &Inbox,
    bindings: &Bindings,
    groups: &Groups,
    leftovers: &LeftoverSearch,
) -> Progress {
    if !inbox.is_complete() {
        return Progress::Pending;
    }
    if bindings.was_met_this_term(key) {
        return groups.revoke_progress(key);
    }
    // Its rules are an earlier leader's, and could be in any group.
    Progress::of_all([leftovers.progress(), groups.overall_revoke_progress()])
}
