//! Keeps pods coming and going, and times each change until the simulator's journal shows it.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::Result;
use testbed::App;
use testbed::aws::{Action, Aws, Outcome, Target};
use tokio::time::{self, MissedTickBehavior};

pub const PODS_EACH: usize = 5;
/// A change costs one write, so this uses half of AWS's four a second. The other half clears the
/// backlog after a takeover.
const INTERVAL: Duration = Duration::from_millis(500);
const POLL: Duration = Duration::from_millis(10);
const RECENT_LAGS: usize = 20;

pub struct Churn {
    aws: Aws,
    apps: Vec<App>,
    ledger: RefCell<Ledger>,
}

#[derive(Default)]
struct Ledger {
    /// By ARN. A group has one change at a time, so that no two cancel out.
    open: HashMap<String, Change>,
    recent: VecDeque<Duration>,
}

struct Change {
    made: Instant,
    action: Action,
    target: Target,
}

#[derive(Default)]
pub struct Lag {
    /// Over the latest changes that reached AWS.
    pub median: Option<Duration>,
    pub waiting: usize,
    pub oldest: Option<Duration>,
}

impl Churn {
    pub fn new(aws: Aws, apps: Vec<App>) -> Self {
        Self { aws, apps, ledger: RefCell::default() }
    }

    /// Changes every application but the first, which is kept for [`Self::probe`].
    pub async fn run(&self) -> Result<Infallible> {
        let mut ticks = time::interval(INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let app = &self.apps[fastrand::usize(1..self.apps.len())];
            if !self.ledger.borrow().open.contains_key(app.arn()) {
                self.change(app).await?;
            }
        }
    }

    /// Makes one change now, and returns when it took effect in AWS.
    pub async fn probe(&self) -> Result<Instant> {
        let (app, start) = (&self.apps[0], self.aws.journal_len());
        self.change(app).await?;
        app.wait_in_sync().await?;
        let calls = self.aws.journal_since(start).into_iter();
        let writes = calls.filter(|call| call.action.is_write() && call.group.as_deref() == Some(app.arn()));
        Ok(writes.filter_map(|call| call.applied).max().unwrap_or_else(Instant::now))
    }

    /// Follows the journal, and closes the changes that show up in it.
    pub async fn follow(&self) -> Infallible {
        let mut cursor = 0;
        loop {
            time::sleep(POLL).await;
            let mut ledger = self.ledger.borrow_mut();
            let calls = self.aws.journal_since(cursor);
            for call in calls.iter().take_while(|call| call.outcome != Outcome::Pending) {
                cursor += 1;
                if let (Some(arn), Some(applied)) = (&call.group, call.applied)
                    && let Some(change) = ledger.open.get(arn)
                    && change.action == call.action
                    && call.targets.contains(&change.target)
                {
                    let lag = applied.saturating_duration_since(change.made);
                    ledger.open.remove(arn);
                    ledger.recent.push_front(lag);
                    ledger.recent.truncate(RECENT_LAGS);
                }
            }
        }
    }

    pub fn lag(&self) -> Lag {
        let ledger = self.ledger.borrow();
        let mut recent = Vec::from(ledger.recent.clone());
        recent.sort();
        Lag {
            median: recent.get(recent.len() / 2).copied(),
            waiting: ledger.open.len(),
            oldest: ledger.open.values().map(|change| change.made.elapsed()).max(),
        }
    }

    /// Adds a pod, or retires the oldest if the application has one to spare.
    async fn change(&self, app: &App) -> Result<()> {
        let mut pods = app.pods();
        let mut retired = Vec::new();
        let (action, target) = if pods.len() > PODS_EACH {
            retired.push(pods.remove(0));
            (Action::DeregisterTargets, retired[0].target())
        } else {
            pods.extend(app.add_pods(1).await?);
            (Action::RegisterTargets, pods[pods.len() - 1].target())
        };
        let change = Change { made: Instant::now(), action, target };
        self.ledger.borrow_mut().open.insert(app.arn().to_owned(), change);
        app.publish(&pods).await?;
        app.delete_pods(&retired).await
    }
}
