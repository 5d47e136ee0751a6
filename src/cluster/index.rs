//! The cluster as the watches report it, and which Services each change touches.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use super::{
    binding::Binding,
    feeds::{Feed, Feeds, Health, Kind},
    node::Node,
    objects::{Service, Slice, StoredRecord},
    pod::Pod,
    table::Table,
    view::View,
    watch::Event,
};
use crate::{
    api::record::Record,
    model::{Name, ObjectKey, Relation, Safeguard, Target, Version},
};

#[derive(Debug)]
pub enum Change {
    Binding(Event<Binding>),
    Record(Event<StoredRecord>),
    Service(Event<Service>),
    Slice(Event<Slice>),
    Pod(Event<Pod>),
    Node(Event<Node>),
}

impl Change {
    /// The kind that is being listed, if this is the start of a list.
    pub fn starts_list(&self) -> Option<Kind> {
        match self {
            Self::Binding(Event::Relisting) => Some(Kind::Binding),
            Self::Record(Event::Relisting) => Some(Kind::Record),
            Self::Service(Event::Relisting) => Some(Kind::Service),
            Self::Slice(Event::Relisting) => Some(Kind::Slice),
            Self::Pod(Event::Relisting) => Some(Kind::Pod),
            Self::Node(Event::Relisting) => Some(Kind::Node),
            _ => None,
        }
    }
}

/// What has changed since the caller last looked.
#[derive(Debug, Default)]
pub struct Touched {
    pub bindings: BTreeSet<ObjectKey>,
    pub records: BTreeSet<ObjectKey>,
    pub services: BTreeSet<ObjectKey>,
    pub pods: Vec<ObjectKey>,
    /// Each as it was before.
    pub nodes: BTreeMap<Name, Option<Node>>,
    /// What those pods and Services hold, or held.
    pub addresses: Vec<IpAddr>,
    pub node_ports: Vec<u16>,
    pub feed_came_back: bool,
}

#[derive(Debug, Default)]
pub struct Index {
    bindings: Table<Binding>,
    records: Table<StoredRecord>,
    services: Table<Service>,
    slices: Table<Slice>,
    pods: Table<Pod>,
    nodes: Table<Node>,
    slices_of_service: Relation<ObjectKey, Name>,
    slices_of_pod: Relation<ObjectKey, Name>,
    pods_at_address: Relation<IpAddr, ObjectKey>,
    sleepers_at_address: Relation<IpAddr, ObjectKey>,
    services_on_node_port: Relation<u16, ObjectKey>,
    /// From the binding that a gate names, which need not exist, to the pods that wait on it.
    gated_pods: Relation<ObjectKey, Name>,
    pub feeds: Feeds,
    touched: Touched,
}

type Link<K = ObjectKey, V = Name> = fn(&mut Relation<K, V>, &K, &V);

/// How one kind is kept.
trait Indexed: Sized {
    const KIND: Kind;

    fn table(index: &mut Index) -> &mut Table<Self>;

    /// Called after the table has changed from `old` to what it now holds.
    fn changed(index: &mut Index, key: &ObjectKey, old: Option<Self>);

    /// Kinds that tgsync writes learn new versions from replies too, ahead of the watch.
    fn version(&self) -> Option<Version> {
        None
    }
}

impl Index {
    pub fn new(feeds: BTreeSet<Feed>) -> Self {
        Self { feeds: Feeds::new(feeds), ..Self::default() }
    }

    pub fn take_touched(&mut self) -> Touched {
        std::mem::take(&mut self.touched)
    }

    pub fn binding(&self, key: &ObjectKey) -> Option<&Binding> {
        self.bindings.get(key.namespace.as_str(), key.name.as_str())
    }

    pub fn bindings(&self) -> impl Iterator<Item = &Binding> {
        self.bindings.values()
    }

    pub fn stored_record(&self, key: &ObjectKey) -> Option<&StoredRecord> {
        self.records.get(key.namespace.as_str(), key.name.as_str())
    }

    pub fn record(&self, key: &ObjectKey) -> Option<&Record> {
        self.stored_record(key)?.record.as_deref()
    }

