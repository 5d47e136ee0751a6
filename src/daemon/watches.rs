//! Starts the watches that feed the engine's index.

use tokio::{sync::mpsc, task::JoinSet};

use crate::{
    cluster::{
        feeds::{Feed, Kind},
        index::Change,
        namespace,
        objects::Compact,
        requests,
        watch::{Event, Rewinds, Source, Watch},
    },
    config::Config,
    sync::{Input, Policy},
};

/// Events that may wait for the engine. A full channel slows the watches down, and bounds memory.
const BACKLOG: usize = 1024;

/// Returns their events.
pub fn start(
    config: &Config,
    policy: &Policy,
    client: &kube::Client,
    rewinds: &Rewinds,
    tasks: &mut JoinSet<()>,
) -> mpsc::Receiver<Input> {
    let (sink, events) = mpsc::channel(BACKLOG);
    let mut starter = Starter { tasks, client, rewinds, config, sink };
    for feed in policy.feeds(config) {
        match feed.kind {
            Kind::Binding => starter.start(feed, Change::Binding),
            Kind::Record => starter.start(feed, Change::Record),
            Kind::Service => starter.start(feed, Change::Service),
            Kind::Slice => starter.start(feed, Change::Slice),
            Kind::Pod => starter.start(feed, Change::Pod),
            Kind::Node => starter.start(feed, Change::Node),
        }
    }
    if config.webhook.enabled {
        starter.start_namespaces();
    }
    events
}

struct Starter<'a> {
    tasks: &'a mut JoinSet<()>,
    client: &'a kube::Client,
    rewinds: &'a Rewinds,
    config: &'a Config,
    sink: mpsc::Sender<Input>,
}

impl Starter<'_> {
    fn start<T: Compact + Send + 'static>(&mut self, feed: Feed, change: fn(Event<T>) -> Change) {
        let labels = if feed.kind == Kind::Binding { self.config.scope.binding_selector.query() } else { None };
        let source = Source { path: requests::path(feed.kind, feed.namespace.as_ref()), labels, fields: None };
        let watch = self.watch(source, move |event| Input::Cluster(feed.namespace.clone(), change(event)));
        self.tasks.spawn(watch.run(*self.config.kubernetes.watch_timeout));
    }

    fn start_namespaces(&mut self) {
        let watch = self.watch(Source { path: namespace::PATH.into(), ..Source::default() }, Input::Namespace);
        self.tasks.spawn(watch.run_once_allowed(*self.config.kubernetes.watch_timeout));
    }

    fn watch<F>(&self, source: Source, wrap: F) -> Watch<Input, F> {
        Watch {
            client: self.client.clone(),
            rewinds: self.rewinds.clone(),
            source,
            page_size: *self.config.kubernetes.page_size,
            sink: self.sink.clone(),
            wrap,
        }
    }
}
