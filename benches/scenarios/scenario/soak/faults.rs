//! One storm. The workload and three sources of faults run side by side, so faults overlap.

use std::ops::Range;
use std::time::{Duration, Instant};

use fastrand::Rng;
use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use kube::api::DeleteParams;
use testbed::Daemon;
use testbed::aws::{Effect, Fault};
use tokio::time::{sleep, sleep_until};

use super::Soak;
use super::churn::{GROUPS, Role};
use crate::rig::Stop;

/// While kills come slower than this, leaders get short terms and no gentler faults.
const KILL_EVERY: Duration = Duration::from_secs(10);
/// While kills are behind, a leader with a longer Lease than this gets no SIGKILL.
const SHORT_LEASE: Duration = Duration::from_secs(4);
const SAMPLE_EVERY: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "kebab-case")]
enum Hindrance {
    Pause,
    HeldLink,
    CutLink,
}

#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum ClusterFault {
    LeaseDeleted,
    RecordsDeleted,
    RestartWithCompaction,
}

#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "kebab-case", prefix = "aws-")]
enum AwsFault {
    Errors,
    Throttling,
    HeldReplies,
    HeldRequests,
    ReadLag,
}

#[derive(Clone, Copy)]
pub struct Storm<'a> {
    pub soak: Soak<'a>,
    /// When the first storm began.
    pub started: Instant,
    pub end: Instant,
}

