use super::*;

/// What each text of one column is read as, or the error.
fn read(options: &Options, ty: &Type, texts: &[&str]) -> Vec<String> {
    let mut parser = Parser::new(options);
    let read = |text: &&str| match parser.parse(text, ty) {
        Ok(value) => value.to_string(),
        Err(error) => format!("{error:#}"),
    };
    texts.iter().map(read).collect()
}

#[test]
fn the_usual_spellings_are_read() {
    let cases: &[(Type, &str, &[&str])] = &[
        (Type::Bool, "true", &["TRUE", "t", "Yes", "y", "1", " on "]),
        (Type::Bool, "false", &["False", "F", "no", "N", "0", "off"]),
        (Type::Int64, "-1234", &["-1234", "-1,234", "-1.234", "−1 234", "-1234.0", "-1'234"]),
        (Type::Numeric, "1234567.5", &["1,234,567.5", "1.234.567,5", "1234567,50", "1.2345675e6"]),
        (Type::Numeric, "-1234.5", &["(1,234.50)", "1234,5-", "－１２３４．５"]),
        (Type::Float64, "0.125", &["0,125", ".125", "+0.125", "1.25E-1"]),
        (Type::Float64, "-inf", &["-Infinity", "-inf"]),
        (Type::Bytes, r#"b"\x00\xff""#, &["AP8=", "AP8", r"\x00fF"]),
        (
            Type::Date,
            "2025-04-23",
            &[
                "2025/4/23",
                "20250423",
                "23.04.2025",
                "4/23/2025",
                "23-Apr-2025",
                "2025年4月23日",
                "Wednesday, April 23rd, 2025",
                "2025-04-23 00:00:00",
            ],
        ),
        (
            Type::Timestamp,
            "2025-04-23T15:05:00Z",
            &[
                "2025-04-23 15:05",
                "2025-04-24 00:05:00+09",
                "2025-04-23T09:35:00.000-0530",
                "4/23/2025 3:05:00 PM",
                "Wed, 23 Apr 2025 15:05:00 GMT",
                "2025-04-23 15:05:00 UTC",
            ],
        ),
    ];
    for (ty, wanted, texts) in cases {
        for text in *texts {
            assert_eq!(read(&Options::default(), ty, &[text]), [*wanted], "{text}");
        }
    }
}

#[test]
fn nothing_is_guessed_or_rounded() {
    for (ty, text, cause) in [
        (Type::Date, "03/04/2025", "--date-order"),
        (Type::Date, "23/04/25", "four digits"),
        (Type::Date, "45770", "count of days"),
        (Type::Int64, "(-5)", "not a number"),
        (Type::Date, "2025-02-30", "no such day"),
        (Type::Date, "2025-02-03 10:00", "time of day"),
        (Type::Timestamp, "2025-02-03 10:00:00.1234567891", "not like"),
        (Type::Timestamp, "2025-02-03 10:00 CST", "not like"),
        (Type::Timestamp, "0001-01-01 00:00:00+01", "years 1 to 9999"),
        (Type::Numeric, "1,234", "--decimal-mark"),
        (Type::Numeric, "0.1234567891", "9 after"),
        (Type::Numeric, "12,34,5", "not a number"),
        (Type::Int64, "1.000", "--decimal-mark"),
        (Type::Int64, "1.5", "whole number"),
        (Type::Int64, "9223372036854775808", "out of range"),
        (Type::Int64, "1.23457E+15", "digits are lost"),
        (Type::Float32, "1e39", "out of range"),
        (Type::Float64, "1e-999", "out of range"),
        (Type::Bool, "2", "none of"),
        (Type::Json, "[123456789012345678901234567890]", "Invalid JSON"),
        (Type::array(Type::Int64), "[[1]]", "as INT64"),
    ] {
        let answer = read(&Options::default(), &ty, &[text]).remove(0);
        assert!(answer.starts_with("cannot read") && answer.contains(cause), "{text}: {answer}");
    }
}

#[test]
fn flags_and_earlier_rows_settle_doubts() {
    let options = Options {
        date_order: Some(DateOrder::Dmy),
        decimal_mark: Some(DecimalMark::Comma),
        time_zone: TimeZone::get("Europe/Berlin").ok(),
    };
    assert_eq!(read(&options, &Type::Date, &["03/04/2025"]), ["2025-04-03"]);
    assert_eq!(read(&options, &Type::Numeric, &["1.234", "1,234"]), ["1234", "1.234"]);
    let times = ["2025-07-01 12:00", "2025-10-26 02:30", "9999-12-31 23:59:59"];
    let [summer, twice, last] = &read(&options, &Type::Timestamp, &times)[..] else { panic!() };
    assert_eq!([summer, last], ["2025-07-01T10:00:00Z", "9999-12-31T22:59:59Z"]);
    assert!(twice.contains("needs an offset"), "{twice}");

    let column = |texts| read(&Options::default(), &Type::Numeric, texts);
    assert_eq!(column(&["0,5", "1.234", "1,234"]), ["0.5", "1234", "1.234"]);
    assert!(column(&["1.234", "0,5"])[1].contains("may have been misread"));
}
