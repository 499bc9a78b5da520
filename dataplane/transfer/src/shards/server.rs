//! A shard's server, in one read-only snapshot. Every value comes as text.

use std::path::Path;

use anyhow::{Result, bail};

use super::catalog::Catalog;
use super::{mysql, postgres};

pub type Cells<'a> = &'a [Option<&'a [u8]>];

pub trait Server: Send {
    /// Its address and database.
    fn name(&self) -> &str;
    fn catalog(&mut self) -> Result<Catalog>;
    fn query(&mut self, sql: &str, visit: &mut dyn FnMut(Cells) -> Result<()>) -> Result<()>;
    fn quote(&self, name: &str) -> String;
    /// What to order the rows of a table with no primary key by, unless they come in one order.
    fn row_id(&self) -> Option<&'static str>;
    /// Whether a binary value comes as its bytes.
    fn sends_bytes(&self) -> bool;

    /// The rows of a small result, with nothing for NULL.
    fn rows(&mut self, sql: &str) -> Result<Vec<Vec<String>>> {
        let mut rows = Vec::new();
        self.query(sql, &mut |cells| {
            let text =
                |cell: &Option<&[u8]>| String::from_utf8_lossy(cell.unwrap_or_default()).into();
            rows.push(cells.iter().map(text).collect());
            Ok(())
        })?;
        Ok(rows)
    }
}

/// As [`Server::rows`], for a query with so many columns.
pub fn rows<const N: usize>(server: &mut impl Server, sql: &str) -> Result<Vec<[String; N]>> {
    let rows = server.rows(sql)?.into_iter();
    Ok(rows.map(|row| row.try_into().expect("the query has so many columns")).collect())
}

/// With `ca`, it connects by TLS and trusts those authorities.
pub fn connect(url: &str, ca: Option<&Path>) -> Result<Box<dyn Server>> {
    Ok(match url.split_once("://") {
        Some(("postgres" | "postgresql", _)) => Box::new(postgres::Postgres::connect(url, ca)?),
        Some(("mysql" | "mariadb", rest)) => {
            Box::new(mysql::MySql::connect(&format!("mysql://{rest}"), ca)?)
        }
        _ => bail!("a source's URL begins with postgres://, mysql://, mariadb:// or spanner://"),
    })
}
