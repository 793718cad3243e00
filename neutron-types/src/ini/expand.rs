//! `$name` substitution. What follows a `$` may be part of a password, so no error repeats it.

use super::{Entry, Error, Section};

const MAX_DEPTH: usize = 16;
const MAX_REFERENCES: usize = 256;
const MAX_BYTES: usize = 64 << 10;

pub(super) fn expand(entry: Entry<'_>) -> Result<String, Error> {
    let mut expansion = Expansion { text: String::new(), references: 0 };
    expansion.append(entry, 0).map_err(|problem| entry.section.error(entry.key, problem))?;
    Ok(expansion.text)
}

struct Expansion {
    text: String,
    references: usize,
}

impl Expansion {
    fn append(&mut self, entry: Entry<'_>, depth: usize) -> Result<(), &'static str> {
        if depth > MAX_DEPTH || self.references > MAX_REFERENCES {
            return Err("its $ references form a loop, or there are too many");
        }
        let raw = entry.raw.replace(r"\$", "$$");
        let mut rest = raw.as_str();
        while let Some((before, after)) = rest.split_once('$') {
            self.text.push_str(before);
            if let Some((name, after)) = reference(after) {
                let target = resolve(entry.section, name)
                    .ok_or("a $ is followed by no option's name; write $$ for a dollar sign")?;
                self.references += 1;
                self.append(target, depth + 1)?;
                rest = after;
            } else {
                self.text.push('$');
                rest = after.strip_prefix('$').unwrap_or(after);
            }
        }
        self.text.push_str(rest);
        if self.references > 0 && self.text.len() > MAX_BYTES {
            return Err("its $ references make it too long");
        }
        Ok(())
    }
}

/// Splits `name` or `{name}` from the start of `text`.
fn reference(text: &str) -> Option<(&str, &str)> {
    let braced = text.strip_prefix('{');
    let text = braced.unwrap_or(text);
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '.');
    let (name, rest) = text.split_at(end.unwrap_or(text.len()));
    let rest = if braced.is_some() { rest.strip_prefix('}')? } else { rest };
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_').then_some((name, rest))
}

fn resolve<'a>(from: Section<'a>, name: &str) -> Option<Entry<'a>> {
    let near = match name.split_once('.') {
        Some((section, key)) => from.ini.section(section).and_then(|it| it.written(key)),
        None => from.written(name),
    };
    near.or_else(|| from.ini.defaults().written(name))
}
