//! Faults that a test lays in the way of chosen calls.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::watch;

use super::api::Action;
use super::journal::Call;

#[derive(Clone, Debug)]
pub enum Effect {
    /// The call fails, with no effect and at no cost in tokens.
    Error { status: u16, code: String },
    /// Like `Error`, in these words.
    Worded { status: u16, code: String, message: String },
    /// The call takes effect, but its reply is withheld until release.
    HoldReply,
    /// The call has no effect until release, and then has it even if the client has gone.
    HoldRequest,
    /// The call takes this much longer to take effect.
    Delay(Duration),
}

/// An effect and the calls that suffer it: all of them, unless narrowed.
#[derive(Clone, Debug)]
pub struct Fault {
    effect: Effect,
    actions: Vec<Action>,
    caller: Option<String>,
    group: Option<String>,
    remaining: Option<usize>,
}

impl Fault {
    pub fn new(effect: Effect) -> Self {
        Self { effect, actions: Vec::new(), caller: None, group: None, remaining: None }
    }

    /// Only this action. Repeat it to match several.
    pub fn action(mut self, action: Action) -> Self {
        self.actions.push(action);
        self
    }

    pub fn caller(self, caller: impl ToString) -> Self {
        Self { caller: Some(caller.to_string()), ..self }
    }

    /// Only calls on this target group or security group.
    pub fn group(self, arn: impl ToString) -> Self {
        Self { group: Some(arn.to_string()), ..self }
    }

    /// Only the first `count` calls that match.
    pub fn times(self, count: usize) -> Self {
        Self { remaining: Some(count), ..self }
    }

    fn matches(&self, call: &Call) -> bool {
        self.remaining != Some(0)
            && (self.actions.is_empty() || self.actions.contains(&call.action))
            && self.caller.as_ref().is_none_or(|caller| *caller == call.caller)
            && (self.group.is_none() || self.group == call.group)
    }
}

/// Observes and ends an injected fault.
#[derive(Clone, Debug)]
pub struct FaultHandle {
    hits: Arc<AtomicUsize>,
    released: watch::Sender<bool>,
}

impl FaultHandle {
    /// The calls caught so far. A held reply counts once its call has taken effect.
    pub fn hits(&self) -> usize {
        self.hits.load(Ordering::SeqCst)
    }

    /// Lets held calls go on, and ends the fault.
    pub fn release(&self) {
        self.released.send_replace(true);
    }

    pub(super) fn count_hit(&self) {
        self.hits.fetch_add(1, Ordering::SeqCst);
    }

    pub(super) async fn until_released(&self) {
        // The channel cannot close while `self` holds a sender.
        let _ = self.released.subscribe().wait_for(|released| *released).await;
    }
}

#[derive(Default)]
pub(super) struct Faults(Vec<(Fault, FaultHandle)>);

impl Faults {
    pub fn add(&mut self, fault: Fault) -> FaultHandle {
        let handle = FaultHandle { hits: Arc::default(), released: watch::Sender::new(false) };
        self.0.push((fault, handle.clone()));
        handle
    }

    /// The oldest fault that applies to `call`, which uses up one of its times.
    pub fn claim(&mut self, call: &Call) -> Option<(Effect, FaultHandle)> {
        self.0.retain(|(_, handle)| !*handle.released.borrow());
        let (fault, handle) = self.0.iter_mut().find(|(fault, _)| fault.matches(call))?;
        fault.remaining = fault.remaining.map(|count| count - 1);
        Some((fault.effect.clone(), handle.clone()))
    }
}
