//! `tgsync explain`: one binding's targets, and the reason for each.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, bail};
use serde::Serialize;

use super::{
    args::{self, BindingArg, Common},
    exit::Exit,
    output::{self, Page, Report, Tone, cell, cell_or_dash, toned},
    replica::Replica,
    session::{Session, record_of},
    survey::{Subject, Survey},
};
use crate::{
    api::{
        record::{Condition, ConditionKind, Record},
        view::{BindingView, Candidate, Explanation, LastPass},
    },
    aws::Member,
    model::{self, Arn, Name, Now, ObjectKey, Operation, Target, Term, Timestamp},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    binding: BindingArg,
    /// Ask a replica's admin port for its last pass, instead of working that out from the record
    #[arg(long, value_name = "URL", value_parser = Replica::parse)]
    admin: Option<Replica>,
    /// When to give up on reading the group
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = args::duration)]
    timeout: Duration,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explain {
    namespace: Name,
    name: Name,
    service: Option<String>,
    target_group: Option<Arn>,
    /// What keeps the binding from being ready.
    problem: Option<String>,
    brake: Option<Box<str>>,
    waiting: Option<Box<str>>,
    foreign_targets: Option<Box<str>>,
    not_evaluated: Option<String>,
    caveat: Option<String>,
    last_pass: Option<Pass>,
    record: Option<Recorded>,
    targets: Vec<Row>,
}

