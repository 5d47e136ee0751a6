//! Each process's lists and watches, with the events that `cluster::watch` makes of them.

use std::{rc::Rc, time::Duration};

use strum::{EnumCount, IntoEnumIterator};

use super::{
    Sim,
    api::{Api, Store},
    clock::{Time, ms},
    network::Peer,
    process::Id,
    tally::Count,
};
use crate::{
    cluster::{
        binding::Binding,
        index::Change,
        lease::Lease,
        node::Node,
        objects::{Service, Slice, StoredRecord},
        pod::Pod,
        watch::{Epoch, Event},
    },
    model::{ObjectKey, Version},
    sync::Input,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumIter, strum::EnumCount)]
pub enum Feed {
    Bindings,
    Records,
    Services,
    Slices,
    Pods,
    Nodes,
    Leases,
}

pub trait Watched: Clone + 'static {
    const FEED: Feed;

    fn store(api: &mut Api) -> &mut Store<Self>;

    fn deliver(sim: &mut Sim, id: Id, event: Event<Self>);
}

macro_rules! indexed {
    ($($kind:ty: $feed:ident, $store:ident, $change:ident;)*) => {$(
        impl Watched for $kind {
            const FEED: Feed = Feed::$feed;

            fn store(api: &mut Api) -> &mut Store<Self> {
                &mut api.$store
            }

            fn deliver(sim: &mut Sim, id: Id, event: Event<Self>) {
                sim.give_event(id, Input::Cluster(None, Change::$change(event)));
            }
        }
    )*};
}

indexed! {
    Binding: Bindings, bindings, Binding;
    StoredRecord: Records, records, Record;
    Service: Services, services, Service;
    Slice: Slices, slices, Slice;
    Pod: Pods, pods, Pod;
    Node: Nodes, nodes, Node;
}

impl Watched for Lease {
    const FEED: Feed = Feed::Leases;

    fn store(api: &mut Api) -> &mut Store<Self> {
        &mut api.leases
    }

    fn deliver(sim: &mut Sim, id: Id, event: Event<Self>) {
        sim.process_mut(id).elector.watched(event);
        sim.campaign(id);
    }
}

/// Calls a method that is generic over the kind which `feed` carries.
macro_rules! for_feed {
    ($feed:expr, $sim:ident.$method:ident($($argument:expr),*)) => {
        match $feed {
            Feed::Bindings => $sim.$method::<Binding>($($argument),*),
            Feed::Records => $sim.$method::<StoredRecord>($($argument),*),
            Feed::Services => $sim.$method::<Service>($($argument),*),
            Feed::Slices => $sim.$method::<Slice>($($argument),*),
            Feed::Pods => $sim.$method::<Pod>($($argument),*),
            Feed::Nodes => $sim.$method::<Node>($($argument),*),
            Feed::Leases => $sim.$method::<Lease>($($argument),*),
        }
    };
}

pub type Watches = [Watch; Feed::COUNT];

#[derive(Debug, Default)]
pub struct Watch {
    /// Counts connections, so that what an old one carried is dropped.
    connection: u32,
    following: bool,
    /// It has a version to resume from, which the server still has.
    resumable: bool,
    /// The first entry of the history that the process has not seen.
    next: usize,
    failures: u32,
    /// The process was last told that it is live.
    pub is_live: bool,
    /// Until then, events take this much longer.
    pub lag: (Time, Duration),
    /// Until then, pages are slow and lists break off.
    pub strained: Time,
    /// This connection delivers nothing more.
    silent: bool,
    /// It had come this far when etcd was restored.
    lost_position: Option<Version>,
}

impl Sim {
    pub(super) fn watch(&mut self, id: Id, feed: Feed) -> &mut Watch {
        &mut self.process_mut(id).watches[feed as usize]
    }

    pub(super) fn start_watches(&mut self, id: Id) {
        for feed in Feed::iter() {
            for_feed!(feed, self.reconnect(id));
        }
    }

    /// The process has seen all that happened to this kind before the time returned.
    pub(super) fn seen_until(&mut self, id: Id, feed: Feed) -> Time {
        for_feed!(feed, self.first_unseen(id)).unwrap_or(self.now)
    }

    fn first_unseen<T: Watched>(&mut self, id: Id) -> Option<Time> {
        let next = self.watch(id, T::FEED).next;
        T::store(&mut self.api).history.get(next).map(|entry| entry.time)
    }

