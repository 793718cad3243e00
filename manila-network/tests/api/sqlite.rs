use std::path::PathBuf;
use std::sync::Arc;

use manila_network::ErrorKind;
use manila_network::store::{SqliteStore, Store};
use tempfile::{TempDir, tempdir};

use crate::common::{campaign, kind, stores};

fn file(directory: &TempDir) -> PathBuf {
    directory.path().join("leases.sqlite")
}

async fn open(path: impl Into<PathBuf>) -> Arc<dyn Store> {
    Arc::new(SqliteStore::open(path).await.unwrap())
}

#[tokio::test]
async fn helpers_conform() {
    let directory = tempdir().unwrap();
    stores::conforms(&open(directory.path().join("new/leases.sqlite")).await).await;
}

#[tokio::test]
async fn a_newer_version_is_refused() {
    let directory = tempdir().unwrap();
    stores::refuses_a_newer_version(&open(file(&directory)).await).await;
}

#[tokio::test]
async fn a_version_1_file_opens() {
    let directory = tempdir().unwrap();
    std::fs::write(file(&directory), include_bytes!("../fixtures/store-v1.sqlite")).unwrap();
    stores::reads_version_1(&open(file(&directory)).await).await;
}

#[tokio::test]
async fn a_file_that_is_no_database_is_left_alone() {
    let (directory, content) = (tempdir().unwrap(), "not a database\n".repeat(100));
    std::fs::write(file(&directory), &content).unwrap();
    assert_eq!(kind(SqliteStore::open(file(&directory)).await), ErrorKind::Store);
    assert_eq!(std::fs::read_to_string(file(&directory)).unwrap(), content);
}

#[tokio::test]
async fn killed_processes_neither_share_nor_lose_an_address() {
    if let Some(path) = campaign::workers_store() {
        return campaign::work(open(path).await).await;
    }
    let directory = tempdir().unwrap();
    let test = "sqlite::killed_processes_neither_share_nor_lose_an_address";
    let transcript = campaign::run(test, file(&directory).to_str().unwrap());
    transcript.check(open(file(&directory)).await).await;
}
