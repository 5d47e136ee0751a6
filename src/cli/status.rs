//! `tgsync status`: the leader, and the bindings by state.

use std::collections::BTreeMap;

use anyhow::Context;
use serde::Serialize;
use strum::IntoEnumIterator;

use super::{
    args::{Common, LeaseFlag},
    exit::Exit,
    leases::{self, Care, Sighting},
    output::{self, Page, Report, Tone, cell, cell_or_dash, toned},
    replica::Replica,
    session::{Bindings, Coverage, Session, record_of},
};
use crate::{
    api::{
        record::{ConditionKind, ConditionStatus, Record},
        view::{BindingState, BindingView, Overview},
    },
    cluster::{binding::Binding, feeds::Kind},
    config::Mode,
    model::{Arn, Name, ObjectKey, Reason, Timestamp},
};

#[derive(clap::Args)]
pub struct Args {
    /// Ask a replica's admin port instead of the cluster. The only source in mode observe
    #[arg(long, value_name = "URL", value_parser = Replica::parse, conflicts_with = "lease")]
    admin: Option<Replica>,
    #[command(flatten)]
    lease: LeaseFlag,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Serialize)]
pub struct Status {
    namespaces: Coverage,
    #[serde(flatten)]
    source: Source,
    /// What the leader, or the replica that was asked, says of its whole install.
    warnings: Vec<Box<str>>,
    counts: BTreeMap<&'static str, usize>,
    bindings: Vec<Row>,
}

#[derive(Serialize)]
#[serde(tag = "source", rename_all = "lowercase")]
enum Source {
    Cluster { leader: Option<String>, leases: Vec<Sighting> },
    Admin { url: String, mode: Mode, leading: bool },
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    namespace: Name,
    name: Name,
    state: BindingState,
    reason: Box<str>,
    message: Box<str>,
    target_group: Option<Arn>,
    registered: Option<usize>,
    /// The conditions besides `Ready` that hold, with their messages.
    warnings: BTreeMap<Box<str>, Box<str>>,
    /// Only records have this.
    reconciled_at: Option<Timestamp>,
    /// Only a replica has these two.
    wanted: Option<usize>,
    out_of_sync_seconds: Option<f64>,
}

pub async fn run(args: &Args) -> anyhow::Result<Status> {
    let common = &args.common;
    if let Some(replica) = &args.admin {
        let overview = replica.get::<Overview>("/v1/bindings", common.request_timeout).await?;
        let Overview { mode, leading, warnings, bindings } = overview.with_context(|| replica.is_no_replica())?;
        let coverage = Coverage::of(common.namespace.iter().cloned().collect());
        let rows = bindings.into_iter().filter(|it| coverage.includes(&it.namespace)).map(Row::from).collect();
        return Ok(Status::new(coverage, Source::Admin { url: replica.to_string(), mode, leading }, warnings, rows));
    }
    let session = Session::open(common).await?;
    // The context's namespace is the default, unless the install does not serve it.
    let namespace = match &common.namespace {
        Some(given) => Some(given),
        None if common.all_namespaces || !session.scope().includes(&session.namespace) => None,
        None => Some(&session.namespace),
    };
    let coverage = session.cover(namespace)?;
    let leases = session.sight(&session.own_leases(args.lease.lease.as_ref()).await?, Care::Quick).await?;
    let bindings: Bindings = session.list(Kind::Binding, &coverage).await?;
    let records = session.records(&coverage).await?;
    let rows = bindings.iter().map(|(key, binding)| Row::new(key, binding, record_of(&records, key, binding)));
    let leader = match leases.first() {
        Some(first) if leases.iter().all(Sighting::is_live) => first.holder.clone(),
        _ => None,
    };
    let warnings = leases.iter().flat_map(|lease| {
        let of = if leases.len() > 1 { format!("{}: ", lease.key()) } else { String::new() };
        lease.warnings.iter().map(move |warning| format!("{of}{warning}").into())
    });
    let warnings = warnings.collect();
    Ok(Status::new(coverage, Source::Cluster { leader, leases }, warnings, rows.collect()))
}

impl Row {
    fn new(key: &ObjectKey, binding: &Binding, record: Option<&Record>) -> Self {
        let (state, reason, message) = standing(binding, record);
        let conditions = record.into_iter().flat_map(|record| &record.status.conditions);
        let warnings = conditions.filter(|it| !it.is(ConditionKind::Ready) && it.status == ConditionStatus::True);
        Self {
            namespace: key.namespace.clone(),
            name: key.name.clone(),
            state,
            reason: reason.into(),
            message: message.into(),
            target_group: record.and_then(|record| record.spec.target_group.as_ref()).map(|group| group.arn.clone()),
            registered: record.and_then(|record| record.status.targets.as_ref()).map(|targets| targets.len()),
            warnings: warnings.map(|it| (it.kind.clone(), it.message.clone())).collect(),
            reconciled_at: record.map(|record| record.status.reconciled_at),
            wanted: None,
            out_of_sync_seconds: None,
        }
    }

    fn needs_attention(&self) -> bool {
        let is_braked = self.warnings.contains_key(<&str>::from(ConditionKind::Braked));
        self.state == BindingState::Failed || &*self.reason == "FailedCleanup" || is_braked
    }

    /// Lowest for the worst.
    fn rank(&self) -> (bool, u8, bool) {
        let state = match self.state {
            BindingState::Failed => 0,
            BindingState::Deleting => 1,
            BindingState::Pending => 2,
            BindingState::LeftToLbc => 3,
            BindingState::Synced => 4,
        };
        (!self.needs_attention(), state, self.warnings.is_empty())
    }

