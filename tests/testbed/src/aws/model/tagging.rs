//! GetResources, with its blind spots: it omits never-tagged groups and lists deleted ones.

use std::time::{Duration, Instant};

use super::group::Group;
use super::inventory::Inventory;
use crate::aws::api::{ApiError, Reply, ResourceQuery, TagFilter, TaggedResource};
use crate::aws::settings::Settings;
use crate::aws::target::Tags;

const TOKEN_LIFETIME: Duration = Duration::from_secs(15 * 60);
const MAX_PAGE: i64 = 100;
const MAX_ARNS: usize = 100;
const MAX_FILTERS: usize = 50;
const MAX_FILTER_VALUES: usize = 20;
const TYPES: [&str; 2] = ["elasticloadbalancing", "elasticloadbalancing:targetgroup"];

/// A token is `SECONDS:ARN`: when it was issued, counted from `epoch`, and the last group seen.
pub(super) fn get_resources(
    inventory: &Inventory,
    account: &str,
    query: &ResourceQuery,
    settings: &Settings,
    epoch: Instant,
    now: Instant,
) -> Result<Reply, ApiError> {
    check_limits(query)?;
    let listed = |arn: &String, group: &Group| {
        let tags = group.spec.tags.as_ref()?;
        let shown = group.spec.account == account
            && group.deleted.is_none_or(|deleted| now - deleted < settings.deleted_groups_linger)
            && (query.types.is_empty() || query.types.iter().any(|name| TYPES.contains(&name.as_str())))
            && query.tag_filters.iter().all(|filter| matches(filter, tags));
        shown.then(|| TaggedResource { arn: arn.clone(), tags: tags.clone() })
    };
    if !query.arns.is_empty() {
        let resources = query.arns.iter().filter_map(|arn| listed(arn, inventory.get(arn)?)).collect();
        return Ok(Reply::Resources { resources, next_token: None });
    }

    let uptime = now - epoch;
    let cursor = query.token.as_deref().map(|token| read_token(token, uptime)).transpose()?;
    let asked = query.per_page.unwrap_or(MAX_PAGE) as usize;
    let size = match (settings.short_tagging_pages, cursor) {
        (false, _) => asked,
        (true, None) => 0,
        (true, Some(_)) => asked.div_ceil(2),
    };
    let mut matching = inventory.after(cursor.unwrap_or_default()).filter_map(|(arn, group)| listed(arn, group));
    let resources: Vec<_> = matching.by_ref().take(size).collect();
    let last = resources.last().map_or("", |resource| &resource.arn);
    let next_token = matching.next().map(|_| format!("{}:{last}", uptime.as_secs()));
    Ok(Reply::Resources { resources, next_token })
}

fn matches(filter: &TagFilter, tags: &Tags) -> bool {
    tags.get(&filter.key).is_some_and(|value| filter.values.is_empty() || filter.values.contains(value))
}

fn check_limits(query: &ResourceQuery) -> Result<(), ApiError> {
    let filters_or_pages =
        !query.types.is_empty() || !query.tag_filters.is_empty() || query.per_page.is_some() || query.token.is_some();
    let problem = if !query.arns.is_empty() && filters_or_pages {
        "ResourceARNList cannot be combined with filters or paging"
    } else if query.arns.len() > MAX_ARNS {
        "ResourceARNList can have at most 100 ARNs"
    } else if query.per_page.is_some_and(|size| !(1..=MAX_PAGE).contains(&size)) {
        "ResourcesPerPage must be between 1 and 100"
    } else if query.tag_filters.len() > MAX_FILTERS
        || query.tag_filters.iter().any(|filter| filter.values.len() > MAX_FILTER_VALUES)
    {
        "TagFilters can have at most 50 keys of 20 values"
    } else {
        return Ok(());
    };
    Err(ApiError::invalid_parameter(problem))
}

fn read_token(token: &str, uptime: Duration) -> Result<&str, ApiError> {
    let (issued, cursor) = token
        .split_once(':')
        .and_then(|(issued, cursor)| Some((Duration::from_secs(issued.parse().ok()?), cursor)))
        .ok_or_else(|| ApiError::invalid_parameter("The pagination token is not valid"))?;
    if uptime.saturating_sub(issued) > TOKEN_LIFETIME {
        return Err(ApiError::new(400, "PaginationTokenExpiredException", "The pagination token has expired"));
    }
    Ok(cursor)
}
