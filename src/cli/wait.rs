//! `tgsync wait`: returns once a binding's group matches its endpoints.
//!
//! It goes by Kubernetes until the record agrees with the endpoints, so that waiting takes none of AWS's quota.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, bail};
use serde::Serialize;

use super::{
    args::{self, BindingArg, Common},
    discovery::Clues,
    exit::Exit,
    installs::{Attendance, ONLY_LBCS, UNSERVED},
    leases::Care,
    output::{self, Page, Report},
    session::{Session, failed, record_of},
    survey::{Look, Source, Subject, Survey},
};
use crate::{
    api::{record::ConditionStatus, view::Explanation},
    aws::{self, Call, Member, Reply},
    cluster::{feeds::Kind, requests},
    model::{Access, Arn, Health, Instant, Name, Now, ObjectKey, Target, Targets, Version},
};

const POLL_OF_RECORD: Duration = Duration::from_millis(250);
/// The next look follows a change of the record, or this long without one.
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
const LONGEST_LOOK: Duration = Duration::from_secs(120);
/// Without `--healthy` AWS only confirms the record, so the search for credentials must not hold that up.
const LONGEST_SEARCH: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    binding: BindingArg,
    /// Also wait until it has targets, and all are healthy. Needs AWS access
    #[arg(long)]
    healthy: bool,
    /// When to give up
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = args::duration)]
    timeout: Duration,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Waited {
    namespace: Name,
    name: Name,
    #[serde(flatten)]
    finding: Finding,
    waited_seconds: f64,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Finding {
    target_group: Option<Arn>,
    wanted: usize,
    /// `None` unless AWS was read.
    healthy: Option<usize>,
    /// `None` once the wait is over.
    waiting_for: Option<String>,
}

pub async fn run(args: &Args) -> anyhow::Result<Waited> {
    let started = Instant::now();
    let mut session = Session::open(&args.common).await?;
    let key = args.binding.reference.key(&args.common, &session.namespace)?;
    session.discover_config(Clues { binding: Some(&key), ..Clues::default() }).await?;
    let bindings = session.list(Kind::Binding, &session.cover_binding(&key)?).await?;
    match session.attendance(&key, session.find(&bindings, &key)?, Care::Thorough).await? {
        Attendance::Unserved => bail!(Exit::Refused.because(format!("{key} would never be ready: {UNSERVED}"))),
        Attendance::LeftToLbc => bail!(Exit::Refused.because(format!("{key} has no record to go by: {ONLY_LBCS}"))),
        Attendance::Leaderless => {
            bail!(Exit::Refused.because(format!("no leader serves {key}: start tgsync in mode own or assist")))
        }
        Attendance::Served | Attendance::Paused | Attendance::Unknown => {}
    }
    let aws = if args.healthy {
        Some(Session::aws(&session.config).await.context("--healthy reads the group")?)
    } else {
        tokio::time::timeout(LONGEST_SEARCH, Session::aws(&session.config)).await.ok().and_then(Result::ok)
    };
    let waiter = Waiter { session: &session, key: &key, aws, needs_health: args.healthy };
    let deadline = started + args.timeout;
    loop {
        let seen = waiter.record_version().await?;
        let finding = waiter.look().await?;
        let Some(reason) = finding.waiting_for.clone().filter(|_| Instant::now() < deadline) else {
            let ObjectKey { namespace, name } = key.clone();
            return Ok(Waited { namespace, name, finding, waited_seconds: started.elapsed().as_secs_f64() });
        };
        let _spinner = output::spinner(reason);
        let look_again_at = deadline.min(Instant::now() + LONGEST_PAUSE);
        while Instant::now() < look_again_at && waiter.record_version().await? == seen {
            tokio::time::sleep(POLL_OF_RECORD).await;
        }
    }
}

struct Waiter<'a> {
    session: &'a Session,
    key: &'a ObjectKey,
    aws: Option<aws::Client>,
    needs_health: bool,
}

