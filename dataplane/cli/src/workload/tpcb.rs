//! A bank after TPC-B: each transaction adds one amount to an account, a teller and a branch.

use anyhow::{Result, ensure};

use super::driver::{self, Worker};
use super::session::{
    Session, Work, cells, change_rows, fill, imbalances, one, sql, totals, transact,
};

pub const SCHEMA: &str = "
    CREATE TABLE branches (bid INT64 NOT NULL, balance INT64) PRIMARY KEY (bid);
    CREATE TABLE tellers (tid INT64 NOT NULL, bid INT64, balance INT64) PRIMARY KEY (tid);
    CREATE TABLE accounts (aid INT64 NOT NULL, bid INT64, balance INT64, filler STRING(MAX))
        PRIMARY KEY (aid);
    CREATE TABLE history (hid INT64 NOT NULL, aid INT64, tid INT64, bid INT64, delta INT64,
        made INT64) PRIMARY KEY (hid)";
const TELLERS: i64 = 10;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    pub driver: driver::Options,
    /// Branches to create, if the database has none.
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..))]
    scale: u16,
    /// Accounts to create for each branch.
    #[arg(long, default_value_t = 100_000, value_parser = clap::value_parser!(u32).range(1..))]
    accounts: u32,
}

struct Deposit {
    account: i64,
    teller: i64,
    delta: i64,
}

impl Work for Deposit {
    type Output = ();

    async fn run(&self, session: &mut impl Session) -> Result<Option<()>> {
        let Self { account, teller, delta } = *self;
        let add = "UPDATE accounts SET balance = balance + @p1 WHERE aid = @p2 THEN RETURN balance";
        one(session, sql(add, cells![delta, account])).await?.numbers::<1>()?;
        let (branch, now) = (teller / TELLERS, jiff::Timestamp::now().as_microsecond());
        let rest = vec![
            sql(
                "INSERT INTO history (hid, aid, tid, bid, delta, made)
                 VALUES (@p1, @p2, @p3, @p4, @p5, @p6)",
                cells![fastrand::i64(..), account, teller, branch, delta, now],
            ),
            sql(
                "UPDATE tellers SET balance = balance + @p1 WHERE tid = @p2",
                cells![delta, teller],
            ),
            sql(
                "UPDATE branches SET balance = balance + @p1 WHERE bid = @p2",
                cells![delta, branch],
            ),
        ];
        change_rows(session, rest).await.map(Some)
    }
}

struct Teller<S> {
    session: S,
    branches: i64,
    accounts: i64,
    /// How many deposits were acknowledged, and their sum.
    acknowledged: [i64; 2],
}

impl<S: Session> Worker for Teller<S> {
    async fn step(&mut self) -> Result<&'static str> {
        let deposit = Deposit {
            account: fastrand::i64(0..self.accounts),
            teller: fastrand::i64(0..self.branches * TELLERS),
            delta: fastrand::i64(-5000..=5000),
        };
        transact(&mut self.session, &deposit).await?;
        self.acknowledged = [self.acknowledged[0] + 1, self.acknowledged[1] + deposit.delta];
        Ok("deposit")
    }
}

/// The branches come last, so a bank that has any is whole.
async fn populate(session: &mut impl Session, options: &Options) -> Result<()> {
    let (branches, each) = (i64::from(options.scale), i64::from(options.accounts));
    let accounts = (0..branches * each).map(|id| cells![id, id / each, 0, " ".repeat(84)]);
    fill(session, (SCHEMA, "accounts"), accounts).await?;
    let tellers = (0..branches * TELLERS).map(|id| cells![id, id / TELLERS, 0]);
    fill(session, (SCHEMA, "tellers"), tellers).await?;
    fill(session, (SCHEMA, "branches"), (0..branches).map(|id| cells![id, 0])).await
}

async fn history(session: &mut impl Session) -> Result<[i64; 2]> {
    let of = |what| format!("SELECT {what} FROM history");
    totals(session, ["COUNT(*)", "CAST(COALESCE(SUM(delta), 0) AS INT64)"].map(of)).await
}

pub async fn run<S: Session>(options: &Options, mut sessions: Vec<S>) -> Result<()> {
    let (first, count) = (&mut sessions[0], |table| format!("SELECT COUNT(*) FROM {table}"));
    if totals(first, [count("branches")]).await? == [0] {
        populate(first, options).await?;
    }
    let [branches, accounts] = totals(first, ["branches", "accounts"].map(count)).await?;
    let before = history(first).await?;
    let teller = |session| Teller { session, branches, accounts, acknowledged: [0; 2] };
    let tellers = sessions.into_iter().map(teller).collect();
    let (report, mut tellers) = driver::run(&options.driver, tellers).await?;

    let told = [0, 1].map(|at| tellers.iter().map(|own| own.acknowledged[at]).sum::<i64>());
    let session = &mut tellers[0].session;
    let after = history(session).await?;
    let applied = [0, 1].map(|at| after[at] - before[at]);
    ensure!(
        applied == told,
        "deposits and their sum are {applied:?}, and not the acknowledged {told:?}"
    );
    let books =
        [("aid", "accounts"), ("tid", "tellers"), ("bid", "branches")].map(|(key, table)| {
            imbalances(
                key,
                &[&format!("balance FROM {table} WHERE balance <> 0"), "-delta FROM history"],
            )
        });
    let wrong = totals(session, books).await?;
    ensure!(wrong == [0; 3], "{wrong:?} accounts, tellers and branches disagree with the history");
    let checked =
        format!("{} deposits applied once, and every balance is its history's sum", told[0]);
    report.print(checked, options.driver.json)
}
