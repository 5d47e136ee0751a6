//! The command line.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::{ArgGroup, Parser};

use crate::rig::{Contender, Lbc, Peers, Release};
use crate::scenario::Scenario;

/// Runs whole controllers against a real API server and a simulated AWS.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench scenarios --", group = ArgGroup::new("any_lbc").multiple(true).requires("lbc_crds"))]
pub struct Options {
    /// Scenarios to run [default: all but `large` and `soak`]
    #[arg(value_name = "NAME")]
    names: Vec<Scenario>,
    /// The tgsync binary to measure
    #[arg(long, value_name = "PATH", default_value = env!("CARGO_BIN_EXE_tgsync"))]
    tgsync: PathBuf,
    /// Also measure this AWS Load Balancer Controller binary; needs a loopback-only network namespace
    #[arg(long, value_name = "PATH", group = "any_lbc")]
    lbc: Option<PathBuf>,
    /// A binary of its v2.5, which has no checkpoints, for tgsync to assist; needs the same namespace
    #[arg(long, value_name = "PATH", group = "any_lbc")]
    old_lbc: Option<PathBuf>,
    /// CRDs for both: helm/aws-load-balancer-controller/crds/crds.yaml in the newer source
    #[arg(long, value_name = "FILE", requires = "any_lbc")]
    lbc_crds: Option<PathBuf>,
    /// Measure LBC alone
    #[arg(long, requires = "lbc")]
    no_tgsync: bool,
    /// Save every figure here, as it comes
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
    /// Save the table here, as Markdown
    #[arg(long, value_name = "FILE")]
    pub markdown: Option<PathBuf>,
    /// Draw the lag through a failover here
    #[arg(long, value_name = "FILE")]
    pub svg: Option<PathBuf>,
    /// Start from an earlier run's JSON, and replace only what runs now
    #[arg(long, value_name = "FILE")]
    pub merge: Option<PathBuf>,
    /// Quota-bound scenarios to run side by side, each on a testbed of its own
    #[arg(long, value_name = "N", default_value = "1")]
    pub jobs: NonZeroUsize,
    /// Shrink sizes and waits to this percentage, to try the benchmark out; no goal is judged
    #[arg(long, value_name = "PERCENT", default_value_t = 100, value_parser = clap::value_parser!(u8).range(1..=100))]
    pub scale: u8,
    /// Decides the soak's changes and faults, though not how they interleave with the replicas' work
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub seed: u64,
    /// Cargo passes this to every benchmark.
    #[arg(long, hide = true)]
    bench: bool,
}

impl Options {
    pub fn includes(&self, scenario: Scenario) -> bool {
        self.names.contains(&scenario)
            || (self.names.is_empty() && !matches!(scenario, Scenario::Large | Scenario::Soak))
    }

    pub fn contenders(&self) -> anyhow::Result<Vec<Contender>> {
        let mut contenders = Vec::new();
        if !self.no_tgsync {
            contenders.push(Contender::Tgsync(existing(&self.tgsync)?));
        }
        if let Some(lbc) = self.peer(Release::Current)? {
            contenders.extend(lbc.configurations().map(Contender::Lbc));
        }
        Ok(contenders)
    }

    /// Fails if a scenario was named that cannot run without one that is missing.
    pub fn peers(&self) -> anyhow::Result<Peers> {
        let peers = Peers { current: self.peer(Release::Current)?, old: self.peer(Release::Old)? };
        for (scenario, release) in self.names.iter().filter_map(|name| Some((name, name.peer()?))) {
            let flag = match release {
                Release::Current => "--lbc",
                Release::Old => "--old-lbc",
            };
            ensure!(peers.get(release).is_some(), "`{scenario}` runs beside LBC: give {flag} and --lbc-crds");
        }
        Ok(peers)
    }

    fn peer(&self, release: Release) -> anyhow::Result<Option<Lbc>> {
        let binary = match release {
            Release::Current => &self.lbc,
            Release::Old => &self.old_lbc,
        };
        let paths = binary.as_ref().zip(self.lbc_crds.as_ref());
        paths.map(|(binary, crds)| Lbc::new(release, existing(binary)?, existing(crds)?)).transpose()
    }
}

fn existing(path: &Path) -> anyhow::Result<PathBuf> {
    path.canonicalize().with_context(|| format!("cannot find {}", path.display()))
}
