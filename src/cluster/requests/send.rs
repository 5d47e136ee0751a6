//! Routes each `Ask` to the function that makes its request, under one timeout.

use std::time::Duration;

use super::{
    events, ledger,
    protocol::{Answer, Ask, NodeChoice},
    snapshot,
    transport::{LIST_PATIENCE, Requests},
    writes,
};
use crate::{
    cluster::{Error, binding::Binding, feeds::Kind},
    model::{ObjectKey, Timestamp, Uid},
};

impl Requests {
    /// `extra` is added to the timeout.
    pub async fn send(
        &self,
        key: &ObjectKey,
        uid: Uid,
        ask: Ask,
        now: Timestamp,
        extra: Duration,
    ) -> Result<Answer, Error> {
        let is_long = match &ask {
            Ask::Snapshot { pods, nodes, .. } => *nodes == NodeChoice::All || pods.len() > snapshot::MOST_NAMED_PODS,
            _ => false,
        };
        let patience = if is_long { LIST_PATIENCE } else { 1 };
        tokio::time::timeout(self.timeout * patience + extra, self.answer(key, uid, ask, now)).await?
    }

    async fn answer(&self, key: &ObjectKey, uid: Uid, ask: Ask, now: Timestamp) -> Result<Answer, Error> {
        match ask {
            Ask::PutRecord { record, over } => writes::put_record(self, key, &record, over).await,
            Ask::GetRecord => Ok(Answer::Record { applied: true, current: self.get(Kind::Record, key).await? }),
            Ask::SetFinalizers { finalizers, over } => writes::set_finalizers(self, key, &finalizers, over).await,
            Ask::GetBinding => {
                let current = self.get::<Binding>(Kind::Binding, key).await?.map(Box::new);
                Ok(Answer::Binding { applied: current.as_ref().is_some_and(|it| it.uid == uid), current })
            }
            Ask::EmptyCheckpoint => writes::empty_checkpoint(self, key, uid).await,
            Ask::SetStatus { change, over } => writes::set_status(self, key, &change, over).await,
            Ask::Publish(notice) => events::publish(self, key, uid, &notice, now).await,
            Ask::Snapshot { service, pods, nodes } => snapshot::take(self, key, service, pods, nodes).await,
            Ask::Ledger(ask) => ledger::answer(self, key, ask).await,
            Ask::SetGate { pod, gate, is_transition, over } => {
                let condition = writes::gate_condition(&key.name, &gate, is_transition, now);
                writes::set_pod_condition(self, &key.sibling(&pod), uid, condition, over).await
            }
        }
    }
}
