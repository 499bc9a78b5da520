use prost_types::FieldMask;
use toji_proto::google::spanner::admin::database::v1::*;
use toji_proto::google::spanner::admin::instance::v1::instance_admin_client::InstanceAdminClient;
use toji_proto::google::spanner::admin::instance::v1::*;

use crate::world::{Answer, Code, DATABASE, INSTANCE, World, insert, refused};

const SCHEMA: &str = "CREATE TABLE T (Id INT64) PRIMARY KEY(Id)";

fn mask(path: &str) -> Option<FieldMask> {
    Some(FieldMask { paths: vec![path.into()] })
}

async fn create(world: &World, parent: &str, id: &str, ddl: &str) -> Answer<()> {
    let request = CreateDatabaseRequest {
        parent: parent.into(),
        create_statement: format!("CREATE DATABASE `{id}`"),
        extra_statements: vec![ddl.into()],
        ..Default::default()
    };
    world.finish(world.admin().create_database(request).await?.into_inner()).await.map(drop)
}

#[tokio::test(start_paused = true)]
async fn a_database_that_is_dropped_and_made_again_is_empty_on_every_pod() {
    let world = World::new(SCHEMA).await;
    let other = world.elsewhere();
    other.write([insert("T(Id)", "1")]).await.unwrap();
    let drop = async || {
        world.admin().drop_database(DropDatabaseRequest { database: DATABASE.into() }).await
    };
    let protect = async |enable_drop_protection| {
        let database =
            Some(Database { name: DATABASE.into(), enable_drop_protection, ..Default::default() });
        let request =
            UpdateDatabaseRequest { database, update_mask: mask("enable_drop_protection") };
        world.admin().update_database(request).await.unwrap();
    };
    protect(true).await;
    refused(drop().await, Code::FailedPrecondition, "drop protection");
    protect(false).await;
    drop().await.unwrap();
    refused(world.query_in(None, "SELECT 1").await, Code::NotFound, "Database not found");
    create(&world, INSTANCE, "db", SCHEMA).await.unwrap();
    other.write([insert("T(Id)", "2")]).await.unwrap();
    assert_eq!(world.query("SELECT * FROM T").await, "2");
}

#[tokio::test(start_paused = true)]
async fn a_database_is_created_whole_or_not_at_all_and_lists_are_paged() {
    let world = World::new(SCHEMA).await;
    let retention = "ALTER DATABASE `new` SET OPTIONS (version_retention_period = '8d')";
    for (parent, id, ddl, code, words) in [
        (INSTANCE, "db", SCHEMA, Code::AlreadyExists, DATABASE),
        (INSTANCE, "Bad", SCHEMA, Code::InvalidArgument, "Bad"),
        (INSTANCE, "new", "CREATE INDEX I ON Missing(A)", Code::NotFound, "Missing"),
        (INSTANCE, "new", retention, Code::InvalidArgument, "version_retention_period"),
        ("projects/p/instances/none", "new", SCHEMA, Code::NotFound, "Instance not found"),
    ] {
        refused(create(&world, parent, id, ddl).await, code, words);
    }
    for id in ["db2", "ab"] {
        create(&world, INSTANCE, id, SCHEMA).await.unwrap();
    }
    let (mut page_token, mut pages) = (String::new(), Vec::new());
    while pages.is_empty() || !page_token.is_empty() {
        let request = ListDatabasesRequest { parent: INSTANCE.into(), page_size: 2, page_token };
        let page = world.admin().list_databases(request).await.unwrap().into_inner();
        pages.push(
            page.databases
                .iter()
                .map(|d| toji_database::names::id(&d.name))
                .collect::<Vec<_>>()
                .join(","),
        );
        page_token = page.next_page_token;
    }
    assert_eq!(pages, ["ab,db", "db2"]);
}

#[tokio::test(start_paused = true)]
async fn only_a_named_schema_change_is_remembered_after_a_week() {
    let world = World::new(SCHEMA).await;
    let (databases, change) = (&world.databases, ["DROP TABLE IF EXISTS Gone".to_owned()]);
    let named = databases.update_ddl(DATABASE, Some("mine"), &change, &[]).await.unwrap();
    let unnamed = databases.update_ddl(DATABASE, None, &change, &[]).await.unwrap();
    databases.expire(unnamed.updated.plus(std::time::Duration::from_hours(8 * 24))).await.unwrap();
    assert!(databases.operation(&unnamed.name).await.is_err());
    assert_eq!(databases.operation(&named.name).await.unwrap().outcome, Some(Ok(())));
}

