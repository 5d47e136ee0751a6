//! Reads a binding, and what its targets come from, straight from the API server.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt};
use kube::api::ListParams;

use super::{
    protocol::{Answer, NodeChoice, Snapshot},
    transport::{Requests, path},
};
use crate::{
    cluster::{
        Error,
        feeds::Kind,
        node::Node,
        objects::{Compact, Meta, Service},
        pod::Pod,
    },
    model::{Name, ObjectKey},
};

const PAGE_SIZE: u32 = 500;
const READS_AT_ONCE: usize = 16;
/// More pods than this are listed, not read one by one.
pub(super) const MOST_NAMED_PODS: usize = 64;

pub async fn take(
    kube: &Requests,
    key: &ObjectKey,
    service: Option<Name>,
    pods: Vec<Name>,
    nodes: NodeChoice,
) -> Result<Answer, Error> {
    let backend = async {
        let Some(name) = &service else { return Ok((None, Vec::new())) };
        let service = key.sibling(name);
        let its_slices = ListParams::default().labels(&format!("kubernetes.io/service-name={name}"));
        futures::try_join!(kube.get(Kind::Service, &service), list(kube, Kind::Slice, &key.namespace, its_slices))
    };
    let pods = read_pods(kube, key, service.as_ref(), pods);
    let (with_all_nodes, names) = match nodes {
        NodeChoice::All => (true, Vec::new()),
        NodeChoice::Named(names) => (false, names),
    };
    let nodes = async {
        if !with_all_nodes {
            return Ok(None);
        }
        let nodes = list(kube, Kind::Node, &key.namespace, ListParams::default()).await?;
        Ok(Some(nodes.into_iter().map(|(key, node)| (key.name, node)).collect()))
    };
    let named_nodes = futures::stream::iter(names).map(|name| node(kube, name)).buffered(READS_AT_ONCE).try_collect();
    let (binding, (service, slices), pods, nodes, named_nodes, binding_crd_is_going) = futures::try_join!(
        kube.get(Kind::Binding, key),
        backend,
        pods,
        nodes,
        named_nodes,
        kube.binding_crd_is_going()
    )?;
    let slices = slices.into_iter().map(|(_, slice)| slice).collect();
    Ok(Answer::Snapshot(Box::new(Snapshot {
        binding,
        binding_crd_is_going,
        service,
        slices,
        pods,
        nodes,
        named_nodes,
    })))
}

/// Looks for many pods among those of the Service first, and in the whole namespace only if many are not there.
async fn read_pods(
    kube: &Requests,
    key: &ObjectKey,
    service: Option<&Name>,
    names: Vec<Name>,
) -> Result<Vec<(Name, Option<Pod>)>, Error> {
    let mut unread: BTreeSet<Name> = names.into_iter().collect();
    let mut read = BTreeMap::new();
    if unread.len() > MOST_NAMED_PODS
        && let Some(name) = service
        && let Some(service) = kube.get::<Service>(Kind::Service, &key.sibling(name)).await?
        && !service.selector.is_empty()
    {
        let labels: Vec<String> = service.selector.iter().map(|(key, value)| format!("{key}={value}")).collect();
        let selected = list::<Pod>(kube, Kind::Pod, &key.namespace, ListParams::default().labels(&labels.join(",")));
        read.extend(selected.await?.into_iter().map(|(key, pod)| (key.name, Some(pod))));
        unread.retain(|name| !read.contains_key(name));
    }
    if unread.len() > MOST_NAMED_PODS {
        let mut pager = kube.pager(&path(Kind::Pod, Some(&key.namespace)), ListParams::default().limit(PAGE_SIZE));
        while let Some(page) = pager.next_page().await? {
            for item in page.items {
                let meta = Meta::of(item.get())?;
                if let Some(name) = unread.take(&meta.key().name) {
                    read.insert(name, Some(Pod::parse(&meta, item.get())?));
                }
            }
        }
        return Ok(read.into_iter().chain(unread.into_iter().map(|name| (name, None))).collect());
    }
    let get = |name| async move { kube.get(Kind::Pod, &key.sibling(&name)).await.map(|pod| (name, pod)) };
    let rest: Vec<_> = futures::stream::iter(unread).map(get).buffered(READS_AT_ONCE).try_collect().await?;
    Ok(read.into_iter().chain(rest).collect())
}

/// A list of one, since the right to list nodes is all that tgsync asks for.
async fn node(kube: &Requests, name: Name) -> Result<(Name, Option<Node>), Error> {
    let by_name = ListParams::default().fields(&format!("metadata.name={name}"));
    let mut found = list(kube, Kind::Node, &Name::default(), by_name).await?;
    Ok((name, found.pop().map(|(_, node)| node)))
}

async fn list<T: Compact>(
    kube: &Requests,
    kind: Kind,
    namespace: &Name,
    params: ListParams,
) -> Result<Vec<(ObjectKey, T)>, Error> {
    kube.pager(&path(kind, Some(namespace)), params.limit(PAGE_SIZE)).objects().await
}
