use std::fmt::Write;

use super::{Function, LIBRARY};

const INTRODUCTION: &str = "\
# Functions and operators

This page is generated from the declarations in `dataplane/sql/src/functions`. To bring it up to
date, run `UPDATE_GOLDENFILES=1 cargo test -p toji-sql reference`.

| In a signature | Meaning |
| --- | --- |
| `T` | Any type, the same each time that it appears |
| `EQUATABLE` | The same, but not ARRAY, JSON or a proto, nor a STRUCT that holds one |
| `ORDERABLE` | The same, and not a STRUCT |
| `ANY` | Any type, which may differ each time |
| `[X]`, `X = 1` | An argument that may be left out, and its default |
| `X...` | One or more |
| `name: X`, `name => X` | An argument that may be given by name, and one that must be |
| `{A B}` | One of these bare words |
| `LAMBDA<X>` | `element -> expression` or `(element, offset) -> expression`, giving an X |

Most functions give NULL if any argument is NULL. `SAFE.` before a name turns the function's own
errors into NULL. Aggregates leave out NULLs, except ARRAY_AGG, and take `DISTINCT` and
`HAVING MAX` or `MIN`; those that collect values also take `ORDER BY` and `LIMIT`.

`AND`, `OR`, `CASE`, `CAST`, `SAFE_CAST`, `ARRAY(query)`, `EXISTS`, `WITH(…)`, `NEW`,
`REPLACE_FIELDS` and `PENDING_COMMIT_TIMESTAMP()` are part of the [language](sql.md).
";

/// The page `docs/functions.md`.
pub fn function_reference() -> String {
    let public = LIBRARY.functions.iter().filter(|function| !function.name.starts_with('$'));
    let mut sections = indexmap::IndexMap::<_, Vec<_>>::new();
    public.for_each(|function| sections.entry(function.section).or_default().push(function));
    let mut page = INTRODUCTION.to_owned();
    for (title, mut functions) in sections {
        page += &format!("\n## {title}\n\n| Name | Signatures | Result |\n| --- | --- | --- |\n");
        functions.sort_by_key(|function| function.name);
        for function in functions {
            let cells = cells(function).map(|cell| cell.replace('|', "\\|"));
            writeln!(page, "| {} |", cells.join(" | ")).expect("a string can be written to");
        }
    }
    page
}

fn cells(function: &Function) -> [String; 3] {
    let names = [function.name].into_iter().chain(function.aliases.iter().copied());
    let names: Vec<_> = names.map(|name| format!("`{name}`")).collect();
    let signatures = function.signatures.iter().map(|signature| &signature.text);
    let signatures: Vec<_> =
        signatures.map(|(params, result)| format!("`({params}) → {result}`")).collect();
    [names.join(", "), signatures.join("<br>"), function.summary.to_owned()]
}
