//! `tgsync detach`: undoes what only a running tgsync could see through. It never calls AWS.

mod editor;
mod steps;

use std::collections::BTreeSet;

use anyhow::{Context, bail};
use editor::{Editor, ObjectKind, Row, config_maps};
use futures::{StreamExt, stream};
use serde::Serialize;
use steps::{Course, Disposal, Step, Successor};

use super::{
    args::{Common, LeaseFlag},
    exit::Exit,
    leases::{self, Care, Sighting, State},
    output::{self, Page, Report, Tone, cell, toned},
    session::{Bindings, Coverage, Records, Session, failed, record_of},
};
use crate::{
    cluster::{
        binding::Binding,
        feeds::Kind,
        ledger::{self, Ledger},
        objects::StoredRecord,
        requests,
    },
    model::ObjectKey,
};

const AT_ONCE: usize = 8;
const HARMS_SHOWN: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// Who serves the bindings from now on [default: lbc if there is any sign of LBC, or else none]
    #[arg(long, value_name = "SUCCESSOR")]
    to: Option<Successor>,
    /// Show the changes without making them
    #[arg(long)]
    dry_run: bool,
    /// Hand over to LBC even the bindings whose targets it would remove
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    lease: LeaseFlag,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Detach {
    namespaces: Coverage,
    to: Successor,
    /// Why `to` was chosen, if it was not given.
    because: Option<String>,
    dry_run: bool,
    bindings: usize,
    objects: Vec<Row>,
    records: RecordsFate,
}

#[derive(Serialize)]
struct RecordsFate {
    fate: Disposal,
    count: usize,
}

pub async fn run(args: &Args) -> anyhow::Result<Detach> {
    let session = Session::open(&args.common).await?;
    let coverage = session.cover(args.common.namespace.as_ref())?;
    let leases = ensure_stopped(&session, args).await?;
    let mut bindings: Bindings = session.list(Kind::Binding, &coverage).await?;
    if session.configured {
        // The bindings that another install serves too still need their finalizers and records.
        let census = session.census(args.lease.lease.as_ref()).await?;
        let scopes = || census.others().iter().filter_map(|install| install.scope.as_ref());
        bindings.retain(|key, binding| !scopes().any(|scope| scope.covers(&key.namespace, &binding.labels)));
    }
    let (to, because) = successor(&session, args.to, &bindings).await?;
    let course = Course { to, explicit: args.to.is_some() };

    let records = session.records(&coverage).await?;
    if to == Successor::Lbc && !args.force && !args.dry_run {
        ensure_lbc_does_no_harm(&bindings, &records)?;
    }
    let was_shared = |key| records.get(key).and_then(|it| it.record.as_ref()).is_some_and(|it| it.spec.shared);
    let sharers = bindings.iter().filter(|(key, binding)| binding.shared || was_shared(key)).map(|(key, _)| key);
    let ledgers = ledgers(&session, &coverage, &bindings, sharers).await?;

    let progress = output::bar("Detaching");
    progress.set_length((ledgers.len() + bindings.len()) as u64);
    let editor = Editor { session: &session, dry_run: args.dry_run };
    // ConfigMaps go first: once a binding is gone, a second run may not find its ConfigMap.
    let of_ledgers = stream::iter(&ledgers)
        .map(|(key, ledger)| editor.edit(ObjectKind::ConfigMap, key, ledger.clone(), |it| course.for_ledger(it)))
        .buffered(AT_ONCE);
    let of_bindings = stream::iter(&bindings)
        .map(|(key, binding)| {
            let records = &records;
            let step = move |latest: &Binding| {
                // A binding that was made again under the same name has never been served by tgsync.
                if latest.uid != binding.uid {
                    return Step::default();
                }
                course.for_binding(latest, record_of(records, key, latest))
            };
            editor.edit(ObjectKind::TargetGroupBinding, key, binding.clone(), step)
        })
        .buffered(AT_ONCE);
    let mut objects: Vec<Row> = of_ledgers.chain(of_bindings).inspect(|_| progress.inc(1)).collect().await;
    let with_conditions = bindings.iter().filter(|(_, it)| it.conditions_of_others().len() < it.conditions.len());
    let cleared = stream::iter(with_conditions).map(|(key, binding)| editor.clear_conditions(key, binding));
    objects.extend(cleared.buffered(AT_ONCE).collect::<Vec<_>>().await);

    // A second run needs the records of what this one left unfinished.
    let unfinished: BTreeSet<ObjectKey> = objects.iter().filter(|row| !row.is_finished()).map(Row::key).collect();
    let is_finished =
        |key: &ObjectKey| !unfinished.contains(key) && !unfinished.contains(&key.sibling(&ledger::name_for(&key.name)));
    let disposal = course.for_records();
    let is_due = |stored: &StoredRecord| {
        matches!(disposal, Disposal::Deleted) || stored.record.as_ref().is_some_and(|it| it.status.targets.is_some())
    };
    let spent = records.iter().filter(|(key, it)| bindings.contains_key(key) && is_finished(key) && is_due(it));
    let spent: Vec<&ObjectKey> = spent.map(|(key, _)| key).collect();
    progress.inc_length(spent.len() as u64);
    let disposals = stream::iter(spent).map(|key| editor.dispose_of(key, disposal)).buffered(AT_ONCE);
    let disposed: Vec<Row> = disposals.inspect(|_| progress.inc(1)).collect().await;
    drop(progress);

    let records = RecordsFate { fate: disposal, count: disposed.iter().filter(|row| row.is_finished()).count() };
    objects.extend(disposed);
    objects.retain(|row| row.change.is_some() || !row.is_finished());
    ensure_still_stopped(&session, &leases).await?;
    Ok(Detach { namespaces: coverage, to, because, dry_run: args.dry_run, bindings: bindings.len(), objects, records })
}

