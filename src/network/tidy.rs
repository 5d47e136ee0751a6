//! Revoking. A rule goes only if a fresh read shows it marked and a fresh list shows nobody who may need it.

use std::collections::BTreeSet;

use tracing::warn;

use super::{
    Setback, Wish,
    census::{self, Claimant},
    problem,
    rules::{self, Flow},
    spec,
    worker::Worker,
};
use crate::{
    ec2::{Action, Code, GroupId, Rule},
    model::ObjectKey,
    schedule::Pace,
};

/// How many groups one list of bindings vouches for. This bounds its age, and how long new needs wait.
const GROUPS_AT_ONCE: usize = 20;

/// A binding whose needs are not all in the ledgers, with the flows that it may use. `None` is any.
type Claim = (ObjectKey, Option<BTreeSet<Flow>>);

impl Worker<'_> {
    pub async fn tidy(&mut self) {
        if !self.inbox.complete {
            return;
        }
        let mut untidy = Vec::new();
        for id in self.to_tidy.due(usize::MAX) {
            if self.groups.get(&id).is_none_or(|ledger| ledger.fresh && self.surplus(&id).is_empty()) {
                self.tidied(&id, Ok(()));
            } else if untidy.len() < GROUPS_AT_ONCE {
                untidy.push(id);
            }
        }
        if untidy.is_empty() {
            return;
        }
        let claimants = match census::take(self.requests).await {
            Ok(claimants) => claimants,
            Err(error) => {
                let message =
                    format!("no rule is revoked, since the bindings of all namespaces cannot be listed: {error}");
                let result = if error.has_code(403) {
                    warn!("{message}");
                    Ok(())
                } else {
                    Err(Setback { problem: problem(message), pace: Pace::Quick })
                };
                return untidy.iter().for_each(|id| self.tidied(id, result.clone()));
            }
        };
        for id in untidy {
            let result = self.tidy_group(&id, &claimants).await;
            if !self.inbox.complete {
                return;
            }
            self.tidied(&id, result);
        }
    }

    fn tidied(&mut self, id: &GroupId, result: Result<(), Setback>) {
        if let Err(setback) = result {
            warn!(group = %id, "a security group keeps rules that are not needed: {}", setback.problem.message);
            return self.to_tidy.failed(id, setback, &self.settings.retry);
        }
        self.to_tidy.done(id);
        if self.groups.get(id).is_some_and(|ledger| ledger.is_idle()) {
            self.groups.remove(id);
            self.to_open.done(id);
        }
    }

    async fn tidy_group(&mut self, id: &GroupId, claimants: &[Claimant]) -> Result<(), Setback> {
        let mut retried = false;
        loop {
            // EC2 revokes a rule whatever its description, so the marker is checked just before.
            self.gateway.ready(Action::RevokeSecurityGroupIngress).await;
            self.read(std::slice::from_ref(id)).await?;
            let surplus = self.unclaimed(id, claimants);
            let Some(ledger) = self.groups.get(id) else { return Ok(()) };
            let wanted = ledger.wanted(self.settings.restricted_rules);
            if !self.to_open.contains(id) && wanted.iter().any(|rule| ledger.present.lacks(rule)) {
                self.to_open.add(id);
            }
            let replacements = ledger.present.replacements(&wanted, &surplus);
            if !replacements.is_empty() {
                match self.authorize(id, replacements).await {
                    Ok(()) => {}
                    Err(failed) if failed.code == Some(Code::DuplicateRule) && !retried => {
                        retried = true;
                        continue;
                    }
                    Err(failed) if failed.is_refusal => {
                        warn!(group = %id, "a rule stays wider than needed: {}", failed.setback.problem.message);
                    }
                    Err(failed) => return Err(failed.into()),
                }
            }

            let surplus = self.unclaimed(id, claimants);
            let Some(ledger) = self.groups.get_mut(id) else { return Ok(()) };
            let rules = ledger.present.dispensable(&wanted, surplus);
            if rules.is_empty() {
                return Ok(());
            }
            let result = self.gateway.revoke(self.fence, id, &rules).await;
            // Even a failed call may have been applied, so nothing may count on these rules now.
            ledger.present.revoked(&rules);
            ledger.fresh &= result.is_ok();
            match result {
                Ok(()) if ledger.refusals.values().any(|refusal| refusal.for_room) => {
                    self.to_open.add(id);
                    return Ok(());
                }
                Err(failed) if failed.code == Some(Code::NoSuchRule) && !retried => retried = true,
                other => return Ok(other?),
            }
        }
    }

    /// The marked rules that no binding needs, nor leans on until its new needs are met.
    fn surplus(&self, id: &GroupId) -> Vec<Rule> {
        let Some(ledger) = self.groups.get(id) else { return Vec::new() };
        let mut surplus = ledger.present.surplus(&ledger.wanted(self.settings.restricted_rules));
        for (key, former) in &ledger.former {
            // In a full group, a binding's old rules have to make way for its new ones.
            if !(ledger.lacks_room_for(key) && self.resolved(key).is_some()) {
                surplus.retain(|rule| !former.iter().any(|old| rules::overlaps(rule, old)));
            }
        }
        surplus
    }

    /// The surplus to which nobody has a claim, going by the list and by the very latest updates.
    fn unclaimed(&mut self, id: &GroupId, claimants: &[Claimant]) -> Vec<Rule> {
        self.inbox.catch_up();
        if !self.inbox.complete {
            return Vec::new();
        }
        let mut surplus = self.surplus(id);
        for (key, flows) in self.claims(claimants) {
            let before = surplus.len();
            surplus.retain(|rule| flows.as_ref().is_some_and(|flows| !flows.contains(&rules::flow(rule))));
            if surplus.len() < before {
                self.held_for.entry(key).or_default().insert(id.clone());
            }
        }
        surplus
    }

    fn claims(&self, claimants: &[Claimant]) -> Vec<Claim> {
        let accounted_for = |claimant: &Claimant| match self.inbox.settled(&claimant.key) {
            Some((_, Wish::Withdrawn)) => claimant.deleting,
            _ => self.resolved(&claimant.key).is_some_and(|need| claimant.rules.as_deref() == Some(&need.rules)),
        };
        let listed = claimants.iter().filter(|claimant| !accounted_for(claimant));
        let listed = listed.map(|claimant| (claimant.key.clone(), claimant.rules.as_deref().map(spec::flows)));
        // An update can be newer than the list.
        let heard = self.inbox.changed.iter().filter_map(|key| match self.inbox.wishes.get(key)? {
            (_, Wish::Rules(need)) => Some((key.clone(), Some(spec::flows(&need.rules)))),
            _ => None,
        });
        listed.chain(heard).collect()
    }
}