#[derive(Serialize)]
struct Pass {
    source: Source,
    #[serde(flatten)]
    pass: LastPass,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
enum Source {
    /// What that replica decided.
    Admin,
    /// What the skip rule makes of the record now.
    Record,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Recorded {
    writer: Term,
    reconciled_at: Timestamp,
    intent: Option<Term>,
    conditions: Vec<Condition>,
}

#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    candidate: Candidate,
    /// `None` if the group was not read.
    registered: Option<bool>,
    health: Option<Health>,
    /// What a sync would do with it.
    action: Option<&'static str>,
}

#[derive(Serialize)]
struct Health {
    state: Box<str>,
    reason: Box<str>,
    description: Box<str>,
    #[serde(skip)]
    kind: model::Health,
}

pub async fn run(args: &Args) -> anyhow::Result<Explain> {
    let session = Session::open(&args.common).await?;
    let key = args.binding.key(&args.common, &session.namespace)?;
    let mut survey = Survey::take(&session, Subject::One(&key), args.timeout).await?;
    let Some(Explanation { binding: view, candidates }) = survey.engine.reporter(Now::read()).explain(&key) else {
        bail!(Exit::Attention.because(format!("{key} is being deleted, and only the finalizers of others hold it")));
    };
    // Of the bindings that share a group, only one lists its changes.
    let mut sharers = survey.engine.reporter(Now::read()).overview().bindings;
    sharers.retain(|it| it.target_group == view.target_group);
    let members = view.target_group.as_ref().and_then(|arn| survey.members.get(arn));
    let (source, pass, brake) = match &args.admin {
        Some(replica) => {
            let theirs = ask(replica, &key, args.common.request_timeout).await?;
            (Source::Admin, theirs.last_pass, theirs.brake)
        }
        None => (Source::Record, view.last_pass.clone(), view.brake.clone()),
    };
    let binding = session.find(&survey.bindings, &key)?;
    Ok(Explain {
        service: binding.spec.as_ref().ok().map(|spec| format!("{}, port {}", spec.service, spec.port)),
        problem: (!view.message.is_empty()).then(|| output::headed(&view.reason, &view.message)),
        not_evaluated: survey.gap(&view),
        caveat: survey.caveat.clone(),
        last_pass: pass.map(|pass| Pass { source, pass }),
        record: record_of(&survey.records, &key, binding).map(Recorded::from),
        targets: rows(candidates, members, &sharers),
        namespace: view.namespace,
        name: view.name,
        target_group: view.target_group,
        brake,
        waiting: view.waiting,
        foreign_targets: view.foreign_targets,
    })
}

async fn ask(replica: &Replica, key: &ObjectKey, timeout: Duration) -> anyhow::Result<BindingView> {
    let answer = replica.get::<Explanation>(&format!("/v1/bindings/{key}"), timeout).await?;
    Ok(answer.with_context(|| format!("{replica} does not know {key}: is that a replica with it in scope?"))?.binding)
}

fn rows(mut candidates: Vec<Candidate>, members: Option<&BTreeMap<Target, Member>>, group: &[BindingView]) -> Vec<Row> {
    // The engine keeps only this cluster's targets of a shared group, so the others are added from what AWS listed.
    let is_listed = |target: &Target| candidates.iter().any(|it| it.target == Some(*target));
    let foreign: Vec<Target> =
        members.into_iter().flat_map(BTreeMap::keys).filter(|it| !is_listed(it)).copied().collect();
    let why = "another owner's, in a shared group";
    candidates.extend(foreign.into_iter().map(|it| Candidate {
        name: None,
        target: Some(it),
        wanted: false,
        why: why.into(),
    }));
    let action = |target: Target| {
        if group.iter().any(|it| it.register.contains(&target)) {
            Some(Operation::Register.into())
        } else if group.iter().any(|it| it.deregister.contains(&target)) {
            Some(Operation::Deregister.into())
        } else {
            None
        }
    };
    let row = |candidate: Candidate| {
        let member = members.zip(candidate.target).and_then(|(members, target)| members.get(&target));
        Row {
            registered: members.map(|_| member.is_some()),
            health: member.map(|it| Health {
                state: it.state.clone(),
                reason: it.reason.clone(),
                description: it.description.clone(),
                kind: it.health,
            }),
            action: candidate.target.and_then(action),
            candidate,
        }
    };
    candidates.into_iter().map(row).collect()
}

impl From<&Record> for Recorded {
    fn from(Record { status, .. }: &Record) -> Self {
        Self {
            writer: status.writer.clone(),
            reconciled_at: status.reconciled_at,
            intent: status.intent.as_ref().map(|intent| intent.term.clone()),
            conditions: status.conditions.clone(),
        }
    }
}

impl Explain {
    fn write_history(&self, page: &mut Page) {
        match &self.record {
            None => page.field("Record", "none"),
            Some(record) => {
                page.field(
                    "Record",
                    format_args!("written {} by {}", output::ago(record.reconciled_at), record.writer),
                );
                if let Some(term) = &record.intent {
                    page.more(format_args!("an intent of {term} is open, so a write may be on its way"));
                }
                for it in &record.conditions {
                    let says = output::headed(&it.reason, &it.message);
                    let status = if it.is(ConditionKind::Ready) { format!("={:?}", it.status) } else { String::new() };
                    page.more(format_args!("{}{status}, {says}", it.kind));
                }
            }
        }
        let Some(Pass { source, pass }) = &self.last_pass else {
            return page.field("Last pass", "none: the group is not managed for this binding, or has not been yet");
        };
        let outcome = if pass.skipped { "skipped" } else { "run" };
        let why = format!("{} ({})", pass.message, pass.reason);
        match source {
            Source::Admin => page.field("Last pass", format_args!("{outcome} {}: {why}", output::ago(pass.at))),
            Source::Record => {
                page.field("Last pass", format_args!("going by the record, one would be {outcome} now: {why}"))
            }
        }
    }
}

impl Report for Explain {
    fn write(&self, page: &mut Page) {
        page.field("Binding", format_args!("{}/{}", self.namespace, self.name));
        page.field("Service", self.service.as_deref().unwrap_or("unknown"));
        page.field("Target group", self.target_group.as_ref().map_or("not found", Arn::as_str));
        if let Some(problem) = &self.problem {
            page.field("Problem", problem);
        }
        for (heading, text) in [("Brake", &self.brake), ("Waiting", &self.waiting), ("Foreign", &self.foreign_targets)]
        {
            if let Some(text) = text {
                page.field(heading, text);
            }
        }
        self.write_history(page);
        let rows = self.targets.iter().map(|Row { candidate, registered, health, action }| {
            let in_aws = match (health, registered) {
                (Some(Health { state, reason, kind, .. }), _) => {
                    let text = if reason.is_empty() { state.to_string() } else { format!("{state} ({reason})") };
                    toned(text, if *kind == model::Health::Healthy { Tone::Good } else { Tone::Notable })
                }
                (None, Some(_)) => cell("not registered"),
                (None, None) => cell("unknown"),
            };
            [
                cell_or_dash(candidate.name.as_ref()),
                cell_or_dash(candidate.target),
                cell(if candidate.wanted { "in" } else { "out" }),
                cell(&candidate.why),
                in_aws,
                action.map_or_else(|| cell("-"), |action| toned(action, Tone::Notable)),
            ]
        });
        page.table(["POD OR NODE", "TARGET", "WANTED", "WHY", "IN AWS", "A SYNC WOULD"], rows);
        page.gap();
        if let Some(caveat) = &self.caveat {
            page.line(caveat);
        }
        let count = |test: fn(&Row) -> bool| self.targets.iter().filter(|row| test(row)).count();
        let wanted = count(|row| row.candidate.wanted);
        let pending = count(|row| row.action.is_some());
        match &self.not_evaluated {
            Some(why) => page.line(format_args!("This could not be evaluated in full: {why}")),
            None => page.line(format_args!(
                "{wanted} wanted, {} registered, {} healthy, {pending} to change.",
                count(|row| row.registered == Some(true)),
                count(|row| row.health.as_ref().is_some_and(|it| it.kind == model::Health::Healthy)),
            )),
        }
    }

    fn exit(&self) -> Exit {
        Exit::attention_if(self.not_evaluated.is_some())
    }
}
