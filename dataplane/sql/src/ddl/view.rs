use std::sync::Arc;

use toji_schema::{Error, Field, Result, Schema, View};

use super::{Editor, require, validate};
use crate::{
    analyze::{Analyzer, Uses},
    settings::Settings,
};

/// The columns of a view, and all that it uses.
pub fn analyze(schema: &Schema, view: &View) -> Result<(Vec<Field>, Uses)> {
    let settings = Settings::of(schema)?;
    let mut analyzer = Analyzer::new(schema, &settings, None, Vec::new());
    let relation = analyzer.view(&view.sql)?;
    if analyzer.uses.for_update || relation.is_value {
        return Err(Error::invalid("A view cannot have FOR UPDATE, or be a value table"));
    }
    let columns: Vec<_> = relation.columns.iter().map(|column| column.field()).collect();
    for (position, Field { name, ty }) in columns.iter().enumerate() {
        validate::name("Column", name)?;
        if columns[..position].iter().any(|other| other.name.eq_ignore_ascii_case(name)) {
            return Err(Error::invalid(format!("The view has more than one column named {name}")));
        }
        if ty.fields().is_some() {
            return Err(Error::invalid(format!("Column {name} of a view cannot be a STRUCT")));
        }
    }
    Ok((columns, analyzer.uses))
}

impl Editor {
    pub(super) fn create_view(
        &mut self,
        name: &str,
        sql: &str,
        definer_rights: bool,
        replace: bool,
    ) -> Result<()> {
        let view = View { name: name.to_owned(), sql: sql.to_owned(), definer_rights };
        let (_, uses) = analyze(&self.schema, &view).map_err(|error| {
            Error::new(error.code, format!("Error parsing the definition of view {name}: {error}"))
        })?;
        require!(!uses.definitions.contains(name), "View {name} would depend on itself.");
        self.schema.views.retain(|old| !replace || old.name != name);
        self.claim("View", name)?;
        self.schema.views.push(Arc::new(view));
        Ok(())
    }

    pub(super) fn drop_view(&mut self, name: &str) -> Result<()> {
        let position = self.schema.views.iter().position(|view| view.name == name);
        self.schema.views.remove(position.ok_or_else(|| self.not_found("VIEW", name))?);
        Ok(())
    }
}
