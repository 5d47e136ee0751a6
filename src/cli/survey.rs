//! Runs the daemon's own engine once and dry, so that a command cannot disagree with it.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem::take,
    sync::Arc,
    time::Duration,
};

use anyhow::{anyhow, bail};

use super::{
    output,
    proposal::Proposal,
    session::{Bindings, Coverage, Records, Session, record_of},
};
use crate::{
    api::{record::Record, view::BindingView},
    aws::{self, Call, ErrorKind, Member, Reply},
    cluster::{
        binding::Binding,
        feeds::{Feed, Kind},
        index::Change,
        watch::Event,
    },
    daemon::Calls,
    model::{Arn, GroupName, GroupRef, Instant, Name, Now, ObjectKey, Reason, Target},
    sync::{Engine, Input, Policy},
};

/// The survey is given up when no binding has been finished for this long.
const STALL: Duration = Duration::from_secs(60);
/// So many failures, and no answer, mean that AWS is out of reach.
const HOPELESS: usize = 3;
/// Up to so many namespaces are listed one by one, which spares listing every pod of the cluster.
const FEW_NAMESPACES: usize = 10;

#[derive(Clone, Copy)]
pub struct Look<'a> {
    pub subject: Subject<'a>,
    pub source: Source,
    pub timeout: Duration,
}

/// Where the groups' members are taken from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Aws,
    /// As a standby takes them. That needs no AWS access.
    Records,
}

/// AWS cannot be used at all from here.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NoAws(String);

#[derive(Clone, Copy)]
pub enum Subject<'a> {
    All(&'a Coverage),
    /// These bindings, out of those namespaces.
    Few(&'a Coverage, &'a BTreeSet<ObjectKey>),
    One(&'a ObjectKey),
    /// Those that files would change, as they would then be.
    Proposed(&'a Coverage, &'a Proposal),
}

pub struct Survey {
    pub engine: Engine,
    /// The subject's, and those that name the same groups.
    pub bindings: Bindings,
    pub records: Records,
    /// Each group as it was read. Kept only for [`Subject::One`].
    pub members: BTreeMap<Arn, BTreeMap<Target, Member>>,
    /// Why the result could differ from a daemon's.
    pub caveat: Option<String>,
}

impl Subject<'_> {
    fn includes(&self, key: &ObjectKey, binding: &Binding) -> bool {
        match self {
            Self::All(coverage) => coverage.includes(&key.namespace),
            Self::Few(_, keys) => keys.contains(key),
            Self::One(own) => *own == key,
            Self::Proposed(_, proposal) => proposal.concerns(key, binding),
        }
    }
}

impl Survey {
    pub async fn take(session: &Session, look: Look<'_>) -> anyhow::Result<Self> {
        let Look { subject, source, timeout } = look;
        let deadline = Instant::now() + timeout;
        let (coverage, focus) = match subject {
            Subject::All(coverage) | Subject::Few(coverage, _) | Subject::Proposed(coverage, _) => {
                (coverage.clone(), None)
            }
            Subject::One(key) => (session.cover_binding(key)?, Some(key)),
        };
        // A binding of another namespace may have a claim to the same group.
        let scope = session.scope();
        let mut caveat = None;
        let list = async |it| futures::try_join!(session.list::<Binding>(Kind::Binding, it), session.records(it));
        let (mut bindings, records) = match list(&scope).await {
            Err(error) if error.has_code(403) && coverage != scope => {
                caveat = Some(format!("Only {coverage} could be listed. A binding elsewhere may name the same group."));
                list(&coverage).await?
            }
            listed => listed?,
        };
        if let Some(key) = focus {
            session.find(&bindings, key)?;
        }
        if let Subject::Proposed(_, proposal) = subject {
            proposal.apply_to_bindings(&mut bindings);
            bindings.retain(|key, binding| session.config.scope.covers(&key.namespace, &binding.labels));
        }
        keep_relevant(&mut bindings, &records, &subject);

        let census = session.census(None).await?;
        let (mut policy, about_lbc) = session.policy(&census).await?;
        let mut config = session.config.clone();
        let mut aws = None;
        match source {
            Source::Aws => {
                aws = Some(Session::aws(&config).await.map_err(|error| NoAws(format!("{error:#}")))?);
                policy = policy.survey(focus.cloned());
            }
            // The policy would wait for the groups' tags, and the records show what came of it.
            Source::Records => config.tenancy.enabled = false,
        }
        let mut engine = Engine::new(Arc::new(config), policy, Now::read());
        // Without a config there is no install to speak for.
        if session.configured {
            engine.handle(Input::Census(census), Now::read());
        }
        let caveat = session
            .caveat
            .clone()
            .into_iter()
            .chain(caveat)
            .chain(about_lbc)
            .reduce(|first, second| format!("{first} {second}"));
        let mut survey = Self { engine, bindings, records, members: BTreeMap::new(), caveat };
        if !survey.bindings.is_empty() {
            let namespaces: BTreeSet<Name> = survey.bindings.keys().map(|key| key.namespace.clone()).collect();
            let is_many = coverage.is_all() && namespaces.len() > FEW_NAMESPACES;
            let needed = if is_many { coverage } else { Coverage::of(namespaces.into_iter().collect()) };
            let listing = tokio::time::timeout_at(deadline, survey.list(session, &needed, subject)).await;
            listing.map_err(|_| anyhow!("the cluster was not listed in time: raise --timeout"))??;
            if let Some(aws) = &aws {
                survey.read(session, aws, focus.is_some(), deadline).await?;
            }
        }
        Ok(survey)
    }

