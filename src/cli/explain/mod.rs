//! `tgsync explain`: a verdict on one binding, the reason for each of its targets, and what was lately done.

mod verdict;
mod which;

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, bail};
use serde::Serialize;
use verdict::Facts;
use which::Which;

use super::{
    args::{self, Common},
    discovery::Clues,
    exit::Exit,
    leases::Care,
    output::{self, Page, Report, Tone, cell, cell_or_dash, toned},
    replica::Replica,
    session::{Records, Session, record_of},
    survey::{self, Look, NoAws, Subject, Survey},
};
use crate::{
    api::{
        history::{self, Entry},
        record::{Condition, ConditionKind, Record},
        view::{BindingView, Candidate, Explanation, LastPass, ServingView},
    },
    aws::Member,
    model::{self, Arn, Name, Now, ObjectKey, Operation, Target, Term, Timestamp},
};

#[derive(clap::Args)]
pub struct Args {
    /// A binding, or the name or ARN of its target group. A bare NAME is first looked for among the bindings
    #[arg(value_name = "NAMESPACE/NAME|GROUP", value_parser = Which::parse)]
    which: Which,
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
    verdict: String,
    namespace: Name,
    name: Name,
    service: Option<String>,
    target_group: Option<Arn>,
    /// What keeps the binding from being ready.
    problem: Option<String>,
    serving: Option<ServingView>,
    brake: Option<Box<str>>,
    waiting: Option<Box<str>>,
    foreign_targets: Option<Box<str>>,
    not_evaluated: Option<String>,
    caveat: Option<String>,
    last_pass: Option<Pass>,
    record: Option<Recorded>,
    targets: Vec<Row>,
    /// Oldest first.
    decisions: Vec<Entry>,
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
    let mut session = Session::open(&args.common).await?;
    let key = args.which.resolve(&session, &args.common).await?;
    session.discover_config(Clues { binding: Some(&key), ..Clues::default() }).await?;
    let (mut survey, without_aws) = take_survey(&session, &key, args.timeout).await?;
    let Some(Explanation { binding: view, candidates }) = survey.engine.reporter(Now::read()).explain(&key) else {
        bail!(Exit::Attention.because(format!("{key} is being deleted, and only the finalizers of others hold it")));
    };
    let sharers = survey.views_of_group(&view);
    let changes = survey.changes_of(&view);
    let members = view.target_group.as_ref().and_then(|arn| survey.members.get(arn));
    let (source, pass, brake) = match &args.admin {
        Some(replica) => {
            let theirs = ask(replica, &key, args.common.request_timeout).await?;
            (Source::Admin, theirs.last_pass, theirs.brake)
        }
        None => (Source::Record, view.last_pass.clone(), view.brake.clone()),
    };
    let binding = session.find(&survey.bindings, &key)?;
    let record = record_of(&survey.records, &key, binding);
    let not_evaluated = without_aws.or_else(|| survey.gap(&view));
    let facts = Facts {
        binding,
        view: &view,
        record,
        attendance: session.attendance(&key, binding, Care::Quick).await?,
        changes,
        not_evaluated: not_evaluated.as_deref(),
    };
    Ok(Explain {
        verdict: facts.verdict(),
        service: binding.spec.as_ref().ok().map(|spec| format!("{}, port {}", spec.service, spec.port)),
        problem: (!view.message.is_empty()).then(|| output::headed(&view.reason, &view.message)),
        not_evaluated,
        caveat: survey.caveat.clone(),
        last_pass: pass.map(|pass| Pass { source, pass }),
        record: record.map(Recorded::from),
        decisions: decisions(&survey.records, record),
        serving: view.serving,
        targets: rows(candidates, members, &sharers),
        namespace: view.namespace,
        name: view.name,
        target_group: view.target_group,
        brake,
        waiting: view.waiting,
        foreign_targets: view.foreign_targets,
    })
}

/// If AWS cannot be used from here it goes by the records, and also returns why.
async fn take_survey(
    session: &Session,
    key: &ObjectKey,
    timeout: Duration,
) -> anyhow::Result<(Survey, Option<String>)> {
    let look = Look { subject: Subject::One(key), source: survey::Source::Aws, timeout };
    match Survey::take(session, look).await {
        Err(error) if error.is::<NoAws>() => {
            let survey = Survey::take(session, Look { source: survey::Source::Records, ..look }).await?;
            Ok((survey, Some(error.to_string())))
        }
        survey => Ok((survey?, None)),
    }
}

/// A shared group's are in the record of its oldest binding.
fn decisions(records: &Records, own: Option<&Record>) -> Vec<Entry> {
    let Some(own) = own else { return Vec::new() };
    let Some(group) = own.spec.target_group.as_ref().filter(|_| own.spec.shared) else { return own.history.entries() };
    let of_group = records.values().filter_map(|stored| stored.record.as_deref()).filter(|it| it.is_about(&group.arn));
    let mut entries: Vec<Entry> = of_group.flat_map(|record| record.history.entries()).collect();
    entries.sort_by_key(|entry| entry.at);
    entries.split_off(entries.len().saturating_sub(history::LENGTH))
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
    fn write_decisions(&self, page: &mut Page) {
        let rows = self.decisions.iter().map(|Entry { at, action, targets, more, why }| {
            let named = targets.iter().map(|it| match &it.name {
                Some(name) => format!("{name} ({})", it.target),
                None => it.target.to_string(),
            });
            let more = more.map(|more| format!(" and {more} more")).unwrap_or_default();
            let what = (!targets.is_empty()).then(|| format!("{}{more}", output::joined(named)));
            [cell(format_args!("{at:.0} ({})", output::ago(*at))), cell(action), cell_or_dash(what), cell(why)]
        });
        page.table(["WHEN", "DECISION", "POD OR NODE", "WHY"], rows);
    }

    fn write_record(&self, page: &mut Page) {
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
                    let has_a_status = it.is(ConditionKind::Ready) || it.is(ConditionKind::Serving);
                    let status = if has_a_status { format!("={:?}", it.status) } else { String::new() };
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
        page.line(&self.verdict);
        page.gap();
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
        self.write_record(page);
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
        self.write_decisions(page);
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
