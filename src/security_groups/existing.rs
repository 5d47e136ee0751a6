//! The rules that a security group has, and which of them are this cluster's. No I/O.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
};

use ipnet::IpNet;

use super::{
    description::{self, Holder, Holders},
    rules::{RuleSet, covers, overlaps},
    settings::CLUSTER_TAG_PREFIX,
};
use crate::{
    aws::ec2::{Described, Rule, SecurityGroup, Source},
    model::Name,
};

#[derive(Debug, Default)]
pub struct ExistingRules {
    cluster: Name,
    /// The clusters whose tag the group has.
    tagged_for: BTreeSet<Name>,
    /// Every rule as EC2 has it. The other fields are worked out from this.
    all: Vec<Described>,
    marked: BTreeMap<Rule, Marked>,
    unmarked: RuleSet,
    /// Notes on rules that are gone.
    stray_notes: Vec<Note>,
    /// The group has this cluster's tag, and no sign of another cluster.
    is_ours_alone: bool,
}

/// A rule with the marker.
#[derive(Debug)]
pub struct Marked {
    pub description: String,
    /// The holders that the description names.
    pub named: Holders,
    pub notes: Vec<Note>,
}

/// A rule that lets nothing in, and names a holder that another rule's description could not be made to.
#[derive(Debug)]
pub struct Note {
    pub holder: Holder,
    pub rule: Described,
}

impl Marked {
    pub fn holders(&self) -> impl Iterator<Item = &Holder> {
        self.named.iter().chain(self.notes.iter().map(|note| &note.holder))
    }

    pub fn is_held_by(&self, holder: &Holder) -> bool {
        self.holders().any(|it| it == holder)
    }
}

impl ExistingRules {
    pub fn new(cluster: &Name, group: SecurityGroup) -> Self {
        let tagged_for = group.tags.keys().filter_map(|key| key.strip_prefix(CLUSTER_TAG_PREFIX)).map(Name::from);
        let mut existing =
            Self { cluster: cluster.clone(), tagged_for: tagged_for.collect(), all: group.rules, ..Self::default() };
        existing.sort_out();
        existing
    }

    /// These rules are new, or have a new description.
    pub fn written(&mut self, rules: &[Described]) {
        self.all.retain(|(rule, _)| !rules.iter().any(|(written, _)| written == rule));
        self.all.extend_from_slice(rules);
        self.sort_out();
    }

    pub fn revoked(&mut self, rules: &[Described]) {
        self.all.retain(|(rule, _)| !rules.iter().any(|(revoked, _)| revoked == rule));
        self.sort_out();
    }

    fn sort_out(&mut self) {
        self.marked.clear();
        self.unmarked.clear();
        self.stray_notes.clear();
        let mut notes = Vec::new();
        for (rule, text) in &self.all {
            if let Some(named) = description::holders(text) {
                self.marked.insert(rule.clone(), Marked { description: text.clone(), named, notes: Vec::new() });
            } else if let Some((source, holder)) = description::note(text).filter(|_| is_loopback(&rule.source)) {
                notes.push((Rule { source, ..rule.clone() }, Note { holder, rule: (rule.clone(), text.clone()) }));
            } else {
                self.unmarked.insert(rule.clone());
            }
        }
        // Revoking ignores descriptions, so a rule that is listed both ways counts as somebody else's.
        self.marked.retain(|rule, _| !self.unmarked.contains(rule));
        for (subject, note) in notes {
            match self.marked.get_mut(&subject) {
                Some(marked) => marked.notes.push(note),
                None => self.stray_notes.push(note),
            }
        }
        let names_another = self.marked.values().flat_map(Marked::holders).any(|it| self.is_another_cluster(it));
        self.is_ours_alone = self.tagged_for.iter().eq([&self.cluster]) && !names_another;
    }

    /// This cluster, as a holder.
    pub fn us(&self) -> Holder {
        Holder::Cluster(self.cluster.clone())
    }

