//! Readiness gates, while the watch on pods lags behind the patches.

use super::*;
use crate::{aws::Member, model::Health, model::Reason};

fn gated_pod(version: u64, status: &str) -> Change {
    let mut gated = pod(1);
    let gate = format!("{GATE_PREFIX}web");
    gated["metadata"]["resourceVersion"] = json!(version.to_string());
    gated["spec"]["readinessGates"] = json!([{"conditionType": gate}]);
    gated["status"]["conditions"]
        .as_array_mut()
        .unwrap()
        .push(json!({"type": gate, "status": status, "reason": "Old"}));
    applied(Change::Pod, &gated)
}

impl Rig {
    /// Answers the next poll with this health for pod 1.
    fn poll(&mut self, health: Health) {
        self.wait(1000);
        let job = self.expect(Call::Members(Arn::parse(&arn("web")).unwrap()));
        let members = [(target(1), Member { health, ..Member::default() }), (target(2), Member::default())];
        self.give(Input::Aws(job, Ok(Reply::Members(members.into()))));
    }
}

#[test]
fn a_gate_that_was_opened_is_not_patched_again_while_the_watch_shows_it_closed() {
    let mut rig = Rig::new(vec![gated_pod(1, "False")]);
    rig.poll(Health::Healthy);
    assert_eq!(rig.gate.take(), Some(Truth::True));
    for health in [Health::Initial, Health::Healthy] {
        rig.poll(health);
        assert_eq!(rig.gate, None);
    }
}

#[test]
fn a_gate_that_someone_closed_again_is_opened_again() {
    let mut rig = Rig::new(vec![gated_pod(1, "False")]);
    rig.poll(Health::Healthy);
    rig.gate = None;
    rig.see(gated_pod(100, "False"));
    rig.poll(Health::Healthy);
    assert_eq!(rig.gate, Some(Truth::True));
}

#[test]
fn only_a_patch_that_leaves_the_gate_closed_depends_on_the_pods_version() {
    for (health, expected) in [(Health::Initial, Some(Version(7))), (Health::Healthy, None)] {
        let mut rig = Rig::new(vec![gated_pod(7, "False")]);
        rig.delays = |ask| matches!(ask, Ask::SetGate { .. });
        rig.poll(health);
        assert!(matches!(rig.delayed[..], [(_, Ask::SetGate { over, .. })] if over == expected), "{:?}", rig.delayed);
    }
}

#[test]
fn a_patch_that_lost_to_another_write_is_repeated_only_once_the_watch_shows_that_write() {
    for watch_is_first in [false, true] {
        let mut rig = Rig::new(vec![gated_pod(7, "False")]);
        rig.delays = |ask| matches!(ask, Ask::SetGate { .. });
        rig.poll(Health::Initial);
        let (job, _) = rig.delayed.remove(0);
        if watch_is_first {
            rig.see(gated_pod(8, "False"));
        }
        rig.give(Input::Kube(job, Ok(Answer::Gate { stored_at: None })));
        assert_eq!(rig.delayed.len(), usize::from(watch_is_first));
    }
}

#[test]
fn failed_polls_are_no_problem_once_no_pod_waits() {
    let mut rig = Rig::with(json!({"audit": {"enabled": false}}), vec![gated_pod(1, "False")]);
    let is_recorded_as =
        |rig: &Rig, reason| rig.engine.context().is_recorded_as(&ObjectKey::new("shop", "web"), reason);
    for _ in 0..3 {
        rig.wait(1000);
        let job = rig.expect(Call::Members(Arn::parse(&arn("web")).unwrap()));
        rig.give(Input::Aws(job, Err(aws::Error { kind: aws::ErrorKind::Unavailable, message: "down".into() })));
    }
    assert!(is_recorded_as(&rig, Reason::AwsError));
    rig.see(gated_pod(2, "True"));
    assert!(is_recorded_as(&rig, Reason::Synced));
}
