//! Spreads the news that etcd has been restored from a snapshot to every watch of the process.

use tokio::sync::watch;

/// How many rewinds this process has noticed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Epoch(u64);

impl Epoch {
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Rewinds(watch::Sender<Epoch>);

impl Rewinds {
    /// What was learned in `epoch` has been undone. However many notice that, it makes one new epoch.
    pub fn noticed_in(&self, epoch: Epoch) {
        self.0.send_if_modified(|present| {
            let is_news = *present == epoch;
            if is_news {
                tracing::warn!("the cluster has gone back to an earlier state; listing again, and trusting no record");
                *present = epoch.next();
            }
            is_news
        });
    }

    /// Waits for an epoch later than this one.
    pub async fn after(&self, epoch: Epoch) -> Epoch {
        // The channel cannot close while `self` holds a sender.
        let _ = self.0.subscribe().wait_for(|present| *present > epoch).await;
        *self.0.borrow()
    }
}
