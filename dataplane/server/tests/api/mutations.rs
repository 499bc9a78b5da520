use crate::world::*;

const GAME: &str = "
    CREATE TABLE Users (Id INT64 NOT NULL, Name STRING(4), Job INT64) PRIMARY KEY(Id);
    CREATE TABLE Items (Id INT64 NOT NULL, Item STRING(MAX), Count INT64) PRIMARY KEY(Id, Item),
        INTERLEAVE IN PARENT Users ON DELETE CASCADE;
    CREATE INDEX ByCount ON Items(Id, Count), INTERLEAVE IN Users";

#[tokio::test(start_paused = true)]
async fn mutations_apply_in_order() {
    let world = World::new(GAME).await;
    world.write([insert("Users(Id,Name,Job)", "1,a,1;2,b,2;3,c,3;4,d,4")]).await.unwrap();
    let mutations = [
        update("Users(Id,Name)", "1,NULL"),
        update("Users(Id,Job)", "1,10"),
        upsert("Users(Id,Job)", "2,20;5,50"),
        replace("Users(Id,Job)", "3,30"),
        delete("Users", keys("4;9")),
        upsert("Users(Id,Name)", "4,new"),
        insert("Users(Id)", "6"),
        delete("Users", range("6", "7")),
    ];
    world.write(mutations).await.unwrap();
    assert_eq!(
        world.query("SELECT * FROM Users").await,
        "1,NULL,10;2,b,20;3,NULL,30;4,new,NULL;5,NULL,50"
    );
}

