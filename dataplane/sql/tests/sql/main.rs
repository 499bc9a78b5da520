mod corpus;
mod database;
mod execution;
mod fuzz;
mod limits;
mod memory;
mod properties;
mod scripts;

use std::io::Write;

#[test]
fn the_function_reference_is_up_to_date() {
    let mut mint = goldenfile::Mint::new("../../docs");
    let mut page = mint.new_goldenfile("functions.md").unwrap();
    page.write_all(toji_sql::function_reference().as_bytes()).unwrap();
}
