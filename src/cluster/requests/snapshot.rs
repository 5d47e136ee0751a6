//! Reads a binding, and what its targets come from, straight from the API server.

use futures::{StreamExt, TryStreamExt};
use kube::api::ListParams;

use super::{
    protocol::{Answer, Snapshot},
    transport::{Requests, path},
};
use crate::{
    cluster::{Error, feeds::Kind, objects::Compact},
    model::{Name, ObjectKey},
};

const PAGE_SIZE: u32 = 500;
const PODS_AT_ONCE: usize = 16;

pub async fn take(
    kube: &Requests,
    key: &ObjectKey,
    service: Option<Name>,
    pods: Vec<Name>,
    with_nodes: bool,
) -> Result<Answer, Error> {
    let backend = async {
        let Some(name) = &service else { return Ok((None, Vec::new())) };
        let service = key.sibling(name);
        let its_slices = ListParams::default().labels(&format!("kubernetes.io/service-name={name}"));
        futures::try_join!(kube.get(Kind::Service, &service), list(kube, Kind::Slice, &key.namespace, its_slices))
    };
    let pods = futures::stream::iter(pods)
        .map(|name| async move { kube.get(Kind::Pod, &key.sibling(&name)).await.map(|pod| (name, pod)) })
        .buffered(PODS_AT_ONCE)
        .try_collect();
    let nodes = async {
        if !with_nodes {
            return Ok(None);
        }
        let nodes = list(kube, Kind::Node, &key.namespace, ListParams::default()).await?;
        Ok(Some(nodes.into_iter().map(|(key, node)| (key.name, node)).collect()))
    };
    let (binding, (service, slices), pods, nodes) =
        futures::try_join!(kube.get(Kind::Binding, key), backend, pods, nodes)?;
    let slices = slices.into_iter().map(|(_, slice)| slice).collect();
    Ok(Answer::Snapshot(Box::new(Snapshot { binding, service, slices, pods, nodes })))
}

async fn list<T: Compact>(
    kube: &Requests,
    kind: Kind,
    namespace: &Name,
    params: ListParams,
) -> Result<Vec<(ObjectKey, T)>, Error> {
    kube.pager(&path(kind, Some(namespace)), params.limit(PAGE_SIZE)).objects().await
}
