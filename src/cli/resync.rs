//! `tgsync resync`: makes the leader read a group again.
//!
//! The request is an intent of a made-up term in the group's record. To a leader that means that
//! someone else may have written to the group, so it reads the group at once and again when any
//! such write would have landed. It then closes the intent, which is the answer.

use std::time::Duration;

use anyhow::{Context, bail};
use kube::{api::Patch, core::Request};
use serde::Serialize;
use serde_json::json;

use super::{
    args::{self, BindingArg, Common, LeaseFlag},
    exit::Exit,
    leases::{self, Care, Sighting},
    output::{self, Page, Report},
    session::{Bindings, Records, Session, failed, record_of},
};
use crate::{
    api::record::{ConditionStatus, Record},
    aws::{Call, Reply},
    cluster::{
        binding::Binding,
        feeds::Kind,
        objects::StoredRecord,
        requests::{self, patch_params},
    },
    model::{Arn, Instant, Name, ObjectKey, Reason, Target, Targets, Term},
};

const POLL: Duration = Duration::from_millis(250);
/// The patch is conditional, and fails whenever the leader has just written the record.
const ATTEMPTS: usize = 8;
/// The group is read beforehand only to report what changed, so that must not hold up the request.
const PEEK: Duration = Duration::from_secs(5);

/// The leader does not read the group for such a binding, so it would never answer.
const LEFT_ALONE: [Reason; 7] = [
    Reason::LeftToLbc,
    Reason::InvalidSpec,
    Reason::TargetGroupMismatch,
    Reason::TargetGroupNotFound,
    Reason::Forbidden,
    Reason::Conflict,
    Reason::NoNodePort,
];

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    binding: BindingArg,
    /// Return once the request is stored
    #[arg(long)]
    no_wait: bool,
    /// How long to wait for the leader to finish
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = args::duration)]
    timeout: Duration,
    #[command(flatten)]
    lease: LeaseFlag,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Resync {
    namespace: Name,
    name: Name,
    target_group: Arn,
    /// `None` without the wait.
    result: Option<Outcome>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Outcome {
    ready: bool,
    reason: Box<str>,
    message: Box<str>,
    targets: Targets,
    compared_with: Baseline,
    added: Vec<Target>,
    removed: Vec<Target>,
}

/// Where the members from before the request are known from.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Baseline {
    Aws,
    Record,
}

pub async fn run(args: &Args) -> anyhow::Result<Resync> {
    let session = Session::open(&args.common).await?;
    let key = args.binding.reference.key(&args.common, &session.namespace)?;
    let coverage = session.cover_binding(&key)?;
    let bindings: Bindings = session.list(Kind::Binding, &coverage).await?;
    let binding = session.find(&bindings, &key)?;

    let leases = session.sight(&session.own_leases(args.lease.lease.as_ref()).await?, Care::Quick).await?;
    if leases::disagree(&leases) {
        let seen = leases::describe(&leases);
        let fix = leases::WHICH_INSTALL;
        bail!(Exit::Refused.because(format!("not every install has a leader ({seen}): {fix}")));
    }
    if !leases.iter().any(Sighting::is_live) {
        bail!(Exit::Refused.because(format!(
            "there is no leader to read the group ({}): start tgsync in mode own or assist, or pass --lease",
            leases::describe(&leases)
        )));
    }
    let mut records = session.records(&coverage).await?;
    let (arn, shared) = group_of(&key, binding, record_of(&records, &key, binding))?;
    if shared && carrier(&records, &arn).is_none() {
        records = session.records(&session.scope()).await?;
    }
    let carrier = if shared { carrier(&records, &arn).unwrap_or(&key) } else { &key };

    let in_aws = if args.no_wait { None } else { peek(&session, binding, &arn).await };
    let before = request(&session, carrier, &arn).await?;
    let mut resync =
        Resync { namespace: key.namespace.clone(), name: key.name.clone(), target_group: arn, result: None };
    if !args.no_wait {
        let after = answer(&session, carrier, args.timeout).await?;
        resync.result = Some(Outcome::new(&before, in_aws, &after)?);
    }
    Ok(resync)
}

/// The group that the leader manages for the binding, and whether it is shared.
fn group_of(key: &ObjectKey, binding: &Binding, record: Option<&Record>) -> anyhow::Result<(Arn, bool)> {
    let refusal = |why: &str| Exit::Attention.because(format!("{key} cannot be resynced: {why}"));
    if binding.deleting {
        bail!(refusal("it is being deleted, and a cleanup starts with a read of its own"));
    }
    let ready = record.and_then(Record::ready);
    let is_left_alone = ready.is_some_and(|ready| LEFT_ALONE.into_iter().any(|it| ready.has_reason(it)));
    if !is_left_alone
        && let Some(record) = record
        && let Some(group) = &record.spec.target_group
    {
        return Ok((group.arn.clone(), record.spec.shared));
    }
    match ready {
        Some(ready) => bail!(refusal(&output::headed(&ready.reason, &ready.message))),
        None => {
            bail!(refusal("it has no record. The leader reads the group of such a binding unasked, if it is in scope"))
        }
    }
}

/// Of the bindings that share a group, the one whose record has its members and its intent.
fn carrier<'a>(records: &'a Records, arn: &Arn) -> Option<&'a ObjectKey> {
    let carries = |record: &Record| record.status.targets.is_some() && is_about(record, arn);
    records.iter().find(|(_, stored)| stored.record.as_deref().is_some_and(carries)).map(|(key, _)| key)
}