#[tokio::test(start_paused = true)]
async fn a_refused_commit_names_its_first_fault_and_changes_nothing() {
    let world = World::new(GAME).await;
    world.write([insert("Users(Id)", "1")]).await.unwrap();
    let user = |id| insert("Users(Id)", id);
    let long_key = format!("1,{}", "k".repeat(8185));
    for (mutations, code, words) in [
        (vec![user("1")], Code::AlreadyExists, "Row [1] in table Users"),
        (vec![user("2;2")], Code::AlreadyExists, "Row [2]"),
        (vec![update("Users(Id,Job)", "2,1")], Code::NotFound, "Row [2]"),
        (vec![update("Users(Id,Job)", "2,1"), user("2")], Code::NotFound, "Row [2]"),
        (vec![update("Users(Id,Job)", "2,1"), delete("Users", all())], Code::NotFound, "Row [2]"),
        (vec![insert("Items(Id,Item)", "2,x")], Code::NotFound, "Parent row [2]"),
        (
            vec![delete("Users", keys("1")), upsert("Items(Id,Item)", "1,x")],
            Code::NotFound,
            "Parent",
        ),
        (vec![insert("Users(Name)", "a")], Code::FailedPrecondition, "NOT NULL column: Id"),
        (vec![insert("Users(Id,Name)", "2,長すぎます")], Code::FailedPrecondition, "Users.Name"),
        (vec![user("x")], Code::FailedPrecondition, "Expected INT64"),
        (vec![insert("Items(Id,Item)", &long_key)], Code::FailedPrecondition, "8192"),
        (vec![insert("Nothing(Id)", "1")], Code::NotFound, "Table not found: Nothing"),
    ] {
        refused(world.write([vec![user("7")], mutations].concat()).await, code, words);
    }
    assert_eq!(world.query("SELECT Id FROM Users").await, "1");
    world.write([insert("Items(Id,Item)", &long_key[..long_key.len() - 9])]).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn deleting_or_replacing_a_parent_takes_its_children_and_their_index_entries() {
    let world = World::new(&format!("{GAME}; CREATE INDEX ByItem ON Items(Item)")).await;
    let items = insert("Items(Id,Item,Count)", "1,a,1;2,b,2;3,c,3");
    world.write([insert("Users(Id)", "1;2;3"), items]).await.unwrap();
    let late = insert("Items(Id,Item)", "1,z");
    world.write([late, delete("Users", keys("1")), replace("Users(Id)", "2")]).await.unwrap();
    assert_eq!(world.query("SELECT Id FROM Users").await, "2;3");
    for source in ["Items", "Items@ByCount", "Items@ByItem"] {
        assert_eq!(world.read(source, "Id,Item", all()).await.unwrap(), "3,c");
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_range_is_deleted_without_being_counted_and_spares_later_writes() {
    let world = World::new(GAME).await;
    let items = insert("Items(Id,Item,Count)", &rows(0..1500, |id| format!("{id},a,1")));
    world.write([insert("Users(Id)", &rows(0..1500, |id| id.to_string())), items]).await.unwrap();
    let txn = world.begin().await;
    txn.sql("INSERT Items (Id, Item, Count) VALUES (1300, 'gone', 1)").await.unwrap();
    let mutations = [
        update("Items(Id,Item,Count)", "1301,a,2"),
        delete("Users", range("1", "1499")),
        upsert("Users(Id,Job)", "1400,7"),
        insert("Items(Id,Item,Count)", "1400,a,1"),
    ];
    let stats = txn.commit(mutations).await.unwrap().commit_stats.unwrap();
    assert!(stats.mutation_count < 1000, "{stats:?}");
    assert_eq!(world.query("SELECT Id, Job FROM Users").await, "0,NULL;1400,7;1499,NULL");
    for source in ["Items", "Items@ByCount"] {
        assert_eq!(world.read(source, "Id,Item", all()).await.unwrap(), "0,a;1400,a;1499,a");
    }
}

#[tokio::test(start_paused = true)]
async fn mutations_are_counted_as_spanner_counts_them() {
    let world = World::new(GAME).await;
    let count = async |mutation| {
        world.write([mutation]).await.unwrap().commit_stats.unwrap().mutation_count
    };
    assert_eq!(count(insert("Users(Id,Name,Job)", "1,a,1;2,b,2")).await, 6);
    assert_eq!(count(insert("Items(Id,Item,Count)", "1,a,1;1,b,1")).await, 8);
    assert_eq!(count(update("Items(Id,Item,Count)", "1,a,2")).await, 5);
    assert_eq!(count(delete("Users", all())).await, 3);
}

#[tokio::test(start_paused = true)]
async fn commit_timestamps_fill_keys_cells_and_indexes() {
    let world = World::new(
        "CREATE TABLE Log (Id INT64, Made TIMESTAMP OPTIONS (allow_commit_timestamp = true),
            Seen TIMESTAMP OPTIONS (allow_commit_timestamp = true), Plain TIMESTAMP) PRIMARY KEY(Id, Made DESC);
         CREATE INDEX BySeen ON Log(Seen)",
    )
    .await;
    let now = "spanner.commit_timestamp()";
    let txn = world.begin().await;
    txn.sql("INSERT Log (Id, Made) VALUES (1, PENDING_COMMIT_TIMESTAMP())").await.unwrap();
    let mutations = [
        update("Log(Id,Made,Seen)", &format!("1,{now},{now}")),
        insert("Log(Id,Made)", &format!("2,{now}")),
        delete("Log", range("2", "3")),
    ];
    let at = txn.commit(mutations).await.unwrap().commit_timestamp.unwrap();
    for source in ["Log", "Log@BySeen"] {
        let row = world.read(source, "Made,Seen", all()).await.unwrap();
        assert_eq!(
            row.split(',')
                .map(|text| text.parse().unwrap())
                .collect::<Vec<prost_types::Timestamp>>(),
            [at, at]
        );
    }
    refused(
        world.write([insert("Log(Id,Made)", "3,2999-01-01T00:00:00Z")]).await,
        Code::FailedPrecondition,
        "future",
    );
    refused(
        world.write([insert("Log(Id,Plain)", &format!("3,{now}"))]).await,
        Code::FailedPrecondition,
        "Log.Plain",
    );
}

#[tokio::test(start_paused = true)]
async fn a_resent_single_use_commit_applies_once() {
    let world = World::new(&format!("{GAME}; CREATE INDEX ByJob ON Users(Job)")).await;
    let send = async |world: &World, id: &str, mutation: Mutation| {
        let single_use = commit_request::Transaction::SingleUseTransaction(read_write());
        let mut request = tonic::Request::new(world.commit_request(single_use, vec![mutation]));
        request.metadata_mut().insert("x-goog-spanner-request-id", id.parse().unwrap());
        world.spanner().commit(request).await.map(|response| response.into_inner())
    };
    let inserted = send(&world, "1.p.1.1.1.1", insert("Users(Id,Job)", "1,1")).await.unwrap();
    let updated = send(&world, "1.p.1.1.2.1", update("Users(Id,Job)", "1,2")).await.unwrap();
    let other = world.elsewhere();
    assert_eq!(
        send(&other, "1.p.1.1.1.2", insert("Users(Id,Job)", "1,1")).await.unwrap(),
        inserted
    );
    refused(
        send(&other, "1.p.1.1.3.1", insert("Users(Id,Job)", "1,1")).await,
        Code::AlreadyExists,
        "",
    );
    world.write([delete("Users", all())]).await.unwrap();
    assert_eq!(send(&other, "1.p.1.1.2.1", update("Users(Id,Job)", "1,2")).await.unwrap(), updated);
    assert_eq!(
        send(&other, "1.p.1.1.1.1", insert("Users(Id,Job)", "1,1")).await.unwrap(),
        inserted
    );
    assert_eq!(world.query("SELECT * FROM Users").await, "");
}

#[tokio::test(start_paused = true)]
async fn each_group_of_a_batch_write_stands_or_falls_alone() {
    let world = World::new(GAME).await;
    let group =
        |ids| batch_write_request::MutationGroup { mutations: vec![insert("Users(Id)", ids)] };
    let mutation_groups = vec![group("1"), group("2;2"), group("3")];
    let request =
        BatchWriteRequest { session: world.session.clone(), mutation_groups, ..Default::default() };
    let mut answers = world.spanner().batch_write(request).await.unwrap().into_inner();
    let mut outcomes = Vec::new();
    while let Some(answer) = answers.message().await.unwrap() {
        outcomes.push((
            answer.indexes[0],
            answer.status.unwrap().code,
            answer.commit_timestamp.is_some(),
        ));
    }
    outcomes.sort();
    assert_eq!(outcomes, [(0, 0, true), (1, Code::AlreadyExists as i32, false), (2, 0, true)]);
    assert_eq!(world.query("SELECT Id FROM Users").await, "1;3");
}
