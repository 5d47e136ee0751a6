//! What a load balancer's health checks say of a registered target.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Health {
    Healthy,
    /// Its first checks are under way.
    Initial,
    /// It fails its checks, or its instance, address or zone is unusable.
    Unhealthy,
    /// No load balancer uses the group, or its health checks are off.
    Unchecked,
    /// AWS's own checks have failed, or it gives a state that tgsync does not know.
    Unavailable,
    #[default]
    NotReported,
}
