mod build;
mod convert;
mod path;
mod query;

pub use convert::to_string;
pub use query::subscript;

use super::Library;

pub fn declare(library: &mut Library) {
    library.section("JSON");
    query::declare(library);
    convert::declare(library);
    build::declare(library);
}
