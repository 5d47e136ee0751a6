//! What goes wrong, to whom and for how long.

use std::{collections::BTreeSet, net::Ipv4Addr};

use strum::IntoEnumIterator;

use super::{
    Sim,
    clock::{Time, ms},
    elector::lease_key,
    network::{Link, Peer, Trip},
    process::Id,
    restore::Restored,
    tally::Item,
    watches::Feed,
    world::{Kind, node_target, pod_target},
};
use crate::{
    cluster::{lease::Lease, objects::StoredRecord},
    model::{Operation, TargetId},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::EnumIter)]
pub enum Fault {
    Kill,
    Stop,
    Pause,
    /// The engine's thread stops, and the rest of its process runs on.
    StuckEngine,
    /// One process cannot reach the API server, AWS or either, in one direction or in both.
    Partition,
    KubernetesOutage,
    AwsOutage,
    /// Lost requests and replies, resets and server errors.
    FlakyNetwork,
    SlowNetwork,
    /// Every write to the API server takes seconds.
    SlowWrites,
    /// One process is 1.6 s away from the API server.
    SlowLink,
    /// AWS refuses one process's credentials.
    ExpiredCredentials,
    Throttling,
    LaggingWatch,
    SilentWatch,
    BrokenWatch,
    ExpiredWatch,
    /// The leader ends while the watches of every standby are behind.
    BlindTakeover,
    KillAll,
    StalledSlices,
    DeletedLease,
    /// etcd is restored from a snapshot of a moment ago.
    Rewind,
    DeletedRecords,
    RefusedTarget,
    /// Someone else changes a group.
    Drift,
    DeadLbc,
    BusyLbc,
}

#[derive(Default)]
pub struct Weather {
    /// Indexed by `Peer`.
    pub links: [Link; 2],
    pub throttled: Time,
    /// A request to the API server and its reply take 150 ms.
    pub api_is_distant: bool,
    pub refused: BTreeSet<TargetId>,
    pub trap: Option<Trap>,
    /// The next leader to shorten its Lease hears nothing more of it for a while.
    pub deafens_at_a_shrink: bool,
    /// Whose writes of the Lease go unanswered, and until when.
    pub lease_replies_lost: Option<(Id, Time)>,
    /// When the last fault so far is over.
    pub clears_at: Time,
}

/// A fault that strikes the process which passes a given await.
pub struct Trap {
    fault: Fault,
    awaits_left: u32,
    aws_writes_only: bool,
}

impl Weather {
    pub fn lasts_until(&mut self, time: Time) {
        self.clears_at = self.clears_at.max(time);
    }
}

impl Sim {
    pub(super) fn inject(&mut self) {
        let Some(fault) = self.pick(self.setup.faults.clone()) else { return };
        let timed = matches!(
            fault,
            Fault::Kill | Fault::Stop | Fault::Pause | Fault::StuckEngine | Fault::Partition | Fault::KillAll
        );
        if timed && self.weather.trap.is_none() && self.chance(70) {
            let awaits_left = self.random.u32(..8);
            let aws_writes_only = self.chance(60);
            self.weather.trap = Some(Trap { fault, awaits_left, aws_writes_only });
            return;
        }
        // A standby with a bad view is the harder test of a takeover.
        let of_watch = matches!(fault, Fault::LaggingWatch | Fault::SilentWatch);
        let at_leader = self.chance(if of_watch { 35 } else { 70 });
        let leader = self.checker.leader(self.now).filter(|id| at_leader && self.is_alive(*id));
        let victim = leader.or_else(|| self.pick(self.living()));
        if let Some(victim) = victim {
            self.strike(fault, victim);
        }
    }