/// Returns the Leases that were found idle. A dry run looks at none.
async fn ensure_stopped(session: &Session, args: &Args) -> anyhow::Result<Vec<Sighting>> {
    if args.dry_run {
        return Ok(Vec::new());
    }
    let flag = args.lease.lease.as_ref();
    let mut seen = session.sight(&session.own_leases(flag).await?, Care::Thorough).await?;
    // Other Leases count too if no config limits this to one install, or if ours is missing and so may be misnamed.
    let exists = seen.iter().any(|lease| lease.state != State::Missing);
    let is_settled = (session.configured && exists) || seen.iter().any(Sighting::is_in_force);
    if !is_settled {
        match session.all_leases().await {
            Ok(mut others) => {
                others.retain(|key| !seen.iter().any(|it| (&it.namespace, &it.name) == (&key.namespace, &key.name)));
                seen.extend(session.sight(&others, Care::Thorough).await?);
            }
            Err(error) if error.has_code(403) && (exists || session.named_lease(flag).is_some()) => {}
            Err(error) => return Err(error).context("cannot tell whether tgsync is running; pass --lease"),
        }
    }
    if let Some(held) = seen.iter().find(|lease| lease.is_in_force()) {
        bail!(
            Exit::Refused.because(format!("tgsync is running ({held}): stop every replica first. Nothing was changed"))
        );
    }
    Ok(seen)
}

fn ensure_lbc_does_no_harm(bindings: &Bindings, records: &Records) -> anyhow::Result<()> {
    let mut harmed = Vec::new();
    for (key, binding) in bindings {
        let harms = steps::harm_from_lbc(binding, record_of(records, key, binding));
        if !harms.is_empty() {
            harmed.push(format!("{key}: {}", harms.join("; ")));
        }
    }
    if harmed.is_empty() {
        return Ok(());
    }
    let count = output::count(harmed.len(), "binding");
    let rest = if harmed.len() > HARMS_SHOWN { "; --dry-run lists the rest" } else { "" };
    harmed.truncate(HARMS_SHOWN);
    bail!(Exit::Refused.because(format!(
        "LBC would remove targets of {count} ({}{rest}): mend that first, or pass --force. Nothing was changed",
        harmed.join(". ")
    )))
}

async fn ensure_still_stopped(session: &Session, before: &[Sighting]) -> anyhow::Result<()> {
    for lease in before {
        if session.has_moved_on(lease).await? {
            bail!(Exit::Refused.because(format!(
                "tgsync took the Lease {}/{} while this ran, and puts its finalizers back: stop it and run this again",
                lease.namespace, lease.name
            )));
        }
    }
    Ok(())
}

/// The successor, and why if it was not given.
async fn successor(
    session: &Session,
    given: Option<Successor>,
    bindings: &Bindings,
) -> anyhow::Result<(Successor, Option<String>)> {
    if given == Some(Successor::Lbc) {
        return Ok((Successor::Lbc, None));
    }
    let lbc = &session.config.lbc;
    let search = session.lbc_leases(&session.config.leader.lease(session.namespace.as_str())?).await?;
    let found = search.keys();
    if given.is_none() && found.is_empty() && search.denied.is_some() {
        return Ok((Successor::Lbc, Some("LBC's Lease could not be looked for".into())));
    }
    if let Some(error) = search.denied.filter(|_| !search.has_looked && lbc.refuse_while_live && given.is_some()) {
        return Err(error).context("cannot tell whether LBC is running");
    }
    if given.is_none() {
        return Ok(match (found.first(), bindings.iter().find(|(_, binding)| binding.checkpointed)) {
            (Some(key), _) => (Successor::Lbc, Some(format!("LBC's Lease {key} exists"))),
            (None, Some((key, _))) => (Successor::Lbc, Some(format!("LBC was the last to sync {key}"))),
            (None, None) => (Successor::None, Some("no Lease of LBC's exists".into())),
        });
    }
    // With refuseWhileLive off, the config says that LBC serves other namespaces.
    let seen = if lbc.refuse_while_live { session.sight(&found, Care::Quick).await? } else { Vec::new() };
    if seen.iter().any(Sighting::is_in_force) {
        bail!(Exit::Refused.because(format!(
            "LBC is running ({}) and needs the bindings' finalizer: use --to lbc. Nothing was changed",
            leases::describe(&seen)
        )));
    }
    Ok((Successor::None, None))
}

