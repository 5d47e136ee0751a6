//! Outages, refusals and bad input.

mod exposure;
mod outages;
mod refusals;
mod stored;

use std::process::Command;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::Api;

use crate::support::*;

const BINDINGS: &str = "targetgroupbindings.elbv2.k8s.aws";
const RECORDS: &str = "targetgroupsyncs.tgsync.dev";

fn definitions(bed: &Testbed) -> Api<CustomResourceDefinition> {
    Api::all(bed.cluster.client())
}

async fn install_definitions(bed: &Testbed) -> Result<()> {
    let printed = Command::new(TGSYNC).args(["crds", "--with-binding"]).output()?;
    bed.cluster.apply_yaml(&String::from_utf8(printed.stdout)?).await
}

/// Makes a CRD store any object, as another release's might. It takes effect a moment later.
async fn drop_schema(bed: &Testbed, name: &str) -> Result<()> {
    let mut versions = json!(definitions(bed).get(name).await?.spec.versions);
    for version in versions.as_array_mut().unwrap() {
        version["schema"] =
            json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    }
    patch(&definitions(bed), name, json!({"spec": {"versions": versions}})).await
}

/// The targets of the calls that removed any.
fn removed(bed: &Testbed, mark: usize) -> std::collections::BTreeSet<Target> {
    let removals = writes(bed, mark).into_iter().filter(|call| call.action == Action::DeregisterTargets);
    removals.flat_map(|call| call.targets).collect()
}
