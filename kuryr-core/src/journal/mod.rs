//! What a daemon holds and intends, written down before it acts.
//!
//! A journal stores text by key and knows nothing of what the text means. Each value is a JSON
//! object that carries the `version` of its own format.

#[cfg(test)]
pub(crate) mod frozen;
mod memory;
#[cfg(feature = "sqlite")]
mod sqlite;

use std::fmt::Debug;

use async_trait::async_trait;
pub use memory::MemoryJournal;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
#[cfg(feature = "sqlite")]
pub use sqlite::SqliteJournal;

use crate::{Error, ErrorKind, Result};

/// Durable storage for one daemon.
#[async_trait]
pub trait Journal: Debug + Send + Sync {
    /// Every key that starts with `prefix`, with its value.
    async fn load(&self, prefix: &str) -> Result<Vec<(String, String)>>;

    /// Sets each key to its value, or removes it for `None`: all of them or none.
    ///
    /// The changes must survive a crash once this returns. A commit whose future was dropped may
    /// still take effect, but not after a later one.
    async fn commit(&self, changes: Vec<(String, Option<String>)>) -> Result<()>;
}

/// A kind of value that this crate keeps in a journal.
pub(crate) trait Stored: Serialize + DeserializeOwned {
    /// What its keys start with.
    const PREFIX: &'static str;
    /// The version of its format.
    const VERSION: u32;

    fn key(name: &str) -> String {
        format!("{}{name}", Self::PREFIX)
    }

    fn encode(&self) -> Result<String> {
        #[derive(Serialize)]
        struct Versioned<'a, T> {
            version: u32,
            #[serde(flatten)]
            value: &'a T,
        }
        serde_json::to_string(&Versioned { version: Self::VERSION, value: self }).map_err(|error| {
            Error::new(ErrorKind::Journal, "cannot encode a record").caused_by(error)
        })
    }

    fn decode(key: &str, text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            version: u32,
        }
        let unreadable = || Error::new(ErrorKind::Journal, format!("cannot read the record {key}"));
        let damaged = |error| unreadable().caused_by(error);
        match serde_json::from_str(text).map_err(damaged)? {
            Header { version } if version == Self::VERSION => {
                serde_json::from_str(text).map_err(damaged)
            }
            Header { version } => Err(unreadable().caused_by(format!(
                "it has format version {version}, and this release knows {}",
                Self::VERSION
            ))),
        }
    }
}

/// Every value of one kind. One that cannot be read fails the load, so that none is lost.
pub(crate) async fn load_all<T: Stored>(journal: &dyn Journal) -> Result<Vec<T>> {
    journal.load(T::PREFIX).await?.iter().map(|(key, text)| T::decode(key, text)).collect()
}
