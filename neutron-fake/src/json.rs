//! Short ways to read JSON whose shape the schema has already checked.

use std::str::FromStr;

use serde_json::Value;

/// Readers that treat a missing or null member as empty.
pub(crate) trait Json {
    fn text(&self, key: &str) -> &str;
    fn items(&self, key: &str) -> &[Value];
    fn flag(&self, key: &str) -> bool;
    /// Whether the member is there at all, even as null.
    fn has(&self, key: &str) -> bool;
    /// Copies every member of `other` over our own.
    fn merge(&mut self, other: &Value);

    fn id(&self) -> &str {
        self.text("id")
    }

    fn project(&self) -> &str {
        self.text("project_id")
    }

    /// The member's text, unless it is empty.
    fn some(&self, key: &str) -> Option<&str> {
        Some(self.text(key)).filter(|text| !text.is_empty())
    }

    fn parsed<T: FromStr>(&self, key: &str) -> Option<T> {
        self.text(key).parse().ok()
    }

    fn texts(&self, key: &str) -> impl Iterator<Item = &str> {
        self.items(key).iter().filter_map(Value::as_str)
    }
}

impl Json for Value {
    fn text(&self, key: &str) -> &str {
        self[key].as_str().unwrap_or_default()
    }

    fn items(&self, key: &str) -> &[Value] {
        self[key].as_array().map_or(&[], Vec::as_slice)
    }

    fn flag(&self, key: &str) -> bool {
        self[key] == true
    }

    fn has(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    fn merge(&mut self, other: &Value) {
        if let (Some(ours), Some(theirs)) = (self.as_object_mut(), other.as_object()) {
            ours.extend(theirs.clone());
        }
    }
}

/// A value as it is written in a query or a message: text has no quotes.
pub(crate) fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// What a filter can match a value by, in lower case as the real database compares: a scalar's
/// text, the terms of a list's items, and `key=value` for an object's members.
pub(crate) fn terms(value: &Value) -> Vec<String> {
    match value {
        Value::Null => Vec::new(),
        Value::Array(items) => items.iter().flat_map(terms).collect(),
        Value::Object(members) => members
            .iter()
            .map(|(key, value)| format!("{key}={}", plain(value)).to_lowercase())
            .collect(),
        scalar => vec![plain(scalar).to_lowercase()],
    }
}
