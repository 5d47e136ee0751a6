//! The engine's calls to AWS, carried out by the testbed's model.

use std::time::Instant;

use aws_sdk_elasticloadbalancingv2::{operation::describe_target_groups::DescribeTargetGroupsOutput, types as sdk};
use testbed::aws::{self as model, GroupFilter, Model, Request, ResourceQuery, Settings};

use super::{
    Sim,
    clock::{Time, ms},
    network::{Lost, Peer, Trip},
    process::Id,
    setup::Setup,
    tally::Count,
    world::Flaw,
};
use crate::{
    aws::{Call, Error, ErrorKind, Reply, Source, Topic, translate},
    model::{Arn, Operation, Target, TargetId, Targets},
    sync::{AwsJob, Input},
};

pub struct Cloud {
    pub model: Model,
    origin: Instant,
}

impl Cloud {
    pub fn new(setup: &Setup) -> Self {
        let origin = Instant::now();
        let settings = Settings {
            read_lag: setup.read_lag,
            targets_per_group: setup.targets_per_group,
            health_check_delay: ms(1000),
            deregistration_delay: ms(8000),
            ..Settings::default()
        };
        Self { model: Model::new(settings, origin), origin }
    }

    pub fn instant(&self, time: Time) -> Instant {
        self.origin + time
    }

    pub fn members(&self, arn: &Arn) -> Targets {
        self.model.members(arn.as_str()).iter().map(ours).collect()
    }

    /// A write by someone else, who has a quota of their own.
    pub fn meddle(&mut self, time: Time, arn: &Arn, operation: Operation, targets: &[Target]) {
        // It fails only for an address that is being refused, or in a full group, and then nothing changes.
        let _ = self.model.apply(self.instant(time), &write(arn, operation, targets));
    }
}

fn ours(target: &model::Target) -> Target {
    Target::new(TargetId::parse(&target.id).expect("AWS took this id"), target.port)
}

fn write(arn: &Arn, operation: Operation, targets: &[Target]) -> Request {
    let group = arn.to_string();
    let targets = targets.iter().map(|target| model::Target::new(target.id, target.port).into()).collect();
    match operation {
        Operation::Register => Request::RegisterTargets { group, targets },
        Operation::Deregister => Request::DeregisterTargets { group, targets },
    }
}

fn request(call: &Call) -> Request {
    let describe = |filter, marker| Request::DescribeTargetGroups { filter, marker, page_size: None };
    match call {
        Call::Write(arn, operation, targets, _) => write(arn, *operation, targets),
        Call::Members(arn) => Request::DescribeTargetHealth { group: arn.to_string(), targets: Vec::new() },
        Call::Lookup(Topic::Group, groups) => {
            describe(GroupFilter::Arns(groups.iter().map(|group| group.as_str().to_owned()).collect()), None)
        }
        Call::Page(Source::Describe, marker) => describe(GroupFilter::All, marker.clone()),
        Call::Probe => Request::DescribeTargetGroups { filter: GroupFilter::All, marker: None, page_size: Some(1) },
        Call::Page(Source::Tagging, token) => {
            Request::GetResources(ResourceQuery { token: token.clone(), ..ResourceQuery::default() })
        }
        Call::Lookup(Topic::Tags, _) | Call::Vpc(_) => panic!("nothing here calls for {call:?}"),
    }
}

/// Goes by way of the SDK's types, so that the daemon's own translation is under test.
fn reply(reply: model::Reply) -> Result<Reply, Error> {
    match reply {
        model::Reply::Done => Ok(Reply::Written),
        model::Reply::TargetHealth(listed) => translate::members(&listed.iter().map(sdk_health).collect::<Vec<_>>()),
        model::Reply::TargetGroups { groups, next_marker } => {
            let groups = groups.iter().map(|(arn, spec)| sdk_group(arn, spec)).collect();
            let output = DescribeTargetGroupsOutput::builder().set_target_groups(Some(groups));
            Ok(translate::groups(&output.set_next_marker(next_marker).build()))
        }
        model::Reply::Resources { resources, next_token } => {
            let arns = resources.iter().map(|resource| Arn::parse(&resource.arn).expect("the model's ARNs parse"));
            let groups = arns.map(|arn| (arn, [].into())).collect();
            Ok(Reply::Tags { groups, next: translate::next_page(next_token.as_deref()) })
        }
        other => panic!("nothing here asks for {other:?}"),
    }
}

fn sdk_health(listed: &model::TargetHealth) -> sdk::TargetHealthDescription {
    let (state, reason) = listed.state.state_and_reason();
    sdk::TargetHealthDescription::builder()
        .target(sdk::TargetDescription::builder().id(&listed.target.id).port(listed.target.port.into()).build())
        .target_health(sdk::TargetHealth::builder().state(state.into()).set_reason(reason.map(Into::into)).build())
        .build()
}

fn sdk_group(arn: &str, spec: &model::GroupSpec) -> sdk::TargetGroup {
    let target_type = match spec.target_type {
        model::TargetType::Ip => sdk::TargetTypeEnum::Ip,
        model::TargetType::Instance => sdk::TargetTypeEnum::Instance,
    };
    let group = sdk::TargetGroup::builder().target_group_arn(arn).target_type(target_type);
    group.protocol(spec.protocol.as_str().into()).port(80).vpc_id(&spec.vpc).build()
}

