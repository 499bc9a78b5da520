use std::sync::Arc;

use toji_schema::{Result, Schema, Table, Value};

use crate::{
    Host, analyze::Analyzer, execute::Run, optimize::Optimizer, plan::Expr, settings::Settings,
};

/// The expressions in a table's definition, compiled. Write-only elements are included.
#[derive(Debug)]
pub struct RowRules {
    /// For each column that has one, its default or its identity's next value.
    pub defaults: Vec<(usize, RowExpr)>,
    /// Generated columns, stored or not, each after those that it reads.
    pub generated: Vec<(usize, RowExpr)>,
    /// By name. A row breaks one only if it gives FALSE.
    pub checks: Vec<(String, RowExpr)>,
}

/// An expression over one row of a table.
#[derive(Debug)]
pub struct RowExpr {
    expr: Expr,
    columns: Vec<usize>,
    slots: usize,
    settings: Arc<Settings>,
}

impl RowRules {
    pub fn new(schema: &Arc<Schema>, table: &Table) -> Result<Self> {
        let settings = Arc::new(Settings::of(schema)?);
        let mut analyzer = Analyzer::new(schema, &settings, None, Vec::new());
        let row = analyzer.new_slots(table.columns.len());
        let mut defaults = Vec::new();
        for column in 0..table.columns.len() {
            defaults.extend(analyzer.default_value(table, column)?.map(|expr| (column, expr)));
        }
        let generated = analyzer.generated_columns(table, row)?;
        let checks = table.checks.iter().map(|check| analyzer.check(table, &check.sql, row));
        let checks = checks.collect::<Result<Vec<_>>>()?;
        let compile = |mut expr: Expr| {
            let columns =
                expr.reads().into_iter().filter(|slot| *slot < table.columns.len()).collect();
            Optimizer::new(&settings, 0).expression(&mut expr);
            RowExpr { expr, columns, slots: analyzer.slots, settings: settings.clone() }
        };
        let compile_all =
            |all: Vec<_>| all.into_iter().map(|(column, expr)| (column, compile(expr))).collect();
        let names = table.checks.iter().map(|check| check.name.clone());
        Ok(Self {
            defaults: compile_all(defaults),
            generated: compile_all(generated),
            checks: names.zip(checks.into_iter().map(compile)).collect(),
        })
    }
}

impl RowExpr {
    /// The columns that it reads directly.
    pub fn columns(&self) -> &[usize] {
        &self.columns
    }

    /// It reads no other row, so it never calls [`Host::read`].
    pub async fn eval(&self, host: &dyn Host, row: &[Value]) -> Result<Value> {
        let mut frame = vec![Value::Null; self.slots];
        self.columns.iter().for_each(|column| frame[*column] = row[*column].clone());
        Run::new(host, &self.settings, frame).eval(&self.expr).await
    }
}
