//! The leader dies before it hears that a registration landed, and the endpoints go back to what it last
//! recorded. Nothing in Kubernetes then differs, so how long does the target stay?

use std::time::{Duration, Instant};

use anyhow::Context;
use testbed::aws::{Action, Effect, Fault};
use tokio::time::sleep;

use crate::lag::{Change, Window};
use crate::report::{Figure, Value};
use crate::rig::{Edit, Rates, Rig, Stop};
use crate::run::Run;
use crate::wait::{POLL, Patience};

/// Far short of an audit's round, which would find the target in the end.
const PATIENCE: Duration = Duration::from_secs(60);

pub async fn measure(run: &Run, rig: &mut Rig) -> anyhow::Result<()> {
    run.status("holding a reply");
    let group = rig.pick_group();
    rig.stage([group]).await?;
    sleep(POLL).await;
    let leader = rig.replicas.take_leader().await?;
    let before = rig.app(group).pods();

    let hold = Fault::new(Effect::HoldReply).action(Action::RegisterTargets).group(rig.arn(group));
    let held = rig.aws().inject(hold.caller(leader.name()));
    let registration = rig.edit(group, Edit::ADD).await?.pop().context("the edit changed nothing")?;
    let patience = Patience::new("the registration to land");
    while held.hits() == 0 {
        rig.replicas.pause(&patience).await?;
    }

    let window = Window::open(rig.aws());
    let removal = Change { action: Action::DeregisterTargets, at: Instant::now(), ..registration };
    leader.signal(Stop::Sigkill)?;
    leader.exited().await?;
    held.release();
    rig.app(group).publish(&before).await?;

    run.status("waiting for the leaked target to go");
    let lag = window.lags_within(&[removal], PATIENCE).await.pop().flatten();
    run.record(Figure::LeakRepair, lag.map_or(Value::Over(PATIENCE.as_secs_f64()), Value::from));
    rig.start_replicas(Rates::Default).await?;
    rig.rest().await
}
