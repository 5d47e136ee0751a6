//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::Context;
use clap::Parser;

use crate::rig::{Contender, Lbc};
use crate::scenario::Scenario;

/// Runs whole controllers against a real API server and a simulated AWS.
#[derive(Parser)]
#[command(bin_name = "cargo bench --bench scenarios --")]
pub struct Options {
    /// Scenarios to run [default: all but `large`]
    #[arg(value_name = "NAME")]
    names: Vec<Scenario>,
    /// The tgsync binary to measure
    #[arg(long, value_name = "PATH", default_value = env!("CARGO_BIN_EXE_tgsync"))]
    tgsync: PathBuf,
    /// Also measure this AWS Load Balancer Controller binary; needs a loopback-only network namespace
    #[arg(long, value_name = "PATH", requires = "lbc_crds")]
    lbc: Option<PathBuf>,
    /// Its CRDs: helm/aws-load-balancer-controller/crds/crds.yaml in its source
    #[arg(long, value_name = "FILE", requires = "lbc")]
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
    /// Cargo passes this to every benchmark.
    #[arg(long, hide = true)]
    bench: bool,
}

impl Options {
    pub fn includes(&self, scenario: Scenario) -> bool {
        self.names.contains(&scenario) || (self.names.is_empty() && scenario != Scenario::Large)
    }

    pub fn contenders(&self) -> anyhow::Result<Vec<Contender>> {
        let existing = |path: &PathBuf| path.canonicalize().with_context(|| format!("cannot find {}", path.display()));
        let mut contenders = Vec::new();
        if !self.no_tgsync {
            contenders.push(Contender::Tgsync(existing(&self.tgsync)?));
        }
        if let (Some(binary), Some(crds)) = (&self.lbc, &self.lbc_crds) {
            contenders.extend(Lbc::configurations(existing(binary)?, existing(crds)?)?.map(Contender::Lbc));
        }
        Ok(contenders)
    }
}
