//! Wires the engine to the world, and sees the process from start to exit.

mod calls;
mod driver;
mod election;
mod logs;
mod neighbours;
mod watches;
mod webhooks;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, bail};
pub use calls::Calls;
use driver::Driver;
use election::RunningElection;
use neighbours::{LeaseLink, Neighbours};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::{mpsc, watch},
    task::JoinSet,
};
use tracing::{info, warn};
use tracing_appender::non_blocking::ErrorCounter;
use webhooks::Webhooks;

use crate::{
    admin::Admin,
    aws,
    cluster::{self, lease::Profile, requests::Requests, watch::Rewinds},
    config::{Config, Published, own_namespace},
    leader::{
        LeaseNotes, LeaseTask, Signals,
        election::Candidate,
        elector::{Elector, Pulse},
        former_self,
    },
    metrics::Metrics,
    model::{Instant, Name, Now, ObjectKey, Version},
    security_groups::{self, SecurityGroupTask},
    server,
    sync::{Engine, Input, Policy, Purpose},
    webhook::Registration,
};

/// On top of a call to AWS, for closing its intent when the process stops.
pub const TIME_TO_CLOSE_INTENTS: Duration = Duration::from_secs(1);

/// Runs until SIGTERM or SIGINT. An error is a bad start, or the death of an internal task.
///
/// `self_signed` names the Service and the webhook configurations, if the replica is to issue its own certificate.
pub fn run(config: Config, self_signed: Option<Name>) -> anyhow::Result<()> {
    let logs = logs::init(&config.log)?;
    // The engine has the main thread. The workers only wait on sockets and parse.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let outcome = runtime.block_on(serve(Arc::new(config), self_signed, logs.dropped.clone()));
    runtime.shutdown_background();
    outcome
}

async fn serve(config: Arc<Config>, self_signed: Option<Name>, dropped_lines: ErrorCounter) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let client = cluster::connect().await?;
    let aws = aws::Client::from_env(&config.cluster_name.0, *config.aws.call_timeout).await?;
    let address = config.admin.listen.0;
    let listener =
        server::listen(address).with_context(|| format!("cannot listen on {address}: change admin.listen"))?;
    let identity = identity();
    let lease = config.leader.lease(client.default_namespace())?;
    info!(
        version = env!("CARGO_PKG_VERSION"), cluster = config.cluster_name.0, mode = <&str>::from(config.mode), identity,
        lease = lease.to_string(), admin = %listener.local_addr()?, "starting"
    );

    let metrics = Arc::new(Metrics::new(&config.cluster_name.0)?);
    let mut tasks = JoinSet::new();
    let policy = Policy::of(config.mode);
    let rewinds = Rewinds::default();
    let events = watches::start(&config, &policy, &client, &rewinds, &mut tasks);

    // What writes nothing needs no election.
    let is_dry = policy.is_dry();
    let (pulse_in, pulse) = watch::channel(Pulse::starting(Instant::now()));
    let (stop_in, mut stop) = watch::channel(false);
    let (leadership, leadership_out) = watch::channel(None);
    let (notes, lease_notes) = watch::channel(LeaseNotes::default());
    let (watching, watching_lease) = watch::channel(is_dry);
    let (neighbours, LeaseLink { holders, warnings }) =
        Neighbours::start(&config, &policy, &lease, &client, &rewinds, &mut tasks);
    let task = if is_dry {
        tokio::spawn(async move { _ = stop.changed().await })
    } else {
        let counter = metrics.clone();
        let observe = Box::new(move |news: &_| counter.heard_from_election(news));
        let signals = Signals { pulse, stop, warnings, holders, leadership, notes, watching, observe };
        // Its own client, so that a renewal never queues behind other requests.
        let client = cluster::connect().await?;
        let candidate = Candidate { identity, listener: former_self::listener_id(listener.local_addr()?) };
        let elector = Elector::new(candidate, &config.leader, Instant::now());
        let install = Profile {
            scope: config.scope.clone(),
            assists: policy.assists(),
            config: Published::of(&config),
            ..Profile::default()
        };
        let noted = Version::default();
        let rewinds = rewinds.clone();
        let task = LeaseTask { elector, client, rewinds, key: lease, signals, install, noted, since: None };
        tokio::spawn(task.run(*config.kubernetes.watch_timeout))
    };
    let election = RunningElection { task, stop: stop_in };

    let (engine, questions) = mpsc::channel(16);
    let kube = Requests { client, timeout: *config.kubernetes.request_timeout };
    let registration = match self_signed {
        Some(name) => {
            let namespace = own_namespace(kube.client.default_namespace())?;
            Some(Registration { service: ObjectKey { namespace, name }, kube: kube.clone(), rewinds })
        }
        None => None,
    };
    let webhooks = Webhooks::start(&config, registration, engine.clone(), &mut tasks)?;
    let admin = Admin {
        allow_remote: config.admin.allow_remote,
        engine,
        metrics: metrics.clone(),
        watching_lease,
        webhook_trusted_until: webhooks.trusted_until.clone(),
        dropped_lines,
    };
    tasks.spawn(server::plain(listener, admin.router()));

    let (rule_updates, updates) = mpsc::unbounded_channel();
    let (replies, rule_replies) = mpsc::unbounded_channel();
    let (rules_term, rules_term_out) = watch::channel(None);
    if policy.manages_security_groups {
        let counter = metrics.clone();
        let client = aws.clone();
        let task = SecurityGroupTask {
            settings: security_group_settings(&config),
            ec2: aws.ec2.clone(),
            load_balancing: Box::new(move |call| {
                let client = client.clone();
                Box::pin(async move { client.send(&None, &call).await })
            }),
            kube: kube.clone(),
            updates,
            replies,
            leadership: rules_term_out,
            observe: Box::new(move |action, error, took| counter.called_aws(action, Purpose::Networking, error, took)),
        };
        tasks.spawn(task.run());
    }

    let mut driver = Driver {
        engine: Engine::new(config.clone(), policy, Now::read()),
        calls: Calls::new(aws, kube),
        metrics,
        rule_updates,
        rule_replies,
        rules_term,
        events,
        injections: webhooks.injections.clone(),
        questions,
        leadership: leadership_out,
        lease_notes,
        neighbours,
        pulse: pulse_in,
    };
    let work = async {
        tokio::select! {
            outcome = driver.run_until(|_| false) => outcome?,
            ended = tasks.join_next() => bail!("an internal task ended unexpectedly: {ended:?}"),
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        webhooks.is_leaving.send_replace(true);
        drain(&mut driver, *config.aws.call_timeout + TIME_TO_CLOSE_INTENTS).await
    };
    election.outlast(work).await?;
    if !config.webhook.enabled {
        return Ok(());
    }
    // The Service goes on sending calls for a moment, and a call that fails is a pod without its gate.
    tokio::select! {
        outcome = driver.run_until(|_| false) => outcome,
        () = tokio::time::sleep(*config.webhook.shutdown_delay) => Ok(()),
        _ = interrupt.recv() => Ok(()),
    }
}

/// An intent that cannot be closed in time only costs the next leader two reads.
async fn drain(driver: &mut Driver, patience: Duration) -> anyhow::Result<()> {
    info!("stopping");
    driver.handle(Input::Stop);
    tokio::time::timeout(patience, driver.run_until(Engine::is_drained)).await.unwrap_or_else(|_| {
        warn!("leaving intents open for the next leader");
        Ok(())
    })
}

fn security_group_settings(config: &Config) -> security_groups::Settings {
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