    /// A call has been decided on, has left, has taken effect or has been answered.
    pub(super) fn pass_await(&mut self, trip: &Trip) {
        // The probes of the link would spring most traps, at a moment of no interest.
        if !trip.is_write && trip.fence.is_none() && trip.to == Peer::Kubernetes {
            return;
        }
        let is_aws_write = trip.is_write && trip.to == Peer::Aws;
        let Some(trap) = self.weather.trap.as_mut().filter(|it| is_aws_write || !it.aws_writes_only) else {
            return;
        };
        let fault = trap.fault;
        let victim = trip.from;
        match trap.awaits_left.checked_sub(1) {
            Some(left) => trap.awaits_left = left,
            None => {
                self.weather.trap = None;
                self.at(self.now, move |sim| sim.strike(fault, victim));
            }
        }
    }

    pub(super) fn strike(&mut self, fault: Fault, victim: Id) {
        if !self.is_alive(victim) {
            return;
        }
        let longest = if self.chance(25) { 16_000 } else { 8000 };
        let until = self.soon(300..longest);
        note!(self, "*** {fault:?} ({victim}, until {:.3})", until.as_secs_f64());
        self.tally.add(Item::Fault(fault), 1);
        self.weather.lasts_until(until);
        let peers = match self.random.u8(..3) {
            0 => vec![Peer::Kubernetes],
            1 => vec![Peer::Aws],
            _ => vec![Peer::Kubernetes, Peer::Aws],
        };
        let heads = self.random.bool();
        match fault {
            Fault::Kill => self.bury(victim),
            Fault::Stop => self.stop(victim),
            Fault::Pause => self.pause(victim, until),
            Fault::StuckEngine => self.stall_engine(victim, until),
            Fault::Partition => {
                note!(self, "    from {peers:?}, {}", if heads { "both ways" } else { "replies only" });
                for peer in peers {
                    let link = &mut self.process_mut(victim).links[peer as usize];
                    prolong(if heads { &mut link.cut } else { &mut link.deaf }, until);
                    if peer == Peer::Kubernetes {
                        self.starve_watches(victim, until);
                    }
                }
            }
            Fault::KubernetesOutage | Fault::AwsOutage => {
                let peer = if fault == Fault::AwsOutage { Peer::Aws } else { Peer::Kubernetes };
                let link = &mut self.weather.links[peer as usize];
                prolong(if heads { &mut link.down } else { &mut link.cut }, until);
                if peer == Peer::Kubernetes {
                    for id in self.living() {
                        let restarted = self.chance(50);
                        if heads {
                            for feed in Feed::iter() {
                                self.break_watch(id, feed, self.now, restarted);
                            }
                        } else {
                            self.starve_watches(id, until);
                        }
                    }
                }
            }
            Fault::FlakyNetwork => {
                for peer in peers {
                    prolong(&mut self.weather.links[peer as usize].flaky, until);
                }
            }
            Fault::SlowNetwork => {
                for peer in peers {
                    prolong(&mut self.weather.links[peer as usize].slow, until);
                }
            }
            Fault::SlowWrites => prolong(&mut self.weather.links[Peer::Kubernetes as usize].slow_writes, until),
            Fault::SlowLink => prolong(&mut self.process_mut(victim).links[Peer::Kubernetes as usize].far, until),
            Fault::ExpiredCredentials => {
                prolong(&mut self.process_mut(victim).links[Peer::Aws as usize].unauthorized, until);
            }
            Fault::Rewind => {
                let backup = self.back_up();
                self.at(until, move |sim| sim.restore(backup, Restored::LeaseOnly));
            }
            Fault::Throttling => prolong(&mut self.weather.throttled, until),
            Fault::LaggingWatch | Fault::SilentWatch | Fault::BrokenWatch | Fault::ExpiredWatch => {
                let share = if heads { 25 } else { 60 };
                let mut feeds = Vec::new();
                for feed in Feed::iter() {
                    if self.chance(share) {
                        feeds.push(feed);
                    }
                }
                note!(self, "    of {feeds:?}");
                for feed in feeds {
                    self.spoil_watch(fault, victim, feed, until);
                }
            }
            Fault::BlindTakeover => {
                let feeds: Vec<Feed> = Feed::iter().filter(|feed| *feed != Feed::Leases && self.chance(40)).collect();
                note!(self, "    of {feeds:?}");
                let standbys = self.living().into_iter().filter(|id| Some(*id) != self.checker.leader(self.now));
                for id in standbys.collect::<Vec<_>>() {
                    for feed in &feeds {
                        self.silence_watch(id, *feed);
                    }
                }
                self.at(until, move |sim| sim.end_leader(if heads { Fault::Stop } else { Fault::Kill }));
            }
            Fault::KillAll => {
                for id in self.living() {
                    self.bury(id);
                }
            }
            Fault::StalledSlices => prolong(&mut self.world.slices_stalled, until),
            Fault::DeletedLease => {
                self.checker.lease_deleted();
                self.delete::<Lease>(&lease_key());
            }
            Fault::DeletedRecords => {
                for key in self.api.records.keys() {
                    if heads || self.chance(40) {
                        note!(self, "    {key}");
                        self.delete::<StoredRecord>(&key);
                        self.record_lost(&key);
                    }
                }
            }
            Fault::RefusedTarget => {
                // The address that the next pod is likely to get.
                let fresh = self.next_address();
                let reused = if heads { self.world.free_addresses.last().copied() } else { None };
                let id = pod_target(reused.unwrap_or(fresh)).id;
                self.refuse(id);
                self.at(until, move |sim| {
                    sim.weather.refused.remove(&id);
                    sim.cloud.model.accept_target(&id.to_string());
                });
            }
            Fault::Drift => self.drift(heads),
            Fault::DeadLbc => {
                self.kill_lbc();
                // What it did while no replica led, only it or the audit can find out.
                if heads || !self.setup.audit {
                    self.at(until, Self::revive_lbc);
                }
            }
            Fault::BusyLbc => prolong(&mut self.lbc.busy_until, until),
        }
    }

