//! Seeded fuzzing: no statement, argument or stored byte may cause a panic.
//! `TOJI_FUZZ_ROUNDS=100` makes each test a hundred times as long.

use std::{
    fs,
    panic::{AssertUnwindSafe, catch_unwind},
    pin::pin,
    sync::Arc,
    task::{Context, Waker},
};

use regex::Regex;
use toji_encoding::{key, record};
use toji_schema::{Schema, Type, Value};
use toji_sql::{Plan, StatementKind, apply_ddl, function_reference};

use crate::{
    database::Database,
    scripts::{check_printed_ddl, descriptors, scripts},
};

#[derive(Default)]
struct Fuzzer {
    draws: u64,
    panics: Vec<String>,
}

impl Fuzzer {
    fn run(test: impl Fn(&mut Self)) {
        let rounds = std::env::var("TOJI_FUZZ_ROUNDS").map_or(1, |text| text.parse().unwrap());
        let mut fuzzer = Self::default();
        (0..rounds).for_each(|_| test(&mut fuzzer));
        assert!(fuzzer.panics.is_empty(), "these panicked:\n{}", fuzzer.panics.join("\n"));
    }

    fn below(&mut self, bound: usize) -> usize {
        self.draws += 1;
        farmhash::fingerprint64(&self.draws.to_le_bytes()) as usize % bound.max(1)
    }

    fn pick<T: Clone>(&mut self, all: &[T]) -> T {
        all[self.below(all.len())].clone()
    }

    /// Drops, adds, replaces or repeats a few items. New ones come from `pool`.
    fn mutated<T: Clone>(&mut self, items: &[T], pool: &[T]) -> Vec<T> {
        let mut items = items.to_vec();
        for _ in 0..1 + self.below(4) / 3 {
            let (start, from) = (self.below(items.len()), self.below(pool.len()));
            let end = items.len().min(start + self.pick(&[0, 1, 1, 1, 2, 3]));
            let count = self.pick(&[0, 1, 1, 1, 2, 3]);
            items.splice(start..end, pool[from..].iter().take(count).cloned());
        }
        items
    }

    fn attempt(&mut self, what: impl std::fmt::Debug, work: impl FnOnce()) {
        if catch_unwind(AssertUnwindSafe(work)).is_err() {
            self.panics.push(format!("{what:?}"));
        }
    }
}

/// Plans a statement and runs it for a while, without keeping what it changes.
fn try_statement(database: &Database, text: &str) {
    let Ok(plan) = Plan::new(&database.schema, text, &[]) else { return };
    plan.explain(None);
    let params = vec![Value::Null; plan.parameters().len()];
    let mut work = pin!(async {
        if plan.kind() != StatementKind::Query {
            return drop(plan.modify(database, params).await);
        }
        let mut rows = plan.query(database, params);
        while let Ok(Some(batch)) = rows.next().await {
            batch.into_values().iter().for_each(|value| drop(value.to_wire()));
        }
    });
    (0..20).find(|_| work.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready());
}

#[test]
fn statements_that_are_nearly_right() {
    let (descriptors, token) = (descriptors(), Regex::new(r"'[^'\n]*'|\w+|[<>=!|-]+|\S").unwrap());
    Fuzzer::run(|fuzzer| {
        for path in scripts() {
            let script = fs::read_to_string(path).unwrap();
            let lines: Vec<_> = script.lines().filter(|line| !line.starts_with("--")).collect();
            let script = lines.join("\n").replace("EXPLAIN ", "").replace("PARAMETERS ", "");
            let tokens =
                |text| token.find_iter(text).map(|found| found.as_str()).collect::<Vec<_>>();
            let (pool, mut database) = (tokens(&script), Database::default());
            database.is_remote = true;
            for statement in script.split(";\n") {
                let own = tokens(statement);
                for pool in [&pool, &own, &own].repeat(2) {
                    let text = fuzzer.mutated(&own, pool).join(" ").replace("@ ", "@");
                    fuzzer.attempt(&text, || {
                        match apply_ddl(&database.schema, "test", &text, &descriptors) {
                            Ok(change) => check_printed_ddl(&change.schema, &descriptors),
                            Err(_) => try_statement(&database, &text),
                        }
                    });
                }
                if database.ddl(statement, &descriptors).is_err() && statement.starts_with("INSERT")
                {
                    fuzzer.attempt(statement, || try_statement(&database, statement));
                    let plan = Plan::new(&database.schema, statement, &[]).ok();
                    plan.filter(|plan| plan.parameters().is_empty())
                        .map(|plan| database.run(&plan, vec![]));
                }
            }
        }
    });
}

