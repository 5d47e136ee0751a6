//! Whether this machine's AWS identity can make the reads that the daemon makes.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{Check, Subject};
use crate::{
    aws::{Call, Client, Error, ErrorKind, Reply, Source, Topic, ec2::Filter},
    cli::{
        output::{self, count, joined},
        session::{Bindings, Session},
    },
    config::{Config, Mode},
    model::{Access, GroupInfo, GroupRef},
};

/// Being throttled says nothing of access, so a call is repeated after each of these.
const PAUSES: [Duration; 3] = [Duration::from_millis(500), Duration::from_secs(1), Duration::from_secs(2)];
/// How many bindings a message names.
const EXAMPLES: usize = 5;

pub async fn check(config: &Config, bindings: &Bindings) -> Vec<Check> {
    let aws = match Session::aws(config).await {
        Ok(client) => Probe { client, config, bindings },
        Err(error) => {
            let fix = "give this shell a region and credentials, or run this in the daemon's pod";
            let rest = [Subject::AwsReads, Subject::TaggingApi].map(|it| it.skipped("needs a region and credentials"));
            return [Subject::AwsCredentials.failed(error, fix)].into_iter().chain(rest).collect();
        }
    };
    let _spinner = output::spinner("Checking AWS");
    let found = format!("found for region {}. They are the daemon's only if this runs in its pod", aws.client.region());
    let mut checks = vec![Subject::AwsCredentials.ok(found)];
    match aws.groups().await {
        Ok(groups) => {
            checks.extend(aws.reads(&groups).await);
            checks.extend(aws.bound_groups(&groups));
            checks.extend(aws.ec2(&groups).await);
        }
        Err(error) => checks.push(failure(Subject::AwsReads, "elasticloadbalancing:DescribeTargetGroups", &error)),
    }
    checks.extend(aws.roles().await);
    checks.push(aws.tagging().await);
    checks.push(Subject::AwsWrites.skipped(match config.mode {
        Mode::Observe => "mode observe makes none",
        _ => "RegisterTargets and DeregisterTargets cannot be checked without writing",
    }));
    checks
}

fn failure(subject: Subject, action: &str, error: &Error) -> Check {
    let fix = match error.kind {
        ErrorKind::Denied => format!("allow {action} in the IAM policy"),
        ErrorKind::RoleDenied => {
            "allow sts:AssumeRole, and check the role's trust policy and assumeRoleExternalId".into()
        }
        ErrorKind::Credentials => "renew the AWS credentials".into(),
        ErrorKind::Throttled => "find out what else uses up the account's quota".into(),
        ErrorKind::Unavailable | ErrorKind::TimedOut => "check the network, AWS_REGION and AWS_ENDPOINT_URL".into(),
        _ => "check that the credentials and AWS_REGION are for the groups' account".into(),
    };
    subject.failed(format!("{action} failed: {}", error.message), fix)
}

/// For a call that tgsync runs without. `otherwise` says when.
fn warning(subject: Subject, action: &str, error: &Error, otherwise: &str) -> Check {
    let Check { detail, fix, .. } = failure(subject, action, error);
    subject.warning(detail, format!("{}, {otherwise}", fix.unwrap_or_default()))
}

struct Probe<'a> {
    client: Client,
    config: &'a Config,
    bindings: &'a Bindings,
}

