//! The commands that look at a cluster or change it.
