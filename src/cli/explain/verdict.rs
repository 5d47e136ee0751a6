//! The one sentence that `explain` opens with: the first thing that stands between a binding and its traffic.

use crate::{
    api::{
        record::{Condition, ConditionStatus, Record},
        view::{BindingView, ServingView},
    },
    cli::{
        installs::{Attendance, ONLY_LBCS, UNSERVED},
        output,
    },
    cluster::binding::Binding,
    model::{Reason, ServingReason},
};

pub struct Facts<'a> {
    pub binding: &'a Binding,
    /// What this command has found.
    pub view: &'a BindingView,
    /// What the leader has.
    pub record: Option<&'a Record>,
    pub attendance: Attendance,
    /// How many targets a sync would write.
    pub changes: usize,
    pub not_evaluated: Option<&'a str>,
}

impl Facts<'_> {
    pub fn verdict(&self) -> String {
        let predicate = (self.unattended())
            .or_else(|| self.failure())
            .or_else(|| self.not_serving())
            .or_else(|| self.behind())
            .unwrap_or_else(|| self.in_sync());
        format!("{}/{} {}.", self.view.namespace, self.view.name, predicate.trim_end_matches('.'))
    }

    /// The leader's word on the present spec.
    fn ready(&self) -> Option<&Condition> {
        self.record.filter(|record| record.spec.binding_generation == self.binding.generation)?.ready()
    }

    fn unattended(&self) -> Option<String> {
        if self.attendance == Attendance::Unserved {
            return Some(format!("is unserved: {UNSERVED}"));
        }
        self.binding.deleting.then(|| "is being deleted".into())
    }

    fn failure(&self) -> Option<String> {
        let is_a_failure =
            |reason: &str| !matches!(reason.parse(), Ok(Reason::Synced | Reason::Syncing | Reason::LeftToLbc));
        let recorded =
            self.ready().filter(|_| self.attendance != Attendance::Leaderless).map(|it| (&*it.reason, &*it.message));
        let unrecorded = self.binding.ready_with(Reason::KubernetesError).map(|it| (&*it.reason, &*it.message));
        // If this command's own calls fail, that says nothing of the leader's.
        let is_own_trouble = matches!(self.view.known_reason(), Some(Reason::AccessDenied | Reason::AwsError));
        let found = Some((&*self.view.reason, &*self.view.message))
            .filter(|(_, message)| !message.is_empty() && !is_own_trouble);
        let (reason, message) =
            [unrecorded, found, recorded].into_iter().flatten().find(|(reason, _)| is_a_failure(reason))?;
        Some(match reason.parse() {
            Ok(Reason::AccessDenied) => format!("is not in sync, because AWS denies tgsync access: {message}"),
            _ => format!("is not in sync ({reason}): {message}"),
        })
    }

    fn not_serving(&self) -> Option<String> {
        let serving = self.view.serving.as_ref();
        if serving.is_some_and(|it| it.known_reason() == Some(ServingReason::NotRegistered)) {
            return None;
        }
        if self.view.brake.is_some() {
            return Some(
                "has no ready pod or node, or too few, so the brake keeps the unready ones registered: \
                 check their readiness probes"
                    .into(),
            );
        }
        serving.filter(|it| it.status == ConditionStatus::False).map(|it| format!("is not serving: {}", self.dated(it)))
    }

    fn behind(&self) -> Option<String> {
        if self.changes == 0 {
            return self.view.waiting.as_ref().map(|why| format!("is not in sync yet: {why}"));
        }
        let left = self.record.and_then(|record| record.holdings().expected_at).map(output::seconds_until);
        let why = match (self.attendance, self.ready().filter(|ready| !ready.message.is_empty()), left) {
            (Attendance::Leaderless, ..) => "no leader is at work".into(),
            (Attendance::LeftToLbc, ..) => ONLY_LBCS.into(),
            (Attendance::Paused, ..) => "writes are paused, until `tgsync resume`".into(),
            (_, Some(ready), Some(left)) => format!("{} ({} from now)", ready.message, output::span(left)),
            (_, Some(ready), None) => ready.message.to_string(),
            (_, None, _) => "the change is only moments old, or else `tgsync resync` has the leader look".into(),
        };
        Some(format!("is behind its endpoints by {}: {why}", output::count(self.changes, "target")))
    }

    fn in_sync(&self) -> String {
        if let Some(why) = self.not_evaluated {
            return format!("could not be checked in full: {why}");
        }
        let state = match self.attendance {
            Attendance::Paused => "is paused, but still in sync",
            Attendance::Leaderless => "has no leader, but is still in sync",
            Attendance::Served | Attendance::Unserved | Attendance::LeftToLbc | Attendance::Unknown => "is in sync",
        };
        match &self.view.serving {
            Some(serving) if serving.status == ConditionStatus::True => {
                format!("{state} and serving: {}", serving.message)
            }
            Some(serving) => format!("{state}, and {}", serving.message),
            None => state.into(),
        }
    }

    /// Without a read of its own, the command has only the leader's last.
    fn dated(&self, serving: &ServingView) -> String {
        match serving.count.filter(|_| self.not_evaluated.is_some()) {
            Some(count) => format!("{}, as read {}", serving.message, output::ago(count.read_at)),
            None => serving.message.to_string(),
        }
    }
}
