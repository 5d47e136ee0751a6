//! Keeps one slow call to EC2 from holding up every group.
//!
//! A write that is out of line goes on in the background. Until it ends, its group is neither read nor written.

use std::{collections::BTreeMap, time::Duration};

use futures::FutureExt;
use tokio::{task::JoinHandle, time::timeout};

use crate::{
    aws::{
        Error, ErrorKind,
        ec2::{Action, Described, Failure, GroupId},
    },
    model::Instant,
};

const LEAST_PATIENCE: Duration = Duration::from_secs(2);
/// For a group whose last write hung, as this one probably will.
const AFTER_A_HANG: Duration = Duration::from_millis(100);

/// Tells one write to a group from another.
pub type WriteId = (Action, Vec<Described>);

#[derive(Default)]
pub struct SlowCalls {
    set_aside: BTreeMap<GroupId, JoinHandle<Ended>>,
    last_read_took: Duration,
}

struct Ended {
    write: WriteId,
    took: Duration,
    refusal: Option<Failure>,
}

impl SlowCalls {
    /// While all of EC2 is slow, no call is out of line.
    pub fn patience(&self) -> Duration {
        LEAST_PATIENCE.max(self.last_read_took * 2)
    }

    pub fn read_took(&mut self, took: Duration) {
        self.last_read_took = took;
    }

    /// Fails while a write to the group is on its way.
    pub fn check_is_free(&self, group: &GroupId) -> Result<(), Failure> {
        if self.set_aside.get(group).is_some_and(|write| !write.is_finished()) { Err(unanswered()) } else { Ok(()) }
    }

    /// A write that is set aside fails for now, as one whose outcome only a later read can show.
    /// If EC2 refuses it, the next attempt at the same write gets that refusal.
    pub async fn write(
        &mut self,
        group: &GroupId,
        id: WriteId,
        write: impl Future<Output = Result<(), Failure>> + Send + 'static,
    ) -> Result<(), Failure> {
        self.check_is_free(group)?;
        let mut patience = self.patience();
        match self.set_aside.remove(group).and_then(|last| last.now_or_never()?.ok()) {
            Some(Ended { write, refusal: Some(refusal), .. }) if write == id => return Err(refusal),
            Some(Ended { took, .. }) if took > patience => patience = AFTER_A_HANG,
            _ => {}
        }
        let (sent, mut write) = (Instant::now(), Box::pin(write));
        if let Ok(result) = timeout(patience, &mut write).await {
            return result;
        }
        let rest = async move {
            let refusal = write.await.err().filter(|failure| !failure.error.kind.is_ambiguous());
            Ended { write: id, took: sent.elapsed(), refusal }
        };
        self.set_aside.insert(group.clone(), tokio::spawn(rest));
        Err(unanswered())
    }
}

fn unanswered() -> Failure {
    Error { kind: ErrorKind::TimedOut, message: "EC2 has not yet answered a write to this group".into() }.into()
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_refusal_of_a_slow_write_goes_to_its_next_attempt() {
        let (mut calls, group) = (SlowCalls::default(), GroupId::from("sg-1"));
        let mut kinds = Vec::new();
        for _ in 0..2 {
            let denied = async {
                sleep(Duration::from_secs(3)).await;
                Err(Error { kind: ErrorKind::Denied, message: String::new() }.into())
            };
            let result = calls.write(&group, (Action::AuthorizeSecurityGroupIngress, Vec::new()), denied).await;
            kinds.push(result.unwrap_err().error.kind);
            sleep(Duration::from_secs(2)).await;
        }
        assert_eq!(kinds, [ErrorKind::TimedOut, ErrorKind::Denied]);
    }
}
