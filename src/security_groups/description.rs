//! What a rule's description says: who holds the rule. No I/O.
//!
//! EC2 has each rule only once, however many need it, and its description is the one memory that
//! all clusters share and that outlives a binding. LBC reads it as `key=value` pairs with commas
//! between, so no value here has a comma, an equals sign or a space.

use std::{collections::BTreeSet, fmt};

use crate::{
    aws::ec2::Source,
    model::{Arn, Name},
};

/// The pair by which LBC and tgsync know the rules of bindings.
pub const MARKER: &str = "elbv2.k8s.aws/targetGroupBinding=shared";
const CLUSTERS: &str = "tgsync.dev/clusters";
const KEPT: &str = "tgsync.dev/kept";
const NOTE: &str = "tgsync.dev/note-on-rule-from";
/// No cluster's name has brackets.
const UNNAMED: &str = "(unnamed)";
const UNKNOWN: &str = "*";
/// EC2's limit.
const MAX_LENGTH: usize = 255;

/// Somebody for whose sake a rule stays.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holder {
    /// Whoever made the rule with the bare marker.
    Unnamed,
    Cluster(Name),
    /// The targets that a binding left behind in this target group.
    TargetsOf(ShortId),
    /// Targets left behind where tgsync cannot look, so that the rule stays for good.
    UnknownTargets,
}

pub type Holders = BTreeSet<Holder>;

impl Holder {
    pub fn is_targets(&self) -> bool {
        matches!(self, Self::TargetsOf(_) | Self::UnknownTargets)
    }
}

/// The end of a target group's ARN. Two groups may have the same.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ShortId(Name);

impl ShortId {
    const LENGTH: usize = 8;

    pub fn of(arn: &Arn) -> Self {
        let id = arn.as_str().rsplit('/').next().unwrap_or_default();
        Self(id.get(id.len().saturating_sub(Self::LENGTH)..).unwrap_or(id).into())
    }
}

impl fmt::Display for ShortId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The description of a rule that these hold.
pub fn of_rule(holders: &Holders) -> String {
    if *holders == [Holder::Unnamed].into() {
        return MARKER.into();
    }
    format!("{MARKER}{}", pairs(holders))
}

/// The same if it fits. The target groups go unnamed if that is what it takes.
pub fn fitted(holders: &Holders) -> Option<String> {
    let vague = |holder: &Holder| if holder.is_targets() { Holder::UnknownTargets } else { holder.clone() };
    [of_rule(holders), of_rule(&holders.iter().map(vague).collect())].into_iter().find(|text| text.len() <= MAX_LENGTH)
}

/// `None` for a description that neither LBC nor tgsync wrote.
pub fn holders(description: &str) -> Option<Holders> {
    match description.strip_prefix(MARKER)? {
        "" => Some([Holder::Unnamed].into()),
        rest => read_pairs(rest.strip_prefix(',')?),
    }
}

/// The description of a note, which names one more holder of the rule from `source` that has the note's ports.
///
/// It lacks the marker, so that LBC leaves the note alone.
pub fn of_note(source: &Source, holder: &Holder) -> String {
    format!("{NOTE}={source}{}", pairs(&[holder.clone()].into()))
}

pub fn note(description: &str) -> Option<(Source, Holder)> {
    let (source, rest) = description.strip_prefix(NOTE)?.strip_prefix('=')?.split_once(',')?;
    let source = source.parse().map_or_else(|_| Source::Group(source.into()), Source::Block);
    Some((source, read_pairs(rest)?.pop_first()?))
}

/// Each pair comes with the comma before it.
fn pairs(holders: &Holders) -> String {
    let (mut clusters, mut kept) = (Vec::new(), Vec::new());
    for holder in holders {
        match holder {
            Holder::Unnamed => clusters.push(UNNAMED),
            Holder::Cluster(name) => clusters.push(name.as_str()),
            Holder::TargetsOf(ShortId(id)) => kept.push(id.as_str()),
            Holder::UnknownTargets => kept.push(UNKNOWN),
        }
    }
    let used = [(CLUSTERS, clusters), (KEPT, kept)].into_iter().filter(|(_, values)| !values.is_empty());
    used.map(|(key, values)| format!(",{key}={}", values.join("+"))).collect()
}

fn read_pairs(text: &str) -> Option<Holders> {
    let mut holders = Holders::new();
    for pair in text.split(',') {
        let (key, values) = pair.split_once('=')?;
        for value in values.split('+') {
            holders.insert(match (key, value) {
                (_, "") => return None,
                (CLUSTERS, UNNAMED) => Holder::Unnamed,
                (CLUSTERS, name) => Holder::Cluster(name.into()),
                (KEPT, UNKNOWN) => Holder::UnknownTargets,
                (KEPT, id) => Holder::TargetsOf(ShortId(id.into())),
                _ => return None,
            });
        }
    }
    Some(holders)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cluster(name: &str) -> Holder {
        Holder::Cluster(name.into())
    }

    fn targets(serial: u64) -> Holder {
        let arn = format!("arn:aws:elasticloadbalancing:us-east-1:123456789012:targetgroup/web/{serial:016x}");
        Holder::TargetsOf(ShortId::of(&Arn::parse(&arn).unwrap()))
    }

    /// Rules outlive releases, so these texts must never change.
    #[test]
    fn descriptions_read_back() {
        let all = [Holder::Unnamed, cluster("a.b"), cluster("unnamed"), targets(255), Holder::UnknownTargets];
        for (held_by, rest) in [
            (&all[..1], ""),
            (&all[1..2], ",tgsync.dev/clusters=a.b"),
            (&all[..], ",tgsync.dev/clusters=(unnamed)+a.b+unnamed,tgsync.dev/kept=000000ff+*"),
        ] {
            let (held_by, text) = (held_by.iter().cloned().collect(), format!("{MARKER}{rest}"));
            assert_eq!(of_rule(&held_by), text);
            assert_eq!(holders(&text), Some(held_by));
        }
        let source = Source::Block("fd00::/8".parse().unwrap());
        let text = "tgsync.dev/note-on-rule-from=fd00::/8,tgsync.dev/kept=000000ff";
        assert_eq!(of_note(&source, &targets(255)), text);
        assert_eq!((note(text), holders(text)), (Some((source, targets(255))), None));
    }

    #[test]
    fn a_description_that_somebody_has_edited_is_theirs() {
        for rest in [" ", ",", "x", ",team=shop", ",tgsync.dev/clusters=", ",tgsync.dev/clusters=a,team=shop"] {
            assert_eq!(holders(&format!("{MARKER}{rest}")), None, "{rest}");
        }
    }

    #[test]
    fn target_groups_that_do_not_fit_go_unnamed_but_clusters_never_do() {
        let longest = cluster(&"a".repeat(100));
        let many = (0..30).map(targets).chain([longest.clone()]).collect();
        assert_eq!(holders(&fitted(&many).unwrap()), Some([longest.clone(), Holder::UnknownTargets].into()));
        assert_eq!(fitted(&[longest.clone(), cluster(&"b".repeat(100))].into()), None);
        assert!(
            of_note(&Source::Group(format!("sg-{}", "0".repeat(64)).as_str().into()), &longest).len() <= MAX_LENGTH
        );
    }
}