    /// Of the bindings that share a group, only one lists its changes.
    pub fn views_of_group(&mut self, view: &BindingView) -> Vec<BindingView> {
        let mut views = self.engine.reporter(Now::read()).overview().bindings;
        views.retain(|it| it.target_group == view.target_group);
        views
    }

    /// How many of its group's pending targets are the binding's.
    pub fn changes_of(&mut self, view: &BindingView) -> usize {
        let key = ObjectKey { namespace: view.namespace.clone(), name: view.name.clone() };
        let wanted = self.engine.reporter(Now::read()).wanted_by(&key);
        let group = self.views_of_group(view);
        // Whose a removal is, only the leader knows. A sharer that is not ready may be holding it up.
        let is_held_up = |(its, binding): (&ObjectKey, &Binding)| {
            let record = record_of(&self.records, its, binding).filter(|record| *its != key && record.spec.shared);
            record.and_then(Record::ready).is_some_and(|ready| !ready.message.is_empty())
        };
        let removals = group.iter().map(|it| it.deregister.len()).sum::<usize>();
        let additions = group.iter().flat_map(|it| &it.register).filter(|target| wanted.contains(target)).count();
        additions + if self.bindings.iter().any(is_held_up) { 0 } else { removals }
    }

    pub fn is_shared(&self, view: &BindingView) -> bool {
        self.binding(view).is_some_and(|binding| binding.shared)
    }

    pub fn binding(&self, view: &BindingView) -> Option<&Binding> {
        self.bindings.get(&ObjectKey { namespace: view.namespace.clone(), name: view.name.clone() })
    }

    /// Why the binding's view is not the whole of what a sync would do, if it is not.
    pub fn gap(&self, view: &BindingView) -> Option<String> {
        let binding = self.binding(view)?;
        let reason = view.known_reason();
        if reason.is_some_and(Reason::blocks_plan) {
            return Some(output::headed(&view.reason, &view.message));
        }
        if !binding.deleting
            && view.second_group.is_none()
            && let (Some(named), Some(current)) = (&binding.group, &view.target_group)
            && !binding.names(current)
        {
            return Some(format!("it is moving to {}, and only the old group is shown", named.as_str()));
        }
        // Whatever its group holds, tgsync would do nothing for it.
        let is_idle =
            matches!(reason, Some(Reason::LeftToLbc | Reason::Conflict)) || (binding.deleting && binding.keeps_targets);
        if view.registered.is_none() && !is_idle {
            return Some("its group was not read in time: is AWS throttling, or --timeout too short?".into());
        }
        None
    }

    /// In the order in which each kind refers to the next, so that nothing is missed for being too new.
    async fn list(&mut self, session: &Session, coverage: &Coverage, subject: Subject<'_>) -> anyhow::Result<()> {
        let mut services = session.list(Kind::Service, coverage).await?;
        let mut slices = session.list(Kind::Slice, coverage).await?;
        let pods = session.list(Kind::Pod, coverage).await?;
        let nodes = session.list(Kind::Node, &Coverage::of(Vec::new())).await?;
        if let Subject::Proposed(_, proposal) = subject {
            proposal.apply_to_services(&mut services, &mut slices, &pods);
        }
        self.feed(session, Kind::Binding, self.bindings.clone(), Change::Binding);
        self.feed(session, Kind::Record, self.records.clone(), Change::Record);
        self.feed(session, Kind::Service, services, Change::Service);
        self.feed(session, Kind::Slice, slices, Change::Slice);
        self.feed(session, Kind::Pod, pods, Change::Pod);
        self.feed(session, Kind::Node, nodes, Change::Node);
        Ok(())
    }

