//! Every metric. Label values come from enums, so no series grows with the cluster. The one that names bindings has a cap.

use std::{
    sync::{Mutex, PoisonError},
    time::Duration,
};

use prometheus::{
    Gauge, GaugeVec, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, Opts, Registry, TextEncoder,
    core::Collector,
};
use strum::IntoEnumIterator;

use crate::{
    api::view::BindingState,
    aws::{self, ErrorKind},
    cluster::feeds::Kind,
    leader::{Impairment, elector::News, lbc::LbcLease},
    model::{GroupHealth, Operation},
    plan::{Cause, Lateness},
    schedule::{Class, Lane},
    sync::{Action, AssistReason, Hold, Measurement, Purpose, Report, SyncedBy},
};

const SECONDS: &[f64] = &[0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 900.0];

/// Whose Leases a search is for.
#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Sought {
    Lbc,
    Installs,
}

pub struct Metrics {
    registry: Registry,
    leader: Gauge,
    mode: GaugeVec,
    ready: Gauge,
    lbc_lease: GaugeVec,
    yields_to_lbc: Gauge,
    of_other_installs: Gauge,
    leases_forbidden: GaugeVec,
    assists: IntCounterVec,
    braked: GaugeVec,
    out_of_sync: Gauge,
    out_of_sync_oldest: Gauge,
    out_of_sync_seconds: HistogramVec,
    pending_targets: GaugeVec,
    terms: IntCounter,
    takeover: Gauge,
    lease_duration: Gauge,
    gave_way: IntCounterVec,
    impaired: GaugeVec,
    lag: HistogramVec,
    queue_depth: GaugeVec,
    queue_oldest: GaugeVec,
    decisions: IntCounterVec,
    skips: IntCounterVec,
    passes: IntCounterVec,
    aws_calls: IntCounterVec,
    aws_seconds: HistogramVec,
    token_wait: HistogramVec,
    rate_limit: GaugeVec,
    cache_groups: GaugeVec,
    cache_age: GaugeVec,
    cache_lookups: IntCounterVec,
    bindings: GaugeVec,
    groups: GaugeVec,
    /// Filled anew by one scrape at a time.
    failing_bindings: Mutex<GaugeVec>,
    drift: IntCounter,
    contested: Gauge,
    gated_pods: Gauge,
    missed_pods: GaugeVec,
    late_removals: IntCounterVec,
    evictions: IntCounterVec,
    kube_requests: IntCounterVec,
    lists: IntCounterVec,
    watch_live: GaugeVec,
    /// Set from a running total, by one scrape at a time.
    dropped_log_lines: Mutex<IntCounter>,
}

struct Builder(Registry);

impl Builder {
    fn add<M: Collector + Clone + 'static>(&self, metric: prometheus::Result<M>) -> prometheus::Result<M> {
        let metric = metric?;
        self.0.register(Box::new(metric.clone()))?;
        Ok(metric)
    }

    fn gauges(&self, name: &str, labels: &[&str], help: &str) -> prometheus::Result<GaugeVec> {
        self.add(GaugeVec::new(Opts::new(name, help), labels))
    }

    fn counters(&self, name: &str, labels: &[&str], help: &str) -> prometheus::Result<IntCounterVec> {
        self.add(IntCounterVec::new(Opts::new(name, help), labels))
    }

    fn seconds(&self, name: &str, labels: &[&str], help: &str) -> prometheus::Result<HistogramVec> {
        self.add(HistogramVec::new(HistogramOpts::new(name, help).buckets(SECONDS.into()), labels))
    }
}

fn label(value: impl Into<&'static str>) -> [&'static str; 1] {
    [value.into()]
}

