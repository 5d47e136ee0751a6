use super::*;
use crate::model::ObjectKey;

const SECOND: Duration = Duration::from_secs(1);

/// An elector that leads, and an API server that stores each of its writes at once.
struct Rig {
    elector: Elector,
    now: Now,
    version: u64,
    holder: Option<String>,
    news: Vec<News>,
}

impl Rig {
    fn leading() -> Self {
        let now = Now::read();
        let mut elector = Elector::new("me".into(), &config::Leader::default(), now.mono);
        elector.watched(Event::Relisted);
        let mut rig = Self { elector, now, version: 0, holder: None, news: Vec::new() };
        rig.pulse();
        rig.run_for(Duration::ZERO);
        assert!(matches!(rig.news[..], [News::TermBegan { .. }]));
        rig
    }

    fn pulse(&mut self) {
        self.elector.pulsed(Pulse { at: self.now.mono, fitness: Fitness::Warm, cursor: None });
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
            self.news.extend(news);
            match action {
                Action::Write(write) => {
                    let stored = self.store(write.claim.map(|claim| claim.holder));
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
            Action::Write(write) => write,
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
    assert!(matches!(rig.news[..], [News::GaveWay(Fitness::Stuck), News::TermEnded, News::Released]));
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
    rig.run_for(SECOND * 2);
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
    assert_eq!((again.over, again.claim.is_some()), (Some(Version(2)), false));
    rig.elector.written(WriteOutcome::Unanswered, rig.now.mono);
    assert!(matches!(rig.elector.step(rig.now).1, Action::Exit));
}
