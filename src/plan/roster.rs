//! Which of a group's targets are its bindings' own, and what is known of each.
//!
//! AWS does not record who registered a target, so this is all that tells ours from another's.

use std::{collections::BTreeMap, time::Duration};

use super::Backer;
use crate::{
    api::holdings::GroupHoldings,
    model::{Health, Instant, Target, Targets, Timestamp},
};

/// While the members are unknown, a target that was only wanted is remembered for so long afterwards.
const REMEMBERED_FOR: Duration = Duration::from_secs(600);
/// The lists can show a restore of etcd some seconds before the Lease does.
const LONGEST_UNNOTICED_REWIND: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub struct Roster {
    /// Sorted by target. A map would cost a kilobyte for the smallest group.
    own: Vec<Own>,
    /// Each with its health at the last read.
    foreign: BTreeMap<Target, Option<Health>>,
    /// The own targets that it has only just forgotten, perhaps on the word of a restored record.
    forgotten: Vec<(Target, Backer, Instant)>,
}

#[derive(Debug)]
pub struct Own {
    pub target: Target,
    pub backer: Backer,
    standing: Standing,
    /// Since when it has been known as a member.
    joined: Option<Instant>,
    /// A record shows it to be kept, so it has served for longer than any wanted target.
    is_kept: bool,
    /// At the last read.
    pub health: Option<Health>,
    /// It is a member, a record says so, or its registration has left.
    pub may_be_registered: bool,
    /// It was last found to be an unwanted member with nothing behind it.
    pub is_dead: bool,
    /// Its group is shared, and no ledger lists it yet.
    pub lacks_a_ledger: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Standing {
    /// It has not been compared with the wanted targets yet.
    New,
    Wanted {
        since: Instant,
    },
    Unwanted(Exit),
}

/// The state of a target that is no longer wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Exit {
    since: Instant,
    /// Some other target was wanted from before then.
    was_preceded: bool,
    /// Some wanted target has been a member for as long as this one.
    has_a_peer: bool,
    is_still_selected: bool,
    was_read: bool,
}

/// The state of a group that its roster follows.
pub struct Update<'a> {
    pub wanted: &'a BTreeMap<Target, Backer>,
    /// Those of `wanted` that only the brake keeps.
    pub braked: &'a Targets,
    pub members: Option<&'a Targets>,
    /// No write can still change `members`.
    pub is_settled: bool,
    /// What a read has shown since the last update.
    pub health: Option<&'a BTreeMap<Target, Health>>,
    /// Whether a target's Service still selects it, so that it is unwanted only for not being ready.
    pub is_still_selected: &'a dyn Fn(&Own) -> bool,
    pub now: Instant,
}

impl Own {
    pub fn is_wanted(&self) -> bool {
        matches!(self.standing, Standing::Wanted { .. })
    }

    /// Whether a wanted target has served beside it, so that it can go without a read.
    ///
    /// For a pod that turns unready, any that was wanted before will do. One that a selector has left
    /// needs a member as old as itself, or a swap in two steps would go unchecked.
    pub fn is_covered(&self) -> bool {
        let Standing::Unwanted(exit) = self.standing else { return false };
        !self.is_kept && (exit.has_a_peer || (exit.was_preceded && exit.is_still_selected))
    }

    /// A member that no read has shown to work counts only if it had joined by then.
    pub fn may_serve(&self, joined_by: Instant) -> bool {
        match self.health {
            Some(Health::Healthy | Health::Unchecked) => true,
            Some(Health::Unhealthy) => false,
            _ => self.joined.is_some_and(|joined| joined <= joined_by),
        }
    }

    pub fn health_since_unwanted(&self) -> Option<Health> {
        self.health.filter(|_| matches!(self.standing, Standing::Unwanted(Exit { was_read: true, .. })))
    }

    /// What was known of it as a member no longer holds.
    fn start_afresh(&mut self) {
        self.joined = None;
        self.health = None;
    }
}