    pub(super) fn end_leader(&mut self, how: Fault) {
        if let Some(leader) = self.checker.leader(self.now) {
            self.strike(how, leader);
        }
    }

    pub(super) fn refuse(&mut self, id: TargetId) {
        note!(self, "AWS refuses {id}");
        self.weather.refused.insert(id);
        self.cloud.model.refuse_target(id.to_string());
    }

    /// The watches hear nothing. Each either outlasts that, or gives up first.
    fn starve_watches(&mut self, id: Id, until: Time) {
        for feed in Feed::iter() {
            let noticed = self.end_of_term();
            if noticed < until {
                self.break_watch(id, feed, noticed, false);
            }
        }
    }

    pub(super) fn spoil_watch(&mut self, fault: Fault, id: Id, feed: Feed, until: Time) {
        match fault {
            Fault::LaggingWatch => {
                let lag = ms(self.random.u64(200..10_000));
                self.watch(id, feed).lag = (until, lag);
                self.weather.lasts_until(until + lag);
            }
            Fault::SilentWatch => self.silence_watch(id, feed),
            _ => {
                self.watch(id, feed).strained = until;
                self.break_watch(id, feed, self.now, fault == Fault::ExpiredWatch);
            }
        }
    }

    fn drift(&mut self, removes: bool) {
        let whole = (0..self.world.groups.len()).filter(|group| self.world.groups[*group].kind != Kind::Shared);
        let Some(group) = self.pick(whole.collect()) else { return };
        let arn = self.world.groups[group].arn.clone();
        let kind = self.world.groups[group].kind;
        let stranger = if kind == Kind::Instances { node_target(999) } else { pod_target(Ipv4Addr::new(10, 8, 0, 1)) };
        let (operation, target) = match self.pick(self.cloud.members(&arn).into_iter().collect()) {
            Some(member) if removes => (Operation::Deregister, member),
            _ => (Operation::Register, stranger),
        };
        note!(self, "    {operation:?} {target} in group {group}");
        self.cloud.meddle(self.now, &arn, operation, &[target]);
        self.world.groups[group].foreign.remove(&target);
        self.observe_members(group);
    }
}

fn prolong(trouble: &mut Time, until: Time) {
    *trouble = until.max(*trouble);
}
