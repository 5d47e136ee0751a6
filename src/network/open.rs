//! Reading groups, and authorizing the rules that they lack.

use std::collections::BTreeMap;

use ipnet::IpNet;
use tracing::warn;

use super::{
    Setback,
    gateway::Failed,
    ledger::Refusal,
    rules::{Present, Rules},
    worker::Worker,
};
use crate::{
    ec2::{Code, Filter, GroupId, MAX_FILTER_VALUES, Rule, Source},
    model::ObjectKey,
    schedule::Pace,
};

/// How many groups one pass serves before it looks for news.
const GROUPS_AT_ONCE: usize = MAX_FILTER_VALUES;

impl Worker<'_> {
    /// Serves the groups that are due, and says whether one was at its quota.
    pub async fn open(&mut self) -> bool {
        let due = self.to_open.due(GROUPS_AT_ONCE);
        let stale = due.iter().filter(|id| self.groups.get(*id).is_some_and(|ledger| !ledger.fresh));
        let read = self.read(&stale.cloned().collect::<Vec<_>>()).await;
        let mut full = false;
        for id in due {
            let result = match (&read, self.groups.get(&id)) {
                (Err(setback), Some(ledger)) if !ledger.fresh => Err(setback.clone()),
                _ => self.open_group(&id).await,
            };
            match result {
                Ok(()) => self.to_open.done(&id),
                Err(setback) => {
                    warn!(group = %id, "a security group may lack rules: {}", setback.problem.message);
                    self.to_open.failed(&id, setback, &self.settings.retry);
                }
            }
            if let Some(ledger) = self.groups.get(&id) {
                full |= ledger.refusals.values().any(|refusal| refusal.for_room);
                self.to_answer.extend(ledger.needs.keys().cloned());
                if ledger.fresh {
                    self.to_tidy.add(&id);
                }
            }
        }
        full
    }

    /// Reads groups in one call. A group that no longer exists has no rules.
    pub async fn read(&mut self, ids: &[GroupId]) -> Result<(), Setback> {
        if ids.is_empty() {
            return Ok(());
        }
        let found = self.gateway.groups(&[Filter::new("group-id", ids)]).await?;
        let mut found: BTreeMap<_, _> = found.into_iter().map(|group| (group.id, group.rules)).collect();
        for id in ids {
            if let Some(ledger) = self.groups.get_mut(id) {
                (ledger.present, ledger.fresh) = (Present::new(found.remove(id).unwrap_or_default()), true);
            }
        }
        Ok(())
    }

    /// Each binding's rules go in a call of their own, because EC2 refuses a call as a whole.
    async fn open_group(&mut self, id: &GroupId) -> Result<(), Setback> {
        let Some(ledger) = self.groups.get_mut(id) else { return Ok(()) };
        let wanted = ledger.wanted(self.settings.restricted_rules);
        let mut keys: Vec<_> = ledger.needs.keys().cloned().collect();
        keys.sort_by_key(|key| ledger.refusals.contains_key(key));
        let mut refused = Vec::new();
        for key in keys {
            let refusal = self.open_for(id, &key, &wanted, &mut refused).await?;
            let Some(ledger) = self.groups.get_mut(id) else { break };
            match refusal {
                Some(refusal) => ledger.refusals.insert(key, refusal),
                None => ledger.refusals.remove(&key),
            };
        }
        match refused.into_iter().next() {
            Some((_, Refusal { problem, .. })) => Err(Setback { problem, pace: Pace::Slow }),
            None => Ok(()),
        }
    }

    /// `refused` holds the calls that have just failed, so that ones bound to fail alike are not made.
    async fn open_for(
        &mut self,
        id: &GroupId,
        key: &ObjectKey,
        wanted: &Rules,
        refused: &mut Vec<(Vec<Rule>, Refusal)>,
    ) -> Result<Option<Refusal>, Setback> {
        let mut reloaded = false;
        loop {
            let rules = self.groups.get(id).map(|ledger| ledger.lacking(key, wanted)).unwrap_or_default();
            if rules.is_empty() {
                return Ok(None);
            }
            let alike = |(other, refusal): &&(Vec<Rule>, Refusal)| {
                *other == rules || refusal.for_room && room_taken(other) == room_taken(&rules)
            };
            if let Some((_, refusal)) = refused.iter().find(alike) {
                return Ok(Some(refusal.clone()));
            }
            let Err(failed) = self.authorize(id, rules.clone()).await else { return Ok(None) };
            match failed.code {
                Some(Code::DuplicateRule | Code::TooManyRules) if !reloaded => {
                    self.read(std::slice::from_ref(id)).await?;
                    reloaded = true;
                }
                _ if failed.is_refusal => {
                    let for_room = failed.code == Some(Code::TooManyRules);
                    let refusal = Refusal { problem: failed.setback.problem, for_room };
                    refused.push((rules, refusal.clone()));
                    return Ok(Some(refusal));
                }
                _ => return Err(failed.into()),
            }
        }
    }

    pub async fn authorize(&mut self, id: &GroupId, rules: Vec<Rule>) -> Result<(), Failed> {
        let result = self.gateway.authorize(self.fence, id, &rules).await;
        if let Some(ledger) = self.groups.get_mut(id) {
            match &result {
                Ok(()) => ledger.present.authorized(rules),
                Err(failed) => ledger.fresh &= failed.is_refusal,
            }
        }
        result
    }
}

/// The quota counts IPv4 and IPv6 apart, and a rule from a group in both.
fn room_taken(rules: &[Rule]) -> (usize, usize) {
    let v4 = rules.iter().filter(|rule| !matches!(rule.source, Source::Block(IpNet::V6(_))));
    let v6 = rules.iter().filter(|rule| !matches!(rule.source, Source::Block(IpNet::V4(_))));
    (v4.count(), v6.count())
}
