CREATE TABLE Users (
  UserId INT64 NOT NULL, UserName STRING(128), Job INT64, GuildId INT64,
) PRIMARY KEY(UserId);
CREATE TABLE Items (
  UserId INT64 NOT NULL, ItemId STRING(128), ItemName STRING(128), Quantity INT64, UsageCount INT64,
) PRIMARY KEY(UserId, ItemId), INTERLEAVE IN PARENT Users ON DELETE CASCADE;
CREATE TABLE Spells (
  UserId INT64 NOT NULL, SpellId STRING(128), SpellName STRING(128),
) PRIMARY KEY(UserId, SpellId), INTERLEAVE IN PARENT Users ON DELETE CASCADE;
CREATE INDEX ItemQuantity ON Items(UserId, Quantity), INTERLEAVE IN Users;
--> BackfillIndex { table: 2, index: 4 }
CREATE INDEX ItemsById ON Items(ItemId);
--> BackfillIndex { table: 2, index: 5 }
CREATE NULL_FILTERED INDEX UsersByGuild ON Users(GuildId) STORING (UserName);
--> BackfillIndex { table: 1, index: 6 }

-- Conditions become key ranges.
EXPLAIN SELECT * FROM Users WHERE UserId = @id;
--> Scan Users; Seek Condition: Users.UserId = @id
EXPLAIN SELECT * FROM Items WHERE UserId IN UNNEST(@ids) AND ItemId > 'a' AND UsageCount = 1;
--> Distributed Union
-->   Scan Items; Seek Condition: Items.UserId IN @ids AND Items.ItemId > "a"; Residual Condition: (Items.UsageCount = 1)
EXPLAIN SELECT * FROM Items WHERE UserId = 1 AND ItemId LIKE 'sword%';
--> Distributed Union
-->   Scan Items; Seek Condition: Items.UserId = 1 AND Items.ItemId >= $PATTERN_PREFIX("sword%") AND Items.ItemId < $AFTER_PREFIX($PATTERN_PREFIX("sword%")); Residual Condition: (Items.ItemId LIKE "sword%")
EXPLAIN SELECT * FROM Users WHERE UserId = 1 OR UserId BETWEEN 5 AND 9;
--> Distributed Union
-->   Scan Users; Seek Condition: Users.UserId = 1 OR Users.UserId >= 5 AND Users.UserId <= 9; Residual Condition: ((Users.UserId = 1) OR ((Users.UserId >= 5) AND (Users.UserId <= 9)))
EXPLAIN SELECT * FROM Users WHERE UserId IN (SELECT UserId FROM Items WHERE ItemId = @item);
--> Distributed Union
-->   Scan Users; Seek Condition: Users.UserId IN Array subquery
-->     Subquery
-->       Distributed Union
-->         Compute
-->           Scan ItemsById; Seek Condition: Items.ItemId = @item
EXPLAIN SELECT * FROM (SELECT UserId FROM Items UNION ALL SELECT UserId FROM Spells) WHERE UserId = 1;
--> Union All
-->   Distributed Union
-->     Scan Items; Seek Condition: Items.UserId = 1
-->   Distributed Union
-->     Scan Spells; Seek Condition: Spells.UserId = 1

-- An index is chosen without a hint, and joined back to its table only if it must be.
EXPLAIN SELECT UserId FROM Items WHERE ItemId = @item;
--> Distributed Union
-->   Scan ItemsById; Seek Condition: Items.ItemId = @item
EXPLAIN SELECT ItemName FROM Items WHERE ItemId = @item AND UserId > 5 AND UsageCount > 0;
--> Cross Apply
-->   Distributed Union
-->     Scan ItemsById; Seek Condition: Items.ItemId = @item AND Items.UserId > 5
-->   Scan Items; Seek Condition: Items.UserId IS Items.UserId AND Items.ItemId IS Items.ItemId; Residual Condition: (Items.UsageCount > 0)
EXPLAIN SELECT ItemId FROM Items WHERE UserId = 1 AND Quantity >= 10;
--> Distributed Union
-->   Scan ItemQuantity; Seek Condition: Items.UserId = 1 AND Items.Quantity >= 10
EXPLAIN SELECT ItemId FROM Items@{FORCE_INDEX=_BASE_TABLE} WHERE ItemId = @item;
--> Distributed Union
-->   Scan [Full scan] Items; Residual Condition: (Items.ItemId = @item)
EXPLAIN SELECT UserId FROM Items WHERE ItemId = @item FOR UPDATE;
--> Cross Apply
-->   Scan [Exclusive] ItemsById; Seek Condition: Items.ItemId = @item
-->   Scan [Exclusive] Items; Seek Condition: Items.UserId IS Items.UserId AND Items.ItemId IS Items.ItemId
EXPLAIN UPDATE Items SET Quantity = 0 WHERE ItemId = @item;
--> Distributed Union
-->   Compute
-->     Compute
-->       Scan ItemsById; Seek Condition: Items.ItemId = @item

-- An index without NULLs serves only a query without them.
EXPLAIN SELECT UserName FROM Users WHERE GuildId IS NOT NULL ORDER BY GuildId;
--> Distributed Union
-->   Scan [Full scan] UsersByGuild; Residual Condition: NOT(IS NULL(Users.GuildId))
EXPLAIN SELECT UserName FROM Users ORDER BY GuildId LIMIT 5;
--> Limit
-->   Sort Limit
-->     Distributed Union [Local sort limit]
-->       Scan [Full scan] Users
SELECT UserName FROM Users@{FORCE_INDEX=UsersByGuild};
--> InvalidArgument: Index UsersByGuild leaves out rows with NULLs, so the query must too: add IS NOT NULL for each of its filtered columns

