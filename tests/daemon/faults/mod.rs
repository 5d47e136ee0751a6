//! Outages, refusals and bad input.
