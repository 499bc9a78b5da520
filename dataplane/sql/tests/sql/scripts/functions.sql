-- Operators and casts.
SELECT 7 & 3, 5 | 2, 6 ^ 3, ~0, 1 << 63, -1 >> 60, 1 << 64, b'\x01\x80' << 1, b'\x0f' & b'\x3c', 'a' || 'b', [1] || [2];
--> 3, 7, 5, -1, -9223372036854775808, 15, 0, b"\x03\x00", b"\x0c", "ab", [1, 2]
SELECT 'a%c' LIKE 'a\\%c', 'añb' LIKE 'a_b', 'abcab' LIKE '%ab', 'ab' LIKE '%a', NULL IN (1), 1 IN (NULL, 1), 2 NOT IN (NULL, 1);
--> true, true, true, false, NULL, true, NULL
SELECT IFNULL(NULL, 2), NULLIF(1, 1), GREATEST(1, 2.5), LEAST(1, CAST('nan' AS FLOAT64)), COALESCE(NULL, 1, 1 / 0);
--> 2, NULL, 2.5, NaN, 1.0
SELECT CAST(1e15 AS STRING), CAST(0.1 + 0.2 AS STRING), CAST(2.5 AS INT64), CAST('-0x1F' AS INT64), CAST(1.0000000005 AS NUMERIC), SAFE_CAST('x' AS DATE);
--> "1e+15", "0.30000000000000004", 3, -31, 1.000000001, NULL
SELECT 9223372036854775807 + 1;
--> OutOfRange: int64 overflow: 9223372036854775807 + 1

-- Mathematics.
SELECT DIV(-7, 2), MOD(-7, 2), SIGN(-2.5), SAFE_ADD(9223372036854775807, 1), SAFE_NEGATE(-9223372036854775808), BIT_COUNT(-1), BIT_REVERSE(1, TRUE), BIT_REVERSE(1, FALSE);
--> -3, -1, -1.0, NULL, NULL, 64, 4611686018427387904, -9223372036854775808
SELECT ROUND(-2.5), ROUND(123.456, -1), TRUNC(1.99, 1), CEIL(NUMERIC '-1.5'), FLOOR(NUMERIC '-1.5'), ROUND(NUMERIC '155', -1);
--> -3.0, 120.0, 1.9, -1, -2, 160
SELECT NUMERIC '2' / 3, NUMERIC '99999999999999.5' * NUMERIC '99999999999999.5', SQRT(NUMERIC '2'), POW(NUMERIC '-2', 63), EXP(NUMERIC '50'), LN(NUMERIC '0.001'), LOG(NUMERIC '8', 2);
--> 0.666666667, 9999999999999900000000000000.25, 1.414213562, -9223372036854775808, 5184705528587072464087.453322933, -6.907755279, 3
SELECT ATAN2(1, 1), ASINH(1e300), LOG(8, 2), LOG10(1000), EXP(0), COSH(0), ACOS(1);
--> 0.7853981633974483, 691.4686750787736, 3.0, 3.0, 1.0, 1.0, 0.0
SELECT LN(0);
--> OutOfRange: Floating point overflow or error: LN(0.0)
SELECT DOT_PRODUCT([1, 2], [3, 4]), EUCLIDEAN_DISTANCE([0.0, 3.0], [4.0, 0.0]), COSINE_DISTANCE([('a', 1.0)], [('b', 2.0)]);
--> 11.0, 5.0, 1.0