-- Order comes from a key, in either direction.
EXPLAIN SELECT * FROM Items WHERE UserId = 1 ORDER BY ItemId DESC;
--> Distributed Union
-->   Scan [Reverse] Items; Seek Condition: Items.UserId = 1
EXPLAIN SELECT * FROM Items ORDER BY ItemId DESC LIMIT 10;
--> Limit
-->   Cross Apply
-->     Distributed Union
-->       Scan [Full scan] [Reverse] ItemsById
-->     Scan Items; Seek Condition: Items.UserId IS Items.UserId AND Items.ItemId IS Items.ItemId
EXPLAIN SELECT * FROM Items ORDER BY UserId, ItemId DESC;
--> Sort
-->   Distributed Union
-->     Scan [Full scan] Items
EXPLAIN SELECT UserId, SUM(UsageCount) FROM Items GROUP BY UserId ORDER BY UserId DESC;
--> Stream Aggregate
-->   Distributed Union [Local aggregate]
-->     Scan [Full scan] [Reverse] Items
EXPLAIN SELECT Job, COUNT(*) FROM Users GROUP BY Job;
--> Hash Aggregate
-->   Distributed Union [Local aggregate]
-->     Scan [Full scan] Users
EXPLAIN SELECT Job, COUNT(*) FROM Users GROUP @{GROUP_METHOD=STREAM_GROUP} BY Job;
--> Stream Aggregate
-->   Sort
-->     Distributed Union
-->       Scan [Full scan] Users

-- A parent and its children are read in one pass.
EXPLAIN SELECT UserName, ItemName, SpellName
FROM Users JOIN Items USING (UserId) LEFT JOIN Spells USING (UserId) WHERE UserId = @id;
--> Outer Apply
-->   Cross Apply
-->     Scan [With interleaved rows] Users; Seek Condition: Users.UserId = @id
-->     Scan Items; Seek Condition: Items.UserId = Users.UserId
-->   Scan Spells; Seek Condition: Spells.UserId = Users.UserId

-- Joins start where the conditions are narrowest, and look up the rest by key.
EXPLAIN SELECT UserName FROM Users u, Items i WHERE u.UserId = i.UserId AND i.ItemId = @item;
--> Cross Apply
-->   Distributed Union
-->     Scan ItemsById; Seek Condition: Items.ItemId = @item
-->   Scan Users; Seek Condition: Users.UserId = Items.UserId
EXPLAIN SELECT 1 FROM Users u JOIN@{FORCE_JOIN_ORDER=TRUE} Items i USING (UserId) WHERE ItemId = @item;
--> Compute
-->   Cross Apply
-->     Distributed Union
-->       Scan [Full scan] Users
-->     Scan Items; Seek Condition: Items.UserId = Users.UserId AND Items.ItemId = @item
EXPLAIN SELECT 1 FROM Items JOIN Spells ON ItemName = SpellName;
--> Compute
-->   Hash Join; Condition: Items.ItemName = Spells.SpellName
-->     Distributed Union
-->       Scan [Full scan] Items
-->     Distributed Union
-->       Scan [Full scan] Spells
EXPLAIN SELECT 1 FROM Users HASH JOIN Spells USING (UserId);
--> Compute
-->   Hash Join; Condition: Spells.UserId = Users.UserId
-->     Distributed Union
-->       Scan [Full scan] Spells
-->     Distributed Union
-->       Scan [Full scan] Users
EXPLAIN SELECT 1 FROM Users JOIN@{JOIN_METHOD=MERGE_JOIN} Spells USING (UserId);
--> Compute
-->   Merge Join; Condition: Users.UserId = Spells.UserId
-->     Distributed Union
-->       Scan [Full scan] Users
-->     Distributed Union
-->       Scan [Full scan] Spells

-- Parameters take their types from their use.
PARAMETERS SELECT @a FROM Items WHERE (@name IS NULL OR ItemName = @name) AND UserId IN UNNEST(@ids) AND @a > 1.5 LIMIT @n;
--> @a FLOAT64, @name STRING, @ids ARRAY<INT64>, @n INT64
PARAMETERS INSERT Items (UserId, ItemId) VALUES (@user, @item);
--> @user INT64, @item STRING
PARAMETERS SELECT DATE_ADD(@day, INTERVAL @days DAY), CAST(@any AS JSON), [@x, 'a'], @unused;
--> @day DATE, @days INT64, @any JSON, @x STRING, @unused INT64

-- A generated key follows from the column that it is made of.
CREATE TABLE Events (Shard INT64 AS (MOD(Id, 8)) STORED, Id INT64, Kind INT64) PRIMARY KEY (Shard, Id);
EXPLAIN SELECT Kind FROM Events WHERE Id = @id;
--> Scan Events; Seek Condition: Events.Shard IS MOD(@id, 8) AND Events.Id = @id
CREATE TABLE Names (Digest INT64 AS (FARM_FINGERPRINT(Name)) STORED, Name STRING(MAX)) PRIMARY KEY (Digest);
UPDATE Names SET Name = 'a' WHERE TRUE;
--> InvalidArgument: Cannot UPDATE column Name, which decides the primary key [at 1:18]
--> UPDATE Names SET Name = 'a' WHERE TRUE
-->                  ^
