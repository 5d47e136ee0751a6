//! Merging needs into rules, and comparing them with what a group has. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use crate::aws::ec2::{Protocol, Rule, Source};

/// The description of the rules that tgsync may revoke. Both controllers use the same one.
pub const MARKER: &str = "elbv2.k8s.aws/targetGroupBinding=shared";

pub type RuleSet = BTreeSet<Rule>;

/// A rule without its ports.
pub type Flow = (Protocol, Source);

pub fn flow(rule: &Rule) -> Flow {
    let source = match &rule.source {
        // Old rules can have host bits set.
        Source::Block(block) => Source::Block(block.trunc()),
        group => group.clone(),
    };
    (rule.protocol, source)
}

/// Whether `outer` lets in all that `inner` does.
pub fn covers(outer: &Rule, inner: &Rule) -> bool {
    outer.from <= inner.from && inner.to <= outer.to && flow(outer) == flow(inner)
}

pub fn overlaps(a: &Rule, b: &Rule) -> bool {
    a.from <= b.to && b.from <= a.to && flow(a) == flow(b)
}

/// The rules that meet `needs`. `restricted` makes one range of all that share a protocol and a source group.
pub fn merge<'a>(needs: impl IntoIterator<Item = &'a Rule>, restricted: bool) -> RuleSet {
    let mut separate = RuleSet::new();
    let mut ranges = BTreeMap::new();
    for need in needs {
        if restricted && matches!(need.source, Source::Group(_)) {
            let range = ranges.entry(flow(need)).or_insert_with(|| need.clone());
            range.from = range.from.min(need.from);
            range.to = range.to.max(need.to);
        } else {
            separate.insert(need.clone());
        }
    }
    separate.extend(ranges.into_values());
    separate
}

/// The rules that a group has, split by whether they carry the marker.
#[derive(Debug, Default)]
pub struct ExistingRules {
    marked: RuleSet,
    unmarked: RuleSet,
}

impl ExistingRules {
    pub fn new(described: Vec<(Rule, String)>) -> Self {
        let mut existing = Self::default();
        for (rule, description) in described {
            if description == MARKER {
                existing.marked.insert(rule);
            } else {
                existing.unmarked.insert(rule);
            }
        }
        // Revoking ignores descriptions, so a rule that is listed both ways counts as somebody else's.
        existing.marked.retain(|rule| !existing.unmarked.contains(rule));
        existing
    }

    pub fn authorized(&mut self, rules: Vec<Rule>) {
        self.marked.extend(rules);
    }

    pub fn revoked(&mut self, rules: &[Rule]) {
        self.marked.retain(|rule| !rules.contains(rule));
    }

    pub fn has_marked(&self) -> bool {
        !self.marked.is_empty()
    }

    pub fn admits(&self, need: &Rule) -> bool {
        self.marked.iter().chain(&self.unmarked).any(|rule| covers(rule, need))
    }

    /// Whether a wanted rule has to be authorized. A wider marked rule stands in until it is revoked.
    pub fn lacks(&self, wanted: &Rule) -> bool {
        !self.unmarked.contains(wanted) && !self.marked.iter().any(|rule| covers(rule, wanted))
    }

    /// The marked rules that are not wanted as they are.
    pub fn surplus(&self, wanted: &RuleSet) -> Vec<Rule> {
        self.marked.difference(wanted).cloned().collect()
    }

    /// The wanted rules for which one of `surplus` has been standing in.
    pub fn replacements(&self, wanted: &RuleSet, surplus: &[Rule]) -> Vec<Rule> {
        self.absent(wanted).filter(|rule| surplus.iter().any(|wider| covers(wider, rule))).cloned().collect()
    }

    /// Those of `surplus` that carry no wanted traffic which lacks its own rule.
    pub fn dispensable(&self, wanted: &RuleSet, mut surplus: Vec<Rule>) -> Vec<Rule> {
        surplus.retain(|rule| !self.absent(wanted).any(|absent| overlaps(rule, absent)));
        surplus
    }

    fn absent<'a>(&self, wanted: &'a RuleSet) -> impl Iterator<Item = &'a Rule> {
        wanted.iter().filter(|rule| !self.marked.contains(rule) && !self.unmarked.contains(rule))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn tcp(source: &str, from: u16, to: u16) -> Rule {
        let source = source.parse().map_or_else(|_| Source::Group(source.into()), Source::Block);
        Rule { protocol: Protocol::Tcp, source, from, to }
    }

    fn existing(marked: &[Rule], unmarked: &[Rule]) -> ExistingRules {
        let marked = marked.iter().map(|rule| (rule.clone(), MARKER.to_owned()));
        ExistingRules::new(marked.chain(unmarked.iter().map(|rule| (rule.clone(), format!("{MARKER} ")))).collect())
    }

    #[test]
    fn only_rules_of_one_protocol_from_one_group_collapse() {
        let udp = Rule { protocol: Protocol::Udp, ..tcp("sg-a", 53, 53) };
        let apart = [udp, tcp("sg-b", 1, 1), tcp("10.0.0.0/8", 80, 80), tcp("10.0.0.0/8", 90, 90)];
        let needs = [&apart[..], &[tcp("sg-a", 443, 443), tcp("sg-a", 80, 80), tcp("sg-a", 90, 90)]].concat();
        assert_eq!(merge(&needs, true), apart.into_iter().chain([tcp("sg-a", 80, 443)]).collect());
        assert_eq!(merge(&needs, false), needs.iter().cloned().collect());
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
        existing.authorized(existing.replacements(&wanted, &surplus));
        assert_eq!(existing.dispensable(&wanted, surplus), [wide]);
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
            existing.revoked(&revoked);
            prop_assert!(admitted.iter().all(|need| existing.admits(need)));
            prop_assert!(revoked.iter().all(|rule| !unmarked.contains(rule)));
        }
    }
}
