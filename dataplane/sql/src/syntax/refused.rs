//! Statements of features that are not built. They are recognised, so that the answer is
//! UNIMPLEMENTED with the feature's name, and not a syntax error.

use toji_schema::Result;

use super::{ast::Call, lexer::Kind, parser::Parser};

/// Objects whose definitions are passed over unread.
const UNREAD: [(&str, &str); 5] = [
    ("PROPERTY GRAPH", "property graphs"),
    ("SEARCH INDEX", "search indexes"),
    ("VECTOR INDEX", "vector indexes"),
    ("MODEL", "ML models"),
    ("QUEUE", "queues"),
];

/// Objects that are only a name and options.
const PLAIN: [(&str, &str); 4] = [
    ("LOCALITY GROUP", "locality groups"),
    ("PLACEMENT", "placements"),
    ("ROLE", "roles"),
    ("STATISTICS", "optimizer statistics packages"),
];

impl Parser<'_> {
    /// If such a statement comes next, reads it and names its feature.
    pub fn refused_statement(&mut self) -> Result<Option<&'static str>> {
        let start = self.position;
        Ok(match self.eat_any(&["GRAPH", "CALL", "GRANT", "REVOKE", "CREATE", "ALTER", "DROP"]) {
            None => None,
            Some("GRAPH") => Some(self.skip_rest("graph queries")),
            Some("CALL") => {
                self.path()?;
                self.table_arguments()?;
                Some("stored procedures")
            }
            Some("GRANT") => Some(self.privileges("TO ROLE")?),
            Some("REVOKE") => Some(self.privileges("FROM ROLE")?),
            Some(verb) => {
                let feature = self.refused_object(verb)?;
                if feature.is_none() {
                    self.position = start;
                }
                feature
            }
        })
    }

    fn skip_rest(&mut self, feature: &'static str) -> &'static str {
        while self.token(0).kind != Kind::End {
            self.position += 1;
        }
        feature
    }

    fn refused_object(&mut self, verb: &str) -> Result<Option<&'static str>> {
        self.eat("OR REPLACE");
        if let Some((_, feature)) = UNREAD.iter().find(|(words, _)| self.eat(words)) {
            return Ok(Some(self.skip_rest(feature)));
        }
        let others = [("CHANGE STREAM", "change streams")];
        let Some(&(object, feature)) =
            PLAIN.iter().chain(&others).find(|(words, _)| self.eat(words))
        else {
            return Ok(None);
        };
        self.eat_any(&["IF EXISTS", "IF NOT EXISTS"]);
        self.path()?;
        if object == "CHANGE STREAM" && verb != "DROP" {
            self.watched_tables()?;
        }
        if self.eat_any(&["SET OPTIONS", "OPTIONS"]).is_some() {
            self.options()?;
        }
        Ok(Some(feature))
    }

    fn watched_tables(&mut self) -> Result<()> {
        if self.eat_any(&["DROP FOR ALL", "SET FOR ALL", "FOR ALL"]).is_none()
            && self.eat_any(&["SET FOR", "FOR"]).is_some()
        {
            self.list(|parser| {
                parser.path()?;
                parser.after("(", |parser| parser.list_until(")", Self::name))
            })?;
        }
        Ok(())
    }

    fn privileges(&mut self, before_roles: &str) -> Result<&'static str> {
        if !self.eat("ROLE") {
            self.list(|parser| {
                parser.expect_any(&["SELECT", "INSERT", "UPDATE", "DELETE", "EXECUTE", "USAGE"])?;
                parser.is("(").then(|| parser.names()).transpose()
            })?;
            self.expect("ON")?;
            if self.eat("ALL") {
                self.expect_any(&["TABLES", "VIEWS", "SEQUENCES", "CHANGE STREAMS"])?;
                self.expect("IN SCHEMA")?;
            } else {
                let others = ["CHANGE STREAM", "VIEW", "SEQUENCE", "SCHEMA", "MODEL", "QUEUE"];
                self.expect_any(&[&["TABLE FUNCTION", "TABLE"][..], &others].concat())?;
            }
        }
        if !self.eat("DEFAULT") {
            self.list(Self::path)?;
        }
        self.expect(before_roles)?;
        self.list(Self::name).map(|_| "roles")
    }

    /// The arguments of a table function or a procedure.
    pub fn table_arguments(&mut self) -> Result<()> {
        self.expect("(")?;
        let argument = |parser: &mut Self| {
            if parser.is_name(1) && parser.eat_any(&["TABLE", "MODEL"]).is_some() {
                return parser.path().map(drop);
            }
            parser.argument(&mut Call::default())
        };
        self.list_until(")", argument).map(drop)
    }
}