    /// Whether this cluster speaks for the holder.
    pub fn is_us(&self, holder: &Holder) -> bool {
        match holder {
            Holder::Cluster(name) => *name == self.cluster,
            Holder::Unnamed => self.is_ours_alone,
            Holder::TargetsOf(_) | Holder::UnknownTargets => false,
        }
    }

    fn is_another_cluster(&self, holder: &Holder) -> bool {
        matches!(holder, Holder::Cluster(name) if *name != self.cluster)
    }

    pub fn marked(&self) -> &BTreeMap<Rule, Marked> {
        &self.marked
    }

    /// The rules that this cluster holds, alone or with others.
    pub fn ours(&self) -> impl Iterator<Item = (&Rule, &Marked)> {
        self.marked.iter().filter(|(rule, _)| self.is_ours(rule))
    }

    pub fn is_ours(&self, rule: &Rule) -> bool {
        self.marked.get(rule).is_some_and(|marked| marked.holders().any(|holder| self.is_us(holder)))
    }

    /// The notes on rules that are gone, except those that another cluster will see to.
    pub fn stray_notes(&self) -> impl Iterator<Item = &Note> {
        self.stray_notes.iter().filter(|note| !self.is_another_cluster(&note.holder))
    }

    /// Whether there is anything that this cluster has to clean up some day.
    pub fn has_ours(&self) -> bool {
        self.ours().next().is_some() || self.stray_notes().next().is_some()
    }

    /// Whether another cluster would revoke the rule without knowing that this one needs it.
    pub fn is_at_risk(&self, rule: &Rule) -> bool {
        let Some(marked) = self.marked.get(rule) else { return false };
        // Only the one cluster that a group is tagged for speaks for the unnamed.
        let is_another_clusters_group = self.tagged_for.len() == 1 && !self.tagged_for.contains(&self.cluster);
        let stays_anyway = marked.is_held_by(&Holder::UnknownTargets)
            || (marked.is_held_by(&Holder::Unnamed) && !is_another_clusters_group);
        !stays_anyway && !self.is_ours(rule)
    }

    /// A source for a new note. No packet from a loopback address ever reaches an interface.
    pub fn free_note_source(&self) -> Source {
        let mut address = Ipv4Addr::new(127, 1, 0, 1);
        loop {
            let source = Source::Block(IpNet::V4(address.into()));
            if self.all.iter().all(|(rule, _)| rule.source != source) {
                return source;
            }
            address = Ipv4Addr::from_bits(address.to_bits() + 1);
        }
    }

    pub fn admits(&self, need: &Rule) -> bool {
        self.marked.keys().chain(&self.unmarked).any(|rule| covers(rule, need))
    }

    /// Whether a wanted rule has to be authorized. A wider one of ours stands in until it is given up.
    pub fn lacks(&self, wanted: &Rule) -> bool {
        !self.has(wanted) && !self.marked.keys().any(|rule| covers(rule, wanted) && self.is_ours(rule))
    }

    /// Our rules that are not wanted as they are.
    pub fn surplus(&self, wanted: &RuleSet) -> Vec<Rule> {
        self.ours().map(|(rule, _)| rule).filter(|rule| !wanted.contains(rule)).cloned().collect()
    }

    /// The wanted rules for which one of `surplus` has been standing in.
    pub fn replacements(&self, wanted: &RuleSet, surplus: &[Rule]) -> Vec<Rule> {
        let absent = wanted.iter().filter(|rule| !self.has(rule));
        absent.filter(|rule| surplus.iter().any(|wider| covers(wider, rule))).cloned().collect()
    }

    /// Those of `surplus` that carry no wanted traffic which cannot count on a rule of its own.
    pub fn dispensable(&self, wanted: &RuleSet, mut surplus: Vec<Rule>) -> Vec<Rule> {
        let unsure: Vec<_> = wanted.iter().filter(|rule| !self.has(rule) || self.is_at_risk(rule)).collect();
        surplus.retain(|rule| !unsure.iter().any(|unsure| overlaps(rule, unsure)));
        surplus
    }

    fn has(&self, rule: &Rule) -> bool {
        self.marked.contains_key(rule) || self.unmarked.contains(rule)
    }
}

