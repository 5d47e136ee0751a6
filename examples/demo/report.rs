//! What the demo leaves on the screen.

use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use comfy_table::Table;
use comfy_table::presets::ASCII_MARKDOWN;
use testbed::{Daemon, Fleet, Testbed};

use crate::view::duration;

/// Times count from the signal.
pub struct Takeover {
    pub signal: &'static str,
    pub successor: String,
    pub leading_after: Duration,
    /// When a change made just after the signal took effect in AWS.
    pub serving_after: Duration,
    /// Until the backlog was gone.
    pub throttled: u32,
}

pub fn takeovers(takeovers: &[Takeover]) -> String {
    let mut table = Table::new();
    table.load_style(ASCII_MARKDOWN);
    table.set_header(["Leader got", "Successor", "Leads after", "Next change in AWS after", "Throttled"]);
    for takeover in takeovers {
        table.add_row([
            takeover.signal.to_owned(),
            takeover.successor.clone(),
            duration(takeover.leading_after),
            duration(takeover.serving_after),
            takeover.throttled.to_string(),
        ]);
    }
    format!("\n{table}\n")
}

/// Lines to paste into another shell.
pub fn environment(bed: &Testbed, kubectl: &Path, daemons: &[Rc<Daemon>]) -> String {
    let [ours, kubectl] = [bed.binary(), kubectl].map(|program| quote_path(program.parent().unwrap_or(program)));
    let mut lines = vec![
        format!("export PATH={ours}:\"$PATH\":{kubectl}"),
        format!("export KUBECONFIG={}", quote_path(bed.cluster.kubeconfig())),
    ];
    let aws = bed.aws.env("shell");
    lines.extend(aws.iter().map(|(key, value)| format!("export {key}={}", quote(value))));
    lines.push(format!("\nkubectl get targetgroupsyncs --namespace {}", Fleet::NAMESPACE));
    lines.push("kubectl get leases".to_owned());
    for daemon in daemons {
        lines.extend([
            format!("\n# {}, process {}", daemon.name(), daemon.pid()),
            format!("tgsync config check {}", quote_path(daemon.config_path())),
            format!("curl http://{}/metrics", daemon.admin_address()),
            format!("tail {}", quote_path(daemon.log_path())),
        ]);
    }
    format!("\n{}\n", lines.join("\n"))
}

fn quote_path(path: &Path) -> String {
    quote(&path.to_string_lossy())
}

fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
