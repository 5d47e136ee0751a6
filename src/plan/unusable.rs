//! Why endpoints are no targets, in words that name the fix.

use super::desired::{Backend, EndpointState, Listing, Query, listings, service_port, slices, some_of};
use crate::{
    cluster::{View, objects::Service},
    model::{Name, Serving, ServingReason},
};

/// What keeps an endpoint out however ready it is.
#[derive(Clone, Copy, PartialEq)]
enum Missing {
    QuicId,
    Port,
    Pod,
}

impl Missing {
    const ALL: [Self; 3] = [Self::QuicId, Self::Port, Self::Pod];

    fn of(listing: &Listing) -> Option<Self> {
        match listing.state {
            EndpointState::NoQuicId => Some(Self::QuicId),
            EndpointState::Podless => Some(Self::Pod),
            state if state.is_in() && listing.target.is_none() => Some(Self::Port),
            _ => None,
        }
    }

    /// `None` if no endpoint has this fault.
    fn describe(self, listings: &[Listing]) -> Option<String> {
        let names = some_of(listings.iter().filter(|it| Self::of(it) == Some(self)).map(name_of).collect())?;
        Some(match self {
            Self::QuicId => format!(
                "pods with no QUIC server id are left out ({names}): annotate them, and recreate them to have one injected"
            ),
            Self::Port => format!(
                "pods that lack the port which the Service names are left out ({names}): \
                 make its targetPort match the name of a container port"
            ),
            Self::Pod => format!(
                "endpoints with no pod behind them are left out ({names}): \
                 to register them, set the annotation tgsync.dev/podless-endpoints: \"true\" on the binding"
            ),
        })
    }
}

fn name_of(listing: &Listing) -> Name {
    listing.endpoint.pod.clone().unwrap_or_else(|| listing.endpoint.address.to_string().as_str().into())
}

/// What is left out for a fault of its own.
pub(super) fn skipped(listings: &[Listing]) -> Option<Box<str>> {
    let has_a_target = listings.iter().any(|it| it.target.is_some() && it.state.is_in());
    // While a port is being renamed, every pod lacks it for a moment.
    let faults = Missing::ALL.into_iter().filter(|fault| has_a_target || *fault != Missing::Port);
    faults.filter_map(|fault| fault.describe(listings)).reduce(|all, next| format!("{all}; {next}")).map(Into::into)
}

/// Why a binding wants no target at all. `backend` is what its plan found.
pub fn why_no_target(view: &impl View, query: &Query, backend: &Backend) -> Serving {
    let (name, port) = (&query.service.name, query.port);
    if let Backend::NoEligibleNode(why) = backend {
        return Serving::new(ServingReason::NoBackend, format!("no node is eligible: {why}"));
    }
    let (service, found) = match service_port(view, query) {
        Ok(found) => found,
        Err(Backend::NoPort) => {
            return Serving::new(
                ServingReason::WrongPort,
                format!("Service {name} has no port {port}: check serviceRef"),
            );
        }
        Err(_) => {
            return Serving::new(ServingReason::NoBackend, format!("Service {name} does not exist: check serviceRef"));
        }
    };
    let listings = listings(view, query, &slices(view, query), found.name());
    for fault in Missing::ALL {
        let reason = match fault {
            Missing::QuicId => ServingReason::UnusablePods,
            Missing::Port => ServingReason::WrongPort,
            Missing::Pod => ServingReason::PodlessEndpoints,
        };
        if let Some(message) = fault.describe(&listings) {
            return Serving::new(reason, message);
        }
    }
    let unready = [EndpointState::Unready, EndpointState::Fallback, EndpointState::NodeDown];
    if listings.iter().any(|it| unready.contains(&it.state)) {
        let message = format!("no pod of Service {name} is ready: check their readiness probes and their nodes");
        return Serving::new(ServingReason::NoReadyPods, message);
    }
    let has_other_addresses =
        view.slices(query.service).iter().any(|slice| slice.family != query.family && !slice.endpoints.is_empty());
    if let Some(family) = query.family.filter(|_| listings.is_empty() && has_other_addresses) {
        let message = format!(
            "Service {name} has no {family} address, which the group needs: change its ipFamilies, or bind another group"
        );
        return Serving::new(ServingReason::UnusablePods, message);
    }
    Serving::new(ServingReason::NoPods, no_pods(name, service))
}

fn no_pods(name: &Name, service: &Service) -> String {
    if service.selector.is_empty() {
        return format!("Service {name} has no pods, as it has no selector: give it one");
    }
    let labels: Vec<String> = service.selector.iter().map(|(key, value)| format!("{key}={value}")).collect();
    format!(
        "Service {name} has no pods: no running pod has the labels {}, so start some or correct its selector",
        labels.join(",")
    )
}
