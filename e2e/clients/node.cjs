const assert = require("node:assert/strict");
const { Spanner } = require("@google-cloud/spanner");

async function main() {
  const spanner = new Spanner({ projectId: "default" });
  const schema = ["CREATE TABLE T (Id INT64, Count INT64, Words ARRAY<STRING(MAX)>) PRIMARY KEY(Id)"];
  const [database, creation] = await spanner.instance("default").createDatabase("node", { schema });
  await creation.promise();

  // The words are long enough that the array arrives in several chunks.
  const Words = ["a", "é".repeat(700_000), null, "", "z".repeat(1_500_000)];
  await database.table("T").insert({ Id: 1, Count: 0, Words });
  await assert.rejects(database.table("T").insert({ Id: 1 }), { code: 6 });

  const increment = () =>
    database.runTransactionAsync(async (transaction) => {
      const [[row]] = await transaction.run({ sql: "SELECT Count FROM T WHERE Id = 1", json: true });
      const params = { count: row.Count + 1 };
      await transaction.runUpdate({ sql: "UPDATE T SET Count = @count WHERE Id = 1", params });
      await transaction.commit();
    });
  await Promise.all(Array.from({ length: 10 }, increment));

  const [rows] = await database.table("T").read({ keys: [1], columns: ["Count", "Words"], json: true });
  assert.deepEqual(rows, [{ Count: 10, Words }]);
  assert.deepEqual(await database.runPartitionedUpdate("DELETE T WHERE TRUE"), [1]);
  await database.delete();
  await spanner.close();
  console.log("The Node client works");
}

main().catch((error) => {
  console.error(error);
  process.exit(1);
});