impl Roster {
    pub fn own(&self) -> impl Iterator<Item = &Own> + Clone {
        self.own.iter()
    }

    pub fn unwanted_mut(&mut self) -> impl Iterator<Item = &mut Own> {
        self.own.iter_mut().filter(|own| !own.is_wanted())
    }

    pub fn get(&self, target: &Target) -> Option<&Own> {
        self.position(target).ok().map(|at| &self.own[at])
    }

    pub fn foreign(&self) -> &BTreeMap<Target, Option<Health>> {
        &self.foreign
    }

    pub fn knows(&self, target: &Target) -> bool {
        self.get(target).is_some() || self.foreign.contains_key(target)
    }

    /// Takes a target as our own, if it is not already.
    pub fn claim(&mut self, target: &Target, backer: Backer) -> &mut Own {
        self.foreign.remove(target);
        let at = self.position(target).unwrap_or_else(|at| {
            let own = Own {
                target: *target,
                backer,
                standing: Standing::New,
                joined: None,
                is_kept: false,
                health: None,
                may_be_registered: false,
                is_dead: false,
                lacks_a_ledger: false,
            };
            self.own.insert(at, own);
            at
        });
        &mut self.own[at]
    }

    /// Takes a target as another's, unless it is known as our own.
    pub fn disclaim(&mut self, target: &Target) {
        if self.get(target).is_none() {
            self.foreign.entry(*target).or_default();
        }
    }

    pub fn sharing_changed(&mut self, is_shared: bool) {
        self.foreign.clear();
        for own in &mut self.own {
            own.lacks_a_ledger = is_shared && own.may_be_registered;
        }
    }

    /// Neither the records nor the ledgers can be counted on to list what has been registered.
    pub fn rewound(&mut self, is_shared: bool, now: Instant) {
        // A binding that has registered nothing may be at first contact, and must stay so.
        if !is_shared && !self.own.iter().any(|own| own.may_be_registered) {
            return;
        }
        for (target, backer, at) in std::mem::take(&mut self.forgotten) {
            if now - at < LONGEST_UNNOTICED_REWIND && !self.foreign.contains_key(&target) {
                self.claim(&target, backer);
            }
        }
        for own in &mut self.own {
            own.may_be_registered = true;
            own.lacks_a_ledger = is_shared;
        }
    }

    /// In a shared group, only what is wanted or `listed` in a ledger is ours, or is on its way there.
    pub fn follow_ledgers(&mut self, listed: &Targets, wanted: &Targets, dated: impl Fn(&Target) -> Option<Timestamp>) {
        for target in listed {
            self.claim(target, Backer::OlderThan(dated(target))).lacks_a_ledger = false;
        }
        self.own.retain(|own| own.lacks_a_ledger || listed.contains(&own.target) || wanted.contains(&own.target));
    }

    pub fn registration_left(&mut self, targets: &[Target]) {
        for target in targets {
            self.claim(target, Backer::OlderThan(None)).may_be_registered = true;
        }
    }

    pub fn retain_foreign(&mut self, members: &Targets) {
        self.foreign.retain(|target, _| members.contains(target));
    }

    /// Forgets what earlier records said, before the present one is taken in.
    pub fn forget_records(&mut self) {
        self.foreign.clear();
        for own in &mut self.own {
            own.may_be_registered = false;
            own.lacks_a_ledger = false;
        }
    }

    /// Takes in what a record says of its own targets. No pod behind them is newer than `dated`.
    pub fn take_in(&mut self, listed: &[Target], holdings: &GroupHoldings, dated: Option<Timestamp>, now: Instant) {
        for target in &holdings.dead {
            self.claim(target, Backer::Gone);
        }
        for target in listed.iter().chain(&holdings.unconfirmed) {
            self.claim(target, Backer::OlderThan(dated)).may_be_registered = true;
        }
        for target in listed {
            self.claim(target, Backer::OlderThan(dated)).joined.get_or_insert(now);
        }
        for (target, uid) in &holdings.kept {
            let own = self.claim(target, Backer::OlderThan(dated));
            if let (Backer::OlderThan(_), Some(uid)) = (own.backer, uid) {
                own.backer = Backer::Object(*uid);
            }
            own.is_kept = true;
        }
    }

