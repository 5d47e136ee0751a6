//! What a seed decides before anything runs.

use std::time::Duration;

use serde_json::json;
use strum::IntoEnumIterator;

use super::{clock::ms, faults::Fault};
use crate::config::Config;

/// A clock that runs fast shortens every wait, so `aws.readLag` is met with a tenth to spare.
pub const LONGEST_READ_LAG: Duration = ms(1800);
/// Targets in a group.
pub const USUAL_QUOTA: usize = 1000;

#[derive(Debug)]
pub struct Setup {
    pub replicas: usize,
    /// The mode is `assist`, and a second controller runs.
    pub assists: bool,
    /// Off in most seeds, where it could hide a leak.
    pub audit: bool,
    /// AWS is slower than the config says, and others change its groups. Only the audit can mend that.
    pub beyond_limits: bool,
    pub brake: bool,
    pub read_lag: Duration,
    pub batch_size: u32,
    /// AWS's quota. In some seeds a group cannot hold all its pods.
    pub targets_per_group: usize,
    pub skewed_clocks: bool,
    /// Each seed has only some, so that those few meet each other often.
    pub faults: Vec<Fault>,
}

impl Setup {
    pub fn draw(random: &mut fastrand::Rng) -> Self {
        let audit = random.u32(..4) == 0;
        let beyond_limits = audit && random.bool();
        let share = random.u32(25..=80);
        let assists = random.u32(..6) == 0;
        let wanted = |fault: &Fault| match fault {
            Fault::DeadLbc | Fault::BusyLbc => assists,
            Fault::Drift => beyond_limits,
            _ => random.u32(..100) < share,
        };
        let mut faults: Vec<Fault> = Fault::iter().filter(wanted).collect();
        faults.push(Fault::Kill);
        let longest_lag = if beyond_limits { ms(5000) } else { LONGEST_READ_LAG }.as_millis() as u64;
        Self {
            replicas: random.usize(2..=3),
            audit,
            beyond_limits,
            assists,
            brake: !assists && random.u32(..4) > 0,
            read_lag: ms(if random.u32(..3) == 0 { 0 } else { random.u64(..=longest_lag) }),
            batch_size: if random.u32(..5) == 0 { 2 } else { 200 },
            targets_per_group: if random.u32(..6) == 0 { 4 } else { USUAL_QUOTA },
            skewed_clocks: random.bool(),
            faults,
        }
    }

    /// The defaults, but for the waits that would outlast a run.
    pub fn config(&self) -> Config {
        let config = json!({
            "clusterName": "simulated",
            "mode": if self.assists { "assist" } else { "own" },
            "audit": {"enabled": self.audit, "interval": "10s"},
            "aws": {"batchSize": self.batch_size.to_string()},
            "brake": {"enabled": self.brake, "recoveryGrace": "5s", "backendGrace": "12s"},
            "sync": {"steadyPeriod": "2s"},
            "webhook": {"replicas": self.replicas.to_string()},
            "retry": {"refusalMaxDelay": "8s"},
        });
        serde_json::from_value(config).expect("the config is valid")
    }
}
