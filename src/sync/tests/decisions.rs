//! What the engine says that it has decided, against what it does.

use super::*;
use crate::{
    plan::{Pass, Skip},
    sync::outbox::{HoldReason, RetryReason, WriteReason},
};

impl Rig {
    fn decided(&mut self) -> Vec<Action> {
        std::mem::take(&mut self.decisions)
    }
}

#[test]
fn a_binding_that_is_skipped_costs_no_call() {
    let mut rig = Rig::with(json!({"audit": {"enabled": false}}), vec![]);
    assert_eq!(rig.decided(), [Action::Skip(Skip::SameTargets)]);
    rig.see(applied(Change::Slice, &slice("web", 2, [2, 1])));
    assert_eq!(rig.decided(), [Action::Skip(Skip::SameTargets)]);
    rig.assert_idle_for(3_600_000);
    assert_eq!((rig.decided(), rig.version), (vec![], 1));
}

#[test]
fn a_change_is_passed_held_for_its_intent_and_written() {
    let mut rig = Rig::new(vec![]);
    rig.decided();
    rig.delays = |ask| matches!(ask, Ask::PutRecord { .. });
    rig.see(applied(Change::Slice, &slice("web", 2, [1, 2, 3])));
    rig.wait(400);
    assert_eq!(rig.decided(), [Action::Pass(Pass::TargetsDiffer), Action::Hold(HoldReason::Intent)]);
    assert!(rig.calls.is_empty());

    rig.delays = |_| false;
    let (job, ask) = rig.delayed.remove(0);
    rig.serve(job, ask);
    let job = rig.expect_write(Operation::Register, &[3]);
    assert_eq!(rig.decided(), [Action::Write(WriteReason::MissingTargets)]);

    let refusal = aws::Error { kind: aws::ErrorKind::Denied, message: "not authorized".into() };
    rig.give(Input::Aws(job, Err(refusal)));
    assert_eq!(rig.decided(), [Action::Retry(RetryReason::WriteFailed), Action::Hold(HoldReason::Backoff)]);
}

#[test]
fn a_removal_is_held_for_a_watch_that_is_down_and_then_for_a_snapshot() {
    let mut rig = Rig::new(vec![]);
    rig.see(Change::Pod(Event::Failed));
    rig.see(applied(Change::Slice, &slice("web", 2, [1])));
    assert_eq!(rig.decided().last(), Some(&Action::Hold(HoldReason::WatchDown)));
    rig.see(Change::Pod(Event::Live));
    assert_eq!(rig.decided().last(), Some(&Action::Hold(HoldReason::Snapshot)));
    rig.snapshot(&slice("web", 2, [1]), &[]);
    assert_eq!(rig.decided(), [Action::Write(WriteReason::UnwantedTargets)]);
}

#[test]
fn a_record_that_matches_is_not_called_skipped_while_its_group_is_read() {
    let mut checkpointed = binding("web");
    checkpointed["metadata"]["annotations"] = json!({crate::api::binding::CHECKPOINT: "digest"});
    let mut rig = Rig::new(vec![applied(Change::Binding, &checkpointed)]);
    assert_eq!(rig.decided(), [Action::Pass(Pass::ReadOwed)]);
    rig.wait(1000);
    rig.read(&[1, 2]);
}

#[test]
fn drift_gets_past_a_record_that_matches_the_endpoints() {
    let mut rig = Rig::with(json!({"audit": {"interval": "10s"}}), vec![]);
    rig.wait(10_000);
    rig.decided();
    rig.read(&[1]);
    assert_eq!(rig.decided()[0], Action::Pass(Pass::Drifted));
    rig.write(Operation::Register, &[2]);
}

#[test]
fn a_dry_run_reads_and_holds_every_write() {
    let mut rig = Rig::with(json!({"mode": "observe"}), vec![]);
    rig.delays = |_| true;
    rig.wait(1000);
    let job = rig.calls.remove(0);
    assert!(matches!((&job.call, &job.role), (Call::Members(_), Role::DryRun)), "{job:?}");
    rig.give(Input::Aws(job, Ok(members(&[1]))));
    assert_eq!(rig.decided().last(), Some(&Action::Hold(HoldReason::DryRun)));
    rig.wait(60_000);
    assert!(rig.delayed.is_empty() && rig.calls.iter().all(|job| matches!(job.call, Call::Members(_))));
}
