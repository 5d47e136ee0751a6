//! Pure decisions: which targets a group should have, and what it takes to get there.
//!
//! Nothing here does I/O or reads a clock.

mod desired;
mod diff;
mod members;
mod skip;
#[cfg(test)]
mod tests;

pub use desired::{Backend, Desired, View, check_group, desired};
pub use diff::Diff;
pub use members::Members;
pub use skip::{Pass, Skip, Verdict, is_behind, verdict};
