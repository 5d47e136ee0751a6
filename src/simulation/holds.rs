//! Closing scenes in which targets must stay for long, through failovers and restarts.

use super::{Sim, checker::Promise, faults::Fault, script::PROMPT};

/// From a target's first answer to the removal of what it replaces: its checks, the slowest poll, and a write.
const REPLACED: u64 = 2000 + 15_000 + PROMPT * 2;

impl Sim {
    /// The selector moves to pods that fail their health checks, until they are mended.
    pub(super) fn held_swap(&mut self) {
        note!(self, "=== held swap");
        self.mend_first_app();
        let group = self.world.apps[0].group;
        // An address that is still registered would pass for healthy.
        self.world.free_addresses.clear();
        let old = self.swap_selector(0, true, true);
        let new = self.running_pods(0);
        self.interrupt();
        self.expect_members_of(group, &[&old[..], &new].concat(), Promise::LastWorking, "while the new pods fail");

        self.delete_pod(&old[0]);
        self.run_for(PROMPT);
        self.expect_members_of(group, &[&old[1..], &new].concat(), Promise::NoLeak, "after an old pod ended");

        for pod in &new {
            self.edit_pod(pod, |pod| pod.fails_checks = false);
        }
        self.run_for(REPLACED);
        self.expect_members_of(group, &new, Promise::NoLeak, "once the new pods work");
    }

    /// The binding names a group in which nothing is healthy, until the pods are mended.
    pub(super) fn held_move(&mut self) {
        note!(self, "=== held move");
        self.mend_first_app();
        let old = self.world.apps[0].group;
        let new = self.add_group(self.world.groups[old].kind, None);
        self.world.groups[new].checks_fail = true;
        self.move_binding_to(0, new);
        self.interrupt();

        self.delete_pod(&self.running_pods(0)[0]);
        self.add_pod(0, true);
        self.run_for(PROMPT * 2);
        let pods = self.running_pods(0);
        self.expect_members_of(old, &pods, Promise::LastWorking, "while the new group has no healthy target");
        self.expect_members_of(new, &pods, Promise::Convergence, "during the move");

        self.world.groups[new].checks_fail = false;
        self.observe(new);
        self.run_for(REPLACED);
        self.expect_members_of(old, &[], Promise::NoLeak, "once the new group works");
        self.check_settled();
    }

    /// An edit makes the binding invalid. Its living targets stay, and a dead one goes.
    pub(super) fn frozen_binding(&mut self) {
        note!(self, "=== frozen binding");
        self.mend_first_app();
        let group = self.world.apps[0].group;
        let pods = self.running_pods(0);
        self.set_invalid(0, true);
        self.interrupt();
        self.end_pod(&pods[0]);
        self.expect_members_of(group, &pods[1..], Promise::NoLeak, "after a pod of an invalid binding ended");
    }

    /// At any moment of what has just begun, ends the leader or every replica. Returns once a new one is at work.
    fn interrupt(&mut self) {
        let patience = if self.random.bool() { self.random.u64(..300) } else { self.random.u64(..8000) };
        self.run_for(patience);
        let fault = self.pick(vec![Fault::Kill, Fault::Stop, Fault::KillAll]).expect("there are three");
        self.end_leader(fault);
        self.run_for(30_000);
    }
}
