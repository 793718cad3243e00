//! Reads YAML into a tree that keeps every scalar as it was written.
//!
//! A password of `0x1F` or `1.10` must not pass through a number. The parser gives a scalar's text
//! only to a reader that expects one, so a first pass learns the shape and a second the text.

use std::fmt;
use std::io::Read;
use std::path::PathBuf;

use serde::de::{
    self, Deserialize, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor,
};

use crate::{Error, Result};

const MAX_BYTES: u64 = 4 << 20;

#[derive(Clone)]
pub(super) enum Node {
    Null,
    Text(String),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

#[derive(Clone)]
pub(super) struct Entry {
    pub(super) key: String,
    pub(super) node: Node,
    /// The keys that lead here in the file, before merges.
    pub(super) path: Vec<String>,
}

pub(super) struct File {
    pub(super) path: PathBuf,
    text: String,
    root: Entry,
}

impl File {
    pub(super) fn read(path: PathBuf) -> Result<Self> {
        let unreadable = |why: &dyn fmt::Display| {
            Error::config(format!("cannot read {}: {why}", path.display()))
        };
        let mut bytes = Vec::new();
        let read = std::fs::File::open(&path)
            .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
        if read.map_err(|error| unreadable(&error))? as u64 > MAX_BYTES {
            return Err(unreadable(&"it is larger than 4 MiB"));
        }
        let text = decode(&bytes).map_err(|why| unreadable(&why))?;
        let root = Entry { key: "the file".to_owned(), node: Node::Null, path: Vec::new() };
        let mut file = Self { path, text, root };

        file.check_spaces()?;
        let mut node =
            Node::deserialize(file.parser()).map_err(|error| file.syntax_error(&error))?;
        if !matches!(node, Node::Null) {
            Fill(&mut node)
                .deserialize(file.parser())
                .map_err(|error| file.syntax_error(&error))?;
        }
        file.resolve(&mut node, &[])?;
        file.root.node = node;
        Ok(file)
    }

    /// Text that was pasted from a web page has blanks that look like spaces. The parser takes
    /// them for part of a key, and complains about some other line or not at all.
    fn check_spaces(&self) -> Result<()> {
        let is_odd = |it: char| it.is_whitespace() && !it.is_ascii();
        let is_key = |it: char| it.is_ascii_alphanumeric() || matches!(it, '_' | '-');
        for (index, line) in self.text.lines().enumerate() {
            let line = line.trim_start_matches(' ');
            let after_colon = line.trim_start_matches(is_key).strip_prefix(':');
            if line.starts_with(is_odd) || after_colon.is_some_and(|it| it.starts_with(is_odd)) {
                let key: String = line.trim_start().chars().take_while(|it| is_key(*it)).collect();
                let at = if line.contains(':') { format!(", at {key}") } else { String::new() };
                let place = self.place(Some(index + 1));
                return Err(Error::config(format!(
                    "{place}{at}: a no-break space stands where a space belongs"
                )));
            }
        }
        Ok(())
    }

    fn parser(&self) -> yaml_serde::Deserializer<'_> {
        yaml_serde::Deserializer::from_str(&self.text)
    }

    /// The entries of the mapping that `keys` lead to, if it is there.
    pub(super) fn section(&self, keys: &[&str]) -> Result<Option<&[Entry]>> {
        let mut entries = self.entries_of(&self.root)?;
        for key in keys {
            let Some(entry) = entries.iter().find(|it| it.key == *key) else { return Ok(None) };
            entries = self.entries_of(entry)?;
        }
        Ok(Some(entries))
    }

