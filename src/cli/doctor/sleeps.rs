//! Whether each binding's pods sleep for long enough to lose no request when they stop.

use super::{
    Check, Subject, listed,
    workload::{App, Workload},
};
use crate::{config::Config, plan};

pub fn check(workload: &Workload, config: &Config) -> Check {
    let findings: Vec<String> = workload.apps().filter_map(|app| finding(&app, config)).collect();
    if findings.is_empty() {
        return Subject::Sleeps.ok("no binding has a pod that would stop while its load balancer still sends to it");
    }
    let fix = "label the namespace tgsync.dev/safe-drain=enabled and restart the pods. \
               A container with a preStop hook of its own needs the sleep in that hook";
    Subject::Sleeps.warning(listed(&findings), fix)
}

fn finding(app: &App, config: &Config) -> Option<String> {
    let needed = plan::propagation(app.binding, app.group, &config.drain) + *config.drain.slack;
    let shortest = app.pods.iter().map(|(target, pod)| pod.sleep_on(target.port).unwrap_or_default()).min()?;
    if shortest.is_zero() {
        return Some(format!("{} has a pod with no sleep", app.key));
    }
    (shortest < needed)
        .then(|| format!("{} has a pod that sleeps {} s of {} s", app.key, shortest.as_secs(), needed.as_secs()))
}
