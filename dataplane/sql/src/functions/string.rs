//! Functions of STRING and BYTES. Most have one body for both, which works on bytes and counts
//! *units*: characters in a STRING, and bytes in a BYTES.

use memchr::memmem;
use toji_schema::{Result, Value};
use unicode_normalization::UnicodeNormalization;

use super::{
    Args, Library,
    args::{array_of, fail, fits, try_array_of},
    array::concatenate,
};

/// Spanner's limit on what padding and repeating make.
const MAX_REPEATED_BYTES: usize = 1 << 20;

pub fn units(text: &[u8], unicode: bool) -> impl DoubleEndedIterator<Item = &[u8]> + Clone {
    text.chunk_by(move |_, next| unicode && next & 0xc0 == 0x80)
}

/// The units of an argument.
fn units_of<'a>(
    a: &Args<'a>,
    position: usize,
) -> impl DoubleEndedIterator<Item = &'a [u8]> + Clone + use<'a> {
    units(a.bytes(position), a.is_unicode())
}

fn joined<'a>(a: &Args<'_>, parts: impl Iterator<Item = &'a [u8]>) -> Result<Value> {
    let mut all = Vec::new();
    for part in parts {
        fits(all.len() + part.len())?;
        all.extend_from_slice(part);
    }
    a.same_text(&all)
}

/// The parts of `text` around a delimiter that is not empty.
fn split<'a>(text: &'a [u8], delimiter: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
    let mut start = 0;
    memmem::find_iter(text, delimiter)
        .chain([text.len()])
        .map(move |end| &text[std::mem::replace(&mut start, end + delimiter.len())..end])
}

pub fn join_with<'a>(
    a: &Args<'_>,
    parts: impl Iterator<Item = &'a [u8]>,
    between: &'a [u8],
) -> Result<Value> {
    joined(a, parts.flat_map(|part| [between, part]).skip(1))
}

fn count(count: usize) -> Result<Value> {
    Ok(Value::Int64(count as i64))
}

pub fn declare(library: &mut Library) {
    let concat = |a: &Args<'_>| joined(a, (0..a.values.len()).map(|position| a.bytes(position)));
    library.section("Operators");
    library
        .operator("||", "One after the other.")
        .strict("TEXT, TEXT -> TEXT", concat)
        .strict("ARRAY<T>, ARRAY<T> -> ARRAY<T>", concatenate);
    library.section("String");
    library
        .function("CONCAT", "The arguments, one after another.")
        .strict("TEXT... -> TEXT", concat);
    let length = |a: &Args<'_>| count(units_of(a, 0).count());
    library
        .function("LENGTH", "How many characters or bytes it has.")
        .strict("TEXT -> INT64", length);
    library
        .function("CHAR_LENGTH, CHARACTER_LENGTH", "How many characters it has.")
        .strict("STRING -> INT64", length);
    library
        .function("BYTE_LENGTH, OCTET_LENGTH", "How many bytes it has.")
        .strict("TEXT -> INT64", |a| count(a.bytes(0).len()));
    library
        .function("STARTS_WITH", "Whether the second argument is a prefix of the first.")
        .strict("TEXT, TEXT -> BOOL", |a| Ok(a.bytes(0).starts_with(a.bytes(1)).into()));
    library
        .function("ENDS_WITH", "Whether the second argument is a suffix of the first.")
        .strict("TEXT, TEXT -> BOOL", |a| Ok(a.bytes(0).ends_with(a.bytes(1)).into()));
    library
        .function("STRPOS", "Where the second argument first is in the first, from 1; or 0.")
        .strict("TEXT, TEXT -> INT64", |a| {
            let found = memmem::find(a.bytes(0), a.bytes(1));
            count(found.map_or(0, |at| 1 + units(&a.bytes(0)[..at], a.is_unicode()).count()))
        });
    library
        .function(
            "SUBSTR, SUBSTRING",
            "The part at a position, from 1 or from the end, up to a length.",
        )
        .strict("TEXT, INT64, [INT64] -> TEXT", substring);
    library
        .function("REVERSE", "The characters or bytes in reverse order.")
        .strict("TEXT -> TEXT", |a| joined(a, units_of(a, 0).rev()));
    library
        .function("REPLACE", "Replaces each occurrence of the second argument with the third.")
        .strict("TEXT, TEXT, TEXT -> TEXT", |a| match a.bytes(1) {
            [] => Ok(a.values[0].clone()),
            old => join_with(a, split(a.bytes(0), old), a.bytes(2)),
        });
    library.function("SPLIT", "The parts between delimiters.").strict(
        "STRING, STRING = ',' -> ARRAY<STRING>; BYTES, BYTES -> ARRAY<BYTES>",
        |a| match (a.bytes(0), a.bytes(1)) {
            ([], _) => array_of([a.values[0].clone()]),
            (_, []) => try_array_of(units_of(a, 0).map(|unit| a.same_text(unit))),
            (text, delimiter) => try_array_of(split(text, delimiter).map(|part| a.same_text(part))),
        },
    );
    library
        .function(
            "SPLIT_SUBSTR",
            "So many of the parts between delimiters, from one at a position.",
        )
        .strict("STRING, STRING, INT64, [INT64] -> STRING", split_substring);
    library.function("REPEAT", "So many copies.").strict("TEXT, INT64 -> TEXT", |a| {
        a.same_text(&a.bytes(0).repeat(repeats(a, a.bytes(0).len())?))
    });
    for (name, summary, left) in [
        ("LPAD", "Pads on the left, or cuts, to a length.", true),
        ("RPAD", "Pads on the right, or cuts, to a length.", false),
    ] {
        library
            .function(name, summary)
            .strict("TEXT, INT64, [TEXT] -> TEXT", move |a| pad(a, left));
    }
    for (name, summary, ends) in [
        ("TRIM", "Removes these characters, or white space, from both ends.", [true, true]),
        ("LTRIM", "As TRIM, from the start.", [true, false]),
        ("RTRIM", "As TRIM, from the end.", [false, true]),
    ] {
        let signatures = "STRING, [STRING] -> STRING; BYTES, BYTES -> BYTES";
        library.function(name, summary).strict(signatures, move |a| trim(a, ends));
    }
    declare_unicode(library);
}