-- Strings and bytes.
SELECT SUBSTR('añbc', -3, 2), STRPOS('añb', 'b'), REVERSE('añb'), LPAD('é', 4, 'ab'), RTRIM('a¡¡', '¡'), REPLACE('aXbX', 'X', '--'), SPLIT('a,,b'), SPLIT_SUBSTR('a.b.c.d', '.', -3, 2);
--> "ñb", 3, "bña", "abaé", "a", "a--b--", ["a", "", "b"], "b.c"
SELECT NORMALIZE('\u2460', NFKC), NORMALIZE_AND_CASEFOLD('Straße'), TO_CODE_POINTS('añ'), CODE_POINTS_TO_STRING([97, 241]), SOUNDEX('Tymczak'), UCASE('ß');
--> "1", "strasse", [97, 241], "añ", "T522", "SS"
SELECT TO_HEX(b'\x00\xff'), FROM_HEX('fff'), TO_BASE32(b'abc'), FROM_BASE32('MFRGG==='), TO_BASE64(b'a'), FROM_BASE64('YQ'), FARM_FINGERPRINT(''), ZSTD_DECOMPRESS_TO_STRING(ZSTD_COMPRESS('zip', level => 1));
--> "00ff", b"\x0f\xff", "MFRGG===", b"abc", "YQ==", b"a", -7286425919675154353, "zip"
SELECT REGEXP_CONTAINS('٣', r'\d'), REGEXP_EXTRACT('a{b', r'a{(\w)'), REGEXP_EXTRACT_ALL('a1b22', r'\d+'), REGEXP_REPLACE('ab', '(a)', r'\1\1'), REGEXP_REPLACE('éa', '', '-'), REGEXP_CONTAINS('a.', r'\Qa.\E[[]?');
--> false, "b", ["1", "22"], "aab", "-é-a-", true
SELECT FORMAT("%5d|%-5d|%05d|%+d|%'d|%#x|%o", 1, 2, -3, 4, 1234567, 255, 8), FORMAT('%.2f|%e|%g|%G|%.0f|%.1f', 1.005, 12345.678, 0.00001, 1e20, 2.5, NUMERIC '0.25');
--> "    1|2    |-0003|+4|1,234,567|0xff|10", "1.00|1.234568e+04|1e-05|1E+20|2|0.3"
SELECT FORMAT('%T', (1, 'a"', [b'\x00'], DATE '2020-01-02', 1.0, NULL)), FORMAT('%t|%*s|%.2s', [NULL, 1], 3, 'x', 'añb'), FORMAT('%d', NULL);
--> "(1, 'a\"', [b\"\\x00\"], DATE \"2020-01-02\", 1.0, NULL)", "[NULL, 1]|  x|añ", NULL

-- Arrays.
SELECT ARRAY_SLICE([1, 2, 3, 4], 1, -2), ARRAY_MIN([2, NULL, 1]), ARRAY_TO_STRING(['a', NULL], '-', '?'), GENERATE_ARRAY(5, 1, -2), ARRAY_FILTER([5, 6, 7], (e, i) -> i != 1), [1, 2][1];
--> [2, 3], 1, "a-?", [5, 3, 1], [5, 7], 2
SELECT ARRAY_LENGTH(GENERATE_ARRAY(1, 16001));
--> OutOfRange: Cannot generate arrays with more than 16000 elements

-- Dates and times. The default zone is America/Los_Angeles.
SELECT DATE_ADD(DATE '2020-01-31', INTERVAL 1 MONTH), DATE_SUB('2020-03-01', INTERVAL 1 WEEK), DATE_DIFF('2021-01-03', '2021-01-02', WEEK), DATE_DIFF('2021-01-01', '2020-12-31', ISOYEAR), DATE_TRUNC(DATE '2021-01-01', ISOYEAR), DATE(2020, 2, 29);
--> 2020-02-29, 2020-02-23, 1, 0, 2019-12-30, 2020-02-29
SELECT TIMESTAMP '2021-03-14 02:30:00', TIMESTAMP '2021-11-07 01:30:00', STRING(TIMESTAMP '2020-01-01 00:00:00.5Z', 'Asia/Kolkata'), CAST(TIMESTAMP '9999-12-31 23:59:59.999999999Z' AS STRING);
--> 2021-03-14T10:30:00Z, 2021-11-07T08:30:00Z, "2020-01-01 05:30:00.500+05:30", "9999-12-31 15:59:59.999999999-08"
SELECT TIMESTAMP_TRUNC('2021-03-14 12:00:00', DAY), TIMESTAMP_TRUNC('2020-01-01 00:10:00Z', HOUR, '+05:30'), TIMESTAMP_DIFF('2020-01-02Z', '2020-01-01 00:00:01Z', DAY), UNIX_MILLIS('1969-12-31 23:59:59.9999Z'), TIMESTAMP_MICROS(1), CURRENT_DATE;
--> 2021-03-14T08:00:00Z, 2019-12-31T23:30:00Z, 0, -1, 1970-01-01T00:00:00.000001Z, 2023-11-14
SELECT FORMAT_TIMESTAMP('%c|%E3S|%E*S|%Ez|%Z|%I%p|%j|%G-%V-%u|%Q', '2021-01-03 15:04:05.12', 'Asia/Kolkata'), FORMAT_DATE('%A %e %B %E4Y %H', DATE '0099-01-02');
--> "Mon Jan  4 04:34:05 2021|05.120|05.12|+05:30|UTC+0530|04AM|004|2021-01-1|1", "Friday  2 January 0099 %H"
SELECT PARSE_TIMESTAMP('%d %b %y %I:%M:%E*S %p %Ez', '3 jan 21 03:04:05.5 pm +01:00'), PARSE_DATE('%Y%m%d', '20200229'), PARSE_DATE('%G-%V-%u', '2020-53-7'), PARSE_DATE('%Y %j', '2020 366');
--> 2021-01-03T14:04:05.5Z, 2020-02-29, 2021-01-03, 2020-12-31
SELECT DATE_ADD(DATE '9999-12-31', INTERVAL 1 DAY);
--> OutOfRange: DATE overflow
SELECT TIMESTAMP_ADD(CURRENT_TIMESTAMP(), INTERVAL 1 MONTH);
--> InvalidArgument: No matching signature for function TIMESTAMP_ADD for argument types: TIMESTAMP, INT64, MONTH. Supported signatures: (TIMESTAMP, INTERVAL INT64 {DAY HOUR MINUTE SECOND MILLISECOND MICROSECOND NANOSECOND}) [at 1:8]
--> SELECT TIMESTAMP_ADD(CURRENT_TIMESTAMP(), INTERVAL 1 MONTH)
-->        ^
SELECT JUSTIFY_DAYS(INTERVAL -45 DAY), JUSTIFY_HOURS(INTERVAL '1 -1' DAY TO HOUR), JUSTIFY_INTERVAL(INTERVAL '29 49' DAY TO HOUR), EXTRACT(MINUTE FROM INTERVAL 125 MINUTE), CAST(INTERVAL '-1-2 3 -4:5:6.7' YEAR TO SECOND AS STRING), INTERVAL 1 MONTH / 4, TIMESTAMP '2020-01-01Z' - INTERVAL 1 DAY;
--> P-1M-15D, PT23H, P1M1DT1H, 5, "-1-2 3 -4:5:6.700", P7DT12H, 2019-12-31T00:00:00Z

