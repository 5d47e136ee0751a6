//! `tgsync plan`: what a sync would register and deregister now.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    time::Duration,
};

use anyhow::Context;
use clap::ValueHint;
use serde::Serialize;
use strum::IntoEnumIterator;

use super::{
    args::{self, Common},
    discovery::Clues,
    exit::Exit,
    installs::{Attendance, UNSERVED},
    output::{self, Page, Report, Tone, cell, count, toned},
    proposal::Proposal,
    session::{Coverage, Session, about_auto_mode},
    survey::{Look, Source, Subject, Survey},
};
use crate::{
    api::{
        record::ConditionStatus,
        view::{BindingView, SecondGroupView},
    },
    config::Mode,
    model::{Arn, GroupRef, Instant, Name, Now, ObjectKey, Operation, Reason, Target},
};

/// After a survey this long, the bindings with changes get a second look, unless they are the majority.
const STALE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    /// Preview the bindings and Services in this file of manifests, or with - in standard input. May be repeated
    #[arg(short = 'f', long = "filename", value_name = "FILE", value_hint = ValueHint::FilePath)]
    files: Vec<PathBuf>,
    /// When to give up on the groups that have not been read
    #[arg(long, value_name = "DURATION", default_value = "30m", value_parser = args::duration)]
    timeout: Duration,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    namespaces: Coverage,
    mode: Mode,
    summary: Summary,
    caveat: Option<String>,
    /// Where the config was found.
    config_from: Option<String>,
    auto_mode_bindings: usize,
    #[serde(skip)]
    is_a_preview: bool,
    bindings: Vec<Row>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Summary {
    register: usize,
    deregister: usize,
    changing: usize,
    not_evaluated: usize,
    held_back: usize,
    left_to_lbc: usize,
}

#[derive(Default, Serialize)]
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
    /// It would not come into sync, for the reason in `note`.
    held_back: bool,
    left_to_lbc: bool,
}

pub async fn run(args: &Args) -> anyhow::Result<Plan> {
    let mut session = Session::open(&args.common).await?;
    let namespace = args.common.namespace.as_ref();
    let is_a_preview = !args.files.is_empty();
    let proposal = Proposal::read(&args.files, namespace.unwrap_or(&session.namespace))?;
    let namespaces: Vec<Name> = if is_a_preview {
        proposal.namespaces().into_iter().collect()
    } else {
        namespace.into_iter().cloned().collect()
    };
    session.discover_config(Clues { namespaces: &namespaces, ..Clues::default() }).await?;

    let (coverage, auto_mode_bindings, found);
    if is_a_preview {
        coverage = Coverage::of(namespaces);
        auto_mode_bindings = proposal.of_auto_mode;
        found = preview(&session, &coverage, &proposal, args.timeout).await;
    } else {
        coverage = session.cover(namespace)?;
        auto_mode_bindings = session.count_auto_mode_bindings(&coverage).await;
        found = survey_cluster(&session, &coverage, args.timeout).await;
    }
    // Such a cluster may have no CRD for tgsync's bindings at all.
    let (bindings, caveat) =
        if auto_mode_bindings > 0 { found.context(about_auto_mode(auto_mode_bindings))? } else { found? };
    let sum = |part: fn(&Row) -> usize| bindings.iter().map(part).sum();
    let summary = Summary {
        register: sum(|row| row.changes(Operation::Register).count()),
        deregister: sum(|row| row.changes(Operation::Deregister).count()),
        changing: sum(|row| row.has_changes().into()),
        not_evaluated: sum(|row| row.not_evaluated.is_some().into()),
        held_back: sum(|row| row.held_back.into()),
        left_to_lbc: sum(|row| row.left_to_lbc.into()),
    };
    Ok(Plan {
        namespaces: coverage,
        mode: session.config.mode,
        summary,
        caveat,
        config_from: session.discovered_in,
        auto_mode_bindings,
        is_a_preview,
        bindings,
    })
}

/// The rows, and a caveat.
type Found = (Vec<Row>, Option<String>);

