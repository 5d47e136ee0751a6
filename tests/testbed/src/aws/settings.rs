//! What can be tuned, including both answers to each question that AWS leaves open.

use std::time::Duration;

/// The size of one token bucket.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quota {
    pub capacity: u32,
    pub per_second: f64,
}

impl Quota {
    pub const fn new(capacity: u32, per_second: f64) -> Self {
        Self { capacity, per_second }
    }
}

/// The default is what benchmarks use: AWS's published buckets and 50 ms a call. Every account
/// has buckets of its own, of these sizes.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Half passes before a call takes effect, and half after.
    pub latency: Duration,
    /// Every ELBv2 call, on top of its category. `None`, here and below, never throttles.
    pub account: Option<Quota>,
    /// RegisterTargets and DeregisterTargets.
    pub registration: Option<Quota>,
    /// The ELBv2 Describe calls.
    pub reads: Option<Quota>,
    /// GetResources.
    pub tagging: Option<Quota>,
    /// Each EC2 Describe action on its own.
    pub ec2: Option<Quota>,
    /// In its place, each listing of instances, interfaces or security groups with neither filter nor paging.
    pub ec2_unfiltered: Option<Quota>,
    /// The actions that change a security group's rules, each on its own.
    pub ec2_writes: Option<Quota>,
    /// AssumeRole.
    pub sts: Option<Quota>,
    /// ELBv2 documents `ThrottlingException`, but `Throttling` is what users see.
    pub throttle_code: String,
    /// A throttled call still takes up to a token from each of its buckets.
    pub throttled_calls_cost_tokens: bool,
    /// Tokens arrive once a second instead of continuously.
    pub stepped_refill: bool,
    pub targets_per_group: usize,
    /// A Network Load Balancer's quota, as if each group had its own balancer. With cross-zone on, it is for all zones together.
    pub targets_per_zone: Option<usize>,
    pub draining_counts_against_quota: bool,
    /// DeregisterTargets checks zones as RegisterTargets does.
    pub deregistration_needs_zone: bool,
    /// `InvalidTarget` says which targets of the batch it is about.
    pub names_invalid_targets: bool,
    /// It names only the first of them.
    pub names_one_invalid_target: bool,
    /// How long a write stays invisible to DescribeTargetHealth.
    pub read_lag: Duration,
    /// How long a new target is `initial` before it turns `healthy`.
    pub health_check_delay: Duration,
    /// How long a deregistered target is `draining`.
    pub deregistration_delay: Duration,
    /// How long GetResources goes on listing a deleted group.
    pub deleted_groups_linger: Duration,
    /// GetResources opens with an empty page, and fills the others by half.
    pub short_tagging_pages: bool,
    /// The longest that assumed credentials last. Unlike in AWS it can be seconds, so a test can outlive them.
    pub session_lifetime: Duration,
    /// Inbound rules of each address family.
    pub rules_per_security_group: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            latency: Duration::from_millis(50),
            account: Some(Quota::new(40, 10.0)),
            registration: Some(Quota::new(20, 4.0)),
            reads: Some(Quota::new(40, 10.0)),
            tagging: Some(Quota::new(15, 15.0)),
            ec2: Some(Quota::new(100, 20.0)),
            ec2_unfiltered: Some(Quota::new(50, 10.0)),
            ec2_writes: Some(Quota::new(50, 5.0)),
            sts: Some(Quota::new(600, 600.0)),
            throttle_code: "Throttling".to_owned(),
            throttled_calls_cost_tokens: false,
            stepped_refill: false,
            targets_per_group: 1000,
            targets_per_zone: None,
            draining_counts_against_quota: false,
            deregistration_needs_zone: false,
            names_invalid_targets: true,
            names_one_invalid_target: false,
            read_lag: Duration::ZERO,
            health_check_delay: Duration::from_secs(5),
            deregistration_delay: Duration::from_secs(300),
            deleted_groups_linger: Duration::from_secs(3 * 3600),
            short_tagging_pages: false,
            session_lifetime: Duration::from_secs(3600),
            rules_per_security_group: 60,
        }
    }
}

impl Settings {
    /// The defaults without any throttling.
    pub fn unlimited() -> Self {
        Self {
            account: None,
            registration: None,
            reads: None,
            tagging: None,
            ec2: None,
            ec2_unfiltered: None,
            ec2_writes: None,
            sts: None,
            ..Self::default()
        }
    }
}
