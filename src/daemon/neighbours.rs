//! What the daemon hears of other writers, and what it tells operators about them.

use std::{sync::Arc, time::Duration};

use strum::IntoEnumIterator;
use tokio::{sync::watch, task::JoinSet};
use tracing::{info, warn};

use super::webhooks::warning_of_missed_pods;
use crate::{
    cluster::watch::Rewinds,
    config::Config,
    leader::{
        installs::{self, Census, Holders},
        lbc::{self, Presence, Verdict},
    },
    metrics::{Metrics, Sought},
    model::{Instant, ObjectKey},
    sync::{Engine, Input, Lack, Policy},
};

/// How often the warnings are worked out. That takes a look at every binding while there is another install.
const WARNING_INTERVAL: Duration = Duration::from_secs(1);

/// The election's ends of its channels to [`Neighbours`].
pub struct LeaseLink {
    pub holders: watch::Sender<Holders>,
    pub warnings: watch::Receiver<Vec<Box<str>>>,
}

pub struct Neighbours {
    lbc: watch::Receiver<Presence>,
    census: watch::Receiver<Census>,
    own_holders: watch::Receiver<Holders>,
    /// The engine has been told of these.
    told: Told,
    waits_for_lbc: bool,
    waits_for_census: bool,
    warnings: watch::Sender<Vec<Box<str>>>,
    warn_at: Instant,
}

#[derive(Default)]
struct Told {
    lbc: Presence,
    census: Census,
    own_holders: Holders,
}

impl Neighbours {
    /// `lease` is this install's.
    pub fn start(
        config: &Arc<Config>,
        policy: &Policy,
        lease: &ObjectKey,
        client: &kube::Client,
        rewinds: &Rewinds,
        tasks: &mut JoinSet<()>,
    ) -> (Self, LeaseLink) {
        let (presence_in, lbc) = watch::channel(Presence::default());
        let (census_in, census) = watch::channel(Census::default());
        let (holders, own_holders) = watch::channel(Holders::default());
        let (warnings, warnings_out) = watch::channel(Vec::new());
        // What writes nothing is in nobody's way.
        if !policy.is_dry() {
            tasks.spawn(lbc::follow(client.clone(), rewinds.clone(), config.clone(), lease.clone(), presence_in));
            tasks.spawn(installs::follow(client.clone(), rewinds.clone(), config.clone(), lease.clone(), census_in));
        }
        let neighbours = Self {
            lbc,
            census,
            own_holders,
            told: Told::default(),
            waits_for_lbc: policy.would_yield_to_lbc(config),
            waits_for_census: !policy.is_dry(),
            warnings,
            warn_at: Instant::now(),
        };
        (neighbours, LeaseLink { holders, warnings: warnings_out })
    }

    /// Returns when there may be news. Safe to cancel.
    pub async fn changed(&mut self) {
        tokio::select! {
            Ok(()) = self.lbc.changed() => {}
            Ok(()) = self.census.changed() => {}
            Ok(()) = self.own_holders.changed() => {}
            else => std::future::pending().await,
        }
    }

    /// What the engine has not been told yet.
    pub fn take_news(&mut self) -> Vec<Input> {
        let mut news = Vec::new();
        if let Some(presence) = take_change(&mut self.lbc, &mut self.told.lbc) {
            news.push(Input::Lbc(presence.lease));
            news.push(Input::LbcRuns(matches!(presence.verdict, Verdict::Runs(_))));
        }
        news.extend(take_change(&mut self.census, &mut self.told.census).map(Input::Census));
        news.extend(take_change(&mut self.own_holders, &mut self.told.own_holders).map(Input::OwnHolders));
        if !news.is_empty() {
            self.warn_at = Instant::now();
        }
        news
    }

    /// What this replica must know before it may lead.
    pub fn blockers(&self) -> impl Iterator<Item = &'static str> {
        let lbc = self.waits_for_lbc && self.told.lbc.verdict == Verdict::Undecided;
        let census = self.waits_for_census && self.told.census == Census::Pending;
        let lbc = lbc.then_some("LBC's Lease to expire");
        lbc.into_iter().chain(census.then_some("the list of other installs"))
    }

    pub fn warnings(&self) -> Vec<Box<str>> {
        self.warnings.borrow().clone()
    }

    /// Brings the warnings up to date, and logs those that have come or gone.
    pub fn review(&mut self, engine: &Engine, metrics: &Metrics) {
        if Instant::now() < self.warn_at {
            return;
        }
        self.warn_at = Instant::now() + WARNING_INTERVAL;
        metrics.lease_search(Sought::Lbc, self.told.lbc.denied.is_some());
        metrics.lease_search(Sought::Installs, self.told.census == Census::Denied);
        let current = self.work_out_warnings(engine);
        let before = self.warnings.send_replace(current.clone());
        for ended in before.iter().filter(|warning| !current.contains(warning)) {
            info!("no longer so: {ended}");
        }
        for new in current.iter().filter(|warning| !before.contains(warning)) {
            warn!("{new}");
        }
    }

    fn work_out_warnings(&self, engine: &Engine) -> Vec<Box<str>> {
        let mut all = Vec::new();
        if engine.is_paused() {
            all.push("the install is paused, and writes nothing to AWS: `tgsync resume --all` ends that".into());
        }
        if let Verdict::Runs(lease) = &self.told.lbc.verdict
            && engine.yields_to_lbc()
        {
            all.push(format!(
                "the AWS Load Balancer Controller (LBC) renews the Lease {lease}, so mode own behaves as assist: \
                 stop LBC, or set `mode: assist`"
            ));
        }
        if let Some(denied) = &self.told.lbc.denied {
            all.push(format!(
                "tgsync may not read LBC's Lease {denied}, so LBC may run unnoticed: grant it list and watch on leases"
            ));
        }
        if self.told.census == Census::Denied {
            all.push(
                "tgsync may not read the Leases of other installs, and notices one only by its writes: \
                 grant it list and watch on leases in all namespaces"
                    .into(),
            );
        }
        for (rival, count) in engine.rivals() {
            all.push(format!(
                "{rival} has {count} of the bindings in this one's scope, which are left to it: \
                 give each install a scope of its own, or uninstall one"
            ));
        }
        all.extend(Lack::iter().filter_map(|lack| warning_of_missed_pods(lack, &engine.bindings_with(lack))));
        all.into_iter().map(Into::into).collect()
    }
}

fn take_change<T: Clone + PartialEq>(channel: &mut watch::Receiver<T>, told: &mut T) -> Option<T> {
    let latest = channel.borrow_and_update();
    if *latest == *told {
        return None;
    }
    told.clone_from(&latest);
    Some(told.clone())
}
