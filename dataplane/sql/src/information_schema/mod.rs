//! INFORMATION_SCHEMA. A plan is for one version of the schema, so these rows are constants in it.

mod constraints;
mod objects;

use toji_schema::{Field, Result, Schema, Value};

/// Its columns are names, with `:TYPE` after those that are not strings. `PREFIX_*` stands for
/// `PREFIX_CATALOG`, `PREFIX_SCHEMA` and `PREFIX_NAME`.
struct SystemTable {
    name: &'static str,
    columns: &'static str,
    rows: fn(&Schema) -> Result<Vec<Row>>,
}

const fn table(
    name: &'static str,
    columns: &'static str,
    rows: fn(&Schema) -> Result<Vec<Row>>,
) -> SystemTable {
    SystemTable { name, columns, rows }
}

/// For a feature that is not built. Tools read these tables whether or not it is used.
const fn empty(name: &'static str, columns: &'static str) -> SystemTable {
    table(name, columns, |_| Ok(Vec::new()))
}

const TABLES: &[SystemTable] = &[
    table(
        "SCHEMATA",
        "CATALOG_NAME SCHEMA_NAME EFFECTIVE_TIMESTAMP:INT64 PROTO_BUNDLE:BYTES SCHEMA_OWNER",
        objects::schemata,
    ),
    table(
        "DATABASE_OPTIONS",
        "CATALOG_NAME SCHEMA_NAME OPTION_NAME OPTION_TYPE OPTION_VALUE",
        objects::database_options,
    ),
    table(
        "TABLES",
        "TABLE_* PARENT_TABLE_NAME ON_DELETE_ACTION TABLE_TYPE SPANNER_STATE INTERLEAVE_TYPE \
         ROW_DELETION_POLICY_EXPRESSION",
        objects::tables,
    ),
    table(
        "TABLE_SYNONYMS",
        "TABLE_* SYNONYM_CATALOG SYNONYM_SCHEMA SYNONYM_TABLE_NAME",
        objects::synonyms,
    ),
    table(
        "COLUMNS",
        "TABLE_* COLUMN_NAME ORDINAL_POSITION:INT64 COLUMN_DEFAULT DATA_TYPE IS_NULLABLE \
         SPANNER_TYPE IS_GENERATED GENERATION_EXPRESSION IS_STORED IS_HIDDEN:BOOL SPANNER_STATE \
         IS_IDENTITY IDENTITY_GENERATION IDENTITY_KIND IDENTITY_START_WITH_COUNTER \
         IDENTITY_SKIP_RANGE_MIN IDENTITY_SKIP_RANGE_MAX ON_UPDATE_EXPRESSION",
        objects::columns,
    ),
    table(
        "COLUMN_OPTIONS",
        "TABLE_* COLUMN_NAME OPTION_NAME OPTION_TYPE OPTION_VALUE",
        objects::column_options,
    ),
    table("COLUMN_COLUMN_USAGE", "TABLE_* COLUMN_NAME DEPENDENT_COLUMN", constraints::column_usage),
    table(
        "INDEXES",
        "TABLE_* INDEX_NAME INDEX_TYPE PARENT_TABLE_NAME IS_UNIQUE:BOOL IS_NULL_FILTERED:BOOL \
         INDEX_STATE FILTER SPANNER_IS_MANAGED:BOOL",
        objects::indexes,
    ),
    table(
        "INDEX_COLUMNS",
        "TABLE_* INDEX_NAME INDEX_TYPE COLUMN_NAME ORDINAL_POSITION:INT64 COLUMN_ORDERING \
         IS_NULLABLE SPANNER_TYPE",
        objects::index_columns,
    ),
    table("VIEWS", "TABLE_* VIEW_DEFINITION SECURITY_TYPE", objects::views),
    table(
        "ROUTINES",
        "SPECIFIC_* ROUTINE_* ROUTINE_TYPE DATA_TYPE ROUTINE_BODY ROUTINE_DEFINITION SECURITY_TYPE",
        objects::routines,
    ),
    table(
        "PARAMETERS",
        "SPECIFIC_* ORDINAL_POSITION:INT64 PARAMETER_NAME DATA_TYPE PARAMETER_DEFAULT",
        objects::parameters,
    ),
    table("SEQUENCES", "CATALOG SCHEMA NAME DATA_TYPE", objects::sequences),
    table(
        "SEQUENCE_OPTIONS",
        "CATALOG SCHEMA NAME OPTION_NAME OPTION_TYPE OPTION_VALUE",
        objects::sequence_options,
    ),
    table(
        "TABLE_CONSTRAINTS",
        "CONSTRAINT_* TABLE_* CONSTRAINT_TYPE IS_DEFERRABLE INITIALLY_DEFERRED ENFORCED",
        constraints::all,
    ),
    table("CHECK_CONSTRAINTS", "CONSTRAINT_* CHECK_CLAUSE SPANNER_STATE", constraints::checks),
    table(
        "REFERENTIAL_CONSTRAINTS",
        "CONSTRAINT_* UNIQUE_CONSTRAINT_* MATCH_OPTION UPDATE_RULE DELETE_RULE SPANNER_STATE",
        constraints::references,
    ),
    table(
        "KEY_COLUMN_USAGE",
        "CONSTRAINT_* TABLE_* COLUMN_NAME ORDINAL_POSITION:INT64 POSITION_IN_UNIQUE_CONSTRAINT:INT64",
        constraints::key_columns,
    ),
    table("CONSTRAINT_TABLE_USAGE", "TABLE_* CONSTRAINT_*", constraints::used_tables),
    table("CONSTRAINT_COLUMN_USAGE", "TABLE_* COLUMN_NAME CONSTRAINT_*", constraints::used_columns),
    empty("TABLE_OPTIONS", "TABLE_* OPTION_NAME OPTION_TYPE OPTION_VALUE"),
    empty("INDEX_OPTIONS", "TABLE_* INDEX_NAME INDEX_TYPE OPTION_NAME OPTION_TYPE OPTION_VALUE"),
    empty("CHANGE_STREAMS", "CHANGE_STREAM_* ALL:BOOL"),
    empty("CHANGE_STREAM_TABLES", "CHANGE_STREAM_* TABLE_* ALL_COLUMNS:BOOL"),
    empty("CHANGE_STREAM_COLUMNS", "CHANGE_STREAM_* TABLE_* COLUMN_NAME"),
    empty("CHANGE_STREAM_OPTIONS", "CHANGE_STREAM_* OPTION_NAME OPTION_TYPE OPTION_VALUE"),
    empty("ROLES", "ROLE_NAME IS_SYSTEM:BOOL"),
    empty("ROLE_GRANTEES", "ROLE_NAME GRANTEE"),
    empty("TABLE_PRIVILEGES", "TABLE_* PRIVILEGE_TYPE GRANTEE"),
    empty("COLUMN_PRIVILEGES", "TABLE_* COLUMN_NAME PRIVILEGE_TYPE GRANTEE"),
    empty("CHANGE_STREAM_PRIVILEGES", "CHANGE_STREAM_* PRIVILEGE_TYPE GRANTEE"),
    empty("MODEL_PRIVILEGES", "MODEL_* PRIVILEGE_TYPE GRANTEE"),
    empty("ROUTINE_PRIVILEGES", "SPECIFIC_* PRIVILEGE_TYPE GRANTEE"),
    empty("ROLE_TABLE_GRANTS", "GRANTOR GRANTEE TABLE_* PRIVILEGE_TYPE IS_GRANTABLE"),
    empty("ROLE_COLUMN_GRANTS", "GRANTOR GRANTEE TABLE_* COLUMN_NAME PRIVILEGE_TYPE IS_GRANTABLE"),
    empty("ROLE_CHANGE_STREAM_GRANTS", "CHANGE_STREAM_* PRIVILEGE_TYPE GRANTEE"),
    empty("ROLE_MODEL_GRANTS", "GRANTOR GRANTEE MODEL_* PRIVILEGE_TYPE IS_GRANTABLE"),
    empty("ROLE_ROUTINE_GRANTS", "GRANTOR GRANTEE SPECIFIC_* PRIVILEGE_TYPE IS_GRANTABLE"),
    empty("MODELS", "MODEL_* IS_REMOTE:BOOL"),
    empty("MODEL_OPTIONS", "MODEL_* OPTION_NAME OPTION_TYPE OPTION_VALUE"),
    empty(
        "MODEL_COLUMNS",
        "MODEL_* COLUMN_KIND COLUMN_NAME DATA_TYPE ORDINAL_POSITION:INT64 IS_EXPLICIT:BOOL",
    ),
    empty(
        "MODEL_COLUMN_OPTIONS",
        "MODEL_* COLUMN_KIND COLUMN_NAME OPTION_NAME OPTION_TYPE OPTION_VALUE",
    ),
    empty("ROUTINE_OPTIONS", "SPECIFIC_* OPTION_NAME OPTION_TYPE OPTION_VALUE"),
    empty("PROPERTY_GRAPHS", "PROPERTY_GRAPH_* PROPERTY_GRAPH_METADATA_JSON:JSON"),
    empty("PLACEMENTS", "PLACEMENT_NAME IS_DEFAULT:BOOL"),
    empty("PLACEMENT_OPTIONS", "PLACEMENT_NAME OPTION_NAME OPTION_TYPE OPTION_VALUE"),
    empty("LOCALITY_GROUP_OPTIONS", "LOCALITY_GROUP_NAME OPTION_NAME OPTION_VALUE"),
    empty("SPANNER_STATISTICS", "CATALOG_NAME SCHEMA_NAME PACKAGE_NAME ALLOW_GC:BOOL"),
];

