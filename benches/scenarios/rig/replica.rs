//! One running controller, whichever contender it is.

use std::collections::BTreeMap;
use std::ops::Deref;

use serde::{Deserialize, Serialize};
use serde_json::json;
use testbed::{Daemon, DaemonOptions, Deployments, Process, Proxy, Testbed, Webhooks};

use super::Contender;
use super::lbc::LbcProcess;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "UPPERCASE")]
pub enum Stop {
    Sigterm,
    Sigkill,
    /// As when its node is lost: no connection is closed.
    Sigstop,
}

#[derive(Clone, Copy)]
pub enum Rates {
    Default,
    /// For setting up a fleet that would take half an hour to read. Only tgsync heeds it.
    Raised,
}

/// How tgsync's replicas are deployed. The peer heeds none of it.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Setup {
    #[default]
    Plain,
    /// Each reaches the API server through a proxy of its own.
    Proxied,
    /// Each reaches it through a filter of its own, which can withhold events.
    Filtered,
    Assisting,
    OneSecondLease,
}

impl Setup {
    /// In seconds.
    pub fn shortest_lease(self) -> f64 {
        if self == Self::OneSecondLease { 1.0 } else { 2.0 }
    }
}

pub enum Replica {
    Tgsync(Box<Daemon>),
    Lbc(Box<LbcProcess>),
}

impl Replica {
    pub async fn start(
        contender: &Contender,
        bed: &Testbed,
        name: &str,
        rates: Rates,
        setup: Setup,
        webhooks: Option<&Webhooks>,
    ) -> anyhow::Result<Self> {
        let raised = json!({"perSecond": 500, "burst": 500});
        let mut config = match rates {
            Rates::Default => json!({}),
            Rates::Raised => {
                // At a share of these rates the audit would never leave the leader idle.
                let limits = json!({"account": raised, "reads": raised, "registration": raised});
                json!({"rateLimits": limits, "audit": {"enabled": false}})
            }
        };
        if setup == Setup::Assisting {
            config["mode"] = json!("assist");
        }
        if setup == Setup::OneSecondLease {
            config["leader"] = json!({"leaseDuration": "1s"});
        }
        if let Some(webhooks) = webhooks {
            config["webhook"] = webhooks.config()?["webhook"].take();
            config["drain"] = json!({"propagation": format!("{}s", Deployments::PROPAGATION.as_secs())});
        }
        let (proxy, watch_filter) = (setup == Setup::Proxied, setup == Setup::Filtered);
        let options = DaemonOptions { proxy, watch_filter, ..DaemonOptions::default() };
        Ok(match contender {
            Contender::Tgsync(_) => Self::Tgsync(Box::new(bed.daemon_with(name, config, options).await?)),
            Contender::Lbc(lbc) => Self::Lbc(Box::new(lbc.start(bed, name).await?)),
        })
    }

    pub fn signal(&self, signal: Stop) -> anyhow::Result<()> {
        match signal {
            Stop::Sigterm => self.terminate(),
            Stop::Sigkill => self.kill(),
            Stop::Sigstop => self.freeze(),
        }
    }

    pub fn daemon(&self) -> anyhow::Result<&Daemon> {
        match self {
            Self::Tgsync(daemon) => Ok(daemon),
            Self::Lbc(_) => anyhow::bail!("this replica is not tgsync"),
        }
    }

    /// In seconds. `None` for the peer.
    pub async fn lease_duration(&self) -> Option<f64> {
        Some(self.daemon().ok()?.metrics().await.ok()?.sum("tgsync_lease_duration_seconds", &[]))
    }

    /// Its link to the API server. Only for [`Setup::Proxied`].
    pub fn proxy(&self) -> Option<&Proxy> {
        match self {
            Self::Tgsync(daemon) => Some(daemon.proxy()),
            Self::Lbc(_) => None,
        }
    }

    pub async fn is_ready(&self) -> bool {
        match self {
            Self::Tgsync(daemon) => matches!(daemon.get("/readyz").await, Ok((200, _))),
            Self::Lbc(lbc) => lbc.is_ready().await,
        }
    }

    pub async fn is_leader(&self) -> bool {
        match self {
            Self::Tgsync(daemon) => daemon.is_leader().await,
            Self::Lbc(lbc) => lbc.is_leader().await,
        }
    }

    pub async fn calls_by_purpose(&self) -> anyhow::Result<BTreeMap<String, usize>> {
        self.counter("tgsync_aws_calls_total", "purpose").await
    }

    pub async fn assists_by_reason(&self) -> anyhow::Result<BTreeMap<String, usize>> {
        self.counter("tgsync_assists_total", "reason").await
    }

    pub async fn evictions_by_verdict(&self) -> anyhow::Result<BTreeMap<String, usize>> {
        self.counter("tgsync_evictions_total", "verdict").await
    }

    pub async fn relists_by_kind(&self) -> anyhow::Result<BTreeMap<String, usize>> {
        self.counter("tgsync_watch_relists_total", "kind").await
    }

    /// One of tgsync's counters, summed for each value of `label`. Empty for the peer.
    async fn counter(&self, name: &str, label: &str) -> anyhow::Result<BTreeMap<String, usize>> {
        let Self::Tgsync(daemon) = self else {
            return Ok(BTreeMap::new());
        };
        let metrics = daemon.metrics().await?;
        let opening = format!("{label}=\"");
        let values = metrics
            .text()
            .lines()
            .filter_map(|line| line.strip_prefix(name)?.split_once(&opening)?.1.split('"').next());
        Ok(values.map(|value| (value.to_owned(), metrics.sum(name, &[(label, value)]) as usize)).collect())
    }
}

impl Deref for Replica {
    type Target = Process;

    fn deref(&self) -> &Process {
        match self {
            Self::Tgsync(daemon) => daemon,
            Self::Lbc(lbc) => &lbc.process,
        }
    }
}
