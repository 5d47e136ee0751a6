//! Three replicas endure storms of faults while pods come and go. A calm follows each storm, in which every group
//! must converge. At the end every write is held against what the workload knows to have been true.

mod check;
mod churn;
mod crew;
mod diary;
mod faults;
mod history;
mod truth;

use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use fastrand::Rng;
use testbed::PodSize;
use testbed::aws::{Call, Settings};
use tokio::sync::Mutex;
use tokio::time::sleep;

use self::check::{Breach, Checker};
use self::churn::{Churn, GROUPS, Role};
use self::crew::Crew;
use self::diary::Diary;
use self::faults::Storm;
use self::history::History;
use crate::lag::{self, Window};
use crate::report::{Figure, Value};
use crate::rig::{Rig, Stop};
use crate::run::Run;
use crate::wait::POLL;

const SECONDS: usize = 20 * 60;
const STORM: Duration = Duration::from_secs(110);
/// A group that is still wrong this long after a storm has broken a promise.
const CONVERGENCE: Duration = Duration::from_secs(60);
/// Longer than a write of unknown outcome and the two reads after it take. AWS was slow in the last storm, so a write
/// may have 12 s, and the second read waits as long again, plus `aws.readLag`.
const RECOVERY: Duration = Duration::from_secs(30);

pub async fn prepare(run: &Run) -> anyhow::Result<Rig> {
    let rig = Rig::build(run, GROUPS, PodSize::Small).await?;
    for group in 0..GROUPS {
        match Role::of(group) {
            Role::Shared => rig.share(group).await?,
            Role::Broken => rig.aws().delete_group(rig.arn(group)),
            Role::Plain | Role::Refusing | Role::Still => {}
        }
    }
    Ok(rig)
}

pub async fn measure(run: &Run, rig: &Rig) -> anyhow::Result<()> {
    let diary = Diary::new();
    let churn = Mutex::new(Churn::new(rig));
    let crew = Crew::start(rig).await?;
    let soak = Soak { run, rig, diary: &diary, churn: &churn, crew: &crew };
    let outcome = soak.endure().await;
    run.note(format!("seed {}: {}", run.seed, diary.summary()));
    if let Err(error) = outcome {
        let kept = diary.save(&rig.aws().journal(), &crew)?;
        bail!("{error:#}\nThe faults, the calls and the logs are in {}", kept.display());
    }
    Ok(())
}

#[derive(Clone, Copy)]
struct Soak<'a> {
    run: &'a Run,
    rig: &'a Rig,
    diary: &'a Diary,
    /// Also held while the API server restarts, so that no change has an unknown outcome.
    churn: &'a Mutex<Churn<'a>>,
    crew: &'a Crew<'a>,
}

impl Soak<'_> {
    async fn endure(self) -> anyhow::Result<()> {
        let Self { run, rig, diary, churn, crew } = self;
        run.status("the first sync");
        let (_, wrong) = self.converge().await?;
        ensure!(wrong.is_empty(), "the groups were wrong before any fault: {wrong:?}");
        sleep(RECOVERY).await;

        let window = Window::open(rig.aws());
        let started = Instant::now();
        let end = started + Duration::from_secs(run.scaled(SECONDS) as u64);
        let mut rng = Rng::with_seed(run.seed);
        let (mut breaches, mut calms, mut memory) = (Vec::new(), Vec::new(), Vec::new());
        while Instant::now() < end {
            let storm = Storm { soak: self, started, end: end.min(Instant::now() + STORM) };
            memory.extend(storm.rage(&mut rng).await?);
            rig.aws().configure(|settings| *settings = Settings::default());
            diary.write("calm", "");
            let (took, wrong) = self.converge().await?;
            run.note(format!(
                "{:.0?} in, with {} leaders killed: calm for {took:.1?}",
                started.elapsed(),
                crew.kills()
            ));
            calms.push(took);
            breaches.extend(wrong);
            if !breaches.is_empty() {
                break;
            }
        }
        let quiet_from = self.quiet_failover().await?;

        let calls = window.calls();
        let history = History::read(rig, crew).await?;
        let churn = churn.lock().await;
        let checker = Checker { rig, truth: churn.truth(), history: &history, diary, started, quiet_from };
        checker.prove_it_bites(&calls)?;
        if breaches.is_empty() {
            breaches = churn.truth().compare(rig).await?;
        }
        // A wrong write comes first, since it may be why a group is wrong.
        breaches.splice(..0, checker.check(&calls));

        run.record(Figure::SoakKills, crew.kills());
        let slowest = calms.into_iter().max().unwrap_or_default();
        run.record(
            Figure::SoakConvergence,
            if slowest < CONVERGENCE { slowest.into() } else { Value::Over(CONVERGENCE.as_secs_f64()) },
        );
        self.report_memory(&memory, &calls).await?;
        run.record_all(Figure::SoakBroken, breaches.iter().map(Breach::to_string).collect());
        ensure!(breaches.is_empty(), "a promise was broken, with --seed {}", run.seed);
        Ok(())
    }

    /// How long it took until every group was right, or what was still wrong when time ran out.
    async fn converge(self) -> anyhow::Result<(Duration, Vec<Breach>)> {
        let churn = self.churn.lock().await;
        let started = Instant::now();
        loop {
            self.crew.check_alive()?;
            let wrong = churn.truth().compare(self.rig).await?;
            if wrong.is_empty() || started.elapsed() > CONVERGENCE {
                return Ok((started.elapsed(), wrong));
            }
            sleep(POLL).await;
        }
    }

    /// Changes leaders once more with nothing to do. Returns the moment from which no write was called for.
    async fn quiet_failover(self) -> anyhow::Result<Instant> {
        self.run.status("a last failover, with nothing to do");
        sleep(RECOVERY).await;
        let quiet_from = Instant::now();
        self.diary.write("quiet failover", "");
        let leader = self.crew.until_led().await?;
        if self.crew.is_elder(&leader) {
            faults::freeze(&leader, faults::time_to_depose(&leader).await).await?;
        } else {
            self.crew.replace(&leader, Stop::Sigterm).await?;
        }
        self.crew.until_led().await?;
        sleep(RECOVERY).await;
        self.crew.check_alive()?;
        Ok(quiet_from)
    }

    /// The first quarter is left out: the heap is still growing to its working size.
    async fn report_memory(self, samples: &[u64], calls: &[Call]) -> anyhow::Result<()> {
        let mean = |quarter: usize| {
            let part = &samples[samples.len() * quarter / 4..samples.len() * (quarter + 1) / 4];
            part.iter().sum::<u64>() as f64 / part.len().max(1) as f64 / f64::from(1 << 20)
        };
        let quarters = [0, 1, 2, 3].map(mean);
        self.run.record(Figure::SoakMemory, 100.0 * quarters[3] / quarters[1]);

        let elder = self.crew.elder();
        let terms = elder.metrics().await?.sum("tgsync_leader_terms_total", &[]);
        let own = lag::writes(calls).filter(|call| call.caller == elder.name()).count();
        self.run.note(format!(
            "the long-lived replica led {terms} times and made {own} of the {} writes that took effect, among {} calls; \
             its mean memory in each quarter was {quarters:.2?} MiB",
            lag::writes(calls).count(),
            calls.len(),
        ));
        Ok(())
    }
}
