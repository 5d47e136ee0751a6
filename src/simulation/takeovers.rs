//! Closing scenes in which the leader is alive, and is slow or cannot do the work.

use super::{
    Sim,
    checker::Promise,
    clock::{Time, ms},
    elector::lease_key,
    faults::Fault,
    network::Peer,
    process::Id,
    watches::Feed,
};
use crate::leader::elector::Claim;

const FOR_GOOD: Time = ms(1_000_000_000);
/// From the end of a fault. A dead leader's longest Lease may have to run out.
const LED_WITHIN: Time = ms(40_000);
/// A restore of etcd may show only when a watch ends, and the wait for the Lease then begins again.
const LED_AFTER_A_RESTORE_WITHIN: Time = ms(60_000);
const SHORT_WITHIN: Time = ms(120_000);

impl Sim {
    pub(super) fn await_a_leader(&mut self) {
        let is_led = |sim: &Self| sim.checker.leader(sim.now).is_some_and(|id| sim.is_alive(id));
        let within = if self.setup.faults.contains(&Fault::Rewind) { LED_AFTER_A_RESTORE_WITHIN } else { LED_WITHIN };
        self.await_until(self.weather.clears_at + within, is_led, "nobody leads");
    }

    pub(super) fn await_a_short_lease(&mut self) {
        let shortest = Some(*self.config.leader.lease_duration);
        let is_short = |sim: &Self| sim.api.leases.get(&lease_key()).is_some_and(|lease| lease.duration == shortest);
        self.await_until(self.weather.clears_at + SHORT_WITHIN, is_short, "the Lease stays long");
    }

    fn await_until(&mut self, end: Time, holds: impl Fn(&Self) -> bool, otherwise: &str) {
        while !holds(self) {
            if self.now >= end {
                return self.broken(Promise::Takeover, otherwise.into());
            }
            self.run_for(250);
        }
    }

    /// Adds a pod to the first app, which must be in its group in time.
    fn expect_a_change_within(&mut self, milliseconds: u64, otherwise: &str) {
        self.add_pod(0, true);
        let group = self.world.apps[0].group;
        self.await_until(self.now + ms(milliseconds), |sim| sim.faults_of(group).0.is_empty(), otherwise);
    }

    pub(super) fn impaired_leader(&mut self) {
        note!(self, "=== impaired leader");
        self.mend_first_app();
        let Some(leader) = self.checker.leader(self.now) else { return };
        let has_lost_aws = self.random.bool();
        let [kubernetes, aws] = &mut self.process_mut(leader).links;
        *if has_lost_aws { &mut aws.unauthorized } else { &mut kubernetes.far } = FOR_GOOD;
        self.expect_a_change_within(15_000, "a change waits for an impaired leader");
        let is_relieved = |sim: &Self| sim.checker.leader(sim.now).is_some_and(|id| id != leader);
        self.await_until(self.now + ms(15_000), is_relieved, "an impaired leader is not relieved");
    }

    pub(super) fn slow_writes(&mut self) {
        note!(self, "=== slow writes");
        self.mend_first_app();
        self.weather.links[Peer::Kubernetes as usize].slow_writes = FOR_GOOD;
        for _ in 0..3 {
            self.expect_a_change_within(30_000, "a change waits for slow writes");
            let pause = self.random.u64(..20_000);
            self.run_for(pause);
        }
        self.weather.links[Peer::Kubernetes as usize].slow_writes = self.now;
        self.weather.deafens_at_a_shrink = self.random.bool();
        self.weather.lasts_until(self.now);
        self.await_a_short_lease();
        self.run_until(self.weather.clears_at + LED_WITHIN);
        self.check_settled();
    }

    /// The leader never hears that its shorter Lease was stored, and has work to do meanwhile.
    pub(super) fn spring_shrink_trap(&mut self, id: Id, claim: &Claim) {
        let stored = self.api.leases.get(&lease_key()).and_then(|lease| lease.duration);
        if !self.weather.deafens_at_a_shrink || stored.is_none_or(|stored| stored <= claim.duration) {
            return;
        }
        note!(self, "*** {id} shortens its Lease, and hears nothing more of it");
        self.weather.deafens_at_a_shrink = false;
        let until = self.now + ms(30_000);
        self.weather.lasts_until(until);
        self.weather.lease_replies_lost = Some((id, until));
        self.spoil_watch(Fault::SilentWatch, id, Feed::Leases, until);
        for _ in 0..10 {
            self.after(0..30_000, Self::swap_a_pod);
        }
    }

    fn swap_a_pod(&mut self) {
        if let Some(old) = self.running_pods(0).first() {
            self.delete_pod(old);
        }
        self.add_pod(0, true);
    }
}
