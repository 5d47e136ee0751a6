//! By when a stopping pod's target must be out, so that the balancer has stopped sending before the pod exits.

use std::time::Duration;

use crate::{
    api::binding::GroupProtocol,
    cluster::binding::Binding,
    config,
    model::{GroupInfo, Instant},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Deadline {
    pub due: Instant,
    /// What is to blame if it is missed.
    pub cause: Lateness,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr, strum::EnumIter)]
#[strum(serialize_all = "snake_case")]
pub enum Lateness {
    /// The sleep is no longer than the propagation, so no removal could have been in time.
    ShortSleep,
    Waited,
}

impl Deadline {
    pub fn new(deleted_at: Instant, sleep: Duration, propagation: Duration) -> Self {
        let cause = if sleep > propagation { Lateness::Waited } else { Lateness::ShortSleep };
        Self { due: deleted_at + sleep.saturating_sub(propagation), cause }
    }
}

/// How long the binding's balancer goes on sending to a target after its removal. Of an unknown group, the longer time.
pub fn propagation(binding: &Binding, group: Option<&GroupInfo>, settings: &config::Drain) -> Duration {
    let is_of_an_alb = match group.and_then(|group| group.protocol.as_deref()) {
        Some(protocol) => matches!(protocol, "HTTP" | "HTTPS"),
        None => (binding.spec.as_ref())
            .is_ok_and(|spec| matches!(spec.protocol, Some(GroupProtocol::Http | GroupProtocol::Https))),
    };
    binding.propagation.unwrap_or(if is_of_an_alb { *settings.propagation } else { *settings.network_propagation })
}
