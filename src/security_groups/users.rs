//! Finds out whose hosts use a security group.
//!
//! A cluster that was restored from this one's backup has its name, and so its tag and its rules look
//! like ours. Only the interfaces that a group is attached to tell the two apart.

use std::{collections::BTreeSet, net::IpAddr};

use super::{error::RetryableError, gateway::Gateway, kube_lists};
use crate::{
    aws::ec2::{Filter, GroupId, Interface},
    cluster::{Error, requests::Requests},
};

/// How many addresses are looked for among the pods. Each costs the API server a pass over all of them.
const ADDRESS_SAMPLE: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Users {
    Nobody,
    /// A node or a pod of this cluster is among them.
    ThisCluster,
    Others,
    /// tgsync lacks the rights to tell.
    Unknown,
}

pub async fn of_group(gateway: &mut Gateway, kube: &Requests, group: &GroupId) -> Result<Users, RetryableError> {
    let interfaces = match gateway.interfaces(&[Filter::new("group-id", [group])]).await {
        Ok(interfaces) if interfaces.is_empty() => return Ok(Users::Nobody),
        Ok(interfaces) => interfaces,
        Err(error) if error.is_final() => return Ok(Users::Unknown),
        Err(error) => return Err(error.into()),
    };
    match includes_one_of_ours(kube, &interfaces).await {
        Ok(true) => Ok(Users::ThisCluster),
        Ok(false) => Ok(Users::Others),
        Err(error) if error.has_code(403) => Ok(Users::Unknown),
        Err(error) => Err(RetryableError::temporary(format!("cannot tell whose hosts use {group}: {error}"))),
    }
}

async fn includes_one_of_ours(kube: &Requests, interfaces: &[Interface]) -> Result<bool, Error> {
    let instances: BTreeSet<_> = interfaces.iter().filter_map(|interface| interface.instance.clone()).collect();
    if !instances.is_empty() && kube_lists::has_a_node_among(kube, &instances).await? {
        return Ok(true);
    }
    // A pod on Fargate, or with security groups of its own, has an interface that names no instance.
    let of_no_instance = interfaces.iter().filter(|interface| interface.instance.is_none());
    let addresses: Vec<IpAddr> = of_no_instance.flat_map(|it| it.addresses.clone()).take(ADDRESS_SAMPLE).collect();
    for address in addresses {
        if kube_lists::has_a_pod_at(kube, address).await? {
            return Ok(true);
        }
    }
    Ok(false)
}
