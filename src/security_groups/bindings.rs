//! Which security group each binding's hosts are in, and which bindings are due for a lookup. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    locator::{HostQuery, Located},
    messages::{Host, RequiredAccess},
    retry_queue::RetryQueue,
    rules::Needs,
    spec,
};
use crate::{
    aws::ec2::GroupId,
    config,
    model::{Instant, Name, ObjectKey, Problem},
};

pub struct Bindings {
    bindings: BTreeMap<ObjectKey, Binding>,
    to_look_up: RetryQueue<ObjectKey>,
}

#[derive(Default)]
struct Binding {
    /// Where its hosts were found, so that an update looks up only new ones.
    hosts: BTreeMap<Host, GroupId>,
    /// The next lookup is to cover the known hosts too.
    hosts_stale: bool,
    met_this_term: bool,
    problem: Option<Problem>,
}

/// A binding's rules, and the hosts to find before it is known where they go.
pub struct Lookup {
    pub key: ObjectKey,
    pub needs: Needs,
    pub queries: Vec<HostQuery>,
}

impl Bindings {
    pub fn new(retry: &config::Retry) -> Self {
        Self { bindings: BTreeMap::new(), to_look_up: RetryQueue::new(retry) }
    }

    pub fn rules_requested(&mut self, key: &ObjectKey) {
        self.to_look_up.add(key);
    }

    pub fn request_met(&mut self, key: &ObjectKey) {
        self.bindings.entry(key.clone()).or_default().met_this_term = true;
    }

    pub fn request_withdrawn(&mut self, key: &ObjectKey) {
        self.to_look_up.remove(key);
        if let Some(binding) = self.bindings.get_mut(key) {
            binding.hosts.clear();
        }
    }

    pub fn binding_forgotten(&mut self, key: &ObjectKey) {
        self.to_look_up.remove(key);
        self.bindings.remove(key);
    }

    pub fn reread_due(&mut self) {
        for (key, binding) in &mut self.bindings {
            binding.hosts_stale = true;
            self.to_look_up.add(key);
        }
    }

    pub fn lookup_cancelled(&mut self, key: &ObjectKey) {
        self.to_look_up.remove(key);
    }

    /// `None` if the spec is invalid. `default_vpc` serves a binding that names no VPC.
    pub fn start_lookup(
        &mut self,
        key: &ObjectKey,
        access: &RequiredAccess,
        default_vpc: Option<&Name>,
    ) -> Option<Lookup> {
        let binding = self.bindings.entry(key.clone()).or_default();
        let needs = match spec::expand(access) {
            Ok(needs) => needs,
            // Only a new request can mend the spec, so there is no retry. The earlier needs stand until then.
            Err(problem) => {
                binding.problem = Some(problem);
                self.to_look_up.remove(key);
                return None;
            }
        };
        if needs.rules.is_empty() {
            binding.hosts.clear();
            return Some(Lookup { key: key.clone(), needs, queries: Vec::new() });
        }
        binding.hosts.retain(|host, _| access.hosts.contains(host));
        let vpc = access.vpc.as_deref().map(Name::from).or_else(|| default_vpc.cloned());
        let unknown = access.hosts.iter().filter(|host| binding.hosts_stale || !binding.hosts.contains_key(host));
        let queries = unknown.map(|host| HostQuery { host: host.clone(), vpc: vpc.clone() }).collect();
        Some(Lookup { key: key.clone(), needs, queries })
    }

    /// Returns the groups of all the binding's hosts that have been found, now or earlier.
    pub fn lookup_finished(&mut self, lookup: &Lookup, located: &Located) -> BTreeSet<GroupId> {
        let binding = self.bindings.entry(lookup.key.clone()).or_default();
        let mut first_error = None;
        for query in &lookup.queries {
            match located.get(query) {
                Some(Ok(group)) => {
                    binding.hosts.insert(query.host.clone(), group.clone());
                }
                // A host that was found before keeps its group, so that a failed reread cuts off no traffic.
                Some(Err(error)) if !binding.hosts.contains_key(&query.host) => {
                    first_error.get_or_insert(error);
                }
                Some(Err(_)) | None => {}
            }
        }
        binding.hosts_stale = false;
        binding.problem = first_error.map(|error| error.problem.clone());
        match first_error {
            Some(error) => self.to_look_up.failed(&lookup.key, error.clone()),
            None => self.to_look_up.remove(&lookup.key),
        }
        binding.hosts.values().cloned().collect()
    }

    pub fn due_for_lookup(&self) -> Vec<ObjectKey> {
        self.to_look_up.due().collect()
    }

    pub fn next_lookup(&self) -> Option<Instant> {
        self.to_look_up.next_due()
    }

    /// Why the binding's needs are not fully known: its spec is invalid, or a host was not found.
    pub fn problem(&self, key: &ObjectKey) -> Option<&Problem> {
        self.bindings.get(key)?.problem.as_ref()
    }

    /// Whether one of its requests has been met in this term. If so, every group in which it has rules is known.
    pub fn was_met_this_term(&self, key: &ObjectKey) -> bool {
        self.bindings.get(key).is_some_and(|binding| binding.met_this_term)
    }
}
