CREATE TABLE Singers (Id INT64, Info music.Singer) PRIMARY KEY (Id);
--> InvalidArgument: Type not found: music.Singer
CREATE PROTO BUNDLE (music.Singer, music.Missing);
--> NotFound: Type music.Missing is not defined in proto_descriptors.
CREATE PROTO BUNDLE (music.Singer, music.Genre);
ALTER PROTO BUNDLE INSERT (music.Singer.Home);
CREATE TABLE Singers (Id INT64, Info music.Singer, Genre music.Genre, City STRING(MAX) AS (Info.first_home.city) STORED) PRIMARY KEY (Id);
CREATE INDEX ByGenre ON Singers (Genre);
--> BackfillIndex { table: 1, index: 2 }
ALTER PROTO BUNDLE DELETE (music.Genre);
--> FailedPrecondition: The change would break table Singers: Column Singers.Genre uses type music.Genre, which must stay in the proto bundle.

INSERT Singers (Id, Info, Genre) VALUES
  (1, 'name: "Ann" tags: ["a", "b"] homes { since: 1 } homes { since: 2 city: "Oslo" }', 'JAZZ'),
  (2, NEW music.Singer { name: "Bo" first_home { since: 3, city: "Rome" } homes: [{ since: 4 }] }, 0),
  (3, NULL, NULL);
--> 3 changed
SELECT Info.name, Info.genre, Info.has_genre, Info.first_home.since, Info.tags, City, CAST(Genre AS STRING) FROM Singers;
--> "Ann", 1, false, NULL, ["a", "b"], NULL, "JAZZ"
--> "Bo", 1, false, 3, [], "Rome", "POP"
--> NULL, NULL, NULL, NULL, NULL, NULL, NULL
SELECT Id FROM Singers WHERE Genre = 'POP';
--> 2
SELECT Id, h.since, h.city FROM Singers s, s.Info.homes h;
--> 1, 1, ""
--> 1, 2, "Oslo"
--> 2, 4, ""
SELECT Id FROM Singers WHERE 2 IN UNNEST(Info.homes.since);
--> 1
SELECT CAST(REPLACE_FIELDS(Info, 'Cy' AS name, 9 AS first_home.since, NULL AS homes) AS STRING) FROM Singers WHERE Id = 2;
--> "name: \"Cy\" first_home { since: 9 city: \"Rome\" }"
SELECT FORMAT('%p', (SELECT AS music.Singer.Home 7 AS since)), FORMAT('%T', NEW music.Singer('POP' AS genre));
--> "since: 7", "\"genre: POP\""
SELECT key, value FROM UNNEST(CAST('charts { key: "b" value: 1 } charts { key: "a" value: 2 }' AS music.Singer).charts);
--> "a", 2
--> "b", 1

UPDATE Singers s SET
  s.Info.name = 'Anne',
  (DELETE s.Info.tags t WHERE t = 'a'),
  (INSERT s.Info.tags VALUES ('c')),
  (UPDATE s.Info.homes h SET h.city = 'Paris' WHERE h.since = 1)
WHERE Id = 1 THEN RETURN CAST(Info AS STRING);
--> "name: \"Anne\" homes { since: 1 city: \"Paris\" } homes { since: 2 city: \"Oslo\" } tags: \"b\" tags: \"c\""
--> 1 changed

SELECT Info.nmae FROM Singers;
--> InvalidArgument: Protocol buffer music.Singer does not have a field called nmae; Did you mean name? [at 1:13]
--> SELECT Info.nmae FROM Singers
-->             ^
SELECT NEW music.Singer.Home('Oslo' AS city);
--> InvalidArgument: Required field music.Singer.Home.since is missing [at 1:12]
--> SELECT NEW music.Singer.Home('Oslo' AS city)
-->            ^
SELECT NEW music.Singer.Home(4000000000 AS since);
--> OutOfRange: 4000000000 is out of range for music.Singer.Home.since
SELECT CAST(7 AS music.Genre);
--> OutOfRange: Cannot cast 7 to music.Genre
SELECT CAST(b'\xff' AS music.Singer).name;
--> OutOfRange: The bytes are not a music.Singer: failed to decode Protobuf message: invalid varint