/// The ConfigMaps of this install that have the finalizer, with those whose binding is gone.
async fn ledgers<'a>(
    session: &Session,
    coverage: &Coverage,
    bindings: &Bindings,
    sharers: impl Iterator<Item = &'a ObjectKey>,
) -> anyhow::Result<Vec<(ObjectKey, Ledger)>> {
    let _spinner = output::spinner("Looking for ownership ConfigMaps");
    let mut owners: BTreeSet<ObjectKey> = sharers.cloned().collect();
    for namespace in coverage.parts() {
        let maps = session.kube.pager(&config_maps(namespace), session.list_params()).metadata_only();
        let listed = match maps.objects::<Ledger>().await {
            // The daemon's own rights include no listing. The ConfigMaps of known bindings are still read below.
            Err(error) if error.has_code(403) => continue,
            listed => listed.map_err(failed("list ConfigMaps"))?,
        };
        for (key, ledger) in &listed {
            if ledger.held
                && let Some(owner) = &ledger.binding
            {
                owners.insert(key.sibling(owner));
            }
        }
    }
    let mut ledgers = Vec::new();
    for owner in owners {
        if !bindings.contains_key(&owner) {
            let path = requests::path(Kind::Binding, Some(&owner.namespace));
            let out_of_scope = session.fetch::<Binding>(path, &owner.name).await;
            if out_of_scope.map_err(failed(format!("read the binding {owner}")))?.is_some() {
                continue;
            }
        }
        let key = owner.sibling(&ledger::name_for(&owner.name));
        let ledger = session.fetch(config_maps(Some(&key.namespace)), &key.name).await;
        if let Some(ledger) = ledger.map_err(failed(format!("read the ConfigMap {key}")))? {
            ledgers.push((key, ledger));
        }
    }
    Ok(ledgers)
}

impl Report for Detach {
    fn write(&self, page: &mut Page) {
        let to = match self.to {
            Successor::Lbc => "LBC, which serves the bindings' finalizer itself",
            Successor::None => "none",
        };
        page.field("Successor", to);
        if let Some(because) = &self.because {
            page.field("Chosen as", format_args!("{because}; --to overrides this"));
            if self.to == Successor::Lbc {
                page.more("The bindings keep their finalizer. If LBC is gone for good, --to none removes it.");
            }
        }
        page.field("Covered", format_args!("{} in {}", output::count(self.bindings, "binding"), self.namespaces));
        let done = if self.dry_run { ("would", Tone::Notable) } else { ("done", Tone::Good) };
        let rows = self.objects.iter().flat_map(|row| {
            let parts =
                [(&row.change, done), (&row.todo, ("to do", Tone::Notable)), (&row.error, ("failed", Tone::Bad))];
            parts.into_iter().filter_map(|(text, (word, tone))| {
                let object = format!("{}/{}", row.namespace, row.name);
                Some([cell(row.kind), cell(object), toned(word, tone), cell(text.as_ref()?)])
            })
        });
        page.table(["KIND", "OBJECT", "RESULT", "DETAIL"], rows);
        let count = |part: fn(&Row) -> &Option<String>| self.objects.iter().filter(|row| part(row).is_some()).count();
        page.gap();
        let records = output::count(self.records.count, "TargetGroupSync record");
        let fate = self.records.fate;
        page.line(format_args!("{records} {}{fate}.", if self.dry_run { "would be " } else { "" }));
        page.line(format_args!(
            "{} {}, {} left to do, {} failed. No target is removed.",
            output::count(count(|row| &row.change), "object"),
            if self.dry_run { "would change" } else { "changed" },
            count(|row| &row.todo),
            count(|row| &row.error),
        ));
    }

    fn exit(&self) -> Exit {
        if self.objects.iter().any(|row| row.error.is_some()) {
            return Exit::Failure;
        }
        Exit::attention_if(self.objects.iter().any(|row| row.todo.is_some()))
    }
}
