CREATE SEQUENCE Ids OPTIONS (sequence_kind = 'bit_reversed_positive', skip_range_min = 4611686018427387904, skip_range_max = 4611686018427387904);
CREATE TABLE T (
  Id INT64 DEFAULT (GET_NEXT_SEQUENCE_VALUE(SEQUENCE Ids)),
  Name STRING(MAX),
  Count INT64 DEFAULT (10),
  Quadruple INT64 AS (Double * 2),
  Double INT64 AS (Count * 2) STORED,
  Secret INT64 HIDDEN,
) PRIMARY KEY (Id);
CREATE UNIQUE NULL_FILTERED INDEX ByName ON T(Name);
--> BackfillIndex { table: 2, index: 3 }

-- Defaults, sequences and generated columns.
SELECT GET_INTERNAL_SEQUENCE_STATE(SEQUENCE Ids);
--> NULL
INSERT T (Name) VALUES ('a') THEN RETURN *;
--> 2305843009213693952, "a", 10, 40, 20
--> 1 changed
INSERT T (Id, Name, Count) VALUES (1, 'b', DEFAULT), (2, NULL, 3) THEN RETURN WITH ACTION Id, Quadruple;
--> 1, 40, "INSERT"
--> 2, 12, "INSERT"
--> 2 changed
UPDATE T t SET t.Count = Count + Id WHERE Id < 3 THEN RETURN Count, Quadruple;
--> 11, 44
--> 5, 20
--> 2 changed
UPDATE T SET Count = DEFAULT WHERE Name IS NULL ASSERT_ROWS_MODIFIED 1;
--> 1 changed
DELETE T WHERE Name = 'a' THEN RETURN Name;
--> "a"
--> 1 changed
INSERT T (Id, Count) SELECT Id + 10, NULL FROM T;
--> 2 changed
SELECT * FROM T;
--> 1, "b", 11, 44, 22
--> 2, NULL, 10, 40, 20
--> 11, NULL, NULL, NULL, NULL
--> 12, NULL, NULL, NULL, NULL

-- Conflicts, with the table and within the statement.
INSERT OR IGNORE T (Id, Count) VALUES (1, 0), (3, 1), (3, 2) THEN RETURN Id, Count;
--> 3, 1
--> 1 changed
INSERT OR UPDATE T (Id, Count) VALUES (1, 5), (4, 6) THEN RETURN WITH ACTION Id, Name, Double;
--> 1, "b", 10, "UPDATE"
--> 4, NULL, 12, "INSERT"
--> 2 changed
INSERT OR UPDATE T (Id, Count) VALUES (1, 5), (1, 6);
--> InvalidArgument: One statement cannot affect a row a second time, as it would for key (1)
INSERT T (Id, Name) VALUES (1, 'x'), (5, 'b'), (6, NULL), (7, NULL) ON CONFLICT DO NOTHING THEN RETURN Id;
--> 6
--> 7
--> 2 changed
INSERT T (Id, Name, Count) VALUES (8, 'b', 100) ON CONFLICT (Name)
DO UPDATE SET Count = T.Count + excluded.Count THEN RETURN Id, Count;
--> 1, 105
--> 1 changed
INSERT T (Id, Name) VALUES (8, 'b') ON CONFLICT ON UNIQUE CONSTRAINT ByName DO UPDATE SET Count = 0 WHERE Count < 0;
--> 0 changed
INSERT T (Id) VALUES (1) ON CONFLICT (Count) DO NOTHING;
--> InvalidArgument: The conflict target must be the primary key or a unique index [at 1:8]
--> INSERT T (Id) VALUES (1) ON CONFLICT (Count) DO NOTHING
-->        ^

-- What DML may not do.
UPDATE T SET Id = 1 WHERE TRUE;
--> InvalidArgument: Cannot UPDATE column Id, which decides the primary key [at 1:14]
--> UPDATE T SET Id = 1 WHERE TRUE
-->              ^
UPDATE T SET Double = 1 WHERE TRUE;
--> InvalidArgument: Cannot write to generated column T.Double [at 1:14]
--> UPDATE T SET Double = 1 WHERE TRUE
-->              ^
UPDATE T SET Count = 1, count = 2 WHERE TRUE;
--> InvalidArgument: Update item count is assigned more than once [at 1:25]
--> UPDATE T SET Count = 1, count = 2 WHERE TRUE
-->                         ^
UPDATE T SET Count = 1;
--> InvalidArgument: UPDATE must have a WHERE clause [at 1:23]
--> UPDATE T SET Count = 1
-->                       ^
INSERT T (Id, Name) VALUES (9, 9);
--> InvalidArgument: A value for column Name must be of type STRING, but is of type INT64 [at 1:32]
--> INSERT T (Id, Name) VALUES (9, 9)
-->                                ^
INSERT T (Id, Name) VALUES (9);
--> InvalidArgument: Inserted row has wrong column count; Has 1, expected 2 [at 1:29]
--> INSERT T (Id, Name) VALUES (9)
-->                             ^
DELETE T WHERE TRUE ASSERT_ROWS_MODIFIED 1;
--> OutOfRange: ASSERT_ROWS_MODIFIED expected 1 rows modified, but found 8

-- A pending commit timestamp can be written, but not read.
CREATE TABLE Log (
  Id INT64,
  Note STRING(MAX),
  Plain TIMESTAMP,
  Changed TIMESTAMP DEFAULT (PENDING_COMMIT_TIMESTAMP()) ON UPDATE (PENDING_COMMIT_TIMESTAMP()) OPTIONS (allow_commit_timestamp = true),
) PRIMARY KEY (Id);
INSERT Log (Id, Changed) VALUES (1, '2020-01-01T00:00:00Z') THEN RETURN Changed;
--> 2020-01-01T00:00:00Z
--> 1 changed
UPDATE Log SET Note = 'x' WHERE TRUE;
--> 1 changed
SELECT Note FROM Log;
--> "x"
SELECT Changed FROM Log;
--> FailedPrecondition: Column Log.Changed cannot be read: this transaction wrote its commit timestamp there
INSERT Log (Id) VALUES (2) THEN RETURN EXTRACT(YEAR FROM Changed);
--> FailedPrecondition: A column cannot be read after PENDING_COMMIT_TIMESTAMP() is written to it
INSERT Log (Id, Plain) VALUES (2, PENDING_COMMIT_TIMESTAMP());
--> FailedPrecondition: Cannot write commit timestamp because the allow_commit_timestamp column option is not set to true for column Log.Plain.

-- The list of splits comes from the host as the query runs.
SELECT node, bytes, load, is_pinned FROM SPANNER_SYS.SPLITS WHERE end_key IS NULL;
--> 1, 10, 0.5, false
