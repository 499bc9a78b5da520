CREATE TABLE Users (UserId INT64 NOT NULL, UserName STRING(128), Tags ARRAY<STRING(MAX)>) PRIMARY KEY(UserId);
CREATE INDEX UsersByName ON Users(UserName);
--> BackfillIndex { table: 1, index: 2 }

-- Errors show the place, and suggest the nearest name.
SELECT UserId,
       UserNam
FROM Users;
--> InvalidArgument: Unrecognized name: UserNam; Did you mean UserName? [at 2:8]
-->        UserNam
-->        ^
SELECT * FROM Usres;
--> InvalidArgument: Table not found: Usres; Did you mean Users? [at 1:15]
--> SELECT * FROM Usres
-->               ^
SELECT u.Tag FROM Users u;
--> InvalidArgument: Name Tag not found inside u; Did you mean Tags? [at 1:10]
--> SELECT u.Tag FROM Users u
-->          ^
SELECT CONCATT('a');
--> InvalidArgument: Function not found: CONCATT; Did you mean CONCAT? [at 1:8]
--> SELECT CONCATT('a')
-->        ^
SELECT 1 FROM Users@{FORCE_INDEX=UserByName};
--> InvalidArgument: Table Users does not have a secondary index called UserByName; Did you mean UsersByName? [at 1:22]
--> SELECT 1 FROM Users@{FORCE_INDEX=UserByName}
-->                      ^
@{JOIN_METHODS=HASH_JOIN} SELECT 1;
--> InvalidArgument: Unsupported hint: JOIN_METHODS; Did you mean JOIN_METHOD? [at 1:3]
--> @{JOIN_METHODS=HASH_JOIN} SELECT 1
-->   ^
SELECT * FORM Users;
--> InvalidArgument: Syntax error: Expected end of input but got identifier "FORM" [at 1:10]
--> SELECT * FORM Users
-->          ^
SELECT 'unclosed;
--> InvalidArgument: Syntax error: Unclosed string literal [at 1:8]
--> SELECT 'unclosed
-->        ^
SELECT 1 = 1 = TRUE;
--> InvalidArgument: Syntax error: Comparisons must be parenthesized [at 1:14]
--> SELECT 1 = 1 = TRUE
-->              ^
SELECT 9223372036854775808;
--> InvalidArgument: Invalid integer literal: 9223372036854775808 [at 1:8]
--> SELECT 9223372036854775808
-->        ^

-- What Spanner refuses.
SELECT UserName + 1 FROM Users;
--> InvalidArgument: No matching signature for operator + for argument types: STRING, INT64. Supported signatures: (INT64, INT64); (FLOAT64, FLOAT64); (NUMERIC, NUMERIC); (INTERVAL, INTERVAL); (TIMESTAMP, INTERVAL); (INTERVAL, TIMESTAMP); (INT64); (FLOAT64); (FLOAT32); (NUMERIC) [at 1:8]
--> SELECT UserName + 1 FROM Users
-->        ^
SELECT 1 FROM Users WHERE UserId;
--> InvalidArgument: WHERE clause must be of type BOOL, but is of type INT64 [at 1:27]
--> SELECT 1 FROM Users WHERE UserId
-->                           ^
SELECT UserName, COUNT(*) FROM Users;
--> InvalidArgument: The expression references column UserName which is neither grouped nor aggregated [at 1:8]
--> SELECT UserName, COUNT(*) FROM Users
-->        ^
SELECT DISTINCT UserName FROM Users ORDER BY UserId;
--> InvalidArgument: The expression references column UserId which is not visible after SELECT DISTINCT [at 1:46]
--> SELECT DISTINCT UserName FROM Users ORDER BY UserId
-->                                              ^
SELECT 1 FROM Users WHERE COUNT(*) > 1;
--> InvalidArgument: Aggregate function COUNT not allowed in WHERE clause [at 1:27]
--> SELECT 1 FROM Users WHERE COUNT(*) > 1
-->                           ^
SELECT SUM(COUNT(*)) FROM Users;
--> InvalidArgument: Aggregate function COUNT not allowed in another aggregate function [at 1:12]
--> SELECT SUM(COUNT(*)) FROM Users
-->            ^
SELECT 1 FROM Users GROUP BY Tags;
--> InvalidArgument: GROUP BY does not support expressions of type ARRAY<STRING> [at 1:30]
--> SELECT 1 FROM Users GROUP BY Tags
-->                              ^
SELECT UserId FROM Users a, Users b;
--> InvalidArgument: Column name UserId is ambiguous [at 1:8]
--> SELECT UserId FROM Users a, Users b
-->        ^
SELECT 1 FROM Users, Users;
--> InvalidArgument: Duplicate table alias Users in the same FROM clause [at 1:22]
--> SELECT 1 FROM Users, Users
-->                      ^
SELECT 1 FROM Users a JOIN Users b;
--> InvalidArgument: JOIN must have an immediately following ON or USING clause [at 1:28]
--> SELECT 1 FROM Users a JOIN Users b
-->                            ^
SELECT 1 UNION ALL SELECT 'a';
--> InvalidArgument: The values of column 1 in UNION have no common supertype: INT64, STRING [at 1:1]
--> SELECT 1 UNION ALL SELECT 'a'
--> ^
SELECT 1 UNION ALL SELECT 2 UNION DISTINCT SELECT 3;
--> InvalidArgument: Different set operations must be parenthesized [at 1:44]
--> SELECT 1 UNION ALL SELECT 2 UNION DISTINCT SELECT 3
-->                                            ^
SELECT (SELECT 1, 2);
--> InvalidArgument: This subquery must have one column; use SELECT AS STRUCT for more [at 1:9]
--> SELECT (SELECT 1, 2)
-->         ^
SELECT [[1]];
--> InvalidArgument: An array cannot have elements of type ARRAY<INT64> [at 1:8]
--> SELECT [[1]]
-->        ^
SELECT 1 FROM Users LIMIT -1;
--> InvalidArgument: A count of rows cannot be negative or NULL [at 1:27]
--> SELECT 1 FROM Users LIMIT -1
-->                           ^
SELECT CAST(DATE '2020-01-01' AS INT64);
--> InvalidArgument: Invalid cast from DATE to INT64 [at 1:13]
--> SELECT CAST(DATE '2020-01-01' AS INT64)
-->             ^
SELECT DATE '2020-01-01' = '2020-13-01';
--> InvalidArgument: Cannot cast "2020-13-01" to DATE [at 1:8]
--> SELECT DATE '2020-01-01' = '2020-13-01'
-->        ^
SELECT STRUCT(1 AS a);
--> Unimplemented: Unsupported query shape: a STRUCT cannot be a column of a result. Select its fields, or an ARRAY of structs.
SELECT PENDING_COMMIT_TIMESTAMP();
--> InvalidArgument: PENDING_COMMIT_TIMESTAMP() can only be the whole value of a TIMESTAMP column in DML [at 1:8]
--> SELECT PENDING_COMMIT_TIMESTAMP()
-->        ^
SELECT COUNT(*) OVER () FROM Users;
--> InvalidArgument: Analytic functions are not part of Spanner's SQL [at 1:17]
--> SELECT COUNT(*) OVER () FROM Users
-->                 ^

