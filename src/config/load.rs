//! Reads the file, and turns every fault into its file, line, key and fix.

use std::{
    fmt,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Deserializer, de};
use serde_saphyr::{
    Error as YamlError, ExternalMessageSource, MessageFormatter, Options, Spanned, UserMessageFormatter,
    budget::BudgetBreach, granit_parser::ErrorKind,
};

use super::Config;

const MAX_BYTES: u64 = 1 << 20;
/// How many bytes an error keeps of each end of a long key or message.
const LONGEST_END: usize = 250;
const QUOTE_IT: &str = "put quotes around a value that starts with * or &, or write the values out in place of aliases";

#[derive(Debug, thiserror::Error)]
pub struct Error {
    file: PathBuf,
    fault: Fault,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Fault {
    pub line: Option<u64>,
    pub key: Option<String>,
    pub message: String,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Fault { line, key, message } = &self.fault;
        let line = line.map(|line| format!(":{line}")).unwrap_or_default();
        let key = key.as_ref().map(|key| format!("{}: ", cut_short(key))).unwrap_or_default();
        let message = cut_short(message);
        // Keys and values are quoted from the file, and must not drive the terminal.
        let text = format!("{}{line}: {key}{message}", self.file.display());
        for c in text.chars() {
            if c.is_control() {
                write!(f, "{}", c.escape_default())?;
            } else {
                write!(f, "{c}")?;
            }
        }
        Ok(())
    }
}

/// A message has the cause first and the fix last, and quotes the file in between.
fn cut_short(text: &str) -> String {
    if text.len() <= 2 * LONGEST_END {
        return text.to_owned();
    }
    let (head, tail) = (text.floor_char_boundary(LONGEST_END), text.ceil_char_boundary(text.len() - LONGEST_END));
    format!("{} … {}", &text[..head], &text[tail..])
}

pub fn load(file: &Path) -> Result<Config, Error> {
    read(file).and_then(|text| parse(&text)).map_err(|fault| Error { file: file.into(), fault })
}

/// `origin` stands for the file's name in an error.
pub fn load_text(text: &str, origin: &str) -> Result<Config, Error> {
    parse(text).map_err(|fault| Error { file: origin.into(), fault })
}

fn read(file: &Path) -> Result<String, Fault> {
    let fault = |message: String| Fault { message, ..Fault::default() };
    let mut bytes = Vec::new();
    File::open(file)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| fault(format!("cannot be read ({error}); check the path and its permissions")))?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(fault("is larger than 1 MiB; check that this is the config file".into()));
    }
    String::from_utf8(bytes).map_err(|error| {
        let good = error.as_bytes().iter().take(error.utf8_error().valid_up_to());
        let line = 1 + good.filter(|byte| **byte == b'\n').count() as u64;
        Fault { line: Some(line), ..fault("is not UTF-8 text; save it as UTF-8".into()) }
    })
}

fn options() -> Options {
    serde_saphyr::options! {
        with_snippet: false,
        strict_booleans: true,
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: 10_000 },
    }
}

pub(super) fn parse(text: &str) -> Result<Config, Fault> {
    // Text pasted from a web page has non-breaking spaces, which YAML would take for part of a key or value.
    let pasted = |line: &str| line.split('#').next().is_some_and(|content| content.contains('\u{a0}'));
    if let Some((line, _)) = (1..).zip(text.lines()).find(|(_, line)| pasted(line)) {
        let message = "has a non-breaking space; replace it with a plain one".into();
        return Err(Fault { line: Some(line), key: None, message });
    }
    // The outline comes first, so that an alias bomb is refused whichever key it hides under.
    let outline: Outline = serde_saphyr::from_str_with_options(text, options()).map_err(|error| Fault {
        line: error.location().map(|location| location.line()),
        key: None,
        message: format!("{}; {}", describe(&error), syntax_fix(&error)),
    })?;
    // A file with no keys is read as an empty map, so that the error asks for clusterName.
    let text = if outline.0.is_empty() { "{}" } else { text };
    let mut key = String::new();
    let config: Config = serde_saphyr::with_deserializer_from_str_with_options(text, options(), |yaml| {
        serde_path_to_error::deserialize(yaml).map_err(|error| {
            key = error.path().to_string().replace(".?", "").trim_matches(['.', '?']).to_owned();
            error.into_inner()
        })
    })
    .map_err(|error| explain(&error, key, &outline))?;
    let Some(contradiction) = config.contradiction() else {
        return Ok(config);
    };
    let key = contradiction.keys.iter().find(|key| outline.line_of(key).is_some()).or(contradiction.keys.first());
    Err(Fault {
        line: key.and_then(|key| outline.line_of(key)),
        key: key.map(|key| (*key).into()),
        message: contradiction.message,
    })
}

