//! How long a container's preStop hook sleeps, which is how long it serves on once its pod is deleted.

use std::time::Duration;

use serde::Deserialize;

/// In whole seconds. The default stands for no hook, and for one that is not known to sleep.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Sleep(u16);

impl Sleep {
    pub(super) fn of_seconds(seconds: i64) -> Self {
        Self(seconds.max(0).try_into().unwrap_or(u16::MAX))
    }

    pub fn duration(self) -> Option<Duration> {
        (self.0 > 0).then(|| Duration::from_secs(self.0.into()))
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Lifecycle {
    pre_stop: Option<Hook>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Hook {
    sleep: NativeSleep,
    exec: Exec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NativeSleep {
    seconds: i64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Exec {
    command: Vec<String>,
}

impl Lifecycle {
    pub(super) fn has_pre_stop(&self) -> bool {
        self.pre_stop.is_some()
    }

    pub(super) fn sleep(&self) -> Sleep {
        let Some(Hook { sleep, exec }) = &self.pre_stop else { return Sleep::default() };
        Sleep::of_seconds(seconds_slept_by(&exec.command).unwrap_or(sleep.seconds))
    }
}

/// The longest `sleep N` in a command, or in the script that it gives to a shell.
fn seconds_slept_by(command: &[String]) -> Option<i64> {
    let is_separator = |c: char| c.is_whitespace() || ";&|()'\"".contains(c);
    let words = || command.iter().flat_map(|part| part.split(is_separator)).filter(|word| !word.is_empty());
    let sleeps = words().zip(words().skip(1)).filter(|(program, _)| program.rsplit('/').next() == Some("sleep"));
    let seconds = |argument: &str| match argument.parse::<f64>() {
        Ok(seconds) => Some(seconds as i64),
        Err(_) => humantime::parse_duration(argument).ok()?.as_secs().try_into().ok(),
    };
    sleeps.filter_map(|(_, argument)| seconds(argument)).max()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_sleep_is_found_in_each_way_that_people_write_one() {
        let exec = |command: &[&str]| json!({"exec": {"command": command}});
        for (hook, seconds) in [
            (json!({"sleep": {"seconds": 15}}), 15),
            (exec(&["sleep", "15"]), 15),
            (exec(&["/bin/sleep", "1m"]), 60),
            (exec(&["/bin/sh", "-c", "touch /tmp/stop;sleep 15s && nginx -s quit"]), 15),
            (exec(&["sh", "-c", "sleep 7.5; while pgrep app; do sleep 1; done"]), 7),
            (exec(&["sh", "-c", "sleep $DELAY"]), 0),
            (exec(&["nosleep", "15"]), 0),
            (exec(&["sleep", "infinity"]), u16::MAX),
            (exec(&["sleep", "-3"]), 0),
            (json!({"httpGet": {"port": 80}}), 0),
        ] {
            let lifecycle: Lifecycle = serde_json::from_value(json!({"preStop": hook})).unwrap();
            assert_eq!(lifecycle.sleep(), Sleep(seconds), "{hook}");
        }
    }
}
