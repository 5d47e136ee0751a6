//! Pure decisions: which targets a group should have, and what it takes to get there.
//!
//! Nothing here does I/O or reads a clock.

mod brake;
mod deadline;
mod desired;
mod diff;
mod fit;
mod flaps;
mod instances;
mod liveness;
mod members;
mod removal;
mod roster;
mod skip;
#[cfg(test)]
mod tests;
mod unusable;

pub use brake::{Brake, Cause, Scene};
pub use deadline::{Deadline, Lateness, propagation};
pub use desired::{Backend, Desired, Query, TargetRules, desired, explain_endpoints};
pub use diff::Diff;
pub use fit::{Permit, check_group, ignored, may_open_any_port, permit};
pub use flaps::Flaps;
pub use instances::{explain_nodes, instances, node_change_matters};
pub use liveness::{Backer, Liveness};
pub use members::Members;
pub use removal::{Circumstances, Kind, Order, Stay, Unwanted, is_working, stays};
pub use roster::{Own, Roster, Update};
pub use skip::{Facts, Pass, Skip, Verdict, is_behind, verdict, verdict_of_record};
pub use unusable::why_no_target;
