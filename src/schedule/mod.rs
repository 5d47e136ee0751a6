//! Who goes next, and when: queues, ranks and token buckets.

mod audit;
mod backoff;
mod bucket;
mod drain;
mod fair_queue;
mod polls;
mod pool;
mod queue;
mod quota;
mod rank;
mod retry;
mod writes;

pub use audit::Audit;
pub use backoff::{Backoff, Pace};
pub use bucket::Bucket;
pub use drain::{Deadlines, DrainBacklog, MARGIN, Removals};
pub use fair_queue::Owned;
pub use polls::{Poll, PollQueue};
pub use pool::{Pool, Slot};
pub use queue::Queue;
pub use quota::{HANGS_AFTER, Lane, Quota, Served, Ticket, Urgency};
pub use rank::{Attempt, CheckRank, Class, ReadRank, Turn, WriteRank};
pub use retry::{PERSISTENT, RetryRank};
pub use writes::{SHARE_OF_REMOVALS, WriteQueue};