    /// Runs `task` where the feed is read, so that a stuck engine holds up every watch but the Lease's.
    fn in_reader_at(&mut self, id: Id, feed: Feed, time: Time, task: impl FnOnce(&mut Self) + 'static) {
        match feed {
            Feed::Leases => self.in_process(id, time, task),
            _ => self.in_engine_at(id, time, task),
        }
    }

    /// Breaks the connection at `time`, if it is still the one in use.
    pub(super) fn break_watch(&mut self, id: Id, feed: Feed, time: Time, expired: bool) {
        let connection = self.watch(id, feed).connection;
        self.in_reader_at(id, feed, time, move |sim| {
            if sim.watch(id, feed).connection == connection {
                sim.watch(id, feed).resumable &= !expired;
                for_feed!(feed, sim.fail(id));
            }
        });
    }

    /// The server is gone, with all that it knew after its snapshot.
    pub(super) fn lose_watch(&mut self, id: Id, feed: Feed, position: Version) {
        let watch = self.watch(id, feed);
        watch.silent = true;
        watch.lost_position = Some(position);
        self.break_watch(id, feed, self.now, false);
    }

    /// Has every watch start over, as `cluster::watch::Rewinds` does.
    pub(super) fn notice_rewind(&mut self, id: Id, epoch: Epoch) {
        if self.process(id).epoch != epoch {
            return;
        }
        note!(self, "{id} notices a rewind");
        self.tally.count(Count::NoticedRewinds);
        self.process_mut(id).epoch = epoch.next();
        for feed in Feed::iter() {
            self.watch(id, feed).connection += 1;
            self.watch(id, feed).following = false;
            let time = self.soon(0..3);
            self.in_reader_at(id, feed, time, move |sim| for_feed!(feed, sim.start_over(id)));
        }
    }

    fn start_over<T: Watched>(&mut self, id: Id) {
        let watch = self.watch(id, T::FEED);
        watch.resumable = false;
        watch.lost_position = None;
        watch.failures = 0;
        self.reconnect::<T>(id);
        self.tell::<T>(id, Event::Rewound(self.process(id).epoch));
    }

    /// Nothing arrives until the watch has outlived its term.
    pub(super) fn silence_watch(&mut self, id: Id, feed: Feed) {
        let noticed = self.end_of_term();
        self.watch(id, feed).silent = true;
        self.weather.lasts_until(noticed);
        let expired = self.chance(30);
        self.break_watch(id, feed, noticed, expired);
    }

    /// When a watch that hears nothing from now on gives up.
    pub(super) fn end_of_term(&mut self) -> Time {
        self.soon(4000..4000 + self.config.kubernetes.watch_timeout.as_millis() as u64 * 4 / 3)
    }

    /// Runs `task` at `time`, unless the connection has ended by then.
    fn on_connection<T: Watched>(&mut self, id: Id, time: Time, task: impl FnOnce(&mut Self) + 'static) {
        let connection = self.watch(id, T::FEED).connection;
        self.in_reader_at(id, T::FEED, time, move |sim| {
            if sim.watch(id, T::FEED).connection == connection {
                task(sim);
            }
        });
    }

    fn tell<T: Watched>(&mut self, id: Id, event: Event<T>) {
        let feed = T::FEED;
        let watch = self.watch(id, T::FEED);
        let was_live = watch.is_live;
        match event {
            Event::Relisting | Event::Failed | Event::Forbidden | Event::Rewound(_) => watch.is_live = false,
            Event::Relisted | Event::Live => watch.is_live = true,
            Event::Listed(..) | Event::Applied(..) | Event::Deleted(..) | Event::Withholding | Event::Delivering => {}
        }
        let is_live = watch.is_live;
        if is_live != was_live {
            note!(self, "{id} has its watch of {feed:?} {}", if is_live { "live" } else { "down" });
        }
        T::deliver(self, id, event);
    }

    fn fail<T: Watched>(&mut self, id: Id) {
        self.watch(id, T::FEED).failures += 1;
        self.reconnect::<T>(id);
        self.tell::<T>(id, Event::Failed);
    }

    fn reconnect<T: Watched>(&mut self, id: Id) {
        let watch = self.watch(id, T::FEED);
        watch.connection += 1;
        watch.following = false;
        watch.silent = false;
        let longest = (50u64 << watch.failures.min(6)).min(2000);
        let time = self.soon(longest / 2..longest);
        self.on_connection::<T>(id, time, move |sim| sim.connect::<T>(id));
    }

