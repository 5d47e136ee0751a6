//! Everything a run found, in the shape of its JSON file.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::figure::{Figure, Value};
use crate::rig::{Contender, Stop};
use crate::scenario::Scenario;

#[derive(Serialize, Deserialize)]
pub struct Results {
    pub machine: String,
    /// As a percentage. The goals hold only at 100.
    pub scale: u8,
    pub contenders: BTreeMap<String, BTreeMap<Scenario, Findings>>,
}

/// What one scenario found for one contender.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Findings {
    pub figures: BTreeMap<Figure, Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub traces: Vec<Trace>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// The lag of each change through one failover.
#[derive(Serialize, Deserialize)]
pub struct Trace {
    pub signal: Stop,
    pub points: Vec<Point>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Point {
    /// Seconds from the signal to the change; negative before it.
    pub at: f64,
    pub lag: f64,
}

impl Trace {
    pub fn worst(&self) -> f64 {
        self.points.iter().map(|point| point.lag).fold(0.0, f64::max)
    }
}

/// A column of the table. The peer's stands for the better of its configurations.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Tgsync,
    Peer,
}

impl Results {
    pub fn findings(&self) -> impl Iterator<Item = (&str, Scenario, &Findings)> {
        self.contenders.iter().flat_map(|(name, scenarios)| {
            scenarios.iter().map(move |(scenario, findings)| (name.as_str(), *scenario, findings))
        })
    }

    pub fn best(&self, side: Side, figure: Figure) -> Option<Value> {
        self.of(side)
            .filter_map(|(_, findings)| findings.figures.get(&figure).copied())
            .min_by(|a, b| figure.rank(*a).total_cmp(&figure.rank(*b)))
    }

    /// The failover behind the table's figure: the worst round of the better configuration.
    pub fn trace(&self, side: Side, signal: Stop) -> Option<&Trace> {
        let by_lag = |a: &&Trace, b: &&Trace| a.worst().total_cmp(&b.worst());
        self.of(side)
            .filter(|(scenario, _)| *scenario == Scenario::Failover)
            .filter_map(|(_, findings)| findings.traces.iter().filter(|trace| trace.signal == signal).max_by(by_lag))
            .min_by(by_lag)
    }

    fn of(&self, side: Side) -> impl Iterator<Item = (Scenario, &Findings)> {
        self.findings()
            .filter(move |(name, ..)| (*name == Contender::TGSYNC) == (side == Side::Tgsync))
            .map(|(_, scenario, findings)| (scenario, findings))
    }
}
