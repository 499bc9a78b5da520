//! Divides CSV text into records. Unlike the usual libraries it tells whether a field was quoted,
//! which is what keeps NULL and the empty string apart.

use std::io::BufRead;
use std::ops::Range;

use anyhow::{Result, bail, ensure};

use super::LONGEST_ROW_BYTES;

#[derive(Default)]
pub struct Record {
    /// The line that it begins on.
    pub line: u64,
    bytes: Vec<u8>,
    fields: Vec<(Range<usize>, bool)>,
    /// Whether something other than a delimiter follows a closing quote.
    pub has_stray_quote: bool,
}

impl Record {
    /// Each with whether it was quoted.
    pub fn fields(&self) -> impl ExactSizeIterator<Item = (&[u8], bool)> {
        self.fields.iter().map(|(range, is_quoted)| (&self.bytes[range.clone()], *is_quoted))
    }

    pub fn is_blank(&self) -> bool {
        self.fields().all(|(text, is_quoted)| !is_quoted && text.trim_ascii().is_empty())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Plain,
    Quoted,
    /// The quote is a closing one, unless another follows.
    AfterQuote,
    Closed,
}

pub struct Records<R> {
    input: R,
    delimiter: u8,
    line: u64,
    /// Whether a line feed that comes next is the rest of a CRLF.
    follows_return: bool,
}

impl<R: BufRead> Records<R> {
    pub fn new(input: R, delimiter: u8) -> Self {
        Self { input, delimiter, line: 1, follows_return: false }
    }

    /// Returns whether there was a record.
    pub fn read(&mut self, record: &mut Record) -> Result<bool> {
        let Record { line, bytes, fields, has_stray_quote } = record;
        (*line, *has_stray_quote) = (self.line, false);
        bytes.clear();
        fields.clear();
        let (mut state, mut start, delimiter) = (State::Plain, 0, self.delimiter);
        loop {
            let buffer = self.input.fill_buf()?;
            if buffer.is_empty() {
                if state == State::Quoted {
                    bail!("line {line}: a quote is never closed");
                }
                fields.push((start..bytes.len(), state != State::Plain));
                return Ok(fields.len() > 1 || !bytes.is_empty() || state != State::Plain);
            }
            let mut at = 0;
            while at < buffer.len() {
                let is_special =
                    |&byte: &u8| byte == delimiter || matches!(byte, b'"' | b'\r' | b'\n');
                let run = &buffer[at..];
                let run = &run[..run.iter().position(is_special).unwrap_or(run.len())];
                if !run.is_empty() {
                    match state {
                        State::Plain | State::Quoted => bytes.extend_from_slice(run),
                        _ => {
                            (state, *has_stray_quote) =
                                (State::Closed, *has_stray_quote || !run.trim_ascii().is_empty())
                        }
                    }
                    (at, self.follows_return) = (at + run.len(), false);
                }
                let Some(&byte) = buffer.get(at) else { break };
                at += 1;
                let ends_crlf =
                    std::mem::replace(&mut self.follows_return, byte == b'\r') && byte == b'\n';
                self.line += u64::from(matches!(byte, b'\r' | b'\n') && !ends_crlf);
                match (state, byte) {
                    (State::Quoted, b'"') => state = State::AfterQuote,
                    (State::Quoted, _) => bytes.push(byte),
                    (State::AfterQuote, b'"') => {
                        bytes.push(byte);
                        state = State::Quoted;
                    }
                    (State::Plain, b'"') if bytes[start..].iter().rev().all(|&own| own == b' ') => {
                        bytes.truncate(start);
                        state = State::Quoted;
                    }
                    (State::Plain, b'"') => bytes.push(byte),
                    (State::Closed, b'"') => *has_stray_quote = true,
                    _ if ends_crlf => {}
                    _ => {
                        fields.push((start..bytes.len(), state != State::Plain));
                        (state, start) = (State::Plain, bytes.len());
                        if byte != delimiter {
                            self.input.consume(at);
                            return Ok(true);
                        }
                    }
                }
            }
            self.input.consume(at);
            let size = bytes.len() + size_of_val(&**fields);
            ensure!(
                size <= LONGEST_ROW_BYTES,
                "line {line}: the row is over 100 MiB; is a quote never closed?"
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::BufReader;

    use super::*;

    #[test]
    fn records_and_lines_do_not_depend_on_where_reads_end() {
        let text = "a,\"\",\r\n\r\n \"x\r\n\"\"y\" ,5\"\r\"p\"q,\"z\"";
        for capacity in 1..=text.len() {
            let mut records =
                Records::new(BufReader::with_capacity(capacity, text.as_bytes()), b',');
            let (mut record, mut seen) = (Record::default(), Vec::new());
            while records.read(&mut record).unwrap() {
                let show = |(text, is_quoted): (&[u8], bool)| {
                    format!(
                        "{}{}",
                        if is_quoted { "q:" } else { "" },
                        String::from_utf8_lossy(text)
                    )
                };
                let fields: Vec<_> = record.fields().map(show).collect();
                seen.push((record.line, fields.join("|"), record.has_stray_quote));
            }
            let wanted = [
                (1, "a|q:|", false),
                (2, "", false),
                (3, "q:x\r\n\"y|5\"", false),
                (5, "q:p|q:z", true),
            ];
            assert_eq!(seen, wanted.map(|(line, fields, stray)| (line, fields.to_owned(), stray)));
        }
    }
}