-- What is not built is named.
FROM Users |> SELECT UserId;
--> Unimplemented: Toji does not support pipe syntax [at 1:12]
--> FROM Users |> SELECT UserId
-->            ^
GRAPH g MATCH (n) RETURN n;
--> Unimplemented: Toji does not support graph queries
SELECT SEARCH(UserName, 'a') FROM Users;
--> Unimplemented: Toji does not support full-text search, which SEARCH is for [at 1:8]
--> SELECT SEARCH(UserName, 'a') FROM Users
-->        ^
SELECT * FROM ML.PREDICT(MODEL m, TABLE Users);
--> Unimplemented: Toji does not support ML [at 1:15]
--> SELECT * FROM ML.PREDICT(MODEL m, TABLE Users)
-->               ^
SELECT * FROM SPANNER_SYS.OLDEST_ACTIVE_QUERIES;
--> Unimplemented: Toji does not support the table SPANNER_SYS.OLDEST_ACTIVE_QUERIES [at 1:15]
--> SELECT * FROM SPANNER_SYS.OLDEST_ACTIVE_QUERIES
-->               ^
CREATE CHANGE STREAM s FOR ALL;
--> Unimplemented: Toji does not support change streams
CREATE ROLE reader;
--> Unimplemented: Toji does not support roles
CREATE VECTOR INDEX v ON Users(Tags);
--> Unimplemented: Toji does not support vector indexes
CREATE QUEUE q (Id INT64) PRIMARY KEY (Id);
--> Unimplemented: Toji does not support queues
CREATE LOCALITY GROUP cold;
--> Unimplemented: Toji does not support locality groups
ALTER TABLE Users SET OPTIONS (locality_group = 'cold');
--> Unimplemented: Toji does not support the option locality_group

-- Spanner refuses these too, though they have a plain meaning.
SELECT 1 FROM Users WHERE UserName = NULL;
--> InvalidArgument: Operands of = cannot be literal NULL [at 1:27]
--> SELECT 1 FROM Users WHERE UserName = NULL
-->                           ^
SELECT 1 FROM Users ORDER BY 'a';
--> InvalidArgument: Cannot GROUP BY or ORDER BY literal values [at 1:30]
--> SELECT 1 FROM Users ORDER BY 'a'
-->                              ^
SELECT UserId, UserId FROM Users ORDER BY UserId;
--> InvalidArgument: Column name UserId is ambiguous [at 1:43]
--> SELECT UserId, UserId FROM Users ORDER BY UserId
-->                                           ^
SELECT 1 FROM Users a, Users b RIGHT JOIN Users c ON TRUE;
--> InvalidArgument: A RIGHT or FULL JOIN after a comma must be parenthesized [at 1:32]
--> SELECT 1 FROM Users a, Users b RIGHT JOIN Users c ON TRUE
-->                                ^
SELECT STRING_AGG(UserName, UserName) FROM Users;
--> InvalidArgument: The delimiter of STRING_AGG must be a literal that is not NULL, or a parameter [at 1:8]
--> SELECT STRING_AGG(UserName, UserName) FROM Users
-->        ^
SELECT FORMAT('%d', UserName) FROM Users;
--> InvalidArgument: Invalid type for %d in FORMAT: STRING [at 1:8]
--> SELECT FORMAT('%d', UserName) FROM Users
-->        ^
CREATE VIEW Names SQL SECURITY INVOKER AS SELECT UserName FROM Users;
--> InvalidArgument: Error parsing the definition of view Names: In a view, column UserName must be named with its table's alias
SELECT LEFT(UserName, 1) FROM Users;
--> Unimplemented: Unsupported built-in function: LEFT [at 1:8]
--> SELECT LEFT(UserName, 1) FROM Users
-->        ^
