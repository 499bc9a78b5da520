//! A MySQL or MariaDB shard.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Opts, OptsBuilder, SslOpts, Value};
use toji_schema::Type;

use super::catalog::*;
use super::server::{Cells, Server, rows};
use crate::wait;

/// The server must wait for as long as the other shards and the load take.
const BEGIN: &str = "SET NAMES utf8mb4;
    SET time_zone = '+00:00', sql_mode = '', net_write_timeout = 86400, wait_timeout = 604800;
    SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ;
    START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY";
const TABLES: &str = "SELECT table_name, table_type, engine FROM information_schema.tables
    WHERE table_schema = DATABASE()";
const COLUMNS: &str = "SELECT table_name, column_name, column_type, data_type,
        character_maximum_length, numeric_precision, numeric_scale, is_nullable,
        column_default IS NULL, column_default, extra, collation_name
    FROM information_schema.columns WHERE table_schema = DATABASE() ORDER BY ordinal_position";
const INDEXES: &str =
    "SELECT table_name, index_name, non_unique, column_name, collation, index_type, sub_part
    FROM information_schema.statistics WHERE table_schema = DATABASE() ORDER BY 1, 2, seq_in_index";
const FOREIGN_KEYS: &str = "SELECT k.table_name, k.constraint_name, column_name, k.referenced_table_name,
        referenced_column_name, delete_rule, update_rule
    FROM information_schema.key_column_usage k JOIN information_schema.referential_constraints r
        USING (constraint_schema, constraint_name)
    WHERE k.table_schema = DATABASE() AND referenced_column_name IS NOT NULL ORDER BY 1, 2, ordinal_position";
const MARIADB_CHECKS: &str =
    "SELECT table_name, check_clause FROM information_schema.check_constraints
    WHERE constraint_schema = DATABASE()";
const MYSQL_CHECKS: &str =
    "SELECT table_name, constraint_name FROM information_schema.table_constraints
    WHERE constraint_schema = DATABASE() AND constraint_type = 'CHECK'";
const NOT_CARRIED: [&str; 3] = [
    "SELECT event_object_table, CONCAT('the trigger ', trigger_name) FROM information_schema.triggers
        WHERE trigger_schema = DATABASE()",
    "SELECT '', CONCAT('the routine ', routine_name) FROM information_schema.routines
        WHERE routine_schema = DATABASE()",
    "SELECT '', CONCAT('the event ', event_name) FROM information_schema.events
        WHERE event_schema = DATABASE()",
];

pub struct MySql {
    name: String,
    connection: Conn,
}

impl MySql {
    pub fn connect(url: &str, ca: Option<&Path>) -> Result<Self> {
        let given = Opts::from_url(url).context("a MySQL URL is invalid")?;
        let database = given
            .db_name()
            .filter(|name| !name.is_empty())
            .context("a MySQL URL has no database")?;
        let name = format!("{}:{}/{database}", given.ip_or_hostname(), given.tcp_port());
        let password = given.pass().map(String::from).or(std::env::var("MYSQL_PWD").ok());
        let trusting = |ca: &Path| {
            SslOpts::default()
                .with_root_certs(vec![ca.to_owned().into()])
                .with_disable_built_in_roots(true)
        };
        let tls = ca.map(trusting).or(given.ssl_opts().cloned());
        let options =
            OptsBuilder::from_opts(given).pass(password).ssl_opts(tls).prefer_socket(false);
        let connect = async {
            // A row can be larger than the largest statement that the server takes.
            let connecting = Conn::new(options.max_allowed_packet(Some(1 << 30)));
            let mut connection =
                tokio::time::timeout(Duration::from_secs(20), connecting).await??;
            for statement in BEGIN.split(';') {
                connection.query_drop(statement).await?;
            }
            anyhow::Ok(connection)
        };
        Ok(Self {
            connection: wait(connect).with_context(|| format!("cannot connect to {name}"))?,
            name,
        })
    }

