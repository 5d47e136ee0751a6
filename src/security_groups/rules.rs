//! Merging needs into rules. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use crate::aws::ec2::{Protocol, Rule, Source};

pub type RuleSet = BTreeSet<Rule>;

/// The rules that one binding needs.
#[derive(Debug, Default, PartialEq)]
pub struct Needs {
    pub rules: RuleSet,
    pub ports: Ports,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Ports {
    /// They may become part of a range, which opens the ports between them too.
    #[default]
    MayMerge,
    /// The tenancy policy lets the binding open no others.
    Exact,
}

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

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn tcp(source: &str, from: u16, to: u16) -> Rule {
        let source = source.parse().map_or_else(|_| Source::Group(source.into()), Source::Block);
        Rule { protocol: Protocol::Tcp, source, from, to }
    }

    #[test]
    fn only_rules_of_one_protocol_from_one_group_collapse() {
        let udp = Rule { protocol: Protocol::Udp, ..tcp("sg-a", 53, 53) };
        let apart = [udp, tcp("sg-b", 1, 1), tcp("10.0.0.0/8", 80, 80), tcp("10.0.0.0/8", 90, 90)];
        let needs = [&apart[..], &[tcp("sg-a", 443, 443), tcp("sg-a", 80, 80), tcp("sg-a", 90, 90)]].concat();
        assert_eq!(merge(&needs, true), apart.into_iter().chain([tcp("sg-a", 80, 443)]).collect());
        assert_eq!(merge(&needs, false), needs.iter().cloned().collect());
    }
}
