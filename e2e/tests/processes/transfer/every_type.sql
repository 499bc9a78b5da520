CREATE TABLE Everything (
  Id INT64, B BOOL, I INT64, F32 FLOAT32, F64 FLOAT64, N NUMERIC, S STRING(MAX), Y BYTES(MAX),
  D DATE, T TIMESTAMP, Nanos TIMESTAMP, J JSON, U UUID,
  Bs ARRAY<BOOL>, `Is` ARRAY<INT64>, F32s ARRAY<FLOAT32>, F64s ARRAY<FLOAT64>, Ns ARRAY<NUMERIC>,
  Ss ARRAY<STRING(MAX)>, Ys ARRAY<BYTES(MAX)>, Ds ARRAY<DATE>, Ts ARRAY<TIMESTAMP>, Js ARRAY<JSON>,
  Us ARRAY<UUID>, Size INT64 AS (LENGTH(S)) STORED, Twice INT64 AS (2 * Id),
) PRIMARY KEY (Id);
CREATE INDEX EverythingByS ON Everything (S) STORING (I);
CREATE SEQUENCE Numbers OPTIONS (sequence_kind = 'bit_reversed_positive');
CREATE TABLE Notes (
  Id INT64, Number INT64 DEFAULT (GET_NEXT_SEQUENCE_VALUE(SEQUENCE Numbers)), Earlier INT64,
  Made TIMESTAMP OPTIONS (allow_commit_timestamp = true),
  CONSTRAINT Follows FOREIGN KEY (Earlier) REFERENCES Notes (Number),
) PRIMARY KEY (Id, Number), INTERLEAVE IN PARENT Everything ON DELETE CASCADE;
CREATE TABLE Words (Word STRING(MAX)) PRIMARY KEY (Word);
CREATE TABLE Unused (Id INT64) PRIMARY KEY (Id);
CREATE VIEW Sizes SQL SECURITY INVOKER AS SELECT e.Size FROM Everything e;

INSERT Everything (Id) VALUES (NULL), (0);
INSERT Everything (Id, B, I, F32, F64, N, S, Y, D, T, Nanos, J, U) VALUES
  (1, FALSE, -9223372036854775808, CAST('-inf' AS FLOAT32), -0.0,
   NUMERIC '-99999999999999999999999999999.999999999', '', b'', '0001-01-01',
   '0001-01-01T00:00:00Z', '1969-12-31T23:59:59.999999999Z', JSON 'null',
   CAST('00000000-0000-0000-0000-000000000000' AS UUID)),
  (2, TRUE, 9223372036854775807, CAST(0.1 AS FLOAT32), CAST('nan' AS FLOAT64), NUMERIC '1.234',
   ' 綴じ 😀, "q";\t\r\n\\N\x00 ', b'\x00\xff,"', '9999-12-31', '9999-12-31T23:59:59.999999Z',
   '9999-12-31T23:59:59.999999999Z', JSON '{"a": [1, 2.5, "\\u0000\\n"], "b": 18446744073709551615}',
   CAST('ffffffff-ffff-ffff-ffff-fffffffffff0' AS UUID));
INSERT Everything (Id, S, J, F64) VALUES
  (3, '\\N', JSON '""', 1.234), (4, 'NULL', JSON '"null"', 5e-324), (5, 'null', JSON '"12"', 1e21),
  (6, ' ', JSON '12', 1.7976931348623157e308), (7, '=1+1', JSON '[]', 1234.0), (8, '\r', JSON 'true', 0.1);
INSERT Everything (Id, Bs, `Is`, F32s, F64s, Ns, Ss, Ys, Ds, Ts, Js, Us) VALUES
  (9, [], [], [], [], [], [], [], [], [], [], []),
  (10, [TRUE, NULL], [NULL, -9007199254740993], [CAST('nan' AS FLOAT32), CAST(1.5 AS FLOAT32)],
   [CAST('inf' AS FLOAT64), 1.234, NULL], [NUMERIC '1.234', NULL], ['', NULL, 'null', '"],'],
   [b'', NULL, b'\xff'], [DATE '2025-03-04', NULL], [TIMESTAMP '2025-03-04T01:02:03.000000004Z', NULL],
   [JSON 'null', NULL, JSON '"a"', JSON '[null]'],
   [CAST('12345678-1234-1234-1234-123456789abc' AS UUID), NULL]);
INSERT Notes (Id, Number, Earlier) VALUES (1, 5, 6), (2, 6, 5);
INSERT Notes (Id, Made) VALUES (1, PENDING_COMMIT_TIMESTAMP());
INSERT Words (Word) VALUES (NULL), (''), (' '), ('Word'), ('\\N'), ('a;b'), ('\ufeffa');
