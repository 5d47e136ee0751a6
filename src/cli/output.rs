//! Tables, JSON and progress bars. Text from the cluster or AWS never gets to drive the terminal.

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
    time::Duration,
};

use comfy_table::{Cell, Color, ContentArrangement, presets};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

use super::{args::Format, exit::Exit};
use crate::model::{Now, Timestamp};

/// What a command found. Its fields are the JSON.
pub trait Report: Serialize {
    fn write(&self, page: &mut Page);
    fn exit(&self) -> Exit;
}

pub fn show(report: &impl Report, format: Format) -> anyhow::Result<Exit> {
    let text = match format {
        Format::Json => json(report)?,
        Format::Table => {
            let mut page = Page::default();
            report.write(&mut page);
            page.0
        }
    };
    print(text.as_bytes())?;
    Ok(report.exit())
}

pub fn print(bytes: &[u8]) -> io::Result<()> {
    match io::stdout().write_all(bytes) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}

/// Control characters, and those that reorder the text around them.
fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escaped(text: &str, escape: impl Fn(char) -> String) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unsafe(c) {
            safe.push_str(&escape(c));
        } else {
            safe.push(c);
        }
    }
    safe
}

/// The text as one line that cannot drive the terminal.
pub fn clean(text: impl Display) -> String {
    escaped(&text.to_string(), |c| c.escape_default().to_string())
}

fn json(value: &impl Serialize) -> serde_json::Result<String> {
    // serde_json escapes only ASCII's control characters. The newlines that it leaves are its own layout.
    let escape = |c: char| if c == '\n' { c.into() } else { format!("\\u{:04x}", u32::from(c)) };
    Ok(escaped(&serde_json::to_string_pretty(value)?, escape) + "\n")
}

const LABEL_WIDTH: usize = 14;

/// Text for people.
#[derive(Default)]
pub struct Page(String);

impl Page {
    pub fn line(&mut self, text: impl Display) {
        self.0 += &clean(text);
        self.0.push('\n');
    }

    pub fn field(&mut self, label: &str, value: impl Display) {
        self.line(format_args!("{:<LABEL_WIDTH$}{value}", format!("{label}:")));
    }

    /// A further line of the last field.
    pub fn more(&mut self, value: impl Display) {
        self.line(format_args!("{:LABEL_WIDTH$}{value}", ""));
    }

    pub fn gap(&mut self) {
        if !self.0.is_empty() && !self.0.ends_with("\n\n") {
            self.0.push('\n');
        }
    }

    /// Wraps to fit a terminal. In a pipe, each row is one line. Without rows it prints nothing.
    pub fn table<const N: usize>(&mut self, header: [&str; N], rows: impl IntoIterator<Item = [Cell; N]>) {
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
        if table.is_empty() {
            return;
        }
        // A terminal that does not know its size reports no columns.
        if table.width().is_some_and(|width| width > 0) {
            table.set_content_arrangement(ContentArrangement::Dynamic);
        }
        for column in table.column_iter_mut() {
            column.set_padding((0, 2));
        }
        self.gap();
        self.0 += &table.trim_fmt();
        self.0 += "\n\n";
    }
}

pub fn cell(text: impl Display) -> Cell {
    Cell::new(clean(text))
}

pub fn cell_or_dash(text: Option<impl Display>) -> Cell {
    text.map_or_else(|| cell("-"), cell)
}

#[derive(Clone, Copy)]
pub enum Tone {
    Good,
    Notable,
    Bad,
}

pub fn toned(text: impl Display, tone: Tone) -> Cell {
    if std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty()) {
        return cell(text);
    }
    cell(text).fg(match tone {
        Tone::Good => Color::Green,
        Tone::Notable => Color::Yellow,
        Tone::Bad => Color::Red,
    })
}

/// A count with its noun, as in "1 binding" and "2 bindings".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn joined(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// A reason, and its message if it has one.
pub fn headed(reason: &str, message: &str) -> String {
    if message.is_empty() { reason.into() } else { format!("{reason}: {message}") }
}

/// A length of time in its largest useful unit.
pub fn span(seconds: u64) -> String {
    match seconds {
        ..120 => format!("{seconds}s"),
        120..7200 => format!("{}m", seconds / 60),
        7200..172_800 => format!("{}h", seconds / 3600),
        _ => format!("{}d", seconds / 86_400),
    }
}

/// How long it is until then, in whole seconds.
pub fn seconds_until(time: Timestamp) -> u64 {
    time.duration_since(Now::read().wall).as_secs().try_into().unwrap_or_default()
}

pub fn ago(time: Timestamp) -> String {
    format!("{} ago", span(Now::read().wall.duration_since(time).as_secs().try_into().unwrap_or_default()))
}

/// A spinner on standard error, if that is a terminal. It is wiped when dropped.
pub fn spinner(message: impl Display) -> ProgressBar {
    progress(message, "{spinner} {msg} ({elapsed})")
}

pub fn bar(message: impl Display) -> ProgressBar {
    progress(message, "{msg} {wide_bar} {pos}/{len} ({elapsed})")
}

fn progress(message: impl Display, template: &str) -> ProgressBar {
    if !io::stderr().is_terminal() {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner());
    let bar = ProgressBar::new(0).with_style(style).with_message(clean(message));
    bar.enable_steady_tick(Duration::from_millis(120));
    bar
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "a\x1b[2J\n\u{9b}\u{202e}é";

    #[test]
    fn text_is_inert_in_tables_and_unchanged_by_a_trip_through_json() {
        assert_eq!(clean(HOSTILE), r"a\u{1b}[2J\n\u{9b}\u{202e}é");
        let printed = json(&[HOSTILE]).unwrap();
        assert!(printed.chars().all(|c| c == '\n' || !is_unsafe(c)), "{printed:?}");
        assert_eq!(serde_json::from_str::<[String; 1]>(&printed).unwrap(), [HOSTILE]);
    }

    #[test]
    fn the_lines_of_a_field_align_under_one_label() {
        let mut page = Page::default();
        page.field("Record", "written");
        page.more("Ready");
        assert_eq!(page.0, "Record:       written\n              Ready\n");
    }
}