/// How many of `length` things come before a position that counts from 1, or back from -1.
fn skipped(position: i64, length: impl FnOnce() -> usize) -> usize {
    match position {
        1.. => position as usize - 1,
        0 => 0,
        _ => length().saturating_sub(position.unsigned_abs() as usize),
    }
}

/// The argument that limits a length, if there is one.
fn most(a: &Args<'_>, position: usize) -> Result<usize> {
    let most = if a.has(position) { a.int(position) } else { i64::MAX };
    most.try_into()
        .or_else(|_| fail(format!("A length in {} cannot be negative", a.call.function.name)))
}

fn substring(a: &Args<'_>) -> Result<Value> {
    let skip = skipped(a.int(1), || units_of(a, 0).count());
    joined(a, units_of(a, 0).skip(skip).take(most(a, 2)?))
}

fn split_substring(a: &Args<'_>) -> Result<Value> {
    if a.bytes(1).is_empty() {
        return fail("The delimiter of SPLIT_SUBSTR cannot be empty");
    }
    let parts = || split(a.bytes(0), a.bytes(1));
    join_with(a, parts().skip(skipped(a.int(2), || parts().count())).take(most(a, 3)?), a.bytes(1))
}

/// The second argument, as a number of things of this size.
fn repeats(a: &Args<'_>, bytes_each: usize) -> Result<usize> {
    let (name, count) = (a.call.function.name, most(a, 1)?);
    if count.saturating_mul(bytes_each) > MAX_REPEATED_BYTES {
        return fail(format!("Output of {name} exceeds max allowed output size of 1MB"));
    }
    Ok(count)
}

fn pad(a: &Args<'_>, left: bool) -> Result<Value> {
    let (length, pattern) = (repeats(a, 1)?, if a.has(2) { a.bytes(2) } else { b" " });
    if pattern.is_empty() {
        return fail("The pattern for LPAD or RPAD cannot be empty");
    }
    let missing = length.saturating_sub(units_of(a, 0).count());
    let padding = units(pattern, a.is_unicode()).cycle().take(missing);
    let text = units_of(a, 0).take(length);
    if left { joined(a, padding.chain(text)) } else { joined(a, text.chain(padding)) }
}

fn trim(a: &Args<'_>, [start, end]: [bool; 2]) -> Result<Value> {
    let is_trimmed = |unit: &&[u8]| match a.has(1) {
        true => memmem::find(a.bytes(1), unit).is_some(),
        false => str::from_utf8(unit).is_ok_and(|unit| unit.trim().is_empty()),
    };
    let mut text = a.bytes(0);
    if start {
        text = &text
            [units(text, a.is_unicode()).take_while(is_trimmed).map(<[u8]>::len).sum::<usize>()..];
    }
    if end {
        let trimmed = units(text, a.is_unicode()).rev().take_while(is_trimmed);
        text = &text[..text.len() - trimmed.map(<[u8]>::len).sum::<usize>()];
    }
    a.same_text(text)
}

