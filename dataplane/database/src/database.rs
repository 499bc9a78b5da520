use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use parking_lot::RwLock;
use toji_encoding::Timestamp;
use toji_encoding::key::DatabaseId;
use toji_proto::google::spanner::v1 as api;
use toji_schema::{Result, Schema, Table, Tag, Type, wire};
use toji_sql::Plan;

use crate::names;
use crate::write::Rules;

/// The types that a request declares for its parameters.
pub type ParameterTypes = BTreeMap<String, api::Type>;

/// A database under one version of its schema, with all that is derived from that version.
pub struct Database {
    pub id: DatabaseId,
    pub name: Arc<str>,
    pub schema: Arc<Schema>,
    /// When this version took effect.
    pub(crate) since: Timestamp,
    /// The counters that this pod has taken from each sequence and not yet used.
    pub(crate) counters: tokio::sync::Mutex<BTreeMap<Tag, Range<i64>>>,
    rules: BTreeMap<Tag, OnceLock<Result<Rules>>>,
    plans: RwLock<HashMap<String, Vec<Arc<Prepared>>>>,
}

/// A planned statement.
pub struct Prepared {
    pub plan: Plan,
    pub row_type: api::StructType,
    /// Of its text, for the statistics.
    pub fingerprint: u64,
    types: ParameterTypes,
}

impl Database {
    pub(crate) fn new(id: DatabaseId, name: &str, schema: Schema, since: Timestamp) -> Self {
        Self {
            id,
            name: name.into(),
            since,
            counters: Default::default(),
            rules: schema.tables().map(|table| (table.tag(), OnceLock::new())).collect(),
            plans: RwLock::default(),
            schema: Arc::new(schema),
        }
    }

    /// Statements that would recreate the schema.
    pub fn ddl(&self) -> Vec<String> {
        toji_sql::print_ddl(&self.schema, names::id(&self.name))
    }

    pub fn table(&self, tag: Tag) -> &Arc<Table> {
        self.schema.table(tag).expect("tags come from this version of the schema")
    }

    pub(crate) fn rules(&self, tag: Tag) -> Result<&Rules> {
        let rules = self.rules[&tag].get_or_init(|| Rules::new(&self.schema, self.table(tag)));
        rules.as_ref().map_err(Clone::clone)
    }

    /// Whether what was read from these tables or written to them would be the same under `other`.
    pub(crate) fn agrees_on(&self, other: &Self, mut tables: impl Iterator<Item = Tag>) -> bool {
        let (ours, theirs) = (&self.schema, &other.schema);
        let link = |child: &Arc<Table>| (child.tag(), child.parent);
        self.id == other.id
            && (ours.version == theirs.version
                || tables.all(|tag| {
                    let references =
                        [ours, theirs].map(|schema| schema.references_to(tag).map(|(_, key)| key));
                    let [our_references, their_references] = references;
                    ours.table(tag) == theirs.table(tag)
                        && ours.children(tag).map(link).eq(theirs.children(tag).map(link))
                        && our_references.eq(their_references)
                }))
    }

    pub(crate) fn cached_plan(&self, text: &str, types: &ParameterTypes) -> Option<Arc<Prepared>> {
        self.plans.read().get(text)?.iter().find(|prepared| prepared.types == *types).cloned()
    }

    pub(crate) fn cache_plan(&self, text: &str, prepared: Arc<Prepared>) {
        self.plans.write().entry(text.into()).or_default().push(prepared);
    }

    pub(crate) fn forget_plans(&self) {
        *self.plans.write() = HashMap::new();
    }

    pub(crate) fn plan(&self, text: &str, types: &ParameterTypes) -> Result<Prepared> {
        self.plan_with(Plan::new, text, types)
    }

    /// Plans a statement that can run on each range of one table's keys by itself.
    pub fn plan_partitioned(&self, text: &str, types: &ParameterTypes) -> Result<(Prepared, Tag)> {
        let prepared = self.plan_with(Plan::partitioned, text, types)?;
        let table = prepared.plan.partitioned_table()?;
        Ok((prepared, table))
    }

    fn plan_with(
        &self,
        planner: impl FnOnce(&Arc<Schema>, &str, &[(String, Type)]) -> Result<Plan>,
        text: &str,
        types: &ParameterTypes,
    ) -> Result<Prepared> {
        let declared = types.iter().map(|(name, ty)| Ok((name.clone(), Type::from_wire(ty)?)));
        let plan = planner(&self.schema, text, &declared.collect::<Result<Vec<_>>>()?)?;
        let fingerprint = xxhash_rust::xxh3::xxh3_64(text.as_bytes());
        Ok(Prepared {
            row_type: wire::row_type(plan.columns()),
            fingerprint,
            plan,
            types: types.clone(),
        })
    }
}
