//! `spec.networking`: the security-group rules that let a load balancer reach its targets.
//!
//! One task hears what each binding needs and, while this replica leads, is the only writer of
//! every group. Start at `worker`, which takes a request through these steps:
//!
//! 1. `inbox` holds it until the worker is free.
//! 2. `spec` turns it into rules, and `locator` finds the security group of each host.
//! 3. `groups` records who needs what in each group.
//! 4. `authorize` adds the missing rules, and `revoke` gives up those that `revocable` allows.
//! 5. `replies` reports the result.
//!
//! A rule's `description` names its holders: the clusters that need it, and targets that a binding
//! left behind. `hold` adds holders and `cleanup` takes them off. `keep` finds the rules that such
//! targets need, and `kept_targets` finds out when they no longer do.
//!
//! `docs/security-groups.md` describes the behaviour.

mod authorize;
mod bindings;
mod cleanup;
mod description;
mod error;
mod existing;
mod gateway;
mod group;
mod group_calls;
mod groups;
mod hold;
mod inbox;
mod keep;
mod kept_targets;
mod kube_lists;
mod leftovers;
mod locator;
mod messages;
mod progress;
mod replies;
mod retry_queue;
mod revocable;
mod revoke;
mod rules;
mod settings;
mod slow_calls;
mod spec;
mod task;
#[cfg(test)]
mod tests;
mod users;
mod worker;

pub use messages::{EarlierRules, Host, LeftBehind, RequiredAccess, RuleReply, RuleRequest, TargetGroup, Update};
pub use settings::Settings;
pub use task::SecurityGroupTask;
