//! One look at the replicas, the lag and the calls to AWS.

use std::rc::Rc;
use std::time::Duration;

use futures::future::join_all;
use testbed::Daemon;
use testbed::aws::{Call, Outcome};

use crate::churn::Lag;

/// Rates are averages over this long.
pub const WINDOW: Duration = Duration::from_secs(5);

pub struct Status {
    pub replicas: Vec<Replica>,
    pub lag: Lag,
    pub total: Calls,
    /// The calls within [`WINDOW`].
    pub recent: Calls,
}

pub struct Replica {
    pub name: String,
    pub role: Role,
}

pub enum Role {
    Leader { bindings: f64, pending: f64 },
    Standby,
    Starting,
    Down,
}

#[derive(Default)]
pub struct Calls {
    pub writes: u32,
    pub reads: u32,
    pub throttled: u32,
}

impl Status {
    pub async fn take(daemons: &[Rc<Daemon>], lag: Lag, journal: &[Call]) -> Self {
        let recent = journal.iter().rev().take_while(|call| call.arrived.elapsed() < WINDOW);
        Self {
            lag,
            total: Calls::count(journal),
            recent: Calls::count(recent),
            replicas: join_all(
                daemons
                    .iter()
                    .map(async |daemon| Replica { name: daemon.name().to_owned(), role: Role::of(daemon).await }),
            )
            .await,
        }
    }
}

impl Role {
    async fn of(daemon: &Daemon) -> Self {
        if !daemon.is_running() {
            return Self::Down;
        }
        match daemon.metrics().await {
            Ok(metrics) if metrics.sum("tgsync_leader", &[]) > 0.0 => Self::Leader {
                bindings: metrics.sum("tgsync_bindings", &[]),
                pending: metrics.sum("tgsync_bindings", &[("state", "pending")]),
            },
            _ if matches!(daemon.get("/readyz").await, Ok((200, _))) => Self::Standby,
            _ => Self::Starting,
        }
    }
}

impl Calls {
    pub fn count<'a>(calls: impl IntoIterator<Item = &'a Call>) -> Self {
        calls.into_iter().fold(Self::default(), |sum, call| Self {
            writes: sum.writes + u32::from(call.action.is_write()),
            reads: sum.reads + u32::from(!call.action.is_write()),
            throttled: sum.throttled + u32::from(call.outcome == Outcome::Throttled),
        })
    }
}
