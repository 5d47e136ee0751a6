//! How well a replica could do a leader's work, and how long it leads while it cannot.

use std::time::Duration;

use crate::model::Instant;

/// How long a leader bears any impairment but a stale view, for which the config has a time.
const PATIENCE: Duration = Duration::from_secs(5);
const LONGEST_PATIENCE: Duration = Duration::from_secs(300);
const SLOW_READ: Duration = Duration::from_secs(1);
/// A replica that has been warm for this long starts afresh.
const RECOVERED_AFTER: Duration = Duration::from_secs(60);
/// Each step of impairment puts a claim off by this much.
const CLAIM_STEP: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fitness {
    Warm,
    Impaired(Impairment),
    /// It is starting or stopping, or does not know yet who else is at work.
    Unfit,
}

/// From the mildest to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr, strum::EnumIter)]
#[strum(serialize_all = "snake_case")]
pub enum Impairment {
    /// Even a read from the API server is slow.
    SlowLink,
    /// A watch is down, or withholds events.
    StaleView,
    /// Its credentials fail, or it cannot reach AWS.
    NoAws,
    /// Its engine has stopped giving signs of life.
    Stuck,
}

impl Impairment {
    pub fn meaning(self) -> &'static str {
        match self {
            Self::SlowLink => "the link to the API server is slow",
            Self::StaleView => "a watch is down, or withholds events",
            Self::NoAws => "AWS does not answer this replica, or refuses its credentials",
            Self::Stuck => "the engine has stopped making progress",
        }
    }
}

impl Fitness {
    pub fn impairment(self) -> Option<Impairment> {
        match self {
            Self::Impaired(impairment) => Some(impairment),
            Self::Warm | Self::Unfit => None,
        }
    }

    /// With one more impairment. The worst counts.
    pub fn with(self, impairment: Impairment) -> Self {
        match self {
            Self::Warm => Self::Impaired(impairment),
            Self::Impaired(other) => Self::Impaired(other.max(impairment)),
            Self::Unfit => Self::Unfit,
        }
    }

    /// How long it leaves a free Lease to fitter replicas. `None` is for good.
    ///
    /// Of those that are equally impaired, the one that `gave_way` comes first, so that the Lease does not go round.
    pub fn claim_delay(self, gave_way: bool) -> Option<Duration> {
        let steps = match self {
            Self::Warm => return Some(Duration::ZERO),
            Self::Impaired(Impairment::SlowLink) => 1,
            Self::Impaired(Impairment::StaleView) => 2,
            Self::Impaired(Impairment::NoAws) => 3,
            Self::Impaired(Impairment::Stuck) | Self::Unfit => return None,
        };
        Some(CLAIM_STEP * steps - if gave_way { CLAIM_STEP / 2 } else { Duration::ZERO })
    }
}

/// The link to the API server. It is slow while two of its last three reads were.
#[derive(Debug, Default)]
pub struct Link([bool; 3]);

impl Link {
    pub fn measured(&mut self, took: Duration) {
        self.0 = [self.0[1], self.0[2], took > SLOW_READ];
    }

    pub fn is_slow(&self) -> bool {
        self.0.iter().filter(|was_slow| **was_slow).count() >= 2
    }
}

/// Decides when an impaired leader gives way. It cannot know whether a standby is better off, so it tries, and
/// waits twice as long before each further try.
#[derive(Debug)]
pub struct Patience {
    stale_after: Duration,
    /// Since when it has been leading while impaired.
    impaired_since: Option<Instant>,
    last_impaired: Option<Instant>,
    /// How often it has given way since it last recovered.
    tries: u32,
}

impl Patience {
    pub fn new(stale_after: Duration) -> Self {
        Self { stale_after, impaired_since: None, last_impaired: None, tries: 0 }
    }

    /// Returns why it must give way now, if it must.
    pub fn runs_out(&mut self, fitness: Fitness, is_leading: bool, now: Instant) -> Option<Impairment> {
        if fitness.impairment().is_some() {
            self.last_impaired = Some(now);
        } else if self.last_impaired.is_some_and(|at| now - at >= RECOVERED_AFTER) {
            self.tries = 0;
        }
        let Some(impairment) = fitness.impairment().filter(|_| is_leading) else {
            self.impaired_since = None;
            return None;
        };
        let first = match impairment {
            Impairment::Stuck => Duration::ZERO,
            Impairment::StaleView => self.stale_after,
            Impairment::SlowLink | Impairment::NoAws => PATIENCE,
        };
        let patience = (first * 2u32.pow(self.tries.min(16))).min(LONGEST_PATIENCE.max(first));
        if now - *self.impaired_since.get_or_insert(now) < patience {
            return None;
        }
        self.impaired_since = None;
        self.tries = self.tries.saturating_add(1);
        Some(impairment)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn a_leader_that_nobody_relieves_gives_way_less_and_less_often_until_it_has_recovered() {
        let (mut patience, start) = (Patience::new(SECOND * 10), Instant::now());
        let bears = |patience: &mut Patience, impairment| {
            (0..).find(|n| patience.runs_out(Fitness::Impaired(impairment), true, start + SECOND * *n).is_some())
        };
        let stale = [(); 7].map(|()| bears(&mut patience, Impairment::StaleView).unwrap());
        assert_eq!(stale, [10, 20, 40, 80, 160, 300, 300]);
        assert_eq!(bears(&mut patience, Impairment::Stuck), Some(0));
        patience.runs_out(Fitness::Warm, false, start + SECOND * 59);
        assert_eq!(bears(&mut patience, Impairment::NoAws), Some(300));
        patience.runs_out(Fitness::Warm, false, start + SECOND * 360);
        assert_eq!([(); 2].map(|()| bears(&mut patience, Impairment::NoAws).unwrap()), [5, 10]);
    }

    #[test]
    fn the_less_impaired_claims_first_and_among_equals_the_one_that_gave_way() {
        let impaired = [Impairment::SlowLink, Impairment::StaleView, Impairment::NoAws].map(Fitness::Impaired);
        let delays = impaired.iter().flat_map(|it| [it.claim_delay(true).unwrap(), it.claim_delay(false).unwrap()]);
        assert!(Fitness::Warm.claim_delay(false).into_iter().chain(delays).is_sorted_by(|a, b| a < b));
    }
}
