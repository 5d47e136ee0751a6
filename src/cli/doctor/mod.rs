//! `tgsync doctor`: checks what the daemon needs, and changes nothing.

mod aws;
mod capacity;
mod crds;
mod lbc;
mod rights;
mod served;
mod sleeps;
mod workload;

use serde::Serialize;
use workload::Workload;

use super::{
    args::{self, Common, LeaseFlag},
    discovery::Clues,
    exit::Exit,
    output::{self, Page, Report, Tone, cell, toned},
    session::{Bindings, Session},
};
use crate::{
    cluster::feeds::Kind,
    config::Config,
    model::{Name, ObjectKey},
};

#[derive(clap::Args)]
pub struct Args {
    /// Check the rights of this user, such as system:serviceaccount:tgsync:tgsync, instead of your own
    #[arg(long = "as", value_name = "USER")]
    user: Option<String>,
    #[command(flatten)]
    lease: LeaseFlag,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Serialize)]
pub struct Doctor {
    checks: Vec<Check>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
enum Subject {
    Config,
    Cluster,
    BindingCrd,
    RecordCrd,
    Rbac,
    Lbc,
    LbcWebhooks,
    Unserved,
    AutoMode,
    Sleeps,
    Capacity,
    AwsCredentials,
    AwsReads,
    AwsGroups,
    AwsRoles,
    AwsWrites,
    TaggingApi,
    Ec2,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
enum Verdict {
    Ok,
    /// tgsync runs, but does less than it could.
    Warning,
    Failed,
    /// Not checked, for the reason given.
    Skipped,
}

#[derive(Serialize)]
struct Check {
    check: Subject,
    result: Verdict,
    detail: String,
    fix: Option<String>,
}

impl Subject {
    fn ok(self, detail: impl ToString) -> Check {
        Check { check: self, result: Verdict::Ok, detail: detail.to_string(), fix: None }
    }

    fn skipped(self, why: impl ToString) -> Check {
        Check { result: Verdict::Skipped, ..self.ok(why) }
    }

    fn failed(self, detail: impl ToString, fix: impl ToString) -> Check {
        Check { result: Verdict::Failed, fix: Some(fix.to_string()), ..self.ok(detail) }
    }