impl SystemTable {
    fn fields(&self) -> Vec<Field> {
        let expanded = self.columns.split(' ').flat_map(|column| match column.strip_suffix('*') {
            Some(prefix) => {
                ["CATALOG", "SCHEMA", "NAME"].map(|part| format!("{prefix}{part}")).to_vec()
            }
            None => vec![column.to_owned()],
        });
        crate::spanner_sys::fields(&expanded.collect::<Vec<_>>().join(" "))
    }
}

#[derive(Default)]
struct Row(Vec<Value>);

/// The schema and the rest of a name.
fn split_name(name: &str) -> (&str, &str) {
    name.split_once('.').unwrap_or(("", name))
}

impl Row {
    /// A row that begins with the catalog, the schema and the name of an object.
    fn of(name: &str) -> Self {
        Self::default().object(name)
    }

    fn object(self, name: &str) -> Self {
        let (schema, name) = split_name(name);
        self.with("").with(schema).with(name)
    }

    fn with(mut self, value: impl Into<Value>) -> Self {
        self.0.push(value.into());
        self
    }

    fn yes_or_no(self, yes: bool) -> Self {
        self.with(if yes { "YES" } else { "NO" })
    }
}

pub fn table_names() -> impl Iterator<Item = &'static str> {
    TABLES.iter().map(|table| table.name)
}

/// The columns of the table with this name, in upper case, and the array of its rows.
pub fn read(schema: &Schema, name: &str) -> Result<Option<(Vec<Field>, Value)>> {
    let Some(table) = TABLES.iter().find(|table| table.name == name) else { return Ok(None) };
    let fields = table.fields();
    // A row leaves out the NULLs at its end.
    let row = |Row(mut values)| {
        values.resize(fields.len(), Value::Null);
        Value::Struct(values.into())
    };
    let rows = Value::array((table.rows)(schema)?.into_iter().map(row));
    Ok(Some((fields, rows)))
}