async fn survey_cluster(session: &Session, coverage: &Coverage, timeout: Duration) -> anyhow::Result<Found> {
    let started = Instant::now();
    let mut survey =
        Survey::take(session, Look { subject: Subject::All(coverage), source: Source::Aws, timeout }).await?;
    let mut bindings = rows(&mut survey, coverage);
    let caveat = survey.caveat.take();
    // A survey holds the whole cluster in memory, and a second one may follow.
    drop(survey);

    // A group that was read long after the cluster may differ only because the daemon has since followed a change.
    let suspects: BTreeSet<ObjectKey> = bindings.iter().filter(|row| row.has_changes()).map(Row::key).collect();
    let took = started.elapsed();
    if took > STALE && timeout > took * 2 && (1..=bindings.len() / 2).contains(&suspects.len()) {
        let look = Look { subject: Subject::Few(coverage, &suspects), source: Source::Aws, timeout: timeout - took };
        let mut survey = Survey::take(session, look).await?;
        let mut fresh: BTreeMap<_, _> = rows(&mut survey, coverage).into_iter().map(|it| (it.key(), it)).collect();
        let renew = |row: Row| if suspects.contains(&row.key()) { fresh.remove(&row.key()) } else { Some(row) };
        bindings = bindings.into_iter().filter_map(renew).collect();
    }
    Ok((bindings, caveat))
}

async fn preview(
    session: &Session,
    coverage: &Coverage,
    proposal: &Proposal,
    timeout: Duration,
) -> anyhow::Result<Found> {
    let look = Look { subject: Subject::Proposed(coverage, proposal), source: Source::Aws, timeout };
    let mut survey = Survey::take(session, look).await?;
    let mut rows: BTreeMap<_, _> = rows(&mut survey, coverage).into_iter().map(|row| (row.key(), row)).collect();
    for (key, binding) in &survey.bindings {
        let Some(row) = rows.get_mut(key) else { continue };
        let lacks_a_node_port =
            row.not_evaluated.as_ref().is_some_and(|why| why.starts_with(<&str>::from(Reason::NoNodePort)));
        if lacks_a_node_port && proposal.allocates_node_ports_for(key, binding) {
            row.not_evaluated =
                Some("its Service gets a node port only when it is applied: set nodePort to see more".into());
        }
        // The others only name the same group.
        if !proposal.concerns(key, binding) && !row.has_changes() {
            rows.remove(key);
        }
    }
    let installs = session.installs(&[]).await?;
    for (key, as_in_file) in &proposal.bindings {
        let binding = survey.bindings.get(key).unwrap_or(as_in_file);
        let why = if installs.attendance(key, binding) == Attendance::Unserved {
            UNSERVED
        } else if !survey.bindings.contains_key(key) {
            "it is outside the config's scope"
        } else {
            continue;
        };
        let ObjectKey { namespace, name } = key.clone();
        rows.insert(key.clone(), Row { namespace, name, not_evaluated: Some(why.into()), ..Row::default() });
    }
    Ok((rows.into_values().collect(), survey.caveat))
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
        let has_a_problem = not_evaluated.is_none() && !view.message.is_empty();
        let left_to_lbc = view.known_reason() == Some(Reason::LeftToLbc);
        if has_a_problem {
            notes.push(output::headed(&view.reason, &view.message));
        } else if let Some(serving) = &view.serving
            && serving.status == ConditionStatus::False
            && view.register.is_empty()
        {
            notes.push(output::headed(&serving.reason, &serving.message));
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
            held_back: has_a_problem && !left_to_lbc,
            left_to_lbc,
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
        if let Some(source) = &self.config_from {
            page.line(format_args!("This follows the config in {source}."));
        }
        if self.auto_mode_bindings > 0 {
            page.line(format_args!("{}.", about_auto_mode(self.auto_mode_bindings)));
        }

        let Summary { register, deregister, changing, not_evaluated, held_back, left_to_lbc } = self.summary;
        let all = format!("{} in {}", count(self.bindings.len(), "binding"), self.namespaces);
        if changing > 0 {
            page.line(format_args!("{register} to register and {deregister} to deregister, for {changing} of {all}."));
        } else if not_evaluated == 0 {
            page.line(format_args!("Nothing to do for {all}."));
        }
        if held_back > 0 {
            page.line(format_args!("{held_back} of them would be held back, as the notes say."));
        }
        if left_to_lbc > 0 {
            page.line(format_args!("Mode assist leaves {left_to_lbc} of them to LBC, whatever their groups hold."));
        }
        if not_evaluated > 0 {
            page.line(format_args!("This plan is incomplete: {not_evaluated} of {all} could not be evaluated."));
        }
    }

    fn exit(&self) -> Exit {
        let Summary { changing, not_evaluated, held_back, .. } = self.summary;
        // A pipeline lets changes through, so they must not hide a binding that would not work.
        if self.is_a_preview && not_evaluated + held_back > 0 {
            return Exit::Attention;
        }
        if changing > 0 { Exit::Changes } else { Exit::attention_if(not_evaluated > 0) }
    }
}
