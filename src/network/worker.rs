//! One term of leadership: turns wishes into needs for each group, and answers them.
//!
//! It makes one call at a time, so no group has two writers. All that it knows of EC2 ends with
//! the term, since another leader may write before the next.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
    time::Duration,
};

use tokio::sync::mpsc;

use super::{
    Host, Need, Outcome, Setback, Settings, Wish,
    agenda::Agenda,
    gateway::Gateway,
    inbox::Inbox,
    ledger::Ledger,
    locate::{Locator, Query},
    rules::Rules,
    spec,
    sweep::Sweep,
};
use crate::{
    cluster::requests::Requests,
    ec2::GroupId,
    leader::Fence,
    model::{Instant, Name, ObjectKey, Problem},
};

type Verdict = Result<(), Problem>;

pub struct Worker<'a> {
    pub settings: &'a Settings,
    pub gateway: &'a mut Gateway,
    pub requests: &'a Requests,
    pub inbox: &'a mut Inbox,
    pub fence: &'a Fence,
    outcomes: &'a mpsc::UnboundedSender<Outcome>,
    pub locator: Locator,
    pub sweep: Sweep,
    bindings: BTreeMap<ObjectKey, Served>,
    pub groups: BTreeMap<GroupId, Ledger>,
    to_place: Agenda<ObjectKey>,
    pub to_open: Agenda<GroupId>,
    pub to_tidy: Agenda<GroupId>,
    /// Bindings whose answer may have changed.
    pub to_answer: BTreeSet<ObjectKey>,
    /// For each binding, the groups that keep a rule only because it might need it.
    pub held_for: BTreeMap<ObjectKey, BTreeSet<GroupId>>,
}

#[derive(Default)]
struct Served {
    /// Where its hosts were found, so that an update looks up only new ones.
    hosts: BTreeMap<Host, GroupId>,
    /// Its hosts are to be looked up again.
    outdated: bool,
    /// The groups whose ledgers mention it.
    groups: BTreeSet<GroupId>,
    /// Its needs have been met in this term, so `groups` is everywhere that it has rules.
    traced: bool,
    /// Why its needs are not fully known.
    problem: Option<Problem>,
    answer: Option<(u64, Verdict)>,
}

impl<'a> Worker<'a> {
    pub fn new(
        settings: &'a Settings,
        gateway: &'a mut Gateway,
        requests: &'a Requests,
        inbox: &'a mut Inbox,
        outcomes: &'a mpsc::UnboundedSender<Outcome>,
        fence: &'a Fence,
    ) -> Self {
        inbox.changed = inbox.wishes.keys().cloned().collect();
        inbox.forgotten = Some(BTreeSet::new());
        Self {
            settings,
            gateway,
            requests,
            inbox,
            fence,
            outcomes,
            locator: Locator::default(),
            sweep: Sweep::new(),
            bindings: BTreeMap::new(),
            groups: BTreeMap::new(),
            to_place: Agenda::new(),
            to_open: Agenda::new(),
            to_tidy: Agenda::new(),
            to_answer: BTreeSet::new(),
            held_for: BTreeMap::new(),
        }
    }

    /// Returns when no more updates will come.
    pub async fn run(mut self, reread: Duration) {
        let mut reread_at = Instant::now() + reread;
        loop {
            self.pass().await;
            let removals = [self.to_tidy.next(), self.sweep.next()].map(|due| due.filter(|_| self.inbox.complete));
            let news = self.inbox.has_news().then(Instant::now);
            let due = [news, self.to_place.next(), self.to_open.next()].into_iter().chain(removals).flatten();
            tokio::select! {
                biased;
                open = self.inbox.wait() => if !open { return },
                () = tokio::time::sleep_until(due.fold(reread_at, Instant::min)) => {}
            }
            if reread_at <= Instant::now() {
                self.doubt_everything();
                reread_at = Instant::now() + reread;
            }
        }
    }

    async fn pass(&mut self) {
        self.take_news();
        self.place().await;
        if self.open().await {
            // A group is full. Its bindings hear of that only if revoking makes no room.
            self.tidy().await;
            self.open().await;
        }
        self.answer();
        self.sweep().await;
        self.tidy().await;
        self.answer();
    }

