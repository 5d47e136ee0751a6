//! The watches, and how far each can be trusted.

use std::collections::{BTreeMap, BTreeSet};

use super::watch::Epoch;
use crate::model::{Name, Safeguard};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr, strum::EnumIter)]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    Binding,
    Record,
    Service,
    Slice,
    Pod,
    Node,
}

/// One watch: a kind, in one namespace or in all.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Feed {
    pub kind: Kind,
    pub namespace: Option<Name>,
}

impl Feed {
    /// The watches that cover `namespaces`, or the whole cluster if there are none.
    pub fn all(namespaces: &[Name]) -> BTreeSet<Self> {
        let feeds = |kind| match (kind, namespaces) {
            (Kind::Node, _) | (_, []) => vec![Self { kind, namespace: None }],
            _ => namespaces.iter().map(|name| Self { kind, namespace: Some(name.clone()) }).collect(),
        };
        <Kind as strum::IntoEnumIterator>::iter().flat_map(feeds).collect()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Health {
    Live,
    /// Failing, or halfway through a list.
    #[default]
    Down,
    Forbidden,
}

#[derive(Clone, Copy, Debug, Default)]
struct State {
    listed_once: bool,
    health: Health,
    /// Only its lists bring news.
    is_withheld: bool,
    /// The epoch of its events, and that of its last full list.
    epoch: Epoch,
    listed_in: Epoch,
}

impl State {
    fn is_prompt(&self) -> bool {
        self.health == Health::Live && !self.is_withheld
    }
}

#[derive(Debug, Default)]
pub struct Feeds {
    /// By namespace, with the cluster-wide watches under `None`.
    scopes: BTreeMap<Option<Name>, BTreeMap<Kind, State>>,
    synced: bool,
    warm: bool,
    outages: u64,
    /// The latest that any watch has announced.
    epoch: Epoch,
    is_rewinding: bool,
}

impl Feeds {
    pub fn new(feeds: BTreeSet<Feed>) -> Self {
        let mut all = Self::default();
        for feed in feeds {
            all.scopes.entry(feed.namespace).or_default().insert(feed.kind, State::default());
        }
        all
    }

    /// Returns whether this was a change.
    pub fn set(&mut self, feed: &Feed, health: Health) -> bool {
        let Some(state) = self.state_mut(feed).filter(|state| state.health != health) else { return false };
        let went_down = state.health == Health::Live;
        state.health = health;
        if health == Health::Live {
            state.listed_once = true;
            state.listed_in = state.epoch;
        }
        if went_down && !Safeguard::RelistGuard.is_removed() {
            self.outages += 1;
        }
        self.sum_up();
        true
    }

    pub fn set_withheld(&mut self, feed: &Feed, is_withheld: bool) {
        if let Some(state) = self.state_mut(feed) {
            state.is_withheld = is_withheld;
        }
        self.sum_up();
    }

    /// The first watch to say so speaks for all: nothing is current until each has listed in the new epoch.
    pub fn rewound(&mut self, feed: &Feed, epoch: Epoch) {
        self.set(feed, Health::Down);
        if let Some(state) = self.state_mut(feed) {
            state.epoch = epoch;
        }
        self.is_rewinding |= epoch > self.epoch;
        self.epoch = self.epoch.max(epoch);
        self.sum_up();
    }

    fn state_mut(&mut self, feed: &Feed) -> Option<&mut State> {
        self.scopes.get_mut(&feed.namespace)?.get_mut(&feed.kind)
    }

    fn sum_up(&mut self) {
        // A namespace that tgsync has lost the right to, as when it is deleted, must not stop the rest.
        let usable = self.scopes.iter().filter(|(namespace, kinds)| {
            namespace.is_none() || kinds.values().all(|state| state.health != Health::Forbidden)
        });
        let states = || usable.clone().flat_map(|(_, kinds)| kinds);
        let covers_bindings = states().any(|(kind, _)| *kind == Kind::Binding) || self.scopes.len() == 1;
        self.synced |= covers_bindings && states().all(|(_, state)| state.listed_once);
        self.is_rewinding &= states().any(|(_, state)| state.listed_in < self.epoch);
        self.warm = covers_bindings && !self.is_rewinding && states().all(|(_, state)| state.is_prompt());
    }

    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    /// Some of the index is still from before a rewind.
    pub fn is_rewinding(&self) -> bool {
        self.is_rewinding
    }

    /// Every kind has been listed in full at least once, wherever that is allowed.
    pub fn is_synced(&self) -> bool {
        self.synced
    }

    /// Every watch that is allowed is live, and brings its events.
    pub fn is_warm(&self) -> bool {
        self.warm
    }

    /// How often a live watch has gone down. What was checked before the last time may be stale.
    pub fn outages(&self) -> u64 {
        self.outages
    }

    pub fn has_listed(&self, namespace: &Name) -> bool {
        self.covering(namespace).all(|state| state.listed_once)
    }

    /// No watch that the namespace's bindings rely on is failing or halfway through a list.
    pub fn is_current(&self, namespace: &Name) -> bool {
        self.covering(namespace).all(|state| state.health == Health::Live)
    }

    /// The kinds with a watch that is not live, or withholds events.
    pub fn lagging(&self) -> BTreeSet<Kind> {
        self.scopes
            .values()
            .flatten()
            .filter(|(_, state)| !state.is_prompt() || state.listed_in < self.epoch)
            .map(|(kind, _)| *kind)
            .collect()
    }

    fn covering(&self, namespace: &Name) -> impl Iterator<Item = &State> {
        [None, Some(namespace.clone())]
            .into_iter()
            .filter_map(|scope| self.scopes.get(&scope))
            .flat_map(BTreeMap::values)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forbidden_namespace_holds_up_only_itself_unless_all_are() {
        let (good, lost): (Name, Name) = ("good".into(), "lost".into());
        let all = Feed::all(&[good.clone(), lost.clone()]);
        let mut feeds = Feeds::new(all.clone());
        for feed in &all {
            assert!(!feeds.is_synced() || feed.kind != Kind::Node);
            feeds.set(feed, if feed.namespace == Some(lost.clone()) { Health::Forbidden } else { Health::Live });
        }
        assert!(feeds.is_synced() && feeds.is_warm() && feeds.is_current(&good));
        assert!(!feeds.has_listed(&lost) && !feeds.is_current(&lost));

        feeds.set(&Feed { kind: Kind::Pod, namespace: Some(good) }, Health::Forbidden);
        assert!(!feeds.is_warm());
    }
}