    pub fn gated_pods(&self, binding: &ObjectKey) -> impl Iterator<Item = &Name> + use<'_> {
        self.gated_pods.get(binding)
    }

    /// The pods of every namespace that hold an address. Several do if they use their node's.
    pub fn pods_at(&self, address: IpAddr) -> impl Iterator<Item = (&ObjectKey, &Pod)> {
        self.pods_at_address.get(&address).filter_map(|key| Some((key, self.pod(&key.namespace, &key.name)?)))
    }

    /// The deleted pods that still serve at an address while they sleep.
    pub fn sleepers_at(&self, address: IpAddr) -> impl Iterator<Item = (&ObjectKey, &Pod)> {
        self.sleepers_at_address.get(&address).filter_map(|key| Some((key, self.pod(&key.namespace, &key.name)?)))
    }

    /// The Services whose slices list a pod.
    pub fn services_listing(&self, pod: &ObjectKey) -> Vec<ObjectKey> {
        let slices = self.slices_of_pod.get(pod);
        let services =
            slices.filter_map(|name| self.slices.get(pod.namespace.as_str(), name.as_str())?.service.as_ref());
        services.map(|service| pod.sibling(service)).collect()
    }

    /// The pod at a target's address that the Service selects.
    pub fn selected_pod(&self, service: &ObjectKey, target: &Target) -> Option<&Pod> {
        let selector = self.service(service)?;
        let local = self.pods_at(target.address()?).filter(|(key, _)| key.namespace == service.namespace);
        local.map(|(_, pod)| pod).find(|pod| selector.selects(&pod.labels))
    }

    pub fn pods_in(&self, namespace: &Name) -> impl Iterator<Item = (&Name, &Pod)> + use<'_> {
        self.pods.rows(namespace.as_str())
    }

    pub fn apply(&mut self, namespace: Option<&Name>, change: Change) {
        match change {
            Change::Binding(event) => self.on(namespace, event),
            Change::Record(event) => self.on(namespace, event),
            Change::Service(event) => self.on(namespace, event),
            Change::Slice(event) => self.on(namespace, event),
            Change::Pod(mut event) => {
                if let Event::Listed(_, pod) | Event::Applied(_, pod) = &mut event {
                    self.share_node_name(pod);
                }
                self.on(namespace, event);
            }
            Change::Node(event) => self.on(namespace, event),
        }
    }

    /// Takes in the API server's reply about a record, unless the watch is already past it.
    pub fn learn_record(&mut self, key: &ObjectKey, stored: Option<StoredRecord>) {
        self.advance(key, stored.as_ref().and_then(Indexed::version), stored);
    }

    /// Takes in the reply to a patch. It never adds a binding, which may have left the scope.
    pub fn learn_binding(&mut self, key: &ObjectKey, binding: Binding) {
        if self.binding(key).is_some_and(|known| known.uid == binding.uid) {
            self.advance(key, binding.version(), Some(binding));
        }
    }

    fn touch_services_of(&mut self, pod: &ObjectKey) {
        let services = self.services_listing(pod);
        self.touched.services.extend(services);
    }

    /// Pods far outnumber nodes, so they do not each keep a copy of the name.
    fn share_node_name(&self, pod: &mut Pod) {
        if let Some(shared) = pod.node.as_ref().and_then(|node| self.nodes.name("", node.as_str())) {
            pod.node = Some(shared.clone());
        }
    }

    fn on<T: Indexed + PartialEq>(&mut self, namespace: Option<&Name>, event: Event<T>) {
        let feed = || Feed { kind: T::KIND, namespace: namespace.cloned() };
        match event {
            Event::Relisting => {
                self.feeds.set(&feed(), Health::Down);
                T::table(self).mark_stale(namespace);
                if Safeguard::RelistGuard.is_removed() {
                    self.sweep::<T>(namespace);
                }
            }
            Event::Listed(key, object) => self.set(&key, Some(object)),
            Event::Relisted => {
                self.sweep::<T>(namespace);
                // A namespace that was forbidden at first joins late.
                if let Some(namespace) = namespace
                    && !self.feeds.has_listed(namespace)
                {
                    self.touched.bindings.extend(self.bindings.keys(namespace));
                }
                self.touched.feed_came_back |= self.feeds.set(&feed(), Health::Live);
            }
            Event::Applied(key, object) => self.advance(&key, object.version(), Some(object)),
            // A binding that left the selector sends no later event, whatever a reply has shown.
            Event::Deleted(key, _) if T::KIND == Kind::Binding => self.set::<T>(&key, None),
            Event::Deleted(key, version) => self.advance::<T>(&key, Some(version), None),
            Event::Live => self.touched.feed_came_back |= self.feeds.set(&feed(), Health::Live),
            Event::Failed => {
                self.feeds.set(&feed(), Health::Down);
            }
            Event::Forbidden => {
                self.feeds.set(&feed(), Health::Forbidden);
            }
            Event::Withholding => self.feeds.set_withheld(&feed(), true),
            Event::Delivering => self.feeds.set_withheld(&feed(), false),
            Event::Rewound(epoch) => self.feeds.rewound(&feed(), epoch),
        }
    }

    fn sweep<T: Indexed + PartialEq>(&mut self, namespace: Option<&Name>) {
        for key in T::table(self).stale_keys(namespace) {
            self.set::<T>(&key, None);
        }
    }

    fn advance<T: Indexed + PartialEq>(&mut self, key: &ObjectKey, version: Option<Version>, object: Option<T>) {
        let known = T::table(self).get(key.namespace.as_str(), key.name.as_str()).and_then(T::version);
        // A reply can carry the very version at which its object was deleted.
        if known.zip(version).is_none_or(|(known, version)| version >= known) {
            self.set(key, object);
        }
    }

    fn set<T: Indexed + PartialEq>(&mut self, key: &ObjectKey, object: Option<T>) {
        let table = T::table(self);
        let old = table.set(key, object);
        if old.as_ref() != table.get(key.namespace.as_str(), key.name.as_str()) {
            T::changed(self, key, old);
        }
    }
}

