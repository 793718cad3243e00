use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use rusqlite::{Connection, ErrorCode, OptionalExtension, TransactionBehavior};

use super::records::blocking;
use super::{Order, Store, Transaction, Work, sql};
use crate::{Error, ErrorKind, Result};

/// Values are kept out of the index, or a search would read each large lease that it passes.
const SCHEMA: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    CREATE TABLE IF NOT EXISTS manila_network (name TEXT PRIMARY KEY NOT NULL, value TEXT NOT NULL);
";

/// A store in one file, which any number of processes on one host may share.
///
/// The file must be on a local file system. A change is on disk before its call returns.
#[derive(Debug)]
pub struct SqliteStore {
    path: PathBuf,
    connection: Mutex<Connection>,
}

impl SqliteStore {
    /// Opens the file, and creates it and its directory if need be.
    pub async fn open(path: impl Into<PathBuf>) -> Result<Self> {
        let path = path.into();
        blocking(move || {
            if let Some(directory) = path.parent() {
                std::fs::create_dir_all(directory).map_err(failed(&path))?;
            }
            let connection = connect(&path).map_err(failed(&path))?;
            Ok(Self { path, connection: Mutex::new(connection) })
        })
        .await
    }
}

fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let connection = Connection::open(path)?;
    connection.busy_timeout(sql::PATIENCE)?;
    let deadline = Instant::now() + sql::PATIENCE;
    // Processes that switch a new file to WAL together are told "busy" without being made to wait.
    while let Err(error) = connection.execute_batch(SCHEMA) {
        if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) || Instant::now() > deadline {
            return Err(error);
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(connection)
}

fn failed<E: std::error::Error + Send + Sync + 'static>(path: &Path) -> impl Fn(E) -> Error {
    move |cause| {
        Error::new(ErrorKind::Store, format!("cannot use the store {}", path.display()))
            .caused_by(cause)
    }
}

impl Store for SqliteStore {
    fn transact(&self, work: Work<'_>) -> Result<()> {
        let path = &self.path;
        let mut connection = self.connection.lock().unwrap_or_else(PoisonError::into_inner);
        let tx = connection.transaction_with_behavior(TransactionBehavior::Immediate);
        let tx = tx.map_err(failed(path))?;
        work(&mut Open { tx: &tx, path })?;
        tx.commit().map_err(failed(path))
    }
}

struct Open<'a> {
    tx: &'a Connection,
    path: &'a Path,
}

impl Open<'_> {
    fn run<T>(
        &self,
        sql: &str,
        call: impl FnOnce(&mut rusqlite::Statement<'_>) -> rusqlite::Result<T>,
    ) -> Result<T> {
        self.tx.prepare_cached(sql).and_then(|mut it| call(&mut it)).map_err(failed(self.path))
    }
}

impl Transaction for Open<'_> {
    fn get(&mut self, key: &str) -> Result<Option<String>> {
        self.run(sql::GET, |it| it.query_row([key], |row| row.get(0)).optional())
    }

    fn put(&mut self, key: &str, value: &str) -> Result<()> {
        self.run(sql::PUT, |it| it.execute([key, value]).map(drop))
    }

    fn delete(&mut self, key: &str) -> Result<()> {
        self.run(sql::DELETE, |it| it.execute([key]).map(drop))
    }

    fn scan(
        &mut self,
        low: &str,
        high: &str,
        order: Order,
        limit: u32,
    ) -> Result<Vec<(String, String)>> {
        self.run(&sql::scan(order, limit), |it| {
            it.query_map([low, high], |row| Ok((row.get(0)?, row.get(1)?)))?.collect()
        })
    }
}
