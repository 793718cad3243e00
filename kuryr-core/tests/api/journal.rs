//! The SQLite journal, and the formats that are kept in it.

use kuryr_core::journal::{Journal, SqliteJournal};
use kuryr_core::ports::Ports;
use kuryr_core::source::HostPorts;
use serde_json::json;

use crate::docker::Engine;
use crate::world::{World, warm};

/// What format version 1 wrote for one Docker network with one container. Never change this file.
const VERSION_1: &str = include_str!("../fixtures/journal-1.json");

fn set(key: &str, value: &str) -> (String, Option<String>) {
    (key.into(), Some(value.into()))
}

#[tokio::test]
async fn commits_survive_reopening_and_one_daemon_has_the_directory() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("state");
    let journal = SqliteJournal::open(&path).await.unwrap();
    journal.commit(vec![set("a/1", "x"), set("a/2", "y"), set("a_3", "z")]).await.unwrap();
    journal.commit(vec![("a/1".into(), None), set("a/2", "new")]).await.unwrap();

    let error = SqliteJournal::open(&path).await.unwrap_err();
    assert!(format!("{error:#}").ends_with("another daemon is using it"), "{error:#}");
    drop(journal);
    let journal = SqliteJournal::open(&path).await.unwrap();
    assert_eq!(journal.load("a/").await.unwrap(), [("a/2".to_owned(), "new".to_owned())]);
}

#[tokio::test]
async fn a_damaged_file_is_refused_and_kept() {
    let directory = tempfile::tempdir().unwrap();
    let (file, junk) = (directory.path().join("journal.sqlite"), "not a database ".repeat(100));
    std::fs::write(&file, &junk).unwrap();
    let error = SqliteJournal::open(directory.path()).await.unwrap_err();
    assert!(error.to_string().contains(directory.path().to_str().unwrap()));
    assert_eq!(std::fs::read_to_string(file).unwrap(), junk);
}

#[tokio::test]
async fn a_record_of_a_newer_release_stops_the_daemon_rather_than_being_lost() {
    let world = World::new().await;
    world.journal.commit(vec![set("port/kuryr-1", r#"{"version": 2}"#)]).await.unwrap();
    let source = HostPorts::new(world.cloud.neutron().unwrap(), world.owner.clone()).unwrap();
    let error = Ports::open(source, world.kernel, world.journal, warm(0)).await.unwrap_err();
    assert_eq!(
        format!("{error:#}"),
        "cannot read the record port/kuryr-1: it has format version 2, and this release knows 1"
    );
}

#[tokio::test]
async fn version_1_opens_whole() {
    let world = World::new().await;
    let records: serde_json::Map<_, _> = serde_json::from_str(VERSION_1).unwrap();
    world
        .journal
        .commit(records.iter().map(|(key, it)| set(key, &it.to_string())).collect())
        .await
        .unwrap();

    let engine = Engine::start(&world, warm(0)).await;
    let joined = engine
        .call("NetworkDriver.Join", json!({"NetworkID": "n1", "EndpointID": "e1"}))
        .await
        .unwrap();
    assert_eq!(joined["Gateway"], "10.0.0.1");
    assert_eq!(joined["InterfaceName"]["SrcName"], "t_c3f2a9c1e-7b");
    assert_eq!(joined["StaticRoutes"][0]["Destination"], "192.0.2.0/24");
}