    fn add_columns(&mut self, catalog: &mut Catalog, is_mariadb: bool) -> Result<()> {
        for [
            table,
            name,
            declared,
            kind,
            length,
            precision,
            scale,
            nullable,
            no_default,
            default,
            extra,
            collation,
        ] in rows(self, COLUMNS)?
        {
            let Some(table) = catalog.tables.get_mut(&table) else { continue };
            let extra = extra.to_lowercase();
            if extra.contains("on update") {
                table.notes.push(format!("ON UPDATE of column {name}"));
            }
            let default = match () {
                () if extra.contains("auto_increment") => {
                    Some(Fallback::Counter { is_rising: true })
                }
                () if extra.contains(" generated") => Some(Fallback::Generated),
                () if no_default == "1" || (is_mariadb && default == "NULL") => None,
                () => Some(fallback(&default, is_mariadb || extra.contains("default_generated"))),
            };
            let digits = [precision, scale].map(|number| number.parse().unwrap_or(0));
            let mut mapped = map(&kind, &declared, length.parse().ok(), digits);
            if matches!(default, Some(Fallback::Counter { .. })) && mapped.ty == Type::Numeric {
                mapped = Mapped::to(Type::Int64).but("an id above 9223372036854775807 is an error");
            }
            let choices = declared.strip_prefix("enum('").and_then(|rest| rest.strip_suffix("')"));
            let choices = choices
                .into_iter()
                .flat_map(|choices| choices.split("','"))
                .map(unescaped)
                .collect();
            let (not_null, ignores_case) = (nullable == "NO", collation.ends_with("_ci"));
            table.columns.push(SourceColumn {
                name,
                declared,
                mapped,
                not_null,
                default,
                ignores_case,
                choices,
            });
        }
        Ok(())
    }
}

impl Server for MySql {
    fn name(&self) -> &str {
        &self.name
    }

    fn query(&mut self, sql: &str, visit: &mut dyn FnMut(Cells) -> Result<()>) -> Result<()> {
        let mut result = wait(self.connection.query_iter(sql))?;
        while let Some(row) = wait(result.next())? {
            let cell = |at| match row.as_ref(at) {
                Some(Value::Bytes(bytes)) => Some(&**bytes),
                _ => None,
            };
            visit(&(0..row.len()).map(cell).collect::<Vec<_>>())?;
        }
        Ok(())
    }

    fn quote(&self, name: &str) -> String {
        format!("`{}`", name.replace('`', "``"))
    }

    fn row_id(&self) -> Option<&'static str> {
        None
    }

    fn sends_bytes(&self) -> bool {
        true
    }

    fn catalog(&mut self) -> Result<Catalog> {
        let mut catalog = Catalog::default();
        let is_mariadb = self.rows("SELECT VERSION()")?.concat().concat().contains("MariaDB");
        for [name, kind, engine] in rows(self, TABLES)? {
            if kind.contains("VIEW") || kind == "SEQUENCE" {
                catalog.leave_out("", format!("the {} {name}", kind.to_lowercase()));
                continue;
            }
            let engine = (engine != "InnoDB")
                .then(|| format!("the engine {engine}, which may have no snapshots"));
            let history = (kind == "SYSTEM VERSIONED").then(|| "its history".into());
            let (from, notes) = (self.quote(&name), engine.into_iter().chain(history).collect());
            catalog.tables.insert(name, SourceTable { from, notes, ..Default::default() });
        }
        self.add_columns(&mut catalog, is_mariadb)?;
        let mut lost = Vec::new();
        for [table_name, name, non_unique, column, order, kind, prefix] in rows(self, INDEXES)? {
            let Some(table) = catalog.tables.get_mut(&table_name) else { continue };
            if !prefix.is_empty() && kind == "BTREE" {
                table.notes.push(format!("the prefix length of {column} in index {name}"));
            }
            if column.is_empty() || !["BTREE", "HASH"].contains(&&*kind) {
                lost.push((table_name, name));
            } else if name == "PRIMARY" {
                table.primary_key.extend(table.column(&column).is_some().then_some(column));
            } else {
                table.index(name, non_unique == "0").push((column, order == "D"));
            }
        }
        lost.dedup();
        for (table, name) in lost {
            catalog
                .tables
                .entry(table.clone())
                .or_default()
                .indexes
                .retain(|index| index.name != name);
            catalog.leave_out(&table, format!("the full-text, spatial or functional index {name}"));
        }
        for [table, name, column, other, theirs, on_delete, on_update] in rows(self, FOREIGN_KEYS)?
        {
            let [on_delete, on_update] =
                [on_delete, on_update].map(|rule| rule.replace("RESTRICT", "NO ACTION"));
            let key = SourceKey {
                name,
                columns: vec![(column, theirs)],
                table: other,
                on_delete,
                on_update,
            };
            catalog.tables.entry(table).or_default().add_to_foreign_key(key);
        }
        for [table, check] in rows(self, if is_mariadb { MARIADB_CHECKS } else { MYSQL_CHECKS })? {
            // MariaDB's JSON is text with this check.
            let is_json = |column: &&mut SourceColumn| {
                check == format!("json_valid({})", self.quote(&column.name))
            };
            match catalog
                .tables
                .get_mut(&table)
                .and_then(|table| table.columns.iter_mut().find(is_json))
            {
                Some(column) => column.mapped = map("json", "json", None, [0, 0]),
                None => catalog.leave_out(&table, format!("the constraint CHECK {check}")),
            }
        }
        for sql in NOT_CARRIED {
            rows(self, sql)?.into_iter().for_each(|[table, what]| catalog.leave_out(&table, what));
        }
        ensure!(
            catalog.tables.values().all(|table| !table.columns.is_empty()),
            "a table's columns are hidden from this user"
        );
        Ok(catalog)
    }
}

