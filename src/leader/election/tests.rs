use super::*;
use crate::{cluster::lease::Profile, model::Version};

const SECOND: Duration = Duration::from_secs(1);
const STALE: Fitness = Fitness::Impaired(Impairment::StaleView);

fn lease(version: u64, holder: Option<&str>) -> Lease {
    Lease { version: Version(version), holder: holder.map(Into::into), duration: Some(SECOND * 6), ..Lease::default() }
}

/// With a deadline of so many seconds.
fn timing(deadline: u32) -> Timing {
    Timing { duration: SECOND * deadline * 3 / 2, deadline: SECOND * deadline, interval: SECOND, write_timeout: SECOND }
}

fn start() -> (Election, impl Fn(u64) -> Instant) {
    let origin = Instant::now();
    let candidate = Candidate { identity: "me".into(), listener: Some(ListenerId("here".into())) };
    let election = Election::new(candidate, &config::Leader::default(), origin);
    (election, move |seconds| origin + Duration::from_secs(seconds))
}

#[test]
fn a_held_lease_expires_its_duration_after_the_last_change_seen() {
    let (mut election, at) = start();
    assert_eq!(election.next(Fitness::Warm, at(0)), Next::Wait(None));
    election.observe(Some(lease(1, Some("rival"))), at(0));
    election.observe(Some(lease(2, Some("rival"))), at(1));
    election.observe(Some(lease(2, Some("rival"))), at(5));
    assert_eq!(election.next(Fitness::Warm, at(6)), Next::Wait(Some(at(7))));
    assert_eq!(election.next(Fitness::Warm, at(7)), Next::Claim);
    assert_eq!(election.next(STALE, at(7)), Next::Wait(Some(at(9))));
    assert_eq!(election.next(Fitness::Unfit, at(7)), Next::Wait(None));
    election.claimed(lease(3, Some("me")), timing(4), at(7), at(7));
    assert_eq!(election.take_gap(at(7)), Some(SECOND * 6));
}

#[test]
fn a_released_lease_is_free_at_once_but_a_deleted_one_is_waited_out() {
    let (mut election, at) = start();
    election.observe(Some(lease(1, Some("rival"))), at(0));
    election.observe(None, at(3));
    assert_eq!(election.next(Fitness::Warm, at(3)), Next::Wait(Some(at(9))));
    election.observe(Some(lease(3, None)), at(4));
    assert_eq!(election.next(Fitness::Warm, at(4)), Next::Claim);
}

#[test]
fn only_the_holders_own_word_that_it_had_our_listener_shows_it_to_be_dead() {
    let is_free = |written_by: &str, listener: Option<&str>| {
        let (mut election, at) = start();
        let profile = Profile {
            holder: written_by.into(),
            listener: listener.map(|listener| ListenerId(listener.into())),
            ..Profile::default()
        };
        election.observe(Some(Lease { profile: Some(Box::new(profile)), ..lease(1, Some("rival")) }), at(0));
        election.next(Fitness::Warm, at(0)) == Next::Claim
    };
    assert!(is_free("rival", Some("here")));
    assert!(!is_free("rival", Some("elsewhere")) && !is_free("rival", None) && !is_free("earlier", Some("here")));
}

#[test]
fn the_deadline_counts_from_the_send_and_a_late_renewal_starts_a_new_term() {
    let (mut election, at) = start();
    election.claimed(lease(1, Some("me")), timing(4), at(0), at(3));
    let first = election.leadership(at(3)).unwrap().clone();
    assert_eq!(first.fence.deadline(at(3)), Some(at(4)));

    election.claimed(lease(2, Some("me")), timing(4), at(3), at(5));
    assert!(!first.fence.is_open(at(5)));
    assert_ne!(election.leadership(at(5)).unwrap().term, first.term);
}

#[test]
fn a_longer_deadline_counts_once_it_is_stored_and_a_shorter_one_before_it_is_sent() {
    let (mut election, at) = start();
    election.claimed(lease(1, Some("me")), timing(4), at(0), at(0));
    let fence = election.leadership(at(0)).unwrap().fence.clone();
    election.claiming(timing(20), at(1));
    assert_eq!(fence.deadline(at(1)), Some(at(4)));
    election.claimed(lease(2, Some("me")), timing(20), at(1), at(2));
    assert_eq!(fence.deadline(at(2)), Some(at(21)));
    election.claiming(timing(4), at(3));
    assert_eq!(fence.deadline(at(3)), Some(at(7)));
}

#[test]
fn a_term_knows_until_when_the_one_before_could_write() {
    let succeeds = |seen: &[Option<&str>]| {
        let (mut election, at) = start();
        (1..).zip(seen).for_each(|(second, holder)| election.observe(Some(lease(second, *holder)), at(second)));
        election.claimed(lease(9, Some("me")), timing(4), at(9), at(9));
        Some((election.leadership(at(9))?.succeeds? - at(0)).as_secs())
    };
    assert_eq!(succeeds(&[]), None);
    assert_eq!(succeeds(&[Some("rival")]), Some(7));
    assert_eq!(succeeds(&[Some("rival"), None]), Some(2));
}

#[test]
fn a_rewind_does_not_cut_short_the_wait_for_the_last_leader_seen() {
    let (mut election, at) = start();
    election.observe(Some(lease(9, Some("rival"))), at(0));
    election.rewound();
    assert_eq!(election.next(Fitness::Warm, at(1)), Next::Wait(None));
    election.observe(Some(lease(2, None)), at(1));
    assert_eq!(election.next(Fitness::Warm, at(1)), Next::Wait(Some(at(6))));
}

#[test]
fn a_stale_leader_gives_way_and_returns_unless_a_fitter_replica_leads() {
    let (mut election, at) = start();
    let released = (0..60).find(|second| {
        election.claimed(lease(second + 1, Some("me")), timing(4), at(*second), at(*second));
        election.next(STALE, at(*second)) == Next::Release(Impairment::StaleView)
    });
    assert_eq!((released, election.leadership(at(10)).is_some()), (Some(10), false));
    assert_eq!(election.next(STALE, at(16)), Next::Wait(Some(at(17) + SECOND / 2)), "the release has failed");
    election.observe(Some(lease(100, None)), at(16));
    assert_eq!(election.next(STALE, at(18)), Next::Claim);

    election.observe(Some(lease(101, Some("rival"))), at(18));
    assert_eq!(election.next(STALE, at(18)), Next::Wait(Some(at(26))));
}

#[test]
fn a_replica_whose_claims_are_stored_and_never_confirmed_lets_the_lease_run_out() {
    let (mut election, at) = start();
    let next = [1, 2, 3, 4].map(|second| {
        election.observe(Some(lease(second, Some("me"))), at(second));
        election.next(Fitness::Warm, at(second))
    });
    assert_eq!(next, [Next::Claim, Next::Claim, Next::Claim, Next::Wait(Some(at(11)))]);
}