fn is_loopback(source: &Source) -> bool {
    matches!(source, Source::Block(block) if block.network().is_loopback() && block.broadcast().is_loopback())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::{
        super::{
            description::MARKER,
            rules::{merge, tests::tcp},
        },
        *,
    };

    fn described(rules: &[Rule], rest: &str) -> Vec<Described> {
        rules.iter().map(|rule| (rule.clone(), format!("{MARKER}{rest}"))).collect()
    }

    fn group(tagged_for: &[&str], rules: Vec<Described>) -> ExistingRules {
        let tags = tagged_for.iter().map(|name| (format!("{CLUSTER_TAG_PREFIX}{name}"), "owned".into())).collect();
        ExistingRules::new(&"us".into(), SecurityGroup { id: "sg-1".into(), tags, rules })
    }

    fn existing(marked: &[Rule], unmarked: &[Rule]) -> ExistingRules {
        group(&["us"], [described(marked, ""), described(unmarked, " ")].concat())
    }

    #[test]
    fn an_unmarked_rule_satisfies_only_its_equal_and_is_never_surplus() {
        let existing = existing(&[], &[tcp("sg-a", 80, 90)]);
        assert!(!existing.lacks(&tcp("sg-a", 80, 90)) && existing.lacks(&tcp("sg-a", 80, 80)));
        assert_eq!(existing.surplus(&RuleSet::new()), []);
    }

    #[test]
    fn a_range_goes_only_once_its_replacement_is_there() {
        let (wide, narrow) = (tcp("sg-a", 80, 90), tcp("sg-a", 80, 80));
        let (mut existing, wanted) = (existing(std::slice::from_ref(&wide), &[]), RuleSet::from([narrow.clone()]));
        let surplus = existing.surplus(&wanted);
        assert!(!existing.lacks(&narrow));
        assert_eq!(existing.dispensable(&wanted, surplus.clone()), []);
        existing.written(&described(&existing.replacements(&wanted, &surplus), ""));
        assert_eq!(existing.dispensable(&wanted, surplus), [wide]);
    }

    #[test]
    fn a_bare_rule_belongs_to_the_only_cluster_that_the_group_shows() {
        let bare = [tcp("sg-a", 80, 80)];
        let theirs = described(&[tcp("sg-a", 70, 90)], ",tgsync.dev/clusters=them");
        for (tagged_for, more, is_ours, is_at_risk) in [
            (&["us"][..], &[][..], true, false),
            (&["us"], &theirs, false, false),
            (&["us", "them"], &[], false, false),
            (&[], &[], false, false),
            (&["them"], &[], false, true),
        ] {
            let existing = group(tagged_for, [&described(&bare, ""), more].concat());
            assert_eq!((existing.is_ours(&bare[0]), existing.is_at_risk(&bare[0])), (is_ours, is_at_risk));
            assert!(existing.lacks(&tcp("sg-a", 85, 85)), "another cluster's range stands in for nothing");
        }
    }

    fn some_rules() -> impl Strategy<Value = Vec<Rule>> {
        let rule = (prop::sample::select(&["sg-a", "sg-b", "10.0.0.0/8"][..]), 0..5u16, 0..3u16);
        prop::collection::vec(rule.prop_map(|(source, from, more)| tcp(source, from, from + more)), 0..6)
    }

    proptest! {
        #[test]
        fn revoking_never_shuts_out_a_need(
            needs in some_rules(), marked in some_rules(), unmarked in some_rules(), restricted: bool,
        ) {
            let (mut existing, wanted) = (existing(&marked, &unmarked), merge(&needs, restricted));
            let admitted: Vec<_> = needs.iter().filter(|need| existing.admits(need)).collect();
            let revoked = existing.dispensable(&wanted, existing.surplus(&wanted));
            existing.revoked(&described(&revoked, ""));
            prop_assert!(admitted.iter().all(|need| existing.admits(need)));
            prop_assert!(revoked.iter().all(|rule| !unmarked.contains(rule)));
        }
    }
}
