//! Calls that take longer than `aws.callTimeout`.

use super::{crowd::*, *};

const SLOW: Duration = Duration::from_millis(3500);

#[test]
fn a_write_gets_more_time_only_once_the_lease_says_so() {
    let mut crowd = Crowd::new(1);
    crowd.aws_does = Box::new(|_| AwsDoes::AnswerAfter(SLOW));
    crowd.publish(0, [0, 1000]);
    crowd.run_for(seconds(30));
    assert!(!crowd.has(0, target(1000)));
    assert_eq!(crowd.rig.engine.write_timeout(), seconds(12));

    crowd.rig.give(Input::WriteTimeout(seconds(12)));
    assert!(crowd.time_until(|crowd| crowd.has(0, target(1000))) < seconds(15));
    crowd.aws_does = Box::new(|_| AwsDoes::Answer);
    crowd.run_for(SLOW + seconds(71));
    assert_eq!(
        crowd.rig.engine.write_timeout(),
        seconds(12),
        "a long write may have left a minute after the last slow call"
    );
    crowd.run_for(seconds(10));
    crowd.rig.step();
    assert_eq!(crowd.rig.engine.write_timeout(), seconds(3));

    // Standbys may have seen the shorter time, though this replica has not yet.
    crowd.aws_does = Box::new(|_| AwsDoes::AnswerAfter(SLOW));
    crowd.publish(0, [0, 1000, 1001]);
    crowd.run_for(seconds(30));
    assert!(!crowd.has(0, target(1001)));
}

#[test]
fn a_successor_outwaits_the_longest_write_that_the_lease_allowed() {
    let mut open = record("web", 1, &[1, 2]);
    open["status"]["intent"] = json!({"term": "earlier/1"});
    let mut rig = Rig::standing_by(json!({}), vec![applied(Change::Record, &open)]);
    rig.give(Input::WriteTimeout(seconds(12)));
    rig.take_over();
    rig.read(&[1, 2]);
    rig.assert_idle_for(11_900);
    rig.step();
    assert_eq!(rig.engine.write_timeout(), seconds(12), "a third leader would have to wait too");
    rig.assert_idle_for(2000);
    assert!(rig.intent_is_open());
    rig.wait(200);
    rig.read(&[1, 2]);
    assert!(!rig.intent_is_open());
}
