//! The `leader` section, in which the times that are left unset follow from those that are set.

use std::time::Duration;

use anyhow::Context;
use serde::{Deserialize, Serialize};

use super::{
    Contradiction,
    values::{DnsLabel, Span},
};
use crate::model::{Name, ObjectKey};

const USUAL_DURATION: Duration = Duration::from_secs(2);
/// The deadline's share of the duration. The rest allows for clocks that run at different rates.
const DEADLINE_PERCENT: u32 = 80;
const RENEWALS_PER_DEADLINE: u32 = 4;
/// Unless it is set, the interval keeps to under three writes a second. And it is never so long that what rides
/// on the renewals goes stale.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(350);
const LONGEST_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", from = "Given")]
pub struct Leader {
    pub namespace: Option<DnsLabel>,
    pub lease_name: DnsLabel,
    pub lease_duration: Span,
    /// Never less than `lease_duration`.
    pub max_lease_duration: Span,
    pub renew_interval: Span,
    pub renew_deadline: Span,
    pub stale_after: Span,
}

/// The section as the file has it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
struct Given {
    namespace: Option<DnsLabel>,
    lease_name: DnsLabel,
    lease_duration: Option<Span>,
    max_lease_duration: Span,
    renew_interval: Option<Span>,
    renew_deadline: Option<Span>,
    stale_after: Span,
}

impl Default for Given {
    fn default() -> Self {
        Self {
            namespace: None,
            lease_name: DnsLabel("tgsync".into()),
            lease_duration: None,
            max_lease_duration: Span::seconds(30),
            renew_interval: None,
            renew_deadline: None,
            stale_after: Span::seconds(10),
        }
    }
}

impl Given {
    fn duration(&self) -> Duration {
        let deadline = match (self.lease_duration, self.renew_deadline, self.renew_interval) {
            (Some(duration), ..) => return *duration,
            (None, Some(deadline), _) => *deadline,
            (None, None, Some(interval)) => *interval * RENEWALS_PER_DEADLINE,
            (None, None, None) => Duration::ZERO,
        };
        (deadline * 100 / DEADLINE_PERCENT).max(USUAL_DURATION)
    }

    fn deadline(&self) -> Duration {
        let usual = self.duration() * DEADLINE_PERCENT / 100;
        match (self.renew_deadline, self.renew_interval) {
            (Some(deadline), _) => *deadline,
            (None, Some(interval)) => usual.max(*interval * 2),
            (None, None) => usual,
        }
    }

    fn interval(&self) -> Duration {
        let deadline = self.deadline();
        let usual = (deadline / RENEWALS_PER_DEADLINE).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL);
        self.renew_interval.map_or(usual.min(deadline / 2), |interval| *interval)
    }
}

impl From<Given> for Leader {
    fn from(given: Given) -> Self {
        Self {
            lease_duration: Span::nearest(given.duration()),
            max_lease_duration: Span::nearest(given.duration().max(*given.max_lease_duration)),
            renew_interval: Span::nearest(given.interval()),
            renew_deadline: Span::nearest(given.deadline()),
            stale_after: given.stale_after,
            namespace: given.namespace,
            lease_name: given.lease_name,
        }
    }
}

impl Default for Leader {
    fn default() -> Self {
        Given::default().into()
    }
}

/// The namespace that this process runs in. `fallback` is that of the kubeconfig.
pub fn own_namespace(fallback: &str) -> anyhow::Result<Name> {
    let pod = std::env::var("POD_NAMESPACE").ok().filter(|name| !name.is_empty());
    let name = pod.as_deref().unwrap_or(fallback);
    Name::label(name).with_context(|| format!("{name:?} is no namespace: correct POD_NAMESPACE, or the kubeconfig"))
}

impl Leader {
    /// Fills in the namespace in which the daemon runs.
    pub fn default_to(&mut self, namespace: &Name) {
        self.namespace.get_or_insert_with(|| DnsLabel(namespace.clone()));
    }

    /// Where the Lease lives. `fallback` is the namespace of the kubeconfig.
    pub fn lease(&self, fallback: &str) -> anyhow::Result<ObjectKey> {
        let namespace = match &self.namespace {
            Some(namespace) => namespace.0.clone(),
            None => own_namespace(fallback).context("the Lease has no namespace: set leader.namespace")?,
        };
        Ok(ObjectKey { namespace, name: self.lease_name.0.clone() })
    }