impl Probe<'_> {
    async fn send(&self, access: &Access, call: Call) -> Result<Reply, Error> {
        for pause in PAUSES {
            match self.client.send(access, &call).await {
                Err(error) if error.kind == ErrorKind::Throttled => tokio::time::sleep(pause).await,
                outcome => return outcome,
            }
        }
        self.client.send(access, &call).await
    }

    async fn groups(&self) -> Result<Vec<GroupInfo>, Error> {
        let mut all = Vec::new();
        let mut marker = None;
        while let Reply::Groups { groups, next } = self.send(&None, Call::Page(Source::Describe, marker)).await? {
            all.extend(groups);
            marker = next;
            if marker.is_none() || all.len() >= *self.config.cache.max_groups as usize {
                break;
            }
        }
        Ok(all)
    }

    /// A group that a binding names if there is one, since a policy may cover only those.
    fn sample<'a>(&self, groups: &'a [GroupInfo]) -> Option<&'a GroupInfo> {
        let named: BTreeSet<_> = self.bindings.values().filter_map(|binding| binding.group.as_ref()).collect();
        let bound = groups.iter().find(|group| GroupRef::all(&group.arn).iter().any(|it| named.contains(it)));
        bound.or_else(|| groups.iter().find(|group| group.port.is_some()))
    }

    async fn reads(&self, groups: &[GroupInfo]) -> Vec<Check> {
        let subject = Subject::AwsReads;
        let listed = format!("DescribeTargetGroups lists {}", count(groups.len(), "group"));
        let Some(group) = self.sample(groups) else {
            let fix = "check AWS_REGION and the account, unless every binding assumes a role";
            return vec![subject.warning(format!("{listed}, so no group could be read"), fix)];
        };
        let mut calls = vec![Call::Members(group.arn.clone())];
        if self.config.tenancy.enabled {
            calls.push(Call::Lookup(Topic::Tags, vec![GroupRef::Arn(group.arn.clone())]));
        }
        let mut failures = Vec::new();
        let mut working = Vec::new();
        for call in calls {
            let action = call.action();
            match self.send(&None, call).await {
                Ok(_) => working.push(action),
                Err(error) => failures.push(failure(subject, &format!("elasticloadbalancing:{action}"), &error)),
            }
        }
        if failures.is_empty() { vec![subject.ok(format!("{listed}; {} answered", joined(working)))] } else { failures }
    }

    /// Catches the wrong account or region, in which every call succeeds.
    fn bound_groups(&self, groups: &[GroupInfo]) -> Option<Check> {
        let existing: BTreeSet<GroupRef> = groups.iter().flat_map(|group| GroupRef::all(&group.arn)).collect();
        let own = self.bindings.iter().filter(|(_, binding)| binding.access.is_none());
        let named: Vec<_> = own.filter_map(|(key, binding)| Some((key, binding.group.as_ref()?))).collect();
        let lost: Vec<_> = named.iter().filter(|(_, group)| !existing.contains(group)).map(|(key, _)| key).collect();
        if named.is_empty() {
            return None;
        }
        let subject = Subject::AwsGroups;
        let all = count(named.len(), "binding");
        let detail = format!("{} of {all} name no group here: {}", lost.len(), joined(lost.iter().take(EXAMPLES)));
        match lost.len() {
            0 => Some(subject.ok(format!("the groups of {all} exist"))),
            number if number == named.len() => Some(subject.failed(detail, "check AWS_REGION and the account")),
            _ => Some(subject.warning(detail, "correct their targetGroupARN or targetGroupName")),
        }
    }

    async fn roles(&self) -> Vec<Check> {
        let assuming = self.bindings.values().filter_map(|it| Some((it.access.as_ref()?, it.group.as_ref()?)));
        let roles: BTreeMap<_, _> = assuming.collect();
        let mut checks = Vec::new();
        for (role, group) in &roles {
            match self.send(&Some((*role).clone()), Call::Lookup(Topic::Group, vec![(*group).clone()])).await {
                Err(error) if error.kind != ErrorKind::GroupNotFound => {
                    let check = failure(Subject::AwsRoles, "elasticloadbalancing:DescribeTargetGroups", &error);
                    checks.push(Check { detail: format!("as {}, {}", role.arn, check.detail), ..check });
                }
                _ => {}
            }
        }
        if checks.is_empty() && !roles.is_empty() {
            checks.push(Subject::AwsRoles.ok(format!("{} of the bindings can be assumed", count(roles.len(), "role"))));
        }
        checks
    }

    async fn tagging(&self) -> Check {
        let subject = Subject::TaggingApi;
        if !self.config.cache.tagging_api {
            return subject.skipped("cache.taggingApi is off");
        }
        match self.send(&None, Call::Page(Source::Tagging, None)).await {
            Ok(_) => subject.ok("GetResources answers"),
            Err(error) => warning(subject, "tag:GetResources", &error, "or set cache.taggingApi to false"),
        }
    }

    async fn ec2(&self, groups: &[GroupInfo]) -> Vec<Check> {
        if self.config.mode == Mode::Observe {
            return Vec::new();
        }
        let subject = Subject::Ec2;
        let ec2 = &self.client.ec2;
        let vpc = self.sample(groups).and_then(|group| group.vpc_id.as_deref());
        let Some(vpc) = vpc else { return Vec::new() };
        let mut checks = Vec::new();
        if let Err(error) = self.send(&None, Call::Vpc(vpc.into())).await {
            checks.push(warning(subject, "ec2:DescribeVpcs", &error, "unless every target is inside its group's VPC"));
        }
        let has_rules = self.bindings.values().any(|it| it.spec.as_ref().is_ok_and(|spec| spec.ingress.is_some()));
        let needs_more = has_rules && self.config.mode == Mode::Own;
        if needs_more {
            // Only the right matters, so the filters match nothing.
            let none = |name| [Filter::new(name, ["none"])];
            let outcomes = [
                ("ec2:DescribeInstances", ec2.instances(&none("instance-id"), None).await.err()),
                ("ec2:DescribeNetworkInterfaces", ec2.interfaces(&none("network-interface-id"), None).await.err()),
                ("ec2:DescribeSecurityGroups", ec2.groups(&none("group-id"), None).await.err()),
            ];
            for (action, failed) in outcomes {
                if let Some(failed) = failed {
                    checks.push(failure(subject, action, &failed.error));
                }
            }
        }
        if checks.is_empty() {
            let more = if needs_more { ", and so do the reads for spec.networking" } else { "" };
            checks.push(subject.ok(format!("DescribeVpcs answers{more}")));
        }
        checks
    }
}
