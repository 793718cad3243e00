use std::fmt;
use std::sync::{Mutex, PoisonError};

use mysql::prelude::{FromRow, Queryable};
use mysql::{Conn, Opts, OptsBuilder, Params};

use super::records::blocking;
use super::{Order, Store, Transaction, Work, sql};
use crate::{Error, ErrorKind, Result};

const SCHEMA: [&str; 2] = [
    "CREATE TABLE IF NOT EXISTS manila_network
        (name VARBINARY(2048) PRIMARY KEY, value LONGBLOB NOT NULL)
        ENGINE = InnoDB ROW_FORMAT = DYNAMIC",
    "CREATE TABLE IF NOT EXISTS manila_network_turn
        (id TINYINT PRIMARY KEY, turn BIGINT UNSIGNED NOT NULL)
        ENGINE = InnoDB",
];

/// Each transaction first writes this row, and so waits for the one before it. A locking read
/// would not do: a cluster with several writers compares only what its nodes have written.
const TAKE_TURN: &str =
    "INSERT INTO manila_network_turn VALUES (1, 1) ON DUPLICATE KEY UPDATE turn = turn + 1";

/// A store in MariaDB or MySQL, for share managers on several hosts.
///
/// It keeps one connection, and makes it again when it is lost. The connection has no TLS.
pub struct MysqlStore {
    options: Opts,
    idle: Mutex<Option<Conn>>,
}

impl MysqlStore {
    /// Connects to `mysql://USER:PASSWORD@HOST:PORT/DATABASE`, with `?socket=PATH` for a Unix
    /// socket. The database must exist; its two tables are created if need be.
    pub async fn connect(url: &str) -> Result<Self> {
        // The driver's own message may quote the URL, password and all.
        let options = Opts::from_url(url).ok().filter(|it| it.get_db_name().is_some());
        let options = options.ok_or_else(|| {
            Error::invalid("expected a URL such as mysql://USER:PASSWORD@HOST:PORT/DATABASE")
        })?;
        let seconds = sql::PATIENCE.as_secs();
        let options = OptsBuilder::from_opts(options)
            .prefer_socket(false)
            .tcp_connect_timeout(Some(sql::PATIENCE))
            .read_timeout(Some(sql::PATIENCE * 2))
            .write_timeout(Some(sql::PATIENCE))
            .init(vec![
                // A snapshot could date from before the transaction's turn.
                "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED".to_owned(),
                format!("SET SESSION innodb_lock_wait_timeout = {seconds}"),
                // The server hangs up on a host that freezes in its turn before the others give up.
                format!("SET SESSION wait_timeout = {}", seconds / 2),
            ]);
        let store = Self { options: options.into(), idle: Mutex::new(None) };
        blocking(move || store.create_tables().map_err(failed).map(|()| store)).await
    }

    fn create_tables(&self) -> mysql::Result<()> {
        let mut connection = Conn::new(self.options.clone())?;
        SCHEMA.into_iter().try_for_each(|statement| connection.query_drop(statement))?;
        // Committed apart, so that those who wait for the row never see its insertion undone.
        connection.query_drop(TAKE_TURN)?;
        *self.idle.lock().unwrap_or_else(PoisonError::into_inner) = Some(connection);
        Ok(())
    }

    fn begin(&self, idle: Option<Conn>) -> mysql::Result<Conn> {
        let start = |mut it: Conn| it.query_drop("START TRANSACTION").map(|()| it);
        let mut connection = match idle.map(start) {
            Some(Ok(connection)) => connection,
            _ => start(Conn::new(self.options.clone())?)?,
        };
        connection.query_drop(TAKE_TURN)?;
        Ok(connection)
    }
}

fn failed(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    Error::new(ErrorKind::Store, "cannot use the MySQL store").caused_by(cause)
}

impl fmt::Debug for MysqlStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MysqlStore")
            .field("host", &self.options.get_ip_or_hostname())
            .field("database", &self.options.get_db_name())
            .finish_non_exhaustive()
    }
}

impl Store for MysqlStore {
    fn transact(&self, work: Work<'_>) -> Result<()> {
        let mut idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        // A connection that is not put back is closed, which undoes its transaction.
        let mut open = Open(self.begin(idle.take()).map_err(failed)?);
        let outcome = work(&mut open);
        let ended = open.0.query_drop(if outcome.is_ok() { "COMMIT" } else { "ROLLBACK" });
        *idle = ended.is_ok().then_some(open.0);
        outcome.and(ended.map_err(failed))
    }
}

struct Open(Conn);

impl Open {
    fn rows<T: FromRow>(&mut self, sql: &str, params: impl Into<Params>) -> Result<Vec<T>> {
        let rows = self.0.exec_opt(sql, params).map_err(failed)?;
        rows.into_iter().collect::<Result<_, _>>().map_err(failed)
    }
}

impl Transaction for Open {
    fn get(&mut self, key: &str) -> Result<Option<String>> {
        Ok(self.rows(sql::GET, (key,))?.pop())
    }

    fn put(&mut self, key: &str, value: &str) -> Result<()> {
        self.0.exec_drop(sql::PUT, (key, value)).map_err(failed)
    }

    fn delete(&mut self, key: &str) -> Result<()> {
        self.0.exec_drop(sql::DELETE, (key,)).map_err(failed)
    }

    fn scan(
        &mut self,
        low: &str,
        high: &str,
        order: Order,
        limit: u32,
    ) -> Result<Vec<(String, String)>> {
        self.rows(&sql::scan(order, limit), (low, high))
    }
}
