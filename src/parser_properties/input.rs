//! Inputs near valid ones, since pure noise never gets past a parser's first check.

use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
};
use serde_json::{Value, json};

/// Syntax of the formats in use, text that upsets terminals, and values at the ends of their ranges.
#[rustfmt::skip]
const TOKENS: &[&str] = &[
    "", " ", "\t", "\n", "\r\n", "\0", "\u{1b}[2J", "\u{a0}", "\u{feff}", "é", "İ", "🦀",
    ":", "::", "/", "../", ",", ".", "-", "+", "=", "*", "?", "#", "%", "!", "|", "\\", "\"", "'",
    "[", "]", "{", "}", "(", ")", "<", ">", "</item>", "<item>", "&amp;", "&#0;", "<![CDATA[", "<!--", "&a ", "*a", "<<: ", "---\n",
    "a", "A", "i-", "0x", "null", "true", "~", "NaN", "inf", "1e309", "0.5",
    "0", "-1", "65535", "65536", "2147483647", "-2147483648", "4294967296", "9223372036854775807", "18446744073709551615",
    "18446744073709551616", "18446744073709551615s 1000000000ns", "584542046091y",
    "0000-01-01T00:00:00Z", "9999-12-30T22:00:00Z", "9999-12-31T23:59:60Z", "-009999-01-02T01:59:59Z",
    "::ffff:10.0.0.1", "fe80::1%eth0", "0.0.0.0/0", "::/129",
];

#[derive(Clone, Debug)]
struct Edit {
    kind: u8,
    at: Index,
    length: usize,
    token: &'static str,
}

fn edits() -> impl Strategy<Value = Vec<Edit>> {
    let edit = (0..6u8, any::<Index>(), 1..12usize, select(TOKENS));
    vec(edit.prop_map(|(kind, at, length, token)| Edit { kind, at, length, token }), 0..4)
}

impl Edit {
    fn on_text(&self, text: &str) -> String {
        let chars: Vec<char> = text.chars().collect();
        let (before, after) = chars.split_at(self.at.index(chars.len() + 1));
        let (span, rest) = after.split_at(self.length.min(after.len()));
        let [before, span, rest, after] = [before, span, rest, after].map(String::from_iter);
        match self.kind {
            0 => before + self.token + &after,
            1 => before + &rest,
            2 => before + &span.repeat(self.length * self.length) + &rest,
            3 => before,
            // The whole word or number at this place.
            _ => {
                let (start, end) =
                    (before.trim_end_matches(char::is_alphanumeric), after.trim_start_matches(char::is_alphanumeric));
                format!("{start}{}{end}", self.token)
            }
        }
    }

    fn on_json(&self, root: &mut Value) {
        let places = pointers(root);
        let Some(node) = root.pointer_mut(self.at.get::<String>(&places)) else { return };
        match (self.kind, node) {
            (0, node) => *node = [json!(null), json!([]), json!({}), json!([node])][self.length % 4].clone(),
            (1..4, Value::String(text)) => *text = self.on_text(text),
            (_, Value::String(text)) => *text = self.token.into(),
            (1..5, Value::Array(items)) => items.extend(items.clone()),
            (1..5, Value::Object(fields)) if !fields.is_empty() => {
                let key = fields.keys().nth(self.length % fields.len()).cloned().unwrap_or_default();
                fields.remove(&key);
            }
            (1..5, node @ Value::Number(_)) => {
                let ends = [0, -1, 65535, 65536, i32::MAX.into(), i32::MIN.into(), i64::MAX, i64::MIN];
                *node = json!(ends[self.length % ends.len()]);
            }
            (_, node) => *node = serde_json::from_str(self.token).unwrap_or(json!(self.token)),
        }
    }
}

fn pointers(value: &Value) -> Vec<String> {
    let children: Vec<(String, &Value)> = match value {
        Value::Array(items) => items.iter().enumerate().map(|(place, item)| (place.to_string(), item)).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(key, field)| (key.replace('~', "~0").replace('/', "~1"), field)).collect()
        }
        _ => Vec::new(),
    };
    let below = children
        .into_iter()
        .flat_map(|(key, child)| pointers(child).into_iter().map(move |rest| format!("/{key}{rest}")));
    below.chain([String::new()]).collect()
}

/// One of `samples` after up to three edits, or else arbitrary text.
pub fn near<T: ToString>(samples: &[T]) -> BoxedStrategy<String> {
    let samples: Vec<String> = samples.iter().map(ToString::to_string).collect();
    let edited =
        (select(samples), edits()).prop_map(|(text, edits)| edits.iter().fold(text, |text, edit| edit.on_text(&text)));
    prop_oneof![
        8 => edited,
        1 => vec(select(TOKENS), 0..8).prop_map(|tokens| tokens.concat()),
        1 => vec(any::<char>(), 0..40).prop_map(String::from_iter),
    ]
    .boxed()
}

/// Like [`near`], but most edits change values and leave the syntax whole.
pub fn near_json(samples: &[Value]) -> BoxedStrategy<String> {
    let edited = (select(samples.to_vec()), edits()).prop_map(|(mut json, edits)| {
        for edit in &edits {
            edit.on_json(&mut json);
        }
        json.to_string()
    });
    prop_oneof![4 => edited, 1 => near(samples)].boxed()
}
