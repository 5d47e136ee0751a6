//! Shows and saves results as they come, so that an interrupted run keeps them.

mod chart;
mod figure;
mod results;
mod table;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use comfy_table::presets::{ASCII_MARKDOWN, UTF8_FULL_CONDENSED};
use indicatif::{FormattedDuration, MultiProgress, ProgressBar, ProgressStyle};

pub use figure::{Figure, Value};
pub use results::{Findings, Point, Trace};

use crate::options::Options;
use crate::scenario::Scenario;
use results::Results;

pub struct Report {
    results: Mutex<Results>,
    json: Option<PathBuf>,
    markdown: Option<PathBuf>,
    svg: Option<PathBuf>,
    progress: MultiProgress,
    started: Instant,
}

impl Report {
    pub fn new(options: &Options) -> anyhow::Result<Self> {
        let mut results = Results { machine: machine(), scale: options.scale, contenders: BTreeMap::new() };
        if let Some(path) = &options.merge {
            let earlier = load(path).with_context(|| format!("reading {}", path.display()))?;
            ensure!(
                (&earlier.machine, earlier.scale) == (&results.machine, results.scale),
                "{} cannot be merged: it was measured on {} at scale {}",
                path.display(),
                earlier.machine,
                earlier.scale,
            );
            results = earlier;
        }
        let report = Self {
            results: Mutex::new(results),
            json: options.json.clone(),
            markdown: options.markdown.clone(),
            svg: options.svg.clone(),
            progress: MultiProgress::new(),
            started: Instant::now(),
        };
        // A path that cannot be written should fail now, not in half an hour.
        report.save(&report.results())?;
        Ok(report)
    }

    /// Forgets what an earlier run found for this pair, and adds its line of progress.
    pub fn begin(&self, scenario: Scenario, contender: &str) -> ProgressBar {
        self.results().contenders.entry(contender.to_owned()).or_default().remove(&scenario);
        let style = ProgressStyle::with_template("{spinner} {elapsed:>3} {prefix:.bold} {wide_msg}")
            .expect("the template is valid");
        let line = self
            .progress
            .add(ProgressBar::new_spinner().with_style(style).with_prefix(format!("{scenario}, {contender}")));
        line.enable_steady_tick(Duration::from_millis(250));
        line
    }

    pub fn update(&self, scenario: Scenario, contender: &str, line: &str, change: impl FnOnce(&mut Findings)) {
        let mut results = self.results();
        change(results.contenders.entry(contender.to_owned()).or_default().entry(scenario).or_default());
        let saved = self.save(&results);
        self.progress.suspend(|| {
            eprintln!("{} {scenario}, {contender}: {line}", FormattedDuration(self.started.elapsed()));
            if let Err(error) = saved {
                eprintln!("{error:#}");
            }
        });
    }

    /// Prints the table. Fails if a scenario did; a missed goal is a result, not a failure.
    pub fn finish(&self) -> anyhow::Result<()> {
        let results = self.results();
        self.progress.suspend(|| print!("{}", table::render(&results, UTF8_FULL_CONDENSED)));
        self.save(&results)?;
        ensure!(results.findings().all(|(.., findings)| findings.error.is_none()), "a scenario failed");
        Ok(())
    }

    fn save(&self, results: &Results) -> anyhow::Result<()> {
        let files = [
            (&self.json, Some(serde_json::to_string_pretty(results)? + "\n")),
            (&self.markdown, Some(table::render(results, ASCII_MARKDOWN))),
            (&self.svg, chart::render(results)),
        ];
        for (path, text) in files {
            if let (Some(path), Some(text)) = (path, text) {
                fs::write(path, text).with_context(|| format!("writing {}", path.display()))?;
            }
        }
        Ok(())
    }

    fn results(&self) -> MutexGuard<'_, Results> {
        self.results.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn load(path: &Path) -> anyhow::Result<Results> {
    Ok(serde_json::from_slice(&fs::read(path)?)?)
}

fn machine() -> String {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let cpuinfo = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = cpuinfo.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    format!("{cores} cores of {}", model.map_or(std::env::consts::ARCH, |(_, name)| name.trim()))
}
