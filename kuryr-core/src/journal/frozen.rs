//! Records of every kind as version 1 wrote them on the lab. Every release must read them.

use serde_json::Value;

use super::Stored;

/// A key and its value on each line. Never change a line.
const VERSION_1: &str = include_str!("../../tests/fixtures/records-1.jsonl");

#[track_caller]
pub(crate) fn assert_opens_whole<T: Stored>() {
    let records = VERSION_1.lines().map(|line| serde_json::from_str(line).unwrap());
    let records: Vec<(String, Value)> =
        records.filter(|(key, _): &(String, _)| key.starts_with(T::PREFIX)).collect();
    assert!(!records.is_empty(), "no record starts with {}", T::PREFIX);
    for (key, old) in records {
        let new = T::decode(&key, &old.to_string()).unwrap().encode().unwrap();
        assert_keeps(&serde_json::from_str(&new).unwrap(), &old, &key);
    }
}

/// Fields may have been added.
fn assert_keeps(new: &Value, old: &Value, path: &str) {
    match (new, old) {
        (Value::Object(_), Value::Object(fields)) => fields
            .iter()
            .for_each(|(key, it)| assert_keeps(&new[key], it, &format!("{path}.{key}"))),
        (Value::Array(new), Value::Array(old)) if new.len() == old.len() => {
            new.iter().zip(old).for_each(|(new, old)| assert_keeps(new, old, path))
        }
        _ => assert_eq!(new, old, "{path}"),
    }
}
