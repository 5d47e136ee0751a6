//! The config file. `config/tgsync.yaml` explains every key, and a test keeps it at the defaults.

mod leader;
mod load;
mod published;
mod selector;
mod tenancy;
#[cfg(test)]
mod tests;
mod trust;
mod values;

use std::{
    collections::BTreeMap,
    net::{Ipv6Addr, SocketAddr},
    num::NonZeroU32,
    path::PathBuf,
};

pub use leader::{Leader, own_namespace};
pub use load::{load, load_text};
pub use published::Published;
use selector::Selector;
use serde::{Deserialize, Deserializer, Serialize};
pub use trust::LeaseTrust;
use values::{ClusterName, Count, DnsLabel, Listen, Percent, Rate, Span};

use crate::model::{Name, ObjectKey};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Config {
    pub cluster_name: ClusterName,
    #[serde(default, deserialize_with = "or_default")]
    pub mode: Mode,
    #[serde(default, deserialize_with = "or_default")]
    pub scope: Scope,
    #[serde(default, deserialize_with = "or_default")]
    pub leader: Leader,
    #[serde(default, deserialize_with = "or_default")]
    pub admin: Admin,
    #[serde(default, deserialize_with = "or_default")]
    pub log: Log,
    #[serde(default, deserialize_with = "or_default")]
    pub rate_limits: RateLimits,
    #[serde(default, deserialize_with = "or_default")]
    pub sync: Sync,
    #[serde(default, deserialize_with = "or_default")]
    pub brake: Brake,
    #[serde(default, deserialize_with = "or_default")]
    pub lbc: Lbc,
    #[serde(default, deserialize_with = "or_default")]
    pub audit: Audit,
    #[serde(default, deserialize_with = "or_default")]
    pub nodes: Nodes,
    #[serde(default, deserialize_with = "or_default")]
    pub gates: Gates,
    #[serde(default, deserialize_with = "or_default")]
    pub drain: Drain,
    #[serde(default, deserialize_with = "or_default")]
    pub webhook: Webhook,
    #[serde(default, deserialize_with = "or_default")]
    pub networking: Networking,
    #[serde(default, deserialize_with = "or_default")]
    pub tenancy: Tenancy,

    #[serde(default, deserialize_with = "or_default")]
    pub cache: Cache,
    #[serde(default, deserialize_with = "or_default")]
    pub aws: Aws,
    #[serde(default, deserialize_with = "or_default")]
    pub kubernetes: Kubernetes,
    #[serde(default, deserialize_with = "or_default")]
    pub retry: Retry,
}