    pub(super) fn entries_of<'a>(&self, entry: &'a Entry) -> Result<&'a [Entry]> {
        match &entry.node {
            Node::Map(entries) => Ok(entries),
            Node::Null => Ok(&[]),
            _ => Err(Error::config(format!(
                "{}: {} must hold keys and values",
                self.place_of(&entry.path),
                entry.key
            ))),
        }
    }

    /// The file's name and the line of the value at `path`, which the parser tells only in errors.
    pub(super) fn place_of(&self, path: &[String]) -> String {
        let location =
            FailAt(path).deserialize(self.parser()).err().and_then(|error| error.location());
        self.place(location.map(|it| it.line()))
    }

    fn place(&self, line: Option<usize>) -> String {
        let line = line.map(|line| format!(", line {line}")).unwrap_or_default();
        format!("{}{line}", self.path.display())
    }

    fn syntax_error(&self, error: &yaml_serde::Error) -> Error {
        let line = error.location().map(|it| it.line());
        let text =
            line.and_then(|line| self.text.lines().nth(line.checked_sub(1)?)).unwrap_or_default();
        let key = text
            .trim_start()
            .split_once(": ")
            .filter(|(key, _)| key.chars().all(|it| it.is_ascii_lowercase() || it == '_'))
            .map(|(key, _)| format!(", at {key}"));
        // Syntax errors quote nothing. Those about types do, and a value may be a secret.
        let mut reason = error.to_string();
        if reason.contains("invalid type") || reason.contains("invalid value") {
            reason = "this cannot be read; put a value that begins with ! in quotes".to_owned();
        } else if text.trim_start_matches(' ').starts_with('\t') {
            reason = "indent with spaces, not tabs".to_owned();
        } else if text.starts_with("```") {
            reason = "remove the ``` lines around the YAML".to_owned();
        }
        Error::config(format!("{}{}: {reason}", self.place(line), key.unwrap_or_default()))
    }

    /// Notes each entry's path, refuses a repeated key, and applies `<<`.
    fn resolve(&self, node: &mut Node, path: &[String]) -> Result<()> {
        let below = |step: String| [path, &[step]].concat();
        match node {
            Node::Null | Node::Text(_) => {}
            Node::List(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.resolve(item, &below(index.to_string()))?;
                }
            }
            Node::Map(entries) => {
                let mut keys = std::collections::HashSet::new();
                let mut merged = Vec::new();
                for mut entry in std::mem::take(entries) {
                    entry.path = below(entry.key.clone());
                    self.resolve(&mut entry.node, &entry.path)?;
                    let mistake = |what| {
                        Error::config(format!(
                            "{}: {} {what}",
                            self.place_of(&entry.path),
                            entry.key
                        ))
                    };
                    if entry.key == "<<" {
                        let sources = if let Node::List(items) = &entry.node {
                            items
                        } else {
                            std::slice::from_ref(&entry.node)
                        };
                        for source in sources {
                            let Node::Map(source) = source else {
                                return Err(mistake("must refer to keys and values"));
                            };
                            merged.extend_from_slice(source);
                        }
                    } else if keys.insert(entry.key.clone()) {
                        entries.push(entry);
                    } else {
                        return Err(mistake("is given again further down"));
                    }
                }
                entries.extend(merged.into_iter().filter(|entry| keys.insert(entry.key.clone())));
            }
        }
        Ok(())
    }
}

/// UTF-8, or UTF-16 with a byte order mark, as Windows' tools write it.
fn decode(bytes: &[u8]) -> Result<String, String> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units = bytes.as_chunks().0.iter().copied().map(unit);
        char::decode_utf16(units)
            .collect::<Result<_, _>>()
            .map_err(|_| "it is not valid UTF-16".to_owned())
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => {
            str::from_utf8(rest).map(str::to_owned).map_err(|error| {
                let line =
                    1 + rest[..error.valid_up_to()].iter().filter(|byte| **byte == b'\n').count();
                format!("line {line} is not UTF-8")
            })
        }
    }
}

/// The first pass. Scalars are left empty.
impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Shape)
    }
}

struct Shape;

macro_rules! visit_scalars {
    ($($visit:ident: $type:ty),*) => {$(
        fn $visit<E>(self, _: $type) -> Result<Node, E> {
            Ok(Node::Text(String::new()))
        }
    )*};
}

impl<'de> Visitor<'de> for Shape {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("plain YAML")
    }

    visit_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Null)
    }

    fn visit_none<E>(self) -> Result<Node, E> {
        Ok(Node::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| seq.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Node, A::Error> {
        let mut entries = Vec::new();
        while let Some((key, node)) = map.next_entry()? {
            entries.push(Entry { key, node, path: Vec::new() });
        }
        Ok(Node::Map(entries))
    }
}

/// The second pass.
struct Fill<'a>(&'a mut Node);

impl<'de> DeserializeSeed<'de> for Fill<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        match self.0 {
            Node::Null => IgnoredAny::deserialize(deserializer).map(drop),
            Node::Text(text) => String::deserialize(deserializer).map(|written| *text = written),
            Node::List(_) | Node::Map(_) => deserializer.deserialize_any(self),
        }
    }
}

impl<'de> Visitor<'de> for Fill<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("what the first pass found")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<(), A::Error> {
        let Node::List(items) = self.0 else { return Ok(()) };
        items.iter_mut().try_for_each(|item| seq.next_element_seed(Fill(item)).map(drop))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let Node::Map(entries) = self.0 else { return Ok(()) };
        entries.iter_mut().try_for_each(|entry| {
            map.next_entry_seed(std::marker::PhantomData::<IgnoredAny>, Fill(&mut entry.node))
                .map(drop)
        })
    }
}

/// Walks along a path and fails at its end.
struct FailAt<'a>(&'a [String]);

impl<'de> DeserializeSeed<'de> for FailAt<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for FailAt<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the rest of the path")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<(), A::Error> {
        if let Some((index, rest)) = self.0.split_first() {
            for _ in 0..index.parse().unwrap_or(0) {
                seq.next_element::<IgnoredAny>()?;
            }
            seq.next_element_seed(FailAt(rest))?;
        }
        Err(de::Error::custom("here"))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        if let Some((wanted, rest)) = self.0.split_first() {
            while let Some(key) = map.next_key::<String>()? {
                if key == *wanted {
                    return map.next_value_seed(FailAt(rest));
                }
                map.next_value::<IgnoredAny>()?;
            }
        }
        Err(de::Error::custom("here"))
    }
}
