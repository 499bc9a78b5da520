use toji_encoding::key::Direction;
use toji_schema::{Error, Generated, OnDelete, Result, Type, Value};

use super::{
    ast::{ExprKind, TypeName},
    ddl_ast::*,
    parser::Parser,
};

const OBJECTS: [&str; 8] =
    ["TABLE", "INDEX", "VIEW", "FUNCTION", "SEQUENCE", "SCHEMA", "DATABASE", "PROTO BUNDLE"];

impl Parser<'_> {
    pub fn ddl(&mut self) -> Result<Ddl> {
        let verb = self.expect_any(&["CREATE", "ALTER", "DROP", "RENAME", "ANALYZE"])?;
        if verb == "ANALYZE" {
            let kind = DdlKind::Analyze;
            return Ok(Ddl { verb, object: "DATABASE", name: "".into(), conditional: false, kind });
        }
        let creates = verb == "CREATE";
        let replace = creates
            && self.is_any(&["OR REPLACE VIEW", "OR REPLACE FUNCTION"])
            && self.eat("OR REPLACE");
        let unique = creates && self.eat("UNIQUE");
        let null_filtered = creates && self.eat("NULL_FILTERED");
        let object =
            self.expect_any(if unique || null_filtered { &["INDEX"] } else { &OBJECTS })?;
        let may_be_conditional = !matches!(object, "DATABASE" | "PROTO BUNDLE")
            && (creates
                || verb == "DROP"
                || (verb == "ALTER" && matches!(object, "SEQUENCE" | "TABLE")));
        let conditional =
            may_be_conditional && self.eat(if creates { "IF NOT EXISTS" } else { "IF EXISTS" });
        let name = if object == "PROTO BUNDLE" { String::new() } else { self.path()?.text };
        let kind = match (verb, object) {
            ("CREATE", "DATABASE") => DdlKind::CreateDatabase,
            ("ALTER", "DATABASE") => {
                self.expect("SET OPTIONS")?;
                DdlKind::AlterDatabase(self.options()?)
            }
            ("CREATE", "SCHEMA") => DdlKind::CreateSchema,
            ("DROP", "SCHEMA") => DdlKind::DropSchema,
            ("CREATE", "TABLE") => DdlKind::CreateTable(self.table_definition()?),
            ("ALTER", "TABLE") if conditional && self.is("SET OPTIONS") => {
                return Err(self.fail("IF EXISTS cannot be used with SET OPTIONS"));
            }
            ("ALTER", "TABLE") => DdlKind::AlterTable(self.table_change()?),
            ("RENAME", "TABLE") => DdlKind::RenameTables(self.renames(name.clone())?),
            ("DROP", "TABLE") => DdlKind::DropTable,
            ("CREATE", "INDEX") => DdlKind::CreateIndex(self.index(unique, null_filtered)?),
            ("ALTER", "INDEX") => self.index_change()?,
            ("DROP", "INDEX") => DdlKind::DropIndex,
            ("CREATE", "VIEW") => {
                self.expect("SQL SECURITY")?;
                let definer_rights = self.expect_any(&["INVOKER", "DEFINER"])? == "DEFINER";
                self.expect("AS")?;
                DdlKind::CreateView { sql: self.text_of(Self::query)?, definer_rights, replace }
            }
            ("DROP", "VIEW") => DdlKind::DropView,
            ("CREATE", "FUNCTION") => {
                DdlKind::CreateFunction { definition: self.text_of(Self::routine)?, replace }
            }
            ("DROP", "FUNCTION") => DdlKind::DropFunction,
            ("CREATE", "SEQUENCE") => {
                let mut options = self.sequence_clauses("START COUNTER WITH")?;
                options.extend(self.after("OPTIONS", Self::options)?.unwrap_or_default());
                DdlKind::CreateSequence(options)
            }
            ("ALTER", "SEQUENCE") if self.eat("SET OPTIONS") => {
                DdlKind::AlterSequence(self.options()?)
            }
            ("ALTER", "SEQUENCE") => DdlKind::AlterSequence(self.sequence_change()?),
            ("DROP", "SEQUENCE") => DdlKind::DropSequence,
            ("CREATE", "PROTO BUNDLE") => DdlKind::CreateBundle(self.paths()?),
            ("ALTER", "PROTO BUNDLE") => {
                let mut types = |verb| self.after(verb, Self::paths).map(Option::unwrap_or_default);
                let (insert, update) = (types("INSERT")?, types("UPDATE")?);
                DdlKind::AlterBundle { insert, update, delete: types("DELETE")? }
            }
            ("DROP", "PROTO BUNDLE") => DdlKind::DropBundle,
            _ => return Err(self.fail(format!("Syntax error: There is no {verb} {object}"))),
        };
        Ok(Ddl { verb, object, name, conditional, kind })
    }

    /// Items in parentheses. The last may have a comma after it.
    fn elements<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect("(")?;
        let mut items = Vec::new();
        while !self.eat(")") {
            items.push(item(self)?);
            if !self.is(")") && !self.eat(",") {
                return Err(self.expected("\",\" or \")\""));
            }
        }
        Ok(items)
    }

    fn paths(&mut self) -> Result<Vec<String>> {
        self.elements(|parser| Ok(parser.path()?.text))
    }

    fn column_name(&mut self) -> Result<String> {
        if self.is_name(1) {
            self.eat("COLUMN");
        }
        Ok(self.name()?.text)
    }

    pub fn options(&mut self) -> Result<OptionList> {
        self.elements(|parser| {
            let name = parser.name()?.text.to_ascii_lowercase();
            parser.expect("=")?;
            match parser.expression()?.kind {
                ExprKind::Literal(value) => Ok((name, value)),
                _ => {
                    Err(parser
                        .fail(format!("Option {name} must be a string, an integer or a BOOL")))
                }
            }
        })
    }

    fn key(&mut self) -> Result<KeyList> {
        self.elements(|parser| {
            let name = parser.name()?.text;
            let descending = parser.eat_any(&["ASC", "DESC"]) == Some("DESC");
            Ok((name, if descending { Direction::Descending } else { Direction::Ascending }))
        })
    }

    fn kept_expression(&mut self) -> Result<String> {
        self.parenthesized(|parser| parser.text_of(Self::expression))
    }

    fn renames(&mut self, mut from: String) -> Result<Vec<(String, String)>> {
        let mut renames = Vec::new();
        loop {
            self.expect("TO")?;
            renames.push((from, self.path()?.text));
            if !self.eat(",") {
                return Ok(renames);
            }
            from = self.path()?.text;
        }
    }

    fn table_definition(&mut self) -> Result<TableDefinition> {
        let mut table = TableDefinition::default();
        let mut keys = Vec::new();
        self.elements(|parser| {
            if parser.eat("PRIMARY KEY") {
                keys.push(parser.key()?);
            } else if table.synonym.is_none() && parser.eat("SYNONYM (") {
                table.synonym = Some(parser.path()?.text);
                parser.expect(")")?;
            } else if parser.is_constraint() {
                table.constraints.push(parser.constraint()?);
            } else {
                let name = parser.name()?.text;
                let mut column = parser.column(name)?;
                if parser.eat("PRIMARY KEY") {
                    keys.push(vec![(column.name.clone(), Direction::Ascending)]);
                    column
                        .options
                        .extend(parser.after("OPTIONS", Self::options)?.unwrap_or_default());
                }
                table.columns.push(column);
            }
            Ok(())
        })?;
        keys.extend(self.after("PRIMARY KEY", Self::key)?);
        table.key = keys.pop().ok_or_else(|| self.expected("PRIMARY KEY"))?;
        if !keys.is_empty() {
            return Err(self.fail("A table cannot have more than one PRIMARY KEY"));
        }
        table.parent = self.after(", INTERLEAVE IN", Self::interleave)?;
        table.deletion_policy = self.after(", ROW DELETION POLICY", Self::deletion_policy)?;
        table.options = self.after(", OPTIONS", Self::options)?.unwrap_or_default();
        Ok(table)
    }

    fn interleave(&mut self) -> Result<Interleave> {
        let needs_parent = self.is_name(1) && self.eat("PARENT");
        let table = self.path()?.text;
        Ok(Interleave { table, on_delete: needs_parent.then(|| self.on_delete()).transpose()? })
    }

    fn on_delete(&mut self) -> Result<OnDelete> {
        let action =
            self.after("ON DELETE", |parser| parser.expect_any(&["CASCADE", "NO ACTION"]))?;
        Ok(if action == Some("CASCADE") { OnDelete::Cascade } else { OnDelete::NoAction })
    }

    fn deletion_policy(&mut self) -> Result<(String, i64)> {
        self.expect("( OLDER_THAN (")?;
        let column = self.name()?.text;
        self.expect(", INTERVAL")?;
        let days = self.integer()?;
        self.expect("DAY ) )").map(|()| (column, days))
    }

    fn is_constraint(&self) -> bool {
        let named = self.is_ahead(2, "CHECK") || self.is_ahead(2, "FOREIGN");
        self.is_any(&["CHECK (", "FOREIGN KEY"]) || (self.is("CONSTRAINT") && named)
    }

    fn constraint(&mut self) -> Result<Constraint> {
        let name = self.after("CONSTRAINT", Self::name)?.map(|name| name.text);
        if self.eat("CHECK") {
            return Ok(Constraint { name, rule: Rule::Check(self.kept_expression()?) });
        }
        self.expect("FOREIGN KEY")?;
        let columns = self.paths()?;
        self.expect("REFERENCES")?;
        let reference = Reference {
            columns,
            table: self.path()?.text,
            referenced_columns: self.paths()?,
            on_delete: self.on_delete()?,
            enforced: self.eat_any(&["ENFORCED", "NOT ENFORCED"]) != Some("NOT ENFORCED"),
        };
        Ok(Constraint { name, rule: Rule::ForeignKey(reference) })
    }

    fn column(&mut self, name: String) -> Result<ColumnDefinition> {
        let is_array = self.eat("ARRAY <");
        if self.is("TOKENLIST") {
            return Err(self.place(Error::unimplemented("full-text search")));
        }
        let mut ty = self.type_name()?;
        let mut max_length = None;
        if matches!(ty, TypeName::Plain(Type::String | Type::Bytes)) && !self.eat("( MAX )") {
            max_length = Some(self.parenthesized(Self::integer)?);
        }
        if is_array {
            self.expect(">")?;
            ty = TypeName::Array(Box::new(ty));
        }
        let vector_length = self.after("( vector_length =>", |parser| {
            let length = parser.integer()?;
            parser.expect(")").map(|()| length)
        })?;
        let not_null = self.eat("NOT NULL");
        let default = self.after("DEFAULT", Self::kept_expression)?;
        let on_update = self.after("ON UPDATE", Self::kept_expression)?;
        let generated = self.after("AS", |parser| {
            Ok(Generated { sql: parser.kept_expression()?, stored: parser.eat("STORED") })
        })?;
        let identity = match self.eat_any(&["GENERATED BY DEFAULT AS IDENTITY", "AUTO_INCREMENT"]) {
            Some(words) if words != "AUTO_INCREMENT" && self.is("(") => {
                Some(self.parenthesized(|parser| parser.sequence_clauses("START COUNTER WITH"))?)
            }
            words => words.map(|_| Vec::new()),
        };
        let hidden = self.eat("HIDDEN");
        if self.is("PLACEMENT KEY") {
            return Err(self.place(Error::unimplemented("placements")));
        }
        let options = self.after("OPTIONS", Self::options)?.unwrap_or_default();
        Ok(ColumnDefinition {
            name,
            ty,
            max_length,
            vector_length,
            not_null,
            default,
            on_update,
            generated,
            identity,
            hidden,
            options,
        })
    }

    fn sequence_clauses(&mut self, counter: &str) -> Result<OptionList> {
        let mut options = Vec::new();
        let mut set = |name: &str, value: Value| options.push((name.to_owned(), value));
        loop {
            if self.eat("BIT_REVERSED_POSITIVE") {
                set("sequence_kind", "bit_reversed_positive".into());
            } else if self.eat("SKIP RANGE") {
                set("skip_range_min", self.integer()?.into());
                self.expect(",")?;
                set("skip_range_max", self.integer()?.into());
            } else if self.eat("NO SKIP RANGE") {
                set("skip_range_min", Value::Null);
                set("skip_range_max", Value::Null);
            } else if self.eat(counter) {
                set("start_with_counter", self.integer()?.into());
            } else {
                return Ok(options);
            }
        }
    }

    fn sequence_change(&mut self) -> Result<OptionList> {
        self.eat("SET");
        let options = self.sequence_clauses("RESTART COUNTER WITH")?;
        if options.is_empty() {
            return Err(self.expected("SKIP RANGE, NO SKIP RANGE or RESTART COUNTER WITH"));
        }
        Ok(options)
    }

    fn table_change(&mut self) -> Result<TableChange> {
        let verb = self.expect_any(&["ADD", "DROP", "ALTER", "SET", "RENAME TO", "REPLACE"])?;
        Ok(match verb {
            "ADD" | "REPLACE" | "DROP" if self.eat("ROW DELETION POLICY") => {
                let policy = (verb != "DROP").then(|| self.deletion_policy()).transpose()?;
                TableChange::SetDeletionPolicy { policy, replaces: verb != "ADD" }
            }
            "ADD" if self.eat("SYNONYM") => TableChange::AddSynonym(self.path()?.text),
            "ADD" if self.is_constraint() => TableChange::AddConstraint(self.constraint()?),
            "ADD" => {
                self.eat("COLUMN");
                let if_not_exists = self.eat("IF NOT EXISTS");
                let name = self.name()?.text;
                TableChange::AddColumn { column: self.column(name)?, if_not_exists }
            }
            "DROP" if self.eat("SYNONYM") => TableChange::DropSynonym(self.path()?.text),
            "DROP" if self.eat("CONSTRAINT") => TableChange::DropConstraint(self.name()?.text),
            "DROP" => TableChange::DropColumn(self.column_name()?),
            "ALTER" => {
                let name = self.column_name()?;
                TableChange::AlterColumn(name.clone(), self.column_change(name)?)
            }
            "SET" if self.is("ON DELETE") => TableChange::SetOnDelete(self.on_delete()?),
            "SET" if self.eat("INTERLEAVE IN") => TableChange::SetInterleave(self.interleave()?),
            "SET" if self.eat("OPTIONS") => TableChange::SetOptions(self.options()?),
            "RENAME TO" => TableChange::Rename {
                to: self.path()?.text,
                synonym: self.after(", ADD SYNONYM", Self::path)?.map(|name| name.text),
            },
            "SET" => return Err(self.expected("ON DELETE, INTERLEAVE IN or OPTIONS")),
            _ => return Err(self.expected("ROW DELETION POLICY")),
        })
    }

    fn column_change(&mut self, name: String) -> Result<ColumnChange> {
        let changes =
            ["SET OPTIONS", "SET DEFAULT", "DROP DEFAULT", "SET ON UPDATE", "DROP ON UPDATE"];
        Ok(match self.eat_any(&changes) {
            Some("SET OPTIONS") => ColumnChange::SetOptions(self.options()?),
            Some("SET DEFAULT") => ColumnChange::SetDefault(Some(self.kept_expression()?)),
            Some("DROP DEFAULT") => ColumnChange::SetDefault(None),
            Some("SET ON UPDATE") => ColumnChange::SetOnUpdate(Some(self.kept_expression()?)),
            Some(_) => ColumnChange::SetOnUpdate(None),
            None if self.eat("ALTER IDENTITY") => {
                ColumnChange::AlterIdentity(self.sequence_change()?)
            }
            None => ColumnChange::Redefine(self.column(name)?),
        })
    }

    pub fn routine(&mut self) -> Result<RoutineDefinition> {
        let parameters = self.elements(|parser| {
            let (name, ty) = (parser.name()?.text, parser.type_name()?);
            Ok((name, ty, parser.after("DEFAULT", |parser| parser.text_of(Self::expression))?))
        })?;
        let result = self.after("RETURNS", Self::type_name)?;
        self.eat_any(&["DETERMINISTIC", "NOT DETERMINISTIC"]);
        let language = self.after("LANGUAGE", |parser| parser.expect_any(&["SQL", "REMOTE"]))?;
        let is_remote = self.eat("REMOTE") || language == Some("REMOTE");
        self.after("SQL SECURITY", |parser| parser.expect("INVOKER"))?;
        if is_remote {
            self.after("OPTIONS", Self::options)?;
            return Ok(RoutineDefinition { parameters, result, sql: None });
        }
        self.expect("AS")?;
        Ok(RoutineDefinition { parameters, result, sql: Some(self.kept_expression()?) })
    }

    fn index_change(&mut self) -> Result<DdlKind> {
        let verb = self.expect_any(&["ADD STORED", "DROP STORED", "SET OPTIONS", "OPTIONS"])?;
        if verb.ends_with("OPTIONS") {
            return Ok(DdlKind::AlterIndex { stored: None, options: self.options()? });
        }
        let stored = Some((self.column_name()?, verb == "ADD STORED"));
        let options = self.after("OPTIONS", Self::options)?.unwrap_or_default();
        Ok(DdlKind::AlterIndex { stored, options })
    }

    fn index(&mut self, unique: bool, null_filtered: bool) -> Result<IndexDefinition> {
        self.expect("ON")?;
        let mut index = IndexDefinition { unique, null_filtered, ..Default::default() };
        (index.table, index.key) = (self.path()?.text, self.key()?);
        index.storing = self.after("STORING", Self::paths)?.unwrap_or_default();
        while self.eat(if index.where_not_null.is_empty() { "WHERE" } else { "AND" }) {
            index.where_not_null.push(self.name()?.text);
            self.expect("IS NOT NULL")?;
        }
        index.parent = self.after(", INTERLEAVE IN", Self::path)?.map(|name| name.text);
        if self.eat_any(&["OPTIONS", ", OPTIONS"]).is_some() {
            index.options = self.options()?;
        }
        Ok(index)
    }
}
