//! The pieces that XML replies are made of.

use crate::aws::api::ApiError;

pub(super) fn code_and_message(error: &ApiError) -> String {
    text("Code", &error.code) + &text("Message", &error.message)
}

pub(super) fn request_id(name: &str) -> String {
    text(name, &format!("{:032x}", fastrand::u128(..)))
}

/// An element `name` that holds an element `entry` for each item.
pub(super) fn sequence<T>(
    name: &str,
    entry: &str,
    items: impl IntoIterator<Item = T>,
    markup: impl Fn(T) -> String,
) -> String {
    let entries: String = items.into_iter().map(|item| element(entry, &markup(item))).collect();
    element(name, &entries)
}

pub(super) fn optional(name: &str, value: Option<&str>) -> String {
    value.map(|value| text(name, value)).unwrap_or_default()
}

pub(super) fn text(name: &str, value: &str) -> String {
    element(name, &value.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"))
}

pub(super) fn element(name: &str, markup: &str) -> String {
    format!("<{name}>{markup}</{name}>")
}
