//! `tgsync status`: the leader, and the bindings by state.

mod row;

use std::collections::BTreeMap;

use anyhow::Context;
use row::Row;
use serde::Serialize;
use strum::IntoEnumIterator;

use super::{
    args::{Common, LeaseFlag},
    exit::Exit,
    installs::Attendance,
    leases::{self, Care, Sighting},
    output::{self, Page, Report, cell, cell_or_dash, toned},
    replica::Replica,
    session::{Coverage, Session, record_of},
};
use crate::{
    api::view::{BindingState, Overview},
    config::Mode,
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
    let keys = session.own_leases(args.lease.lease.as_ref()).await?;
    let leases = session.sight(&keys, Care::Quick).await?;
    let mut installs = session.installs(&keys).await?;
    installs.take_in(&leases);
    let (bindings, records) = futures::try_join!(session.all_bindings(&coverage), session.records(&coverage))?;
    let rows = bindings.iter().filter_map(|(key, binding)| {
        let attendance = installs.attendance(key, binding);
        // Nobody else would show one that is in no install's scope.
        let is_shown =
            session.config.scope.covers(&key.namespace, &binding.labels) || attendance == Attendance::Unserved;
        is_shown.then(|| Row::new(key, binding, record_of(&records, key, binding), attendance))
    });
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
                let role = match (mode, leading) {
                    (Mode::Observe, _) => "observing",
                    (_, true) => "leading",
                    (_, false) => "standing by",
                };
                page.field("Replica", format_args!("{url}, {role}, in mode {}", <&str>::from(mode)));
                "OUT OF SYNC"
            }
        };
        for warning in &self.warnings {
            page.field("Warning", warning);
        }
        let rows = self.bindings.iter().map(|row| {
            let wanted = row.wanted.map(|wanted| format!("/{wanted}")).unwrap_or_default();
            let out_of_sync = row.out_of_sync_seconds.map(|seconds| output::span(seconds as u64));
            [
                cell(format_args!("{}/{}", row.namespace, row.name)),
                toned(<&str>::from(row.state), row.tone()),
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
            let not_serving = self.bindings.iter().filter(|row| row.is_not_serving()).count();
            if not_serving > 0 {
                page.line(format_args!("{not_serving} of them cannot take traffic. `tgsync explain` says more."));
            }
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