    fn detail(&self) -> String {
        let mut parts = Vec::new();
        if self.state != BindingState::Synced {
            parts.push(output::headed(&self.reason, &self.message));
        }
        for (kind, message) in &self.warnings {
            parts.push(output::headed(kind, message));
        }
        parts.join("; ")
    }
}

/// The state, reason and message that a binding and its record add up to.
fn standing<'a>(binding: &'a Binding, record: Option<&'a Record>) -> (BindingState, &'a str, &'a str) {
    use BindingState::*;
    if binding.cleanup_failed {
        return (Deleting, "FailedCleanup", "the binding's own status says why");
    }
    if binding.is_released() {
        return (Deleting, "Deleting", "only the finalizers of others are left");
    }
    if binding.deleting {
        return (Deleting, "Deleting", "its targets are still to be removed");
    }
    if let Some(message) = &binding.unrecorded {
        return (Failed, Reason::KubernetesError.into(), message);
    }
    let current = record.filter(|record| record.spec.binding_generation == binding.generation);
    let Some(ready) = current.and_then(Record::ready) else {
        return match &binding.spec {
            Err(problem) => (Failed, problem.reason.into(), &problem.message),
            Ok(_) if record.is_none() => (Pending, "NoRecord", "no leader has synced it yet"),
            Ok(_) => (Pending, "BindingChanged", "no leader has synced its latest spec"),
        };
    };
    let is_syncing = ready.has_reason(Reason::Syncing);
    if ready.has_reason(Reason::LeftToLbc) {
        (LeftToLbc, &ready.reason, &ready.message)
    } else if ready.status != ConditionStatus::True && !is_syncing {
        (Failed, &ready.reason, &ready.message)
    } else if is_syncing || record.is_some_and(|it| it.status.intent.is_some()) {
        (Pending, Reason::Syncing.into(), "")
    } else {
        (Synced, &ready.reason, &ready.message)
    }
}

impl From<BindingView> for Row {
    fn from(view: BindingView) -> Self {
        let conditions = [
            (ConditionKind::Braked, view.brake),
            (ConditionKind::Waiting, view.waiting),
            (ConditionKind::ForeignTargets, view.foreign_targets),
        ];
        Self {
            namespace: view.namespace,
            name: view.name,
            state: view.state,
            reason: view.reason,
            message: view.message,
            target_group: view.target_group,
            registered: view.registered,
            warnings: conditions
                .into_iter()
                .filter_map(|(kind, why)| Some((<&str>::from(kind).into(), why?)))
                .collect(),
            reconciled_at: None,
            wanted: Some(view.wanted),
            out_of_sync_seconds: view.out_of_sync_seconds,
        }
    }
}

impl Status {
    fn new(namespaces: Coverage, source: Source, warnings: Vec<Box<str>>, mut bindings: Vec<Row>) -> Self {
        bindings.sort_by(|a, b| (a.rank(), &a.namespace, &a.name).cmp(&(b.rank(), &b.namespace, &b.name)));
        let count = |state: BindingState| (state.into(), bindings.iter().filter(|row| row.state == state).count());
        Self { namespaces, source, warnings, counts: BindingState::iter().map(count).collect(), bindings }
    }
}

impl Report for Status {
    fn write(&self, page: &mut Page) {
        let last_column = match &self.source {
            Source::Cluster { leader, leases } => {
                let lack = if leases::disagree(leases) {
                    format!("not every install has one: {}", leases::WHICH_INSTALL)
                } else {
                    "none, so what follows may be out of date".into()
                };
                page.field("Leader", leader.as_ref().unwrap_or(&lack));
                page.field("Lease", leases::describe(leases));
                if leases.is_empty() {
                    page.line("Mode observe keeps no Lease and no records. Use --admin to ask such a replica.");
                }
                "RECONCILED"
            }
            Source::Admin { url, mode, leading } => {
                let role = if *leading { "leading" } else { "standing by" };
                page.field("Replica", format_args!("{url}, {role}, in mode {}", <&str>::from(mode)));
                "OUT OF SYNC"
            }
        };
        for warning in &self.warnings {
            page.field("Warning", warning);
        }
        let rows = self.bindings.iter().map(|row| {
            let tone = match row.state {
                _ if row.needs_attention() => Tone::Bad,
                BindingState::Synced => Tone::Good,
                _ => Tone::Notable,
            };
            let wanted = row.wanted.map(|wanted| format!("/{wanted}")).unwrap_or_default();
            let out_of_sync = row.out_of_sync_seconds.map(|seconds| output::span(seconds as u64));
            [
                cell(format_args!("{}/{}", row.namespace, row.name)),
                toned(<&str>::from(row.state), tone),
                cell_or_dash(row.registered.map(|registered| format!("{registered}{wanted}"))),
                cell_or_dash(row.reconciled_at.map(output::ago).or(out_of_sync)),
                cell(row.detail()),
            ]
        });
        page.table(["BINDING", "STATE", "TARGETS", last_column, "DETAIL"], rows);
        let counts =
            self.counts.iter().filter(|(_, count)| **count > 0).map(|(state, count)| format!("{count} {state}"));
        let total = format!("{} in {}", output::count(self.bindings.len(), "binding"), self.namespaces);
        page.gap();
        if !self.bindings.is_empty() {
            page.line(format_args!("{total}: {}.", output::joined(counts)));
        } else if self.namespaces.is_all() {
            page.line(format_args!("{total}."));
        } else {
            page.line(format_args!("{total}. -A covers every namespace."));
        }
    }

    fn exit(&self) -> Exit {
        let leaderless = matches!(self.source, Source::Cluster { leader: None, .. });
        Exit::attention_if(leaderless || self.bindings.iter().any(Row::needs_attention))
    }
}