impl View for Index {
    fn service(&self, key: &ObjectKey) -> Option<&Service> {
        self.services.get(key.namespace.as_str(), key.name.as_str())
    }

    fn slices(&self, service: &ObjectKey) -> Vec<&Slice> {
        let names = self.slices_of_service.get(service);
        names.filter_map(|name| self.slices.get(service.namespace.as_str(), name.as_str())).collect()
    }

    fn pod(&self, namespace: &Name, name: &Name) -> Option<&Pod> {
        self.pods.get(namespace.as_str(), name.as_str())
    }

    fn pod_at(&self, namespace: &Name, address: IpAddr) -> Option<(&Name, &Pod)> {
        self.pods_at(address).find(|(key, _)| key.namespace == *namespace).map(|(key, pod)| (&key.name, pod))
    }

    fn services_on(&self, node_port: u16) -> Vec<(&ObjectKey, &Service)> {
        self.services_on_node_port.get(&node_port).filter_map(|key| Some((key, self.service(key)?))).collect()
    }

    fn node(&self, name: &Name) -> Option<&Node> {
        self.nodes.get("", name.as_str())
    }

    fn nodes(&self) -> Vec<(&Name, &Node)> {
        self.nodes.rows("").collect()
    }
}

impl Indexed for Binding {
    const KIND: Kind = Kind::Binding;

    fn table(index: &mut Index) -> &mut Table<Self> {
        &mut index.bindings
    }

    fn changed(index: &mut Index, key: &ObjectKey, _: Option<Self>) {
        index.touched.bindings.insert(key.clone());
    }

    fn version(&self) -> Option<Version> {
        Some(self.version)
    }
}

impl Indexed for StoredRecord {
    const KIND: Kind = Kind::Record;

    fn table(index: &mut Index) -> &mut Table<Self> {
        &mut index.records
    }

    fn changed(index: &mut Index, key: &ObjectKey, _: Option<Self>) {
        index.touched.records.insert(key.clone());
    }

    fn version(&self) -> Option<Version> {
        Some(self.version)
    }
}

impl Indexed for Service {
    const KIND: Kind = Kind::Service;

    fn table(index: &mut Index) -> &mut Table<Self> {
        &mut index.services
    }

    fn changed(index: &mut Index, key: &ObjectKey, old: Option<Self>) {
        let new = index.services.get(key.namespace.as_str(), key.name.as_str());
        for (service, link) in [(old.as_ref(), Relation::remove as Link<_, _>), (new, Relation::insert)] {
            for port in service.into_iter().flat_map(Service::node_ports) {
                link(&mut index.services_on_node_port, &port, key);
                index.touched.node_ports.push(port);
            }
        }
        index.touched.services.insert(key.clone());
    }
}

impl Indexed for Slice {
    const KIND: Kind = Kind::Slice;

    fn table(index: &mut Index) -> &mut Table<Self> {
        &mut index.slices
    }

    fn changed(index: &mut Index, key: &ObjectKey, old: Option<Self>) {
        let new = index.slices.get(key.namespace.as_str(), key.name.as_str());
        for (slice, link) in [(old.as_ref(), Relation::remove as Link), (new, Relation::insert)] {
            let Some((slice, service)) = slice.and_then(|slice| Some((slice, slice.service.as_ref()?))) else {
                continue;
            };
            link(&mut index.slices_of_service, &key.sibling(service), &key.name);
            for pod in slice.endpoints.iter().filter_map(|endpoint| endpoint.pod.as_ref()) {
                link(&mut index.slices_of_pod, &key.sibling(pod), &key.name);
            }
            index.touched.services.insert(key.sibling(service));
        }
    }
}

