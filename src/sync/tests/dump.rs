//! An engine's state as text, for tests of what it holds on to.

use crate::sync::Engine;

impl Engine {
    /// Every collection but the group cache, whose size is configured.
    pub fn dump(&self) -> Vec<(&'static str, String)> {
        macro_rules! parts {
            ($($part:ident)*) => { vec![$((stringify!($part), format!("{:?}", self.$part))),*] };
        }
        parts!(
            index lookups bindings groups by_service by_node by_kept_pod on_all_nodes gates vpcs dirty_bindings
            dirty_groups binding_timers group_timers paused accounts audit chores commands
        )
    }
}
