//! Who goes next, and when: queues, ranks and token buckets.

mod audit;
mod backoff;
mod bucket;
mod queue;
mod quota;
mod rank;

pub use audit::Audit;
pub use backoff::{Backoff, Pace};
pub use bucket::Bucket;
pub use queue::Queue;
pub use quota::{Lane, Quota, Served, Ticket, Urgency};
pub use rank::{CheckRank, Class, ReadRank, WriteRank};