    /// Hands the engine a complete list for each watch of `kind` that a daemon would have.
    fn feed<T>(
        &mut self,
        session: &Session,
        kind: Kind,
        mut all: BTreeMap<ObjectKey, T>,
        change: fn(Event<T>) -> Change,
    ) {
        for Feed { namespace, .. } in
            Policy::of(session.config.mode).feeds(&session.config).into_iter().filter(|feed| feed.kind == kind)
        {
            let own = all.extract_if(.., |key, _| namespace.as_ref().is_none_or(|it| *it == key.namespace));
            let listed = own.map(|(key, object)| Event::Listed(key, object));
            for event in [Event::Relisting].into_iter().chain(listed).chain([Event::Relisted]) {
                self.engine.handle(Input::Cluster(namespace.clone(), change(event)), Now::read());
            }
        }
    }

    async fn read(
        &mut self,
        session: &Session,
        aws: &aws::Client,
        keep: bool,
        deadline: Instant,
    ) -> anyhow::Result<()> {
        let progress = output::bar("Reading target groups");
        let mut calls = Calls::new(aws.clone(), session.kube.clone());
        let mut for_aws = Vec::new();
        let mut for_kube = Vec::new();
        let mut reach = Reach::default();
        let mut most_done = 0;
        let mut stalls_at = Instant::now() + STALL;
        loop {
            let outbox = self.engine.step(Now::read());
            for_aws.extend(outbox.aws);
            for_kube.extend(outbox.kube);
            let (done, total) = self.engine.reporter(Now::read()).survey_progress();
            progress.set_length(total as u64);
            progress.set_position(done as u64);
            if done > most_done {
                most_done = done;
                stalls_at = Instant::now() + STALL;
            }
            // An answer that is still on its way can undo a result, as that of a rival's lookup does.
            if done < total {
                calls.start(take(&mut for_aws), take(&mut for_kube));
            }
            let end = deadline.min(stalls_at);
            if (done == total && calls.is_idle()) || Instant::now() >= end {
                return reach.ensure(aws, 1);
            }
            let input = tokio::select! {
                Some(reply) = calls.next_reply() => reply?,
                () = tokio::time::sleep_until(outbox.wake.map_or(end, |wake| wake.min(end))) => continue,
            };
            if let Input::Aws(job, result) = &input {
                reach.note(job.access.is_none(), result);
                reach.ensure(aws, HOPELESS)?;
                if keep && let (Call::Members(arn), Ok(Reply::Members(members))) = (&job.call, result) {
                    self.members.insert(arn.clone(), members.clone());
                }
            }
            self.engine.handle(input, Now::read());
        }
    }
}

/// Drops the bindings that have no bearing on the subject, so that their groups are not read.
fn keep_relevant(bindings: &mut Bindings, records: &Records, subject: &Subject) {
    let groups = |key: &ObjectKey, binding: &Binding| {
        let named = binding.group.as_ref().map(|group| match group {
            GroupRef::Arn(arn) => arn.name(),
            GroupRef::Name(name) => name.clone(),
        });
        let recorded = record_of(records, key, binding).and_then(|it| it.spec.target_group.as_ref());
        named.into_iter().chain(recorded.map(|group| group.arn.name()))
    };
    let own = bindings.iter().filter(|(key, binding)| subject.includes(key, binding));
    let at_stake: BTreeSet<GroupName> = own.flat_map(|(key, binding)| groups(key, binding)).collect();
    bindings
        .retain(|key, binding| subject.includes(key, binding) || groups(key, binding).any(|it| at_stake.contains(&it)));
}

/// Tells an AWS that cannot be used at all from one that refuses some calls.
#[derive(Default)]
struct Reach {
    answered: bool,
    failures: Vec<aws::Error>,
}

impl Reach {
    /// A role's failure is that of its own bindings.
    fn note(&mut self, own_identity: bool, result: &Result<Reply, aws::Error>) {
        let is_general = |kind| {
            matches!(kind, ErrorKind::Credentials | ErrorKind::Refused | ErrorKind::Unavailable | ErrorKind::TimedOut)
        };
        match result {
            Err(error) if is_general(error.kind) => {
                if own_identity {
                    self.failures.push(error.clone());
                }
            }
            _ => self.answered = true,
        }
    }

    fn ensure(&self, aws: &aws::Client, limit: usize) -> anyhow::Result<()> {
        if self.answered || self.failures.len() < limit {
            return Ok(());
        }
        let Some(error) = self.failures.last() else { return Ok(()) };
        let fix = match error.kind {
            ErrorKind::Credentials | ErrorKind::Refused => "check or renew the AWS credentials",
            _ => "check the network, AWS_REGION and AWS_ENDPOINT_URL",
        };
        bail!(NoAws(format!("cannot use AWS in {}: {}; {fix}", aws.region(), error.message)))
    }
}