fn map(kind: &str, declared: &str, length: Option<u32>, [precision, scale]: [i64; 2]) -> Mapped {
    const ZERO: &str = "a zero date is an error, unless --zero-dates-as-null";
    match kind {
        "tinyint" if declared.starts_with("tinyint(1)") => {
            Mapped::to(Type::Bool).but("a value other than 0 and 1 is an error; make it INT64 if there are such")
        }
        "bigint" if declared.contains("unsigned") => Mapped::to(Type::Numeric).but("INT64 cannot hold its upper half"),
        "tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "year" => Mapped::to(Type::Int64),
        "bit" => Mapped::to(match precision {
            1 => Type::Bool,
            64 => Type::Numeric,
            _ => Type::Int64,
        })
        .by("CAST({} AS UNSIGNED)"),
        // As text, it would be rounded to six digits.
        "float" => Mapped::to(Type::Float32).by("{} + 0e0"),
        "double" => Mapped::to(Type::Float64),
        "decimal" => Mapped::decimal(precision, scale),
        "char" | "varchar" | "enum" => Mapped::text(length),
        "tinytext" | "text" => Mapped::text(None),
        "mediumtext" | "longtext" => Mapped::text(None).but("a value of over 2,621,440 characters is an error"),
        "binary" | "varbinary" => Mapped { length: length.filter(|length| *length > 0), ..Mapped::to(Type::Bytes) },
        "tinyblob" | "blob" => Mapped::to(Type::Bytes),
        "mediumblob" | "longblob" => Mapped::to(Type::Bytes).but("a value of over 10 MiB is an error"),
        "date" => Mapped::to(Type::Date).but(ZERO),
        "timestamp" => Mapped::to(Type::Timestamp).by("CONCAT({}, 'Z')").but(ZERO),
        "datetime" => Mapped::to(Type::Timestamp).but(
            "it has no time zone, and is read in that of --time-zone, or else UTC; a zero date is an \
             error, unless --zero-dates-as-null",
        ),
        "json" => Mapped::to(Type::Json).but(JSON),
        "uuid" => Mapped::to(Type::Uuid),
        "vector" => Mapped::to(Type::Bytes).but("it is kept as its bytes"),
        _ if ["geom", "point", "linestring", "polygon"].iter().any(|word| kind.contains(word)) => {
            Mapped::text(None).by("ST_AsText({})").but("it is kept as well-known text, with no SRID")
        }
        _ => Mapped::text(None).but(AS_TEXT),
    }
}

fn unescaped(text: &str) -> String {
    let parts = text
        .split("\\\\")
        .map(|part| part.replace("''", "'").replace("\\n", "\n").replace("\\r", "\r"));
    parts.collect::<Vec<_>>().join("\\")
}

/// MariaDB shows every default as SQL. MySQL shows a literal bare.
fn fallback(shown: &str, is_sql: bool) -> Fallback {
    let text = shown.strip_prefix('\'').and_then(|text| text.strip_suffix('\''));
    match (shown.to_lowercase(), text) {
        (call, _) if call.starts_with("current_timestamp") || call == "curdate()" => Fallback::Now,
        _ if !is_sql || shown.parse::<f64>().is_ok() => Fallback::Literal(shown.into()),
        (call, _) if call == "uuid()" => Fallback::Uuid,
        (_, Some(text)) => Fallback::Literal(unescaped(text)),
        _ => Fallback::Expression(shown.into()),
    }
}
