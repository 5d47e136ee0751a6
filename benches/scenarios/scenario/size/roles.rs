//! The same bindings use no role, ten, or one each. Every role is in an account of its own.

use serde_json::json;
use testbed::PodSize;
use testbed::aws::GroupSpec;

use super::{Cost, record_growth};
use crate::cost;
use crate::report::Figure;
use crate::rig::Rig;
use crate::run::Run;

const BINDINGS: usize = 100;

pub async fn prepare(run: &Run) -> anyhow::Result<Rig> {
    Rig::build(run, run.scaled(BINDINGS), PodSize::Small).await
}

pub async fn measure(run: &Run, rig: &mut Rig) -> anyhow::Result<()> {
    let none = cost(run, rig, 0).await?;
    *rig = prepare(run).await?;
    let usual = cost(run, rig, run.scaled(BINDINGS / 10)).await?;
    *rig = prepare(run).await?;
    let tenfold = cost(run, rig, run.scaled(BINDINGS)).await?;
    run.record(Figure::RolesMemory, tenfold.peak_mebibytes - none.peak_mebibytes);
    run.record(Figure::RolesDescriptors, rig.replicas.leader().await?.open_descriptors()?);
    record_growth(run, [Figure::RolesCpuGrowth, Figure::RolesMemoryGrowth], usual, tenfold);
    Ok(())
}

async fn cost(run: &Run, rig: &mut Rig, roles: usize) -> anyhow::Result<Cost> {
    let account = |number: usize| format!("2{number:011}");
    let roles: Vec<_> = (0..roles).map(account).map(|it| (rig.aws().create_role(&it, "shop", None), it)).collect();
    for (group, (role, account)) in (0..rig.groups()).zip(roles.iter().cycle()) {
        let arn = rig.aws().create_group(GroupSpec::ip(rig.app(group).name()).in_account(account));
        rig.aws().set_members(&arn, rig.app(group).wanted());
        rig.rebind(group, arn, json!({"iamRoleArnToAssume": role})).await?;
    }
    rig.sync(run).await?;
    Cost::of(run, rig, format!("{} roles", roles.len()), cost::cpu_for_a_swap(rig).await?)
}
