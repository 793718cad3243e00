//! Cuts a stream into messages. OVSDB sends JSON objects back to back, with no length and no
//! separator, so the only way to find the end of one is to count its brackets.

use std::io;

use serde_json::Value;

/// The longest message. Ours are answers about one port, a few hundred bytes each.
const MAX_BYTES: usize = 1 << 20;
/// The deepest nesting. The real server needs fewer than ten levels.
const MAX_DEPTH: usize = 32;

/// Looks at each byte once, however the stream is split. It is of no use after an error.
#[derive(Debug, Default)]
pub(super) struct Framer {
    buffer: Vec<u8>,
    scanned: usize,
    depth: usize,
    place: Place,
}

#[derive(Debug, Default, Clone, Copy)]
enum Place {
    #[default]
    Structure,
    Text,
    Escape,
}

impl Framer {
    pub(super) fn push(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
    }

    /// The next message, or `None` if it takes more bytes.
    pub(super) fn pop(&mut self) -> io::Result<Option<Value>> {
        while let Some(&byte) = self.buffer.get(self.scanned) {
            self.scanned += 1;
            if self.scanned > MAX_BYTES {
                return Err(malformed(format!("a message is longer than {MAX_BYTES} bytes")));
            }
            if self.ends_message(byte)? {
                let message = serde_json::from_slice(&self.buffer[..self.scanned]);
                self.buffer.drain(..std::mem::take(&mut self.scanned));
                return message.map(Some).map_err(|it| malformed(format!("invalid JSON: {it}")));
            }
        }
        Ok(None)
    }

    fn ends_message(&mut self, byte: u8) -> io::Result<bool> {
        match (self.place, byte) {
            (Place::Escape, _) => self.place = Place::Text,
            (Place::Text, b'\\') => self.place = Place::Escape,
            (Place::Text, b'"') => self.place = Place::Structure,
            (Place::Text, _) | (Place::Structure, b' ' | b'\t' | b'\r' | b'\n') => {}
            (Place::Structure, _) if self.depth == 0 && byte != b'{' => {
                return Err(malformed("a message is not a JSON object".into()));
            }
            (Place::Structure, b'{' | b'[') if self.depth == MAX_DEPTH => {
                return Err(malformed(format!("a message is deeper than {MAX_DEPTH} levels")));
            }
            (Place::Structure, b'{' | b'[') => self.depth += 1,
            (Place::Structure, b'}' | b']') => {
                self.depth -= 1;
                return Ok(self.depth == 0);
            }
            (Place::Structure, b'"') => self.place = Place::Text,
            (Place::Structure, _) => {}
        }
        Ok(false)
    }
}

pub(super) fn malformed(problem: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem)
}

#[cfg(test)]
mod tests {
    use proptest::collection::{btree_map, vec};
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    /// Feeds `stream` in pieces of `piece` bytes.
    fn read(stream: &[u8], piece: usize) -> (Vec<Value>, Option<String>) {
        let (mut framer, mut messages) = (Framer::default(), Vec::new());
        for piece in stream.chunks(piece) {
            framer.push(piece);
            while let Some(message) = framer.pop().transpose() {
                match message {
                    Ok(message) => messages.push(message),
                    Err(error) => return (messages, Some(error.to_string())),
                }
            }
        }
        (messages, None)
    }

    fn message() -> impl Strategy<Value = Value> {
        let text = || r#"[{}\[\]"\\ a\né😀]{0,8}"#;
        let leaf = prop_oneof![
            Just(Value::Null),
            any::<i64>().prop_map(Value::from),
            text().prop_map(Value::from),
        ];
        let value = leaf.prop_recursive(4, 24, 4, move |inner| {
            prop_oneof![
                vec(inner.clone(), 0..4).prop_map(Value::from),
                btree_map(text(), inner, 0..4).prop_map(|map| json!(map)),
            ]
        });
        btree_map(text(), value, 0..4).prop_map(|map| json!(map))
    }

    proptest! {
        #[test]
        fn messages_survive_any_split(
            messages in vec(message(), 0..4),
            gap in "[ \t\r\n]{0,2}",
            piece in 1..64_usize,
        ) {
            let stream: String = messages.iter().map(|it| format!("{gap}{it:#}")).collect();
            prop_assert_eq!(read(stream.as_bytes(), piece), (messages, None));
        }

        #[test]
        fn a_message_that_is_cut_short_is_awaited(message in message(), cut: prop::sample::Index) {
            let text = message.to_string();
            prop_assert_eq!(read(&text.as_bytes()[..cut.index(text.len())], 7), (vec![], None));
        }

        #[test]
        fn noise_is_read_as_a_json_parser_reads_it(
            noise in vec(prop::sample::select(&b"{{{}}}[]\"\"\\:,1 \xff"[..]), 0..40),
            piece in 1..8_usize,
        ) {
            let values = serde_json::Deserializer::from_slice(&noise).into_iter::<Value>();
            let objects: Vec<_> = values.map_while(|it| it.ok().filter(Value::is_object)).collect();
            prop_assert_eq!(read(&noise, piece).0, objects);
            prop_assert_eq!(read(&noise, piece), read(&noise, 100));
        }
    }

    #[test]
    fn the_limit_on_length_is_exact() {
        let of_length = |length| json!({"a": "x".repeat(length - 8)}).to_string();
        assert_eq!(read(of_length(MAX_BYTES).repeat(2).as_bytes(), 4096).0.len(), 2);
        for too_long in [of_length(MAX_BYTES + 1), " ".repeat(MAX_BYTES + 1)] {
            assert!(read(too_long.as_bytes(), 4096).1.unwrap().contains("longer than"));
        }
    }

    #[test]
    fn the_limit_on_depth_is_exact() {
        let of_depth = |depth| "{\"a\":".repeat(depth) + "1" + &"}".repeat(depth);
        assert_eq!(read(of_depth(MAX_DEPTH).as_bytes(), 9).0.len(), 1);
        assert!(read(of_depth(MAX_DEPTH + 1).as_bytes(), 9).1.unwrap().contains("deeper than"));
    }
}
