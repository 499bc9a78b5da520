CREATE SCHEMA util;
CREATE FUNCTION util.Twice(x INT64) RETURNS INT64 SQL SECURITY INVOKER AS (x + x);
CREATE FUNCTION Greet(name STRING, greeting STRING DEFAULT 'Hello') AS (greeting || ', ' || name);
CREATE FUNCTION Half(x FLOAT64) RETURNS FLOAT64 AS (x / 2);
SELECT UTIL.twice(util.Twice(2)), Greet('you'), Greet(greeting => 'Hi', name => NULL), Half(3);
--> 8, "Hello, you", NULL, 1.5
PARAMETERS SELECT Greet(@who);
--> @who STRING
SELECT Greet();
--> InvalidArgument: Argument name of Greet is missing [at 1:8]
--> SELECT Greet()
-->        ^
SELECT Greet('a', 'b', 'c');
--> InvalidArgument: Function Greet takes each of (name, greeting) once [at 1:8]
--> SELECT Greet('a', 'b', 'c')
-->        ^
SELECT Greet('a', name => 'b');
--> InvalidArgument: Function Greet takes each of (name, greeting) once [at 1:8]
--> SELECT Greet('a', name => 'b')
-->        ^
SELECT Greet(1);
--> InvalidArgument: Argument name of Greet must be of type STRING, but is of type INT64 [at 1:14]
--> SELECT Greet(1)
-->              ^
SELECT Gret('a');
--> InvalidArgument: Function not found: GRET; Did you mean Greet? [at 1:8]
--> SELECT Gret('a')
-->        ^
SELECT SAFE.Half(1);
--> InvalidArgument: Function Half takes no modifier, nor SAFE. [at 1:8]
--> SELECT SAFE.Half(1)
-->        ^

-- An argument is evaluated once.
CREATE FUNCTION Same(x STRING) AS (x = x);
SELECT Same(GENERATE_UUID());
--> true

-- Tables, views and other functions can use them.
CREATE TABLE T (k INT64, d INT64 AS (util.Twice(k)) STORED, CONSTRAINT Small CHECK (Half(k) < 9)) PRIMARY KEY (k);
INSERT T (k) VALUES (1), (2), (3);
--> 3 changed
SELECT util.Twice(DIV(k, 2)), util.Twice(SUM(d)) FROM T GROUP BY util.Twice(DIV(k, 2));
--> 0, 4
--> 2, 20
CREATE VIEW Doubles SQL SECURITY INVOKER AS SELECT T.d FROM T;
CREATE FUNCTION Above(least INT64) AS ((SELECT COUNT(*) FROM Doubles WHERE d > least));
CREATE VIEW Ranks SQL SECURITY INVOKER AS SELECT T.k, Above(T.d) AS higher FROM T;
SELECT * FROM Ranks;
--> 1, 2
--> 2, 1
--> 3, 0
SELECT SPECIFIC_SCHEMA, ROUTINE_NAME, DATA_TYPE, ROUTINE_DEFINITION FROM INFORMATION_SCHEMA.ROUTINES LIMIT 2;
--> "util", "Twice", "INT64", "x + x"
--> "", "Greet", "STRING", "greeting || ', ' || name"
SELECT * FROM INFORMATION_SCHEMA.PARAMETERS WHERE SPECIFIC_NAME = 'Greet';
--> "", "", "Greet", 1, "name", "STRING", NULL
--> "", "", "Greet", 2, "greeting", "STRING", "'Hello'"

-- Nothing may break what uses them, or what they use.
DROP FUNCTION util.Twice;
--> FailedPrecondition: The change would break table T: Error in the expression of generated column d: Function not found: UTIL.TWICE
CREATE OR REPLACE FUNCTION util.Twice(x INT64) AS (x * 3);
--> FailedPrecondition: The change would break table T: Function util.Twice is used by generated column d.
DROP FUNCTION Above;
--> FailedPrecondition: The change would break view Ranks: Function not found: ABOVE
DROP VIEW Doubles;
--> FailedPrecondition: The change would break function Above: Table not found: Doubles
CREATE OR REPLACE FUNCTION Above(least INT64) AS ((SELECT MAX(higher) FROM Ranks));
--> FailedPrecondition: Function Above would depend on itself.
CREATE OR REPLACE FUNCTION Above(least INT64) AS ('many');
--> FailedPrecondition: The change would break view Ranks: the type of a column would change
CREATE OR REPLACE FUNCTION Greet(name STRING) AS (name);
DROP FUNCTION Same;
DROP FUNCTION IF EXISTS Same;
CREATE FUNCTION Greet() AS (1);
--> FailedPrecondition: Duplicate name in schema: Greet.
CREATE FUNCTION Upper(x STRING) AS (x);
--> FailedPrecondition: Function Upper would hide the built-in function of that name.
CREATE FUNCTION Bad(x INT64, X INT64) AS (1);
--> InvalidArgument: Error in the definition of function Bad: Duplicate parameter name X
CREATE FUNCTION Bad(x INT64) RETURNS STRING AS (x);
--> InvalidArgument: Error in the definition of function Bad: The result must be of type STRING, but is of type INT64
CREATE FUNCTION Bad(x INT64) AS (SUM(x));
--> InvalidArgument: Error in the definition of function Bad: Aggregate function SUM not allowed in a definition in the schema
CREATE FUNCTION Far(x INT64) RETURNS INT64 NOT DETERMINISTIC LANGUAGE REMOTE OPTIONS (endpoint = 'x');
--> Unimplemented: Error in the definition of function Far: Toji does not support remote functions
SHOW DDL;
--> CREATE SCHEMA util
--> CREATE FUNCTION util.Twice(x INT64) RETURNS INT64 SQL SECURITY INVOKER AS (x + x)
--> CREATE FUNCTION Half(x FLOAT64) RETURNS FLOAT64 AS (x / 2)
--> CREATE FUNCTION Greet(name STRING) AS (name)
--> CREATE TABLE T (
-->   k INT64,
-->   d INT64 AS (util.Twice(k)) STORED,
-->   CONSTRAINT Small CHECK(Half(k) < 9),
--> ) PRIMARY KEY(k)
--> CREATE VIEW Doubles SQL SECURITY INVOKER AS SELECT T.d FROM T
--> CREATE FUNCTION Above(least INT64) AS ((SELECT COUNT(*) FROM Doubles WHERE d > least))
--> CREATE VIEW Ranks SQL SECURITY INVOKER AS SELECT T.k, Above(T.d) AS higher FROM T
