//! The kinds of value in the config file. Each checks its own range and says what it wants.

use std::{fmt, marker::PhantomData, net::SocketAddr, ops::Deref, time::Duration};

use serde::{Deserialize, Deserializer, Serialize, de};

use crate::model::Name;

/// A value read from a scalar's text, so that `4` and `"4"` mean the same.
pub trait Scalar: Sized {
    fn wanted() -> String;
    fn parse(text: &str) -> Option<Self>;
}

pub fn scalar<'de, D: Deserializer<'de>, T: Scalar>(deserializer: D) -> Result<T, D::Error> {
    struct Visitor<T>(PhantomData<T>);

    impl<T: Scalar> de::Visitor<'_> for Visitor<T> {
        type Value = T;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str(&T::wanted())
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
            let shown: String = text.chars().take(80).collect();
            T::parse(text.trim())
                .ok_or_else(|| E::custom(format!("{shown:?} is not valid here; write {}", T::wanted())))
        }
    }
    deserializer.deserialize_string(Visitor(PhantomData))
}

macro_rules! deserialize_scalar {
    ($name:ident $(<$($parameter:ident),*>)?) => {
        impl<'de $($(, const $parameter: u32)*)?> serde::Deserialize<'de> for $name $(<$($parameter),*>)? {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                $crate::config::values::scalar(deserializer)
            }
        }
    };
}
pub(super) use deserialize_scalar;

/// A duration from `MIN_MS` milliseconds to a day.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span<const MIN_MS: u32 = 10>(Duration);

impl<const MIN_MS: u32> Span<MIN_MS> {
    const SHORTEST: Duration = Duration::from_millis(MIN_MS as u64);
    const LONGEST: Duration = Duration::from_secs(24 * 3600);

    pub fn nearest(duration: Duration) -> Self {
        Self(duration.clamp(Self::SHORTEST, Self::LONGEST))
    }

    pub fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl<const MIN_MS: u32> Scalar for Span<MIN_MS> {
    fn wanted() -> String {
        format!("a duration with its unit, from {MIN_MS}ms to 24h, such as 500ms, 6s or 1m30s")
    }

    // The limit of a day also catches `1M`, which humantime reads as a month and not as a minute.
    fn parse(text: &str) -> Option<Self> {
        // humantime panics if the parts add up to just over the longest duration, which takes over 18 digits.
        if text.bytes().filter(u8::is_ascii_digit).count() > 18 {
            return None;
        }
        let range = Self::SHORTEST..=Self::LONGEST;
        humantime::parse_duration(text).ok().filter(|duration| range.contains(duration)).map(Self)
    }
}
deserialize_scalar!(Span<MIN_MS>);

impl<const MIN_MS: u32> Deref for Span<MIN_MS> {
    type Target = Duration;

    fn deref(&self) -> &Duration {
        &self.0
    }
}

impl<const MIN_MS: u32> fmt::Display for Span<MIN_MS> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

impl<const MIN_MS: u32> Serialize for Span<MIN_MS> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Count<const MIN: u32, const MAX: u32>(pub(super) u32);

impl<const MIN: u32, const MAX: u32> Scalar for Count<MIN, MAX> {
    fn wanted() -> String {
        format!("a whole number from {MIN} to {MAX}")
    }

    // Templates render large or computed integers as `1e+06` and `18.0`.
    fn parse(text: &str) -> Option<Self> {
        let number: f64 = text.parse().ok()?;
        (number.fract() == 0.0 && (f64::from(MIN)..=f64::from(MAX)).contains(&number)).then_some(Self(number as u32))
    }
}
deserialize_scalar!(Count<MIN, MAX>);

impl<const MIN: u32, const MAX: u32> Deref for Count<MIN, MAX> {
    type Target = u32;

    fn deref(&self) -> &u32 {
        &self.0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Percent<const MIN: u32, const MAX: u32>(Count<MIN, MAX>);

impl<const MIN: u32, const MAX: u32> Percent<MIN, MAX> {
    pub(super) fn new(percent: u32) -> Self {
        Self(Count(percent))
    }

    pub fn share(self) -> f64 {
        f64::from(*self.0) / 100.0
    }
}

/// Calls a second.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Rate(pub(super) f64);

impl Scalar for Rate {
    fn wanted() -> String {
        "a number of calls a second from 0.01 to 100000".into()
    }

    fn parse(text: &str) -> Option<Self> {
        text.parse().ok().filter(|rate| (0.01..=100_000.0).contains(rate)).map(Self)
    }
}
deserialize_scalar!(Rate);

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct DnsLabel(pub Name);

impl Scalar for DnsLabel {
    fn wanted() -> String {
        "a Kubernetes name: up to 63 lower-case letters, digits and inner hyphens".into()
    }

    fn parse(text: &str) -> Option<Self> {
        Name::label(text).map(Self)
    }
}
deserialize_scalar!(DnsLabel);

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ClusterName(pub String);

impl Scalar for ClusterName {
    fn wanted() -> String {
        "the cluster's name: 1 to 100 letters, digits, dots, hyphens and underscores".into()
    }

    fn parse(text: &str) -> Option<Self> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        ((1..=100).contains(&text.len()) && text.chars().all(allowed)).then(|| Self(text.into()))
    }
}
deserialize_scalar!(ClusterName);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Listen(pub SocketAddr);

impl Scalar for Listen {
    fn wanted() -> String {
        "an IP address and a port, such as 0.0.0.0:9090 or \"[::]:9090\"".into()
    }

    fn parse(text: &str) -> Option<Self> {
        text.parse().ok().map(Self)
    }
}
deserialize_scalar!(Listen);
