//! The one paging loop, and the verbs on top of it.

use std::collections::{HashSet, VecDeque};
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::stream::{self, BoxStream, Stream, StreamExt};
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::form_urlencoded;

use super::query::Pairs;
use super::{Api, Collection, Listable, Query};
use crate::wire::envelope;
use crate::{Error, ErrorKind, Id, Method, Response, Result};

impl<K: Listable> Api<K> {
    /// Streams the resources that match, holding one page at a time.
    ///
    /// It is safe to delete them as they come.
    pub fn list(&self, filter: &K::Filter) -> Listing<K> {
        Listing::new(self.collection.clone(), filter.as_ref(), |item| item.id().as_ref())
    }

    /// Collects the resources that match.
    pub async fn list_all(&self, filter: &K::Filter) -> Result<Vec<K>> {
        self.on(self.service().start_call()).list(filter).into_vec().await
    }

    /// The one resource that matches, if any. It is an error if several do.
    ///
    /// Names, ids and tags are checked again here, exactly, whatever the server made of them.
    pub async fn find_one(&self, filter: &K::Filter) -> Result<Option<K>> {
        let collection = self.collection.start_call();
        let item = collection.only_match(filter.as_ref(), "match").await?;
        item.map(|item| collection.decode(item)).transpose()
    }

    /// The resource that a person means by `name_or_id`. It is an error if none or several fit.
    pub async fn find(&self, name_or_id: &str) -> Result<K> {
        self.collection.decode(self.collection.start_call().find(name_or_id).await?)
    }
}

impl Collection {
    async fn find(&self, name_or_id: &str) -> Result<Value> {
        if let Ok(id) = name_or_id.parse::<Id<()>>()
            && let Some(item) =
                self.only_match(&Query::new().any_of("id", [id]), "have that id").await?
        {
            return Ok(item);
        }
        let by_name = Query::new().any_of("name", [name_or_id]);
        let item = self.only_match(&by_name, &format!("are named {name_or_id:?}")).await?;
        item.ok_or_else(|| {
            let message =
                format!("no {} has the name or id {name_or_id:?}", self.describe(true, None));
            Error::new(ErrorKind::NotFound, message)
        })
    }

    pub(super) async fn matches(&self, query: &Query) -> Result<Vec<Value>> {
        let mut items = Listing::new(self.clone(), query, id_of).into_vec().await?;
        items.retain(|item| query.confirms(item));
        Ok(items)
    }

    /// `how` completes "2 ports ...".
    pub(super) async fn only_match(&self, query: &Query, how: &str) -> Result<Option<Value>> {
        const MAX_NAMED: usize = 5;

        let mut items = self.matches(query).await?;
        if items.len() <= 1 {
            return Ok(items.pop());
        }
        let more = (items.len() > MAX_NAMED).then_some("…");
        let ids =
            items.iter().take(MAX_NAMED).map(id_of).chain(more).collect::<Vec<_>>().join(", ");
        let message = format!("{} {} {how}: {ids}", items.len(), self.describe(false, None));
        Err(Error::new(ErrorKind::Ambiguous, message))
    }

    pub(crate) fn decode<K: DeserializeOwned>(&self, item: Value) -> Result<K> {
        let doing = format!("reading {}", self.describe(true, Some(id_of(&item))));
        envelope::salvage(item)
            .map_err(|reason| Error::new(ErrorKind::InvalidReply, reason).doing(doing))
    }
}

pub(super) fn id_of(item: &Value) -> &str {
    item["id"].as_str().unwrap_or_default()
}

/// A [`Stream`] of resources, fetched a page at a time.
///
/// A resource that cannot be decoded at all is an error among the items, and the stream goes on.
/// Any other error ends it.
#[must_use = "a listing does nothing until it is polled"]
pub struct Listing<K>(BoxStream<'static, Result<K>>);

impl<K: DeserializeOwned + Send + 'static> Listing<K> {
    fn new(collection: Collection, query: &Query, id: fn(&K) -> &str) -> Self {
        let pager = match Pager::new(collection, query) {
            Ok(pager) => pager,
            Err(error) => return Self(stream::iter([Err(error)]).boxed()),
        };
        let pages = stream::unfold(Some((pager, None)), move |state| async move {
            let (mut pager, held_back) = state?;
            let (items, errors, state) = match next_page(&mut pager, id).await {
                Ok(Some((mut items, errors))) => {
                    // The last item marks the next page, so the caller must not delete it yet.
                    let marker = items.pop_if(|_| pager.marker.is_some());
                    (items, errors, Some((pager, marker)))
                }
                Ok(None) => (Vec::new(), Vec::new(), None),
                Err(error) => (Vec::new(), vec![error], None),
            };
            let items = Option::into_iter(held_back).chain(items).map(Ok);
            Some((stream::iter(items.chain(errors.into_iter().map(Err))), state))
        });
        Self(pages.flatten().fuse().boxed())
    }
}

