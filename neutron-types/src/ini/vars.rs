//! oslo.config's `OS_SECTION__KEY` environment variables.

use std::ffi::OsStr;

use super::{DEFAULT, Error, Ini, Place, Value};

impl Ini {
    /// Lays each `OS_SECTION__KEY` among `vars` over the options, and passes over the others.
    /// Give it [`std::env::vars_os`] after the last file.
    ///
    /// As in a file, `$` starts a reference and an empty value unsets the option. Quotes are kept.
    /// A fault in such an option names the variable.
    pub fn merge_vars(
        &mut self,
        vars: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> Result<(), Error> {
        vars.into_iter().try_for_each(|(name, value)| self.merge_var(name.as_ref(), value.as_ref()))
    }

    fn merge_var(&mut self, name: &OsStr, value: &OsStr) -> Result<(), Error> {
        let name = name.to_str().unwrap_or_default();
        // A section's name is the operator's choice, so it is the one that may hold `__`.
        let option = name.strip_prefix("OS_").and_then(|it| it.rsplit_once("__"));
        let Some((section, key)) = option.filter(|it| !it.0.is_empty() && !it.1.is_empty()) else {
            return Ok(());
        };
        let place = Place::whole(name);
        let raw = value.to_str().ok_or_else(|| place.error("is not UTF-8"))?.to_owned();
        let section = if section == DEFAULT { section.to_owned() } else { section.to_lowercase() };
        let table = self.table_mut(&section, &place);
        table.values.insert(key.to_lowercase(), Value { raw, place });
        Ok(())
    }
}