-- JSON.
SELECT JSON '{"b": 1.0, "a": [1e20, "\\u00e9"], "b": 2}', JSON_QUERY('{"z": 1, "a": {"y": 1.50, "x": null}}', '$.a'), JSON_VALUE(JSON '{"a": "b"}', '$.a'), JSON_TYPE(JSON '1'), TO_JSON_STRING(JSON '[ 1 ]');
--> {"a":[1e+20,"é"],"b":1.0}, "{\"y\":1.50,\"x\":null}", "b", "number", "[1]"
SELECT LAX_INT64(JSON '"2.5"'), LAX_BOOL(JSON '"TRUE"'), LAX_FLOAT64(JSON 'true'), LAX_STRING(JSON '1.0'), TO_JSON(STRUCT(b'a' AS b, TIMESTAMP '2020-01-01 00:00:00.1Z' AS t, CAST('inf' AS FLOAT64) AS f));
--> 3, true, NULL, "1", {"b":"YQ==","f":"Infinity","t":"2020-01-01T00:00:00.100Z"}
SELECT JSON_SET(JSON '{"a": 1}', '$.b', 2, '$.a', 3, create_if_missing => FALSE), PARSE_JSON('0.12345678901234567890', wide_number_mode => 'round');
--> {"a":3}, 0.12345678901234568
SELECT PARSE_JSON('0.12345678901234567890');
--> OutOfRange: Invalid JSON: a number that cannot be stored without loss of precision at byte 0

-- Addresses.
SELECT NET.IP_TO_STRING(NET.IP_TRUNC(NET.IP_FROM_STRING('2001:db8:ffff::1'), 36)), NET.IPV4_TO_INT64(NET.IP_NET_MASK(4, 20)), NET.IPV4_FROM_INT64(-1), NET.SAFE_IP_FROM_STRING('1.2.3');
--> "2001:db8:f000::", 4294963200, b"\xff\xff\xff\xff", NULL
SELECT NET.HOST(url), NET.PUBLIC_SUFFIX(url), NET.REG_DOMAIN(url)
FROM UNNEST(['https://me@www.Example.CO.UK:80/a?b', 'a.blogspot.com', '//[::1]:80', 'co.uk', '']) url;
--> "www.Example.CO.UK", "CO.UK", "Example.CO.UK"
--> "a.blogspot.com", "com", "blogspot.com"
--> "[::1]", NULL, NULL
--> "co.uk", "co.uk", NULL
--> NULL, NULL, NULL