#[tokio::test(start_paused = true)]
async fn operations_keep_their_ids_and_can_be_filtered() {
    let world = World::new(SCHEMA).await;
    let statements = vec!["ALTER TABLE T ADD COLUMN A INT64".into()];
    let request = UpdateDatabaseDdlRequest {
        database: DATABASE.into(),
        statements,
        operation_id: "mine".into(),
        ..Default::default()
    };
    let operation = world.admin().update_database_ddl(request.clone()).await.unwrap().into_inner();
    refused(
        world.admin().update_database_ddl(request).await,
        Code::AlreadyExists,
        "operations/mine",
    );
    let filter = "(metadata.@type:UpdateDatabaseDdlMetadata) AND done:true AND NOT error:*".into();
    let request =
        ListDatabaseOperationsRequest { parent: INSTANCE.into(), filter, ..Default::default() };
    assert_eq!(
        world.admin().list_database_operations(request).await.unwrap().into_inner().operations,
        [operation]
    );
}

#[tokio::test(start_paused = true)]
async fn the_default_instance_has_the_real_size_and_others_are_names() {
    let world = World::new(SCHEMA).await;
    let mut admin = InstanceAdminClient::new(world.routes.clone());
    let request = GetInstanceRequest { name: INSTANCE.into(), field_mask: mask("node_count") };
    assert_eq!(
        admin.get_instance(request).await.unwrap().into_inner(),
        Instance { node_count: 2, ..Default::default() }
    );
    let instance = Some(Instance { name: INSTANCE.into(), node_count: 3, ..Default::default() });
    let resize = UpdateInstanceRequest { instance, field_mask: mask("node_count") };
    refused(admin.update_instance(resize).await, Code::FailedPrecondition, "spec.processingUnits");

    for (id, env) in [("one", "dev"), ("two", "live")] {
        let instance =
            Some(Instance { labels: [("env".into(), env.into())].into(), ..Default::default() });
        admin
            .create_instance(CreateInstanceRequest {
                parent: "projects/p".into(),
                instance_id: id.into(),
                instance,
            })
            .await
            .unwrap();
    }
    let request = ListInstancesRequest {
        parent: "projects/p".into(),
        filter: "labels.env:dev".into(),
        ..Default::default()
    };
    let [Instance { name, .. }] =
        &admin.list_instances(request).await.unwrap().into_inner().instances[..]
    else {
        panic!()
    };
    create(&world, name, "db", SCHEMA).await.unwrap();
    admin.delete_instance(DeleteInstanceRequest { name: name.clone() }).await.unwrap();
    let request = GetDatabaseRequest { name: format!("{name}/databases/db") };
    refused(
        world.admin().get_database(request).await,
        Code::NotFound,
        "Instance not found: projects/p/instances/one",
    );
    refused(
        world.admin().list_database_roles(ListDatabaseRolesRequest::default()).await,
        Code::Unimplemented,
        "database roles",
    );
}

#[tokio::test(start_paused = true)]
async fn split_points_become_splits_that_are_shown_by_key() {
    let world = World::new(
        "CREATE TABLE T (A INT64, B STRING(9)) PRIMARY KEY(A, B); CREATE INDEX ByB ON T(B)",
    )
    .await;
    let add = async |index: &str, parts: &[&str]| {
        let values = parts.iter().map(|&part| part.into()).collect();
        let keys = vec![split_points::Key { key_parts: Some(prost_types::ListValue { values }) }];
        let points =
            SplitPoints { table: "T".into(), index: index.into(), keys, expire_time: None };
        let request = AddSplitPointsRequest {
            database: DATABASE.into(),
            split_points: vec![points],
            ..Default::default()
        };
        world.admin().add_split_points(request).await
    };
    for (index, parts) in [("", &["5"][..]), ("", &["7", "x"]), ("ByB", &["m"])] {
        add(index, parts).await.unwrap();
    }
    refused(add("", &["x"]).await, Code::InvalidArgument, "start of a key");
    tokio::time::sleep(std::time::Duration::from_secs(30)).await;
    let pinned = world.query("SELECT START_KEY FROM SPANNER_SYS.SPLITS WHERE IS_PINNED").await;
    assert_eq!(pinned, r#"T(5);T(7, "x");ByB("m")"#);
}
