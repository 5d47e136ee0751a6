//! The one rule for removals: which unwanted targets stay.
//!
//! What the brake keeps does not come here, since that counts as wanted.

use std::collections::BTreeMap;

use crate::model::{Health, Safeguard, Target};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Our own, and its pod or node has ended, or its address or node port has passed to another.
    Dead,
    /// Our own. Its pod has been deleted and sleeps, no wanted target has served beside it, and its removal is not due.
    Stopping,
    /// Our own, and its pod or node runs on. It is covered if a wanted target has served beside it.
    Live {
        is_covered: bool,
    },
    Foreign,
}

/// What the binding has to say about a target, other than not wanting it. The first removes least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Order {
    /// It is invalid, so what it wants is not known.
    Freeze,
    None,
    /// Nothing is coming to replace the target, as when a selector matches no pod.
    NoReplacement,
    /// It is leaving the group.
    Leave,
}

#[derive(Clone, Copy, Debug)]
pub struct Unwanted {
    pub target: Target,
    pub kind: Kind,
    pub order: Order,
    /// `None` unless a read has shown it lately, and since it became unwanted.
    pub health: Option<Health>,
}

/// What holds for the whole group.
#[derive(Clone, Copy, Debug, Default)]
pub struct Circumstances {
    pub has_wanted_member: bool,
    pub has_healthy_wanted_member: bool,
    /// AWS has refused a wanted target for lack of room.
    pub is_full: bool,
    /// Targets have been removed for that, and none registered since. Those that drain may still take up the room.
    pub has_made_room: bool,
    /// The binding has had targets here of which no record tells, so its own dead ones look foreign.
    pub has_lost_its_record: bool,
    /// Foreign targets count as live ones.
    pub adopts: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stay {
    /// It may be among the last that work, which a read will show.
    Unread,
    /// It works, and no wanted target does.
    LastWorking,
    /// The same, but its pod is stopping, so it stays only until its deadline.
    Stopping,
    Foreign,
    /// It lives, and its binding is frozen.
    Frozen,
}

/// The targets of `unwanted` that stay, each with the reason.
pub fn stays(unwanted: &[Unwanted], group: Circumstances) -> BTreeMap<Target, Stay> {
    let mut stays: BTreeMap<_, _> = unwanted.iter().filter_map(|it| Some((it.target, stay(it, group)?))).collect();
    // Half make room for the first replacements, and the others serve until one of those works.
    if group.is_full && !group.has_made_room && !group.has_wanted_member && stays.len() == unwanted.len() {
        let working: Vec<Target> =
            stays.iter().filter(|(_, why)| **why == Stay::LastWorking).map(|(it, _)| *it).collect();
        for target in &working[..working.len() / 2] {
            stays.remove(target);
        }
    }
    stays
}

fn stay(unwanted: &Unwanted, group: Circumstances) -> Option<Stay> {
    let adopts = group.adopts || Safeguard::ForeignTargets.is_removed();
    let has_failed = unwanted.health.is_some_and(|health| !is_working(Kind::Foreign, health));
    match (unwanted.kind, unwanted.order) {
        (Kind::Dead, _) | (Kind::Stopping, Order::Leave) => None,
        (Kind::Stopping, _) => until_replaced(unwanted, group).map(|_| Stay::Stopping),
        (Kind::Live { .. }, Order::Freeze) => Some(Stay::Frozen),
        (Kind::Live { .. }, Order::Leave | Order::NoReplacement) | (Kind::Live { is_covered: true }, Order::None) => {
            None
        }
        (Kind::Live { is_covered: false }, Order::None) => until_replaced(unwanted, group),

        (Kind::Foreign, Order::Leave) if adopts || (has_failed && group.has_lost_its_record) => None,
        (Kind::Foreign, Order::None | Order::NoReplacement) if adopts => until_replaced(unwanted, group),
        (Kind::Foreign, Order::Leave | Order::Freeze) => Some(Stay::Foreign),
        (Kind::Foreign, Order::None | Order::NoReplacement) => {
            let is_in_the_way = group.has_healthy_wanted_member || group.is_full;
            if has_failed && is_in_the_way { None } else { Some(Stay::Foreign) }
        }
    }
}

fn until_replaced(unwanted: &Unwanted, group: Circumstances) -> Option<Stay> {
    if group.has_healthy_wanted_member || Safeguard::LastWorkingTargets.is_removed() {
        return None;
    }
    match unwanted.health {
        None => Some(Stay::Unread),
        Some(health) => is_working(unwanted.kind, health).then_some(Stay::LastWorking),
    }
}

/// Where AWS cannot tell, the target may well be serving.
pub fn is_working(kind: Kind, health: Health) -> bool {
    match health {
        Health::Healthy | Health::Unavailable | Health::NotReported => true,
        // Someone has only just added it, perhaps as a rescue.
        Health::Initial => kind == Kind::Foreign,
        Health::Unhealthy | Health::Unchecked => false,
    }
}