    fn connect<T: Watched>(&mut self, id: Id) {
        let link = self.link(id, Peer::Kubernetes);
        if link.down > self.now {
            return self.fail::<T>(id);
        }
        if link.cut.max(link.deaf) > self.now {
            return self.break_watch(id, T::FEED, self.now + ms(4000), false);
        }
        if let Some(position) = self.watch(id, T::FEED).lost_position.take() {
            let would_resume = std::mem::take(&mut self.watch(id, T::FEED).resumable);
            if would_resume && position > self.api.version {
                return self.notice_rewind(id, self.process(id).epoch);
            }
        }
        if self.watch(id, T::FEED).resumable {
            return self.follow::<T>(id);
        }
        let store = T::store(&mut self.api);
        let objects = store.as_of(self.now).into_owned().into_iter().collect();
        let end = store.history.len();
        self.tally.count(Count::Relists);
        self.tell::<T>(id, Event::Relisting);
        self.page::<T>(id, objects, end);
    }

    /// Delivers a page of a list that was taken when the history had `end` entries.
    fn page<T: Watched>(&mut self, id: Id, mut objects: Vec<(ObjectKey, Rc<T>)>, end: usize) {
        let strained = self.process(id).watches[T::FEED as usize].strained > self.now;
        let size = self.random.usize(1..=if strained { 3 } else { 12 });
        let rest = objects.split_off(size.min(objects.len()));
        for (key, object) in objects {
            self.tell(id, Event::Listed(key, T::clone(&object)));
        }
        if rest.is_empty() {
            let watch = self.watch(id, T::FEED);
            watch.resumable = true;
            watch.next = end;
            self.tell::<T>(id, Event::Relisted);
            return self.follow::<T>(id);
        }
        let link = self.link(id, Peer::Kubernetes);
        let time = self.soon(if strained { 100..3000 } else { 2..20 }).max(link.cut).max(link.deaf);
        if strained && self.chance(15) {
            self.break_watch(id, T::FEED, time, true);
        } else {
            self.on_connection::<T>(id, time, move |sim| sim.page::<T>(id, rest, end));
        }
    }

    /// A watch that has failed counts as live after a second's trial, whether or not it has caught up.
    fn follow<T: Watched>(&mut self, id: Id) {
        let watch = self.watch(id, T::FEED);
        let trial = if watch.failures > 0 { ms(1000) } else { Duration::ZERO };
        watch.following = true;
        watch.failures = 0;
        let link = self.link(id, Peer::Kubernetes);
        self.on_connection::<T>(id, (self.now + trial).max(link.cut).max(link.deaf), move |sim| {
            if !sim.watch(id, T::FEED).silent {
                sim.tell::<T>(id, Event::Live);
            }
        });
        self.send_events::<T>(id);
    }

    pub(super) fn announce<T: Watched>(&mut self) {
        for id in self.living() {
            self.send_events::<T>(id);
        }
    }

    fn send_events<T: Watched>(&mut self, id: Id) {
        let now = self.now;
        let end = T::store(&mut self.api).history.len();
        let watch = self.watch(id, T::FEED);
        if watch.following && watch.next < end {
            let lag = if watch.lag.0 > now { watch.lag.1 } else { Duration::ZERO };
            let time = self.soon(1..20) + lag;
            self.on_connection::<T>(id, time, move |sim| sim.receive::<T>(id, end));
        }
    }

    /// Delivers the history up to `end`, one entry at a time.
    fn receive<T: Watched>(&mut self, id: Id, end: usize) {
        let link = self.link(id, Peer::Kubernetes);
        let blocked = link.cut.max(link.deaf);
        let watch = self.watch(id, T::FEED);
        let next = watch.next;
        if watch.silent || next >= end {
            return;
        }
        if blocked <= self.now {
            self.watch(id, T::FEED).next += 1;
            let entry = &T::store(&mut self.api).history[next];
            let key = entry.key.clone();
            let version = entry.version;
            let object = entry.after.as_deref().cloned();
            let age = self.now - entry.time;
            if age > ms(200) && T::FEED != Feed::Leases {
                note!(self, "{id} sees {key} of {:?} at version {}, {age:.1?} late", T::FEED, version.0);
            }
            let event = match object {
                Some(object) => Event::Applied(key, object),
                None => Event::Deleted(key, version),
            };
            self.tell(id, event);
        }
        if self.watch(id, T::FEED).next < end {
            let time = self.soon(0..40) + blocked.saturating_sub(self.now);
            self.on_connection::<T>(id, time, move |sim| sim.receive::<T>(id, end));
        }
    }
}
