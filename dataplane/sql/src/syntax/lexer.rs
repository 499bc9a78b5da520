use toji_schema::{Error, Result};

use super::locate;

#[derive(Debug, Clone, PartialEq)]
pub enum Kind {
    /// A keyword or an unquoted name.
    Word,
    QuotedName(String),
    Integer,
    Float,
    String(String),
    Bytes(Vec<u8>),
    Symbol(&'static str),
    End,
}

#[derive(Debug, Clone)]
pub struct Token {
    pub kind: Kind,
    pub start: usize,
    pub end: usize,
}

/// Longest first. `>>` is two tokens, since it also closes two types.
const SYMBOLS: [&str; 34] = [
    "<=", ">=", "<>", "!=", "<<", "||", "|>", "=>", "->", "(", ")", "[", "]", "{", "}", ",", ".",
    ";", ":", "@", "+", "-", "*", "/", "=", "<", ">", "&", "|", "^", "~", "?", "%", "!",
];

const RESERVED: &str = "ALL AND ANY ARRAY AS ASC ASSERT_ROWS_MODIFIED AT BETWEEN BY CASE CAST \
    COLLATE CONTAINS CREATE CROSS CUBE CURRENT DEFAULT DEFINE DESC DISTINCT ELSE END ENUM ESCAPE \
    EXCEPT EXCLUDE EXISTS EXTRACT FALSE FETCH FOLLOWING FOR FROM FULL GRAPH_TABLE GROUP GROUPING \
    GROUPS HASH HAVING IF IGNORE IN INNER INTERSECT INTERVAL INTO IS JOIN LATERAL LEFT LIKE LIMIT \
    LOOKUP MERGE NATURAL NEW NO NOT NULL NULLS OF ON OR ORDER OUTER OVER PARTITION PRECEDING \
    PROTO RANGE RECURSIVE RESPECT RIGHT ROLLUP ROWS SELECT SET SOME STRUCT TABLESAMPLE THEN TO \
    TREAT TRUE UNBOUNDED UNION UNNEST USING WHEN WHERE WINDOW WITH WITHIN";

pub fn is_reserved(word: &str) -> bool {
    static WORDS: std::sync::LazyLock<Vec<&str>> =
        std::sync::LazyLock::new(|| RESERVED.split(' ').collect());
    WORDS.iter().any(|reserved| reserved.eq_ignore_ascii_case(word))
}

/// The tokens of `text`, the last of them [`Kind::End`].
pub fn tokenize(text: &str) -> Result<Vec<Token>> {
    tokens(text).collect()
}

/// The same, one by one. An error is the last of them.
pub fn tokens(text: &str) -> impl Iterator<Item = Result<Token>> {
    let take = move |rest: &mut &str| {
        let fail = |why, at| locate(Error::invalid(format!("Syntax error: {why}")), text, at);
        skip_space(rest).map_err(|why| fail(why, text.len() - rest.len()))?;
        let start = text.len() - rest.len();
        let kind = take_token(rest).map_err(|why| fail(why, start))?;
        Ok(Token { kind, start, end: text.len() - rest.len() })
    };
    let mut rest = Some(text);
    std::iter::from_fn(move || {
        let token: Result<Token> = take(rest.as_mut()?);
        rest.take_if(|_| !token.as_ref().is_ok_and(|token| token.kind != Kind::End));
        Some(token)
    })
}

type Lexed<T> = Result<T, &'static str>;

fn skip_space(rest: &mut &str) -> Lexed<()> {
    loop {
        *rest = rest.trim_start();
        if rest.starts_with('#') || rest.starts_with("--") {
            *rest = rest.trim_start_matches(|c| c != '\n' && c != '\r');
        } else if let Some(comment) = rest.strip_prefix("/*") {
            *rest = comment.split_once("*/").ok_or("Unclosed comment")?.1;
        } else {
            return Ok(());
        }
    }
}

fn is_word_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

fn is_digit(c: char) -> bool {
    c.is_ascii_digit()
}

fn take_token(rest: &mut &str) -> Lexed<Kind> {
    let Some(first) = rest.chars().next() else { return Ok(Kind::End) };
    if is_digit(first) || (first == '.' && rest[1..].starts_with(is_digit)) {
        return take_number(rest);
    }
    let after_word = rest.trim_start_matches(is_word_character);
    let word = &rest[..rest.len() - after_word.len()];
    let is_prefix = ["", "r", "b", "rb", "br"].iter().any(|known| known.eq_ignore_ascii_case(word));
    *rest = after_word;
    if is_prefix && rest.starts_with(['"', '\'']) {
        let is_bytes = word.contains(['b', 'B']);
        let bytes = take_quoted(rest, word.contains(['r', 'R']), is_bytes)?;
        return if is_bytes { Ok(Kind::Bytes(bytes)) } else { utf8(bytes).map(Kind::String) };
    }
    if !word.is_empty() {
        return Ok(Kind::Word);
    }
    if first == '`' {
        let name = utf8(take_quoted(rest, false, false)?)?;
        return if name.is_empty() {
            Err("Invalid empty identifier")
        } else {
            Ok(Kind::QuotedName(name))
        };
    }
    let symbol = SYMBOLS.iter().find(|symbol| rest.starts_with(**symbol));
    let symbol = symbol.ok_or("Illegal input character")?;
    *rest = &rest[symbol.len()..];
    Ok(Kind::Symbol(symbol))
}

fn utf8(bytes: Vec<u8>) -> Lexed<String> {
    String::from_utf8(bytes).map_err(|_| "Structurally invalid UTF8 string")
}

fn take_number(rest: &mut &str) -> Lexed<Kind> {
    let is_hex = |c: char| c.is_ascii_hexdigit();
    let mut kind = Kind::Integer;
    let hex = rest.strip_prefix("0x").or(rest.strip_prefix("0X"));
    if let Some(digits) = hex.filter(|digits| digits.starts_with(is_hex)) {
        *rest = digits.trim_start_matches(is_hex);
    } else {
        *rest = rest.trim_start_matches(is_digit);
        if let Some(fraction) = rest.strip_prefix('.') {
            (*rest, kind) = (fraction.trim_start_matches(is_digit), Kind::Float);
        }
        let exponent =
            rest.strip_prefix(['e', 'E']).map(|e| e.strip_prefix(['+', '-']).unwrap_or(e));
        if let Some(digits) = exponent.filter(|digits| digits.starts_with(is_digit)) {
            (*rest, kind) = (digits.trim_start_matches(is_digit), Kind::Float);
        }
    }
    if rest.starts_with(is_word_character) {
        return Err("Missing whitespace between literal and alias");
    }
    Ok(kind)
}

fn take_quoted(rest: &mut &str, raw: bool, is_bytes: bool) -> Lexed<Vec<u8>> {
    let is_triple = rest.starts_with("'''") || rest.starts_with("\"\"\"");
    let (quote, body) = rest.split_at(if is_triple { 3 } else { 1 });
    let mut chars = body.chars();
    let mut out = Vec::new();
    let push = |out: &mut Vec<u8>, c: char| out.extend(c.encode_utf8(&mut [0; 4]).as_bytes());
    while !chars.as_str().starts_with(quote) {
        let unclosed = if quote == "`" { "Unclosed identifier" } else { "Unclosed string literal" };
        match chars.next().filter(|c| is_triple || !matches!(c, '\n' | '\r')).ok_or(unclosed)? {
            '\\' if raw => {
                out.push(b'\\');
                push(&mut out, chars.next().ok_or(unclosed)?);
            }
            '\\' => match take_escape(&mut chars).ok_or("Illegal escape sequence")? {
                Escape::Byte(byte) if is_bytes => out.push(byte),
                Escape::Byte(byte) => push(&mut out, byte.into()),
                Escape::Character(_) if is_bytes => {
                    return Err("Unicode escapes cannot be used in bytes literals");
                }
                Escape::Character(c) => push(&mut out, c),
            },
            c => push(&mut out, c),
        }
    }
    *rest = &chars.as_str()[quote.len()..];
    Ok(out)
}

enum Escape {
    Byte(u8),
    Character(char),
}

fn take_escape(chars: &mut std::str::Chars<'_>) -> Option<Escape> {
    let letter = chars.next()?;
    let mut number = |start: u32, digits, radix| {
        (0..digits).try_fold(start, |sum, _| Some(sum * radix + chars.next()?.to_digit(radix)?))
    };
    Some(match letter {
        '0'..='3' => Escape::Byte(number(letter.to_digit(8)?, 2, 8)? as u8),
        'x' | 'X' => Escape::Byte(number(0, 2, 16)? as u8),
        'u' => Escape::Character(char::from_u32(number(0, 4, 16)?)?),
        'U' => Escape::Character(char::from_u32(number(0, 8, 16)?)?),
        _ => Escape::Byte(b"\x07\x08\x0c\n\r\t\x0b\\?\"'`"["abfnrtv\\?\"'`".find(letter)?]),
    })
}
