//! Bringing old rows into line with a schema change, by the same rules as new ones.

use toji_schema::{Code, Error, Result, Tag};
use toji_sql::Work;

use super::expectation::describe_key;
use super::rows::check_key_size;
use super::{Key, Writer, Written};
use crate::statement::Rows;

impl Writer<'_> {
    /// Does `work` for these rows of `table`, which the transaction has locked.
    pub async fn work_on(mut self, work: &Work, table: Tag, rows: Rows) -> Result<Written> {
        let applied = self.work_on_rows(work, table, rows).await;
        self.finish(applied).await.map_err(|error| match error.code {
            // It is the data that is at fault now, and not a write.
            Code::AlreadyExists | Code::NotFound => Error::precondition(error.message),
            _ => error,
        })
    }

    async fn work_on_rows(&mut self, work: &Work, table: Tag, rows: Rows) -> Result<()> {
        let rules = self.rules(table)?;
        let (table, mut entries) = (&*rules.table, Vec::new());
        for (key, cells) in rows {
            let unreadable = |error: Error| match (work, error.code) {
                (Work::ValidateColumn { column, .. }, Code::DataLoss) => {
                    Error::precondition(format!(
                        "Row {} of table {} has a value that is not a valid {} in column {}.",
                        describe_key(table, &table.layout, &key),
                        table.name,
                        table.columns[*column].ty,
                        table.columns[*column].name
                    ))
                }
                _ => error,
            };
            let row = rules.decode(self.statement, &key, &cells).await.map_err(unreadable)?;
            match *work {
                Work::BackfillIndex { index, .. } => {
                    let index = table.index(index).expect("the work is for this schema");
                    if let Some(entry) = self.index_entry(table, index, &key, Some(&row)) {
                        check_key_size(&index.layout, &row)?;
                        entries.push(entry);
                    }
                }
                Work::BackfillColumn { column, .. } if row[column].is_null() => {
                    let all = &rules.expressions;
                    let own = all.defaults.iter().chain(&all.generated).find(|(c, _)| *c == column);
                    let mut after = row.clone();
                    if let Some((_, expression)) = own {
                        after[column] = expression.eval(self.statement, &row).await?;
                    }
                    let changed = (0..row.len()).map(|position| position == column).collect();
                    self.update(rules, changed, &Key::stored(key, table.tag()), after, row).await?;
                }
                Work::BackfillColumn { .. } => {}
                Work::ValidateColumn { column, .. } => {
                    let mut row = row;
                    rules.compute_virtual(self.statement, &mut row, &[column]).await?;
                    self.check_values(table, &row, |c| c == column)?;
                }
                Work::ValidateCheck { ref name, .. } => {
                    rules.check(self.statement, &row, |own, _| own == name).await?;
                }
                Work::ValidateForeignKey { ref name, .. } => {
                    let at = table.foreign_keys.iter().position(|key| key.name == *name);
                    self.require_referenced(
                        table,
                        at.expect("the work is for this schema"),
                        &Some(row),
                    )?;
                }
                Work::ValidateParent { .. } => self.require_parent(table, &row)?,
            }
        }
        self.put_index_entries(entries).await?;
        self.follow_changes().await?;
        self.refuse_future_times().await
    }
}
