//! The writes that take holders off rules. A rule is revoked when its last holder goes. No I/O.

use super::{
    description::{self, Holder, Holders},
    existing::{ExistingRules, Marked},
};
use crate::aws::ec2::{Described, Rule};

#[derive(Default)]
pub struct Cleanup {
    pub revoke: Vec<Described>,
    /// Rules that stay, with their new descriptions.
    pub reword: Vec<Described>,
}

impl Cleanup {
    /// Takes this cluster off the rules in `given_up`, and `released` off all of its rules.
    pub fn plan(existing: &ExistingRules, given_up: &[Rule], released: &Holders) -> Self {
        let mut cleanup = Self::default();
        cleanup.revoke.extend(existing.stray_notes().map(|note| note.rule.clone()));
        for (rule, marked) in existing.ours() {
            let is_given_up = given_up.contains(rule);
            cleanup
                .take_off(rule, marked, |holder| released.contains(holder) || (is_given_up && existing.is_us(holder)));
        }
        cleanup
    }

    pub fn is_empty(&self) -> bool {
        self.revoke.is_empty() && self.reword.is_empty()
    }

    fn take_off(&mut self, rule: &Rule, marked: &Marked, goes: impl Fn(&Holder) -> bool) {
        self.revoke.extend(marked.notes.iter().filter(|note| goes(&note.holder)).map(|note| note.rule.clone()));
        let Some(heir) = marked.holders().find(|holder| !goes(holder)) else {
            self.revoke.push((rule.clone(), marked.description.clone()));
            return;
        };
        if !marked.named.iter().any(&goes) {
            return;
        }
        let mut named: Holders = marked.named.iter().filter(|holder| !goes(holder)).cloned().collect();
        // If only notes are left, one of them moves in. The bare marker would mean a holder that nobody speaks for.
        named.insert(heir.clone());
        self.reword.push((rule.clone(), description::of_rule(&named)));
    }
}