/// For each type, values at its edges and texts that mean something to some function.
const EDGES: [(&str, &str); 12] = [
    ("INT64", "0; 1; -1; 2; 64; 400; -400; 1114112; 9223372036854775807; -9223372036854775808"),
    (
        "FLOAT64",
        "0.0; -0.5; 2.0; 1e308; -1e308; 5e-324; 1e19; CAST('nan' AS FLOAT64); CAST('-inf' AS FLOAT64)",
    ),
    ("FLOAT32", "CAST(0 AS FLOAT32); CAST(3e38 AS FLOAT32); CAST('nan' AS FLOAT32)"),
    (
        "NUMERIC",
        "NUMERIC '0'; NUMERIC '1'; NUMERIC '-1e-9'; NUMERIC '2.5'; NUMERIC '99999999999999999999999999999.999999999'",
    ),
    (
        "STRING",
        r"''; 'a'; 'é😀'; '%'; '\\'; '(a)|'; '$'; '$.a[0]'; '$[99999999999999999999]'; '%E9S%Ez%c%s'; '%*.*f'; '%Y-%j%U'; '+14:59'; 'UTC'; '9999-12-31 23:59:60'; '::ffff:1.2.3.4'; 'http://a.é:/'; '1e400'; 'lax recursive'; '{\x22a\x22:['",
    ),
    (
        "BYTES",
        r"b''; b'a'; b'\xff\x00'; b'abcd'; b'\x01s\x0a\xff\xff\xff\xff'; b'\x28\xb5\x2f\xfd\x20'; b'0123456789abcdef'",
    ),
    ("BOOL", "TRUE; FALSE"),
    ("DATE", "DATE '0001-01-01'; DATE '2024-02-29'; DATE '9999-12-31'"),
    (
        "TIMESTAMP",
        "TIMESTAMP '0001-01-01 00:00:00Z'; TIMESTAMP '2024-03-10 10:00:00Z'; TIMESTAMP '9999-12-31 23:59:59.999999999Z'",
    ),
    (
        "INTERVAL",
        "INTERVAL 0 DAY; INTERVAL 10000 YEAR; INTERVAL -3660000 DAY; INTERVAL 87840000 HOUR",
    ),
    (
        "JSON",
        r#"JSON 'null'; JSON '1e308'; JSON '18446744073709551615'; JSON '"é"'; JSON '[[],null,1]'; JSON '{"a":[{"b":1}]}'"#,
    ),
    ("UUID", "CAST('ffffffff-ffff-ffff-ffff-ffffffffffff' AS UUID)"),
];

impl Fuzzer {
    /// An argument for a parameter as the reference writes it. `variable` is the type of `T`.
    fn argument(&mut self, parameter: &str, variable: &str) -> String {
        if let Some((before, words)) = parameter.split_once('{') {
            let word = self.pick(&words.trim_end_matches('}').split(' ').collect::<Vec<_>>());
            let amount = format!("INTERVAL {} ", self.argument("INT64", variable));
            return if before.is_empty() { word.into() } else { amount + word };
        }
        if parameter.contains("ARRAY<") {
            let element = parameter.replacen("ARRAY<", "", 1);
            let elements: Vec<_> =
                (0..self.below(4)).map(|_| self.argument(&element, variable)).collect();
            return format!("[{}]", elements.join(", "));
        }
        let edges = |text: &str| EDGES.iter().find(|(ty, _)| text.contains(ty));
        let (ty, values) = edges(parameter).or(edges(variable)).unwrap();
        let name = parameter.find("=>").map_or("", |at| &parameter[..at + 2]);
        match self.below(12) {
            0 => format!("{name}CAST(NULL AS {ty})"),
            _ => format!("{name}{}", self.pick(&values.split("; ").collect::<Vec<_>>())),
        }
    }
}

