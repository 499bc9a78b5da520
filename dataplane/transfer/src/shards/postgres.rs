//! A PostgreSQL shard.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::TryStreamExt;
use toji_schema::Type;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::{Client, Config, SimpleQueryMessage};

use super::catalog::*;
use super::postgres_tls::Tls;
use super::server::{Cells, Server, rows};
use crate::runtime::{spawn, wait};

/// With row security off, a table that would hide rows is an error.
const BEGIN: &str = "SET TimeZone = 'UTC'; SET DateStyle = ISO; SET IntervalStyle = iso_8601;
    SET extra_float_digits = 3; SET bytea_output = hex; SET row_security = off;
    SET statement_timeout = 0; SET idle_in_transaction_session_timeout = 0;
    BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";

/// The user's schemas, what extensions own, and the tables but for their partitions.
const WITH: &str = "WITH
    own AS (SELECT oid, nspname FROM pg_namespace WHERE nspname !~ '^pg_|^information_schema$'),
    extended AS (SELECT objid FROM pg_depend WHERE deptype = 'e'),
    t AS (
        SELECT c.oid, relkind, relrowsecurity, format('%I.%I', nspname, relname) AS quoted,
            CASE nspname WHEN 'public' THEN relname::text ELSE nspname || '.' || relname END AS name
        FROM pg_class c JOIN own ON own.oid = relnamespace
        WHERE NOT relispartition AND c.oid NOT IN (SELECT * FROM extended))";
const TABLES: &str = "SELECT name, CASE relkind WHEN 'r' THEN 'ONLY ' ELSE '' END || quoted
    FROM t WHERE relkind IN ('r', 'p')";