    fn doubt_everything(&mut self) {
        self.locator.clear_cache();
        for (key, served) in &mut self.bindings {
            served.outdated = true;
            self.to_place.add(key);
        }
        for (id, ledger) in &mut self.groups {
            ledger.fresh = false;
            self.to_open.add(id);
        }
        self.held_for.clear();
    }

    fn take_news(&mut self) {
        self.inbox.catch_up();
        for key in self.inbox.forgotten.replace(BTreeSet::new()).unwrap_or_default() {
            self.withdraw(&key);
            self.bindings.remove(&key);
        }
        for key in mem::take(&mut self.inbox.changed) {
            self.bindings.entry(key.clone()).or_default();
            match self.inbox.wishes.get(&key) {
                Some((_, Wish::Rules(_))) => self.to_place.add(&key),
                Some((_, Wish::Withdrawn)) => self.withdraw(&key),
                Some((_, Wish::Unknown)) | None => {}
            }
        }
    }

    fn withdraw(&mut self, key: &ObjectKey) {
        self.assign(key, &BTreeSet::new(), &Arc::default());
        self.release(key);
        self.to_place.done(key);
        self.to_answer.insert(key.clone());
        if let Some(served) = self.bindings.get_mut(key) {
            served.hosts.clear();
        }
    }

    /// Works out which rules the due bindings need in which groups, with their lookups batched.
    async fn place(&mut self) {
        let (mut valid, mut queries) = (Vec::new(), BTreeSet::new());
        for key in self.to_place.due(usize::MAX) {
            let (Some((_, Wish::Rules(need))), Some(served)) =
                (self.inbox.wishes.get(&key), self.bindings.get_mut(&key))
            else {
                self.to_place.done(&key);
                continue;
            };
            self.to_answer.insert(key.clone());
            match spec::expand(need) {
                Ok(rules) => {
                    let hosts = need.hosts.iter().filter(|_| !rules.is_empty());
                    let asked = hosts.filter(|host| served.outdated || !served.hosts.contains_key(host));
                    let vpc = search_vpc(need, &self.locator);
                    let asked: Vec<Query> = asked.map(|host| (host.clone(), vpc.clone())).collect();
                    served.hosts.retain(|host, _| !rules.is_empty() && need.hosts.contains(host));
                    queries.extend(asked.iter().cloned());
                    valid.push((key, rules, asked));
                }
                // Only an update can mend it. Until then its earlier needs stand.
                Err(problem) => {
                    served.problem = Some(problem);
                    self.to_place.done(&key);
                }
            }
        }
        let found = self.locator.locate(self.gateway, self.settings, queries).await;
        for (key, rules, asked) in valid {
            let answers = asked.iter().filter_map(|query| Some((&query.0, found.get(query)?)));
            self.settle(&key, rules, answers);
        }
    }

