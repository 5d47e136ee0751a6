//! The role and the backend of each group that a binding holds.
//!
//! The spec has them only for the group that it names. For another they come from memory or from the record.

use std::sync::Arc;

use super::assignment::Resolver;
use crate::{
    api::holdings::{BackendName, GroupHoldings},
    cluster::binding::Spec,
    model::{Access, Arn, IamRole},
    plan::{self, Permit},
};

impl Resolver<'_> {
    pub(super) fn access_to(&self, arn: &Arn) -> Access {
        let named = &self.binding.access;
        if self.names(arn) {
            return named.clone();
        }
        self.earlier_access_to(arn).unwrap_or_else(|| named.clone().filter(|role| role.account == arn.account()))
    }

    /// `None` if it is not known. A record has no external id, and anyone who may edit it could name a role there.
    pub(super) fn earlier_access_to(&self, arn: &Arn) -> Option<Access> {
        let Self { cx, binding, tracked, .. } = *self;
        if let Some(remembered) = tracked.assignment.access_to(arn) {
            return Some(remembered.clone());
        }
        let external_id = binding.access.as_ref().and_then(|role| role.external_id.as_deref());
        let access = Some(Arc::new(IamRole::parse(self.recorded_in(arn)?.role.as_ref()?, external_id)?));
        let permit = plan::permit(&cx.config.tenancy, &tracked.key.namespace, &access, None);
        (!matches!(permit, Permit::Refused(_))).then_some(access)
    }

    /// A record of an earlier release names none, and is taken to agree with the spec.
    pub(super) fn backend_of(&self, arn: &Arn) -> Option<BackendName> {
        let named = self.binding.spec.as_ref().ok().map(Spec::backend);
        if named.is_some() && self.names(arn) {
            return named;
        }
        let recorded = || self.recorded_in(arn)?.backend.as_ref();
        self.tracked.assignment.backend_of(arn).or_else(recorded).cloned().or(named)
    }

    fn recorded_in(&self, arn: &Arn) -> Option<&GroupHoldings> {
        let (_, holdings) = self.cx.own_record(&self.tracked.key)?.holdings_in(arn)?;
        Some(holdings)
    }
}