/// `base` is the type beneath a domain, and `element` is that or its element.
const COLUMNS: &str = "SELECT t.name, attname, format_type(atttypid, atttypmod), element.typname,
        base.typcategory = 'A', greatest(atttypmod, declared.typtypmod), attnotnull,
        CASE WHEN attgenerated <> '' THEN 'generated' WHEN attidentity <> '' THEN 'nextval('
            ELSE pg_get_expr(adbin, adrelid) END,
        (SELECT seqincrement < 0 FROM pg_sequence
            WHERE seqrelid = pg_get_serial_sequence(quoted, attname)::regclass),
        (SELECT NOT collisdeterministic FROM pg_collation WHERE oid = attcollation),
        (SELECT json_agg(enumlabel ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = base.oid)
    FROM t JOIN pg_attribute ON attrelid = t.oid AND attnum > 0 AND NOT attisdropped
    JOIN pg_type declared ON declared.oid = atttypid
    JOIN pg_type base ON base.oid = coalesce(nullif(declared.typbasetype, 0), atttypid)
    JOIN pg_type element ON element.oid = CASE base.typcategory WHEN 'A' THEN base.typelem ELSE base.oid END
    LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum
    WHERE relkind IN ('r', 'p') ORDER BY t.name, attnum";
const PLAIN_INDEX: &str = "indexprs IS NULL AND indpred IS NULL AND amname IN ('btree', 'hash')";
const INDEXES: &str = "FROM t JOIN pg_index ON indrelid = t.oid AND indisvalid
    JOIN pg_class i ON i.oid = indexrelid JOIN pg_am ON pg_am.oid = i.relam";
const FOREIGN_KEYS: &str = "SELECT t.name, conname, own.attname, other.name, theirs.attname,
        confdeltype, confupdtype
    FROM t JOIN pg_constraint ON conrelid = t.oid AND contype = 'f' JOIN t other ON other.oid = confrelid
    CROSS JOIN generate_subscripts(conkey, 1) n
    JOIN pg_attribute own ON own.attrelid = conrelid AND own.attnum = conkey[n]
    JOIN pg_attribute theirs ON theirs.attrelid = confrelid AND theirs.attnum = confkey[n]
    ORDER BY 1, 2, n";
/// With its table's name, if it has one.
const NOT_CARRIED: &str = "
    SELECT name, 'the constraint ' || pg_get_constraintdef(c.oid)
        FROM t JOIN pg_constraint c ON conrelid = t.oid AND contype IN ('c', 'x')
    UNION SELECT name, 'the deferring of ' || conname FROM t JOIN pg_constraint ON conrelid = t.oid AND condeferrable
    UNION SELECT name, 'the trigger ' || tgname FROM t JOIN pg_trigger ON tgrelid = t.oid AND NOT tgisinternal
    UNION SELECT name, 'row security' FROM t WHERE relrowsecurity
    UNION SELECT name, 'inheritance' FROM t JOIN pg_inherits ON inhrelid = t.oid
    UNION SELECT name, 'the checks of the domain ' || contypid::regtype
        FROM t JOIN pg_attribute ON attrelid = t.oid JOIN pg_constraint ON contypid = atttypid AND contypid <> 0
    UNION SELECT '', 'the view ' || name FROM t WHERE relkind IN ('v', 'm')
    UNION SELECT '', 'the foreign table ' || name FROM t WHERE relkind = 'f'
    UNION SELECT '', 'the sequence ' || name FROM t WHERE relkind = 'S'
        AND oid NOT IN (SELECT objid FROM pg_depend WHERE deptype IN ('a', 'i'))
    UNION SELECT '', 'the routine ' || proname FROM pg_proc p JOIN own ON own.oid = pronamespace
        WHERE p.oid NOT IN (SELECT * FROM extended)";

pub struct Postgres {
    name: String,
    client: Client,
}

impl Postgres {
    pub fn connect(url: &str, ca: Option<&Path>) -> Result<Self> {
        // Whenever there is TLS, the certificate and its name are checked.
        let url = url
            .replace("sslmode=verify-full", "sslmode=require")
            .replace("sslmode=verify-ca", "sslmode=require");
        let mut config: Config = url.parse().context("a PostgreSQL URL is invalid")?;
        let is_secure = ca.is_some() || config.get_ssl_mode() == SslMode::Require;
        config.ssl_mode(if is_secure { SslMode::Require } else { SslMode::Disable });
        config.connect_timeout(Duration::from_secs(20));
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        let host = match config.get_hosts().first().context("a PostgreSQL URL has no host")? {
            Host::Tcp(host) => host.clone(),
            Host::Unix(folder) => folder.display().to_string(),
        };
        let port = config.get_ports().first().unwrap_or(&5432);
        let name = format!(
            "{host}:{port}/{}",
            config.get_dbname().or(config.get_user()).unwrap_or_default()
        );
        let connected = wait(config.connect(Tls::new(ca)?));
        let (client, socket) = connected.with_context(|| format!("cannot connect to {name}"))?;
        spawn(socket);
        wait(client.batch_execute(BEGIN)).context(name.clone())?;
        Ok(Self { name, client })
    }
}

impl Server for Postgres {
    fn name(&self) -> &str {
        &self.name
    }

    fn query(&mut self, sql: &str, visit: &mut dyn FnMut(Cells) -> Result<()>) -> Result<()> {
        let mut messages = Box::pin(wait(self.client.simple_query_raw(sql))?);
        while let Some(message) = wait(messages.try_next())? {
            if let SimpleQueryMessage::Row(row) = message {
                let cells = (0..row.len()).map(|at| Ok(row.try_get(at)?.map(str::as_bytes)));
                visit(&cells.collect::<Result<Vec<_>>>()?)?;
            }
        }
        Ok(())
    }

    fn quote(&self, name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

    fn row_id(&self) -> Option<&'static str> {
        Some("t.tableoid, t.ctid")
    }

    fn sends_bytes(&self) -> bool {
        false
    }

    fn catalog(&mut self) -> Result<Catalog> {
        let mut catalog = Catalog::default();
        for [name, from] in rows(self, &format!("{WITH} {TABLES}"))? {
            catalog.tables.insert(name, SourceTable { from, ..Default::default() });
        }
        for [
            table,
            name,
            declared,
            base,
            is_array,
            modifier,
            not_null,
            default,
            falls,
            loose,
            choices,
        ] in rows(self, &format!("{WITH} {COLUMNS}"))?
        {
            let choices: Vec<String> = serde_json::from_str(&choices).unwrap_or_default();
            let mut mapped =
                if choices.is_empty() { map(&base, modifier.parse()?) } else { Mapped::text(None) };
            if is_array == "t" {
                mapped = Mapped {
                    ty: Type::array(mapped.ty.clone()),
                    ..mapped.by("to_json({}::text[])")
                };
            }
            let column = SourceColumn {
                default: (!default.is_empty()).then(|| fallback(&default, falls != "t")),
                not_null: not_null == "t",
                ignores_case: loose == "t" || base == "citext",
                name,
                declared,
                mapped,
                choices,
            };
            catalog.tables.entry(table).or_default().columns.push(column);
        }
        let indexes = format!(
            "{WITH} SELECT t.name, i.relname, indisprimary, indisunique, attname, indoption[n] & 1 {INDEXES}
            CROSS JOIN generate_series(0, indnkeyatts - 1) n
            JOIN pg_attribute ON attrelid = t.oid AND attnum = indkey[n] WHERE {PLAIN_INDEX} ORDER BY 1, 2, n"
        );
        for [table, name, is_primary, unique, column, descends] in rows(self, &indexes)? {
            match catalog.tables.get_mut(&table) {
                Some(table) if is_primary == "t" => table.primary_key.push(column),
                Some(table) => table.index(name, unique == "t").push((column, descends == "1")),
                None => {}
            }
        }
        for [table, name, column, other, theirs, on_delete, on_update] in
            rows(self, &format!("{WITH} {FOREIGN_KEYS}"))?
        {
            let [on_delete, on_update] =
                [on_delete, on_update].map(|code| action(&code).to_owned());
            let key = SourceKey {
                name,
                columns: vec![(column, theirs)],
                table: other,
                on_delete,
                on_update,
            };
            catalog.tables.entry(table).or_default().add_to_foreign_key(key);
        }
        let lost = format!(
            "{WITH} {NOT_CARRIED} UNION SELECT t.name, pg_get_indexdef(indexrelid) {INDEXES}
            WHERE NOT ({PLAIN_INDEX}) ORDER BY 1, 2"
        );
        rows(self, &lost)?.into_iter().for_each(|[table, what]| catalog.leave_out(&table, what));
        Ok(catalog)
    }
}

fn action(code: &str) -> &'static str {
    match code {
        "c" => "CASCADE",
        "n" => "SET NULL",
        "d" => "SET DEFAULT",
        _ => "NO ACTION",
    }
}

