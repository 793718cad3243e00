use std::fmt;

use bytes::Bytes;
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use reqwest::header::HeaderMap;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::fault::is_html;
use crate::error::one_line;
use crate::wire::envelope::{self, Opened};
use crate::{Error, ErrorKind, Result};

/// A successful reply, read to its end.
pub struct Response {
    pub(super) service: &'static str,
    pub(super) status: u16,
    pub(super) headers: HeaderMap,
    pub(super) body: Bytes,
    /// Whether the request was one that changes something.
    pub(super) changes: bool,
    pub(super) doing: Option<String>,
}

impl Response {
    /// The HTTP status.
    pub fn status(&self) -> u16 {
        self.status
    }

    /// A header's value, if it is there and is text.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The id under which the service logged the request.
    pub fn request_id(&self) -> Option<&str> {
        self.header("x-openstack-request-id")
    }

    /// The body as it came.
    pub fn bytes(&self) -> &[u8] {
        &self.body
    }

    /// Decodes the whole body.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        let value = serde_json::from_str(self.text()?);
        let value = value.map_err(|error| self.invalid(&one_line(&error.to_string())))?;
        envelope::salvage(value).map_err(|reason| self.invalid(&reason))
    }

    /// Decodes what the body holds under `key`, such as the port in `{"port": {...}}`.
    pub fn member<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        self.open(key, envelope::salvage)
    }

    /// Like [`member`](Self::member), but an odd field is an error and is not set aside.
    pub(crate) fn member_exactly<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        self.open(key, |value| envelope::exactly(&value))
    }

    fn open<T: DeserializeOwned>(
        &self,
        key: &str,
        slowly: fn(Value) -> Result<T, String>,
    ) -> Result<T> {
        let text = self.text()?;
        envelope::open(text, key)
            .map(|opened| opened.content)
            .or_else(|_| slowly(envelope::open(text, key)?.content))
            .map_err(|reason| self.invalid(&reason))
    }

    /// Decodes the list under `key`. An item that cannot be decoded does not take the others along.
    pub(crate) fn page<T: DeserializeOwned>(&self, key: &str) -> Result<Page<T>> {
        let text = self.text()?;
        if let Ok(Opened { content, links }) = envelope::open(text, key) {
            return Ok(Page { items: content, unreadable: Vec::new(), links });
        }
        let Opened { content, links } =
            envelope::open::<Vec<Value>>(text, key).map_err(|reason| self.invalid(&reason))?;
        let mut page = Page { items: Vec::new(), unreadable: Vec::new(), links };
        for value in content {
            let id = one_line(&value["id"].to_string());
            match envelope::salvage(value) {
                Ok(item) => page.items.push(item),
                Err(reason) => page.unreadable.push(self.invalid(&format!("item {id}: {reason}"))),
            }
        }
        Ok(page)
    }

    /// The time on the server's clock.
    pub(crate) fn date(&self) -> Option<Timestamp> {
        DateTimeParser::new().parse_timestamp(self.header("date")?).ok()
    }

    fn text(&self) -> Result<&str> {
        match str::from_utf8(&self.body) {
            Ok(text) if is_html(text) => Err(self.invalid("it is HTML, not JSON")),
            Ok(text) => Ok(text.trim_start_matches('\u{feff}')),
            Err(_) => Err(self.invalid("it is not UTF-8")),
        }
    }

    pub(crate) fn invalid(&self, reason: &str) -> Error {
        let message = format!("cannot read {}'s reply: {reason}", self.service);
        let error = Error::new(ErrorKind::InvalidReply, message)
            .with_request_id(self.request_id())
            .with_outcome_unknown(self.changes);
        self.doing.iter().fold(error, Error::doing)
    }
}

/// One page of a listing.
pub(crate) struct Page<T> {
    pub(crate) items: Vec<T>,
    pub(crate) unreadable: Vec<Error>,
    pub(crate) links: Value,
}

/// Leaves out the headers and the body, which may hold secrets.
impl fmt::Debug for Response {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Response")
            .field("status", &self.status)
            .field("request_id", &self.request_id())
            .field("bytes", &self.body.len())
            .finish_non_exhaustive()
    }
}
