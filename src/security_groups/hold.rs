//! Adds holders to rules that exist already: this cluster to another's, and kept targets to those they need.

use super::{
    description::{self, Holder},
    existing::Marked,
    gateway::CallError,
    group::Group,
    group_calls::GroupCalls,
};
use crate::aws::ec2::{GroupId, Rule};

/// Each note takes a place in the group's quota, so no more than this many on one rule name a target group.
const MOST_TARGET_NOTES: usize = 3;

/// The group must just have been read, as a description is replaced whole.
pub async fn add_missing_holders(calls: &mut GroupCalls<'_>, id: &GroupId, group: &mut Group) -> Result<(), CallError> {
    let mut result = Ok(());
    for (rule, holder) in group.missing_holders() {
        match add_holder(calls, id, group, rule, holder).await {
            Ok(()) => {}
            // The next may need no note, or one that fits.
            Err(error) if error.is_final() => result = Err(error),
            Err(error) => return Err(error),
        }
    }
    result
}

/// Names the holder in the rule's description. If that is too long or may not be changed, adds a note.
async fn add_holder(
    calls: &mut GroupCalls<'_>,
    id: &GroupId,
    group: &mut Group,
    rule: Rule,
    holder: Holder,
) -> Result<(), CallError> {
    let Some(marked) = group.existing().marked().get(&rule) else { return Ok(()) };
    if marked.is_held_by(&Holder::UnknownTargets) {
        return Ok(());
    }
    let named = marked.named.iter().chain([&holder]).cloned().collect();
    let note_text = description::of_note(&rule.source, &holder_for_note(marked, holder));
    if let Some(text) = description::fitted(&named) {
        match calls.set_descriptions(id, group, &[(rule.clone(), text)]).await {
            Err(error) if error.is_final() => {}
            result => return result,
        }
    }
    let note = Rule { source: group.existing().free_note_source(), ..rule };
    calls.add_note(id, group, (note, note_text)).await
}

fn holder_for_note(marked: &Marked, holder: Holder) -> Holder {
    let target_notes = marked.notes.iter().filter(|note| note.holder.is_targets()).count();
    if holder.is_targets() && target_notes >= MOST_TARGET_NOTES { Holder::UnknownTargets } else { holder }
}
