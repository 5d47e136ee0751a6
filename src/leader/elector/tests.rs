use super::*;
use crate::{cluster::watch::Epoch, model::ObjectKey};

const SECOND: Duration = Duration::from_secs(1);

/// An elector that leads, and an API server that stores each of its writes at once.
struct Rig {
    elector: Elector,
    now: Now,
    version: u64,
    epoch: Epoch,
    holder: Option<String>,
    news: Vec<News>,
}

impl Rig {
    fn leading() -> Self {
        let now = Now::read();
        let mut elector =
            Elector::new(Candidate { identity: "me".into(), listener: None }, &config::Leader::default(), now.mono);
        elector.watched(Event::Relisted);
        let mut rig = Self { elector, now, version: 0, epoch: Epoch::default(), holder: None, news: Vec::new() };
        rig.pulse();
        rig.run_for(Duration::ZERO);
        assert!(matches!(rig.news[..], [News::TermBegan { .. }]));
        rig
    }

    fn pulse(&mut self) {
        self.elector.pulsed(Pulse { fitness: Fitness::Warm, epoch: self.epoch, ..Pulse::starting(self.now.mono) });
    }

    fn store(&mut self, holder: Option<String>) -> Lease {
        self.version += 1;
        self.holder = holder.clone();
        Lease { version: Version(self.version), holder, ..Lease::default() }
    }

    fn run_for(&mut self, span: Duration) {
        let end = self.now.mono + span;
        loop {
            let (news, action) = self.elector.step(self.now);
            self.news.extend(news.into_iter().filter(|it| !matches!(it, News::Impaired(_) | News::Rewinds(_))));
            match action {
                Action::Write(write) => {
                    let stored = self.store(write.change.claim().map(|claim| claim.holder.identity.clone()));
                    self.elector.written(WriteOutcome::Stored(stored), self.now.mono);
                }
                Action::Wait(Some(until)) if until <= end => self.now.mono = until,
                Action::Wait(_) | Action::Exit => break,
            }
        }
        self.now.mono = end;
    }

    fn expect_write(&mut self) -> LeaseWrite {
        match self.elector.step(self.now).1 {
            Action::Write(write) => *write,
            other => panic!("{other:?} is no write"),
        }
    }
}

#[test]
fn a_leader_keeps_the_lease_for_as_long_as_its_engine_pulses() {
    let mut rig = Rig::leading();
    for _ in 0..30 {
        rig.run_for(PULSE_INTERVAL);
        rig.pulse();
    }
    assert_eq!((rig.holder.as_deref(), rig.news.len()), (Some("me"), 1));
}

#[test]
fn a_stuck_engine_costs_the_lease_until_it_pulses_again() {
    let mut rig = Rig::leading();
    let Some(News::TermBegan { leadership, .. }) = rig.news.pop() else { unreachable!() };
    rig.run_for(STUCK_AFTER);
    assert!(matches!(rig.news[..], [News::GaveWay(Impairment::Stuck), News::TermEnded, News::Released]));
    assert!(!leadership.fence.is_open(rig.now.mono));

    rig.run_for(SECOND * 60);
    assert_eq!(rig.holder, None);
    rig.pulse();
    rig.run_for(Duration::ZERO);
    assert_eq!(rig.holder.as_deref(), Some("me"));
}

#[test]
fn a_rival_seen_during_a_renewal_outranks_its_late_reply() {
    let mut rig = Rig::leading();
    rig.now.mono += SECOND;
    rig.expect_write();
    let renewed = rig.store(Some("me".into()));
    let taken = rig.store(Some("rival".into()));
    rig.elector.watched(Event::Applied(ObjectKey::new("kube-system", "tgsync"), taken));
    rig.run_for(Duration::ZERO);
    rig.elector.written(WriteOutcome::Stored(renewed), rig.now.mono);
    rig.run_for(SECOND);
    assert!(matches!(rig.news[..], [News::TermBegan { .. }, News::TermEnded]));
    assert_eq!(rig.holder.as_deref(), Some("rival"));
}

#[test]
fn a_release_that_loses_to_its_own_renewal_is_made_again() {
    let mut rig = Rig::leading();
    let unseen_renewal = rig.store(Some("me".into()));
    rig.elector.stop();
    rig.expect_write();
    rig.elector.written(WriteOutcome::Lost(Some(unseen_renewal)), rig.now.mono);
    let again = rig.expect_write();
    assert_eq!((again.over.map(|it| it.version), again.change.claim().is_some()), (Some(Version(2)), false));
    rig.elector.written(WriteOutcome::Failed, rig.now.mono);
    assert!(matches!(rig.elector.step(rig.now).1, Action::Exit));
}