    /// Takes in what a record says of the targets of others.
    pub fn take_in_foreign(&mut self, foreign: &Targets) {
        // A standby may remember more than the leader, but it must not come to another verdict.
        self.own.retain(|own| own.may_be_registered || own.is_wanted() || !foreign.contains(&own.target));
        for target in foreign {
            self.disclaim(target);
        }
    }

    pub fn update(&mut self, update: &Update) {
        self.follow_wanted(update);
        self.follow_members(update);
        self.follow_unwanted(update);
        let is_past = |own: &mut Own| match own.standing {
            Standing::Unwanted(Exit { since, .. }) if !own.may_be_registered => {
                update.is_settled || update.now - since >= REMEMBERED_FOR
            }
            _ => false,
        };
        self.forgotten.retain(|(.., at)| update.now - *at < LONGEST_UNNOTICED_REWIND);
        self.forgotten.extend(self.own.extract_if(.., is_past).map(|own| (own.target, own.backer, update.now)));
        self.forgotten.shrink_to_fit();
        self.own.shrink_to_fit();
    }

    fn follow_wanted(&mut self, update: &Update) {
        for (target, backer) in update.wanted {
            let own = self.claim(target, *backer);
            if own.backer.uid().zip(backer.uid()).is_some_and(|(old, new)| old != new) {
                own.start_afresh();
            }
            if !matches!(backer, Backer::OlderThan(_)) || own.backer == Backer::Gone {
                own.backer = *backer;
            }
            own.is_kept = false;
            own.is_dead = false;
            if !own.is_wanted() {
                own.standing = Standing::Wanted { since: update.now };
            }
        }
    }

    fn follow_members(&mut self, update: &Update) {
        for own in &mut self.own {
            match update.members.map(|members| members.contains(&own.target)) {
                Some(true) => {
                    own.joined.get_or_insert(update.now);
                    own.may_be_registered = true;
                }
                Some(false) => {
                    own.start_afresh();
                    own.may_be_registered &= !update.is_settled;
                }
                None => {}
            }
        }
        let Some(read) = update.health else { return };
        for own in &mut self.own {
            own.health = read.get(&own.target).copied();
        }
        for (target, health) in &mut self.foreign {
            *health = read.get(target).copied();
        }
    }

    fn follow_unwanted(&mut self, update: &Update) {
        let may_be_working = |own: &&Own| {
            own.is_wanted()
                && update.wanted.contains_key(&own.target)
                && !update.braked.contains(&own.target)
                && own.health.is_none_or(|health| matches!(health, Health::Healthy | Health::NotReported))
        };
        let others = || self.own.iter().filter(may_be_working);
        let oldest_member = others().filter_map(|own| own.joined).min();
        let one_predates = others().any(|own| own.standing != Standing::Wanted { since: update.now });

        for own in self.own.iter_mut().filter(|own| !update.wanted.contains_key(&own.target)) {
            let mut exit = match own.standing {
                Standing::Unwanted(exit) => exit,
                Standing::New | Standing::Wanted { .. } => Exit {
                    since: update.now,
                    was_preceded: one_predates,
                    has_a_peer: false,
                    is_still_selected: false,
                    was_read: false,
                },
            };
            exit.has_a_peer = oldest_member.zip(own.joined).is_some_and(|(oldest, joined)| oldest <= joined);
            exit.is_still_selected = (update.is_still_selected)(own);
            exit.was_read |= update.health.is_some();
            own.standing = Standing::Unwanted(exit);
        }
    }

    fn position(&self, target: &Target) -> Result<usize, usize> {
        self.own.binary_search_by_key(target, |own| own.target)
    }
}
