//! Ids, filters and pages, which work alike in all of EC2's Describe calls.

use std::collections::BTreeMap;
use std::ops::Bound;

use crate::aws::api::ApiError;
use crate::aws::network::{Filter, Page, Selection};

const MAX_FILTER_VALUES: usize = 200;

/// Reads the values that one filter compares.
pub(super) type Field<'a, T> = Box<dyn Fn(&T) -> Vec<String> + 'a>;

pub(super) trait Resource: Clone {
    /// What error messages call it.
    const NOUN: &str;
    const NOT_FOUND: &str;

    /// `None` if there is no such filter.
    fn field(filter: &str) -> Option<Field<'_, Self>>;

    fn not_found(id: &str) -> ApiError {
        ApiError::new(400, Self::NOT_FOUND, format!("The {} '{id}' does not exist", Self::NOUN))
    }
}

/// One unknown id fails the call, whereas a filter that matches nothing does not. A token is the last id seen.
pub(super) fn select<T: Resource>(
    all: &BTreeMap<String, T>,
    visible: impl Fn(&T) -> bool,
    selection: &Selection,
) -> Result<Page<T>, ApiError> {
    let size = page_size(selection)?;
    let fields = fields::<T>(&selection.filters)?;
    if let Some(id) = selection.ids.iter().find(|id| !all.get(*id).is_some_and(&visible)) {
        return Err(T::not_found(id));
    }
    let start = match &selection.token {
        None => Bound::Unbounded,
        Some(token) if all.contains_key(token) => Bound::Excluded(token),
        Some(_) => return Err(ApiError::new(400, "InvalidPaginationToken", "The pagination token is not valid")),
    };
    let mut matching = all.range::<String, _>((start, Bound::Unbounded)).filter(|(id, item)| {
        visible(item)
            && (selection.ids.is_empty() || selection.ids.contains(id))
            && fields.iter().zip(&selection.filters).all(|(field, filter)| matches(filter, &field(item)))
    });
    let page: Vec<_> = matching.by_ref().take(size).collect();
    let next_token = matching.next().and(page.last()).map(|(id, _)| (*id).clone());
    Ok(Page { items: page.into_iter().map(|(_, item)| item.clone()).collect(), next_token })
}

fn page_size(selection: &Selection) -> Result<usize, ApiError> {
    match selection.max_results {
        None => Ok(usize::MAX),
        Some(_) if !selection.ids.is_empty() => {
            Err(ApiError::new(400, "InvalidParameterCombination", "Ids cannot be used with the parameter maxResults"))
        }
        Some(size @ 5..=1000) => Ok(size as usize),
        Some(_) => Err(ApiError::invalid_value("maxResults must be between 5 and 1000")),
    }
}

fn fields<T: Resource>(filters: &[Filter]) -> Result<Vec<Field<'_, T>>, ApiError> {
    if filters.iter().map(|filter| filter.values.len()).sum::<usize>() > MAX_FILTER_VALUES {
        let message = "The maximum number of filter values specified on a single call is 200";
        return Err(ApiError::new(400, "FilterLimitExceeded", message));
    }
    let unknown = |name: &str| ApiError::invalid_value(format!("The filter '{name}' is invalid"));
    filters.iter().map(|filter| T::field(&filter.name).ok_or_else(|| unknown(&filter.name))).collect()
}

fn matches(filter: &Filter, values: &[String]) -> bool {
    filter.values.iter().any(|pattern| values.iter().any(|value| fits(pattern.as_bytes(), value.as_bytes())))
}

/// In a filter's value, `*` stands for any text.
fn fits(pattern: &[u8], value: &[u8]) -> bool {
    match pattern.split_first() {
        None => value.is_empty(),
        Some((b'*', rest)) => (0..=value.len()).any(|skipped| fits(rest, &value[skipped..])),
        Some((first, rest)) => value.first() == Some(first) && fits(rest, &value[1..]),
    }
}