async fn next_page<K: DeserializeOwned>(
    pager: &mut Pager,
    id: fn(&K) -> &str,
) -> Result<Option<(Vec<K>, Vec<Error>)>> {
    let Some(response) = pager.fetch().await? else { return Ok(None) };
    let mut page = response.page::<K>(pager.collection.kind.plural)?;
    pager.advance(&response, &page.links, &mut page.items.iter().rev().map(id))?;
    if let Some(seen) = &mut pager.seen_items {
        page.items.retain(|item| seen.insert(id(item).to_owned()));
    }
    Ok(Some((page.items, page.unreadable)))
}

impl<K> Listing<K> {
    /// The next resource, or `None` after the last.
    pub async fn try_next(&mut self) -> Result<Option<K>> {
        self.0.next().await.transpose()
    }

    async fn into_vec(mut self) -> Result<Vec<K>> {
        let mut items = Vec::new();
        while let Some(item) = self.try_next().await? {
            items.push(item);
        }
        Ok(items)
    }
}

impl<K> Stream for Listing<K> {
    type Item = Result<K>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<K>>> {
        self.0.poll_next_unpin(context)
    }
}

impl<K> fmt::Debug for Listing<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listing").finish_non_exhaustive()
    }
}

/// Where a listing stands.
struct Pager {
    collection: Collection,
    /// The current query, and those that a long filter adds.
    queries: VecDeque<Pairs>,
    marker: Option<String>,
    /// The items before the marker, nearest first, in case someone deletes the marker's.
    spare_markers: VecDeque<String>,
    seen_markers: HashSet<String>,
    /// Kept only for a divided filter, several of whose parts one resource may match.
    seen_items: Option<HashSet<String>>,
}

impl Pager {
    const SPARE_MARKERS: usize = 20;

    fn new(collection: Collection, query: &Query) -> Result<Self> {
        let queries = query
            .requests()
            .map_err(|it| it.doing(format!("listing {}", collection.describe(false, None))))?;
        Ok(Self {
            collection,
            seen_items: (queries.len() > 1).then(HashSet::new),
            queries: queries.into(),
            marker: None,
            spare_markers: VecDeque::new(),
            seen_markers: HashSet::new(),
        })
    }

    async fn fetch(&mut self) -> Result<Option<Response>> {
        let Some(query) = self.queries.front() else { return Ok(None) };
        loop {
            let mut request = self.collection.request(Method::Get, "listing", None);
            for (key, value) in query {
                request = request.query(key, value);
            }
            if self.collection.kind.paged && !query.iter().any(|(key, _)| key == "limit") {
                request = request.query("limit", self.collection.service.cloud.0.page_size);
            }
            if let Some(marker) = &self.marker {
                request = request.query("marker", marker);
            }
            match request.send().await {
                Err(error) if self.marker.is_some() && marker_is_gone(&error) => {
                    // A caller must not take this 404 to mean that there is nothing to list.
                    let lost = || error.with_kind(ErrorKind::Interrupted);
                    self.marker = Some(self.spare_markers.pop_front().ok_or_else(lost)?);
                }
                other => return other.map(Some),
            }
        }
    }

    /// Takes only the marker from the next link. Behind a proxy its origin and path are wrong,
    /// and Octavia's has lost the filters.
    fn advance(
        &mut self,
        response: &Response,
        links: &Value,
        ids_from_last: &mut dyn Iterator<Item = &str>,
    ) -> Result<()> {
        let Some(next) = links.as_array().into_iter().flatten().find(|link| link["rel"] == "next")
        else {
            self.queries.pop_front();
            self.marker = None;
            self.seen_markers.clear();
            return Ok(());
        };
        let query =
            next["href"].as_str().and_then(|href| href.split_once('?')).unwrap_or_default().1;
        let marker = form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == "marker");
        let marker =
            marker.ok_or_else(|| response.invalid("its next link has no marker"))?.1.into_owned();
        if !self.seen_markers.insert(marker.clone()) {
            return Err(response.invalid(&format!("its next link repeats the marker {marker:?}")));
        }
        self.spare_markers = ids_from_last
            .filter(|id| *id != marker)
            .take(Self::SPARE_MARKERS)
            .map(str::to_owned)
            .collect();
        self.marker = Some(marker);
        Ok(())
    }
}

/// Neutron answers 404, and Octavia 400.
fn marker_is_gone(error: &Error) -> bool {
    error.is_not_found()
        || (error.kind() == ErrorKind::BadRequest && error.message().contains("marker"))
}