impl Storm<'_> {
    /// Ends with no fault in force but read lag. Returns samples of the elder's memory.
    pub async fn rage(self, rng: &mut Rng) -> anyhow::Result<Vec<u64>> {
        let (workload, leaders) = (self.change_pods(rng.fork()), self.hound_leaders(rng.fork()));
        let (cluster, aws) = (self.shake_cluster(rng.fork()), self.shake_aws(rng.fork()));
        Ok(tokio::try_join!(self.sample_memory(), workload, leaders, cluster, aws)?.0)
    }

    /// Sleeps, and says whether the storm goes on.
    async fn lasts(self, pause: Duration) -> bool {
        sleep_until(self.end.min(Instant::now() + pause).into()).await;
        Instant::now() < self.end
    }

    async fn sample_memory(self) -> anyhow::Result<Vec<u64>> {
        let Soak { run, crew, .. } = self.soak;
        let mut samples = Vec::new();
        while self.lasts(SAMPLE_EVERY).await {
            crew.check_alive()?;
            samples.push(crew.elder().rss_bytes()?);
            run.status(format!("{} leaders killed", crew.kills()));
        }
        Ok(samples)
    }

    async fn change_pods(self, mut rng: Rng) -> anyhow::Result<()> {
        while self.lasts(millis(&mut rng, 0..1600)).await {
            self.soak.churn.lock().await.step(&mut rng, self.soak.diary).await?;
        }
        Ok(())
    }

    async fn hound_leaders(self, mut rng: Rng) -> anyhow::Result<()> {
        let Soak { crew, diary, .. } = self.soak;
        loop {
            let leader = crew.until_led().await?;
            let behind = KILL_EVERY * (crew.kills() as u32) < self.started.elapsed();
            if !self.lasts(millis(&mut rng, if behind { 200..2000 } else { 1000..8000 })).await {
                return Ok(());
            }
            if !leader.is_leader().await {
                continue;
            }
            let deposing = time_to_depose(&leader).await;
            if crew.is_elder(&leader) || (!behind && rng.bool()) {
                let hindrance = pick(&mut rng, &[Hindrance::Pause, Hindrance::HeldLink, Hindrance::CutLink]);
                let length = if behind { deposing } else { millis(&mut rng, 1000..9000) };
                diary.write(format!("leader-{hindrance}"), format!("{} for {length:?}", leader.name()));
                hindrance.apply(&leader, length).await?;
            } else {
                // SIGKILL leaves no leader for the Lease's duration, so too many of those leave no time to write.
                let is_affordable = !behind || deposing < SHORT_LEASE;
                let signal = if is_affordable && rng.u8(..5) < 2 { Stop::Sigkill } else { Stop::Sigterm };
                diary.write(signal, leader.name());
                crew.replace(&leader, signal).await?;
            }
        }
    }

    async fn shake_cluster(self, mut rng: Rng) -> anyhow::Result<()> {
        use ClusterFault::{LeaseDeleted, RecordsDeleted, RestartWithCompaction};
        let Soak { crew, diary, .. } = self.soak;
        // Every storm has one restart, and each of the others twice.
        let mut faults = [LeaseDeleted, LeaseDeleted, RecordsDeleted, RecordsDeleted, RestartWithCompaction];
        rng.shuffle(&mut faults);
        for fault in faults {
            if !self.lasts(millis(&mut rng, 2000..12_000)).await {
                break;
            }
            diary.write(fault, "");
            self.strike(fault, &mut rng).await?;

            if !self.lasts(millis(&mut rng, 2000..8000)).await {
                break;
            }
            let replica = pick(&mut rng, &crew.running());
            let hindrance = pick(&mut rng, &[Hindrance::HeldLink, Hindrance::CutLink]);
            let length = millis(&mut rng, 1000..9000);
            diary.write(format!("any-{hindrance}"), format!("{} for {length:?}", replica.name()));
            hindrance.apply(&replica, length).await?;
        }
        Ok(())
    }

    async fn strike(self, fault: ClusterFault, rng: &mut Rng) -> anyhow::Result<()> {
        let Soak { rig, churn, .. } = self.soak;
        let now = DeleteParams::default();
        match fault {
            ClusterFault::LeaseDeleted => {
                let leases = Api::<Lease>::namespaced(rig.bed.cluster.client(), "default");
                unless_gone(leases.delete("tgsync", &now).await)?;
            }
            ClusterFault::RecordsDeleted => {
                let groups: Vec<_> =
                    (0..GROUPS).filter(|group| Role::of(*group) != Role::Still && rng.bool()).collect();
                for group in groups {
                    unless_gone(rig.records().delete(rig.app(group).name(), &now).await)?;
                }
            }
            ClusterFault::RestartWithCompaction => {
                let _still = churn.lock().await;
                rig.bed.cluster.compact_and_restart().await?;
            }
        }
        Ok(())
    }

    async fn shake_aws(self, mut rng: Rng) -> anyhow::Result<()> {
        use AwsFault::{Errors, HeldReplies, HeldRequests, ReadLag, Throttling};
        let Soak { rig, diary, .. } = self.soak;
        while self.lasts(millis(&mut rng, 1000..9000)).await {
            let fault = pick(&mut rng, &[Errors, Throttling, HeldReplies, HeldRequests, ReadLag]);
            let length = match fault {
                // Within `aws.readLag`.
                ReadLag => millis(&mut rng, 0..1800),
                // Past `aws.callTimeout`, but not past that and `aws.readLag`: anything later is left to the audit.
                Errors | Throttling | HeldReplies | HeldRequests => millis(&mut rng, 500..4500),
            };
            diary.write(fault, format!("{length:?}"));
            let effect = match fault {
                Errors => {
                    let (status, code) = pick(&mut rng, &[(500, "InternalFailure"), (503, "ServiceUnavailable")]);
                    Effect::Error { status, code: code.to_owned() }
                }
                HeldReplies => Effect::HoldReply,
                HeldRequests => Effect::HoldRequest,
                Throttling => {
                    let end = Instant::now() + length;
                    while Instant::now() < end {
                        rig.aws().empty_buckets();
                        sleep(Duration::from_millis(200)).await;
                    }
                    continue;
                }
                // It stays until the next such fault.
                ReadLag => {
                    rig.aws().configure(|settings| settings.read_lag = length);
                    continue;
                }
            };
            let injected = rig.aws().inject(Fault::new(effect));
            sleep(length).await;
            injected.release();
        }
        Ok(())
    }
}

impl Hindrance {
    async fn apply(self, replica: &Daemon, length: Duration) -> anyhow::Result<()> {
        match self {
            Self::Pause => return freeze(replica, length).await,
            Self::HeldLink => replica.proxy().hold(),
            Self::CutLink => replica.proxy().cut(),
        }
        sleep(length).await;
        replica.proxy().restore();
        Ok(())
    }
}

/// A little more than its Lease lasts.
pub async fn time_to_depose(leader: &Daemon) -> Duration {
    let seconds = leader.metrics().await.map_or(0.0, |metrics| metrics.sum("tgsync_lease_duration_seconds", &[]));
    Duration::from_secs_f64(seconds + 0.5)
}

pub async fn freeze(replica: &Daemon, length: Duration) -> anyhow::Result<()> {
    replica.freeze()?;
    sleep(length).await;
    replica.thaw()
}

fn unless_gone<T>(deleted: kube::Result<T>) -> kube::Result<()> {
    match deleted {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
        other => other.map(drop),
    }
}

fn millis(rng: &mut Rng, range: Range<u64>) -> Duration {
    Duration::from_millis(rng.u64(range))
}

pub fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}
