//! A set of taken numbers (addresses or segment ids), stored as runs that never touch.
//!
//! Because neighbouring runs are merged, the number after a run is free. Finding the lowest free
//! number is therefore two index look-ups, however many are taken and whatever the gaps.

use std::ops::RangeInclusive;

use crate::Result;
use crate::store::{Order, Records, damaged, key};

type Span = RangeInclusive<u128>;

pub(super) struct Runs {
    parent: String,
}

impl Runs {
    pub(super) fn new(kind: &str, space: &str) -> Self {
        Self { parent: key(&["taken", kind, space]) }
    }

    /// The lowest stretch of `within` that is free.
    pub(super) fn first_gap(&self, tx: &mut Records<'_>, within: Span) -> Result<Option<Span>> {
        let (mut first, last) = within.into_inner();
        if let Some(run) = self.up_to(tx, first)?.filter(|run| run.contains(&first)) {
            if *run.end() >= last {
                return Ok(None);
            }
            first = run.end() + 1;
        }
        let next = self.nearest(tx, first..=last, Order::Ascending)?;
        if next.as_ref().is_some_and(|run| *run.start() <= first) {
            return Err(damaged(&self.key(first)));
        }
        Ok(Some(first..=next.map_or(last, |run| run.start() - 1)))
    }

    /// Takes the lowest `size` free numbers of `within` that start at a multiple of `size`.
    pub(super) fn take_block(
        &self,
        tx: &mut Records<'_>,
        mut within: Span,
        size: u128,
    ) -> Result<Option<u128>> {
        while let Some(gap) = self.first_gap(tx, within.clone())? {
            let first = gap.start().checked_next_multiple_of(size);
            let block = first.and_then(|first| Some(first..=first.checked_add(size - 1)?));
            if let Some(block) = block.filter(|block| block.end() <= gap.end()) {
                self.insert(tx, block)?;
                return Ok(first);
            }
            if gap.end() >= within.end() {
                break;
            }
            within = gap.end() + 1..=*within.end();
        }
        Ok(None)
    }

    pub(super) fn overlaps(&self, tx: &mut Records<'_>, span: Span) -> Result<bool> {
        Ok(self.up_to(tx, *span.end())?.is_some_and(|run| run.end() >= span.start()))
    }

    /// Takes `span`, which is free.
    pub(super) fn insert(&self, tx: &mut Records<'_>, span: Span) -> Result<()> {
        let (mut first, mut last) = span.into_inner();
        if let Some(before) = self.up_to(tx, first)?
            && before.end().checked_add(1) == Some(first)
        {
            first = *before.start();
        }
        if let Some(next) = last.checked_add(1)
            && let Some(after) = self.nearest(tx, next..=next, Order::Ascending)?
        {
            tx.delete(&self.key(next))?;
            last = *after.end();
        }
        self.put(tx, first, last)
    }

    /// Frees `span`, which is taken.
    pub(super) fn remove(&self, tx: &mut Records<'_>, span: Span) -> Result<()> {
        let (first, last) = span.into_inner();
        let run = self.up_to(tx, first)?.filter(|run| *run.end() >= last);
        let run = run.ok_or_else(|| damaged(&self.key(first)))?;
        if *run.start() < first {
            self.put(tx, *run.start(), first - 1)?;
        } else {
            tx.delete(&self.key(first))?;
        }
        if last < *run.end() {
            self.put(tx, last + 1, *run.end())?;
        }
        Ok(())
    }

    /// The last run that starts at or before `number`.
    fn up_to(&self, tx: &mut Records<'_>, number: u128) -> Result<Option<Span>> {
        self.nearest(tx, 0..=number, Order::Descending)
    }

    fn nearest(&self, tx: &mut Records<'_>, starts: Span, order: Order) -> Result<Option<Span>> {
        let (from, to) = (self.key(*starts.start()), self.key(*starts.end()));
        let Some((key, last)) = tx.first::<String>(&from, &to, order)? else { return Ok(None) };
        let parse = |hex| u128::from_str_radix(hex, 16).ok();
        match (key.rsplit('/').next().and_then(parse), parse(&last)) {
            (Some(first), Some(last)) if first <= last => Ok(Some(first..=last)),
            _ => Err(damaged(&key)),
        }
    }

    fn put(&self, tx: &mut Records<'_>, first: u128, last: u128) -> Result<()> {
        tx.put(&self.key(first), &format!("{last:032x}"))
    }

    fn key(&self, first: u128) -> String {
        format!("{}/{first:032x}", self.parent)
    }
}