    /// The deadline that goes with the longest Lease, if none is set.
    pub fn longest_deadline(&self) -> Duration {
        *self.max_lease_duration * DEADLINE_PERCENT / 100
    }

    pub(super) fn contradiction(&self) -> Option<Contradiction> {
        let Self { lease_duration: duration, renew_interval: interval, renew_deadline: deadline, .. } = self;
        if **interval * 2 >= **duration {
            return Some(Contradiction {
                keys: &["leader.renewInterval", "leader.leaseDuration"],
                message: format!(
                    "renewInterval ({interval}) must be less than half of leaseDuration ({duration}), or one slow \
                     renewal would cost the Lease; lower the first or raise the second"
                ),
            });
        }
        if **deadline >= **duration {
            return Some(Contradiction {
                keys: &["leader.renewDeadline", "leader.leaseDuration"],
                message: format!(
                    "renewDeadline ({deadline}) must be shorter than leaseDuration ({duration}), or two replicas \
                     could lead at once; lower the first or raise the second"
                ),
            });
        }
        if **interval * 2 > **deadline {
            return Some(Contradiction {
                keys: &["leader.renewInterval", "leader.renewDeadline"],
                message: format!(
                    "renewInterval ({interval}) must be at most half of renewDeadline ({deadline}), or one slow \
                     renewal would end the term; lower the first or raise the second"
                ),
            });
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::super::load::parse;

    /// The duration, the longest duration, the deadline and the interval, in milliseconds.
    fn times(keys: &str) -> [u128; 4] {
        let leader = parse(&format!("clusterName: prod\nleader: {{{keys}}}")).unwrap().leader;
        [leader.lease_duration, leader.max_lease_duration, leader.renew_deadline, leader.renew_interval]
            .map(|span| span.as_millis())
    }

    #[test]
    fn times_that_are_unset_follow_from_those_that_are_set() {
        assert_eq!(times(""), [2000, 30_000, 1600, 400]);
        assert_eq!(times("leaseDuration: 1s"), [1000, 30_000, 800, 350]);
        assert_eq!(times("leaseDuration: 1m"), [60_000, 60_000, 48_000, 1000]);
        assert_eq!(times("renewDeadline: 4s"), [5000, 30_000, 4000, 1000]);
        assert_eq!(times("renewInterval: 1s"), [5000, 30_000, 4000, 1000]);
        assert_eq!(times("renewInterval: 100ms"), [2000, 30_000, 1600, 100]);
        assert_eq!(times("leaseDuration: 6s, renewDeadline: 4s, renewInterval: 1s"), [6000, 30_000, 4000, 1000]);
    }

    /// Its defaults were 6 s, 4 s and 1 s, whichever keys were set.
    #[test]
    fn every_mix_of_times_that_the_first_release_accepted_is_accepted_and_keeps_its_values() {
        let spans = [10, 20, 25, 499, 1000, 2000, 2001, 3000, 4000, 4001, 5999, 6000, 30_001, 43_199_999, 86_400_000];
        let choices = || spans.into_iter().map(Some).chain([None]);
        let mut accepted = 0;
        for given in choices().flat_map(|a| choices().flat_map(move |b| choices().map(move |c| [a, b, c]))) {
            let [duration, deadline, interval] = given;
            let old_deadline = deadline.unwrap_or(4000);
            if old_deadline >= duration.unwrap_or(6000) || interval.unwrap_or(1000) * 2 > old_deadline {
                continue;
            }
            let keys = ["leaseDuration", "renewDeadline", "renewInterval"].into_iter().zip(given);
            let keys: Vec<_> = keys.filter_map(|(key, span)| Some(format!("{key}: {}ms", span?))).collect();
            let [duration, _, deadline, interval] = times(&keys.join(", "));
            let is_kept = |(now, given): (u128, Option<u128>)| given.is_none_or(|given| given == now);
            assert!([duration, deadline, interval].into_iter().zip(given).all(is_kept), "{keys:?}");
            accepted += 1;
        }
        assert!(accepted > 300);
    }
}
