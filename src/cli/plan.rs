//! `tgsync plan`: what a sync would register and deregister now.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::Serialize;
use strum::IntoEnumIterator;

use super::{
    args::{self, Common},
    exit::Exit,
    output::{self, Page, Report, Tone, cell, count, toned},
    session::{Coverage, Session},
    survey::{Subject, Survey},
};
use crate::{
    api::view::{BindingView, SecondGroupView},
    config::Mode,
    model::{Arn, GroupRef, Instant, Name, Now, ObjectKey, Operation, Reason, Target},
};

/// After a survey this long, the bindings with changes get a second look, unless they are the majority.
const STALE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    /// When to give up on the groups that have not been read
    #[arg(long, value_name = "DURATION", default_value = "30m", value_parser = args::duration)]
    timeout: Duration,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Serialize)]
pub struct Plan {
    namespaces: Coverage,
    mode: Mode,
    summary: Summary,
    caveat: Option<String>,
    bindings: Vec<Row>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Summary {
    register: usize,
    deregister: usize,
    changing: usize,
    not_evaluated: usize,
    left_to_lbc: usize,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    namespace: Name,
    name: Name,
    target_group: Option<Arn>,
    wanted: usize,
    registered: Option<usize>,
    register: Vec<Target>,
    deregister: Vec<Target>,
    /// What would be written to the second group of a move.
    second_group: Option<SecondGroupView>,
    /// Why the two lists may be incomplete.
    not_evaluated: Option<String>,
    /// What else a person should know.
    note: Option<String>,
    left_to_lbc: bool,
}

pub async fn run(args: &Args) -> anyhow::Result<Plan> {
    let session = Session::open(&args.common).await?;
    let coverage = session.cover(args.common.namespace.as_ref())?;
    let started = Instant::now();
    let mut survey = Survey::take(&session, Subject::All(&coverage), args.timeout).await?;
    let mut bindings = rows(&mut survey, &coverage);
    let caveat = survey.caveat.take();
    // A survey holds the whole cluster in memory, and a second one may follow.
    drop(survey);

    // A group that was read long after the cluster may differ only because the daemon has since followed a change.
    let suspects: BTreeSet<ObjectKey> = bindings.iter().filter(|row| row.has_changes()).map(Row::key).collect();
    let took = started.elapsed();
    if took > STALE && args.timeout > took * 2 && (1..=bindings.len() / 2).contains(&suspects.len()) {
        let mut survey = Survey::take(&session, Subject::Few(&coverage, &suspects), args.timeout - took).await?;
        let mut fresh: BTreeMap<_, _> = rows(&mut survey, &coverage).into_iter().map(|it| (it.key(), it)).collect();
        let renew = |row: Row| if suspects.contains(&row.key()) { fresh.remove(&row.key()) } else { Some(row) };
        bindings = bindings.into_iter().filter_map(renew).collect();
    }
    let sum = |part: fn(&Row) -> usize| bindings.iter().map(part).sum();
    let summary = Summary {
        register: sum(|row| row.changes(Operation::Register).count()),
        deregister: sum(|row| row.changes(Operation::Deregister).count()),
        changing: sum(|row| row.has_changes().into()),
        not_evaluated: sum(|row| row.not_evaluated.is_some().into()),
        left_to_lbc: sum(|row| row.left_to_lbc.into()),
    };
    Ok(Plan { namespaces: coverage, mode: session.config.mode, summary, caveat, bindings })
}

fn rows(survey: &mut Survey, coverage: &Coverage) -> Vec<Row> {
    let views = survey.engine.reporter(Now::read()).overview().bindings;
    // A shared group's changes are listed with one of its bindings, which may be of another namespace.
    let covered = views.iter().filter(|view| coverage.includes(&view.namespace));
    let sharers = covered.filter(|view| survey.is_shared(view));
    let shared: Vec<Arn> = sharers.filter_map(|view| view.target_group.clone()).collect();
    let is_shown = |view: &BindingView| {
        let has_changes = !view.register.is_empty() || !view.deregister.is_empty();
        coverage.includes(&view.namespace)
            || (has_changes && view.target_group.as_ref().is_some_and(|arn| shared.contains(arn)))
    };
    views.into_iter().filter(is_shown).map(|view| Row::new(survey.gap(&view), view)).collect()
}

impl Row {
    fn new(not_evaluated: Option<String>, view: BindingView) -> Self {
        let mut notes = Vec::new();
        if not_evaluated.is_none() && !view.message.is_empty() {
            notes.push(output::headed(&view.reason, &view.message));
        }
        for (heading, text) in
            [("Braked", &view.brake), ("Waiting", &view.waiting), ("ForeignTargets", &view.foreign_targets)]
        {
            notes.extend(text.as_ref().map(|text| output::headed(heading, text)));
        }
        Self {
            namespace: view.namespace,
            name: view.name,
            target_group: view.target_group,
            wanted: view.wanted,
            registered: view.registered,
            register: view.register,
            deregister: view.deregister,
            second_group: view.second_group,
            not_evaluated,
            left_to_lbc: *view.reason == *<&str>::from(Reason::LeftToLbc),
            note: if notes.is_empty() { None } else { Some(notes.join("; ")) },
        }
    }

