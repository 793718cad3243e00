//! Files as people save them.

use crate::{Error, Result};

/// UTF-8, or the UTF-16 that PowerShell writes.
pub(crate) fn decode(file: &[u8]) -> Result<String> {
    let wide = |bytes: &[u8], read: fn([u8; 2]) -> u16| {
        let (pairs, rest) = bytes.as_chunks();
        let units: Vec<_> = pairs.iter().copied().map(read).collect();
        String::from_utf16(&units).ok().filter(|_| rest.is_empty())
    };
    let text = match file {
        [0xff, 0xfe, rest @ ..] => wide(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => wide(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8(rest.to_vec()).ok(),
    };
    text.ok_or_else(|| Error::invalid("the text is neither UTF-8 nor UTF-16"))
}
