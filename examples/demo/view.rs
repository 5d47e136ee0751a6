//! The output: events above a live panel on a terminal, and plain lines anywhere else.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::status::{Role, Status, WINDOW};

pub struct View {
    started: Instant,
    panel: Option<ProgressBar>,
}

impl View {
    pub fn new() -> Self {
        let target = ProgressDrawTarget::stdout();
        let panel = (io::stdout().is_terminal() && !target.is_hidden()).then(|| {
            let style = ProgressStyle::with_template("{msg}").expect("the template is valid");
            ProgressBar::with_draw_target(None, target).with_style(style)
        });
        Self { started: Instant::now(), panel }
    }

    /// How often to call [`Self::status`].
    pub fn refresh_interval(&self) -> Duration {
        Duration::from_millis(if self.panel.is_some() { 200 } else { 2000 })
    }

    /// A line that stays, with the time since the start.
    pub fn event(&self, text: &str) {
        self.print(&format!("[{:5.1}s] {text}", self.started.elapsed().as_secs_f64()));
    }

    pub fn print(&self, text: &str) {
        // A reader that has gone away is no reason to stop half way.
        let write = || drop(writeln!(io::stdout(), "{text}"));
        match &self.panel {
            Some(panel) => panel.suspend(write),
            None => write(),
        }
    }

    /// Passing news, which only a terminal shows.
    pub fn progress(&self, text: String) {
        if let Some(panel) = &self.panel {
            panel.set_message(text);
        }
    }

    pub fn status(&self, status: &Status) {
        match &self.panel {
            Some(panel) => panel.set_message(draw_panel(status)),
            None => self.event(&draw_line(status)),
        }
    }

    pub fn clear(&self) {
        self.progress(String::new());
    }
}

impl Drop for View {
    fn drop(&mut self) {
        if let Some(panel) = &self.panel {
            panel.finish_and_clear();
        }
    }
}

fn draw_panel(status: &Status) -> String {
    let Status { replicas, total, recent, .. } = status;
    let rate = |calls| f64::from(calls) / WINDOW.as_secs_f64();
    let mut rows: Vec<_> = replicas.iter().map(|replica| (&*replica.name, role(&replica.role))).collect();
    rows.extend([
        ("lag", lag(status)),
        ("AWS writes", format!("{:4.1}/s  {} in all", rate(recent.writes), total.writes)),
        ("AWS reads", format!("{:4.1}/s  {} in all", rate(recent.reads), total.reads)),
        ("throttled", total.throttled.to_string()),
    ]);
    rows.iter().map(|(label, value)| format!("\n  {label:<12}{value}")).collect()
}

fn draw_line(status: &Status) -> String {
    let leader = status.replicas.iter().find(|replica| matches!(replica.role, Role::Leader { .. }));
    format!(
        "  {} | lag {} | AWS {} writes, {} reads, {} throttled",
        leader.map_or("no leader".to_owned(), |leader| format!("{} {}", leader.name, role(&leader.role))),
        lag(status),
        status.total.writes,
        status.total.reads,
        status.total.throttled,
    )
}

fn role(role: &Role) -> String {
    match role {
        Role::Leader { bindings, pending } => {
            format!("leads {bindings} bindings, {pending} pending")
        }
        Role::Standby => "warm standby".to_owned(),
        Role::Starting => "not ready".to_owned(),
        Role::Down => "down".to_owned(),
    }
}

fn lag(Status { lag, .. }: &Status) -> String {
    let median = lag.median.map_or("-".to_owned(), duration);
    match lag.oldest {
        Some(oldest) => format!("median {median}, {} waiting for up to {}", lag.waiting, duration(oldest)),
        None => format!("median {median}"),
    }
}

pub fn duration(duration: Duration) -> String {
    match duration.as_millis() {
        millis @ ..1000 => format!("{millis} ms"),
        _ => format!("{:.2} s", duration.as_secs_f64()),
    }
}
