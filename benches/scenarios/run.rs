//! One scenario for one contender: its scale, its line of progress, and where its figures go.

use std::sync::Arc;

use indicatif::ProgressBar;

use crate::options::Options;
use crate::report::{Figure, Findings, Report, Trace, Value};
use crate::rig::{Contender, Lbc, Peers, Rig};
use crate::scenario::Scenario;

const MOST_INSTANCES: usize = 10;

pub struct Run {
    pub contender: Contender,
    /// The LBC that the scenario runs beside, if it does.
    pub peer: Option<Lbc>,
    pub seed: u64,
    scenario: Scenario,
    scale: u8,
    report: Arc<Report>,
    progress: ProgressBar,
}

impl Run {
    pub fn begin(
        scenario: Scenario,
        contender: Contender,
        peers: &Peers,
        options: &Options,
        report: Arc<Report>,
    ) -> Self {
        let progress = report.begin(scenario, &contender.name());
        let peer = scenario.peer().and_then(|release| peers.get(release)).cloned();
        Self { contender, peer, seed: options.seed, scenario, scale: options.scale, report, progress }
    }

    /// Builds the scenario's testbed. A failure is reported, and spares the other scenarios.
    pub async fn prepare(&self) -> Option<Rig> {
        let prepared = self.scenario.prepare(self).await;
        self.status("waiting for its turn");
        self.survive(prepared)
    }

    /// Measures, and hands the testbed on unless that failed.
    pub async fn measure(self, mut rig: Rig) -> Option<Rig> {
        let measured = self.scenario.measure(&self, &mut rig).await;
        self.survive(measured.map(|()| rig))
    }

    /// A size or a count, shrunk by `--scale`.
    pub fn scaled(&self, full: usize) -> usize {
        (full * usize::from(self.scale)).div_ceil(100)
    }

    pub fn status(&self, message: impl Into<String>) {
        self.progress.set_message(message.into());
    }

    pub fn record(&self, figure: Figure, value: impl Into<Value>) {
        let value = value.into();
        self.update(&format!("{}: {}", figure.spec().label, figure.format(value)), |findings| {
            findings.figures.insert(figure, value);
        });
    }

    /// Records how many things went wrong, and says what the first few were.
    pub fn record_all(&self, figure: Figure, instances: Vec<String>) {
        self.record(figure, instances.len());
        instances.into_iter().take(MOST_INSTANCES).for_each(|instance| self.note(instance));
    }

    /// What the LBC that the scenario runs beside achieved alone.
    pub fn record_for_peer(&self, figure: Figure, value: impl Into<Value>) {
        let Some(peer) = &self.peer else { return };
        let value = value.into();
        let line = format!("{}: {}", figure.spec().label, figure.format(value));
        self.report.update(self.scenario, &peer.name(), &line, |findings| {
            findings.figures.insert(figure, value);
        });
    }

    pub fn note(&self, text: String) {
        self.update(&text, |findings| findings.notes.push(text.clone()));
    }

    pub fn trace(&self, trace: Trace) {
        let line = format!("{}: worst lag {:.3} s over {} changes", trace.signal, trace.worst(), trace.points.len());
        self.update(&line, |findings| findings.traces.push(trace));
    }

    fn survive<T>(&self, result: anyhow::Result<T>) -> Option<T> {
        let report = |error: &anyhow::Error| {
            self.update(&format!("FAILED: {error:#}"), |findings| findings.error = Some(format!("{error:#}")));
        };
        result.inspect_err(report).ok()
    }

    fn update(&self, line: &str, change: impl FnOnce(&mut Findings)) {
        self.report.update(self.scenario, &self.contender.name(), line, change);
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.progress.finish_and_clear();
    }
}
