//! The pods behind each binding, for the checks that look at those.

use crate::{
    cli::session::{Bindings, Coverage, Failed, Records, Session, record_of},
    cluster::{
        View,
        binding::Binding,
        feeds::Kind,
        index::{Change, Index},
        objects::Compact,
        pod::Pod,
        watch::Event,
    },
    model::{GroupInfo, ObjectKey, Target, TargetType},
    plan::{self, Query, TargetRules},
};

pub struct Workload<'a> {
    bindings: &'a Bindings,
    records: Records,
    index: Index,
}

pub struct App<'a> {
    pub key: &'a ObjectKey,
    pub binding: &'a Binding,
    pub group: Option<&'a GroupInfo>,
    /// Its targets are nodes, so `pods` is empty.
    pub is_of_instances: bool,
    pub pods: Vec<(Target, &'a Pod)>,
}

impl<'a> Workload<'a> {
    pub async fn list(session: &Session, coverage: &Coverage, bindings: &'a Bindings) -> Result<Self, Failed> {
        let mut workload = Self { bindings, records: Records::new(), index: Index::default() };
        if !bindings.is_empty() {
            workload.fill(Kind::Service, Change::Service, session, coverage).await?;
            workload.fill(Kind::Slice, Change::Slice, session, coverage).await?;
            workload.fill(Kind::Pod, Change::Pod, session, coverage).await?;
            workload.records = session.records(coverage).await?;
        }
        Ok(workload)
    }

    async fn fill<T: Compact>(
        &mut self,
        kind: Kind,
        change: fn(Event<T>) -> Change,
        session: &Session,
        coverage: &Coverage,
    ) -> Result<(), Failed> {
        for (key, object) in session.list(kind, coverage).await? {
            self.index.apply(None, change(Event::Applied(key, object)));
        }
        Ok(())
    }

    /// Each binding whose spec can be read.
    pub fn apps(&self) -> impl Iterator<Item = App<'_>> {
        self.bindings.iter().filter_map(|(key, binding)| self.app(key, binding))
    }

    fn app<'b>(&'b self, key: &'b ObjectKey, binding: &'b Binding) -> Option<App<'b>> {
        let spec = binding.spec.as_ref().ok()?;
        let group = record_of(&self.records, key, binding).and_then(|record| record.spec.target_group.as_deref());
        if group.map(|group| group.target_type).or(spec.target_type) == Some(TargetType::Instance) {
            return Some(App { key, binding, group, is_of_instances: true, pods: Vec::new() });
        }
        let query = Query {
            service: &key.sibling(&spec.service),
            port: &spec.port,
            transport: group.map(GroupInfo::transport).unwrap_or_default(),
            family: group.map(|group| group.ip_address_type),
            fail_open: false,
            podless: false,
            quic: false,
            // These take the slices' word, and so need no nodes.
            rules: TargetRules::Lbc,
        };
        let wanted = plan::desired(&self.index, &query).pods.into_iter();
        let pods = wanted.filter_map(|(target, name, _)| Some((target, self.index.pod(&key.namespace, &name)?)));
        Some(App { key, binding, group, is_of_instances: false, pods: pods.collect() })
    }
}
