//! Neutron's tags. They travel in the body where they can, because a path mangles some of them.

use std::collections::BTreeSet;

use super::update::{give_way, if_match};
use super::{Api, Collection, Taggable, found};
use crate::{ErrorKind, Method, Request, Result};

type Tags = BTreeSet<String>;

impl<K: Taggable> Api<K> {
    /// Adds tags, and keeps those that are there.
    pub async fn add_tags(
        &self,
        id: K::Id,
        tags: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<()> {
        let tags = tags.into_iter().map(Into::into).collect();
        self.collection.start_call().add_tags(id.as_ref(), tags).await
    }

    /// Removes one tag. It is a success if the tag or the resource is not there.
    pub async fn remove_tag(&self, id: K::Id, tag: &str) -> Result<()> {
        found(self.collection.start_call().remove_tag(id.as_ref(), tag).await).map(drop)
    }

    /// Replaces all the tags, other people's included.
    pub async fn set_tags(
        &self,
        id: K::Id,
        tags: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<()> {
        let tags: Tags = tags.into_iter().map(Into::into).collect();
        self.collection
            .tag_request(Method::Put, id.as_ref())
            .json_under("tags", &tags)
            .send()
            .await
            .map(drop)
    }
}

model! {
    struct Tagged {
        tags: Vec<String>,
        revision_number: Option<u64>,
    }
}

impl Collection {
    fn tag_request(&self, method: Method, id: &str) -> Request {
        self.request(method, "changing the tags of", Some(id)).segment("tags").repeatable(true)
    }

    async fn add_tags(&self, id: &str, tags: Tags) -> Result<()> {
        if tags.is_empty() {
            return Ok(());
        }
        match self.tag_request(Method::Post, id).json_under("tags", &tags).send().await {
            // Older releases have no POST here.
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Unsupported) => {
                self.rewrite_tags(id, &|held| held.extend(tags.iter().cloned())).await
            }
            other => other.map(drop),
        }
    }

    async fn remove_tag(&self, id: &str, tag: &str) -> Result<()> {
        // In a path, Neutron takes a slash for a separator and ".json" for a format, and finds no
        // tag that is not ASCII.
        let mangled = matches!(tag, "" | "." | "..")
            || tag.ends_with(".json")
            || tag.contains(|it: char| it == '/' || !(' '..='~').contains(&it));
        if mangled {
            return self.rewrite_tags(id, &|held| _ = held.remove(tag)).await;
        }
        self.tag_request(Method::Delete, id).segment(tag).send().await.map(drop)
    }

    async fn rewrite_tags(&self, id: &str, change: &(dyn Fn(&mut Tags) + Sync)) -> Result<()> {
        let _turn = self.service.turn_at(id).await?;
        let mut round = 0;
        let mut refused = None;
        loop {
            let reply = self.request(Method::Get, "reading the tags of", Some(id)).send().await?;
            let held: Tagged = reply.member_exactly(self.kind.singular)?;
            let before = Tags::from_iter(held.tags);
            let mut after = before.clone();
            change(&mut after);
            if after == before {
                return Ok(());
            }
            match refused.take() {
                Some((revision, error)) if revision == held.revision_number => return Err(error),
                Some((_, error)) => give_way(&self.service, &mut round, error).await?,
                None => {}
            }
            let request =
                self.tag_request(Method::Put, id).json_under("tags", &after).repeatable(false);
            match held.revision_number.into_iter().fold(request, if_match).send().await {
                // Here a stale revision gets a 500. Reading again tells it from a real failure.
                Err(error) if matches!(error.status(), Some(412 | 500)) => {
                    refused = Some((held.revision_number, error))
                }
                other => return other.map(drop),
            }
        }
    }
}
