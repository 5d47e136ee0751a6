//! Wires the engine to the world, and sees the process from start to exit.

mod driver;
mod logs;

use std::{pin::pin, sync::Arc};

use anyhow::{Context, bail};
use driver::Driver;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    sync::{mpsc, watch},
    task::JoinSet,
};
use tracing::{info, warn};
use tracing_appender::non_blocking::ErrorCounter;

use crate::{
    admin::Admin,
    aws,
    cluster::{
        self,
        feeds::{Feed, Kind},
        index::Change,
        objects::Compact,
        requests::{self, Requests},
        watch::{Event, Source, Watch},
    },
    config::{Config, Mode},
    leader::{
        LeaseTask, Signals,
        elector::{Elector, Pulse},
        lbc::{self, Presence},
    },
    metrics::Metrics,
    model::Instant,
    security_groups::{self, SecurityGroupTask},
    server,
    sync::{Engine, Input, Purpose},
    webhook,
};

/// Events that may wait for the engine. A full channel slows the watches down, and bounds memory.
const BACKLOG: usize = 1024;

/// Runs until SIGTERM or SIGINT. An error is a bad start, or the death of an internal task.
pub fn run(config: Config) -> anyhow::Result<()> {
    let logs = logs::init(&config.log)?;
    // The engine has the main thread. The workers only wait on sockets and parse.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let outcome = runtime.block_on(serve(Arc::new(config), logs.dropped.clone()));
    runtime.shutdown_background();
    outcome
}

async fn serve(config: Arc<Config>, dropped_lines: ErrorCounter) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let client = cluster::connect().await?;
    let aws = aws::Client::from_env(&config.cluster_name.0, *config.aws.call_timeout).await?;
    let address = config.admin.listen.0;
    let listener =
        TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}: change admin.listen"))?;
    let (identity, lease) = (identity(), config.leader.lease(client.default_namespace())?);
    info!(
        version = env!("CARGO_PKG_VERSION"), cluster = config.cluster_name.0, mode = <&str>::from(config.mode), identity,
        lease = lease.to_string(), admin = %listener.local_addr()?, "starting"
    );

    let metrics = Arc::new(Metrics::new(&config.cluster_name.0)?);
    let mut tasks = JoinSet::new();
    let (events_in, events) = mpsc::channel(BACKLOG);
    for feed in Feed::of(&config) {
        Watcher { tasks: &mut tasks, client: &client, config: &config, sink: &events_in }.spawn(feed);
    }

    let observing = config.mode == Mode::Observe;
    let (pulse_in, pulse) = watch::channel(Pulse::starting(Instant::now()));
    let (stop_in, mut stop) = watch::channel(false);
    let (leadership, leadership_out) = watch::channel(None);
    let (lease_cursor, lease_cursor_out) = watch::channel(None);
    let (watching, watching_lease) = watch::channel(observing);
    let (presence, presence_out) = watch::channel(Presence { cleared: observing, ..Presence::default() });
    let (lbc_lease, lbc_client) = (config.lbc.lease(&lease), client.clone());
    let mut rival = pin!(async {
        match observing {
            true => std::future::pending().await,
            false => lbc::follow(lbc_client, lbc_lease, &config, presence).await,
        }
    });
    let mut elector = if observing {
        tokio::spawn(async move { drop(stop.changed().await) })
    } else {
        let counter = metrics.clone();
        let took_over = Box::new(move |gap| counter.took_over(gap));
        let signals = Signals { pulse, stop, leadership, lease_cursor, watching, took_over };
        // Its own client, so that a renewal never queues behind other requests.
        let client = cluster::connect().await?;
        let elector = Elector::new(identity, &config.leader, Instant::now());
        tokio::spawn(LeaseTask { elector, client, key: lease, signals }.run(*config.kubernetes.watch_timeout))
    };

    let (engine, questions) = mpsc::channel(16);
    if config.webhook.enabled {
        tasks.spawn(webhook::server(&config.webhook, engine.clone())?);
    }
    let router = Admin { engine, metrics: metrics.clone(), watching_lease, dropped_lines }.router();
    tasks.spawn(server::plain(listener, router));

    let kube = Requests { client, timeout: *config.kubernetes.request_timeout };
    let ((rule_updates, updates), (outcomes, rule_outcomes)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
    let observer = metrics.clone();
    let network = SecurityGroupTask {
        settings: network_settings(&config),
        ec2: aws.ec2.clone(),
        kube: kube.clone(),
        updates,
        replies: outcomes,
        leadership: leadership_out.clone(),
        observe: Box::new(move |action, error, took| observer.called_aws(action, Purpose::Networking, error, took)),
    };
    if config.mode == Mode::Own {
        tasks.spawn(network.run());
    }

    let mut driver = Driver {
        engine: Engine::new(config.clone(), metrics, Instant::now()),
        aws,
        kube,
        rule_updates,
        rule_outcomes,
        calls: JoinSet::new(),
        events,
        questions,
        leadership: leadership_out,
        lease_cursor: lease_cursor_out,
        lbc: presence_out,
        pulse: pulse_in,
    };
    tokio::select! {
        outcome = driver.run_until(|_| false) => outcome?,
        ended = tasks.join_next() => bail!("an internal task ended unexpectedly: {ended:?}"),
        outcome = &mut rival => return outcome.and_then(|()| bail!("the watch of LBC's Lease ended unexpectedly")),
        _ = &mut elector => bail!("the election ended unexpectedly"),
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }

    info!("stopping");
    driver.handle(Input::Stop);
    // An intent that cannot be closed in time only costs the next leader two reads.
    let patience = *config.aws.call_timeout + *config.leader.renew_interval;
    match tokio::time::timeout(patience, driver.run_until(Engine::is_drained)).await {
        Ok(outcome) => outcome?,
        Err(_) => warn!("leaving intents open for the next leader"),
    }
    stop_in.send_replace(true);
    Ok(elector.await?)
}

