//! Functions that users define.

use std::sync::Arc;

use toji_schema::{Error, Result, Routine, Schema};

use super::{Editor, require};
use crate::{
    analyze::{Analyzer, Inlined, Uses},
    functions,
    settings::Settings,
};

pub fn analyze(schema: &Schema, routine: &Routine) -> Result<(Inlined, Uses)> {
    let settings = Settings::of(schema)?;
    let mut analyzer = Analyzer::new(schema, &settings, None, Vec::new());
    let inlined = analyzer.routine(routine)?;
    require!(valid: !analyzer.uses.for_update, "A function cannot have FOR UPDATE");
    Ok((inlined, analyzer.uses))
}

impl Editor {
    pub(super) fn create_routine(
        &mut self,
        name: &str,
        definition: &str,
        replace: bool,
    ) -> Result<()> {
        let routine = Routine { name: name.to_owned(), definition: definition.to_owned() };
        let (_, uses) = analyze(&self.schema, &routine).map_err(|error| {
            Error::new(error.code, format!("Error in the definition of function {name}: {error}"))
        })?;
        require!(!uses.definitions.contains(name), "Function {name} would depend on itself.");
        require!(
            functions::find(&name.to_ascii_uppercase()).is_none(),
            "Function {name} would hide the built-in function of that name."
        );
        self.schema.routines.retain(|old| !replace || old.name != name);
        self.claim("Function", name)?;
        self.schema.routines.push(Arc::new(routine));
        Ok(())
    }

    pub(super) fn drop_routine(&mut self, name: &str) -> Result<()> {
        let position = self.schema.routines.iter().position(|routine| routine.name == name);
        self.schema.routines.remove(position.ok_or_else(|| self.not_found("FUNCTION", name))?);
        Ok(())
    }
}
