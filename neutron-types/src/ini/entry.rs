use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use super::{Error, Section, expand};

/// One option. Its text gets a type when it is read, and every error names its file and line.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub(super) section: Section<'a>,
    pub(super) key: &'a str,
    pub(super) raw: &'a str,
}

impl<'a> Entry<'a> {
    /// The option's name.
    pub fn key(&self) -> &'a str {
        self.key
    }

    /// An error about this option.
    pub fn error(&self, problem: impl fmt::Display) -> Error {
        let commented = [" #", " ;", "\t#", "\t;"].iter().any(|start| self.raw.contains(start));
        let hint = if commented { " (a comment needs a line of its own)" } else { "" };
        self.section.error(self.key, format_args!("{problem}{hint}"))
    }

    /// The value, with its `$` references replaced.
    pub fn text(&self) -> Result<String, Error> {
        expand::expand(*self)
    }

    /// The value, trimmed, of an option that takes one line. A second line is an error, because
    /// it is usually another option that was indented by mistake.
    pub fn line(&self) -> Result<String, Error> {
        let text = self.text()?;
        if text.trim().contains('\n') {
            return Err(self.error("the indented line below continues this value; unindent it"));
        }
        Ok(text.trim().to_owned())
    }

    /// The value as any type that can be parsed from one line.
    pub fn parse<T: FromStr<Err: fmt::Display>>(&self) -> Result<T, Error> {
        self.line()?.parse().map_err(|error| self.error(error))
    }

    /// `true`, `yes`, `on` or `1`; `false`, `no`, `off` or `0`; in any case.
    pub fn boolean(&self) -> Result<bool, Error> {
        let text = self.line()?;
        match text.to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Ok(true),
            "false" | "no" | "off" | "0" => Ok(false),
            _ => Err(self.error(format!("{text:?} is neither true nor false"))),
        }
    }

    /// A decimal number in `allowed`.
    pub fn integer<T>(&self, allowed: RangeInclusive<T>) -> Result<T, Error>
    where
        T: FromStr + PartialOrd + fmt::Display,
    {
        let text = self.line()?;
        text.parse().ok().filter(|number| allowed.contains(number)).ok_or_else(|| {
            let (low, high) = (allowed.start(), allowed.end());
            self.error(format!("{text:?} is not a whole number from {low} to {high}"))
        })
    }

    /// The items between commas, trimmed. Commas at the end are dropped; other empty items stay.
    pub fn list(&self) -> Result<Vec<String>, Error> {
        let text = self.text()?;
        Ok(match text.trim().trim_end_matches(',') {
            "" => Vec::new(),
            items => items.split(',').map(|item| item.trim().to_owned()).collect(),
        })
    }

    /// The pairs of `KEY:VALUE,KEY:VALUE`, each split at its first colon.
    pub fn dict(&self) -> Result<BTreeMap<String, String>, Error> {
        let mut pairs = BTreeMap::new();
        for item in self.list()? {
            let (key, value) = item
                .split_once(':')
                .filter(|(key, _)| !key.is_empty())
                .ok_or_else(|| self.error("expected KEY:VALUE pairs with commas between them"))?;
            if pairs.insert(key.trim().to_owned(), value.trim().to_owned()).is_some() {
                return Err(self.error(format!("the key {:?} is given twice", key.trim())));
            }
        }
        Ok(pairs)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.raw.is_empty()
    }
}

impl fmt::Debug for Entry<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}] {}", self.section.name(), self.key)
    }
}