    fn key(&self) -> ObjectKey {
        ObjectKey { namespace: self.namespace.clone(), name: self.name.clone() }
    }

    fn has_changes(&self) -> bool {
        Operation::iter().any(|operation| self.changes(operation).next().is_some())
    }

    /// The targets of one operation, each with its group.
    fn changes(&self, operation: Operation) -> impl Iterator<Item = (&Arn, &Target)> {
        let here = self.target_group.as_ref().map(|arn| (arn, &self.register, &self.deregister));
        let there = self.second_group.as_ref().map(|it| (&it.target_group, &it.register, &it.deregister));
        there.into_iter().chain(here).flat_map(move |(arn, register, deregister)| {
            let targets = if operation == Operation::Register { register } else { deregister };
            targets.iter().map(move |target| (arn, target))
        })
    }
}

impl Report for Plan {
    fn write(&self, page: &mut Page) {
        let changes = self.bindings.iter().flat_map(|row| {
            let added = row.changes(Operation::Register).map(|change| (toned("register", Tone::Good), change));
            let removed = row.changes(Operation::Deregister).map(|change| (toned("deregister", Tone::Bad), change));
            added.chain(removed).map(move |(action, (arn, target))| {
                [cell(row.key()), cell(GroupRef::Name(arn.name()).as_str()), action, cell(target)]
            })
        });
        page.table(["BINDING", "GROUP", "ACTION", "TARGET"], changes);
        let gaps = self.bindings.iter().filter_map(|row| Some([cell(row.key()), cell(row.not_evaluated.as_ref()?)]));
        page.table(["NOT EVALUATED", "WHY"], gaps);
        let notes = self.bindings.iter().filter_map(|row| Some([cell(row.key()), cell(row.note.as_ref()?)]));
        page.table(["BINDING", "NOTE"], notes);
        if let Some(caveat) = &self.caveat {
            page.line(caveat);
        }

        let Summary { register, deregister, changing, not_evaluated, left_to_lbc } = self.summary;
        let all = format!("{} in {}", count(self.bindings.len(), "binding"), self.namespaces);
        if changing > 0 {
            page.line(format_args!("{register} to register and {deregister} to deregister, for {changing} of {all}."));
        } else if not_evaluated == 0 {
            page.line(format_args!("Nothing to do for {all}."));
        }
        if left_to_lbc > 0 {
            page.line(format_args!("Mode assist leaves {left_to_lbc} of them to LBC, whatever their groups hold."));
        }
        if not_evaluated > 0 {
            page.line(format_args!("This plan is incomplete: {not_evaluated} of {all} could not be evaluated."));
        }
    }

    fn exit(&self) -> Exit {
        if self.summary.changing > 0 { Exit::Changes } else { Exit::attention_if(self.summary.not_evaluated > 0) }
    }
}
