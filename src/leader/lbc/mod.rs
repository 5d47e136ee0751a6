//! Finds the Lease of the AWS Load Balancer Controller (LBC), and says whether LBC runs.

mod search;
mod sighting;

use std::{collections::BTreeSet, sync::Arc};

use futures::{StreamExt, future::OptionFuture, stream::FuturesUnordered};
use search::Search;
use tokio::sync::{mpsc, watch};
use tracing::{info, warn};

use super::lease::{LONGEST_WATCH, source};
use crate::{
    cluster::{
        lease::Lease,
        watch::{Rewinds, Watch},
    },
    config::Config,
    model::{Name, Now, ObjectKey},
};

/// In the order of the life that each shows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr, strum::EnumIter)]
#[strum(serialize_all = "snake_case")]
pub enum LbcLease {
    /// Missing or unreadable. LBC may be running with no election, or with another Lease.
    #[default]
    Unknown,
    Expired,
    /// Still held, but a renewal is overdue.
    Silent,
    Live,
}

impl LbcLease {
    pub fn is_down(self) -> bool {
        matches!(self, Self::Silent | Self::Expired)
    }
}

/// Whether LBC runs. This is slow to change back, so that it outlasts a restart or a change of leader.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Verdict {
    /// At start only: the Leases are not listed yet, or one has neither been renewed nor run out.
    #[default]
    Undecided,
    NotSeen,
    Runs(ObjectKey),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Presence {
    /// The state of the liveliest Lease.
    pub lease: LbcLease,
    pub verdict: Verdict,
    /// What tgsync may not read, in words, if there is such a thing.
    pub denied: Option<String>,
}

/// Follows every Lease of LBC's name for as long as the process runs.
///
/// `own` is tgsync's Lease.
pub async fn follow(
    client: kube::Client,
    rewinds: Rewinds,
    config: Arc<Config>,
    own: ObjectKey,
    presence: watch::Sender<Presence>,
) {
    let (places, lifetime) = (config.lbc.places(&own), *config.kubernetes.watch_timeout);
    let (sink, mut events) = mpsc::channel(16);
    let name = places.name.clone();
    let start_watch = |namespace: Option<Name>| {
        let source = source(namespace.as_ref(), format!("metadata.name={name}"));
        let wrap = move |event| (namespace.clone(), event);
        let watch = Watch {
            client: client.clone(),
            rewinds: rewinds.clone(),
            source,
            page_size: 500,
            sink: sink.clone(),
            wrap,
        };
        watch.run_once_allowed::<Lease>(lifetime.min(LONGEST_WATCH))
    };
    let mut search = Search::new(places);
    let mut ignored = BTreeSet::new();
    let mut watches = FuturesUnordered::new();
    loop {
        watches.extend(search.take_new_places().into_iter().map(start_watch));
        let now = Now::read().mono;
        let current = search.presence(now);
        let before = presence.borrow().clone();
        if before.lease != current.lease {
            let lease = search.liveliest(now).map(|(key, _)| key.to_string());
            info!(lease, state = <&str>::from(current.lease), "LBC's Lease");
        }
        if before != current {
            presence.send_replace(current);
        }
        tokio::select! {
            biased;
            _ = watches.next() => return,
            Some((place, event)) = events.recv() => match event.key() {
                Some(key) if !config.heeds_lbc_in(&key.namespace, &own) => {
                    if ignored.insert(key.clone()) {
                        warn!(lease = key.to_string(), "ignoring a tenant's Lease; if it is LBC's, set lbc.leaseNamespace");
                    }
                }
                _ => search.on(&place, event, Now::read()),
            },
            Some(()) = OptionFuture::from(search.next_change(now).map(tokio::time::sleep_until)) => {}
        }
    }
}