impl Metrics {
    pub fn new(cluster: &str) -> prometheus::Result<Self> {
        let new = Builder(Registry::new_custom(Some("tgsync".into()), None)?);
        let build = new.gauges("build_info", &["version", "cluster_name"], "Always 1.")?;
        build.with_label_values(&[env!("CARGO_PKG_VERSION"), cluster]).set(1.0);
        let metrics = Self {
            leader: new.add(Gauge::new("leader", "1 while this replica leads."))?,
            mode: new.gauges("mode_info", &["mode"], "Always 1.")?,
            ready: new.add(Gauge::new("ready", "1 while this replica leads with every watch live, or could."))?,
            lbc_lease: new.gauges(
                "lbc_lease",
                &["state"],
                "1 for the state of the AWS Load Balancer Controller's Lease.",
            )?,
            yields_to_lbc: new.add(Gauge::new(
                "yielding_to_lbc",
                "1 while mode own behaves as assist, because the AWS Load Balancer Controller runs.",
            ))?,
            of_other_installs: new
                .add(Gauge::new("other_install_bindings", "Bindings in scope that are left to another install."))?,
            leases_forbidden: new.gauges(
                "leases_forbidden",
                &["of"],
                "1 while tgsync may not read these Leases everywhere that it would look.",
            )?,
            assists: new.counters(
                "assists_total",
                &["reason"],
                "Writes made in place of the AWS Load Balancer Controller.",
            )?,
            braked: new.gauges("braked_bindings", &["cause"], "Bindings whose targets the brake keeps.")?,
            out_of_sync: new.add(Gauge::new("out_of_sync_groups", "Groups that differ from their endpoints."))?,
            out_of_sync_oldest: new
                .add(Gauge::new("out_of_sync_oldest_seconds", "The longest that any group has now differed."))?,
            out_of_sync_seconds: new.seconds(
                "out_of_sync_seconds",
                &["ended_by"],
                "How long groups differed from their endpoints.",
            )?,
            pending_targets: new.gauges("pending_targets", &["operation"], "Targets that a sync would write now.")?,
            terms: new.add(IntCounter::new("leader_terms_total", "Times that this replica became the leader."))?,
            takeover: new.add(Gauge::new(
                "takeover_seconds",
                "From the last leader's last sign of life to this replica's latest term.",
            ))?,
            lease_duration: new
                .add(Gauge::new("lease_duration_seconds", "How long the Lease lasts now, whoever holds it."))?,
            gave_way: new.counters(
                "leader_gave_way_total",
                &["reason"],
                "Times that this replica released the Lease because it could not do the work.",
            )?,
            impaired: new.gauges("impaired", &["reason"], "1 for the worst thing that would hinder it as leader.")?,
            lag: new.seconds(
                "sync_lag_seconds",
                &["operation"],
                "From an endpoint change to AWS's reply, for the oldest target of each write.",
            )?,
            queue_depth: new.gauges("queue_depth", &["class"], "Calls that are waiting for their turn.")?,
            queue_oldest: new.gauges(
                "queue_oldest_seconds",
                &["class"],
                "How long the oldest work of the class has waited.",
            )?,
            decisions: new.counters(
                "decisions_total",
                &["decision", "reason"],
                "What the engine has decided, and why.",
            )?,
            skips: new.counters("skips_total", &["reason"], "Bindings that were looked at and needed nothing.")?,
            passes: new.counters(
                "passes_total",
                &["reason"],
                "Bindings that were looked at and could not be skipped.",
            )?,
            aws_calls: new.counters("aws_calls_total", &["action", "outcome", "purpose"], "Attempts at AWS calls.")?,
            aws_seconds: new.seconds("aws_call_seconds", &["action"], "How long AWS calls took.")?,
            token_wait: new.seconds(
                "token_wait_seconds",
                &["bucket"],
                "How long the call at the head of a queue waited for tokens.",
            )?,
            rate_limit: new.gauges(
                "rate_limit_per_second",
                &["bucket"],
                "The rate in force, which throttling lowers.",
            )?,
            cache_groups: new.gauges("cache_groups", &["source"], "Target groups in the cache.")?,
            cache_age: new.gauges(
                "cache_age_seconds",
                &["source"],
                "Time since the source was last listed in full.",
            )?,
            cache_lookups: new.counters(
                "cache_lookups_total",
                &["result"],
                "Looks in the cache for a binding's group.",
            )?,
            bindings: new.gauges("bindings", &["state"], "Bindings in scope.")?,
            groups: new.gauges("groups", &["health"], "Target groups, by what was last seen of their targets.")?,
            failing_bindings: Mutex::new(new.gauges(
                "binding_failing",
                &["binding", "reason"],
                "1 for a binding that has failed or cannot serve, up to admin.failingBindingSeries of them.",
            )?),
            drift: new.add(IntCounter::new("drift_total", "Audits that found a group changed by someone else."))?,
            contested: new.add(Gauge::new("contested_groups", "Groups that someone else keeps changing."))?,
            gated_pods: new.add(Gauge::new("gated_pods", "Wanted pods whose readiness gate is closed."))?,
            missed_pods: new.gauges(
                "missed_pods",
                &["lacks"],
                "Wanted pods that were created without what the webhooks should have given them.",
            )?,
            late_removals: new.counters(
                "late_removals_total",
                &["cause"],
                "Targets that were removed too late for the balancer to stop sending before their pod stopped.",
            )?,
            evictions: new.counters("evictions_total", &["verdict"], "Evictions that this replica was asked about.")?,
            kube_requests: new.counters(
                "kube_requests_total",
                &["request", "outcome"],
                "Requests to Kubernetes about bindings.",
            )?,
            lists: new.counters("watch_relists_total", &["kind"], "Full lists, the first included.")?,
            watch_live: new.gauges(
                "watch_live",
                &["kind"],
                "1 while the kind's watches are complete and connected.",
            )?,
            dropped_log_lines: Mutex::new(new.add(IntCounter::new(
                "log_lines_dropped_total",
                "Log lines lost because nothing read them in time.",
            ))?),
            registry: new.0,
        };
        metrics.start_series();
        Ok(metrics)
    }