fn is_about(record: &Record, arn: &Arn) -> bool {
    record.spec.target_group.as_ref().is_some_and(|group| group.arn == *arn)
}

/// The group's members, if this user happens to have access to AWS.
async fn peek(session: &Session, binding: &Binding, arn: &Arn) -> Option<Targets> {
    let read = async {
        let aws = Session::aws(&session.config).await.ok()?;
        aws.send(&binding.access, &Call::Members(arn.clone())).await.ok()
    };
    match tokio::time::timeout(PEEK, read).await {
        Ok(Some(Reply::Members(members))) => Some(members.into_keys().collect()),
        _ => None,
    }
}

async fn read(session: &Session, key: &ObjectKey) -> anyhow::Result<Option<StoredRecord>> {
    let stored = session.fetch(requests::path(Kind::Record, Some(&key.namespace)), &key.name).await;
    Ok(stored.map_err(failed(format!("read the record {key}")))?)
}

/// Stores the request. Returns the record that it was stored over.
async fn request(session: &Session, key: &ObjectKey, arn: &Arn) -> anyhow::Result<Box<Record>> {
    let term = Term::new(&format!("resync_{:012x}", fastrand::u64(..1 << 48)), 1);
    let records = Request::new(requests::path(Kind::Record, Some(&key.namespace)));
    let mut current = read(session, key).await?;
    for _ in 0..ATTEMPTS {
        let Some(StoredRecord { version, record: Some(record) }) = current else { break };
        if !is_about(&record, arn) {
            break;
        }
        let patch =
            json!({"metadata": {"resourceVersion": version}, "status": {"writer": term, "intent": {"term": term}}});
        let write = records.patch(key.name.as_str(), &patch_params(), &Patch::Merge(patch))?;
        let swapped = session.bounded(session.kube.swap(&records, &key.name, write)).await;
        match swapped.map_err(failed(format!("patch the record {key}")))? {
            (true, _) => return Ok(record),
            (false, newer) => current = newer,
        }
    }
    bail!("the record {key} changed under every attempt to patch it: try again")
}

/// Waits until the intent is closed. Only a leader that has read the group closes one.
async fn answer(session: &Session, key: &ObjectKey, timeout: Duration) -> anyhow::Result<Box<Record>> {
    let _spinner = output::spinner("Waiting for the leader's two reads");
    let deadline = Instant::now() + timeout;
    loop {
        let record = read(session, key).await.context("the request stands, but its end was not seen")?;
        let progress = match record.and_then(|stored| stored.record) {
            Some(record) if record.status.intent.is_none() => return Ok(record),
            _ if Instant::now() < deadline => {
                tokio::time::sleep(POLL).await;
                continue;
            }
            Some(record) if record.status.writer.to_string().starts_with("resync_") => {
                "no leader has taken it up; is the binding in the leader's scope?".into()
            }
            Some(record) => {
                let ready = record.ready().map(|ready| output::headed(&ready.reason, &ready.message));
                format!("the leader is still at it ({})", ready.unwrap_or_default())
            }
            None => "the record is gone".into(),
        };
        bail!("the request is stored, but after {} {progress}", humantime::format_duration(timeout));
    }
}

impl Outcome {
    fn new(before: &Record, in_aws: Option<Targets>, after: &Record) -> anyhow::Result<Self> {
        let listed = |record: &Record| record.status.targets.as_ref().map(|it| it.iter().copied().collect::<Targets>());
        let ready = after.ready().context("the leader's record has no Ready condition")?;
        let Some(targets) = listed(after) else {
            let why = output::headed(&ready.reason, &ready.message);
            bail!(Exit::Attention.because(format!("the leader could not read the group: {why}")));
        };
        let recorded = listed(before).unwrap_or_default();
        let compared_with = if in_aws.is_some() { Baseline::Aws } else { Baseline::Record };
        let mut earlier = in_aws.unwrap_or_else(|| recorded.clone());
        // The rest of a shared group belongs to others, and is in no record.
        earlier.retain(|target| !after.spec.shared || recorded.contains(target) || targets.contains(target));
        Ok(Self {
            ready: ready.status == ConditionStatus::True,
            reason: ready.reason.clone(),
            message: ready.message.clone(),
            added: targets.difference(&earlier).copied().collect(),
            removed: earlier.difference(&targets).copied().collect(),
            compared_with,
            targets,
        })
    }
}

impl Report for Resync {
    fn write(&self, page: &mut Page) {
        let key = format!("{}/{}", self.namespace, self.name);
        let Some(result) = &self.result else {
            return page.line(format_args!("Asked the leader to read the group of {key} again."));
        };
        page.line(format_args!("The leader has read the group of {key} again."));
        page.field("Target group", &self.target_group);
        page.field("State", output::headed(&result.reason, &result.message));
        page.field("Targets", result.targets.len());
        for (label, targets) in [("Added", &result.added), ("Removed", &result.removed)] {
            page.field(label, if targets.is_empty() { "none".into() } else { output::joined(targets) });
        }
        if result.compared_with == Baseline::Record {
            page.line("AWS could not be read from here, so these are changes of the record. Repairs of what someone");
            page.line("else did to the group show only in the leader's log.");
        }
    }

    fn exit(&self) -> Exit {
        let is_failing = |result: &Outcome| !result.ready && *result.reason != *<&str>::from(Reason::Syncing);
        Exit::attention_if(self.result.as_ref().is_some_and(is_failing))
    }
}