/// The error itself, without the wrapper that the parser adds if it was reached through an alias.
fn cause(error: &YamlError) -> &YamlError {
    match error {
        YamlError::AliasError { error, .. } => cause(error),
        other => other,
    }
}

fn syntax_fix(error: &YamlError) -> &'static str {
    match cause(error) {
        YamlError::DuplicateMappingKey { .. } => "keep one of the two",
        YamlError::AliasReplayLimitExceeded { .. }
        | YamlError::Budget { breach: BudgetBreach::Aliases { .. } | BudgetBreach::AliasAnchorRatio { .. }, .. } => {
            "write the values out in place of aliases"
        }
        YamlError::UnknownAnchor { .. } => QUOTE_IT,
        YamlError::ExternalMessage { source, .. } if is_nameless_alias(source) => QUOTE_IT,
        _ => "the file must be one YAML document, indented with spaces",
    }
}

/// As in `namespaces: [*]`.
fn is_nameless_alias(source: &ExternalMessageSource) -> bool {
    matches!(source, ExternalMessageSource::Parser(error) if *error.kind() == ErrorKind::MissingAnchorOrAliasName)
}

fn explain(error: &YamlError, key: String, outline: &Outline) -> Fault {
    let (key, message) = match cause(error) {
        YamlError::SerdeUnknownField { field, expected, .. } => {
            (key, format!("unknown key; {}", closest(field, expected)))
        }
        YamlError::SerdeUnknownVariant { variant, expected, .. } => {
            (key, format!("{variant:?} is not a choice here; {}", closest(variant, expected)))
        }
        YamlError::SerdeMissingField { field, .. } => {
            (format!("{key}.{field}").trim_matches('.').to_owned(), format!("is required; add `{field}: ...`"))
        }
        // The config's own types refuse a value with a message that already has the fix.
        YamlError::Message { msg, .. } => (key, msg.clone()),
        _ => {
            let fix = match example(&key) {
                Some(example) => format!("write it like {example}"),
                None => "compare it with the example config".into(),
            };
            (key, format!("wrong type of value ({}); {fix}", describe(error)))
        }
    };
    let line = outline.line_of(&key).or(error.location().map(|location| location.line())).unwrap_or(1);
    Fault { line: Some(line.max(1)), key: Some(key).filter(|key| !key.is_empty()), message }
}

/// Suggests the choice that `word` is a typo of, or else lists them all.
fn closest(word: &str, choices: &[&str]) -> String {
    let likeness = |choice: &str| strsim::jaro_winkler(&word.to_lowercase(), &choice.to_lowercase());
    match choices.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(best) if likeness(best) > 0.8 => format!("did you mean {best}?"),
        _ => format!("use one of: {}", choices.join(", ")),
    }
}

/// The default value at `key`, to show the right shape.
fn example(key: &str) -> Option<String> {
    let defaults: Config = serde_json::from_str(r#"{"clusterName": "prod"}"#).ok()?;
    let defaults = serde_json::to_value(defaults).ok()?;
    let value = defaults.pointer(&format!("/{}", key.replace('.', "/")))?;
    (!value.is_null()).then(|| value.to_string())
}

/// The parser's message without its position, which is reported separately.
fn describe(error: &YamlError) -> String {
    UserMessageFormatter.format_message(cause(error)).into_owned()
}

/// The file's keys with their lines, and none of its values.
#[derive(Default)]
struct Outline(Vec<(Spanned<String>, Outline)>);

impl Outline {
    fn line_of(&self, key: &str) -> Option<u64> {
        let mut level = self;
        let mut line = None;
        for part in key.split('.') {
            let (name, below) = level.0.iter().find(|(name, _)| name.value == part)?;
            line = Some(name.referenced.line());
            level = below;
        }
        line
    }
}

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

macro_rules! leaves {
    ($($visit:ident: $type:ty),*) => {
        $(fn $visit<E>(self, _: $type) -> Result<Self, E> {
            Ok(self)
        })*
    };
}

impl<'de> de::Visitor<'de> for Outline {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("YAML")
    }

    leaves!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while items.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: de::MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some(entry) = entries.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}
