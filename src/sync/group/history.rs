//! What was done to a group and why, for the log and for its record.

use std::collections::BTreeMap;

use super::Group;
use crate::{
    api::history::{self, Entry, Subject},
    cluster::View,
    model::{Name, Operation, Target, TargetId},
    sync::{
        binding::{Bindings, Seat},
        context::Context,
    },
};

/// How many targets an entry names.
const MOST_NAMED: usize = 3;

/// Why a target is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
enum Cause {
    #[strum(serialize = "ready")]
    Ready,
    #[strum(serialize = "waits on its readiness gate")]
    Gated,
    #[strum(serialize = "kept by the brake")]
    Braked,
    #[strum(serialize = "stopping or gone")]
    Ended,
    #[strum(serialize = "not ready")]
    Unready,
    #[strum(serialize = "no longer selected")]
    Unselected,
    #[strum(serialize = "the Service or its port is missing")]
    NoBackend,
    #[strum(serialize = "the binding is leaving the group")]
    Leaving,
    #[strum(serialize = "not the binding's own, and adopted or not working")]
    Foreign,
}

/// The targets of one write, by why they are in it.
pub(super) struct Causes(BTreeMap<Cause, Vec<Subject>>);

impl Causes {
    /// The names of the pods or nodes, as far as they are known.
    pub fn names(&self) -> String {
        let names = self.0.values().flatten().filter_map(|subject| subject.name.as_ref());
        names.map(Name::as_str).collect::<Vec<_>>().join(" ")
    }

    pub fn why(&self) -> String {
        self.0.keys().map(<&str>::from).collect::<Vec<_>>().join("; ")
    }
}

impl Group {
    pub(super) fn causes(&self, operation: Operation, targets: &[Target], bindings: &Bindings, cx: &Context) -> Causes {
        let has_nodes = targets.iter().any(|target| target.address().is_none());
        let nodes = if has_nodes { cx.index.nodes() } else { Vec::new() };
        let nodes: BTreeMap<_, _> =
            nodes.into_iter().filter_map(|(name, node)| Some((TargetId::Instance(node.instance?), name))).collect();
        let mut causes = BTreeMap::<_, Vec<_>>::new();
        for target in targets {
            let mut seats = self.seats(bindings);
            let first = seats.clone().next();
            let known = seats.find_map(|seat| Some((seat, seat.pod_behind(target)?)));
            let (seat, pod) = known.map_or((first, None), |(seat, pod)| (Some(seat), Some(pod)));
            let cause = match (operation, seat) {
                (Operation::Register, Some(seat)) => why_registered(target, seat),
                (Operation::Deregister, Some(seat)) => self.why_removed(target, seat),
                (_, None) => Cause::Leaving,
            };
            let name = pod.or(nodes.get(&target.id).copied()).cloned();
            causes.entry(cause).or_default().push(Subject { target: *target, name });
        }
        Causes(causes)
    }

    fn why_removed(&self, target: &Target, seat: Seat) -> Cause {
        match self.roster.get(target) {
            None => Cause::Foreign,
            Some(own) if own.is_dead => Cause::Ended,
            Some(_) if seat.is_leaving() => Cause::Leaving,
            Some(_) if seat.planned().backend.is_missing() => Cause::NoBackend,
            Some(_) if seat.planned().unready_at(target).is_some() => Cause::Unready,
            Some(_) => Cause::Unselected,
        }
    }

    pub(super) fn note_write(&mut self, operation: Operation, causes: Causes, cx: &Context) {
        for (cause, mut targets) in causes.0 {
            let more = Some(targets.len().saturating_sub(MOST_NAMED)).filter(|more| *more > 0);
            targets.truncate(MOST_NAMED);
            let (action, why) = (<&str>::from(operation).into(), <&str>::from(cause).into());
            self.add_to_history(Entry { at: cx.wall, action, targets, more, why });
        }
    }

    pub(super) fn note(&mut self, happening: Happening, why: &str, cx: &Context) {
        let action = <&str>::from(happening).into();
        self.add_to_history(Entry { at: cx.wall, action, targets: Vec::new(), more: None, why: why.into() });
    }

    fn add_to_history(&mut self, entry: Entry) {
        let unrecorded = &mut self.term.unrecorded_history;
        if unrecorded.last().is_some_and(|last| entry.repeats(last)) {
            return;
        }
        if unrecorded.len() == history::LENGTH {
            unrecorded.remove(0);
        }
        unrecorded.push(entry);
    }

    /// Forgets the entries that the owner's record has taken in.
    pub(super) fn trim_history(&mut self, cx: &Context) {
        let record = self.ownership.owner().and_then(|owner| cx.own_record(owner));
        if let Some(record) = record.filter(|it| it.is_about(&self.arn) && Some(&it.status.writer) == cx.role.term()) {
            self.term.unrecorded_history.retain(|entry| entry.at >= record.status.reconciled_at);
            self.term.unrecorded_history.shrink_to_fit();
        }
    }
}

/// What a history tells of, besides writes.
#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Happening {
    Hold,
    Fail,
    Drift,
}

fn why_registered(target: &Target, seat: Seat) -> Cause {
    let mut braked = seat.desired().braking.iter().flat_map(|braking| &braking.kept);
    if braked.any(|holder| holder.target == *target) {
        Cause::Braked
    } else if seat.gated_pods().iter().any(|pod| pod.targets.contains(target)) {
        Cause::Gated
    } else {
        Cause::Ready
    }
}