impl Indexed for Pod {
    const KIND: Kind = Kind::Pod;

    fn table(index: &mut Index) -> &mut Table<Self> {
        &mut index.pods
    }

    fn changed(index: &mut Index, key: &ObjectKey, old: Option<Self>) {
        let new = index.pods.get(key.namespace.as_str(), key.name.as_str());
        for (pod, link) in [(old.as_ref(), Relation::remove as Link), (new, Relation::insert)] {
            for (binding, _) in pod.into_iter().flat_map(Pod::closed_gates) {
                link(&mut index.gated_pods, &key.sibling(binding), &key.name);
                index.touched.bindings.insert(key.sibling(binding));
            }
        }
        for (pod, link) in [(old.as_ref(), Relation::remove as Link<_, _>), (new, Relation::insert)] {
            for address in pod.into_iter().flat_map(Pod::addresses) {
                link(&mut index.pods_at_address, &address, key);
                index.touched.addresses.push(address);
            }
            for address in pod.and_then(Pod::shutdown).into_iter().flat_map(|it| &it.addresses) {
                link(&mut index.sleepers_at_address, address, key);
                index.touched.addresses.push(*address);
            }
        }
        index.touched.pods.push(key.clone());
        index.touch_services_of(key);
    }
}

impl Indexed for Node {
    const KIND: Kind = Kind::Node;

    fn table(index: &mut Index) -> &mut Table<Self> {
        &mut index.nodes
    }

    fn changed(index: &mut Index, key: &ObjectKey, old: Option<Self>) {
        // Nodes go down so seldom that a look at every pod costs less than an index of them by node.
        if old.as_ref().is_some_and(|old| !old.is_down()) && index.node(&key.name).is_none_or(Node::is_down) {
            for pod in index.pods.keys_where(|pod| pod.node.as_ref() == Some(&key.name)) {
                index.touch_services_of(&pod);
            }
        }
        index.touched.nodes.entry(key.name.clone()).or_insert(old);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::fixtures;

    fn node(name: &str) -> (ObjectKey, Node) {
        (ObjectKey::new("", name), fixtures::parse(&fixtures::node("True")).1)
    }

    fn list(index: &mut Index, names: &[&str]) {
        index.apply(None, Change::Node(Event::Relisting));
        for (key, node) in names.iter().map(|name| node(name)) {
            index.apply(None, Change::Node(Event::Listed(key, node)));
        }
    }

    #[test]
    fn a_relist_that_starts_over_removes_nothing_early_and_forgets_no_removal() {
        let mut index = Index::new([Feed { kind: Kind::Node, namespace: None }].into());
        list(&mut index, &["a", "b", "c"]);
        assert!(!index.feeds.is_synced());
        index.apply(None, Change::Node(Event::Relisted));
        index.take_touched();

        list(&mut index, &["a", "b"]);
        list(&mut index, &["a"]);
        assert!(index.feeds.is_synced() && !index.feeds.is_current(&"shop".into()));
        assert!(index.node(&"c".into()).is_some());

        index.apply(None, Change::Node(Event::Relisted));
        assert!(index.feeds.is_current(&"shop".into()));
        assert_eq!(Vec::from_iter(index.take_touched().nodes.into_keys()), ["b".into(), "c".into()]);
        assert!(index.node(&"a".into()).is_some() && index.node(&"b".into()).is_none());
    }

    #[test]
    fn a_relist_of_one_namespace_leaves_the_others() {
        let mut index = Index::default();
        let key = ObjectKey::new("other", "web");
        index.apply(None, Change::Service(Event::Applied(key.clone(), Service::default())));
        index.apply(Some(&"shop".into()), Change::Service(Event::Relisting));
        index.apply(Some(&"shop".into()), Change::Service(Event::Relisted));
        assert!(index.service(&key).is_some());
    }

    #[test]
    fn a_late_watch_event_does_not_undo_a_reply() {
        let mut index = Index::default();
        let key = ObjectKey::new("shop", "web");
        let stored = |version| StoredRecord { version: Version(version), record: None };
        index.learn_record(&key, Some(stored(9)));
        index.apply(None, Change::Record(Event::Deleted(key.clone(), Version(7))));
        index.apply(None, Change::Record(Event::Applied(key.clone(), stored(8))));
        assert_eq!(index.stored_record(&key), Some(&stored(9)));
    }
}