#[test]
fn a_renewal_that_times_out_is_made_again_at_once_for_a_longer_lease_and_with_more_time() {
    let mut rig = Rig::leading();
    rig.now.mono += SECOND / 2;
    let first = rig.expect_write();
    rig.now.mono += first.timeout;
    rig.elector.written(WriteOutcome::TimedOut, rig.now.mono);
    let second = rig.expect_write();
    assert_eq!((second.change.claim().unwrap().duration, second.timeout), (SECOND * 6, first.timeout * 4));
}

#[test]
fn a_leader_with_a_slow_link_gives_way_and_takes_the_lease_again_if_nobody_does() {
    let mut rig = Rig::leading();
    for took in [1600, 5, 1600] {
        rig.elector.link_measured(Duration::from_millis(took));
    }
    for _ in 0..6 {
        rig.run_for(PULSE_INTERVAL);
        rig.pulse();
    }
    assert!(matches!(
        rig.news[1..],
        [News::GaveWay(Impairment::SlowLink), News::TermEnded, News::Released, News::TermBegan { .. }]
    ));
}

#[test]
fn a_lease_that_went_back_ends_the_term_until_the_engine_has_heard_and_the_others_are_told() {
    let mut rig = Rig::leading();
    rig.run_for(SECOND);
    rig.now.mono += SECOND / 2;
    rig.expect_write();
    let restored = Lease { version: Version(1), holder: Some("me".into()), ..Lease::default() };
    rig.elector.written(WriteOutcome::Lost(Some(restored.clone())), rig.now.mono);
    rig.run_for(SECOND);
    assert!(matches!(rig.news[1..], [News::Rewound(_), News::TermEnded]));

    let epoch = rig.epoch.next();
    let key = ObjectKey::new("kube-system", "tgsync");
    for event in [Event::Rewound(epoch), Event::Relisting, Event::Listed(key, restored), Event::Relisted] {
        rig.elector.watched(event);
    }
    rig.pulse();
    let told = rig.expect_write();
    assert!(matches!((told.change, told.rewinds), (Change::RewindsOnly, Some(RewindCount(1)))));
    rig.elector.written(WriteOutcome::Failed, rig.now.mono);
    assert!(matches!(rig.elector.step(rig.now).1, Action::Wait(_)));

    rig.epoch = epoch;
    rig.pulse();
    let write = rig.expect_write();
    assert!(matches!(
        (write.change, write.over.map(|it| it.version), write.rewinds),
        (Change::Claim(_), Some(Version(1)), Some(_))
    ));
}

#[test]
fn a_replica_that_missed_a_rewind_hears_of_it_from_the_count_in_the_lease() {
    let mut rig = Rig::leading();
    let theirs = Lease { rewinds: RewindCount(1), ..rig.store(Some("rival".into())) };
    rig.elector.watched(Event::Applied(ObjectKey::new("kube-system", "tgsync"), theirs));
    rig.run_for(SECOND);
    assert!(matches!(rig.news[1..], [News::Rewound(_), News::TermEnded]));
}

#[test]
fn a_list_from_a_cache_that_outlived_the_restore_starts_no_second_rewind() {
    let mut rig = Rig::leading();
    let at = |version| Lease { version: Version(version), rewinds: RewindCount(1), ..Lease::default() };
    rig.now.mono += SECOND;
    rig.epoch = rig.epoch.next();
    let key = ObjectKey::new("kube-system", "tgsync");
    for event in [Event::Rewound(rig.epoch), Event::Relisting, Event::Listed(key, at(900)), Event::Relisted] {
        rig.elector.watched(event);
    }
    rig.pulse();
    rig.expect_write();
    rig.elector.written(WriteOutcome::Lost(Some(at(5))), rig.now.mono);
    rig.now.mono += SECOND;
    assert_eq!(rig.expect_write().over, Some(at(5)));
}

#[test]
fn a_replica_whose_own_writes_timed_out_claims_for_no_longer_than_its_successor_has_needed() {
    let mut rig = Rig::leading();
    for _ in 0..3 {
        rig.now.mono += SECOND * 4;
        rig.pulse();
        rig.expect_write();
        rig.elector.written(WriteOutcome::TimedOut, rig.now.mono);
    }
    for second in 0..2 {
        let renewed_at = crate::model::Timestamp::from_second(second).ok();
        let theirs = Lease { duration: Some(SECOND * 2), renewed_at, ..rig.store(Some("rival".into())) };
        rig.elector.watched(Event::Applied(ObjectKey::new("kube-system", "tgsync"), theirs));
    }
    rig.run_for(SECOND);
    rig.now.mono += SECOND * 3;
    rig.pulse();
    assert_eq!(rig.expect_write().change.claim().map(|claim| claim.duration), Some(SECOND * 2));
}