#[test]
fn every_function_and_cast_at_the_edges_of_its_types() {
    let (database, reference) = (Database::default(), function_reference().replace("\\|", "¦"));
    let (row, signature) = (
        Regex::new(r"(?m)^\| `([^`]+)`[^|]*\|(.*→.*)").unwrap(),
        Regex::new(r"`\(([^`]*)\) →").unwrap(),
    );
    Fuzzer::run(|fuzzer| {
        let mut calls = Vec::new();
        for (_, [name, signatures]) in row.captures_iter(&reference).map(|row| row.extract()) {
            for (_, [parameters]) in signature.captures_iter(signatures).map(|own| own.extract()) {
                for _ in 0..8 {
                    let variable = fuzzer.pick(&EDGES).0;
                    let parameters = parameters.split(", ").filter(|own| !own.is_empty());
                    let args: Vec<_> =
                        parameters.map(|own| fuzzer.argument(own, variable)).collect();
                    calls.push(match (name.starts_with(char::is_alphabetic), name, &args[..]) {
                        (_, "EXTRACT", [part, value, ..]) => {
                            format!("EXTRACT({part} FROM {value})")
                        }
                        (false, _, [a, b]) | (_, "LIKE", [a, b]) => format!("({a}) {name} ({b})"),
                        _ => format!("{name}({})", args.join(", ")),
                    });
                }
            }
        }
        for ((from, _), (to, _)) in EDGES.iter().flat_map(|from| EDGES.map(|to| (from, to))) {
            calls.push(format!("CAST({} AS {to})", fuzzer.argument(from, from)));
        }
        for call in calls {
            let text = format!("SELECT {}", call.replace('¦', "|"));
            fuzzer.attempt(&text, || try_statement(&database, &text));
        }
    });
}

#[test]
fn damaged_keys_rows_schemas_and_wire_values() {
    let mut database = Database::default();
    let types = EDGES.map(|(ty, _)| ty).into_iter().filter(|ty| *ty != "INTERVAL");
    let declared =
        |ty| if matches!(ty, "STRING" | "BYTES") { format!("{ty}(MAX)") } else { ty.into() };
    let columns: String =
        types.clone().map(|ty| format!("c{ty} {0}, a{ty} ARRAY<{0}>,", declared(ty))).collect();
    let key = "cSTRING DESC, cINT64, cFLOAT64 DESC, cNUMERIC, cDATE, cTIMESTAMP DESC";
    database.ddl(&format!("CREATE TABLE T ({columns}) PRIMARY KEY ({key})"), &[]).unwrap();
    let (schema, mut source) = (Arc::clone(&database.schema), Fuzzer::default());
    for _ in 0..20 {
        let values = types.clone().flat_map(|ty| [ty.to_owned(), format!("ARRAY<{ty}>")]);
        let values: Vec<_> = values.map(|ty| source.argument(&ty, "")).collect();
        let names = types.clone().map(|ty| format!("c{ty}, a{ty}")).collect::<Vec<_>>().join(", ");
        database
            .sql(&format!("INSERT OR IGNORE T ({names}) VALUES ({})", values.join(", ")))
            .unwrap();
    }
    let (table, noise) = (schema.table_named("T").unwrap(), Vec::from_iter(0..=255));
    let (encoded, marks) =
        (record::encode(&*schema), "0-9:.+TZPe{[\\\"é=".chars().collect::<Vec<_>>());
    Fuzzer::run(|fuzzer| {
        for (stored, cells) in database.stored.iter().cycle().take(1000) {
            let key = [&stored[..8], &fuzzer.mutated(&stored[8..], &noise)].concat();
            let (bad_cells, bad_schema) =
                (fuzzer.mutated(cells, &noise), fuzzer.mutated(&encoded, &noise));
            fuzzer.attempt((&key, &bad_cells, &bad_schema), || {
                key::last_tag(key::root(&key[8..]));
                let rows = [
                    table.layout.decode(table, &key, cells),
                    table.layout.decode(table, stored, &bad_cells),
                ];
                rows.iter().flatten().flatten().for_each(|value| drop(value.to_wire()));
                toji_encoding::row::merge(cells, &bad_cells).ok();
                record::decode::<Schema>(&bad_schema).ok();
            });
            let row = table.layout.decode(table, stored, cells).unwrap();
            let typed =
                row.iter().zip(&table.columns).map(|(value, column)| (value.to_wire(), &column.ty));
            for (wire, ty) in typed.chain([("P1Y-2M3DT4H5M6.5S".into(), &Type::Interval)]) {
                if let Some(prost_types::value::Kind::StringValue(text)) = wire.kind {
                    let text =
                        String::from_iter(fuzzer.mutated(&Vec::from_iter(text.chars()), &marks));
                    fuzzer
                        .attempt((&text, ty), || drop(Value::from_wire(&text.clone().into(), ty)));
                }
            }
        }
    });
}