fn network_settings(config: &Config) -> security_groups::Settings {
    security_groups::Settings {
        cluster_name: config.cluster_name.0.clone(),
        restricted_rules: config.networking.restricted_rules,
        group_tags: config.networking.security_group_tags.clone(),
        reads: config.rate_limits.ec2_reads.size(),
        writes: config.rate_limits.ec2_writes.size(),
        retry: config.retry.clone(),
    }
}

/// The suffix keeps a restarted pod from mistaking its predecessor's Lease for its own.
fn identity() -> String {
    let pod = std::env::var("POD_NAME").ok().filter(|name| !name.is_empty());
    let name = pod.unwrap_or_else(|| gethostname::gethostname().to_string_lossy().into_owned());
    format!("{name}_{:012x}", fastrand::u64(..1 << 48))
}

struct Watcher<'a> {
    tasks: &'a mut JoinSet<()>,
    client: &'a kube::Client,
    config: &'a Config,
    sink: &'a mpsc::Sender<Input>,
}

impl Watcher<'_> {
    fn spawn(self, feed: Feed) {
        match feed.kind {
            Kind::Binding => self.spawn_as(feed, Change::Binding),
            Kind::Record => self.spawn_as(feed, Change::Record),
            Kind::Service => self.spawn_as(feed, Change::Service),
            Kind::Slice => self.spawn_as(feed, Change::Slice),
            Kind::Pod => self.spawn_as(feed, Change::Pod),
            Kind::Node => self.spawn_as(feed, Change::Node),
        }
    }

    fn spawn_as<T: Compact + Send + 'static>(self, feed: Feed, change: fn(Event<T>) -> Change) {
        let labels = self.config.scope.binding_selector.query().filter(|_| feed.kind == Kind::Binding);
        let watch = Watch {
            client: self.client.clone(),
            source: Source { path: requests::path(feed.kind, feed.namespace.as_ref()), labels, fields: None },
            page_size: *self.config.kubernetes.page_size,
            sink: self.sink.clone(),
            wrap: move |event| Input::Cluster(feed.namespace.clone(), change(event)),
        };
        self.tasks.spawn(watch.run(*self.config.kubernetes.watch_timeout));
    }
}
