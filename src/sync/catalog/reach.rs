//! Whether this replica can use AWS at all, so that a leader which cannot gives way.
//!
//! A call can fail for its group's sake alone. So a failure that no success follows only calls for a probe:
//! the simplest call there is, made with tgsync's own identity.

use std::time::Duration;

use crate::{
    aws::ErrorKind,
    config::Retry,
    model::Instant,
    schedule::{Backoff, Pace},
};

/// A retry usually succeeds before then.
const PROBE_AFTER: Duration = Duration::from_secs(1);
/// One group that keeps failing costs a probe this often at most.
const BETWEEN_PROBES: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub struct Reach {
    probe_at: Option<Instant>,
    is_probing: bool,
    last_probe: Option<Instant>,
    /// The probes that have failed since any call succeeded.
    failed_probes: Backoff,
}

impl Reach {
    pub fn is_lost(&self) -> bool {
        self.failed_probes.failures() > 0
    }

    pub fn next_probe(&self) -> Option<Instant> {
        self.probe_at.filter(|_| !self.is_probing)
    }

    pub fn probe_sent(&mut self, now: Instant) {
        self.is_probing = true;
        self.last_probe = Some(now);
    }

    pub fn probe_ended(&mut self, error: Option<ErrorKind>, retry: &Retry, now: Instant) {
        self.is_probing = false;
        if shows_reach(error) {
            return self.regained();
        }
        self.failed_probes.fail(now, Pace::Quick, retry);
        self.probe_at = Some(self.failed_probes.waiting(now).unwrap_or(now).max(now + PROBE_AFTER));
    }

    /// Of any other call to the load-balancing API.
    pub fn call_ended(&mut self, error: Option<ErrorKind>, now: Instant) {
        if shows_reach(error) {
            self.regained();
        } else if error != Some(ErrorKind::Fenced) {
            let rested_at = self.last_probe.map_or(now, |at| at + BETWEEN_PROBES);
            self.probe_at.get_or_insert(rested_at.max(now + PROBE_AFTER));
        }
    }

    /// A role's session can outlast the credentials that it was assumed with, so its successes show nothing.
    pub fn call_in_a_role_ended(&mut self, error: Option<ErrorKind>, now: Instant) {
        if !shows_reach(error) {
            self.call_ended(error, now);
        }
    }

    fn regained(&mut self) {
        self.probe_at = None;
        self.failed_probes = Backoff::default();
    }
}

/// Whether AWS took the call, and accepted its credentials.
fn shows_reach(error: Option<ErrorKind>) -> bool {
    use ErrorKind::{GroupNotFound, Invalid, Throttled, TooManyTargets};
    matches!(error, None | Some(Throttled | GroupNotFound | Invalid | TooManyTargets))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn only_a_failed_probe_loses_aws_and_any_success_regains_it() {
        let (mut reach, now) = (Reach::default(), Instant::now());
        reach.call_ended(Some(ErrorKind::Credentials), now);
        assert_eq!((reach.is_lost(), reach.next_probe()), (false, Some(now + SECOND)));
        reach.probe_sent(now + SECOND);
        assert_eq!(reach.next_probe(), None);
        reach.probe_ended(Some(ErrorKind::Credentials), &Retry::default(), now + SECOND);
        assert_eq!((reach.is_lost(), reach.next_probe()), (true, Some(now + SECOND * 2)));
        reach.call_in_a_role_ended(None, now + SECOND);
        assert!(reach.is_lost());
        reach.call_ended(None, now + SECOND);
        assert_eq!((reach.is_lost(), reach.next_probe()), (false, None));

        reach.call_ended(Some(ErrorKind::Denied), now + SECOND * 2);
        assert_eq!(reach.next_probe(), Some(now + SECOND * 6));
    }
}
