//! A webhook's `caBundle`, in which each replica lists its own certificates.
//!
//! A replica's entry is a PEM block under a line such as `# tgsync 2027-01-01T00:00:00Z OWNER`, which readers of
//! PEM skip. Whatever else is in the bundle is somebody else's, and stays.

use crate::{cluster::lease::ListenerId, model::Timestamp};

const HEADING: &str = "# tgsync ";
const END: &str = "-----END CERTIFICATE-----\n";
/// Pods that come and go by the thousand must not grow a webhook configuration past what etcd stores.
const MOST_ENTRIES: usize = 200;

#[derive(Clone, Debug)]
pub struct Entry {
    pub expires_at: Timestamp,
    /// No two processes that run have the same.
    pub owner: ListenerId,
    pub pem: String,
}

impl Entry {
    fn parse(block: &str) -> Option<Self> {
        let (heading, pem) = block.strip_prefix(HEADING)?.split_once('\n')?;
        let (expires_at, owner) = heading.split_once(' ')?;
        Some(Self { expires_at: expires_at.parse().ok()?, owner: ListenerId(owner.into()), pem: pem.into() })
    }

    fn block(&self) -> String {
        format!("{HEADING}{} {}\n{}", self.expires_at, self.owner.0, self.pem)
    }
}

/// `bundle` with all of `own` in it, or `None` if it has them.
///
/// Only a replica that has to write tidies up, so replicas whose clocks disagree do not keep undoing each other's work.
pub fn with_entries(bundle: &str, own: &[&Entry], now: Timestamp) -> Option<String> {
    if own.iter().all(|entry| bundle.contains(&entry.pem)) {
        return None;
    }
    let mut foreign = String::new();
    let mut entries = Vec::new();
    for block in bundle.split_inclusive(END) {
        match Entry::parse(block) {
            Some(entry) => entries.push(entry),
            None => foreign.push_str(block),
        }
    }
    entries.retain(|entry| entry.expires_at > now && own.iter().all(|it| it.owner != entry.owner));
    entries.extend(own.iter().copied().cloned());
    let newest = &entries[entries.len().saturating_sub(MOST_ENTRIES)..];
    Some(newest.iter().map(Entry::block).chain([foreign]).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn entry(owner: &str, expiry: i64) -> Entry {
        let pem = format!("-----BEGIN CERTIFICATE-----\n{owner}{expiry}\n{END}");
        Entry { expires_at: at(expiry), owner: ListenerId(owner.into()), pem }
    }

    #[test]
    fn a_replica_replaces_its_own_entries_and_drops_only_those_of_others_that_have_expired() {
        let (former, expired, live, new) = (entry("a", 90), entry("b", 10), entry("c", 90), entry("a", 99));
        let before = [former.block(), expired.block(), live.block()].concat();
        let after = with_entries(&before, &[&new], at(50)).unwrap();
        assert_eq!(after, [live.block(), new.block()].concat());
        assert_eq!(with_entries(&after, &[&new], at(95)), None, "an expiry alone is worth no write");
    }

    #[test]
    fn what_somebody_else_put_there_stays_however_it_is_written() {
        let pem = entry("other", 0).pem;
        for foreign in [pem.clone(), pem.trim_end().into(), pem.replace('\n', "\r\n"), "# tgsync ?\n".into()] {
            let (first, second) = (entry("a", 90), entry("b", 90));
            let once = with_entries(&foreign, &[&first], at(50)).unwrap();
            let twice = with_entries(&once, &[&second], at(50)).unwrap();
            assert_eq!(twice, [first.block(), second.block(), foreign].concat());
        }
    }

    #[test]
    fn the_oldest_entries_make_room() {
        let mut bundle = String::new();
        for number in 0..=MOST_ENTRIES {
            bundle = with_entries(&bundle, &[&entry(&format!("pod-{number}-"), 90)], at(50)).unwrap();
        }
        assert_eq!(bundle.matches(END).count(), MOST_ENTRIES);
        assert!(bundle.starts_with(&entry("pod-1-", 90).block()));
    }
}