fn normalize(a: &Args<'_>, text: &str) -> String {
    match a.text(1) {
        "NFD" => text.nfd().collect(),
        "NFKC" => text.nfkc().collect(),
        "NFKD" => text.nfkd().collect(),
        _ => text.nfc().collect(),
    }
}

fn from_code_points<T: TryFrom<u32>, All: FromIterator<T> + Into<Value>>(
    a: &Args<'_>,
) -> Result<Value> {
    let points = a.array(0).iter().map(|point| match point {
        Value::Int64(number) => match u32::try_from(*number).ok().and_then(|n| T::try_from(n).ok())
        {
            Some(point) => Ok(Some(point)),
            None => fail(format!("Invalid code point {number}")),
        },
        _ => Ok(None),
    });
    Ok(points.collect::<Result<Option<All>>>()?.into())
}

fn declare_unicode(library: &mut Library) {
    library
        .function("UPPER, UCASE", "In upper case. In BYTES only ASCII changes.")
        .strict("STRING -> STRING", |a| a.same_text(a.text(0).to_uppercase().as_bytes()))
        .strict("BYTES -> BYTES", |a| Ok(a.bytes(0).to_ascii_uppercase().into()));
    library
        .function("LOWER, LCASE", "In lower case. In BYTES only ASCII changes.")
        .strict("STRING -> STRING", |a| a.same_text(a.text(0).to_lowercase().as_bytes()))
        .strict("BYTES -> BYTES", |a| Ok(a.bytes(0).to_ascii_lowercase().into()));
    let signature = "STRING, {NFC NFKC NFD NFKD} = NFC -> STRING";
    library
        .function("NORMALIZE", "In a Unicode normal form.")
        .strict(signature, |a| a.same_text(normalize(a, a.text(0)).as_bytes()));
    library
        .function("NORMALIZE_AND_CASEFOLD", "In a Unicode normal form, with case folded.")
        .strict(signature, |a| {
            a.same_text(
                normalize(a, &caseless::default_case_fold_str(&normalize(a, a.text(0)))).as_bytes(),
            )
        });
    library
        .function("TO_CODE_POINTS", "The number of each character or byte.")
        .strict("STRING -> ARRAY<INT64>", |a| {
            array_of(a.text(0).chars().map(|c| Value::Int64(c as i64)))
        })
        .strict("BYTES -> ARRAY<INT64>", |a| {
            array_of(a.bytes(0).iter().map(|b| i64::from(*b).into()))
        });
    library
        .function("CODE_POINTS_TO_STRING", "The characters with these numbers.")
        .strict("ARRAY<INT64> -> STRING", from_code_points::<char, String>);
    library
        .function("CODE_POINTS_TO_BYTES", "The bytes with these numbers.")
        .strict("ARRAY<INT64> -> BYTES", from_code_points::<u8, Vec<u8>>);
    library
        .function("SAFE_CONVERT_BYTES_TO_STRING", "As a string, with U+FFFD for each invalid byte.")
        .strict("BYTES -> STRING", |a| {
            let chunks = a.bytes(0).utf8_chunks();
            let text: String = chunks
                .map(|c| c.valid().to_owned() + &"\u{fffd}".repeat(c.invalid().len()))
                .collect();
            fits(text.len()).map(|()| text.into())
        });
    library.function("SOUNDEX", "The Soundex code of its Latin letters.").strict(
        "STRING -> STRING",
        |a| {
            let mut letters = a.text(0).bytes().filter(u8::is_ascii_alphabetic);
            let Some(first) = letters.next() else { return Ok("".into()) };
            let code = |letter: u8| {
                b"0123012-02245501262301-202"[usize::from(letter.to_ascii_uppercase() - b'A')]
            };
            let mut codes: Vec<_> = letters.map(code).filter(|code| *code != b'-').collect();
            codes.insert(0, code(first));
            codes.dedup();
            let digits = codes.into_iter().skip(1).filter(|code| *code != b'0').chain(*b"000");
            Ok([first].into_iter().chain(digits).take(4).map(char::from).collect::<String>().into())
        },
    );
}
