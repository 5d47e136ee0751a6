//! For tests only: an engine's insides.

use super::Engine;
use crate::sync::{binding::Bindings, context::Context, group::Groups};

impl Engine {
    pub(in crate::sync) fn context(&self) -> &Context {
        &self.cx
    }

    pub(in crate::sync) fn bindings(&self) -> &Bindings {
        &self.bindings
    }

    pub(in crate::sync) fn groups(&self) -> &Groups {
        &self.groups
    }

    /// Every collection as text, but the group cache, whose size is configured, and the audit's cursor.
    pub fn dump(&self) -> Vec<(&'static str, String)> {
        let parts: [(&str, &dyn std::fmt::Debug); 13] = [
            ("index", &self.cx.index),
            ("lookups", self.catalog.lookups()),
            ("vpcs", self.catalog.vpcs()),
            ("bindings", &self.bindings),
            ("groups", &self.groups),
            ("rules", &self.rules),
            ("kube", &self.kube),
            ("gates", &self.gates),
            ("misses", &self.misses),
            ("scheduler", &self.scheduler),
            ("evictions", &self.evictions),
            ("work", &self.work),
            ("out", &self.out),
        ];
        let cursor = format!("cursor: {:?}", self.cursor());
        parts.into_iter().map(|(name, part)| (name, format!("{part:?}").replace(&cursor, ""))).collect()
    }
}
