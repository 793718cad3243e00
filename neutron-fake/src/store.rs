//! Resources as JSON, with indexes, so that no call has to look at every port.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::ops::Bound;
use std::sync::Arc;

use rangemap::RangeInclusiveSet;
use serde_json::Value;

use crate::error::Result;
use crate::json::{Json, terms};
use crate::kind::Kind;

/// A stored resource. Members that start with `_` are ours, and are never shown.
pub(crate) type Row = Arc<Value>;

#[derive(Default)]
struct Table {
    rows: BTreeMap<String, Row>,
    /// The ids that have each term, for each indexed field.
    index: HashMap<(&'static str, String), BTreeSet<String>>,
}

#[derive(Default)]
pub(crate) struct Store {
    tables: HashMap<&'static str, Table>,
    /// The addresses in `fixed_ips`, by subnet.
    taken: HashMap<String, RangeInclusiveSet<u128>>,
    undo: Vec<(&'static Kind, String, Option<Row>)>,
}

impl Store {
    pub(crate) fn get(&self, kind: &Kind, id: &str) -> Option<Row> {
        self.tables.get(kind.many)?.rows.get(id).cloned()
    }

    pub(crate) fn need(&self, kind: &Kind, id: &str) -> Result<Row> {
        self.get(kind, id).ok_or_else(|| kind.not_found(id))
    }

    /// Every resource, in order of id.
    pub(crate) fn all<'a>(&'a self, kind: &Kind) -> impl Iterator<Item = &'a Row> + use<'a> {
        self.tables.get(kind.many).into_iter().flat_map(|table| table.rows.values())
    }

    /// In order of id and beyond `after`: the resources that have a term in an indexed field, or all.
    pub(crate) fn scan<'a>(
        &'a self,
        kind: &Kind,
        having: Option<(&'static str, &str)>,
        after: Option<&str>,
    ) -> Box<dyn Iterator<Item = &'a Row> + 'a> {
        let Some(table) = self.tables.get(kind.many) else { return Box::new(std::iter::empty()) };
        let range = (after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        match having.map(|(field, term)| self.ids(kind, field, term)) {
            None => Box::new(table.rows.range::<str, _>(range).map(|(_, row)| row)),
            Some(None) => Box::new(std::iter::empty()),
            Some(Some(ids)) => {
                Box::new(ids.range::<str, _>(range).filter_map(|id| table.rows.get(id)))
            }
        }
    }

    /// The resources that have `term` in an indexed field, oldest first.
    pub(crate) fn find(&self, kind: &Kind, field: &'static str, term: &str) -> Vec<Row> {
        let mut rows: Vec<_> = self.scan(kind, Some((field, term)), None).cloned().collect();
        rows.sort_by_cached_key(|row| row["_serial"].as_u64());
        rows
    }

    /// Any one resource that has `term` in an indexed field.
    pub(crate) fn any(&self, kind: &Kind, field: &'static str, term: &str) -> Option<Row> {
        self.scan(kind, Some((field, term)), None).next().cloned()
    }

    pub(crate) fn count(&self, kind: &Kind, field: &'static str, term: &str) -> usize {
        self.ids(kind, field, term).map_or(0, BTreeSet::len)
    }

    fn ids(&self, kind: &Kind, field: &'static str, term: &str) -> Option<&BTreeSet<String>> {
        debug_assert!(kind.field(field).is_some_and(|field| field.indexed), "{field} has no index");
        self.tables.get(kind.many)?.index.get(&(field, term.to_lowercase()))
    }

    pub(crate) fn taken(&self, subnet: &str) -> Option<&RangeInclusiveSet<u128>> {
        self.taken.get(subnet)
    }

    pub(crate) fn put(&mut self, kind: &'static Kind, resource: Value) -> Row {
        let row = Row::new(resource);
        let old = self.write(kind, row.id(), Some(row.clone()));
        self.undo.push((kind, row.id().to_owned(), old));
        row
    }

    pub(crate) fn remove(&mut self, kind: &'static Kind, id: &str) {
        let old = self.write(kind, id, None);
        self.undo.push((kind, id.to_owned(), old));
    }

    /// Removes every resource that has `term` in an indexed field.
    pub(crate) fn remove_all(&mut self, kind: &'static Kind, field: &'static str, term: &str) {
        for row in self.find(kind, field, term) {
            self.remove(kind, row.id());
        }
    }

    pub(crate) fn commit(&mut self) {
        self.undo.clear();
    }

    pub(crate) fn roll_back(&mut self) {
        while let Some((kind, id, old)) = self.undo.pop() {
            self.write(kind, &id, old);
        }
    }

    fn write(&mut self, kind: &Kind, id: &str, new: Option<Row>) -> Option<Row> {
        let table = self.tables.entry(kind.many).or_default();
        let old = match &new {
            Some(row) => table.rows.insert(id.to_owned(), row.clone()),
            None => table.rows.remove(id),
        };
        let [before, after] = [&old, &new].map(|row| row.as_deref().unwrap_or(&Value::Null));
        let indexed = kind.fields().filter(|field| field.indexed).map(|field| field.name);
        for field in indexed.filter(|field| before[field] != after[field]) {
            for key in terms(&before[field]).into_iter().map(|term| (field, term)) {
                if table.index.get_mut(&key).is_some_and(|ids| ids.remove(id) && ids.is_empty()) {
                    table.index.remove(&key);
                }
            }
            for term in terms(&after[field]) {
                table.index.entry((field, term)).or_default().insert(id.to_owned());
            }
        }
        for (subnet, address) in addresses(before) {
            self.taken.entry(subnet).or_default().remove(address..=address);
        }
        for (subnet, address) in addresses(after) {
            self.taken.entry(subnet).or_default().insert(address..=address);
        }
        old
    }
}

fn addresses(port: &Value) -> impl Iterator<Item = (String, u128)> {
    let fixed = port.items("fixed_ips").iter();
    fixed.filter_map(|ip| Some((ip.text("subnet_id").to_owned(), number(ip.parsed("ip_address")?))))
}

/// An address of either family as a number.
pub(crate) fn number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}
