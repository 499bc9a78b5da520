//! Takes Google's Rust client through the life of a database. Its admin calls go over REST.

use google_cloud_lro::Poller;
use google_cloud_spanner::client::{DatabaseClient, Spanner};
use google_cloud_spanner::model::PartitionOptions;
use google_cloud_spanner::mutation::Mutation;
use google_cloud_spanner::statement::Statement;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const INSTANCE: &str = "projects/default/instances/default";

async fn increment(database: &DatabaseClient) -> Result {
    let runner = database.read_write_transaction().build();
    let run = runner.run(async |transaction| {
        let query = Statement::builder("SELECT Count FROM T WHERE Id = 1").build();
        let row = transaction.execute_query(query).await?.next().await.expect("a row")?;
        let update = Statement::builder("UPDATE T SET Count = @count WHERE Id = 1");
        let count = row.get::<i64>(0)? + 1;
        transaction.execute_update(update.add_param("count", count).build()).await
    });
    assert_eq!(run.await?.into_inner(), 1);
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    #[expect(deprecated, reason = "the client wants some TLS provider, and never uses it here")]
    rustls::crypto::ring::default_provider().install_default().expect("the first provider");
    let spanner = Spanner::builder().build().await?;
    let admin = spanner.database_admin_builder().build().await?;
    let creation = admin
        .create_database()
        .set_parent(INSTANCE)
        .set_create_statement("CREATE DATABASE rust")
        .set_extra_statements(["CREATE TABLE T (Id INT64, Count INT64) PRIMARY KEY(Id)"]);
    let name = creation.poller().until_done().await?.name;
    let change = admin.update_database_ddl().set_database(&name);
    change
        .set_statements(["ALTER TABLE T ADD COLUMN Text STRING(MAX)"])
        .poller()
        .until_done()
        .await?;

    // The text is long enough to arrive in several chunks.
    let (database, text) = (spanner.database_client(&name).build().await?, "é".repeat(1_500_000));
    let insert = || {
        let row = Mutation::new_insert_builder("T").set("Id").to(1).set("Count").to(0);
        database.write_only_transaction().build().write([row.set("Text").to(&text).build()])
    };
    insert().await?;
    let refusal = insert().await.expect_err("the row exists");
    assert_eq!(refusal.status().map(|status| status.code.name()), Some("ALREADY_EXISTS"));
    tokio::try_join!(increment(&database), increment(&database), increment(&database))?;

    let snapshot = database.batch_read_only_transaction().build().await?;
    let (query, mut found) = (Statement::builder("SELECT Count, Text FROM T").build(), Vec::new());
    for partition in snapshot.partition_query(query, PartitionOptions::default()).await? {
        let mut rows = partition.execute(&database).await?;
        while let Some(row) = rows.next().await.transpose()? {
            found.push((row.get::<i64>("Count")?, row.get::<String>("Text")?));
        }
    }
    assert!(found == [(3, text)]);

    let deletion = Statement::builder("DELETE T WHERE TRUE").build();
    assert_eq!(database.partitioned_dml_transaction().build().execute_update(deletion).await?, 1);
    admin.drop_database().set_database(&name).send().await?;
    assert_eq!(admin.list_databases().set_parent(INSTANCE).send().await?.databases, []);
    println!("The Rust client works");
    Ok(())
}
