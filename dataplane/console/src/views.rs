//! The data of every page but the Key Visualizer.

use serde_json::{Map, Value as Json, json};
use toji_database::{Result, Source};
use toji_encoding::key::Direction;
use toji_schema::{State, Type, Value};
use toji_sql::{Subject, SysTable};
use toji_statistics::{PodState, Usage};

use crate::{Asking, Console, unavailable};

/// A node's busiest splits are listed.
const MOST_SPLITS: usize = 48;

impl Console {
    pub(crate) async fn instance(&self, asking: &Asking) -> Result<Json> {
        let all = self.databases.all_databases().await?.into_iter().map(|info| info.name);
        let readable: Vec<_> = all.filter(|name| asking.may_read(Some(name)).is_ok()).collect();
        Ok(json!({ "databases": readable }))
    }

    pub(crate) async fn nodes(&self, asking: &Asking) -> Result<Json> {
        asking.may_read(None)?;
        let statistics = self.databases.statistics();
        let (pods, splits) = tokio::join!(statistics.pods(), statistics.splits());
        // The pods are most worth seeing when a node is down, and the splits cannot be listed.
        let (mut splits, problem) = (splits.clone().unwrap_or_default(), splits.err());
        splits.sort_by(|a, b| b.load.total_cmp(&a.load));
        let node = |pods: &[PodState]| {
            let own = || splits.iter().filter(|split| split.node == pods[0].node);
            let pod = |pod: &PodState| {
                let vitals = pod.vitals.map(|vitals| {
                    json!({
                        "isReady": vitals.is_ready,
                        "cores": vitals.cores,
                        "budgetCores": vitals.budget_cores,
                        "residentBytes": vitals.resident_bytes,
                        "budgetBytes": vitals.budget_bytes,
                    })
                });
                json!({ "address": pod.address, "isLeader": pod.is_leader, "vitals": vitals })
            };
            let busiest = own().take(MOST_SPLITS).map(|split| {
                json!({ "load": split.load, "bytes": split.bytes, "isHot": split.hotspot.is_some() })
            });
            json!({
                "number": pods[0].node,
                "pods": pods.iter().map(pod).collect::<Json>(),
                "splits": own().count(),
                "busiest": busiest.collect::<Json>(),
                "load": own().map(|split| split.load).sum::<f64>(),
                "bytes": own().map(|split| split.bytes).sum::<u64>(),
            })
        };
        Ok(json!({
            "processingUnits": self.databases.client().map().processing_units,
            "nodes": pods.chunk_by(|a, b| a.node == b.node).map(node).collect::<Json>(),
            "problem": problem,
        }))
    }

    pub(crate) async fn schema(&self, asking: &Asking) -> Result<Json> {
        let database = self.open(asking, asking.parameter("database")?).await?;
        let weights = self.databases.statistics().weights().await;
        let sizes =
            weights.map(|mut weights| weights.sizes.remove(&database.id).unwrap_or_default());
        let describe = |Source { name, table, index, layout }: Source<'_>| {
            let key =
                index.map_or(&layout.key[..], |index| index.declared_key()).iter().map(|part| {
                    let order = if part.direction == Direction::Descending { " DESC" } else { "" };
                    format!("{}{order}", table.columns[part.column].name)
                });
            let columns = table.columns.iter().filter(|_| index.is_none());
            let columns = columns.map(|column| format!("{} {}", column.name, column.ty));
            json!({
                "id": layout.tag(),
                "parent": layout.parent(),
                "name": name,
                "indexOf": index.map(|_| &table.name),
                "isBuilding": index.is_some_and(|index| index.state != State::Public),
                "key": key.collect::<Json>(),
                "columns": columns.collect::<Json>(),
                "bytes": sizes.as_ref().map(|sizes| sizes.get(&layout.tag()).unwrap_or(&0.0)),
            })
        };
        let sources: Json = database.sources().map(describe).collect();
        Ok(json!({ "sources": sources, "ddl": database.ddl() }))
    }

    /// The rows of SPANNER_SYS, as if the whole window up to now were one interval.
    pub(crate) async fn top(&self, asking: &Asking) -> Result<Json> {
        let database = self.open(asking, asking.parameter("database")?).await?;
        let ((window, interval), now) = (asking.window()?, self.databases.now().await?);
        let periods = self.databases.statistics().usage(database.id, interval, now.minus(window));
        let mut usage = Usage::default();
        periods.await.map_err(unavailable)?.into_iter().for_each(|(_, own)| usage.add(own));
        let rows = |subject| {
            let table = SysTable { subject, is_total: false, minutes: 1 };
            let ty = Type::Struct(table.columns().into());
            let rows = database.statistics_rows(table, now, &usage).into_iter().take(50);
            rows.map(|row| to_json(&Value::Struct(row.into()), &ty)).collect::<Json>()
        };
        Ok(json!({
            "queries": rows(Subject::Queries),
            "reads": rows(Subject::Reads),
            "transactions": rows(Subject::Transactions),
            "locks": rows(Subject::Locks),
        }))
    }
}

fn to_json(value: &Value, ty: &Type) -> Json {
    match (value, ty) {
        (Value::Null, _) => Json::Null,
        (Value::Bool(value), _) => json!(value),
        (Value::Int64(value), _) => json!(value),
        (Value::Float64(value), _) => json!(value),
        (Value::String(text), _) => json!(text),
        (Value::Bytes(text), _) => json!(String::from_utf8_lossy(text)),
        (Value::Array(values), Type::Array(ty)) => values.iter().map(|v| to_json(v, ty)).collect(),
        (Value::Struct(values), Type::Struct(fields)) => {
            let named = fields.iter().zip(values.iter());
            let named =
                named.map(|(field, value)| (field.name.to_string(), to_json(value, &field.ty)));
            named.collect::<Map<_, _>>().into()
        }
        (value, _) => json!(value.to_string()),
    }
}