    fn settle<'b>(
        &mut self,
        key: &ObjectKey,
        rules: Rules,
        answers: impl Iterator<Item = (&'b Host, &'b Result<GroupId, Setback>)>,
    ) {
        let Some(served) = self.bindings.get_mut(key) else { return };
        (served.outdated, served.problem) = (false, None);
        let mut retry = None;
        for (host, answer) in answers {
            match answer {
                Ok(group) => drop(served.hosts.insert(host.clone(), group.clone())),
                // A host that was found before stays where it was until the next reread.
                Err(_) if served.hosts.contains_key(host) => {}
                Err(setback) => retry = retry.or(Some(setback)),
            }
        }
        match retry {
            Some(setback) => {
                served.problem = Some(setback.problem.clone());
                self.to_place.failed(key, setback.clone(), &self.settings.retry);
            }
            None => self.to_place.done(key),
        }
        let groups = served.hosts.values().cloned().collect();
        self.assign(key, &groups, &Arc::new(rules));
    }

    /// Makes the binding need `rules` in `groups`, and nothing elsewhere.
    fn assign(&mut self, key: &ObjectKey, groups: &BTreeSet<GroupId>, rules: &Arc<Rules>) {
        let Some(served) = self.bindings.get_mut(key) else { return };
        served.groups.retain(|id| self.groups.contains_key(id));
        served.groups.extend(groups.iter().cloned());
        for id in &served.groups {
            if self.groups.entry(id.clone()).or_default().set(key, groups.contains(id).then_some(rules)) {
                self.to_open.add(id);
            }
        }
    }

    /// Lets go of the rules that were kept for the binding's sake, beyond its present needs.
    fn release(&mut self, key: &ObjectKey) {
        for id in self.bindings.get(key).iter().flat_map(|served| &served.groups) {
            if self.groups.get_mut(id).and_then(|ledger| ledger.former.remove(key)).is_some() {
                self.to_tidy.add(id);
            }
        }
        for id in self.held_for.remove(key).unwrap_or_default() {
            self.to_tidy.add(&id);
        }
    }

    /// The binding's need, if the ledgers hold all of it and EC2 has found no fault with it.
    pub fn resolved(&self, key: &ObjectKey) -> Option<&Need> {
        let (Some((_, Wish::Rules(need))), Some(served)) = (self.inbox.settled(key), self.bindings.get(key)) else {
            return None;
        };
        let mut refusals = served.groups.iter().filter_map(|id| self.groups.get(id)?.refusals.get(key));
        (served.problem.is_none() && refusals.all(|refusal| refusal.for_room)).then_some(need)
    }

    fn answer(&mut self) {
        if !self.fence.is_open(Instant::now()) {
            return;
        }
        for key in mem::take(&mut self.to_answer) {
            let (Some((revision, wish)), Some(served)) = (self.inbox.settled(&key), self.bindings.get(&key)) else {
                continue;
            };
            let (revision, withdrawn) = (*revision, matches!(wish, Wish::Withdrawn));
            let verdict = match wish {
                Wish::Rules(_) => self.rules_verdict(&key, served),
                Wish::Withdrawn => self.withdrawal_verdict(served),
                Wish::Unknown => None,
            };
            let holds = verdict == Some(Ok(()));
            if withdrawn && !holds {
                self.to_answer.insert(key.clone());
            } else if holds {
                self.release(&key);
            }
            let (Some(result), Some(served)) = (verdict, self.bindings.get_mut(&key)) else { continue };
            if holds {
                served.traced = true;
                served.groups.retain(|id| self.groups.get(id).is_some_and(|ledger| ledger.needs.contains_key(&key)));
            }
            let answer = Some((revision, result.clone()));
            if mem::replace(&mut served.answer, answer.clone()) != answer {
                // A receiver that has gone is shutting down, and closes `updates` as well.
                let _ = self.outcomes.send(Outcome { key, revision, result });
            }
        }
    }

    /// `None` while there is neither success nor failure to report.
    fn rules_verdict(&self, key: &ObjectKey, served: &Served) -> Option<Verdict> {
        if let Some(problem) = &served.problem {
            return Some(Err(problem.clone()));
        }
        let ledgers = served.groups.iter().filter_map(|id| Some((id, self.groups.get(id)?)));
        verdict(ledgers.filter(|(_, ledger)| !ledger.admits(key)).map(|(id, ledger)| {
            ledger.refusals.get(key).map(|refusal| &refusal.problem).or_else(|| self.to_open.problem(id))
        }))
    }

    fn withdrawal_verdict(&self, served: &Served) -> Option<Verdict> {
        if !self.inbox.complete {
            return None;
        }
        if served.traced {
            let untidy = served.groups.iter().filter(|id| self.to_tidy.contains(id));
            return verdict(untidy.map(|id| self.to_tidy.problem(id)));
        }
        // Its rules are an earlier leader's, and could be in any group.
        verdict(self.sweep.outstanding().chain(self.to_tidy.keys().map(|id| self.to_tidy.problem(id))))
    }
}

/// Sums up unfinished jobs, each given as its problem if it has failed.
fn verdict<'a>(unfinished: impl Iterator<Item = Option<&'a Problem>>) -> Option<Verdict> {
    let mut unfinished = unfinished.peekable();
    if unfinished.peek().is_none() {
        return Some(Ok(()));
    }
    unfinished.flatten().next().cloned().map(Err)
}

fn search_vpc(need: &Need, locator: &Locator) -> Option<Name> {
    need.vpc.as_deref().map(Name::from).or_else(|| locator.vpcs.first().cloned())
}
