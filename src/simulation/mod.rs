//! Whole replicas in paused time, against seeded faults.