/// `modifier` holds a length, or a precision and a scale, and is negative if there is none.
fn map(name: &str, modifier: i64) -> Mapped {
    let length = u32::try_from(modifier - 4).ok();
    match name {
        "bool" => Mapped::to(Type::Bool),
        "int2" | "int4" | "int8" | "oid" => Mapped::to(Type::Int64),
        "float4" => Mapped::to(Type::Float32),
        "float8" => Mapped::to(Type::Float64),
        // The scale has eleven bits, and a sign.
        "numeric" if modifier >= 0 => {
            Mapped::decimal((modifier - 4) >> 16, (((modifier - 4) & 0x7ff) ^ 1024) - 1024)
        }
        "numeric" => Mapped::to(Type::Numeric)
            .but("a value with over 29 digits before the point or 9 after is an error, as is NaN"),
        "money" => Mapped::to(Type::Numeric).by("{}::numeric"),
        "text" | "citext" | "name" => Mapped::text(None),
        "varchar" => Mapped::text(length),
        "bpchar" => Mapped::text(length).by("{}::text").but("it loses its padding of spaces"),
        "bytea" => Mapped::to(Type::Bytes),
        "uuid" => Mapped::to(Type::Uuid),
        "date" => Mapped::to(Type::Date),
        "timestamptz" => Mapped::to(Type::Timestamp),
        "timestamp" => Mapped::to(Type::Timestamp).but(NO_ZONE),
        // Of two members with one name, PostgreSQL means the last.
        "json" => Mapped::to(Type::Json).by("{}::jsonb").but(JSON),
        "jsonb" => Mapped::to(Type::Json).but(JSON),
        _ => Mapped::text(None).but(AS_TEXT),
    }
}

fn fallback(sql: &str, is_rising: bool) -> Fallback {
    let uncast = sql.rsplit_once("::").map_or(sql, |(value, _)| value);
    let text = uncast.strip_prefix('\'').and_then(|text| text.strip_suffix('\''));
    match sql {
        "generated" => Fallback::Generated,
        "now()" | "CURRENT_TIMESTAMP" | "CURRENT_DATE" => Fallback::Now,
        "gen_random_uuid()" | "uuid_generate_v4()" => Fallback::Uuid,
        _ if sql.starts_with("nextval(") => Fallback::Counter { is_rising },
        _ if sql.parse::<f64>().is_ok() || sql.parse::<bool>().is_ok() => {
            Fallback::Literal(sql.into())
        }
        _ => match text.filter(|text| !text.replace("''", "").contains('\'')) {
            Some(text) => Fallback::Literal(text.replace("''", "'")),
            None => Fallback::Expression(sql.into()),
        },
    }
}
