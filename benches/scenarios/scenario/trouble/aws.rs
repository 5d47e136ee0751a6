//! AWS fails, refuses or is slow.

use std::iter::repeat_n;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Event;
use kube::api::ListParams;
use testbed::aws::{Action, Effect, Fault};
use tokio::time::sleep;

use super::{BYSTANDERS, PATIENCE, troubled, worst_lag_of_bystanders};
use crate::lag::Window;
use crate::report::Figure;
use crate::rig::{Edit, REFILL, Rig};
use crate::run::Run;
use crate::wait::Patience;

pub const FAILING_GROUPS: usize = 40;
const NEW_ADDRESSES: usize = 155;
/// AWS takes one of this many.
const ONE_IN: usize = 31;
const SLOW_CALL: Duration = Duration::from_millis(3500);

/// The bystanders change once each of the others has failed. Until then nothing tells them apart.
pub async fn failing_writes(run: &Run, rig: &Rig) -> anyhow::Result<()> {
    let fail = |group| {
        let error = Effect::Error { status: 500, code: "InternalFailure".to_owned() };
        let fault = Fault::new(error).action(Action::RegisterTargets).action(Action::DeregisterTargets);
        rig.aws().inject(fault.group(rig.arn(group)))
    };
    let faults: Vec<_> = troubled(rig).map(fail).collect();
    rig.edit_all(troubled(rig), Edit::SWAP).await?;
    let patience = Patience::new("every group's first failure");
    while faults.iter().any(|fault| fault.hits() == 0) {
        rig.replicas.pause(&patience).await?;
    }
    run.record(Figure::BesideFailingWrites, worst_lag_of_bystanders(run, rig).await?);
    Ok(())
}

/// Each refusal names one address.
pub async fn many_refused(run: &Run, rig: &Rig) -> anyhow::Result<()> {
    let group = BYSTANDERS;
    rig.edit(group, Edit::ADD).await?;
    rig.aws().configure(|settings| settings.names_one_invalid_target = true);
    let pods = rig.stage(repeat_n(group, run.scaled(NEW_ADDRESSES))).await?;
    let good: Vec<_> = pods.iter().rev().step_by(ONE_IN).map(|pod| pod.target()).collect();
    for pod in pods.iter().filter(|pod| !good.contains(&pod.target())) {
        rig.aws().refuse_target(&pod.ip);
    }
    sleep(REFILL).await;

    run.status("searching for the good addresses");
    let window = Window::open(rig.aws());
    let mut changes = rig.edit(group, Edit { add: pods.len(), remove: 0 }).await?;
    changes.retain(|change| good.contains(&change.target));
    run.record(Figure::ManyRefusedLag, window.worst_within(&changes, PATIENCE).await);

    let (window, began) = (Window::open(rig.aws()), Instant::now());
    run.record(Figure::BesideManyRefused, worst_lag_of_bystanders(run, rig).await?);
    let calls = window.calls();
    let retries = calls.iter().filter(|call| call.action.is_write() && call.group.as_deref() == Some(rig.arn(group)));
    run.record(Figure::ManyRefusedRetries, retries.count() as f64 / began.elapsed().as_secs_f64());

    let app = rig.app(group);
    let warnings = ListParams::default().fields(&format!("involvedObject.name={},type=Warning", app.name()));
    run.record(Figure::ManyRefusedEvents, app.api::<Event>().list(&warnings).await?.items.len());
    Ok(())
}

pub async fn slow_calls(run: &Run, rig: &Rig) -> anyhow::Result<()> {
    rig.aws().inject(Fault::new(Effect::Delay(SLOW_CALL)));
    run.record(Figure::SlowAwsLag, worst_lag_of_bystanders(run, rig).await?);
    Ok(())
}
