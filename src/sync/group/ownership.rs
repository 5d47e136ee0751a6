//! Which of the bindings that claim a group have a say in it.

use super::Group;
use crate::{
    cluster::binding::Binding,
    model::{Arn, ObjectKey},
    sync::{
        binding::{Bindings, Say, Seat},
        catalog::Catalog,
        context::Context,
    },
};

/// The owner is the binding whose record holds the members and the intent.
#[derive(Debug)]
pub enum Ownership {
    /// No binding claims the group any more.
    Abandoned,
    /// Nobody has it yet, and a binding that may be older than this one is still looking it up.
    Undecided(ObjectKey),
    /// The owner must not touch the group, and nor may anyone else.
    Frozen(ObjectKey),
    Sole(ObjectKey),
    /// `sharers` is sorted, and includes the owner.
    Shared {
        owner: ObjectKey,
        sharers: Vec<ObjectKey>,
    },
}

impl Ownership {
    pub fn owner(&self) -> Option<&ObjectKey> {
        match self {
            Self::Abandoned => None,
            Self::Undecided(owner) | Self::Frozen(owner) | Self::Sole(owner) | Self::Shared { owner, .. } => {
                Some(owner)
            }
        }
    }

    /// The bindings whose targets count.
    pub fn managers(&self) -> &[ObjectKey] {
        match self {
            Self::Abandoned | Self::Undecided(_) | Self::Frozen(_) => &[],
            Self::Sole(owner) => std::slice::from_ref(owner),
            Self::Shared { sharers, .. } => sharers,
        }
    }

    pub fn is_a_manager(&self, key: &ObjectKey) -> bool {
        self.managers().binary_search(key).is_ok()
    }
}

struct Claimant<'a> {
    binding: &'a Binding,
    seat: Seat<'a>,
    /// Its record does not show it holding the group.
    is_newcomer: bool,
}

impl<'a> Claimant<'a> {
    fn new(key: &ObjectKey, arn: &Arn, bindings: &'a Bindings, cx: &'a Context) -> Option<Self> {
        let is_newcomer = cx.index.record(key).is_none_or(|record| record.status.targets.is_none());
        Some(Self { binding: cx.index.binding(key)?, seat: bindings.get(key)?.seat_in(arn), is_newcomer })
    }

    fn key(&self) -> &'a ObjectKey {
        &self.seat.tracked.key
    }

    /// The lowest comes first. A binding that the tenancy rules refuse must not be able to squat on
    /// a group. Creation times are whole seconds, and in a tie whoever holds the group keeps it.
    fn seniority(&self) -> impl Ord + use<'a> {
        let is_forbidden = self.seat.tracked.assignment.is_forbidden();
        (is_forbidden, self.seat.is_second(), self.binding.created_at, self.is_newcomer, self.key())
    }

    fn shares(&self) -> bool {
        self.seat.tracked.assignment.shares
    }

    fn can_share(&self) -> bool {
        self.shares() && self.seat.say() != Say::None
    }

    fn can_take_whole(&self) -> bool {
        !self.shares() && self.seat.say() == Say::Full
    }
}

impl Group {
    /// The oldest binding decides: it keeps the group, or shares it with all others that share.
    /// One that is on its way out hands it over, targets and all, to the next that can take it.
    ///
    /// Returns the ownership before.
    pub(super) fn choose_owner(&mut self, bindings: &Bindings, catalog: &Catalog, cx: &Context) -> Ownership {
        let mut claimants: Vec<_> =
            self.bindings.iter().filter_map(|key| Claimant::new(key, &self.arn, bindings, cx)).collect();
        claimants.sort_by_key(Claimant::seniority);
        let Some(oldest) = claimants.first() else {
            return std::mem::replace(&mut self.ownership, Ownership::Abandoned);
        };
        let is_shared = oldest.shares();
        let stays = |claimant: &&Claimant| {
            let mut others = claimants.iter().filter(|other| other.key() != claimant.key());
            !claimant.seat.is_leaving() && !others.any(|other| claimant.seat.makes_way_for(other.seat))
        };
        let mut staying = claimants.iter().filter(stays);
        let heir = if is_shared {
            staying.chain(&claimants).find(|claimant| claimant.can_share())
        } else {
            staying.next().filter(|claimant| claimant.can_take_whole())
        };
        // A binding that never had the group must not keep another from taking its targets out.
        let is_a_bystander = oldest.seat.say() == Say::None && !oldest.seat.tracked.assignment.has_held_claim;
        let leaver = claimants.iter().find(|it| is_a_bystander && it.seat.is_second() && it.seat.is_leaving());
        let owner = heir.or(leaver).unwrap_or(oldest);

        let key = owner.key().clone();
        let ownership =
            if owner.is_newcomer && !self.members.is_firsthand() && catalog.lookups().is_under_way(&self.arn) {
                Ownership::Undecided(key)
            } else if owner.seat.say() == Say::None {
                Ownership::Frozen(key)
            } else if is_shared {
                let mut sharers: Vec<_> =
                    claimants.iter().filter(|it| it.can_share()).map(|it| it.key().clone()).collect();
                sharers.sort();
                Ownership::Shared { owner: key, sharers }
            } else {
                Ownership::Sole(key)
            };
        if self.is_shared != is_shared {
            self.is_shared = is_shared;
            self.members.forget();
            self.roster.sharing_changed(is_shared);
        }
        self.access = owner.seat.access().clone();
        std::mem::replace(&mut self.ownership, ownership)
    }
}