/// A key with nothing under it, as is left when all its entries are commented out, keeps its default.
fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(deserializer: D) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// Declares a section of the file, with each key's default beside it.
macro_rules! section {
    ($name:ident { $($(#[$attribute:meta])* $key:ident: $type:ty = $default:expr),* $(,)? }) => {
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(rename_all = "camelCase", deny_unknown_fields, default)]
        pub struct $name {
            $($(#[$attribute])* pub $key: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($key: $default,)* }
            }
        }
    };
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Mode {
    #[default]
    Own,
    Assist,
    Observe,
}

section!(Scope {
    #[serde(deserialize_with = "or_default")]
    namespaces: Vec<DnsLabel> = Vec::new(),
    #[serde(deserialize_with = "or_default")]
    binding_selector: Selector = Selector::default(),
});

impl Scope {
    pub fn namespaces(&self) -> Vec<Name> {
        self.namespaces.iter().map(|namespace| namespace.0.clone()).collect()
    }

    /// Whether a binding in this namespace and with these labels is in it.
    pub fn covers(&self, namespace: &Name, labels: &BTreeMap<String, String>) -> bool {
        self.has_namespace(namespace) && self.binding_selector.matches(labels)
    }

    pub fn has_namespace(&self, namespace: &Name) -> bool {
        self.namespaces.is_empty() || self.namespaces.iter().any(|it| it.0 == *namespace)
    }
}

section!(Lbc {
    lease_namespace: Option<DnsLabel> = None,
    lease_name: DnsLabel = DnsLabel("aws-load-balancer-controller-leader".into()),
    refuse_while_live: bool = true,
    grace: Span = Span::seconds(2),
    read_percent: Percent<1, 100> = Percent::new(30),
});

/// Where to look for LBC's Lease.
#[derive(Clone, Debug)]
pub struct LbcPlaces {
    pub name: Name,
    /// `None` is all of them.
    pub namespace: Option<Name>,
    /// For those who may not look in all.
    pub fallbacks: Vec<Name>,
}

impl Lbc {
    /// `own` is tgsync's Lease. The fallbacks are where earlier releases and their chart granted the right to look.
    pub fn places(&self, own: &ObjectKey) -> LbcPlaces {
        let namespace = self.lease_namespace.as_ref().map(|namespace| namespace.0.clone());
        let mut fallbacks =
            if namespace.is_none() { vec![own.namespace.clone(), "kube-system".into()] } else { vec![] };
        fallbacks.dedup();
        LbcPlaces { name: self.lease_name.0.clone(), namespace, fallbacks }
    }
}

section!(Brake {
    enabled: bool = true,
    floor_percent: Percent<0, 100> = Percent::new(0),
    window: Span<0> = Span::seconds(300),
    recovery_grace: Span<0> = Span::seconds(15),
    backend_grace: Span<0> = Span::seconds(60),
});

section!(Admin {
    listen: Listen = Listen(SocketAddr::new(Ipv6Addr::UNSPECIFIED.into(), 9090)),
    allow_remote: bool = false,
    failing_binding_series: Count<0, 10_000> = Count(0),
});

section!(Log { level: LogLevel = LogLevel::Info, format: LogFormat = LogFormat::Text });

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Text,
    Json,
}

section!(RateLimits {
    #[serde(deserialize_with = "or_default")]
    account: CallBucket = CallBucket::default(),
    #[serde(deserialize_with = "or_default")]
    reads: CallBucket = CallBucket::default(),
    #[serde(deserialize_with = "or_default")]
    registration: WriteBucket = WriteBucket::default(),
    #[serde(deserialize_with = "or_default")]
    tagging: TaggingBucket = TaggingBucket::default(),
    #[serde(deserialize_with = "or_default")]
    ec2_reads: Ec2ReadBucket = Ec2ReadBucket::default(),
    #[serde(deserialize_with = "or_default")]
    ec2_writes: Ec2WriteBucket = Ec2WriteBucket::default(),
    reserve_percent: Percent<0, 90> = Percent::new(25),
    floor_percent: Percent<1, 100> = Percent::new(25),
    takeover_burst: Count<0, 1_000_000> = Count(4),
});

/// Each bucket has defaults of its own, so that a file may give one of its keys and not the other.
macro_rules! bucket {
    ($name:ident, $rate:literal, $burst:literal) => {
        section!($name {
            per_second: Rate = Rate($rate),
            burst: Count<1, 1_000_000> = Count($burst),
        });

        impl $name {
            /// Tokens a second, and the most that can be saved up.
            pub fn size(&self) -> (f64, NonZeroU32) {
                (self.per_second.0, NonZeroU32::new(*self.burst).unwrap_or(NonZeroU32::MIN))
            }
        }
    };
}

bucket!(CallBucket, 10.0, 36);
bucket!(WriteBucket, 4.0, 18);
bucket!(TaggingBucket, 5.0, 5);
bucket!(Ec2ReadBucket, 20.0, 90);
bucket!(Ec2WriteBucket, 5.0, 45);

section!(Sync {
    fail_open: bool = true,
    quiet_period: Span<0> = Span::seconds(1),
    move_grace: Span<0> = Span::seconds(1),
    steady_period: Span<0> = Span::seconds(15),
    foreign_targets: ForeignTargets = ForeignTargets::Keep,
});

/// What is done with targets that a binding did not put in its group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ForeignTargets {
    Keep,
    Remove,
}

section!(Audit {
    enabled: bool = true,
    interval: Span = Span::seconds(60),
    read_percent: Percent<1, 100> = Percent::new(20),
});

section!(Nodes {
    include_control_plane: bool = false,
    exclude_cordoned: bool = false,
    honor_local_traffic_policy: bool = false,
    departure_taints: Vec<Taint> = vec![
        Taint { key: "ToBeDeletedByClusterAutoscaler".into(), effect: None },
        Taint { key: "karpenter.sh/disrupted".into(), effect: Some(TaintEffect::NoSchedule) },
    ],
});

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Taint {
    key: String,
    /// Absent means any.
    #[serde(skip_serializing_if = "Option::is_none")]
    effect: Option<TaintEffect>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::IntoStaticStr)]
enum TaintEffect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

impl Taint {
    pub fn matches(&self, key: &str, effect: &str) -> bool {
        self.key == key && self.effect.is_none_or(|own| <&str>::from(own) == effect)
    }
}

section!(Gates {
    poll_interval: Span = Span::seconds(1),
    read_percent: Percent<1, 100> = Percent::new(60),
    open_when_unchecked: bool = false,
    release_after: Span = Span::seconds(10),
});

section!(Drain {
    propagation: Span<0> = Span::seconds(20),
    network_propagation: Span<0> = Span::seconds(120),
    slack: Span<1000> = Span::seconds(10),
});

section!(Webhook {
    enabled: bool = false,
    replicas: Count<1, 1000> = Count(2),
    listen: Listen = Listen(SocketAddr::new(Ipv6Addr::UNSPECIFIED.into(), 9443)),
    cert_file: PathBuf = "/etc/tgsync/tls/tls.crt".into(),
    key_file: PathBuf = "/etc/tgsync/tls/tls.key".into(),
    certificate_validity: Span<10_000> = Span::seconds(24 * 3600),
    shutdown_delay: Span<0> = Span::seconds(5),
});

section!(Networking {
    restricted_rules: bool = true,
    #[serde(deserialize_with = "or_default")]
    security_group_tags: BTreeMap<String, String> = BTreeMap::new(),
});

section!(Tenancy {
    enabled: bool = false,
    #[serde(deserialize_with = "or_default")]
    rules: Vec<tenancy::Rule> = Vec::new(),
});

section!(Cache {
    tagging_api: bool = true,
    refresh_interval: Span = Span::seconds(60),
    max_groups: Count<1_000, 10_000_000> = Count(50_000),
});

section!(Aws {
    call_timeout: Span = Span::seconds(3),
    read_lag: Span<0> = Span::seconds(2),
    batch_size: Count<1, 1000> = Count(200),
});

section!(Kubernetes {
    request_timeout: Span = Span::seconds(5),
    watch_timeout: Span = Span::seconds(15),
    page_size: Count<1, 10_000> = Count(500),
});

section!(Retry { outage_max_delay: Span = Span::seconds(5), refusal_max_delay: Span = Span::seconds(300) });

/// Keys whose values are each fine, but cannot hold together.
struct Contradiction {
    /// The keys involved. The first that the file sets is the one reported.
    keys: &'static [&'static str],
    message: String,
}

impl Config {
    fn contradiction(&self) -> Option<Contradiction> {
        if self.mode == Mode::Observe && self.webhook.enabled {
            return Some(Contradiction {
                keys: &["webhook.enabled", "mode"],
                message: "mode observe changes nothing, so it serves no webhook; set webhook.enabled to false".into(),
            });
        }
        if !self.tenancy.enabled && !self.tenancy.rules.is_empty() {
            return Some(Contradiction {
                keys: &["tenancy.enabled", "tenancy.rules"],
                message: "these rules would not be enforced; set tenancy.enabled to true, or remove them".into(),
            });
        }
        // Port 0 asks for any free port, so two of those do not clash.
        let admin_port = self.admin.listen.0.port();
        if self.webhook.enabled && self.webhook.listen.0.port() == admin_port && admin_port != 0 {
            return Some(Contradiction {
                keys: &["webhook.listen", "admin.listen"],
                message: "the webhook and the admin server have the same port; change one".into(),
            });
        }
        self.leader.contradiction()
    }
}
