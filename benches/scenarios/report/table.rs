//! The side-by-side table.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use comfy_table::{Table, TableStyle};

use super::figure::Figure;
use super::results::{Results, Side};

pub fn render(results: &Results, style: TableStyle) -> String {
    let figures: BTreeSet<Figure> =
        results.findings().flat_map(|(.., findings)| findings.figures.keys().copied()).collect();
    let with_peer = figures.iter().any(|figure| results.best(Side::Peer, *figure).is_some());
    let columns = |[label, peer, ours, goal, verdict]: [String; 5]| {
        [Some(label), with_peer.then_some(peer), Some(ours), Some(goal), Some(verdict)]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
    };

    let mut table = Table::new();
    table.load_style(style);
    table.set_header(columns(["Scenario", "LBC", "tgsync", "Goal", "Result"].map(String::from)));
    for figure in figures {
        let cell = |side| results.best(side, figure).map(|value| figure.format(value)).unwrap_or_default();
        table.add_row(columns([
            figure.spec().label.to_owned(),
            cell(Side::Peer),
            cell(Side::Tgsync),
            figure.format_goal(),
            verdict(results, figure),
        ]));
    }

    let mut text = format!("{table}\n\nMeasured on {}.\n", results.machine);
    if results.scale < 100 {
        text += &format!("A trial at {}% of the sizes named: no goal is judged.\n", results.scale);
    }
    for (contender, scenario, findings) in results.findings() {
        if let Some(error) = &findings.error {
            text += &format!("{scenario} failed for {contender}: {error}\n");
        }
    }
    text
}

fn verdict(results: &Results, figure: Figure) -> String {
    let Some(ours) = results.best(Side::Tgsync, figure).filter(|_| results.scale == 100) else {
        return String::new();
    };
    let goal = figure.is_met(ours).map(|met| if met { "met" } else { "MISSED" });
    let peer =
        results.best(Side::Peer, figure).and_then(|theirs| match figure.rank(theirs).total_cmp(&figure.rank(ours)) {
            Ordering::Less => Some("LBC is better"),
            Ordering::Equal => Some("LBC is as good"),
            Ordering::Greater => None,
        });
    [goal, peer].into_iter().flatten().collect::<Vec<_>>().join("; ")
}