impl Waiter<'_> {
    async fn record_version(&self) -> anyhow::Result<Option<Version>> {
        let version = self.session.fetch(requests::path(Kind::Record, Some(&self.key.namespace)), &self.key.name).await;
        Ok(version.map_err(failed(format!("read the record {}", self.key)))?)
    }

    async fn look(&self) -> anyhow::Result<Finding> {
        let look = Look { subject: Subject::One(self.key), source: Source::Records, timeout: LONGEST_LOOK };
        let mut survey = Survey::take(self.session, look).await?;
        let binding = self.session.find(&survey.bindings, self.key)?.clone();
        let explained = survey.engine.reporter(Now::read()).explain(self.key).filter(|_| !binding.deleting);
        let Some(Explanation { binding: view, .. }) = explained else {
            bail!(Exit::Attention.because(format!("{} is being deleted", self.key)));
        };
        let mut finding =
            Finding { target_group: view.target_group.clone(), wanted: view.wanted, ..Finding::default() };

        let changes = survey.changes_of(&view);
        let record = record_of(&survey.records, self.key, &binding);
        let ready = record.filter(|it| it.spec.binding_generation == binding.generation).and_then(|it| it.ready());
        finding.waiting_for = match ready {
            None => Some("no leader has synced its latest spec".into()),
            Some(ready) if ready.status != ConditionStatus::True => Some(output::headed(&ready.reason, &ready.message)),
            Some(_) if view.registered.is_none() => Some("the leader has not read its group".into()),
            Some(_) if changes > 0 => Some(format!("the leader has {} to change", output::count(changes, "target"))),
            Some(_) => view.waiting.as_deref().map(Into::into),
        };
        let (None, Some(arn)) = (&finding.waiting_for, &view.target_group) else { return Ok(finding) };

        let Some(members) = self.read(&binding.access, arn).await? else {
            finding.waiting_for = self.needs_health.then(|| "AWS has not answered".into());
            return Ok(finding);
        };
        let wanted = survey.engine.reporter(Now::read()).wanted_by(self.key);
        let is_healthy = |target: &&Target| members.get(target).is_some_and(|it| it.health == Health::Healthy);
        finding.healthy = Some(wanted.iter().filter(is_healthy).count());
        finding.waiting_for = self.lack_in_aws(&wanted, &members);
        if self.needs_health && wanted.is_empty() {
            finding.waiting_for = Some(view.serving.map_or("it has no target".into(), |it| it.message.into()));
        }
        Ok(finding)
    }

    /// `None` if AWS cannot be asked just now, or need not be.
    async fn read(&self, access: &Access, arn: &Arn) -> anyhow::Result<Option<BTreeMap<Target, Member>>> {
        let Some(aws) = &self.aws else { return Ok(None) };
        match aws.send(access, &Call::Members(arn.clone())).await {
            Ok(Reply::Members(members)) => Ok(Some(members)),
            Err(error)
                if self.needs_health && !error.kind.is_ambiguous() && error.kind != aws::ErrorKind::Throttled =>
            {
                bail!("--healthy cannot read the group: {}", error.message)
            }
            _ => Ok(None),
        }
    }

    fn lack_in_aws(&self, wanted: &Targets, members: &BTreeMap<Target, Member>) -> Option<String> {
        wanted.iter().find_map(|target| match members.get(target) {
            None => {
                Some(format!("AWS does not list {target}; if someone removed it, run `tgsync resync {}`", self.key))
            }
            Some(member) if self.needs_health && member.health != Health::Healthy => {
                Some(format!("AWS calls {target} {} ({})", member.state, member.reason))
            }
            Some(_) => None,
        })
    }
}

impl Report for Waited {
    fn write(&self, page: &mut Page) {
        let key = format!("{}/{}", self.namespace, self.name);
        let Finding { wanted, healthy, waiting_for, .. } = &self.finding;
        let healthy = healthy.map(|healthy| format!(", {healthy} healthy")).unwrap_or_default();
        match waiting_for {
            None => {
                page.line(format_args!("{key} matches its endpoints: {}{healthy}.", output::count(*wanted, "target")))
            }
            Some(why) => {
                page.line(format_args!("Gave up on {key} after {}: {why}.", output::span(self.waited_seconds as u64)));
            }
        }
    }

    fn exit(&self) -> Exit {
        Exit::attention_if(self.finding.waiting_for.is_some())
    }
}
