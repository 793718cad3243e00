//! Files of Kubernetes objects, as `kubectl apply` would take them.

use serde::Deserialize;
use serde_json::Value;

use crate::{Error, Result};

/// The objects in YAML documents or JSON, with every `List` opened. Each has a `kind`.
pub fn read(file: &[u8]) -> Result<Vec<Value>> {
    let text = crate::text::decode(file)?;
    let as_json: Result<Vec<Value>, _> =
        serde_json::Deserializer::from_str(&text).into_iter().collect();
    open_lists(as_json.or_else(|_| yaml_documents(&text))?)
}

pub(crate) fn open_lists(documents: impl IntoIterator<Item = Value>) -> Result<Vec<Value>> {
    let mut objects = Vec::new();
    documents.into_iter().try_for_each(|it| open(it, None, &mut objects))?;
    Ok(objects)
}

/// The items of a `ServiceList` and its like have no kind of their own, but an `implied` one.
fn open(mut object: Value, implied: Option<&str>, objects: &mut Vec<Value>) -> Result<()> {
    if object.is_null() {
        return Ok(());
    }
    let kind = object["kind"].as_str().or(implied).map(str::to_owned);
    let Some((kind, fields)) = kind.zip(object.as_object_mut()) else {
        return Err(Error::invalid("a document has no `kind`, so it is no Kubernetes object"));
    };
    match (kind.strip_suffix("List"), fields.remove("items")) {
        (Some(implied), Some(Value::Array(items))) => {
            let implied = Some(implied).filter(|it| !it.is_empty());
            items.into_iter().try_for_each(|item| open(item, implied, objects))
        }
        _ => {
            fields.insert("kind".into(), kind.as_str().into());
            objects.push(object);
            Ok(())
        }
    }
}

fn yaml_documents(text: &str) -> Result<Vec<Value>> {
    let documents = yaml_serde::Deserializer::from_str(text).map(|document| {
        let mut value = yaml_serde::Value::deserialize(document)?;
        value.apply_merge()?;
        Ok(serde_json::to_value(value)?)
    });
    documents
        .collect::<Result<_, crate::error::Cause>>()
        .map_err(|error| Error::invalid("this is neither YAML nor JSON").caused_by(error))
}