    /// A series that exists from the start lets `rate()` see its first increase.
    fn start_series(&self) {
        for action in Action::all() {
            self.count_decision(action, 0);
        }
        for operation in Operation::iter() {
            self.lag.with_label_values(&label(operation));
            for outcome in ["ok", "throttled"] {
                self.aws_calls.with_label_values(&[
                    aws::Action::from(operation).into(),
                    outcome,
                    Purpose::Change.into(),
                ]);
            }
        }
        for reason in AssistReason::iter() {
            self.assists.with_label_values(&label(reason));
        }
        for impairment in Impairment::iter() {
            self.gave_way.with_label_values(&label(impairment));
            self.impaired.with_label_values(&label(impairment));
        }
        for by in SyncedBy::iter() {
            self.out_of_sync_seconds.with_label_values(&label(by));
        }
        for lane in Lane::iter() {
            self.token_wait.with_label_values(&label(lane));
        }
        for cause in Lateness::iter() {
            self.late_removals.with_label_values(&label(cause));
        }
        for verdict in ["admitted", "held"] {
            self.evictions.with_label_values(&[verdict]);
        }
        for result in ["hit", "miss"] {
            self.cache_lookups.with_label_values(&[result]);
        }
    }

    pub fn heard_from_election(&self, news: &News) {
        match news {
            News::TermBegan { gap, .. } => {
                self.terms.inc();
                self.takeover.set(gap.unwrap_or_default().as_secs_f64());
            }
            News::LeaseLasts(duration) => self.lease_duration.set(duration.as_secs_f64()),
            News::GaveWay(impairment) => self.gave_way.with_label_values(&label(*impairment)).inc(),
            News::Impaired(worst) => {
                for impairment in Impairment::iter() {
                    let is_worst = *worst == Some(impairment);
                    self.impaired.with_label_values(&label(impairment)).set(u8::from(is_worst).into());
                }
            }
            _ => {}
        }
    }

    pub fn lease_search(&self, sought: Sought, is_forbidden: bool) {
        self.leases_forbidden.with_label_values(&label(sought)).set(u8::from(is_forbidden).into());
    }

    pub fn reviewed_eviction(&self, verdict: Result<(), Hold>) {
        self.evictions.with_label_values(&[if verdict.is_ok() { "admitted" } else { "held" }]).inc();
    }

    pub fn decided(&self, action: Action) {
        self.count_decision(action, 1);
    }

    fn count_decision(&self, action: Action, times: u64) {
        self.decisions.with_label_values(&[action.name(), action.reason()]).inc_by(times);
        match action {
            Action::Skip(reason) => self.skips.with_label_values(&label(reason)).inc_by(times),
            Action::Pass(reason) => self.passes.with_label_values(&label(reason)).inc_by(times),
            Action::Hold(_) | Action::Write(_) | Action::Retry(_) => {}
        }
    }

