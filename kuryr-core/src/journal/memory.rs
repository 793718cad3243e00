use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::Mutex;

use super::Journal;
use crate::Result;

/// A journal that ends with the process. Clones share their contents.
///
/// A daemon that uses it starts as one that lost its state directory does: it rebuilds from
/// Neutron and the kernel.
#[derive(Debug, Clone, Default)]
pub struct MemoryJournal(Arc<Mutex<BTreeMap<String, String>>>);

impl MemoryJournal {
    /// An empty journal.
    pub fn new() -> Self {
        Self::default()
    }
}

#[async_trait]
impl Journal for MemoryJournal {
    async fn load(&self, prefix: &str) -> Result<Vec<(String, String)>> {
        let records = self.0.lock().await;
        let wanted = records.iter().filter(|(key, _)| key.starts_with(prefix));
        Ok(wanted.map(|(key, value)| (key.clone(), value.clone())).collect())
    }

    async fn commit(&self, changes: Vec<(String, Option<String>)>) -> Result<()> {
        let mut records = self.0.lock().await;
        for (key, value) in changes {
            match value {
                Some(value) => records.insert(key, value),
                None => records.remove(&key),
            };
        }
        Ok(())
    }
}