fn refusal(error: model::ApiError) -> Error {
    Error { kind: ErrorKind::of(&error.code, error.status), message: error.message }
}

fn unanswered(lost: Lost) -> Error {
    match lost {
        Lost::Broken => Error { kind: ErrorKind::Unavailable, message: "the connection broke".into() },
        Lost::TimedOut => Error { kind: ErrorKind::TimedOut, message: "no answer in time".into() },
        Lost::Fenced => Error::fenced(),
    }
}

pub fn list<'a>(targets: impl IntoIterator<Item = &'a Target>) -> String {
    format!("[{}]", targets.into_iter().map(ToString::to_string).collect::<Vec<_>>().join(" "))
}

fn describe(call: &Call) -> String {
    let name = |arn: &Arn| arn.as_str().split('/').nth(1).unwrap_or_default().to_owned();
    match call {
        Call::Write(arn, operation, targets, _) => format!("{operation:?} {} {}", name(arn), list(targets)),
        Call::Members(arn) => format!("Read {}", name(arn)),
        other => other.action().to_string(),
    }
}

impl Sim {
    pub(super) fn call_aws(&mut self, id: Id, job: AwsJob) {
        let group = match &job.call {
            Call::Write(arn, ..) | Call::Members(arn) => self.world.groups.iter().position(|it| it.arn == *arn),
            _ => None,
        };
        let flaw = group.and_then(|group| self.world.groups[group].flaw);
        let objections = match (&job.call, group) {
            (Call::Write(_, operation, targets, _), Some(group)) => Some(self.judge(id, group, *operation, targets)),
            _ => None,
        };
        let is_aws_write = matches!(job.call, Call::Write(..));
        let trip = Trip {
            from: id,
            to: Peer::Aws,
            timeout: job.timeout,
            fence: if is_aws_write { job.role.fence().cloned() } else { None },
            is_write: is_aws_write,
            hangs: flaw == Some(Flaw::Hangs),
        };
        let leaving = job.call.clone();
        let served = job.call.clone();
        let decided = self.now;
        let is_unauthorized = self.link(id, Peer::Aws).unauthorized > self.now;
        let leave = move |sim: &mut Self| {
            note!(sim, "{id} sends {}", describe(&leaving));
            if let Some(objections) = objections {
                sim.tally.count(Count::AwsWrites);
                sim.check_write(id, || describe(&leaving));
                for (promise, why) in objections {
                    sim.broken(promise, why);
                }
            }
        };
        let serve = move |sim: &mut Self| {
            if is_unauthorized {
                return Err(Error { kind: ErrorKind::Credentials, message: "the token has expired".into() });
            }
            if flaw == Some(Flaw::Denied) {
                return Err(Error { kind: ErrorKind::Denied, message: "not authorized".into() });
            }
            if is_aws_write && flaw == Some(Flaw::WritesFail) {
                return Err(Error { kind: ErrorKind::Unavailable, message: "an internal error".into() });
            }
            if is_aws_write && flaw == Some(Flaw::RefusesEveryTarget) {
                return Err(Error { kind: ErrorKind::Invalid, message: "a target is not valid".into() });
            }
            let outcome = sim.serve_aws(&served);
            if let Some(group) = group
                && is_aws_write
                && outcome.is_ok()
            {
                note!(sim, "AWS applies {id}'s {}", describe(&served));
                sim.observe_members(group);
                if let Call::Write(_, Operation::Register, targets, _) = &served {
                    sim.mark_as_served(group, targets, decided);
                }
            }
            outcome
        };
        self.call(trip, leave, serve, move |sim, outcome| {
            let outcome = outcome.unwrap_or_else(|lost| Err(unanswered(lost)));
            match &outcome {
                Ok(Reply::Members(it)) => note!(sim, "{id} has {}: {}", describe(&job.call), list(it.keys())),
                Ok(_) => note!(sim, "{id} has {}: done", describe(&job.call)),
                Err(error) => note!(sim, "{id} has {}: {:?}", describe(&job.call), error.kind),
            }
            sim.in_engine(id, move |sim| sim.give(id, Input::Aws(job, outcome)));
        });
    }

    fn serve_aws(&mut self, call: &Call) -> Result<Reply, Error> {
        let now = self.cloud.instant(self.now);
        let request = request(call);
        if self.weather.throttled > self.now && self.chance(70) {
            self.cloud.model.empty_buckets(now);
        }
        let model = &mut self.cloud.model;
        let outcome = model.admit(now, request.action()).and_then(|()| model.apply(now, &request)).map_err(refusal);
        match outcome.as_ref().map_err(|error| error.kind) {
            Err(ErrorKind::Throttled) => self.tally.count(Count::ThrottledCalls),
            Err(ErrorKind::Invalid) => self.tally.count(Count::RefusedWrites),
            Err(ErrorKind::TooManyTargets) => self.tally.count(Count::WritesWithoutRoom),
            _ => {}
        }
        outcome.and_then(reply)
    }
}
