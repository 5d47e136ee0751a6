//! Which binding is meant, by a name that may be its group's.

use anyhow::bail;

use crate::{
    cli::{
        args::{self, Common, Reference},
        exit::Exit,
        session::{Session, record_of},
    },
    cluster::{binding::Binding, feeds::Kind, requests},
    model::{Arn, GroupName, GroupRef, ObjectKey},
};

#[derive(Clone)]
pub enum Which {
    /// A bare name may also be a group's.
    Binding(Reference),
    Group(GroupRef),
}

impl Which {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        if text.starts_with("arn:") {
            let arn =
                Arn::parse(text).ok_or("an ARN is arn:aws:elasticloadbalancing:REGION:ACCOUNT:targetgroup/NAME/ID")?;
            return Ok(Self::Group(GroupRef::Arn(arn)));
        }
        let as_group = |error| GroupName::parse(text).map(|name| Self::Group(GroupRef::Name(name))).ok_or(error);
        args::reference(text).map(Self::Binding).or_else(as_group)
    }

    pub async fn resolve(&self, session: &Session, common: &Common) -> anyhow::Result<ObjectKey> {
        let reference = match self {
            Self::Binding(reference) => reference,
            Self::Group(group) => {
                let Some(key) = binding_of(group, session, common).await? else {
                    let message =
                        format!("no binding has the group {}; `tgsync status -A -o json` lists them", group.as_str());
                    bail!(Exit::UnknownBinding.because(message));
                };
                return Ok(key);
            }
        };
        let key = reference.key(common, &session.namespace);
        let Some(name) = GroupName::parse(reference.name.as_str()).filter(|_| reference.namespace.is_none()) else {
            return key;
        };
        if let Ok(key) = &key
            && let Ok(Some(_)) =
                session.fetch::<Binding>(requests::path(Kind::Binding, Some(&key.namespace)), &key.name).await
        {
            return Ok(key.clone());
        }
        // If it is no group either, the error is the one for a binding.
        binding_of(&GroupRef::Name(name), session, common).await.ok().flatten().map_or(key, Ok)
    }
}

/// The oldest that names or holds the group, which is the one that manages it.
async fn binding_of(group: &GroupRef, session: &Session, common: &Common) -> anyhow::Result<Option<ObjectKey>> {
    let coverage = session.cover(common.namespace.as_ref())?;
    let (bindings, records) =
        futures::try_join!(session.list::<Binding>(Kind::Binding, &coverage), session.records(&coverage))?;
    let has_it = |(key, binding): &(&ObjectKey, &Binding)| {
        let recorded = record_of(&records, key, binding).and_then(|record| record.spec.target_group.as_ref());
        let names_it = match (group, &binding.group) {
            (GroupRef::Arn(arn), _) => binding.names(arn),
            (GroupRef::Name(_), Some(GroupRef::Arn(arn))) => group.matches(arn),
            (GroupRef::Name(_), named) => named.as_ref() == Some(group),
        };
        names_it || recorded.is_some_and(|recorded| group.matches(&recorded.arn))
    };
    Ok(bindings.iter().filter(has_it).min_by_key(|(_, binding)| binding.created_at).map(|(key, _)| key.clone()))
}
