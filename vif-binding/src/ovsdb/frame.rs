//! Cuts a stream into messages. OVSDB sends JSON objects back to back, with no length and no
//! separator, so the only way to find the end of one is to count its brackets.

use std::io;

use serde_json::Value;

/// The longest message. Ours are answers about one port, a few hundred bytes each.
const MAX_BYTES: usize = 1 << 20;
/// The deepest nesting. An answer of the real server has eight levels.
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