-- Samples, and random values that a WITH query shares.
SELECT COUNT(*) FROM UNNEST(GENERATE_ARRAY(1, 1000)) TABLESAMPLE RESERVOIR (7 ROWS);
--> 7
SELECT COUNT(*) BETWEEN 50 AND 150 FROM UNNEST(GENERATE_ARRAY(1, 1000)) TABLESAMPLE BERNOULLI (10 PERCENT);
--> true
WITH one AS (SELECT NEW_UUID() AS id) SELECT a.id = b.id, a.id = NEW_UUID() FROM one a, one b;
--> true, false

-- Corners.
SELECT LENGTH('\xEE'), LENGTH(b'\xEE'), FROM_BASE64('ab'), FORMAT('%#.3o', 1), CEIL(CAST(0.1 AS FLOAT32)), SAFE_CAST('2020-01-02 03:04:05 +01' AS TIMESTAMP);
--> 1, 1, b"i", "001", 1.0, NULL
SELECT ARRAY_INCLUDES([1, 0], e -> 1 / e > 0), SAFE.ARRAY_TRANSFORM([0], e -> 1 / e), ARRAY(SELECT * FROM UNNEST([STRUCT([1, 2] AS a), STRUCT([3])].a[OFFSET(0)]));
--> true, NULL, [1, 3]
SELECT JSON_VALUE("{'a': ['x', 'y']}", '$.a.1'), JSON_QUERY('{"a": "\\u0041"}', '$.a'), SAFE.JSON_QUERY('1', '$.'), JSON_KEYS(JSON '{"a.b": {"c d": 1}}'), SAFE.TO_JSON(NUMERIC '1234567890123.123456789');
--> "y", "\"A\"", NULL, ["\"a.b\"", "\"a.b\".c d"], NULL
SELECT MAX(x HAVING MAX x), VAR_SAMP(y) FROM UNNEST([STRUCT(CAST('nan' AS FLOAT64) AS x, 1e308 AS y), (1, -1e308)]);
--> NULL, inf

-- Approximate counts: exact when small, and close when merged across precisions.
SELECT APPROX_COUNT_DISTINCT(x), HLL_COUNT.EXTRACT(HLL_COUNT.INIT(x)), HLL_COUNT.EXTRACT(NULL) FROM UNNEST([0, 1, 1, 2, NULL, 3, 5]) x;
--> 5, 5, 0
WITH sketches AS (
  SELECT HLL_COUNT.INIT(x) AS sketch FROM UNNEST(GENERATE_ARRAY(1, 6000)) x
  UNION ALL SELECT HLL_COUNT.INIT(x, 10) FROM UNNEST(GENERATE_ARRAY(4001, 10000)) x
) SELECT HLL_COUNT.MERGE(sketch), HLL_COUNT.EXTRACT(HLL_COUNT.MERGE_PARTIAL(sketch)),
  (SELECT HLL_COUNT.EXTRACT(HLL_COUNT.INIT(x, 10)) FROM UNNEST(GENERATE_ARRAY(1, 10000)) x),
  MAX(HLL_COUNT.EXTRACT(sketch)), MIN(HLL_COUNT.EXTRACT(sketch))
FROM sketches;
--> 10289, 10289, 10289, 6022, 5900
SELECT HLL_COUNT.EXTRACT(b'\x01i\x0a\xff\xff\xff\x01');
--> OutOfRange: The bytes are not a sketch that HLL_COUNT made in Toji

-- A long list is searched by hashing, with the same rules for NULL as a short one.
SELECT (n, 1) IN UNNEST(pairs), (n, NULL) IN UNNEST(pairs), n IN UNNEST(ARRAY_CONCAT(GENERATE_ARRAY(1, 20), [NULL]))
FROM (SELECT ARRAY(SELECT (k, IF(k = 2, NULL, 1)) FROM UNNEST(GENERATE_ARRAY(1, 20)) k) AS pairs), UNNEST([1, 2, 21, NULL]) n;
--> true, NULL, true
--> NULL, NULL, true
--> false, false, NULL
--> NULL, NULL, NULL
SELECT SESSION_USER();
--> "tester"

-- A sum of floats is exact until it is rounded at the end.
SELECT SUM(x), AVG(x) FROM UNNEST([1e308, 1e308, 0.1, 5e-324, -1e308, -1e308, 0.2, -0.0]) x;
--> 0.30000000000000004, 0.037500000000000006
SELECT SUM(x), AVG(x) FROM UNNEST([5e-324, 1e-323, 1.5e-323]) x;
--> 3e-323, 1e-323
SELECT AVG(x), SAFE.SUM(x) FROM UNNEST([-1.7e308, -1.7e308]) x;
--> -1.7e308, NULL