    fn warning(self, detail: impl ToString, fix: impl ToString) -> Check {
        Check { result: Verdict::Warning, ..self.failed(detail, fix) }
    }
}

pub async fn run(args: &Args) -> anyhow::Result<Doctor> {
    let (mut config, verdict) = match args.common.load_config() {
        Ok(config) => {
            let verdict = config_check(&args.common, &config);
            (config, verdict)
        }
        Err(error) => {
            let fix = "correct the file. The other checks assume the default settings";
            (args::default_config()?, Subject::Config.failed(error, fix))
        }
    };
    let mut checks = vec![verdict];
    let mut bindings = Bindings::new();
    match Session::with_config(&args.common, config.clone()).await {
        Ok(mut session) => {
            let (lease, namespace) = (args.lease.lease.as_ref(), args.common.namespace.as_ref());
            if let Err(error) = session
                .discover_config(Clues { lease, namespaces: args.common.namespace.as_slice(), binding: None })
                .await
            {
                checks = vec![Subject::Config.failed(format!("{error:#}"), "pass --config")];
            }
            if let Some(source) = &session.discovered_in {
                config = session.config.clone();
                checks =
                    vec![Subject::Config.ok(format!("found in {source}, with mode {}", <&str>::from(config.mode)))];
            }
            let coverage = session.cover(args.common.namespace.as_ref())?;
            let lease = own_lease(&session, args).await?;
            checks.push(Subject::Cluster.ok(format!("{} answers", session.server())));
            checks.extend([crds::bindings(&session).await, crds::records(&session).await]);
            checks.extend(rights::check(&session, args.user.as_deref(), &coverage, &lease).await);
            checks.extend(lbc::check(&session, &lease).await);
            // If they cannot be listed, the checks above have said why.
            bindings = session.list(Kind::Binding, &coverage).await.unwrap_or_default();
            checks.extend(served::check(&session, namespace, &lease).await);
            checks.extend(match Workload::list(&session, &coverage, &bindings).await {
                Ok(workload) => [sleeps::check(&workload, &config), capacity::check(&workload, &config)],
                Err(error) => [Subject::Sleeps.skipped(&error), Subject::Capacity.skipped(&error)],
            });
        }
        Err(error) => {
            let fix = "use a kubeconfig with which `kubectl get --raw /api` works";
            checks.push(Subject::Cluster.failed(format!("{error:#}"), fix));
            let rest = [
                Subject::BindingCrd,
                Subject::RecordCrd,
                Subject::Rbac,
                Subject::Lbc,
                Subject::LbcWebhooks,
                Subject::Unserved,
                Subject::Sleeps,
                Subject::Capacity,
            ];
            checks.extend(rest.map(|subject| subject.skipped("needs the cluster")));
        }
    }
    checks.extend(aws::check(&config, &bindings).await);
    Ok(Doctor { checks })
}

/// The first few findings.
fn listed(findings: &[String]) -> String {
    const MOST_NAMED: usize = 20;
    let named = findings[..findings.len().min(MOST_NAMED)].join("; ");
    match findings.len().saturating_sub(MOST_NAMED) {
        0 => named,
        more => format!("{named}; and {more} more, which --namespace narrows down"),
    }
}

fn config_check(common: &Common, config: &Config) -> Check {
    let mode = <&str>::from(config.mode);
    match &common.config {
        Some(file) => Subject::Config.ok(format!("{} is valid, with mode {mode}", file.display())),
        None => Subject::Config.skipped(format!(
            "no --config, and no one install to take it from, so the other checks assume the defaults and mode {mode}"
        )),
    }
}

/// Where the daemon has its Lease, or would have it.
async fn own_lease(session: &Session, args: &Args) -> anyhow::Result<ObjectKey> {
    let flag = args.lease.lease.as_ref();
    // A pod's namespace is that of its service account.
    let account = args.user.as_deref().and_then(|user| user.strip_prefix("system:serviceaccount:")?.split(':').next());
    let in_pod = account.and_then(Name::label);
    let in_pod = in_pod.map(|namespace| ObjectKey { namespace, name: session.config.leader.lease_name.0.clone() });
    let found = session.own_leases(flag).await.unwrap_or_default();
    let beside = found.iter().find(|key| in_pod.as_ref().is_none_or(|it| it.namespace == key.namespace));
    match session.named_lease(flag).or(beside.cloned()).or(in_pod) {
        Some(key) => Ok(key),
        None => session.config.leader.lease(session.namespace.as_str()),
    }
}

impl Doctor {
    fn count(&self, verdict: Verdict) -> usize {
        self.checks.iter().filter(|check| check.result == verdict).count()
    }
}

impl Report for Doctor {
    fn write(&self, page: &mut Page) {
        let rows = self.checks.iter().flat_map(|check| {
            let result = match check.result {
                Verdict::Ok => toned(check.result, Tone::Good),
                Verdict::Warning => toned(check.result, Tone::Notable),
                Verdict::Failed => toned(check.result, Tone::Bad),
                Verdict::Skipped => cell(check.result),
            };
            let fix = check.fix.as_ref().map(|fix| [cell(""), cell(""), cell(format_args!("Fix: {fix}"))]);
            std::iter::once([cell(check.check), result, cell(&check.detail)]).chain(fix)
        });
        page.table(["CHECK", "RESULT", "DETAIL"], rows);
        page.line(format_args!(
            "{} failed, {}, {} ok, {} skipped.",
            self.count(Verdict::Failed),
            output::count(self.count(Verdict::Warning), "warning"),
            self.count(Verdict::Ok),
            self.count(Verdict::Skipped),
        ));
    }

    fn exit(&self) -> Exit {
        Exit::attention_if(self.count(Verdict::Failed) > 0)
    }
}