    pub fn measured(&self, measurement: Measurement) {
        match measurement {
            Measurement::ListBegan(kind) => self.lists.with_label_values(&label(kind)).inc(),
            Measurement::CacheLookup { hit } => {
                self.cache_lookups.with_label_values(&[if hit { "hit" } else { "miss" }]).inc();
            }
            Measurement::WaitedForToken { lane, wait } => {
                self.token_wait.with_label_values(&label(lane)).observe(wait.as_secs_f64());
            }
            Measurement::AwsAnswered { action, purpose, error, took } => {
                self.called_aws(action.into(), purpose, error, took)
            }
            Measurement::KubeAnswered { request, succeeded } => {
                self.kube_requests.with_label_values(&[request, if succeeded { "ok" } else { "error" }]).inc();
            }
            Measurement::Applied { operation, lag } => {
                self.lag.with_label_values(&label(operation)).observe(lag.as_secs_f64())
            }
            Measurement::LateRemoval(cause) => self.late_removals.with_label_values(&label(cause)).inc(),
            Measurement::Assisted(reason) => self.assists.with_label_values(&label(reason)).inc(),
            Measurement::BackInSync { by, after } => {
                self.out_of_sync_seconds.with_label_values(&label(by)).observe(after.as_secs_f64());
            }
            Measurement::Drift => self.drift.inc(),
        }
    }

    pub fn called_aws(&self, action: &'static str, purpose: Purpose, error: Option<ErrorKind>, took: Duration) {
        self.aws_calls.with_label_values(&[action, error.map_or("ok", Into::into), purpose.into()]).inc();
        self.aws_seconds.with_label_values(&label(action)).observe(took.as_secs_f64());
    }

    pub fn log_has_dropped(&self, total: usize) {
        let counter = self.dropped_log_lines.lock().unwrap_or_else(PoisonError::into_inner);
        counter.inc_by((total as u64).saturating_sub(counter.get()));
    }

    /// The text that Prometheus scrapes, with the gauges set from `report`.
    pub fn render(&self, report: &Report) -> prometheus::Result<String> {
        self.leader.set(u8::from(report.leading).into());
        self.mode.with_label_values(&label(report.mode)).set(1.0);
        self.ready.set(u8::from(report.ready).into());
        self.out_of_sync.set(report.out_of_sync.count as f64);
        self.out_of_sync_oldest.set(report.out_of_sync.oldest.as_secs_f64());
        for state in LbcLease::iter() {
            self.lbc_lease.with_label_values(&label(state)).set(u8::from(state == report.lbc).into());
        }
        self.yields_to_lbc.set(u8::from(report.yields_to_lbc).into());
        self.of_other_installs.set(report.of_other_installs as f64);
        for (cause, count) in Cause::iter().zip(report.braked) {
            self.braked.with_label_values(&label(cause)).set(count as f64);
        }
        for (operation, count) in &report.pending_targets {
            self.pending_targets.with_label_values(&label(*operation)).set(*count as f64);
        }
        self.gated_pods.set(report.gated_pods as f64);
        for (lack, count) in &report.missed_pods {
            self.missed_pods.with_label_values(&label(*lack)).set(*count as f64);
        }
        self.contested.set(report.contested as f64);
        for (state, count) in
            BindingState::iter().zip(report.bindings).filter(|(state, _)| *state != BindingState::Unserved)
        {
            self.bindings.with_label_values(&label(state)).set(count as f64);
        }
        for (health, count) in GroupHealth::iter().zip(report.groups) {
            self.groups.with_label_values(&label(health)).set(count as f64);
        }
        let failing = self.failing_bindings.lock().unwrap_or_else(PoisonError::into_inner);
        failing.reset();
        for (key, reason) in &report.failing {
            failing.with_label_values(&[key.to_string().as_str(), reason]).set(1.0);
        }
        for (class, queue) in Class::iter().zip(report.queues) {
            self.queue_depth.with_label_values(&label(class)).set(queue.count as f64);
            self.queue_oldest.with_label_values(&label(class)).set(queue.oldest.as_secs_f64());
        }
        for (lane, rate) in &report.rates {
            self.rate_limit.with_label_values(&label(*lane)).set(*rate);
        }
        for (source, size, age) in report.cache {
            self.cache_groups.with_label_values(&label(source)).set(size as f64);
            if let Some(age) = age {
                self.cache_age.with_label_values(&label(source)).set(age.as_secs_f64());
            }
        }
        for kind in Kind::iter() {
            self.watch_live.with_label_values(&label(kind)).set(u8::from(!report.lagging.contains(&kind)).into());
        }
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }
}
