//! Draws the lag through a failover as SVG: a panel for each signal, a series for each side.

use super::figure::{Figure, Value};
use super::results::{Point, Results, Side, Trace};
use crate::rig::Stop;

const PANEL_WIDTH: f64 = 430.0;
const HEIGHT: f64 = 340.0;
const LEFT: f64 = 56.0;
const RIGHT: f64 = PANEL_WIDTH - 18.0;
const TOP: f64 = 44.0;
const BOTTOM: f64 = HEIGHT - 52.0;
const INK: &str = "#24292f";
const GRID: &str = "#d8dee4";
/// Blue and orange stay apart for colour-blind readers.
const SERIES: [(Side, &str, &str); 2] = [(Side::Peer, "LBC", "#d55e00"), (Side::Tgsync, "tgsync", "#0072b2")];
const PANELS: [(Stop, &str); 2] =
    [(Stop::Sigterm, "The leader is stopped (SIGTERM)"), (Stop::Sigkill, "The leader dies (SIGKILL)")];

/// `None` until a failover has been measured.
pub fn render(results: &Results) -> Option<String> {
    let points: Vec<Point> = PANELS
        .iter()
        .flat_map(|(signal, _)| SERIES.iter().filter_map(|(side, ..)| results.trace(*side, *signal)))
        .flat_map(|trace| trace.points.iter().copied())
        .collect();
    let axes = Axes::around(&points)?;

    let width = PANEL_WIDTH * PANELS.len() as f64;
    let mut lines = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {HEIGHT}" width="{width}" height="{HEIGHT}" role="img" font-family="sans-serif" font-size="12" fill="{INK}">"#
        ),
        "<title>Lag from an endpoint change to AWS, through a failover</title>".to_owned(),
        r#"<rect width="100%" height="100%" rx="6" fill="white"/>"#.to_owned(),
    ];
    for (place, (signal, title)) in PANELS.into_iter().enumerate() {
        lines.push(format!(r#"<g transform="translate({})">"#, PANEL_WIDTH * place as f64));
        lines.push(format!(r#"<text x="{LEFT}" y="26" font-size="14" font-weight="bold">{title}</text>"#));
        lines.extend(axes.draw());
        let present =
            SERIES.iter().filter_map(|(side, name, colour)| Some((results.trace(*side, signal)?, name, colour)));
        for (row, (trace, name, colour)) in present.enumerate() {
            lines.extend(series(&axes, trace, name, colour, row));
        }
        lines.push("</g>".to_owned());
    }
    lines.push("</svg>\n".to_owned());
    Some(lines.join("\n"))
}

fn series(axes: &Axes, trace: &Trace, name: &str, colour: &str, legend_row: usize) -> Vec<String> {
    let places: Vec<_> = trace.points.iter().map(|point| (axes.x(point.at), axes.y(point.lag))).collect();
    let path: Vec<_> = places.iter().map(|(x, y)| format!("{x:.1},{y:.1}")).collect();
    let dots: String = places.iter().map(|(x, y)| format!(r#"<circle cx="{x:.1}" cy="{y:.1}" r="2"/>"#)).collect();
    let worst = Figure::SigtermLag.format(Value::Exactly(trace.worst()));
    let y = TOP + 18.0 * (legend_row + 1) as f64;
    vec![
        format!(r#"<polyline points="{}" fill="none" stroke="{colour}" stroke-width="1.5"/>"#, path.join(" ")),
        format!(r#"<g fill="{colour}">{dots}</g>"#),
        format!(
            r#"<text x="{RIGHT}" y="{y}" text-anchor="end" font-weight="bold" fill="{colour}">{name}: at worst {worst}</text>"#
        ),
    ]
}

/// One scale for both panels, so that they can be compared.
struct Axes {
    earliest: f64,
    latest: f64,
    highest: f64,
}

impl Axes {
    fn around(points: &[Point]) -> Option<Self> {
        let times = || points.iter().map(|point| point.at);
        let worst = points.iter().map(|point| point.lag).reduce(f64::max)?;
        Some(Self {
            earliest: times().fold(0.0, f64::min),
            latest: times().fold(1.0, f64::max),
            highest: (worst / step(worst)).ceil() * step(worst),
        })
    }

    fn x(&self, at: f64) -> f64 {
        LEFT + (RIGHT - LEFT) * (at - self.earliest) / (self.latest - self.earliest)
    }

    fn y(&self, lag: f64) -> f64 {
        BOTTOM - (BOTTOM - TOP) * lag / self.highest
    }

    fn draw(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for lag in ticks(self.highest) {
            let y = self.y(lag);
            lines.push(format!(r#"<path d="M{LEFT} {y:.1}H{RIGHT}" stroke="{GRID}"/>"#));
            lines.push(format!(r#"<text x="{LEFT}" y="{y:.1}" dx="-6" dy="4" text-anchor="end">{lag}</text>"#));
        }
        for at in ticks(self.latest) {
            lines.push(format!(r#"<text x="{:.1}" y="{BOTTOM}" dy="18" text-anchor="middle">{at}</text>"#, self.x(at)));
        }
        let (across, down) = ((LEFT + RIGHT) / 2.0, (TOP + BOTTOM) / 2.0);
        lines.extend([
            format!(r#"<path d="M{:.1} {TOP}V{BOTTOM}" stroke="{INK}" stroke-dasharray="3 3"/>"#, self.x(0.0)),
            format!(r#"<text x="{across}" y="{BOTTOM}" dy="38" text-anchor="middle">Change made, in seconds after the signal</text>"#),
            format!(r#"<text transform="translate(20 {down}) rotate(-90)" text-anchor="middle">Seconds until it reached AWS</text>"#),
        ]);
        lines
    }
}

fn ticks(limit: f64) -> impl Iterator<Item = f64> {
    (0..).map(move |n| f64::from(n) * step(limit)).take_while(move |tick| *tick <= limit)
}

/// The least round number of seconds that covers `range` in eight steps.
fn step(range: f64) -> f64 {
    [1.0, 2.0, 5.0, 10.0, 20.0, 50.0].into_iter().find(|step| step * 8.0 >= range).unwrap_or(100.0)
}
