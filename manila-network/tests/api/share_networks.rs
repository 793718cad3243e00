use std::sync::Arc;

use manila_network::share_network::{Caller, Choice, ShareNetworks};
use manila_network::*;

use crate::common::{flat, kind, memory, pooled};

const ADMIN: &Caller = &Caller::Admin;

fn member(project: &str) -> Caller {
    Caller::Project(ProjectId::new(project))
}

#[tokio::test]
async fn a_private_share_network_is_its_projects_alone() {
    let (networks, owner, other) = (ShareNetworks::new(memory()), member("p"), member("q"));
    let made = networks.create(&owner, ShareNetwork::new("n")).await.unwrap();
    assert_eq!(networks.list(&other).await.unwrap(), []);
    assert_eq!(kind(networks.get(&other, &made.id).await), ErrorKind::NotFound);
    assert_eq!(kind(networks.delete(&other, &made.id).await), ErrorKind::NotFound);
    let squatter = ShareNetwork::new("m").id(&made.id);
    assert_eq!(kind(networks.create(&other, squatter).await), ErrorKind::Conflict);

    let give_away = |it: &mut ShareNetwork| it.project = Some(ProjectId::new("q"));
    assert_eq!(kind(networks.update(&owner, "n", give_away).await), ErrorKind::Forbidden);
    assert_eq!(kind(networks.update(&owner, "n", |it| it.id.push('x')).await), ErrorKind::Invalid);
    let renamed = networks.update(&owner, "n", |it| it.name = "m".into()).await.unwrap();
    assert_eq!(networks.list(ADMIN).await.unwrap(), [renamed]);
    networks.delete(&owner, "m").await.unwrap();
    assert_eq!(networks.list(ADMIN).await.unwrap(), []);
}

#[tokio::test]
async fn all_projects_use_a_public_share_network_and_none_changes_it() {
    let (networks, owner) = (ShareNetworks::new(memory()), member("p"));
    let public = ShareNetwork::new("n").public(true);
    assert_eq!(kind(networks.create(&owner, public).await), ErrorKind::Forbidden);
    networks.create(&owner, ShareNetwork::new("n")).await.unwrap();
    assert_eq!(
        kind(networks.update(&owner, "n", |it| it.public = true).await),
        ErrorKind::Forbidden
    );

    let public = networks.update(ADMIN, "n", |it| it.public = true).await.unwrap();
    for caller in [&owner, &member("q")] {
        assert_eq!(networks.get(caller, "n").await.unwrap(), public);
        let hide = networks.update(caller, "n", |it| it.public = false).await;
        assert_eq!(kind(hide), ErrorKind::Forbidden);
        assert_eq!(kind(networks.delete(caller, "n").await), ErrorKind::Forbidden);
        assert_eq!(kind(networks.set_default(caller, Some("n")).await), ErrorKind::Forbidden);
    }
}

#[tokio::test]
async fn the_default_stays_public() {
    let networks = ShareNetworks::new(memory());
    networks.create(ADMIN, ShareNetwork::new("n")).await.unwrap();
    assert_eq!(kind(networks.set_default(ADMIN, Some("n")).await), ErrorKind::NotFound);
    networks.update(ADMIN, "n", |it| it.public = true).await.unwrap();
    networks.set_default(ADMIN, Some("n")).await.unwrap();
    assert_eq!(
        kind(networks.update(ADMIN, "n", |it| it.public = false).await),
        ErrorKind::Conflict
    );
    assert_eq!(kind(networks.delete(ADMIN, "n").await), ErrorKind::Conflict);
    networks.set_default(ADMIN, None).await.unwrap();
    networks.delete(ADMIN, "n").await.unwrap();
}

#[tokio::test]
async fn an_explicit_choice_beats_the_share_type_the_option_and_the_default() {
    let (networks, tenant) = (ShareNetworks::new(memory()), member("p"));
    let resolve =
        async |choice| networks.resolve(&tenant, choice).await.map(|it| it.map(|it| it.id));
    assert_eq!(resolve(Choice::new()).await.unwrap(), None);
    for name in ["stored", "option", "spec"] {
        let id = format!("public {name}");
        networks.create(ADMIN, ShareNetwork::new(name).id(id).public(true)).await.unwrap();
        networks.create(&tenant, ShareNetwork::new(name).id(format!("own {name}"))).await.unwrap();
    }
    networks.set_default(ADMIN, Some("stored")).await.unwrap();

    let option = Choice::new().configured(Some("option"));
    let spec = option.extra_spec(Some("spec"));
    for (choice, expected) in [
        (Choice::new(), "public stored"),
        (option, "public option"),
        (spec, "public spec"),
        (spec.explicit(Some("own spec")), "own spec"),
    ] {
        assert_eq!(resolve(choice).await.unwrap().unwrap(), expected);
    }
    assert_eq!(kind(resolve(spec.explicit(Some("spec"))).await), ErrorKind::Conflict);
    assert_eq!(kind(resolve(option.extra_spec(Some("own spec"))).await), ErrorKind::NotFound);
}

#[test]
fn a_share_network_without_ids_asks_for_a_backend_without_servers() {
    let store = memory();
    let backends = [
        Backend::new("single", "d", Networking::Single),
        Backend::new("flat", "d", Networking::Flat(Arc::new(flat(&store, "f", "10.0.0.0/24")))),
        Backend::new(
            "managed",
            "d",
            Networking::Managed(Arc::new(pooled(&store, "m", "fd00::/8", 64))),
        ),
    ];
    let serving = |network, fallback| -> Vec<_> {
        backends.iter().filter(|it| it.serves(network, fallback)).map(Backend::name).collect()
    };
    let bare = ShareNetwork::new("n");
    let with_ids = bare.clone().subnet(SubnetId::from(uuid::Uuid::new_v4()));
    assert_eq!(serving(None, Fallback::Single), ["single"]);
    assert_eq!(serving(Some(&bare), Fallback::Single), ["single"]);
    assert_eq!(serving(Some(&bare), Fallback::SingleOrFlat), ["single", "flat"]);
    assert_eq!(serving(Some(&with_ids), Fallback::Single), ["flat", "managed"]);
}
